"""Save what tells each page from others, and drop the pages that matching found to be copies."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pyarrow as pa

from edusieve.transforms.duplicates.saved import SavedDuplicates
from edusieve.transforms.duplicates.settings import Dedup
from edusieve.transforms.duplicates.signatures import sign
from edusieve.transforms.engine.batch import Batch, Pages
from edusieve.transforms.engine.stage import Chunk, Stage, StoringStage
from edusieve.transforms.state.entries import Entry
from edusieve.transforms.state.output import Output


@dataclass(frozen=True)
class Deduplicate(Stage):
    """A page that an earlier stage drops displaces no other."""

    dedup: Dedup
    saved: SavedDuplicates
    # An output that is cut again. Its survivors stay so, since they are the pages with scores.
    lender: Output | None = None
    reasons = {"duplicate": "A copy of another page, unscored"}
    reads_text = False

    def __call__(self, pages: Pages) -> None:
        batch = pages.batch
        digest = batch.entry.verdicts.split()[batch.start // self.saved.span_rows]
        is_copy = np.isin(batch.start + pages.rows, _dropped_rows(self.saved, digest), kind="table")
        pages.drop(np.where(is_copy, "duplicate", ""))

    def fingerprint(self, entry: Entry) -> str:
        return entry.verdicts


@dataclass(frozen=True)
class Sign(StoringStage):
    """Takes the place of `Deduplicate` in the pass before matching."""

    dedup: Dedup
    saved: SavedDuplicates

    def stream(self, batches: Iterator[Batch], chunk: Chunk) -> Iterator[Batch]:
        tables = []
        for batch in batches:
            tables.append(sign(self.dedup, batch.start, batch.table, batch.texts, batch.kept))
            yield batch
        key = chunk.task.entry.key
        self.saved.save_signatures(key, chunk.start, chunk.stop, pa.concat_tables(tables))

    def load(self, chunk: Chunk, source: int, kept: np.ndarray) -> dict[str, pa.Array] | None:
        signatures = self.saved.signatures(chunk.task.entry.key, chunk.start, chunk.stop)
        # Under other block lists, other pages were signed.
        rows = chunk.start + np.flatnonzero(kept)
        return {} if signatures is not None and np.array_equal(signatures["row"], rows) else None

    def fingerprint(self, entry: Entry) -> str:
        return ""  # It changes no page.


@lru_cache(8)
def _dropped_rows(saved: SavedDuplicates, digest: str) -> np.ndarray:
    verdicts = saved.verdicts(digest)
    return verdicts["row"].filter(verdicts["dropped"]).to_numpy()
