"""One pass over an input file's pages, and the hashes by which a page is known."""

import hashlib
from collections.abc import Generator, Iterator, Sequence

import numpy as np
import pyarrow as pa

from edusieve.transforms.inputs import formats
from edusieve.transforms.inputs.formats import InputError, InputFile
from edusieve.transforms.inputs.formats.base import dump_column

Texts = list[str | None]


def text_hashes(texts: Sequence[str | None]) -> np.ndarray:
    digests = (hashlib.sha256((text or "").encode()).digest()[:8] for text in texts)
    return np.frombuffer(b"".join(digests), "<u8")


def page_hashes(table: pa.Table, texts: Texts, text_hash: np.ndarray) -> np.ndarray:
    """A page is its text with its `id` and `dump`. One with no text is 0."""
    ids = table["id"].to_pylist() if "id" in table.column_names else [None] * len(texts)
    pages = zip(text_hash.tolist(), ids, dump_column(table).to_pylist(), strict=True)
    hashes = text_hashes([f"{text} {id}\0{dump}" for text, id, dump in pages])
    return hashes * np.array([text is not None for text in texts], np.uint64)


def changed(file: InputFile) -> InputError:
    return InputError(
        f"{file.url} changed while it was being read. Run the same command again once it is whole."
    )


def lost(file: InputFile) -> InputError:
    return InputError(f"What was saved about {file.url} went missing. Run the command again.")


class Slicer:
    """Hands out the rows of a stream of tables, wherever those begin and end."""

    def __init__(self, tables: Iterator[pa.Table]) -> None:
        self._tables = tables
        self._rest = pa.table({})

    def take(self, rows: int) -> Iterator[pa.Table]:
        """The next so many rows, or fewer where the stream ends."""
        while rows > 0:
            if len(self._rest):
                part, self._rest = self._rest[:rows], self._rest[rows:]
                rows -= len(part)
                yield part
            elif (more := next(self._tables, None)) is not None:
                self._rest = more
            else:
                return


class PageReader:
    """Opens the file at the first range asked for. Later ranges must lie further on.

    `stop` is the last row that any will reach, or None if the file's length is not known.
    """

    def __init__(
        self, file: InputFile, stop: int | None, columns: Sequence[str] | None, types: pa.Schema
    ) -> None:
        self._file, self._stop, self._columns, self._types = file, stop, columns, types
        self._tables: Generator[pa.Table] | None = None

    def close(self) -> None:
        if self._tables:
            self._tables.close()

    def read(self, start: int, stop: int) -> Iterator[pa.Table]:
        if self._tables is None:
            self._tables = formats.read(
                self._file, start=start, stop=self._stop, columns=self._columns, types=self._types
            )
            self._slicer = Slicer(self._tables)
            self._row = start
        self._row += sum(map(len, self._slicer.take(start - self._row)))
        for table in self._slicer.take(stop - start):
            self._row += len(table)
            yield table
        if self._stop is not None and self._row < stop:
            raise changed(self._file)
