"""A chunk's record holds what the stages made of each page.

It lists a digest for each stage, of that stage and all before it. So a later run, a later phase or
another output goes on from the last stage whose digest it finds there.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, takewhile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from edusieve.transforms.engine.batch import BLOCKED, INTERNAL, Batch
from edusieve.transforms.engine.job import Job
from edusieve.transforms.engine.stage import Chunk, Stage, StoringStage
from edusieve.transforms.inputs import formats, schemas
from edusieve.transforms.inputs.formats import InputError
from edusieve.transforms.inputs.formats.base import MAX_DUMPS, dumps_in
from edusieve.transforms.inputs.pages import lost
from edusieve.transforms.inputs.storage import digest
from edusieve.transforms.state.chunks import DAMAGE, WITH_TEXTS, Notes, SavedChunks
from edusieve.transforms.state.entries import LIVE, Entry, Status
from edusieve.transforms.state.ledger import Ledger

_OUTCOME = pa.schema({"page_hash": pa.uint64(), "reason": pa.string(), "dropped_by": pa.uint8()})
_COLUMN = "column:"  # A stage's columns follow the outcome, with this prefix.
_TEXT = f"{INTERNAL}text"
_EXCERPT_CHARACTERS = 1000  # of a dropped page, for the report


@dataclass
class Saved:
    """A chunk's record, of which the results of the first `done` stages still hold."""

    file: pq.ParquetFile | None  # None if it was only just written
    notes: Notes
    page_hash: np.ndarray
    source: int  # 0 for the run's own output, and otherwise which of its lenders
    done: int
    stored: dict[str, pa.Array] = field(default_factory=dict)  # from the stages' own stores


class Records:
    """Those of one file, for one list of stages."""

    def __init__(self, job: Job, stages: Sequence[Stage], entry: Entry) -> None:
        self._job, self._stages, self._entry = job, stages, entry
        self._places = _places(job)
        self._is_raw = formats.is_raw(entry.file)
        self.digests = digests(job, stages, entry)

    def find(self, chunk: Chunk) -> Saved | None:
        """The record, in any output, from which the fewest stages are left to run."""
        best = None
        for lead in chunk.task.leads_for(chunk.start, chunk.stop):
            saved = self.open(chunk, lead.source)
            if saved and saved.done > (best.done if best else 0):
                best = saved
            if best and best.done == len(self._stages):
                break
        return best

    def open(self, chunk: Chunk, source: int) -> Saved | None:
        """None if the record is missing, damaged or of no use."""
        if (found := self._places[source].open(self._entry.key, chunk.start)) is None:
            return None
        file, notes = found
        done = len(list(takewhile(notes.get("digests", []).__contains__, self.digests)))
        # Where stages change the text, a record holds only the text that the last one left.
        if not done or (self._job.changes_text and done < len(self._stages)):
            return None
        rows = chunk.stop - chunk.start
        try:
            outcome = file.read(_OUTCOME.names, use_threads=False).slice(0, rows)
        except DAMAGE:
            return None
        if len(outcome) < rows and not notes["ends_file"]:
            return None  # It is a trial's, which stopped short of the chunk's end.
        saved = Saved(file, notes, outcome["page_hash"].to_numpy(), source, done)
        for index, stage in enumerate(self._stages[:done]):
            if isinstance(stage, StoringStage):
                # In a later phase's record, another stage has the place of one that drops nothing.
                kept = outcome["dropped_by"].to_numpy() >= index + bool(stage.reasons)
                if (columns := stage.load(chunk, source, kept)) is None:
                    saved.done = index
                    break
                saved.stored |= columns
        return saved

    def read(self, chunk: Chunk, saved: Saved) -> Iterator[pa.Table]:
        assert saved.file is not None
        for group in range(saved.file.num_row_groups):
            try:
                table = saved.file.read_row_group(group, use_threads=False)
            except DAMAGE:
                self.discard(chunk)
                raise lost(self._entry.file) from None
            yield table

    def restore(self, batch: Batch, rows: pa.Table, saved: Saved, offset: int) -> None:
        """Put into a batch what its `rows` of a record hold. They begin at `offset` there."""
        batch.page_hash = rows["page_hash"].to_numpy()
        dropped_by = rows["dropped_by"].to_numpy()
        holds = dropped_by < saved.done
        batch.dropped_by[holds] = dropped_by[holds]
        batch.reasons[holds] = rows["reason"].to_numpy()[holds]
        for name in self._columns(self._stages[: saved.done]).names:
            batch.put(name, rows[_COLUMN + name])
        for name, values in saved.stored.items():
            batch.put(name, values.slice(offset, len(rows)))
        if self._job.changes_text:
            batch.texts = rows[_COLUMN + _TEXT].to_pylist()

    def save(self, chunk: Chunk, batches: Iterator[Batch]) -> Saved:
        """The batches must have been through all the stages."""
        columns = self._columns(self._stages)
        schema = pa.schema([*_OUTCOME, *(one.with_name(_COLUMN + one.name) for one in columns)])
        hashes = [np.empty(0, np.uint64)]
        dumps: set[str | None] = set()
        notes: Notes = {"digests": self.digests}
        with self._places[0].writing(self._entry.key, chunk.start, schema, notes) as writer:
            for batch in batches:
                if self._job.changes_text:
                    batch.put(_TEXT, self._texts(batch))
                own = schemas.conform(batch.table, list(columns)).columns
                outcome = [batch.page_hash, batch.reasons, batch.dropped_by]
                writer.add(pa.table([*outcome, *own], schema=schema))
                hashes.append(batch.page_hash)
                if self._is_raw:
                    dumps |= dumps_in(batch.table)
                chunk.reached(batch.start + len(batch.texts) - chunk.start)
            if len(dumps) > MAX_DUMPS:
                raise InputError(f"{self._entry.url} has over {MAX_DUMPS} dumps, each a folder.")
            page_hash = np.concatenate(hashes)
            ends_file = len(page_hash) < chunk.stop - chunk.start
            notes |= {"work": vars(chunk.work), "ends_file": ends_file, "dumps": list(dumps)}
            if self._job.changes_text:  # The hashes stay when the record with the texts has gone.
                hashed = {"page_hash": page_hash}
                SavedChunks(self._job.output).write(self._entry.key, chunk.start, hashed, {})
        return Saved(None, notes, page_hash, 0, len(self._stages))

    def discard(self, chunk: Chunk) -> None:
        self._job.output.remove(self._places[0].name(self._entry.key, chunk.start))

    def _texts(self, batch: Batch) -> pa.Array:
        most = None if self._job.recipe.save_dropped else _EXCERPT_CHARACTERS
        texts = [
            text and text[:most] if reason else text
            for text, reason in zip(batch.texts, batch.reasons, strict=True)
        ]
        return pa.array(texts, pa.string(), mask=batch.reasons == BLOCKED)

    def _columns(self, stages: Sequence[Stage]) -> pa.Schema:
        """Those that are saved. A crawl file's own are among them, so that it is unpacked once."""
        inputs = schemas.decode(self._entry.columns) if self._is_raw else []
        columns = {self._job.aside.name(one.name): one.type for one in inputs}
        for stage in stages:
            if not isinstance(stage, StoringStage):
                columns |= stage.columns
        return pa.schema(columns | ({_TEXT: pa.string()} if self._job.changes_text else {}))


