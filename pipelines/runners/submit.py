"""Run a graph on a runner, and say plainly why it failed."""

import argparse
import logging
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

import apache_beam as beam
import grpc._server
from apache_beam.options.pipeline_options import (
    GoogleCloudOptions,
    PipelineOptions,
    _BeamArgumentParser,
)
from apache_beam.runners.runner import PipelineState

from edusieve.models.errors import JobError, first_line
from edusieve.pipelines.runners.flink import FlinkJob
from edusieve.transforms.engine import graph
from edusieve.transforms.engine.phase import Phase

log = logging.getLogger(__name__)

_SMALL = ("--machine_type=e2-standard-2", "--num_workers=1", "--max_num_workers=1")


def beams_parser(error: Callable[[str], NoReturn]) -> argparse.ArgumentParser:
    parser = _BeamArgumentParser(add_help=False, allow_abbrev=False)
    parser.error = error
    for options in {str(cls): cls for cls in PipelineOptions.__subclasses__()}.values():
        if "_add_argparse_args" in vars(options):
            options._add_argparse_args(parser)
    return parser


def submit(flags: Sequence[str], runner: str, phases: Sequence[Phase], *, wait: bool) -> None:
    try:
        pipeline = beam.Pipeline(options=_options(flags, small=not phases))
        if phases:
            graph.build(pipeline, phases)
        else:
            _ = pipeline | beam.Impulse() | "NothingNew" >> beam.Map(len)
        with _serving_on_loopback():
            result = pipeline.run()
        if runner == "flink" and hasattr(result._job_service, "_jobs"):
            result = FlinkJob(result)
        if runner in ("flink", "dataflow") and getattr(result, "has_job", False):
            log.info("The job's id on %s is %s.", runner.title(), result.job_id())
        state = _wait(result) if wait else PipelineState.DONE
    except Exception as error:
        if "--runner=FnApiRunner" in flags and _was_interrupted(error):
            raise KeyboardInterrupt from None
        raise JobError(_cause(error)) from error
    if state != PipelineState.DONE:
        raise JobError(f"The job ended as {state}. Run the same command again to go on.")


def _was_interrupted(error: BaseException | None) -> bool:
    """Beam wraps even Ctrl-C, and a cleanup that it cut short may raise an error of its own."""
    if error is None or isinstance(error, KeyboardInterrupt):
        return error is not None
    return "KeyboardInterrupt" in str(error) or _was_interrupted(error.__context__)


def _options(flags: Sequence[str], *, small: bool) -> PipelineOptions:
    options = PipelineOptions([*flags, *_SMALL * small])
    google = options.view_as(GoogleCloudOptions)
    # A flag adds to a config's service options, and replaces only the one of its name.
    named = {one.partition("=")[0]: one for one in google.dataflow_service_options or []}
    if small:
        named.pop("worker_accelerator", None)
    google.dataflow_service_options = list(named.values()) or None
    return options


@contextmanager
def _serving_on_loopback() -> Iterator[None]:
    """Beam opens its launcher's ports to the network, with no authentication and no option."""
    listen = grpc._server._Server.add_insecure_port

    def on_loopback(server: Any, address: str) -> Any:
        return listen(server, address.replace("[::]:", "localhost:"))

    grpc._server._Server.add_insecure_port = on_loopback
    try:
        yield
    finally:
        grpc._server._Server.add_insecure_port = listen


def _wait(result: Any) -> Any:
    try:
        return result.wait_until_finish()
    except KeyboardInterrupt:
        try:
            result.cancel()
        except Exception as error:
            log.warning("The job may still be running: %s. Cancel it.", first_line(error))
        raise


def _cause(error: Exception) -> str:
    """The one line that matters. Runners wrap a worker's error in tracebacks of their own."""
    text = re.sub(r" \[while running '.*", "", f"{type(error).__name__}: {error}")
    if ours := re.findall(r"(?:Edusieve|Input|BadScore)Error: (.*)", text):
        return str(ours[-1])
    if "No space left on device" in text:
        return "The disk is full. Free some space, then run the same command again."
    if flink := re.search(
        r"host='(.*?)', port=(\d+)\): Max retries .* /v1/(config|jars|jobs)", text
    ):
        return f"Flink does not answer at {flink[1]}:{flink[2]}. Start it, or check --flink_master."
    if "StatusRuntimeException: CANCELLED" in text:
        return "A Python worker died, perhaps out of memory. Run the same command again to go on."
    if "StatusRuntimeException: UNAVAILABLE" in text:
        return "A TaskManager found no Beam worker pool. Start it, or check --environment_config."
    lines = re.findall(r"^(?:Caused by: )?([\w.]*(?:Error|Exception): .*)", text, re.MULTILINE)
    return (
        f"The job failed: {first_line(Exception((lines or [text])[-1]))}. Its finished work is "
        "saved: put that right and run the same command again. "
        "EDUSIEVE_DEBUG=1 shows the runner's log."
    )
