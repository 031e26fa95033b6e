"""Texts as hashes of their words, without case, diacritics or punctuation."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple
from unicodedata import ucd_3_2_0 as unicode  # Frozen, so every Python finds the same words.

import numpy as np

from edusieve.transforms.duplicates.arrays import constants, mix

_SPACE, _IGNORED, _LETTER, _ALONE = range(4)
# Scripts that put no spaces between words. Each of their characters counts as a word.
_UNSPACED = (
    (0x0E00, 0x109F),  # Thai, Lao, Tibetan, Myanmar
    (0x1780, 0x17FF),  # Khmer
    (0x1950, 0x1AAF),  # Tai scripts
    (0x3040, 0x312F),  # kana, Bopomofo
    (0x3400, 0xA4CF),  # Han, Yi
    (0xF900, 0xFAFF),  # Han
    (0xFF66, 0xFF9F),  # narrow kana
    (0x20000, 0x3FFFF),  # Han
)
_EMOJI = slice(0x1F000, 0x1FB00)
_ZERO = ord("0")
_WEIGHTS = constants("place in a word", 64)
NUMBER = mix(np.array([_ZERO], np.uint64) * _WEIGHTS[:1])[0]


class Words(NamedTuple):
    """The words of several texts in a row."""

    hashes: np.ndarray
    owners: np.ndarray  # the text that each is from
    starts: np.ndarray  # where it starts in that text
    lengths: np.ndarray  # in letters
    initials: np.ndarray


def hash_words(texts: Sequence[str], *, numbers_alike: bool = True) -> Words:
    plain, kind_of = _alphabet(numbers_alike)
    written = np.frombuffer(f" {' '.join(texts)} ".encode("utf-32-le"), "<u4")
    letters, kinds = plain.take(written), kind_of.take(written)
    if numbers_alike:
        _shorten_numbers(letters, kinds)

    places = np.flatnonzero(kinds != _IGNORED)
    kinds = kinds.take(places)
    continues = (kinds[1:] == _LETTER) & (kinds[:-1] == _LETTER)
    in_word = np.flatnonzero(kinds[1:] != _SPACE)
    firsts = np.flatnonzero(~continues.take(in_word))
    places = places[1:].take(in_word)

    lengths = np.diff(firsts, append=len(places))
    offsets = np.arange(len(places)) - np.repeat(firsts, lengths)
    weighted = letters.take(places) * _WEIGHTS.take(offsets & 63)
    text_starts = np.cumsum([1, *(len(text) + 1 for text in texts)])
    starts = places[firsts]
    owners = np.searchsorted(text_starts[1:], starts, side="right")
    hashes = mix(np.add.reduceat(weighted, firsts))
    return Words(hashes, owners, starts - text_starts[owners], lengths, letters.take(starts))


def _shorten_numbers(letters: np.ndarray, kinds: np.ndarray) -> None:
    """Of 1,234.5 only the first digit stays."""
    digits = np.flatnonzero(letters == _ZERO)
    gaps = np.diff(digits)
    later = digits[1:]
    grouped = (gaps == 2) & np.isin(letters[later - 1], [ord(","), ord(".")])
    kinds[later[grouped | (gaps == 1)]] = _IGNORED
    kinds[later[grouped] - 1] = _IGNORED


@cache
def _alphabet(numbers_alike: bool) -> tuple[np.ndarray, np.ndarray]:
    """Each character's plain form, and its kind."""
    plain = np.arange(0x110000, dtype=np.uint32)
    kinds = np.full(len(plain), _LETTER, np.uint8)
    for first, last in _UNSPACED:
        kinds[first : last + 1] = _ALONE
    kinds[_EMOJI] = _SPACE
    for code in range(0x10000):
        character = chr(code)
        category = unicode.category(character)
        if category in ("Mn", "Cf") or character == "\N{SOFT HYPHEN}":
            kinds[code] = _IGNORED
        elif category[0] in "PSZ" or category == "Cc":
            kinds[code] = _SPACE
        elif category == "Nd":
            plain[code] = _ZERO if numbers_alike else code
            kinds[code] = _LETTER
        elif category != "Cn":
            base, *marks = list(unicode.normalize("NFD", character))
            if all(unicode.category(mark) == "Mn" for mark in marks):
                plain[code] = ord(base.lower())
    return plain, kinds
