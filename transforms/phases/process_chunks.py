"""Take every chunk that is not saved yet through the stages."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import partial

from edusieve.transforms.engine import pool, progress
from edusieve.transforms.engine.job import Job
from edusieve.transforms.engine.phase import FilePhase
from edusieve.transforms.engine.processing import Processor
from edusieve.transforms.engine.records import digests
from edusieve.transforms.engine.stage import Stage
from edusieve.transforms.engine.tasks import Task, divide
from edusieve.transforms.inputs import formats
from edusieve.transforms.phases.inspect_files import Facts, inspect_once
from edusieve.transforms.state import upgrade
from edusieve.transforms.state.chunks import Work
from edusieve.transforms.state.entries import PROCESSED, Entry, Sketch
from edusieve.transforms.state.ledger import Ledger
from edusieve.transforms.state.reconcile import dump_folder


@dataclass(frozen=True)
class Processed:
    """What was learnt from a task or, once they are merged, from a file."""

    id: str
    start: int
    facts: Facts = field(default_factory=dict)
    sketch: Sketch = field(default_factory=Sketch)
    with_score: int = 0
    work: tuple[Work, ...] = ()  # this run's, by worker


class ProcessChunks(FilePhase):
    name = PROCESSED
    needs_models = merges = True

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.stages: Sequence[Stage] = job.stages
        self.label = "Cleaning" if job.changes_text else "Scoring"

    @property
    def _pass(self) -> str:
        """Tells this pass's work on a chunk from that of other passes and runs."""
        return f"{self.output.run} {self.name}"

    def stages_for(self, task: Task) -> Sequence[Stage]:
        return self.stages

    def made_from(self, ledger: Ledger, entry: Entry) -> str:
        return digests(self.job, self.stages, entry)[-1]

    def plan(self, ledger: Ledger) -> list[Task]:
        entries = {entry.id: entry for entry in self.stale(ledger)}
        if not self.job.running.score_only:
            entries |= {e.id: e for e in upgrade.lacking_hashes(ledger.entries) if e.workable}
        ledgers = [ledger, *map(Ledger, self.job.lenders)]
        workers = len(pool.for_models().seats)
        return divide(list(entries.values()), ledgers, self.job.recipe.chunk_size, workers)

    def announce(self, items: Sequence[Task]) -> None:
        known = all(task.stop is not None for task in items)
        pages = sum((task.stop or 0) - task.start for task in items) * known
        progress.announce(self.output, self.label, pages=pages, bytes=sum(map(_bytes, items)))

    def work(self, task: Task) -> Processed:
        file = task.entry.file
        facts = {}
        size = _bytes(task)
        uninspected = not (task.entry.task_starts or formats.is_raw(file))
        with formats.fetched(file) if uninspected else nullcontext():
            if uninspected:
                facts = inspect_once(task.entry, self.job)
                task = replace(task, entry=replace(task.entry, **facts), stop=facts["rows"])
            result = self.merge([Processed(task.entry.id, -1, facts), *self._chunks(task)])
        progress.report(self.output, self.label, bytes=size, free=not result.work)
        return replace(result, start=task.start)

    def _chunks(self, task: Task) -> Iterator[Processed]:
        entry = task.entry
        dumps = set[str | None]()
        report = partial(progress.report, self.output, self.label)
        with Processor(self.job, self.stages_for(task), task, self._pass) as processor:
            for chunk, saved in processor.process(report):
                facts = Facts()
                if formats.is_raw(entry.file):  # It was not inspected, so it is counted here.
                    dumps |= set(saved.notes["dumps"])
                    facts["rows"] = chunk.start + len(saved.page_hash)
                    if not entry.file.is_named:  # Or else its folder is its crawl's.
                        facts["folders"] = sorted(map(dump_folder, dumps))
                    if chunk.start == 0 and len(saved.page_hash):
                        facts["first_page"] = int(saved.page_hash[0])
                sketch = Sketch.of(saved.page_hash)
                work = (chunk.work,) if chunk.work.run == self._pass else ()
                yield Processed(entry.id, chunk.start, facts, sketch, chunk.with_score, work)

    def merge(self, results: Iterable[Processed]) -> Processed:
        by_start = {part.start: part for part in results}  # A task may have run twice.
        parts = [by_start[start] for start in sorted(by_start)]
        return Processed(
            parts[0].id,
            parts[0].start,
            {name: value for part in parts for name, value in part.facts.items()},
            Sketch.merged(part.sketch for part in parts),
            sum(part.with_score for part in parts),
            Work.by_worker(work for part in parts for work in part.work),
        )

    def commit(self, ledger: Ledger, results: list[Processed]) -> None:
        for result in results:
            entry = ledger.update(ledger.entries[result.id], with_score=result.with_score)
            if not entry.error:
                entry = ledger.update(entry, sketch=result.sketch, kept_only=False, **result.facts)
                self.mark_done(ledger, entry)
        self.note_work(ledger, results)
        if self.job.running.score_only:  # No shards follow, by which the pages would be counted.
            pages = sum(result.sketch.pages for result in results if result.work)
            ledger.notes["work"]["written"] = ledger.notes["work"].get("written", 0) + pages

    def note_work(self, ledger: Ledger, results: list[Processed]) -> None:
        earlier = ledger.notes["work"].get("scoring", [])
        others = [one for one in earlier if one["run"] != self._pass]
        own = Work.by_worker(one for result in results for one in result.work if one.scored)
        ledger.notes["work"]["scoring"] = [*others, *map(vars, own)]


def _bytes(task: Task) -> int:
    """About how much of its file a task covers."""
    size, rows = task.entry.file.size, task.entry.rows
    return size * (task.stop - task.start) // rows if task.stop and rows else size
