"""A benchmark's items as hashes of their words, and a few anchors by which pages lead to each."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from edusieve.models.parallel import batched
from edusieve.transforms.contamination import judging
from edusieve.transforms.contamination.columns import Item
from edusieve.transforms.contamination.judging import Finding, Part, Sought
from edusieve.transforms.contamination.words import (
    ANCHOR_WORDS,
    CHARACTERS_AT_ONCE,
    Texts,
    phrases,
    plain,
)
from edusieve.transforms.duplicates.arrays import is_among

# A phrase of five words, or a whole question or choice, is common if a benchmark has it so often.
_COMMON = 8
_PHRASE_WORDS = 5
_ANCHORS = 12  # for each item
_MOST_ITEMS = 50  # An anchor that leads to more is dropped.
_ANSWER_CHARACTERS = 400  # Only so much of the start of an answer is looked for.
_STOCK = ("all of the above", "none of the above", "all of these", "none of these")


class Counts(NamedTuple):
    indexed: int
    too_short: int
    too_common: int

    def __str__(self) -> str:
        return "Items: {:,} looked for, {:,} too short, {:,} too common".format(*self)


class _Block:
    """Some items' words in a row, at six bytes each. An item's parts start with its question."""

    def __init__(self, items: list[Item]) -> None:
        texts = [
            [item.question, *(text[:_ANSWER_CHARACTERS] for text in item.answers + item.wrong)]
            for item in items
        ]
        words = Texts([plain(text) for parts in texts for text in parts])
        self.words, self.weights = words.words, words.weights
        self.common = np.zeros(len(self.words), bool)
        self.first_parts = np.cumsum([0, *map(len, texts)], dtype=np.int32)
        parts = np.arange(self.first_parts[-1] + 1)
        self.first_words = np.searchsorted(words.owners, parts).astype(np.int32)
        self.answers = np.array([len(item.answers) for item in items], np.int32)

    def sought(self, item: int) -> Sought:
        edges = self.first_words[self.first_parts[item] : self.first_parts[item + 1] + 1].tolist()
        columns = (self.words, self.weights, self.common)
        question, *rest = [
            Part(*(one[a:b].tolist() for one in columns)) for a, b in pairwise(edges)
        ]
        answers, wrong = rest[: self.answers[item]], rest[self.answers[item] :]
        return Sought(question, *([one for one in some if one.words] for some in (answers, wrong)))

    def phrases(self) -> np.ndarray:
        """For each word, the phrase that starts there, or 0 if its part ends too soon."""
        return np.where(self._fits(_PHRASE_WORDS), phrases(self.words, _PHRASE_WORDS), 0)

    def wholes(self) -> np.ndarray:
        """A hash of each part."""
        offsets = np.arange(len(self.words)) - self.first_words[self._part_of_words()]
        return _sums(self.words * (2 * offsets + 1), self.first_words).astype(np.uint32)

    def mark_common(self, common_phrases: np.ndarray, common_wholes: np.ndarray) -> None:
        self.common = is_among(self.wholes(), common_wholes)[self._part_of_words()]
        starts = np.flatnonzero(is_among(self.phrases(), common_phrases))
        self.common[starts[:, None] + np.arange(_PHRASE_WORDS)] = True

    def anchors(self, first_item: int) -> np.ndarray:
        """The heaviest runs of three words, first of a question and then of its answers.

        Each makes one 64-bit number with its item, so that they sort without a second array.
        """
        own = np.concatenate([self.weights * ~self.common, np.zeros(ANCHOR_WORDS - 1, np.uint8)])
        weights = np.sum([own[at:][: len(self.words)] for at in range(ANCHOR_WORDS)], 0, int)
        starts = np.flatnonzero(self._fits(ANCHOR_WORDS) & (weights > 0))
        parts = self._part_of_words()[starts]
        order = np.argsort(parts * 256 - weights[starts], kind="stable")
        items = np.searchsorted(self.first_parts, parts[order], side="right") - 1
        chosen = np.arange(len(items)) - np.searchsorted(items, items) < _ANCHORS
        chosen &= self.can_match(self.common)[items]
        anchors = phrases(self.words, ANCHOR_WORDS)[starts[order][chosen]].astype(np.uint64)
        return np.unique(anchors << 32 | (first_item + items[chosen]).astype(np.uint64))

    def can_match(self, common: np.ndarray) -> np.ndarray:
        """For each item, whether a page with all of it would give enough evidence."""
        edges = self.first_words[self.first_parts]
        lengths = np.diff(self.first_words)
        shared = np.minimum(_sums(self.weights * common, edges), judging.COMMON_EVIDENCE)
        questions = self.first_parts[:-1]
        has_own = _sums(~common, self.first_words)[questions] > 0
        needed = np.where(has_own, judging.ANSWERED, judging.STOCK)
        needed[np.diff(self.first_parts) == 1] = judging.ALONE
        asks = lengths[questions] > 0
        anchored = _sums(lengths >= ANCHOR_WORDS, self.first_parts) > 0
        return asks & anchored & (_sums(self.weights * ~common, edges) + shared >= needed)

    def _part_of_words(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.first_words) - 1), np.diff(self.first_words))

    def _fits(self, size: int) -> np.ndarray:
        return np.arange(len(self.words)) + size <= self.first_words[1:][self._part_of_words()]


class Index:
    def __init__(self, items: Iterable[Item]) -> None:
        # Repeats are indexed once, or they would make each other common.
        numbers: dict[int, int] = {}
        of_rows: list[int] = []

        def distinct() -> Iterator[tuple[Item, int]]:
            for item in items:
                text, known = str(item), len(numbers)
                of_rows.append(numbers.setdefault(hash(text), known))
                if len(numbers) > known:
                    yield item, len(text)

        self._blocks = list(map(_Block, batched(distinct(), 10_000, CHARACTERS_AT_ONCE)))
        numbers.clear()
        self._rows = np.unique(of_rows, return_index=True)[1]
        self._firsts = np.cumsum([0, *(len(block.answers) for block in self._blocks)])
        long_enough = np.concatenate([one.can_match(one.common) for one in self._blocks])
        self._mark_common()
        self._choose_anchors()
        sizes = [np.diff(block.first_words[block.first_parts]) for block in self._blocks]
        self._reach = judging.reach(np.concatenate(sizes))
        indexed = int((self._needed[of_rows] > 0).sum())
        short = int((~long_enough[of_rows]).sum())
        self.counts = Counts(indexed, short, len(of_rows) - indexed - short)

    def search(self, texts: Texts) -> Iterator[tuple[int, Finding]]:
        """The row of each item that a text holds, and its place among all the texts' words."""
        for item, first, last in self._candidates(texts.owners, texts.anchors):
            owner = texts.owners[first]
            reach = int(self._reach[item])
            lowest, highest = np.searchsorted(texts.owners, [owner, owner + 1]).tolist()
            start = max(lowest, first - reach)
            stop = min(highest, last + reach)
            block = int(np.searchsorted(self._firsts, item, side="right")) - 1
            sought = self._blocks[block].sought(item - self._firsts[block])
            if found := sought.find(texts, start, stop):
                yield int(self._rows[item]), found

    def _candidates(self, owners: np.ndarray, anchors: np.ndarray) -> list[list[int]]:
        """Each item of which a text has enough anchors close together, with the first and last."""
        bytes_at, bits = self._in_filter(anchors)
        places = np.flatnonzero(self._filter.take(bytes_at) & bits)
        places = places[places + ANCHOR_WORDS <= len(owners)]
        places = places[owners[places] == owners[places + ANCHOR_WORDS - 1]]
        low, high = (self._anchors.searchsorted(anchors[places], s) for s in ("left", "right"))
        counts = high - low
        items = self._items[np.repeat(high - counts.cumsum(), counts) + np.arange(counts.sum())]
        order = np.argsort(items, kind="stable")
        items = items[order]
        places = np.repeat(places, counts)[order]
        apart = np.diff(places, prepend=0) > self._reach[items]
        apart |= (np.diff(items, prepend=-1) != 0) | (np.diff(owners[places], prepend=-1) != 0)
        firsts = np.flatnonzero(apart)
        lasts = firsts + np.diff(firsts, append=len(items)) - 1
        distinct = np.unique((apart.cumsum() - 1) << 32 | anchors[places])
        hits = np.bincount(distinct >> 32, minlength=len(firsts))
        found = np.stack([items[firsts], places[firsts], places[lasts]], axis=1)
        return found[hits >= self._needed[items[firsts]]].tolist()

    def _mark_common(self) -> None:
        found = []
        for quarter in range(4):  # All phrases at once would take as much memory as the index.
            each = (block.phrases() for block in self._blocks)
            some = np.concatenate([one[(one != 0) & (one & 3 == quarter)] for one in each])
            found.append(_frequent(some, _COMMON))
        common = np.sort(np.concatenate(found))
        wholes = _frequent(np.concatenate([block.wholes() for block in self._blocks]), _COMMON)
        wholes = np.union1d(wholes, _Block([Item(text, [], []) for text in _STOCK]).wholes())
        for block in self._blocks:
            block.mark_common(common, wholes)

    def _choose_anchors(self) -> None:
        pairs = np.concatenate(list(map(_Block.anchors, self._blocks, self._firsts)))
        pairs.sort()
        items, anchors = pairs.view("<u4").reshape(-1, 2).T
        rare = ~is_among(anchors, _frequent(anchors.copy(), _MOST_ITEMS))
        self._anchors = anchors[rare]
        self._items = items[rare].view(np.int32)
        # How many of its anchors a page must have. An item that has none is not indexed.
        counts = np.bincount(self._items, minlength=self._firsts[-1])
        self._needed = np.digitize(counts, [1, 4, 10])
        # Most of a page's runs of words fail this test, which is quicker than a search.
        self._filter = np.zeros(1 << len(self._anchors).bit_length(), np.uint8)
        np.bitwise_or.at(self._filter, *self._in_filter(self._anchors))

    def _in_filter(self, anchors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The byte of each anchor, and its bit there."""
        return (anchors >> 3) & (len(self._filter) - 1), 1 << (anchors.astype(np.uint8) & 7)


def _frequent(values: np.ndarray, least: int) -> np.ndarray:
    """Those that occur at least so often. It sorts `values` in place."""
    values.sort()
    later = values[least - 1 :]
    return np.unique(later[later == values[: len(later)]])


def _sums(values: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Of the values from each edge to the next."""
    return np.diff(np.concatenate([[0], np.cumsum(values, dtype=np.int64)])[edges])
