"""The report's charts and tables, read from what `Tally` counted."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from edusieve.models.keep import Keep
from edusieve.transforms.engine.statistics import Statistics
from edusieve.transforms.outputs.tally import BINS_A_UNIT, MOST_COMPARED, Measure

_MOST_TICKS = 7


class Bar(NamedTuple):
    span: str
    pages: int
    kept: int


@dataclass(frozen=True)
class Distribution:
    measure: Measure
    statistics: Statistics
    keep: Keep | None = None  # the run's rule, where that is a threshold and nothing else

    def counts(self, kind: str) -> Counter[int]:
        counts = self.statistics.counts[f"{kind}:{self.measure.sql}"]
        return Counter({int(key): count for key, count in counts.items()})

    @property
    def pages(self) -> int:
        return self.counts("bins").total()

    def chart(self) -> dict[str, Any]:
        bins, kept = self.counts("bins"), self.counts("bins_kept")
        usual = (0, 4) if self.measure.label is None else (-2, 1)
        units = [*usual, *(key // BINS_A_UNIT for key in bins)]
        width = math.ceil((max(units) + 1 - min(units)) / _MOST_TICKS)  # bins a bar, units a tick
        ticks = range(min(units) // width * width, max(units) + 1 + width, width)
        bars = []
        for first in range(ticks[0] * BINS_A_UNIT, ticks[-1] * BINS_A_UNIT, width):
            keys = range(first, first + width)
            pages, passed = sum(bins[key] for key in keys), sum(kept[key] for key in keys)
            bars.append(Bar(self._span(first, first + width), pages, passed))
        shown = [self._short(tick, digits=1) for tick in ticks]
        return {"bars": bars, "ticks": shown, "cut": self._cut_between(ticks[0], ticks[-1])}

    def _cut_between(self, low: int, high: int) -> float | None:
        """Where the run's threshold lies, as a share of the way from `low` to `high`."""
        if self.keep is None or self.keep == Keep(0):
            return None
        cut = self.keep.min_score if self.keep.threshold is None else self.keep.threshold - 0.5
        return (cut - low) / (high - low) if cut is not None and low < cut < high else None

    @property
    def wants_low(self) -> bool:
        """Whether the run prefers low values. If its rule runs both ways, the kept pages tell."""
        if len(self.measure.slopes) < 2:
            return self.measure.slopes == {-1}
        kept, scored = self.counts("bins_kept"), self.counts("bins")
        sums = [sum(key * pages for key, pages in bins.items()) for bins in (kept, scored)]
        return sums[0] * scored.total() < sums[1] * kept.total()

    def with_grades(self, grades: range) -> tuple[int, int]:
        """The pages and the tokens at these values of `int_score`."""
        pages, tokens = self.counts("grades"), self.counts("grades_tokens")
        return sum(pages[grade] for grade in grades), sum(tokens[grade] for grade in grades)

    def best(self, pages: int) -> tuple[str, int | None]:
        """The bin in which the best so many pages end, and about how many tokens they have."""
        bins = self.counts("bins")
        tokens = self.counts("bins_tokens")
        total = 0.0
        for key in sorted(+bins, reverse=not self.wants_low):
            total += tokens[key] * min(1, pages / bins[key])
            if (pages := pages - bins[key]) <= 0:
                break
        about = None if self.statistics.older_files else int(float(f"{total:.2g}"))
        return self._span(key, key + 1), about

    def _span(self, start: int, stop: int) -> str:
        return f"{self._short(start / BINS_A_UNIT)} to {self._short(stop / BINS_A_UNIT)}"

    def _short(self, place: float, digits: int = 2) -> str:
        """A probability gets so many digits of its distance from 0 or from 1."""
        if self.measure.label is None:
            return f"{place:g}"
        if abs(place) >= 3:  # The end bins hold all that lies beyond them.
            return str(int(place > 0))
        value = self.measure.value_at(place)
        distance = float(f"{min(value, 1 - value):.{digits}g}")
        value = distance if place < 0 else round(1 - distance, 9)
        return str(np.format_float_positional(value, trim="-"))


def agreement(measures: list[Measure], statistics: Statistics) -> Iterator[dict[str, Any]]:
    for one, other in combinations(measures[:MOST_COMPARED], 2):
        sums = statistics.counts[f"pair:{one.sql}\n{other.sql}"]
        pages, x, y = sums["pages"], sums["x"], sums["y"]
        spread = math.sqrt((pages * sums["xx"] - x * x) * (pages * sums["yy"] - y * y))
        correlation = (pages * sums["xy"] - x * y) / spread if spread else None
        if pages:
            yield {"one": one, "other": other, "correlation": correlation, "counts": sums}
