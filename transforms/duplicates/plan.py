"""Number all pages by file and row, and divide them into parts that each fit in memory.

Matching knows a page by one integer, `page`, which says three things:

- Of two copies, the one with the lower `page` survives: by its rank, and then by file and row.
- `number_of` gives its place among all pages, and so the part that has its file.
- Modulo the number of parts it is the page's home: the part where all pages with its text meet.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from edusieve.transforms.duplicates.exchange import Exchange
from edusieve.transforms.duplicates.saved import SavedDuplicates
from edusieve.transforms.duplicates.settings import Dedup

# The ranks of a page.
FIXED = 0  # a survivor in a file that is gone, whose shards cannot be written again
SURVIVED = 1 << 46  # any other survivor of an earlier run
OPEN = 2 << 46

PART_PAGES = 250_000
# Each part reads from every other, so past this many it is the parts that grow.
_MOST_PARTS = 4096
# Opening a chunk's file costs about as much as matching this many pages.
_PAGES_A_FILE = 500


@dataclass(frozen=True)
class Source:
    """One version of an input file, all of whose chunks are signed."""

    key: str
    url: str
    rows: int
    present: bool = True  # in this run's input, so that its shards can be written again
    earlier: str = ""  # the verdicts that its shards, or its predecessors', were written by
    lender: str | None = None  # the output that has those verdicts, if this one does not
    fresh: bool = False  # This run reads it anyway, so the report may quote it.


@dataclass(frozen=True)
class Span:
    source: Source
    rows: range
    number: int  # of its first page


class Plan:
    def __init__(
        self, dedup: Dedup, saved: SavedDuplicates, sources: Iterable[Source], scratch: str
    ) -> None:
        """`scratch` is a folder in the output that is this run's alone."""
        self.dedup, self.saved = dedup, saved
        self.spans = list(_spans(sources, saved.span_rows))
        self.parts = _divide(self.spans)
        self.exchange = Exchange(saved.folder, scratch, len(self.parts))
        self.has_absent = not all(span.source.present for span in self.spans)
        self._firsts = np.array([span.number for span in self.spans])
        self._first_rows = np.array([span.rows.start for span in self.spans])
        self._urls = pa.array([span.source.url for span in self.spans])

    def earlier_digest(self, span: Span) -> str:
        """Of the verdicts that a span of an absent file keeps."""
        return span.source.earlier.split()[span.rows.start // self.saved.span_rows]

    def pages(self, ranks: np.ndarray, numbers: np.ndarray, hashes: np.ndarray) -> np.ndarray:
        homes = (hashes % len(self.parts)).astype(np.int64)
        return (ranks + numbers) * len(self.parts) + homes

    def is_open(self, pages: np.ndarray) -> np.ndarray:
        return pages >= OPEN * len(self.parts)

    def number_of(self, pages: pa.ChunkedArray) -> np.ndarray:
        return pages.to_numpy() // len(self.parts) % SURVIVED

    def part_of(self, pages: pa.ChunkedArray) -> np.ndarray:
        firsts = [spans[0].number for spans in self.parts]
        return np.searchsorted(firsts, self.number_of(pages), side="right") - 1

    def locate(self, pages: pa.ChunkedArray) -> tuple[pa.Array, np.ndarray]:
        """The URL of each page's file, and its row there."""
        numbers = self.number_of(pages)
        spans = np.searchsorted(self._firsts, numbers, side="right") - 1
        return self._urls.take(spans), self._first_rows[spans] + numbers - self._firsts[spans]


def _spans(sources: Iterable[Source], size: int) -> Iterator[Span]:
    number = 0
    for source in sorted(sources, key=lambda source: (source.url, source.key)):
        for start in range(0, source.rows, size):
            yield Span(source, range(start, min(start + size, source.rows)), number + start)
        number += source.rows


def _divide(spans: list[Span]) -> list[list[Span]]:
    costs = [max(len(span.rows), _PAGES_A_FILE) for span in spans]
    room = max(PART_PAGES, sum(costs) // _MOST_PARTS)
    parts: list[list[Span]] = []
    free = 0
    for span, cost in zip(spans, costs, strict=True):
        if cost > free:
            parts.append([])
            free = room
        parts[-1].append(span)
        free -= cost
    return parts
