"""`--estimate`: run the real graph on a random sample in a scratch folder, and scale it up."""

import logging
import math
import tempfile
import time
from dataclasses import replace
from functools import reduce
from itertools import groupby
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from edusieve.pipelines.curating.job import make_job
from edusieve.pipelines.curating.options import CurateOptions
from edusieve.pipelines.runners.runner import Runner
from edusieve.pipelines.running import machine
from edusieve.pipelines.running.dry_run import Count, show_hours, three_digits
from edusieve.pipelines.running.launch import enter
from edusieve.transforms.duplicates.settings import MODES
from edusieve.transforms.engine import pool
from edusieve.transforms.engine.job import Job
from edusieve.transforms.inputs import listing, schemas
from edusieve.transforms.inputs.sample import sample_pages
from edusieve.transforms.phases.order import phases_of
from edusieve.transforms.phases.write_shards import Order, WriteShards
from edusieve.transforms.state.entries import Entry
from edusieve.transforms.state.ledger import Ledger
from edusieve.transforms.state.output import MANIFEST, Output

log = logging.getLogger(__name__)

# Samples grow until one takes about this long.
_SECONDS, _FIRST_PAGES, _GROWTH = 40.0, 16, 100
# GPUs need more pages than are quick to draw, so those are repeated.
_FEWEST_DRAWN, _MOST_DRAWN, _MOST_PAGES = 1000, 20_000, 400_000


class Trial(NamedTuple):
    pages: int
    kept: int
    bytes: int
    scoring: float  # seconds, on all of the machine
    cutting: float  # seconds, on one core


def estimate(
    options: CurateOptions, runner: Runner, job: Job, ledger: Ledger, counts: list[Count]
) -> None:
    rows = sum(count.rows for count in counts)
    entries = [count.entry for count in counts if count.rows]
    drawn = _draw(entries, _FEWEST_DRAWN, job.recipe.text_column) if entries else []
    if not len(drawn):
        print("There are no pages to estimate from.")
        return
    log.info("Timing a sample, which takes about a minute.")
    most = min(rows, _MOST_PAGES) if len(drawn) == _FEWEST_DRAWN else min(rows, len(drawn))
    with machine.working(job, ledger, options.run.workers):
        writers = max(1, min(len(entries), len(pool.for_cores().seats)))
        pages = min(most, _FIRST_PAGES)
        while True:
            if len(drawn) < min(pages, _MOST_DRAWN):
                drawn = _draw(entries, min(most, _MOST_DRAWN), job.recipe.text_column)
            trial = _try(_for_sample(options, job, pages, rows), runner, drawn, pages)
            if pages == most or trial.scoring >= _SECONDS / 2:
                break
            growth = _SECONDS / max(trial.scoring, _SECONDS / _GROWTH)
            pages = min(most, int(pages * growth))
    unscored = rows - sum(count.scored for count in counts)
    unwritten = 0 if job.running.score_only else sum(one.rows for one in counts if not one.finished)
    seconds = (unscored * trial.scoring + unwritten * trial.cutting / writers) / trial.pages
    _show(options, trial, min(pages, len(drawn)), rows, seconds)


def _draw(entries: list[Entry], count: int, text_column: str) -> pa.Table:
    """Pages with all their columns, in random order."""
    types = {entry.url: schemas.decode(entry.columns) for entry in entries}
    union = reduce(schemas.widen, map(schemas.decode, {entry.columns for entry in entries}))
    files = [entry.file for entry in entries]
    pages = sample_pages(files, count, seed=0, text_column=text_column, columns=union.names)
    order = sorted(range(len(pages)), key=lambda index: pages[index].file.url)
    tables = [schemas.conform(union.empty_table(), list(union))]
    for url, indices in groupby(order, key=lambda index: pages[index].file.url):
        table = pa.Table.from_pylist([pages[index].columns for index in indices], types[url])
        tables.append(schemas.conform(table, list(union)))
    return pa.concat_tables(tables).take(np.argsort(order))


def _for_sample(options: CurateOptions, job: Job, pages: int, rows: int) -> CurateOptions:
    chunks = 4 * len(pool.for_models().seats) or 1
    top_tokens = options.asked.top_tokens
    asked = replace(
        options.asked,
        chunk_size=min(job.recipe.chunk_size, math.ceil(pages / chunks)),
        top_tokens=top_tokens and math.ceil(top_tokens * pages / rows),
        dedup=None,  # A sample says nothing of the copies among all pages.
        dedup_within=None,
        recall=None,
        scored_only=False,
    )
    return replace(
        options, run=replace(options.run, part=None, limit=None), asked=asked, score_only=False
    )


def _try(options: CurateOptions, runner: Runner, drawn: pa.Table, pages: int) -> Trial:
    with tempfile.TemporaryDirectory() as folder:
        with pq.ParquetWriter(f"{folder}/sample.parquet", drawn.schema) as writer:
            for start in range(0, pages, len(drawn)):
                writer.write_table(drawn.slice(0, pages - start), 1000)
        files = listing.list_inputs([f"{folder}/sample.parquet"])
        output = Output(f"{folder}/out", "estimate")
        ledger = Ledger(output)
        job = make_job(options, [], True, ledger, None, files)
        enter(job, ledger, files)
        output.claim({})
        ledger.save()
        runner.run(phases_of(job), wait=True)

        [entry] = Ledger(output).entries.values()
        started = time.perf_counter()
        WriteShards(job).work(Order(entry, entry.columns, ()))
        cutting = time.perf_counter() - started
        manifest = output.read_json(MANIFEST)
    last = manifest["last_run"]
    size = sum(shard["bytes"] for shard in manifest["shards"])
    # If no page reached a model, that pass only reads, as the cut does.
    scoring = last["scored"] / last["pages_per_second"] if last["pages_per_second"] else cutting
    return Trial(pages, manifest["pages"]["kept"], size, scoring, cutting)


def _show(options: CurateOptions, trial: Trial, distinct: int, rows: int, seconds: float) -> None:
    from scipy.stats import binomtest

    share = trial.kept / trial.pages
    low, high = binomtest(round(share * distinct), distinct).proportion_ci(method="wilson")
    interval = f" (95% interval {low:.1%} to {high:.1%})" if distinct < rows else ""
    print(f"Estimate, from {distinct:,} random pages on this machine, without start-up:")
    print(f"  Kept:   {share:.1%}{interval}, about {share * rows:,.0f} pages")
    print(f"  Output: {three_digits(trial.bytes * rows / trial.pages / 1e6)} MB")
    print(f"  Rate:   {trial.pages / trial.scoring:,.1f} pages a second")
    show_hours(seconds, options.run.machine_price)
    if options.asked.dedup in MODES:
        print("A sample shows no duplicates, so this leaves --dedup out.")
    if options.asked.recall:
        print("This is the time to score every page. --recall usually saves over half of it.")
