import numpy as np
import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st

from edusieve.models.cache import outputs
from edusieve.models.classifiers.encoder import Encoder
from edusieve.models.classifiers.head import classifier, untrained_head
from edusieve.models.classifiers.source import resolve
from edusieve.models.errors import EdusieveError
from edusieve.models.inference import hardware
from edusieve.models.keep import int_score
from edusieve.models.training import metrics, training
from edusieve.models.training.training import assign_folds, fit_published
from tests.support import texts

CPU = hardware.choose("cpu", "fp32")


def noisy_labels(count):
    """Mostly low grades with a rare high tail, which the embeddings only partly explain."""
    random = np.random.default_rng(0)
    embeddings = random.normal(3, 1, (count, 16)).astype(np.float32)
    quality = 1.3 + 0.6 * (embeddings[:, 0] - 3) + random.normal(0, 0.55, count)
    return embeddings, int_score(quality).astype(float)


@pytest.mark.parametrize(("count", "epochs"), [(1000, 20), (training.CROSS_VALIDATE_BELOW, 4)])
def test_the_cut_keeps_as_many_new_pages_as_the_labels_would(count, epochs):
    embeddings, labels = noisy_labels(count + 5000)
    recipe = training.Recipe(epochs=epochs)
    trained = training.train_head(
        None, embeddings[:count], labels[:count], np.arange(count), recipe
    )

    result = metrics.measure(labels[count:], trained.head(embeddings[count:]))
    cut = result["keep_drop"]["3"]
    assert cut["share_kept"] == pytest.approx(cut["share_labelled_keep"], rel=0.3)
    assert cut["mean_f1"]["value"] > 0.68
    assert len(trained.rows) == (count if count == 1000 else count // 10)


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 5)), min_size=1), st.integers(0, 9))
def test_identical_texts_share_a_fold_whatever_their_labels(rows, seed):
    keys, labels = np.array(rows).T
    folds = assign_folds(labels, keys, 5, seed)
    assert len(set(zip(keys, folds, strict=True))) == len(set(keys))


@given(st.lists(st.integers(0, 5), min_size=1, max_size=200), st.integers(0, 9))
def test_every_class_is_spread_evenly(grades, seed):
    labels = np.array(grades)
    folds = assign_folds(labels, np.arange(len(labels)), 10, seed)
    for grade in set(grades):
        assert np.ptp(np.bincount(folds[labels == grade], minlength=10)) <= 1


@settings(max_examples=30)
@given(st.integers(0, 1000), st.integers(1, 49))
def test_calibration_keeps_the_order_and_the_labels_share(seed, kept):
    scores = np.random.default_rng(seed).normal(size=50)
    slope, offset = training.calibration(np.where(np.arange(50) < kept, 4.0, 1.0), scores)
    assert slope > 0
    assert (scores * slope + offset > 2.5).sum() == kept


def test_pages_that_the_encoder_cannot_tell_apart_are_refused():
    with pytest.raises(EdusieveError, match="no difference"):
        training.calibration(np.array([0.0, 5.0]), np.ones(2))


@pytest.mark.parametrize("published", [False, True])
def test_the_best_checkpoint_wins_not_the_last(monkeypatch, encoder, published):
    embeddings, labels = noisy_labels(training.CROSS_VALIDATE_BELOW)
    heads = [training.Head.linear(np.eye(16)[0] * w, 1.3 - 3 * w) for w in (0.05, 0.8, -0.6)]
    for name in ("fit_default", "fit_published"):
        monkeypatch.setattr(training, name, lambda *_, **__: iter(heads))
    keys, recipe = np.arange(len(labels)), training.Recipe(published, epochs=3)

    trained = training.train_head(Encoder(resolve(encoder)), embeddings, labels, keys, recipe)

    assert trained.best_epoch == 2
    assert (trained.head is heads[1]) == published  # Only the default is calibrated.


def test_the_published_recipe_equals_encoding_again_in_each_epoch(encoder):
    frozen, pages = Encoder(resolve(encoder), "first"), texts(20)
    labels = np.arange(20, dtype=np.float32) % 6
    start, embeddings = untrained_head(frozen, 0), outputs(frozen, pages, CPU)
    *_, ours = fit_published(embeddings, labels, np.arange(20), training.Recipe(True, 10), start)

    model, tokenizer = classifier(frozen, start)
    trainable = [*model.bert.pooler.parameters(), *model.classifier.parameters()]
    optimizer = torch.optim.AdamW(trainable, 3e-4, weight_decay=0)
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, 0, 10)
    batch = tokenizer(pages, padding=True, return_tensors="pt")
    for _ in range(10):
        model.zero_grad()
        model(**batch, labels=torch.tensor(labels)).loss.backward()
        torch.nn.utils.clip_grad_norm_(trainable, 1.0)
        optimizer.step()
        schedule.step()

    theirs = model(**batch).logits[:, 0].detach().numpy()
    assert ours(embeddings) == pytest.approx(theirs, abs=1e-5)
    assert np.abs(theirs - start(embeddings)).mean() > 0.01
