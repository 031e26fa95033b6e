"""Arrow tables from parsed JSON. Arrow's inference turns true into 1.0, and fails on a clash."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, chain, count
from typing import Any

import pyarrow as pa

from edusieve.transforms.inputs.datatypes import notes, widening

Record = dict[str, Any]


def table(records: Sequence[Record], names: Sequence[str], types: pa.Schema) -> pa.Table:
    """In `types` or wider, at once: on its way to text, 1 beside 1.5 would become 1.0."""
    fields, arrays = [], []
    numbers = count(1)  # of the fields, at any depth
    for name in names:
        values = [record.get(name) for record in records]
        field = _field(name, values, 0, numbers)
        if types.get_field_index(name) >= 0:
            field = widening.wider(field, types.field(name))
        fields.append(field)
        arrays.append(_array(values, field.type))
    return pa.table(arrays, schema=pa.schema(fields))


def keys(records: Sequence[Record]) -> list[str]:
    return list(dict.fromkeys(chain.from_iterable(records)))


def _field(name: str, values: list[Any], depth: int, numbers: Iterator[int]) -> pa.Field:
    if depth > notes.MAX_DEPTH:
        raise ValueError(notes.TOO_DEEP)
    if next(numbers) > notes.MAX_FIELDS:
        raise ValueError(notes.TOO_MANY)
    field = pa.field(name, pa.null())
    present = set(map(type, values))
    for kind in (str, bool, int, float, list, dict):
        if kind in present and notes.AS_TEXT not in notes.of(field):
            alike = [value for value in values if type(value) is kind]
            field = widening.wider(field, _of_one_kind(name, alike, depth, numbers))
    return field


def _of_one_kind(name: str, values: list[Any], depth: int, numbers: Iterator[int]) -> pa.Field:
    match values[0]:
        case str():
            return pa.field(name, pa.string())
        case bool():
            return pa.field(name, pa.bool_())
        case int():
            return _whole_numbers(name, min(values), max(values))
        case float():
            only_nan = all(value != value for value in values)
            return notes.noted(name, pa.float64(), [notes.ONLY_NAN] if only_nan else [])
        case list():
            items = list(chain.from_iterable(values))
            return pa.field(name, pa.list_(_field("item", items, depth + 1, numbers)))
    if not any(values):  # Parquet cannot store an object with no fields.
        return notes.noted(name, pa.null(), [notes.ONLY_EMPTY])
    by_key: dict[str, list[Any]] = {}
    for key, value in chain.from_iterable(map(dict.items, values)):
        by_key.setdefault(key, []).append(value)
    fields = [_field(key, found, depth + 1, numbers) for key, found in by_key.items()]
    return pa.field(name, pa.struct(fields))


def _whole_numbers(name: str, low: int, high: int) -> pa.Field:
    if low >= -(2**63) and high < 2**63:
        return notes.noted(name, pa.int64(), notes.of_range(low, high))
    if low >= 0 and high < 2**64:
        return notes.noted(name, pa.uint64(), notes.of_range(low, high))
    return widening.as_text(pa.field(name, pa.null()))


def _array(values: list[Any], kind: pa.DataType) -> pa.Array:
    if not pa.types.is_floating(kind):
        values = [None if type(value) is float and value != value else value for value in values]
    if pa.types.is_null(kind) or all(value is None for value in values):
        return pa.nulls(len(values), kind)
    if pa.types.is_string(kind):
        return pa.array(list(map(widening.text_of, values)), kind)
    if not notes.children(kind):
        return pa.array(values, kind)
    mask = pa.array([value is None or value == {} for value in values], pa.bool_())
    if pa.types.is_struct(kind):
        objects = [value or {} for value in values]
        arrays = [_array([one.get(child.name) for one in objects], child.type) for child in kind]
        return pa.StructArray.from_arrays(arrays, fields=list(kind), mask=mask)
    lists = [value or [] for value in values]
    offsets = pa.array(accumulate(map(len, lists), initial=0), pa.int32())
    items = _array(list(chain.from_iterable(lists)), kind.value_type)
    return pa.ListArray.from_arrays(offsets, items, type=kind, mask=mask)
