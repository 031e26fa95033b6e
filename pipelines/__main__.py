"""`edusieve NAME ...` runs `pipelines.NAME`."""

import argparse
import importlib
import sys

from edusieve.version import __version__

COMMANDS = {
    "prepare": "turn a raw crawl into clean pages",
    "curate": "score a crawl and write the pages that pass",
    "export": "lay pages out for a hub or a trainer",
    "run": "run those three as one job, from a file",
    "status": "show how far an output or a job has come",
    "train": "train a classifier from labels",
    "evaluate": "measure a classifier against labels",
    "annotate": "have an LLM label a random sample of pages",
    "sieve": "make a filter from a prompt, by active learning",
    "prefilter": "train a cheap model that skips pages which cannot pass",
}


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="edusieve",
        description="Turn web crawls into language-model training data.",
        epilog="Run `edusieve COMMAND --help` for a command's options.",
    )
    parser.add_argument("--version", action="version", version=f"edusieve {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary, add_help=False)
    command = parser.parse_args(sys.argv[1:2]).command
    sys.exit(importlib.import_module(f"edusieve.pipelines.{command}").main(sys.argv[2:]))


if __name__ == "__main__":
    main()
