"""What a field's values are like, noted in its metadata so that types widen without the values."""

from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

BLANK = "all null"
ONLY_NAN = "only NaN"
ONLY_EMPTY = "only {}"
NEGATIVE = "negative"
LARGE = "large"  # Too large for a float or, as a timestamp, for nanoseconds.
AS_TEXT = "as text"

MAX_DEPTH = 32
MAX_FIELDS = 2000
TOO_DEEP = f"its values nest deeper than the limit of {MAX_DEPTH} levels"
TOO_MANY = f"it passes the limit of {MAX_FIELDS:,} distinct fields; store varying keys as text"
NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_KEY = b"edusieve"


def of(field: pa.Field) -> set[str]:
    written = (field.metadata or {}).get(_KEY)
    return set(written.decode().split(",")) if written else set()


def noted(name: str, kind: pa.DataType, notes: Iterable[str] = ()) -> pa.Field:
    written = ",".join(sorted(notes))
    return pa.field(name, kind, metadata={_KEY: written} if written else None)


def is_blank(field: pa.Field) -> bool:
    return pa.types.is_null(field.type) or BLANK in of(field)


def has_range(kind: pa.DataType) -> bool:
    """Whether the type that can hold this one's values depends on how large they are."""
    if pa.types.is_timestamp(kind) or pa.types.is_duration(kind):
        return bool(kind.unit != "ns")
    return bool(pa.types.is_integer(kind))


def of_range(low: int, high: int, unit: str | None = None) -> set[str]:
    """For whole numbers, or for times counted in `unit`."""
    largest = max(-low, high)
    if unit:
        return {LARGE} if largest * NANOSECONDS[unit] >= 2**63 else set()
    return {note for note, holds in ((NEGATIVE, low < 0), (LARGE, largest > 2**53)) if holds}


def of_values(values: pa.Array | pa.ChunkedArray) -> set[str]:
    if values.null_count == len(values):
        return {BLANK}
    if not has_range(values.type):
        return set()
    unit = getattr(values.type, "unit", None)
    extremes = pc.min_max(values.cast(pa.int64()) if unit else values).as_py()
    return of_range(extremes["min"], extremes["max"], unit)


def observed(field: pa.Field, values: pa.Array) -> pa.Field:
    """The field with notes on these values, at every depth."""
    if not children(field.type):
        return noted(field.name, field.type, of(field) | of_values(decoded(values)))
    inner = map(observed, children(field.type), child_values(values))
    return noted(field.name, with_children(field.type, list(inner)))


def is_list(kind: pa.DataType) -> bool:
    lists = (pa.ListType, pa.LargeListType, pa.ListViewType, pa.LargeListViewType)
    return isinstance(kind, (*lists, pa.FixedSizeListType)) and not pa.types.is_map(kind)


def children(kind: pa.DataType) -> list[pa.Field]:
    if pa.types.is_map(kind):
        return [kind.key_field, kind.item_field]
    if is_list(kind):
        return [kind.value_field]
    return list(kind) if pa.types.is_struct(kind) else []


def with_children(kind: pa.DataType, fields: Sequence[pa.Field]) -> pa.DataType:
    if pa.types.is_map(kind):
        key, item = fields
        return pa.map_(key.with_name("key").with_nullable(False), item.with_name("value"))
    if is_list(kind):
        size = getattr(kind, "list_size", -1)
        return pa.list_(fields[0].with_name("item"), size)
    return pa.struct(fields) if pa.types.is_struct(kind) else kind


def decoded(values: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(values.type):
        return values.dictionary_decode()
    if pa.types.is_run_end_encoded(values.type):
        return pc.run_end_decode(values)
    return values


def entries(values: pa.Array) -> pa.Array:
    """A map as a list of key and value pairs, and a list as it is."""
    if not pa.types.is_map(values.type):
        return values
    # Arrow's cast would damage a map that holds anything of type null.
    kind = pa.list_(values.values.type)
    buffers = values.buffers()[:2]
    return pa.Array.from_buffers(
        kind, len(values), buffers, offset=values.offset, children=[values.values]
    )


def child_values(values: pa.Array) -> list[pa.Array]:
    """One array for each of `children`."""
    flat = entries(decoded(values)).flatten()
    if pa.types.is_map(values.type):
        return list(flat.flatten())
    return flat if isinstance(flat, list) else [flat]


def walk(field: pa.Field, path: str, depth: int = 0) -> Iterator[tuple[pa.Field, str, int]]:
    """A field and all inside it, each with a path such as `meta.title` or `tags[]`, and a depth."""
    yield field, path, depth
    for child in children(field.type):
        step = "[]" if is_list(field.type) else f".{child.name}"
        yield from walk(child, path + step, depth + 1)


def check_limits(schema: pa.Schema) -> None:
    nested = (one for field in schema for one in walk(field, field.name))
    for count, (_, _, depth) in enumerate(nested, 1):
        if depth > MAX_DEPTH:
            raise ValueError(TOO_DEEP)
        if count > MAX_FIELDS:
            raise ValueError(TOO_MANY)
