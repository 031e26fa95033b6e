"""A stage travels as its settings, and each worker process loads anything large for itself."""

import threading
from collections.abc import Callable, Hashable
from functools import cache
from typing import Any, TypeVar

T = TypeVar("T")


def once_a_process(load: Callable[..., T]) -> Callable[..., T]:
    """Like `cache`, but a worker's other threads wait for the first to finish loading."""
    cached: Any = cache(load)
    lock = threading.Lock()

    def get(*arguments: Hashable) -> T:
        with lock:
            return cached(*arguments)

    return get
