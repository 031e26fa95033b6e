"""The prefilter's student: kernel ridge regression on a page's word vectors and its layout."""

import re
from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from string import ascii_uppercase, digits
from typing import Any, Self

import numpy as np
from tokenizers import Tokenizer, models

# These two bound the cost of a guess, however large the sample.
DIMENSIONS, LANDMARKS = 128, 2048
_BLOCK = 4096
_TUNING_PAGES = 1500

# About what the full model reads. Saved prefilters depend on these: see prefilter.FORMAT.
CHARACTERS, _TOKENS = 2400, 512
# Two means of a page's words: one that favours its start, and an even one. Each has a weight for
# every position, and a power by which a repeated word says less each time.
_MEANS = ((60 / (60 + np.arange(_TOKENS)), 0.6), (np.ones(_TOKENS), 0.4))
_MARKS = (b" ", b".", b",", digits.encode(), ascii_uppercase.encode())
_CACHED_WORDS, _CACHED_LENGTH = 300_000, 32
_PART = re.compile(r"\w+|.")


class WordVectors:
    """Describes a page from a model's word embeddings alone, at a tiny part of its cost.

    It holds a tokenizer, as JSON, and a vector for each token. Safe to share between threads.
    """

    def __init__(self, tokenizer: str, vectors: np.ndarray) -> None:
        self.tokenizer = tokenizer
        self.vectors = np.asarray(vectors, np.float32)
        self._ids = _WordIds(Tokenizer.from_str(tokenizer))

    @classmethod
    def of(cls, model: Any, tokenizer: Any) -> Self:
        """From a Transformers model's embedding layer, centred and at unit length."""
        vectors = model.get_input_embeddings().weight.detach().numpy()
        vectors = vectors - vectors.mean(axis=0)
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-9)
        return cls(tokenizer.backend_tokenizer.to_str(), vectors)

    def tokens(self, text: str) -> np.ndarray:
        # Without its comma or full stop a word is far more often one that was met before.
        words = text[:CHARACTERS].lower().replace(",", " ,").replace(".", " .").split()
        return np.frombuffer(b"".join(map(self._ids.__getitem__, words)), np.int32)[:_TOKENS]

    def features(self, text: str) -> np.ndarray:
        """The two means of the page's word vectors, and then its layout."""
        ids = self.tokens(text)
        # Gives all copies of a token one place, as np.unique would, but without sorting.
        place = np.empty(len(self.vectors), np.int16)
        place[ids] = np.arange(len(ids))
        places = place[ids]
        distinct = np.flatnonzero(np.bincount(places))
        vectors = self.vectors.take(ids[distinct], 0)
        means = []
        for emphasis, damping in _MEANS:
            counts = np.bincount(places, emphasis[: len(ids)]).astype(np.float32)
            weights = counts[distinct] ** damping
            weights /= np.sqrt(np.square(weights).sum())
            means.append(np.einsum("t,td->d", weights, vectors))
        variety = len(distinct) / (len(ids) + 1)
        return np.concatenate([*means, [variety], _layout(text)], dtype=np.float32)


def _layout(text: str) -> np.ndarray:
    """What the words do not show: lengths, and the shares of spaces, stops, digits and capitals."""
    start = text[:CHARACTERS].encode(errors="replace")
    lines = start.split(b"\n")
    counts = np.array([len(start) - len(start.translate(None, marks)) for marks in _MARKS])
    lengths = np.log1p([len(start), len(lines), len(lines[0])])
    return np.append(lengths, np.sqrt(counts / (len(start) + 1)))


class _WordIds(dict[str, bytes]):
    """Each word's token ids. Tokenizing whole pages is too slow, and nearly all words recur."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        tokenizer.no_padding()
        tokenizer.no_truncation()
        is_wordpiece = isinstance(tokenizer.model, models.WordPiece)
        self._wordpiece = tokenizer.model if is_wordpiece else None

    def __missing__(self, word: str) -> bytes:
        parts = _PART.findall(word[:_TOKENS])
        if parts == [word]:
            ids = array("i", self._tokenize(word)).tobytes()
        else:
            ids = b"".join(map(self.__getitem__, parts))
        if len(word) <= _CACHED_LENGTH and len(self) < _CACHED_WORDS:
            self[word] = ids
        return ids

    def _tokenize(self, word: str) -> list[int]:
        if self._wordpiece and word.isascii() and word.isalnum():  # Nothing to normalize or split.
            return [token.id for token in self._wordpiece.tokenize(word)]
        # Byte-level tokenizers know a word by the space before it. None takes a lone surrogate.
        spaced = " " + word.encode(errors="replace").decode()
        return list(self._tokenizer.encode(spaced, add_special_tokens=False).ids)


@dataclass(frozen=True, eq=False)
class Student:
    """Guesses a page's score, in standard deviations, from the landmark pages near it."""

    words: WordVectors
    centre: np.ndarray
    landmarks: np.ndarray
    weights: np.ndarray
    # How much each feature counts. Format 1 has none, and knows only the first mean.
    scales: np.ndarray | None = None

    def __call__(self, texts: Sequence[str]) -> np.ndarray:
        # Page by page and row by row, so that neither batch nor threads change the rounding.
        norms = np.vecdot(self.landmarks, self.landmarks)
        guesses = np.empty(len(texts))
        for row, text in enumerate(texts):
            page = self.words.features(text)[: len(self.centre)] - self.centre
            if self.scales is not None:
                page *= self.scales
            products = np.vecdot(self.landmarks, page)
            nearness = np.exp(2 * products - norms - np.square(page).sum())
            guesses[row] = np.einsum("l,l", nearness, self.weights)
        return guesses

    def tensors(self) -> dict[str, np.ndarray]:
        arrays = {name: one for name, one in vars(self).items() if isinstance(one, np.ndarray)}
        tokenizer = np.frombuffer(self.words.tokenizer.encode(), np.uint8)
        return arrays | {"tokenizer": tokenizer, "vectors": self.words.vectors.astype(np.float16)}

    @classmethod
    def from_tensors(cls, tokenizer: np.ndarray, vectors: np.ndarray, **arrays: np.ndarray) -> Self:
        return cls(WordVectors(tokenizer.tobytes().decode(), vectors), **arrays)


