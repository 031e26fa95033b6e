"""Which runner the options name. Beam takes seconds to import, so that waits until it is needed."""

import argparse
import importlib.util
import logging
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from edusieve.models.errors import EdusieveError
from edusieve.models.urls import is_local
from edusieve.pipelines.cli.options import Parser

if TYPE_CHECKING:
    from edusieve.transforms.engine.phase import Phase

log = logging.getLogger(__name__)

_LOCAL = {"direct", "fnapi", "switchingdirect"}
_REMOTE = {"flink", "dataflow", "portable", "prism", "spark"}
# Beam copies its options into the job, where anyone who can see the job can read them.
_SECRETS = (
    "s3_access_key_id",
    "s3_secret_access_key",
    "s3_session_token",
    "azure_connection_string",
)


@dataclass(frozen=True)
class Runner:
    flags: tuple[str, ...]
    name: str
    outlives_launcher: bool
    needs_a_job: bool = False  # A Flex Template's launch fails unless it hands one over.

    @property
    def local(self) -> bool:
        return self.name in _LOCAL

    def check_paths(self, urls: Iterable[str | None]) -> None:
        """Other clusters may mount a shared disk, so there it is the workers that check."""
        for url in urls if self.name == "dataflow" else ():
            if url and is_local(url):
                raise EdusieveError(f"Dataflow's workers cannot see {url}. Give a gs:// URL.")

    def run(self, phases: Sequence["Phase"], *, wait: bool) -> None:
        """With no phases, this hands over a job with no work, for one small worker."""
        from edusieve.pipelines.runners.submit import submit

        submit(self.flags, self.name, phases, wait=wait)

    def run_nothing(self) -> None:
        log.info("Nothing new to do.")
        if self.needs_a_job:
            self.run([], wait=False)


def choose_runner(parser: Parser, flags: Sequence[str]) -> Runner:
    """Beam ignores options that it does not know, so a misspelt one is refused here."""
    # The same engine as DirectRunner's, without first trying to download Prism.
    local = "--runner=FnApiRunner"
    if " ".join(flags).replace("=", " ") in ("", "--runner DirectRunner"):
        return Runner((local,), "direct", False)
    names = beams_options()
    for flag in flags:
        if flag.startswith("--") and flag.partition("=")[0] not in names:
            parser.refuse(flag, names)
    if not flags[0].startswith("-"):
        parser.refuse(flags[0])

    from edusieve.pipelines.runners.submit import beams_parser

    known = beams_parser(parser.error)
    flags = _without_switch_values(flags, known)
    values, unknown = known.parse_known_args(flags)
    if unknown:
        parser.refuse(unknown[0], known._option_string_actions)

    name = (values.runner or "DirectRunner").rpartition(".")[2].lower().removesuffix("runner")
    if name not in _LOCAL | _REMOTE:
        raise EdusieveError(
            f"edusieve does not run on {values.runner}. "
            "Pass --runner DirectRunner, FlinkRunner or DataflowRunner."
        )
    _check(name, values)
    is_template = name == "dataflow" and bool(values.template_location)
    flags = (*flags, local) if name in _LOCAL else tuple(flags)
    return Runner(flags, name, _outlives_launcher(name, values), is_template)


def beams_options() -> set[str]:
    """Their names, read from Beam's source without importing it."""
    spec = importlib.util.find_spec("apache_beam")
    assert spec and spec.origin
    source = (Path(spec.origin).parent / "options/pipeline_options.py").read_text()
    return set(re.findall(r"""['"](--[\w-]+)['"]""", source))


def _check(name: str, values: argparse.Namespace) -> None:
    for option in _SECRETS:
        if getattr(values, option, None):
            raise EdusieveError(
                f"--{option} would be saved in the job for others to read. "
                "Give credentials to the workers through their environment or their identity."
            )
    if values.direct_running_mode == "multi_processing":
        raise EdusieveError(
            "Beam's multi_processing mode opens ports, and hangs if a worker dies. "
            "Pass --workers N instead of it and --direct_num_workers."
        )
    if name != "dataflow":
        if values.dry_run:
            raise EdusieveError("This runner ignores --dry_run and runs the job. Use --dry-run.")
        return
    missing = [f"--{key}" for key in ("project", "region") if not getattr(values, key)]
    if not (values.temp_location or values.staging_location or "").startswith("gs://"):
        missing.append("--temp_location gs://...")  # Or else Beam would make a bucket.
    if not (values.sdk_container_image or values.setup_file or values.extra_packages):
        missing.append("--sdk_container_image (built from deploy/Dockerfile)")
    if missing:
        raise EdusieveError(f"Dataflow needs {', '.join(missing)}.")


def _outlives_launcher(name: str, values: argparse.Namespace) -> bool:
    """Not if the job server or the workers are children of this process."""
    if name in _LOCAL or values.environment_type == "LOOPBACK":
        return False
    if values.job_endpoint:
        return bool(values.job_endpoint != "embed")
    on_flink = values.flink_submit_uber_jar and not values.flink_master.startswith("[")
    return name == "dataflow" or (name == "flink" and on_flink)


def _without_switch_values(flags: Sequence[str], known: argparse.ArgumentParser) -> list[str]:
    """A config file writes Beam's switches as `name: true`, which argparse would refuse."""
    plain = []
    for flag in flags:
        name, _, value = flag.partition("=")
        action = known._option_string_actions.get(name)
        if not (action and action.nargs == 0 and value.lower() in ("true", "false")):
            plain.append(flag)
        elif value.lower() == "true":
            plain.append(name)
    return plain
