"""Train a classifier from labels: a frozen encoder, run once, and a head on its embeddings."""

import logging
import shlex
import sys
from typing import Any

from edusieve.models.classifiers import source
from edusieve.models.keep import Keep
from edusieve.pipelines.cli import console
from edusieve.pipelines.cli.learning import add_labelled_pages, read_labelled_pages
from edusieve.pipelines.cli.options import Parser, number
from edusieve.transforms.inputs import storage
from edusieve.transforms.outputs import model_folder
from edusieve.transforms.state.claim import locked

log = logging.getLogger(__name__)

_FEW = 30


@console.command
def main(argv: console.Arguments) -> None:
    options = _parser().parse(argv)
    labels = read_labelled_pages(options, storage.canonical(options.output))

    from edusieve.models.classifiers.encoder import Encoder, own_pooling
    from edusieve.models.classifiers.head import classifier, head_file
    from edusieve.models.inference import hardware
    from edusieve.models.training import metrics, training
    from edusieve.pipelines.learning import scoring

    training.check_labels(labels.values, labels.keys)
    count = len(labels)
    kept = int(Keep()(labels.values).sum())
    log.info(f"Read {count:,} labels, of which {kept:,} say keep.")
    if (rarer := min(kept, count - kept)) < _FEW:
        log.warning(f"Only {rarer} lie on one side of the cut: expect a rough model.")
    machine = hardware.choose(options.device, options.precision)
    ref = source.resolve(options.encoder, "--encoder")
    output = model_folder.claim_model(options.output, "train")
    recipe = training.Recipe(options.recipe == "published", options.epochs, options.seed)
    pooling = options.pooling or ("first" if recipe.published else own_pooling(ref))
    encoder = Encoder(ref, pooling, options.max_tokens)

    embeddings = scoring.run(encoder, labels, machine)
    with console.progress("Training", recipe.total_epochs(count), "epochs") as meter:
        trained = training.train_head(
            encoder, embeddings, labels.values, labels.keys, recipe, meter.advance
        )
    typical = embeddings[:2000].copy()
    del embeddings  # Makes room for the encoder, which is loaded again to be saved.

    results = metrics.measure(labels.values[trained.rows], trained.scores, yes_no=labels.yes_no)
    results["training"] = {
        "encoder": ref.name,
        "encoder_revision": ref.revision,
        "pooling": encoder.pooling,
        **{k: vars(options)[k] for k in ("recipe", "max_tokens", "epochs", "seed")},
        "precision": machine.precision,
        "label_files": [file.file.name for file in labels.files],
        "labels": count,
        "yes_no": labels.yes_no,
        "validation": trained.validation,
        "best_epoch": trained.best_epoch,
    }
    shown = metrics.as_text(results)
    files = {"head.safetensors": head_file(encoder, trained.head), "metrics.json": results}
    files["README.md"] = _card(ref, results["training"], shown)
    model, tokenizer = classifier(encoder, trained.head, typical)
    with locked(output):
        model_folder.publish(output, model, tokenizer, files)

    print(f"Results from {trained.validation}:\n\n{shown}\n")
    _warn_if_poor(results["keep_drop"]["3"])
    print(f"Saved the model to {output.url}. To use it:")
    print(f"  edusieve curate --model {shlex.quote(output.url)} --input PAGES --output OUTPUT")


def _parser() -> Parser:
    parser = Parser("train", __doc__)
    add = parser.add_argument
    add_labelled_pages(parser)
    add("--output", required=True, metavar="FOLDER", help="for the model; local or a URL")
    add(
        "--encoder",
        default=source.PUBLISHED_ENCODER,
        metavar="NAME",
        help="BERT, MPNet, XLM-R or ModernBERT: hub name, folder or URL (default: %(default)s)",
    )
    add(
        "--recipe",
        choices=["default", "published"],
        default="default",
        help="published: FineWeb-Edu's settings, uncalibrated, which need very many labels",
    )
    parser.add_pooling("the encoder's own; published: first")
    parser.add_number("--max-tokens", number(int, 8), 512, "where pages are cut")
    parser.add_number("--epochs", number(int, 1, 1000), 20, "of the head")
    parser.add_number("--seed", number(int, 0, 2**32 - 1), 0, "decides the split and the weights")
    parser.add_hardware()
    return parser


def _card(encoder: source.ModelRef, training: dict[str, Any], results: str) -> bytes:
    meaning = "Above 2.5 means yes." if training["yes_no"] else "Pages above 2.5 are kept."
    about = f"{meaning}\nIt was made by `edusieve train`: a trained head on a frozen encoder."
    chosen = "the epoch" if training["recipe"] == "published" else "the epoch and the cut"
    caveat = f"The same labels chose {chosen}, so the figures lean a little high."
    origin = f"From {training['validation']}. {caveat}\n`metrics.json` holds them too."
    return model_folder.model_card(encoder, training, about=about, source=origin, results=results)


def _warn_if_poor(cut: dict[str, Any]) -> None:
    if (low := cut["auc"]["low"]) is not None and low <= 0.5:
        log.warning("This model may be no better than chance. Check the labels, or add more.")
    elif cut["share_kept"] < cut["share_labelled_keep"] / 2:
        log.warning("This model keeps far less than its labels do. Try --recipe default.")


if __name__ == "__main__":
    sys.exit(main())
