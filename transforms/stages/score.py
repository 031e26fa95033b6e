"""Give each page its models' columns: from saved scores where they fit, or else by scoring it."""

import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from edusieve.models.classifiers import loading
from edusieve.models.classifiers.interface import Classifier, Page, as_text
from edusieve.models.errors import RuleError
from edusieve.models.inference.compute import Compute
from edusieve.transforms.engine import phase
from edusieve.transforms.engine.batch import INTERNAL, Batch
from edusieve.transforms.engine.stage import Chunk, StoringStage
from edusieve.transforms.inputs.pages import text_hashes
from edusieve.transforms.state.chunks import SavedScores, Scores, Work, add_speed
from edusieve.transforms.state.entries import Entry
from edusieve.transforms.state.output import Output
from edusieve.transforms.state.reuse import EarlierScores

HAS_SCORE = f"{INTERNAL}has_score"
# Where few pages need a model, this many bytes of the others may wait while it fills a batch.
_WAITING_BYTES = 128 << 20


@dataclass(frozen=True)
class Models:
    """A run's classifiers by name, and the columns that they give. One alone may be unnamed."""

    named: dict[str | None, Classifier]

    @property
    def classifiers(self) -> tuple[Classifier, ...]:
        return tuple(self.named.values())

    @property
    def fingerprints(self) -> dict[str | None, str]:
        return {name: classifier.fingerprint for name, classifier in self.named.items()}

    @property
    def reads(self) -> list[str]:
        """The input columns that their templates need."""
        return sorted({column for one in self.classifiers for column in one.reads})

    def columns(self, scores: Sequence[np.ndarray]) -> dict[str, pa.Array]:
        columns: dict[str, pa.Array] = {}
        for (name, classifier), values in zip(self.named.items(), scores, strict=True):
            columns |= classifier.columns(values, name)
        return columns

    @property
    def schema(self) -> pa.Schema:
        return pa.table(self.columns([one.blank(0) for one in self.classifiers])).schema


class Score(StoringStage):
    """`sources` are the run's own output and then each lender, with the settings that they have."""

    reasons = {"unscored": "No saved score"}

    def __init__(
        self,
        models: Models,
        compute: Compute,
        sources: Sequence[tuple[Output, dict[str, Any]]],
        scored_only: bool = False,
    ) -> None:
        self.models, self.compute, self.scored_only = models, compute, scored_only
        self.columns = {column.name: column.type for column in models.schema}
        # By source, and then by model.
        self.saved = [
            [SavedScores(output, one.fingerprint, settings) for one in models.classifiers]
            for output, settings in sources
        ]

    def reads(self, column: str) -> bool:
        return column in self.models.reads

    def fingerprint(self, entry: Entry) -> str:
        return f"{self.models.fingerprints} {self.scored_only}"

    def load(self, chunk: Chunk, source: int, kept: np.ndarray) -> dict[str, pa.Array] | None:
        found = [saved.load(chunk.task.entry.key, chunk.start) for saved in self.saved[source]]
        scores = [one.first(len(kept)) for one in found if one and len(one.values) >= len(kept)]
        if len(scores) < len(found) or any(one.missing[kept].any() for one in scores):
            return None
        if source:  # The output must stand without its lenders.
            self._save(chunk, scores, Work())
        chunk.with_score = int(kept.sum())
        chunk.speed = {}
        for one in scores:
            add_speed(chunk.speed, one.speed)
        return self.models.columns([one.values for one in scores])

    def stream(self, batches: Iterator[Batch], chunk: Chunk) -> Iterator[Batch]:
        scorer = _ChunkScorer(self, chunk)
        chunk.with_score = 0
        for batch in scorer.run(batches):
            chunk.with_score += int(batch.kept.sum())
            yield batch
        phase.count(pages_scored=chunk.work.scored)
        # An attempt that died between its saves left scores, which are this run's work too.
        attempts = [one.own_work for one in scorer.earlier if one.own_work.run == chunk.work.run]
        chunk.work = max([chunk.work, *attempts], key=lambda attempt: attempt.scored)
        self._save(chunk, scorer.scores, chunk.work)

    def noting_saved(self, batches: Iterator[Batch], chunk: Chunk) -> Iterator[Batch]:
        """Adds the column `HAS_SCORE`, for an earlier stage that would spare such pages."""
        scorer = _ChunkScorer(self, chunk)
        for batch in batches:
            batch.put(HAS_SCORE, pa.array(~scorer.look_up(batch)[1].any(axis=1)))
            yield batch

    def _save(self, chunk: Chunk, scores: list[Scores], work: Work) -> None:
        for saved, one in zip(self.saved[0], scores, strict=True):
            saved.save(chunk.task.entry.key, chunk.start, replace(one, work=work))


class _Page(NamedTuple):
    row: int  # in its chunk
    content: Page
    needs: tuple[int, ...]  # the models that have no score for it


