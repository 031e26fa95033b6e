"""What the rules measure in a text."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, KeysView, Sequence
from functools import cache, cached_property
from itertools import chain, count, filterfalse

import numpy as np

# Python's \w leaves out combining marks, such as the vowels of Hindi, and joiners.
_MARKS = "".join(c for c in map(chr, range(0x300, 0x2E00)) if unicodedata.category(c)[0] == "M")
_PART = rf"[\w{_MARKS}\u200c\u200d]++"
# Splits much as spaCy's English tokenizer does: a punctuation mark is a word of its own.
_WORD = re.compile(
    rf"""
    \s*+ ( [A-Za-z]++(?=[ ])                # The common case, for speed.
    | (?:https?://|www\.)[^\s<>"]{{0,2000}}[\w/]
    | (?:[A-Za-z]\.){{2,}}+                  # U.S. and e.g.
    | {_PART} (?: (?: [@&+] | \.(?![A-Z]) | [,:/](?=\d) | (?<=\D)-(?=\d) ) {_PART} )*+
    | (?<=\w)['\u2019][A-Za-z]++             # The end of "it's".
    | \.++ | -++ | \S )
    """,
    re.VERBOSE,
)
_CHARACTER = re.compile(r"\S")
_LETTER = re.compile(r"[^\W\d_]")
_LETTER_OR_DIGIT = re.compile(r"[^\W_]")
# Full stops and the like in Latin, CJK, Indic, Arabic, Armenian, Ethiopic, Burmese and Khmer.
STOPS = (
    ".!?\u203c\u2047\u2048\u2049\u3002\uff01\uff0e\uff1f\uff61"
    "\u0964\u0965\u061f\u06d4\u0589\u1362\u1367\u104b\u17d4"
)
_SENTENCE_BREAK = re.compile(rf"[{STOPS}](?<!\.\.)(?<!\b\w\.)[\"'\u201d\u2019)]* +\w")

Splitter = Callable[[str], list[str]]


def share(part: float, whole: float) -> float:
    return part / whole if whole else 0.0


def repeats(parts: Sequence[str]) -> list[str]:
    """Second and later copies."""
    return [part for part, n in Counter(parts).items() if n > 1 for _ in range(n - 1)]


def splitter(*, spaced: bool = True) -> Splitter:
    """From a line to its words. It remembers them, since tidying leaves most lines as they are.

    In a script that is not `spaced` into words, each character counts as one.
    """
    pattern = _WORD if spaced else _CHARACTER
    return cache(lambda line: pattern.findall(line.rstrip()))


class Text:
    def __init__(self, string: str, split: Splitter, *, technical: bool = False) -> None:
        self.string = string
        self.all_lines = string.splitlines()
        self.lines = [line for line in self.all_lines if line and not line.isspace()]
        self.words = list(chain.from_iterable(map(split, self.lines)))  # punctuation marks included
        self._technical = technical
        self._runs: list[tuple[np.ndarray, np.ndarray]] = []

    @cached_property
    def paragraphs(self) -> list[str]:
        return re.split("\n\n+", self.string.strip())

    @property
    def sentences(self) -> int:
        return len(self.lines) + len(_SENTENCE_BREAK.findall(self.string))

    @property
    def vocabulary(self) -> KeysView[str]:
        return self._numbered[0].keys()

    @cached_property
    def _letterless(self) -> dict[str, int]:
        places, numbers = self._numbered
        counts = np.bincount(numbers)
        words = filterfalse(_LETTER.search, filterfalse(str.isalpha, self.vocabulary))
        return {word: counts.item(places[word]) for word in words}

    @cached_property
    def _marks(self) -> dict[str, int]:
        return {w: n for w, n in self._letterless.items() if not _LETTER_OR_DIGIT.search(w)}

    @property
    def share_with_letters(self) -> float:
        """Of the words. In technical prose, brackets and other signs do not count as words."""
        with_letters = len(self.words) - sum(self._letterless.values())
        return share(with_letters, self.real_words if self._technical else len(self.words))

    @property
    def real_words(self) -> int:
        """Punctuation marks left out."""
        return len(self.words) - sum(self._marks.values())

    @property
    def mean_word_length(self) -> float:
        in_marks = sum(len(mark) * n for mark, n in self._marks.items())
        return share(int(self._offsets[-1]) - in_marks, self.real_words)

    def share_in_repeats(self, parts: Sequence[str]) -> float:
        """The share of characters in second and later copies of its lines or paragraphs."""
        return share(sum(map(len, repeats(parts))), len(self.string))

    def top_gram(self, n: int) -> float:
        """The share of characters in the commonest run of `n` words."""
        if len(self.words) < n:
            return 0.0
        starts, runs = self._repeating(n)
        copies = np.bincount(runs)[runs]
        start, most = (starts[copies.argmax()], copies.max()) if len(starts) else (0, 1)
        with_spaces = self._offsets[start + n] - self._offsets[start] + n - 1
        return share(int(with_spaces * most), len(self.string))

    def repeated_grams(self, n: int) -> float:
        """The share of characters in second and later copies of runs of `n` words."""
        starts, runs = self._repeating(n)
        if not len(starts):
            return 0.0
        seen = set()
        counted = []
        free = 0
        for start, gram in zip(starts.tolist(), runs.tolist(), strict=True):
            if start < free:  # No word is counted twice.
                continue
            if gram in seen:
                free = start + n
                counted.append(start)
            seen.add(gram)
        starts = np.array(counted, np.int64)
        characters = self._offsets[starts + n] - self._offsets[starts]
        return share(int(characters.sum()), len(self.string))

    @cached_property
    def _offsets(self) -> np.ndarray:
        """How many characters the words before each word have."""
        places, numbers = self._numbered
        lengths = np.zeros(len(numbers), np.int64)
        lengths[np.fromiter(places.values(), np.int64)] = np.fromiter(map(len, places), np.int64)
        return np.concatenate([[0], lengths[numbers].cumsum()])

    @cached_property
    def _numbered(self) -> tuple[dict[str, int], np.ndarray]:
        """Where each word first occurs, and the text with those places for its words."""
        places: dict[str, int] = {}
        numbers = map(places.setdefault, self.words, count())
        return places, np.fromiter(numbers, np.int64, len(self.words))

    def _repeating(self, n: int) -> tuple[np.ndarray, np.ndarray]:
        """Where the runs of `n` words start that occur twice or more, and a number for each run."""
        while len(self._runs) < n:
            starts = np.arange(len(self.words))
            runs = self._numbered[1]
            if self._runs:
                # A run is known by the two shorter runs in it, which must both repeat.
                starts, runs = self._runs[-1]
                joined = starts[1:] == starts[:-1] + 1
                pairs = (runs[:-1] * len(self.words) + runs[1:])[joined]
                starts = starts[:-1][joined]
                runs = np.sort(pairs).searchsorted(pairs)
            repeated = np.bincount(runs)[runs] > 1
            self._runs.append((starts[repeated], runs[repeated]))
        return self._runs[n - 1]
