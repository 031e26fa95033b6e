"""A crawl's files are told apart by their paths, so their shards need not wait for each other."""

from edusieve.transforms.inputs import schemas
from edusieve.transforms.inputs.formats import warc
from edusieve.transforms.state.entries import LIVE, Entry, Sketch, Status
from edusieve.transforms.state.identity import Identity
from edusieve.transforms.state.ledger import Ledger
from edusieve.transforms.state.reconcile import ShardNames, dump_folder, enter


def accept(ledger: Ledger, *, to_write: bool) -> None:
    """Name their shards at once, unless the output has other files, which may hold their pages."""
    live = ledger.having(*LIVE)
    new = [one for one in live if one.status == Status.TAKEN and one.listed and one.file.is_named]
    columns = schemas.encode(warc.page_columns(new[0].file)) if new else ""
    new = [
        ledger.update(one, columns=columns, folders=(dump_folder(one.file.crawl),)) for one in new
    ]
    if not (new and to_write and all(entry.file.is_named for entry in live)):
        return
    held = {one.key: one for one in ledger.having(Status.ACCEPTED)}
    names = ShardNames(ledger)
    for entry in new:
        trial = [held[entry.key]] if entry.key in held else []
        if trial and not trial[0].limit:
            ledger.retire(entry)  # A trial never cuts down a whole file.
            ledger.notes["beyond_limit"] += 1
        else:
            enter(ledger, Identity(entry, trial, None, []), trial, names)


def retire_copies(ledger: Ledger) -> set[str]:
    """Once they are read, two names may prove to have the same pages. Returns the later ones."""
    first: dict[Sketch, Entry] = {}
    copies = set()
    for entry in sorted(ledger.having(Status.ACCEPTED), key=lambda one: (one.listed, one.url)):
        if not (entry.file.is_named and entry.sketch and entry.sketch.pages) or entry.limit:
            continue
        if (original := first.setdefault(entry.sketch, entry)) is not entry:
            ledger.retire(entry, Status.COPY)
            ledger.update(entry, original=original.id)
            copies.add(entry.id)
    return copies
