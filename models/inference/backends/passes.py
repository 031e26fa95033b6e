"""The work between two int8 multiplies, fused so that each token is read once.

Numba compiles these for the CPU at hand, and needs no C compiler.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numba
import numpy as np
from numpy import float32, ndarray

from edusieve.models.inference.backends.linear import ZERO

# Sums may be reordered, which lets loops use vectors. NaN must still reach the scores.
_compiled = partial(numba.njit, nogil=True, error_model="numpy", fastmath={"reassoc", "contract"})

# erf(x) is 1 - p(x) ** -16 within 3e-7 (Abramowitz and Stegun, 7.1.28). Highest power first.
_ERF = (0.0000430638, 0.0002765672, 0.0001520143, 0.0092705272, 0.0422820123, 0.0705230784, 1)
_P = tuple(float32(c / 2 ** ((6 - i) / 2)) for i, c in enumerate(_ERF))
# 2 ** x between 0 and 1, within 4e-6.
_FIT = np.polynomial.Chebyshev.interpolate(np.exp2, 4, [0, 1]).convert(
    kind=np.polynomial.Polynomial
)
_EXP2 = tuple(_FIT.coef[::-1].astype(float32))


class Rows(NamedTuple):
    """A multiply's unfinished result. The next pass works out `values * steps[:, None] + bias`."""

    values: ndarray
    steps: ndarray
    bias: ndarray
    gelu: bool  # whether GELU is due after that, and a gate if they are twice as wide as the input
    edges: ndarray  # each page's first and last token


def _cached(function: Callable[..., Any]) -> Callable[..., Any]:
    try:
        return _compiled(function, cache=True)
    except RuntimeError:  # Numba found no folder that it may write to.
        return _compiled(function)


@_cached
def quantize(rows: Rows, centre: ndarray, gains: ndarray) -> tuple[ndarray, ndarray, ndarray]:
    """Finish, centre, balance, rotate and round each token.

    Returns the bytes, each token's step, and the tokens at `edges`, only centred.
    """
    values, steps, bias, gelu, edges = rows
    tokens, width = len(values), len(centre)
    rounded = np.empty((tokens, width), np.uint8)
    new_steps = np.empty(tokens, float32)
    exact = np.empty((len(edges), width), float32)
    edge = 0
    row, rotated = np.empty(width, float32), np.empty(width, float32)
    bits = rotated.view(np.int32)
    for token in range(tokens):
        step = steps[token]
        if len(bias) == width:
            for i in range(width):
                value = values[token, i] * step + bias[i]
                row[i] = ((_gelu(value) if gelu else value) - centre[i]) * gains[i]
        else:
            gates, shifts = values[token, width:], bias[width:]
            for i in range(width):
                value = _gelu(values[token, i] * step + bias[i]) * (gates[i] * step + shifts[i])
                row[i] = (value - centre[i]) * gains[i]
        if token == edges[edge]:
            for i in range(width):
                exact[edge, i] = row[i] / gains[i]
            edge += 1
        _rotate(row, rotated)
        largest = np.int32(1 << 28)  # Without signs, floats sort as their bits do. This is 3e-29.
        for i in range(width):
            largest = max(largest, np.int32(bits[i] & 0x7FFFFFFF))
        new_steps[token] = np.int32(largest).view(float32) / float32(127)
        scale = float32(1) / new_steps[token]
        for i in range(width):
            rounded[token, i] = np.int32(rotated[i] * scale + float32(ZERO + 0.5))
    return rounded, new_steps, exact


@_cached
def add_norm(
    hidden: ndarray, branch: Rows, gains: ndarray, shifts: ndarray, epsilon: float, normed: ndarray
) -> None:
    """Add a multiply's result to `hidden`, and norm it into `normed`, which may be `hidden`."""
    values, steps, bias, _, _ = branch
    tokens, width = hidden.shape
    row = np.empty(width, float32)
    for token in range(tokens):
        step = steps[token]
        total = squares = float32(0)
        for i in range(width):
            row[i] = hidden[token, i] + values[token, i] * step + bias[i]
        # A loop that also wrote would add in another order whenever its arrays lay close together.
        for i in range(width):
            total += row[i]
        mean = total / float32(width)
        for i in range(width):
            squares += (row[i] - mean) * (row[i] - mean)
        scale = float32(1 / np.sqrt(squares / width + epsilon))
        for i in range(width):
            hidden[token, i] = row[i]
        for i in range(width):
            normed[token, i] = (row[i] - mean) * scale * gains[i] + shifts[i]


@_cached
def split_heads(values: ndarray, steps: ndarray, bias: ndarray, heads: ndarray) -> None:
    """Finish one page's rows into `heads`, the bits of (heads, tokens, size) in bf16 or fp32."""
    count, tokens, size = heads.shape
    for token in range(tokens):
        step = steps[token]
        for head in range(count):
            row, shifts = values[token, head * size :], bias[head * size :]
            bits = heads[head, token]
            for i in range(size):
                bits[i] = _to_bits(row[i] * step + shifts[i], heads.itemsize)


@_cached
def exp2(logits: ndarray) -> ndarray:
    """Overwrite the bits of bf16 or fp32 rows with 2 to their power. Returns each row's sum."""
    sums = np.empty(len(logits), float32)
    for row in range(len(logits)):
        bits = logits[row]
        total = float32(0)
        for i in range(len(bits)):
            x = np.uint32(bits[i] << (32 - 8 * logits.itemsize)).view(float32)
            x = min(max(x, float32(-110)), float32(110))
            whole = np.floor(x)
            power = np.int32((np.int32(whole) + 127) << 23).view(float32)
            weight = power * _polynomial(_EXP2, x - whole)
            total += weight
            bits[i] = _to_bits(weight, logits.itemsize)
        sums[row] = total
    return sums


@_cached
def rotate(rows: ndarray) -> ndarray:
    rotated = np.empty_like(rows)
    for i in range(len(rows)):
        _rotate(rows[i].copy(), rotated[i])
    return rotated


@_compiled(inline="always")
def _rotate(row: ndarray, rotated: ndarray) -> None:
    """Spread each channel over 64, keeping lengths and angles. Spoils `row`."""
    _mix_fours(row, rotated)
    _mix_fours(rotated, row)
    _mix_fours(row, rotated)


@_compiled()
def _mix_fours(row: ndarray, mixed: ndarray) -> None:
    """One round of a Hadamard transform, which reads far apart and writes side by side."""
    n = len(row) // 4
    first, second, third, fourth = row[:n], row[n : 2 * n], row[2 * n : 3 * n], row[3 * n :]
    for i in range(n):
        a, b, c, d = first[i], second[i], third[i], fourth[i]
        mean = (a + b + c + d) * float32(0.5)
        mixed[4 * i], mixed[4 * i + 1] = mean - a, mean - b
        mixed[4 * i + 2], mixed[4 * i + 3] = mean - c, mean - d


@_compiled(inline="always")
def _gelu(x: float32) -> float32:
    return max(x, float32(0)) - float32(0.5) * abs(x) / _polynomial(_P, abs(x)) ** 16


@_compiled()
def _polynomial(coefficients: tuple[float32, ...], x: float32) -> float32:
    total = coefficients[0]
    for coefficient in coefficients[1:]:
        total = total * x + coefficient
    return total


@_compiled()
def _to_bits(x: float32, size: int) -> np.uint32:
    bits = float32(x).view(np.uint32)
    return np.uint32(bits + 0x8000) >> 16 if size == 2 else bits
