"""Bring written shards in line with block lists that have changed, without their input."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, replace
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from edusieve.transforms.engine import progress
from edusieve.transforms.engine.batch import BLOCKED, Batch
from edusieve.transforms.engine.job import Job
from edusieve.transforms.engine.phase import FilePhase
from edusieve.transforms.engine.stage import Chunk
from edusieve.transforms.engine.statistics import Statistics
from edusieve.transforms.engine.tasks import Task
from edusieve.transforms.inputs import formats, schemas
from edusieve.transforms.inputs.formats import InputError, InputFile
from edusieve.transforms.outputs.shards import is_sound, shard_writer
from edusieve.transforms.stages.block_sites import BlockSites, no_url
from edusieve.transforms.state import upgrade
from edusieve.transforms.state.entries import Entry, Status
from edusieve.transforms.state.ledger import Ledger
from edusieve.transforms.state.receipts import CONTAMINATED, DROPPED, Receipt, Shard, receipt_name

Json = dict[str, Any]  # a receipt as it is stored
_CHANGING = "changing"  # in place of the lists' checksum, while some rows may still have to go


class RemoveBlocked(FilePhase):
    """A file's receipt first notes which rows are to go, so that any later run can finish that."""

    name, label = "block", "Applying block lists"

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._stage = job.find(BlockSites) or BlockSites(())

    def stale(self, ledger: Ledger) -> Iterator[Entry]:
        lists = self._stage.checksum
        return (ledger.entries[id] for id, one in ledger.receipts.items() if one.lists != lists)

    def plan(self, ledger: Ledger) -> list[Entry]:
        return list(self.stale(ledger))

    def work(self, entry: Entry) -> tuple[str, int]:
        record = self._remove_noted(entry, self.output.read_json(receipt_name(entry.id)))
        kept = Receipt.from_json(record).kept
        if self._stage.lists and entry.rows and "url" not in schemas.decode(entry.columns).names:
            raise no_url()
        record = self._remove_noted(entry, self._note(entry, record))
        record["lists"] = _CHANGING if record["damaged"] else self._stage.checksum
        record["unblocked"] = not self._stage.has(record["blocked_by"])
        self.output.write_json(receipt_name(entry.id), record)
        progress.report(self.output, self.label, files=1)
        return entry.id, kept - Receipt.from_json(record).kept

    def commit(self, ledger: Ledger, results: list[tuple[str, int]]) -> None:
        ledger.notes["work"]["removed"] = sum(dict(results).values())
        ledger.note_thinned(name for one in ledger.receipts.values() for name in one.thinned)
        present = [one for one in ledger.having(Status.TAKEN, Status.ACCEPTED) if one.workable]
        changed = ledger.notes.get("matched_with", "") != self._stage.checksum
        if changed and not all(map(ledger.finished, present)):
            ledger.notes.pop("matched", None)  # Other pages now reach the search for duplicates.
            ledger.notes["matched_with"] = self._stage.checksum

    def _note(self, entry: Entry, record: Json) -> Json:
        """Save the receipt as it will be, but for its shards. Only their URLs are read."""
        statistics = Statistics.from_json(record["statistics"])
        blocked_by = set(record.get("blocked_by", []))
        removing = {}
        for shard in Receipt.from_json(record).shards if self._stage.lists else ():
            try:
                urls = pa.concat_tables(formats.read(self._file(shard), columns=["url"]))["url"]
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
            record |= {"removing": removing, "lists": _CHANGING}
            self.output.write_json(receipt_name(entry.id), record)
        return record

    def _count_as_blocked(
        self, entry: Entry, shard: Shard, blocked: np.ndarray, statistics: Statistics
    ) -> None:
        for table in self._rows(shard, blocked):
            texts = table["text"].to_pylist() if self.job.changes_text else [""] * len(table)
            batch = Batch(entry, 0, table, texts)
            as_it_was = Statistics()
            if shard.folder == CONTAMINATED:
                statistics.counts[CONTAMINATED] -= Counter(table["benchmark"].to_pylist())
                if self.job.recipe.save_dropped:
                    continue  # These pages are counted with the dropped ones.
                batch.reasons[:] = CONTAMINATED
            else:
                batch.drop(table["reason"].to_numpy() if shard.folder == DROPPED else batch.reasons)
                self.job.report.tally(as_it_was, batch, Chunk(Task(entry), 0, len(table)))
            statistics.counts["audit"]["removed"] += int(batch.kept.sum())  # They did get through.
            as_it_was.add(batch)
            statistics.subtract(as_it_was)
            batch.reasons[:] = BLOCKED
            statistics.add(batch)

    def _remove_noted(self, entry: Entry, record: Json) -> Json:
        """Gives the receipt with its new shards. A killed run may have written some of them."""
        removing = record.pop("removing", {})
        shards = []
        for shard in Receipt.from_json(record).shards:
            staying = np.ones(shard.rows, bool)
            staying[removing.get(shard.path, [])] = False
            if staying.all():
                shards.append(shard)
            elif not staying.any():
                self.output.remove(shard.path)
            else:
                shards.append(self._thinned(shard, staying))
        thinned = sorted({*record.get("thinned", []), *removing})
        return record | {"shards": list(map(asdict, shards)), "thinned": thinned}

    def _thinned(self, shard: Shard, staying: np.ndarray) -> Shard:
        left = replace(shard, rows=int(staying.sum()))
        try:
            rows = formats.inspect(self._file(shard), 1).rows
            if rows not in (shard.rows, left.rows):
                return left  # It has been altered, and is then found to be damaged.
            staying = staying if rows == shard.rows else staying[staying]
            tables = self._rows(shard, staying)
            schema = schemas.bare(schemas.plain((first := next(tables)).schema))
            with shard_writer(self.output, {shard.folder: schema}) as writer:
                for table in chain([first], tables):
                    writer.add(shard.path, schemas.conform(table, list(schema)))
                return writer.commit()[0]
        except InputError:
            return left

    def _rows(self, shard: Shard, chosen: np.ndarray) -> Iterator[pa.Table]:
        for table in formats.read(file := self._file(shard)):
            here, chosen = chosen[: len(table)], chosen[len(table) :]
            if here.any():
                yield upgrade.shard_rows(table.filter(here), shard, file.size)

    def _file(self, shard: Shard) -> InputFile:
        return InputFile(
            self.output / shard.path, self.output.sizes(shard.path).get(shard.path, 0), ""
        )
