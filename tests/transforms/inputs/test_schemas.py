"""Values of any types, in one file or many, come back as they were or as their text."""

import datetime as dt
import json
from decimal import Decimal

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edusieve.transforms.inputs import schemas
from edusieve.transforms.inputs.formats import base
from edusieve.transforms.sql.expressions import Expression
from tests.transforms.inputs.files import fill, lines, parquet, together

NAN = float("nan")
DAY = dt.datetime(2020, 1, 2, tzinfo=dt.UTC)
FAR = dt.datetime(9999, 12, 31)


def json_files(folder, values, a_file):
    parts = [values[start : start + a_file] for start in range(0, len(values), a_file)]
    return fill(folder, {f"{i}.jsonl": lines({"x": x} for x in xs) for i, xs in enumerate(parts)})


@pytest.mark.parametrize("a_file", [1, 100])
@pytest.mark.parametrize(
    ("values", "expected", "as_text"),
    [
        (["Rivers", 1984, None], ["Rivers", "1984", None], ["x"]),
        ([1, 1.5, "a"], ["1", "1.5", "a"], ["x"]),
        ([{"e": 1.5}, {"e": True}], [{"e": "1.5"}, {"e": "true"}], ["x.e"]),
        ([[1.5], [False, None]], [["1.5"], ["false", None]], ["x[]"]),
        ([{"é": None}, {}, [1], "a"], ['{"é": null}', "{}", "[1]", "a"], ["x"]),
        ([{}, 5], ["{}", "5"], ["x"]),
        ([{}, {"a": None}, {"a": 1}], [None, {"a": None}, {"a": 1}], []),
        ([1, 0.5], [1.0, 0.5], []),
        ([2**53 + 1, 0.5], [str(2**53 + 1), "0.5"], ["x"]),
        ([5, 2**64 - 59], [5, 2**64 - 59], []),
        ([-5, 2**63], ["-5", str(2**63)], ["x"]),
        ([2**64, 1], [str(2**64), "1"], ["x"]),
        ([NAN, None, "a", NAN], [None, None, "a", None], []),
        ([NAN, 1], [NAN, 1.0], []),
        ([NAN, [1]], [None, [1]], []),
    ],
)
def test_json_values(tmp_path, values, expected, as_text, a_file):
    for order in (1, -1):
        table, named = together(json_files(tmp_path / str(order), values[::order], a_file))
        assert (repr(table["x"].to_pylist()), named) == (repr(expected[::order]), as_text)


def struct(kind, value):
    return pa.array([{"a": value}], pa.struct({"a": kind}))


def pairs(kind, value):
    return pa.array([[("k", value)], None], pa.map_(pa.string(), kind))


@pytest.mark.parametrize("statistics", [True, False])
@pytest.mark.parametrize(
    ("one", "other", "expected", "clash"),
    [
        ([1], ["a"], ["1", "a"], True),
        ([True], [1.0], ["true", "1.0"], True),
        ([b"a\xff"], ["b"], ["a\\xff", "b"], True),
        ([Decimal("0.10")], [0.5], ["0.10", "0.5"], True),
        ([Decimal("0.10")], [2**62], [Decimal("0.10"), Decimal(f"{2**62}.00")], False),
        ([2**53 + 1], [0.5], [str(2**53 + 1), "0.5"], True),
        ([2**30 + 1], pa.array([0.5], pa.float32()), [2.0**30 + 1, 0.5], False),
        ([5], pa.array([2**64 - 1], pa.uint64()), [5, 2**64 - 1], False),
        ([-5], pa.array([2**64 - 1], pa.uint64()), ["-5", str(2**64 - 1)], True),
        ([-5], pa.array([7], pa.uint64()), [-5, 7], False),
        ([DAY.date()], ["soon"], ["2020-01-02", "soon"], True),
        (
            [FAR],
            pa.array([1], pa.timestamp("ns")),
            ["9999-12-31 00:00:00.000000", "1970-01-01 00:00:00.000000001"],
            True,
        ),
        ([FAR], [DAY], ["9999-12-31 00:00:00.000000", "2020-01-02 00:00:00.000000Z"], True),
        (pa.array(["{}"], pa.json_()), ["a"], ["{}", "a"], False),
        ([{"a": [1], "b": None}, None], ["a"], ['{"a": [1]}', None, "a"], True),
        ([[{"a": 1}], None], [[{"a": "b"}]], [[{"a": "1"}], None, [{"a": "b"}]], True),
        (pa.array([[1]], pa.list_(pa.int8(), 1)), [[1, 300]], [[1], [1, 300]], False),
        (
            pairs(pa.int8(), 1),
            pairs(pa.string(), "a"),
            [[("k", "1")], None, [("k", "a")], None],
            True,
        ),
        (pairs(pa.int8(), 1), ["a"], ['[["k", 1]]', None, "a"], True),
    ],
)
def test_parquet_values(tmp_path, one, other, expected, clash, statistics):
    files = {"a.parquet": one, "b.parquet": other}
    data = {n: parquet(pa.table({"x": x}), write_statistics=statistics) for n, x in files.items()}
    table, named = together(fill(tmp_path, data))
    assert (repr(table["x"].to_pylist()), bool(named)) == (repr(expected), clash)


