"""`--dry-run`: the work that a run would take up, printed instead of done."""

import math
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import pyarrow.parquet as pq

from edusieve.models.urls import filesystem
from edusieve.pipelines.cli import console
from edusieve.pipelines.running.columns import columns_so_far
from edusieve.transforms.engine.job import Job
from edusieve.transforms.engine.tasks import Leads, rows_of
from edusieve.transforms.inputs.formats import InputError
from edusieve.transforms.phases.inspect_files import inspect
from edusieve.transforms.phases.process_chunks import ProcessChunks
from edusieve.transforms.phases.remove_blocked import RemoveBlocked
from edusieve.transforms.stages.score import Score
from edusieve.transforms.state.entries import LIVE, Entry
from edusieve.transforms.state.ledger import Ledger

_MOST_LISTED = 100  # of a crawl's files
_stand_in: ContextVar[str | None] = ContextVar("stand_in", default=None)


class Count(NamedTuple):
    entry: Entry
    rows: int
    scored: int
    finished: bool


Estimate = Callable[[Job, Ledger, list[Count]], None]


def dry_run(job: Job, ledger: Ledger, forgetting: list[str], estimate: Estimate | None) -> int:
    if folder := _stand_in.get():
        files = [entry.file for entry in ledger.having(*LIVE) if entry.listed]
        *_, columns = columns_so_far(ledger.columns(), files, job.recipe.text_column)
        fs, path = filesystem(f"{folder}/pages.parquet")
        with fs.open(path, "wb") as file:
            pq.write_table(job.schema(columns).empty_table(), file)
        return 0
    for line in forgetting:
        print(line)
    if behind := len(list(RemoveBlocked(job).stale(ledger))):
        print(f"The block lists have changed. The shards of {behind:,} files are still to follow.")
    entries = sorted((e for e in ledger.having(*LIVE) if e.listed), key=lambda entry: entry.url)
    leads = Leads([ledger, *map(Ledger, job.lenders)])
    due = {entry.id for entry in ProcessChunks(job).stale(ledger)}
    count = partial(_count, job, ledger, leads, due)
    counts = list[Count]()
    did, do = ("scored", "score") if job.find(Score) else ("cleaned", "clean")
    with ThreadPoolExecutor(16) as pool:
        for entry, found in zip(entries, pool.map(count, entries), strict=True):
            if isinstance(found, InputError):
                print(f"{'?':>12} rows  {found}")
                continue
            state = "finished" if found.finished else f"{found.scored:,} {did}"
            if not entry.file.is_named:
                print(f"{found.rows:>12,} rows  {entry.url}  ({state})")
            elif len(counts) < _MOST_LISTED:
                print(f"{'':>17}  {entry.url}  ({'finished' if found.finished else 'to fetch'})")
            counts.append(found)
    if unread := sum(one.entry.file.is_named and not one.finished for one in counts):
        print(
            f"{unread:,} files of a crawl are still to fetch, and their rows are not counted here."
        )
    rows, done = sum(one.rows for one in counts), sum(one.scored for one in counts)
    print(
        f"{len(entries):,} files, {rows:,} rows{' within --limit' if job.running.limit else ''}: "
        f"{done:,} already {did}, {rows - done:,} to {do}. Nothing was written."
    )
    if estimate:
        estimate(job, ledger, counts)
    return console.INCOMPLETE if len(counts) < len(entries) else 0


@contextmanager
def rehearsing(output: str) -> Iterator[str]:
    """Meanwhile, a dry run only makes a stand-in for `output`, in memory and with no rows."""
    token = _stand_in.set(folder := f"memory://{uuid.uuid4().hex}/{output.rpartition('/')[2]}")
    try:
        yield folder
    finally:
        _stand_in.reset(token)


def _count(
    job: Job, ledger: Ledger, leads: Leads, due: set[str], entry: Entry
) -> Count | InputError:
    """A moved file's saved scores are found only later."""
    if entry.id in due and not entry.file.is_named:
        try:
            entry = replace(entry, **inspect(entry, job))
        except InputError as error:
            return error
    rows = len(rows_of(ledger, entry))
    is_in_a_part = job.changes_text and any(lead.source for lead in leads(entry))
    if entry.id not in due or is_in_a_part:
        return Count(entry, rows, rows, True)
    score = job.find(Score)
    counts = []
    for by_source in zip(*score.saved, strict=True) if score else ():
        found = [(lead, by_source[lead.source].count(entry.key)) for lead in leads(entry)]
        in_parts = sum(count for lead, count in found if lead.rows is not None)
        counts.append(max(in_parts, *(count for _, count in found)))
    return Count(entry, rows, min(rows, min(counts, default=0)), False)


def show_hours(seconds: float, price: float | None) -> None:
    print(f"  Time:   {three_digits(seconds / 3600)} hours ({three_digits(seconds / 60)} minutes)")
    if price is not None:
        print(f"  Cost:   {three_digits(seconds / 3600 * price)} at {price:g} an hour")


def three_digits(value: float) -> str:
    """Or all that stand before the point."""
    decimals = 2 - math.floor(math.log10(value)) if value else 0
    return f"{value:,.{max(0, decimals)}f}"
