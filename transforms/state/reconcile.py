"""Enter in the ledger which file is which: who owns which shards, and who is refused."""

import logging
import re
from collections import Counter
from itertools import count

from edusieve.transforms.inputs import formats
from edusieve.transforms.inputs.storage import digest
from edusieve.transforms.state.entries import Entry, Status
from edusieve.transforms.state.identity import Identity, identify
from edusieve.transforms.state.ledger import Ledger
from edusieve.transforms.state.overlaps import Overlaps
from edusieve.transforms.state.receipts import KEPT

log = logging.getLogger(__name__)


def reconcile(ledger: Ledger, on_conflict: str | None) -> None:
    """Decide on the new files, which have been read through. A conflict is that file's error."""
    held = ledger.having(Status.ACCEPTED)
    others = ledger.having(Status.TAKEN, Status.OVERRULED)
    overlaps = Overlaps(held + others, ledger)
    new = [entry for entry in others if entry.workable and entry.status == Status.TAKEN]
    overlaps.probe(new)
    new.sort(key=lambda entry: entry.url)
    for entry in new:
        _release_unfinished(ledger, entry, overlaps)
    names = ShardNames(ledger)
    new = [entry for entry in new if not _passed_over(ledger, entry, overlaps)]
    for found in identify(held, new, overlaps, on_conflict):
        refused = bool(found.rivals) and not on_conflict
        ledger.update(found.entry, conflict=refused, error=_explain(found) if refused else None)
        if not refused:
            overruled = found.rivals if on_conflict == "replace" else []
            enter(ledger, found, found.follows + overruled, names)
    for loser in ledger.having(Status.OVERRULED):
        if (winner := ledger.entries.get(loser.original or "")) and winner.original:
            ledger.update(loser, original=winner.original)  # It was edited or moved.
    for entry in ledger.with_shards():
        ledger.update(entry, shards=names.completed(entry, entry.shards))


def _explain(conflict: Identity) -> str:
    entry, rival = conflict.entry, conflict.rivals[0]
    cause = f"shares most of its pages with {rival.url}, or holds most of that file's"
    if rival.url == entry.url and rival.first_page == entry.first_page:
        cause = "has fewer of the pages that it had before, and may be cut short"
    elif rival.url == entry.url:
        cause = f"holds mostly other pages than the {rival.url} whose rows are in the output"
    return (
        f"Conflict: {entry.url} {cause}. No row was removed or added for it. Pass --on-conflict "
        "add to keep both, --on-conflict replace to keep only the new file, or --exclude to leave "
        "it out."
    )


def _release_unfinished(ledger: Ledger, entry: Entry, overlaps: Overlaps) -> None:
    """A file that vanished unfinished is no longer owed if its pages are in this one."""
    near = overlaps.near(entry)
    held = [old for old in near if old.status == Status.ACCEPTED and old.url == entry.url]
    restored = any(overlaps.is_edit(old, entry) for old in held)
    for old in near:
        if old.status != Status.TAKEN or old.listed:
            continue
        if old.url == entry.url:
            found = overlaps.is_edit(old, entry) or (old.conflict and restored)
        else:  # If it was never read through, its name must tell too.
            found = bool(old.sketch or old.file.name == entry.file.name)
            found = found and overlaps.share(old, entry) == 1
        if found:
            ledger.retire(old, Status.REPLACED)


def _passed_over(ledger: Ledger, entry: Entry, overlaps: Overlaps) -> bool:
    for old in overlaps.near(entry):
        if old.status == Status.OVERRULED and old.sketch == entry.sketch:
            ledger.retire(entry, Status.OVERRULED)  # The user's choice was about these pages.
            ledger.update(entry, original=old.original)
            return True
        whole = not old.limit and (old.status == Status.ACCEPTED or (old.listed and old.sketch))
        if entry.limit and whole and overlaps.clash(entry, old):
            ledger.retire(entry)  # A trial never cuts down or doubles a whole file.
            ledger.notes["beyond_limit"] += 1
            return True
    return False


def enter(ledger: Ledger, found: Identity, replaced: list[Entry], names: "ShardNames") -> None:
    entry = found.entry
    if found.original:
        log.info("%s is a copy of %s, so it is not written.", entry.url, found.original.url)
        ledger.retire(entry, Status.COPY)
        ledger.update(entry, original=found.original.id)
    else:
        # The old rows stay in these shards until the new ones are written.
        owners = [ledger.entries[one.id] for one in (*replaced, entry)]
        shards = {folder: name for one in owners[::-1] for folder, name in one.shards.items()}
        shards = names.completed(entry, shards)
        owned = {name for one in owners for name in (*one.shards.values(), *one.stale)}
        stale = tuple(sorted(owned - set(shards.values())))
        verdicts = " ".join(filter(None, map(ledger.shard_verdicts, owners)))
        ledger.update(
            entry, status=Status.ACCEPTED, shards=shards, stale=stale, shard_verdicts=verdicts
        )
        for old in replaced:
            ledger.update(old, shards={}, stale=())
    for rival in found.rivals:
        ledger.update(rival, displaced=rival.displaced or rival.url == entry.url)
    for old in replaced:
        if old.url != entry.url:
            log.info("%s takes the place of %s.", entry.url, old.url)
        ledger.retire(old, Status.OVERRULED if old.listed else Status.REPLACED)
        ledger.update(old, original=entry.id)


class ShardNames:
    def __init__(self, ledger: Ledger) -> None:
        names = (name for entry in ledger.entries.values() for name in ledger.shard_names(entry))
        self._taken = set(map(str.casefold, names))  # Some disks ignore case.
        self._tried: Counter[str] = Counter()

    def completed(self, entry: Entry, shards: dict[str, str]) -> dict[str, str]:
        """These shards, and a new one for each of the file's dumps that has none."""
        stem = _safe(formats.stem(entry.file))
        missing = sorted(set(entry.folders) - shards.keys())
        return shards | {folder: self._free(f"{KEPT}/{folder}/{stem}") for folder in missing}

    def _free(self, base: str) -> str:
        for number in count(self._tried[base] + 1):
            name = f"{base}.parquet" if number == 1 else f"{base}-{number}.parquet"
            if name.casefold() not in self._taken:
                break
        self._tried[base] = number
        self._taken.add(name.casefold())
        return name


def dump_folder(dump: str | None) -> str:
    return _safe(dump) if dump else "unknown"


def _safe(text: str) -> str:
    """A name that stays in its folder, and that no reader takes for hidden or for a pattern."""
    safe = re.sub(r"[^\w.-]|\.\.", "_", text).lstrip("._-").rstrip(".")
    safe = safe.encode()[:160].decode(errors="ignore")
    return text if safe == text and text else f"{safe or 'x'}-{digest(text)[:8]}"
