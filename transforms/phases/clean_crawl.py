"""Fetch, clean and write each file of a crawl in one go, while its server allows."""

import logging
import math
import time
from collections import deque
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

from edusieve.transforms.engine import pool, progress
from edusieve.transforms.engine.job import Job
from edusieve.transforms.engine.phase import Failure, Phase
from edusieve.transforms.engine.tasks import Task, divide
from edusieve.transforms.inputs import download, formats, schemas
from edusieve.transforms.phases.process_chunks import ProcessChunks, Processed
from edusieve.transforms.phases.write_shards import Order, WriteShards, Written
from edusieve.transforms.state import by_name
from edusieve.transforms.state.entries import Status
from edusieve.transforms.state.ledger import Ledger

log = logging.getLogger(__name__)

_LABEL = "Fetching and cleaning"
_FILES_A_QUEUE = 16  # where the number of workers is not known


class _File(NamedTuple):
    task: Task
    order: Order | None  # None if its shards must wait for `IdentifyFiles`
    has_rows: bool  # It is only to give the pages that have come off a block list.


class _Away(NamedTuple):
    """Such a file cannot be had, so those pages stay out, and the run goes on."""

    id: str


class CleanCrawl(Phase):
    """A run has this phase twice. The first tries each file once, so that none holds up another.

    The second is `patient`: each worker goes round its share of the refused files until it has all.
    """

    name = "crawl"

    def __init__(self, job: Job, *, patient: bool) -> None:
        super().__init__(job)
        self._patient = patient
        self.label = "" if patient else _LABEL
        self._process, self._write = ProcessChunks(job), WriteShards(job)
        self._process.label, self._write.label = _LABEL, ""

    def plan(self, ledger: Ledger) -> list[list[_File]]:
        entries = [entry for entry in self._process.stale(ledger) if entry.file.is_named]
        ledgers = [ledger, *map(Ledger, self.job.lenders if entries else ())]
        columns = schemas.encode(ledger.columns())
        files = []
        for task in divide(entries, ledgers, self.job.recipe.chunk_size, 1):
            order = Order(task.entry, columns, tuple(ledger.shard_names(task.entry)))
            is_accepted = task.entry.status == Status.ACCEPTED
            has_rows = is_accepted and ledger.finished(replace(task.entry, listed=False))
            files.append(_File(task, order if is_accepted else None, has_rows))
        workers = len(pool.for_cores().seats) or math.ceil(len(files) / _FILES_A_QUEUE)
        queues = min(workers, len(files)) if self._patient else len(files)
        return [files[number::queues] for number in range(queues)]

    def work(self, files: list[_File]) -> list[Any]:
        waiting = deque(files)
        results = []
        give_up = time.monotonic() + download.PATIENCE
        report = partial(progress.report, self.output, _LABEL)
        with download.watched(download.Watcher(report, waits_to_begin=False)):
            while waiting:
                file = waiting.popleft()
                try:
                    results += self._clean(file)
                    report(files=1)
                    give_up = time.monotonic() + download.PATIENCE
                except download.RefusedError as refusal:
                    if time.monotonic() > give_up:
                        raise
                    download.backoff.wait_out(refusal)
                    if self._patient:
                        waiting.append(file)
        return results

    def _clean(self, file: _File) -> list[Any]:
        if file.has_rows:
            try:
                formats.inspect(file.task.entry.file, 1)
            except (formats.InputError, download.RefusedError) as error:
                log.warning("Pages that are no longer blocked stay out for now. %s", error)
                return [_Away(file.task.entry.id)]
        processed = self._process.attempt(file.task)
        if isinstance(processed, Failure) or not file.order:
            return [processed]
        entry = replace(file.task.entry, sketch=processed.sketch, **processed.facts)
        return [processed, self._write.attempt(replace(file.order, entry=entry))]

    def conclude(self, ledger: Ledger, results: Iterable[Any]) -> None:
        super().conclude(ledger, chain.from_iterable(results))

    def commit(self, ledger: Ledger, results: list[Any]) -> None:
        self._process.commit(ledger, [one for one in results if isinstance(one, Processed)])
        for away in (one for one in results if isinstance(one, _Away)):
            ledger.update(ledger.entries[away.id], listed=False)
        copies = by_name.retire_copies(ledger)
        written = [one for one in results if isinstance(one, Written) and one.id not in copies]
        self._write.commit(ledger, written)
