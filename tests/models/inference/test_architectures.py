"""Each architecture of the packed pass, against Transformers."""

import numpy as np
import pytest
import torch

from tests.models.classifiers.models import tiny
from tests.models.inference.test_devices import GPU_SHAPES, scorer
from tests.support import card_scores, texts, tokenizer

# With a padding token as text, and a page that is longer than a block of queries.
PAGES = [*texts(9), "", "cell [PAD] atom [PAD]", " ".join(texts(30))]
BIASES = {"attention_bias": True, "mlp_bias": True, "norm_bias": True}
CASES = [
    ("distilbert", {"hidden_dim": 40}),
    ("roberta", {}),
    ("xlm-roberta", {"pad_token_id": 1}),
    ("gte", {}),
    ("modernbert", {"local_attention": 8}),  # Its last layer is local.
    ("modernbert", {"num_hidden_layers": 4, **BIASES}),
    ("modernbert", {"num_hidden_layers": 1}),
    ("modernbert", {"classifier_pooling": "mean", "local_attention": 8}),
    ("modernbert", {"classifier_pooling": "mean", "local_attention": 200}),
]


def saved(folder, kind, options):
    """Unlike a new model's, its norms and biases all matter."""
    model, _ = tiny(folder, kind, max_position_embeddings=610, **options)
    for weight in model.parameters():
        weight.data += 0.2 * torch.randn_like(weight) * (weight.ndim == 1)
    model.save_pretrained(folder)
    tokenizer(model_max_length=600).save_pretrained(folder)
    return str(folder)


@pytest.mark.parametrize(("kind", "options"), CASES)
def test_the_packed_pass_equals_transformers(tmp_path, kind, options):
    folder = saved(tmp_path, kind, options)
    expected = card_scores(folder, PAGES)
    for changes in (GPU_SHAPES, {"plain_attention": True}):
        ours = scorer(folder, **changes)
        assert ours.setup.path == "packed"
        assert ours(PAGES) == pytest.approx(expected, abs=1e-4)
    assert np.abs(scorer(folder, "bf16")(PAGES) - expected).mean() < 0.05 * expected.std()


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("distilbert", {"hidden_dim": 32, "activation": "relu"}),
        ("roberta", {"hidden_act": "gelu_new"}),
        ("modernbert", {"hidden_activation": "silu", "classifier_pooling": "mean"}),
        ("gte", {"rope_parameters": {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 99.0}}),
    ],
)
def test_a_variant_that_is_not_described_runs_through_transformers(tmp_path, kind, options):
    folder = saved(tmp_path, kind, options)
    ours = scorer(folder)
    assert ours.setup.path == "transformers"
    assert ours(PAGES) == pytest.approx(card_scores(folder, PAGES), abs=1e-4)
