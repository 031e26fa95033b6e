"""Check everything, claim the output, and run `export`'s phases."""

import logging
from dataclasses import replace
from typing import Any

from edusieve.models.errors import EdusieveError
from edusieve.pipelines.exporting.inputs import find_inputs, text_column_of
from edusieve.pipelines.exporting.job import make_job
from edusieve.pipelines.runners.runner import Runner
from edusieve.pipelines.running import display, machine
from edusieve.pipelines.running.options import LaunchOptions
from edusieve.transforms.engine import pool
from edusieve.transforms.exporting import manifest
from edusieve.transforms.exporting.job import WORK, Export
from edusieve.transforms.exporting.phases import InspectInputs, ReadPages, WriteExport
from edusieve.transforms.exporting.recipe import ExportRecipe
from edusieve.transforms.exporting.tokenizer import Tokenizer
from edusieve.transforms.inputs.storage import canonical, digest
from edusieve.transforms.state.claim import Opened
from edusieve.transforms.state.ledger import Ledger
from edusieve.transforms.state.output import Output

log = logging.getLogger(__name__)


def launch(run: LaunchOptions, asked: ExportRecipe, license: str | None, runner: Runner) -> int:
    opened = Opened(run.output, "export")
    output = opened.output
    ledger = Ledger(output)
    tokenizer, definition = Tokenizer.find(asked.tokenizer) if asked.tokenizer else (None, b"")
    usual = opened.record["settings"]["text_column"] if opened.record else "text"
    inputs = list(find_inputs(run, output, asked.text_column or usual))
    asked = replace(asked, text_column=asked.text_column or text_column_of(inputs, usual))
    export, files = make_job(asked, inputs, run.block_sites, tokenizer, license, output)
    places = [digest(canonical(one.place)) for one in inputs]
    # `edusieve run` rehearses on a stand-in in memory, which does not tell where the input lies.
    rehearsal = run.dry_run and inputs[0].place.startswith("memory://")
    _check_output(export, ledger, opened, None if rehearsal else places)
    current = manifest.is_current(export, ledger)
    if current and run.verify and not run.dry_run:
        damaged = manifest.count_damaged(export, ledger)
        print(f"Checked the shards: {damaged:,} were damaged.")
        current = not damaged
    if run.dry_run:
        size = sum(entry.file.size for entry in files)
        state = "already exported" if current else "all to export"
        print(f"{len(files):,} files, {size / 1e6:,.1f} MB: {state}. Nothing was written.")
        return 0

    made = {"settings": export.about["settings"], "inputs": places}
    with opened.claimed(made | {"started": export.started, "runs_locally": runner.local}):
        if current:
            runner.run_nothing()
            return _summary(output, manifest.publish(export, ledger))
        # What a stopped run learnt of a file holds while the file's id does.
        known = {
            key: replace(one, error=None, original=None) for key, one in ledger.entries.items()
        }
        ledger.entries = {entry.id: known.get(entry.id, entry) for entry in files}
        ledger.notes.pop("exported", None)
        manifest.publish(export, ledger, ended=False)
        ledger.save()
        if tokenizer:
            output.write(f"{WORK}/{tokenizer.fingerprint}", definition)
        with pool.using(machine.core_pool(ledger, run.workers) if runner.local else pool.Pool()):
            del ledger, known, files, inputs  # The job reads its own, and a dump's are large.
            phases = [InspectInputs(export), ReadPages(export), WriteExport(export)]
            written = display.follow(output, runner, phases, wait=not run.no_wait)
        return _summary(output, written) if written else 0


def _check_output(export: Export, ledger: Ledger, opened: Opened, places: list[str] | None) -> None:
    """`places` are digests of where the inputs lie."""
    url, record = opened.output.url, opened.record
    shards = {name for name in ledger.sizes if "/." not in name}
    opened.refuse_strangers(shards.difference(ledger.notes.get("owned", [])))
    if not (record and shards):
        return
    if made := export.recipe.differences(record["settings"]):
        raise EdusieveError(f"{url} was made with {made}. Pass the same, or use a new --output.")
    if places and set(record["inputs"]).isdisjoint(places):
        raise EdusieveError(
            f"{url} is an export of input that lay elsewhere, and this would replace it. Use a new "
            f"--output. If the same input has only moved, delete {url}/data and run this again."
        )


def _summary(output: Output, written: dict[str, Any]) -> int:
    if written["problems"]:
        return display.show_problems(output, written["problems"])
    pages = written["pages"]
    print(f"Exported {pages['kept']:,} of {pages['read']:,} pages as {pages['written']:,} rows.")
    display.show_dropped(pages["dropped"])
    for name, amounts in list(written["folders"].items())[:20]:
        print(f"  {name}: {', '.join(f'{unit} {count:,}' for unit, count in amounts.items())}")
    for split in written["settings"].get("split", []):
        if split.partition("=")[0] not in written["folders"]:
            log.warning("No page fell in the split %s, so it has no folder.", split)
    if not written["shards"]:
        log.warning("No page was kept, so there is no shard, and `datasets` has nothing to load.")
    display.show_clashes(written["stored_as_text"])
    if written["last_run"]["card_kept"]:
        log.warning("README.md was edited, so it is left as it is. Delete it to get a new one.")
    print(f"Shards: {output / 'data'}\nCard: {output / manifest.CARD}")
    return 0
