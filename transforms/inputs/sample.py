"""A seeded random sample of pages. Of a large input it draws files, then row groups, then pages."""

import heapq
import logging
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, groupby, islice, pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from edusieve.transforms.inputs import formats, storage
from edusieve.transforms.inputs.formats import InputFile, Layout

log = logging.getLogger(__name__)

# Bytes to fetch. Beyond that, files and then row groups are drawn at random before pages are.
BUDGET = 1_200_000_000
_MIN_DRAWS = 10
_LOCAL_COST = 1 / 4  # Of a byte on a disk, against one that is fetched.
_FOOTER_COST = 1 / 100  # Of the size of a file with an index.
_MIN_COST = BUDGET // 300  # Of a remote file, however small: it takes several requests.
_THREADS = 8

Place = tuple[int, int]  # A file's index among those drawn, and a row in it.


@dataclass(frozen=True)
class Page:
    file: InputFile
    row: int
    text: str
    columns: dict[str, Any]

    @property
    def id(self) -> str:
        found = self.columns.get("id")
        return f"{self.file.relative}#{self.row}" if found is None else str(found)


class _Part(NamedTuple):
    """Rows of one file, each of which stands for `weight` pages of the input."""

    file: int
    start: int
    stop: int
    weight: float


def sample_pages(
    files: Sequence[InputFile],
    count: int,
    *,
    seed: int,
    text_column: str = "text",
    columns: Sequence[str] = ("id",),
    max_characters: int = 100_000,
) -> list[Page]:
    """Up to `count` pages that have text, all equally likely, in random order.

    A larger count with the same seed starts with the same pages, so paid work is reused.
    """

    def inspect(file: InputFile) -> Layout:
        # A footer tells all the rows under any limit, which spares reading the dumps.
        layout = formats.inspect(file, 1 if formats.is_indexed(file) else None, text_column)
        formats.require_text(file, layout, text_column)
        return layout

    def read(index: int, rows: list[int]) -> dict[Place, Page]:
        file, layout = drawn[index], layouts[index]
        found = {}
        extra = [name for name in columns if name in layout.schema.names]
        for row, table in _rows(file, layout, rows, list(dict.fromkeys([text_column, *extra]))):
            if (text := formats.texts(file, table, text_column)[0]) is not None:
                values = {name: table[name][0].as_py() for name in extra}
                found[index, row] = Page(file, row, text[:max_characters], values)
        return found

    budget = BUDGET
    with ThreadPoolExecutor(_THREADS) as pool, ExitStack() as copies:
        while True:
            random = np.random.default_rng([seed, 1])
            weights = _thin([file.size for file in files], [*map(_cost, files)], budget, random)
            drawn = [files[index] for index in weights]
            for file in drawn:
                copies.enter_context(formats.fetched(file))
            layouts = list(pool.map(inspect, drawn))
            parts = _parts_to_read(drawn, layouts, list(weights.values()), budget, random)
            rows = sum(part.stop - part.start for part in parts)
            is_whole = len(drawn) == len(files) and rows == sum(one.rows for one in layouts)
            in_order = _in_even_order if is_whole else _in_weighted_order
            pages = _first_with_text(count, in_order(parts, seed), read, pool)
            if is_whole or len(pages) == count:
                break
            budget *= 4
    if not is_whole:
        log.info(
            "The input is large, so the pages come from %s parts of %s of its %s files, all drawn "
            "at random. Where neighbouring pages are alike, intervals are narrower than is right.",
            *(f"{len(some):,}" for some in (parts, drawn, files)),
        )
    return pages


def _first_with_text(
    count: int, order: Iterator[Place], read: Callable[..., dict[Place, Page]], pool: Executor
) -> list[Page]:
    pages: list[Page] = []
    spare = 16 + count // 4  # Blank pages would need another round, which reads again.
    while len(pages) < count and (places := list(islice(order, count - len(pages) + spare))):
        by_file = defaultdict(list)
        for index, row in places:
            by_file[index].append(row)
        found: dict[Place, Page] = {}
        for some in pool.map(read, by_file, by_file.values()):
            found |= some
        pages += [found[place] for place in places if place in found]
        spare *= 4
    return pages[:count]


