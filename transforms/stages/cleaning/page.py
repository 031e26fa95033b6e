"""What the cleaning stages share: they look at one page at a time."""

import threading
from abc import abstractmethod
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

from edusieve.transforms.engine.batch import INTERNAL, Pages
from edusieve.transforms.engine.stage import Stage

T = TypeVar("T")


@dataclass(slots=True)
class Page:
    """Each field but `text` is a column, named without its prefix: `html` is `warc_html`."""

    text: str = ""
    url: str | None = None
    # From a WARC record: its HTML and Content-Type, or the reason why it has no HTML.
    html: bytes | None = None
    content_type: str | None = None
    fault: str | None = None
    opted_out: bool | None = None
    language: str | None = None
    language_score: float | None = None
    token_count: int | None = None
    measures: bytes | None = None


class PageStage(Stage):
    uses: tuple[str, ...] = ()  # the columns that its pages are given

    @abstractmethod
    def judge(self, page: Page) -> str | None:
        """The reason to drop a page, or None to keep it. It may change the page."""

    def __call__(self, pages: Pages) -> None:
        each = [Page(text) for text in pages.texts]
        for name in self.uses:
            for page, value in zip(each, pages.column(name), strict=True):
                setattr(page, _field(name), value)
        pages.drop([self.judge(page) for page in each])
        for name in (*self.columns, "text"):
            pages.set(name, [getattr(page, _field(name)) for page in each])


def _field(column: str) -> str:
    return column.removeprefix("warc_").removeprefix(INTERNAL)


def once_a_process(load: Callable[..., T]) -> Callable[..., T]:
    """Like `cache`, but a worker's other threads wait for the first to finish loading."""
    cached: Any = cache(load)
    lock = threading.Lock()

    def get(*arguments: Hashable) -> T:
        with lock:
            return cached(*arguments)

    return get
