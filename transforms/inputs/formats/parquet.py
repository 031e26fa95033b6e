"""Parquet, streamed so that a huge row group never sits in memory."""

import os
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import accumulate, groupby
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from edusieve.transforms.inputs import remote, schemas, storage
from edusieve.transforms.inputs.datatypes import notes
from edusieve.transforms.inputs.formats import arrow, base, implied
from edusieve.transforms.inputs.formats.base import InputFile, Layout, Wanted, open_file

# pandas adds the codec to the name. Hive and Athena give no ending at all.
ENDING = r"(\.(parquet|parq|pq)(\.(gz|gzip|snappy|zstd?|br|brotli|lz4))?|\.c\d{3}|^[^.]+)"
_MAGIC = b"PAR1"


def inspect(file: InputFile, limit: int | None) -> Layout:
    """From the footer. A column is read only where its statistics do not tell enough."""
    with open_file(file) as source:
        reader = _Reader(file, source)
        schema = schemas.plain(reader.file.schema_arrow)
        notes.check_limits(schema)
        *starts, rows = accumulate((group.num_rows for group in reader.groups), initial=0)
        if rows != reader.footer.num_rows:
            raise ValueError("its footer's row counts disagree")
        filled = [index for index, group in enumerate(reader.groups) if group.num_rows]
        taken = [index for index in filled if limit is None or starts[index] < limit]
        leaves = iter(range(reader.footer.num_columns))
        folders = implied.partitions(file)
        schema = pa.schema([_noted(field, reader, leaves, taken) for field in schema])
        schema = implied.add_to_table(pa.Table.from_batches([], schema), folders).schema
        dumps = _dumps(reader, taken, folders) if taken else set()
        return Layout(schema, rows, frozenset(dumps), tuple(starts))


def tables(file: InputFile, wanted: Wanted) -> Iterator[pa.Table]:
    start = wanted.start
    with open_file(file) as source:
        reader = _Reader(file, source)
        leaves = reader.leaves(wanted.columns)
        for index, group in enumerate(reader.groups):
            if start >= group.num_rows:
                start -= group.num_rows
                continue
            for table in reader.tables(index, leaves):
                if start < len(table):
                    yield table.slice(start)
                start = max(0, start - len(table))


class _Reader:
    def __init__(self, file: InputFile, source: Any) -> None:
        self._source = source
        self._is_remote = isinstance(source, remote.RemoteFile)
        stamp = file.stamp if self._is_remote else storage.size_and_stamp(file.url)[1]
        self.footer = _footer(file, stamp or object())
        self.groups = [self.footer.row_group(i) for i in range(self.footer.num_row_groups)]
        self.file = self._open()
        self.paths = [tuple(path) for path in self.file.reader.column_paths]

    def leaves(self, columns: Sequence[str] | None) -> list[int]:
        """The stored columns behind these, of which a nested one has several."""
        if columns is None:
            return list(range(len(self.paths)))
        own = {path[0] for path in self.paths}
        nested = {("metadata", name) for name in implied.UNDER_METADATA if name not in own}
        found = [
            leaf
            for leaf, path in enumerate(self.paths)
            if path[0] in columns or (path[:2] in nested and path[1] in columns)
        ]
        return found or self.leaves([self.paths[0][0]])  # Rows need some column.

    def tables(self, index: int, leaves: list[int]) -> Iterator[pa.Table]:
        """Some stored columns of one row group."""
        group = self.groups[index]
        chunks = {leaf: group.column(leaf) for leaf in leaves}
        if self._is_remote:
            self._fetch(chunks)
        stored = sum(chunk.total_uncompressed_size for chunk in chunks.values())
        size = base.batch_rows(group.num_rows, stored, self._longest(index, chunks))
        for batch in self.file.reader.iter_batches(size, [index], leaves, use_threads=False):
            yield pa.Table.from_batches([batch])

    def _fetch(self, chunks: dict[int, pq.ColumnChunkMetaData]) -> None:
        """Neighbouring columns come in one request. Large ones are left to be streamed."""
        for _, run in groupby(enumerate(chunks), key=lambda item: item[1] - item[0]):
            spans = [_span(chunks[leaf]) for _, leaf in run]
            start, stop = min(spans)[0], max(spans)[1]
            if 0 < stop - start <= remote.BLOCK:
                self._source.hold(start, stop)

    def _longest(self, index: int, chunks: dict[int, pq.ColumnChunkMetaData]) -> int:
        """The most bytes that a row can take. Only the dictionaries tell that, not the footer."""
        harmless = 4 * base.BATCH_BYTES // base.BATCH_ROWS  # even if every row repeats all of it
        strings = [leaf for leaf, chunk in chunks.items() if chunk.physical_type == "BYTE_ARRAY"]
        large = [leaf for leaf in strings if chunks[leaf].total_uncompressed_size > harmless]
        if not large:
            return 0
        # Arrow cannot read delta encodings as a dictionary.
        coded = [leaf for leaf in large if "DELTA" not in str(chunks[leaf].encodings)]
        first = self._open(read_dictionary=coded).reader.iter_batches(1, [index], large, False)
        return sum(map(arrow.longest, next(first).columns))

    def _open(self, **options: Any) -> pq.ParquetFile:
        return pq.ParquetFile(
            self._source,
            metadata=self.footer,
            buffer_size=remote.BLOCK if self._is_remote else 1 << 20,
            pre_buffer=False,
            page_checksum_verification=True,
            # Spark's INT96 spans the years 1 to 9999, and nanoseconds only 1677 to 2262.
            coerce_int96_timestamp_unit="us",
            **options,
        )


