"""Write one input file's shards: finished in a scratch folder, then committed whole."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from edusieve.models.urls import filesystem
from edusieve.transforms.inputs import formats, schemas, storage
from edusieve.transforms.inputs.formats import InputError, InputFile
from edusieve.transforms.state import upgrade
from edusieve.transforms.state.output import Output
from edusieve.transforms.state.receipts import Shard

Schemas = dict[str, pa.Schema]  # for each folder of shards
ROW_GROUP = 1000
# All of a file's shards together hold back about this much, so huge pages make small groups.
_BUFFER_BYTES = 64 << 20


class ShardWriter:
    def __init__(self, output: Output, schemas: Schemas, scratch: Path, stack: ExitStack) -> None:
        self._output, self.schemas, self._scratch, self._stack = output, schemas, scratch, stack
        self._writers: dict[str, pq.ParquetWriter] = {}
        self._held: defaultdict[str, list[pa.Table]] = defaultdict(list)
        self._held_rows: Counter[str] = Counter()
        self._held_bytes: Counter[str] = Counter()

    def add(self, name: str, rows: pa.Table) -> None:
        self._held[name].append(rows)
        self._held_rows[name] += len(rows)
        self._held_bytes[name] += rows.nbytes
        if self._held_rows[name] >= ROW_GROUP:
            self._flush(name, whole_groups=True)
        if self._held_bytes.total() >= _BUFFER_BYTES:
            self._flush(self._held_bytes.most_common(1)[0][0])

    def commit(self) -> tuple[Shard, ...]:
        """Rows are counted from what was really written. An equal shard is left untouched."""
        for name in list(self._held):
            self._flush(name)
        self._stack.close()
        shards = []
        for name in sorted(self._writers):
            path = self._path(name)
            rows = pq.read_metadata(path).num_rows
            shards.append(Shard(name, rows, path.stat().st_size, checksum(str(path))))
            if not is_sound(self._output, shards[-1]):
                self._output.commit(path, name)
        return tuple(shards)

    def _flush(self, name: str, *, whole_groups: bool = False) -> None:
        table = pa.concat_tables(self._held.pop(name)).combine_chunks()
        del self._held_rows[name], self._held_bytes[name]
        if name not in self._writers:
            self._writers[name] = self._stack.enter_context(self._open(name))
        rows = len(table) - (len(table) % ROW_GROUP if whole_groups else 0)
        self._writers[name].write_table(table.slice(0, rows), ROW_GROUP)
        if rows < len(table):
            self.add(name, table.take(list(range(rows, len(table)))))

    def _open(self, name: str) -> pq.ParquetWriter:
        schema = self.schemas[name.partition("/")[0]]
        return pq.ParquetWriter(
            self._path(name), schema, compression="zstd", write_page_checksum=True
        )

    def _path(self, name: str) -> Path:
        return self._scratch / storage.digest(name)


def is_sound(output: Output, shard: Shard, widened: pa.Schema | None = None) -> bool:
    """Whether it is as its receipt says, or else has all its rows in the `widened` columns."""
    url = output / shard.path
    fs, path = filesystem(url)
    if not fs.exists(path):
        return False
    size = fs.size(path)
    if size == shard.bytes and shard.sha256 and checksum(url) == shard.sha256:
        return True
    unsigned = size == shard.bytes and not shard.sha256  # The oldest receipts have no checksum.
    if not (unsigned or widened):
        return False
    try:  # Reading checks parquet's own checksums.
        file = InputFile(url, size, "")
        if not unsigned and widened and formats.inspect(file).schema.names != widened.names:
            return False
        return sum(map(len, formats.read(file))) == shard.rows
    except InputError:
        return False


def read_shard(output: Output, shard: Shard, schema: pa.Schema) -> Iterator[pa.Table]:
    """A sound shard's rows, in the columns of `schema`."""
    size = output.sizes(shard.path)[shard.path]
    for table in formats.read(InputFile(output / shard.path, size, "")):
        yield schemas.conform(upgrade.shard_rows(table, shard, size), list(schema))


def checksum(url: str) -> str:
    fs, path = filesystem(url)
    with fs.open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def shard_writer(output: Output, schemas: Schemas) -> Iterator[ShardWriter]:
    with output.scratch() as scratch, ExitStack() as stack:
        yield ShardWriter(output, schemas, scratch, stack)
