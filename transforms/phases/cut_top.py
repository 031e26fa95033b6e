"""Find where a top share is cut among the ranks of all files, and give each file its quota."""

from collections.abc import Iterator

import pyarrow as pa

from edusieve.transforms.engine import records
from edusieve.transforms.engine.job import Job
from edusieve.transforms.engine.phase import Phase
from edusieve.transforms.inputs.pages import lost
from edusieve.transforms.inputs.storage import digest
from edusieve.transforms.stages.top import Top
from edusieve.transforms.state import upgrade
from edusieve.transforms.state.chunks import SavedChunks
from edusieve.transforms.state.entries import Entry, Status
from edusieve.transforms.state.ledger import Ledger


class CutTop(Phase):
    name = "cut"

    def __init__(self, job: Job, top: Top) -> None:
        super().__init__(job)
        self._top = top

    def is_due(self, ledger: Ledger) -> bool:
        accepted = _ids(ledger.having(Status.ACCEPTED))
        return bool(ledger.notes.get("cut_among", accepted) != accepted)

    def commit(self, ledger: Ledger, results: list[None]) -> None:
        present = [entry for entry in ledger.having(Status.ACCEPTED) if entry.listed]
        if "top" in ledger.notes and not self.is_due(ledger) and all(map(ledger.finished, present)):
            return  # The ranks may since have lost some blocked pages, which moves no cut.
        ranked: list[Entry] = []
        quotas, ledger.notes["top"] = self._top.cut(self._ranks(ledger, ranked))
        for number, entry in enumerate(ranked):
            ledger.update(entry, quota=quotas[number])
        ledger.notes["cut_among"] = _ids(ranked)

    def _ranks(self, ledger: Ledger, ranked: list[Entry]) -> Iterator[tuple[int, pa.Table]]:
        """Each file that has all its ranks is added to `ranked`, and goes by its place there."""
        for entry in sorted(ledger.having(Status.ACCEPTED), key=lambda entry: entry.url):
            starts = range(0, entry.rows, self.job.recipe.chunk_size)
            tables = [None] if entry.error else [self._of_chunk(entry, one) for one in starts]
            if all(table is not None for table in tables):
                yield from ((len(ranked), table) for table in tables)
                ranked.append(entry)
            elif entry.workable:  # It is now unfinished, so the next run ranks it.
                ledger.update(entry, quota=None, error=str(lost(entry.file)))

    def _of_chunk(self, entry: Entry, start: int) -> pa.Table | None:
        table = records.load(SavedChunks(self.output), entry, start, list(self._top.columns))
        if table is None:
            return upgrade.ranks(self.output, entry.key, start)
        return self._top.ranks(table)


def _ids(entries: list[Entry]) -> str:
    return digest(sorted(entry.id for entry in entries))
