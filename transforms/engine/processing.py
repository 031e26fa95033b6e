"""Take a task's chunks through the stages, going on from their records, and save new ones."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from itertools import count, takewhile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from edusieve.transforms.engine import progress
from edusieve.transforms.engine.batch import INTERNAL, NOT_DROPPED, Batch
from edusieve.transforms.engine.job import Job
from edusieve.transforms.engine.records import COLUMN, digests, records_of
from edusieve.transforms.engine.stage import Chunk, Stage, StoringStage
from edusieve.transforms.engine.tasks import Task
from edusieve.transforms.inputs import formats, schemas
from edusieve.transforms.inputs.formats import InputError, warc
from edusieve.transforms.inputs.formats.base import MAX_DUMPS, dumps_in
from edusieve.transforms.inputs.pages import PageReader, Slicer, changed, lost
from edusieve.transforms.state.chunks import DAMAGE, Notes, SavedChunks, Work

_TEXT = f"{INTERNAL}text"
_OUTCOME = pa.schema({"page_hash": pa.uint64(), "reason": pa.string(), "dropped_by": pa.uint8()})
# These are hashed or counted, so the types in which they are read must not depend on other files.
_OWN_TYPES = ("id", "dump", "token_count")
_EXCERPT_CHARACTERS = 1000  # of a dropped page, for the report

# It is told the pages done, and whether an earlier run did them.
Reporter = Callable[[int, bool], None]


@dataclass
class Saved:
    """A chunk's record, of which the results of the first `done` stages still hold."""

    file: pq.ParquetFile | None  # None if it was only just written
    notes: Notes
    page_hash: np.ndarray
    source: int
    done: int
    stored: dict[str, pa.Array] = field(default_factory=dict)  # from the stages' own stores


