"""Run the steps of a job file: `prepare`, `curate` and `export`. Run it again to resume.

Any other option goes to each step that has it, and overrides the file.
"""

import io
import logging
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager, redirect_stdout
from functools import partial
from itertools import pairwise, permutations

from edusieve.models.classifiers.source import PUBLISHED
from edusieve.models.errors import EdusieveError
from edusieve.models.inference.compute import Compute
from edusieve.pipelines.cli import console
from edusieve.pipelines.cli.options import Parser
from edusieve.pipelines.curating.options import Model
from edusieve.pipelines.runners.runner import choose_runner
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
    words = list(sys.argv[1:] if argv is None else argv)
    options, flags = make_parser().parse_known_args(_job_first(words))
    steps = read_steps(options.job, options.output, flags)
    launches = []
    for step in steps:
        with _naming(step):
            launches.append(step.parse()[0].run)
    if any(launch.no_wait for launch in launches[:-1]):
        raise EdusieveError("Each step waits for the one before, so only the last takes no_wait.")
    _rehearse(steps)

    from edusieve.transforms.outputs.status import status_of

    # A `curate` that comes first loads its models at once. A job that has begun has tried them.
    names = [step.name for step in steps]
    if names[:2] == ["prepare", "curate"] and not status_of(steps[0].output):
        with _naming(steps[1]):
            _load_weights(steps[1])
    dry = ["--dry-run"] if any(one.dry_run for one in (options, *launches)) else []
    for before, step in zip([None, *steps], steps, strict=False):
        print(f"== {step.name} ==", flush=True)
        if before and dry and not (status_of(before.output) or {}).get("complete"):
            print(f"Its options are sound. It will read {before.output} once that is complete.")
            continue
        if before and (why := _why_it_ends(before, step)):
            log.error("%s %s, so the job ends there.", before.name, why)
            return console.INCOMPLETE
        inputs = [f"--input={before.output}/data"] if before else []
        if status := step.run(*dry, *inputs):
            log.error(
                "The job stopped at %s, so later steps have not followed any change, such as a "
                "takedown. Put that right, and run it again.",
                step.name,
            )
            return status
    return 0


def _why_it_ends(before: Step, step: Step) -> str | None:
    """Set if `before` has ended well, and yet leaves `step` nothing to go on with."""
    from edusieve.transforms.inputs.storage import Folder, canonical
    from edusieve.transforms.outputs.status import status_of
    from edusieve.transforms.state.upstream import state_of

    state = state_of(Folder(canonical(before.output)))  # Its manifest tells, without its ledger.
    has_shards = state and state.shards
    is_complete = state and not state.unfinished
    if not is_complete and (step.name == "export" or not has_shards):
        return "is not complete, for --limit, --part or --score-only"
    if not (has_shards or status_of(step.output)):
        return "kept no page, as its report explains"
    return None


def _job_first(words: list[str]) -> list[str]:
    """argparse does not know the steps' options, and would take one's value for the job file."""
    if words and words[0].startswith("-"):
        for at, (before, word) in enumerate(pairwise(words), 1):
            if word.endswith((".yaml", ".yml")) and word[0] != "-" and before != "--config":
                return [word, *words[:at], *words[at + 1 :]]
    return words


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


def _load_weights(curate: Step) -> None:
    """Refuse those that cannot be loaded. A process of its own frees their memory again."""
    from edusieve.models.classifiers import loading
    from edusieve.transforms.engine.pool import Pool, Seat

    options, beam_flags = curate.parse()
    if choose_runner(make_parser(), beam_flags).local and not options.scores:
        models = options.models or [Model(None, PUBLISHED)]
        classifiers = tuple(
            loading.pin(one.model, windows=one.windows, template=one.template) for one in models
        )
        with closing(Pool([Seat()])) as pool:
            pool.map(logging.disable, [logging.INFO])  # Or it would say that it is scoring.
            pool.map(partial(loading.setups, classifiers), [Compute("cpu", "fp32")])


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
