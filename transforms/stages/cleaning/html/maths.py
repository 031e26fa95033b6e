"""Each formula once, as TeX between dollar signs, however the page has it drawn."""

import re
from functools import cache
from urllib.parse import unquote, unquote_plus

from selectolax.lexbor import LexborNode

from edusieve.transforms.stages.cleaning.notation import Prose

SOURCES = r"""math, mml\:math, m\:math, script[type^="math/tex"], mjx-container,
    :is(span, div):is(.math, .katex-eq), :is(span, img, mjx-math):is([data-latex], [data-tex]),
    img:is([src*=tex], [src*=math], [src*=eq], [src*=formula], [src*=codecogs], [src*="cht=tx"],
        [data-src*=tex], [class*=tex], [class*=math], [class*=equation], [alt*="\\"], [alt^="$"])"""

_DRAWING = re.compile(r"katex(?:-display|-mathml)?(?: |$)|MathJax|mjx-|MJX|mwe-math")
_DISPLAY = re.compile(r"mode=display|[-_ ][Dd]isplay\b|-block\b")
_RENDERER = re.compile("mathjax|katex", re.IGNORECASE)
_PICTURE = re.compile(
    r"(?<![a-z])(?:(?:la)?tex|quicklatex|maths?|equations?|formulas?|eqn)(?![a-z])"
)
_WHOLE_QUERY = re.compile(r"(?:\.latex|codecogs\.com/[\w.]+|tex\.(?:cgi|exe))\?(.+)", re.DOTALL)
_PARAMETER = re.compile(r"[?&](?:latex|tex|math|cht=tx&(?:.*&)?chl)=([^&]+)")
_NOT_FORMULA = re.compile(r"<br ?/?>|&space;|\\(?:inline|dpi\{\d+\}|bg[_{]\w+\}?|fn_\w+)")
_COMMAND = re.compile(r"\\[a-z]{2,}\s?[{_^]")
# A sign that words do not have, or no word at all.
_LIKE_TEX = re.compile(r"\\[a-zA-Z]{2}|[\^=<>]|_[{\d]|\A(?!(?s:.*)[^\W\d]{3})")
_AMONG_WORDS = re.compile(r"(?s:.)(?:\\\(|(?<!\$)\$[^$]+\$)|\A[^\\]*[a-z]{3} [a-z]{3}")
_BLOCKS = "equation|align|alignat|eqnarray|gather|multline"
_DELIMITED = re.compile(
    r"\\\((?P<inline>.{1,2000}?)\\\)|(?<!\\)\\\[(?P<display>.{1,5000}?)\\\]"
    r"|\[(?P<tag>i?tex|latex|i?math)\](?P<tagged>.{1,2000}?)\[/(?P=tag)\]"
    rf"|(?P<block>\\begin\{{(?P<name>(?:{_BLOCKS})\*?)\}}.{{1,5000}}?\\end\{{(?P=name)\}})",
    re.DOTALL,
)
_WRAPPED = re.compile(r"(?:\$\$?|\\[(\[])(.*?)(?:\$\$?|\\[)\]])", re.DOTALL)


def rewrite(node: LexborNode) -> None:
    """Put a formula's text in the place of one of the `SOURCES`, and of all that draws it."""
    if not (tex := _tex(node)):
        return
    # On one line, a comment would swallow all that follows it.
    tex = re.sub(r"(?<!\\)%.*\n", "", tex).strip()
    is_display = tex.startswith(("$$", r"\[")) or _is_display(node)
    tex = bare[1] if (bare := _WRAPPED.fullmatch(tex)) else tex
    is_script = node.tag == "script"
    while (parent := node.parent) and _only_draws(parent):
        node = parent
        is_display = is_display or _is_display(parent)
    while (before := _previous(node)) and _is_other_form(before, tex, is_script):
        before.decompose()
    formula = node.parser.create_node("span")
    formula.attrs["tex"] = tex
    formula.attrs["class"] = "MathJax" if _get(node, "class").startswith("MathJax") else ""
    formula.insert_child(_in_dollars(tex, is_display))
    if node.parent:
        node.replace_with(formula)


