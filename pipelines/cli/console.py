"""What a command shows: log lines, a progress bar, and errors without a traceback."""

import errno
import functools
import gc
import logging
import os
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from edusieve.models.errors import EdusieveError, JobError
from edusieve.transforms.stages.code_digest import is_users_file

log = logging.getLogger(__name__)

INCOMPLETE, REFUSED, INTERRUPTED = 1, 2, 130
_LOG_EVERY = 30.0
_QUIET = {
    "TRANSFORMERS_VERBOSITY": "error",
    "HF_HUB_VERBOSITY": "error",
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "GRPC_VERBOSITY": "ERROR",
}

Arguments = Sequence[str] | None


def command(run: Callable[[Arguments], int | None]) -> Callable[..., int]:
    """Make `run` a command's `main`, which returns the exit status."""

    @functools.wraps(run)
    def main(argv: Arguments = None) -> int:
        _set_up_logging()
        gc.set_threshold(50_000)  # Beam and torch load sooner with fewer searches for garbage.
        try:
            return run(argv) or 0
        except EdusieveError as error:
            log.error("Error: %s", error)
            return INCOMPLETE if isinstance(error, JobError) else REFUSED
        except OSError as error:
            advice = "Free some space" if error.errno == errno.ENOSPC else "Put that right"
            log.error("Error: %s. %s, then run the same command again.", error, advice)
            return INCOMPLETE
        except KeyboardInterrupt:
            log.error("Stopped. Run the same command again to go on.")
            return INTERRUPTED

    return main


def printable(text: str) -> str:
    """Page text made safe for a terminal, on one line."""
    return " ".join("".join(c if c.isprintable() else " " for c in text).split())


class Meter:
    """Counts work done, and shows it as a bar on a terminal and as log lines elsewhere."""

    def __init__(self, label: str, total: int | None, unit: str, bar: Progress | None) -> None:
        self._label, self._unit, self._bar = label, unit, bar
        self._task = bar.add_task(label, total=total, status="") if bar else None
        self._started = self._logged = time.monotonic()
        self.done, self.total = 0, total

    def advance(self, count: int = 1) -> None:
        self.show(self.done + count)

    def show(self, done: int, note: str = "", *, free: int = 0) -> None:
        """`free` is the part of `done` that an earlier run paid for, which is no sign of speed."""
        self.done = done
        rate = (done - free) / max(time.monotonic() - self._started, 1e-9)
        of_total = f" of {self.total:,}" if self.total else ""
        parts = [f"{done:,}{of_total} {self._unit}", f"{rate:,.1f}/s"]
        if self.total and rate > 0:
            parts.append(f"{timedelta(seconds=round(max(0, self.total - done) / rate))} left")
        self.tell(self._label, done, ", ".join(filter(None, [*parts, note])))

    def tell(self, label: str, done: float, status: str) -> None:
        if self._bar and self._task is not None:
            fields: dict[str, Any] = {"description": label, "total": self.total, "status": status}
            self._bar.update(self._task, completed=done, **fields)
        elif time.monotonic() - self._logged >= _LOG_EVERY:
            self._logged = time.monotonic()
            log.info("%s: %s", label, status)


@contextmanager
def progress(label: str, total: int | None = None, unit: str = "pages") -> Iterator[Meter]:
    if not sys.stderr.isatty():
        yield Meter(label, total, unit, None)
        return
    name, status = (TextColumn(f"{{task.{f}}}") for f in ("description", "fields[status]"))
    terminal = Console(file=sys.stderr)
    with Progress(name, BarColumn(20), status, console=terminal, transient=True) as bar:
        yield Meter(label, total, unit, bar)


class _Lines(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looks up sys.stderr each time, because a progress bar redirects it.
        print(record.getMessage(), file=sys.stderr, flush=True)


def _is_for_the_user(record: logging.LogRecord) -> bool:
    """Our own lines and those of a user's stage are, and the libraries' are not."""
    is_ours = record.name.partition(".")[0] in ("edusieve", "pipelines", "__main__")
    return is_ours or is_users_file(record.pathname)


@contextmanager
def only_our_warnings() -> Iterator[None]:
    """For a program that has not set logging up. Beam would do that, and print tracebacks."""
    root, handler = logging.getLogger(), _Lines()
    handler.addFilter(_is_for_the_user)
    if not root.handlers:
        root.addHandler(handler)
    try:
        yield
    finally:
        root.removeHandler(handler)


def _set_up_logging() -> None:
    for name, value in _QUIET.items():
        os.environ.setdefault(name, value)
    handler = _Lines()
    if not os.environ.get("EDUSIEVE_DEBUG"):
        warnings.simplefilter("ignore")
        handler.addFilter(_is_for_the_user)
    root = logging.getLogger()
    root.handlers = [h for h in root.handlers if not isinstance(h, _Lines)] + [handler]
    root.setLevel(logging.INFO)
