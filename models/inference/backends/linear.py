"""The matrix multiplies of an encoder layer, with weights laid out for the hardware."""

from collections.abc import Callable
from functools import cache
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from edusieve.models.inference.hardware import Hardware

Linear = Callable[[Tensor], Tensor]
# "gated" is GELU of the first half of the outputs, times the second half.
Activation = Literal["gelu", "gated"] | None
ZERO = 128  # The int8 multiplies take unsigned inputs.


def linear(
    weight: Tensor, bias: Tensor, hardware: Hardware, activation: Activation = None
) -> Linear:
    if activation == "gated":
        first, second = zip(weight.chunk(2), bias.chunk(2), strict=True)
        up = linear(*first, hardware, "gelu")
        gate = linear(*second, hardware)
        return lambda rows: up(rows).mul_(gate(rows))
    weight = weight.to(hardware.device, hardware.dtype)
    bias = bias.to(hardware.device, hardware.dtype, copy=True)
    if hardware.onednn:
        packed = torch.ops.mkldnn._reorder_linear_weight(weight, hardware.batch_tokens)
        after: tuple[Any, ...] = ("gelu", [], "none") if activation else ("none", [], "")
        return lambda rows: torch.ops.mkldnn._linear_pointwise(rows, packed, bias, *after)
    if (hardware.device, hardware.precision) == ("cpu", "fp32"):
        # MKL is a few percent faster with the matrix stored this way round.
        weight = weight.T.contiguous().T

    def multiply(rows: Tensor) -> Tensor:
        result = F.linear(rows, weight, bias)
        return torch.ops.aten.gelu_(result) if activation else result

    return multiply


def int8_linear(weight: Tensor, steps: Tensor) -> Linear:
    """The fp32 product of bytes around `ZERO` with a matrix that has a step for each output."""
    matrix = torch.ops.onednn.qlinear_prepack(weight, None), steps, torch.zeros_like(steps).long()
    as_it_is: tuple[Any, ...] = None, 1.0, 0, torch.float32, "none", [], ""
    return lambda rows: torch.ops.onednn.qlinear_pointwise(rows, 1.0, ZERO, *matrix, *as_it_is)


@cache
def saturates() -> bool:
    """Without VNNI, a CPU adds each two neighbouring int8 products in only 16 bits."""
    multiply = int8_linear(torch.full((64, 64), 127, dtype=torch.int8), torch.ones(64))
    return bool((multiply(torch.full((64, 64), 255, dtype=torch.uint8)) != 64 * 127 * 127).any())
