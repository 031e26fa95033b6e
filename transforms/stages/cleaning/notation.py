"""How a text writes code, maths and tables: as Markdown does. Each such piece is a span.

What lies between the spans is the text's prose.
"""

import re
import string
import zlib
from collections.abc import Iterator
from itertools import zip_longest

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
_PLACE = re.compile(f"{MARK}([0-9]+){MARK}")
_SYMBOLS = (string.punctuation + string.digits + " ").encode()
_AS_LETTERS = str.maketrans("0123456789", "ghijklmnop")
_LABEL_CHARS = 30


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


def fenced(code: str, language: str) -> str:
    fence = _ticks(code, 3)
    return f"{fence}{language}\n{code}\n{fence}"


def inline(code: str) -> str:
    ticks = _ticks(code, 1)
    space = " " if "`" in code else ""
    return f"{ticks}{space}{code}{space}{ticks}"


def raised(text: str, *, is_below: bool) -> str:
    return ("_" if is_below else "^") + (text if len(text) == 1 else f"{{{text}}}")


def _ticks(code: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", code))])


class Prose:
    """In its `lines`, a mark holds the place of each table and each piece of code or maths."""

    def __init__(self, text: str) -> None:
        self._spans = list(_spans(text))
        pieces = []
        end = 0
        for number, span in enumerate(self._spans):
            pieces.append(f"{text[end : span.start()]}{MARK}{number}{MARK}")
            end = span.end()
        marked = "".join(pieces) + text[end:]
        self.lines = marked.split("\n")
        self.kinds = {span.lastgroup or "" for span in self._spans}.intersection(KINDS)
        self.is_technical = bool(self.kinds - {"tables"})
        self._is_mostly_blocks = len(marked) < len(text) / 10

    def restored(self, text: str) -> str:
        """Some of the lines, with all that their marks stand for."""
        return _PLACE.sub(lambda place: self._spans[int(place[1])][0], text)

    def words(self) -> str:
        """Nothing but the prose, for telling its language."""
        blocks = (one for line in self.lines if MARK in line for one in self._paragraphs_in(line))
        return "\n".join([_PLACE.sub("", "\n".join(self.lines)), *blocks]).strip()

    def plain(self, lines: list[str]) -> list[str]:
        """What is judged of some of the lines: no blocks, and one word for each formula or name."""
        if not self._spans:
            return lines
        plain: list[str] = []
        labels = set()
        for line, is_tied in self._sentences(lines):
            if len(line) > _LABEL_CHARS or not (is_tied or self.is_technical):
                # Beside marked maths or code, a line of symbols is more of it, only unmarked.
                if not self.is_technical or _is_words(line):
                    plain.append(line)
            elif is_tied and line not in labels:
                # A derivation is a paragraph, though formulas break it into short lines.
                labels.add(line)
                plain[-1:] = [" ".join([*plain[-1:], line])]
        return plain

    def _sentences(self, lines: list[str]) -> Iterator[tuple[str, bool]]:
        """Each line of words, and whether it holds a span or leads up to a block, which ends it."""
        lines = [line for line in map(str.strip, lines) if line]
        blocks = [MARK in line and not any(map(str.isalpha, line)) for line in lines]
        for line, is_block, leads_up in zip_longest(lines, blocks, blocks[1:]):
            if is_block:
                yield from ((one, False) for one in self._paragraphs_in(line))
            elif leads_up:
                yield _PLACE.sub(self._word, line).rstrip(":.,") + ".", True
            else:
                yield (_PLACE.sub(self._word, line), True) if MARK in line else (line, False)

    def _paragraphs_in(self, line: str) -> list[str]:
        """Manuals and letters come as preformatted text, and then that is the page's prose."""
        block = self.restored(line) if self._is_mostly_blocks else ""
        if block.startswith("```\n") and block.count(" the ") > len(block) / 300:
            return [" ".join(one.split()) for one in block.strip("`").split("\n\n")]
        return []

    def _word(self, place: re.Match[str]) -> str:
        """The same for equal pieces, so that a sentence repeats only if all of it does."""
        checksum = zlib.crc32(self._spans[int(place[1])][0].encode(errors="replace"))
        return f"{checksum:08x}"[:5].translate(_AS_LETTERS)


def _is_words(line: str) -> bool:
    spelled = line.encode()
    return len(spelled.translate(None, _SYMBOLS)) > len(spelled) / 2
