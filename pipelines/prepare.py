"""Turn raw crawls (WARC), or pages, into clean pages with FineWeb's columns."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from edusieve.pipelines.cli import console
from edusieve.pipelines.cli.options import Parser
from edusieve.pipelines.preparing import options as prepare_options
from edusieve.pipelines.preparing.options import PrepareOptions
from edusieve.pipelines.runners.runner import choose_runner


def make_parser() -> Parser:
    return prepare_options.make_parser(__doc__)


@console.command
def main(argv: console.Arguments = None) -> int:
    return run(*make_parser().parse_into(PrepareOptions, argv))


def run(options: PrepareOptions, beam_flags: Sequence[str]) -> int:
    parser = make_parser()
    runner = choose_runner(parser, beam_flags)
    if not (options.run.input or options.crawl or options.parts):
        parser.error("--input or --crawl is required")
    options.run.check(parser, runner)
    runner.check_paths([*options.parts, options.run.crawl_root])

    # Imported late, so that `--help` and a mistyped option are answered at once.
    from edusieve.pipelines.preparing.estimate import estimate
    from edusieve.pipelines.preparing.job import make_job
    from edusieve.pipelines.running.launch import launch
    from edusieve.pipelines.running.parts import find_lenders
    from edusieve.transforms.inputs.finding import path_lists

    lists = [path_lists.list_of(crawl, options.run.crawl_root) for crawl in options.crawl]
    run = replace(options.run, input=[*options.run.input, *lists])
    if (run.files or run.crawl_root) and not any(map(path_lists.is_list, run.input)):
        parser.error("--files and --crawl-root need --crawl, or a *.paths.gz list as --input")
    parts = find_lenders(options.parts, "prepare")
    held = None if run.input else [one for part in parts for one in part.entries]
    job = partial(make_job, options, parts)
    timing = partial(estimate, run) if run.estimate else None
    return launch("prepare", run, runner, job, options.text_column, held, timing)


if __name__ == "__main__":
    sys.exit(main())
