"""Show how far an output or a job has come, also while a run is working on it. This only reads."""

import json
import os
import sys
import time
from datetime import timedelta
from typing import Any

from edusieve.models.errors import EdusieveError
from edusieve.pipelines.cli import console
from edusieve.pipelines.cli.options import Parser, shipped

_MOST_PROBLEMS = 20


def make_parser() -> Parser:
    parser = Parser("status", __doc__)
    parser.add_argument("what", metavar="OUTPUT", help="of a command, or else a job file")
    parser.add_argument("--output", metavar="FOLDER", help="for a job that was run with it")
    parser.add_argument("--json", action="store_true", help="print one JSON object, for scripts")
    return parser


@console.command
def main(argv: console.Arguments = None) -> int:
    options = make_parser().parse(argv)

    from edusieve.pipelines.running.job_file import COMMANDS, read_steps
    from edusieve.transforms.outputs.status import status_of, status_of_job

    status: dict[str, Any] | None
    if os.path.isfile(shipped(options.what)):
        steps = read_steps(options.what, options.output)
        status = status_of_job({step.name: step.output for step in steps})
    elif (status := status_of(options.what.rstrip("/").removesuffix("/data"))) is None:
        inside = {name: f"{options.what}/{name}" for name in COMMANDS}  # as a job lays them out
        if not (outputs := {name: url for name, url in inside.items() if status_of(url)}):
            raise EdusieveError(
                f"No `prepare`, `curate` or `export` has written to {options.what}."
            )
        status = status_of_job(outputs)
    shown = ["\n".join(_lines(one)) for one in status.get("steps", [status])]
    print(json.dumps(status, indent=2) if options.json else "\n\n".join(shown))
    return 0


def _lines(status: dict[str, Any]) -> list[str]:
    lines = [f"{status['output']}: {status['command']}, {status['state']}"]
    if status["state"] == "waiting":
        return lines
    files, pages, problems = status["files"], status["pages"], status["problems"]
    lines.append(f"Files: {files['done']:,} done, {files['left']:,} left")
    left = "" if pages["left"] is None else f", {pages['left']:,} left"
    kept = "" if pages["kept"] is None else f"; {pages['kept']:,} written"
    lines.append(f"Pages: {pages['done']:,} done{left}{kept}")
    if status["phase"]:
        silence = timedelta(seconds=round(time.time() - status["updated"]))
        lines.append(f"Phase: {status['phase']}, last heard of {silence} ago")
    if status["progress"]:
        lines.append(f"       {status['progress']}")
    lines += [f"Problem: {console.printable(problem)}" for problem in problems[:_MOST_PROBLEMS]]
    if problems[_MOST_PROBLEMS:]:
        lines.append(f"And {len(problems) - _MOST_PROBLEMS:,} more, which --json lists.")
    if status["state"] == "stopped":
        lines.append("Run the same command again to go on.")
    return lines


if __name__ == "__main__":
    sys.exit(main())
