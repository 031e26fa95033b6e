"""Small array operations. Stored signatures depend on `mix` and `constants`: they never change."""

import hashlib

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike


def mix(values: np.ndarray) -> np.ndarray:
    """SplitMix64's finalizer, after which each bit depends on all 64."""
    values = (values ^ (values >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> 27)) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> 31)


def constants(name: str, count: int) -> np.ndarray:
    """Odd random numbers. NumPy's own generators may change between its versions."""
    data = hashlib.shake_128(name.encode()).digest(8 * count)
    return np.frombuffer(data, "<u8") | np.uint64(1)


def runs(words: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """For each word, a hash of the run that starts there, of as many words as `weights`."""
    sums = np.zeros(len(words), np.uint64)
    for place, weight in enumerate(weights):
        sums[: max(0, len(words) - place)] += words[place:] * weight
    return mix(sums)


def pack(matrix: np.ndarray) -> pa.Array:
    """A column with each row of 64-bit numbers as one value."""
    data = pa.py_buffer(np.ascontiguousarray(matrix, "<u8"))
    return pa.Array.from_buffers(pa.binary(8 * matrix.shape[1]), len(matrix), [None, data])


def unpack(column: pa.ChunkedArray) -> np.ndarray:
    array = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    width = array.type.byte_width // 8
    numbers = np.frombuffer(array.buffers()[1] or b"", "<u8")
    return numbers[array.offset * width : (array.offset + len(array)) * width].reshape(-1, width)


def lowest(groups: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each element, the lowest value in its group. Groups are numbered from 0."""
    found = np.full(len(values), np.iinfo(values.dtype).max, values.dtype)
    np.minimum.at(found, groups, values)
    return found[groups]


def is_among(values: np.ndarray, ordered: np.ndarray) -> np.ndarray:
    """Like `np.isin`, which would sort `ordered` again on every call."""
    if not len(ordered):
        return np.zeros(len(values), bool)
    return ordered.take(ordered.searchsorted(values), mode="clip") == values


def positions(wanted: ArrayLike, among: ArrayLike) -> np.ndarray:
    """Where each wanted value stands, or -1."""
    wanted, among = np.asarray(wanted), np.asarray(among)
    if not len(among):
        return np.full(len(wanted), -1)
    order = np.argsort(among)
    nearest = order[np.searchsorted(among[order], wanted).clip(max=len(among) - 1)]
    return np.where(among[nearest] == wanted, nearest, -1)


def distinct(table: pa.Table) -> pa.Table:
    return table.group_by(table.column_names, use_threads=False).aggregate([])
