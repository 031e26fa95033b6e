"""Check Beam's own options, and run a graph on the runner that they name."""

from __future__ import annotations

import argparse
import re
from collections.abc import Callable
from dataclasses import dataclass

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions, _BeamArgumentParser
from apache_beam.runners.runner import PipelineState

from models.errors import EdusieveError, first_line
from pipelines.options import Parser

_LOCAL = {"direct", "fnapi", "switchingdirect"}
_REMOTE = {"flink", "dataflow", "portable", "prism", "spark"}


class JobError(EdusieveError):
    """The job was started, or offered to a runner, and did not finish."""


@dataclass(frozen=True)
class Runner:
    flags: tuple[str, ...]
    local: bool

    def run(self, build: Callable[[beam.Pipeline], None], *, wait: bool) -> None:
        try:
            pipeline = beam.Pipeline(options=PipelineOptions(list(self.flags)))
            build(pipeline)
            result = pipeline.run()
            state = result.wait_until_finish() if wait else PipelineState.DONE
        except Exception as error:
            raise JobError(_cause(error)) from error
        if state != PipelineState.DONE:
            raise JobError(f"The job ended as {state}. Run the same command again to go on.")


def choose_runner(parser: Parser, flags: list[str]) -> Runner:
    """Beam ignores options that it does not know, so a misspelt one is refused here."""
    known = _BeamArgumentParser(add_help=False, allow_abbrev=False)
    known.error = parser.error  # type: ignore[unused-ignore]
    for options in {str(cls): cls for cls in PipelineOptions.__subclasses__()}.values():
        if "_add_argparse_args" in vars(options):
            options._add_argparse_args(known)
    flags = [form for flag in flags for form in _switch(flag, known)]
    values, unknown = known.parse_known_args(flags)
    if unknown:
        parser.refuse(unknown[0], known._option_string_actions)

    name = (values.runner or "DirectRunner").rpartition(".")[2].lower().removesuffix("runner")
    if name not in _LOCAL | _REMOTE:
        raise EdusieveError(
            f"edusieve does not run on {values.runner}. "
            "Pass --runner DirectRunner, FlinkRunner or DataflowRunner."
        )
    if name in _LOCAL:
        # The same engine as DirectRunner's, without first trying to download Prism.
        flags.append("--runner=FnApiRunner")
    return Runner(tuple(flags), local=name in _LOCAL)


def _switch(flag: str, known: argparse.ArgumentParser) -> list[str]:
    """A config file writes Beam's switches as `name: true`, which argparse would refuse."""
    name, _, value = flag.partition("=")
    action = known._option_string_actions.get(name)
    if action and action.nargs == 0 and value.lower() in ("true", "false"):
        return [name] if value.lower() == "true" else []
    return [flag]


def _cause(error: Exception) -> str:
    """The one line that matters. Runners wrap a worker's error in tracebacks of their own."""
    text = re.sub(r" \[while running '.*", "", f"{type(error).__name__}: {error}")
    if ours := re.findall(r"(?:Edusieve|Input|BadScore)Error: (.*)", text):
        return str(ours[-1])
    if "No space left on device" in text:
        return "The disk is full. Free some space, then run the same command again."
    lines = re.findall(r"^[\w.]*(?:Error|Exception): .*", text, re.MULTILINE) or [text]
    return (
        f"The job failed: {first_line(Exception(lines[-1]))}. Its finished work is saved: put "
        "that right and run the same command again. EDUSIEVE_DEBUG=1 shows the runner's log."
    )
