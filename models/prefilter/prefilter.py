"""A prefilter: a student, the cut on its guesses, and the promise that the cut keeps."""

import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
import safetensors.numpy

from edusieve.models.errors import EdusieveError
from edusieve.models.keep import Keep
from edusieve.models.prefilter.student import Student

FORMAT = 2
SETTINGS, WEIGHTS = "prefilter.json", "student.safetensors"
# The fields that the settings hold. Their order is part of the fingerprint.
_SAVED = ("model", "model_name", "keep", "recall", "share", "cut", "sample")


def fingerprint_of(settings: bytes) -> str:
    """What outputs know a prefilter by. Its settings hold the checksum of its weights."""
    return hashlib.sha256(settings).hexdigest()[:32]


@dataclass(frozen=True, eq=False)
class Prefilter:
    student: Student
    cut: float
    keep: Keep
    recall: float
    share: float  # of pages expected to get through
    # The fingerprint and name of the model it was made for. None when made from a score column.
    model: str | None = None
    model_name: str | None = None
    sample: dict[str, Any] = field(default_factory=dict)  # how it was made, for people to read

    def passes(self, texts: Sequence[str]) -> np.ndarray:
        """Which pages go on to the full model. No answer depends on the other pages."""
        return self.student(texts) >= self.cut

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint_of(self.files()[SETTINGS])

    def files(self) -> dict[str, bytes]:
        """What to save, in order: the settings come last, and vouch for the weights."""
        weights = safetensors.numpy.save(self.student.tensors())
        settings = {
            "kind": "edusieve prefilter",
            # A prefilter of format 1 keeps its fingerprint, by which outputs know it.
            "format": 1 if self.student.scales is None else FORMAT,
            **{name: getattr(self, name) for name in _SAVED},
            "keep": asdict(self.keep),
            "weights_sha256": hashlib.sha256(weights).hexdigest(),
        }
        return {WEIGHTS: weights, SETTINGS: json.dumps(settings, indent=2).encode() + b"\n"}

    @classmethod
    def load(cls, read: Callable[[str], bytes | None]) -> Self:
        """`read` gives the bytes of a file in the folder, or None if it is not there."""
        if (data := read(SETTINGS)) is None:
            raise EdusieveError(
                f"The prefilter folder has no {SETTINGS}. "
                "Pass a folder that `edusieve prefilter` wrote."
            )
        try:
            saved = json.loads(data)
            if saved["format"] > FORMAT:
                raise EdusieveError(
                    f"The prefilter has format {saved['format']}, and this edusieve reads "
                    f"{FORMAT}. Upgrade edusieve, or make the prefilter again."
                )
            weights = read(WEIGHTS) or b""
            if hashlib.sha256(weights).hexdigest() != saved["weights_sha256"]:
                raise ValueError(f"{WEIGHTS} is missing, or is not the one it was saved with")
            fields = {name: saved[name] for name in _SAVED}
            fields["keep"] = Keep(**saved["keep"])
            return cls(Student.from_tensors(**safetensors.numpy.load(weights)), **fields)
        except (ValueError, KeyError, TypeError) as error:
            raise EdusieveError(
                f"The prefilter is damaged ({type(error).__name__}: {error}). "
                "Copy its folder again, or make a new one with `edusieve prefilter`."
            ) from error
