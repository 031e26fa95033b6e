"""What `--exclude` and `--forget` name."""

import glob
import os
from collections.abc import Collection, Iterable, Sequence
from fnmatch import fnmatchcase

from edusieve.models.urls import is_local
from edusieve.transforms.inputs.finding.walking import fixed_part
from edusieve.transforms.inputs.storage import canonical


def root(pattern: str) -> str:
    """The folder in which an `--input` finds its files."""
    if is_local(pattern) and os.path.lexists(pattern):
        return canonical(pattern if os.path.isdir(pattern) else os.path.dirname(pattern))
    return canonical(fixed_part(pattern) if glob.has_magic(pattern) else pattern)


def resolve(pattern: str, roots: Sequence[str], known: Collection[str] = ()) -> str:
    """A glob that means the same from any folder: a whole URL's, or `*/` and one below the input.

    `known` are the URLs of files that may since have gone.
    """
    pattern = pattern.rstrip("/") or "/"
    if not is_local(pattern):
        return glob.escape(pattern) if _holds(pattern, known) else pattern
    pattern = os.path.expanduser(pattern.removeprefix("file://"))
    if (place := _place(pattern, roots, known)) is not None:
        return glob.escape(place)
    fixed = fixed_part(pattern) if glob.has_magic(pattern) else ""
    if fixed and (place := _place(fixed, roots, known)) is not None:
        return glob.escape(place) + pattern[len(fixed) :]
    return pattern if pattern.startswith(("/", "*/")) else f"*/{pattern}"


def matches(url: str, below: str, resolved: Iterable[str]) -> bool:
    """Whether a glob names the file, or a folder of it. `below` is its path under the input."""
    for pattern in resolved:
        path = f"/{below}" if pattern.startswith("*/") else url
        if fnmatchcase(path, pattern) or fnmatchcase(path, f"{pattern}/*"):
            return True
    return False


def _place(path: str, roots: Sequence[str], known: Collection[str]) -> str | None:
    """The file or folder that a path means, or None to match it as a name below the input."""
    folder, name = os.path.split(os.path.abspath(path))
    # A link to a file is listed under its own name.
    place = canonical(path) if os.path.isdir(path) else os.path.join(canonical(folder), name)
    if not (os.path.lexists(path) or _holds(place, known)):
        return None
    inside = any(_holds(one, [place, os.path.abspath(path)]) for one in roots)
    above = any(one.startswith(f"{place}/") for one in roots)
    meant = (inside or _holds(place, known)) and not above
    return place if meant or os.path.isabs(path) else None


def _holds(place: str, urls: Iterable[str]) -> bool:
    return any(url == place or url.startswith(f"{place}/") for url in urls)
