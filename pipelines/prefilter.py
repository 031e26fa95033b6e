"""Train a cheap student that skips the pages which cannot pass, with a promised recall."""

import glob
import logging
import math
import shlex
import sys
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from edusieve.models.classifiers import source
from edusieve.models.classifiers.interface import Classifier
from edusieve.models.classifiers.transformer import load_classifier
from edusieve.models.errors import EdusieveError
from edusieve.models.inference.compute import Compute
from edusieve.models.keep import Keep
from edusieve.models.prefilter.prefilter import SETTINGS, WEIGHTS, Prefilter
from edusieve.models.prefilter.student import CHARACTERS, WordVectors
from edusieve.pipelines.cli import console
from edusieve.pipelines.cli.learning import Crawl
from edusieve.pipelines.cli.options import Parser, number
from edusieve.pipelines.curating.options import AUDIT_SHARE
from edusieve.transforms.inputs import formats, storage
from edusieve.transforms.inputs.formats import InputFile
from edusieve.transforms.inputs.sample import Page
from edusieve.transforms.inputs.storage import Folder
from edusieve.transforms.state.claim import claim, tidy
from edusieve.transforms.state.lender import Lender

log = logging.getLogger(__name__)

ENCODER = "intfloat/e5-small-v2"
_SAMPLE, _FREE_SAMPLE = 5_000, 50_000
_WORTHWHILE = 1.25


@dataclass(frozen=True)
class Options:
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


@console.command
def main(argv: console.Arguments) -> None:
    options = _parse(argv)
    output = Folder(storage.canonical(options.output))
    if claim(output, SETTINGS, WEIGHTS):
        log.warning("%s holds a prefilter, which this run replaces when it ends.", output.url)
    prefilter = _make(options, output.url)
    for name, data in prefilter.files().items():
        output.write(name, data)
    tidy(output)
    _report(prefilter, output.url)


def _make(options: Options, output: str) -> Prefilter:
    """Draw a uniform sample, find the full model's scores for it, and train on those."""
    from edusieve.models.classifiers.encoder import load_encoder
    from edusieve.models.prefilter.prefilter_training import TooFewKeptError, train_prefilter

    encoder = source.resolve(options.encoder, "--encoder") if options.encoder else None
    run = Lender.load(options.scores) if options.scores else None
    earlier = [glob.escape(entry.file.url) for entry in run.entries] if run else []
    files = replace(options.crawl, input=options.crawl.input or earlier).files(output)
    if options.score_column is None:
        model, texts, scores = _from_model(files, options, run)
        made_for: dict[str, Any] = {"model": model.fingerprint, "model_name": model.ref.name}
    else:
        texts, scores = _from_column(files, options, options.score_column)
        made_for = {}
    words = WordVectors.of(*(load_encoder(encoder) if encoder else load_classifier(model.ref)))
    keep = options.keep or (run.keep if run else Keep())
    log.info(f"Training the student on {len(texts):,} pages.")
    try:
        return replace(train_prefilter(words, texts, scores, keep, options.recall), **made_for)
    except TooFewKeptError as error:
        reuse = " The scores so far are saved, and will be reused." if made_for else ""
        raise EdusieveError(f"{error} {options.advice(len(texts))}{reuse}") from error


def _from_model(
    files: list[InputFile], options: Options, run: Lender | None
) -> tuple[Classifier, list[str], np.ndarray]:
    """The model, and the sample's texts and scores. What `run` has scored is not scored again."""
    from edusieve.models.inference import hardware
    from edusieve.pipelines.learning import scoring

    usual = next(iter(run.models.values()))["model"] if run else source.PUBLISHED
    model = scoring.pin(options.model or usual)
    if run and list(run.fingerprints.values()) != [model.fingerprint]:
        raise EdusieveError(
            f"The scores in {run.output.url} were made with another model ({usual}), with "
            "several, or with settings of your own. Pass --model without --scores."
        )
    if run and (column := run.settings["text_column"]) != options.crawl.text_column:
        raise EdusieveError(
            f"The scores in {run.output.url} were made with --text-column {column}. Pass the same."
        )
    # Saved scores are found by the whole text, and a model with windows reads a page's end.
    pages = _draw(files, options, max_characters=sys.maxsize if run or model.windows else 100_000)
    texts = [page.text for page in pages]
    scores = run.scores(pages, model.fingerprint) if run else model.blank(len(pages))
    missing = np.flatnonzero(np.isnan(scores))
    if run and len(missing) == len(pages):
        raise EdusieveError(
            f"{run.output.url} holds a score for none of the sampled pages. Give --input the "
            "files that it scored, or pass --model in place of --scores."
        )
    if run and len(missing):
        # Leaving them out would hide just the kept pages that an earlier prefilter lost.
        log.warning(
            f"{len(missing):,} of the {len(pages):,} sampled pages have no saved score: that run "
            "had a prefilter or a --limit, or did not reach them. A fair sample needs them, so "
            "they are scored now."
        )
    if len(missing):
        machine = hardware.choose(options.compute.device, options.compute.precision)
        scores[missing] = scoring.run(model, [texts[row] for row in missing], machine)
    return model, texts, scores


