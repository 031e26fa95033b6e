"""A page as lines of text, with the range of lines that each element covers."""

import re
from collections.abc import Mapping
from functools import lru_cache

import ftfy
from selectolax.lexbor import LexborNode

from edusieve.transforms.stages.cleaning import notation
from edusieve.transforms.stages.cleaning.html import blocks

PROSE, CODE, TABLE = "prose", "code", "table"

_SKIPPED = frozenset(
    """-comment script style svg nav button select textarea iframe object video audio canvas
    template title dialog noembed noframes rp rt""".split()
)
HEADINGS = frozenset("h1 h2 h3 h4 h5 h6".split())
_BLOCKS = HEADINGS | frozenset(
    """address article aside blockquote caption center dd details div dl dt fieldset figcaption
    figure footer form header hr legend li main ol p section summary table td th tr ul""".split()
)
_SPECIAL = frozenset("noscript sup sub pre xmp code kbd samp tt".split())
_CLUTTER_TAGS = ("aside", "footer", "form")
_INVISIBLE = "[\xad\u200b\u2060\ufeff\ue000-\uf8ff]"
# ftfy is slow, and a character that was encoded twice has become two or more.
_TO_MEND = re.compile(f"[^\0-\x7f](?:[^\0-\x7f]|(?<=[ÂÃ]) |(?<={_INVISIBLE}))")
_NO_EXPONENT = re.compile(r"st|nd|rd|th|TM|SM|er|[^\w+\u2212-]*")
_FOOTNOTE = re.compile(r"(?:\[[\w ?]{1,30}\])+")

# What an element's attributes may say that it is, besides `CODE`.
_HIDDEN, _CLUTTER = "hidden", "clutter"
_HIDING_ATTRIBUTES = frozenset({"hidden", "style", "role"})
_HIDING_CLASSES = frozenset(
    b"hidden d-none sr-only visually-hidden visuallyhidden screen-reader-text headerlink "
    b"mw-editsection".split()
)
_ON_WIDE_SCREENS = re.compile(r"(?:sm|md|lg|xl)[:-](?:block|flex|grid|inline|table)")
_UNSEEN = re.compile(r"display: *none|visibility: *hidden", re.IGNORECASE)
_NO_CONTENT_ROLES = "navigation contentinfo dialog menu menubar search toolbar tooltip".split()
# Highlighters that make a block of code without a <pre>.
_CODE_CLASSES = frozenset(b"syntaxhighlighter crayon-pre cm-content js-file-line-container".split())
_CLUTTER_WORDS = frozenset(
    b"""aside footer nav navbar navigation menu breadcrumb breadcrumbs pagination pager toc sidebar
    masthead cookie cookies consent modal popup newsletter subscribe signup login share sharing
    social related recommended recommendations ad ads advert advertisement promo sponsored
    signature""".split()
)
_ONLY_LETTERS = bytes(byte | 32 if bytes([byte]).isalpha() else 32 for byte in range(256))

# Its text, how many of its characters are in links, and its kind. A table or a block is one line.
Line = tuple[str, int, str]
# An element's first line, the line after its last, its tag, and whether it is named as clutter.
Region = tuple[int, int, str, bool]


