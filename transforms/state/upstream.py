"""Inputs that are the shards of another output, whose manifest says what they alone cannot."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import filterfalse
from typing import Any, NamedTuple

from edusieve.models.errors import EdusieveError
from edusieve.transforms.inputs.finding import path_lists
from edusieve.transforms.inputs.formats import InputFile
from edusieve.transforms.inputs.storage import CLAIM, Folder
from edusieve.transforms.state.entries import LIVE, Status
from edusieve.transforms.state.ledger import Ledger
from edusieve.transforms.state.output import MANIFEST, Output, lasting_id

_SHARD = re.compile(r"(.*)/(data/[^/]+/[^/]+\.parquet)")
_INSIDE = re.compile(r"/data(/[^/]+){0,2}$")
_GOING = "A run there is still going, or was stopped."


class _State(NamedTuple):
    unfinished: str | None  # why it is not complete
    shards: set[str]
    thinned: set[str]  # those that a takedown has cut down or removed


class Upstream:
    """Make it before listing `folders`, so that a run which ends meanwhile is not seen as done."""

    def __init__(self, folders: Iterable[str]) -> None:
        self._outputs: dict[str, _State | None] = {}
        for folder in filterfalse(path_lists.is_list, folders):
            self._look(_INSIDE.sub("", folder))

    def follow_moves(self, ledger: Ledger, files: Iterable[InputFile]) -> None:
        """Where an output is now listed at another place, its files go by their paths there."""
        listed = {shard[1] for file in files if (shard := _SHARD.fullmatch(file.url))}
        ids = {root: found for root in sorted(listed) if (found := _id_of(Folder(root)))}
        places = {output_id: root for root, output_id in ids.items()}
        known = ledger.notes.get("upstream_ids", {})
        for entry in ledger.having(*LIVE):
            if shard := _SHARD.fullmatch(entry.url):
                old, name = shard.groups()
                new = None if old in listed else places.get(known.get(old))
                # If it was copied, a shard that only the original has stays the original's.
                if new and (self._knows(new, name) or not self._knows(old, name)):
                    ledger.update(entry, file=replace(entry.file, url=f"{new}/{name}"))
        ledger.notes["upstream_ids"] = known | ids

    def enter(self, ledger: Ledger, lenders: Sequence[Output]) -> dict[str, bool]:
        """Note the unfinished outputs, and find the files that were withdrawn.

        Gives their ids, each with whether a takedown did that. `lenders` supply the run's files.
        """
        before = ledger.notes.get("upstream", {})
        unfinished, withdrawn = {}, dict.fromkeys(_forgotten_by(lenders, ledger), False)
        ledger.notes["thinned"] = []
        reached = list[str]()
        shards = [(e, shard) for e in ledger.having(*LIVE) if (shard := _SHARD.fullmatch(e.url))]
        listed = {shard[1] for entry, shard in shards if entry.listed}
        for entry, shard in shards:
            root, name = shard.groups()
            found = self._look(root)
            # Only a run that lists an output again has all that it finished since.
            unfinished[root] = found.unfinished if found and root in listed else before.get(root)
            thinned = bool(found and name in found.thinned)
            if thinned and entry.status == Status.TAKEN:  # So that it is taken for an edit.
                ledger.notes["thinned"].append(entry.id)
            reached += entry.shards.values() if thinned else ()
            if found and not entry.listed and name not in found.shards:
                withdrawn[entry.id] = thinned
        ledger.note_thinned(reached)
        ledger.notes["upstream"] = {root: why for root, why in unfinished.items() if why}
        return withdrawn

    def _knows(self, root: str, shard: str) -> bool:
        found = self._look(root)
        return found is not None and (shard in found.shards or shard in found.thinned)

    def _look(self, root: str) -> _State | None:
        if root not in self._outputs:
            self._outputs[root] = state_of(Folder(root))
        return self._outputs[root]


def _forgotten_by(lenders: Sequence[Output], ledger: Ledger) -> list[str]:
    away = [entry for entry in ledger.having(Status.ACCEPTED) if not entry.listed]
    theirs = [entry for one in lenders if away for entry in Ledger(one).entries.values()]
    urls = {entry.url for entry in theirs if entry.status == Status.DROPPED}
    urls -= {entry.url for entry in theirs if entry.status in LIVE}
    return [entry.id for entry in away if entry.url in urls]


def withdraw(ledger: Ledger, files: dict[str, bool], on_conflict: str | None) -> Iterator[str]:
    """Their rows go after a takedown, and otherwise as the user chooses. Yields what to tell."""
    for entry in ledger.having(*LIVE):
        if entry.listed and entry.withdrawn:
            ledger.update(entry, withdrawn=None)
        elif entry.withdrawn == "kept" or not (entry.withdrawn or entry.id in files):
            continue
        elif files.get(entry.id) or on_conflict == "replace" or entry.status != Status.ACCEPTED:
            yield f"{entry.url} was withdrawn, so it is forgotten here too."
            ledger.retire(entry)
        elif on_conflict == "add":
            yield f"{entry.url} was withdrawn, and its rows are kept here."
            ledger.update(entry, withdrawn="kept")
        else:
            ledger.update(entry, withdrawn="open")


def _id_of(folder: Folder) -> str | None:
    with suppress(OSError, EdusieveError):
        return lasting_id(record) if (record := folder.read_json(CLAIM)) else None
    return None


def state_of(folder: Folder) -> _State | None:
    """None if it is no output. It may also be a file, or lie beyond the user's access."""
    with suppress(OSError):
        return _state(folder)
    return None


def _state(folder: Folder) -> _State | None:
    manifest: Any = None
    with suppress(EdusieveError):
        manifest = folder.read_json(MANIFEST)
    if not (isinstance(manifest, dict) and {"complete", "last_run", "shards"} <= manifest.keys()):
        return _State(_GOING, set(folder.sizes("data")), set()) if folder.read(CLAIM) else None
    why = (
        _GOING if "id" not in manifest["last_run"] else "Its last run had --limit or --score-only."
    )
    why = next(iter(manifest["problems"]), why)
    shards = {shard["path"] for shard in manifest["shards"]}
    return _State(None if manifest["complete"] else why, shards, set(manifest.get("thinned", [])))


def problems(ledger: Ledger) -> Iterator[str]:
    for root, why in ledger.notes.get("upstream", {}).items():
        yield f"The input {root} is not complete. Finish it, then run this again. {why}"
    for entry in ledger.having(Status.ACCEPTED):
        if entry.withdrawn == "open":
            yield (
                f"{entry.url} was withdrawn by the output that it came from, and its rows are "
                "still here. Pass --forget with it, or --on-conflict replace, to delete them, or "
                "--on-conflict add to keep them."
            )
