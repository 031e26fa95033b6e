"""The files that one `--input` pattern reaches, on a disk or in a store."""

import glob
import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from edusieve.transforms.inputs import download, storage
from edusieve.transforms.inputs.formats import InputFile
from edusieve.transforms.inputs.formats.implied import PARTITION

_ESCAPED = r"\[([*?\[])\]"


class Found(NamedTuple):
    file: InputFile
    below: str  # Its path under the folder or glob given, and empty for a file named outright.
    identity: object  # Equal for two ways to one file.


def walk(pattern: str) -> list[Found]:
    if storage.is_local(pattern):
        found = list(_walk_local(absolute(pattern.removeprefix("file://"))))
    else:
        found = download.retried(pattern, lambda: list(_walk_store(pattern)))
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


def _relative(path: str, root: str) -> str:
    """The path from `root`. An input in `key=value` folders keeps those: they are columns."""
    if path == root:
        root = root.rpartition("/")[0]
    while PARTITION.fullmatch(root.rpartition("/")[2]):
        root = root.rpartition("/")[0]
    return path[len(root) :].lstrip("/")


def _walk_store(pattern: str) -> Iterator[Found]:
    fs, path = storage.filesystem(pattern)
    fs.invalidate_cache()
    if glob.has_magic(path):
        root = fixed_part(path)
        matches = fs.glob(path, detail=True)
    else:
        root = path.rstrip("/")
        matches = {path: fs.info(path)}
    for match, info in list(matches.items()):
        if info["type"] == "directory":
            matches |= fs.find(match, detail=True)
    for match, info in matches.items():
        if info["type"] != "directory" and not match.endswith("/"):
            url = _url_of(match, pattern, root)
            if info["size"] is None:
                raise ValueError("its server does not tell its size, so download it first")
            file = InputFile(url, info["size"], storage.stamp(info), _relative(match, root))
            yield Found(file, match[len(root) :].lstrip("/"), fs.unstrip_protocol(match))


def _url_of(match: str, pattern: str, root: str) -> str:
    """A match spelled as the pattern is, which keeps its host and any chained file systems."""
    if root and root in pattern:
        before, _, after = pattern.partition(root)
    else:
        before = pattern.partition("://")[0] + "://"
        after = pattern
    _, chained, rest = after.partition("::")
    return before + match + chained + rest


def _walk_local(pattern: str) -> Iterator[Found]:
    literal = os.path.lexists(pattern) or not glob.has_magic(pattern)
    root = pattern if literal else fixed_part(pattern)
    for match in [pattern] if literal else glob.glob(pattern, recursive=True):
        for path in _files_under(match):
            status = os.stat(path)
            # A link keeps its own name: the Hugging Face cache points them at nameless blobs.
            url = os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
            stamp = storage.local_stamp(status)
            file = InputFile(url, status.st_size, stamp, _relative(path, root))
            identity = (status.st_dev, status.st_ino or url)
            yield Found(file, path[len(root) :].lstrip("/"), identity)


def _files_under(path: str, parents: tuple[str, ...] = ()) -> Iterator[str]:
    """Follows links to folders, which fsspec does not, but never in a circle."""
    if not os.path.isdir(path):
        if not parents or os.path.exists(path) or not os.path.basename(path).startswith("."):
            yield path
    elif (real := os.path.realpath(path)) not in parents:
        for name in os.listdir(path):
            if not path.endswith(f"/{storage.SCRATCH}"):  # Files come and go there.
                yield from _files_under(os.path.join(path, name), (*parents, real))
