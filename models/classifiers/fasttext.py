"""A supervised fastText model, from a .bin or .ftz file that is first checked from end to end."""

import logging
import mmap
import struct
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from edusieve.models.classifiers.interface import (
    TEXT_ALONE,
    TOP_LABELS,
    Classifier,
    Request,
    Running,
)
from edusieve.models.classifiers.source import ModelRef, pinned_path
from edusieve.models.errors import BadScoreError, EdusieveError
from edusieve.models.inference.compute import Compute, Observer, Setup
from edusieve.models.parallel import groups

log = logging.getLogger(__name__)

_GROUP_PAGES = 64
_MAGIC = struct.pack("<i", 793712314)
_NEWEST_VERSION = 12
_SUPERVISED = 3
_CENTROIDS = 256
_LONGEST_NGRAM = 100
_LARGEST_COUNT = 10**15  # What the library's tree of labels takes for infinity.


class FastText(Classifier):
    holds_lock = True

    @classmethod
    def pin(cls, asked: Request, ref: ModelRef, path: Path) -> Self:
        labels = tuple(label.removeprefix("__label__") for label in _read_labels(ref.name, path))
        if asked.windows not in (None, "start"):
            raise EdusieveError(f"{ref.name} is fastText, which reads whole pages. Omit windows.")
        if asked.max_tokens:  # No error, since one limit is often set for all of a run's models.
            log.warning("%s is fastText, which reads whole pages whatever max_tokens is.", ref.name)
        return cls(ref, labels, template=asked.template or TEXT_ALONE)

    @classmethod
    def load_together(
        cls, classifiers: Sequence[Self], compute: Compute
    ) -> list[tuple[Running, list[Self]]]:
        return [(_Predictor(one), [one]) for one in classifiers]


class _Predictor:
    setup = Setup("CPU", "fp32", "fasttext")

    def __init__(self, classifier: Classifier) -> None:
        import fasttext

        self._name = classifier.ref.name
        self._model = fasttext.load_model(str(pinned_path(classifier.ref)))
        self._columns = {label: column for column, label in enumerate(self._model.get_labels())}
        self._asked = -1 if classifier.probs == "all" else TOP_LABELS

    def stream(self, texts: Iterable[str], observe: Observer | None = None) -> Iterator[np.ndarray]:
        for group in groups(texts, _GROUP_PAGES):
            started = time.perf_counter()
            probs = np.stack([self._predict(text) for text in group])
            if observe:
                words = sum(text.count(" ") + 1 for text in group)
                observe(words, time.perf_counter() - started)
            yield probs

    def _predict(self, text: str) -> np.ndarray:
        broken = f"{self._name} gave NaN or infinity. Download or train it again."
        try:
            labels, values = self._model.predict(text.replace("\n", " "), k=self._asked)
        except RuntimeError as error:
            raise BadScoreError(broken) from error
        if not np.isfinite(values).all():
            raise BadScoreError(broken)
        # A hierarchical model leaves out the labels that it finds next to impossible.
        probs = np.zeros(len(self._columns), np.float32)
        probs[[self._columns[label] for label in labels]] = values
        return probs if labels else probs + np.nan


def _read_labels(name: str, path: Path) -> list[str]:
    """The labels of a whole, supervised model, as stored. Refuses any other file."""
    with path.open("rb") as file:
        if file.read(4) != _MAGIC:
            raise EdusieveError(
                f"{name} is not a fastText model. If it is a Git LFS pointer or compressed, fetch "
                "or unpack it first. For a Transformers model, give its folder."
            )
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            try:
                return _Walk(name, data).labels()
            except ValueError as error:
                raise EdusieveError(
                    f"{name} is cut short or damaged. Download or save it again."
                ) from error


def _require(condition: Any) -> None:
    if not condition:
        raise ValueError("The file contradicts itself.")


class _Walk:
    """The library trusts every size in a file, so damage can crash it, hang it or fill memory."""

    def __init__(self, name: str, data: mmap.mmap) -> None:
        self._name, self._data = name, data
        self._at = len(_MAGIC)

    def labels(self) -> list[str]:
        width, buckets = self._header()
        entries, words, label_count, _, pruned = self._read("3i2q")
        _require(words >= 0 and label_count > 0 and entries == words + label_count)
        for _ in range(words):
            self._entry(kind=0)
        labels = [self._entry(kind=1) for _ in range(label_count)]
        _require(sum(count for _, count in labels) < _LARGEST_COUNT)
        if pruned >= 0:
            rows = self._array("<i4", 2 * pruned)[1::2]
            _require(((rows >= 0) & (rows < pruned)).all())
            buckets = pruned

        quantized = self._flag()
        _require(quantized or pruned < 0)
        self._matrix(words + buckets, width, quantized)
        quantized &= self._flag()
        self._matrix(label_count, width, quantized)
        _require(self._at == len(self._data))
        return [label.decode() for label, _ in labels]

    def _header(self) -> tuple[int, int]:
        (version,) = self._read("i")
        if version > _NEWEST_VERSION:
            raise EdusieveError(f"{self._name} is damaged, or from a newer fastText ({version}).")
        width, word_ngrams, loss, model, buckets, shortest, longest = self._read("i16x6i12x")
        if model in (1, 2):
            raise EdusieveError(
                f"{self._name} holds word vectors, not a classifier. Pass a supervised model."
            )
        _require(model == _SUPERVISED and 1 <= loss <= 4 and width > 0 and buckets >= 0)
        _require(all(0 <= n <= _LONGEST_NGRAM for n in (word_ngrams, shortest, longest)))
        has_subwords = longest > 0 and version != 11
        _require(buckets > 0 or not (word_ngrams > 1 or has_subwords))
        return width, buckets

    def _entry(self, kind: int) -> tuple[bytes, int]:
        text = self._bytes(self._data.find(b"\0", self._at) - self._at)
        count, stored_kind = self._read("xqb")
        _require(count > 0 and stored_kind == kind)
        return text, count

    def _matrix(self, rows: int, width: int, quantized: bool) -> None:
        if not quantized:
            _require(self._read("2q") == (rows, width))
            self._skip(4 * rows * width)
            return
        has_norms = self._flag()
        _require(self._read("2q") == (rows, width))
        (codes,) = self._read("i")
        self._skip(codes)
        _require(codes == rows * self._quantizer(width))
        if has_norms:
            self._skip(rows)
            self._quantizer(1)

    def _quantizer(self, width: int) -> int:
        """The number of parts that each row is cut into."""
        stored_width, parts, step, last = self._read("4i")
        _require(parts > 0 and 0 < last <= step)
        _require(stored_width == width == (parts - 1) * step + last)
        # The library checks only dense weights for NaN, and would use one as an index.
        _require((np.abs(self._array("<f4", width * _CENTROIDS)) < 1e6).all())
        return int(parts)

    def _flag(self) -> bool:
        (value,) = self._read("B")
        _require(value <= 1)
        return bool(value)

    def _array(self, dtype: str, count: int) -> np.ndarray:
        return np.frombuffer(self._bytes(4 * count), dtype)

    def _read(self, fields: str) -> tuple[Any, ...]:
        return struct.unpack(f"<{fields}", self._bytes(struct.calcsize(f"<{fields}")))

    def _bytes(self, size: int) -> bytes:
        self._skip(size)
        return self._data[self._at - size : self._at]

    def _skip(self, size: int) -> None:
        _require(0 <= size <= len(self._data) - self._at)
        self._at += size
