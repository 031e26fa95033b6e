"""How a text writes code, maths and tables: as Markdown does. Each such piece is a span."""

import re
from collections.abc import Iterator

KINDS = ("maths", "code", "tables")
MARK = "\ue000"  # For `Prose` to hold a span's place. One in a text is therefore a span itself.

_CODE_BLOCK = r"^(?P<fence>`{3,}+)[^`\n]*+\n(?s:.*?)(?:^(?P=fence)`*+[ \t\r]*+$|\Z)"
_INLINE_CODE = r"(?<!`)(?P<ticks>`{1,3}+)(?!`)[^\n]{1,1000}?(?<!`)(?P=ticks)(?!`)"
# A price or a shell's variable is no formula. One with no command of TeX must be short and tight.
_MATHS = r"""
    \$\$ (?= [^$\\^_=]{0,200}+[\\^_=] | \ ?[\w(|-][^$\n]{0,60}+(?<=[\w)|!'\ ])\$ )
    (?: [^$`] | \$(?!\$) ){1,5000}+ \$\$
  | \$ (?= [^$\n\\^]{0,200}+[\\^] | \ [^$\n=]{0,60}+=[^$\n]{1,60}+(?<=\ )\$
         | (?![^$\n]{0,99}?[a-z]{3}\ [a-z]{2}) [\w(\[{|+-][^$\n]{0,200}+(?<=[\w)\]}|!'.,])\$ )
    (?: [^$`\n\\] | \\. ){1,5000}+ \$ (?!\d)
"""
_RAISED = r"\^\w | (?:\^|(?<=_)) \{ [^{}\n]{1,100}+ \}"
_TABLE = r"^\|[^\n]*\|$(?:\n\|[^\n]*\|$)*+"
_SPAN = re.compile(
    f"(?P<code>{_CODE_BLOCK})|(?P<tables>{_TABLE})|{_INLINE_CODE}"
    f"|(?P<maths>{_MATHS})|{_RAISED}|{MARK}",
    re.MULTILINE | re.VERBOSE,
)
_FIRSTS = "`$|^{" + MARK  # A span starts with one of these.


def _spans(text: str) -> Iterator[re.Match[str]]:
    """The `lastgroup` of each is one of `KINDS`, unless it is inline code or a superscript."""
    end = 0
    for start in sorted(place for first in _FIRSTS for place in _places(first, text)):
        if start >= end and (span := _SPAN.match(text, start)):
            end = span.end()
            yield span


def _places(character: str, text: str) -> Iterator[int]:
    """`find` is many times quicker than the search of a pattern."""
    place = -1
    while (place := text.find(character, place + 1)) >= 0:
        yield place


def split(text: str) -> tuple[list[str], list[re.Match[str]]]:
    """The parts before, between and after the spans, and the spans."""
    found = list(_spans(text))
    edges = [0, *(edge for span in found for edge in span.span()), len(text)]
    return [text[a:b] for a, b in zip(edges[::2], edges[1::2], strict=True)], found


def fenced(code: str, language: str) -> str:
    fence = _ticks(code, 3)
    return f"{fence}{language}\n{code}\n{fence}"


def inline(code: str) -> str:
    ticks, space = _ticks(code, 1), " " * ("`" in code)
    return f"{ticks}{space}{code}{space}{ticks}"


def raised(text: str, *, is_below: bool) -> str:
    return ("_" if is_below else "^") + (text if len(text) == 1 else f"{{{text}}}")


def _ticks(code: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", code))])
