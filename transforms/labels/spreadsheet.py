"""CSV that a spreadsheet can open and save without running or changing a cell."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from edusieve.transforms.inputs import formats, storage
from edusieve.transforms.inputs.datatypes import from_json
from edusieve.transforms.inputs.formats import InputFile

# A cell holds 32,767 UTF-16 units, and its line ends may double when it is saved.
_CELL_UNITS = 30_000
_IN_A_DATE = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec|mon|tue|wed|thu|fri|sat|sun"
_IN_A_NUMBER = rf"[\W\d]|(e|t|[ap]m|({_IN_A_DATE})[a-z]*)(?![a-z])"
# Cells that a spreadsheet would run, trim, or turn into a date, a rounded number or a boolean.
_AT_RISK = re.compile(
    rf"'*([\s=+\-@]|(?!(0|[1-9]\d{{0,10}})\Z)(?=\D{{0,40}}\d)({_IN_A_NUMBER})+\Z|(true|false)\Z)",
    re.IGNORECASE,
)


def as_csv(rows: Sequence[dict[str, Any]]) -> bytes:
    text = io.StringIO()
    writer = csv.DictWriter(text, from_json.keys(rows))
    writer.writerow({name: _escape(name) for name in writer.fieldnames})
    for row in rows:
        cells = {name: _escape(cell) for name, cell in row.items()}
        if "label" in row and re.fullmatch(r"\w[\w.,]*", str(row["label"])):
            cells["label"] = row["label"]  # A number or a word, which must stay one.
        writer.writerow(cells)
    return text.getvalue().encode("utf-8-sig")  # Without the mark, Excel guesses another encoding.


def clip(text: str) -> str:
    units = text[:_CELL_UNITS].encode("utf-16-le", "replace")
    return units[: 2 * _CELL_UNITS].decode("utf-16-le", "ignore")


def find(url: str) -> InputFile | None:
    fs, path = storage.filesystem(url)
    return InputFile(url, fs.size(path), "") if fs.exists(path) else None


def read(file: InputFile, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
    """Tables from a file of any format. In CSV, the escapes of `as_csv` are undone."""
    is_csv = re.search(r"\.[ct]sv(\.\w+)?$", file.name, re.IGNORECASE)
    for table in formats.read(file, columns=columns):
        if is_csv:
            table = pa.table(
                {_unescape(n): [*map(_unescape, cells)] for n, cells in table.to_pydict().items()}
            )
        yield table


def _escape(cell: Any) -> Any:
    if not isinstance(cell, str):
        return cell
    return "'" + clip(cell) if _AT_RISK.match(cell) else clip(cell)


def _unescape(cell: str | None) -> str | None:
    return cell[1:] if cell and cell[0] == "'" and _AT_RISK.match(cell) else cell
