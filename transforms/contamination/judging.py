"""Whether a stretch of a page holds an item.

The evidence is the weight of the item's words that the page has, in their order. A question needs
much of it alone, and less with its answer.
"""

from collections import Counter
from collections.abc import Container
from difflib import SequenceMatcher
from itertools import compress, pairwise
from typing import NamedTuple

import numpy as np

from edusieve.transforms.contamination.words import Texts

# The evidence that a question needs. An English word weighs about 5.5.
ALONE, ANSWERED = 72, 32
STOCK = 48  # with its answer, if it is all template, or the page has it as the start of a sentence
COMMON_EVIDENCE = 24  # the most that the words which many items share can give together
_EDIT = 10  # what each missing word of the question takes away
_MOST_OF = 0.7  # of a question, of an answer, or of the choices
_REACH = 40  # words from a question to its answer, beside those of the choices
_END = 4  # words

Found = dict[int, int]  # For each word of a part that the page has, its place there.


class Part(NamedTuple):
    """A question, an answer or a choice."""

    words: list[int]
    weights: list[int]
    common: list[bool]

    @property
    def own(self) -> list[int]:
        return [offset for offset, common in enumerate(self.common) if not common]

    def share(self, found: Container[int], among: list[int] | None = None) -> float:
        """By weight: of the words `among`, or of its own, or of all where it has none."""
        offsets = among or self.own or range(len(self.words))
        whole = sum(self.weights[offset] for offset in offsets)
        return sum(self.weights[offset] for offset in offsets if offset in found) / whole

    def may_be_in(self, stretch: list[int]) -> bool:
        """A quick look, in any order, before the slow one."""
        present = set(stretch)
        return self.share({at for at, word in enumerate(self.words) if word in present}) >= 0.5

    def align(self, page: list[int], start: int, stop: int) -> Found:
        """One or two words that match far from any others do so by chance, and are left out."""
        if not self.may_be_in(stretch := page[start:stop]):
            return {}
        runs = SequenceMatcher(None, self.words, stretch, autojunk=False).get_matching_blocks()[:-1]
        sure = {run for run in runs if run.size >= min(3, len(self.words))}
        for one, following in pairwise(runs):
            if max(following.a - one.a, following.b - one.b) - one.size <= 2:
                sure |= {one, following}
        return {run.a + step: start + run.b + step for run in sure for step in range(run.size)}


class Finding(NamedTuple):
    score: float
    first: int  # word of the passage
    last: int


class Sought(NamedTuple):
    question: Part
    answers: list[Part]
    wrong: list[Part]

    def find(self, texts: Texts, start: int, stop: int) -> Finding | None:
        """The best passage among some of the words."""
        page = texts.words[start:stop].tolist()
        if not self.question.may_be_in(page):
            return None
        length = len(self.question.words)
        findings = []
        # Each word of the question that the page has votes for the place where it would start.
        offsets = {word: offset for offset, word in enumerate(self.question.words)}
        votes = Counter(at - offsets[word] for at, word in enumerate(page) if word in offsets)
        slack = 3 + length // 4
        likeliest = votes.most_common(6)
        for place in (place for place, count in likeliest if 2 * count >= likeliest[0][1]):
            asked = self.question.align(page, max(0, place - slack), place + length + slack)
            if self.question.share(asked) >= 0.5:
                runs_on = texts.runs_on(start + max(asked.values()))
                findings.append(self._weigh(page, asked, runs_on))
        best = max(filter(None, findings), default=None)
        return best and Finding(best.score, start + best.first, start + best.last)

    def _weigh(self, page: list[int], asked: Found, runs_on: bool) -> Finding | None:
        question = self.question
        end = max(asked.values()) + 1
        answered = self._answers(page, end)
        # By place, so that a word counts once though several answers have it.
        own: dict[int, int] = {}
        common: dict[int, int] = {}
        for part, found in [(question, asked), *answered]:
            for offset, place in found.items():
                (common if part.common[offset] else own)[place] = part.weights[offset]
        evidence = sum(own.values()) + min(sum(common.values()), COMMON_EVIDENCE)
        evidence -= _EDIT * len(set(question.own) - asked.keys())
        if_answered = STOCK if runs_on or not question.own else ANSWERED
        if evidence < (if_answered if answered else ALONE):
            return None

        # A page with only a passage that the question quotes lacks one of the question's ends.
        # With an answer, a missing template does not matter, and with a long one no end does.
        words = question.own if answered else list(range(len(question.words)))
        has_ends = all(question.share(asked, some) > 0.35 for some in (words[:_END], words[-_END:]))
        has_long_answer = sum(weight for place, weight in own.items() if place >= end) >= ANSWERED
        score = question.share(asked)
        if not (has_long_answer or (has_ends and score >= _MOST_OF)):
            return None
        if self.answers or self.wrong:
            best = max((part.share(found) for part, found in answered), default=0)
            score = 0.75 * score + 0.25 * best
        return Finding(round(score, 3), min(asked.values()), max(own | common))

    def _answers(self, page: list[int], start: int) -> list[tuple[Part, Found]]:
        """Those that follow the question, if they are a right one or most of the choices."""
        stop = start + min(_REACH, 3 * len(self.question.words))
        stop += sum(len(one.words) + 2 for one in self.wrong)
        parts = self.answers + self.wrong
        aligned = [(one, one.align(page, start, stop + 2 * len(one.words))) for one in parts]
        present = [part.share(found) >= _MOST_OF for part, found in aligned]
        if any(present[: len(self.answers)]) or sum(present) >= max(2, _MOST_OF * len(self.wrong)):
            return list(compress(aligned, present))
        return []


def reach(words: np.ndarray) -> np.ndarray:
    """How far apart, on a page, the words of items of these lengths can lie."""
    return 2 * words + _REACH
