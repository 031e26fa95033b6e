"""A stage does one thing to pages. The engine saves, counts and reports what it did."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from types import MappingProxyType
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from edusieve.transforms.engine.batch import Batch, Pages
from edusieve.transforms.engine.tasks import Task
from edusieve.transforms.state.chunks import Speed, Work
from edusieve.transforms.state.entries import Entry

T = TypeVar("T")


@dataclass
class Chunk:
    """The rows of a task that are saved together."""

    task: Task
    start: int
    stop: int  # The file may end before this, if its length is not known.
    work: Work = field(default_factory=Work)
    speed: Speed = field(default_factory=dict)  # of the models that scored it, in whichever run
    with_score: int = 0
    # A slow stage tells the progress display how many of the chunk's rows it has done.
    reached: Callable[[int], None] = lambda rows: None


class Stage(ABC):
    """It is pickled and sent to the workers, so it holds settings and loads anything large there.

    It may be given a page twice, and must then do the same.
    """

    # Why it may drop a page. A mapping also has the words with which the report explains each.
    reasons: Collection[str] = ()
    # The name and the Arrow type of each column that it adds.
    columns: Mapping[str, pa.DataType] = MappingProxyType({})
    reads_text = True
    changes_text = False

    @abstractmethod
    def __call__(self, pages: Pages) -> None:
        """Drop some of the pages, fill the stage's columns, or replace the text."""

    def reads(self, column: str) -> bool:
        """Whether it needs an input column. Those that no stage needs are not read."""
        return False

    def arrange(self, fields: dict[str, pa.Field]) -> dict[str, pa.Field]:
        """The shards' columns so far, which it may reorder or thin."""
        return fields

    def fingerprint(self, entry: Entry) -> str:
        """What it made of a file's pages is used again while this stays the same."""
        return repr(self)

    def stream(self, batches: Iterator[Batch], chunk: Chunk) -> Iterator[Batch]:
        """All batches of a chunk, in order. Only a stage that works across them replaces this."""
        for batch in batches:
            batch.put_nulls(self.columns)
            if pages := Pages(batch, self.columns):
                self(pages)
            yield batch


class StoringStage(Stage):
    """A stage that saves its results in a format of its own, in `stream`."""

    def __call__(self, pages: Pages) -> None:
        raise TypeError(f"{type(self).__name__} works on whole chunks.")

    @abstractmethod
    def load(self, chunk: Chunk, source: int, kept: np.ndarray) -> dict[str, pa.Array] | None:
        """Its columns for a chunk, if it has saved its results for all pages that it `kept`.

        `source` is 0 for the run's own output, and otherwise counts the lenders.
        """


def reasons_of(stages: Iterable[Stage]) -> dict[str, str]:
    """What each reason to drop a page means, in the order in which they apply."""
    reasons: dict[str, str] = {}
    for own in (stage.reasons for stage in stages):
        reasons |= own if isinstance(own, Mapping) else {one: one for one in own}
    return reasons


def once_a_process(load: Callable[..., T]) -> Callable[..., T]:
    """Like `cache`, but a worker's other threads wait for the first to finish loading."""
    cached: Any = cache(load)
    lock = threading.Lock()

    def get(*arguments: Hashable) -> T:
        with lock:
            return cached(*arguments)

    return get
