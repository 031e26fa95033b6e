"""The heads of one or more models, on backends that share what they can."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from edusieve.models.inference import sharing
from edusieve.models.inference.architectures import describe, take_head
from edusieve.models.inference.backends.fused import Fused, Varlen
from edusieve.models.inference.backends.packed import Packed
from edusieve.models.inference.backends.padded import Padded
from edusieve.models.inference.hardware import Hardware
from edusieve.models.inference.tokens import Pages


class Network:
    """Gives a page's score, its probability for each label, or a bare encoder's embedding.

    With `shared`, more models may be added. Their outputs stand side by side.
    """

    def __init__(self, model: Any, hardware: Hardware, shared: bool = False) -> None:
        self._hardware, self._shared = hardware, shared
        self._shares: list[sharing.Share] = []
        self._models: list[tuple[Callable[[Pages], Tensor], torch.nn.Module]] = []
        self.add(model)

    def add(self, model: Any) -> None:
        model.eval().requires_grad_(False)
        encoder, head = model.base_model, torch.nn.Sequential()
        if model is not encoder and model.config.num_labels > 1:
            independent = model.config.problem_type == "multi_label_classification"
            head.append(torch.nn.Sigmoid() if independent else torch.nn.Softmax(dim=1))
        if model is not encoder and describe(encoder):
            model, head = encoder, take_head(model) + head

        share = sharing.Share(sharing.stage_keys(encoder) if self._shared else (), self._shares)
        self._shares.append(share)
        body: Callable[[Pages], Tensor] = share.take
        if model is not encoder or not share.skips_all:
            self.backend = _backend(model, self._hardware, share)
            body = share.giving(share.last, self.backend) if model is encoder else self.backend
        self._models.append((body, self._hardware.own_copy(head)))

    def __call__(self, pages: Pages) -> Tensor:
        if self.backend.one_by_one and len(pages) > 1:
            return torch.cat([self([page]) for page in pages])
        with sharing.one_batch():
            outputs = [head(body(pages)) for body, head in self._models]
        return torch.cat(outputs, dim=1).squeeze(1)


def _backend(model: Any, hardware: Hardware, share: sharing.Share) -> Packed | Padded:
    """The fastest that suits."""
    if hardware.precision == "int8":
        from edusieve.models.inference.backends.int8 import Int8  # Numba is slow to import.

        return Int8(model, hardware, share)
    if not describe(model.base_model):
        return Padded(model, hardware, share)
    kind = next((kind for kind in (Fused, Varlen) if kind.suits(model, hardware)), Packed)
    return kind(model, hardware, share)