def train_student(
    words: WordVectors, texts: Sequence[str], scores: np.ndarray
) -> tuple[Student, np.ndarray]:
    """The student, and what it would guess for each of `texts` had that one been left out."""
    from scipy import linalg  # Slow to import, and only training needs it.

    words = _narrowed(words, texts[: 2 * _BLOCK])
    pages = np.array([words.features(text) for text in texts])
    centre = pages.mean(axis=0)
    pages -= centre
    targets = (scores - scores.mean()) / (scores.std() or 1)
    scales, ridge = _tuned(pages[:_TUNING_PAGES], targets[:_TUNING_PAGES], words.vectors.shape[1])
    pages *= scales

    # Half of the landmarks are the best pages, since that is where the cut falls.
    best, rest = np.split(np.argsort(-scores, kind="stable"), [LANDMARKS // 2])
    landmarks = pages[np.concatenate([best, np.sort(rest)[: LANDMARKS // 2]])]
    blocks = [slice(start, start + _BLOCK) for start in range(0, len(pages), _BLOCK)]
    # The small diagonal lets two landmarks be the same page.
    system = ridge * _nearness(landmarks, landmarks) + 1e-6 * np.eye(len(landmarks))
    moments = np.zeros(len(landmarks))
    for block in blocks:
        near = _nearness(pages[block], landmarks)
        system += near.T @ near
        moments += near.T @ targets[block]
    factor = linalg.cholesky(system, lower=True)
    weights = linalg.cho_solve((factor, True), moments)

    left_out = np.empty(len(pages))
    for block in blocks:
        near = _nearness(pages[block], landmarks)
        leverage = np.square(linalg.solve_triangular(factor, near.T, lower=True)).sum(axis=0)
        left_out[block] = (near @ weights - leverage * targets[block]) / (1 - leverage)
    return Student(words, centre, landmarks, weights, scales), left_out


def _narrowed(words: WordVectors, texts: Sequence[str]) -> WordVectors:
    """Keep the directions in which these pages differ most."""
    width = words.vectors.shape[1]
    pages = np.array([words.features(text)[:width] for text in texts], np.float64)
    pages -= pages.mean(axis=0)
    directions = np.linalg.eigh(pages.T @ pages)[1][:, -DIMENSIONS:].astype(np.float32)
    # Rounded now, so that the student that is saved is the one that was measured.
    return WordVectors(words.tokenizer, (words.vectors @ directions).astype(np.float16))


def _tuned(pages: np.ndarray, targets: np.ndarray, width: int) -> tuple[np.ndarray, float]:
    """The features' scales, and the ridge, under which a Gaussian process best explains `targets`.

    Models differ: one goes by how a page starts, another by all of it and by its layout. So each
    of these groups of features gets a weight of its own. `width` is that of a word vector.
    """
    from scipy import linalg, optimize

    group = np.minimum(np.arange(pages.shape[1]) // width, len(_MEANS))
    is_layout = group == len(_MEANS)
    # Each group starts with a variance of 1 in all. The layout's features have unlike units.
    variances = pages.var(axis=0) + 1e-6
    whole = np.bincount(group, variances)[group]
    scales = np.where(is_layout, variances * is_layout.sum(), whole) ** -0.5
    parts = [(pages * scales)[:, group == one] for one in np.unique(group)]
    distances = np.array([_distances(part, part) for part in parts])

    def loss(logarithms: np.ndarray) -> tuple[float, np.ndarray]:
        """The negative log likelihood of a page, and its gradient."""
        *weights, ridge = values = np.exp(logarithms)
        kernel = np.exp(-np.tensordot(weights, distances, 1))
        covariance = kernel + ridge * np.eye(len(pages))
        inverse = linalg.inv(covariance, assume_a="pos")
        fitted = inverse @ targets
        spread = targets @ fitted / len(pages) + 1e-9
        slopes = (inverse - np.outer(fitted, fitted) / spread) / len(pages)
        gradient = np.append(-np.tensordot(distances, slopes * kernel), slopes.trace())
        volume = 2 * np.log(linalg.cholesky(covariance).diagonal()).mean()
        return np.log(spread) + volume, gradient * values

    # The least ridge keeps copies of a page, which predict each other, from ruling the fit.
    bounds = np.log([(1e-4, 2)] * len(parts) + [(0.1, 2)])
    first = np.log([0.1] * len(parts) + [0.2])
    best = np.exp(optimize.minimize(loss, first, jac=True, bounds=bounds, tol=1e-4).x)
    return (scales * np.sqrt(best[group])).astype(np.float32), float(best[-1])


def _nearness(pages: np.ndarray, landmarks: np.ndarray) -> np.ndarray:
    return np.exp(-_distances(pages, landmarks))


def _distances(pages: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Squared, from each page to each of the others."""
    a, b = pages.astype(np.float64), others.astype(np.float64)
    return np.square(a).sum(axis=1)[:, None] + np.square(b).sum(axis=1) - 2 * a @ b.T
