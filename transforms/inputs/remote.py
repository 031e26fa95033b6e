"""Remote files, of which only the bytes that are asked for are fetched."""

import os
import tempfile
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

from fsspec.spec import AbstractBufferedFile

from edusieve.models.urls import filesystem
from edusieve.transforms.inputs.download import retried

BLOCK = 8 << 20
_FIRST_BLOCK = 64 << 10


class _Blocks:
    """The ranges fetched last, by version of a file."""

    def __init__(self, room: int) -> None:
        self._room = room
        self._lock = threading.Lock()
        self._held: deque[tuple[object, int, bytes]] = deque(maxlen=256)

    def find(self, version: object, start: int, stop: int) -> tuple[int, bytes] | None:
        with self._lock:
            for of, first, block in reversed(self._held):
                if first <= start and stop <= first + len(block) and of == version:
                    return first, block
        return None

    def add(self, version: object, start: int, block: bytes) -> None:
        with self._lock:
            self._held.append((version, start, block))
            while len(self._held) > 1 and sum(len(one) for *_, one in self._held) > self._room:
                self._held.popleft()


# Shared, since neighbouring chunks of a file lie in the same row group.
_recent = _Blocks(64 << 20)
# By URL and stamp, the start of a file on the local disk, and the lock that its readers share.
_copies: dict[object, tuple[IO[bytes], threading.Lock]] = {}


@contextmanager
def copied(url: str, stamp: str) -> Iterator[None]:
    """Meanwhile, the file is copied to disk as far as it is read, and read again from there."""
    with tempfile.TemporaryFile() as disk:
        lock = threading.Lock()
        copy = (disk, lock)
        is_first = _copies.setdefault((url, stamp), copy) is copy
        try:
            yield
        finally:
            if is_first:
                with lock:
                    del _copies[url, stamp]
                    disk.close()


class RemoteFile(AbstractBufferedFile):
    """A seekable file. A `sequential` one reads ahead, a little at first and then more."""

    def __init__(self, url: str, size: int, stamp: str, *, sequential: bool = False) -> None:
        super().__init__(None, url, size=size, cache_type="none")
        self._version = (url, stamp or object())
        self._ahead = _FIRST_BLOCK if sequential else 0
        self._start, self._block = 0, b""
        self._handle: Any = None

    def hold(self, start: int, stop: int) -> tuple[int, bytes]:
        """Fetch a range in one request, and keep it for the reads that follow."""
        stop = min(stop, self.size)
        if held := _recent.find(self._version, start, stop):
            return held
        block = retried(self.path, lambda: self._request(start, stop))
        if len(block) == self.size:  # Some servers ignore ranges.
            start = 0
        elif len(block) != stop - start:
            raise ValueError("its size is no longer what was listed")
        _recent.add(self._version, start, block)
        return start, block

    def close(self) -> None:
        self._block = b""
        if self._handle:
            self._handle.close()
        super().close()

    def _fetch_range(self, start: int, stop: int) -> bytes:
        """What fsspec calls for each read."""
        stop = min(stop, self.size)
        if copy := _copies.get(self._version):
            disk, lock = copy
            with lock:
                if not disk.closed:  # Another thread may have just ended the copy.
                    while (length := disk.seek(0, os.SEEK_END)) < stop:
                        disk.write(self._from_blocks(length, min(stop, length + BLOCK)))
                    disk.seek(start)
                    return disk.read(stop - start)
        return self._from_blocks(start, stop)

    def _from_blocks(self, at: int, stop: int) -> bytes:
        parts = []
        while at < stop:
            if not self._start <= at < self._start + len(self._block):
                held = _recent.find(self._version, at, at + 1)
                self._start, self._block = held or self.hold(at, max(stop, at + self._ahead))
                self._ahead = min(2 * self._ahead, BLOCK)
            parts.append(self._block[at - self._start : stop - self._start])
            at += len(parts[-1])
        return b"".join(parts)

    def _request(self, start: int, stop: int) -> bytes:
        if not self._handle:
            self.fs, path = filesystem(self.path)  # An archive's files close when it is let go.
            if self.fs.async_impl:  # Opening a file would cost these stores one more request.
                return self.fs.cat_file(path, start=start, end=stop)
            self._handle = self.fs.open(path, "rb", cache_type="none")
        # Kept open, as a file in an archive seeks by reading, but not after an error.
        handle, self._handle = self._handle, None
        handle.seek(start)
        block = handle.read(stop - start)
        self._handle = handle
        return block
