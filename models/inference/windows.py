"""Which tokens of a page a model sees: a first window and, by some rules, one at the far end."""

import copy
import re
from collections.abc import Sequence
from typing import Any

from edusieve.models.inference.tokens import Pages, PageTokenizer

_FINEPDFS_CHARACTERS = 10_000  # for a window. Only a text of over twice as many gets a second.


class Windows:
    """Each has up to the tokenizer's `model_max_length`. `rule` is None, `ends` or `finepdfs`."""

    def __init__(self, tokenizer: Any, rule: str | None) -> None:
        self._tokenizer, self._rule, self._size = tokenizer, rule, tokenizer.model_max_length
        self._tokenize = PageTokenizer(tokenizer, self._size)
        tokenizer.backend_tokenizer.no_padding()  # Both may be left over from training.
        tokenizer.backend_tokenizer.no_truncation()
        if rule == "ends":
            mirrored = copy.copy(tokenizer)
            mirrored.truncation_side = "left" if tokenizer.truncation_side == "right" else "right"
            self._tokenize_far_end = PageTokenizer(mirrored, self._size)

    def __call__(self, texts: Sequence[str]) -> tuple[Pages, dict[int, Any]]:
        """Each text's first window, and by row, the second windows."""
        if self._rule == "finepdfs":
            rows = [row for row, text in enumerate(texts) if len(text) > 2 * _FINEPDFS_CHARACTERS]
            pages = self._tokenize([self._finepdfs_top(text) for text in texts])
            ends = self._tokenize([self._finepdfs_bottom(texts[row]) for row in rows])
            return pages, dict(zip(rows, ends, strict=True))
        pages = self._tokenize(texts)
        if self._rule is None:
            return pages, {}
        rows = [row for row, page in enumerate(pages) if len(page) == self._size]
        ends = self._tokenize_far_end([texts[row] for row in rows])
        return pages, dict(zip(rows, ends, strict=True))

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
