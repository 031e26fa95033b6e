"""A supervised fastText model, from a .bin or .ftz file."""

import logging
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Self

import numpy as np

from edusieve.models.classifiers.fasttext.layout import read_labels
from edusieve.models.classifiers.interface import (
    TEXT_ALONE,
    TOP_LABELS,
    Classifier,
    Observer,
    Running,
)
from edusieve.models.classifiers.source import ModelRef, pinned_path
from edusieve.models.errors import BadScoreError, EdusieveError
from edusieve.models.inference.compute import Compute, Setup
from edusieve.models.parallel import groups

log = logging.getLogger(__name__)

_GROUP_PAGES = 64


class FastText(Classifier):
    holds_lock = True

    @classmethod
    def pin(
        cls,
        ref: ModelRef,
        path: Path,
        max_tokens: int | None,
        windows: str | None,
        template: str | None,
    ) -> Self:
        labels = tuple(label.removeprefix("__label__") for label in read_labels(ref.name, path))
        if windows not in (None, "start"):
            raise EdusieveError(f"{ref.name} is fastText, which reads whole pages. Omit windows.")
        if max_tokens:  # No error, since one limit is often set for all of a run's models.
            log.warning("%s is fastText, which reads whole pages whatever max_tokens is.", ref.name)
        return cls(ref, labels, template=template or TEXT_ALONE)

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
