"""Put Arrow values into a wider type."""

import json
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from edusieve.transforms.inputs.datatypes import notes

_CAST_TO_TEXT = (pa.string(), pa.large_string(), pa.string_view(), pa.int64())


def convert(values: pa.Array, kind: pa.DataType) -> pa.Array:
    """Raises rather than round a value."""
    if values.type == kind:
        return values
    values = notes.decoded(values)
    if isinstance(values, pa.ExtensionArray) and pa.types.is_string(values.type.storage_type):
        values = values.storage
    if not pa.types.is_floating(kind):
        values = nan_as_null(values)
    if values.null_count == len(values) or pa.types.is_null(kind):
        return pa.nulls(len(values), kind)
    if pa.types.is_string(kind) and values.type not in _CAST_TO_TEXT:
        written = map_leaves(_time_as_text, values).to_pylist()
        return pa.array([text_of(_for_json(value)) for value in written], kind)
    if pa.types.is_string(values.type) and notes.children(kind):  # Text holds those as JSON.
        return convert(pa.array(text and json.loads(text) for text in values.to_pylist()), kind)
    if not (fields := notes.children(kind)):
        return values.cast(kind)
    children = notes.child_values(values)
    if pa.types.is_struct(kind):
        found = dict(zip(values.type.names, children, strict=True))
        children = [found.get(field.name, pa.nulls(len(values))) for field in fields]
    pairs = zip(children, fields, strict=True)
    return _nest(values, [convert(child, field.type) for child, field in pairs], kind)


def map_leaves(change: Callable[[pa.Array], pa.Array], values: pa.Array) -> pa.Array:
    """The values with `change` applied to each flat array in them, at any depth."""
    values = notes.decoded(values)
    if not (fields := notes.children(values.type)):
        return change(values)
    children = [map_leaves(change, child) for child in notes.child_values(values)]
    fields = [pa.field(old.name, new.type) for old, new in zip(fields, children, strict=True)]
    return _nest(values, children, notes.with_children(values.type, fields))


def nan_as_null(values: pa.Array) -> pa.Array:
    """NaN is how pandas writes a missing value."""
    is_float = pa.types.is_floating(values.type)
    return pc.if_else(pc.is_nan(values), None, values) if is_float else values


def text_of(value: Any) -> str | None:
    """Text stays as it is, and all else is written as in JSON."""
    if value is None or isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False)


def _nest(values: pa.Array, children: list[pa.Array], kind: pa.DataType) -> pa.Array:
    """Structs, lists or maps with the shape of `values`, and other `children` in them."""
    mask = values.is_null()
    if pa.types.is_struct(kind):
        return pa.StructArray.from_arrays(children, fields=list(kind), mask=mask)
    lengths = pc.list_value_length(notes.entries(values)).fill_null(0).to_numpy()
    offsets = pa.array(np.concatenate([[0], np.cumsum(lengths)]), pa.int32())
    if pa.types.is_map(kind):
        return pa.MapArray.from_arrays(offsets, *children, type=kind, mask=mask)
    return pa.ListArray.from_arrays(offsets, *children, mask=mask).cast(kind)


def _time_as_text(values: pa.Array) -> pa.Array:
    """Python's own types lack nanoseconds and far years."""
    kind = values.type
    is_time = pa.types.is_timestamp(kind) or pa.types.is_date(kind) or pa.types.is_time(kind)
    return values.cast(pa.string()) if is_time else values


def _for_json(value: Any) -> Any:
    if isinstance(value, dict):  # Most null fields are only there because other rows have them.
        return {key: _for_json(one) for key, one in value.items() if one is not None}
    if isinstance(value, list | tuple):
        return list(map(_for_json, value))
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return value if value is None or isinstance(value, str | int | float) else str(value)
