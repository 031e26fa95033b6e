"""From a page's bytes to its main text."""

import re
from collections.abc import Iterable, Iterator
from itertools import accumulate, compress
from operator import gt, mul

from selectolax.lexbor import LexborDocumentOptions, LexborHTMLParser, LexborNode
from w3lib.encoding import html_to_unicode

from edusieve.transforms.opt_out import is_opt_out
from edusieve.transforms.stages.cleaning.html import maths
from edusieve.transforms.stages.cleaning.html.layout import CODE, HEADINGS, PROSE, Layout, Line

_LABEL_CHARS = 30  # This much of each line of prose weighs nothing, so that labels do not count.
_MOST_CLUTTER = 0.5  # An element with more of the page's weight is no clutter, whatever its name.
_MOST_LINKED = 0.6  # An element with more of its text in links may be a menu.
_CONTAINED = 0.9  # The article's element holds this much of the prose.
_LISTING_WEIGHT = 2000  # A page that weighs more is no mere list of links.
# XHTML allows these, but a parser of HTML takes the rest of the page for their content.
_SELF_CLOSED = re.compile(r"<(?:iframe|noscript|script|style|textarea|title)\b[^<>]*/>")


def read(body: bytes, content_type: str | None, keep_opted_out: bool) -> str | None:
    """None for a page that opts out of training."""
    _, html = html_to_unicode(content_type, body)
    if "xhtml" in (content_type or "").lower():
        html = _SELF_CLOSED.sub("", html)
    tree = LexborHTMLParser(html, options=LexborDocumentOptions.WO_EVENTS)
    tags = (meta.attributes for meta in tree.tags("meta"))
    said = ((tag.get("name") or tag.get("http-equiv"), tag.get("content")) for tag in tags)
    if not keep_opted_out and any(is_opt_out(name, value) for name, value in said if name):
        return None
    if not tree.body:
        return ""
    for template in (templates := tree.tags("template")):
        for part in template.template_fragments() if "shadowrootmode" in template.attrs else ():
            template.insert_before(part)
    if placeholders := [one for one in templates if one.id]:
        parts = {part.id or "": part for part in tree.css('body [id^="S:"]')}
        for placeholder in placeholders:
            _place_streamed_part(placeholder, parts)
    for node in tree.body.css(maths.SOURCES):
        maths.rewrite(node)
    return maths.with_dollars(_text(tree.body, tree.tags("main")), html)


def _text(body: LexborNode, mains: list[LexborNode]) -> str:
    """That of <main>, or else of the body, or else with the parts that only scripts would show."""
    text = _main_text(Layout(mains[0], with_hidden=False)) if len(mains) == 1 else ""
    if len(text) < Layout.SCANT_CHARS:
        text = _main_text(Layout(body, with_hidden=False))
    if len(text) < Layout.SCANT_CHARS:
        whole = _main_text(Layout(body, with_hidden=True))
        return whole if len(whole) > 3 * len(text) else text
    return text


def _place_streamed_part(placeholder: LexborNode, parts: dict[str, LexborNode]) -> None:
    """React sends a slow part last and hidden, and a script puts it where "Loading" was."""
    kind, _, number = (placeholder.id or "").partition(":")
    part = parts.pop(f"S:{number}", None)
    above = placeholder.parent
    while above and above.tag != "body" and not (part and above.mem_id == part.mem_id):
        above = above.parent
    if not (part and above and above.tag == "body"):
        return
    stand_ins, after = [], placeholder.next
    while kind == "B" and after and not after.is_comment_node:
        stand_ins.append(after)
        after = after.next
    for stand_in in stand_ins if after and after.comment_content == "/$" else ():
        stand_in.decompose()
    for child in list(part.iter(include_text=True)):
        placeholder.insert_before(child, move=True)


def _main_text(layout: Layout) -> str:
    """One paragraph a line, as in FineWeb, for which the rules' thresholds were set.

    A line weighs as much as it has text outside links.
    """
    if not (lines := layout.lines):
        return ""
    texts, links, kinds = zip(*lines, strict=True)
    weights = [max(0, len(text) - n - _LABEL_CHARS * (kind == PROSE)) for text, n, kind in lines]
    kept = _without_clutter(layout, _sums(weights), kinds)
    weight, size, linked = (_sums(map(mul, kept, one)) for one in (weights, map(len, texts), links))
    start = 0
    stop = len(lines)
    # On a page that is a list of links, those are the text.
    if linked[-1] < size[-1] / 2 or weight[-1] > _LISTING_WEIGHT:
        start, stop = _container(layout, weights, kept)
        titles = [a for a, _, tag, _ in layout.regions if tag == "h1" and kept[a]]
        start = max((title for title in titles if title <= start), default=start)
        paragraphs = {(a, b) for a, b, tag, _ in layout.regions if tag in HEADINGS or tag == "p"}
        for a, b, tag, _ in layout.regions:
            is_links = linked[b] - linked[a] > _MOST_LINKED * (size[b] - size[a])
            if is_links and weight[a] == weight[b] and tag != "li" and (a, b) not in paragraphs:
                kept[a:b] = [line in titles for line in range(a, b)]
    return "\n".join(_each_once(compress(lines[start:stop], kept[start:stop])))


def _sums(values: Iterable[int]) -> list[int]:
    """The sum over the lines from a to b is `sums[b] - sums[a]`."""
    return [0, *accumulate(values)]


def _without_clutter(layout: Layout, weight: list[int], kinds: tuple[str, ...]) -> list[bool]:
    kept = [True] * len(kinds)
    main = next(((a, b) for a, b, tag, _ in layout.regions if tag == "main"), (0, len(kept)))
    for a, b, _, is_clutter in layout.regions:
        if is_clutter and CODE not in kinds[a:b]:
            is_large = weight[b] - weight[a] > _MOST_CLUTTER * weight[-1]
            if not (is_large and a < main[1] and b > main[0]):
                kept[a:b] = [False] * (b - a)
    return kept


def _container(layout: Layout, weights: list[int], kept: list[bool]) -> tuple[int, int]:
    """The smallest element with nearly all of the prose, and all of the code and tables."""
    is_prose = [kind == PROSE for _, _, kind in layout.lines]
    prose = _sums(map(mul, weights, map(mul, kept, is_prose)))
    blocks = _sums(map(gt, kept, is_prose))
    for start, stop, _, _ in layout.regions:
        has_prose = prose[stop] - prose[start] >= _CONTAINED * prose[-1] > 0
        if has_prose and blocks[stop] - blocks[start] == blocks[-1] and stop > start + 1:
            return start, stop
    return 0, len(layout.lines)


def _each_once(lines: Iterable[Line]) -> Iterator[str]:
    """Sites repeat passages for each screen size, in sliders and in quoted replies.

    One such copy can fail a good page. In code, maths and short labels, a repeat has a meaning.
    """
    seen = set()
    for text, _, kind in lines:
        may_repeat = len(text) <= _LABEL_CHARS or kind == CODE or text[0] in "$\\"
        if text and (may_repeat or text not in seen):
            yield text
        seen.add(text)
