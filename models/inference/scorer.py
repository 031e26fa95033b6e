"""Turn texts into scores or embeddings, several groups of pages at a time."""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from edusieve.models.errors import BadScoreError, EdusieveError
from edusieve.models.inference.compute import Setup
from edusieve.models.inference.hardware import Hardware
from edusieve.models.inference.network import Network
from edusieve.models.inference.process import single_core_threads, trim_now_and_then, tune
from edusieve.models.inference.tokens import Pages
from edusieve.models.inference.windows import Windows
from edusieve.models.parallel import groups, map_ahead

log = logging.getLogger(__name__)

Loader = Callable[[], tuple[Any, Any]]


class Scorer:
    """Serves any number of threads. `load` returns a fresh fp32 (model, tokenizer) to take over."""

    def __init__(
        self, load: Loader, hardware: Hardware, *, windows: str | None = None, shared: bool = False
    ) -> None:
        self.hardware, self._loads = hardware, [load]
        tune(hardware)
        model, tokenizer = load()
        self._windows = Windows(tokenizer, windows)
        self._network = Network(model, hardware, shared)
        self.setup = Setup(hardware.name, hardware.precision, self._network.backend.name)
        self._batch_tokens = hardware.batch_tokens
        # A GPU takes two groups, so that one's batches are queued while the other's results return.
        self._turn = threading.Semaphore(hardware.streams if hardware.device == "cpu" else 2)
        self._pool = single_core_threads(hardware.streams)

    def add(self, load: Loader) -> None:
        """Run another model with the same tokenizer. Its outputs become further columns."""
        self._loads.append(load)
        self._network.add(load()[0])
        if (path := self._network.backend.name) not in self.setup.path:
            self.setup = self.setup._replace(path=f"{self.setup.path} and {path}")

    def __call__(self, texts: Iterable[str]) -> np.ndarray:
        """A float32 result for each text, in order."""
        results = list(self.stream(texts))
        return np.concatenate(results) if results else np.empty(0, np.float32)

    def stream(
        self, texts: Iterable[str], observe: Callable[[int, float], None] | None = None
    ) -> Iterator[np.ndarray]:
        """The same, a group at a time. `observe` is told each group's tokens and seconds."""
        work = groups(texts, self.hardware.group_pages)
        ahead = 2 * self.hardware.streams
        for results, tokens, seconds in map_ahead(self._pool, self._run_group, work, ahead):
            if observe:
                observe(tokens, seconds)
            trim_now_and_then()
            yield results

    def _run_group(self, texts: list[str]) -> tuple[np.ndarray, int, float]:
        pages, ends = self._windows(texts)
        pages = [*pages, *ends.values()]
        with self._turn, torch.inference_mode():
            started = time.perf_counter()
            results = self._run(self._network, pages)
            if self.hardware.precision == "fp16" and not np.isfinite(results).all():
                log.warning("fp16 overflowed: scoring %d pages again in fp32.", len(pages))
                results = self._run(self._fp32_network, pages)
        if not np.isfinite(results).all():
            raise BadScoreError(
                f"The model gave NaN or infinity in {self.hardware.precision}. "
                "Check its weights, or try --precision fp32 with a new --output."
            )
        return _higher(results, [*ends]), sum(map(len, pages)), time.perf_counter() - started

    @cached_property
    def _fp32_network(self) -> Network:
        first, *others = self._loads
        network = Network(first()[0], replace(self.hardware, precision="fp32"), bool(others))
        for load in others:
            network.add(load()[0])
        return network

    def _run(self, network: Callable[[Pages], torch.Tensor], pages: Pages) -> np.ndarray:
        """The network's result for each page, in order, from batches that fit in memory."""
        order = np.argsort([-len(page) for page in pages], kind="stable")
        pages = [pages[i] for i in order]
        while True:
            budget = self._batch_tokens
            try:
                results = [network(batch) for batch in _batches(pages, budget)]
                return _download(torch.cat(results).float())[np.argsort(order)]
            except torch.OutOfMemoryError:
                if budget <= len(pages[0]):
                    raise EdusieveError(
                        f"{self.hardware.device} has no memory left for even one page. "
                        "Stop other work on it, or pass --device cpu."
                    ) from None
                self._batch_tokens = budget // 2
                log.warning("Out of memory: going on with batches of %d tokens.", budget // 2)


def _download(results: torch.Tensor) -> np.ndarray:
    """A plain copy would also wait for whatever another thread has queued on the GPU since."""
    pinned = results.to("cpu", non_blocking=results.is_cuda)
    if results.is_cuda:
        torch.cuda.current_stream(results.device).record_event().synchronize()
    return pinned.numpy()


def _batches(pages: Pages, budget: int) -> Iterator[Pages]:
    """Longest first, so a batch's first page bounds its size."""
    start = 0
    while start < len(pages):
        stop = start + max(1, budget // max(1, len(pages[start])))
        yield pages[start:stop]
        start = stop


def _higher(results: np.ndarray, rows: list[int]) -> np.ndarray:
    """Fold the last results, which are those of `rows`' second windows, into their pages'."""
    first, second = np.split(results, [len(results) - len(rows)])
    first[rows] = np.maximum(first[rows], second)
    return first
