"""The type that holds the values of two others unchanged. Where there is none, that is text."""

from collections.abc import Iterable

import pyarrow as pa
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
