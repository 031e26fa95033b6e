"""`prepare`'s options."""

import json
from dataclasses import dataclass
from typing import Any

from edusieve.models.errors import EdusieveError
from edusieve.pipelines.cli.options import Parser, number
from edusieve.pipelines.running.options import RunOptions, add_run_options

_OFF = ("off", "false", "null", "~")


@dataclass(frozen=True)
class PrepareOptions:
    run: RunOptions
    crawl: list[str]
    parts: list[str]
    text_column: str
    language: list[str] | None
    rules: str | None
    thresholds: dict[str, float | None]
    keep_addresses: bool
    keep_opted_out: bool

    @property
    def languages(self) -> list[str]:
        return sorted(set(" ".join(self.language or ["en"]).lower().replace(",", " ").split()))


def make_parser(description: str | None) -> Parser:
    parser = Parser("prepare", description)
    add_run_options(parser)
    add = parser.add_argument_group("a Common Crawl dump, and joining a job array").add_argument
    several: dict[str, Any] = {"action": "extend", "nargs": "+", "default": []}
    add("--crawl", **several, metavar="NAME", help="such as CC-MAIN-2024-10; repeatable")
    add("--crawl-root", metavar="URL", help="a mirror of https://data.commoncrawl.org")
    add("--files", type=number(int, 1), metavar="N", help="a fixed, evenly spread sample")
    add("--parts", "--scores", **several, metavar="OUTPUT", help="the outputs of --part to join")

    add = parser.add_argument_group("cleaning").add_argument
    add(
        "--language",
        action="extend",
        nargs="+",
        metavar="CODE",
        help="the languages to keep, such as `en de`, or `any` (default en)",
    )
    add(
        "--rules",
        choices=["standard", "fineweb", "none"],
        help="default: standard, which judges prose and leaves code, maths and tables alone",
    )
    add(
        "--thresholds",
        type=_thresholds,
        default={},
        metavar="JSON",
        help="a config's `thresholds:` map, from a rule's name to a number or `off`",
    )
    add("--keep-addresses", action="store_true", help="leave e-mail and IP addresses in the text")
    add("--keep-opted-out", action="store_true", help="keep pages that ask not to be trained on")
    return parser


def _thresholds(text: str) -> dict[str, float | None]:
    try:
        given = {name.replace("-", "_"): json.dumps(v) for name, v in json.loads(text).items()}
        values = {name: value.strip('"').lower() for name, value in given.items()}
        return {name: None if value in _OFF else float(value) for name, value in values.items()}
    except (ValueError, AttributeError):
        raise EdusieveError(
            "`thresholds` must map rules to numbers or `off`: in a config, lines such as "
            f"`few_words: 30` below it; as an option, '{{\"few_words\": 30}}'. It is {text[:200]}."
        ) from None
