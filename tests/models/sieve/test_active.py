import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score, f1_score

from edusieve.models.sieve.active import Method, PoolLabels, first_batch, learn, narrow
from edusieve.models.sieve.learner import Learner


def topic(share, seed, size=4000):
    """Points and their verdicts: the top `share` along one direction pass."""
    points = np.random.default_rng(seed).normal(size=(size, 32)).astype(np.float32)
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    return points, points[:, 0] > np.quantile(points[:, 0], 1 - share)


def run(points, truth, method, budget, prompt=None):
    asked = []

    def ask(pages):
        asked.extend(pages)
        return {page: truth[page] for page in pages}

    labels = PoolLabels(len(points), ask, lambda: budget - len(asked))
    learner = Learner(points, method.focal_gamma)
    rounds = [first_batch(labels, method), *learn(learner, labels, method, prompt)]
    return learner, labels, rounds, asked


def f1(share, method, budget=400):
    points, truth = topic(share, 0)
    scores = []
    for seed in (1, 2, 3):
        learner, labels, _, _ = run(*topic(share, seed), method, budget)
        scores.append(f1_score(truth, learner.final(*labels.examples())(points) > 0))
    return np.mean(scores)


@pytest.mark.parametrize("selection", ["uncertainty", "interval"])
def test_chosen_labels_teach_more_than_random_ones(selection):
    assert f1(0.03, Method(selection)) > f1(0.03, Method("random")) + 0.05


@pytest.mark.parametrize("share", [0.5, 0.95])
def test_the_cut_is_good_when_passing_is_common(share):
    assert f1(share, Method()) > 0.93


def test_the_cut_is_near_the_best_when_the_model_fits_its_labels_too_well():
    random = np.random.default_rng(0)
    points = random.normal(size=(6000, 256)).astype(np.float32)
    truth = random.random(6000) < 0.05
    points[truth, :16] += 0.9
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    learner, labels, _, _ = run(points[:3000], truth[:3000], Method("random"), 400)
    margins = learner.final(*labels.examples())(points[3000:])
    cuts = np.quantile(margins, np.linspace(0.8, 0.99, 20))
    best = max(f1_score(truth[3000:], margins > cut) for cut in cuts)
    assert f1_score(truth[3000:], margins > 0) > best - 0.1


@pytest.mark.parametrize("rare", [True, False])
@pytest.mark.parametrize("prompt", [None, np.eye(32)[0]])
def test_one_per_cent_is_found_after_a_first_batch_without_any(rare, prompt):
    points, truth = topic(0.01, 0)
    points[truth, 0] += 0.5
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    late = np.argsort(truth, kind="stable")
    points, truth = points[late], truth[late]
    truth = truth == rare
    learner, labels, rounds, _ = run(points, truth, Method(), 200, prompt)
    assert [one.how for one in rounds[:2]] == ["random", "search"]
    assert balanced_accuracy_score(truth, learner.final(*labels.examples())(points) > 0) > 0.97


@settings(max_examples=25)
@given(
    st.sampled_from(["uncertainty", "interval", "random"]),
    st.integers(1, 90),
    st.lists(st.sampled_from([True, False, None]), min_size=2, max_size=60),
)
def test_the_budget_or_the_pool_is_used_up_and_no_page_is_asked_twice(selection, budget, truth):
    points = topic(0.5, 0, len(truth))[0][:, :2].round(1)  # Many of them are equal.
    asked = run(points, truth, Method(selection, batch=5), budget)[3]
    assert len(asked) == len(set(asked)) == min(budget, len(truth))


def test_the_interval_closes_on_the_best_threshold_and_width_widens_it():
    margins = np.random.default_rng(0).normal(size=2000)
    bounds = [narrow(margins, margins > 1.5, -np.inf, np.inf, 2000, width) for width in (0.1, 1)]
    (low, high), (wide_low, wide_high) = bounds
    assert wide_low < 1.4 < low < 1.5 < high < 1.6 < wide_high


def test_without_focus_the_loss_is_balanced_logistic_regression():
    points, truth = topic(0.1, 0, 300)
    points = (points - points.mean(0)) / np.sqrt(points.var(0).sum())
    reference = LogisticRegression(C=1, class_weight="balanced", tol=1e-8).fit(points, truth)
    ours = Learner(points, 0).fit(np.arange(300), truth)
    np.testing.assert_allclose(ours(points), reference.decision_function(points), atol=0.01)
