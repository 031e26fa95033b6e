"""`curate`'s options."""

import argparse
import json
import os
import re
from dataclasses import dataclass, replace
from decimal import Decimal
from fractions import Fraction
from typing import Any

from edusieve.models.classifiers.source import PUBLISHED
from edusieve.models.errors import EdusieveError
from edusieve.pipelines.cli.options import Parser, number
from edusieve.pipelines.curating.recipe import CurateRecipe
from edusieve.pipelines.running.options import RunOptions, add_run_options
from edusieve.transforms.duplicates.settings import MODES, SCOPES

AUDIT_SHARE = 0.02
_NAME = r"[A-Za-z][A-Za-z0-9_]*"


@dataclass(frozen=True)
class Model:
    name: str | None
    model: str
    max_tokens: int | None = None
    windows: str | None = None
    template: str | None = None
    probs: str | None = None

    def as_made(self, recorded: dict[str, Any]) -> "Model":
        """An output that was made without a model's own defaults, as older ones were, stays so."""
        windows = self.windows or (None if recorded.get("windows") else "start")
        return replace(self, windows=windows, probs=self.probs or recorded.get("probs", "all"))


@dataclass(frozen=True)
class CurateOptions:
    """None stands for what was not given, which `--scores` may supply."""

    run: RunOptions
    asked: CurateRecipe  # with only the settings that were given, as they were given
    models: list[Model] | None
    max_tokens: int | None
    device: str
    scores: list[str]
    prefilter: str | None
    audit_share: float
    score_only: bool
    benchmarks: list[str]


def make_parser(description: str | None) -> Parser:
    parser = Parser("curate", description)
    add_run_options(parser)
    count = number(int, 1)

    scoring = parser.add_argument_group("scoring")
    add = scoring.add_mutually_exclusive_group().add_argument
    add(
        "--model",
        dest="models",
        action="append",
        type=_model,
        metavar="[NAME=]MODEL",
        help="a hub name[@revision], a folder, a URL, a fastText file or edu-small; repeatable "
        f"with names (default {PUBLISHED})",
    )
    add("--models", type=_models, metavar="JSON", help="a config's `models:` map, with settings")
    add = scoring.add_argument
    add("--max-tokens", type=count, metavar="N", help="cut pages here, for every model")
    parser.add_hardware(several_gpus=True)
    add(
        "--scores",
        action="extend",
        nargs="+",
        default=[],
        metavar="OUTPUT",
        help="reuse other outputs' scores, and their inputs and settings where none are given",
    )
    add("--scored-only", action="store_true", help="drop pages that --scores has no score for")
    add("--score-only", action="store_true", help="stop once the scores are saved")
    add = scoring.add_mutually_exclusive_group().add_argument
    add(
        "--recall",
        type=number(float, 0.5, 0.9999),
        metavar="X",
        help="score fewer pages: learn from a sample which to skip, and keep this share of the "
        "good ones, such as 0.99",
    )
    add("--prefilter", metavar="FOLDER", help="or skip them by this prefilter")
    add = scoring.add_argument
    add(
        "--audit-share",
        type=number(float, 0, 1),
        default=AUDIT_SHARE,
        metavar="X",
        help="share of the skipped pages to score anyway, as a check (default %(default)s)",
    )
    add(
        "--chunk-size",
        type=count,
        metavar="N",
        help="pages between saves, fixed by an output's first run (default 500; more on GPUs)",
    )

    choosing = parser.add_argument_group("choosing pages")
    add = choosing.add_argument
    add("--where", metavar="SQL", help="a condition on input columns; other pages are not scored")
    add("--dedup", choices=[*MODES, "off"], help="drop copies before scoring (default off)")
    add("--dedup-within", choices=SCOPES, help="where a copy counts (default all)")
    add(
        "--decontaminate",
        dest="benchmarks",
        action="extend",
        nargs="+",
        default=[],
        metavar="FILE[,question=COLUMN...]",
        help="drop the pages that hold an item of these benchmarks; later runs and cuts keep them",
    )
    rules = choosing.add_mutually_exclusive_group()
    parser.add_keep(rules)
    rules.add_argument("--keep", metavar="SQL", help="or a condition on input and model columns")
    add = choosing.add_mutually_exclusive_group().add_argument
    add("--top", type=_share, metavar="N%", help="take the best share of the pages that pass")
    add("--top-tokens", type=_tokens, metavar="N", help="or the best tokens, such as 2B")
    add = choosing.add_argument
    add("--by", metavar="SQL", help="what is best (default: the one model's score)")
    add("--per", metavar="COLUMN", help="take the top within each of its values")
    parser.set_defaults(text_column=None, precision=None)
    return parser


def _model(text: str) -> Model:
    named = re.fullmatch(f"({_NAME})=(.*)", text)
    if not named or os.path.exists(text):
        return Model(None, text)
    if not named[2]:
        raise argparse.ArgumentTypeError(f"{text} names no model")
    return Model(named[1], named[2])


def _models(text: str) -> list[Model]:
    example = "Write each as `NAME: MODEL`, or map model, max_tokens, windows, template and probs"
    given: Any = json.loads(text)
    if not isinstance(given, dict) or not given:
        raise EdusieveError(f"`models` must map names to models. {example}.")
    models = []
    for name, settings in given.items():
        settings = settings if isinstance(settings, dict) else {"model": settings}
        settings = {key.replace("-", "_"): str(value) for key, value in settings.items()}
        model, tokens = settings.pop("model", ""), settings.pop("max_tokens", None)
        others = [settings.pop(key, None) for key in ("windows", "template", "probs")]
        if not re.fullmatch(_NAME, name):
            raise EdusieveError(f"The model name `{name}` may hold only letters, digits and _.")
        if settings or not model or not (tokens is None or tokens.isdecimal()):
            raise EdusieveError(f"The settings of the model `{name}` are wrong. {example}.")
        models.append(Model(name, model, int(tokens) if tokens else None, *others))
    return models


def _share(text: str) -> str:
    """Kept as text, so that the share is exact. The sign is needed: 0.5 might mean half."""
    found = re.fullmatch(r"(\d+\.?\d*|\.\d+) ?%", text)
    if not found or not 0 < Fraction(found[1]) <= 100:
        raise argparse.ArgumentTypeError(f"must be a percentage such as 10%, not {text}")
    return f"{Decimal(found[1]).normalize():f}%"


def _tokens(text: str) -> int:
    found = re.fullmatch(r"(\d+\.?\d*) ?([KMBT]?)", text.upper())
    tokens = int(Fraction(found[1]) * 1000 ** " KMBT".index(found[2] or " ")) if found else 0
    if tokens < 1:
        raise argparse.ArgumentTypeError(f"must be a count such as 500000, 50M or 2B, not {text}")
    return tokens
