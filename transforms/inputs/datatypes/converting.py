"""Put Arrow values into a wider type."""

import json
from itertools import pairwise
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
    if pa.types.is_floating(values.type) and not pa.types.is_floating(kind):
        values = pc.if_else(pc.is_nan(values), None, values)
    if values.null_count == len(values) or pa.types.is_null(kind):
        return pa.nulls(len(values), kind)
    if pa.types.is_string(kind) and values.type not in _CAST_TO_TEXT:
        return pa.array(map(text_of, _python(values)), kind)
    if pa.types.is_string(values.type) and notes.children(kind):  # Text holds those as JSON.
        return convert(pa.array(text and json.loads(text) for text in values.to_pylist()), kind)
    if not (fields := notes.children(kind)):
        return values.cast(kind)
    children = notes.child_values(values)
    if pa.types.is_struct(kind):
        found = dict(zip(values.type.names, children, strict=True))
        children = [found.get(field.name, pa.nulls(len(values))) for field in fields]
    pairs = zip(children, fields, strict=True)
    return nest(values, [convert(child, field.type) for child, field in pairs], kind)


def nest(values: pa.Array, children: list[pa.Array], kind: pa.DataType) -> pa.Array:
    """Structs, lists or maps with the shape of `values`, and other `children` in them."""
    mask = values.is_null()
    if pa.types.is_struct(kind):
        return pa.StructArray.from_arrays(children, fields=list(kind), mask=mask)
    offsets = pa.array(_offsets(values), pa.int32())
    if pa.types.is_map(kind):
        return pa.MapArray.from_arrays(offsets, *children, type=kind, mask=mask)
    if pa.types.is_list(kind):  # Arrow's cast would damage a list with a field of type null.
        return pa.ListArray.from_arrays(offsets, *children, type=kind, mask=mask)
    return pa.ListArray.from_arrays(offsets, *children, mask=mask).cast(kind)


def text_of(value: Any) -> str | None:
    """Text stays as it is, and all else is written as in JSON."""
    if value is None or isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False)


def _offsets(values: pa.Array) -> np.ndarray:
    lengths = pc.list_value_length(notes.entries(values)).fill_null(0)
    return np.concatenate([[0], np.cumsum(lengths.to_numpy())])


def _python(values: pa.Array) -> list[Any]:
    """As values that JSON can write."""
    values = notes.decoded(values)
    kind = values.type
    if pa.types.is_struct(kind) or notes.children(kind):
        nested = _objects(values) if pa.types.is_struct(kind) else _sequences(values)
        present = values.is_valid().to_pylist()
        return [value if valid else None for value, valid in zip(nested, present, strict=True)]
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind) or pa.types.is_time(kind):
        values = values.cast(pa.string())  # Python's own lack nanoseconds and far years.
    return [_scalar(value) for value in values.to_pylist()]


def _objects(values: pa.Array) -> list[dict[str, Any]]:
    """Null fields are left out: most are only there because other rows have them."""
    objects: list[dict[str, Any]] = [{} for _ in range(len(values))]
    for field, child in zip(values.type, values.flatten(), strict=True):
        for one, value in zip(objects, _python(child), strict=True):
            if value is not None:
                one[field.name] = value
    return objects


def _sequences(values: pa.Array) -> list[list[Any]]:
    inner = [_python(child) for child in notes.child_values(values)]
    items = list(zip(*inner, strict=True)) if pa.types.is_map(values.type) else inner[0]
    offsets = _offsets(values).tolist()
    return [items[start:stop] for start, stop in pairwise(offsets)]


def _scalar(value: Any) -> Any:
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if value is None or isinstance(value, str | int | float | list | dict):
        return value
    return str(value)
