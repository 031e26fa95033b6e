"""One receipt for each input file whose shards are written. The worker that wrote them saves it."""

from dataclasses import dataclass
from typing import Any, Self

import pyarrow as pa

from edusieve.transforms.inputs import schemas
from edusieve.transforms.inputs.storage import digest

KEPT, DROPPED, CONTAMINATED = "data", "dropped", "contaminated"  # the folders of shards
RECEIPTS = "_state/receipts"


@dataclass(frozen=True)
class Shard:
    path: str
    rows: int
    bytes: int
    sha256: str | None = None  # The oldest outputs have none.

    @property
    def folder(self) -> str:
        return self.path.partition("/")[0]


@dataclass(frozen=True)
class Receipt:
    made_from: str  # the entry's `shards_made_from` at the time
    rows: int
    shards: tuple[Shard, ...]
    schema: str  # the `schema_key` of all inputs' columns, which its shards have
    clashes: str = ""  # the schema of its own columns that its shards hold as text for a clash
    verdicts: str = ""  # the entry's at the time
    damaged: bool = False  # A shard failed a check, or was being replaced.
    lists: str = ""  # the checksum of the block lists whose pages its shards lack
    unblocked: bool = False  # They also lack pages that are no longer on those lists.
    thinned: tuple[str, ...] = ()  # the shards that a takedown has cut down or removed

    def shards_in(self, folder: str) -> list[Shard]:
        return [shard for shard in self.shards if shard.folder == folder]

    @property
    def kept(self) -> int:
        return sum(shard.rows for shard in self.shards_in(KEPT))

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> Self:
        """A stored receipt also has `statistics` and other details, which the ledger leaves."""
        own = {name: record[name] for name in cls.__dataclass_fields__ if name in record}
        own["shards"] = tuple(Shard(**shard) for shard in record["shards"])
        return cls(**own)


def receipt_name(entry_id: str) -> str:
    return f"{RECEIPTS}/{entry_id}.json"


def schema_key(schema: pa.Schema) -> str:
    return digest([[field.name, str(field.type)] for field in schema])


def clashes(all_columns: pa.Schema, own_columns: str) -> str:
    """What a receipt records of the columns that are stored as text."""
    found = schemas.clashes(all_columns, schemas.decode(own_columns).names)
    return schemas.encode(found) if len(found) else ""
