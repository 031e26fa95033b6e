"""Local paths and fsspec URLs: files appear whole or not at all, and listings are fresh."""

import errno
import hashlib
import json
import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from edusieve.models.errors import EdusieveError, first_line
from edusieve.models.urls import COMMIT_ON_UPLOAD, filesystem, is_local
from edusieve.transforms.inputs.download import RefusedError, retried

# Where the stores tell a file's version, the surest first.
_VERSION_KEYS = "generation etag ETag blob_id LastModified Last-Modified mtime created".split()
_SECRET_IN_URL = re.compile(
    r"://[^/:]*:(?!\d+/)[^@]*@"  # A password. AWS's hold slashes, which URL parsers stop at.
    r"|https?://([^/]*@|.*\?)"
    r"|\?.*(sig|signature|token|key|secret|credential)=",
    re.IGNORECASE,
)
CLAIM = "_state/run.json"  # It marks a folder as an output.
SCRATCH = "_state/tmp"


def refuse_credentials(url: str) -> None:
    """URLs go into the manifest, the logs and the job graph, so they may hold no secret."""
    for part in url.split("::") if not is_local(url) else []:
        if _SECRET_IN_URL.search(part):
            raise EdusieveError(
                f"A {part.partition('://')[0]}:// URL holds a password or a token. Take it out, "
                "and give credentials through the environment or fsspec's configuration."
            )


def canonical(url: str) -> str:
    """One spelling for a place: an absolute path without links, or a URL."""
    refuse_credentials(url)
    if is_local(url):
        return os.path.realpath(os.path.expanduser(url.removeprefix("file://")))
    return url.rstrip("/")


def info(url: str) -> dict[str, Any]:
    fs, path = filesystem(url)
    return retried(url, lambda: fs.info(path))


def size_and_stamp(url: str) -> tuple[int, str]:
    if is_local(url):
        status = os.stat(url)
        return status.st_size, local_stamp(status)
    found = info(url)
    return found["size"], stamp(found)


def stamp(info: dict[str, Any]) -> str:
    """Changes whenever the file does. A store that tells no version gives a new one each time."""
    return digest(info["size"], version(info) or uuid.uuid4().hex)


def version(info: dict[str, Any]) -> str | None:
    if isinstance(created := info.get("created"), datetime):  # A listing in memory gives a number.
        info = info | {"created": created.timestamp()}
    # Some S3 servers quote a tag in one kind of reply and not in another.
    return next((str(info[key]).strip('"') for key in _VERSION_KEYS if info.get(key)), None)


def local_stamp(status: os.stat_result) -> str:
    return digest(status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def digest(*values: object) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:20]


def checksum(url: str) -> str:
    """The SHA-256 of a file's bytes."""
    fs, path = filesystem(url)
    with fs.open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def explained(failure: str, advice: str, kind: type[Exception] = EdusieveError) -> Iterator[None]:
    """Each store, codec and parser has its own exceptions, which become "failure: cause. advice".

    Our own errors pass unchanged, as do an outage and a lack of memory or disk.
    """
    try:
        yield
    except (EdusieveError, RefusedError, MemoryError):
        raise
    except Exception as error:
        if getattr(error, "errno", None) == errno.ENOSPC:
            raise
        raise kind(f"{failure}: {first_line(error)}. {advice}".rstrip()) from error


def _naming(url: str) -> AbstractContextManager[None]:
    """A disk's errors name their file already, and a store's may not."""
    return nullcontext() if is_local(url) else explained(f"Cannot use {url}", "", OSError)


@dataclass(frozen=True)
class Folder:
    """A folder that we write to. Names are relative to it."""

    url: str

    def __truediv__(self, name: str) -> str:
        return f"{self.url}/{name}"

    def read(self, name: str, most: int | None = None) -> bytes | None:
        with _naming(self / name), suppress(FileNotFoundError):
            fs, path = filesystem(self / name)
            return bytes(fs.cat_file(path, end=most))
        return None

    def read_json(self, name: str) -> Any:
        data = self.read(name)
        try:
            return None if data is None else json.loads(data)
        except ValueError as error:
            raise EdusieveError(
                f"{self / name} is damaged ({error}). Restore it, or use a new --output."
            ) from error

    def sizes(self, name: str = "") -> dict[str, int]:
        """The size of every file below `name`."""
        return {path: info["size"] for path, info in self._find(name).items()}

    def versions(self, name: str) -> dict[str, str]:
        """For every file below `name`, a value that changes when it is written again."""
        found = self._find(name).items()
        return {
            path: digest(path, stamp(one), str(one.get("mtime")), one.get("ino"))
            for path, one in found
        }

    def _find(self, name: str) -> dict[str, Any]:
        with _naming(self.url):
            fs, root = filesystem(self.url)
            found = fs.find(f"{root}/{name}".rstrip("/"), detail=True)
        return {
            path[len(root) + 1 :]: info
            for path, info in found.items()
            if info["type"] != "directory" and not path.endswith("/")
        }

    def write(self, name: str, data: bytes) -> None:
        with self.scratch() as folder:
            (folder / "file").write_bytes(data)
            self.commit(folder / "file", name)

    def write_json(self, name: str, value: object, indent: int | None = None) -> None:
        self.write(name, json.dumps(value, indent=indent, allow_nan=False).encode() + b"\n")

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A local folder in which to finish files before `commit`."""
        parent = self / SCRATCH if is_local(self.url) else None
        if parent:  # On the same disk, so that the rename is atomic.
            os.makedirs(parent, exist_ok=True)
        folder = tempfile.mkdtemp(dir=parent)
        try:
            yield Path(folder)
        finally:
            # It is mostly empty by now. Ctrl-C inside `rmtree` can come out as another error.
            try:
                os.rmdir(folder)
            except OSError:
                shutil.rmtree(folder, ignore_errors=True)

    def commit(self, finished: Path, name: str) -> None:
        with _naming(self / name):
            fs, path = filesystem(self / name)
            if self.url.partition("://")[0] in COMMIT_ON_UPLOAD:
                fs.put_file(str(finished), path)
                return
            fs.makedirs(os.path.dirname(path), exist_ok=True)
            if is_local(self.url):
                with finished.open("rb+") as file:
                    os.fsync(file.fileno())
                os.replace(finished, path)
            else:
                _, partial = filesystem(self / f"{SCRATCH}/{uuid.uuid4().hex}")
                fs.makedirs(os.path.dirname(partial), exist_ok=True)
                fs.put_file(str(finished), partial)
                fs.mv(partial, path)

    def remove(self, name: str) -> None:
        fs, path = filesystem(self / name)
        with _naming(self / name), suppress(FileNotFoundError):
            fs.rm_file(path)

    def prune(self, name: str) -> None:
        """Remove the empty folders in `name`. No other worker may be writing there."""
        for folder in Path(self / name).glob("*/") if is_local(self.url) else ():
            with suppress(OSError):
                folder.rmdir()
