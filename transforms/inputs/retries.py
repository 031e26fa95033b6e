"""A store's passing errors are tried again, and are never blamed on the file."""

import logging
from collections.abc import Callable
from typing import Any, TypeVar

import tenacity

from edusieve.models.errors import first_line

log = logging.getLogger(__name__)

T = TypeVar("T")

# By name, since each store's client has its own, and importing them all is slow.
_DROPPED = {
    *("ConnectionError", "TimeoutError"),  # Python, requests and botocore
    *("ClientConnectionError", "ClientPayloadError"),  # aiohttp
    *("Timeout", "ProtocolError", "SSLError"),  # requests and urllib3
    *("TransportError", "HTTPClientError", "IncompleteReadError"),  # httpx and botocore
}
ATTEMPTS = 7
FIRST_WAIT = 1.0
_PATIENCE = 120  # Seconds. Most clients have retried by themselves before we see an error.


class UnreachableError(OSError):
    """No fault of the file's, so it fails the bundle, and a cluster tries that again."""


def retried(url: str, action: Callable[[], T]) -> T:
    def report(state: Any) -> None:
        cause = passing(state.outcome.exception())
        log.warning("%s: %s. Trying again in %.0f s.", url, cause, state.upcoming_sleep)

    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception(lambda error: bool(passing(error))),
        wait=tenacity.wait_exponential_jitter(FIRST_WAIT, jitter=FIRST_WAIT),
        stop=tenacity.stop_after_attempt(ATTEMPTS) | tenacity.stop_after_delay(_PATIENCE),
        before_sleep=report,
    )
    try:
        return retrying(action)
    except tenacity.RetryError as spent:
        error = spent.last_attempt.exception()
        raise UnreachableError(f"Cannot reach {url}: {passing(error)}, on every try") from error


def passing(error: BaseException | None) -> str | None:
    """What went wrong, if it may pass. Clients wrap their errors, some as a missing file."""
    while error is not None and not isinstance(error, UnreachableError):
        if status := _status(error):
            return (
                f"the server answered {status}" if status in (408, 429) or status >= 500 else None
            )
        if _DROPPED & {kind.__name__ for kind in type(error).__mro__}:
            return f"the connection failed ({first_line(error)})"
        error = error.__cause__
    return None


def _status(error: BaseException) -> int | None:
    response = getattr(error, "response", None)
    if isinstance(response, dict):  # botocore
        return response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    places = ((response, "status_code"), (error, "status"), (error, "code"))
    found = (getattr(holder, name, None) for holder, name in places)
    return next((code for code in found if isinstance(code, int) and code >= 400), None)


def _show_hub_waits(record: logging.LogRecord) -> bool:
    """The hub's client waits out a rate limit, for minutes, and says so only in its own log."""
    if record.getMessage().startswith("Rate limited"):
        log.warning("Hugging Face: %s HF_TOKEN raises the limit.", record.getMessage())
        return False
    return logging.getLogger("huggingface_hub").isEnabledFor(record.levelno)


_hub_log = logging.getLogger("huggingface_hub.utils._http")
_hub_log.setLevel(logging.DEBUG)
_hub_log.addFilter(_show_hub_waits)
