"""A model's output for each text stays on disk, so that a stopped or larger run pays only once."""

import hashlib
import logging
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from itertools import compress
from typing import Any, Protocol

import numpy as np

from edusieve.models.classifiers.encoder import Encoder
from edusieve.models.classifiers.files import cache_folder
from edusieve.models.classifiers.interface import Classifier, Running
from edusieve.models.inference.compute import Compute
from edusieve.models.inference.hardware import Hardware
from edusieve.models.inference.scorer import Scorer

log = logging.getLogger(__name__)


class Texts(Protocol):
    def __len__(self) -> int: ...
    def __iter__(self) -> Iterator[str]: ...


def outputs(
    model: Encoder | Classifier,
    texts: Texts,
    hardware: Hardware,
    show: Callable[[int, int], None] = lambda done, reused: None,
) -> np.ndarray:
    """An embedding or a score for each text. Only texts that the cache lacks reach the model."""
    keys = [text_key(text) for text in texts]
    results = np.empty(0, np.float32)
    missing = np.ones(len(keys), bool)

    def fill(row: int, value: Any) -> None:
        nonlocal results
        if not len(results):
            results = np.empty((len(keys), *np.shape(value)), np.float32)
        results[row] = value

    with closing(Cache(model, hardware)) as cache:
        for row, key in enumerate(keys):
            if (saved := cache.get(key)) is not None:
                fill(row, saved)
                missing[row] = False
        todo = iter(np.flatnonzero(missing).tolist())
        done = reused = int((~missing).sum())
        if missing.any():
            for group in _start(model, hardware).stream(compress(texts, missing)):
                rows = [next(todo) for _ in group]
                cache.put([keys[row] for row in rows], group)
                for row, value in zip(rows, group, strict=True):
                    fill(row, value)
                done += len(group)
                show(done, reused)
    return results


def text_key(text: str) -> bytes:
    return hashlib.sha256(text.encode()).digest()[:16]


def _start(model: Encoder | Classifier, hardware: Hardware) -> Running:
    if isinstance(model, Encoder):
        return Scorer(model.load, hardware)
    return model.load(Compute(hardware.device, hardware.precision))


class Cache:
    """One model's SQLite file. It only saves time, so after a fault the run goes on without it."""

    def __init__(self, model: Encoder | Classifier, hardware: Hardware) -> None:
        self._table = "embeddings" if isinstance(model, Encoder) else "scores"
        ending = "" if isinstance(model, Encoder) else ".v1"
        name = f"{model.fingerprint}-{hardware.precision}{ending}.sqlite"
        self._path = cache_folder() / self._table / name
        self._db = sqlite3.connect(":memory:")  # Stands in if the file cannot be opened.
        self._broken = False
        with self._tolerating():
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._db = sqlite3.connect(self._path, timeout=600)
            self._db.execute(f"CREATE TABLE IF NOT EXISTS {self._table} (key PRIMARY KEY, value)")

    def get(self, key: bytes) -> Any:
        with self._tolerating():
            for _, value in self._db.execute(f"SELECT * FROM {self._table} WHERE key = ?", [key]):
                return np.frombuffer(value, np.float32) if isinstance(value, bytes) else value
        return None

    def put(self, keys: list[bytes], values: np.ndarray) -> None:
        stored = [value.tobytes() if value.ndim else float(value) for value in values]
        with self._tolerating(), self._db:
            insert = f"INSERT OR REPLACE INTO {self._table} VALUES (?, ?)"
            self._db.executemany(insert, zip(keys, stored, strict=True))

    def close(self) -> None:
        self._db.close()

    @contextmanager
    def _tolerating(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError, ValueError) as error:
            if not self._broken:
                log.warning("Going on without the cache %s: %s.", self._path, error)
                if type(error) is sqlite3.DatabaseError:  # Damaged: the next run starts a new one.
                    with suppress(OSError):
                        self._path.unlink()
            self._broken = True
            self.close()
