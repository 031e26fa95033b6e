"""Read a model folder's JSON files, also where they are in a layout that is their maker's own.

Those layouts come with code, which never runs here. Their settings are translated for the same
architecture in Transformers, and refused where that would compute anything else.
"""

import json
from pathlib import Path
from typing import Any, NamedTuple

from edusieve.models.classifiers import files
from edusieve.models.errors import EdusieveError, first_line
from edusieve.models.inference.compute import token_limit

Config = dict[str, Any]

# Where the config of NVIDIA's usual base model differs from Transformers' defaults. With this at
# hand, a folder needs no hub.
_DEBERTA_V3_BASE = {
    "model_type": "deberta-v2",
    "hidden_size": 768,
    "intermediate_size": 3072,
    "num_attention_heads": 12,
    "num_hidden_layers": 12,
    "relative_attention": True,
    "position_buckets": 256,
    "position_biased_input": False,
    "pos_att_type": "p2c|c2p",
    "norm_rel_ebd": "layer_norm",
    "share_att_key": True,
}
# Alibaba's code has a switch for each of these, and Transformers only this value.
_GTE_FIXED = {
    "position_embedding_type": "rope",
    "layer_norm_type": "layer_norm",
    "logn_attention_scale": False,
    "pack_qkv": True,
}
_NO_LIMIT = 10**9  # A tokenizer without a limit states a huge one.


class Layout(NamedTuple):
    config: Config  # as Transformers takes it
    labels: tuple[str, ...]  # none for one output
    token_limit: int
    maker: str | None = None  # "nvidia" or "alibaba", if the config was translated


def read(name: str, folder: Path) -> Layout:
    try:
        config, tokenizer = _json(folder / "config.json"), _json(folder / "tokenizer_config.json")
        stated = tokenizer.get("model_max_length", tokenizer.get("max_len")) or _NO_LIMIT
        if "base_model" in config and "fc_dropout" in config:
            return _nvidia(name, config, stated)
        maker = None
        if config.get("model_type") in ("new", "gte") and "rope_parameters" not in config:
            config = _alibaba(name, config)
            maker = "alibaba"
        layout = Layout(config, _labels(config), int(min(stated, token_limit(config))), maker)
    except (ValueError, TypeError, KeyError, OverflowError, AttributeError) as error:
        raise EdusieveError(
            f"Cannot load {name}: its JSON files are damaged ({first_line(error)}). "
            "Save or download the model again."
        ) from error
    if "model_type" not in config:
        raise EdusieveError(
            f"Cannot load {name}: config.json names no model_type. "
            "It must be a Transformers model that needs no code of its own."
        )
    return layout


def _nvidia(name: str, config: Config, stated: float) -> Layout:
    """A base model given by name, under one linear layer on its first token."""
    base = config["base_model"]
    labels = _labels(config)
    if base == "microsoft/deberta-v3-base":
        encoder: Config = _DEBERTA_V3_BASE
    elif Path(base).is_dir():
        encoder = _json(Path(base, "config.json"))
    else:
        hint = f": {name} names it as its base_model"
        folder, _ = files.from_hub(base, None, "--model", hint, ("config.json",))
        encoder = _json(folder / "config.json")
    if encoder.get("model_type") != "deberta-v2" or not labels:
        raise EdusieveError(
            f"{name} is in NVIDIA's layout, which edusieve runs only with labels and on DeBERTa "
            f"v2 or v3. Its base_model is {base}. Pass another --model."
        )
    if stated >= _NO_LIMIT:  # By their cards, the quality classifier reads more than the others.
        stated = config.get("max_len") or (1024 if "High" in labels else 512)
    if encoder.get("position_biased_input", True):  # Only absolute positions set a limit.
        stated = min(stated, token_limit(encoder))
    head = {"id2label": config["id2label"], "pooler_hidden_act": "linear", "architectures": None}
    return Layout(encoder | head, labels, int(stated), "nvidia")


def _alibaba(name: str, config: Config) -> Config:
    """The `gte` architecture, which its own code calls `new`."""
    scaling = config.get("rope_scaling") or {"type": "ntk", "factor": 1.0}
    unusual = [key for key, value in _GTE_FIXED.items() if config.get(key, value) != value]
    if scaling.get("type") != "ntk" or scaling.get("mixed_b") is not None or scaling["factor"] < 1:
        unusual.append("rope_scaling")
    if unusual:
        raise EdusieveError(
            f"{name} sets {unusual[0]} to {config[unusual[0]]}, which only its own code can run, "
            "and no model's code runs here. Pass another --model."
        )
    # Their scaling raises the base of the rotary positions, and then slows every frequency alike.
    theta = float(config.get("rope_theta", 10000) * scaling["factor"])
    factor = scaling["factor"] ** (2 / (config["hidden_size"] // config["num_attention_heads"]))
    rope = {"rope_type": "linear", "rope_theta": theta, "factor": factor}
    rest = {k: v for k, v in config.items() if k not in ("auto_map", "rope_scaling", "rope_theta")}
    return rest | {"model_type": "gte", "rope_parameters": rope}


def _labels(config: Config) -> tuple[str, ...]:
    names = dict(config.get("id2label") or {})
    count = config.get("num_labels", len(names) or 2)
    if count == 1:
        return ()
    if count != len(names):
        return tuple(f"LABEL_{number}" for number in range(count))
    return tuple(str(names[str(number)]) for number in range(count))


def _json(path: Path) -> Config:
    return dict(json.loads(path.read_text("utf-8"))) if path.exists() else {}
