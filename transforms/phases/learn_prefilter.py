"""`--recall`: score a random sample of the pages that are left, and learn a prefilter from it."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from edusieve.models.errors import EdusieveError
from edusieve.models.keep import Keep
from edusieve.models.prefilter.prefilter import SETTINGS
from edusieve.models.prefilter.student import WordVectors
from edusieve.transforms.engine import records
from edusieve.transforms.engine.job import Job
from edusieve.transforms.engine.stage import Stage
from edusieve.transforms.engine.tasks import PAGE_BYTES, Task, divide
from edusieve.transforms.inputs.storage import digest
from edusieve.transforms.phases.process_chunks import ProcessChunks, Processed
from edusieve.transforms.stages.conditions import Threshold
from edusieve.transforms.stages.prefilter import PREFILTER, SAMPLED, Sample, SkipByLearnt
from edusieve.transforms.state.chunks import SavedChunks
from edusieve.transforms.state.ledger import Ledger

log = logging.getLogger(__name__)

ROUNDS = 3
_FIRST_PAGES, _LEAST_SHARE, _MOST_PAGES = 1000, 0.02, 200_000
# Each round reads its tasks through, so of a large input only some are drawn.
_FEWEST_TASKS, _ENOUGH_ROWS = 30, 1_000_000


class _Round(NamedTuple):
    """What was known after a round."""

    share: float  # that the sample takes of the drawn tasks' pages
    reached: int  # their pages that the earlier stages let through
    pages: int
    kept: int


@dataclass(frozen=True)
class _Drawn(Task):
    share: float = 0.0


class ScoreSample(ProcessChunks):
    """One round. How large a sample must be depends on how many pages are kept, so it grows.

    Its scores are saved as any others are, and the main pass finds them there.
    """

    def __init__(self, job: Job, stage: SkipByLearnt, number: int) -> None:
        super().__init__(job)
        self.name, self.label = f"sample {number + 1}", f"Scoring a sample, round {number + 1}"
        self._stage = stage
        self._number = number
        self._keep: Keep = next(one.keep for one in job.stages if isinstance(one, Threshold))

    def is_due(self, ledger: Ledger) -> bool:
        return False  # Its files make `ProcessChunks` due.

    def plan(self, ledger: Ledger) -> list[Task]:
        tasks, rounds, share = self._next(ledger)
        if not share or (rounds and share == rounds[-1].share):
            return []
        return [_Drawn(**vars(task), share=share) for task in tasks]

    def stages_for(self, task: Task) -> Sequence[Stage]:
        assert isinstance(task, _Drawn)
        before = self.job.stages[: self.job.stages.index(self._stage)]
        return (*before, Sample(task.share, self._stage.score), self._stage.score)

    def commit(self, ledger: Ledger, results: list[Processed]) -> None:
        tasks, rounds, share = self._next(ledger)
        if not share:
            return
        self.note_work(ledger, results)
        reached, texts, scores = self._read(ledger, tasks)
        rounds.append(_Round(share, reached, len(texts), int(self._keep(scores).sum())))
        if len(rounds) == ROUNDS:
            self._learn(texts, scores)
        ledger.notes["sample"] = {"among": _listed(ledger), "rounds": rounds}

    def _next(self, ledger: Ledger) -> tuple[list[Task], list[_Round], float]:
        """The tasks that are drawn, the rounds so far, and this one's share: 0 if it is over."""
        noted = ledger.notes.get("sample", {})
        rounds = [_Round(*one) for one in noted.get("rounds", [])]
        rounds = rounds if noted.get("among") == _listed(ledger) else []
        has_learnt = self.output.read(f"{PREFILTER}/{SETTINGS}")
        # A trial sees only the start of the input, which is no fair sample.
        if len(rounds) != self._number or self.job.running.limit or has_learnt:
            return [], rounds, 0
        waiting = list(ProcessChunks(self.job).stale(ledger))
        ledgers = [ledger, *map(Ledger, self.job.lenders)]
        tasks = divide(waiting, ledgers, self.job.recipe.chunk_size, workers=1)
        tasks.sort(key=lambda task: digest(task.entry.first_page, task.start))
        rows = np.cumsum([0, *map(_rows, tasks)])
        if not rows[-1]:
            return [], rounds, 0
        count = min(len(tasks), max(_FEWEST_TASKS, int(rows.searchsorted(_ENOUGH_ROWS))))
        return tasks[:count], rounds, self._share(rounds, int(rows[count]), int(rows[-1]))

    def _share(self, rounds: list[_Round], drawn_rows: int, all_rows: int) -> float:
        from edusieve.models.prefilter.recall import kept_needed  # SciPy is slow to import.

        if not rounds:
            return min(_FIRST_PAGES, all_rows / 2) / drawn_rows
        last = rounds[-1]
        pages = last.reached * all_rows / drawn_rows
        fewest = kept_needed(self._stage.promised_recall) * (last.pages + 1) / (last.kept + 1)
        # The promise needs the `fewest`. More teach the student, but leave less to be skipped.
        wanted = min(max(3 * fewest, _LEAST_SHARE * pages, _FIRST_PAGES), pages / 2)
        wanted = min(max(wanted, 1.15 * fewest), _MOST_PAGES)
        if last.pages >= max(fewest, 0.8 * wanted):
            return last.share
        return max(last.share, min(1.0, wanted / max(1, last.reached)))

    def _read(self, ledger: Ledger, tasks: list[Task]) -> tuple[int, list[str], np.ndarray]:
        """How many pages could be drawn, and the sample's texts and scores in random order."""
        reached, pages = 0, []
        for starts, scores in self._saved(ledger, tasks):
            reached += sum(text is not None for text in starts)
            pages += [(text, score) for text, score in zip(starts, scores, strict=False) if text]
        pages = [pages[index] for index in np.random.default_rng(0).permutation(len(pages))]
        return reached, [text for text, _ in pages], np.array([score for _, score in pages])

    def _saved(self, ledger: Ledger, tasks: list[Task]) -> Iterator[tuple[list[str], np.ndarray]]:
        chunks = SavedChunks(self.output)
        size = self.job.recipe.chunk_size
        for task in tasks:
            key = task.entry.key
            for start in range(task.start, task.stop, size) if task.stop else chunks.starts(key):
                entry = replace(task.entry, rows=task.stop or start + size)
                table = records.load(chunks, entry, start, [SAMPLED])
                if table is not None and (scores := self._stage.score.saved[0][0].load(key, start)):
                    yield table[SAMPLED].to_pylist(), scores.values

    def _learn(self, texts: list[str], scores: np.ndarray) -> None:
        from edusieve.models.classifiers.transformer import load_classifier
        from edusieve.models.prefilter.prefilter_training import require_enough, train_prefilter

        [model], recall = self._stage.score.models.classifiers, self._stage.promised_recall
        try:
            require_enough(scores, self._keep, recall)
            log.info("Learning the prefilter from %s pages.", f"{len(texts):,}")
            words = WordVectors.of(*load_classifier(model.ref))
            learnt = train_prefilter(words, texts, scores, self._keep, recall)
        except EdusieveError as error:
            log.warning("No prefilter can be learnt, so every page is scored. %s", error)
            return
        files = replace(learnt, model=model.fingerprint, model_name=model.ref.name).files()
        for name, data in files.items():
            self.output.write(f"{PREFILTER}/{name}", data)


def _listed(ledger: Ledger) -> str:
    """A run with other files draws a new sample, unless the output has its prefilter."""
    return digest(sorted(entry.id for entry in ledger.entries.values() if entry.listed))


def _rows(task: Task) -> int:
    """A file that has not been inspected is judged by its size."""
    return task.entry.file.size // PAGE_BYTES if task.stop is None else task.stop - task.start
