"""The fused backend's Triton kernels.

Neither takes a number that varies with the batch, so each is compiled once for a model, and the
code that passed the check at start-up is the code that runs.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

# These tiles fit the 99 kB of shared memory that an L4 gives a block.
_QUERIES, _KEYS = 128, 64
_OPTIONS = {"num_warps": 4, "enable_fp_fusion": True}


def attend(qkv: Tensor, bounds: Tensor, longest: int, heads: int) -> Tensor:
    """Attention within each page of packed (query, key, value) rows, with logits in base 2."""
    width = qkv.shape[1] // 3
    size = width // heads
    context = qkv.new_empty(len(qkv), width)
    grid = triton.cdiv(longest, _QUERIES), heads, len(bounds) - 1
    # With four warps, the tiles outgrow an L4's registers.
    options = _OPTIONS | {"num_warps": 8, "num_stages": 3}
    with torch.cuda.device_of(qkv):
        _attend[grid](qkv, context, bounds, width, size, _QUERIES, _KEYS, **options)
    return context


def add_norm(
    hidden: Tensor, branch: Tensor, norm: torch.nn.LayerNorm, dtype: torch.dtype
) -> Tensor:
    """Overwrite `hidden` with the normed sum, and return a copy of it in `dtype`."""
    tokens, width = hidden.shape
    rounded = torch.empty_like(hidden, dtype=dtype)
    block = triton.next_power_of_2(width)
    with torch.cuda.device_of(hidden):
        _add_norm[(tokens,)](
            hidden, branch, rounded, norm.weight, norm.bias, norm.eps, width, block, **_OPTIONS
        )
    return rounded


@triton.jit
def _attend(
    qkv: tl.tensor,
    context: tl.tensor,
    bounds: tl.tensor,
    WIDTH: tl.constexpr,
    SIZE: tl.constexpr,
    QUERIES: tl.constexpr,
    KEYS: tl.constexpr,
) -> None:
    """One tile of one head's queries in one page, with a running softmax over tiles of keys."""
    start = tl.load(bounds + tl.program_id(2))
    length = tl.load(bounds + tl.program_id(2) + 1) - start
    if tl.program_id(0) * QUERIES >= length:
        return
    rows = (tl.program_id(0) * QUERIES + tl.arange(0, QUERIES))[:, None]
    columns = (tl.program_id(1) * SIZE + tl.arange(0, SIZE))[None, :]
    page = qkv + start.to(tl.int64) * (3 * WIDTH)
    query = tl.load(page + rows * (3 * WIDTH) + columns, rows < length, 0.0)

    largest = tl.full([QUERIES], float("-inf"), tl.float32)
    total = tl.zeros([QUERIES], tl.float32)
    mixed = tl.zeros([QUERIES, SIZE], tl.float32)
    whole = length // KEYS * KEYS
    for last in tl.static_range(2):  # Only a last, partial tile needs a mask.
        for first in range(whole * last, whole + (length - whole) * last, KEYS):
            keys = first + tl.arange(0, KEYS)
            tile = page + keys[:, None] * (3 * WIDTH) + columns
            if last:
                key = tl.load(tile + WIDTH, keys[:, None] < length, 0.0)
                value = tl.load(tile + 2 * WIDTH, keys[:, None] < length, 0.0)
            else:
                key = tl.load(tile + WIDTH)
                value = tl.load(tile + 2 * WIDTH)
            logits = tl.dot(query, tl.trans(key))
            if last:
                logits = tl.where(keys[None, :] < length, logits, float("-inf"))
            larger = tl.maximum(largest, tl.max(logits, 1))
            weights = tl.exp2(logits - larger[:, None])
            shrink = tl.exp2(largest - larger)
            total = total * shrink + tl.sum(weights, 1)
            mixed = tl.dot(weights.to(value.dtype), value, mixed * shrink[:, None])
            largest = larger

    result = (mixed / total[:, None]).to(query.dtype)
    tl.store(context + start.to(tl.int64) * WIDTH + rows * WIDTH + columns, result, rows < length)


@triton.jit
def _add_norm(
    hidden: tl.tensor,
    branch: tl.tensor,
    rounded: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    EPSILON: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """One token."""
    columns = tl.arange(0, BLOCK)
    real = columns < WIDTH
    cells = tl.program_id(0).to(tl.int64) * WIDTH + columns
    summed = tl.load(hidden + cells, real, 0.0) + tl.load(branch + cells, real, 0.0).to(tl.float32)
    centred = tl.where(real, summed - tl.sum(summed) / WIDTH, 0.0)
    variance = tl.sum(centred * centred) / WIDTH
    normed = centred * tl.rsqrt(variance + EPSILON)
    normed = normed * tl.load(weight + columns, real) + tl.load(bias + columns, real)
    tl.store(hidden + cells, normed, real)
    tl.store(rounded + cells, normed.to(rounded.dtype.element_ty), real)
