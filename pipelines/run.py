"""Run the steps of a job file: `prepare`, `curate` and `export`. Run it again to resume.

Any other option goes to each step that has it, and overrides the file.
"""

import io
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from itertools import permutations

from edusieve.models.errors import EdusieveError
from edusieve.pipelines.cli import console
from edusieve.pipelines.cli.options import Parser
from edusieve.pipelines.running.job_file import Step, read_steps

log = logging.getLogger(__name__)


def make_parser() -> Parser:
    parser = Parser("run", __doc__, with_config=False)
    parser.add_argument("job", metavar="JOB.yaml", help="such as run_configs/fineweb-edu.yaml")
    parser.add_argument("--output", metavar="FOLDER", help="each step gets a folder in it")
    parser.add_argument("--dry-run", action="store_true", help="check all steps; write nothing")
    return parser


@console.command
def main(argv: console.Arguments = None) -> int:
    options, flags = make_parser().parse_known_args(argv)
    steps = read_steps(options.job, options.output, flags)
    launches = []
    for step in steps:
        with _naming(step):
            launches.append(step.parse()[0].run)
    if any(launch.no_wait for launch in launches[:-1]):
        raise EdusieveError("Each step waits for the one before, so only the last takes no_wait.")
    _rehearse(steps)

    from edusieve.transforms.inputs.storage import Folder, canonical
    from edusieve.transforms.outputs.status import status_of

    dry = ["--dry-run"] * any(one.dry_run for one in (options, *launches))
    for before, step in zip([None, *steps], steps, strict=False):
        print(f"== {step.name} ==", flush=True)
        if before and dry and not (status_of(before.output) or {}).get("complete"):
            print(f"Its options are sound. It will read {before.output} once that is complete.")
        elif (
            before
            and not Folder(canonical(before.output)).sizes("data")
            and not status_of(step.output)
        ):
            log.error("%s kept no page, so the job ends there. Its report says why.", before.name)
            return console.INCOMPLETE
        elif status := step.run(*dry, *([f"--input={before.output}/data"] if before else [])):
            log.error("The job stopped at %s. Put that right, and run it again.", step.name)
            return status
    return 0


def _rehearse(steps: list[Step]) -> None:
    """A silent dry run of each step, on an empty file with the columns that it will be given."""
    from edusieve.pipelines.running.dry_run import rehearsing
    from edusieve.transforms.inputs.listing import absolute
    from edusieve.transforms.inputs.storage import canonical

    outputs = permutations([f"{canonical(step.output)}/" for step in steps], 2)
    if any(inner.startswith(outer) for inner, outer in outputs):
        raise EdusieveError("Give each step an `output` of its own, outside the others'.")
    inputs: list[str] = []
    for step in steps:
        with _naming(step), _silence(), rehearsing(absolute(step.output).rstrip("/")) as stand_in:
            step.run("--dry-run", *inputs)
        inputs = [f"--input={stand_in}"]


@contextmanager
def _naming(step: Step) -> Iterator[None]:
    try:
        yield
    except EdusieveError as error:
        raise EdusieveError(f"In the step {step.name}: {error}") from error


@contextmanager
def _silence() -> Iterator[None]:
    logging.disable(logging.WARNING)
    try:
        with redirect_stdout(io.StringIO()):
            yield
    finally:
        logging.disable(logging.NOTSET)


if __name__ == "__main__":
    sys.exit(main())
