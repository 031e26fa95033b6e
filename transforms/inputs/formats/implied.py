"""Columns that a file has without holding them: in its folders' names, or under `metadata`."""

import re
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc

from edusieve.transforms.inputs.formats.base import InputFile

PARTITION = re.compile(r"([^=]+)=(.*)")
UNDER_METADATA = ("dump", "url", "token_count")  # Where datatrove puts them.
_NULL = "__HIVE_DEFAULT_PARTITION__"


def partitions(file: InputFile) -> dict[str, str | None]:
    """Always as text: a type guessed from one folder may not fit the next, and 007 is not 7."""
    matches = filter(None, map(PARTITION.fullmatch, file.relative.split("/")[:-1]))
    return {unquote(one[1]): None if one[2] == _NULL else unquote(one[2]) for one in matches}


def add_to_record(record: dict[str, Any], folders: dict[str, str | None]) -> None:
    """As `add_to_table`, for JSON, in which each row has keys of its own."""
    if isinstance(metadata := record.get("metadata"), dict):
        for name in UNDER_METADATA:
            if name in metadata:
                record.setdefault(name, metadata[name])
    for name, value in folders.items():
        record.setdefault(name, value)


def add_to_table(table: pa.Table, folders: dict[str, str | None]) -> pa.Table:
    """A file's own column wins over one under `metadata`, and that one over a folder's."""
    has_metadata = table.schema.get_field_index("metadata") >= 0
    if has_metadata and pa.types.is_struct(kind := table["metadata"].type):
        for name in UNDER_METADATA:
            if kind.get_field_index(name) >= 0 and name not in table.column_names:
                values = pc.struct_field(table["metadata"], name)
                table = table.append_column(kind.field(name).with_nullable(True), values)
    for name, value in folders.items():
        if name not in table.column_names:
            table = table.append_column(name, pa.repeat(pa.scalar(value, pa.string()), len(table)))
    return table
