"""Measure a classifier against labels."""

import json
import os
import sys
from dataclasses import asdict

from edusieve.models.classifiers import source
from edusieve.models.errors import EdusieveError
from edusieve.pipelines.cli import console
from edusieve.pipelines.cli.learning import add_labelled_pages, read_labelled_pages
from edusieve.pipelines.cli.options import Parser
from edusieve.transforms.inputs import storage
from edusieve.transforms.labels.reading import LabelledTexts
from edusieve.transforms.state.claim import reaching


@console.command
def main(argv: console.Arguments) -> None:
    options = _parser().parse(argv)
    labels = read_labelled_pages(options)
    target = _json_target(options.json, labels) if options.json else None

    from edusieve.models.inference import hardware
    from edusieve.models.training import metrics
    from edusieve.pipelines.learning import scoring

    machine = hardware.choose(options.device, options.precision)
    model = scoring.pin(options.model)
    scores = scoring.run(model, labels, machine)
    results = metrics.measure(labels.values, scores, yes_no=labels.yes_no)
    print(metrics.as_text(results))
    if target:
        results |= {"model": asdict(model.ref), "precision": machine.precision}
        with reaching(target, "--json"):
            fs, path = storage.filesystem(target)
            fs.pipe_file(path, json.dumps(results, indent=2).encode() + b"\n")


def _parser() -> Parser:
    parser = Parser("evaluate", __doc__)
    parser.add_argument(
        "--model",
        default=source.PUBLISHED,
        help="a hub name, folder, URL or edu-small (default: %(default)s)",
    )
    add_labelled_pages(parser)
    parser.add_argument("--json", metavar="FILE", help="save the figures here too; local or a URL")
    parser.add_hardware()
    return parser


def _json_target(name: str, labels: LabelledTexts) -> str:
    """Checked before the scoring, which may take hours."""
    url = storage.canonical(name)
    if url in {storage.canonical(file.file.url) for file in labels.files}:
        raise EdusieveError(f"{url} holds the labels. Give --json another file.")
    if storage.is_local(url):
        if os.path.isdir(url):
            raise EdusieveError(f"{url} is a folder. Give --json a file.")
        os.makedirs(os.path.dirname(url), exist_ok=True)
    return url


if __name__ == "__main__":
    sys.exit(main())