def _rows(
    file: InputFile, layout: Layout, rows: list[int], columns: list[str]
) -> Iterator[tuple[int, pa.Table]]:
    """Each of `rows` as a table, reading only the parts of the file that hold them."""
    for _, group in groupby(sorted(rows), key=partial(bisect_right, layout.seek_rows)):
        wanted = np.array(list(group))
        at = int(wanted[0])
        stop = int(wanted[-1]) + 1
        for table in formats.read(file, start=at, stop=stop, columns=columns, types=layout.schema):
            for row in wanted[(wanted >= at) & (wanted < at + len(table))].tolist():
                yield row, table.slice(row - at, 1)
            at += len(table)


def _cost(file: InputFile) -> float:
    """What it takes to learn a file's rows."""
    cost = file.size * (_FOOTER_COST if formats.is_indexed(file) else 1)
    return cost * _LOCAL_COST if storage.is_local(file.url) else max(cost, _MIN_COST)


def _thin(
    sizes: Sequence[float], costs: Sequence[float], budget: float, random: np.random.Generator
) -> dict[int, float]:
    """By index, the items that the budget pays for, each with how many of its size it stands for.

    A stratified draw by size: the items lie end to end, and one point falls in each equal stretch.
    """
    if sum(costs) <= budget or len(sizes) <= _MIN_DRAWS or not sum(sizes):
        return dict.fromkeys(range(len(sizes)), 1.0)
    draws = max(_MIN_DRAWS, int(budget / np.average(costs, weights=sizes)))
    stretch = sum(sizes) / draws
    points = (np.arange(draws) + random.random(draws)) * stretch
    hits = Counter(np.searchsorted(np.cumsum(sizes, dtype=float), points, side="right").tolist())
    return {index: times * stretch / sizes[index] for index, times in hits.items()}


def _parts_to_read(
    files: Sequence[InputFile],
    layouts: Sequence[Layout],
    weights: Sequence[float],
    budget: float,
    random: np.random.Generator,
) -> list[_Part]:
    """Remote row groups are thinned too, since each is fetched whole for one page."""
    whole, groups, costs = [], [], []
    left = budget
    for index, (file, layout) in enumerate(zip(files, layouts, strict=True)):
        if storage.is_local(file.url) or not formats.is_indexed(file):
            whole.append(_Part(index, 0, layout.rows, weights[index]))
            left -= 0 if storage.is_local(file.url) else file.size
            continue
        for start, stop in pairwise([*layout.seek_rows, layout.rows]):
            groups.append(_Part(index, start, stop, weights[index]))
            costs.append(file.size * (stop - start) / max(1, layout.rows))
    sizes = [group.weight * (group.stop - group.start) for group in groups]
    kept = _thin(sizes, costs, max(left, budget / 4), random)
    groups = [groups[i]._replace(weight=groups[i].weight * more) for i, more in kept.items()]
    return sorted(whole + groups)


def _in_even_order(parts: list[_Part], seed: int) -> Iterator[Place]:
    """Where nothing was thinned, every page has the same weight."""
    starts = list(accumulate((part.stop - part.start for part in parts), initial=0))
    for number in _shuffled(starts[-1], np.random.default_rng(seed)):
        at = bisect_right(starts, number) - 1
        yield parts[at].file, parts[at].start + number - starts[at]


def _in_weighted_order(parts: list[_Part], seed: int) -> Iterator[Place]:
    """A race, in which each page arrives at a random time, sooner the more it stands for."""
    random = np.random.default_rng([seed, 2])

    def arrivals(part: _Part) -> Iterator[tuple[float, int, int]]:
        time, rows = 0.0, part.stop - part.start
        for arrived, row in enumerate(_shuffled(rows, random)):
            time += random.exponential() / (part.weight * (rows - arrived))
            yield time, part.file, part.start + row

    for _, index, row in heapq.merge(*map(arrivals, parts)):
        yield index, row


def _shuffled(total: int, random: np.random.Generator) -> Iterator[int]:
    """0 to total - 1 in random order, by a Fisher-Yates shuffle that stores only its swaps."""
    swapped: dict[int, int] = {}
    for position in range(total):
        pick = int(random.integers(position, total))
        yield swapped.get(pick, pick)
        swapped[pick] = swapped.get(position, position)
