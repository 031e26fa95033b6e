"""The type that holds the values of two others unchanged, or else text, and converting to it."""

import json
from collections.abc import Iterable
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from edusieve.transforms.inputs.datatypes import notes

# Within one of these, Arrow finds a wider type that loses nothing.
_FAMILIES = (
    types.is_integer,
    types.is_floating,
    types.is_decimal,
    types.is_date,
    types.is_time,
    lambda kind: types.is_binary(kind) or types.is_fixed_size_binary(kind),
)
_CAST_TO_TEXT = (pa.string(), pa.large_string(), pa.string_view(), pa.int64())


def plain(field: pa.Field) -> pa.Field:
    """Without what only says how values are stored: views, dictionaries, others' metadata."""
    kind = field.type
    if types.is_dictionary(kind) or types.is_run_end_encoded(kind):
        return plain(field.with_type(kind.value_type))
    if types.is_union(kind) or types.is_interval(kind):  # Parquet cannot store these.
        return as_text(field)
    if types.is_struct(kind) and not kind.num_fields:
        return notes.noted(field.name, pa.null(), [notes.ONLY_EMPTY])
    if types.is_large_string(kind) or types.is_string_view(kind) or isinstance(kind, pa.JsonType):
        kind = pa.string()
    elif types.is_large_binary(kind) or types.is_binary_view(kind):
        kind = pa.binary()
    kind = notes.with_children(kind, [plain(child) for child in notes.children(kind)])
    return notes.noted(field.name, kind, notes.of(field))


def merged(old: Iterable[pa.Field], new: Iterable[pa.Field]) -> dict[str, pa.Field]:
    fields = {field.name: field for field in old}
    for field in new:
        fields[field.name] = wider(fields[field.name], field) if field.name in fields else field
    return fields


def wider(old: pa.Field, new: pa.Field) -> pa.Field:
    """Both fields are `plain`."""
    if _is_null_in(new, old) and not types.is_null(old.type):
        return old
    if _is_null_in(old, new):
        return new
    if _is_null_in(new, old):
        return old
    both = (notes.of(old) | notes.of(new)) - {notes.ONLY_NAN, notes.BLANK}
    if notes.children(old.type) or notes.children(new.type):
        kind = _nested(old.type, new.type)
    else:
        kind = _flat(old.type, new.type, both)
    return as_text(old) if kind is None else notes.noted(old.name, kind, both)


def as_text(field: pa.Field) -> pa.Field:
    return notes.noted(field.name, pa.string(), [notes.AS_TEXT])


def _is_null_in(field: pa.Field, other: pa.Field) -> bool:
    """Whether all of `field`'s values become nulls in `other`, and so need no type."""
    found = notes.of(field)
    if notes.ONLY_EMPTY in found:
        return types.is_struct(other.type) or notes.ONLY_EMPTY in notes.of(other)
    if notes.ONLY_NAN in found:  # It is how pandas writes a missing value of any type.
        holds_numbers = types.is_integer(other.type) or types.is_floating(other.type)
        only_null = notes.is_blank(other) and notes.ONLY_EMPTY not in notes.of(other)
        return notes.ONLY_NAN in notes.of(other) or not (holds_numbers or only_null)
    return notes.is_blank(field)


def _nested(old: pa.DataType, new: pa.DataType) -> pa.DataType | None:
    if types.is_struct(old) and types.is_struct(new):
        return pa.struct(merged(old, new).values())
    if not any(is_kind(old) and is_kind(new) for is_kind in (notes.is_list, types.is_map)):
        return None
    inner = list(map(wider, notes.children(old), notes.children(new)))
    if getattr(old, "list_size", None) != getattr(new, "list_size", None):
        return pa.list_(inner[0])
    return notes.with_children(old, inner)


