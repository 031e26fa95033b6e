"""What every kind of classifier offers."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from string import Formatter
from typing import Any, ClassVar, Protocol, Self

import numpy as np
import pyarrow as pa

from edusieve.models.classifiers.source import ModelRef
from edusieve.models.errors import EdusieveError
from edusieve.models.inference.compute import Compute, Observer, Setup
from edusieve.models.keep import int_score

# A text, or for templates, a `text` with other columns.
Page = str | Mapping[str, Any]

TEXT_ALONE = "{text}"
TOP_LABELS = 5
FEWEST_TOKENS = 8


@dataclass(frozen=True)
class Request:
    """A model's name and settings as the user gave them. None leaves one at the model's default."""

    name: str
    max_tokens: int | None = None
    windows: str | None = None
    template: str | None = None
    probs: str | None = None

    def __post_init__(self) -> None:
        tokens = self.max_tokens
        if tokens is not None and (type(tokens) is not int or tokens < FEWEST_TOKENS):
            raise EdusieveError(
                f"max_tokens must be a whole number of {FEWEST_TOKENS} or more, not {tokens!r}."
            )
        if self.windows not in (None, "start", "ends", "finepdfs"):
            raise EdusieveError(f"windows must be start, ends or finepdfs, not {self.windows!r}.")
        if self.probs not in (None, "all", "top"):
            raise EdusieveError(f"probs must be all or top, not {self.probs!r}.")
        if self.template is not None and not _is_template(self.template):
            raise EdusieveError(
                "A template must hold {text}, and may name other columns, as in "
                '"{url}\\n\\n{text}". '
                f"Write a brace of its own twice. It cannot be {self.template!r}."
            )


def _is_template(template: str) -> bool:
    """Only plain names: Python's own syntax would also reach a value's attributes."""
    try:
        fields = [field for _, *field in Formatter().parse(template) if field[0] is not None]
    except (TypeError, ValueError):
        return False
    plain = all(str(name).isidentifier() and not any(rest) for name, *rest in fields)
    return plain and any(name == "text" for name, *_ in fields)


class Running(Protocol):
    """A loaded model. One serves any number of threads."""

    setup: Setup

    def stream(self, texts: Iterable[str], observe: Observer | None = None) -> Iterator[np.ndarray]:
        """The scores of `texts` in order, a group at a time, reading only a little ahead."""


@dataclass(frozen=True)
class Classifier(ABC):
    """A model as pinned at launch. It is small, and travels to the workers that load it."""

    ref: ModelRef
    labels: tuple[str, ...] = ()  # empty for a model with one output
    token_cut: int | None = None  # where pages are really cut
    max_tokens: int | None = None  # set only where it is below the model's own limit
    windows: str | None = None  # None for a page's start alone
    template: str = TEXT_ALONE
    probs: str = "all"  # or "top", to keep only those of the likeliest labels
    sieve: dict[str, Any] | None = field(default=None, compare=False)  # a filter's prompt and audit

    # Whether it scores on one core while holding Python's lock, so that only processes scale it.
    holds_lock: ClassVar[bool] = False

    @property
    def fingerprint(self) -> str:
        """Equal for classifiers that give the same scores."""
        described = f"{self.ref.fingerprint} {self.max_tokens} {self.windows}"
        if (self.template, self.probs) != (TEXT_ALONE, "all"):
            described += f" {self.probs} {self.template}"
        elif self.max_tokens is None and self.windows is None:
            return self.ref.fingerprint
        return hashlib.sha256(described.encode()).hexdigest()[:32]

    @classmethod
    @abstractmethod
    def load_together(
        cls, classifiers: Sequence[Self], compute: Compute
    ) -> list[tuple[Running, list[Self]]]:
        """Each pass over the texts, with the classifiers whose outputs it gives side by side."""

    def load(self, compute: Compute) -> Running:
        return self.load_together([self], compute)[0][0]

    @property
    def reads(self) -> list[str]:
        """The columns that its template needs beside the text."""
        names = (name for _, name, _, _ in Formatter().parse(self.template))
        return sorted({name for name in names if name and name != "text"})

    def fill(self, page: Page) -> str:
        """What the model is given."""
        return self.template.format_map({"text": page} if isinstance(page, str) else page)

    def condense(self, outputs: np.ndarray) -> np.ndarray:
        """The scores to keep. For `top`: the highest probabilities, and then their indices."""
        if self.probs == "all":
            return outputs
        best = np.argsort(-outputs, axis=1, kind="stable")[:, :TOP_LABELS]
        return np.hstack([np.take_along_axis(outputs, best, axis=1), best], dtype=np.float32)

    def blank(self, pages: int) -> np.ndarray:
        """Room for the scores of some pages. NaN stands for a page that has none."""
        width = len(self.labels) if self.probs == "all" else 2 * min(len(self.labels), TOP_LABELS)
        return np.full((pages, width) if width else pages, np.nan, np.float32)

    def columns(self, scores: np.ndarray, name: str | None = None) -> dict[str, pa.Array]:
        if not self.labels:
            columns = _score_columns(scores)
        elif self.probs == "all":
            columns = _label_columns(scores, self.labels)
        else:
            columns = _top_columns(scores, self.labels)
        prefix = f"{name}_" if name else ""
        return {prefix + column: values for column, values in columns.items()}


def as_text(value: object) -> str | None:
    """A column's value as a template gets it, or None if it is missing."""
    if isinstance(value, pa.Scalar):
        value = value.as_py()
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, str):
        # JSON can carry half a surrogate pair, which no tokenizer takes.
        return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    # NumPy, pandas and decimals each have missing values of their own types.
    return None if str(value) in ("None", "nan", "NaN", "<NA>", "NaT") else str(value)


def _score_columns(scores: np.ndarray) -> dict[str, pa.Array]:
    missing = np.isnan(scores)
    return {
        "score": pa.array(scores.astype(np.float64), mask=missing),
        "int_score": pa.array(int_score(np.nan_to_num(scores)), mask=missing),
    }


def _label_columns(probs: np.ndarray, labels: tuple[str, ...]) -> dict[str, pa.Array]:
    missing = np.isnan(probs).any(axis=1)
    best = pa.array(probs.argmax(axis=1), mask=missing)
    fields = [pa.array(column.astype(np.float64), mask=missing) for column in probs.T]
    return {
        "label": pa.array(labels, pa.string()).take(best),
        "probs": pa.StructArray.from_arrays(fields, labels, mask=pa.array(missing)),
    }


def _top_columns(scores: np.ndarray, labels: tuple[str, ...]) -> dict[str, pa.Array]:
    probs, indices = np.hsplit(scores, 2)
    indices = np.nan_to_num(indices).astype(np.int32)
    names = pa.array(labels, pa.string())
    missing = np.isnan(probs[:, 0])
    possible = probs > 0
    fields = [names.take(indices[possible]), pa.array(probs[possible], pa.float64())]
    entries = pa.StructArray.from_arrays(fields, ["label", "prob"])
    offsets = np.append(0, possible.sum(axis=1).cumsum()).astype(np.int32)
    return {
        "label": names.take(pa.array(indices[:, 0], mask=missing)),
        "top": pa.ListArray.from_arrays(offsets, entries, mask=pa.array(missing)),
    }
