"""Run a user's own function or `Stage`, check what it does, and say where it failed."""

import hashlib
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa

from edusieve.models.errors import EdusieveError, RuleError
from edusieve.transforms.engine.batch import BLOCKED, INTERNAL, Pages
from edusieve.transforms.engine.stage import Stage
from edusieve.transforms.engine.statistics import page_name
from edusieve.transforms.inputs.formats import warc
from edusieve.transforms.stages import code_digest, user_code
from edusieve.transforms.stages.empty_text import EMPTY
from edusieve.transforms.stages.user_code import Code
from edusieve.transforms.state.entries import Entry

# True keeps a page, False drops it, and a string replaces its text.
PageFunction = Callable[[dict[str, Any]], bool | str]
Given = str | PageFunction | Stage  # A string is FILE:FUNCTION.
# Pages with these reasons are written or counted apart, also in a run without their stages.
_BUILT_IN = {BLOCKED, "contaminated", "below_threshold", "failed_keep", "below_top"}


def user_stages(given: Sequence[Given], *, changes_text: bool) -> list["UserStage"]:
    """Functions of one name, such as lambdas, drop pages as `lambda`, `lambda_2` and so on."""
    code_digest.forget_edited_modules()
    stages = [UserStage(one, changes_text=changes_text) for one in given]
    seen = Counter[str]()
    for stage in (one for one in stages if list(one.reasons) == [one.name]):
        seen[stage.name] += 1
        if seen[stage.name] > 1 and not isinstance(user_code.load(stage.code), Stage):
            reason = f"{stage.name}_{seen[stage.name]}"
            stage.reasons = {reason: f"Dropped by the stage {reason}"}
    return stages


class UserStage(Stage):
    def __init__(self, given: Given, *, changes_text: bool) -> None:
        self.changes_text = changes_text
        self.code = Code.of_file(given) if isinstance(given, str) else Code.of_object(given)
        self.name = self.code.name
        own = user_code.load(self.code)
        if not callable(own) or isinstance(own, type):
            raise EdusieveError(f"The stage {self.name} must be a function or a Stage.")
        content = self.code.digest or code_digest.describe_source(self.code.data)
        self.setting = f"{self.name}@{hashlib.sha256(content).hexdigest()[:20]}"
        self.option = self.code.path and f"{self.code.path}:{self.name}"  # what names it again
        reasons = own.reasons if isinstance(own, Stage) else self.name
        reasons = [reasons] if isinstance(reasons, str) else reasons
        meanings = reasons if isinstance(reasons, dict) else {}
        self.reasons = {one: meanings.get(one, f"Dropped by the stage {one}") for one in reasons}
        self.columns = dict(own.columns) if isinstance(own, Stage) else {}
        if taken := _BUILT_IN.intersection(reasons):
            raise EdusieveError(f"A stage's reason `{min(taken)}` is taken. Give it another name.")
        if not all(re.fullmatch(r"[^\W\d]\w*", str(name)) for name in (*reasons, *self.columns)):
            raise EdusieveError(f"Name the reasons and columns of {self.name} with letters and _.")
        if not all(isinstance(kind, pa.DataType) for kind in self.columns.values()):
            raise EdusieveError(f"Give each column of {self.name} a type, such as pyarrow.int64().")

    def __call__(self, pages: Pages) -> None:
        own = user_code.load(self.code)
        before = pages.texts
        if isinstance(own, Stage):
            self._run(own, pages)
        else:
            verdicts = [self._ask(own, pages, *numbered) for numbered in enumerate(_dicts(pages))]
            pairs = zip(verdicts, before, strict=True)
            pages.set("text", [new if isinstance(new, str) else old for new, old in pairs])
            [reason] = self.reasons
            pages.drop(reason if verdict is False else None for verdict in verdicts)
        if pages.texts != before:
            self._check_new_text()
        pages.drop(None if text.strip() else EMPTY for text in pages.texts)

    def reads(self, column: str) -> bool:
        return True

    def fingerprint(self, entry: Entry) -> str:
        return f"{self.setting} {entry.columns}"

    def _run(self, stage: Callable[[Pages], object], pages: Pages) -> None:
        with self._blamed(pages, 0, "the batch that starts with "):
            if stage(pages) is not None:
                raise TypeError("it returned a value, where it must call pages.drop or pages.set")
            if unknown := set(pages.batch.reasons[pages.rows]) - {"", *self.reasons}:
                raise ValueError(f"`{min(map(str, unknown))}` is not among its `reasons`")
            "".join(pages.texts).encode()  # This raises unless they all are text.

    def _ask(self, function: PageFunction, pages: Pages, index: int, page: dict) -> bool | str:
        given = dict(page)
        with self._blamed(pages, index):
            verdict = function(given)
            if not isinstance(verdict, bool | np.bool_ | str):
                raise TypeError(f"it returned {verdict!r:.80}, not True, False or a string")
            if isinstance(verdict, str):
                verdict.encode()  # This raises for half a surrogate pair.
                given["text"] = page["text"]
            if verdict and given != page:
                raise ValueError(
                    "it changed the page's dict, which changes no page. Return a new text, and "
                    "add columns with a Stage"
                )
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
                f"({page_name(batch, row)[:200]}): {user_code.cause(error)}. Put that right and "
                "run this again, with a new --output if you edit the stage, or pass --exclude."
            ) from error


def _dicts(pages: Pages) -> list[dict[str, Any]]:
    table = pages.select(lambda name: not name.startswith(INTERNAL) and name not in warc.PARTS)
    rows = table.to_pylist() if table.num_columns else [{}] * len(pages)
    return [row | {"text": text} for row, text in zip(rows, pages.texts, strict=True)]
