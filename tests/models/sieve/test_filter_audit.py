import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

from edusieve.models.sieve.filter_audit import (
    Stratum,
    audit_order,
    calls_to_settle,
    estimate,
    stratify,
    tally,
)


def test_a_large_audit_weights_pages_by_their_band_and_overrides_the_line():
    strata = [Stratum("just kept", 10_000, 5000, 4000), Stratum("just dropped", 10_000, 2000, 20)]
    figures = estimate([*strata, Stratum("far below", 100_000, 10_000, 190)])
    assert figures["precision"]["value"] == pytest.approx(0.8, abs=0.02)
    assert figures["recall"]["value"] == pytest.approx(8000 / (8000 + 100 + 1900), abs=0.02)


def test_seeing_no_miss_in_a_large_band_does_not_prove_full_recall():
    strata = [Stratum("just kept", 50, 30, 30), Stratum("far below", 2000, 20, 0)]
    assert estimate(strata)["recall"]["low"] < 0.6
    assert calls_to_settle(strata) is None or calls_to_settle(strata) > 200


def test_what_the_audit_cannot_tell_is_not_made_up():
    assert estimate([Stratum("far below", 100, 10, 1)])["precision"] is None
    strata = [Stratum("just kept", 9, 3, 2), Stratum("far below", 99, 0, 0)]
    assert estimate(strata)["recall"] is None


@given(st.lists(st.integers(-3, 3), min_size=1, max_size=80))
def test_bands_hold_every_page_once_and_are_all_audited_first(margins):
    bands = stratify(np.array(margins))
    order = audit_order(bands, {})
    assert sorted(order) == list(range(len(margins)))
    kept = sorted(page for name in bands if name.endswith("kept") for page in bands[name])
    assert kept == [i for i, margin in enumerate(margins) if margin > 0]
    assert all(s.audited == 1 for s in tally(bands, dict.fromkeys(order[: len(bands)], True)))


def test_the_intervals_hold_the_truth():
    random = np.random.default_rng(0)
    crawl = random.normal(-1.7, 1, 200_000)
    truth = random.random(len(crawl)) < expit(4 * crawl)
    hits = (truth & (crawl > 0)).sum()
    exact = {"precision": hits / (crawl > 0).sum(), "recall": hits / truth.sum()}
    covered = dict.fromkeys(exact, 0)
    for margins, passes in zip(crawl.reshape(-1, 4000), truth.reshape(-1, 4000), strict=True):
        bands = stratify(margins)
        figures = estimate(
            tally(bands, {page: passes[page] for page in audit_order(bands, {})[:100]})
        )
        for name in exact:
            covered[name] += figures[name]["low"] <= exact[name] <= figures[name]["high"]
    assert min(covered.values()) >= 45
