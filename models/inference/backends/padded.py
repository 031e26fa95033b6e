"""Any architecture, through Transformers' own forward pass."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from edusieve.models.inference.hardware import Hardware
from edusieve.models.inference.sharing import Share, layers
from edusieve.models.inference.tokens import Pages


class Padded:
    """A model that comes with its head gives the head's outputs, worked out in fp32."""

    name = "transformers"

    def __init__(self, model: Any, hardware: Hardware, share: Share) -> None:
        self._device = torch.device(hardware.device)
        self._padding = model.config.pad_token_id
        # A core is full with one page, so padding is pure waste. GPT-2's kin cannot pad, and
        # BART's refuse a batch in which one page holds an end token.
        self.one_by_one = (
            hardware.device == "cpu" or self._padding is None or model.config.is_encoder_decoder
        )
        encoder = model.base_model
        for stage in range(1, share.last):
            _share(layers(encoder)[stage - 1], stage, share)
        for module in layers(encoder).modules():
            if isinstance(module, torch.nn.Linear):
                module.to(hardware.dtype)  # Autocast would round it again for every batch.
        if hardware.dtype != torch.float32:
            encoder.forward = partial(_in_half, encoder.forward, self._device.type, hardware.dtype)
        if encoder is not model and share.last:
            _share(encoder, share.last, share)
        self._model = model.to(self._device)

    def __call__(self, pages: Pages) -> Tensor:
        rows = [torch.tensor(page, dtype=torch.int64) for page in pages]
        ids = torch.nn.utils.rnn.pad_sequence(rows, True, self._padding or 0)
        lengths = torch.tensor([len(page) for page in pages])
        mask = torch.arange(ids.shape[1]) < lengths[:, None]
        mask = mask.long().to(self._device)
        output = self._model(ids.to(self._device), attention_mask=mask, return_dict=True)
        if "logits" in output:
            return output.logits
        # A bare encoder gives what its standard head would take: for ModernBERT, maybe a mean.
        if getattr(self._model.config, "classifier_pooling", None) == "mean":
            return (output.last_hidden_state * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
        return output.last_hidden_state[:, 0]


def _share(module: Any, stage: int, share: Share) -> None:
    if stage > share.skips:
        module.forward = share.giving(stage, module.forward)
        return
    # The module stays, because the code around it reads its settings. Its weights go.
    module.forward = share.take
    for name, _ in list(module.named_children()):
        delattr(module, name)


def _in_half(
    forward: Callable[..., Any], device: str, dtype: torch.dtype, *args: Any, **options: Any
) -> Any:
    with torch.autocast(device, dtype):
        output = forward(*args, **options)
    for name in ("last_hidden_state", "pooler_output"):
        if name in output:
            output[name] = output[name].float()
    return output
