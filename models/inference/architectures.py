"""Each architecture that the packed pass runs, described by the parts of its Transformers model."""

from typing import Any, NamedTuple

from torch import Tensor, nn


class Layer(NamedTuple):
    """A matrix is given as a list of linear modules, whose outputs stand side by side."""

    qkv: Any
    mix: Any
    mix_norm: nn.LayerNorm  # follows attention
    up: Any  # If twice as wide as `down` takes, its second half gates the first.
    down: Any
    down_norm: nn.LayerNorm  # follows the feed-forward part
    frequencies: Tensor | None = None  # of rotary positions
    reach: int | None = None  # how far a token sees to each side, if not to the page's ends


class Architecture(NamedTuple):
    words: Tensor
    places: Tensor  # what is added to a word at each position
    norm: nn.LayerNorm  # follows that sum
    layers: list[Layer]
    padding: int = -1  # Positions count from just after this id, and skip it.
    pre_norm: bool = False  # whether the layers' norms leave the residual sum as it is
    mean: bool = False  # whether a page's state is its tokens' mean, instead of its first token


def describe(encoder: Any) -> Architecture | None:
    """None for an encoder that the packed pass cannot run."""
    config = encoder.config
    names = ("hidden_act", "activation", "hidden_activation")
    gelu = all(getattr(config, name, "gelu") == "gelu" for name in names)
    known = config.model_type in _DESCRIPTIONS and not getattr(config, "is_decoder", False)
    return _DESCRIPTIONS[config.model_type](encoder) if gelu and known else None


def take_head(model: Any) -> nn.Sequential:
    """What turns a page's state into logits, for a classifier whose encoder is described here."""
    kind = model.config.model_type
    if kind == "distilbert":
        return nn.Sequential(model.pre_classifier, nn.ReLU(), model.classifier)
    if kind == "modernbert":
        return nn.Sequential(model.head, model.classifier)
    if kind in ("roberta", "xlm-roberta"):
        return nn.Sequential(model.classifier.dense, nn.Tanh(), model.classifier.out_proj)
    dense = model.base_model.pooler.dense
    model.base_model.pooler = None
    return nn.Sequential(dense, nn.Tanh(), model.classifier)


def _bert(encoder: Any) -> Architecture | None:
    if getattr(encoder.config, "position_embedding_type", "absolute") != "absolute":
        return None
    layers = [
        Layer(
            [layer.attention.self.query, layer.attention.self.key, layer.attention.self.value],
            [layer.attention.output.dense],
            layer.attention.output.LayerNorm,
            [layer.intermediate.dense],
            [layer.output.dense],
            layer.output.LayerNorm,
        )
        for layer in encoder.encoder.layer
    ]
    tables = encoder.embeddings
    places = tables.position_embeddings.weight + tables.token_type_embeddings.weight[0]
    padding = getattr(tables, "padding_idx", -1)  # RoBERTa's one difference
    return Architecture(tables.word_embeddings.weight, places, tables.LayerNorm, layers, padding)


def _distilbert(encoder: Any) -> Architecture:
    layers = [
        Layer(
            [layer.attention.q_lin, layer.attention.k_lin, layer.attention.v_lin],
            [layer.attention.out_lin],
            layer.sa_layer_norm,
            [layer.ffn.lin1],
            [layer.ffn.lin2],
            layer.output_layer_norm,
        )
        for layer in encoder.transformer.layer
    ]
    tables = encoder.embeddings
    places = tables.position_embeddings.weight
    return Architecture(tables.word_embeddings.weight, places, tables.LayerNorm, layers)


def _gte(encoder: Any) -> Architecture | None:
    if encoder.rotary_emb.rope_type not in ("default", "linear"):
        return None
    layers = [
        Layer(
            [layer.self_attn.q_proj, layer.self_attn.k_proj, layer.self_attn.v_proj],
            [layer.self_attn.o_proj],
            layer.post_attention_layernorm,
            [layer.mlp.gate_proj, layer.mlp.up_proj],
            [layer.mlp.down_proj],
            layer.post_mlp_layernorm,
            encoder.rotary_emb.inv_freq,
        )
        for layer in encoder.layers
    ]
    words, types = encoder.embeddings.word_embeddings, encoder.embeddings.token_type_embeddings
    place = words.weight.new_zeros(words.embedding_dim) if types is None else types.weight[0]
    places = place.expand(encoder.config.max_position_embeddings, -1)
    return Architecture(words.weight, places, encoder.embeddings.LayerNorm, layers)


def _modernbert(encoder: Any) -> Architecture | None:
    config, rotary = encoder.config, encoder.rotary_emb
    if not set(rotary.rope_type.values()) <= {"default", "linear"}:
        return None
    next_norms = [*(layer.attn_norm for layer in encoder.layers[1:]), encoder.final_norm]
    layers = [
        Layer(
            [layer.attn.Wqkv],
            [layer.attn.Wo],
            layer.mlp_norm,
            [layer.mlp.Wi],
            [layer.mlp.Wo],
            next_norm,
            getattr(rotary, f"{layer.attention_type}_inv_freq"),
            config.sliding_window if layer.attention_type == "sliding_attention" else None,
        )
        for layer, next_norm in zip(encoder.layers, next_norms, strict=True)
    ]
    words = encoder.embeddings.tok_embeddings.weight
    places = words.new_zeros(config.hidden_size).expand(config.max_position_embeddings, -1)
    mean = config.classifier_pooling == "mean"
    return Architecture(words, places, encoder.embeddings.norm, layers, pre_norm=True, mean=mean)


_DESCRIPTIONS = {
    "bert": _bert,
    "roberta": _bert,
    "xlm-roberta": _bert,
    "distilbert": _distilbert,
    "gte": _gte,
    "modernbert": _modernbert,
}
