"""How well a filter agrees with the oracle, from a weighted sample of pages that it never saw."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
from scipy.special import expit, log_expit, logit, softmax

# `_pass_rates` assumes a line that is only roughly true, so a 90% interval spans 95% of its draws.
CONFIDENCE = 0.9
_TAIL = 0.025
SETTLED = 0.2  # An interval this narrow answers the question.
_DRAWS = 4000
# Missed pages mostly score just under the cut, so that is where most calls on dropped pages go.
_CALL_SHARES = {
    "clearly kept": 0.12,
    "just kept": 0.18,
    "just dropped": 0.30,
    "dropped": 0.22,
    "clearly dropped": 0.11,
    "far below": 0.07,
}
# A band's log odds of PASS are taken to lie about this near a line that falls with its rank.
_SCATTER = 1.2
_LOG_ODDS = np.linspace(-14, 8, 111)
_LEVELS = np.linspace(-6, 6, 49)
_SLOPES = np.linspace(0, 3.5, 22)


@dataclass(frozen=True)
class Stratum:
    """A band of scores: its held-out pages, how many were audited, and how many of those pass."""

    name: str
    pages: int
    audited: int
    passed: int


def stratify(margins: np.ndarray) -> dict[str, np.ndarray]:
    """Page numbers by band of score, from the top, each band in the pages' own random order."""
    ranked = np.argsort(-margins, kind="stable")
    kept = int((margins > 0).sum())
    near = min(max(kept, len(margins) // 50), (len(margins) - kept) // 10)
    bands = np.split(ranked, [kept // 2, kept, kept + near, kept + 3 * near, kept + 7 * near])
    named = zip(_CALL_SHARES, bands, strict=True)
    return {name: np.sort(band) for name, band in named if len(band)}


def audit_order(bands: Mapping[str, np.ndarray], done: Mapping[int, object]) -> list[int]:
    """The pages that are not `done`, so that each call goes to the band furthest from its share."""
    turns = []
    for name, band in bands.items():
        todo = [page for page in band.tolist() if page not in done]
        for place, page in enumerate(todo, len(band) - len(todo)):
            turns.append((place / _CALL_SHARES[name], page))
    return [page for _, page in sorted(turns)]


def tally(bands: Mapping[str, np.ndarray], verdicts: Mapping[int, bool]) -> list[Stratum]:
    found = {name: [verdicts[p] for p in band if p in verdicts] for name, band in bands.items()}
    return [Stratum(name, len(bands[name]), len(one), sum(one)) for name, one in found.items()]


def estimate(strata: Sequence[Stratum]) -> dict[str, dict[str, float] | None]:
    """Each figure's `value`, `low` and `high`, or None where the audit cannot tell."""
    pages, audited, passed = np.array([(s.pages, s.audited, s.passed) for s in strata]).T
    kept = np.array([stratum.name.endswith("kept") for stratum in strata])
    random = np.random.default_rng(0)
    rates = _pass_rates(pages, audited, passed, kept, random)
    # The pages that are audited from are themselves a sample of the crawl.
    sizes = random.gamma(pages, size=rates.shape)
    can_tell = passed.any() and audited[kept].any() and audited[~kept].any()
    with np.errstate(invalid="ignore"):
        counted = _figures(pages, passed / audited, kept)
    figures = {}
    for name, draws in _figures(sizes, rates, kept).items():
        known = can_tell or (name == "precision" and audited[kept].any())
        middle, low, high = np.quantile(draws, [0.5, _TAIL, 1 - _TAIL])
        # The line never rules out what the plain counts say, such as a flawless filter.
        low, high = np.fmin(low, counted[name]), np.fmax(high, counted[name])
        figures[name] = {"value": middle, "low": low, "high": high} if known else None
    return figures


def calls_to_settle(strata: Sequence[Stratum]) -> int | None:
    """About how many audited pages in all would settle recall. None if these pages cannot."""
    for times in (1, 2, 3, 5, 8, 12, 20):
        larger = []
        for one in strata:
            audited = min(one.pages, times * one.audited)
            passed = round(one.passed * audited / max(one.audited, 1))
            larger.append(replace(one, audited=audited, passed=passed))
        recall = estimate(larger)["recall"]
        if recall and recall["high"] - recall["low"] <= SETTLED:
            return sum(one.audited for one in larger)
    return None


def summary(strata: Sequence[Stratum], checked: bool) -> dict[str, Any] | None:
    """The audit as `sieve.json` holds it, or None if there was none."""
    if not (pages := sum(stratum.audited for stratum in strata)):
        return None
    return {
        "confidence": CONFIDENCE,
        "checked": checked,
        "pages": pages,
        "figures": estimate(strata),
        "pages_to_settle": calls_to_settle(strata),
        "strata": [asdict(stratum) for stratum in strata],
    }


def _pass_rates(
    pages: np.ndarray,
    audited: np.ndarray,
    passed: np.ndarray,
    kept: np.ndarray,
    random: np.random.Generator,
) -> np.ndarray:
    """Draws of each band's share of PASS, given the audit.

    Alone, a few calls say little about a large band. The line lends it what the other bands
    show, and a band's own counts override the line as they grow.
    """
    total = pages.sum()
    cut = np.clip(pages[kept].sum(), 0.5, total - 0.5)
    depth = logit((pages.cumsum() - pages / 2) / total) - logit(cut / total)
    levels, slopes = (axis.reshape(-1, 1) for axis in np.meshgrid(_LEVELS, _SLOPES))
    lines = np.clip(levels - slopes * depth, _LOG_ODDS[0], _LOG_ODDS[-1])
    # The axes are line, band and log odds.
    prior = softmax(-((_LOG_ODDS - lines[..., None]) ** 2) / (2 * _SCATTER**2), axis=-1)
    fit = np.outer(passed, log_expit(_LOG_ODDS)) + np.outer(audited - passed, log_expit(-_LOG_ODDS))
    joint = prior * softmax(fit, axis=-1) + 1e-300
    evidence = np.log(joint.sum(-1)).sum(-1)
    chosen = random.choice(len(lines), _DRAWS, p=softmax(evidence))
    cumulative = joint.cumsum(-1)[chosen]
    targets = random.random((_DRAWS, len(pages), 1)) * cumulative[..., -1:]
    step = _LOG_ODDS[1] - _LOG_ODDS[0]
    log_odds = _LOG_ODDS[(cumulative < targets).sum(-1)]
    return expit(log_odds + step * (random.random(log_odds.shape) - 0.5))


def _figures(pages: np.ndarray, rates: np.ndarray, kept: np.ndarray) -> dict[str, np.ndarray]:
    passing, failing = pages * rates, pages * (1 - rates)
    hits = passing[..., kept].sum(-1)
    misses = passing[..., ~kept].sum(-1)
    wrongly_kept = failing[..., kept].sum(-1)
    rightly_dropped = failing[..., ~kept].sum(-1)
    recall = hits / (hits + misses)
    return {
        "precision": hits / np.maximum(hits + wrongly_kept, 1e-9),
        "recall": recall,
        "balanced_accuracy": (recall + rightly_dropped / (rightly_dropped + wrongly_kept)) / 2,
        "f1": 2 * hits / (2 * hits + misses + wrongly_kept),
    }