@lru_cache(maxsize=16)
def _footer(file: InputFile, version: object) -> pq.FileMetaData:
    """It is kept while the `version` stays. Arrow would fetch 64 kB, and explain no fault."""
    with open_file(file) as source:
        size = source.seek(0, os.SEEK_END)
        source.seek(max(0, size - 8))
        end = source.read(8)
        length = int.from_bytes(end[:4], "little")
        if end[4:] != _MAGIC or length > size - 12:
            hint = "is cut short" if "." in file.name else "needs its format's ending in its name"
            raise ValueError(f"it does not end as Parquet does, so it is something else or {hint}")
        source.seek(size - 8 - length)
        return pq.read_metadata(pa.BufferReader(_MAGIC + source.read(length) + end))


def _span(chunk: pq.ColumnChunkMetaData) -> tuple[int, int]:
    # Some writers put 0 for a dictionary that is not there.
    start = min(chunk.data_page_offset, chunk.dictionary_page_offset or chunk.data_page_offset)
    return start, start + chunk.total_compressed_size


def _noted(field: pa.Field, reader: _Reader, leaves: Iterator[int], groups: list[int]) -> pa.Field:
    """The field with notes on its values. `leaves` numbers the stored columns, depth first."""
    if children := notes.children(field.type):
        inner = [_noted(child, reader, leaves, groups) for child in children]
        return field.with_type(notes.with_children(field.type, inner))
    if isinstance(field.type, pa.BaseExtensionType):
        _noted(field.with_type(field.type.storage_type), reader, leaves, [])
        return field
    leaf = next(leaves)
    found = [one for index in groups for one in _leaf_notes(field.type, reader, index, leaf)]
    if all(notes.BLANK in one for one in found):
        return notes.noted(field.name, field.type, [notes.BLANK])
    return notes.noted(field.name, field.type, notes.of(field).union(*found) - {notes.BLANK})


def _leaf_notes(kind: pa.DataType, reader: _Reader, index: int, leaf: int) -> Iterator[set[str]]:
    chunk = reader.groups[index].column(leaf)
    stats = chunk.statistics
    if stats is not None and stats.null_count == chunk.num_values:
        yield {notes.BLANK}
    elif not notes.has_range(kind):
        yield set()
    elif stats is not None and stats.has_min_max and pa.types.is_integer(kind):
        yield notes.of_range(stats.min, stats.max)
    elif stats is not None and stats.has_min_max and chunk.physical_type == "INT64":
        yield notes.of_range(stats.min_raw, stats.max_raw, kind.unit)
    else:
        for table in reader.tables(index, [leaf]):
            [values] = table[0].chunks
            while notes.children(values.type):
                values = notes.child_values(values)[0]
            yield notes.of_values(notes.decoded(values))


def _dumps(reader: _Reader, groups: list[int], folders: dict[str, str | None]) -> set[str | None]:
    places = (reader.paths.index(p) for p in [("dump",), ("metadata", "dump")] if p in reader.paths)
    if (leaf := next(places, None)) is None or reader.leaves(["dump"]) != [leaf]:
        return {None if any(path[0] == "dump" for path in reader.paths) else folders.get("dump")}
    dumps: set[str | None] = set()
    for index in groups:
        stats = reader.groups[index].column(leaf).statistics
        uniform = stats is not None and stats.has_min_max and stats.min == stats.max
        if uniform and stats.null_count == 0 and isinstance(stats.min, str):
            dumps.add(stats.min)
        elif len(dumps) <= base.MAX_DUMPS:
            for table in reader.tables(index, [leaf]):
                dumps |= base.dumps_in(implied.add_to_table(table, folders))
    return dumps
