"""Pages and items as hashes of their words, in the same way."""

import html
import re
import unicodedata
from collections.abc import Sequence

import numpy as np

from edusieve.transforms.duplicates.arrays import constants, runs
from edusieve.transforms.duplicates.words import hash_words

CHARACTERS_AT_ONCE = 200_000  # Their arrays stay in the processor's cache.
ANCHOR_WORDS = 3
# In short runs: `html` fails on a number of many digits, and NFKC stalls on a heap of accents.
_ENTITY = re.compile(r"&#?\w{1,20};")
_NOT_ASCII = re.compile(r"[^\0-\x7f][^\0-\x7f]{0,99}")
_RUNS_ON = re.compile(r",? \w")


class Texts:
    """The words of several `plain` texts in a row."""

    def __init__(self, texts: Sequence[str]) -> None:
        self._texts = texts
        words = hash_words(texts, numbers_alike=False)
        self.words = words.hashes.astype(np.uint32)
        self.owners = words.owners
        self.starts, self.stops = words.starts, words.starts + words.lengths
        # A word weighs its letters, since long words are rare ones. A number is rarer still.
        is_number = (words.initials >= ord("0")) & (words.initials <= ord("9"))
        self.weights = np.minimum(words.lengths + 1 + 2 * is_number, 10).astype(np.uint8)
        self.anchors = phrases(self.words, ANCHOR_WORDS)

    def runs_on(self, word: int) -> bool:
        """Whether the sentence goes on after a word, on the same line."""
        return bool(_RUNS_ON.match(self._texts[self.owners[word]], self.stops[word]))


def plain(text: str) -> str:
    """Without HTML's entities, ligatures and the like."""
    text = _ENTITY.sub(lambda found: html.unescape(found[0]), text)
    return _NOT_ASCII.sub(lambda found: unicodedata.normalize("NFKC", found[0]), text)


def phrases(words: np.ndarray, size: int) -> np.ndarray:
    """For each word, a hash of so many words from there on."""
    return runs(words, constants("place in a phrase", size)).astype(np.uint32)
