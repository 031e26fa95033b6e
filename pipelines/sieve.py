"""Make a filter from a prompt: an LLM labels the pages that teach a small model most."""

import shlex
import sys
from argparse import BooleanOptionalAction
from dataclasses import replace
from typing import Any

from edusieve.models.classifiers.origin import FORMAT
from edusieve.models.classifiers.source import resolve
from edusieve.models.errors import EdusieveError
from edusieve.models.oracle.endpoint import NoSuchModelError
from edusieve.models.oracle.prompts import is_graded
from edusieve.models.sieve.active import Method
from edusieve.pipelines.cli import console
from edusieve.pipelines.cli.learning import Crawl, OracleOptions, add_labels, add_oracle, one_run
from edusieve.pipelines.cli.options import Parser, number
from edusieve.transforms.outputs.model_folder import claim_model, publish

DEFAULT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
MAX_TOKENS = 384  # about as much of a page as the oracle sees
# For these options, the value that the output's filter was made with comes before the default.
_DEFAULTS = {
    "encoder": DEFAULT_ENCODER,
    "max_tokens": MAX_TOKENS,
    "fine_tune": Method.fine_tune,
    "epochs": Method.epochs,
    "learning_rate": Method.learning_rate,
}


@console.command
def main(argv: console.Arguments = None) -> None:
    options = _parser().parse(argv)
    asking = OracleOptions.of(options)
    crawl = Parser.fill(Crawl, options)
    output = claim_model(options.output, "sieve")
    with one_run(output):
        defaults = _DEFAULTS
        if earlier := output.read_json("sieve.json"):
            if earlier["format"] > FORMAT:
                raise EdusieveError(f"{output.url} is from a newer edusieve. Upgrade to use it.")
            asking = _same_question(asking, earlier, output.url)
            defaults = _DEFAULTS | _made_with(earlier, options.encoder)
        for name, value in defaults.items():
            if getattr(options, name) is None:
                setattr(options, name, value)

        from edusieve.transforms.labels.label_sheet import NAME, read_sheet

        texts, labels = [crawl.text_column, "text"], options.label_column or ["label"]
        sheet = read_sheet(output, options.labels, texts, labels, asking.prompt.characters)
        files = crawl.files(output.url)

        from edusieve.models.classifiers.encoder import Encoder, own_pooling
        from edusieve.models.inference.hardware import choose
        from edusieve.models.sieve.sieve import Sieve
        from edusieve.pipelines.learning import sieve_report, sieve_run

        ref = resolve(options.encoder, "--encoder")
        encoder = Encoder(ref, options.pooling or own_pooling(ref), options.max_tokens)
        encoder.load()  # A wrong --encoder must be found before anything is paid for.
        hardware = choose(options.device, options.precision)
        method = Parser.fill(Method, options)
        drawn = crawl.examples(files, options.pool_size or max(10_000, 10 * asking.budget))
        with asking.open(output / "_state/answers.sqlite") as oracle:
            lacks_answers = earlier and oracle.answers.paid < earlier["oracle"]["calls"]
            if lacks_answers and asking.budget:
                raise EdusieveError(
                    f"{oracle.answers.path} lacks the calls that {output.url} has paid for. Name "
                    f"its --answers, or use another --output with --labels {output / NAME}."
                )
            sieve = Sieve(sheet.merge(oracle.with_paid(drawn)), oracle, method.audit_share)
            try:
                model, tokenizer, report = sieve_run.make_filter(sieve, encoder, method, hardware)
            except NoSuchModelError as error:
                flags = [f"--encoder={ref.pinned_name}", f"--max-tokens={options.max_tokens}"]
                flags += [f"--pooling={encoder.pooling}"]
                flags += ["--fine-tune"] if method.fine_tune else []
                raise EdusieveError(f"{error}{sheet.hand_over(sieve.rows, flags)}") from None
            report["oracle"] = earlier["oracle"] if lacks_answers else asking.spending(oracle)
        if (price := options.machine_price) is not None:
            cost = report["filter"]
            cost["dollars_per_million_pages"] = price * cost["hours_per_million_pages"]
        saved = {
            "sieve.json": report,
            "README.md": sieve_report.card(report, ref),
            "report.html": sieve_report.html(report, sieve),
        }
        publish(output, model, tokenizer, saved | sheet.files(sieve.rows))
    print(*sieve_report.describe(report), sep="\n")
    print(f"See {output / 'report.html'}. To correct it, edit {NAME} there and run this again.")
    print(f"Next: edusieve curate --model {shlex.quote(output.url)} --input PAGES --output OUTPUT")


