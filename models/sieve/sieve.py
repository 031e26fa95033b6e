"""From a pool of pages and an oracle to an audited filter."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from edusieve.models.errors import EdusieveError
from edusieve.models.oracle.answers import Example
from edusieve.models.oracle.oracle import Oracle
from edusieve.models.sieve import filter_audit
from edusieve.models.sieve.active import PoolLabels, Verdicts
from edusieve.models.sieve.entry import SheetEntry
from edusieve.models.sieve.learner import Learner

_HELD_OUT = 0.2


def is_held_out(excerpt: str) -> bool:
    """Decided by the text, so that no copy of a page and no later run crosses the line."""
    return hashlib.sha256(excerpt.encode()).digest()[0] < 256 * _HELD_OUT


class Sieve:
    """Divides pages and calls between learning and an audit, on pages the learner never sees.

    A `page` is an index into `pages`, and a `place` an index into `pool` or `held_out`.
    `sheet` is what the user's files say, by page. It wins over the oracle.
    """

    def __init__(
        self,
        pages: list[Example],
        sheet: Mapping[int, SheetEntry],
        oracle: Oracle,
        audit_share: float,
    ) -> None:
        self.pages, self._sheet, self.oracle = pages, sheet, oracle
        self.texts = [page.text for page in pages]
        self.scores = np.zeros(len(pages))  # the finished filter's; NaN where it gave none
        self._entries = dict(sheet)  # and one for each page that has an answer, usable or not
        self.answered: set[int] = set()
        every = range(len(pages))
        self._enter_answers(every)
        self.held_out = [page for page in every if self._is_for_the_audit(page)]
        self.pool = sorted(set(every) - set(self.held_out))
        if len(self.pool) < 2:
            raise EdusieveError("The input has too few distinct pages to learn from. Give more.")
        self.audit_calls = min(round(audit_share * oracle.budget), len(self.held_out))
        reserved = max(0, self.audit_calls - len(self._audited()))
        self.labels = PoolLabels(len(self.pool), self._ask, lambda: oracle.calls_left - reserved)

        # The user's own labels, and then the oracle's as they were bought, for the learning curve.
        turns = {excerpt: turn for turn, excerpt in enumerate(oracle.answers.pages())}
        known = self.verdicts(self.pool)
        order = sorted(known, key=lambda place: turns.get(self._excerpt(self.pool[place]), -1))
        self.labels.record({place: known[place] for place in order})

    def verdicts(self, pages: Sequence[int]) -> dict[int, bool | None]:
        """By place in `pages`, for those that the user or the oracle has spoken of."""
        entries = self._entries
        return {place: entries[page].passes for place, page in enumerate(pages) if page in entries}

    def entries(self) -> list[SheetEntry]:
        """Every page that has a label or a row of the user's, with its score."""
        held_out, scores = set(self.held_out), self.scores.tolist()
        return [
            replace(entry, page=self.pages[page], audit=page in held_out, score=scores[page])
            for page, entry in sorted(self._entries.items())
            if entry.passes is not None or page in self._sheet
        ]

    def counts(self) -> dict[str, int]:
        yours = [entry for entry in self.entries() if entry.is_yours]
        return {
            "labels": len(self.labels.passes),
            "passed": self.labels.passed,
            "yours": sum(entry.passes is not None and not entry.audit for entry in yours),
            "yours_in_audit": sum(entry.audit for entry in yours),
            "pool": len(self.pages),
        }

    @property
    def is_audit_checked(self) -> bool:
        """Whether the user has read every page of the audit, and not only some of their choice."""
        return all(entry.checked for entry in self.entries() if entry.audit)

    def require_both_verdicts(self) -> None:
        if self.labels.has_both:
            return
        count, passed = len(self.labels.passes), self.labels.passed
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
        verdicts = corrected = self.verdicts(self.held_out)
        if not self.is_audit_checked:
            verdicts = self._audited()
            for place, first in verdicts.items():
                if first == (margins[place] > 0) and corrected[place] is not None:
                    verdicts[place] = corrected[place]
        usable = {place: verdict for place, verdict in verdicts.items() if verdict is not None}
        return filter_audit.tally(filter_audit.stratify(margins), usable)

    def learning_curve(self, learner: Learner, embeddings: np.ndarray) -> list[dict[str, Any]]:
        """Whether more labels still help: the filter as it was after each quarter of them.

        `changed` is the share of the last filter's kept pages that the earlier one ranked too low.
        """
        unseen, total = embeddings[self.held_out], len(self.labels.passes)
        margins = {}
        for count in (total * quarter // 4 for quarter in (1, 2, 3, 4)):
            places, passes = self.labels.examples(count)
            if len(unseen) and 0 < passes.sum() < count:
                margins[count] = learner.final(places, passes)(unseen)
        steps = []
        for count, earlier in margins.items():
            kept = margins[total] > 0
            # As many pages for both, because the cut wanders even when nothing more is learned.
            top = np.argsort(-earlier)[: kept.sum()]
            changed = float((~kept[top]).sum() / max(len(top), 1))
            f1 = filter_audit.estimate(self.tally(earlier))["f1"]
            steps.append({"labels": count, "f1": f1.value if f1 else None, "changed": changed})
        return steps

    def _audited(self) -> dict[int, bool | None]:
        """The uncorrected verdicts, by place, of the held-out pages that an oracle was asked."""
        entries = self._entries
        return {
            place: entries[page].uncorrected
            for place, page in enumerate(self.held_out)
            if page in self.answered or (page in entries and entries[page].noted is not None)
        }

    def _is_for_the_audit(self, page: int) -> bool:
        if page in self._sheet and page not in self.answered:
            return self._sheet[page].audit
        return is_held_out(self._excerpt(page))

    def _excerpt(self, page: int) -> str:
        return self.oracle.excerpt(self.texts[page])

    def _ask(self, places: Sequence[int]) -> Verdicts:
        pages = [self.pool[place] for place in places]
        self._buy(pages)
        return {places[index]: passes for index, passes in self.verdicts(pages).items()}

    def _buy(self, pages: list[int], advance: Callable[[int], None] = lambda pages: None) -> None:
        try:
            self.oracle.ask([self.texts[page] for page in pages], advance)
        finally:  # Even a run that stops here can hand its labels on.
            self._enter_answers(pages)

    def _enter_answers(self, pages: Sequence[int]) -> None:
        for page in pages:
            if not (answer := self.oracle.saved(self.texts[page])):
                continue
            said = None if answer.label is None else self.oracle.prompt.passes(answer.label)
            entry = self._sheet.get(page) or SheetEntry(self.pages[page], said)
            if said is None and entry.passes == entry.noted:
                # The label is only what an earlier version read into a reply with no verdict.
                entry = replace(entry, passes=None)
            entry = replace(entry, oracle=said, noted=None, reasoning=answer.reasoning)
            self._entries[page] = entry
            self.answered.add(page)
