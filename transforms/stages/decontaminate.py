"""Drop the pages that hold an item of a benchmark."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from edusieve.models.errors import EdusieveError
from edusieve.models.parallel import batched
from edusieve.transforms.contamination.benchmark import Benchmark
from edusieve.transforms.contamination.words import CHARACTERS_AT_ONCE, Texts, plain
from edusieve.transforms.engine.batch import INTERNAL, Batch, Pages
from edusieve.transforms.engine.stage import Stage
from edusieve.transforms.engine.statistics import Excerpt, Statistics
from edusieve.transforms.state.entries import Entry

log = logging.getLogger(__name__)

CONTAMINATED = "contaminated"
BENCHMARK, ITEM, SCORE, _START, _STOP = (
    f"{INTERNAL}contamination_{name}" for name in ("benchmark", "item", "score", "start", "stop")
)
# A long page is searched in pieces, which overlap by more than an item's length.
_PIECE, _OVERLAP = 500_000, 50_000


class Match(NamedTuple):
    benchmark: str
    item: int  # its row in the benchmark, from 0
    score: float
    start: int  # of the passage, in the page's `plain` text
    stop: int


@dataclass(frozen=True)
class Decontaminate(Stage):
    benchmarks: tuple[Benchmark, ...]
    reasons = {CONTAMINATED: "Holds an item of a benchmark"}
    columns = {
        BENCHMARK: pa.string(),
        ITEM: pa.int64(),
        SCORE: pa.float64(),
        _START: pa.int64(),
        _STOP: pa.int64(),
    }

    @classmethod
    def of(cls, given: Sequence[str]) -> Self:
        """From the values of --decontaminate. It reads each benchmark, and says what it took."""
        named: dict[str, Benchmark] = {}
        for one in map(Benchmark.at, given):
            if named.setdefault(one.name, one).digest != one.digest:
                raise EdusieveError(
                    f"Two benchmarks are named {one.name}. Add ,name=NAME after the path of each."
                )
            log.info("Benchmark %s: took %s. %s.", one.name, one.columns, one.counts)
        return cls(tuple(named[name] for name in sorted(named)))

    @property
    def digests(self) -> dict[str, str]:
        """Of each benchmark's items, whatever the place and the format of its files."""
        return {one.name: one.digest for one in self.benchmarks}

    def fingerprint(self, entry: Entry) -> str:
        return f"{CONTAMINATED} {self.digests}"

    def __call__(self, pages: Pages) -> None:
        matches = self.search(pages.texts)
        for place, name in enumerate(self.columns):
            pages.set(name, [match and match[place] for match in matches])
        pages.drop(match and CONTAMINATED for match in matches)

    def search(self, texts: Sequence[str]) -> list[Match | None]:
        """For each text, the item with the highest score. Of equals it takes the longest."""
        best: list[Match | None] = [None] * len(texts)
        for pieces in batched(_pieces(texts), len(texts), CHARACTERS_AT_ONCE):
            words = Texts([text for _, _, text in pieces])
            for benchmark in self.benchmarks:
                for row, (score, first, last) in benchmark.index().search(words):
                    page, offset, _ = pieces[words.owners[first]]
                    start, stop = offset + int(words.starts[first]), offset + int(words.stops[last])
                    match = Match(benchmark.name, row, score, start, stop)
                    best[page] = min(best[page] or match, match, key=_rank)
        return best

    def tally(self, statistics: Statistics, batch: Batch) -> None:
        """Count a batch that is being written, and keep a few passages for each benchmark."""
        rows = np.flatnonzero(batch.reasons == CONTAMINATED).tolist()
        if not rows:
            return
        names, items, scores, starts, stops = (batch.table[one].to_pylist() for one in self.columns)
        passages = [""] * len(names)
        for row in rows:
            passages[row] = plain(batch.texts[row] or "")[starts[row] : stops[row]]
        for name, pages in Counter(names[row] for row in rows).items():
            statistics.counts[CONTAMINATED][name] += pages
            statistics.offer(
                f"{CONTAMINATED}:{name}:{self.digests[name]}",
                batch,
                np.array(names) == name,
                scores=np.array(scores),
                texts=passages,
                note=lambda row: str(items[row]),
            )

    def describe(self, statistics: Statistics) -> list[dict[str, Any]]:
        """For the manifest and the card. It holds no path, and no text of a page or an item."""
        return [
            {
                "name": one.name,
                "digest": one.digest,
                "columns": str(one.columns),
                **one.counts._asdict(),
                "pages": statistics.counts[CONTAMINATED][one.name],
            }
            for one in self.benchmarks
        ]

    def examples(self, statistics: Statistics) -> Iterator[tuple[str, Excerpt, str]]:
        """For the report: each passage that `tally` kept, between its benchmark and its item."""
        for one in self.benchmarks:
            pages = statistics.excerpts.get(f"{CONTAMINATED}:{one.name}:{one.digest}", [])
            rows = {int(page.note) for page in pages}
            items = enumerate(islice(one.items(), max(rows) + 1)) if rows else ()
            texts = {row: str(item) for row, item in items if row in rows}
            yield from ((one.name, page, texts[int(page.note)]) for page in pages)


def _rank(match: Match) -> tuple[float, int, Match]:
    return -match.score, match.start - match.stop, match


def _pieces(texts: Sequence[str]) -> Iterator[tuple[tuple[int, int, str], int]]:
    """Each with its page and its place there, and then its size."""
    for page, text in enumerate(map(plain, texts)):
        for start in range(0, max(1, len(text) - _OVERLAP), _PIECE - _OVERLAP):
            piece = text[start : start + _PIECE]
            yield (page, start, piece), len(piece)
