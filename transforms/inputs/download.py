"""Read a file of a crawl in one request, from a server that may refuse for hours."""

import io
import logging
import random
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import count
from typing import Any

from edusieve.models.urls import filesystem
from edusieve.transforms.inputs import retries

log = logging.getLogger(__name__)

COMMON_CRAWL = "https://data.commoncrawl.org"
PATIENCE = 24 * 3600.0  # seconds without a byte
_LONGEST_WAIT, _LONGEST_ASKED_WAIT, _TIMEOUT = 60.0, 900.0, 120.0
_FEW_TRIES = 5
_BLOCK = 32 << 20  # A store that is not plain HTTP is read in ranges of this size.
_WANTS_CREDENTIALS = re.compile(
    r"access ?denied|credential|authenticat|authoriz|accesskey|anonymous|signature", re.IGNORECASE
)


class RefusedError(retries.UnreachableError):
    """The server may well answer later."""

    def __init__(self, message: str, status: int | None = None, wait: float = 0.0) -> None:
        super().__init__(message)
        self.status, self.wait = status, wait


@dataclass(frozen=True)
class Watcher:
    """Is told the `bytes` and the `refusals` of a download, and says how it begins."""

    report: Callable[..., None] = lambda **amounts: None
    waits_to_begin: bool = True  # If not, a first refusal raises, so that other files can go on.


_watcher = ContextVar("watcher", default=Watcher())  # noqa: B039


@contextmanager
def watched(watcher: Watcher) -> Iterator[None]:
    token = _watcher.set(watcher)
    try:
        yield
    finally:
        _watcher.reset(token)


class _Backoff:
    """One for all files of a process, so that an outage is not met anew with each file."""

    refusals = 0  # in a row

    def wait_out(self, refusal: RefusedError) -> None:
        usual = min(_LONGEST_WAIT, retries.FIRST_WAIT * 2.0 ** min(self.refusals - 1, 10))
        seconds = max(usual * random.uniform(0.5, 1), min(refusal.wait, _LONGEST_ASKED_WAIT))
        self.refusals += 1
        log.warning("%s. Waiting %.1f s.", refusal, seconds)
        _watcher.get().report(refusals=1)
        time.sleep(seconds)


backoff = _Backoff()


class Download(io.RawIOBase):
    """Nothing is kept on disk. After a break it goes on from the byte that it had reached."""

    def __init__(self, url: str, *, may_be_wrong: bool = False) -> None:
        """A URL that `may_be_wrong` gets only a few tries, unless its server says it is busy."""
        self._url, self._may_be_wrong, self._watcher = url, may_be_wrong, _watcher.get()
        self._position, self._by_range = 0, False
        self._stream: Any = None

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        deadline = time.monotonic() + PATIENCE
        for tries in count(1):
            try:
                data = self._read(len(buffer))
                break
            except RefusedError as refusal:
                self._disconnect()
                if time.monotonic() > deadline or not self._may_wait(refusal, tries):
                    raise
                backoff.wait_out(refusal)
        backoff.refusals, buffer[: len(data)] = 0, data
        self._position += len(data)
        self._watcher.report(bytes=len(data))
        return len(data)

    def close(self) -> None:
        self._disconnect()
        super().close()

    def _may_wait(self, refusal: RefusedError, tries: int) -> bool:
        if self._may_be_wrong:  # Only Common Crawl says "busy" with a 403.
            is_forbidden = refusal.status == 403 and not self._url.startswith(COMMON_CRAWL)
            return tries < _FEW_TRIES or not (refusal.status is None or is_forbidden)
        return self._position > 0 or self._watcher.waits_to_begin

    def _disconnect(self) -> None:
        if stream := self._stream:
            self._stream = None
            stream.close()

    def _read(self, size: int) -> bytes:
        try:
            if self._stream is None:
                self._connect()
            return bytes(self._stream.read(size))
        except Exception as error:  # Each store has its own exceptions.
            if cause := retries.passing(error):
                raise RefusedError(f"{self._url}: {cause}") from error
            raise

    def _connect(self) -> None:
        if not self._url.startswith(("http://", "https://")):
            fs, path = filesystem(self._url)
            self._stream = fs.open(path, "rb", block_size=_BLOCK)
            self._stream.seek(self._position)
            return
        import requests  # Most runs fetch nothing, and need not wait for this.

        # An overloaded Common Crawl refuses ranges most, so every other try starts from the top.
        self._by_range = bool(self._position) and not self._by_range
        headers = {"Range": f"bytes={self._position}-"} if self._by_range else {}
        headers |= {"User-Agent": "edusieve", "Accept-Encoding": "identity"}
        response = requests.get(self._url, headers=headers, stream=True, timeout=_TIMEOUT)
        self._stream, status = response.raw, response.status_code
        if status not in (200, 206):
            raise _failure(self._url, response, self._by_range)
        to_skip = self._position if status == 200 else 0
        while to_skip:
            if not (skipped := self._stream.read(min(to_skip, 1 << 20))):
                raise ValueError("it has become shorter")
            to_skip -= len(skipped)


def _failure(url: str, response: Any, by_range: bool) -> OSError:
    status, said = response.status_code, f"the server answered {response.status_code}"
    challenge = "WWW-Authenticate" in response.headers or status == 401
    may_be_private = status == 403 and not url.startswith(COMMON_CRAWL)
    if challenge or (may_be_private and _WANTS_CREDENTIALS.search(response.text[:4000])):
        return PermissionError(f"{said}, and wants credentials")
    if status in (403, 408, 429) or status >= 500 or by_range:
        asked = response.headers.get("Retry-After", "")
        return RefusedError(f"{url}: {said}", status, float(asked) if asked.isdecimal() else 0)
    return FileNotFoundError(said) if status in (404, 410) else OSError(said)
