"""Options whose values last: every later run on an output, and every cut of it, has them too."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeVar

from edusieve.models.errors import EdusieveError
from edusieve.models.urls import is_local
from edusieve.transforms.engine.recipe import flag

if TYPE_CHECKING:
    from edusieve.transforms.state.output import Record

T = TypeVar("T")
NONE = "none"  # Among the values, it stops the inheriting.


def with_inherited(
    name: str, given: Sequence[str], earlier: Sequence[Record], load: Callable[[list[str]], T]
) -> tuple[T | None, Record]:
    """Load the given files together with those that the `earlier` outputs record under `name`.

    Also gives what this output must record, which is nothing if it has never had any.
    """
    option = flag(name)
    own = [absolute(one) for one in given if one != NONE]
    if not given and any(one["settings"].get(name) and name not in one for one in earlier):
        raise EdusieveError(f"An earlier run had {option}. Pass it again, or {option} {NONE}.")
    recorded = [value for one in earlier for value in one.get(name, []) if NONE not in given]
    values = list(dict.fromkeys([*recorded, *own]))
    try:
        loaded = load(values) if values else None
    except EdusieveError as error:
        if not (inherited := [value for value in values if value not in own]):
            raise
        if own:
            load(own)  # If the fault is in these, the inherited ones need no mention.
        raise EdusieveError(
            f"{error} An earlier run was given {option} {' '.join(inherited)}, which still "
            f"applies. To start afresh, pass {option} {NONE} and the files that should stay."
        ) from error
    return loaded, {name: values} if values or any(name in one for one in earlier) else {}


def absolute(path: str) -> str:
    """Links are not followed, so that a list may be renewed by pointing one elsewhere."""
    if not is_local(path):
        return path
    return os.path.abspath(os.path.expanduser(path.removeprefix("file://")))
