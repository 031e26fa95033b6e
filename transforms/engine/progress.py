"""Workers leave their running counts in the output, where the launcher and `status` read them."""

import os
import socket
import threading
import time
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta

from edusieve.models.urls import is_local
from edusieve.transforms.inputs.storage import digest
from edusieve.transforms.state.output import THIS_RUN, Output

_lock = threading.Lock()
_counts: defaultdict[Output, defaultdict[str, Counter[str]]] = defaultdict(
    lambda: defaultdict(Counter)
)
_due: defaultdict[Output, float] = defaultdict(float)


@dataclass(frozen=True)
class Progress:
    """Of one phase. A retry may count twice, so these figures are only for showing.

    The counts are of `pages`, `bytes` and `files`, each with a `free_` for those that an earlier
    run had done, and with a `total_` where that is known.
    """

    label: str
    counts: Counter[str]
    began: float
    updated: float

    @property
    def share(self) -> float:
        unit = self._unit
        return min(1.0, self.counts[unit] / max(1, self.counts[f"total_{unit}"]))

    @property
    def pages_per_second(self) -> float:
        return self._rate("pages")

    @property
    def seconds_left(self) -> float | None:
        left = max(0, self.counts[f"total_{self._unit}"] - self.counts[self._unit])
        return left / rate if (rate := self._rate(self._unit)) else None

    def __str__(self) -> str:
        counts, parts = self.counts, []
        for unit in ("files", "pages"):
            if total := counts[f"total_{unit}"]:
                parts.append(f"{min(counts[unit], total):,} of {total:,} {unit}")
        if not counts["total_pages"]:
            parts.append(f"{counts['pages']:,} pages")
        parts.append(f"{self.pages_per_second:,.1f}/s")
        if self._unit != "pages":
            rate = self._rate("bytes")
            parts.append(f"{counts['bytes'] / 1e9:,.2f} GB at {rate / 1e6:,.1f} MB/s")
        if counts["refusals"]:
            parts.append(f"{counts['refusals']:,} refusals waited out")
        if (left := self.seconds_left) is not None:
            parts.append(f"{timedelta(seconds=round(left))} left")
        return ", ".join(parts)

    @property
    def _unit(self) -> str:
        return next((one for one in ("pages", "bytes") if self.counts[f"total_{one}"]), "files")

    def _rate(self, unit: str) -> float:
        done = self.counts[unit] - self.counts[f"free_{unit}"]
        return done / (self.updated - self.began) if self.updated > self.began else 0.0


def worker_name() -> str:
    return digest(socket.gethostname(), os.getpid())


def interval(output: Output) -> float:
    """Seconds between reports. A store charges for each request."""
    return 1.0 if is_local(output.url) else 20.0


def announce(output: Output, label: str, **amounts: int) -> None:
    """Say that a phase begins, and how much it has to do."""
    totals = {f"total_{unit}": amount for unit, amount in amounts.items()}
    with suppress(OSError):
        phase = {"label": label, "began": time.time(), "totals": totals}
        output.write_json(f"{_folder(output)}/phase.json", phase)


def report(output: Output, label: str, pages: int = 0, free: bool = False, **amounts: int) -> None:
    """Add to this process's counts."""
    with _lock, suppress(OSError):
        for unit, amount in (amounts | {"pages": pages}).items():
            _counts[output][label].update({unit: amount, f"free_{unit}": amount * free})
        if time.monotonic() >= _due[output] or "refusals" in amounts:  # A wait follows.
            _due[output] = time.monotonic() + interval(output)
            own = {"updated": time.time(), "counts": _counts[output]}
            output.write_json(f"{_folder(output)}/workers/{worker_name()}.json", own)


def report_problem(output: Output, message: str) -> None:
    """A file's error reaches the ledger only when its phase ends, which may take days."""
    with suppress(OSError):
        output.write_json(f"{_folder(output)}/problems/{digest(message)}.json", message)


def problems(output: Output) -> set[str]:
    return set(filter(None, map(output.read_json, output.sizes(f"{_folder(output)}/problems"))))


def gather(output: Output) -> Progress | None:
    """That of the latest phase to begin."""
    if (phase := output.read_json(f"{_folder(output)}/phase.json")) is None:
        return None
    counts = Counter(phase["totals"])
    updated = phase["began"]
    for worker in filter(None, map(output.read_json, output.sizes(f"{_folder(output)}/workers"))):
        counts.update(worker["counts"].get(phase["label"], {}))
        updated = max(updated, worker["updated"])
    return Progress(phase["label"], counts, phase["began"], updated)


def _folder(output: Output) -> str:
    return f"{THIS_RUN}/{output.run}-progress"
