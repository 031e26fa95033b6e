"""A user's function or `Stage` as bytes, which travel inside the job and are loaded again."""

import hashlib
import re
import sys
import traceback
import uuid
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from types import ModuleType
from typing import Any, Self

import cloudpickle

from edusieve.models.errors import EdusieveError, first_line
from edusieve.transforms.engine.stage import Stage
from edusieve.transforms.stages import code_digest


@dataclass(frozen=True)
class Code:
    name: str
    data: bytes = field(repr=False)  # a file's source, or a pickle
    path: str | None = None  # of that file
    digest: bytes = b""  # of a pickled object
    # A process that has several runs, such as a notebook's, loads the code afresh for each.
    run: str = field(default_factory=lambda: uuid.uuid4().hex)

    @classmethod
    def of_file(cls, given: str) -> Self:
        file, _, name = given.rpartition(":")
        if not (file and name.isidentifier()):
            raise EdusieveError(
                f"--stage takes FILE:FUNCTION, such as mine.py:is_long, not {given}."
            )
        path = Path(file).expanduser().resolve()
        try:
            return cls(name, path.read_bytes(), str(path))
        except OSError as error:
            raise EdusieveError(f"Cannot read {file}: {error.strerror}. Check --stage.") from None

    @classmethod
    def of_object(cls, given: Any) -> Self:
        inner = getattr(given, "func", given)  # A partial is named after its function.
        name = getattr(inner, "__name__", type(inner).__name__).strip("<>")
        try:
            digest, modules = code_digest.describe(given)
            return cls(name, code_digest.pickled_whole(given, modules), digest=digest)
        except Exception as error:
            raise EdusieveError(
                f"The stage {name} cannot be sent to the workers: {first_line(error)}. "
                "Open files and connections inside it, not before."
            ) from error


@lru_cache(64)
def load(code: Code) -> Any:
    """The function, or an instance of the `Stage`."""
    try:
        if code.path is None:
            found = cloudpickle.loads(code.data)
        else:
            module = ModuleType(f"edusieve_stage_{hashlib.sha256(code.data).hexdigest()[:12]}")
            module.__file__ = code.path
            sys.modules[module.__name__] = module
            exec(compile(code.data, code.path, "exec", dont_inherit=True), vars(module))
            found = getattr(module, code.name)
        return found() if isinstance(found, type) and issubclass(found, Stage) else found
    except (Exception, SystemExit) as error:
        why = re.sub(r"module 'edusieve_stage_\w+'", "the file", cause(error))
        advice = "Mend that, and run this again."
        if isinstance(error, ImportError):
            advice = "Only its own file is sent to the workers, so its imports must be installed."
        raise EdusieveError(f"Cannot load the stage {code.name}: {why}. {advice}") from error


def cause(error: BaseException) -> str:
    """With the last line of the user's own code that it passed."""
    said = f"{type(error).__name__}: {first_line(error)}"
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if code_digest.is_users_file(frame.filename):
            # A pickled function has lost its file's name.
            place = frame.name if frame.filename.startswith("<") else Path(frame.filename).name
            return f"{said}, at line {frame.lineno} of {place}"
    return said
