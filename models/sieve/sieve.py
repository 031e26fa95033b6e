"""From a pool of pages and an oracle to an audited filter."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from edusieve.models.errors import EdusieveError
from edusieve.models.keep import CUT
from edusieve.models.oracle.answers import Example
from edusieve.models.oracle.oracle import Oracle
from edusieve.models.sieve import filter_audit
from edusieve.models.sieve.active import PoolLabels, Verdicts

_HELD_OUT = 0.2


def is_held_out(excerpt: str) -> bool:
    """Decided by the text, so that no copy of a page and no later run crosses the line."""
    return hashlib.sha256(excerpt.encode()).digest()[0] < 256 * _HELD_OUT


@dataclass
class Entry:
    """A page, and what the user, the oracle and the filter say of it: a row of `labels.csv`."""

    page: Example
    passes: bool | None = None  # the user's label, or else the oracle's; None if it is blank
    in_sheet: bool = False  # whether one of the user's files holds the page
    audit: bool = False
    checked: bool = False  # whether its `audit` cell says that the user has read the page
    noted: bool | None = None  # its `oracle` cell, which may come from another output
    answered: bool = False  # whether this output has a reply for it, usable or not
    oracle: bool | None = None  # the verdict in that reply
    reasoning: str = ""
    score: float = 0.0  # NaN if the finished filter gave it none

    @property
    def is_known(self) -> bool:
        """Whether the user or the oracle has spoken of it, so that it needs no call."""
        return self.in_sheet or self.answered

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


class Sieve:
    """Divides pages and calls between learning and an audit, on pages the learner never sees.

    A `place` is an index into `pool` or `held_out`.
    """

    def __init__(self, entries: list[Entry], oracle: Oracle, audit_share: float) -> None:
        self.entries, self.oracle = entries, oracle
        self._enter_answers(entries)
        for entry in entries:
            if entry.answered or not entry.in_sheet:
                entry.audit = is_held_out(oracle.excerpt(entry.page.text))
        self.held_out = [entry for entry in entries if entry.audit]
        self.pool = [entry for entry in entries if not entry.audit]
        if len(self.pool) < 2:
            raise EdusieveError("The input has too few distinct pages to learn from. Give more.")
        self.audit_calls = min(round(audit_share * oracle.budget), len(self.held_out))
        reserved = max(0, self.audit_calls - len(self._audited()))
        self.labels = PoolLabels(len(self.pool), self._ask, lambda: oracle.calls_left - reserved)

        # The user's own labels, and then the oracle's as they were bought, for the learning curve.
        turns = {excerpt: turn for turn, excerpt in enumerate(oracle.answers.pages())}
        known = [place for place, entry in enumerate(self.pool) if entry.is_known]
        known.sort(key=lambda place: turns.get(oracle.excerpt(self.pool[place].page.text), -1))
        self.labels.record({place: self.pool[place].passes for place in known})

    @property
    def rows(self) -> list[Entry]:
        """Those for `labels.csv`: every page that has a label, or a row of the user's."""
        return [entry for entry in self.entries if entry.passes is not None or entry.in_sheet]

    def counts(self) -> dict[str, int]:
        return {
            "labels": len(self.labels.passes),
            "passed": self.labels.passed,
            "yours": sum(entry.is_yours and entry.passes is not None for entry in self.pool),
            "yours_in_audit": sum(entry.is_yours for entry in self.held_out),
            "pool": len(self.entries),
        }

    @property
    def is_audit_checked(self) -> bool:
        """Whether the user has read every page of the audit, and not only some of their choice."""
        return all(entry.checked for entry in self.rows if entry.audit)

    def require_both_verdicts(self) -> None:
        if self.labels.has_both:
            return
        count = len(self.labels.passes)
        passed = self.labels.passed
        if not self.oracle.budget:
            raise EdusieveError(
                "With --budget 0 the labels must hold both PASS and FAIL, and they have "
                f"{passed:,} PASS of {count:,}. Add --labels, or give a budget."
            )
        if not count:
            raise self.oracle.no_labels()
        raise EdusieveError(
            f"The oracle said {'PASS' if passed else 'FAIL'} to all {count:,} pages, so there is "
            "nothing to learn. Reword the prompt, give a few examples with --labels, or raise "
            "--budget and --pool-size: the answers so far are saved."
        )

    def buy_audit(self, margins: np.ndarray, advance: Callable[[int], None]) -> None:
        """`margins` are the finished filter's, for the held-out pages."""
        bands = filter_audit.stratify(margins)
        while True:
            done = self._audited()
            usable = sum(verdict is not None for verdict in done.values())
            count = max(0, min(self.audit_calls - usable, self.oracle.calls_left))
            chosen = [self.held_out[place] for place in filter_audit.audit_order(bands, done)]
            self._buy(chosen[:count], advance)
            if self._audited() == done:
                return

    def tally(self, margins: np.ndarray) -> list[filter_audit.Stratum]:
        """Every audit label counts, also one that was bought to check an earlier filter.

        Users look mostly where the filter disagrees, so they find the oracle's mistakes that hurt
        it and miss those that help. Until all is checked, a correction counts only against it.
        """
        is_checked = self.is_audit_checked
        verdicts = {}
        for place, entry in enumerate(self.held_out):
            was_right = entry.uncorrected == (margins[place] > 0)
            counts = is_checked or (was_right and entry.passes is not None)
            verdict = entry.passes if counts else entry.uncorrected
            if verdict is not None:
                verdicts[place] = verdict
        return filter_audit.tally(filter_audit.stratify(margins), verdicts)

    def _audited(self) -> dict[int, bool | None]:
        """The uncorrected verdicts, by place, of the held-out pages that an oracle was asked."""
        return {
            place: entry.uncorrected
            for place, entry in enumerate(self.held_out)
            if entry.answered or entry.noted is not None
        }

    def _ask(self, places: Sequence[int]) -> Verdicts:
        self._buy([self.pool[place] for place in places])
        return {place: self.pool[place].passes for place in places if self.pool[place].is_known}

    def _buy(self, entries: list[Entry], advance: Callable[[int], None] = lambda _: None) -> None:
        try:
            self.oracle.ask([entry.page.text for entry in entries], advance)
        finally:  # Even a run that stops here can hand its labels on.
            self._enter_answers(entries)

    def _enter_answers(self, entries: list[Entry]) -> None:
        for entry in entries:
            if not (answer := self.oracle.saved(entry.page.text)):
                continue
            said = None if answer.label is None else self.oracle.prompt.passes(answer.label)
            # An earlier version may have read a label into a reply that has no verdict.
            was_misread = said is None and entry.passes == entry.noted
            if was_misread or not entry.in_sheet:
                entry.passes = said
            entry.answered = True
            entry.oracle = said
            entry.noted = None
            entry.reasoning = answer.reasoning
