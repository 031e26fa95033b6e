"""Put a trained head on an encoder, as an ordinary Transformers classifier with one output."""

import copy
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import safetensors.numpy
import torch

from edusieve.models.classifiers.encoder import Encoder
from edusieve.models.classifiers.source import HEAD_FORMAT
from edusieve.models.inference.compute import Pair
from edusieve.models.keep import CUT

# tanh(x) is x for small x: at this scale a score of 5 is off by 3e-6, and one of 15 by 7e-5.
_LINEAR_SCALE = 2.0**-12
_SATURATED = 20.0


@dataclass(frozen=True)
class Head:
    """A hidden and an output layer: tanh(embedding @ inner.T + inner_bias) @ outer + bias."""

    inner: np.ndarray
    inner_bias: np.ndarray
    outer: np.ndarray
    bias: float

    @classmethod
    def linear(cls, weight: np.ndarray, bias: float) -> Self:
        inner = np.asarray(weight, np.float32).reshape(1, -1) * np.float32(_LINEAR_SCALE)
        inner_bias = np.array([bias * _LINEAR_SCALE], np.float32)
        return cls(inner, inner_bias, np.array([1 / _LINEAR_SCALE], np.float32), 0.0)

    def rescaled(self, slope: float, offset: float) -> "Head":
        return Head(self.inner, self.inner_bias, self.outer * slope, self.bias * slope + offset)

    def __call__(self, embeddings: np.ndarray) -> np.ndarray:
        return np.tanh(embeddings @ self.inner.T + self.inner_bias) @ self.outer + self.bias


def most_units(embeddings: np.ndarray) -> int:
    """A standard head has a unit for each dimension, and ModernBERT's needs two for itself."""
    return max(2, embeddings.shape[1] - 2)


def untrained_head(encoder: Encoder, seed: int) -> Head:
    """As Transformers starts one: the encoder's own pooler if it has one, and the rest random."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        model, _ = encoder.load()
        width = model.config.hidden_size
        hidden = (
            model.pooler.dense if hasattr(model, "pooler") else torch.nn.Linear(width, width - 2)
        )
        outer = torch.randn(hidden.out_features) * model.config.initializer_range
    inner, inner_bias = (p.detach().numpy().copy() for p in hidden.parameters())
    return Head(inner, inner_bias, outer.numpy(), 0.0)


def linear_classifier(encoder: Encoder, weight: np.ndarray, bias: float) -> Pair:
    """A (model, tokenizer) whose score is `embedding @ weight + bias`."""
    return classifier(encoder, Head.linear(weight, bias))


def classifier(encoder: Encoder, head: Head, typical: np.ndarray | None = None) -> Pair:
    """A (model, tokenizer) whose score is `head(embedding)`. `typical` are some embeddings."""
    from transformers import AutoModelForSequenceClassification

    base, tokenizer = encoder.load()
    kind = base.config.model_type
    config = copy.deepcopy(base.config)
    config.update({"num_labels": 1, "problem_type": "regression"})
    if kind == "modernbert":
        config.update({"classifier_activation": "tanh", "classifier_bias": True})
    with torch.device("meta"):  # Every weight is replaced below, so none is worth initialising.
        model = AutoModelForSequenceClassification.from_config(config)
    setattr(model, model.base_model_prefix, base)
    model.classifier.to_empty(device="cpu")
    if kind == "bert":
        hidden, output = base.pooler.dense, model.classifier
    elif kind == "modernbert":
        model.head.to_empty(device="cpu").norm.reset_parameters()
        hidden, output = model.head.dense, model.classifier
        head = _through_layer_norm(head, typical)
    else:
        base.pooler = None
        hidden, output = model.classifier.dense, model.classifier.out_proj
    units = len(head.outer)
    with torch.no_grad():
        for parameter in (hidden.weight, hidden.bias, output.weight):
            parameter.zero_()
        hidden.weight[:units] = torch.tensor(head.inner)
        hidden.bias[:units] = torch.tensor(head.inner_bias)
        output.weight[0, :units] = torch.tensor(head.outer)
        output.bias.fill_(head.bias)
    return model.eval(), tokenizer


def _through_layer_norm(head: Head, typical: np.ndarray | None) -> Head:
    """ModernBERT norms the hidden units. This head then gives the same side of the cut exactly.

    Output weights that sum to zero undo the norm's shift. Its scale is left, and hardly varies:
    every other unit is turned over, and the spare ones are held at 1 and -1.
    """
    units, width = head.inner.shape
    signs = np.resize([1.0, -1.0], width)
    spare = width - units
    inner = np.vstack([head.inner, np.zeros((spare, width))])
    inner_bias = np.append(head.inner_bias, np.full(spare, _SATURATED))
    outer = np.append(head.outer, np.zeros(spare))
    # Once turned, two spare units add the bias between them, and bring the weights' sum to zero.
    outer[-2:] = (head.bias - CUT - signs[-2:] * (outer @ signs)) / 2
    inner, inner_bias, outer = inner * signs[:, None], inner_bias * signs, outer * signs
    embeddings = np.zeros((1, width)) if typical is None else typical[:2000]
    scale = np.median(np.tanh(embeddings @ inner.T + inner_bias).std(axis=1))
    return Head(inner, inner_bias, outer * scale, CUT)


def save_classifier(model: Any, tokenizer: Any, folder: Path) -> None:
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    # safetensors writes for its owner only, and workers often run as another user.
    mode = (folder / "config.json").stat().st_mode
    for weights in folder.glob("*.safetensors"):
        weights.chmod(mode)


def head_file(encoder: Encoder, head: Head) -> bytes:
    """The head alone, with the name of its encoder: the form in which `edu-small` ships."""
    settings = {
        "format": HEAD_FORMAT,
        "encoder": encoder.ref.pinned_name,
        "pooling": encoder.pooling,
        "max_tokens": encoder.max_tokens,
    }
    tensors = {name: np.array(value, np.float32) for name, value in vars(head).items()}
    return safetensors.numpy.save(tensors, {"edusieve": json.dumps(settings)})


def load_head(path: Path) -> Head:
    tensors = safetensors.numpy.load_file(path)
    return Head(tensors["inner"], tensors["inner_bias"], tensors["outer"], float(tensors["bias"]))
