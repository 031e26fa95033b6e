"""JSON Lines and JSON arrays. Arrow's own reader makes timestamps of text, and names no line."""

import codecs
import io
import json
import re
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from edusieve.models.errors import first_line
from edusieve.transforms.inputs.datatypes import from_json, notes
from edusieve.transforms.inputs.formats import base, implied
from edusieve.transforms.inputs.formats.base import MAX_PAGE_BYTES, InputFile, Row, Wanted

ENDING = r"\.(jsonl|jsonlines|ndjson|ldjson|jl|json)" + base.COMPRESSED
MAX_ARRAY_BYTES = 256 << 20

_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]")
# An escaped backslash and a whole pair are matched only to pass over them.
_LONE_SURROGATE = re.compile(
    rb"\\(?:\\|ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(ud[89a-f][0-9a-f]{2}))", re.IGNORECASE
)


def tables(file: InputFile, wanted: Wanted) -> Iterator[pa.Table]:
    folders = implied.partitions(file)

    def as_table(records: list[from_json.Record]) -> pa.Table:
        for record in records:
            implied.add_to_record(record, folders)
        # A table with no column would lose its rows.
        names = wanted.columns or from_json.keys(records) or ["text"]
        return from_json.table(records, names, wanted.types)

    with base.open_stream(file) as stream:
        is_array = stream.peek().removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"[")
        rows = _items(stream, wanted) if is_array else _lines(stream, wanted)
        yield from base.as_tables(rows, as_table)


def _lines(stream: io.BufferedReader, wanted: Wanted) -> Iterator[Row]:
    for number, line in wanted.rows(_numbered(stream)):
        record, repairs = _parse(line, number)
        if not isinstance(record, dict):
            raise ValueError(f"line {number} is not a JSON object; each line must hold one page")
        yield Row(record, len(line), repairs)


def _numbered(stream: io.BufferedReader) -> Iterator[tuple[int, bytes]]:
    """Blank lines are not rows."""
    for number, line in enumerate(iter(lambda: stream.readline(MAX_PAGE_BYTES), b""), 1):
        if len(line) >= MAX_PAGE_BYTES:
            raise ValueError(f"line {number} passes the limit of {MAX_PAGE_BYTES >> 20} MB")
        line = line.removeprefix(codecs.BOM_UTF8)
        if line and not line.isspace():
            yield number, line.rstrip()


def _items(stream: io.BufferedReader, wanted: Wanted) -> Iterator[Row]:
    whole = stream.read(MAX_ARRAY_BYTES + 1)
    if len(whole) > MAX_ARRAY_BYTES:
        raise ValueError(
            f"it is a JSON array past the limit of {MAX_ARRAY_BYTES >> 20} MB, "
            "which `jq -c '.[]'` turns into JSON Lines"
        )
    records, repairs = _parse(whole.removeprefix(codecs.BOM_UTF8), 1)
    for number, record in wanted.rows(enumerate(records, 1)):
        if not isinstance(record, dict):
            raise ValueError(f"item {number} is not a JSON object; each item must hold one page")
        yield Row(record, len(whole) // len(records), repairs if number == 1 else 0)


def _parse(data: bytes, first: int) -> tuple[Any, int]:
    """The value that starts on line `first`, and how many of its characters were replaced."""
    data, repairs = _repaired(data)
    try:
        return json.loads(data.decode()), repairs
    except UnicodeDecodeError as error:
        line = first + data.count(b"\n", 0, error.start)
        raise ValueError(f"line {line} is not UTF-8; save the file in that encoding") from None
    except json.JSONDecodeError as error:
        line = first + error.lineno - 1
        cause = _cause(data, error)
        raise ValueError(f"line {line} is not one whole JSON object ({cause})") from None
    except RecursionError:
        raise ValueError(notes.TOO_DEEP) from None
    except ValueError as error:  # A number of thousands of digits.
        raise ValueError(f"line {first}: {first_line(error)}") from None


def _repaired(data: bytes) -> tuple[bytes, int]:
    """Half of a surrogate pair, as left by cutting text inside an emoji, is no character."""
    if not _SURROGATE.search(data):
        return data, 0
    mended = _LONE_SURROGATE.sub(lambda found: rb"\ufffd" if found[1] else found[0], data)
    return mended, mended.count(rb"\ufffd") - data.count(rb"\ufffd")


def _cause(data: bytes, error: json.JSONDecodeError) -> str:
    if b"\0" in data[:4]:
        return "it looks like UTF-16 or damage; the file must be UTF-8"
    if b"}\r{" in data:
        return "its records end in carriage returns, not line feeds"
    if data.strip() == b"{":
        return "the objects span several lines, which `jq -c .` undoes"
    return f"{error.msg}, column {error.colno}"