class Layout:
    SCANT_CHARS = 500  # A shorter text is unlikely to be a page's article.

    def __init__(self, root: LexborNode, *, with_hidden: bool) -> None:
        self.lines: list[Line] = []
        self.regions: list[Region] = []  # Each comes after those inside it.
        self._with_hidden = with_hidden
        self._pieces: list[str] = []
        self._linked = 0
        self._walk(root, False)
        self._end_line()

    def _walk(self, node: LexborNode, in_link: bool) -> None:
        """Most of a page's time goes into this loop."""
        pieces, lines = self._pieces, self.lines
        following = node.first_child
        while (child := following) is not None:
            following = child.next
            if (text := child.text_content) is not None:
                if pieces or not text.isspace():
                    pieces.append(text)
                    if in_link:
                        self._linked += len(text.strip())
                continue
            if (tag := child.tag or "") in _SKIPPED:
                continue
            if (first := child.first_child) is None:
                if pieces and (tag == "br" or tag in _BLOCKS):
                    self._end_line()
                continue
            attributes = child.attributes
            role = _role(names) if (names := attributes.get("class")) else None
            if not _HIDING_ATTRIBUTES.isdisjoint(attributes) and _is_hidden(attributes):
                role = _HIDDEN
            if role is CODE:
                self._special(child, "pre")
            elif role is _HIDDEN and not self._with_hidden:
                if first.text_content in ("/", "+"):  # For a fraction that a style sheet draws.
                    pieces.append(first.text())
            elif tag in _BLOCKS:
                if pieces:
                    self._end_line()
                start = len(lines)
                if tag != "table" or not self._table(child):
                    self._walk(child, in_link)
                if pieces:
                    self._end_line()
                if start < len(lines):
                    # In a manual, the id of a section repeats the words of its heading.
                    is_named = "id" in attributes and tag in ("div", "ul")
                    if is_named and "section" not in (names or ""):
                        role = role or _role(attributes["id"] or "")
                    is_clutter = role is _CLUTTER or tag in _CLUTTER_TAGS
                    self.regions.append((start, len(lines), tag, is_clutter))
            elif tag in _SPECIAL:
                self._special(child, tag)
            else:
                self._walk(child, in_link or (tag == "a" and "href" in attributes))

    def _special(self, node: LexborNode, tag: str) -> None:
        if tag == "noscript":  # A short one only asks for scripts.
            if self._with_hidden or len(node.text(strip=True)) >= self.SCANT_CHARS:
                self._walk(node, False)
        elif tag in ("sup", "sub"):
            self._pieces.append(self._raised(node))
        elif tag in ("pre", "xmp") or (tag == "code" and _is_block(node)):
            self._end_line()
            if text := blocks.fenced_code(node):
                if self.lines and text.lstrip("`").partition("\n")[0] == self.lines[-1][0]:
                    self.lines[-1] = ("", 0, PROSE)  # A label that only names the language.
                self.lines.append((_mended(text).replace("\xa0", " "), 0, CODE))
        else:
            text = blocks.code_text(node)
            words = text.strip()
            quoted = notation.inline(words.replace("\n", " "))
            self._pieces.append(text.replace(words, quoted) if words else text)

    def _end_line(self) -> None:
        text = _mended("".join(self._pieces)).strip()
        if "  " in text or not text.isprintable():  # No white space but a space is printable.
            text = " ".join(text.split())
        if text:
            self.lines.append((text, self._linked, PROSE))
        self._pieces.clear()
        self._linked = 0

    def _table(self, node: LexborNode) -> bool:
        """Whether it is one of data."""
        if not (rows := blocks.cells_of(node)):
            return False
        if caption := node.css_first("caption"):
            self._walk(caption, False)
            self._end_line()
        if text := blocks.table_text(rows, self._on_one_line):
            self.lines.append((text, self._linked, TABLE))
        self._linked = 0
        return True

    def _on_one_line(self, node: LexborNode) -> str:
        lines = Layout(node, with_hidden=self._with_hidden).lines
        self._linked += sum(linked for _, linked, _ in lines)
        return " ".join(text for text, _, _ in lines).replace("\n", " ")

    def _raised(self, node: LexborNode) -> str:
        """A superscript or a subscript as in TeX. The mark of a footnote is left out."""
        is_below = node.tag == "sub"
        if not is_below and (_FOOTNOTE.fullmatch(node.text()) or node.css_first('a[href*="#"]')):
            return ""
        text = self._on_one_line(node)
        if _NO_EXPONENT.fullmatch(text) or len(text) > 100:
            return node.text()
        space = " " if node.text()[-1:].isspace() else ""
        return notation.raised(text, is_below=is_below) + space


@lru_cache(512)
def _role(names: str) -> str | None:
    """What an element's classes, or its id, say that it is."""
    spelled = names.encode()
    classes = spelled.split()
    if not _CODE_CLASSES.isdisjoint(classes):
        return CODE
    if not _HIDING_CLASSES.isdisjoint(classes) and not _ON_WIDE_SCREENS.search(names):
        return _HIDDEN
    return None if _CLUTTER_WORDS.isdisjoint(spelled.translate(_ONLY_LETTERS).split()) else _CLUTTER


def _is_hidden(attributes: Mapping[str, str | None]) -> bool:
    """A tab or a folded section is there for a reader to open, and React shows its `S:` parts."""
    role = attributes.get("role")
    if "hidden" in attributes or _UNSEEN.search(attributes.get("style") or ""):
        is_streamed = (attributes.get("id") or "").startswith("S:")
        return not (is_streamed or role == "tabpanel" or attributes.get("hidden") == "until-found")
    return role in _NO_CONTENT_ROLES


def _is_block(node: LexborNode) -> bool:
    """Whether a <code> without a <pre> is shown as several lines."""
    is_alone = node.prev is None and node.next is None
    return (is_alone and "\n" in node.text().strip()) or bool(node.css_first("br, div"))


def _mended(text: str) -> str:
    if text.isascii() or not _TO_MEND.search(text):
        return text
    return re.sub(_INVISIBLE, "", ftfy.fix_encoding(text))