def with_dollars(text: str, html: str) -> str:
    """MathJax's other delimiters become dollar signs. Without it, they may be a shell's escapes."""
    if "\\" not in text and "[/" not in text:
        return text
    prose = Prose(text)
    has_renderer = cache(lambda: _RENDERER.search(html))

    def replace(found: re.Match[str]) -> str:
        tex = found["inline"] or found["display"] or found["tagged"] or found["block"]
        is_maths = found["tag"] or _LIKE_TEX.search(tex) or has_renderer()
        if not is_maths or "`" in prose.restored(tex):
            return found[0]
        return _in_dollars(tex, bool(found["display"] or found["block"]))

    return prose.restored(_DELIMITED.sub(replace, "\n".join(prose.lines)))


def _in_dollars(tex: str, is_display: bool) -> str:
    dollars = "$$" if is_display else "$"
    tex = " ".join(tex.split())
    # A backslash that is left at the end stood before a space, and would escape the dollar sign.
    tex += " " * ((len(tex) - len(tex.rstrip("\\"))) % 2)
    return tex and dollars + tex + dollars


def _tex(node: LexborNode) -> str:
    tag = node.tag or ""
    if tag == "script":
        return node.text().replace("% <![CDATA[", "").replace("%]]>", "")
    if tag.rpartition(":")[2] == "math":
        note = node.css_first('[encoding$="tex" i]')
        return (note and note.text().strip()) or _get(node, "alttext") or _converted(node)
    if given := _get(node, "data-latex") or _get(node, "data-tex"):
        return given
    if tag == "img":
        return _behind_picture(node)
    # An element that waits for its renderer holds nothing but TeX.
    if node.css_first("math, script, img, p, sup, sub, span span, mjx-math"):
        return ""
    text = node.text().strip()
    return text if _LIKE_TEX.search(text) and not _AMONG_WORDS.search(text) else ""


def _behind_picture(node: LexborNode) -> str:
    source = _get(node, "data-src") or _get(node, "src")
    words = _get(node, "alt") or _get(node, "title")
    if query := _WHOLE_QUERY.search(source):
        return _NOT_FORMULA.sub(" ", unquote(query[1])).replace("&plus;", "+")
    if query := _PARAMETER.search(source):
        return unquote_plus(query[1])
    if not words or not _LIKE_TEX.search(words):
        return ""
    is_marked = _PICTURE.search(f"{_get(node, 'class')} {source[:200]}".lower())
    return words if is_marked or _COMMAND.search(words) or _WRAPPED.fullmatch(words) else ""


def _converted(node: LexborNode) -> str:
    from mathml_to_latex.converter import MathMLToLaTeX  # Few pages need it.

    node.strip_tags(["annotation", "annotation-xml"], recursive=True)
    xml = re.sub(r"(</?)\w+:", r"\1", node.html or "").replace("&nbsp;", " ")
    try:
        tex = MathMLToLaTeX.convert(xml)
    except Exception:  # It has a class of its own for each fault in the MathML.
        return node.text(separator=" ")
    is_bare_table = r"\begin" not in tex and node.css_first("mtable")
    return rf"\begin{{matrix}}{tex}\end{{matrix}}" if is_bare_table else tex


def _is_display(node: LexborNode) -> bool:
    names = f"{_get(node, 'type')} {_get(node, 'class')}"
    return _get(node, "display") in ("block", "true") or bool(_DISPLAY.search(names))


def _only_draws(node: LexborNode) -> bool:
    tag = node.tag or ""
    if tag in ("span", "div") and _DRAWING.match(_get(node, "class")):
        return True
    is_wrapper = tag == "span" and len(list(node.iter(include_text=True, skip_empty=True))) == 1
    return is_wrapper or tag.startswith("mjx-")


def _is_other_form(before: LexborNode, tex: str, is_script: bool) -> bool:
    """MathJax 2 draws a formula before its script, and some sites offer one in several forms."""
    drawing = "MathJax" if is_script else "MathJax_Preview"
    return _get(before, "class").startswith(drawing) or _get(before, "tex") == tex


def _previous(node: LexborNode) -> LexborNode | None:
    before = node.prev
    while before and before.is_empty_text_node:
        before = before.prev
    return before if before and before.is_element_node else None


def _get(node: LexborNode, name: str) -> str:
    return node.attrs.get(name) or ""
