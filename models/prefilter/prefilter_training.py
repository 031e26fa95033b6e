"""From a random sample of scored pages to a prefilter whose promise is exact."""

import math
from bisect import bisect_left
from collections.abc import Sequence

import numpy as np

from edusieve.models.errors import EdusieveError
from edusieve.models.keep import Keep
from edusieve.models.prefilter.prefilter import Prefilter
from edusieve.models.prefilter.recall import CONFIDENCE, kept_needed, misses_allowed, pick_cut
from edusieve.models.prefilter.student import CHARACTERS, WordVectors, train_student

_HELD_OUT = 0.7
# Far above the rounding that differs between machines, so a page on the cut passes on all.
_MARGIN = 1e-3


class TooFewKeptError(EdusieveError):
    """The sample cannot support the promise. A larger one may."""


def train_prefilter(
    words: WordVectors, texts: Sequence[str], scores: np.ndarray, keep: Keep, recall: float
) -> Prefilter:
    """`texts` must be a uniform sample in random order."""
    require_enough(scores, keep, recall)
    kept = np.flatnonzero(keep(scores))
    # Recall is about kept pages alone, so every dropped page is free to teach.
    held_out = kept[: _held_out_count(len(kept), recall)]
    hidden = {texts[row][:CHARACTERS] for row in held_out.tolist()}
    is_hidden = np.array([text[:CHARACTERS] in hidden for text in texts])  # Copies are hidden too.
    seen = np.flatnonzero(~is_hidden).tolist()
    unseen = np.flatnonzero(is_hidden).tolist()
    if len(seen) < 2:
        raise EdusieveError("The sample's pages all start alike. Pass more varied --input.")

    guesses = np.empty(len(texts))
    targets = focused(scores[seen], keep)
    student, guesses[seen] = train_student(words, [texts[row] for row in seen], targets)
    guesses[unseen] = student([texts[row] for row in unseen])
    cut = pick_cut(guesses[held_out], recall) - _MARGIN
    sample = {
        "pages": len(texts),
        "kept": len(kept),
        "held_out": len(held_out),
        "held_out_through": int(np.count_nonzero(guesses[held_out] >= cut)),
        "confidence": CONFIDENCE,
    }
    return Prefilter(student, cut, keep, recall, float(np.mean(guesses >= cut)), sample=sample)


def focused(scores: np.ndarray, keep: Keep) -> np.ndarray:
    """Scores with the lower half of the dropped pages made level: their order is of no use."""
    dropped = scores[~keep(scores)]
    return np.maximum(scores, np.median(dropped)) if len(dropped) else scores


def require_enough(scores: np.ndarray, keep: Keep, recall: float) -> None:
    pages = len(scores)
    kept = int(keep(scores).sum())
    needed = kept_needed(recall)
    if pages and kept == pages:
        raise EdusieveError(
            f"All {pages:,} pages of the sample are kept ({keep}), so there is nothing to learn "
            "to skip. Pass pages that have not been filtered yet, or raise the threshold."
        )
    if kept >= needed:
        return
    found = (
        f"The sample of {pages:,} pages holds {kept:,} that are kept ({keep}), and a recall of "
        f"{100 * recall:g}% at {CONFIDENCE:.0%} confidence needs {needed:,}."
    )
    if not kept:
        raise TooFewKeptError(f"{found} Check the threshold.")
    # Two standard errors to spare, so that the next try will most likely do.
    wanted = pages + (needed - kept + 2 * math.sqrt(needed * (needed - kept) / kept)) * pages / kept
    supported = math.floor(100 * (1 - CONFIDENCE) ** (1 / kept)) / 100
    raise TooFewKeptError(
        f"{found} That takes about {math.ceil(wanted / 100) * 100:,} pages; "
        f"these support --recall {supported:g} at most."
    )


def _held_out_count(kept: int, recall: float) -> int:
    """Most of the kept pages, less those that would not buy one more allowed miss."""
    most = max(kept_needed(recall), int(_HELD_OUT * kept))
    misses = misses_allowed(most, recall)
    return bisect_left(range(most), misses, key=lambda count: misses_allowed(count, recall))
