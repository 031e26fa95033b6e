"""A phase is one step of a run: one worker plans, all workers work, and one commits."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from edusieve.models.errors import BadScoreError, RuleError, first_line
from edusieve.transforms.engine import progress
from edusieve.transforms.engine.job import Job
from edusieve.transforms.inputs.formats import InputError
from edusieve.transforms.state.entries import Entry, Status
from edusieve.transforms.state.ledger import Ledger

# These cost one file, and the others go on.
FILE_ERRORS = (InputError, UnicodeError, BadScoreError, RuleError)
_MISFITS = (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError)


@dataclass(frozen=True)
class Failure:
    """The result of work on a file that cannot be finished."""

    id: str
    message: str


class Phase:
    """Only items of work and small results pass between workers, never pages.

    Any part may run twice. `plan` changes nothing, and `work` writes only files that appear whole.
    """

    name: str
    label = ""  # for the progress display
    needs_models = False  # whether, on one machine, it runs in the processes that hold them
    merges = False  # whether `merge` should first combine the results of each file

    def __init__(self, job: Job) -> None:
        self.job, self.output = job, job.output

    def plan(self, ledger: Ledger) -> Sequence[Any]:
        """The items to work on. An entry, or an item that has an `entry`, fails alone."""
        return []

    def announce(self, items: Sequence[Any]) -> None:
        """Tell the progress display how much work the plan holds."""
        if self.label:
            progress.announce(self.output, self.label, files=len(items))

    def work(self, item: Any) -> Any:
        raise NotImplementedError

    def merge(self, results: Iterable[Any]) -> Any:
        raise NotImplementedError

    def commit(self, ledger: Ledger, results: list[Any]) -> None:
        """Enter what the workers found. It also runs if there was nothing to work on."""

    def is_due(self, ledger: Ledger) -> bool:
        """If no phase is, a run has nothing to do. One that only follows others never is."""
        return False

    def attempt(self, item: Any) -> Any:
        """`work`, with a file's error as its result."""
        try:
            return self.work(item)
        except (*FILE_ERRORS, *_MISFITS) as error:
            entry = getattr(item, "entry", item)
            if not isinstance(entry, Entry):
                raise
            message = _explain(entry, error)
            progress.report_problem(self.output, message)
            return Failure(entry.id, message)

    def conclude(self, ledger: Ledger, results: Iterable[Any]) -> None:
        """`commit`, after the failures have been entered."""
        results = list(results)
        failures = [result for result in results if isinstance(result, Failure)]
        for failure in sorted(failures, key=lambda failure: failure.message):
            ledger.update(ledger.entries[failure.id], error=failure.message)
        self.commit(ledger, [result for result in results if not isinstance(result, Failure)])


class FilePhase(Phase):
    """A phase with a result for each file. The ledger notes what that was made from."""

    def is_due(self, ledger: Ledger) -> bool:
        return any(self.stale(ledger))

    def made_from(self, ledger: Ledger, entry: Entry) -> str:
        """A digest of all that the phase's result for a file depends on."""
        raise NotImplementedError

    def stale(self, ledger: Ledger) -> Iterator[Entry]:
        """The one rule for what must be done: a result is stale once `made_from` has changed.

        A file whose shards hold the right rows needs no result.
        """
        for entry in ledger.having(Status.TAKEN, Status.ACCEPTED):
            unfinished = entry.workable and not ledger.finished(entry)
            if unfinished and entry.done.get(self.name) != self.made_from(ledger, entry):
                yield entry

    def mark_done(self, ledger: Ledger, entry: Entry) -> None:
        ledger.update(entry, done=entry.done | {self.name: self.made_from(ledger, entry)})


def _explain(entry: Entry, error: Exception) -> str:
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, RuleError):
        cause = str(error)
    elif isinstance(error, UnicodeError):
        cause = "holds text that is not UTF-8. Mend it, or pass --exclude."
    elif isinstance(error, BadScoreError):
        cause = f"cannot be scored. {error}"
    else:
        cause = f"does not fit the other inputs' columns: {first_line(error)}. Pass --forget."
    return f"{entry.url} {cause}"


def metrics() -> Any:
    """Beam's metrics, or None in a process of the local pool, which is spared importing Beam."""
    return getattr(sys.modules.get("apache_beam.metrics"), "Metrics", None)


def count(**amounts: int) -> None:
    """Add to the counters that a cluster's own dashboard shows."""
    for name, amount in amounts.items() if metrics() else ():
        metrics().counter("edusieve", name).inc(amount)
