"""Models that begin with identical layers run those layers once.

A model's work is cut into stages. Stage n ends with layer n, and the last stage with the whole
encoder. A stage's key is a hash of all that decides its output, so equal keys mean equal outputs.
"""

import hashlib
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch

# Encoders whose layers pass on nothing but their output. Others are shared whole or not at all.
_LAYERS = {
    "bert": "encoder.layer",
    "deberta-v2": "encoder.layer",
    "distilbert": "transformer.layer",
    "gte": "layers",
    "modernbert": "layers",
    "mpnet": "encoder.layer",
    "roberta": "encoder.layer",
    "xlm-roberta": "encoder.layer",
}
# Settings that change nothing in what a layer computes from a page.
_INERT = re.compile(
    r"_.*|.*dropout.*|classifier_.*|id2label|label2id|problem_type|architectures|dtype|use_cache"
    r"|transformers_version|initializer_range|gradient_checkpointing|num_hidden_layers"
)

_saved: ContextVar[dict[str, Any]] = ContextVar("saved")


def layers(encoder: Any) -> Any:
    path = _LAYERS.get(encoder.config.model_type)
    return encoder.get_submodule(path) if path else torch.nn.ModuleList()


def stage_keys(encoder: Any) -> Iterator[str]:
    settings = encoder.config.to_dict()
    settings = {name: value for name, value in settings.items() if not _INERT.fullmatch(name)}
    total = hashlib.sha256(json.dumps(settings, sort_keys=True, default=str).encode())
    stack = layers(encoder)
    # The last layer is no stage of its own, since a backend may run it for one token only.
    stages = [[layer] for layer in stack[:-1]]
    stages.append([*stack[-1:], *(getattr(encoder, n, None) for n in ("pooler", "final_norm"))])
    staged = {id(weight) for stage in stages for weight in _weights(stage)}
    for weight in _weights([encoder]):
        if id(weight) not in staged:
            total.update(weight.detach().contiguous().numpy().data)
    for stage in stages:
        if stage is stages[-1]:  # Neither ALBERT's depth nor ModernBERT's pooling is in a weight.
            unseen = [
                getattr(encoder.config, n, 0) for n in ("num_hidden_layers", "classifier_pooling")
            ]
            total.update(f"whole {unseen}".encode())
        for weight in _weights(stage):
            total.update(weight.detach().contiguous().numpy().data)
        yield total.hexdigest()


def _weights(modules: Iterable[Any]) -> Iterator[torch.Tensor]:
    for module in modules:
        if module is not None:
            yield from module.state_dict(keep_vars=True).values()


@contextmanager
def one_batch() -> Iterator[None]:
    """While this lasts, models on this thread can hand outputs to the models after them."""
    token = _saved.set({})
    try:
        yield
    finally:
        _saved.reset(token)


class Share:
    """One model's part in a pass: the stages that it skips, and those that it hands on."""

    def __init__(self, keys: Iterable[str] = (), earlier: Sequence["Share"] = ()) -> None:
        self._keys = list(keys)
        self._wanted: set[int] = set()
        known = {key for share in earlier for key in share._keys}
        self.skips = sum(key in known for key in self._keys)
        self.last = len(self._keys)
        self.skips_all = 0 < self.skips == self.last
        if self.skips:
            key = self._keys[self.skips - 1]
            giver = next(share for share in earlier if key in share._keys)
            giver._wanted.add(self.skips)

    def wanted(self, stage: int) -> bool:
        return stage in self._wanted

    def give(self, stage: int, output: Any) -> None:
        _saved.get()[self._keys[stage - 1]] = output

    def take(self, *_: Any, **__: Any) -> Any:
        """The output of the last stage skipped. It can stand in for any of them."""
        return _saved.get()[self._keys[self.skips - 1]]

    def giving(self, stage: int, run: Callable[..., Any]) -> Callable[..., Any]:
        """`run`, which also hands its output on if a later model wants it."""

        def run_and_give(*args: Any, **options: Any) -> Any:
            output = run(*args, **options)
            if self.wanted(stage):
                self.give(stage, output)
            return output

        return run_and_give
