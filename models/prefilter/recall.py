"""Exact binomial bounds on recall: the promise that a cut makes, and the audit that checks it."""

import math

import numpy as np
from scipy import stats

CONFIDENCE = 0.95


def kept_needed(recall: float) -> int:
    """The fewest kept pages that can vouch for `recall`: all of them must get through."""
    return math.ceil(math.log(1 - CONFIDENCE) / math.log(recall))


def misses_allowed(kept: int, recall: float) -> int:
    """How many of `kept` unseen pages may fall below the cut. -1 if they are too few for any cut.

    A cut at the (m + 1)th lowest guess breaks the promise only if at most m of the pages lie in
    the lowest 1 - `recall` of all kept pages. That count is binomial, whatever the student.
    """
    chances = stats.binom.cdf(np.arange(kept + 1), kept, 1 - recall)
    return int(np.count_nonzero(chances <= 1 - CONFIDENCE)) - 1


def pick_cut(guesses: np.ndarray, recall: float) -> float:
    """The highest cut that keeps the promise, from the guesses for unseen kept pages."""
    misses = misses_allowed(len(guesses), recall)
    return float(np.sort(guesses)[misses]) if misses >= 0 else -math.inf


def estimate_recall(
    *, kept_through: int, unscored: int, audited: int, audited_kept: int
) -> tuple[float, float, float] | None:
    """(estimate, low, high) for the share of the model's kept pages that got through.

    Only the kept pages among the `unscored` are unknown. Each skipped page had the same chance
    of an audit, so `audited_kept` is binomial in all the skipped kept pages. Solving for their
    number gives negative binomial quantiles.
    """
    if kept_through + audited_kept == 0 or (unscored and not audited):
        return None
    likely = most = fewest = 0.0
    if unscored:
        chance = audited / (audited + unscored)
        tail = (1 - CONFIDENCE) / 2
        likely = audited_kept / audited * unscored
        most = max(likely, min(unscored, stats.nbinom.ppf(1 - tail, audited_kept + 1, chance)))
        fewest = min(likely, stats.nbinom.ppf(tail, audited_kept, chance)) if audited_kept else 0
    estimate, low, high = (
        float(kept_through / (kept_through + audited_kept + lost))
        for lost in (likely, most, fewest)
    )
    return estimate, low, high
