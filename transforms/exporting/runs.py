"""Pages on their way to the shards, in files from which any share can be read back.

A run is the pages of one folder that a worker held at once, saved as small Arrow blocks. Each page
has a place among its block's bytes, so equal ranges of bytes make shards of equal size.
"""

import math
import sys
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.random import RandomState

from edusieve.models.parallel import batched, map_ahead
from edusieve.models.urls import filesystem

_HELD_BYTES = 128 << 20  # It takes twice this to put pages in order.
_BLOCK_BYTES = 256 << 10
_BLOCKS_A_READ, _READS_AHEAD = 16, 8


class Placed(NamedTuple):
    table: pa.Table
    folders: np.ndarray  # of each row
    copies: np.ndarray


class Run(NamedTuple):
    file: str
    edges: Sequence[int]  # where each block begins, and where the last ends

    @property
    def size(self) -> int:
        return self.edges[-1] - self.edges[0]


class Span(NamedTuple):
    """The pages of a run whose places lie between two of its file's bytes."""

    run: Run
    start: int
    stop: int


def write(
    pages: Iterable[Placed], path: Path, random: RandomState | None, *, compress: bool
) -> dict[str, list[list[int]]]:
    """The edges of each folder's runs. With `random`, each run is shuffled."""
    runs = defaultdict(list)
    options = pa.ipc.IpcWriteOptions(compression="zstd" if compress else None, use_threads=False)
    sized = ((one, one.table.nbytes + 32 * int(one.copies.sum())) for one in pages)
    with pa.OSFile(str(path), "wb") as file:
        for held in batched(sized, sys.maxsize, _HELD_BYTES):
            folders = np.concatenate([one.folders for one in held])
            copies = np.concatenate([one.copies for one in held])
            table = pa.concat_tables(one.table for one in held).combine_chunks()
            held.clear()
            sizes = _sizes(table)
            for folder in sorted(set(folders[copies > 0])):
                rows = np.repeat(np.arange(len(table)), copies * (folders == folder))
                edges = [file.tell()]
                for block in _blocks(table, random.permutation(rows) if random else rows, sizes):
                    with pa.ipc.new_stream(file, block.schema, options=options) as writer:
                        writer.write_table(block)
                    edges.append(file.tell())
                runs[folder].append(edges)
            del table
    return runs


def stretch(runs: Sequence[Run], number: int, count: int) -> Iterator[Span]:
    """One of `count` equal parts of the runs, laid end to end."""
    total = sum(run.size for run in runs)
    start, stop = total * number // count, total * (number + 1) // count
    for run in runs:
        if start < run.size and stop > 0:
            yield Span(run, run.edges[0] + start, run.edges[0] + stop)
        start, stop = start - run.size, stop - run.size


def cross_section(runs: Sequence[Run], number: int, count: int, random: RandomState) -> list[Span]:
    """One of `count` equal parts of every run. All numbers need `random` in the same state."""
    # Without the turns, the one page of each tiny run would fall to the middle number.
    turns = zip(runs, random.randint(count, size=len(runs)).tolist(), strict=True)
    return [span for run, turn in turns for span in stretch([run], (number + turn) % count, count)]


def read(spans: Iterable[Span]) -> Iterator[pa.Table]:
    with ThreadPoolExecutor(_READS_AHEAD) as pool:
        for span, data in map_ahead(pool, _fetch, _in_reads(spans), _READS_AHEAD):
            edges = span.run.edges
            for start, stop in pairwise(edges):
                block = pa.ipc.open_stream(data[start - edges[0] : stop - edges[0]]).read_all()
                if start < span.start or span.stop < stop:
                    sizes = _sizes(block)
                    places = start + (sizes.cumsum() - sizes / 2) / sizes.sum() * (stop - start)
                    block = block.filter((span.start <= places) & (places < span.stop))
                if len(block):
                    yield block


def shuffled(tables: Iterable[pa.Table], path: Path, random: RandomState) -> Iterator[pa.Table]:
    """Any number of pages in a random order, through a local file at `path`."""
    pages = (Placed(one, np.full(len(one), ""), np.ones(len(one), np.int64)) for one in tables)
    runs = [Run(str(path), edges) for edges in write(pages, path, random, compress=False)[""]]
    count = math.ceil(path.stat().st_size / _HELD_BYTES)
    turns = random.randint(2**31)
    for number in range(count):
        if held := list(read(cross_section(runs, number, count, RandomState(turns)))):
            table = pa.concat_tables(held).combine_chunks()
            held.clear()
            yield from _blocks(table, random.permutation(len(table)), _sizes(table))
            del table


def _in_reads(spans: Iterable[Span]) -> Iterator[Span]:
    """Each with only the few blocks that one request fetches."""
    for span in spans:
        file, edges = span.run
        first = max(0, bisect_right(edges, span.start) - 1)
        needed = edges[first : bisect_left(edges, span.stop) + 1]
        for at in range(0, len(needed) - 1, _BLOCKS_A_READ):
            yield span._replace(run=Run(file, needed[at : at + _BLOCKS_A_READ + 1]))


def _fetch(span: Span) -> tuple[Span, pa.Buffer]:
    fs, path = filesystem(span.run.file)
    edges = span.run.edges
    return span, pa.py_buffer(fs.cat_file(path, start=edges[0], end=edges[-1]))


def _blocks(table: pa.Table, rows: np.ndarray, sizes: np.ndarray) -> Iterator[pa.Table]:
    numbers = sizes[rows].cumsum() // _BLOCK_BYTES
    return map(table.take, np.split(rows, np.flatnonzero(np.diff(numbers)) + 1))


def _sizes(table: pa.Table) -> np.ndarray:
    """About how many bytes each row takes."""
    sizes = np.ones(len(table))
    for column in table.columns:
        lengths = np.ones(len(table))
        if column.type in (pa.string(), pa.binary()):
            lengths += pc.binary_length(column).fill_null(0)
        elif pa.types.is_list(column.type):
            lengths += pc.list_value_length(column).fill_null(0)
        sizes += lengths * column.nbytes / lengths.sum()
    return sizes
