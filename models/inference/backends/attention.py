"""Attention within one page, from (3, heads, tokens, size) into (heads, tokens, size).

The queries are scaled to give logits in base 2. A mask is added to those.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

# Between these, a row's weights have neither overflowed nor lost precision.
_SMALLEST_SUM, _LARGEST_SUM = 2.0**-80, 2.0**80
_MOST_QUERIES = 512  # at a time, so that a long page's logits stay in the cache
_LOCAL_QUERIES = 64  # a block, in layers that see only nearby tokens


def by_kernel(qkv: Any, context: Tensor, mask: Tensor | None = None) -> None:
    query, key, value = (part if part.ndim == 4 else part[None] for part in qkv)
    mixed = F.scaled_dot_product_attention(query, key, value, mask, scale=math.log(2))
    context.copy_(mixed.view_as(context))


def _exp2(logits: Tensor) -> Tensor:
    """Overwrites them, and returns each row's sum."""
    return logits.exp2_().sum(-1, keepdim=True)


def by_multiplies(
    qkv: Any, context: Tensor, mask: Tensor | None = None, exp2: Callable[[Tensor], Tensor] = _exp2
) -> None:
    """For CPUs whose AVX-512 instructions torch's kernel leaves idle.

    bf16 and fp32 have the range to skip softmax's search for each row's largest logit.
    """

    def mix(query: Tensor, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        weights = _multiply(query, key.mT)
        sums = exp2(weights if mask is None else weights.add_(mask))
        return _multiply(weights, value), sums

    queries, key, value = (part.contiguous() for part in qkv)
    # In fp32, only single matrices reach oneDNN.
    single = key.dtype == torch.float32 and key.is_cpu
    blocks = queries.split(_MOST_QUERIES, -2), context.split(_MOST_QUERIES, -2)
    for query, its_context in zip(*blocks, strict=True):
        if mask is None and (single or key.shape[-2] > _MOST_QUERIES):
            mixed, sums = map(torch.stack, zip(*map(mix, query, key, value), strict=True))
        else:
            mixed, sums = mix(query, key, value)
        smallest, largest = sums.aminmax()
        if smallest.item() > _SMALLEST_SUM and largest.item() < _LARGEST_SUM:
            torch.div(mixed, sums, out=its_context)
        else:
            by_kernel((query, key, value), its_context, mask)


def _multiply(left: Tensor, right: Tensor) -> Tensor:
    if left.ndim == 2 and left.dtype == torch.float32:
        return torch.ops.mkldnn._linear_pointwise(left, right.T, None, "none", [], "")
    return left @ right


def window_mask(positions: Tensor, reach: int, dtype: torch.dtype) -> Tensor:
    """For each block of packed tokens and the keys around it: those in reach, in the same page."""
    span = _LOCAL_QUERIES + 2 * reach
    device = positions.device
    starts = torch.arange(len(positions), device=device) - positions
    starts = F.pad(starts, (reach, reach + -len(starts) % _LOCAL_QUERIES), value=-1)
    keys = starts.unfold(0, span, _LOCAL_QUERIES)[:, None, None]
    near = torch.ones(_LOCAL_QUERIES, span, dtype=torch.bool, device=device).triu().tril(2 * reach)
    seen = near & (keys == keys[..., reach : span - reach].mT)
    return torch.where(seen, 0, -torch.inf).to(dtype)


def in_windows(attend: Callable[..., None], mask: Tensor, qkv: Tensor, context: Tensor) -> None:
    """Local attention over all the pages of a batch, which pays only for the keys near a block."""
    tokens, span = context.shape[1], mask.shape[-1]
    reach = (span - _LOCAL_QUERIES) // 2
    padded = F.pad(qkv, (0, 0, reach, reach + -tokens % _LOCAL_QUERIES))
    query, key, value = padded.unfold(2, span, _LOCAL_QUERIES).permute(0, 2, 1, 4, 3)
    mixed = context.new_empty(len(mask), _LOCAL_QUERIES, *context[:, 0].shape)
    attend((query[:, :, reach : span - reach], key, value), mixed.transpose(1, 2), mask)
    context.copy_(mixed.flatten(0, 1)[:tokens].transpose(0, 1))


def rotate(heads: Tensor, positions: Tensor, frequencies: Tensor) -> None:
    """Give (..., tokens, heads, size) rotary positions. Neighbouring channels turn as a pair."""
    angles = positions[:, None, None] * frequencies
    pairs = heads.unflatten(-1, (-1, 2))
    turned = torch.view_as_complex(pairs.float()).mul_(torch.complex(angles.cos(), angles.sin()))
    pairs.copy_(torch.view_as_real(turned))
