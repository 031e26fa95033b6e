"""The phases of an export, in order.

The ledger lists the input files only until the export is complete. Its notes hold:

- `sources`: which input each file came from
- `pages` and `shards`: what reading found, and the shards that it calls for
- `owned`: every file under `data/` that we may have written, and `owned_from`: of which input
- `exported`: the manifest's facts, once all is written
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import lru_cache
from itertools import chain, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from edusieve.models.errors import EdusieveError, RuleError, first_line
from edusieve.models.parallel import batched
from edusieve.transforms.engine import progress
from edusieve.transforms.engine.batch import Batch
from edusieve.transforms.engine.phase import Phase, count
from edusieve.transforms.exporting import manifest, runs
from edusieve.transforms.exporting.formats import Encode, Tokens
from edusieve.transforms.exporting.job import COPIED, WORK, Export
from edusieve.transforms.inputs import formats, listing, schemas
from edusieve.transforms.inputs.formats import InputError
from edusieve.transforms.inputs.pages import PageReader, changed
from edusieve.transforms.inputs.storage import Folder, checksum, digest
from edusieve.transforms.phases.inspect_files import first_page
from edusieve.transforms.state.entries import Entry
from edusieve.transforms.state.ledger import Ledger

Changes = dict[str, dict[str, Any]]  # by entry, some of its fields
# What a task reads depends on the input alone, so the shards do not depend on the workers.
_TASK_BYTES, _TASK_FILES = 32 << 20, 500
_FOLDER_FILES = 10_000  # The Hugging Face hub takes no more.


def phases_of(export: Export) -> list[Phase]:
    return [InspectInputs(export), ReadPages(export), WriteExport(export)]


class _ExportPhase(Phase):
    label: str

    def __init__(self, export: Export) -> None:
        self.export, self.output = export, export.output

    def commit(self, ledger: Ledger, results: list[Changes]) -> None:
        for changes in results:
            for entry_id in changes.keys() & ledger.entries.keys():
                ledger.update(ledger.entries[entry_id], **changes[entry_id])

    def _can_go_on(self, ledger: Ledger) -> bool:
        """Every shard depends on every file. A cluster may repeat a step after the last one."""
        return not (manifest.problems(ledger) or "exported" in ledger.notes)

    def _failed(self, entry: Entry, error: Exception) -> Changes:
        message = str(error) if isinstance(error, InputError) else f"{entry.url} {error}"
        progress.report_problem(self.output, message := message.replace("--forget", "--exclude"))
        return {entry.id: {"error": message}}

    def _receipts(self, names: Sequence[str]) -> list[Any]:
        with ThreadPoolExecutor(16) as pool:
            return list(pool.map(self.output.read_json, names))


class InspectInputs(_ExportPhase):
    """Learn each file's rows and columns. Its commit finds the files that are copies of others."""

    name, label = "inspect", "Inspecting"

    def plan(self, ledger: Ledger) -> list[list[Entry]]:
        new = [entry for entry in ledger.entries.values() if not entry.task_starts]
        return list(batched(((one, one.file.size) for one in new), _TASK_FILES, _TASK_BYTES))

    def announce(self, items: Sequence[list[Entry]]) -> None:
        progress.announce(self.output, self.label, files=sum(map(len, items)))

    def work(self, item: list[Entry]) -> Changes:
        changes: Changes = {}
        for entry in item:
            try:
                changes[entry.id] = self._inspect(entry)
            except InputError as error:
                changes |= self._failed(entry, error)
            progress.report(self.output, self.label, files=1)
        return changes

    def _inspect(self, entry: Entry) -> dict[str, Any]:
        layout = formats.inspect(entry.file, None, self.export.recipe.text_column)
        formats.require_text(entry.file, layout, self.export.recipe.text_column)
        starts, rows = [0], layout.rows * _TASK_BYTES / max(1, entry.file.size)
        for row in layout.seek_rows:
            if layout.rows > row > 0 and row - starts[-1] >= rows:
                starts.append(row)
        columns = schemas.encode(layout.schema) if layout.rows else ""
        first = first_page(entry, layout, self.export.recipe.text_column)
        return {"rows": layout.rows, "columns": columns, "task_starts": starts, "first_page": first}

    def commit(self, ledger: Ledger, results: list[Changes]) -> None:
        super().commit(ledger, results)
        alike, originals = defaultdict(list), dict[str, Entry]()
        for entry in list(ledger.entries.values()):
            entry = ledger.update(entry, original=None)
            alike[entry.file.size, entry.rows, entry.first_page].append(entry)
        suspects = [one for some in alike.values() if some[1:] for one in some if one.rows]
        with ThreadPoolExecutor(16) as pool:
            checksums = pool.map(checksum, [entry.url for entry in suspects])
        for entry, content in zip(suspects, checksums, strict=True):
            if (original := originals.setdefault(content, entry)) is not entry:
                ledger.update(entry, original=original.id)


