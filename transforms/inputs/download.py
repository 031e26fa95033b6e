"""Fetch from a store that may refuse for a while, which is never blamed on the file.

`retried` repeats one request for a minute or two. A crawl's `Download` waits for hours.
"""

import io
import logging
import random
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import tenacity

from edusieve.models.errors import first_line
from edusieve.models.urls import filesystem

log = logging.getLogger(__name__)

T = TypeVar("T")

COMMON_CRAWL = "https://data.commoncrawl.org"
ATTEMPTS = 9
_FEW_ATTEMPTS = 5  # for a URL that may be wrong
# These are seconds.
FIRST_WAIT = 0.5
_LONGEST_WAIT = 60.0
_LONGEST_ASKED_WAIT = 900.0
_TIMEOUT = 120.0
PATIENCE = 24 * 3600.0  # How long a download may go without a byte.
_BLOCK = 32 << 20  # A store that is not plain HTTP is read in ranges of this size.
_WANTS_CREDENTIALS = re.compile(
    r"access ?denied|credential|authenticat|authoriz|accesskey|anonymous|signature", re.IGNORECASE
)
# By name, since each store's client has its own, and importing them all is slow.
_DROPPED = {
    *("ConnectionError", "TimeoutError"),  # Python, requests and botocore
    *("ClientConnectionError", "ClientPayloadError"),  # aiohttp
    *("Timeout", "ProtocolError", "SSLError"),  # requests and urllib3
    *("TransportError", "HTTPClientError", "IncompleteReadError"),  # httpx and botocore
}


class RefusedError(OSError):
    """The server may well answer later, so this fails the bundle, and a cluster tries again."""

    def __init__(self, message: str, is_busy: bool = False, wait: float = 0.0) -> None:
        """`is_busy` if the answer rules out a wrong URL, and `wait` if it asks for so long."""
        super().__init__(message)
        self.is_busy, self.wait = is_busy, wait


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
    """Waits that double with each refusal."""

    refusals = 0  # in a row

    def wait_out(self, refusal: RefusedError) -> None:
        usual = min(_LONGEST_WAIT, FIRST_WAIT * 2.0 ** min(self.refusals, 10))
        seconds = max(usual * random.uniform(0.5, 1), min(refusal.wait, _LONGEST_ASKED_WAIT))
        self.refusals += 1
        log.warning("%s. Waiting %.1f s.", refusal, seconds)
        _watcher.get().report(refusals=1)
        time.sleep(seconds)


# One for all downloads of a process, so that an outage is not met anew with each file.
backoff = _Backoff()


def retried(url: str, request: Callable[[], T]) -> T:
    """Briefly, since most stores' clients have retried by themselves before we see an error."""
    stop = tenacity.stop_after_attempt(ATTEMPTS) | tenacity.stop_after_delay(_TIMEOUT)
    try:
        return _repeat(url, request, stop, _Backoff())
    except RefusedError as refusal:
        raise RefusedError(f"{refusal}, on every try") from refusal


def _repeat(url: str, request: Callable[[], T], stop: Any, waits: _Backoff) -> T:
    def attempt() -> T:
        try:
            return request()
        except Exception as error:
            if cause := _passing(error):
                raise RefusedError(f"Cannot reach {url}: {cause}") from error
            raise

    def wait(state: Any) -> None:
        waits.wait_out(state.outcome.exception())

    refused = tenacity.retry_if_exception_type(RefusedError)
    return tenacity.Retrying(retry=refused, stop=stop, before_sleep=wait, reraise=True)(attempt)


class Download(io.RawIOBase):
    """A file in one request, none of it kept on disk. After a break it goes on where it was."""

    def __init__(self, url: str, *, may_be_wrong: bool = False) -> None:
        """A URL that `may_be_wrong` gets only a few tries, unless its server says it is busy."""
        self._url = url
        self._may_be_wrong = may_be_wrong
        self._watcher = _watcher.get()
        self._position, self._by_range = 0, False
        self._stream: Any = None

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = _repeat(self._url, partial(self._read, len(buffer)), self._gives_up, backoff)
        backoff.refusals = 0
        buffer[: len(data)] = data
        self._position += len(data)
        self._watcher.report(bytes=len(data))
        return len(data)

    def close(self) -> None:
        self._disconnect()
        super().close()

    def _gives_up(self, state: Any) -> bool:
        if state.seconds_since_start > PATIENCE:
            return True
        if self._may_be_wrong:
            return state.attempt_number >= _FEW_ATTEMPTS and not state.outcome.exception().is_busy
        return not (self._position or self._watcher.waits_to_begin)

    def _disconnect(self) -> None:
        if stream := self._stream:
            self._stream = None
            stream.close()

    def _read(self, size: int) -> bytes:
        try:
            if self._stream is None:
                self._connect()
            return bytes(self._stream.read(size))
        except Exception:
            self._disconnect()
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
    # Only Common Crawl is known to say "busy" with a 403.
    may_be_private = status == 403 and not url.startswith(COMMON_CRAWL)
    if challenge or (may_be_private and _WANTS_CREDENTIALS.search(response.text[:4000])):
        return PermissionError(f"{said}, and wants credentials")
    if status in (403, 408, 429) or status >= 500 or by_range:
        asked = response.headers.get("Retry-After", "")
        wait = float(asked) if asked.isdecimal() else 0
        return RefusedError(f"Cannot reach {url}: {said}", not may_be_private, wait)
    return FileNotFoundError(said) if status in (404, 410) else OSError(said)


def _passing(error: BaseException | None) -> str | None:
    """What went wrong, if it may pass. Clients wrap their errors, some as a missing file."""
    while error is not None and not isinstance(error, RefusedError):
        if status := _status(error):
            may_pass = status in (408, 429) or status >= 500
            return f"the server answered {status}" if may_pass else None
        if _DROPPED & {kind.__name__ for kind in type(error).__mro__}:
            return f"the connection failed ({first_line(error)})"
        error = error.__cause__
    return None


def _status(error: BaseException) -> int | None:
    response = getattr(error, "response", None)
    if isinstance(response, dict):  # botocore
        return response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    places = ((response, "status_code"), (error, "status"), (error, "code"))
    found = (getattr(holder, name, None) for holder, name in places)
    return next((code for code in found if isinstance(code, int) and code >= 400), None)


def _show_hub_waits(record: logging.LogRecord) -> bool:
    """The hub's client waits out a rate limit, for minutes, and says so only in its own log."""
    if record.getMessage().startswith("Rate limited"):
        log.warning("Hugging Face: %s HF_TOKEN raises the limit.", record.getMessage())
        return False
    return logging.getLogger("huggingface_hub").isEnabledFor(record.levelno)


_hub_log = logging.getLogger("huggingface_hub.utils._http")
_hub_log.setLevel(logging.DEBUG)
_hub_log.addFilter(_show_hub_waits)
