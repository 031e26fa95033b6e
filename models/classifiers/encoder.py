"""A frozen encoder, on which heads are trained, and how its tokens become a page's embedding."""

import copy
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import torch

from edusieve.models.classifiers import files
from edusieve.models.classifiers.source import SMALL, ModelRef, load_pretrained, small_model
from edusieve.models.errors import EdusieveError
from edusieve.models.inference.compute import Pair
from edusieve.models.urls import filesystem

KINDS = ("bert", "mpnet", "roberta", "xlm-roberta", "modernbert")
Pooling = Literal["mean", "first"]
_POOLING_FILE = "1_Pooling/config.json"

# Large enough that the first token's own residual is lost beside the mean.
_GAIN = 1e4
# Transformers' own forward pass runs this layer in half precision too, where 1e4 would overflow.
_HALF_SAFE_GAIN = 1e3


@dataclass(frozen=True)
class Encoder:
    ref: ModelRef
    pooling: Pooling = "mean"
    max_tokens: int = 512

    @property
    def fingerprint(self) -> str:
        return f"{self.ref.fingerprint}-{self.pooling}-{self.max_tokens}"

    def load(self) -> Pair:
        """A (model, tokenizer) that a `Scorer` gets the embeddings from, cut at `max_tokens`."""
        model, tokenizer = load_encoder(self.ref)
        tokenizer.model_max_length = min(self.max_tokens, tokenizer.model_max_length)
        set_pooling(model, self.pooling)
        return model, tokenizer


def own_pooling(ref: ModelRef) -> Pooling:
    """As Sentence Transformers noted it. An encoder made for its first token has a poor mean."""
    folder: str | Path = ref.name
    if ref.revision:
        wanted = ("config.json", _POOLING_FILE)
        folder, _ = files.from_hub(
            ref.name, ref.revision, "--encoder", ", or pass --pooling", wanted
        )
    fs, path = filesystem(f"{folder}/{_POOLING_FILE}")
    try:
        noted = json.loads(fs.cat_file(path))
    except FileNotFoundError:
        return "mean"
    except ValueError:
        raise EdusieveError(f"{folder}/{_POOLING_FILE} is not JSON. Pass --pooling.") from None
    is_first = noted.get("pooling_mode_cls_token") or noted.get("pooling_mode") == "cls"
    return "first" if is_first else "mean"


def load_encoder(ref: ModelRef) -> Pair:
    """A fresh fp32 (model, tokenizer) with no head. Its pooler is random if the files hold none."""
    if ref.name == SMALL:
        raise EdusieveError(f"{SMALL} is a classifier. Its encoder is {small_model()[1].name}.")
    model, tokenizer, missing = load_pretrained(ref, "AutoModel")
    is_known = model.config.model_type in KINDS and not getattr(model.config, "is_decoder", False)
    if not is_known or any(not key.startswith("pooler") for key in missing):
        raise EdusieveError(
            f"{ref.name} is not a whole BERT, MPNet, RoBERTa, XLM-R or ModernBERT encoder. "
            "Pass one as --encoder, such as intfloat/e5-small-v2."
        )
    return model, tokenizer


def own_layers(model: Any, pooling: str) -> Any:
    """The encoder's layers, without those that `set_pooling` added."""
    if model.config.model_type == "modernbert":
        return model.layers
    return model.encoder.layer[: -len(_shifts(model))] if pooling == "mean" else model.encoder.layer


def set_pooling(model: Any, pooling: str) -> None:
    """A standard head sees only the first token, so a mean must be taken inside the encoder."""
    if model.config.model_type == "modernbert":  # Its head can take the mean by itself.
        model.config.classifier_pooling = "mean" if pooling == "mean" else "cls"
    elif pooling == "mean":
        for shift in _shifts(model):
            _add_mean_layer(model, shift)


def _shifts(model: Any) -> list[int]:
    """MPNet's position bias holds some heads to nearby tokens, in every layer.

    So it takes the mean twice, and the second time each dimension goes through another head.
    """
    return [0, model.config.hidden_size // 2] if model.config.model_type == "mpnet" else [0]


def _add_mean_layer(model: Any, shift: int) -> None:
    """Append a layer whose first token is the layer-normed mean of all the page's tokens.

    Zero queries attend evenly, the matrices pass the mean on, and the feed-forward part is zero.
    """
    layer = copy.deepcopy(model.encoder.layer[-1])
    attention = layer.attention
    if model.config.model_type == "mpnet":
        value, mix, norm = attention.attn.v, attention.attn.o, attention.LayerNorm
    else:
        value, mix, norm = attention.self.value, attention.output.dense, attention.output.LayerNorm
        attention.self.config = model.config
    shifted = torch.eye(model.config.hidden_size).roll(shift, 0)
    gain = _GAIN if model.config.model_type == "bert" else _HALF_SAFE_GAIN
    with torch.no_grad():
        for parameter in layer.parameters():
            parameter.zero_()
        value.weight.copy_(shifted)
        mix.weight.copy_(shifted.T * gain)
        norm.weight.fill_(1)
        layer.output.LayerNorm.weight.fill_(1)
    model.encoder.layer.append(layer)
    model.config.num_hidden_layers += 1