class _ChunkScorer:
    """Streams a chunk's pages through the models, and hands on each batch once it is scored."""

    def __init__(self, stage: Score, chunk: Chunk) -> None:
        self._stage, self._chunk, rows = stage, chunk, chunk.stop - chunk.start
        self._classifiers = stage.models.classifiers
        self.scores = [Scores(c.blank(rows), np.zeros(rows, np.uint64)) for c in self._classifiers]
        key = chunk.task.entry.key
        leads = chunk.task.leads_for(chunk.start, chunk.stop)
        places = [(lead.source, one) for lead in leads for one in (key, *lead.keys)]
        self.earlier = [
            EarlierScores(
                [(stage.saved[source][model], one) for source, one in places], chunk.start
            )
            for model in range(len(self.scores))
        ]
        self._waiting: deque[tuple[Batch, int]] = deque()  # each with its last row to be scored
        self._last_scored, self._bytes_in, self._bytes_out = -1, 0, 0

    def run(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        pages = (page for batch in batches for page in self._unscored(batch))
        for needs, alike in groupby(pages, key=lambda page: page.needs):
            for _ in self._score(needs, alike) if needs else alike:
                yield from self._finished()
        yield from self._finished()

    def look_up(self, batch: Batch) -> tuple[Sequence[Page], np.ndarray]:
        """Take the saved scores. Gives each page as models see it, and which of them lack it."""
        rows = self._rows(batch)
        kept = np.flatnonzero(batch.kept)
        contents = _contents(batch, self._stage.models.reads)
        for one, scores, earlier in zip(self._classifiers, self.scores, self.earlier, strict=True):
            # A score belongs to all that the model was given, such as the page's URL.
            given = text_hashes([*map(one.fill, contents)]) if one.reads else batch.text_hash
            scores.text_hash[rows] = given
            earlier.fill(scores, rows.start + kept)
        return contents, np.stack([scores.missing[rows] for scores in self.scores], axis=1)

    def _unscored(self, batch: Batch) -> list[_Page]:
        rows, (contents, missing) = self._rows(batch), self.look_up(batch)
        if self._stage.scored_only:
            batch.drop(np.where(missing.any(axis=1), "unscored", ""))
        pages = [
            _Page(rows.start + row, contents[row], tuple(np.flatnonzero(missing[row])))
            for row in np.flatnonzero(batch.kept & missing.any(axis=1)).tolist()
        ]
        self._waiting.append((batch, pages[-1].row if pages else -1))
        self._bytes_in += batch.table.nbytes
        if self._bytes_in - self._bytes_out > _WAITING_BYTES:
            pages.append(_Page(-1, "", ()))  # This ends the models' stream, so that they catch up.
        return pages

    def _score(self, needs: tuple[int, ...], pages: Iterable[_Page]) -> Iterator[None]:
        """Yields after each group of scores."""
        classifiers = tuple(self._classifiers[index] for index in needs)
        setups = loading.setups(classifiers, self._stage.compute)
        sent: deque[int] = deque()

        def texts() -> Iterator[Page]:
            for page in pages:
                sent.append(page.row)
                yield page.content

        work = self._chunk.work
        work.began = work.began or time.time()
        started = time.perf_counter()
        before = work.scored
        for arrays in loading.score(classifiers, self._stage.compute, texts(), _observe):
            rows = [sent.popleft() for _ in arrays[0]]
            for index, values in zip(needs, arrays, strict=True):
                self.scores[index].values[rows] = values
            work.scored = work.scored + len(rows)
            self._last_scored = rows[-1]
            self._chunk.reached(rows[-1] + 1)
            yield
        work.ended = time.time()
        speed = (work.scored - before, time.perf_counter() - started)
        for index, setup in zip(needs, setups, strict=True):
            add_speed(self.scores[index].speed, {" | ".join(setup): speed})

    def _finished(self) -> Iterator[Batch]:
        while self._waiting and self._waiting[0][1] <= self._last_scored:
            batch, _ = self._waiting.popleft()
            self._bytes_out += batch.table.nbytes
            values = [scores.values[self._rows(batch)] for scores in self.scores]
            for name, column in self._stage.models.columns(values).items():
                batch.put(name, column)
            yield batch

    def _rows(self, batch: Batch) -> slice:
        first = batch.start - self._chunk.start
        return slice(first, first + len(batch.texts))


def _contents(batch: Batch, columns: list[str]) -> list[dict[str, Any]]:
    """Each page's text, with its values in these columns."""
    contents: list[dict[str, Any]] = [{"text": text or ""} for text in batch.texts]
    for name in columns:
        has_it = name in batch.table.column_names
        values = (
            [*map(as_text, batch.table[name].to_pylist())] if has_it else [None] * len(contents)
        )
        if any(values[row] is None for row in np.flatnonzero(batch.kept)):
            raise RuleError(
                f"has pages without a `{name}`, which a model's template needs. Leave them out "
                f"with --where '{name} IS NOT NULL', or use a model that does not need it."
            )
        for content, value in zip(contents, values, strict=True):
            content[name] = value
    return contents


def _observe(tokens: int, seconds: float) -> None:
    phase.count(tokens_scored=tokens)
    if metrics := phase.metrics():
        metrics.distribution("edusieve", "batch_ms").update(round(seconds * 1000))
