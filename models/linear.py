"""The matrix multiplies of an encoder layer, in floating point or in int8."""

from __future__ import annotations

import json
from collections.abc import Callable
from importlib import resources
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from models.hardware import Hardware

# Seven bits: without VNNI, x86 adds pairs of 8-bit products in 16 bits, which eight would overflow.
_WEIGHT_LEVELS = 63


def linear(parts: list[Any], hardware: Hardware, *, gelu: bool = False) -> Callable[..., Tensor]:
    """One or more `nn.Linear`s side by side, as one multiply."""
    if (hardware.device, hardware.precision, hardware.onednn) == ("cpu", "fp32", False):
        # MKL is a few percent faster with the matrix stored this way round.
        weight = torch.cat([part.weight.T for part in parts], dim=1).contiguous().T
    else:
        weight = torch.cat([part.weight for part in parts]) if parts[1:] else parts[0].weight.data
        weight = weight.to(hardware.device, hardware.dtype)
    bias = torch.cat([part.bias for part in parts]).to(hardware.device, hardware.dtype)
    if hardware.onednn:
        packed = torch.ops.mkldnn._reorder_linear_weight(weight, hardware.batch_tokens)
        fused: tuple[Any, ...] = ("gelu", [], "none") if gelu else ("none", [], "")
        dtype = weight.dtype
        return lambda rows: torch.ops.mkldnn._linear_pointwise(rows.to(dtype), packed, bias, *fused)
    if hardware.precision == "int8":
        multiply: Callable[[Tensor], Tensor] = _Int8(weight, bias)
    else:
        multiply = lambda rows: F.linear(rows.to(weight.dtype), weight, bias)  # noqa: E731
    return (lambda rows: torch.ops.aten.gelu_(multiply(rows))) if gelu else multiply


def calibration_texts() -> list[str]:
    """Always the same text, so that int8 scores do not depend on which pages come first."""
    lines = resources.files("run_configs").joinpath("demo_pages.jsonl").read_text("utf-8")
    starts = [json.loads(line)["text"][:500] for line in lines.splitlines()]
    return [" ".join(starts[offset::20]) for offset in range(4)]


class _Int8:
    """Weights scaled by output channel, and activations by token. The first call calibrates it."""

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        self._float_weight: Tensor | None = weight
        self._bias = bias

    def __call__(self, rows: Tensor) -> Tensor:
        if (weight := self._float_weight) is not None:
            exact = F.linear(rows, weight, self._bias)
            self._calibrate(weight, rows)
            return exact
        rows = torch.addcmul(self._shift, rows, self._smooth)
        low = rows.amin(1, keepdim=True)
        step = (rows.amax(1, keepdim=True) - low).clamp_(min=1e-6) / 255
        levels = torch.addcmul(0.5 - low / step, rows, 1 / step, out=rows).to(torch.uint8)
        scales = self._packed, self._scale, self._zero
        sums = torch.ops.onednn.qlinear_pointwise(
            levels, 1.0, 0, *scales, None, 1.0, 0, torch.float32, "none", [], ""
        )
        return torch.addcmul(self._bias, sums, step, out=sums).addcmul_(low, self._weight_sums)

    def _calibrate(self, weight: Tensor, rows: Tensor) -> None:
        # BERT's outlier channels are mostly a constant offset, which the bias can carry exactly.
        mean, spread = rows.mean(0), rows.std(0)
        self._bias = self._bias + weight @ mean
        # What spread remains is shared evenly between the activations and the weights.
        spread = (spread + 0.1 * spread.median()).clamp(min=1e-6)
        share = (spread / weight.square().mean(0).sqrt().clamp(min=1e-6)).sqrt()
        self._smooth, self._shift = 1 / share, -mean / share

        weight = weight * share
        self._scale = weight.abs().amax(1).clamp(min=1e-12) / _WEIGHT_LEVELS
        levels = (weight / self._scale[:, None]).round()
        self._weight_sums = levels.sum(1) * self._scale
        self._zero = torch.zeros(len(weight), dtype=torch.long)
        self._packed = torch.ops.onednn.qlinear_prepack(levels.to(torch.int8), None)
        self._float_weight = None
