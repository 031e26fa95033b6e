"""The token ids that a model sees of a page: those of its start and, by some rules, of its end."""

import re
import string
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

Pages = Sequence[Sequence[int]]

# Tokenizers other than BERT's cannot be cut exactly, so they see this much of a page per token.
CHARS_PER_TOKEN_LIMIT = 200
_SCAN = 4096
_FINEPDFS_CHARACTERS = 10_000  # for a window. Only a text of over twice as many gets a second.

# With fewer texts, too few words repeat.
_FEWEST_TEXTS = 32
_WORDS_A_THREAD = 2048
# BERT always splits at these. Brackets are left to it, since they may spell a token like [SEP].
_SPLITS = np.zeros(256, bool)
_SPLITS[[ord(c) for c in f" \n{string.punctuation}" if c not in "[]"]] = True


class PageTokenizer:
    """Gives the plain tokenizer's ids, but reads each text only up to the cut. Thread-safe."""

    def __init__(self, tokenizer: Any, max_tokens: int, far_end: bool = False) -> None:
        self.max_tokens = max_tokens
        self._tokenizer = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
        self._tokenizer.no_padding()
        self._tokenizer.encode_special_tokens = tokenizer.split_special_tokens
        self._from_left = tokenizer.truncation_side == ("right" if far_end else "left")
        self._by_words = _is_wordwise(self._tokenizer) and not self._from_left
        self._role = cache(self._probe)
        if self._by_words:
            self._tokenizer.no_truncation()
            self._first, self._last = self._tokenizer.encode("").ids
        else:
            self._tokenizer.enable_truncation(
                max_tokens, direction="left" if self._from_left else "right"
            )

    def __call__(self, texts: Sequence[str]) -> list[list[int]]:
        if self._by_words:
            return self._encode_in_pieces(texts)
        size = self.max_tokens * CHARS_PER_TOKEN_LIMIT
        clipped = [text[-size:] if self._from_left else text[:size] for text in texts]
        return [encoding.ids for encoding in self._tokenizer.encode_batch_fast(clipped)]

    def _encode_in_pieces(self, texts: Sequence[str]) -> list[list[int]]:
        """BERT tokenizes word by word, so pieces cut between words give the same ids."""
        room = self.max_tokens - 2
        ids: list[list[int]] = [[] for _ in texts]
        positions = [0] * len(texts)
        short = list(range(len(texts)))
        while short:
            pieces = []
            for i in short:
                # English has a little over four characters a token, so two rounds mostly do.
                size = 4 * (room - len(ids[i])) + 100 + min(positions[i] // 20, _SCAN)
                piece, positions[i] = self._piece(texts[i], positions[i], size)
                pieces.append(piece)
            for i, encoded in zip(short, _encode_by_word(self._tokenizer, pieces), strict=True):
                ids[i] += encoded
            short = [i for i in short if len(ids[i]) < room and positions[i] < len(texts[i])]
        return [[self._first, *page[:room], self._last] for page in ids]

    def _piece(self, text: str, start: int, size: int) -> tuple[str, int]:
        """About `size` characters that end between words, and where the next piece starts."""
        stop = start + size
        if stop >= len(text):
            return text[start:], len(text)
        if (space := text.rfind(" ", start + size // 2, stop)) >= 0:
            return text[start:space], space
        end = self._word_end(text, stop)
        # Any word past WordPiece's longest is one [UNK], so a huge one may be shortened.
        kept = min(end, stop + 100)
        longest = self._tokenizer.model.max_input_chars_per_word
        tail = "".join(islice(self._visible(text, kept, end), longest + 1))
        # The bracket may close a special token such as [SEP], which must stay in one piece.
        bracket = "]" if text.startswith("]", end) else ""
        return text[start:kept] + tail + bracket, end + len(bracket)

    def _word_end(self, text: str, start: int) -> int:
        for offset in range(start, len(text), _SCAN):
            block = text[offset : offset + _SCAN]
            if found := [block.index(c) for c in set(block) if self._role(c) == "splits"]:
                return offset + min(found)
        return len(text)

    def _visible(self, text: str, start: int, stop: int) -> Iterator[str]:
        return (text[i] for i in range(start, stop) if self._role(text[i]) != "vanishes")

    def _probe(self, character: str) -> str:
        """What the tokenizer itself does with a character in the middle of a word."""
        normal = self._tokenizer.normalizer.normalize_str(f"a{character}a")
        if len(self._tokenizer.pre_tokenizer.pre_tokenize_str(normal)) > 1:
            return "splits"
        return "vanishes" if normal == "aa" else "stays"


def _is_wordwise(tokenizer: Tokenizer) -> bool:
    added = tokenizer.get_added_tokens_decoder().values()
    return (
        isinstance(tokenizer.model, models.WordPiece)
        and isinstance(tokenizer.normalizer, normalizers.BertNormalizer)
        and isinstance(tokenizer.pre_tokenizer, pre_tokenizers.BertPreTokenizer)
        and tokenizer.encode("a").special_tokens_mask == [1, 0, 1]
        and all(re.fullmatch(r"\[[A-Za-z0-9]+\]", t.content) and not t.normalized for t in added)
    )


def _encode_by_word(tokenizer: Tokenizer, texts: Sequence[str]) -> list[list[int]]:
    """Each text's ids, without special tokens, for a tokenizer that treats each word alone.

    Each distinct word is tokenized only once. The work is all in NumPy, Arrow and Rust, so the
    thread that feeds a GPU is not held up.
    """
    if len(texts) < _FEWEST_TEXTS or not any(texts):
        return [text.ids for text in tokenizer.encode_batch_fast(texts, add_special_tokens=False)]
    words, first_words = _words(texts)
    coded = words.dictionary_encode()
    tokens = _tokens(tokenizer, coded.dictionary.to_pylist()).take(coded.indices)
    first_tokens = tokens.offsets.to_numpy()[first_words]
    return [ids.tolist() for ids in np.split(tokens.values.to_numpy(), first_tokens[1:])]


def _tokens(tokenizer: Tokenizer, words: list[str]) -> pa.Array:
    """A list of ids for each word."""
    shares = [words[i : i + _WORDS_A_THREAD] for i in range(0, len(words), _WORDS_A_THREAD)]
    encodings = tokenizer.encode_batch(shares, is_pretokenized=True, add_special_tokens=False)
    parts = []
    for share, encoded in zip(shares, encodings, strict=True):
        offsets = np.searchsorted(np.array(encoded.word_ids), np.arange(len(share) + 1))
        parts.append(pa.LargeListArray.from_arrays(offsets, np.array(encoded.ids, np.int32)))
    return pa.concat_arrays(parts)


def _words(texts: Sequence[str]) -> tuple[pa.Array, np.ndarray]:
    """The texts end to end, cut around every separator, and the index of each text's first word."""
    encoded = [text.encode() for text in texts]
    data = b"".join(encoded)
    bounds = np.cumsum([0, *map(len, encoded)])
    splits = _SPLITS[np.frombuffer(data, np.uint8)]
    cuts = np.zeros(len(data) + 1, bool)
    cuts[:-1] = splits
    cuts[1:] |= splits
    cuts[bounds] = True
    offsets = np.flatnonzero(cuts)
    buffers = pa.py_buffer(offsets), pa.py_buffer(data)
    words = pa.LargeStringArray.from_buffers(len(offsets) - 1, *buffers)
    return words, np.searchsorted(offsets, bounds[:-1])


class Windows:
    """Each has up to the tokenizer's `model_max_length`. `rule` is None, `ends` or `finepdfs`."""

    def __init__(self, tokenizer: Any, rule: str | None) -> None:
        self._tokenizer, self._rule = tokenizer, rule
        self._size = tokenizer.model_max_length
        self._tokenize = PageTokenizer(tokenizer, self._size)
        if rule == "ends":
            self._tokenize_far_end = PageTokenizer(tokenizer, self._size, far_end=True)

    def __call__(self, texts: Sequence[str]) -> tuple[Pages, list[int]]:
        """Each text's first window, then the second windows. Also the rows that those belong to."""
        if self._rule == "finepdfs":
            rows = [row for row, text in enumerate(texts) if len(text) > 2 * _FINEPDFS_CHARACTERS]
            bottoms = [self._finepdfs_bottom(texts[row]) for row in rows]
            return self._tokenize([*map(self._finepdfs_top, texts), *bottoms]), rows
        pages = self._tokenize(texts)
        if self._rule is None:
            return pages, []
        rows = [row for row, page in enumerate(pages) if len(page) == self._size]
        return pages + self._tokenize_far_end([texts[row] for row in rows]), rows

    def _finepdfs_top(self, text: str) -> str:
        """The last word goes, even from a text that was not cut."""
        top = self._there_and_back(text[:_FINEPDFS_CHARACTERS], slice(self._size - 2))
        return _without_first_word(top[::-1])[::-1]

    def _finepdfs_bottom(self, text: str) -> str:
        bottom = self._there_and_back(text[-_FINEPDFS_CHARACTERS:], slice(2 - self._size, None))
        return _without_first_word(bottom)

    def _there_and_back(self, text: str, tokens: slice) -> str:
        ids = self._tokenizer.backend_tokenizer.encode(text, add_special_tokens=False).ids
        return str(self._tokenizer.decode(ids[tokens], skip_special_tokens=True))


def _without_first_word(text: str) -> str:
    """In a text without white space, ten characters stand for it."""
    space = re.search(r"\s", text)
    return text[space.end() if space else 10 :]
