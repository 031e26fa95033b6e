"""Lay pages out for a hub or a trainer: even shards, shuffled, split, repeated or tokenized."""

import argparse
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

from edusieve.models.errors import EdusieveError
from edusieve.pipelines.cli import console
from edusieve.pipelines.cli.options import Parser, number
from edusieve.pipelines.runners.runner import choose_runner
from edusieve.pipelines.running.options import LaunchOptions, add_launch_options
from edusieve.transforms.exporting.recipe import ExportRecipe

_TOKEN_FORMATS = ("megatron", "nanotron")


@dataclass(frozen=True)
class ExportOptions:
    run: LaunchOptions
    asked: ExportRecipe  # with the tokenizer and the columns as they were given
    license: str | None

    def recipe(self) -> ExportRecipe:
        asked, splits = self.asked, self.asked.split or []
        if (asked.format in _TOKEN_FORMATS) != bool(asked.tokenizer):
            raise EdusieveError("--tokenizer and --format megatron or nanotron need each other.")
        if asked.tokenizer and asked.columns:
            raise EdusieveError(f"--format {asked.format} holds only tokens. Leave --columns out.")
        if len(asked.shares) < len(splits) or sum(asked.shares.values()) > 0.999999:
            raise EdusieveError("Name each --split once, and leave a share of the pages for train.")
        names = [name.strip() for given in asked.columns or [] for name in given.split(",")]
        return replace(asked, columns=list(dict.fromkeys(filter(None, names))) or None)


def make_parser() -> Parser:
    parser = Parser("export", __doc__)
    add_launch_options(parser)
    add = parser.add_argument_group("the shards").add_argument
    several: dict[str, Any] = {"action": "extend", "nargs": "+"}
    formats = ["parquet", "jsonl", *_TOKEN_FORMATS]
    add("--format", choices=formats, default="parquet", help="default: parquet")
    add("--tokenizer", metavar="NAME", help="a hub name[@revision], a folder or a URL")
    add("--shard-size", type=_size, default="2GB", metavar="SIZE", help="default: 2GB")
    add("--shuffle", action="store_true", default=None, help="across all rows and inputs")
    parser.add_number("--seed", number(int, 0), 0, "for --shuffle and for sampling")
    add("--split", **several, type=_split, metavar="NAME=N%", help="the rest is train; repeatable")
    add("--repeat", metavar="SQL", help="how often to write a training page; a fraction samples")
    add("--columns", **several, metavar="NAME", help="those to keep (default: all)")
    add("--license", metavar="ID", help="for the card, such as odc-by")
    parser.set_defaults(text_column=None)
    return parser


@console.command
def main(argv: console.Arguments = None) -> int:
    return run(*make_parser().parse_into(ExportOptions, argv))


def run(options: ExportOptions, beam_flags: Sequence[str]) -> int:
    parser = make_parser()
    runner = choose_runner(parser, beam_flags)
    if not options.run.input:
        parser.error("--input is required")
    options.run.check(parser, runner)

    # Imported late, so that `--help` and a mistyped option are answered at once.
    from edusieve.pipelines.exporting.launch import launch

    return launch(options.run, options.recipe(), options.license, runner)


def _size(text: str) -> int:
    found = re.fullmatch(r"(\d+\.?\d*) ?(?:([KMGT])(I?))?B?", text.upper())
    if found:
        base = 1024 if found[3] else 1000
        size = int(Decimal(found[1]) * base ** " KMGT".index(found[2] or " "))
        if size >= 1000:
            return size
    raise argparse.ArgumentTypeError(f"must be 1kB or more, such as 300MB or 2GB, not {text}")


def _split(text: str) -> str:
    """`datasets` keeps the name `all` for itself."""
    found = re.fullmatch(r"([a-z][a-z0-9_]{0,99})=(\d+\.?\d*|\.\d+) ?%", text)
    if not found or found[1] in ("train", "all") or not Decimal(found[2]):
        raise argparse.ArgumentTypeError(
            f"must be like validation=1%, with a lower-case name other than train, not {text}"
        )
    return f"{found[1]}={Decimal(found[2]).normalize():f}%"


if __name__ == "__main__":
    sys.exit(main())
