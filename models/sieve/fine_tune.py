"""Train the encoder under a fitted linear head, with the head's own loss."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
import transformers

from edusieve.models.classifiers.encoder import own_layers
from edusieve.models.errors import EdusieveError
from edusieve.models.inference.tokens import PageTokenizer
from edusieve.models.sieve.active import Method
from edusieve.models.sieve.learner import class_weights

_BATCH = 16


def fine_tune(
    model: Any,
    tokenizer: Any,
    pooling: str,
    texts: Sequence[str],
    passes: np.ndarray,
    settings: Method,
    device: str,
    advance: Callable[[int], None] = lambda pages: None,
) -> None:
    """Change a `linear_classifier`, whose output is a margin, in place."""
    torch.manual_seed(settings.seed)
    pages = PageTokenizer(tokenizer, tokenizer.model_max_length)(texts)
    signs = torch.tensor(np.where(passes, 1.0, -1.0), dtype=torch.float32, device=device)
    weights = torch.tensor(class_weights(passes), dtype=torch.float32, device=device)
    # The head is one unit, and added layers only take the mean: a step or dropout ruins them.
    layers = own_layers(model.to(device).eval().requires_grad_(False).base_model, pooling)
    layers.train().requires_grad_(True)
    optimizer = torch.optim.AdamW(layers.parameters(), settings.learning_rate)
    steps = settings.epochs * -(-len(pages) // _BATCH)
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, steps // 10, steps)
    try:
        for _ in range(settings.epochs):
            for batch in torch.randperm(len(pages)).split(_BATCH):
                inputs = tokenizer.pad(
                    {"input_ids": [pages[i] for i in batch]}, return_tensors="pt"
                )
                margin = model(**inputs.to(device)).logits[:, 0] * signs[batch]
                focus = weights[batch] * torch.exp(settings.focal_gamma * F.logsigmoid(-margin))
                (focus * F.softplus(-margin)).mean().backward()
                torch.nn.utils.clip_grad_norm_(layers.parameters(), 1.0)
                optimizer.step()
                schedule.step()
                optimizer.zero_grad()
                advance(len(batch))
    except torch.OutOfMemoryError:
        raise EdusieveError(
            f"{device} ran out of memory in fine-tuning. Lower --max-tokens, or use --device cpu."
        ) from None
    model.eval().cpu()


def cut_keeping(margins: np.ndarray, count: int) -> float:
    """The margin above which `count` pages lie."""
    ranked = np.sort(margins)[::-1]
    edges = np.concatenate([[ranked[0] + 1], ranked, [ranked[-1] - 1]])
    return float(edges[count : count + 2].mean())


def rescale_output(model: Any, slope: float, offset: float) -> None:
    output = getattr(model.classifier, "out_proj", model.classifier)
    output.weight.data *= slope
    output.bias.data = output.bias.data * slope + offset
