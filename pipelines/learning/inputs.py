"""What the commands that learn read: pages to sample, and labels."""

from dataclasses import dataclass
from typing import Any

from edusieve.models.errors import EdusieveError
from edusieve.models.oracle.answers import Example
from edusieve.pipelines.cli.options import Parser
from edusieve.transforms.inputs.formats import InputFile
from edusieve.transforms.inputs.listing import list_inputs
from edusieve.transforms.inputs.sample import Page, sample_pages
from edusieve.transforms.labels.reading import LabelledTexts, read_labels


@dataclass(frozen=True)
class Crawl:
    """The pages that `annotate`, `sieve` and `prefilter` draw their samples from."""

    input: list[str]
    exclude: list[str]
    text_column: str
    seed: int

    def files(self, output: str) -> list[InputFile]:
        listed = list_inputs(
            self.input, exclude=self.exclude, output=output, text_column=self.text_column
        )
        return [file for file in listed if file.url != output]

    def sample(self, files: list[InputFile], count: int, **options: Any) -> list[Page]:
        pages = sample_pages(files, count, seed=self.seed, text_column=self.text_column, **options)
        if not pages:
            raise EdusieveError("The input has no page with text. Check --input and --text-column.")
        return pages

    def examples(self, files: list[InputFile], count: int) -> list[Example]:
        pages = self.sample(files, count, columns=("id", "url"))
        return [Example(page.text, page.id, str(page.columns.get("url") or "")) for page in pages]


def add_labels(parser: Parser, what: str, *, required: bool) -> None:
    add = parser.add_argument
    add("--labels", action="extend", nargs="+", required=required, metavar="PATH", help=what)
    add(
        "--label-column",
        action="append",
        metavar="NAME",
        help="holds 0 to 5, or yes/no (default: label); repeat it if the files differ",
    )


@dataclass(frozen=True)
class LabelOptions:
    """The labels of `train` and `evaluate`."""

    labels: list[str]
    exclude: list[str]
    text_column: str
    label_column: list[str] | None
    skip_unlabelled: bool

    @staticmethod
    def add(parser: Parser) -> None:
        what = "Parquet, JSON Lines or CSV: a file, folder or glob, local or a URL; repeatable"
        add_labels(parser, what, required=True)
        what = "leave out rows that have no label"
        parser.add_argument("--skip-unlabelled", action="store_true", help=what)
        parser.add_reading()

    def read(self, output: str | None = None) -> LabelledTexts:
        return read_labels(
            list_inputs(self.labels, exclude=self.exclude, output=output, labels=True),
            text_column=self.text_column,
            label_columns=self.label_column or ["label"],
            skip_unlabelled=self.skip_unlabelled,
        )
