"""The state of an output. Only the launcher and a phase's commit change it."""

import json
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property
from typing import Any

import pyarrow as pa

from edusieve.models.parallel import map_ahead
from edusieve.models.urls import is_local
from edusieve.transforms.inputs import schemas
from edusieve.transforms.state import upgrade
from edusieve.transforms.state.entries import DROPPED_AS, Entry, Sketch, Status
from edusieve.transforms.state.output import Output
from edusieve.transforms.state.receipts import (
    DROPPED,
    KEPT,
    RECEIPTS,
    Receipt,
    receipt_name,
    schema_key,
)

LEDGER = "_state/ledger.json"


class Ledger:
    """Every input file that an output has met. Its size follows the files, never the pages.

    Its `notes` hold what concerns all files together:
    - of this run: `work` done, files `left_out` or `beyond_limit`, the `folders` of shards, and
      which share it has as a `part`
    - of a top share: each group's cut in `top`, and which files that was `cut_among`
    - of duplicates: which files were `matched`, `matched_with` which block lists, and the
      `duplicates` that the report shows
    - the rounds of the prefilter's `sample`, and the `thinned_shards` that a takedown has reached
    - of other outputs: those `upstream` that are unfinished, their `upstream_ids`, the entries that
      they have `thinned`, and the files that a lender holds `together`
    """

    def __init__(self, output: Output, most_read: int | None = None) -> None:
        """A quick look may read only `most_read` new receipts, and count the others as `unread`."""
        self.output, self._most_read, self.unread = output, most_read, 0
        self._doomed: deque[str] = deque()
        self._upgraded: dict[str, Any] | None = None  # an older format's receipts, until saved
        if (saved := output.read_json(LEDGER)) is None:
            saved, self._upgraded = upgrade.read_ledger(output)
        self.entries: dict[str, Entry] = {}
        while saved["entries"]:  # Each row is freed as it is read.
            row = saved["entries"].pop()
            if "schemas" in saved:
                row["columns"] = saved["schemas"][row["columns"]]
            self.entries[row["id"]] = Entry.from_json(row)
        self.entries = dict(reversed(self.entries.items()))
        # By version of the file, the receipts as a commit last read them.
        self._known = {
            key: Receipt.from_json(one) for key, one in saved.get("receipts", {}).items()
        }
        self.notes: dict[str, Any] = saved["notes"]

    def save(self) -> None:
        for entry_id, record in (self._upgraded or {}).items():
            self.output.write_json(receipt_name(entry_id), record)
        # In this order, a kill leaves a file unfinished, and never a shard that nobody owns.
        while self._doomed:
            self.output.remove(name := self._doomed.popleft())
            self.sizes.pop(name, None)
        self.output.write(LEDGER, self._as_json())
        if self._upgraded is not None:
            upgrade.remove_old_ledger(self.output)
        self._upgraded = None

    def _as_json(self) -> bytes:
        """Most files share their schema, so each is stored once."""
        numbers: dict[str, int] = {}

        def plain(value: Any) -> Any:
            if not isinstance(value, Entry):
                return vars(value)
            return value.to_json() | {"columns": numbers.setdefault(value.columns, len(numbers))}

        known = self._known
        if "receipts" in vars(self):  # They were read.
            known = {self.receipt_versions[key]: one for key, one in self.receipts.items()}
        whole = {"notes": self.notes, "entries": list(self.entries.values()), "receipts": known}
        text = json.dumps(whole, default=plain, allow_nan=False)
        return f'{text[:-1]}, "schemas": {json.dumps(list(numbers))}}}'.encode()

    def having(self, *statuses: Status) -> list[Entry]:
        return [entry for entry in self.entries.values() if entry.status in statuses]

    def update(self, entry: Entry, **changes: Any) -> Entry:
        self.entries[entry.id] = replace(self.entries.get(entry.id, entry), **changes)
        return self.entries[entry.id]

    def retire(self, entry: Entry, status: Status = Status.DROPPED) -> None:
        """Give up a file's rows, and any shards that were not handed on to another."""
        self._doomed += [receipt_name(entry.id), *self.shard_names(self.entries[entry.id])]
        self.receipts.pop(entry.id, None)
        self.update(entry, status=status, shards={}, stale=())

    def hand_on_receipt(self, old: Entry, new: Entry) -> None:
        """A file has taken over the shards of one with the same pages, and they are to stay."""
        record = self.output.read_json(receipt_name(old.id)) | {"made_from": new.shards_made_from}
        self.output.write_json(receipt_name(new.id), record)
        self.receipts[new.id] = Receipt.from_json(record)
        self.receipt_versions[new.id] = f"{new.id} handed on"

    def note_thinned(self, shards: Iterable[str]) -> None:
        """Remember that a takedown has reached these, so that outputs made from them can follow."""
        self.notes["thinned_shards"] = sorted({*self.notes.get("thinned_shards", []), *shards})

    @property
    def folders(self) -> list[str]:
        """Those that hold shards: of the kept pages, and of dropped ones that are saved."""
        return list(self.notes.get("folders", [KEPT]))

    def with_shards(self) -> list[Entry]:
        """The files whose rows must be written."""
        others = self.having(*DROPPED_AS) if DROPPED in self.folders else []
        return self.having(Status.ACCEPTED) + [one for one in others if one.listed or one.shards]

    def shard_names(self, entry: Entry) -> set[str]:
        """All that a file owns, whether or not it has rows for them."""
        names = [name.removeprefix(KEPT) for name in (*entry.shards.values(), *entry.stale)]
        return {folder + name for folder in self.folders for name in names}

    @cached_property
    def sizes(self) -> dict[str, int]:
        return {k: v for folder in self.folders for k, v in self.output.sizes(folder).items()}

    @cached_property
    def receipt_versions(self) -> dict[str, str]:
        """By entry, a value that changes when its receipt does. It costs one listing."""
        listed = self.output.versions(RECEIPTS).items()
        versions = {name[len(RECEIPTS) + 1 : -len(".json")]: version for name, version in listed}
        return versions | {entry_id: f"{entry_id} upgraded" for entry_id in self._upgraded or ()}

    @cached_property
    def receipts(self) -> dict[str, Receipt]:
        """Only those that have changed since the last commit are read."""
        versions = self.receipt_versions
        ids = [entry.id for entry in self.with_shards()]
        found = {key: self._known[versions[key]] for key in ids if versions.get(key) in self._known}
        new = [key for key in ids if key in versions and key not in found]
        self.unread = len(new[self._most_read :]) if self._most_read else 0
        for key, record in self.records(new[: self._most_read]):
            if learnt := record.pop("learnt", None):
                self.update(self.entries[key], **learnt | {"sketch": Sketch(**learnt["sketch"])})
            found[key] = Receipt.from_json(record)
        self._known = {}
        return found

    def records(self, ids: list[str]) -> Iterator[tuple[str, dict[str, Any]]]:
        """These entries' receipts as they are stored, with their statistics."""

        def read(key: str) -> tuple[str, Any]:
            return key, (self._upgraded or {}).get(key) or self.output.read_json(receipt_name(key))

        if is_local(self.output.url):
            yield from (found for found in map(read, ids) if found[1])
            return
        with ThreadPoolExecutor(32) as pool:
            yield from (found for found in map_ahead(pool, read, ids, 64) if found[1])

    def written(self, entry: Entry) -> bool:
        """Whether its receipt says that its shards hold the rows that they should."""
        receipt = self.receipts.get(entry.id)
        if receipt is None or (receipt.unblocked and entry.listed):
            return False
        return receipt.made_from == self.entries[entry.id].shards_made_from

    def finished(self, entry: Entry) -> bool:
        """Whether they also look as the receipt says."""
        if not self.written(entry) or (receipt := self.receipts[entry.id]).damaged:
            return False
        return all(self.sizes.get(shard.path) == shard.bytes for shard in receipt.shards)

    def shard_verdicts(self, entry: Entry) -> str:
        """The verdicts on duplicates that the rows in its shards were written by."""
        receipt = self.receipts.get(entry.id)
        return receipt.verdicts if receipt else entry.shard_verdicts

    def columns(self) -> pa.Schema:
        """Those of all files together, which every shard must have."""
        entries = self.with_shards()
        # Text cannot be turned back into its values, so without its input a column stays text.
        gone = [self.receipts.get(entry.id) for entry in entries if not entry.listed]
        texts = [receipt.clashes for receipt in gone if receipt]
        return schemas.union([*(entry.columns for entry in entries), *texts])

    def outdated(self) -> list[Entry]:
        """The written files whose shards have other columns than they now should."""
        key = schema_key(self.columns())
        pairs = [(one, self.receipts[one.id]) for one in self.with_shards() if self.written(one)]
        return [entry for entry, r in pairs if r.shards and r.schema != key and not r.damaged]

    def strangers(self) -> list[str]:
        """Files among the shards that no run of ours wrote."""
        ours = {name for entry in self.entries.values() for name in self.shard_names(entry)}
        extra = self.sizes.keys() - ours - set(self._doomed)
        return sorted(name for name in extra if not name.rpartition("/")[2].startswith("."))