class Processor(ExitStack):
    """Works through one task, and closes its input when the `with` block ends."""

    def __init__(self, job: Job, stages: Sequence[Stage], task: Task, credit: str = "") -> None:
        """The chunks that it processes are noted as the work of `credit`."""
        super().__init__()
        self._credit = credit
        self._job, self._stages, self._task, self._entry = job, stages, task, task.entry
        self._digests, self._records = digests(job, stages, task.entry), records_of(job)
        self._types = schemas.decode(task.entry.columns)
        self._is_raw = formats.is_raw(task.entry.file)
        self._readers: dict[object, PageReader] = {}

    def process(self, report: Reporter) -> Iterator[tuple[Chunk, Saved]]:
        """Each chunk with its complete record."""
        size, stop = self._job.recipe.chunk_size, self._task.stop
        for start in (
            count(self._task.start, size) if stop is None else range(self._task.start, stop, size)
        ):
            chunk = Chunk(self._task, start, min(start + size, stop or start + size))
            saved = self._find(chunk)
            if saved and saved.done == len(self._stages) and not saved.source:
                report(len(saved.page_hash), True)
            else:
                saved = self._run(chunk, saved, report)
            chunk.work = Work(**saved.notes["work"])
            yield chunk, saved
            if len(saved.page_hash) < chunk.stop - start:
                return

    def batches(self, all_columns: pa.Schema) -> Iterator[tuple[Chunk, Batch]]:
        """The pages as the stages left them, with every column. Types are for writing shards."""
        for chunk, found in self.process(lambda *_: None):
            if (saved := found if found.file else self._open(chunk, 0)) is None:
                raise lost(self._entry.file)
            # A crawl file is never unpacked twice: its record holds all its columns.
            tables = None if self._is_raw else self._input(chunk, None, self._widened(all_columns))
            for batch in self._restored(chunk, saved, tables, with_text=not self._is_raw):
                yield chunk, batch

    def unprocessed(self, all_columns: pa.Schema) -> Iterator[Batch]:
        """The pages as they are in the file."""
        chunk = Chunk(self._task, 0, self._entry.rows)
        tables = self._input(chunk, None, self._widened(all_columns))
        for batch in self._restored(chunk, None, tables, with_text=True):
            for name, kind in (one for stage in self._stages for one in stage.columns.items()):
                batch.put(name, pa.nulls(len(batch.texts), kind))
            yield batch

    def _widened(self, all_columns: pa.Schema) -> pa.Schema:
        """JSON has no types of its own, and is best read straight into those of the shards."""
        wider = {one.name: one for one in all_columns if one.name not in _OWN_TYPES}
        return pa.schema(wider.get(one.name, one) for one in self._types)

    def _find(self, chunk: Chunk) -> Saved | None:
        """The record, in any output, from which the fewest stages are left to run."""
        best = None
        for lead in self._task.leads_for(chunk.start, chunk.stop):
            saved = self._open(chunk, lead.source)
            if saved and saved.done > (best.done if best else 0):
                best = saved
            if best and best.done == len(self._stages):
                break
        return best

    def _open(self, chunk: Chunk, source: int) -> Saved | None:
        if (found := self._records[source].open(self._entry.key, chunk.start)) is None:
            return None
        (file, notes), rows, outcome = found, chunk.stop - chunk.start, None
        done = len(list(takewhile(notes.get("digests", []).__contains__, self._digests)))
        if self._job.changes_text and done < len(self._stages):
            return None  # It holds only the text that the last stage left.
        with suppress(*DAMAGE):
            outcome = file.read(_OUTCOME.names, use_threads=False).slice(0, rows) if done else None
        # A trial's record may stop short of the chunk's end.
        if outcome is None or (len(outcome) < rows and not notes["ends_file"]):
            return None
        saved = Saved(file, notes, outcome["page_hash"].to_numpy(), source, done)
        for index, stage in enumerate(self._stages[:done]):
            if isinstance(stage, StoringStage):
                # In a later phase's record, another stage has the place of one that drops nothing.
                kept = outcome["dropped_by"].to_numpy() >= index + bool(stage.reasons)
                columns = stage.load(chunk, source, kept)
                if columns is None:
                    saved.done = index
                    break
                saved.stored |= columns
        return saved

    def _run(self, chunk: Chunk, saved: Saved | None, report: Reporter) -> Saved:
        job, done = self._job, saved.done if saved else 0
        job.output.check_claim()
        rest, chunk.work = self._stages[done:], Work(self._credit, progress.worker_name())
        with_text = not saved or any(stage.reads_text for stage in rest)
        identifying = (job.recipe.text_column, "id", "dump") if with_text else ()
        names = [*self._types.names, *warc.COLUMNS] if self._is_raw else self._types.names
        if saved or not self._is_raw:
            wanted = [name for name in names if any(s.reads(job.aside.name(name)) for s in rest)]
            names = [name for name in names if name in (*identifying, *wanted)]
        tables = self._input(chunk, names, self._types) if names else None
        batches = self._restored(chunk, saved, tables, with_text)
        for index, stage in enumerate(rest, done):
            batches = _noting_drops(index, stage.stream(batches, chunk))

        # The record of a later phase, which has more stages, stays if it holds these results too.
        if saved and not saved.source and set(self._digests) < set(saved.notes["digests"]):
            report(sum(len(batch.texts) for batch in batches), False)
            return saved
        reported = 0

        def reached(rows: int) -> None:
            nonlocal reported
            report(max(0, rows - reported), not with_text)
            reported = max(reported, rows)

        chunk.reached = reached
        return self._save(chunk, batches)

    def _save(self, chunk: Chunk, batches: Iterator[Batch]) -> Saved:
        job, key, columns = self._job, self._entry.key, self._saved_columns(self._stages)
        schema = pa.schema([*_OUTCOME, *(one.with_name(COLUMN + one.name) for one in columns)])
        hashes, dumps, notes = [np.empty(0, np.uint64)], set[str | None](), Notes()
        with self._records[0].writing(key, chunk.start, schema, notes) as writer:
            for batch in batches:
                if job.changes_text:
                    batch.put(_TEXT, pa.array(self._texts_to_save(batch), pa.string()))
                own = schemas.conform(batch.table, list(columns)).columns
                outcome = [batch.page_hash, batch.reasons, batch.dropped_by]
                writer.add(pa.table([*outcome, *own], schema=schema))
                hashes.append(batch.page_hash)
                dumps |= dumps_in(batch.table) if self._is_raw else set()
                chunk.reached(batch.start + len(batch.texts) - chunk.start)
            if len(dumps) > MAX_DUMPS:
                raise InputError(f"{self._entry.url} has over {MAX_DUMPS} dumps, each a folder.")
            ends_file = sum(map(len, hashes)) < chunk.stop - chunk.start
            notes |= {"digests": self._digests, "work": vars(chunk.work), "ends_file": ends_file}
            notes["dumps"] = list(dumps)
            job.output.check_claim()
            if job.changes_text:  # These stay when the record with the texts has gone.
                hashed = {"page_hash": np.concatenate(hashes)}
                SavedChunks(job.output).write(key, chunk.start, hashed, {})
        return Saved(None, notes, np.concatenate(hashes), 0, len(self._stages))

    def _texts_to_save(self, batch: Batch) -> list[str | None]:
        most = None if self._job.recipe.save_dropped else _EXCERPT_CHARACTERS
        pages = zip(batch.texts, batch.reasons, strict=True)
        return [text and text[:most] if reason else text for text, reason in pages]

    def _saved_columns(self, stages: Sequence[Stage]) -> pa.Schema:
        columns = {one.name: one.type for one in self._types} if self._is_raw else {}
        columns = {self._job.aside.name(name): kind for name, kind in columns.items()}
        for stage in stages:
            columns |= {} if isinstance(stage, StoringStage) else stage.columns
        return pa.schema(columns | ({_TEXT: pa.string()} if self._job.changes_text else {}))

    def _input(self, chunk: Chunk, names: list[str] | None, types: pa.Schema) -> Iterator[pa.Table]:
        if (key := names and tuple(names)) not in self._readers:
            reader = PageReader(self._entry.file, self._task.stop, names, types)
            self._readers[key] = self.enter_context(closing(reader))
        return self._readers[key].read(chunk.start, chunk.stop)

    def _restored(
        self, chunk: Chunk, saved: Saved | None, tables: Iterator[pa.Table] | None, with_text: bool
    ) -> Iterator[Batch]:
        """Batches of these input `tables`, with what the record holds for their pages."""
        entry, row = self._entry, chunk.start
        record = Slicer(self._groups(chunk, saved) if saved else iter(()))
        parts = record.take(len(saved.page_hash)) if saved and tables is None else tables
        for part in parts or ():
            table = part.select([]) if tables is None else part
            texts: list[str | None] = [None] * len(part)
            if with_text:
                texts = formats.texts(entry.file, table, self._job.recipe.text_column)
            batch = Batch(entry, row, table, texts)
            page_hash = batch.page_hash if with_text else np.empty(0)  # Before anything changes.
            batch.table = self._job.aside.table(table) if table.num_columns else table
            # Until its HTML is extracted, a checksum stood in for a page's text.
            if self._is_raw and with_text:
                batch.texts = [None] * len(part)
            if saved:
                own = part if tables is None else pa.concat_tables(record.take(len(part)))
                if with_text and not np.array_equal(page_hash, own["page_hash"].to_numpy()):
                    self._job.output.remove(self._records[0].name(entry.key, chunk.start))
                    raise changed(entry.file)
                self._restore(batch, own, saved, row - chunk.start)
            yield batch
            row += len(part)

    def _restore(self, batch: Batch, record: pa.Table, saved: Saved, offset: int) -> None:
        batch.page_hash, dropped_by = (record[name].to_numpy() for name in _OUTCOME.names[::2])
        holds = dropped_by < saved.done
        batch.dropped_by[holds] = dropped_by[holds]
        batch.reasons[holds] = record["reason"].to_numpy()[holds]
        for name in self._saved_columns(self._stages[: saved.done]).names:
            batch.put(name, record[COLUMN + name])
        for name, values in saved.stored.items():
            batch.put(name, values.slice(offset, len(record)))
        if self._job.changes_text:
            batch.texts = record[COLUMN + _TEXT].to_pylist()

    def _groups(self, chunk: Chunk, saved: Saved) -> Iterator[pa.Table]:
        assert saved.file is not None
        for group in range(saved.file.num_row_groups):
            try:
                table = saved.file.read_row_group(group, use_threads=False)
            except DAMAGE:
                self._job.output.remove(self._records[0].name(self._entry.key, chunk.start))
                raise lost(self._entry.file) from None
            yield table


def _noting_drops(index: int, batches: Iterator[Batch]) -> Iterator[Batch]:
    for batch in batches:
        batch.dropped_by[~batch.kept & (batch.dropped_by == NOT_DROPPED)] = index
        yield batch
