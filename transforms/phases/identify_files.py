"""Decide from their pages which of the files that were read is which, and name their shards."""

from edusieve.transforms.engine.phase import Phase
from edusieve.transforms.inputs import formats
from edusieve.transforms.state.entries import Status
from edusieve.transforms.state.ledger import Ledger
from edusieve.transforms.state.reconcile import reconcile


class IdentifyFiles(Phase):
    """This is saved before any shard, so every shard that can appear is known to be ours."""

    name = "identify"

    def commit(self, ledger: Ledger, results: list[None]) -> None:
        held = ledger.having(Status.ACCEPTED) if self.job.running.has_older_texts else []
        # Only a WARC file: any other may have the same pages, and other values in its columns.
        warcs = [entry for entry in held if formats.is_raw(entry.file)]
        gone = [entry for entry in warcs if not entry.listed and ledger.finished(entry)]
        reconcile(ledger, self.job.running.on_conflict)
        for old in gone:  # A WARC file that was only touched or moved keeps the texts that it gave.
            new = ledger.entries.get(ledger.entries[old.id].original or "")
            if new and (new.sketch, new.limit, new.shards) == (old.sketch, old.limit, old.shards):
                ledger.hand_on_receipt(old, new)
