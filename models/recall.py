"""Exact binomial bounds on recall: the promise that a cut makes, and the audit that checks it."""

from __future__ import annotations

from scipy import stats

CONFIDENCE = 0.95


def estimate_recall(
    *, kept_through: int, unscored: int, audited: int, audited_kept: int
) -> tuple[float, float, float] | None:
    """(estimate, low, high) for the share of the model's kept pages that got through.

    Only the kept pages among the `unscored` are unknown. The `audited` pages are a random part
    of the skipped ones, so their rate, with its Clopper-Pearson interval, stands for the rest.
    """
    if kept_through + audited_kept == 0 or (unscored and not audited):
        return None
    rates = [0.0, 0.0, 0.0]
    if unscored:
        interval = stats.binomtest(audited_kept, audited).proportion_ci(CONFIDENCE)
        rates = [audited_kept / audited, interval.high, interval.low]
    estimate, low, high = (
        float(kept_through / (kept_through + audited_kept + rate * unscored)) for rate in rates
    )
    return estimate, low, high
