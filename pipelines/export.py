"""Lay pages out for a hub or a trainer: even shards, shuffled, split, repeated or tokenized."""

import sys
from collections.abc import Sequence

from edusieve.pipelines.cli import console
from edusieve.pipelines.cli.options import Parser
from edusieve.pipelines.exporting import options as export_options
from edusieve.pipelines.exporting.options import ExportOptions
from edusieve.pipelines.runners.runner import choose_runner


def make_parser() -> Parser:
    return export_options.make_parser(__doc__)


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

    return launch(options, runner)


if __name__ == "__main__":
    sys.exit(main())
