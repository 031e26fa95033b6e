"""Code as it was written, without line numbers or buttons, and tables of data, row by row."""

import re
from collections.abc import Callable

from selectolax.lexbor import LexborNode

from edusieve.transforms.stages.cleaning import notation
from edusieve.transforms.stages.cleaning.notation import Prose

# The classes of what highlighters add to a block.
_EXTRA = re.compile(
    r"(?:^|[ _-])(?:linenos?|line-?number|line-numbers-(?:rows|wrapper)|gutter|lnt?|blob-num"
    r"|ln-numbers|copy-?(?:button|btn)|toolbar)(?: |$)",
    re.IGNORECASE,
)
_LINE = re.compile(r"(?:^| |code-|token-)line(?: |$|-of)")
_LANGUAGE = re.compile(r"(?:\blang(?:uage)?-|brush: ?)([\w+#-]{1,20})")
_WIDEST, _LONGEST_CELL, _MOST_PADDING = 100, 1000, 20


def fenced_code(node: LexborNode) -> str:
    """In a fence, or nothing if it is empty or holds only the numbers of another block's lines."""
    code = code_text(node).rstrip()
    code = code[code.rfind("\n", 0, len(code) - len(code.lstrip())) + 1 :]
    if not code or ("".join(code.split()).isdigit() and _is_gutter(node)):
        return ""
    classes = (one.attrs.get("class") or "" for one in (node, node.css_first("code") or node))
    language = _LANGUAGE.search(" ".join(classes))
    return notation.fenced(code, language[1] if language else "")


def code_text(node: LexborNode) -> str:
    pieces: list[str] = []
    _collect(node, pieces)
    return "".join(pieces)


def _is_gutter(node: LexborNode) -> bool:
    cell = node.parent.parent if node.parent and node.parent.tag == "div" else node.parent
    return bool(cell and cell.parent and cell.parent.css_first("td + td pre") not in (None, node))


def _collect(node: LexborNode, pieces: list[str]) -> None:
    for child in node.iter(include_text=True, skip_empty=node.tag in ("table", "tbody", "tr")):
        tag = child.tag
        if tag == "-text":
            pieces.append(child.text_content or "")
        elif tag == "br":
            pieces.append("\n")
        elif tag in ("sup", "sub"):
            pieces.append(notation.raised(child.text(), is_below=tag == "sub"))
        elif child.is_element_node and tag not in ("button", "script", "style", "svg"):
            names = child.attrs.get("class") or ""
            start = len(pieces)
            if tag not in ("code", "pre") and _EXTRA.search(names):
                continue
            _collect(child, pieces)
            is_number = len(pieces) == start + 1 and pieces[-1].strip().isdigit()
            if is_number and re.search("select: ?none", child.attrs.get("style") or ""):
                pieces.pop()
            if tag in ("div", "p", "li", "tr") or ("line" in names and _LINE.search(names)):
                after = (child.next and child.next.text_content) or ""
                if not ("".join(pieces[start:]).endswith("\n") or after.startswith("\n")):
                    pieces.append("\n")


def cells_of(table: LexborNode) -> list[list[LexborNode]]:
    """By row. A table that only lays a page out has none."""
    if table.attrs.get("role") == "presentation" or table.css_first("td table, pre, h1, h2, form"):
        return []
    rows = [[cell for cell in row.iter() if cell.tag in ("td", "th")] for row in table.css("tr")]
    if sum(len(row) > 1 for row in rows) < 2:
        return []
    is_terse = all(len(cell.text(strip=True)) < _LONGEST_CELL for row in rows for cell in row)
    return rows if is_terse or table.css_first("th") else []


def table_text(rows: list[list[LexborNode]], text_of: Callable[[LexborNode], str]) -> str:
    """A cell that spans several rows or columns stands in the first, and the others are empty."""
    grid: list[dict[int, str]] = [{} for _ in rows]
    for number, row in enumerate(rows):
        column = 0
        for cell in row:
            while column in grid[number]:
                column += 1
            for below in grid[number : number + _span(cell, "rowspan")]:
                below |= dict.fromkeys(range(column, column + _span(cell, "colspan")), "")
            grid[number][column] = _escaped(text_of(cell))
    width = max((column + 1 for row in grid for column, text in row.items() if text), default=0)
    if width * len(rows) > _MOST_PADDING * sum(map(len, rows)):  # Empty cells would swell it.
        return "\n".join(" ".join(filter(None, row.values())) for row in grid)
    lines = [[row.get(column, "") for column in range(width)] for row in grid if any(row.values())]
    if lines and any(grid[0].values()) and rows[0][-1].tag == "th":
        lines.insert(1, ["---"] * width)
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _escaped(text: str) -> str:
    """A bar would end the cell. In code or maths, a backslash would change the meaning."""
    if "|" not in text:
        return text
    prose = Prose(f" {text}")
    return prose.restored(prose.lines[0].replace("|", r"\|"))[1:]


def _span(cell: LexborNode, name: str) -> int:
    given = (cell.attributes.get(name) or "").strip()[:4]
    return min(max(int(given), 1), _WIDEST) if given.isdecimal() else 1
