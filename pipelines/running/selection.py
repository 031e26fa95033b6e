"""Which files a run reads, which it leaves out, and which the output forgets."""

import fnmatch
import glob
import logging
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

from edusieve.models.errors import EdusieveError
from edusieve.models.urls import is_local
from edusieve.pipelines.running.options import RunOptions
from edusieve.transforms.inputs import listing
from edusieve.transforms.inputs.finding import globs
from edusieve.transforms.inputs.finding.path_lists import UnreachableListError, is_list
from edusieve.transforms.inputs.formats import InputFile
from edusieve.transforms.state.entries import LIVE, Entry, Status
from edusieve.transforms.state.ledger import Ledger
from edusieve.transforms.state.output import Record
from edusieve.transforms.state.overlaps import version

log = logging.getLogger(__name__)


class Selection:
    """`held` are another output's files, which stand in for the listing of its inputs."""

    def __init__(
        self,
        options: RunOptions,
        ledger: Ledger,
        record: Record | None,
        held: Sequence[Entry] | None,
    ) -> None:
        self._options, self._ledger, self._held = options, ledger, held
        self._inputs = [listing.absolute(pattern) for pattern in options.input]
        self._earlier: list[str] = record["inputs"] if record else []
        self._blocks = bool(options.block_sites or (record or {}).get("block_sites"))
        # The innermost folder comes first, so that no pattern sees a folder above an input.
        self.roots = sorted(set(map(globs.root, self._inputs)), key=len, reverse=True)
        self.roots += sorted(set(map(globs.root, self._earlier)), key=len, reverse=True)
        known = {entry.url for entry in ledger.having(*LIVE)}
        self._forget = {one: globs.resolve(one, self.roots, known) for one in options.forget}
        self._exclude = {one: globs.resolve(one, self.roots, known) for one in options.exclude}
        self._skipped = [*self._exclude.values(), *self._forget.values()]
        self.left_out: dict[str, str] = {}
        self.unreachable: EdusieveError | None = None  # why a crawl's list was not read

    @property
    def record(self) -> Record:
        inputs = list(dict.fromkeys(self._earlier + self._inputs))
        return {"inputs": inputs, "exclude": self._skipped}

    def files(self, text_column: str, *, raw: bool) -> list[InputFile]:
        files = self._listed(text_column, raw) if self._held is None else self._borrowed(self._held)
        seen = [InputFile(url, 0, "") for url in self.left_out]
        seen += [entry.file for entry in self._ledger.having(*LIVE)]
        for given, pattern in self._exclude.items():
            if not any(self._named(file, [pattern]) for file in seen):
                log.warning("--exclude %s matches no file below the input.", given)
        return files

    def _borrowed(self, held: Sequence[Entry]) -> list[InputFile]:
        # Files that one output holds side by side are no conflict in the next.
        together = [version(entry) for entry in held if entry.status == Status.ACCEPTED]
        self._ledger.notes["together"] = together
        files = {entry.url: entry.file for entry in held}
        self.left_out = {u: "excluded" for u, f in files.items() if self._named(f, self._skipped)}
        finished = {self._ledger.entries[entry_id].url for entry_id in self._ledger.receipts}
        with ThreadPoolExecutor(16) as pool:
            wanted = [files[url] for url in sorted(files.keys() - self.left_out.keys())]
            present = list(filter(None, pool.map(partial(_as_it_is, finished), wanted)))
        self._owe(held, present)
        return present

    def _owe(self, held: Sequence[Entry], present: list[InputFile]) -> None:
        """A file that was overwritten is owed, until the one at its path proves to be an edit."""
        known = {(entry.url, entry.file.stamp) for entry in self._ledger.having(*LIVE)}
        new = {file.url: file for file in present if (file.url, file.stamp) not in known}
        for old in held:
            if old.url in new and old.file != new[old.url] and old.status == Status.ACCEPTED:
                owed = Entry(old.id, old.key, old.file, old.limit, sketch=old.sketch)
                self._ledger.entries.setdefault(old.id, owed)

    def _listed(self, text_column: str, raw: bool) -> list[InputFile]:
        # A folder that is missing may only be unmounted, but a takedown must not wait for it.
        gone = list(filter(self._is_gone, self._inputs)) if self._blocks else []
        try:
            return self._listed_without(gone, text_column, raw)
        except UnreachableListError as error:
            self.unreachable = error
            lists = [one for one in self._inputs if is_list(one) and not is_local(one)]
            if not (self._blocks and set(lists) <= set(self._earlier)):
                raise
            return self._listed_without(gone + lists, text_column, raw)

    def _listed_without(self, gone: list[str], text_column: str, raw: bool) -> list[InputFile]:
        for pattern in gone:
            log.warning("%s is gone, so this run has only the rows that came from it.", pattern)
        return listing.list_inputs(
            [pattern for pattern in self._inputs if pattern not in gone],
            exclude=self._skipped,
            output=self._ledger.output.url,
            may_be_empty=self._earlier,  # They are no typos.
            raw=raw,
            text_column=text_column,
            left_out=self.left_out.__setitem__,
            crawl_root=self._options.crawl_root,
            sample=self._options.files,
        )

    def _is_gone(self, pattern: str) -> bool:
        """A shell passes a glob on as it is, once that matches none of the files that it did."""
        was_read = pattern in self._earlier or fnmatch.filter(self._earlier, pattern)
        is_there = os.path.exists(pattern) or any(glob.iglob(pattern, recursive=True))
        return bool(is_local(pattern) and was_read and not is_there)

    def forget(self) -> list[str]:
        """Retire the files that `--forget` names, and say so. Nothing is saved yet."""
        ledger, lines = self._ledger, []
        verb = "Would forget" if self._options.dry_run else "Forgetting"
        for given, pattern in self._forget.items():
            named = [entry for entry in ledger.having(*LIVE) if self._named(entry.file, [pattern])]
            receipts = [ledger.receipts[e.id] for e in named if e.id in ledger.receipts]
            rows = sum(receipt.kept for receipt in receipts)
            files = f"{len(named):,} file{'s' * (len(named) != 1)}"
            if named:
                lines.append(f"{verb} {files} and {rows:,} rows, for --forget {given}:")
            else:
                lines.append(f"--forget {given} matches no file that the output holds.")
            for entry in named:
                lines.append(f"  {entry.url}")
                ledger.retire(entry)
        for copy in ledger.having(Status.COPY):
            if ledger.entries.get(copy.original or "", copy).status == Status.DROPPED:
                lines.append(f"The same rows return from {copy.url}, unless you forget it too.")
        return lines

    def release(self) -> None:
        """An unfinished file is no longer owed once it is excluded, or replaced by choice."""
        listed = {entry.url for entry in self._ledger.having(*LIVE) if entry.listed}
        for entry in self._ledger.having(Status.TAKEN):
            replaced = self._options.on_conflict == "replace" and entry.url in listed
            if not entry.listed and (replaced or self._named(entry.file, self._skipped)):
                self._ledger.retire(entry)

    def _named(self, file: InputFile, resolved: Sequence[str]) -> bool:
        under = [root for root in self.roots if file.url.startswith(f"{root}/")]
        below = file.url[len(under[0]) + 1 :] if under else file.relative
        return globs.matches(file.url, below, resolved)


def _as_it_is(finished: set[str], file: InputFile) -> InputFile | None:
    """None for a file that is gone, if its rows are written."""
    if file.is_named:
        return file
    try:
        size, stamp = listing.size_and_stamp(file.url)
    except FileNotFoundError:
        if file.url in finished:
            return None
        raise EdusieveError(
            f"{file.url} is an input of --scores, and is gone. Say where the pages are now with "
            "--input, or leave it out with --exclude."
        ) from None
    return replace(file, size=size, stamp=stamp)