def _made_with(earlier: dict[str, Any], given_encoder: str | None) -> dict[str, Any]:
    """The options of the filter whose `sieve.json` is `earlier`."""
    encoder = earlier["encoder"]
    pinned = "@".join(filter(None, [encoder["name"], encoder["revision"]]))
    is_same = given_encoder in (None, encoder["name"], pinned)
    return {name: value for name, value in earlier["learning"].items() if name in _DEFAULTS} | {
        "encoder": pinned,
        "pooling": encoder.get("pooling") if is_same else None,
        "max_tokens": encoder["max_tokens"],
        "fine_tune": encoder["fine_tuned"],
    }


def _same_question(asking: OracleOptions, earlier: dict[str, Any], output: str) -> OracleOptions:
    """`asking`, with the prompt and the model of the filter in `output`. Others are refused."""
    prompt, text, spent = asking.prompt, earlier["prompt"], earlier["oracle"]
    graded = earlier.get("graded", prompt.graded if prompt.text else is_graded(text))
    if not prompt.text:
        prompt = replace(prompt, text=text, graded=graded)
    if not asking.budget:
        prompt = replace(prompt, characters=max(spent.get("characters", 0), prompt.characters))
    if text and (prompt.text, prompt.graded) != (text, graded):
        raise EdusieveError(
            f"{output} holds a filter for another prompt, which its README.md quotes. "
            "Use another --output, or go back to that prompt."
        )
    asked = asking.oracle_model if asking.budget else None
    model = spent["model"] if spent["calls"] else asked
    if asked not in (None, model):
        raise EdusieveError(
            f"The labels in {output} were bought from {model}. Leave out --oracle-model, "
            "or use another --output, with --labels naming this one's labels.csv to keep them."
        )
    if spent.get("answers_elsewhere") and not asking.answers:
        raise EdusieveError(
            f"{output} was made with --answers, which hold what the oracle said and "
            "what it cost. Pass the same --answers again."
        )
    return replace(asking, prompt=prompt, oracle_model=model)


def _parser() -> Parser:
    parser = Parser("sieve", __doc__)
    add, numeric = parser.add_argument, parser.add_number

    def lasting(flag: str, what: str, **options: Any) -> None:
        default = _DEFAULTS[flag.removeprefix("--").replace("-", "_")] or "no"
        add(flag, help=f"{what} (default: the output's, or else {default})", **options)

    parser.add_pages()
    add("--output", required=True, metavar="FOLDER", help="the model, for `curate --model`")
    what = "your own examples, which win over the oracle's; with --budget 0 no oracle is needed"
    add_labels(parser, what, required=False)
    lasting("--encoder", "a hub name, folder or URL", metavar="NAME")
    parser.add_pooling("the output's, or else the encoder's own")
    lasting("--max-tokens", "of each page, for the filter", type=number(int, 8), metavar="N")
    lasting("--fine-tune", "train the encoder too, at the end", action=BooleanOptionalAction)
    lasting("--epochs", "for --fine-tune", type=number(int, 1), metavar="N")
    lasting("--learning-rate", "for --fine-tune", type=number(float, 0, 1), metavar="N")
    add(
        "--pool-size",
        type=number(int, 10),
        metavar="N",
        help="pages drawn from the input (default: 10,000, or 10 for each call if that is more)",
    )
    add(
        "--selection",
        choices=["uncertainty", "interval", "random"],
        default=Method.selection,
        help="how pages are chosen; interval is the SIEVE paper's rule (default: %(default)s)",
    )
    numeric("--audit-share", number(float, 0, 0.9), Method.audit_share, "of the budget")
    numeric("--batch", number(int, 1), Method.batch, "the fewest labels in a round")
    numeric("--interval-width", number(float, 0), Method.interval_width, "1 is the paper's bound")
    numeric("--focal-gamma", number(float, 0, 10), Method.focal_gamma, "0 is logistic regression")
    numeric("--seed", number(int, 0), 0, "decides the pool")
    add("--machine-price", type=number(float, 0), metavar="$", help="an hour of this machine")
    parser.add_hardware()
    add_oracle(parser, required=False)
    return parser


if __name__ == "__main__":
    sys.exit(main())
