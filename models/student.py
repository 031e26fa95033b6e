"""The prefilter's student: a linear model over the hashed words at the start of a page."""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

CHARACTERS = 2500
BUCKETS = 1 << 18


@dataclass(frozen=True)
class Student:
    weights: np.ndarray

    def __call__(self, texts: Sequence[str]) -> np.ndarray:
        return np.array([self._guess(text) for text in texts], np.float64)

    def _guess(self, text: str) -> float:
        words = text[:CHARACTERS].lower().encode(errors="replace").split()
        found = list({zlib.crc32(word) % BUCKETS for word in words})
        return float(self.weights[found].sum() / np.sqrt(max(1, len(found))))

    def tensors(self) -> dict[str, np.ndarray]:
        return {"weights": self.weights}