def _flat(old: pa.DataType, new: pa.DataType, found: set[str]) -> pa.DataType | None:
    if old == new:
        return old
    if any(is_kind(old) and is_kind(new) for is_kind in (types.is_timestamp, types.is_duration)):
        return _time(old, new, found)
    for whole, other in ((old, new), (new, old)):
        if types.is_integer(whole) and types.is_floating(other):
            return None if notes.LARGE in found else pa.float64()
        if types.is_integer(whole) and types.is_decimal(other):
            return _unified(pa.decimal128(20), other)
        if types.is_signed_integer(whole) and types.is_uint64(other):
            if notes.LARGE not in found:
                return pa.int64()
            return None if notes.NEGATIVE in found else other
    if any(is_kind(old) and is_kind(new) for is_kind in _FAMILIES):
        return _unified(old, new)
    return None


def _time(old: pa.DataType, new: pa.DataType, found: set[str]) -> pa.DataType | None:
    unit = min(old.unit, new.unit, key=notes.NANOSECONDS.__getitem__)
    if unit == "ns" and notes.LARGE in found:
        return None
    if types.is_duration(old):
        return pa.duration(unit)
    if old.tz == new.tz:
        return pa.timestamp(unit, old.tz)
    # A zone only says how to show an instant. A time with no zone is no instant.
    return pa.timestamp(unit, "UTC") if old.tz and new.tz else None


def _unified(*kinds: pa.DataType) -> pa.DataType | None:
    schemas = [pa.schema({"": kind}) for kind in kinds]
    try:
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except pa.ArrowException:
        return None


def convert(values: pa.Array, kind: pa.DataType) -> pa.Array:
    """Raises rather than round a value."""
    if values.type == kind:
        return values
    values = notes.decoded(values)
    if isinstance(values, pa.ExtensionArray) and types.is_string(values.type.storage_type):
        values = values.storage
    if types.is_floating(values.type) and not types.is_floating(kind):
        values = pc.if_else(pc.is_nan(values), None, values)
    if values.null_count == len(values) or types.is_null(kind):
        return pa.nulls(len(values), kind)
    if types.is_string(kind) and values.type not in _CAST_TO_TEXT:
        return pa.array(map(text_of, _python(values)), kind)
    if types.is_string(values.type) and notes.children(kind):  # Text holds those as JSON.
        return convert(pa.array(text and json.loads(text) for text in values.to_pylist()), kind)
    if not (fields := notes.children(kind)):
        return values.cast(kind)
    if notes.is_list(kind):
        values = notes.entries(values)
    children = notes.child_values(values)
    if types.is_struct(kind):
        found = dict(zip(values.type.names, children, strict=True))
        children = [found.get(field.name, pa.nulls(len(values))) for field in fields]
    pairs = zip(children, fields, strict=True)
    return nest(values, [convert(child, field.type) for child, field in pairs], kind)


def nest(values: pa.Array, children: list[pa.Array], kind: pa.DataType) -> pa.Array:
    """Structs, lists or maps with the shape of `values`, and other `children` in them."""
    mask = values.is_null()
    if types.is_struct(kind):
        return pa.StructArray.from_arrays(children, fields=list(kind), mask=mask)
    offsets = pa.array(_offsets(values), pa.int32())
    if types.is_map(kind):
        return pa.MapArray.from_arrays(offsets, *children, type=kind, mask=mask)
    if types.is_list(kind):  # Arrow's cast would damage a list with a field of type null.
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
    if types.is_struct(kind) or notes.children(kind):
        nested = _objects(values) if types.is_struct(kind) else _sequences(values)
        present = values.is_valid().to_pylist()
        return [value if valid else None for value, valid in zip(nested, present, strict=True)]
    if types.is_timestamp(kind) or types.is_date(kind) or types.is_time(kind):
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
    items = list(zip(*inner, strict=True)) if types.is_map(values.type) else inner[0]
    offsets = _offsets(values).tolist()
    return [items[start:stop] for start, stop in pairwise(offsets)]


def _scalar(value: Any) -> Any:
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if value is None or isinstance(value, str | int | float | list | dict):
        return value
    return str(value)
