"""Score a crawl with classifiers, and write the pages that pass as parquet shards.

With no input, config, model or scores, this runs a demo.
"""

import logging
import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from edusieve.models.errors import EdusieveError
from edusieve.pipelines.cli import console
from edusieve.pipelines.cli.options import SHIPPED, Parser, shipped
from edusieve.pipelines.curating import options as curate_options
from edusieve.pipelines.curating.options import CurateOptions
from edusieve.pipelines.runners.runner import choose_runner
from edusieve.pipelines.running.lasting import NONE

log = logging.getLogger(__name__)


def make_parser() -> Parser:
    return curate_options.make_parser(__doc__)


@console.command
def main(argv: console.Arguments = None) -> int:
    parser = make_parser()
    flags = list(sys.argv[1:] if argv is None else argv)
    parsed, _ = parser.parse_some(flags)
    if any(
        [parsed.input, parsed.config, parsed.models, parsed.scores, parsed.forget, parsed.verify]
    ):
        return run(*parser.parse_into(CurateOptions, flags))
    options, beam_flags = parser.parse_into(
        CurateOptions, [*flags, f"--config={SHIPPED / 'demo.yaml'}"]
    )
    choose_runner(parser, beam_flags)

    from edusieve.pipelines.curating.demo import check_demo_output, show_examples

    check_demo_output(options.run)
    log.info("No --input, so this is run_configs/demo.yaml: a small model on sample pages.")
    if (status := run(options, beam_flags)) == 0 and not options.run.dry_run:
        show_examples(options.run.output)
    return status


def run(options: CurateOptions, beam_flags: Sequence[str]) -> int:
    parser = make_parser()
    runner = choose_runner(parser, beam_flags)
    if not (options.run.input or options.scores):
        parser.error("--input is required")
    options.run.check(parser, runner)
    if options.run.verify and options.score_only:
        raise EdusieveError("--score-only leaves the shards alone. Pass --verify without it.")
    if options.asked.scored_only and not options.scores:
        raise EdusieveError("--scored-only needs --scores. To only score, pass --score-only.")
    runner.check_paths([*options.scores, options.prefilter, *set(options.benchmarks) - {NONE}])
    inputs = [shipped(pattern) for pattern in options.run.input]
    options = replace(options, run=replace(options.run, input=inputs))

    # Imported late, so that `--help` and a mistyped option are answered at once.
    from edusieve.pipelines.curating.estimate import estimate
    from edusieve.pipelines.curating.inheriting import inherit
    from edusieve.pipelines.curating.job import make_job
    from edusieve.pipelines.running.launch import launch
    from edusieve.pipelines.running.parts import find_lenders

    lenders = find_lenders(options.scores, "curate")
    held = None
    if lenders:
        options, held = inherit(options, lenders)
    job = partial(make_job, options, lenders, runner.local)
    timing = partial(estimate, options, runner) if options.run.estimate else None
    text_column = options.asked.text_column or "text"
    return launch("curate", options.run, runner, job, text_column, held, timing)


if __name__ == "__main__":
    sys.exit(main())