class _Piece(NamedTuple):
    entry: Entry
    source: int
    start: int
    stop: int


class _Task(NamedTuple):
    number: int
    pieces: list[_Piece]
    columns: str  # those that are written
    file: str  # of its runs, named by all that they are made from

    @property
    def receipt(self) -> str:
        return f"{self.file}.json"


class ReadPages(_ExportPhase):
    """Drop, place and encode the pages, and save them as runs. Its commit lays out the shards."""

    name, label = "read", "Reading"

    def plan(self, ledger: Ledger) -> list[_Task]:
        saved = self.output.sizes(WORK)
        tasks = self._tasks(ledger) if self._can_go_on(ledger) else []
        return [task for task in tasks if not (task.receipt in saved and task.file in saved)]

    def announce(self, items: Sequence[_Task]) -> None:
        pages = sum(piece.stop - piece.start for task in items for piece in task.pieces)
        progress.announce(self.output, self.label, pages=pages)

    def work(self, item: _Task) -> Changes:
        self.output.check_claim()
        export, counts, failures = self.export, Counter[str](), Changes()
        encode, columns = export.format.encoder(Folder(self.output / WORK)), item.columns

        def pages() -> Iterator[runs.Placed]:
            for piece in item.pieces:
                try:
                    yield from self._read(piece, schemas.decode(columns), encode, counts)
                except (InputError, RuleError) as error:
                    failures.update(self._failed(piece.entry, error))
                except (pa.ArrowInvalid, pa.ArrowTypeError, UnicodeError, OverflowError) as error:
                    cause = f"cannot be converted: {first_line(error)}. Pass --exclude."
                    failures.update(self._failed(piece.entry, RuleError(cause)))

        random = export.random("read", item.number) if export.recipe.shuffle else None
        with self.output.scratch() as scratch:
            edges = runs.write(pages(), scratch / "runs", random, compress=export.format.compressed)
            if not failures:
                self.output.check_claim()
                self.output.commit(scratch / "runs", item.file)
                self.output.write_json(item.receipt, {"counts": counts, "edges": edges})
        return failures

    def commit(self, ledger: Ledger, results: list[Changes]) -> None:
        super().commit(ledger, results)
        if not self._can_go_on(ledger):
            return
        tasks, counts = self._tasks(ledger), Counter[str]()
        found: defaultdict[str, list[runs.Run]] = defaultdict(list)
        for task, receipt in zip(tasks, self._receipts([t.receipt for t in tasks]), strict=True):
            counts.update(receipt["counts"])
            for folder, each in receipt["edges"].items():
                found[folder] += [runs.Run(self.output / task.file, edges) for edges in each]
        counts += Counter({COPIED: sum(e.rows for e in ledger.entries.values() if e.original)})
        if len(found) > _FOLDER_FILES:
            raise EdusieveError(f"The pages have {len(found):,} dumps. Pass --shuffle or --split.")
        self.output.write_json(f"{WORK}/{self.export.made_from}/runs.json", found)
        size = self.export.recipe.shard_size
        shards = {k: math.ceil(sum(run.size for run in found[k]) / size) for k in sorted(found)}
        # All pages are safely read, so the shards of the input as it was can go.
        if ledger.notes.get("owned_from") != self.export.made_from:
            manifest.remove_shards(self.output, ledger.notes.get("owned", []))
        owned = [name for shard in _shards(self.export, shards) for name in shard.files]
        ledger.notes |= {"pages": counts, "shards": shards}
        ledger.notes |= {"owned": owned, "owned_from": self.export.made_from}

    def _tasks(self, ledger: Ledger) -> list[_Task]:
        export, pieces, tasks = self.export, [], []
        for entry in (one for one in ledger.entries.values() if not one.original):
            brief = replace(entry, task_starts=())
            for start, stop in pairwise([*entry.task_starts, entry.rows]) if entry.rows else ():
                piece = _Piece(brief, ledger.notes["sources"][entry.id], start, stop)
                pieces.append((piece, entry.file.size * (stop - start) // entry.rows))
        columns = schemas.encode(schemas.bare(_columns(export, ledger)))
        for number, own in enumerate(batched(pieces, _TASK_FILES, _TASK_BYTES)):
            made_from = [(one.entry.id, export.inputs[one.source], *one[1:]) for one in own]
            file = f"{WORK}/{digest(number, made_from, columns)}"
            tasks.append(_Task(number, own, columns, file))
        return tasks

    def _read(
        self, piece: _Piece, columns: pa.Schema, encode: Encode, counts: Counter[str]
    ) -> Iterator[runs.Placed]:
        entry, start, export = piece.entry, piece.start, self.export
        own = schemas.decode(entry.columns)
        wanted = [name for name in own.names if name in columns.names or export.reads(name)]
        for table in PageReader(entry.file, piece.stop, wanted, own).read(start, piece.stop):
            table = schemas.conform(table, [own.field(name) for name in wanted])
            texts = formats.texts(entry.file, table, export.recipe.text_column)
            folders, copies = export.place(Batch(entry, start, table, texts), piece.source, counts)
            if (kept := copies > 0).any():
                rows = schemas.conform(table if kept.all() else table.filter(kept), list(columns))
                yield runs.Placed(encode(rows), folders[kept], copies[kept])
            start += len(table)
            progress.report(self.output, self.label, len(table))
            count(pages_read=len(table))
        if not listing.unchanged(entry.file):
            raise changed(entry.file)


def _columns(export: Export, ledger: Ledger) -> pa.Schema:
    """Those that are written, in types that hold the values of all files."""
    known, recipe = schemas.union(one.columns for one in ledger.entries.values()), export.recipe
    names = [recipe.text_column] if isinstance(export.format, Tokens) else recipe.columns
    return pa.schema(known.field(name) for name in names or known.names if name in known.names)


class _Shard(NamedTuple):
    folder: str
    number: int
    shards: int  # in its folder
    files: list[str]
    receipt: str


def _shards(export: Export, counts: dict[str, int]) -> Iterator[_Shard]:
    most = _FOLDER_FILES // len(endings := export.format.endings)
    for folder, shards in counts.items():
        for number in range(shards):
            group = f"{number // most:03}"
            stem = f"data/{folder}/{f'{group}/' * (shards > most)}{group}_{number % most:05}"
            receipt = f"{WORK}/{export.made_from}/{digest(stem)}.json"
            yield _Shard(folder, number, shards, [stem + ending for ending in endings], receipt)


class WriteExport(_ExportPhase):
    """Gather each shard from the runs. Its commit accounts for every page."""

    name, label = "write", "Writing"

    def plan(self, ledger: Ledger) -> list[_Shard]:
        shards = list(
            _shards(self.export, ledger.notes["shards"] if self._can_go_on(ledger) else {})
        )
        sizes, receipts = self.output.sizes("data"), self._receipts([s.receipt for s in shards])
        pairs = zip(shards, receipts, strict=True)
        return [shard for shard, receipt in pairs if not manifest.is_there(receipt, sizes)]

    def announce(self, items: Sequence[_Shard]) -> None:
        progress.announce(self.output, self.label, files=len(items))

    def work(self, item: _Shard) -> None:
        self.output.check_claim()
        receipt: dict[str, Any] = {"path": item.files[0], "rows": 0, "files": {}}
        with self.output.scratch() as scratch:
            tables = self._pages(item, scratch)
            if (first := next(tables, None)) is not None:  # One huge page may leave a shard none.
                paths = [scratch / str(number) for number in range(len(item.files))]
                receipt |= self.export.format.write(chain([first], tables), *paths)
                receipt["sha256"] = checksum(str(paths[0]))
                self.output.check_claim()
                for path, name in reversed(list(zip(paths, item.files, strict=True))):
                    receipt["files"][name] = receipt["bytes"] = path.stat().st_size
                    self.output.commit(path, name)
        self.output.write_json(item.receipt, receipt)
        progress.report(self.output, self.label, receipt["rows"], files=1)

    def _pages(self, shard: _Shard, scratch: Path) -> Iterator[pa.Table]:
        export, (folder, number, shards, *_) = self.export, shard
        own = _runs(self.output, export.made_from)[folder]
        if not export.recipe.shuffle:
            return runs.read(runs.stretch(own, number, shards))
        spans = runs.cross_section(own, number, shards, export.random("turn", folder))
        return runs.shuffled(runs.read(spans), scratch / "runs", export.random(folder, number))

    def commit(self, ledger: Ledger, results: list[Any]) -> None:
        if self._can_go_on(ledger):
            names = [shard.receipt for shard in _shards(self.export, ledger.notes["shards"])]
            shards = [receipt for receipt in self._receipts(names) if receipt["rows"]]
            manifest.conclude(self.export, ledger, shards, _columns(self.export, ledger))
        ledger.save()
        if problems := manifest.publish(self.export, ledger)["problems"]:
            raise EdusieveError(f"{self.output.url} is not complete. {problems[0]}")


@lru_cache(1)
def _runs(output: Folder, made_from: str) -> dict[str, list[runs.Run]]:
    found = output.read_json(f"{WORK}/{made_from}/runs.json")
    return {folder: [runs.Run(*run) for run in each] for folder, each in found.items()}
