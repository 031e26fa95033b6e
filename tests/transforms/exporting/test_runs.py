import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.random import RandomState

from edusieve.transforms.exporting import runs


@pytest.fixture(scope="module", autouse=True)
def small():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(runs, "_HELD_BYTES", 20_000)
        patch.setattr(runs, "_BLOCK_BYTES", 1000)
        patch.setattr(runs, "_BLOCKS_A_READ", 3)
        yield


def tables(lengths):
    table = pa.table({"n": range(len(lengths)), "text": ["x" * length for length in lengths]})
    return [table.slice(start, 20) for start in range(0, len(table), 20)]


def numbers(found):
    return [number for table in found for number in table["n"].to_pylist()]


@settings(max_examples=40)
@given(
    st.lists(st.tuples(st.integers(0, 3000), st.integers(1, 3)), min_size=1, max_size=80),
    st.integers(1, 30),
    st.booleans(),
)
def test_the_parts_hold_each_copy_once(tmp_path_factory, pages, count, compress):
    path, (lengths, copies) = tmp_path_factory.mktemp("runs") / "file", np.array(pages).T
    placed = [runs.Placed(t, np.full(len(t), "a"), copies[t["n"]]) for t in tables(lengths)]
    saved = runs.write(placed, path, None, compress=compress)["a"]
    own = [runs.Run(str(path), edges) for edges in saved]
    expected = np.repeat(np.arange(len(pages)), copies).tolist()
    in_order = [span for n in range(count) for span in runs.stretch(own, n, count)]
    assert numbers(runs.read(in_order)) == expected
    across = [s for n in range(count) for s in runs.cross_section(own, n, count, RandomState(0))]
    assert sorted(numbers(runs.read(across))) == expected


def test_more_than_fits_in_memory_is_shuffled_throughout(tmp_path):
    order = np.array(numbers(runs.shuffled(tables([50] * 4000), tmp_path / "a", RandomState(0))))
    assert (tmp_path / "a").stat().st_size > 10 * runs._HELD_BYTES
    assert sorted(order) == list(range(4000))
    assert abs(np.corrcoef(order, np.arange(4000))[0, 1]) < 0.05
    assert abs(np.corrcoef(order[1:], order[:-1])[0, 1]) < 0.05
