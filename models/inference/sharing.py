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
    closing = [part for name, part in encoder.named_children() if name in ("pooler", "final_norm")]
    later = {id(weight) for weight in _weights(*stack, *closing)}

    def key_after(weights: Iterable[torch.Tensor]) -> str:
        for weight in weights:
            total.update(weight.detach().contiguous().numpy().data)
        return total.hexdigest()

    key_after(weight for weight in _weights(encoder) if id(weight) not in later)
    # The last layer is no stage of its own, since a backend may run it for one token only.
    for layer in stack[:-1]:
        yield key_after(_weights(layer))
    # Neither ALBERT's depth nor ModernBERT's pooling is in a weight.
    for name in ("num_hidden_layers", "classifier_pooling"):
        total.update(f"{name} {getattr(encoder.config, name, None)}".encode())
    yield key_after(_weights(*stack[-1:], *closing))


def _weights(*modules: Any) -> list[torch.Tensor]:
    return [weight for module in modules for weight in module.state_dict(keep_vars=True).values()]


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
        self.wanted: set[int] = set()  # the stages whose output a later model takes
        known = {key for share in earlier for key in share._keys}
        self.skips = sum(key in known for key in self._keys)
        self.last = len(self._keys)
        self.skips_all = 0 < self.skips == self.last
        if self.skips:
            key = self._keys[self.skips - 1]
            giver = next(share for share in earlier if key in share._keys)
            giver.wanted.add(self.skips)

    def give(self, stage: int, output: Any) -> None:
        _saved.get()[self._keys[stage - 1]] = output

    def take(self, *_: Any, **__: Any) -> Any:
        """The output of the last stage skipped. It can stand in for any of them."""
        return _saved.get()[self._keys[self.skips - 1]]

    def giving(self, stage: int, run: Callable[..., Any]) -> Callable[..., Any]:
        """`run`, which also hands its output on if a later model wants it."""

        def run_and_give(*args: Any, **options: Any) -> Any:
            output = run(*args, **options)
            if stage in self.wanted:
                self.give(stage, output)
            return output

        return run_and_give
