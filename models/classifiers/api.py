"""`edusieve.Classifier`: any model that `curate` takes, as a function of texts."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from edusieve.models.classifiers import loading
from edusieve.models.classifiers.interface import as_text
from edusieve.models.classifiers.source import PUBLISHED
from edusieve.models.errors import EdusieveError
from edusieve.models.inference.compute import Compute


class Classifier:
    """The model is pinned now, and loaded once in each process that calls it."""

    def __init__(
        self,
        model: str | os.PathLike[str] = PUBLISHED,
        *,
        name: str | None = None,
        device: str = "auto",
        precision: str = "auto",
        max_tokens: int | None = None,
        windows: str | None = None,
        template: str | None = None,
        probs: str | None = None,
    ) -> None:
        if not isinstance(model, str | os.PathLike) or not model:
            raise EdusieveError(f"The model must be a hub name, a path or a URL, not {model!r}.")
        if name is not None and not (isinstance(name, str) and name.isidentifier()):
            raise EdusieveError(f"The name must be a word such as edu or tox_2, not {name!r}.")
        self._compute = Compute(str(device), precision)
        self._classifier = loading.pin(
            os.fspath(model), max_tokens=max_tokens, windows=windows, template=template, probs=probs
        )
        self._name = name

    @property
    def reads(self) -> list[str]:
        """The columns that a call needs beside the texts, for the model's template."""
        return self._classifier.reads

    def __call__(
        self, texts: Iterable[str | None], **others: Iterable[Any]
    ) -> dict[str, list[Any]]:
        """A list for each column, with None where the text is null or blank."""
        # Looping over these would score letters, or the names of columns.
        if isinstance(texts, str | Mapping) or hasattr(texts, "columns"):
            raise EdusieveError(
                f"A classifier takes a list of texts, not a {type(texts).__name__}. "
                'Pass [text], or the column that holds them: in `map`, input_columns="text".'
            )
        pages: list[dict[str, Any]] = [{"text": _page(text)} for text in texts]
        rows = [row for row, page in enumerate(pages) if page["text"].strip()]
        if sorted(others) != self.reads:
            given = ", ".join(["texts", *(f"{name}=..." for name in self.reads)])
            template = self._classifier.template
            raise EdusieveError(f"The model's template is {template!r}, so call it with ({given}).")
        for name, column in others.items():
            values = [] if isinstance(column, str) else [*map(as_text, column)]
            if len(values) != len(pages) or any(values[row] is None for row in rows):
                raise EdusieveError(f"The model's template needs a {name} for each text.")
            for row in rows:
                pages[row][name] = values[row]
        scores = self._classifier.blank(len(pages))
        if rows:
            compute = replace(self._compute, pages=len(rows))
            groups = loading.score((self._classifier,), compute, (pages[r] for r in rows))
            scores[rows] = np.concatenate([arrays[0] for arrays in groups])
        columns = self._classifier.columns(scores, self._name)
        return {name: column.to_pylist() for name, column in columns.items()}


def _page(text: object) -> str:
    if not isinstance(text, str) and as_text(text) is not None:
        raise EdusieveError(f"A text must be a str or None, not {type(text).__name__}.")
    return as_text(text) or ""
