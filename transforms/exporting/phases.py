"""The phases of an export, in order.

The ledger lists the input files only until the export is complete. Its notes hold:

- `pages` and `shards`: what reading found, and the shards that it calls for
- `owned`: every file under `data/` that we may have written, and `owned_from`: of which input
- `exported`: the manifest's facts, once all is written
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from itertools import chain, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from edusieve.models.errors import EdusieveError
from edusieve.models.parallel import batched
from edusieve.transforms.engine import progress
from edusieve.transforms.engine.phase import FILE_ERRORS, Failure, Phase, count
from edusieve.transforms.exporting import manifest, runs
from edusieve.transforms.exporting.formats import Encode
from edusieve.transforms.exporting.job import COPIED, WORK, Export, explain
from edusieve.transforms.inputs import formats, listing, schemas
from edusieve.transforms.inputs.pages import PageReader, changed
from edusieve.transforms.inputs.storage import Folder, checksum, digest
from edusieve.transforms.phases.inspect_files import first_page
from edusieve.transforms.state.entries import Entry
from edusieve.transforms.state.ledger import Ledger

# What a task reads depends on the input alone, so the shards do not depend on the workers.
_TASK_BYTES, _TASK_FILES = 32 << 20, 500
_FOLDER_FILES = 10_000  # The Hugging Face hub takes no more.
_FILE_ERRORS = (*FILE_ERRORS, pa.ArrowInvalid, pa.ArrowTypeError, OverflowError)


class _ExportPhase(Phase):
    """An item may hold many small files, so its result is a list, in which each fails alone."""

    def __init__(self, export: Export) -> None:
        self.export = export
        self.output = export.output

    def conclude(self, ledger: Ledger, results: Iterable[Any]) -> None:
        """Every shard depends on every file, so the job ends with a phase in which one fails."""
        if "exported" not in ledger.notes:  # A cluster may repeat a step after the last one.
            super().conclude(ledger, chain.from_iterable(results))
        problems = manifest.problems(ledger)
        if problems or "exported" in ledger.notes:
            ledger.save()
            manifest.publish(self.export, ledger)
        if problems:
            raise EdusieveError(f"{self.output.url} is not complete. {problems[0]}")

    def _receipts(self, items: Sequence["_Task | _Shard"]) -> list[Any]:
        with ThreadPoolExecutor(16) as pool:
            return list(pool.map(self.output.read_json, [item.receipt for item in items]))


class InspectInputs(_ExportPhase):
    """Learn each file's rows and columns. Its commit finds the files that are copies of others."""

    name, label = "inspect", "Inspecting"

    def plan(self, ledger: Ledger) -> list[list[Entry]]:
        new = [(one, one.file.size) for one in ledger.entries.values() if not one.task_starts]
        return list(batched(new, _TASK_FILES, _TASK_BYTES))

    def announce(self, items: Sequence[list[Entry]]) -> None:
        progress.announce(self.output, self.label, files=sum(map(len, items)))

    def attempt(self, item: list[Entry]) -> list[Any]:
        return list(map(super().attempt, item))

    def work(self, item: Entry) -> tuple[str, dict[str, Any]]:
        text_column = self.export.recipe.text_column
        layout = formats.inspect(item.file, None, text_column)
        formats.require_text(item.file, layout, text_column)
        task_rows = layout.rows * _TASK_BYTES / max(1, item.file.size)
        starts = [0]
        for row in layout.seek_rows:
            if 0 < row < layout.rows and row - starts[-1] >= task_rows:
                starts.append(row)
        progress.report(self.output, self.label, files=1)
        return item.id, {
            "rows": layout.rows,
            "columns": schemas.encode(layout.schema) if layout.rows else "",
            "task_starts": starts,
            "first_page": first_page(item, layout, text_column),
        }

    def commit(self, ledger: Ledger, results: list[tuple[str, dict[str, Any]]]) -> None:
        for entry_id, facts in results:
            ledger.update(ledger.entries[entry_id], **facts)
        alike = defaultdict(list)
        for entry in ledger.entries.values():
            alike[entry.file.size, entry.rows, entry.first_page].append(entry)
        suspects = [one for some in alike.values() if len(some) > 1 for one in some if one.rows]
        with ThreadPoolExecutor(16) as pool:
            checksums = pool.map(checksum, [entry.url for entry in suspects])
        originals: dict[str, str] = {}
        for entry, content in zip(suspects, checksums, strict=True):
            if originals.setdefault(content, entry.id) != entry.id:
                ledger.update(entry, original=originals[content])


