"""The steps of `prefilter`: draw pages, find the full model's scores, and train on them."""

import glob
import logging
import math
import sys
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from edusieve.models.classifiers import loading, source
from edusieve.models.classifiers.source import ModelRef
from edusieve.models.classifiers.transformer import load_classifier
from edusieve.models.errors import EdusieveError
from edusieve.models.inference.compute import Compute
from edusieve.models.keep import Keep
from edusieve.models.prefilter.prefilter import Prefilter
from edusieve.models.prefilter.student import CHARACTERS, WordVectors
from edusieve.pipelines.learning.inputs import Crawl
from edusieve.transforms.inputs import formats
from edusieve.transforms.inputs.formats import InputFile
from edusieve.transforms.inputs.sample import Page
from edusieve.transforms.state.lender import Lender

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PrefilterOptions:
    crawl: Crawl
    compute: Compute
    output: str
    model: str | None
    scores: str | None
    score_column: str | None
    encoder: str | None
    keep: Keep | None
    recall: float
    sample: int

    def advice(self, drawn: int) -> str:
        """What to do when the `drawn` pages are too few."""
        more = "Pass more --input" if drawn < self.sample else "Raise --sample"
        return f"{more}, or lower --recall."


@dataclass(frozen=True)
class Sample:
    texts: list[str]
    scores: np.ndarray
    keep: Keep
    model: ModelRef | None


def make_prefilter(options: PrefilterOptions, output: str) -> Prefilter:
    from edusieve.models.prefilter.prefilter_training import TooFewKeptError, train_prefilter

    encoder = source.resolve(options.encoder, "--encoder") if options.encoder else None
    sample = _draw(options, output)
    words = _word_vectors(encoder, sample.model)
    log.info("Training the student on %s pages.", f"{len(sample.texts):,}")
    try:
        prefilter = train_prefilter(words, sample.texts, sample.scores, sample.keep, options.recall)
    except TooFewKeptError as error:
        reuse = " The scores so far are saved, and will be reused." if sample.model else ""
        raise EdusieveError(f"{error} {options.advice(len(sample.texts))}{reuse}") from error
    if not sample.model:
        return prefilter
    fingerprint = loading.pin(sample.model.pinned_name).fingerprint  # With its default settings.
    return replace(prefilter, model=fingerprint, model_name=sample.model.name)


def _word_vectors(encoder: ModelRef | None, model: ModelRef | None) -> WordVectors:
    from edusieve.models.classifiers.encoder import load_encoder

    if encoder:
        return WordVectors.of(*load_encoder(encoder))
    assert model is not None
    return WordVectors.of(*load_classifier(model))


def _draw(options: PrefilterOptions, output: str) -> Sample:
    """A uniform sample of pages with the full model's scores, from wherever those can be had."""
    run = Lender.load(options.scores) if options.scores else None
    earlier = [glob.escape(entry.file.url) for entry in run.entries] if run else []
    files = replace(options.crawl, input=options.crawl.input or earlier).files(output)
    if run:
        return _from_run(files, options, run)
    if options.score_column is not None:
        return _from_column(files, options, options.score_column)
    model = source.resolve(options.model or source.PUBLISHED)
    texts = [page.text for page in _pages(files, options)]
    scores = _score(model, texts, options)
    return Sample(texts, scores, options.keep or Keep(), model)


def _from_run(files: list[InputFile], options: PrefilterOptions, run: Lender) -> Sample:
    model = source.resolve(options.model) if options.model else run.model
    if model.fingerprint != run.model.fingerprint:
        raise EdusieveError(
            f"The scores in {run.output.url} were made with another model ({run.model.name}). "
            "Leave out --model or --scores."
        )
    if (column := run.settings["text_column"]) != options.crawl.text_column:
        raise EdusieveError(
            f"The scores in {run.output.url} were made with --text-column {column}. Pass the same."
        )
    pages = _pages(files, options, max_characters=sys.maxsize)
    texts, scores = [page.text for page in pages], run.scores(pages)
    missing = np.flatnonzero(np.isnan(scores))
    if len(missing) == len(pages):
        raise EdusieveError(
            f"{run.output.url} holds a score for none of the sampled pages. Give --input the "
            "files that it scored, or pass --model in place of --scores."
        )
    if len(missing):
        # Leaving them out would hide just the kept pages that an earlier prefilter lost.
        log.warning(
            "%s of the %s sampled pages have no saved score: that run had a prefilter or a "
            "--limit, or did not reach them. A fair sample needs them, so they are scored now.",
            *(f"{len(part):,}" for part in (missing, pages)),
        )
        scores[missing] = _score(model, [texts[row] for row in missing], options)
    return Sample(texts, scores, options.keep or run.keep, model)


def _from_column(files: list[InputFile], options: PrefilterOptions, column: str) -> Sample:
    formats.require_column(files[0], formats.inspect(files[0], 1000), column, "--score-column")
    pages = _pages(files, options, columns=(column,), max_characters=CHARACTERS)
    scores = np.array([_column_score(page, column) for page in pages])
    texts = [page.text for page in pages]
    return Sample(texts, scores, options.keep or Keep(), None)


def _column_score(page: Page, column: str) -> float:
    value = page.columns.get(column)
    if isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value):
        return value
    # Leaving such pages out could bias the sample, and with it the promise.
    found = "no value" if value is None else f"{value!r:.40}"
    raise EdusieveError(
        f"Row {page.row + 1:,} of {page.file.url} has {found} in `{column}`, and every page with "
        "text needs a number there. Check --score-column, or pass --model to score the sample."
    )


def _pages(files: list[InputFile], options: PrefilterOptions, **reading: Any) -> list[Page]:
    from edusieve.models.prefilter.recall import kept_needed

    log.info("Drawing up to %s pages at random.", f"{options.sample:,}")
    pages = options.crawl.sample(files, options.sample, **reading)
    if len(pages) <= (needed := kept_needed(options.recall)):
        raise EdusieveError(
            f"The sample has {len(pages):,} pages, and a recall of {100 * options.recall:g}% needs "
            f"{needed:,} kept pages among them: about {20 * needed:,} pages if one in twenty is "
            f"kept. {options.advice(len(pages))}"
        )
    return pages


def _score(model: ModelRef, texts: list[str], options: PrefilterOptions) -> np.ndarray:
    from edusieve.models.inference import hardware
    from edusieve.pipelines.learning import scoring

    machine = hardware.choose(options.compute.device, options.compute.precision)
    return scoring.run(loading.pin(model.pinned_name), texts, machine)
