"""Which of an output's files are matched, and what their verdicts change in its ledger."""

from collections.abc import Callable
from typing import Any

from edusieve.transforms.duplicates.matching.plan import Source
from edusieve.transforms.duplicates.saved import SavedDuplicates
from edusieve.transforms.inputs.storage import digest
from edusieve.transforms.state.entries import PROCESSED, Entry, Status
from edusieve.transforms.state.ledger import Ledger
from edusieve.transforms.state.output import THIS_RUN, Output
from edusieve.transforms.state.reuse import Hints


def matched_files(ledger: Ledger, score_only: bool) -> list[Entry]:
    """Never a copy of a file, or one in conflict. With --score-only, that is not yet known."""
    entries = ledger.having(Status.ACCEPTED)
    if score_only:
        taken = [entry for entry in ledger.having(Status.TAKEN) if entry.sketch]
        paths = {entry.url for entry in taken if entry.workable}
        entries = [entry for entry in entries if entry.url not in paths] + taken
    return [entry for entry in entries if entry.workable or entry.id in ledger.receipts]


def must_match(ledger: Ledger, saved: SavedDuplicates, score_only: bool) -> bool:
    entries = matched_files(ledger, score_only)
    last = ledger.notes.get("matched", _matched([]))
    present = [entry for entry in entries if entry.workable]
    # A file that was away may hold the copy that has to take a lost survivor's place.
    returned = {entry.id for entry in present} & set(last["absent"])
    if returned or last["among"] != _matched(entries)["among"]:
        return True
    return saved.missing((entry.key, entry.verdicts) for entry in present)


def note_matched(ledger: Ledger, score_only: bool) -> None:
    ledger.notes["matched"] = _matched(matched_files(ledger, score_only))


def list_sources(ledger: Ledger, lender: Output | None, score_only: bool) -> list[Source]:
    lent = _lent_verdicts(Ledger(lender)) if lender else None
    # With --score-only, a new version of a file has not yet taken the old one's place.
    at_path = {entry.url: ledger.shard_verdicts(entry) for entry in ledger.having(Status.ACCEPTED)}
    sources = []
    for entry in matched_files(ledger, score_only):
        is_new, owner = entry.status == Status.TAKEN, None
        earlier = at_path.get(entry.url, "") if is_new else ledger.shard_verdicts(entry)
        if lender and lent and not earlier:
            earlier, owner = lent(entry), lender.url
        fresh = entry.workable and not ledger.finished(entry)
        sources.append(
            Source(entry.key, entry.url, entry.rows, entry.workable, earlier, owner, fresh)
        )
    return sources


def enter_verdicts(ledger: Ledger, verdicts: dict[str, str], score_only: bool) -> None:
    taking_part = {entry.id for entry in matched_files(ledger, score_only)}
    for entry in list(ledger.entries.values()):
        if entry.id not in taking_part:  # Copies have taken the place of its survivors.
            ledger.update(entry, shard_verdicts="")
        elif entry.workable and verdicts.get(entry.key, entry.verdicts) != entry.verdicts:
            # Its chunks may have been saved under other verdicts since it last had these.
            ledger.update(entry, verdicts=verdicts[entry.key], done=entry.done | {PROCESSED: ""})


def tidy(ledger: Ledger, saved: SavedDuplicates) -> None:
    """At a run's end, remove the verdicts and the tables of matches that no file goes by."""
    entries = ledger.having(Status.TAKEN, Status.ACCEPTED)
    entries = [ledger.update(one, shard_verdicts=ledger.shard_verdicts(one)) for one in entries]
    ledger.save()
    saved.keep_only((entry.key, f"{entry.verdicts} {entry.shard_verdicts}") for entry in entries)
    for name in ledger.output.sizes(scratch(ledger.output)):
        ledger.output.remove(name)


def scratch(output: Output) -> str:
    return f"{THIS_RUN}/{output.run}-matching"


def _matched(entries: list[Entry]) -> dict[str, Any]:
    files = sorted((entry.id, entry.url, entry.sketch and entry.sketch.total) for entry in entries)
    return {"among": digest(files), "absent": [one.id for one in entries if not one.workable]}


def _lent_verdicts(lender: Ledger) -> Callable[[Entry], str]:
    hints = Hints(lender)
    by_key = {entry.key: lender.shard_verdicts(entry) for entry in lender.having(Status.ACCEPTED)}
    return lambda entry: next((by_key[k] for k in (entry.key, *hints(entry)) if k in by_key), "")