def _from_column(
    files: list[InputFile], options: Options, column: str
) -> tuple[list[str], np.ndarray]:
    formats.require_column(files[0], formats.inspect(files[0], 1000), column, "--score-column")
    pages = _draw(files, options, columns=(column,), max_characters=CHARACTERS)
    for page in pages:  # Leaving any out could bias the sample, and with it the promise.
        value = page.columns.get(column)
        if value is None or type(value) not in (int, float) or not math.isfinite(value):
            found = "no value" if value is None else f"{value!r:.40}"
            raise EdusieveError(
                f"Row {page.row + 1:,} of {page.file.url} has {found} in `{column}`. Every page "
                "with text needs a number there. Check --score-column, or pass --model instead."
            )
    return [page.text for page in pages], np.array([page.columns[column] for page in pages])


def _draw(files: list[InputFile], options: Options, **reading: Any) -> list[Page]:
    from edusieve.models.prefilter.recall import kept_needed

    log.info(f"Drawing up to {options.sample:,} pages at random.")
    pages = options.crawl.sample(files, options.sample, **reading)
    if len(pages) <= (needed := kept_needed(options.recall)):
        raise EdusieveError(
            f"The sample has {len(pages):,} pages, and a recall of {100 * options.recall:g}% needs "
            f"{needed:,} kept pages among them: about {20 * needed:,} pages if one in twenty is "
            f"kept. {options.advice(len(pages))}"
        )
    return pages


def _parse(argv: console.Arguments) -> Options:
    parser = Parser("prefilter", __doc__)
    add = parser.add_argument
    parser.add_pages(required=False)
    add("--output", required=True, metavar="FOLDER", help="for the prefilter; local or a URL")
    add("--model", help=f"a hub name, folder, URL or edu-small (default: {source.PUBLISHED})")
    add("--score-column", metavar="NAME", help="take the scores from this column of the input")
    add(
        "--scores",
        metavar="OUTPUT",
        help="take them from a `curate` run, whose input, model and threshold become the defaults",
    )
    what = "the share of the model's kept pages that must get through"
    parser.add_number("--recall", number(float, 0.5, 0.9999), 0.95, what)
    parser.add_keep()
    add(
        "--sample",
        type=number(int, 1, 1_000_000),
        metavar="N",
        help=f"pages to draw (default: {_SAMPLE:,}; with --score-column {_FREE_SAMPLE:,})",
    )
    add(
        "--encoder",
        metavar="NAME",
        help="a BERT encoder that lends its word embeddings "
        f"(default: the model's own; with --score-column {ENCODER})",
    )
    parser.add_number("--seed", number(int, 0, 2**32 - 1), 0, "decides the sample")
    parser.add_hardware()
    options = parser.parse(argv)
    has_column = options.score_column is not None
    if has_column and (options.model or options.scores):
        parser.error("--score-column takes the place of --model and --scores: pass just one")
    if not options.input and not options.scores:
        parser.error("--input is required")
    storage.refuse_credentials(options.model or "")
    has_rule = options.threshold is not None or options.min_score is not None
    keep = Keep.of(options.threshold, options.min_score) if has_rule else None
    sample = options.sample or (_FREE_SAMPLE if has_column else _SAMPLE)
    encoder = options.encoder or (ENCODER if has_column else None)
    return parser.fill(Options, options, keep=keep, sample=sample, encoder=encoder)


def _report(prefilter: Prefilter, url: str) -> None:
    sample, keep = prefilter.sample, prefilter.keep
    scored = prefilter.share + AUDIT_SHARE * (1 - prefilter.share)
    print(
        f"Sample:    {sample['pages']:,} pages, of which {sample['kept']:,} are kept ({keep})\n"
        f"Promise:   at least {100 * prefilter.recall:g}% of kept pages get through, with "
        f"{sample['confidence']:.0%} confidence\n"
        f"Evidence:  {sample['held_out_through']:,} of {sample['held_out']:,} kept pages that "
        "the student never saw get through\n"
        f"Scored:    {prefilter.share:.1%} of pages get through; {scored:.1%} with the audit\n"
        f"Speed-up:  about {1 / scored:.1f} times expected, in model time\n"
    )
    if 1 / scored < _WORTHWHILE:
        log.warning("This prefilter saves little. Try a larger --sample, or a lower --recall.")
    flags = ["--prefilter", url, "--model", prefilter.model_name or "MODEL"]
    if keep.min_score is not None:
        flags += [f"--min-score={keep.min_score}"]
    elif keep.threshold != 3:
        flags += ["--threshold", str(keep.threshold)]
    print(f"Saved the prefilter to {url}. To use it:")
    print(f"  edusieve curate {shlex.join(flags)} --input PAGES --output OUTPUT")


if __name__ == "__main__":
    sys.exit(main())