def test_spellings_of_one_type_and_nested_nulls_are_no_clash(tmp_path):
    one = {"at": pa.array([DAY], pa.timestamp("us", "Etc/UTC")), "m": struct(pa.int32(), None)}
    other = {"at": pa.array([DAY], pa.timestamp("ms", "+00:00")), "m": struct(pa.string(), "a")}
    fill(tmp_path, {"a.parquet": parquet(pa.table(one)), "b.parquet": parquet(pa.table(other))})
    table, named = together(tmp_path)
    assert (table.to_pydict(), named) == ({"at": [DAY] * 2, "m": [{"a": None}, {"a": "a"}]}, [])
    assert "edusieve" not in table.schema.to_string(show_schema_metadata=False)


def test_finished_rows_are_widened_again():
    table = pa.table({"m": [{"a": 1, "b": [True]}, None, {"a": None, "b": None}]})
    later = pa.table({"m": [{"a": "x", "b": [0.5], "c": 1}]})
    schema = schemas.widen(table.schema, later.schema)
    assert schemas.stored_as_text(schema) == ["m.a", "m.b[]"]
    expected = [{"a": "1", "b": ["true"], "c": None}, None, dict.fromkeys("abc")]
    assert schemas.conform(table, schema)["m"].to_pylist() == expected
    assert schemas.conform(table.slice(1), schema)["m"].to_pylist() == expected[1:]


@pytest.mark.parametrize("as_map", [False, True])
def test_a_field_that_is_always_null_in_a_list_survives_widening_and_rules(as_map):
    def table(**item):
        items = pa.array([None, [item] * 5])
        if not as_map:
            return pa.table({"x": items})
        return pa.table({"x": pa.MapArray.from_arrays([0, 2], ["j", "k"], items)})

    one, wide = table(a=None, b=1), table(a=None, b=1.0)
    assert schemas.conform(one, schemas.widen(one.schema, wide.schema)).equals(wide)
    sql = "x['k'][5].b = 1" if as_map else "x[5].b = 1"
    holds = Expression.checked("--where", sql, "BOOLEAN", one.schema).holds(one)
    assert holds.tolist() == ([True] if as_map else [False, True])


def is_kept(value, found):
    """Null stands for a missing field and for {}, and a whole number may equal a float."""
    if isinstance(found, str) and not isinstance(value, str):
        return found == json.dumps(value, ensure_ascii=False)
    if isinstance(value, dict):
        found = found or {}
        return all(is_kept(value.get(key), found.get(key)) for key in {*value, *found})
    if isinstance(value, list):
        return len(value) == len(found) and all(map(is_kept, value, found))
    return value == found and isinstance(value, bool) == isinstance(found, bool)


SCALARS = (
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=3)
)
VALUES = st.recursive(
    SCALARS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("ab"), inner),
    max_leaves=6,
)


@settings(max_examples=150)
@given(st.lists(VALUES, min_size=1, max_size=6), st.integers(1, 6), st.integers(1, 3))
def test_random_json_comes_back_unaltered_or_as_its_text(tmp_path_factory, values, a_file, a_batch):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(base, "BATCH_ROWS", a_batch)
        table, _ = together(json_files(tmp_path_factory.mktemp("json"), values, a_file))
    for value, found in zip(values, table["x"].to_pylist(), strict=True):
        assert is_kept(value, found)


def test_lists_of_a_fixed_size_become_text_beside_nulls():
    values = pa.chunked_array([[None, ["a", None]]], pa.list_(pa.string_view(), 2))
    assert schemas.as_text(values).to_pylist() == [None, '["a", null]']
