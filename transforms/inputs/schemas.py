"""One schema for many files, and tables made to fit it."""

import base64
from collections.abc import Container, Iterable, Sequence
from functools import lru_cache, reduce

import pyarrow as pa

from edusieve.transforms.inputs.datatypes import notes, widening


def is_text(field: pa.Field) -> bool:
    only_nan = notes.ONLY_NAN in notes.of(field)
    return field.type == pa.string() or notes.is_blank(field) or only_nan


def plain(schema: pa.Schema) -> pa.Schema:
    """Without what only says how values are stored: views, dictionaries, offsets, metadata."""
    return pa.schema(map(widening.plain, schema))


def of_table(table: pa.Table) -> pa.Schema:
    """The table's plain schema, with the notes on its values that `widen` goes by."""
    schema = pa.schema([])
    for batch in table.to_batches():
        fields = map(notes.observed, plain(batch.schema), batch.columns)
        schema = widen(schema, pa.schema(fields))
    return schema


def widen(schema: pa.Schema, other: pa.Schema) -> pa.Schema:
    """The columns of both, in types that hold both's values. Where types clash, that is text."""
    if schema.equals(other, check_metadata=True):
        return schema
    fields = widening.merged(plain(schema), plain(other))
    # A file that lacks `date` must not move it to the end for all the others.
    order = other.names if set(other.names) > set(schema.names) else fields
    return pa.schema(fields[name] for name in order)


def union(encoded: Iterable[str]) -> pa.Schema:
    """All of these schemas in one. Most files share theirs, so each is decoded once."""
    return reduce(widen, map(decode, dict.fromkeys(encoded)), pa.schema([]))


def stored_as_text(columns: Iterable[pa.Field]) -> list[str]:
    """The columns whose types clashed. A nested one is named as in `meta.title` or `tags[]`."""
    nested = (one for column in columns for one in notes.walk(column, column.name))
    return [path for field, path, _ in nested if notes.AS_TEXT in notes.of(field)]


def clashes(schema: pa.Schema, names: Container[str]) -> pa.Schema:
    """Those of the named columns that are stored as text for a clash, at any depth."""
    return pa.schema(f for f in schema if f.name in names and stored_as_text([f]))


def bare(fields: Iterable[pa.Field]) -> pa.Schema:
    """Without our notes, for files that others read."""
    return pa.schema(
        (field.name, notes.with_children(field.type, list(bare(notes.children(field.type)))))
        for field in fields
    )


def conform(table: pa.Table, fields: Sequence[pa.Field]) -> pa.Table:
    """Exactly these columns, with nulls where the table has none. No value is ever rounded."""
    present = set(table.column_names)
    columns = [
        _converted(table[field.name], field.type)
        if field.name in present
        else pa.nulls(len(table), field.type)
        for field in fields
    ]
    return pa.table(columns, schema=pa.schema(fields))


def as_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return _converted(column, pa.string())


def encode(schema: pa.Schema) -> str:
    return base64.b64encode(schema.serialize()).decode()


@lru_cache(64)
def decode(text: str) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(text))) if text else pa.schema([])


def _converted(column: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray:
    return pa.chunked_array([widening.convert(chunk, kind) for chunk in column.chunks], kind)
