"""A shuffle through files, because the local runner would hold Beam's in memory."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from edusieve.models.urls import filesystem
from edusieve.transforms.inputs.storage import Folder


@dataclass(frozen=True)
class Exchange:
    """On each topic a part writes one file, of which each other part reads one range."""

    folder: Folder
    prefix: str
    parts: int

    def send(self, topic: str, sender: int, table: pa.Table, to: ArrayLike) -> None:
        """`to` is taken modulo the number of parts, so it may be a hash."""
        receivers = (np.asarray(to) % self.parts).astype(np.uint16)
        table = table.take(np.argsort(receivers, kind="stable"))
        counts = np.bincount(receivers, minlength=self.parts)
        with self._create(topic, sender) as file:
            offsets = [file.seek(8 * (self.parts + 1))]
            for end, count in zip(np.cumsum(counts), counts, strict=True):
                _write(table.slice(end - count, count), file)
                offsets.append(file.tell())
            file.seek(0)
            file.write(np.array(offsets, "<i8").tobytes())

    def receive(self, topic: str, part: int) -> pa.Table:
        """All that was sent to `part`, in the senders' order."""
        names = [self._name(topic, sender) for sender in range(self.parts)]
        headers = self._read(names, [8 * part] * self.parts, [8 * part + 16] * self.parts)
        starts, ends = np.frombuffer(b"".join(headers), "<i8").reshape(-1, 2).T.tolist()
        tables = [pa.ipc.open_stream(data).read_all() for data in self._read(names, starts, ends)]
        return pa.concat_tables(tables).combine_chunks()

    def keep(self, topic: str, part: int, table: pa.Table) -> None:
        """For a later step of the same part, which may run on another worker."""
        with self._create(topic, part) as file:
            _write(table.combine_chunks(), file)

    def kept(self, topic: str, part: int) -> pa.Table:
        (data,) = self._read([self._name(topic, part)], [0], [None])
        return pa.ipc.open_stream(data).read_all()

    def _name(self, topic: str, part: int) -> str:
        return f"{self.prefix}/{topic}-{part}"

    @contextmanager
    def _create(self, topic: str, part: int) -> Iterator[BinaryIO]:
        with self.folder.scratch() as scratch:
            with open(scratch / "file", "wb") as file:
                yield file
            self.folder.commit(scratch / "file", self._name(topic, part))

    def _read(self, names: list[str], starts: list, ends: list) -> list[bytes]:
        fs, root = filesystem(self.folder.url)
        ranges = fs.cat_ranges([f"{root}/{name}" for name in names], starts, ends)
        for data in ranges:
            if isinstance(data, Exception):
                raise data
        return list(ranges)


def _write(table: pa.Table, file: BinaryIO) -> None:
    with pa.ipc.new_stream(file, table.schema) as writer:
        writer.write_table(table)
