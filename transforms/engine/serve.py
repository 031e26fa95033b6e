"""A worker process: it runs the calls that come in on stdin, and ends when that closes."""

import logging
import logging.handlers
import os
import pickle
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from edusieve.transforms.engine import pool
from edusieve.transforms.engine.pool import Seat


class _Replies:
    def __init__(self) -> None:
        self._stream = os.fdopen(os.dup(1), "wb")
        self._lock = threading.Lock()
        os.dup2(2, 1)  # What a library prints must not fall among the replies.

    def send(self, number: int, value: Any) -> None:
        data = pickle.dumps((number, value))
        with self._lock, suppress(BrokenPipeError):
            self._stream.write(data)
            self._stream.flush()

    def put_nowait(self, record: logging.LogRecord) -> None:
        self.send(-1, record)


def _run(number: int, call: bytes, replies: _Replies) -> None:
    try:
        replies.send(number, pickle.loads(call)())
    except BaseException as error:  # Rust's panics are no Exception, and silence would hang.
        replies.send(number, _portable(error))


def _portable(error: BaseException) -> BaseException:
    """Not every library's exception survives pickling."""
    logging.getLogger("worker").info("%s", traceback.format_exc())
    with suppress(Exception):
        if isinstance(error, Exception) and str(pickle.loads(pickle.dumps(error))) == str(error):
            return error
    return RuntimeError(f"{type(error).__name__}: {error}")


def serve(depth: int, helpers: int) -> None:
    replies = _Replies()
    calls = os.fdopen(os.dup(0), "rb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # A stage that asks for input must not get those.
    threads = ThreadPoolExecutor(depth)
    handler = logging.handlers.QueueHandler(replies)  # type: ignore[arg-type]
    logging.basicConfig(level=logging.INFO, format="%(message)s", handlers=[handler])
    logging.captureWarnings(True)
    with pool.using(pool.Pool([Seat()] * helpers)), suppress(EOFError, pickle.UnpicklingError):
        while True:
            number, call = pickle.load(calls)
            threads.submit(_run, number, call, replies)
    os._exit(0)  # The launcher is gone, so the calls in hand are not waited for.


if __name__ == "__main__":
    serve(*map(int, sys.argv[1:]))
