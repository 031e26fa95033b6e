"""The options that the commands which learn share: pages to sample, labels, and the oracle."""

import argparse
import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

from edusieve.models.classifiers.files import cache_folder
from edusieve.models.errors import EdusieveError
from edusieve.models.oracle.answers import Answers, Example
from edusieve.models.oracle.endpoint import OPENAI_URL, Endpoint
from edusieve.models.oracle.oracle import Oracle
from edusieve.models.oracle.prompts import Prompt, load_prompt, shipped
from edusieve.pipelines.cli.options import Parser, number
from edusieve.transforms.inputs import storage
from edusieve.transforms.inputs.formats import InputFile
from edusieve.transforms.inputs.listing import list_inputs
from edusieve.transforms.inputs.sample import Page, sample_pages
from edusieve.transforms.inputs.storage import Folder
from edusieve.transforms.labels.reading import LabelledTexts, read_labels
from edusieve.transforms.state.claim import locked

log = logging.getLogger(__name__)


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


def add_labelled_pages(parser: Parser) -> None:
    """The input of `train` and `evaluate`."""
    what = "Parquet, JSON Lines or CSV: a file, folder or glob, local or a URL; repeatable"
    add_labels(parser, what, required=True)
    what = "leave out rows that have no label"
    parser.add_argument("--skip-unlabelled", action="store_true", help=what)
    parser.add_reading()


def read_labelled_pages(parsed: argparse.Namespace, output: str | None = None) -> LabelledTexts:
    if any(f"{storage.canonical(one)}/".startswith(f"{output}/") for one in parsed.labels):
        raise EdusieveError(f"The labels lie in {output}. Give the model another --output.")
    return read_labels(
        list_inputs(parsed.labels, exclude=parsed.exclude, output=output, labels=True),
        text_column=parsed.text_column,
        label_columns=parsed.label_column or ["label"],
        skip_unlabelled=parsed.skip_unlabelled,
    )


def add_oracle(parser: Parser, *, required: bool = True) -> None:
    add, numeric = parser.add_argument, parser.add_number
    add("--prompt", required=required, help=f"a text file, or one of: {', '.join(shipped())}")
    add(
        "--budget",
        type=number(int, 1 if required else 0),
        required=True,
        metavar="N",
        help="the most paid calls for this prompt and model, earlier runs included",
    )
    add(
        "--verdict",
        choices=["pass-fail", "score"],
        help="default: score if the prompt says `score: N`, and otherwise pass-fail",
    )
    add("--oracle-url", metavar="URL", help="default: $OPENAI_BASE_URL, or else OpenAI's")
    add("--oracle-model", metavar="NAME", help=f"default: the output's, or else {Endpoint.model}")
    add(
        "--oracle-key-env",
        metavar="VARIABLE",
        help="default: OPENAI_API_KEY for OpenAI, and ORACLE_API_KEY for any other host",
    )
    add("--answers", metavar="FILE", help="where replies are saved (default: with the output)")
    numeric("--max-characters", number(int, 1, 100_000), Prompt.characters, "sent of each page")
    numeric("--concurrency", number(int, 1, 1024), Endpoint.concurrency, "calls in flight")
    add(
        "--reply-tokens",
        type=number(int, 1),
        metavar="N",
        help="the longest reply (default: 512, or 8,192 for a model that reasons first)",
    )
    numeric("--temperature", number(float, 0, 2), Endpoint.temperature, "if the model takes one")
    numeric("--oracle-timeout", number(float, 0.1), Endpoint.timeout, "seconds to wait for a reply")
    for side in ("input", "output"):
        add(f"--{side}-price", type=number(float, 0), metavar="$", help=f"a million {side} tokens")


