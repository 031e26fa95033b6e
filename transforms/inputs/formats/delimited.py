"""CSV and TSV, for labels, as spreadsheets save them. Arrow's own reader cannot name a line."""

import csv
import re
from collections.abc import Iterator
from functools import partial
from itertools import chain, islice, zip_longest

import pyarrow as pa

from edusieve.transforms.inputs.datatypes import from_json
from edusieve.transforms.inputs.formats import base
from edusieve.transforms.inputs.formats.base import MAX_PAGE_BYTES, InputFile, Row, Wanted

ENDING = r"\.[ct]sv" + base.COMPRESSED
_DELIMITERS = ",;\t|"
_TITLE_LINES = 20
_FENCE = re.compile(r"(`{3,}|~{3,})\w*")  # Around a table that was copied from Markdown.
_reader = partial(csv.reader, skipinitialspace=True)


def tables(file: InputFile, wanted: Wanted) -> Iterator[pa.Table]:
    return base.as_tables(wanted.rows(_rows(file)), _table)


def _table(rows: list[from_json.Record]) -> pa.Table:
    """Every column is text: a type guessed from the first rows may not fit the later ones."""
    return pa.table({name: [row.get(name) for row in rows] for name in from_json.keys(rows)})


def _rows(file: InputFile) -> Iterator[Row]:
    """Empty rows, code fences, and the header again where files were joined, are not rows."""
    csv.field_size_limit(MAX_PAGE_BYTES)
    lines = _lines(file)
    titles, header, delimiter = _find_header(lines)
    reader = _reader(chain([header], lines), delimiter=delimiter, strict=True)
    line = titles + 1
    try:
        names = [name.strip() for name in next(reader)]
        if twice := [name for name in names if name and names.count(name) > 1]:
            raise ValueError(f"it has two columns named `{twice[0]}`")
        line = titles + reader.line_num + 1
        for cells in reader:
            if any(cell.strip() for cell in cells[len(names) :]):
                raise ValueError(
                    f"line {line} has {len(cells)} fields, and the header on line {titles + 1} has "
                    f"{len(names)}; text that holds {delimiter!r} needs double quotes around it"
                )
            bare = [cell.strip() for cell in cells]
            is_fence = len(bare) == 1 and _FENCE.fullmatch(bare[0])
            if any(bare) and bare != names and not is_fence:
                yield Row(_named(names, cells), sum(map(len, cells)))
            line = titles + reader.line_num + 1
    except csv.Error as error:
        raise ValueError(
            f"the row from line {line} has a stray or unclosed double quote ({error})"
        ) from None


def _named(names: list[str], cells: list[str]) -> from_json.Record:
    """A column with no name gets one where it holds something, such as a user's notes."""
    numbered = enumerate(zip_longest(names, cells), 1)
    return {
        name or f"column {number}": cell
        for number, (name, cell) in numbered
        if name or (cell and cell.strip())
    }


def _lines(file: InputFile) -> Iterator[str]:
    with base.open_stream(file) as stream:
        chunks = iter(lambda: stream.readline(MAX_PAGE_BYTES), b"")
        lines = (line for chunk in chunks for line in chunk.splitlines(keepends=True))
        for number, line in enumerate(lines, 1):
            try:
                yield line.decode("utf-8-sig")
            except UnicodeDecodeError:
                raise ValueError(f"line {number} is not UTF-8; save it as `CSV UTF-8`") from None


def _find_header(lines: Iterator[str]) -> tuple[int, str, str]:
    """The first line with two names: how many lie above it, the line, and its delimiter."""
    for number, line in enumerate(islice(lines, _TITLE_LINES)):
        cells = {one: next(_reader([line], delimiter=one)) for one in _DELIMITERS}
        names = {one: sum(bool(cell.strip()) for cell in cells[one]) for one in _DELIMITERS}
        if max(names.values()) > 1:
            return number, line, max(names, key=names.__getitem__)
    raise ValueError("it has no header row, such as `text,label`")
