"""The packed pass in GPU kernels, used only after they have proved right on this machine."""

import logging
import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from edusieve.models.errors import first_line
from edusieve.models.inference.backends.linear import Activation, Linear
from edusieve.models.inference.backends.packed import Batch, Packed
from edusieve.models.inference.backends.padded import Padded
from edusieve.models.inference.compute import token_limit
from edusieve.models.inference.hardware import Hardware
from edusieve.models.inference.sharing import Share

log = logging.getLogger(__name__)

# On both sides of the kernels' tile edges.
_TRIAL_LENGTHS = (512, 300, 129, 128, 65, 17, 3)


class Fused(Packed):
    name = "fused"

    def __init__(self, model: Any, hardware: Hardware, share: Share) -> None:
        # Imported late: Triton comes only with torch's builds for GPUs on Linux.
        from edusieve.models.inference.backends import kernels

        self._kernels = kernels
        super().__init__(model, hardware, share)

    def _linear(self, weight: Tensor, bias: Tensor, activation: Activation = None) -> Linear:
        # cuBLAS has only GELU's tanh form, whose error is on a par with bf16's but not fp16's.
        if activation != "gelu" or self._hardware.precision != "bf16":
            return super()._linear(weight, bias, activation)
        weight, bias = weight.to(self._hardware.dtype), bias.to(self._hardware.dtype)
        return lambda rows: torch._addmm_activation(bias, rows, weight.T, use_gelu=True)

    def _attend(self, qkv: Tensor, batch: Batch) -> Tensor:
        return self._kernels.attend(qkv, batch.bounds, max(batch.lengths), self._heads)

    def _add_norm(self, hidden: Tensor, branch: Any, norm: Any, pre: bool) -> tuple[Tensor, Any]:
        if pre:  # The kernel keeps only the normed sum.
            return super()._add_norm(hidden, branch, norm, pre)
        return hidden, self._kernels.add_norm(hidden, branch, norm, self._hardware.dtype)


class Varlen(Packed):
    """For when Triton cannot compile: torch's own attention over packed pages, in one launch."""

    name = "varlen"

    def _attend(self, qkv: Tensor, batch: Batch) -> Tensor:
        from torch.nn.attention.varlen import varlen_attn

        query, key, value = qkv.unflatten(1, (3, self._heads, -1)).unbind(1)
        bounds = batch.bounds
        longest = max(batch.lengths)
        context: Any = varlen_attn(
            query, key, value, bounds, bounds, longest, longest, scale=math.log(2)
        )
        return context.flatten(1)


def fastest_proven(model: Any, hardware: Hardware) -> type[Packed]:
    size = model.config.hidden_size // model.config.num_attention_heads
    if size in (16, 32, 64, 128) and _proves_right(Fused, model, hardware):
        return Fused
    if hardware.device != "cpu" and _proves_right(Varlen, model, hardware):
        return Varlen
    return Packed


def _proves_right(kind: type[Packed], model: Any, hardware: Hardware) -> bool:
    """Judged by Transformers' own pass in fp32."""
    random = np.random.default_rng(0)
    lengths = np.minimum(_TRIAL_LENGTHS, token_limit(model.config.to_dict()))
    pages = [random.integers(model.config.vocab_size, size=length).tolist() for length in lengths]
    try:
        with torch.no_grad():
            own = hardware.own_copy(model)
            plain = Padded(own, replace(hardware, precision="fp32"), Share())
            exact = torch.cat([plain([page]) for page in pages])
            # How much rounding matters depends on the model, so the published recipe sets the bar.
            for weight in own.parameters():  # Rotary frequencies are buffers, and stay exact.
                weight.data = weight.data.bfloat16()
            allowed = 4 * _distance(torch.cat([plain([page]) for page in pages]), exact)
            del own, plain
            found = _distance(kind(hardware.own_copy(model), hardware, Share())(pages), exact)
        if found <= allowed:
            return True
        fault = f"disagree with fp32 (by {found:.1%}, where {allowed:.1%} is allowed)"
    except Exception as error:  # No compiler, no Python.h, no Triton, too new a GPU, and so on.
        fault = f"failed ({type(error).__name__}: {first_line(error)})"
    log.warning("The %s GPU kernels %s. Taking the slower, plain path.", kind.name, fault)
    return False


def _distance(states: Tensor, exact: Tensor) -> float:
    """The worst page's, as a share of its hidden state's size."""
    return ((states - exact).norm(dim=1) / exact.norm(dim=1)).max().item()
