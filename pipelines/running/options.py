"""The options of every command that reads pages and writes shards."""

import argparse
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from edusieve.models.errors import EdusieveError
from edusieve.pipelines.cli.options import Parser, number
from edusieve.pipelines.runners.runner import Runner
from edusieve.pipelines.running.lasting import NONE

if TYPE_CHECKING:
    from edusieve.transforms.stages.users import UserStage


class Part(NamedTuple):
    number: int
    parts: int

    @classmethod
    def of(cls, text: str) -> Self:
        found = re.fullmatch(r"(\d{1,9})/(\d{1,9})", text)
        if not found or int(found[1]) >= int(found[2]):
            raise argparse.ArgumentTypeError(f"must be I/N with I from 0 to N - 1, not {text}")
        return cls(int(found[1]), int(found[2]))

    def __str__(self) -> str:
        return f"{self.number}/{self.parts}"


@dataclass(frozen=True)
class LaunchOptions:
    input: list[str]
    output: str
    exclude: list[str]
    block_sites: list[str]
    dry_run: bool
    verify: bool
    no_wait: bool
    workers: int | None

    def check(self, parser: Parser, runner: Runner) -> None:
        if not self.output:
            parser.error("--output is required")
        if self.no_wait and not runner.outlives_launcher:
            raise EdusieveError("--no-wait needs a cluster: this runner stops with this command.")
        if self.workers and not runner.local:
            raise EdusieveError("--workers is for this machine. Give a cluster Beam's own options.")
        runner.check_paths([*self.input, self.output, *set(self.block_sites) - {NONE}])


@dataclass(frozen=True)
class RunOptions(LaunchOptions):
    """Those of `prepare` and `curate`."""

    forget: list[str]
    on_conflict: str | None
    limit: int | None
    part: Part | None
    estimate: bool
    machine_price: float | None
    save_dropped: bool
    stage: list[Any]  # FILE:FUNCTION or, from Python, a function or a Stage
    crawl_root: str | None = None
    files: int | None = None  # how many of those that the lists name

    @property
    def stages(self) -> list[Any] | None:
        """None if the user has not said."""
        return [one for one in self.stage if one != "none"] if self.stage else None

    def check(self, parser: Parser, runner: Runner) -> None:
        super().check(parser, runner)
        if self.part and (self.limit or self.forget):
            raise EdusieveError("--part cannot go with --limit or --forget. Pass them to the join.")
        if self.estimate and not (self.dry_run and runner.local):
            raise EdusieveError("--estimate times this machine: pass --dry-run, and no --runner.")
        if self.machine_price is not None and not self.estimate:
            raise EdusieveError("--machine-price needs --dry-run --estimate.")

    def settings(self, stages: Sequence["UserStage"]) -> dict[str, Any]:
        """Those that every recipe has."""
        return {
            "stages": [stage.setting for stage in stages] or None,
            "save_dropped": self.save_dropped or None,
            "part": str(self.part) if self.part else None,
        }


def add_launch_options(parser: Parser) -> Any:
    """Returns the group of options on running."""
    parser.epilog = (
        "Beam's options, such as --runner, pass through. "
        "Exit status: 0 done, 1 incomplete, 2 refused, 130 interrupted."
    )
    parser.add_pages(required=False)
    parser.add_argument("--output", metavar="FOLDER", help="local or any fsspec URL")
    parser.add_argument(
        "--block-sites",
        action="extend",
        nargs="+",
        default=[],
        metavar="FILE",
        help="drop the sites and pages in these lists, also from a finished output; later runs, "
        "cuts and exports keep the lists",
    )
    parser.set_defaults(input=[])
    running = parser.add_argument_group("running, and running again")
    add = running.add_argument
    add("--dry-run", action="store_true", help="show the files and the work left; write nothing")
    add(
        "--workers",
        type=number(int, 1, 1024),
        metavar="N",
        help="CPU processes on this machine (default: one a core, for the steps that gain by it)",
    )
    add("--no-wait", action="store_true", help="exit once a cluster has accepted the job")
    add("--verify", action="store_true", help="check every shard, and write a damaged one again")
    return running


def add_run_options(parser: Parser) -> None:
    add = add_launch_options(parser).add_argument
    parser.add_argument(
        "--stage",
        action="append",
        default=[],
        metavar="FILE:FUNCTION",
        help="your own Python: given a page as a dict, it says whether to keep it; repeatable",
    )
    parser.add_argument(
        "--save-dropped", action="store_true", help="write the dropped pages to dropped/ too"
    )
    add("--limit", type=number(int, 1), metavar="N", help="a trial on the first N pages")
    add("--estimate", action="store_true", help="with --dry-run: time a sample on this machine")
    add("--machine-price", type=number(float, 0), metavar="X", help="an hour, for --estimate")
    add("--part", type=Part.of, metavar="I/N", help="do only share I (from 0) of a job array of N")
    add(
        "--forget",
        action="append",
        default=[],
        metavar="GLOB",
        help="delete these input files' rows from the output, and leave the files out",
    )
    add(
        "--on-conflict",
        choices=["add", "replace"],
        help="where a file overwrites or partly repeats a finished one: keep both, or the new one",
    )
