"""The packed pass with int8 multiplies, on a CPU."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import accumulate, count, pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from edusieve.models.errors import EdusieveError
from edusieve.models.inference.backends import attention, passes
from edusieve.models.inference.backends.linear import Activation, int8_linear, linear
from edusieve.models.inference.backends.packed import Batch, Packed
from edusieve.models.inference.backends.passes import Rows
from edusieve.models.inference.hardware import Hardware
from edusieve.models.inference.sharing import Share


class Rounded(NamedTuple):
    """An int8 matrix, for inputs that have `centre` taken off, `gains` applied, and are rotated."""

    weight: Tensor
    steps: Tensor  # what one unit is worth, for each output
    centre: Tensor
    gains: Tensor


def _exp2(logits: Tensor) -> Tensor:
    return torch.from_numpy(passes.exp2(_bits(logits.flatten(0, -2)))).view(*logits.shape[:-1], 1)


class Int8(Packed):
    """Takes a model whose `prepared` holds its matrices, numbered in the order of their use."""

    _by_multiplies = staticmethod(partial(attention.by_multiplies, exp2=_exp2))

    def __init__(self, model: Any, hardware: Hardware, share: Share) -> None:
        if not hasattr(model, "prepared"):
            raise EdusieveError("int8 is only for scoring. Train with another --precision.")
        self._prepared = model.prepared
        self._numbers = count(4 * share.skips)
        super().__init__(model, hardware, share)

    def _linear(self, weight: Tensor, bias: Tensor, activation: Activation = None) -> Any:
        number = next(self._numbers)
        rounded = Rounded(*(self._prepared[f"{number}.{name}"] for name in Rounded._fields))
        matrix = int8_linear(rounded.weight, rounded.steps)
        centre, gains = rounded.centre.numpy(), rounded.gains.numpy()
        shifted = (bias + (weight * rounded.centre).sum(1)).numpy()
        # The score is read from the first token, and attention parks on the last, which is huge.
        exact = linear(weight, torch.zeros_like(bias), replace(self._hardware, precision="fp32"))

        def multiply(rows: Rows) -> Rows:
            whole, steps, edges = passes.quantize(rows, centre, gains)
            values = matrix(torch.from_numpy(whole)).numpy()
            values[rows.edges] = exact(torch.from_numpy(edges)).numpy()
            steps[rows.edges] = 1
            return Rows(values, steps, shifted, bool(activation), rows.edges)

        return multiply

    def _start(self, batch: Batch) -> tuple[Tensor, Any]:
        hidden, rows = super()._start(batch)
        edges = np.union1d(batch.bounds[:-1], batch.bounds[1:] - 1)
        return hidden, rows if isinstance(rows, Rows) else _plain(hidden, edges)

    def _add_norm(self, hidden: Tensor, branch: Any, norm: Any, pre: bool) -> tuple[Tensor, Any]:
        if isinstance(branch, Tensor):  # the embeddings
            return super()._add_norm(hidden, branch, norm, pre)
        normed = torch.empty_like(hidden) if pre else hidden
        gains, shifts = norm.weight.numpy(), norm.bias.numpy()
        passes.add_norm(hidden.numpy(), branch, gains, shifts, norm.eps, normed.numpy())
        return hidden, _plain(normed, branch.edges)

    def _floats(self, rows: Any) -> Tensor:
        values, steps, bias = map(torch.from_numpy, rows[:3])
        return torch.addcmul(bias, values, steps[:, None], out=values)

    def _rotate(self, qkv: Any, batch: Batch, frequencies: Tensor) -> Any:
        return _plain(super()._rotate(self._floats(qkv), batch, frequencies), qkv.edges)

    def _attend_in_spans(self, qkv: Any, lengths: list[int], attend: Callable[..., None]) -> Any:
        context = torch.empty(len(qkv.values), self._heads, len(qkv.bias) // (3 * self._heads))
        for start, stop in pairwise(accumulate(lengths, initial=0)):
            its_context = context[start:stop].transpose(0, 1)
            span = torch.empty(3, *its_context.shape, dtype=self._hardware.dtype)
            rows = qkv.values[start:stop], qkv.steps[start:stop], qkv.bias
            passes.split_heads(*rows, _bits(span.flatten(0, 1)))
            attend(span, its_context)
        return _plain(context.flatten(1), qkv.edges)


def _plain(rows: Tensor, edges: np.ndarray) -> Rows:
    tokens, width = rows.shape
    return Rows(rows.numpy(), np.ones(tokens, "float32"), np.zeros(width, "float32"), False, edges)


def _bits(numbers: Tensor) -> np.ndarray:
    """NumPy has no bf16."""
    return numbers.view(torch.uint16 if numbers.itemsize == 2 else torch.uint32).numpy()
