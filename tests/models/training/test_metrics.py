import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import classification_report, f1_score, roc_auc_score

from edusieve.models.keep import int_score
from edusieve.models.training import metrics

CARD_MATRIX = np.array(
    [
        [2791, 2858, 45, 0, 0, 0],
        [919, 22343, 3180, 69, 1, 0],
        [3, 3225, 6330, 757, 7, 0],
        [1, 66, 1473, 1694, 173, 0],
        [0, 4, 98, 420, 283, 2],
        [0, 0, 18, 85, 21, 1],
    ]
)


def test_the_cards_matrix_gives_the_cards_report():
    labels, scores = np.divmod(np.repeat(np.arange(36), CARD_MATRIX.ravel()), 6)
    result = metrics.measure(labels, scores)

    lines = [" ".join(line.split()) for line in metrics.as_text(result).splitlines()]
    assert lines[1:10] == [
        "0 0.75 0.49 0.59 5694",
        "1 0.78 0.84 0.81 26512",
        "2 0.57 0.61 0.59 10322",
        "3 0.56 0.50 0.53 3407",
        "4 0.58 0.35 0.44 807",
        "5 0.33 0.01 0.02 125",
        "accuracy 0.71 46867",
        "macro avg 0.60 0.47 0.50 46867",
        "weighted avg 0.71 0.71 0.71 46867",
    ]
    assert result["confusion_matrix"] == CARD_MATRIX.tolist()
    assert round(result["keep_drop"]["3"]["mean_f1"]["value"], 3) == 0.827
    assert round(result["keep_drop"]["3"]["kept_f1"]["value"], 3) == 0.682
    assert any(line.startswith("mean F1 of kept and dropped 0.827 (") for line in lines)


@pytest.mark.filterwarnings("ignore")
@settings(max_examples=30)
@given(st.lists(st.tuples(st.integers(0, 5), st.integers(-4, 24)), min_size=2, max_size=40))
def test_figures_equal_scikit_learns_and_always_print(pairs):
    labels, scores = np.array(pairs).T / [[1], [4]]
    result = metrics.measure(labels, scores)

    theirs = classification_report(int_score(labels), int_score(scores), output_dict=True)
    for name in ("macro", "weighted"):
        expected = [theirs[f"{name} avg"][key] for key in ("precision", "recall", "f1-score")]
        assert list(result[f"{name}_avg"].values()) == pytest.approx(expected)
    cut, keep = result["keep_drop"]["3"], labels >= 3
    if 0 < keep.mean() < 1:
        assert cut["auc"]["value"] == pytest.approx(roc_auc_score(keep, scores))
        mean_f1 = f1_score(keep, scores > 2.5, average="macro")
        assert cut["mean_f1"]["value"] == pytest.approx(mean_f1)
    else:
        assert cut["auc"]["value"] is None
    assert "nan" not in metrics.as_text(result) + json.dumps(result, allow_nan=False)


def test_intervals_cover_the_truth_about_95_times_in_100():
    random = np.random.default_rng(0)

    def figures(count):
        quality = random.normal(1.5, 1, count)
        labels, scores = int_score(quality), quality + random.normal(0, 0.7, count)
        cut = metrics.keep_drop(metrics.confusion(labels, scores), 3)
        area, pearson = metrics.auc(labels >= 3, scores), metrics.correlation(labels, scores)
        return cut["kept_f1"], cut["mean_f1"], area, pearson

    truth = [figure["value"] for figure in figures(300_000)]
    covered = [
        [f["low"] <= true <= f["high"] for f, true in zip(figures(400), truth, strict=True)]
        for _ in range(200)
    ]
    assert np.mean(covered, 0) == pytest.approx([0.95] * 4, abs=0.045)


def test_yes_no_labels_have_two_classes():
    result = metrics.measure(np.array([0, 0, 5, 5]), np.array([1, 2.5, 2.4, 3]), yes_no=True)
    assert list(result["classes"]) == ["no", "yes"]
    assert result["confusion_matrix"] == [[2, 0], [1, 1]]
