"""What a shard can be. A format encodes pages as they are read, and later writes them in order."""

import base64
import gzip
import struct
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.parquet as pq

from edusieve.models.parallel import batched
from edusieve.transforms.exporting.tokenizer import Encoder, Tokenizer
from edusieve.transforms.inputs import schemas
from edusieve.transforms.inputs.datatypes import notes
from edusieve.transforms.inputs.storage import Folder

Encode = Callable[[pa.Table], pa.Table]
_ROW_GROUP_BYTES = 4 << 20  # About a thousand pages, as in FineWeb-Edu.


class Format(ABC):
    endings: tuple[str, ...]  # of a shard's files, of which the first holds the pages
    compressed = True

    def encoder(self, columns: pa.Schema, work: Folder) -> Encode:
        return lambda table: table

    @abstractmethod
    def write(self, tables: Iterator[pa.Table], *paths: Path) -> dict[str, int]:
        """Write a file for each ending, and count its `rows` and any `tokens`."""


class Parquet(Format):
    endings = (".parquet",)

    def write(self, tables: Iterator[pa.Table], *paths: Path) -> dict[str, int]:
        sized = ((table, table.nbytes) for table in tables)
        groups = map(pa.concat_tables, batched(sized, sys.maxsize, _ROW_GROUP_BYTES))
        first = next(groups)
        options = {"compression": "zstd", "write_page_checksum": True}
        with pq.ParquetWriter(paths[0], first.schema, **options) as writer:
            writer.write_table(first)
            for group in groups:
                writer.write_table(group)
        return {"rows": pq.read_metadata(paths[0]).num_rows}


class JsonLines(Format):
    endings = (".jsonl.gz",)

    def encoder(self, columns: pa.Schema, work: Folder) -> Encode:
        fields = list(schemas.bare(map(_for_json, columns)))

        def encode(table: pa.Table) -> pa.Table:
            rows = schemas.conform(table, fields).to_pylist()
            lines = [orjson.dumps(row, _as_text) + b"\n" for row in rows]
            return pa.table({"line": pa.array(lines, pa.binary())})

        return encode

    def write(self, tables: Iterator[pa.Table], *paths: Path) -> dict[str, int]:
        rows = 0
        with paths[0].open("wb") as raw, gzip.GzipFile("", "wb", 4, raw, mtime=0) as file:
            for table in tables:
                file.write(b"".join(table["line"].to_pylist()))
                rows += len(table)
        return {"rows": rows}


def _for_json(field: pa.Field) -> pa.Field:
    """Arrow's JSON reader refuses a map's [key, value] pairs, and rounds a very large number."""
    if field.type == pa.uint64() and notes.LARGE in notes.of(field):
        return field.with_type(pa.string())
    children = list(map(_for_json, notes.children(field.type)))
    if pa.types.is_map(field.type):
        return field.with_type(pa.list_(pa.struct(children)))
    return field.with_type(notes.with_children(field.type, children))


def json_features(kind: pa.DataType) -> dict[str, Any]:
    """For a card. `datasets` would guess from the first lines, where a column may be all null."""
    if pa.types.is_struct(kind):
        return {"struct": [{"name": field.name, **json_features(field.type)} for field in kind]}
    if pa.types.is_map(kind):
        return {"list": json_features(pa.struct(notes.children(kind)))}
    if notes.is_list(kind):
        return {"list": json_features(kind.value_type)}
    if pa.types.is_integer(kind) or pa.types.is_boolean(kind):
        return {"dtype": str(kind)}
    return {"dtype": "float64" if pa.types.is_floating(kind) else "string"}


def _as_text(value: object) -> str:
    """For the values that JSON has no type for."""
    return base64.b64encode(value).decode() if isinstance(value, bytes) else str(value)


@dataclass(frozen=True)
class Tokens(Format):
    """All pages' tokens end to end, and an index of where the pages lie."""

    tokenizer: Tokenizer
    compressed = False
    most_in_two_bytes: ClassVar[int]  # the largest vocabulary for which its reader expects uint16
    wide_type: ClassVar[str]

    @property
    def dtype(self) -> np.dtype:
        return np.dtype("<u2" if self.tokenizer.size <= self.most_in_two_bytes else self.wide_type)

    @abstractmethod
    def write_index(self, lengths: np.ndarray, *paths: Path) -> None: ...

    def encoder(self, columns: pa.Schema, work: Folder) -> Encode:
        encoder = Encoder(self.tokenizer, work)
        return lambda table: pa.table({"tokens": encoder(table[0].to_pylist(), self.dtype)})

    def write(self, tables: Iterator[pa.Table], *paths: Path) -> dict[str, int]:
        found = []
        with paths[0].open("wb") as file:
            for table in tables:
                pages = table["tokens"].combine_chunks()
                file.write(pages.flatten().to_numpy().data)
                found.append(pages.value_lengths().to_numpy())
        lengths = np.concatenate(found, dtype=np.int64)
        self.write_index(lengths, *paths[1:])
        return {"rows": len(lengths), "tokens": int(lengths.sum())}


class Megatron(Tokens):
    endings = (".bin", ".idx")
    most_in_two_bytes = 65_499
    wide_type = "<i4"

    def write_index(self, lengths: np.ndarray, *paths: Path) -> None:
        count = len(lengths)
        width = self.dtype.itemsize
        with paths[0].open("wb") as file:
            type_code = 8 if width == 2 else 4
            file.write(struct.pack("<9sQBQQ", b"MMIDIDX\0\0", 1, type_code, count, count + 1))
            file.write(lengths.astype("<i4").data)
            file.write(((lengths.cumsum() - lengths) * width).astype("<i8").data)
            file.write(np.arange(count + 1, dtype="<i8").data)


class Nanotron(Tokens):
    endings = (".ds", ".ds.index", ".ds.metadata")
    most_in_two_bytes = 65_536
    wide_type = "<u4"

    def write_index(self, lengths: np.ndarray, *paths: Path) -> None:
        paths[0].write_bytes(lengths.cumsum().astype("<u8").tobytes())
        tokens = lengths.sum()
        paths[1].write_text(f"{self.tokenizer.name}|{self.dtype.itemsize}\n{tokens}\n{tokens:,} T")
