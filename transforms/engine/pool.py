"""This machine's worker processes, and a pool that hands each call to whichever is free."""

import logging
import os
import pickle
import signal
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from queue import SimpleQueue
from typing import Any, NamedTuple, TypeVar

from edusieve.models.errors import EdusieveError

_SERVE = "edusieve.transforms.engine.serve"
T = TypeVar("T")
R = TypeVar("R")


@dataclass(frozen=True)
class Seat:
    """One process's share of the machine."""

    cores: int = 1
    gpu: str | None = None  # as CUDA_VISIBLE_DEVICES names it
    helpers: int = 0  # processes of its own, for the prefilter

    @property
    def depth(self) -> int:
        """Calls in hand at once. A GPU scores one chunk while the next is read."""
        return 1 if self.gpu is None else 2


class Reply(NamedTuple):
    worker: "Worker"
    number: int
    value: Any  # a result, an exception or a log record


class Worker:
    """Puts all that its process sends in `replies`, and an error if the process ends."""

    def __init__(self, seat: Seat, replies: SimpleQueue[Reply]) -> None:
        self._seat, self._replies = seat, replies
        variables = dict.fromkeys(["OMP_NUM_THREADS", "RAYON_NUM_THREADS"], str(seat.cores))
        variables["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
        if seat.gpu is not None:
            variables["CUDA_VISIBLE_DEVICES"] = seat.gpu
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", _SERVE, str(seat.depth), str(seat.helpers)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | variables,
            # Ctrl-C is for the launcher, which then ends them. A new session would escape `nice`.
            process_group=0,
        )
        threading.Thread(target=self._listen, daemon=True).start()

    def send(self, number: int, call: bytes) -> None:
        assert self._process.stdin
        with suppress(BrokenPipeError):  # `_listen` reports its death.
            pickle.dump((number, call), self._process.stdin)
            self._process.stdin.flush()

    def stop(self) -> None:
        """Any call may be cut short, since every file appears whole or not at all."""
        assert self._process.stdin
        self._process.kill()
        self._process.wait()
        with suppress(BrokenPipeError):
            self._process.stdin.close()

    def _listen(self) -> None:
        assert self._process.stdout
        try:
            with self._process.stdout as stream:
                while True:
                    self._replies.put(Reply(self, *pickle.load(stream)))
        except (EOFError, pickle.UnpicklingError):
            self._replies.put(Reply(self, -1, self._death()))
        except Exception as error:
            self._replies.put(Reply(self, -1, error))

    def _death(self) -> EdusieveError:
        status = self._process.wait()
        name = "A worker" if self._seat.gpu is None else f"The worker on GPU {self._seat.gpu}"
        cause, advice = f"ended with status {status}", ""
        if status < 0:
            cause = f"was ended by signal {-status} ({signal.strsignal(-status)})"
        if status == -signal.SIGKILL:
            advice = " If memory ran out, pass fewer --workers."
        return EdusieveError(
            f"{name} {cause}. Finished work is saved: run the same command again.{advice}"
        )


def show(record: logging.LogRecord, shown: set[str]) -> None:
    """Log a worker's line here. Every worker says what it loaded, and once is enough."""
    if record.levelno > logging.INFO or record.getMessage() not in shown:
        shown.add(record.getMessage())
        logging.getLogger(record.name).handle(record)


class Pool:
    """Processes start when they are first needed. With no seats, calls run in this process."""

    def __init__(self, seats: Sequence[Seat] = ()) -> None:
        self.seats = seats
        self._workers: list[Worker] = []
        self._replies: SimpleQueue[Reply] = SimpleQueue()
        self._shown: set[str] = set()
        self._turn = threading.Lock()

    def map(self, function: Callable[[T], R], items: Sequence[T]) -> list[R]:
        """The results in order. The first error, or a worker's death, stops all workers."""
        if not self.seats:
            return [function(item) for item in items]
        with self._turn:
            try:
                return self._map(function, items)
            except BaseException:
                self.close()
                raise

    def close(self) -> None:
        while self._workers:
            self._workers.pop().stop()
        self._replies = SimpleQueue()

    def _map(self, function: Callable[[T], R], items: Sequence[T]) -> list[R]:
        for seat in self.seats[len(self._workers) : len(items)]:
            self._workers.append(Worker(seat, self._replies))
        free = deque(self._workers * self.seats[0].depth)
        waiting = deque(enumerate(items))
        results: dict[int, Any] = {}
        while len(results) < len(items):
            while free and waiting:
                number, item = waiting.popleft()
                free.popleft().send(number, pickle.dumps(partial(function, item)))
            worker, number, value = self._replies.get()
            if isinstance(value, BaseException):
                raise value
            if isinstance(value, logging.LogRecord):
                show(value, self._shown)
            else:
                results[number] = value
                free.append(worker)
        return [results[number] for number in range(len(items))]


_current = {"cores": Pool(), "models": Pool()}


def for_cores() -> Pool:
    """For work that Python's lock would hold to one core. It has no seats on a cluster."""
    return _current["cores"]


def for_models() -> Pool:
    return _current["models"]


@contextmanager
def using(cores: Pool, models: Pool | None = None) -> Iterator[None]:
    """The local runner's steps run in the launcher, and find its pools here."""
    before = dict(_current)
    _current.update(cores=cores, models=models or Pool())
    try:
        yield
    finally:
        for one in _current.values():
            one.close()
        _current.update(before)
