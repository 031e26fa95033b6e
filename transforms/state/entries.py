"""What an output knows about one version of one input file."""

import base64
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Self

import numpy as np

from edusieve.transforms.inputs.formats import InputFile
from edusieve.transforms.inputs.storage import digest

SKETCH_SIZE = 64
PROCESSED = "process"  # the phase after which a file has been through all stages

# A file's part of a top share: for each group, the rank and the tie-break of its last page taken.
Quota = dict[str, tuple[float, int]]


class Status(StrEnum):
    TAKEN = "taken"  # A run took it up, and has not yet decided which file it is.
    ACCEPTED = "accepted"  # Its rows belong in the shards.
    COPY = "copy"  # It has the same pages as an accepted file.
    OVERRULED = "overruled"  # It is still an input, but the user chose another file's rows.
    # These two are remembered only for their saved scores.
    DROPPED = "dropped"
    REPLACED = "replaced"


LIVE = (Status.TAKEN, Status.ACCEPTED, Status.COPY, Status.OVERRULED)
# The reason under which all pages of such a file are counted.
DROPPED_AS = {Status.COPY: "duplicate_file", Status.OVERRULED: "replaced_file"}


@dataclass(frozen=True)
class Sketch:
    """Enough of a file's page hashes to find the files that share pages with it."""

    pages: int = 0
    total: int = 0  # the hashes' sum, which is equal for the same pages in any order
    packed: str = ""  # the smallest hashes in base64, which takes a quarter of a tuple's memory

    @property
    def smallest(self) -> np.ndarray:
        return np.frombuffer(base64.b64decode(self.packed), "<u8")

    @classmethod
    def of(cls, hashes: np.ndarray) -> Self:
        hashes = hashes[hashes != 0]
        return cls(len(hashes), int(hashes.sum()), pack(hashes))

    @classmethod
    def merged(cls, parts: Iterable[Self]) -> Self:
        parts = [cls(), *parts]
        smallest = pack(np.concatenate([part.smallest for part in parts]))
        total = sum(part.total for part in parts) % 2**64
        return cls(sum(part.pages for part in parts), total, smallest)


def pack(hashes: np.ndarray) -> str:
    return base64.b64encode(np.unique(hashes)[:SKETCH_SIZE].astype("<u8").tobytes()).decode()


@dataclass(frozen=True)
class Entry:
    id: str
    key: str  # names the folders of its chunks, which a trial shares with the whole file
    file: InputFile
    limit: int | None = None  # set if a trial stops short of the file's end
    status: Status = Status.TAKEN
    listed: bool = False  # in the latest run's input
    error: str | None = None  # why that run could not finish it
    done: dict[str, str] = field(default_factory=dict)  # by phase, what its result was made from
    # From reading it:
    rows: int = 0
    columns: str = ""  # its schema, encoded
    folders: tuple[str, ...] = ()  # of its dumps
    repaired: int = 0  # characters replaced by U+FFFD
    first_page: int = 0  # that page's hash
    task_starts: tuple[int, ...] = ()  # the rows at which a worker can cheaply begin
    sketch: Sketch | None = None
    kept_only: bool = False  # The sketch was rebuilt from the shards, so it lacks dropped pages.
    with_score: int = 0  # how many of its pages have scores
    # From deciding which file it is:
    shards: dict[str, str] = field(default_factory=dict)  # by dump folder
    stale: tuple[str, ...] = ()  # other shards of the files that it replaces
    original: str | None = None  # the id of the entry whose rows stand for it
    conflict: bool = False
    displaced: bool = False  # Another file has since been added under its path.
    withdrawn: str | None = None  # by the output that it came from: "open", or "kept" anyway
    # From comparing its pages with all others:
    quota: Quota | None = None
    verdicts: str = ""  # names the tables that say which of its pages are duplicates
    shard_verdicts: str = ""  # the verdicts of the rows in its shards, until it has a receipt
    benchmarks: str = ""  # a digest of those whose items its shards must lack

    @property
    def url(self) -> str:
        return self.file.url

    @property
    def workable(self) -> bool:
        """Whether this run can read it."""
        return self.listed and not self.error

    @property
    def shards_made_from(self) -> str:
        """A digest of all that decides which rows its shards must hold."""
        reason = DROPPED_AS.get(self.status)
        benchmarks = [self.benchmarks] if self.benchmarks else []
        return digest(self.file.stamp, self.rows, self.verdicts, self.quota, reason, *benchmarks)

    def to_json(self) -> dict[str, Any]:
        """Without the fields that have their defaults."""
        return {name: value for name, value in vars(self).items() if value != _BLANK[name]}

    @classmethod
    def from_json(cls, row: dict[str, Any]) -> Self:
        typed: dict[str, Any] = {
            "file": InputFile(**row["file"]),
            "status": Status(row.get("status", Status.TAKEN)),
            "sketch": Sketch(**row["sketch"]) if row.get("sketch") else None,
        }
        return cls(**row | typed)


_BLANK = vars(Entry("", "", InputFile("", -1, "")))
