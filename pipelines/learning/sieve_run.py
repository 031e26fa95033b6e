"""The steps of `sieve`, each shown as it goes. Importing this loads torch."""

import copy
import logging
import time
from dataclasses import asdict
from typing import Any

import numpy as np

from edusieve.models.classifiers.encoder import Encoder
from edusieve.models.classifiers.head import classifier, linear_classifier
from edusieve.models.classifiers.origin import FORMAT
from edusieve.models.inference.hardware import Hardware
from edusieve.models.inference.scorer import Scorer
from edusieve.models.keep import CUT
from edusieve.models.sieve import filter_audit
from edusieve.models.sieve.active import Method, Round, first_batch, learn
from edusieve.models.sieve.fine_tune import cut_keeping, fine_tune, rescale_output
from edusieve.models.sieve.learner import Learner
from edusieve.models.sieve.sieve import Sieve
from edusieve.pipelines.cli import console
from edusieve.pipelines.learning import scoring

log = logging.getLogger(__name__)


def make_filter(
    sieve: Sieve, encoder: Encoder, method: Method, hardware: Hardware
) -> tuple[Any, Any, dict[str, Any]]:
    """Learn and audit a filter. Returns its model, its tokenizer and facts for `sieve.json`."""
    labels, prompt = sieve.labels, sieve.oracle.prompt
    log.info(
        f"{len(sieve.pool):,} pages are for learning. {len(sieve.held_out):,} more, and "
        f"{sieve.audit_calls:,} calls of the budget, are set aside for the audit."
    )
    if labels.passes:
        log.info(f"Starting from {len(labels.passes):,} labels.")

    def show(one: Round) -> None:
        log.info(
            f"Asked ({one.how}): {one.passed:,} PASS of {one.asked:,}. In all, "
            f"{labels.passed:,} PASS of {len(labels.passes):,}; {labels.room:,} calls to go."
        )

    if not sieve.oracle.budget:
        sieve.require_both_verdicts()
    elif not any(entry.answered for entry in sieve.entries):
        show(first_batch(labels, method))
    texts = [entry.page.text for entry in sieve.entries]
    is_held_out = np.array([entry.audit for entry in sieve.entries])
    embeddings = scoring.run(encoder, [*texts, prompt.text], hardware)
    embeddings, prompt_embedding = embeddings[:-1], embeddings[-1]
    learner = Learner(embeddings[~is_held_out], method.focal_gamma)
    for one in learn(learner, labels, method, prompt_embedding):
        show(one)
    sieve.require_both_verdicts()

    head = learner.final(*labels.examples())
    head = head.rescaled(_score_scale(head(embeddings)), CUT)
    for entry, score in zip(sieve.entries, head(embeddings).tolist(), strict=True):
        entry.score = score
    kept_share = sum(entry.score > CUT for entry in sieve.entries) / len(texts)
    if method.fine_tune:
        model, tokenizer = _fine_tune(sieve, learner, encoder, method, hardware)
    else:
        model, tokenizer = classifier(encoder, head, embeddings)

    margins = np.array([entry.score - CUT for entry in sieve.held_out])
    with console.progress("Auditing", sieve.audit_calls) as meter:
        sieve.buy_audit(margins, meter.advance)
    hours = _hours_per_million_pages(_scorer(model, tokenizer, hardware), texts, hardware)
    report: dict[str, Any] = {
        "format": FORMAT,
        "prompt": prompt.text,
        "graded": prompt.graded,
        "encoder": asdict(encoder.ref) | {"max_tokens": tokenizer.model_max_length},
        "learning": asdict(method) | sieve.counts() | {"kept_share": kept_share},
        "audit": filter_audit.summary(sieve.tally(margins), sieve.is_audit_checked),
        "filter": {"hardware": hardware.name, "hours_per_million_pages": hours},
        "curve": _learning_curve(sieve, learner, embeddings[is_held_out]),
    }
    report["encoder"] |= {"pooling": encoder.pooling, "fine_tuned": method.fine_tune}
    return model, tokenizer, report


def _fine_tune(
    sieve: Sieve, learner: Learner, encoder: Encoder, method: Method, hardware: Hardware
) -> tuple[Any, Any]:
    """A tuned (model, tokenizer), whose scores replace the frozen filter's in `sieve`."""
    places, passes = sieve.labels.examples()
    linear = learner.fit(places, passes)
    model, tokenizer = linear_classifier(encoder, linear.weight, linear.bias)
    texts = [sieve.pool[place].page.text for place in places]
    with console.progress("Fine-tuning", method.epochs * len(texts)) as meter:
        fine_tune(
            model, tokenizer, encoder.pooling, texts, passes, method, hardware.device, meter.advance
        )

    shown = sieve.held_out + [entry for entry in sieve.pool if entry.is_known]
    log.info(f"Scoring {len(shown):,} pages with the tuned filter.")
    margins = _scorer(model, tokenizer, hardware)(entry.page.text for entry in shown).astype(float)
    # Its own labels fit too well to place a cut, so it keeps as many as the frozen filter does.
    unseen = sieve.held_out or shown
    cut = cut_keeping(margins[: len(unseen)], sum(entry.score > CUT for entry in unseen))
    scale = _score_scale(margins - cut)
    rescale_output(model, scale, CUT - cut * scale)
    for entry in sieve.pool:
        entry.score = np.nan
    for entry, margin in zip(shown, margins.tolist(), strict=True):
        entry.score = (margin - cut) * scale + CUT
    return model, tokenizer


def _learning_curve(sieve: Sieve, learner: Learner, unseen: np.ndarray) -> list[dict[str, Any]]:
    """Whether more labels still help: the filter as it was after each quarter of them.

    `changed` is the share of the last filter's kept pages that the earlier one ranked too low.
    `unseen` are the embeddings of the held-out pages.
    """
    total = len(sieve.labels.passes)
    margins = {}
    for count in (total * quarter // 4 for quarter in (1, 2, 3, 4)):
        places, passes = sieve.labels.examples(count)
        if len(unseen) and 0 < passes.sum() < count:
            margins[count] = learner.final(places, passes)(unseen)
    steps = []
    for count, earlier in margins.items():
        kept = margins[total] > 0
        # As many pages for both, because the cut wanders even when nothing more is learned.
        top = np.argsort(-earlier)[: kept.sum()]
        changed = float((~kept[top]).sum() / max(len(top), 1))
        f1 = filter_audit.estimate(sieve.tally(earlier))["f1"]
        steps.append({"labels": count, "f1": f1["value"] if f1 else None, "changed": changed})
    return steps


def _score_scale(margins: np.ndarray) -> float:
    """The factor by which `margins`, added to the cut, about fill 0 to 5."""
    return CUT / (float(np.quantile(np.abs(margins), 0.99)) or 1.0)


def _hours_per_million_pages(scorer: Scorer, texts: list[str], hardware: Hardware) -> float:
    """Timed afresh, because the pool's embeddings may have come from the cache."""
    at_once = hardware.group_pages * hardware.streams
    scorer(texts[:at_once])  # The first batch pays for setting up.
    started = time.perf_counter()
    speed = len(scorer(texts[: 8 * at_once])) / (time.perf_counter() - started)
    return 1e6 / speed / 3600


def _scorer(model: Any, tokenizer: Any, hardware: Hardware) -> Scorer:
    return Scorer(lambda: (copy.deepcopy(model), tokenizer), hardware)
