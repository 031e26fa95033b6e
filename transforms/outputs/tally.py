"""What the report says about scores, counted as the pages are cut."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from edusieve.models.keep import CUT, int_score
from edusieve.transforms.engine.batch import Batch
from edusieve.transforms.engine.statistics import Statistics, token_counts
from edusieve.transforms.inputs.formats.base import dump_column
from edusieve.transforms.sql import trees
from edusieve.transforms.state import upgrade
from edusieve.transforms.state.chunks import Speed

BINS_A_UNIT = 10
MOST_COMPARED = 10
_MOST_LABELS = 3  # of one model, with a histogram each
_FARTHEST = 1000  # Scores beyond it share a bin.


@dataclass(frozen=True)
class Measure:
    """A model's score, or its probability of one label."""

    column: str
    label: str | None = None
    # How the run's rule moves as this rises: see `trees.slopes`.
    slopes: frozenset[int] = frozenset()

    @property
    def sql(self) -> str:
        if self.label is None:
            return self.column
        plain = re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", self.label)
        quoted = self.label.replace('"', '""')
        return f"{self.column}.{self.label}" if plain else f'{self.column}."{quoted}"'

    def values(self, table: pa.Table) -> np.ndarray:
        column = table[self.column]
        return (column if self.label is None else pc.struct_field(column, [self.label])).to_numpy()

    def place(self, values: np.ndarray) -> np.ndarray:
        """On the chart's axis. Probabilities crowd at 0 and 1, so a unit is 100 times the odds."""
        if self.label is None:
            return np.clip(values, -_FARTHEST, _FARTHEST)
        values = np.clip(values, 1.1e-6, 1 - 1.1e-6)
        return np.log10(values / (1 - values)) / 2

    def value_at(self, place: float) -> float:
        return place if self.label is None else float(1 / (1 + 100.0**-place))

    @property
    def high(self) -> float:
        return CUT if self.label is None else 0.5


def measures(column: str, labels: list[str], rules: Sequence[str | None]) -> list[Measure]:
    """A model's score, or else the labels that the rules name, or else the second of two.

    The first of the `rules` that depends on a measure says which of its ends is wanted.
    """
    path = rf"""\b{column}"?\s*[.\[]\s*["']?"""
    text = " ".join(filter(None, rules))
    named = [one for one in labels if re.search(rf"{path}{re.escape(one)}(?!\w)", text, re.I)]
    chosen = named or (labels[1:] if len(labels) == 2 else [])
    parsed = [trees.parse(rule) for rule in rules if rule]
    found = []
    for label in chosen[:_MOST_LABELS] if labels else [None]:
        slopes = filter(None, (trees.slopes(tree, column, label) for tree in parsed))
        found.append(Measure(column, label, frozenset(next(slopes, ()))))
    return found


@dataclass(frozen=True)
class Tally:
    """Its batches have the models' columns and all their reasons."""

    own: pa.Schema  # the models' columns
    rules: tuple[str, ...] = ()  # --by, then --keep

    @cached_property
    def measures(self) -> list[Measure]:
        found = []
        for field in self.own:
            if pa.types.is_struct(field.type) or pa.types.is_floating(field.type):
                labels = field.type.names if pa.types.is_struct(field.type) else []
                found += measures(field.name, labels, self.rules)
        return found

    def __call__(
        self,
        statistics: Statistics,
        batch: Batch,
        scored: np.ndarray,
        ranks: np.ndarray | None = None,
    ) -> None:
        """`scored` are the pages that met the rule, and `ranks` those of a top share."""
        values = {measure: measure.values(batch.table) for measure in self.measures}
        for each in values.values():
            scored = scored & ~np.isnan(each)
        kept = batch.kept[scored]
        tokens = token_counts(batch.table)[scored]
        for measure, each in values.items():
            _distribution(statistics, measure, each[scored], kept, tokens)
        for (one, first), (other, second) in combinations(list(values.items())[:MOST_COMPARED], 2):
            counts = statistics.counts[f"pair:{one.sql}\n{other.sql}"]
            _compare(counts, one, first[scored], other, second[scored])
        labelled = [field.name for field in self.own if pa.types.is_string(field.type)]
        for column in labelled:
            labels = batch.table[column].to_numpy()[scored]
            statistics.counts[f"labels:{column}"].update(labels.tolist())
            statistics.counts[f"labels_kept:{column}"].update(labels[kept].tolist())

        def note(row: int) -> str:
            parts = [f"{measure.sql} {each[row]:.3g}" for measure, each in values.items()]
            return ", ".join(parts + [f"{name} {batch.table[name][row]}" for name in labelled])

        if len(values) == 1 and not labelled:
            [(measure, scores)] = values.items()
            _one_score(statistics, batch, scored, np.nan_to_num(scores), ranks, measure)
            return
        statistics.offer("kept", batch, batch.kept, note=note)
        statistics.offer("dropped", batch, scored & ~batch.kept, note=note)
        if ranks is not None:
            ranked = ~np.isnan(ranks)
            ranks = np.nan_to_num(ranks)
            statistics.offer("above", batch, batch.kept, ranks, note=note)
            statistics.offer(
                "below", batch, ranked & (batch.reasons == "below_top"), -ranks, note=note
            )


