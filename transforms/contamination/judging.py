"""Whether a stretch of a page holds an item.

A word weighs its letters, since long words are rare ones. The weight of the item's words that the
page has, in their order, is the evidence. A question needs much of it alone, and less with its
answer behind it.
"""

from collections import Counter
from difflib import SequenceMatcher
from itertools import pairwise
from typing import NamedTuple

# The evidence that is needed. An English word weighs about 5.5.
ALONE, ANSWERED = 72, 32
COMMON_EVIDENCE = 16  # the most that the words which many items share can give together
_EDIT = 10  # what each missing word of the question takes away
_MOST_OF = 0.7  # of a question or an answer
_REACH = 40  # words from a question to its answer, beside those of the choices
_END = 4  # words


class Part(NamedTuple):
    """A question, an answer or a choice."""

    words: list[int]
    weights: list[int]
    common: list[bool]


class Finding(NamedTuple):
    score: float
    start: int  # in words
    stop: int


Found = dict[int, int]  # For each word of a part that the page has, its place there.


def judge(
    page: list[int], question: Part, answers: list[Part], wrong: list[Part]
) -> Finding | None:
    offsets = {word: offset for offset, word in enumerate(question.words)}
    # Each word of the question that the page has votes for the place where it would start.
    votes = Counter(place - offsets[word] for place, word in enumerate(page) if word in offsets)
    slack, findings = 3 + len(question.words) // 4, []
    for start, count in votes.most_common(6):
        if 2 * count >= max(votes.values()):
            found = _align(question, page, start - slack, start + len(question.words) + slack)
            if _share(question, found) >= 0.5:
                findings.append(_weigh(page, question, found, answers, wrong))
    return max(filter(None, findings), default=None)


def reach(words: int) -> int:
    """How far apart, on a page, the words of an item of this length can lie."""
    return 2 * words + _REACH


def _weigh(
    page: list[int], question: Part, asked: Found, answers: list[Part], wrong: list[Part]
) -> Finding | None:
    end, options = max(asked.values()) + 1, answers + wrong
    between = min(_REACH, 3 * len(question.words)) + sum(len(one.words) + 2 for one in wrong)
    found = [_align(one, page, end, end + between + 2 * len(one.words)) for one in options]
    shares = list(map(_share, options, found))
    present = [share >= _MOST_OF for share in shares]
    answered = any(present[: len(answers)]) or sum(present) >= max(2, _MOST_OF * len(wrong))

    # By place, so that a word counts once though several answers have it.
    own: dict[int, int] = {}
    common: dict[int, int] = {}
    counted = [
        pair
        for pair, there in zip(zip(options, found, strict=True), present, strict=True)
        if there and answered
    ]
    for part, places in [(question, asked), *counted]:
        for offset, place in places.items():
            (common if part.common[offset] else own)[place] = part.weights[offset]
    edits = sum(not (shared or offset in asked) for offset, shared in enumerate(question.common))
    evidence = sum(own.values()) + min(sum(common.values()), COMMON_EVIDENCE) - _EDIT * edits
    behind = sum(weight for place, weight in own.items() if place >= end)

    # A page with only a passage that the question quotes lacks one of the question's ends.
    # Beside the answer, a missing template does not matter, and beside a long one neither do ends.
    offsets = [at for at, shared in enumerate(question.common) if not (shared and answered)]
    ends = [offsets[:_END], offsets[-_END:]]
    whole = all(_share(question, asked, among) > 0.35 for among in ends)
    whole &= _share(question, asked) >= _MOST_OF
    if evidence < (ANSWERED if answered else ALONE) or not (whole or behind >= ANSWERED):
        return None
    score = _share(question, asked)
    if options:
        score = 0.75 * score + 0.25 * answered * max(shares)
    return Finding(round(score, 3), min(asked.values()), max(own | common) + 1)


def _align(part: Part, page: list[int], start: int, stop: int) -> Found:
    """One or two words that match far from any others do so by chance, and are left out."""
    stretch = page[(start := max(start, 0)) : max(stop, 0)]
    if 3 * sum(map(set(stretch).__contains__, part.words)) < len(part.words):
        return {}
    runs = SequenceMatcher(None, part.words, stretch, autojunk=False).get_matching_blocks()[:-1]
    sure = {run for run in runs if run.size >= min(3, len(part.words))}
    for one, following in pairwise(runs):
        if max(following.a - one.a, following.b - one.b) - one.size <= 2:
            sure |= {one, following}
    return {run.a + step: start + run.b + step for run in sure for step in range(run.size)}


def _share(part: Part, found: Found, among: list[int] | None = None) -> float:
    """By weight: of the words `among`, or of the part's own, or of all where it has none."""
    own = [offset for offset, shared in enumerate(part.common) if not shared]
    offsets = among or own or range(len(part.words))
    weight = sum(part.weights[offset] for offset in offsets)
    return sum(part.weights[offset] for offset in offsets if offset in found) / weight
