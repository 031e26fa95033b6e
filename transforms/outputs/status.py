"""How far an output has come, from what its runs and their workers have saved."""

import time
from typing import Any

from edusieve.transforms.engine import progress
from edusieve.transforms.engine.tasks import rows_of
from edusieve.transforms.inputs import storage
from edusieve.transforms.state.claim import is_locked, reaching
from edusieve.transforms.state.entries import PROCESSED, Status
from edusieve.transforms.state.ledger import Ledger
from edusieve.transforms.state.output import MANIFEST, Output, Record

# Where no lock tells, a run counts as stopped after this long with no word from a worker.
_SILENCE_SECONDS = 900
_MOST_READ = 2000  # of the receipts that the present phase has written


def status_of(url: str) -> dict[str, Any] | None:
    url = storage.canonical(url)
    with reaching(url, "the path"):
        if (record := Output(url).record()) is None:
            return None
    output = Output(url, record["run"])
    manifest = output.read_json(MANIFEST) or {}
    ledger = Ledger(output, _MOST_READ)
    last = manifest.get("last_run", {})
    phase = None if last.get("id") == output.run else progress.gather(output)
    updated = phase.updated if phase else record.get("started", 0)
    if last.get("id") == output.run:
        state = "complete" if manifest["complete"] else "incomplete"
    else:
        state = "running" if _is_running(output, record, updated) else "stopped"

    kept = sum(receipt.kept for receipt in ledger.receipts.values())
    entries = ledger.having(Status.TAKEN, Status.ACCEPTED)
    saves_only = last.get("score_only") or record["settings"].get("part")
    finished = [
        entry
        for entry in entries
        if ledger.finished(entry) or (saves_only and entry.done.get(PROCESSED))
    ]
    done = sum(len(rows_of(ledger, entry)) for entry in finished)
    total = sum(len(rows_of(ledger, entry)) for entry in entries)
    counted = all(entry.task_starts or entry.sketch or ledger.finished(entry) for entry in entries)
    left = total - done if counted else None
    if phase and phase.counts["total_pages"]:
        left = max(0, phase.counts["total_pages"] - phase.counts["pages"])
        done = max(0, total - left)
    elif phase:
        done = max(done, phase.counts["pages"])
        left = left and max(0, total - done)
    files = len(finished) + ledger.unread
    if "input_files" in manifest:  # A finished export's ledger lists no file.
        files, pages = manifest["input_files"], manifest["pages"]
        done, kept = pages["read"], pages["written"]
    errors = sorted({entry.error for entry in entries if entry.error} | progress.problems(output))
    live = phase if state == "running" else None
    seconds_left = live.seconds_left if live else None
    return {
        "output": url,
        "command": record["command"],
        "state": state,
        "complete": state == "complete",
        "files": {"done": files, "left": max(0, len(entries) - files)},
        "pages": {"done": done, "left": left, "kept": None if ledger.unread else kept},
        "progress": str(phase) if live else None,
        "phase": phase.label if phase else None,
        "updated": updated,
        "pages_per_second": round(live.pages_per_second, 2) if live else None,
        "seconds_left": None if seconds_left is None else round(seconds_left),
        "problems": manifest["problems"] if state == "incomplete" else errors,
    }


def status_of_job(outputs: dict[str, str]) -> dict[str, Any]:
    """A step that last ran before the one that it reads is `waiting`, as is one that never ran."""
    steps, since = [], 0.0
    for command, url in outputs.items():
        step = status_of(url)
        started = (Output(storage.canonical(url)).record() or {}).get("started", 0)
        if not step or started < since:
            step = {"output": url, "command": command, "state": "waiting", "complete": False}
        steps.append(step)
        since = max(since, started)
    states = [step["state"] for step in steps if not step["complete"]] or ["complete"]
    state = "running" if "running" in states else states[0]
    return {"state": state, "complete": state == "complete", "steps": steps}


def _is_running(output: Output, record: Record, updated: float) -> bool:
    if storage.is_local(output.url) and record.get("runs_locally"):
        return is_locked(output)
    return time.time() - updated < _SILENCE_SECONDS
