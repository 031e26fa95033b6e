"""Bring written shards in line with block lists that have changed, without their input."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from edusieve.transforms.engine import progress
from edusieve.transforms.engine.batch import Batch
from edusieve.transforms.engine.job import Job
from edusieve.transforms.engine.phase import Phase
from edusieve.transforms.engine.stage import Chunk
from edusieve.transforms.engine.statistics import Statistics
from edusieve.transforms.engine.tasks import Task
from edusieve.transforms.inputs import formats, schemas
from edusieve.transforms.inputs.formats import InputError, InputFile
from edusieve.transforms.outputs.shards import is_sound, shard_writer
from edusieve.transforms.stages.block_sites import BLOCKED, BlockSites, no_url
from edusieve.transforms.state.entries import Entry, Status
from edusieve.transforms.state.ledger import Ledger
from edusieve.transforms.state.receipts import CONTAMINATED, DROPPED, Receipt, Shard, receipt_name

Json = dict[str, Any]  # a receipt as it is stored


class _File(NamedTuple):
    entry: Entry


class RemoveBlocked(Phase):
    """A file's receipt first notes which rows are to go, so that any later run can finish that."""

    name, label = "block", "Applying block lists"

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._stage = job.find(BlockSites) or BlockSites(())

    def stale(self, ledger: Ledger) -> Iterator[Entry]:
        lists = self._stage.checksum
        return (ledger.entries[id] for id, one in ledger.receipts.items() if one.lists != lists)

    def plan(self, ledger: Ledger) -> list[_File]:
        return list(map(_File, self.stale(ledger)))

    def announce(self, items: Any) -> None:
        progress.announce(self.output, self.label, files=len(items))

    def work(self, item: _File) -> tuple[str, int]:
        entry = item.entry
        record = self._remove_noted(entry, self.output.read_json(receipt_name(entry.id)))
        kept = Receipt.from_json(record).kept
        if self._stage.lists and entry.rows and "url" not in schemas.decode(entry.columns).names:
            raise no_url()
        record = self._note(entry, record)
        record = self._remove_noted(entry, record) | {"lists": self._stage.checksum}
        # A line that blocked one of its pages has been taken off.
        self._save(entry, record | {"unblocked": not self._stage.has(record["blocked_by"])})
        progress.report(self.output, self.label, files=1)
        return entry.id, kept - Receipt.from_json(record).kept

    def commit(self, ledger: Ledger, results: list[tuple[str, int]]) -> None:
        ledger.notes["work"]["removed"] = sum(dict(results).values())
        if shown := ledger.notes.get("duplicates"):
            shown["pairs"] = [pair for pair in shown["pairs"] if not self._may_show_blocked(pair)]
        to_sign = (one for one in ledger.having(Status.TAKEN, Status.ACCEPTED) if one.workable)
        if ledger.notes.get("matched_with", "") != self._stage.checksum and not all(
            map(ledger.finished, to_sign)
        ):  # Other pages now reach the matching for duplicates.
            ledger.notes.pop("matched", None)
            ledger.notes["matched_with"] = self._stage.checksum

    def _may_show_blocked(self, pair: Json) -> bool:
        return "urls" not in pair or bool(self._stage.lines(pair["urls"]).any())

    def _note(self, entry: Entry, record: Json) -> Json:
        """Save the receipt as it will be, but for its shards. Only their URLs are read."""
        statistics = Statistics.from_json(record["statistics"])
        blocked_by, removing = set(record.get("blocked_by", [])), {}
        for shard in Receipt.from_json(record).shards if self._stage.lists else ():
            try:
                urls = pa.concat_tables(self._read(shard, ["url"]))["url"]
                lines = self._stage.lines(schemas.as_text(urls).to_pylist())
                if lines.any() and is_sound(self.output, shard):
                    removing[shard.path] = np.flatnonzero(lines).tolist()
                    self._count_as_blocked(entry, shard, lines != 0, statistics)
                    blocked_by |= set(lines[lines != 0].tolist())
                elif lines.any():
                    record["damaged"] = True
            except InputError:  # It is written again, or else keeps the output incomplete.
                record["damaged"] = True
        self._stage.erase(statistics)
        record |= {"statistics": statistics.to_json(), "blocked_by": sorted(blocked_by)}
        if removing:
            self._save(entry, record := record | {"removing": removing, "lists": "changing"})
        return record

    def _count_as_blocked(
        self, entry: Entry, shard: Shard, blocked: np.ndarray, statistics: Statistics
    ) -> None:
        for table in self._rows(shard, blocked):
            texts = table["text"].to_pylist() if self.job.changes_text else [""] * len(table)
            batch, as_it_was = Batch(entry, 1, table, texts), Statistics()
            if shard.folder == CONTAMINATED:
                statistics.counts[CONTAMINATED] -= Counter(table["benchmark"].to_pylist())
                if self.job.recipe.save_dropped:
                    continue  # These pages are counted with the dropped ones.
                batch.reasons[:] = CONTAMINATED
            else:
                batch.drop(table["reason"].to_numpy() if shard.folder == DROPPED else batch.reasons)
                self.job.report.tally(as_it_was, batch, Chunk(Task(entry), 0, 0))
            as_it_was.add(batch)
            statistics.subtract(as_it_was)
            batch.reasons[:] = BLOCKED
            statistics.add(batch)

    def _remove_noted(self, entry: Entry, record: Json) -> Json:
        """Gives the receipt with its new shards. A killed run may have written some of them."""
        removing, shards = record.pop("removing", {}), []
        for shard in Receipt.from_json(record).shards:
            staying = np.ones(shard.rows, bool)
            staying[removing.get(shard.path, [])] = False
            if staying.all():
                shards.append(shard)
            elif not staying.any():
                self.output.check_claim()
                self.output.remove(shard.path)
            else:
                shards.append(self._thinned(shard, staying))
        return record | {"shards": list(map(asdict, shards))}

    def _thinned(self, shard: Shard, staying: np.ndarray) -> Shard:
        left = replace(shard, rows=int(staying.sum()))
        try:
            layout = formats.inspect(self._file(shard), 1)
            if layout.rows == left.rows:
                staying = staying[staying]
            elif layout.rows != shard.rows:
                return left  # It is not ours, and so is found to be damaged.
            with shard_writer(self.output, {shard.folder: schemas.bare(layout.schema)}) as writer:
                for table in self._rows(shard, staying):
                    writer.add(
                        shard.path, schemas.conform(table, list(writer.schemas[shard.folder]))
                    )
                return writer.commit()[0]
        except InputError:
            return left

    def _rows(self, shard: Shard, chosen: np.ndarray) -> Iterator[pa.Table]:
        for table in self._read(shard, None):
            here, chosen = chosen[: len(table)], chosen[len(table) :]
            if here.any():
                yield table.filter(here)

    def _read(self, shard: Shard, columns: list[str] | None) -> Iterator[pa.Table]:
        return formats.read(self._file(shard), columns=columns)

    def _file(self, shard: Shard) -> InputFile:
        return InputFile(
            self.output / shard.path, self.output.sizes(shard.path).get(shard.path, 0), ""
        )

    def _save(self, entry: Entry, record: Json) -> None:
        self.output.check_claim()
        self.output.write_json(receipt_name(entry.id), record)