def digests(job: Job, stages: Sequence[Stage], entry: Entry) -> list[str]:
    """One for each stage. A stage with an empty fingerprint has the digest of the one before."""
    renamed = [name for name in schemas.decode(entry.columns).names if job.aside.name(name) != name]
    prints = [stage.fingerprint(entry) for stage in stages]
    chain = accumulate(prints, lambda a, b: digest(a, b) if b else a, initial=digest(renamed))
    return list(chain)[1:]


def load(records: SavedChunks, entry: Entry, start: int, columns: list[str]) -> pa.Table | None:
    """Some of the columns that stages gave a chunk, under their own names."""
    found = records.read(entry.key, start)
    names = [_COLUMN + name for name in columns]
    if not (found and set(names) <= set(found[0].column_names)):
        return None
    return found[0].select(names).rename_columns(columns).slice(0, entry.rows - start)


def _places(job: Job) -> list[SavedChunks]:
    """Where chunks are saved: in the job's own output, and then in each lender."""
    place = [WITH_TEXTS] if job.changes_text else []
    return [SavedChunks(output, *place) for output in (job.output, *job.lenders)]


def remove_texts(job: Job, entry: Entry) -> None:
    """Once a file's shards are written, the records that hold its new texts are not needed."""
    for start in range(0, entry.rows + 1, job.recipe.chunk_size) if job.changes_text else ():
        job.output.remove(_places(job)[0].name(entry.key, start))


def remove_unused_texts(job: Job, ledger: Ledger) -> None:
    """Those of forgotten files and of copies, and any that a killed run left."""
    taken = ledger.having(Status.TAKEN, Status.ACCEPTED) if job.changes_text else []
    in_use = {entry.key for entry in taken if not ledger.finished(entry)}
    for name in job.output.sizes(WITH_TEXTS):
        if name.split("/")[-2] not in in_use:
            job.output.remove(name)
    job.output.prune(WITH_TEXTS)


def remove_unfinished_samples(job: Job, ledger: Ledger) -> None:
    """A stopped `--recall` leaves texts in its records, which only finishing the file replaces."""
    in_use = {entry.key for entry in ledger.having(*LIVE)}
    records = SavedChunks(job.output)
    for entry in ledger.having(Status.DROPPED, Status.REPLACED):
        for start in () if entry.sketch or entry.key in in_use else records.starts(entry.key):
            job.output.remove(records.name(entry.key, start))
