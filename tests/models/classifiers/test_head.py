import shutil

import numpy as np
import pytest
import torch
from tokenizers import Tokenizer

from edusieve.models.cache import outputs
from edusieve.models.classifiers.encoder import Encoder, load_encoder
from edusieve.models.classifiers.head import Head, classifier, linear_classifier, save_classifier
from edusieve.models.classifiers.source import resolve
from edusieve.models.classifiers.transformer import load_classifier
from edusieve.models.inference import hardware
from edusieve.models.inference.scorer import Scorer
from edusieve.models.sieve.learner import Learner
from tests.support import card_scores, other_encoder, texts

CPU = hardware.choose("cpu", "fp32")
PAGES = texts(12)


@pytest.mark.parametrize("pooling", ["mean", "first"])
def test_the_cards_snippet_and_the_scorer_give_the_linear_score(encoder, tmp_path, pooling):
    frozen = Encoder(resolve(encoder), pooling, max_tokens=24)
    weight = np.random.default_rng(0).normal(size=32)
    expected = outputs(frozen, PAGES, CPU) @ weight + 2.5

    model, saved = linear_classifier(frozen, weight, 2.5)
    save_classifier(model, saved, tmp_path)

    assert saved.model_max_length == 24
    assert card_scores(tmp_path, PAGES) == pytest.approx(expected, abs=1e-4)
    scorer = Scorer(lambda: load_classifier(resolve(str(tmp_path))), CPU)
    assert scorer(PAGES) == pytest.approx(expected, abs=1e-4)


def test_a_saved_tokenizer_has_no_padding_or_cut_left_from_its_encoder(encoder, tmp_path):
    file = shutil.copytree(encoder, tmp_path / "encoder") / "tokenizer.json"
    own = Tokenizer.from_file(str(file))
    own.enable_truncation(8)
    own.enable_padding(length=8)
    own.save(str(file))

    frozen = Encoder(resolve(str(file.parent)))
    save_classifier(*linear_classifier(frozen, np.ones(32), 0.0), tmp_path / "model")

    saved = Tokenizer.from_file(str(tmp_path / "model/tokenizer.json"))
    assert (saved.padding, saved.truncation) == (None, None)


def test_a_full_head_is_saved_as_it_scores(encoder, tmp_path):
    frozen, normal = Encoder(resolve(encoder)), np.random.default_rng(0).normal
    head = Head(normal(size=(32, 32)) / 6, normal(size=32), normal(size=32), 1.5)
    save_classifier(*classifier(frozen, head), tmp_path)
    assert card_scores(tmp_path, PAGES) == pytest.approx(
        head(outputs(frozen, PAGES, CPU)), abs=1e-4
    )


def test_mean_pooling_is_the_normed_mean_of_the_encoders_tokens(encoder):
    bert, plain = load_encoder(resolve(encoder))
    with torch.no_grad():
        states = [bert(**plain(page, return_tensors="pt"))[0][0] for page in PAGES]
    means = torch.nn.functional.layer_norm(torch.stack([s.mean(0) for s in states]), [32])
    assert outputs(Encoder(resolve(encoder)), PAGES, CPU) == pytest.approx(means.numpy(), abs=1e-3)


def test_mpnet_takes_the_mean_although_a_head_sees_only_its_own_token(tmp_path):
    mpnet, plain = load_encoder(resolve(other_encoder(tmp_path, "mpnet")))
    with torch.no_grad():
        mpnet.encoder.relative_attention_bias.weight.zero_()[0, 0] = 20
        states = [mpnet(**plain(page, return_tensors="pt"))[0][0] for page in PAGES]
    mpnet.save_pretrained(tmp_path)
    pooled = torch.tensor(outputs(Encoder(resolve(str(tmp_path))), PAGES, CPU))
    assert torch.cosine_similarity(pooled, torch.stack([s.mean(0) for s in states])).min() > 0.99


@pytest.mark.parametrize("kind", ["mpnet", "xlm-roberta", "modernbert"])
@pytest.mark.parametrize("pooling", ["mean", "first"])
def test_other_encoders_are_saved_for_plain_transformers(tmp_path, kind, pooling):
    frozen = Encoder(resolve(other_encoder(tmp_path / "encoder", kind)), pooling, 48)
    pages = texts(60)
    embeddings = outputs(frozen, pages, CPU)
    passes = np.array(["heart" in page for page in pages])
    head = Learner(embeddings, 2).final(np.arange(60), passes).rescaled(1, 2.5)
    save_classifier(*classifier(frozen, head, embeddings), tmp_path / "model")

    expected, scores = head(embeddings), card_scores(tmp_path / "model", pages)
    assert scores == pytest.approx(expected, abs=0.02 if kind == "modernbert" else 1e-3)
    assert list(scores > 2.5) == list(expected > 2.5)
    scorer = Scorer(lambda: load_classifier(resolve(str(tmp_path / "model"))), CPU)
    assert scorer(pages) == pytest.approx(scores, abs=1e-3)
