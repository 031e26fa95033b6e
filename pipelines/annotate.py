"""Have an LLM label a seeded random sample of pages, ready for `train`."""

import shlex
import sys
from collections import Counter

from edusieve.models.errors import EdusieveError
from edusieve.models.oracle.endpoint import NoSuchModelError
from edusieve.pipelines.cli import console
from edusieve.pipelines.cli.learning import (
    Crawl,
    OracleOptions,
    add_oracle,
    describe_spending,
    one_run,
)
from edusieve.pipelines.cli.options import Parser, number
from edusieve.transforms.labels.label_file import LabelFile


@console.command
def main(argv: console.Arguments = None) -> None:
    crawl, asking, url = _parse(argv)
    output = LabelFile(url)
    labels = shlex.quote(output.url)
    files = crawl.files(output.url)
    home = output.folder / f"_state/{output.name}.answers.sqlite"
    with one_run(output.folder, output.name), asking.open(home, output.replies()) as oracle:
        output.require_same_question(oracle)
        pages = oracle.with_paid(crawl.examples(files, asking.budget))
        try:
            with console.progress("Labelling", len(pages)) as meter:
                answers = oracle.ask([page.text for page in pages], meter.advance)
        except NoSuchModelError as error:
            if not output.add(pages, oracle)[0]:
                raise
            raise EdusieveError(
                f"{error} If that model is gone, its labels are safe in {output.url}. To label "
                f"other pages with another, add `--oracle-model NAME --seed {crawl.seed + 1} "
                f"--output NEW` to this command. Then use both: `train --labels {labels} NEW`."
            ) from None
        if all(answer is None or answer.label is None for answer in answers):
            raise oracle.no_labels()
        rows, added = output.add(pages, oracle)
        spent = asking.spending(oracle)

    counts = sorted(Counter(str(row.get("label")) for row in rows).items())
    print(f"{output.url} holds {len(rows):,} labels, of which {added:,} are new.")
    print("Pages by label: " + ", ".join(f"{label}: {count:,}" for label, count in counts) + ".")
    if None in answers and (lost := spent["calls"] - sum(map(bool, answers))) > 0:
        print(f"The budget also paid for {lost:,} calls that failed or were interrupted.")
    print(*describe_spending(spent), sep="\n")
    print(f"Next: edusieve train --labels {labels} --label-column label --output MODEL")


def _parse(argv: console.Arguments) -> tuple[Crawl, OracleOptions, str]:
    parser = Parser("annotate", __doc__)
    parser.add_pages()
    parser.add_argument(
        "--output", required=True, help="a .parquet, .jsonl or .csv file, or a folder"
    )
    parser.add_number("--seed", number(int, 0), 0, "decides the sample")
    add_oracle(parser)
    parsed = parser.parse(argv)
    return parser.fill(Crawl, parsed), OracleOptions.of(parsed), parsed.output


if __name__ == "__main__":
    sys.exit(main())
