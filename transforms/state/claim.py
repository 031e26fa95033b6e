"""Take a folder for `--output`: it must be empty or our own, and have no other run in it."""

import fcntl
import os
import shutil
import uuid
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

import filelock

from edusieve.models.errors import EdusieveError
from edusieve.models.urls import filesystem, is_local
from edusieve.transforms.inputs.storage import CLAIM, SCRATCH, Folder, canonical, explained
from edusieve.transforms.state.ledger import LEDGER
from edusieve.transforms.state.output import MANIFEST, Output, Record, lasting_id

_NOBODYS = ("", "_state", "lost+found")


def claim(folder: Folder, *markers: str) -> bool:
    """Whether `folder` holds one of our `markers`. If it does not, it must be empty."""
    if is_local(folder.url) and os.path.isfile(folder.url):
        raise EdusieveError(f"{folder.url} is a file. Give --output a folder.")
    with reaching(folder.url):
        fs, root = filesystem(folder.url)
        # Listed first: a run that starts meanwhile writes its marker before anything else.
        paths = fs.ls(root, detail=False) if fs.exists(root) else []
        if any(fs.exists(f"{root}/{marker}") for marker in markers):
            return True
    names = [path[len(root) :].strip("/") for path in paths]
    if foreign := [name for name in names if name not in _NOBODYS and name[0] != "."]:
        raise EdusieveError(
            f"{folder.url} holds files that this command did not write, such as {min(foreign)}. "
            "Give --output a new or empty folder."
        )
    return False


class Opened:
    """An output as a launcher finds it. The launcher checks all that it can, and then claims it."""

    def __init__(self, url: str, command: str) -> None:
        self.output = Output(canonical(url), uuid.uuid4().hex[:12])
        self.record = self.output.record() if claim(self.output, CLAIM) else None  # its last run's
        if self.record and (maker := self.record["command"]) != command:
            raise EdusieveError(f"{self.output.url} is an output of `{maker}`. Use a new --output.")
        self._command = command
        self._found = self._state()

    def refuse_strangers(self, names: Collection[str]) -> None:
        if names:
            raise EdusieveError(
                f"edusieve did not write {self.output / min(names)}, and readers would take it for "
                "a shard. Move it away, or use a new --output."
            )

    @contextmanager
    def claimed(self, record: Record) -> Iterator[None]:
        """Meanwhile the output is this run's, unless another has changed it since it was opened."""
        with locked(self.output):
            if self.output.record() != self.record or self._state() != self._found:
                raise EdusieveError(
                    f"Another run has just written to {self.output.url}. "
                    "Wait for it, then run this again."
                )
            output_id = lasting_id(self.record) if self.record else self.output.run
            self.output.claim({"command": self._command, "output_id": output_id, **record})
            yield

    def _state(self) -> list[int]:
        """Changes when a run settles its files, and when it ends."""
        return [hash(self.output.read(name)) for name in (LEDGER, MANIFEST)]


def reaching(url: str, option: str = "--output") -> AbstractContextManager[None]:
    """Makes a store's failure a clear refusal."""
    return explained(f"Cannot use {url}", f"Check {option} and your access.")


@contextmanager
def locked(folder: Folder, file: str = "") -> Iterator[None]:
    """On a local disk, keeps a second run out of `folder`, or off one `file` in it.

    A killed run's lock goes with it.
    """
    if not is_local(folder.url):
        yield
        return
    path = folder / (f"_state/{file}.lock" if file else "_state/lock")
    with reaching(folder.url):
        os.makedirs(folder / "_state", exist_ok=True)
        try:
            lock = filelock.FileLock(path).acquire(timeout=0.1)  # `status` holds it for an instant.
        except filelock.Timeout:
            raise EdusieveError(
                f"Another run is writing to {(folder / file).rstrip('/')}. "
                "Wait for it, or use another --output."
            ) from None
    with lock:
        if not file:
            shutil.rmtree(folder / SCRATCH, ignore_errors=True)
        yield


def is_locked(folder: Folder) -> bool:
    """Whether a launcher holds a local folder. Nothing is written to find out."""
    with suppress(FileNotFoundError), open(folder / "_state/lock", "rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def tidy(folder: Folder) -> None:
    """Remove the empty folders that writing leaves."""
    if is_local(folder.url):
        with suppress(OSError):
            os.removedirs(folder / SCRATCH)
