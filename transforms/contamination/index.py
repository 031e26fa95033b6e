"""A benchmark's items as hashes of their words, and a few anchors by which pages lead to each."""

import html
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

import numpy as np

from edusieve.models.parallel import batched
from edusieve.transforms.contamination import judging
from edusieve.transforms.contamination.columns import Item
from edusieve.transforms.contamination.judging import Finding, Part
from edusieve.transforms.duplicates.arrays import constants, mix
from edusieve.transforms.duplicates.signing.words import Words, hash_words

# A phrase of five words, or a whole question or choice, is common if a benchmark has it so often.
_COMMON, _PHRASE_WORDS = 8, 5
_ANCHORS, _ANCHOR_WORDS = 12, 3  # for each item
_MOST_ITEMS = 50  # An anchor that leads to more is dropped.
_HEAVIEST = 10
_ANSWER_CHARACTERS = 400  # Only so much of the start of an answer is looked for.
_STOCK = ("all of the above", "none of the above", "all of these", "none of these")
_WEIGHTS = constants("place in a phrase", _PHRASE_WORDS)
# In short runs: `html` fails on a number of many digits, and NFKC stalls on a heap of accents.
_ENTITY, _NOT_ASCII = re.compile(r"&#?\w{1,20};"), re.compile(r"[^\0-\x7f][^\0-\x7f]{0,99}")
CHARACTERS_AT_ONCE = 200_000  # Their arrays stay in the processor's cache.


def plain(text: str) -> str:
    """Without HTML's entities, ligatures and the like."""
    text = _ENTITY.sub(lambda found: html.unescape(found[0]), text)
    return _NOT_ASCII.sub(lambda found: unicodedata.normalize("NFKC", found[0]), text)


def words_of(texts: Sequence[str]) -> Words:
    return hash_words(texts, numbers_alike=False)


def anchors_of(words: Words) -> np.ndarray:
    return _phrases(words.hashes.astype(np.uint32), _ANCHOR_WORDS)


