"""Check everything, claim the output, and run the graph."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack

from edusieve.pipelines.runners.runner import Runner
from edusieve.pipelines.running import display, machine
from edusieve.pipelines.running.columns import check_columns
from edusieve.pipelines.running.dry_run import Estimate, dry_run
from edusieve.pipelines.running.options import RunOptions
from edusieve.pipelines.running.parts import take_share
from edusieve.pipelines.running.selection import Selection
from edusieve.transforms.engine.job import Job
from edusieve.transforms.inputs import storage
from edusieve.transforms.inputs.formats import InputFile
from edusieve.transforms.outputs import manifest
from edusieve.transforms.phases.order import phases_of
from edusieve.transforms.phases.remove_blocked import RemoveBlocked
from edusieve.transforms.phases.write_manifest import WriteManifest
from edusieve.transforms.stages.block_sites import BlockSites
from edusieve.transforms.stages.score import Score
from edusieve.transforms.state import by_name
from edusieve.transforms.state.claim import Opened
from edusieve.transforms.state.entries import LIVE, Entry
from edusieve.transforms.state.intake import enter_files, reopen
from edusieve.transforms.state.ledger import Ledger
from edusieve.transforms.state.output import Record
from edusieve.transforms.state.receipts import CONTAMINATED, DROPPED, KEPT
from edusieve.transforms.state.upstream import Upstream, withdraw

MakeJob = Callable[[Ledger, Record | None, list[InputFile]], Job]


def launch(
    command: str,
    options: RunOptions,
    runner: Runner,
    make_job: MakeJob,
    text_column: str,
    held: Sequence[Entry] | None = None,
    estimate: Estimate | None = None,
) -> int:
    opened = Opened(options.output, command)
    output, record = opened.output, opened.record
    ledger = Ledger(output)
    opened.refuse_strangers(ledger.strangers())
    selection = Selection(options, ledger, record, held)
    upstream = Upstream(selection.roots)
    files = selection.files(text_column, raw=command == "prepare")
    upstream.follow_moves(ledger, files)
    forgetting = selection.forget()
    job = make_job(ledger, record, files)
    if selection.unreachable and not _is_takedown(job, ledger):
        raise selection.unreachable
    if options.part:
        files = take_share(options.part, job.recipe.chunk_size, ledger, files)
    ledger.notes["left_out"] = selection.left_out
    enter(job, ledger, files)
    reopen(ledger, to_write=not job.running.score_only)
    withdrawn = upstream.enter(ledger, job.lenders if held is not None else ())
    if told := list(withdraw(ledger, withdrawn, options.on_conflict)):
        forgetting += told
        reopen(ledger, to_write=not job.running.score_only)
    selection.release()
    by_name.accept(ledger, to_write=not job.running.score_only)
    check_columns(ledger, text_column, needs_url=bool(job.find(BlockSites)))
    if options.dry_run:
        return dry_run(job, ledger, forgetting, estimate)

    phases = phases_of(job)
    busy = any(phase.is_due(ledger) for phase in phases)
    with ExitStack() as stack:
        if runner.local and busy:
            stack.enter_context(machine.working(job, ledger, options.workers))
            # Where scoring is sure to follow, a bad model or device is refused before any write.
            if not (record or job.lenders) and (score := job.find(Score)):
                machine.load_models(score)
        made = {
            "settings": job.recipe.settings,
            "started": job.started,
            "runs_locally": runner.local,
        }
        stack.enter_context(opened.claimed(made | dict(job.record) | selection.record))
        if busy or forgetting:
            manifest.begin(job, ledger)
        ledger.save()
        for line in forgetting:
            print(line)
        if busy:
            del ledger, selection, files  # The job reads its own, and a dump's are large.
            written = display.follow(output, runner, phases, wait=not options.no_wait)
            return display.summary(output, written) if written else 0
        runner.run_nothing()
        ending = phases[-1]
        assert isinstance(ending, WriteManifest)
        return display.summary(output, ending.finish(ledger))


def enter(job: Job, ledger: Ledger, files: list[InputFile]) -> None:
    """Tell the ledger this run's files, and which shards the job writes for each."""
    listed = "decontaminate" in job.record
    saved = {KEPT: True, DROPPED: job.recipe.save_dropped, CONTAMINATED: listed}
    ledger.notes["folders"] = [folder for folder in saved if saved[folder]]
    enter_files(ledger, files, job.running.limit)
    benchmarks = job.recipe.settings.get("decontaminate")
    for entry in ledger.having(*LIVE) if listed else ():
        ledger.update(entry, benchmarks=storage.digest(benchmarks) if benchmarks else "")


def _is_takedown(job: Job, ledger: Ledger) -> bool:
    """Whether the block lists have changed, for an output that has had all its files."""
    is_whole = not (job.recipe.part or ledger.notes.get("beyond_limit"))
    return is_whole and RemoveBlocked(job).is_due(ledger)
