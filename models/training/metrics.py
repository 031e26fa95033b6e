"""How well scores agree with labels, as figures and as text. An undefined figure is None."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import special, stats

from edusieve.models.keep import Keep, int_score

FORMAT = 1
THRESHOLDS = range(1, 6)
_GRADES = [str(grade) for grade in range(6)]
_DRAWS = 4000
_Z = stats.norm.ppf(0.975)
_KEEP_DROP = {
    "kept_precision": "precision of kept",
    "kept_recall": "recall of kept",
    "kept_f1": "F1 of kept",
    "mean_f1": "mean F1 of kept and dropped",
    "auc": "AUC",
}

Figure = dict[str, float | None]


def measure(labels: np.ndarray, scores: np.ndarray, *, yes_no: bool = False) -> dict[str, Any]:
    """Every figure, with 95% intervals, ready for JSON. Yes and no come as labels 5 and 0."""
    labels, scores = np.asarray(labels, np.float64), np.asarray(scores, np.float64)
    matrix = confusion(labels, scores)
    shown, names = (_at_threshold(matrix, 3), ["no", "yes"]) if yes_no else (matrix, _GRADES)
    return {
        "format": FORMAT,
        "pages": len(labels),
        **class_report(shown, names),
        "confusion_matrix": shown.tolist(),
        "keep_drop": {
            str(t): keep_drop(matrix, t) | {"auc": auc(Keep(t)(labels), scores)} for t in THRESHOLDS
        },
        "correlation": correlation(labels, scores),
        "mean_squared_error": float(np.mean((labels - scores) ** 2)),
    }


def confusion(labels: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Counts of rounded labels (down) against `int_score` (across)."""
    return np.bincount(6 * int_score(labels) + int_score(scores), minlength=36).reshape(6, 6)


def macro_f1(labels: np.ndarray, scores: np.ndarray) -> float:
    return float(class_report(confusion(labels, scores), _GRADES)["macro_avg"]["f1"])


def class_report(matrix: np.ndarray, names: Sequence[str]) -> dict[str, Any]:
    """scikit-learn's classification report, from counts. As there, 0/0 is 0."""
    right = np.diag(matrix)
    support = matrix.sum(1)
    predicted = matrix.sum(0)
    figures = {
        "precision": right / np.maximum(predicted, 1),
        "recall": right / np.maximum(support, 1),
        "f1": 2 * right / np.maximum(support + predicted, 1),
    }

    def average(weights: np.ndarray) -> dict[str, float]:
        return {name: float(np.average(row, weights=weights)) for name, row in figures.items()}

    return {
        "classes": {
            name: {k: float(row[i]) for k, row in figures.items()} | {"support": int(support[i])}
            for i, name in enumerate(names)
        },
        "accuracy": float(right.sum() / matrix.sum()),
        "macro_avg": average(support + predicted > 0),
        "weighted_avg": average(support),
    }


def keep_drop(matrix: np.ndarray, threshold: int) -> dict[str, Any]:
    """The figures for `int_score >= threshold`, with intervals from Jeffreys' posterior."""
    counts = _at_threshold(matrix, threshold).ravel().astype(np.float64)
    draws = _binary(np.random.default_rng(0).dirichlet(counts + 0.5, _DRAWS).T)
    _, wrongly_kept, missed, kept = counts / counts.sum()
    result: dict[str, Any] = {
        "share_labelled_keep": float(missed + kept),
        "share_kept": float(wrongly_kept + kept),
    }
    for name, value in _binary(counts).items():
        low, high = np.quantile(draws[name], [0.025, 0.975])
        result[name] = _figure(value, np.minimum(low, value), np.maximum(high, value))
    return result


