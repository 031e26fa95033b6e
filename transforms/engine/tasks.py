"""Divide files into tasks for the workers and a job array's parts, and find them there again."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from edusieve.models.urls import is_local
from edusieve.transforms.state.entries import LIVE, Entry
from edusieve.transforms.state.ledger import Ledger
from edusieve.transforms.state.reuse import Hints

PAGE_BYTES = 3000  # about what a web page's text takes in a file
PART = "part"  # in the notes of a part's ledger
# A task may begin this many rows into a row group. Passing over them costs less than a second.
_SKIP_ROWS = 5000
# A remote row group that two tasks share is fetched twice, so they do that to one in this many.
_SHARED_GROUPS = 10


@dataclass(frozen=True)
class Lead:
    """An output that may have saved work for a file: 0 is the run's own, and the others lend."""

    source: int
    keys: Sequence[str] = ()  # of other files there, whose scores may fit
    rows: range | None = None  # set if that output is a part, which has no other rows


@dataclass(frozen=True)
class Task:
    """Some whole chunks of a file. With no `stop`, all of a file whose length is not known."""

    entry: Entry
    start: int = 0
    stop: int | None = None
    leads: tuple[Lead, ...] = (Lead(0),)

    def leads_for(self, start: int, stop: int) -> list[Lead]:
        return [
            lead
            for lead in self.leads
            if lead.rows is None or (lead.rows.start < stop and start < lead.rows.stop)
        ]


def task_starts(url: str, rows: int, seek_rows: Sequence[int], chunk_size: int) -> tuple[int, ...]:
    """The chunks at which reading can cheaply begin, given the rows at which it is free."""
    starts, edges = [0], [*seek_rows, rows]
    for row in range(chunk_size, rows, chunk_size):
        group = bisect_right(seek_rows, row) - 1
        skipped, group_rows = row - edges[group], edges[group + 1] - edges[group]
        if is_local(url):
            is_cheap = skipped <= max(chunk_size, _SKIP_ROWS)
        else:
            is_cheap = not skipped or row - starts[-1] >= _SHARED_GROUPS * group_rows
        if is_cheap:
            starts.append(row)
    return tuple(starts)


def divide(
    entries: list[Entry], ledgers: Sequence[Ledger], chunk_size: int, workers: int
) -> list[Task]:
    """The tasks of the first ledger's run. Every file gets one, so that it has a result."""
    leads = Leads(ledgers)
    tasks = []
    for entry in entries:
        found = leads(entry)
        share = rows_of(ledgers[0], entry) or range(0)
        if not entry.task_starts:  # Its length is not known.
            tasks.append(Task(entry, 0, entry.limit, found))
            continue
        edges = [share.start, *(row for row in entry.task_starts if row in share[1:]), share.stop]
        brief = replace(entry, task_starts=(0,), sketch=None)
        tasks += [Task(brief, start, stop, found) for start, stop in pairwise(edges)]
    fair = sum((task.stop or 0) - task.start for task in tasks) / max(1, workers)
    step = max(1, math.ceil(fair / chunk_size)) * chunk_size
    return [piece for task in tasks for piece in _no_longer_than(step, task)]


def rows_of(ledger: Ledger, entry: Entry) -> range:
    """The whole chunks of a file that fall to a run: all, unless it shares the file as a part."""
    part = ledger.notes.get(PART)
    if not part or entry.url not in part["shared"]:
        return range(entry.rows)
    size = part["chunk_size"]
    chunks = math.ceil(entry.rows / size)
    return range(*(min(entry.rows, round(at * chunks) * size) for at in part["shared"][entry.url]))


class Leads:
    """Where a file's chunks may be saved. Of many parts, only the one that had a chunk is asked."""

    def __init__(self, ledgers: Sequence[Ledger]) -> None:
        self._ledgers = ledgers
        self._hints = [Hints(ledger) for ledger in ledgers]
        self._parts = {source for source, one in enumerate(ledgers) if source and PART in one.notes}
        self._holders: defaultdict[str, list[int]] = defaultdict(list)
        for source in sorted(self._parts):
            for entry in ledgers[source].having(*LIVE):
                self._holders[entry.key].append(source)

    def __call__(self, entry: Entry) -> tuple[Lead, ...]:
        holders = self._holders.get(entry.key, [])
        leads = []
        for source, hints in enumerate(self._hints):
            if source not in self._parts:
                leads.append(Lead(source, hints(entry)))
            elif source in holders:
                rows = rows_of(self._ledgers[source], entry) if entry.rows else None
                leads.append(Lead(source, [], rows))
            elif not holders and (keys := hints(entry)):  # It has moved since.
                leads.append(Lead(source, keys))
        return tuple(leads)


def _no_longer_than(rows: int, task: Task) -> Iterator[Task]:
    """A file that cannot seek is one task. Passing over its rows beats leaving workers idle."""
    stop = task.stop or 0
    if stop - task.start <= rows or not (is_local(task.entry.url) and task.entry.task_starts):
        yield task
        return
    for start in range(task.start, stop, rows):
        yield replace(task, start=start, stop=min(stop, start + rows))
