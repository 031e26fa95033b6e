"""What is saved about each chunk of a file: what the stages made of it, and its scores."""

import json
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from edusieve.models.urls import filesystem, is_local
from edusieve.transforms.inputs.storage import Folder, digest

# For each setup that ran a model, the pages that it scored and the seconds that it took.
Speed = dict[str, tuple[float, float]]
Notes = dict[str, Any]
DAMAGE = (pa.ArrowException, OSError, ValueError, KeyError)
# Records that hold pages' new texts lie apart, since they go once their shards are written.
WITH_TEXTS = "_state/chunks/texts"
_GROUP_BYTES = 16 << 20


@dataclass(frozen=True)
class ChunkFiles:
    """One table for each chunk, found by its file's key and its first row."""

    folder: Folder
    prefix: str

    def name(self, key: str, start: int) -> str:
        return f"{self.prefix}/{key}/{start:012d}.parquet"

    def starts(self, key: str) -> list[int]:
        names = self.folder.sizes(f"{self.prefix}/{key}")
        return sorted(int(name[-20:-8]) for name in names if name[-20:-8].isdigit())

    def open(self, key: str, start: int) -> tuple[pq.ParquetFile, Notes] | None:
        """None if it is missing or damaged, so that the chunk is done again."""
        name = self.name(key, start)
        source = self.folder / name if is_local(self.folder.url) else self.folder.read(name)
        with suppress(*DAMAGE):
            source = pa.OSFile(source) if isinstance(source, str) else pa.py_buffer(source or b"")
            file = pq.ParquetFile(source, pre_buffer=False, page_checksum_verification=True)
            return file, json.loads(file.metadata.metadata[b"edusieve"])
        return None

    def read(self, key: str, start: int) -> tuple[pa.Table, Notes] | None:
        if found := self.open(key, start):
            with suppress(*DAMAGE):
                return found[0].read(use_threads=False), found[1]
        return None

    def write(self, key: str, start: int, columns: dict[str, Any], notes: Notes) -> None:
        table = pa.table(columns)
        with self.writing(key, start, table.schema, notes) as writer:
            writer.add(table)

    @contextmanager
    def writing(
        self, key: str, start: int, schema: pa.Schema, notes: Notes
    ) -> Iterator["_GroupWriter"]:
        """The file appears when the block ends, with the `notes` as they are by then."""
        with self.folder.scratch() as scratch:
            options = {"compression": "zstd", "write_statistics": False, "use_dictionary": False}
            with pq.ParquetWriter(
                scratch / "chunk", schema, write_page_checksum=True, **options
            ) as file:
                yield (writer := _GroupWriter(file))
                writer.flush()
                file.add_key_value_metadata({"edusieve": json.dumps(notes, default=asdict)})
            self.folder.commit(scratch / "chunk", self.name(key, start))


class _GroupWriter:
    def __init__(self, file: pq.ParquetWriter) -> None:
        self._file = file
        self._held = list[pa.Table]()
        self._bytes = 0

    def add(self, table: pa.Table) -> None:
        self._held.append(table)
        self._bytes += table.nbytes
        if self._bytes >= _GROUP_BYTES:
            self.flush()

    def flush(self) -> None:
        if self._held:
            self._file.write_table(pa.concat_tables(self._held))
        self._held, self._bytes = [], 0


@dataclass(frozen=True)
class SavedChunks(ChunkFiles):
    """Each page's hash, why it was dropped, and the columns that stages gave it."""

    prefix: str = "_state/chunks/pages"

    def hashes(self, key: str) -> np.ndarray:
        chunks = filter(None, (self.read(key, start) for start in self.starts(key)))
        hashes = [table["page_hash"].to_numpy() for table, _ in chunks]
        return np.concatenate([np.empty(0, np.uint64), *hashes])


@dataclass
class Work:
    """What one run did for a chunk."""

    run: str = ""
    worker: str = ""
    scored: int = 0  # the pages sent to a model
    began: float = 0.0  # once the models were loaded
    ended: float = 0.0

    @staticmethod
    def by_worker(works: Iterable["Work"]) -> tuple["Work", ...]:
        totals: dict[str, Work] = {}
        for work in works:
            total = totals.setdefault(work.worker, Work(work.run, work.worker))
            total.scored = total.scored + work.scored
            total.ended = max(total.ended, work.ended)
            total.began = min(filter(None, [total.began, work.began]), default=0.0)
        return tuple(totals.values())


@dataclass
class Scores:
    values: np.ndarray  # a row of probabilities for a model with labels; NaN if not scored
    text_hash: np.ndarray  # A score belongs to a page only while this matches.
    speed: Speed = field(default_factory=dict)
    work: Work = field(default_factory=Work)  # the chunk's, in case that is never saved

    @property
    def missing(self) -> np.ndarray:
        return np.isnan(self.values if self.values.ndim == 1 else self.values[:, 0])

    def first(self, rows: int) -> "Scores":
        part = Scores(self.values[:rows], self.text_hash[:rows], work=self.work)
        add_speed(part.speed, self.speed, (~part.missing).sum() / max(1, (~self.missing).sum()))
        return part


def add_speed(total: Speed, speed: Speed, share: float = 1.0) -> None:
    for setup, (pages, seconds) in speed.items():
        before = total.get(setup, (0, 0))
        total[setup] = (before[0] + share * pages, before[1] + share * seconds)


class SavedScores(ChunkFiles):
    """One classifier's, under the settings that decide a score or its place."""

    def __init__(self, folder: Folder, fingerprint: str, settings: dict[str, Any]) -> None:
        decisive = [settings[name] for name in ("precision", "text_column", "chunk_size")]
        super().__init__(folder, f"_scores/{digest(fingerprint, *decisive)}")
        self.chunk_size: int = settings["chunk_size"]

    def load(self, key: str, start: int) -> Scores | None:
        if (found := self.read(key, start)) is None:
            return None
        table, notes = found
        values = table["score"].to_numpy()
        values = np.stack(values) if values.dtype == object else values
        work = Work(**notes.get("work", {}))
        return Scores(values, table["text_hash"].to_numpy(), notes["speed"], work)

    def save(self, key: str, start: int, scores: Scores) -> None:
        column = pa.array(scores.values.ravel(), from_pandas=scores.values.ndim == 1)
        if scores.values.ndim == 2:
            column = pa.FixedSizeListArray.from_arrays(column, scores.values.shape[1])
        columns = {"score": column, "text_hash": scores.text_hash}
        self.write(key, start, columns, {"speed": scores.speed, "work": scores.work})

    def count(self, key: str) -> int:
        """Rows in a file's saved chunks. Only the last can be short, so only it is read."""
        starts = self.starts(key)
        last = self.load(key, starts[-1]) if starts else None
        return (len(starts) - 1) * self.chunk_size + len(last.values) if last else 0

    def every(self, key: str) -> Iterator[Scores]:
        return filter(None, (self.load(key, start) for start in self.starts(key)))


def remove_chunks(output: Folder, keys: Collection[str]) -> None:
    fs, root = filesystem(output.url)
    for parent in ("_scores", "_state/chunks"):
        for kind in (
            fs.ls(f"{root}/{parent}", detail=False) if fs.exists(f"{root}/{parent}") else []
        ):
            for key in keys:
                with suppress(FileNotFoundError):
                    fs.rm(f"{kind.rstrip('/')}/{key}", recursive=True)