def auc(keep: np.ndarray, scores: np.ndarray) -> Figure:
    """The area under the ROC curve, with DeLong's interval on the logit scale."""
    high, low = scores[keep], scores[~keep]
    if not len(high) or not len(low):
        return _figure(np.nan)
    ranks = stats.rankdata(scores)
    beats = (ranks[keep] - stats.rankdata(high)) / len(low)
    beaten = (ranks[~keep] - stats.rankdata(low)) / len(high)
    area = beats.mean()
    if min(len(high), len(low)) < 2 or not 0 < area < 1:
        return _figure(area)
    error = np.sqrt(beats.var(ddof=1) / len(high) + beaten.var(ddof=1) / len(low))
    margin = _Z * error / (area * (1 - area))
    return _figure(area, *special.expit(special.logit(area) + np.array([-margin, margin])))


def correlation(labels: np.ndarray, scores: np.ndarray) -> Figure:
    """Pearson's, with Fisher's interval."""
    if np.ptp(labels) == 0 or np.ptp(scores) == 0:
        return _figure(np.nan)
    result = stats.pearsonr(labels, scores)
    return _figure(result.statistic, *result.confidence_interval())


def _at_threshold(matrix: np.ndarray, threshold: int) -> np.ndarray:
    return np.add.reduceat(np.add.reduceat(matrix, [0, threshold], 0), [0, threshold], 1)


def _binary(counts: np.ndarray) -> dict[str, np.ndarray]:
    dropped, wrongly_kept, missed, kept = counts
    with np.errstate(invalid="ignore"):
        kept_f1 = 2 * kept / (2 * kept + wrongly_kept + missed)
        dropped_f1 = 2 * dropped / (2 * dropped + wrongly_kept + missed)
        return {
            "kept_precision": kept / (kept + wrongly_kept),
            "kept_recall": kept / (kept + missed),
            "kept_f1": kept_f1,
            "mean_f1": (kept_f1 + dropped_f1) / 2,
        }


def _figure(value: Any, low: Any = np.nan, high: Any = np.nan) -> Figure:
    numbers = {"value": value, "low": low, "high": high}
    return {name: float(n) if np.isfinite(n) else None for name, n in numbers.items()}


def as_text(results: dict[str, Any]) -> str:
    """What `measure` returns, for a terminal or a card."""
    rows = zip(results["classes"], results["confusion_matrix"], strict=True)
    matrix = [["", *results["classes"]], *([name, *map(str, row)] for name, row in rows)]
    return (
        f"{_classes(results)}\n\n"
        f"Confusion matrix (labels down, predictions across)\n{_table(matrix)}\n\n"
        f"Keep or drop, with 95% intervals\n{_thresholds(results)}\n\n"
        f"Correlation of score and label: {_interval(results['correlation'])}"
    )


def _classes(results: dict[str, Any]) -> str:
    def row(name: str, figures: dict[str, float]) -> list[str]:
        cells = [f"{figures[key]:.2f}" for key in ("precision", "recall", "f1")]
        return [name, *cells, str(figures.get("support", results["pages"]))]

    return _table(
        [
            ["", "precision", "recall", "f1-score", "support"],
            *(row(name, figures) for name, figures in results["classes"].items()),
            ["accuracy", "", "", f"{results['accuracy']:.2f}", str(results["pages"])],
            row("macro avg", results["macro_avg"]),
            row("weighted avg", results["weighted_avg"]),
        ]
    )


def _thresholds(results: dict[str, Any]) -> str:
    """A block for each threshold, because one wide table would wrap in a terminal."""
    lines = []
    for threshold, cut in results["keep_drop"].items():
        title = f"Threshold {threshold}{' (the default)' if threshold == '3' else ''}"
        labelled = cut["share_labelled_keep"]
        lines.append(f"{title}: keeps {cut['share_kept']:.1%}; the labels keep {labelled:.1%}")
        if 0 < labelled < 1:
            lines += [f"  {name:<29}{_interval(cut[key])}" for key, name in _KEEP_DROP.items()]
    return "\n".join(lines)


def _interval(figure: Figure) -> str:
    if figure["value"] is None:
        return "undefined"
    bounds = "" if figure["low"] is None else f" ({figure['low']:.3f} to {figure['high']:.3f})"
    return f"{figure['value']:.3f}{bounds}"


def _table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.rjust, row, widths)) for row in rows)
