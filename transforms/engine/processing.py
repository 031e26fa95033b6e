"""Take a task's chunks through the stages, going on from their records, and save new ones."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from itertools import count

import numpy as np
import pyarrow as pa

from edusieve.transforms.engine import progress
from edusieve.transforms.engine.batch import NOT_DROPPED, Batch
from edusieve.transforms.engine.job import Job
from edusieve.transforms.engine.records import Records, Saved
from edusieve.transforms.engine.stage import Chunk, Stage
from edusieve.transforms.engine.tasks import Task
from edusieve.transforms.inputs import formats, schemas
from edusieve.transforms.inputs.formats import warc
from edusieve.transforms.inputs.pages import PageReader, Slicer, changed, lost, page_hashes
from edusieve.transforms.state.chunks import Work

# These are hashed or counted, so the types in which they are read must not depend on other files.
_OWN_TYPES = ("id", "dump", "token_count")

# It is told the pages done, and whether an earlier run did them.
Reporter = Callable[[int, bool], None]


class Processor(ExitStack):
    """Works through one task, and closes its input when the `with` block ends."""

    def __init__(self, job: Job, stages: Sequence[Stage], task: Task, credit: str = "") -> None:
        """The chunks that it processes are noted as the work of `credit`."""
        super().__init__()
        self._job, self._stages, self._task, self._credit = job, stages, task, credit
        self._file = task.entry.file
        self._records = Records(job, stages, task.entry)
        self._types = schemas.decode(task.entry.columns)
        self._is_raw = formats.is_raw(self._file)
        self._readers: dict[object, PageReader] = {}

    def process(self, report: Reporter) -> Iterator[tuple[Chunk, Saved]]:
        """Each chunk with its complete record."""
        task, size = self._task, self._job.recipe.chunk_size
        starts = (
            count(task.start, size) if task.stop is None else range(task.start, task.stop, size)
        )
        for start in starts:
            chunk = Chunk(task, start, min(start + size, task.stop or start + size))
            saved = self._records.find(chunk)
            if saved and saved.done == len(self._stages) and not saved.source:
                report(len(saved.page_hash), True)
            else:
                saved = self._run(chunk, saved, report)
            chunk.work = Work(**saved.notes["work"])
            yield chunk, saved
            if len(saved.page_hash) < chunk.stop - start:
                return

    def batches(self, all_columns: pa.Schema) -> Iterator[tuple[Chunk, Batch]]:
        """The pages as the stages left them, with every column, for writing shards."""
        for chunk, found in self.process(lambda *_: None):
            saved = found if found.file else self._records.open(chunk, 0)
            if saved is None:
                raise lost(self._file)
            # A crawl file is never unpacked twice: its record holds all its columns.
            tables = None if self._is_raw else self._input(chunk, None, self._widened(all_columns))
            for batch in self._restored(chunk, saved, tables, with_text=not self._is_raw):
                yield chunk, batch

    def unprocessed(self, all_columns: pa.Schema) -> Iterator[Batch]:
        """The pages as they are in the file, with nulls in the stages' columns."""
        chunk = Chunk(self._task, 0, self._task.entry.rows)
        tables = self._input(chunk, None, self._widened(all_columns))
        for batch in self._restored(chunk, None, tables, with_text=True):
            for stage in self._stages:
                batch.put_nulls(stage.columns)
            yield batch

    def _run(self, chunk: Chunk, saved: Saved | None, report: Reporter) -> Saved:
        """Run the stages whose results the record lacks."""
        self._job.output.check_claim()
        chunk.work = Work(self._credit, progress.worker_name())
        done = saved.done if saved else 0
        rest = self._stages[done:]
        with_text = not saved or any(stage.reads_text for stage in rest)
        names = [*self._types.names, *warc.COLUMNS] if self._is_raw else self._types.names
        if saved or not self._is_raw:
            names = [name for name in names if self._is_needed(name, rest, with_text)]
        tables = self._input(chunk, names, self._types) if names else None
        batches = self._restored(chunk, saved, tables, with_text)
        for index, stage in enumerate(rest, done):
            batches = _noting_drops(index, stage.stream(batches, chunk))

        # The record of a later phase, which has more stages, stays if it holds these results too.
        if saved and not saved.source and set(self._records.digests) < set(saved.notes["digests"]):
            report(sum(len(batch.texts) for batch in batches), False)
            return saved
        reported = 0

        def reached(rows: int) -> None:
            nonlocal reported
            report(max(0, rows - reported), not with_text)
            reported = max(reported, rows)

        chunk.reached = reached
        return self._records.save(chunk, batches)

    def _is_needed(self, column: str, stages: Sequence[Stage], with_text: bool) -> bool:
        if with_text and column in (self._job.recipe.text_column, "id", "dump"):
            return True  # A page's hash is of these three.
        return any(stage.reads(self._job.aside.name(column)) for stage in stages)

    def _widened(self, all_columns: pa.Schema) -> pa.Schema:
        """JSON has no types of its own, and is best read straight into those of the shards."""
        wider = {one.name: one for one in all_columns if one.name not in _OWN_TYPES}
        return pa.schema(wider.get(one.name, one) for one in self._types)

    def _input(self, chunk: Chunk, names: list[str] | None, types: pa.Schema) -> Iterator[pa.Table]:
        """Chunks that need the same columns share one pass over the file."""
        key = names and tuple(names)
        if key not in self._readers:
            reader = PageReader(self._file, self._task.stop, names, types)
            self._readers[key] = self.enter_context(closing(reader))
        return self._readers[key].read(chunk.start, chunk.stop)

    def _restored(
        self, chunk: Chunk, saved: Saved | None, tables: Iterator[pa.Table] | None, with_text: bool
    ) -> Iterator[Batch]:
        """Batches of these input `tables`, if any, with what the record holds for their pages."""
        record = Slicer(self._records.read(chunk, saved) if saved else iter(()))
        parts = record.take(len(saved.page_hash)) if saved and tables is None else tables
        row = chunk.start
        for part in parts or ():
            batch = self._batch(row, part.select([]) if tables is None else part, with_text)
            if saved:
                own = part if tables is None else pa.concat_tables(record.take(len(part)))
                if with_text and not np.array_equal(batch.page_hash, own["page_hash"].to_numpy()):
                    self._records.discard(chunk)
                    raise changed(self._file)
                self._records.restore(batch, own, saved, row - chunk.start)
            yield batch
            row += len(part)

    def _batch(self, start: int, table: pa.Table, with_text: bool) -> Batch:
        batch = Batch(self._task.entry, start, table, [None] * len(table))
        if with_text:
            batch.texts = formats.texts(self._file, table, self._job.recipe.text_column)
            batch.page_hash = page_hashes(table, batch.texts, batch.text_hash)
        if self._is_raw:  # It has no text until its HTML is extracted: a checksum stood in for it.
            batch.texts = [None] * len(table)
        if table.num_columns:
            batch.table = self._job.aside.table(table)
        return batch


def _noting_drops(index: int, batches: Iterator[Batch]) -> Iterator[Batch]:
    for batch in batches:
        batch.dropped_by[~batch.kept & (batch.dropped_by == NOT_DROPPED)] = index
        yield batch
