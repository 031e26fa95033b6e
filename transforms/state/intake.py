"""Enter a run's input files in the ledger."""

from collections import defaultdict
from collections.abc import Sequence

from edusieve.transforms.inputs import formats
from edusieve.transforms.inputs.formats import InputError, InputFile
from edusieve.transforms.inputs.storage import digest
from edusieve.transforms.state.entries import LIVE, Entry, Status
from edusieve.transforms.state.ledger import Ledger


def enter_files(ledger: Ledger, files: Sequence[InputFile], room: int | None) -> None:
    """Mark these files as listed, as far as `room` pages reach, and no others."""
    _ = ledger.receipts  # Reading them may tell more of some files.
    versions = defaultdict(list)
    for entry in ledger.having(*LIVE):
        versions[entry.file.version].append(ledger.update(entry, listed=False, error=None))
    keys = {entry.key for entry in ledger.having(*LIVE)}
    ledger.notes |= {"beyond_limit": 0, "work": {}}
    for file in files:
        known = versions.get(file.version, [])
        whole = [entry for entry in known if entry.status != Status.TAKEN and not entry.limit]
        if whole and (whole[0].sketch or not file.is_named):  # Its rows are known.
            entry, rows = whole[0], whole[0].rows
        elif room is not None and room <= 0:
            ledger.notes["beyond_limit"] += 1
            continue
        else:
            rows = _rows(file, room) if room else 0
            entry = _entry(file, room if room and rows > room else None, known, keys)
        ledger.entries[entry.id] = entry
        ledger.update(entry, file=file, listed=True)
        room = None if room is None else room - rows


def _entry(file: InputFile, limit: int | None, known: list[Entry], keys: set[str]) -> Entry:
    for entry in known:
        if entry.limit == limit:
            return entry
    key = known[0].key if known else digest(*file.version)
    while not known and key in keys:  # The entry that this file once had has followed a copy.
        key = digest(key)
    return Entry(digest(key, limit), key, file, limit)


def _rows(file: InputFile, limit: int) -> int:
    try:
        return formats.inspect(file, 0 if formats.is_indexed(file) else limit).rows
    except InputError:
        return 0  # A worker meets the same error, and reports it.


def reopen(ledger: Ledger, *, to_write: bool) -> None:
    """Undo decisions that this run's input has overtaken. None of them removes a row."""
    for copy in ledger.having(Status.COPY):
        original = ledger.entries.get(copy.original or "")
        if not copy.listed:
            ledger.retire(copy)
        elif not (
            original
            and original.status == Status.ACCEPTED
            and (original.listed or copy.file.is_named)
        ):
            ledger.update(copy, status=Status.TAKEN, original=None)
    forgotten = {entry.id for entry in ledger.having(Status.DROPPED)}
    for entry in ledger.having(Status.OVERRULED):
        if entry.original in forgotten:
            ledger.update(entry, status=Status.TAKEN if entry.listed else Status.DROPPED)
    for entry in ledger.having(Status.ACCEPTED):
        written = entry.id in ledger.receipts or ledger.shard_names(entry) & ledger.sizes.keys()
        if not (entry.listed or written):
            ledger.update(entry, status=Status.TAKEN)
    for entry in ledger.having(Status.TAKEN, Status.ACCEPTED) if to_write else []:
        if entry.listed and not ledger.finished(entry):
            # Its saved chunks are checked, and only lost ones are done again.
            ledger.update(entry, done={})
