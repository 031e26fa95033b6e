"""Learn each new file's rows, columns and dumps, so that it can be divided into tasks."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from edusieve.models.urls import is_local
from edusieve.transforms.engine.job import Job
from edusieve.transforms.engine.phase import FilePhase
from edusieve.transforms.engine.tasks import task_starts
from edusieve.transforms.inputs import formats, schemas
from edusieve.transforms.inputs.formats import warc
from edusieve.transforms.inputs.pages import page_hashes, text_hashes
from edusieve.transforms.inputs.storage import digest
from edusieve.transforms.state import upgrade
from edusieve.transforms.state.entries import Entry
from edusieve.transforms.state.ledger import Ledger
from edusieve.transforms.state.reconcile import dump_folder

Facts = dict[str, Any]  # some fields of an entry


class InspectFiles(FilePhase):
    name = "inspect"

    def plan(self, ledger: Ledger) -> list[Entry]:
        entries = {entry.id: entry for entry in self.stale(ledger)}
        if not self.job.running.score_only:
            entries |= {entry.id: entry for entry in upgrade.lacking_hashes(ledger.entries)}
        return list(entries.values())

    def stale(self, ledger: Ledger) -> Iterator[Entry]:
        return (entry for entry in super().stale(ledger) if not entry.file.is_named)

    def made_from(self, ledger: Ledger, entry: Entry) -> str:
        return digest(entry.file.stamp, entry.limit)

    def work(self, entry: Entry) -> tuple[str, Facts]:
        text_column = self.job.recipe.text_column
        if not entry.listed:
            sketch = upgrade.sketch_from_shards(self.output, entry, text_column)
            return entry.id, {"sketch": sketch, "kept_only": True}
        if formats.is_raw(entry.file):  # It is counted as it is cleaned, and so is unpacked once.
            return entry.id, {"columns": schemas.encode(warc.page_columns(entry.file))}
        if is_local(entry.url) or formats.is_indexed(entry.file):
            return entry.id, inspect_once(entry, self.job)
        # Inspecting it would fetch all of it, so that waits for the worker that processes it.
        start = formats.inspect(entry.file, 0, text_column)
        return entry.id, {"first_page": first_page(entry, start, text_column)}

    def commit(self, ledger: Ledger, results: list[tuple[str, Facts]]) -> None:
        for entry_id, facts in results:
            self.mark_done(ledger, ledger.update(ledger.entries[entry_id], **facts))


def inspect_once(entry: Entry, job: Job) -> Facts:
    """A file with no index must be read through, so what that tells is saved at once."""
    if formats.is_indexed(entry.file):
        return inspect(entry, job)
    name = f"_state/chunks/facts/{entry.key}/{entry.id}.json"
    if (facts := job.output.read_json(name)) is None:
        facts = inspect(entry, job)
        job.output.write_json(name, facts)
    return facts


def inspect(entry: Entry, job: Job) -> Facts:
    text_column = job.recipe.text_column
    layout = formats.inspect(entry.file, entry.limit, text_column)
    formats.require_text(entry.file, layout, text_column)
    rows = min(layout.rows, entry.limit or layout.rows)
    return {
        "rows": rows,
        "columns": schemas.encode(layout.schema if rows else pa.schema([])),
        "folders": sorted(map(dump_folder, layout.dumps)),
        "repaired": layout.repaired,
        "first_page": first_page(entry, layout, text_column),
        "task_starts": task_starts(entry.url, rows, layout.seek_rows, job.recipe.chunk_size),
    }


def first_page(entry: Entry, layout: formats.Layout, text_column: str) -> int:
    if not layout.rows:
        return 0
    names = [name for name in layout.schema.names if name in (text_column, "id", "dump")]
    [table] = formats.read(entry.file, stop=1, columns=names or [text_column], types=layout.schema)
    texts = formats.texts(entry.file, table, text_column)
    return int(page_hashes(table, texts, text_hashes(texts))[0])