def _distribution(
    statistics: Statistics,
    measure: Measure,
    values: np.ndarray,
    kept: np.ndarray,
    tokens: np.ndarray,
) -> None:
    if not len(values):
        return
    statistics.widen(measure.sql, *np.nan_to_num([values.min(), values.max()]).tolist())
    kinds = {"bins": np.floor(measure.place(values) * BINS_A_UNIT).astype(int)}
    if measure.label is None:
        kinds["grades"] = int_score(values)
    for kind, keys in kinds.items():
        for key in np.unique(keys).tolist():
            here = keys == key
            statistics.counts[f"{kind}:{measure.sql}"][str(key)] += int(here.sum())
            statistics.counts[f"{kind}_kept:{measure.sql}"][str(key)] += int(kept[here].sum())
            statistics.counts[f"{kind}_tokens:{measure.sql}"][str(key)] += int(tokens[here].sum())


def _compare(
    counts: Counter[str], one: Measure, first: np.ndarray, other: Measure, second: np.ndarray
) -> None:
    # Whole thousandths add up exactly, in any order.
    x = np.rint(one.place(first) * 1000).astype(np.int64)
    y = np.rint(other.place(second) * 1000).astype(np.int64)
    high, also = first > one.high, second > other.high
    terms = {"x": x, "y": y, "xx": x * x, "yy": y * y, "xy": x * y}
    terms |= {"both": high & also, "first": high & ~also, "second": also & ~high}
    counts.update({name: int(term.sum()) for name, term in terms.items()}, pages=len(x))


def _one_score(
    statistics: Statistics,
    batch: Batch,
    scored: np.ndarray,
    scores: np.ndarray,
    ranks: np.ndarray | None,
    measure: Measure,
) -> None:
    grades = np.where(scored, int_score(scores), -1)
    for grade in np.unique(grades[scored]).tolist():
        statistics.offer(str(grade), batch, grades == grade, scores=scores)
    below = scored & ~batch.kept
    if ranks is not None:
        below = ~np.isnan(ranks) & (batch.reasons == "below_top")
    if ranks is None:
        ranks = -scores if measure.slopes == {-1} else scores
    ranks = np.nan_to_num(ranks)
    statistics.offer("above", batch, batch.kept, ranks, scores)
    statistics.offer("below", batch, below, -ranks, scores)

    dumps = np.array(dump_column(batch.table).fill_null("").to_pylist(), object)
    for dump in set(dumps):
        here = scored & (dumps == dump)
        millionths = int(np.rint(scores[here] * 1e6).sum())
        statistics.counts[f"dump:{dump}"].update(scored=int(here.sum()), micro_score=millionths)


def tally_speed(statistics: Statistics, speed: Speed) -> None:
    for setup, (pages, seconds) in speed.items():
        counts = statistics.counts[f"hardware:{upgrade.setup_name(setup)}"]
        counts.update(pages=round(pages), ms=round(seconds * 1000))
