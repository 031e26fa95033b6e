"""`ScorePages`: a classifier as a step of your own Beam pipeline."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

import apache_beam as beam

from edusieve.models.classifiers.api import Classifier
from edusieve.models.classifiers.source import PUBLISHED
from edusieve.models.errors import EdusieveError


class ScorePages(beam.PTransform):
    """Adds a classifier's columns to each dict. They are None where the text is null or blank."""

    def __init__(
        self,
        model: str | os.PathLike[str] = PUBLISHED,
        *,
        name: str | None = None,
        text_column: str = "text",
        batch_size: int = 256,
        **settings: Any,
    ) -> None:
        """`settings` are the other arguments of `Classifier`, such as `device`."""
        super().__init__(f"ScorePages({name})" if name else None)
        if type(batch_size) is not int or batch_size < 1:
            raise EdusieveError(f"batch_size must be 1 or more, not {batch_size!r}.")
        self._classify = Classifier(model, name=name, **settings)
        self._text_column, self._batch_size = text_column, batch_size

    def expand(self, pages: beam.PCollection) -> beam.PCollection:
        batches = pages | beam.BatchElements(self._batch_size, self._batch_size)
        return batches | beam.FlatMap(_score, self._classify, self._text_column)


def _score(
    pages: list[Mapping[str, Any]], classify: Classifier, text_column: str
) -> Iterator[dict[str, Any]]:
    for page in pages:
        if text_column not in page:
            raise EdusieveError(f"A page has no {text_column}. Pick a text_column from {[*page]}.")
    others = {name: [page.get(name) for page in pages] for name in classify.reads}
    columns = classify((page[text_column] for page in pages), **others)
    for row, page in enumerate(pages):
        yield {**page, **{name: values[row] for name, values in columns.items()}}