class _Block:
    """Some items' words in a row, at six bytes each. An item's parts start with its question."""

    def __init__(self, items: list[Item]) -> None:
        texts = [
            [item.question, *(text[:_ANSWER_CHARACTERS] for text in item.answers + item.wrong)]
            for item in items
        ]
        words = words_of([plain(text) for parts in texts for text in parts])
        self.words = words.hashes.astype(np.uint32)
        self.weights = np.minimum(words.lengths + 1, _HEAVIEST).astype(np.uint8)
        self.common = np.zeros(len(self.words), bool)
        self.first_parts = np.cumsum([0, *map(len, texts)], dtype=np.int32)
        parts = np.arange(self.first_parts[-1] + 1)
        self.first_words = np.searchsorted(words.owners, parts).astype(np.int32)
        self.answers = np.array([len(item.answers) for item in items], np.int32)

    def parts(self, item: int) -> tuple[Part, list[Part], list[Part]]:
        """The question, the answers and the wrong choices."""
        edges = self.first_words[self.first_parts[item] : self.first_parts[item + 1] + 1].tolist()
        columns = (self.words, self.weights, self.common)
        question, *rest = [
            Part(*(one[a:b].tolist() for one in columns)) for a, b in pairwise(edges)
        ]
        answers, wrong = rest[: self.answers[item]], rest[self.answers[item] :]
        return question, [one for one in answers if one.words], [one for one in wrong if one.words]

    def phrases(self) -> np.ndarray:
        """For each word, the phrase that starts there, or 0 if its part ends too soon."""
        return np.where(self._fits(_PHRASE_WORDS), _phrases(self.words, _PHRASE_WORDS), 0)

    def wholes(self) -> np.ndarray:
        """A hash of each part."""
        return _sums(self.words, self.first_words).astype(np.uint32)

    def mark_common(self, phrases: np.ndarray, wholes: np.ndarray) -> None:
        self.common = _among(self.wholes(), wholes)[self._part_of_words()]
        starts = np.flatnonzero(_among(self.phrases(), phrases))
        self.common[starts[:, None] + np.arange(_PHRASE_WORDS)] = True

    def anchors(self) -> tuple[np.ndarray, np.ndarray]:
        """The heaviest runs of three words, first of a question and then of its answers."""
        own = np.concatenate([self.weights * ~self.common, np.zeros(_ANCHOR_WORDS - 1, np.uint8)])
        weights = sum(own[at : at + len(self.words)] for at in range(_ANCHOR_WORDS))
        starts = np.flatnonzero(self._fits(_ANCHOR_WORDS) & (weights > 0))
        parts = self._part_of_words()[starts]
        order = np.argsort(parts * 256 - weights[starts], kind="stable")
        items = np.searchsorted(self.first_parts, parts[order], side="right") - 1
        chosen = np.arange(len(items)) - np.searchsorted(items, items) < _ANCHORS
        chosen &= self.can_match(self.common)[items]
        return _phrases(self.words, _ANCHOR_WORDS)[starts[order][chosen]], items[chosen]

    def can_match(self, common: np.ndarray) -> np.ndarray:
        """For each item, whether a page with all of it would give enough evidence."""
        edges, lengths = self.first_words[self.first_parts], np.diff(self.first_words)
        shared = np.minimum(_sums(self.weights * common, edges), judging.COMMON_EVIDENCE)
        needed = np.where(np.diff(self.first_parts) > 1, judging.ANSWERED, judging.ALONE)
        asks = lengths[self.first_parts[:-1]] > 0
        anchored = _sums(lengths >= _ANCHOR_WORDS, self.first_parts) > 0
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
        self._sizes = np.concatenate([np.diff(b.first_words[b.first_parts]) for b in self._blocks])
        indexed, short = int((self._needed[of_rows] > 0).sum()), int((~long_enough[of_rows]).sum())
        self.counts = {
            "indexed": indexed,
            "too_short": short,
            "too_common": len(of_rows) - indexed - short,
        }

    def search(self, words: Words, anchors: np.ndarray) -> Iterator[tuple[int, Finding]]:
        """The row of each item that a text holds, and its place among all the `words`."""
        for item, first, last in self._candidates(words.owners, anchors):
            owner, reach = words.owners[first], judging.reach(int(self._sizes[item]))
            lowest, highest = np.searchsorted(words.owners, [owner, owner + 1]).tolist()
            start, stop = max(lowest, first - reach), min(highest, last + reach)
            block = int(np.searchsorted(self._firsts, item, side="right")) - 1
            parts = self._blocks[block].parts(item - self._firsts[block])
            if found := judging.judge(words.hashes[start:stop].astype(np.uint32).tolist(), *parts):
                yield (
                    int(self._rows[item]),
                    Finding(found.score, start + found.start, start + found.stop),
                )

    def _candidates(self, owners: np.ndarray, anchors: np.ndarray) -> list[list[int]]:
        """Each item of which a text has enough anchors close together, with the first and last."""
        places = np.flatnonzero(self._filter.take(anchors & (len(self._filter) - 1)))
        places = places[places + _ANCHOR_WORDS <= len(owners)]
        places = places[owners[places] == owners[places + _ANCHOR_WORDS - 1]]
        low, high = (self._anchors.searchsorted(anchors[places], s) for s in ("left", "right"))
        counts = high - low
        items = self._items[np.repeat(high - counts.cumsum(), counts) + np.arange(counts.sum())]
        order = np.argsort(items, kind="stable")
        items, places = items[order], np.repeat(places, counts)[order]
        apart = np.diff(places, prepend=0) > judging.reach(self._sizes[items])
        apart |= (np.diff(items, prepend=-1) != 0) | (np.diff(owners[places], prepend=-1) != 0)
        firsts = np.flatnonzero(apart)
        hits = np.diff(firsts, append=len(items))
        found = np.stack([items[firsts], places[firsts], places[firsts + hits - 1]], axis=1)
        return found[hits >= self._needed[items[firsts]]].tolist()

    def _mark_common(self) -> None:
        phrases, start = np.empty(sum(len(block.words) for block in self._blocks), np.uint32), 0
        for block in self._blocks:  # In place: these are the largest arrays of all.
            phrases[start : (start := start + len(block.words))] = block.phrases()
        phrases = _frequent(phrases, _COMMON)
        wholes = _frequent(np.concatenate([block.wholes() for block in self._blocks]), _COMMON)
        wholes = np.union1d(wholes, _Block([Item(text, [], []) for text in _STOCK]).wholes())
        for block in self._blocks:
            block.mark_common(phrases[phrases != 0], wholes)

    def _choose_anchors(self) -> None:
        # An anchor and its item make one number, which sorts without a second array.
        pairs = []
        for block, first in zip(self._blocks, self._firsts, strict=False):
            anchors, items = block.anchors()
            pairs.append(anchors.astype(np.uint64) << 32 | (items + first).astype(np.uint64))
        merged = np.concatenate(pairs)
        merged.sort()
        anchors, items = (merged >> 32).astype(np.uint32), merged.astype(np.uint32)
        rare = ~_among(anchors, _frequent(anchors, _MOST_ITEMS))
        self._anchors, self._items = anchors[rare], items[rare].astype(np.int32)
        # How many of its anchors a page must have. An item that has none is not indexed.
        counts = np.bincount(self._items, minlength=self._firsts[-1])
        self._needed = np.digitize(counts, [1, 6])
        self._filter = np.zeros(8 << len(self._anchors).bit_length(), bool)
        self._filter[self._anchors & (len(self._filter) - 1)] = True


def _phrases(words: np.ndarray, size: int) -> np.ndarray:
    """For each word, a hash of so many words from there on."""
    sums = np.zeros(len(words), np.uint64)
    for place, weight in enumerate(_WEIGHTS[:size]):
        sums[: max(0, len(words) - place)] += words[place:] * weight
    return mix(sums).astype(np.uint32)


def _frequent(values: np.ndarray, least: int) -> np.ndarray:
    """Those that occur at least so often. It sorts `values` in place."""
    values.sort()
    later = values[least - 1 :]
    return np.unique(later[later == values[: len(later)]])


def _among(values: np.ndarray, ordered: np.ndarray) -> np.ndarray:
    if not len(ordered):
        return np.zeros(len(values), bool)
    return ordered.take(ordered.searchsorted(values), mode="clip") == values


def _sums(values: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Of the values from each edge to the next."""
    return np.diff(np.concatenate([[0], np.cumsum(values, dtype=np.int64)])[edges])
