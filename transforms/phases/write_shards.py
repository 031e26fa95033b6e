"""Write each file's shards from what the stages made of its pages, and then its receipt."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from edusieve.transforms.engine import phase, progress
from edusieve.transforms.engine.batch import BLOCKED, Batch, Pages
from edusieve.transforms.engine.processing import Processor
from edusieve.transforms.engine.records import remove_texts
from edusieve.transforms.engine.statistics import Statistics
from edusieve.transforms.engine.tasks import Task
from edusieve.transforms.inputs import listing, schemas
from edusieve.transforms.inputs.aside import Aside
from edusieve.transforms.inputs.formats.base import dump_column
from edusieve.transforms.inputs.pages import changed
from edusieve.transforms.outputs.shards import ShardWriter, is_sound, read_shard, shard_writer
from edusieve.transforms.stages.block_sites import BLOCKED_BY, BlockSites
from edusieve.transforms.stages.decontaminate import BENCHMARK, ITEM, SCORE, Decontaminate
from edusieve.transforms.stages.top import Top
from edusieve.transforms.state.entries import DROPPED_AS, Entry, Status
from edusieve.transforms.state.ledger import Ledger
from edusieve.transforms.state.receipts import (
    CONTAMINATED,
    DROPPED,
    KEPT,
    Receipt,
    clashes,
    receipt_name,
    schema_key,
)
from edusieve.transforms.state.reconcile import dump_folder

_REASON = Aside.of("reason")
_NAMING = ("id", "dump", "url")
_FLAGS = {"benchmark": BENCHMARK, "item": ITEM, "score": SCORE}


@dataclass(frozen=True)
class Order:
    entry: Entry
    columns: str  # of all inputs together
    shard_names: tuple[str, ...]
    finished: bool = False  # It is only to be checked, and given the columns that came later.


@dataclass(frozen=True)
class Written:
    id: str
    pages: int = 0  # of a file that was not finished before
    damaged: bool = False


class WriteShards(phase.Phase):
    name, label = "write", "Writing"

    def plan(self, ledger: Ledger) -> list[Order]:
        columns = schemas.encode(ledger.columns())
        orders = []
        outdated = {entry.id for entry in ledger.outdated()}
        for entry in ledger.with_shards():
            new = entry.workable and not ledger.finished(entry)
            if new or entry.id in outdated or (self.job.running.verify and ledger.written(entry)):
                names = tuple(ledger.shard_names(entry))
                orders.append(Order(entry, columns, names, finished=not new))
        return orders

    def is_due(self, ledger: Ledger) -> bool:
        return bool(self.plan(ledger))

    def announce(self, items: Sequence[Order]) -> None:
        entries = [order.entry for order in items if not order.finished]
        progress.announce(self.output, self.label, pages=sum(entry.rows for entry in entries))

    def work(self, order: Order) -> Written:
        entry = order.entry
        if not order.finished:
            self._write(order)
            return Written(entry.id, entry.rows * (entry.status == Status.ACCEPTED))
        damaged = not self._refresh(order)
        if damaged and entry.listed:
            self._write(order)
        return Written(entry.id, damaged=damaged)

    def commit(self, ledger: Ledger, results: list[Written]) -> None:
        files = {result.id: result for result in results}.values()  # Some may have run twice.
        work = ledger.notes["work"]
        work["written"] = work.get("written", 0) + sum(file.pages for file in files)
        work["damaged"] = sum(file.damaged for file in files)

    def _write(self, order: Order) -> None:
        entry = order.entry
        columns = schemas.decode(order.columns)
        statistics = Statistics()
        block = self.job.find(BlockSites) or BlockSites(())
        blocked_by = set[int]()
        with shard_writer(self.output, self._schemas(columns)) as writer:
            for batch in self._batches(entry, columns, statistics):
                statistics.add(batch)
                self._route(batch, writer)
                blocked_by.update(batch.table[BLOCKED_BY].to_pylist() if block.lists else ())
                progress.report(self.output, self.label, len(batch.texts))
            if not listing.unchanged(entry.file):
                raise changed(entry.file)
            if old := self.output.read_json(receipt_name(entry.id)):
                # It must not vouch for the shards of a run that is killed before its own receipt.
                self.output.write_json(receipt_name(entry.id), old | {"damaged": True})
            shards = writer.commit()
        # Before the receipt, so that a kill in between leaves the file unfinished, not doubled.
        for name in set(order.shard_names) - {shard.path for shard in shards}:
            self.output.remove(name)
        key = schema_key(columns)
        as_text = clashes(columns, entry.columns)
        receipt = Receipt(entry.shards_made_from, entry.rows, shards, key, as_text, entry.verdicts)
        block.erase(statistics)
        details = {"statistics": statistics.to_json(), "blocked_by": sorted(blocked_by - {0})}
        self._save(entry, replace(receipt, lists=block.checksum), details)
        remove_texts(self.job, entry)
        kept, tokens = receipt.kept, statistics.counts["tokens"]["kept"]
        phase.count(pages_read=entry.rows, pages_kept=kept, pages_dropped=entry.rows - kept)
        phase.count(tokens_kept=tokens)

    def _batches(self, entry: Entry, columns: pa.Schema, statistics: Statistics) -> Iterator[Batch]:
        with Processor(self.job, self.job.stages, Task(entry, 0, entry.rows)) as processor:
            if reason := DROPPED_AS.get(entry.status):
                for batch in processor.unprocessed(columns):
                    if block := self.job.find(BlockSites):
                        block(Pages(batch, block.columns))
                    batch.drop(np.full(len(batch.texts), reason))
                    yield batch
                return
            for chunk, batch in processor.batches(columns):
                if top := self.job.find(Top):
                    top.apply(batch)
                self.job.report.tally(statistics, batch, chunk)
                yield batch

    def _route(self, batch: Batch, writer: ShardWriter) -> None:
        if self.job.changes_text:
            batch.put("text", pa.array(batch.texts, pa.string()))
        tables = {KEPT: (batch.table, batch.kept)}
        if DROPPED in writer.schemas:
            reasons = pa.array(batch.reasons, pa.string())
            tables[DROPPED] = (
                _REASON.table(batch.table).append_column("reason", reasons),
                ~batch.kept & (batch.reasons != BLOCKED),
            )
        if CONTAMINATED in writer.schemas and (flagged := batch.reasons == CONTAMINATED).any():
            names = [name for name in _NAMING if name in batch.table.column_names]
            table = batch.table.select([*names, *_FLAGS.values()]).rename_columns([*names, *_FLAGS])
            rows = pa.array(range(batch.start, batch.start + len(table)))
            tables[CONTAMINATED] = table.append_column("row", rows), flagged
        dumps = dump_column(batch.table).to_pylist()
        folder_of = {dump: dump_folder(dump) for dump in dict.fromkeys(dumps)}
        if batch.entry.file.is_named:  # Its shard was named before its dump could be read.
            folder_of = dict.fromkeys(folder_of, batch.entry.folders[0])
        folders = np.array([folder_of[dump] for dump in dumps])
        for kind, (table, chosen) in tables.items():
            rows = schemas.conform(table, list(writer.schemas[kind])) if chosen.any() else None
            for folder in dict.fromkeys(folders[chosen].tolist()):
                if rows is None or folder not in batch.entry.shards:
                    raise changed(batch.entry.file)
                name = kind + batch.entry.shards[folder].removeprefix(KEPT)
                writer.add(name, rows.take(np.flatnonzero(chosen & (folders == folder))))

    def _refresh(self, order: Order) -> bool:
        """Whether written shards are sound. If so they get any new columns, without the input."""
        entry = order.entry
        columns = schemas.decode(order.columns)
        record = self.output.read_json(receipt_name(entry.id))
        wanted = self._schemas(columns)
        receipt = Receipt.from_json(record)
        as_text = clashes(columns, entry.columns)
        outdated = receipt.schema != schema_key(columns)
        # A killed run may have widened a shard, and not its receipt.
        widened = wanted if outdated else {}
        sound = all(is_sound(self.output, s, widened.get(s.folder)) for s in receipt.shards)
        updated = replace(receipt, damaged=not sound)
        if sound and outdated and entry.listed and _paths(as_text) != _paths(receipt.clashes):
            self._write(order)  # Only the input has the values that text was made from.
            return True
        if sound and outdated:
            with shard_writer(self.output, wanted) as writer:
                for shard in receipt.shards:
                    for table in read_shard(self.output, shard, wanted[shard.folder]):
                        writer.add(shard.path, table)
                shards = writer.commit()
            updated = replace(updated, schema=schema_key(columns), shards=shards, clashes=as_text)
        if updated != receipt:
            self._save(entry, updated, record)
        return sound

    def _schemas(self, columns: pa.Schema) -> dict[str, pa.Schema]:
        wanted = {KEPT: (kept := self.job.schema(columns))}
        if self.job.recipe.save_dropped:
            wanted[DROPPED] = schemas.bare([*_REASON.schema(kept), pa.field("reason", pa.string())])
        if "decontaminate" in self.job.record:
            naming = [(one.name, one.type) for one in kept if one.name in _NAMING]
            flags = [(name, Decontaminate.columns[own]) for name, own in _FLAGS.items()]
            wanted[CONTAMINATED] = pa.schema([*naming, ("row", pa.int64()), *flags])
        return wanted

    def _save(self, entry: Entry, receipt: Receipt, details: dict[str, Any]) -> None:
        record = details | asdict(receipt)
        if entry.file.is_named and entry.sketch:  # A kill may keep this from the ledger.
            known = {"rows": entry.rows, "first_page": entry.first_page}
            record["learnt"] = known | {"sketch": vars(entry.sketch)}
        self.output.write_json(receipt_name(entry.id), record)


def _paths(clashing: str) -> set[str]:
    return set(schemas.stored_as_text(schemas.decode(clashing)))