class _Piece(NamedTuple):
    entry: Entry
    start: int
    stop: int


class _Task(NamedTuple):
    number: int
    pieces: list[_Piece]
    columns: str  # those that are written, encoded
    file: str  # of its runs, named by all that they are made from
    receipt: str


class ReadPages(_ExportPhase):
    """Drop, place and encode the pages, and save them as runs. Its commit lays out the shards."""

    name, label = "read", "Reading"

    def plan(self, ledger: Ledger) -> list[_Task]:
        saved = self.output.sizes(WORK)
        tasks = self._tasks(ledger)
        return [task for task in tasks if not (task.receipt in saved and task.file in saved)]

    def announce(self, items: Sequence[_Task]) -> None:
        pages = sum(piece.stop - piece.start for task in items for piece in task.pieces)
        progress.announce(self.output, self.label, pages=pages)

    def work(self, item: _Task) -> list[Failure]:
        self.output.check_claim()
        export = self.export
        counts: Counter[str] = Counter()
        failures: list[Failure] = []
        columns = schemas.decode(item.columns)
        encode = export.format.encoder(columns, Folder(self.output / WORK))

        def pages() -> Iterator[runs.Placed]:
            for piece in item.pieces:
                try:
                    yield from self._read(piece, schemas.bare(columns), encode, counts)
                except _FILE_ERRORS as error:
                    failures.append(Failure(piece.entry.id, explain(piece.entry, error)))
                    progress.report_problem(self.output, failures[-1].message)

        random = export.random("read", item.number) if export.recipe.shuffle else None
        with self.output.scratch() as scratch:
            edges = runs.write(pages(), scratch / "runs", random, compress=export.format.compressed)
            if not failures:
                self.output.commit(scratch / "runs", item.file)
                self.output.write_json(item.receipt, {"counts": counts, "edges": edges})
        return failures

    def commit(self, ledger: Ledger, results: list[Any]) -> None:
        if manifest.problems(ledger):
            return
        tasks = self._tasks(ledger)
        counts = Counter({COPIED: sum(e.rows for e in ledger.entries.values() if e.original)})
        found: defaultdict[str, list[runs.Run]] = defaultdict(list)
        for task, receipt in zip(tasks, self._receipts(tasks), strict=True):
            counts.update(receipt["counts"])
            for folder, each in receipt["edges"].items():
                found[folder] += [runs.Run(self.output / task.file, edges) for edges in each]
        if len(found) > _FOLDER_FILES:
            raise EdusieveError(f"The pages have {len(found):,} dumps. Pass --shuffle or --split.")
        self.output.write_json(f"{WORK}/{self.export.made_from}/runs.json", found)
        size = self.export.recipe.shard_size
        shards = {k: math.ceil(sum(run.size for run in found[k]) / size) for k in sorted(found)}
        # All pages are safely read, so the shards of the input as it was can go.
        if ledger.notes.get("owned_from") != self.export.made_from:
            manifest.remove_shards(self.output, ledger.notes.get("owned", []))
        ledger.notes |= {"pages": counts, "shards": shards, "owned_from": self.export.made_from}
        ledger.notes["owned"] = [name for one in _shards(self.export, ledger) for name in one.files]

    def _tasks(self, ledger: Ledger) -> list[_Task]:
        pieces = [
            (_Piece(entry, start, stop), entry.file.size * (stop - start) // entry.rows)
            for entry in ledger.entries.values()
            if entry.rows and not entry.original
            for start, stop in pairwise([*entry.task_starts, entry.rows])
        ]
        columns = schemas.encode(_columns(self.export, ledger))
        tasks = []
        for number, own in enumerate(batched(pieces, _TASK_FILES, _TASK_BYTES)):
            rows = [(piece.entry.id, piece.start, piece.stop) for piece in own]
            file = f"{WORK}/{digest(number, rows, columns)}"
            tasks.append(_Task(number, own, columns, file, f"{file}.json"))
        return tasks

    def _read(
        self, piece: _Piece, columns: pa.Schema, encode: Encode, counts: Counter[str]
    ) -> Iterator[runs.Placed]:
        entry, start, stop = piece
        own = schemas.decode(entry.columns)
        wanted = [name for name in own.names if name in columns.names or self.export.reads(name)]
        for table in PageReader(entry.file, stop, wanted, own).read(start, stop):
            table = schemas.conform(table, [own.field(name) for name in wanted])
            folders, copies = self.export.place(entry, table, counts)
            kept = copies > 0
            if kept.any():
                rows = schemas.conform(table if kept.all() else table.filter(kept), list(columns))
                yield runs.Placed(encode(rows), folders[kept], copies[kept])
            progress.report(self.output, self.label, len(table))
            count(pages_read=len(table))
        if not listing.unchanged(entry.file):
            raise changed(entry.file)


def _columns(export: Export, ledger: Ledger) -> pa.Schema:
    """Those that are written, in types that hold the values of all files, or else as nulls."""
    known = {one.name: one for one in schemas.union(e.columns for e in ledger.entries.values())}
    names = [export.recipe.text_column] if export.recipe.tokenizer else export.recipe.columns
    return pa.schema(known.get(name, (name, pa.null())) for name in names or known)


class _Shard(NamedTuple):
    folder: str
    number: int
    shards: int  # in its folder
    files: list[str]
    receipt: str


def _shards(export: Export, ledger: Ledger) -> Iterator[_Shard]:
    endings = export.format.endings
    most = _FOLDER_FILES // len(endings)
    for folder, shards in ledger.notes.get("shards", {}).items():
        for number in range(shards):
            group, place = divmod(number, most)
            parent = f"{folder}/{group:03}" if shards > most else folder
            stem = f"data/{parent}/{group:03}_{place:05}"
            receipt = f"{WORK}/{export.made_from}/{digest(stem)}.json"
            yield _Shard(folder, number, shards, [stem + ending for ending in endings], receipt)


class WriteExport(_ExportPhase):
    """Gather each shard from the runs. Its commit accounts for every page."""

    name, label = "write", "Writing"

    def plan(self, ledger: Ledger) -> list[_Shard]:
        shards = list(_shards(self.export, ledger))
        sizes = self.output.sizes("data")
        pairs = zip(shards, self._receipts(shards), strict=True)
        return [shard for shard, receipt in pairs if not manifest.is_there(receipt, sizes)]

    def work(self, item: _Shard) -> None:
        self.output.check_claim()
        receipt: dict[str, Any] = {"path": item.files[0], "rows": 0, "files": {}}
        with self.output.scratch() as scratch:
            tables = self._pages(item, scratch)
            if (first := next(tables, None)) is not None:  # One huge page may leave a shard none.
                paths = [scratch / str(number) for number in range(len(item.files))]
                receipt |= self.export.format.write(chain([first], tables), *paths)
                receipt["sha256"] = checksum(str(paths[0]))
                for path, name in reversed(list(zip(paths, item.files, strict=True))):
                    receipt["files"][name] = receipt["bytes"] = path.stat().st_size
                    self.output.commit(path, name)
        self.output.write_json(item.receipt, receipt)
        progress.report(self.output, self.label, receipt["rows"], files=1)

    def _pages(self, shard: _Shard, scratch: Path) -> Iterator[pa.Table]:
        export = self.export
        folder, number, shards, *_ = shard
        own = _runs(self.output, export.made_from)[folder]
        if not export.recipe.shuffle:
            return runs.read(runs.stretch(own, number, shards))
        spans = runs.cross_section(own, number, shards, export.random("turn", folder))
        return runs.shuffled(runs.read(spans), scratch / "runs", export.random(folder, number))

    def commit(self, ledger: Ledger, results: list[Any]) -> None:
        receipts = self._receipts(list(_shards(self.export, ledger)))
        shards = [receipt for receipt in receipts if receipt["rows"]]
        manifest.conclude(self.export, ledger, shards, _columns(self.export, ledger))


@lru_cache(1)
def _runs(output: Folder, made_from: str) -> dict[str, list[runs.Run]]:
    found = output.read_json(f"{WORK}/{made_from}/runs.json")
    return {folder: [runs.Run(*run) for run in each] for folder, each in found.items()}