@dataclass(frozen=True)
class OracleOptions:
    endpoint: Endpoint
    oracle_model: str | None  # None takes the one that the saved answers came from
    prompt: Prompt
    budget: int
    answers: str | None
    input_price: float | None
    output_price: float | None

    @classmethod
    def of(cls, parsed: argparse.Namespace) -> Self:
        """Checks everything about the oracle that can be checked without a call."""
        if (parsed.input_price is None) != (parsed.output_price is None):
            raise EdusieveError("Give both --input-price and --output-price, or neither.")
        if parsed.answers and not storage.is_local(parsed.answers):
            raise EdusieveError("--answers must be a file on this machine.")
        if parsed.budget and not parsed.prompt:
            raise EdusieveError("--prompt is required, unless --budget is 0.")
        prompt = Prompt("", characters=parsed.max_characters)
        if parsed.prompt:
            prompt = load_prompt(parsed.prompt, parsed.verdict, parsed.max_characters)
        endpoint = Parser.fill(
            Endpoint,
            parsed,
            url=parsed.oracle_url or os.environ.get("OPENAI_BASE_URL") or OPENAI_URL,
            key_variable=parsed.oracle_key_env,
            timeout=parsed.oracle_timeout,
        )
        if parsed.budget:
            endpoint.key()
        return Parser.fill(cls, parsed, endpoint=endpoint, prompt=prompt)

    @contextmanager
    def open(self, home: str, replies: Sequence[str] = ()) -> Iterator[Oracle]:
        """`home` is where the answers belong. For a URL, a file in the local cache stands in.

        `replies` are those that the output holds, which tell its model if the answers are shared.
        """
        if not storage.is_local(home):
            home = str(cache_folder() / "answers" / f"{storage.digest(home)}.sqlite")
        path = Path(storage.canonical(self.answers or home))
        model = self.oracle_model or Answers.recorded_model(path, self.prompt, replies)
        endpoint = replace(self.endpoint, model=model or self.endpoint.model)
        with closing(Oracle(endpoint, self.prompt, self.budget, path)) as oracle:
            wanted = "a score from 0 to 5" if self.prompt.graded else "PASS or FAIL"
            if oracle.calls_left:
                log.info(f"Asking {endpoint.model} at {endpoint.url} for {wanted}.")
            log.info(f"{oracle.calls_left:,} of {self.budget:,} calls are left. Answers: {path}.")
            yield oracle

    def spending(self, oracle: Oracle) -> dict[str, Any]:
        """The calls, tokens and dollars of all runs so far, as `sieve.json` holds them."""
        usage = oracle.answers.usage()
        summary = {"model": oracle.endpoint.model, "budget": self.budget, **usage._asdict()}
        summary["unusable"] = dict(oracle.faults)
        summary |= {"characters": self.prompt.characters, "answers_elsewhere": bool(self.answers)}
        if self.input_price is not None and self.output_price is not None and usage.metered_calls:
            cost = usage.input_tokens * self.input_price + usage.output_tokens * self.output_price
            each = cost / 1e6 / usage.metered_calls
            summary |= {"dollars": each * usage.calls, "dollars_per_million_pages": each * 1e6}
        return summary


def one_run(folder: Folder, file: str = "") -> AbstractContextManager[None]:
    """A store has no locks, so for a URL the lock lies on this machine, as the answers do."""
    if storage.is_local(folder.url):
        return locked(folder, file)
    return locked(Folder(str(cache_folder() / "answers")), quote(folder / file, safe="")[-200:])


def describe_spending(spent: dict[str, Any]) -> list[str]:
    if not spent["calls"]:
        return ["Oracle: no calls."]
    tokens = f"{spent['input_tokens']:,} tokens in and {spent['output_tokens']:,} out"
    if not spent["metered_calls"]:
        tokens = "tokens and cost unknown, because the server tells no usage"
    budget = max(spent["budget"], spent["calls"])
    price = f", ${spent['dollars']:,.2f}" if "dollars" in spent else ""
    lines = [f"Oracle: {spent['calls']:,} of {budget:,} calls, {tokens}{price}."]
    if faults := spent["unusable"]:
        causes = ", ".join(f"{count:,} {cause}" for cause, count in faults.items())
        lines.append(f"Unusable replies, which gave no label: {causes}.")
    if "dollars" in spent:
        lines.append(f"A million pages by oracle: ${spent['dollars_per_million_pages']:,.2f}.")
    return lines
