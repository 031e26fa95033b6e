"""What Beam's launcher leaves undone when it submits a job through Flink's REST API."""

import logging
import time
from functools import partial
from typing import Any

import requests
from apache_beam.runners.runner import PipelineState

from edusieve.models.errors import EdusieveError, first_line

log = logging.getLogger(__name__)

_POLL_SECONDS, _TIMEOUT_SECONDS = 1.0, 30.0
# Long enough for a standby JobManager to take over, or for a new one to start.
_PATIENCE_SECONDS = 600.0
_ENDED = {"FINISHED": PipelineState.DONE, "CANCELED": PipelineState.CANCELLED}


class FlinkJob:
    """Stands in for Beam's result."""

    has_job = True

    def __init__(self, result: Any) -> None:
        self._result = result
        self._job = result._job_service._jobs[result._job_id]
        self._job.request = partial(self._job.request, timeout=_TIMEOUT_SECONDS)
        # Flink has its own copy by now, and each night's jar would stay on the JobManager's disk.
        self._job.delete_jar()

    def job_id(self) -> str:
        return str(self._job._flink_job_id)

    def wait_until_finish(self) -> Any:
        """Beam's own wait looks only once a minute, and gives up at the first failed look."""
        while (state := self._look("status")["status"]) not in (*_ENDED, "FAILED"):
            time.sleep(_POLL_SECONDS)
        self._result._cleanup()
        if state in _ENDED:
            return _ENDED[state]
        # Beam reads `all-exceptions`, which Flink 2 no longer sends. The newest entry is first.
        failures = self._look("exceptions")["exceptionHistory"]["entries"]
        raise RuntimeError(failures[0]["stacktrace"] if failures else "Flink gave no cause")

    def cancel(self) -> None:
        """Beam's own `cancel` asks for a path that Flink does not have."""
        path = f"v1/jobs/{self.job_id()}?mode=cancel"
        self._job.request(requests.patch, path, expected_status=202)

    def _look(self, what: str) -> Any:
        """Flink answers 503 while it elects a leader, and 404 until that has the job back."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        warned = False
        while True:
            try:
                return self._job.get(f"v1/jobs/{self.job_id()}/{what}")
            except (requests.RequestException, RuntimeError) as error:
                if time.monotonic() > deadline:
                    raise EdusieveError(
                        f"Lost touch with Flink: {first_line(error)}. Job {self.job_id()} may "
                        "still be running: look there before you run this again."
                    ) from error
                if not warned:
                    log.warning("Waiting for Flink to answer: %s.", first_line(error))
                warned = True
            time.sleep(_POLL_SECONDS)
