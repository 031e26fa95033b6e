"""An encoder's forward pass, with pages packed end to end instead of padded."""

import math
from collections.abc import Callable
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from edusieve.models.inference import sharing
from edusieve.models.inference.architectures import Layer, describe
from edusieve.models.inference.backends import attention
from edusieve.models.inference.backends.linear import Activation, Linear, linear
from edusieve.models.inference.hardware import Hardware
from edusieve.models.inference.tokens import Pages


class Batch(NamedTuple):
    lengths: list[int]
    ids: Tensor
    positions: Tensor
    bounds: Tensor  # where each page starts, and where the last one ends


class Packed:
    """Torch's ordinary operations, on any device. Sums and norms stay in fp32.

    So does the last layer, where it is needed for the first token only.
    """

    name = "packed"  # as the manifest records it
    one_by_one = False
    _by_multiplies = staticmethod(attention.by_multiplies)

    def __init__(self, encoder: Any, hardware: Hardware, share: sharing.Share) -> None:
        """Takes over the weights of a fresh fp32 encoder, less the layers that it skips."""
        described = describe(encoder)
        assert described is not None
        del sharing.layers(encoder)[:]
        layers = described.layers
        self._hardware, self._share = hardware, share
        self._heads = encoder.config.num_attention_heads
        self._padding = described.padding
        self._pre_norm = described.pre_norm
        self._reach = max(layer.reach or 0 for layer in layers)
        self._attention = self._by_multiplies if hardware.plain_attention else attention.by_kernel
        self._words = described.words.to(hardware.device, copy=True)
        self._places = described.places.to(hardware.device, copy=True)
        first_norm = layers[share.skips - 1].down_norm if share.skips else described.norm
        self._first_norm = self._norm(first_norm)
        self._last = None if described.mean else self._in_fp32(layers.pop())
        del layers[: share.skips]
        # Popping frees each layer's original weights as soon as they are converted.
        self._layers = [self._convert(self._in_fp32(layers.pop(0))) for _ in range(len(layers))]

    def __call__(self, pages: Pages) -> Tensor:
        """The state that a head reads, for each page. Safe to call from many threads."""
        batch = self._pack(pages)
        if self._reach:
            mask = attention.window_mask(batch.positions, self._reach, self._hardware.dtype)
            nearby = partial(attention.in_windows, self._attention, mask)
        hidden, rows = self._start(batch)
        for stage, layer in enumerate(self._layers, self._share.skips + 1):
            qkv = layer.qkv(rows)
            if layer.frequencies is not None:
                qkv = self._rotate(qkv, batch, layer.frequencies)
            if layer.reach:
                context = self._attend_in_spans(qkv, [len(hidden)], nearby)
            else:
                context = self._attend(qkv, batch)
            branch = layer.mix(context)
            hidden, rows = self._add_norm(hidden, branch, layer.mix_norm, self._pre_norm)
            branch = layer.down(layer.up(rows))
            if stage in self._share.wanted:
                self._share.give(stage, (hidden.clone(), branch))
            hidden, rows = self._add_norm(hidden, branch, layer.down_norm, self._pre_norm)
        normed = self._floats(rows) if self._pre_norm else hidden
        if self._last is None:
            return torch.stack([page.mean(0) for page in normed.split(batch.lengths)])
        return self._first_token(self._last, hidden, normed, batch)

    def _in_fp32(self, layer: Layer) -> Layer:
        """A copy on the device, in which each matrix is a weight and a bias."""
        qkv, mix, up, down = map(self._joined, (layer.qkv, layer.mix, layer.up, layer.down))
        if (frequencies := layer.frequencies) is not None:
            frequencies = frequencies.to(self._hardware.device)
            for part in qkv:  # Transformers pairs each head's two halves, and we pair neighbours.
                halves = part.unflatten(0, (3, self._heads, 2, -1))[:2]
                halves.copy_(halves.transpose(2, 3).clone().reshape_as(halves))
        mix_norm, down_norm = self._norm(layer.mix_norm), self._norm(layer.down_norm)
        return Layer(qkv, mix, mix_norm, up, down, down_norm, frequencies, layer.reach)

    def _joined(self, parts: list[Any]) -> tuple[Tensor, Tensor]:
        weight = torch.cat([part.weight for part in parts]).to(self._hardware.device)
        if parts[0].bias is None:
            return weight, weight.new_zeros(len(weight))
        return weight, torch.cat([part.bias for part in parts]).to(weight.device)

    def _norm(self, norm: Any) -> Any:
        if norm.bias is None:
            norm.bias = torch.nn.Parameter(torch.zeros_like(norm.weight), requires_grad=False)
        return self._hardware.own_copy(norm)

    def _convert(self, layer: Layer) -> Layer:
        weight, bias = layer.qkv
        width = weight.shape[1]
        for part in (weight, bias):
            part[:width] *= math.log2(math.e) / math.sqrt(width // self._heads)
        if layer.frequencies is None:
            bias[width : 2 * width] = 0  # It adds the same to every logit, which softmax cancels.
        return layer._replace(
            qkv=self._linear(weight, bias),
            mix=self._linear(*layer.mix),
            up=self._linear(layer.up[0], layer.up[1], "gated" if _is_gated(layer) else "gelu"),
            down=self._linear(*layer.down),
        )

    def _linear(self, weight: Tensor, bias: Tensor, activation: Activation = None) -> Linear:
        return linear(weight, bias, self._hardware, activation)

    def _pack(self, pages: Pages) -> Batch:
        lengths = [len(page) for page in pages]
        bounds = np.cumsum([0, *lengths])
        ids = np.fromiter(chain.from_iterable(pages), np.int32, bounds[-1])
        counted = ids != self._padding
        so_far = np.cumsum(np.append(0, counted))
        positions = (so_far[1:] - np.repeat(so_far[bounds[:-1]], lengths)) * counted + self._padding
        return Batch(lengths, *map(self._upload, (ids, positions, bounds)))

    def _upload(self, array: np.ndarray) -> Tensor:
        numbers = torch.from_numpy(array.astype(np.int32))
        if self._hardware.device.startswith("cuda"):
            numbers = numbers.pin_memory()  # So that the copy does not wait for the batch before.
        return numbers.to(self._hardware.device, non_blocking=True)

    def _start(self, batch: Batch) -> tuple[Tensor, Any]:
        if self._share.skips:
            hidden, branch = self._share.take()
            return self._add_norm(hidden.clone(), branch, self._first_norm, self._pre_norm)
        words = F.embedding(batch.ids, self._words)
        places = F.embedding(batch.positions, self._places)
        return self._add_norm(words, places, self._first_norm, False)

    def _add_norm(self, hidden: Tensor, branch: Any, norm: Any, pre: bool) -> tuple[Tensor, Any]:
        """The residual in fp32, and the normed sum for the next multiply. Overwrites `hidden`."""
        normed = norm(hidden.add_(branch))
        return hidden if pre else normed, normed.to(self._hardware.dtype)

    def _floats(self, rows: Any) -> Tensor:
        return rows.float()

    def _rotate(self, qkv: Any, batch: Batch, frequencies: Tensor) -> Any:
        queries_and_keys = qkv.unflatten(1, (3 * self._heads, -1))[:, : 2 * self._heads]
        attention.rotate(queries_and_keys, batch.positions, frequencies)
        return qkv

    def _attend(self, qkv: Any, batch: Batch) -> Any:
        return self._attend_in_spans(qkv, batch.lengths, self._attention)

    def _attend_in_spans(self, qkv: Any, lengths: list[int], attend: Callable[..., None]) -> Any:
        qkv = qkv.unflatten(1, (3, self._heads, -1))
        context = qkv.new_empty(qkv[:, 0].shape)
        for span, its_context in zip(qkv.split(lengths), context.split(lengths), strict=True):
            attend(span.permute(1, 2, 0, 3), its_context.transpose(0, 1))
        return context.flatten(1)

    def _first_token(self, layer: Layer, hidden: Tensor, normed: Tensor, batch: Batch) -> Tensor:
        """With one query a page, the key and value matrices apply to it, not to every token."""
        heads, width = self._heads, hidden.shape[1]
        longest = max(batch.lengths)
        positions = torch.arange(min(longest, (layer.reach or longest) + 1), device=hidden.device)
        rows, ends = batch.bounds[:-1, None] + positions, batch.bounds[1:, None]
        tokens = F.embedding(rows.minimum(ends - 1), normed)
        to_query, to_key, to_value = zip(*(part.chunk(3) for part in layer.qkv), strict=True)

        query = F.linear(tokens[:, 0], *to_query).view(len(tokens), heads, -1)
        query = query * (width // heads) ** -0.5
        if layer.frequencies is None:
            logits = torch.einsum("phd,hdw->phw", query, to_key[0].view(heads, -1, width))
            logits = logits @ tokens.mT
        else:  # Each key is turned by its own position, so none can be skipped.
            keys = F.linear(tokens, *to_key).unflatten(2, (heads, -1))
            attention.rotate(keys, positions, layer.frequencies)
            logits = torch.einsum("phd,pthd->pht", query, keys)
        mixed = logits.masked_fill_((rows >= ends)[:, None], -torch.inf).softmax(-1) @ tokens
        context = torch.einsum("phw,hdw->phd", mixed, to_value[0].view(heads, -1, width))

        branch = F.linear(context.flatten(1) + to_value[1], *layer.mix)
        summed = branch + F.embedding(rows[:, 0], hidden)
        first = layer.mix_norm(summed)
        up = F.linear(first, *layer.up)
        up = F.gelu(up.chunk(2, 1)[0]) * up.chunk(2, 1)[1] if _is_gated(layer) else F.gelu(up)
        return layer.down_norm(F.linear(up, *layer.down) + (summed if self._pre_norm else first))


def _is_gated(layer: Layer) -> bool:
    return bool(len(layer.up[0]) > layer.down[0].shape[1])
