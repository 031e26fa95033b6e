"""Decide from their pages which of the files that were read is which, and name their shards."""

from edusieve.transforms.engine.phase import Phase
from edusieve.transforms.state.ledger import Ledger
from edusieve.transforms.state.reconcile import reconcile


class IdentifyFiles(Phase):
    """This is saved before any shard, so every shard that can appear is known to be ours."""

    name = "identify"

    def commit(self, ledger: Ledger, results: list[None]) -> None:
        reconcile(ledger, self.job.running.on_conflict)
