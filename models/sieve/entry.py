"""A row of a filter's `labels.csv`."""

from dataclasses import dataclass

from edusieve.models.keep import CUT
from edusieve.models.oracle.answers import Example


@dataclass(frozen=True)
class SheetEntry:
    page: Example
    passes: bool | None  # the user's label, or else the oracle's; None if it is blank
    audit: bool = False
    oracle: bool | None = None  # the verdict in this output's saved answers
    reasoning: str = ""
    score: float = 0.0
    checked: bool = False  # whether `audit` says that the user has read the page
    noted: bool | None = None  # the `oracle` cell, which may come from another output

    @property
    def uncorrected(self) -> bool | None:
        """What an oracle said, if any did."""
        return self.noted if self.oracle is None else self.oracle

    @property
    def is_yours(self) -> bool:
        """Whether the user gave, changed or blanked the label."""
        return self.passes != self.uncorrected

    @property
    def disagreement(self) -> float:
        """How far the filter's score is on the wrong side of the cut."""
        if self.passes is None:
            return -float("inf")
        return CUT - self.score if self.passes else self.score - CUT
