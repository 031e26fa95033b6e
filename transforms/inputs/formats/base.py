"""What every format shares: the file, its layout, and ways to open it."""

import io
import lzma
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import Any, NamedTuple, TypeVar

import pyarrow as pa
from isal import igzip

from edusieve.models.errors import EdusieveError
from edusieve.models.parallel import batched
from edusieve.transforms.inputs import download, remote, schemas, storage

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

T = TypeVar("T")

# A batch holds at most this many rows, and fewer when they would pass this many bytes.
BATCH_ROWS = 256
BATCH_BYTES = 16 << 20
MAX_PAGE_BYTES = 256 << 20
MAX_DUMPS = 500

_DICTIONARY, _FRAME = b"\x5d\x2a\x4d\x18", b"\x28\xb5\x2f\xfd"


def _open_zstd(raw: Any) -> Any:
    """A `.warc.zst` may start with a frame that holds its dictionary, perhaps compressed."""
    stream = io.BufferedReader(raw, 1 << 16)
    dictionary = None
    if stream.peek(4).startswith(_DICTIONARY):
        size = int.from_bytes(stream.read(8)[4:], "little")
        data = stream.read(min(size, BATCH_BYTES))
        if data.startswith(_FRAME):
            data = zstd.ZstdDecompressor().decompress(data, BATCH_BYTES)
        dictionary = zstd.ZstdDict(data)
    options: dict[int, int] = {zstd.DecompressionParameter.window_log_max: 31}
    return zstd.open(stream, options=options, zstd_dict=dictionary)


# Each fails on a truncated stream, where others stop short. Arrow's zstd lacks long windows.
_CODECS: dict[str, Callable[[Any], Any]] = {
    "gz|gzip": igzip.open,
    "bz2": partial(pa.input_stream, compression="bz2"),
    "lz4": partial(pa.input_stream, compression="lz4"),
    "xz": lzma.open,
    "zst|zstd": _open_zstd,
}
COMPRESSED = rf"(\.({'|'.join(_CODECS)}))?"
BY_NAME = "by name"  # the stamp of a crawl's file, whose size is not known either
_REPAIRED = b"edusieve repaired"


class InputError(EdusieveError):
    """One input file cannot be used. The others still can."""


class MissingColumnError(InputError):
    pass


@dataclass(frozen=True)
class InputFile:
    url: str
    size: int
    stamp: str  # Empty for a file that was not listed.
    # Its path from the input's folder, which is all that outputs may tell of where it lay.
    below: str = field(default="", compare=False)

    @property
    def name(self) -> str:
        parts = [self.url] if storage.is_local(self.url) else self.url.split("::")
        return next((part for part in parts if "://" in part), parts[-1]).rpartition("/")[2]

    @property
    def is_named(self) -> bool:
        """Whether it is a crawl's file, which never changes and so is known by its path alone."""
        return self.stamp == BY_NAME

    @property
    def crawl(self) -> str | None:
        """The name of the crawl, for a file that is known by its path in one."""
        return self.below.split("/")[1] if self.is_named else None

    @property
    def version(self) -> tuple[str, str]:
        """Equal while it is the same file. A crawl's file is the same on every mirror."""
        return self.below if self.is_named else self.url, self.stamp

    @property
    def relative(self) -> str:
        return self.below or self.name


@dataclass(frozen=True)
class Layout:
    schema: pa.Schema
    rows: int
    dumps: frozenset[str | None]
    # The rows at which reading can start without passing over earlier ones.
    seek_rows: tuple[int, ...] = (0,)
    repaired: int = 0  # Characters replaced by U+FFFD.


@dataclass(frozen=True)
class Wanted:
    """The arguments of `read`. A format must begin at `start`, and may ignore the others."""

    start: int
    stop: int | None
    columns: Sequence[str] | None
    types: pa.Schema

    def rows(self, records: Iterable[T]) -> Iterator[T]:
        return islice(records, self.start, self.stop)


class Row(NamedTuple):
    """One page of a format that is parsed row by row."""

    values: dict[str, Any]
    size: int  # in bytes
    repairs: int = 0  # characters replaced by U+FFFD


def open_file(file: InputFile, *, sequential: bool = False) -> Any:
    if file.is_named:
        return io.BufferedReader(download.Download(file.url), 1 << 20)
    if storage.is_local(file.url):
        return pa.OSFile(file.url)
    size = file.size if file.stamp else storage.info(file.url)["size"]
    return remote.RemoteFile(file.url, size, file.stamp, sequential=sequential)


class _Stepwise(io.RawIOBase):
    """Reads a stream in small steps, so that a glance at a remote file fetches little of it."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            return int(self._stream.readinto(memoryview(buffer)[: 1 << 17]))
        except EOFError:  # A codec's word for a cut, which a parser may take for the file's end.
            raise ValueError("it is cut short") from None


def codec_of(file: InputFile) -> Callable[[Any], Any] | None:
    ending = file.name.rpartition(".")[2].lower()
    return next((codec for names, codec in _CODECS.items() if ending in names.split("|")), None)


@contextmanager
def open_stream(file: InputFile) -> Iterator[io.BufferedReader]:
    """The decompressed bytes."""
    codec = codec_of(file)
    if codec and not (file.size or file.is_named):
        raise ValueError("it is empty, which no compressed file is")
    unpack = codec or nullcontext
    with open_file(file, sequential=True) as raw, unpack(_Stepwise(raw)) as stream:
        yield io.BufferedReader(_Stepwise(stream), 1 << 16)


def as_tables(
    rows: Iterable[Row], as_table: Callable[[list[dict[str, Any]]], pa.Table]
) -> Iterator[pa.Table]:
    """Small tables, each of which notes how many characters in its rows were replaced."""
    for batch in batched(((row, row.size) for row in rows), BATCH_ROWS, BATCH_BYTES):
        table = as_table([row.values for row in batch])
        repairs = sum(row.repairs for row in batch)
        yield table.replace_schema_metadata({_REPAIRED: str(repairs)}) if repairs else table


def batch_rows(rows: int, size: int, longest: int) -> int:
    """How many rows to decode at once, of `rows` that take `size` bytes as they are stored.

    A dictionary stores a page once however often it occurs, so any row may be the `longest`.
    """
    on_average = BATCH_BYTES * rows // max(1, size)
    at_worst = 4 * BATCH_BYTES // max(1, longest)
    return max(1, min(BATCH_ROWS, on_average, at_worst))


def repairs_in(table: pa.Table) -> int:
    return int((table.schema.metadata or {}).get(_REPAIRED, 0))


def dumps_in(table: pa.Table) -> set[str | None]:
    return set(dump_column(table).unique().to_pylist())


def dump_column(table: pa.Table) -> pa.ChunkedArray:
    """Each row's dump as text, and null where there is none."""
    if "dump" not in table.column_names or pa.types.is_nested(table["dump"].type):
        return pa.chunked_array([pa.nulls(len(table), pa.string())])
    return schemas.as_text(table["dump"])
