"""What a path or a glob names: the files of an `--input`, an `--exclude` or a `--forget`."""

import glob
import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from edusieve.transforms.inputs import retries, storage
from edusieve.transforms.inputs.formats import InputFile
from edusieve.transforms.inputs.formats.implied import PARTITION
from edusieve.transforms.inputs.storage import canonical, is_local

_ESCAPED = r"\[([*?\[])\]"


class Found(NamedTuple):
    file: InputFile
    below: str  # Its path under the folder or glob given, and empty for a file named outright.
    identity: object  # Equal for two ways to one file.


def walk(pattern: str) -> list[Found]:
    """The files that one `--input` reaches, on a disk or in a store."""
    if is_local(pattern):
        found = list(_walk_local(absolute(pattern.removeprefix("file://"))))
    else:
        found = retries.retried(pattern, lambda: list(_walk_store(pattern)))
    return sorted(found, key=lambda one: one.file.url)


def absolute(pattern: str) -> str:
    if "://" in pattern:
        return pattern
    pattern = os.path.expanduser(pattern)
    if os.path.lexists(pattern) or not glob.has_magic(pattern):
        return os.path.abspath(pattern)
    # Brackets in the working folder's name are no part of the glob.
    return os.path.normpath(os.path.join(glob.escape(os.getcwd()), pattern))


def fixed_part(pattern: str) -> str:
    """The folder above a glob's first wildcard."""
    literal = re.match(rf"({_ESCAPED}|[^*?\[])*", pattern)
    assert literal
    return re.sub(_ESCAPED, r"\1", literal[0]).rpartition("/")[0]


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


def _relative(path: str, top: str) -> str:
    """The path from `top`. An input in `key=value` folders keeps those: they are columns."""
    if path == top:
        top = top.rpartition("/")[0]
    while PARTITION.fullmatch(top.rpartition("/")[2]):
        top = top.rpartition("/")[0]
    return path[len(top) :].lstrip("/")


def _walk_store(pattern: str) -> Iterator[Found]:
    fs, path = storage.filesystem(pattern)
    fs.invalidate_cache()
    if glob.has_magic(path):
        top, matches = fixed_part(path), fs.glob(path, detail=True)
    else:
        top, matches = path.rstrip("/"), {path: fs.info(path)}
    for match, info in list(matches.items()):
        if info["type"] == "directory":
            matches |= fs.find(match, detail=True)
    for match, info in matches.items():
        if info["type"] != "directory" and not match.endswith("/"):
            url = _url_of(match, pattern, top)
            if info["size"] is None:
                raise ValueError("its server does not tell its size, so download it first")
            file = InputFile(url, info["size"], storage.stamp(info), _relative(match, top))
            yield Found(file, match[len(top) :].lstrip("/"), fs.unstrip_protocol(match))


def _url_of(match: str, pattern: str, top: str) -> str:
    """A match spelled as the pattern is, which keeps its host and any chained file systems."""
    if top and top in pattern:
        before, _, after = pattern.partition(top)
    else:
        before, after = pattern.partition("://")[0] + "://", pattern
    _, chained, rest = after.partition("::")
    return before + match + chained + rest


def _walk_local(pattern: str) -> Iterator[Found]:
    literal = os.path.lexists(pattern) or not glob.has_magic(pattern)
    top = pattern if literal else fixed_part(pattern)
    for match in [pattern] if literal else glob.glob(pattern, recursive=True):
        for path in _files_under(match):
            status = os.stat(path)
            # A link keeps its own name: the Hugging Face cache points them at nameless blobs.
            url = os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
            file = InputFile(url, status.st_size, storage.local_stamp(status), _relative(path, top))
            identity = (status.st_dev, status.st_ino or url)
            yield Found(file, path[len(top) :].lstrip("/"), identity)


def _files_under(path: str, parents: tuple[str, ...] = ()) -> Iterator[str]:
    """Follows links to folders, which fsspec does not, but never in a circle."""
    if not os.path.isdir(path):
        if not parents or os.path.exists(path) or not os.path.basename(path).startswith("."):
            yield path
    elif (real := os.path.realpath(path)) not in parents:
        for name in os.listdir(path):
            if not path.endswith(f"/{storage.SCRATCH}"):  # Files come and go there.
                yield from _files_under(os.path.join(path, name), (*parents, real))
