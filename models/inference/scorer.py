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
from torch import Tensor

from edusieve.models.errors import BadScoreError, EdusieveError
from edusieve.models.inference import sharing
from edusieve.models.inference.architectures import describe, take_head
from edusieve.models.inference.backends.fused import fastest_proven
from edusieve.models.inference.backends.packed import Packed
from edusieve.models.inference.backends.padded import Padded
from edusieve.models.inference.compute import Loader, Observer, Pair, Setup
from edusieve.models.inference.hardware import (
    Hardware,
    single_core_threads,
    trim_now_and_then,
    tune,
)
from edusieve.models.inference.tokens import Pages, Windows
from edusieve.models.parallel import groups, map_ahead

log = logging.getLogger(__name__)


class Network:
    """Gives a page's score, its probability for each label, or a bare encoder's embedding.

    With `shared`, several models may be added. Their outputs stand side by side.
    """

    def __init__(self, hardware: Hardware, shared: bool) -> None:
        self._hardware, self._shared = hardware, shared
        self._shares: list[sharing.Share] = []
        self._models: list[tuple[Callable[[Pages], Tensor], torch.nn.Module]] = []

    def add(self, model: Any) -> None:
        model.eval().requires_grad_(False)
        encoder = model.base_model
        head = torch.nn.Sequential()
        if model is not encoder and model.config.num_labels > 1:
            independent = model.config.problem_type == "multi_label_classification"
            head.append(torch.nn.Sigmoid() if independent else torch.nn.Softmax(dim=1))
        if model is not encoder and describe(encoder):
            head = take_head(model) + head
            model = encoder

        share = sharing.Share(sharing.stage_keys(encoder) if self._shared else (), self._shares)
        self._shares.append(share)
        body: Callable[[Pages], Tensor] = share.take
        if model is not encoder or not share.skips_all:
            self.backend = _backend(model, self._hardware)(model, self._hardware, share)
            body = share.giving(share.last, self.backend) if model is encoder else self.backend
        self._models.append((body, self._hardware.own_copy(head)))

    def __call__(self, pages: Pages) -> Tensor:
        if self.backend.one_by_one and len(pages) > 1:
            return torch.cat([self([page]) for page in pages])
        with sharing.one_batch():
            outputs = [head(body(pages)) for body, head in self._models]
        return torch.cat(outputs, dim=1).squeeze(1)


def _backend(model: Any, hardware: Hardware) -> type[Packed | Padded]:
    """The fastest that suits."""
    if hardware.precision == "int8":
        from edusieve.models.inference.backends.int8 import Int8  # Numba is slow to import.

        return Int8
    if not describe(model.base_model):
        return Padded
    return fastest_proven(model, hardware) if hardware.triton else Packed


class Scorer:
    """Serves any number of threads. It takes over what `load` gives, or has given as `opened`."""

    def __init__(
        self,
        load: Loader,
        hardware: Hardware,
        windows: str | None = None,
        shared: bool = False,
        opened: Pair | None = None,
    ) -> None:
        self.hardware = hardware
        tune(hardware)
        model, tokenizer = opened or load()
        self._loads = [load]
        self._windows = Windows(tokenizer, windows)
        self._network = Network(hardware, shared)
        self._network.add(model)
        self.setup = Setup(hardware.name, hardware.precision, self._network.backend.name)
        self._batch_tokens = hardware.batch_tokens
        # A GPU takes two groups, so that one's batches are queued while the other's results return.
        self._turn = threading.Semaphore(hardware.streams if hardware.device == "cpu" else 2)
        self._pool = single_core_threads(hardware.streams)

    def add(self, load: Loader, model: Any) -> None:
        """Run another model with the same tokenizer. Its outputs become further columns."""
        self._loads.append(load)
        self._network.add(model)
        if (path := self._network.backend.name) not in self.setup.path:
            self.setup = self.setup._replace(path=f"{self.setup.path} and {path}")

    def __call__(self, texts: Iterable[str]) -> np.ndarray:
        """A float32 result for each text, in order."""
        results = list(self.stream(texts))
        return np.concatenate(results) if results else np.empty(0, np.float32)

    def stream(self, texts: Iterable[str], observe: Observer | None = None) -> Iterator[np.ndarray]:
        """The same, a group at a time."""
        work = groups(texts, self.hardware.group_pages)
        ahead = 2 * self.hardware.streams
        for results, tokens, seconds in map_ahead(self._pool, self._run_group, work, ahead):
            if observe:
                observe(tokens, seconds)
            trim_now_and_then()
            yield results

    def _run_group(self, texts: list[str]) -> tuple[np.ndarray, int, float]:
        pages, long_rows = self._windows(texts)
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
        results, far_ends = np.split(results, [len(texts)])
        results[long_rows] = np.maximum(results[long_rows], far_ends)
        return results, sum(map(len, pages)), time.perf_counter() - started

    @cached_property
    def _fp32_network(self) -> Network:
        network = Network(replace(self.hardware, precision="fp32"), len(self._loads) > 1)
        for load in self._loads:
            network.add(load()[0])
        return network

    def _run(self, network: Network, pages: Pages) -> np.ndarray:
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


def _download(results: Tensor) -> np.ndarray:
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
