from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from edusieve.models.classifiers.source import PUBLISHED, resolve
from edusieve.models.classifiers.transformer import load_classifier
from edusieve.models.errors import EdusieveError
from edusieve.models.inference.hardware import choose
from edusieve.models.inference.scorer import Scorer
from edusieve.models.keep import Keep, int_score
from tests.models.inference.test_devices import GPU_SHAPES, PAGES, scorer
from tests.support import card_scores


@pytest.fixture(scope="module")
def expected(model):
    return card_scores(model, PAGES)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="no oneDNN")
def test_packed_onednn_weights_give_the_same_scores(model, expected):
    assert scorer(model, onednn=True)(PAGES) == pytest.approx(expected, abs=1e-4)


def test_threads_share_one_scorer_and_get_identical_scores(model):
    shared = scorer(model)
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(shared, [PAGES] * 6))
    assert all(np.array_equal(result, scorer(model, streams=1)(PAGES)) for result in results)


def test_out_of_memory_makes_smaller_batches_and_goes_on(model, expected):
    tight = scorer(model, **GPU_SHAPES)
    network, room = tight._network, 700

    def small_device(pages):
        if sum(map(len, pages)) > room:
            raise torch.OutOfMemoryError
        return network(pages)

    tight._network = small_device
    assert tight(PAGES) == pytest.approx(expected, abs=1e-4)
    room = 10
    with pytest.raises(EdusieveError, match="even one page"):
        tight(PAGES)


def test_fp16_overflow_is_scored_again_in_fp32(model):
    def load():
        classifier, plain = load_classifier(resolve(model))
        classifier.bert.encoder.layer[0].intermediate.dense.weight.data *= 1e5
        return classifier, plain

    exact = Scorer(load, choose("cpu", "fp32"))(PAGES[:8])
    assert Scorer(load, choose("cpu", "fp16"))(PAGES[:8]) == pytest.approx(exact, abs=1e-4)


@given(st.floats(-10, 10) | st.sampled_from([0.5, 1.5, 2.5, 3.5, 4.5]))
def test_int_score_is_the_cards_formula(score):
    grade = round(max(0, min(score, 5)))
    assert int_score(np.array([score])).tolist() == [grade]
    assert Keep(3)(np.array([score, np.nan])).tolist() == [grade >= 3, False]


def test_the_published_weights_score_the_cards_sentence():
    try:
        resolve(PUBLISHED)
    except EdusieveError as error:
        assert "--model edu-small" in str(error)
        pytest.skip("the published weights cannot be downloaded")
    scores = scorer(PUBLISHED)(["This is a test sentence."])
    assert scores == pytest.approx([0.07964489609003067], abs=1e-4)
