"""A user's own function or `Stage`. Its code travels to the workers inside the job."""

import hashlib
import re
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle
import numpy as np
import pyarrow as pa

from edusieve.models.errors import EdusieveError, RuleError, first_line
from edusieve.transforms.engine.batch import INTERNAL, Pages
from edusieve.transforms.engine.stage import Stage
from edusieve.transforms.engine.statistics import page_name
from edusieve.transforms.inputs.formats import warc
from edusieve.transforms.stages import code_digest
from edusieve.transforms.stages.empty_text import EMPTY
from edusieve.transforms.state.entries import Entry

# True keeps a page, False drops it, and a string replaces its text.
PageFunction = Callable[[dict[str, Any]], bool | str]


@dataclass(frozen=True)
class _Code:
    name: str
    data: bytes = field(repr=False)  # a file's source, or a pickle
    path: str | None = None  # of that file


class UserStage(Stage):
    """Runs the user's code, checks what it does, and says where it failed."""

    def __init__(self, given: str | PageFunction | Stage, *, changes_text: bool) -> None:
        """A string is FILE:FUNCTION."""
        self.changes_text = changes_text
        self._code = _from_file(given) if isinstance(given, str) else _from_object(given)
        self.name = self._code.name
        own = _load(self._code)
        if not callable(own) or isinstance(own, type):
            raise EdusieveError(f"The stage {self.name} must be a function or a Stage's instance.")
        is_file = isinstance(given, str)
        content = self._code.data if is_file else code_digest.describe(given)
        self.setting = f"{self.name}@{hashlib.sha256(content).hexdigest()[:20]}"
        self.option = f"{self._code.path}:{self.name}" if is_file else None  # what names it again
        reasons = own.reasons if isinstance(own, Stage) else [self.name]
        meanings = reasons if isinstance(reasons, dict) else {}
        self.reasons = {one: meanings.get(one, f"Dropped by the stage {one}") for one in reasons}
        self.columns = dict(own.columns) if isinstance(own, Stage) else {}
        if not all(re.fullmatch(r"[^\W\d]\w*", str(name)) for name in (*reasons, *self.columns)):
            raise EdusieveError(f"Name the reasons and columns of {self.name} with letters and _.")
        if not all(isinstance(kind, pa.DataType) for kind in self.columns.values()):
            raise EdusieveError(f"Give each column of {self.name} a type, such as pyarrow.int64().")

    def __call__(self, pages: Pages) -> None:
        own = _load(self._code)
        before = pages.texts
        if isinstance(own, Stage):
            with self._blamed(pages, 0, "the batch that starts with "):
                own(pages)
                if unknown := set(pages.batch.reasons[pages.rows]) - {"", *self.reasons}:
                    raise ValueError(f"`{min(map(str, unknown))}` is not among its `reasons`")
        else:
            verdicts = [self._ask(own, pages, *numbered) for numbered in enumerate(_dicts(pages))]
            pairs = zip(verdicts, before, strict=True)
            pages.set("text", [new if isinstance(new, str) else old for new, old in pairs])
            pages.drop(self.name if verdict is False else None for verdict in verdicts)
        if pages.texts != before:
            self._check_new_text()
        pages.drop(None if text.strip() else EMPTY for text in pages.texts)

    def reads(self, column: str) -> bool:
        return True

    def fingerprint(self, entry: Entry) -> str:
        return f"{self.setting} {entry.columns}"

    def _ask(self, function: PageFunction, pages: Pages, index: int, page: dict) -> bool | str:
        with self._blamed(pages, index):
            verdict = function(page)
            if not isinstance(verdict, bool | np.bool_ | str):
                raise TypeError(f"it returned {verdict!r:.80}, not True, False or a string")
        if not isinstance(verdict, str):
            return bool(verdict)
        self._check_new_text()
        return verdict

    def _check_new_text(self) -> None:
        if not self.changes_text:
            raise EdusieveError(
                f"The stage {self.name} gave a page a new text, and `curate` never changes text. "
                "Let it only keep or drop pages, or give it to `prepare`."
            )

    @contextmanager
    def _blamed(self, pages: Pages, index: int, prefix: str = "") -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:
            batch = pages.batch
            row = int(pages.rows[index])
            raise RuleError(
                f"makes the stage {self.name} fail on {prefix}row {batch.start + row + 1:,} "
                f"({page_name(batch, row)[:200]}): {_cause(error)}. Mend the stage and use a new "
                "--output, or leave the file out with --exclude."
            ) from error


def _dicts(pages: Pages) -> list[dict[str, Any]]:
    table = pages.select(lambda name: not name.startswith(INTERNAL) and name not in warc.PARTS)
    rows = table.to_pylist() if table.num_columns else [{}] * len(pages)
    return [row | {"text": text} for row, text in zip(rows, pages.texts, strict=True)]


def _from_file(given: str) -> _Code:
    file, _, name = given.rpartition(":")
    if not (file and name.isidentifier()):
        raise EdusieveError(f"--stage takes FILE:FUNCTION, such as mine.py:is_long, not {given}.")
    path = Path(file).expanduser().resolve()
    try:
        return _Code(name, path.read_bytes(), str(path))
    except OSError as error:
        raise EdusieveError(f"Cannot read {file}: {error.strerror}. Check --stage.") from None


def _from_object(given: Any) -> _Code:
    inner = getattr(given, "func", given)  # A partial is named after its function.
    name = getattr(inner, "__name__", type(inner).__name__).strip("<>")
    try:
        return _Code(name, code_digest.pickled_whole(given))
    except Exception as error:
        raise EdusieveError(
            f"The stage {name} cannot be sent to the workers: {first_line(error)}. "
            "Open files and connections inside it, not before."
        ) from error


@cache
def _load(code: _Code) -> Any:
    """Once in each process."""
    try:
        if code.path is None:
            return cloudpickle.loads(code.data)
        module = ModuleType(f"edusieve_stage_{hashlib.sha256(code.data).hexdigest()[:12]}")
        module.__file__, sys.modules[module.__name__] = code.path, module
        exec(compile(code.data, code.path, "exec", dont_inherit=True), vars(module))
        found = getattr(module, code.name)
        return found() if isinstance(found, type) and issubclass(found, Stage) else found
    except (Exception, SystemExit) as error:
        cause = re.sub(r"module 'edusieve_stage_\w+'", "the file", _cause(error))
        raise EdusieveError(
            f"Cannot load the stage {code.name}: {cause}. Only its own file is sent to the "
            "workers, so whatever it imports must be installed."
        ) from error


def _cause(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [frame for frame in frames if code_digest.is_users_file(frame.filename)]
    place = f", at line {theirs[-1].lineno} of {Path(theirs[-1].filename).name}" if theirs else ""
    return f"{type(error).__name__}: {first_line(error)}{place}"
