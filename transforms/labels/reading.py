"""Read labels from any format. Only the labels stay in memory; texts are read again when asked."""

import hashlib
import logging
import math
import re
import unicodedata
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import zip_longest
from typing import Any, NamedTuple, Self

import numpy as np

from edusieve.models.errors import EdusieveError
from edusieve.transforms.inputs import formats
from edusieve.transforms.inputs.formats import InputFile, Layout
from edusieve.transforms.labels import spreadsheet

log = logging.getLogger(__name__)

YES = 5.0
_WORDS = dict.fromkeys(["yes", "y", "true", "pass"], True) | dict.fromkeys(
    ["no", "n", "false", "fail"], False
)
_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-"}
_EXPECTED = "Labels are numbers from 0 to 5, or yes/no (also true/false, PASS/FAIL, 1/0)"


class Row(NamedTuple):
    number: int  # from 1
    text: str | None
    label: float | bool | None
    cells: dict[str, Any]


@dataclass(frozen=True)
class LabelSource:
    file: InputFile
    text_column: str
    label_column: str

    @classmethod
    def of(
        cls, file: InputFile, text_columns: Sequence[str], label_columns: Sequence[str]
    ) -> Self | None:
        """With the first of each kind of column that the file has. None if it has no rows."""
        if not (layout := formats.inspect(file)).rows:
            return None
        text, label = _column(layout, text_columns), _column(layout, label_columns)
        formats.require_text(file, layout, text)
        formats.require_column(file, layout, label, "--label-column")
        return cls(file, text, label)

    def rows(self, whole: bool = False) -> Iterator[Row]:
        number = 0
        names = list(dict.fromkeys([self.text_column, self.label_column]))
        for table in spreadsheet.read(self.file, None if whole else names):
            texts = formats.texts(self.file, table, self.text_column)
            others = table.drop_columns([self.text_column] if any(texts) else []).to_pylist()
            for text, cells in zip(texts, others, strict=True):
                number += 1
                cell = cells.get(self.label_column)
                try:
                    yield Row(number, text, _parse(cell), cells)
                except ValueError:
                    raise self.error(number, f"is {cell!r:.60}. {_EXPECTED}") from None

    def verdicts(self) -> Iterator[tuple[Row, bool | None]]:
        """Each whole row that has a text, and whether its label says keep."""
        rows = []
        for row in self.rows(whole=True):
            if row.text:
                rows.append(row)
            elif row.label is not None:
                raise self.error(row.number, "has no text. Put it back, or delete the row")
        numbers = {row.number: row.label for row in rows if isinstance(row.label, float)}
        values = np.array(list(numbers.values()))
        self.check_range(values, list(numbers))
        cut = 0.5 if np.isin(values, (0, 1)).all() else YES / 2
        for row in rows:
            yield row, row.label > cut if isinstance(row.label, float) else row.label

    def check_range(self, values: np.ndarray, rows: Sequence[int]) -> None:
        """A classifier's raw scores overshoot a little. Whole and half grades may not."""
        outside = (values < 0) | (values > 5)
        if 2 * np.count_nonzero(values % 0.5) > len(values):
            # Among raw scores, a whole number such as -1 is a code for something else.
            outside &= (values % 1 == 0) | (values < -1.5) | (values > 6.5)
        if len(wrong := np.flatnonzero(outside)):
            tally = f"labels out of range: {len(wrong):,} of {len(values):,}"
            raise self.error(rows[wrong[0]], f"is {values[wrong[0]]:g} ({tally}). {_EXPECTED}")

    def error(self, row: int, problem: str) -> EdusieveError:
        return EdusieveError(f"{self.file.url}, data row {row}: `{self.label_column}` {problem}.")


@dataclass(frozen=True)
class LabelledTexts:
    files: tuple[LabelSource, ...]
    values: np.ndarray  # From 0 to 5, where yes is 5 and no is 0.
    keys: np.ndarray  # Equal for texts that differ at most in case and spacing.
    yes_no: bool

    def __len__(self) -> int:
        return len(self.values)

    def __iter__(self) -> Iterator[str]:
        rows = (row for file in self.files for row in file.rows())
        texts = (row.text for row in rows if row.text is not None and row.label is not None)
        for text, key in zip_longest(texts, self.keys):
            if text is None or _key(text) != key:
                raise EdusieveError("A label file changed during the run. Start it again.")
            yield text


def read_labels(
    files: Sequence[InputFile],
    *,
    text_column: str = "text",
    label_columns: Sequence[str] = ("label",),
    skip_unlabelled: bool = False,
) -> LabelledTexts:
    """Each file gives the first of `label_columns` that it has."""
    sources = [one for file in files if (one := LabelSource.of(file, [text_column], label_columns))]
    parts = [part for source in sources if (part := _read(source, skip_unlabelled))]
    if not parts:
        raise EdusieveError(
            "No row has both a text and a label. Check --labels, --text-column and --label-column."
        )
    values = np.concatenate([part.values for part in parts])
    if np.ptp(values) == 0:
        only = ("yes" if values[0] else "no") if parts[0].yes_no else f"{values[0]:g}"
        raise EdusieveError(
            f"Every label is {only}, so there is only one class. "
            "Add pages with other labels, or check --label-column."
        )
    yes_no = _is_yes_no(parts)
    keys = np.concatenate([part.keys for part in parts])
    return LabelledTexts(tuple(sources), values * YES if yes_no else values, keys, yes_no)


def _read(source: LabelSource, skip_unlabelled: bool) -> LabelledTexts:
    """One file's labels. It is `yes_no` if any is a word or a boolean, which is still 1 or 0."""
    values = array("d")
    keys = array("q")
    rows = array("q")
    words, blank, unlabelled = False, 0, 0
    for row, text, label, _ in source.rows():
        if text is None:
            blank += label is not None
        elif label is not None:
            words |= isinstance(label, bool)
            values.append(label)
            keys.append(_key(text))
            rows.append(row)
        elif skip_unlabelled:
            unlabelled += 1
        else:
            raise source.error(
                row, f"is missing for {text[:40]!r}. Fill it in, or pass --skip-unlabelled"
            )
    for count, what in ((blank, "text"), (unlabelled, "label")):
        if count:
            log.warning("%s: rows left out for having no %s: %d.", source.file.url, what, count)
    source.check_range(np.array(values), rows)
    return LabelledTexts((source,), np.array(values), np.array(keys), words)


def _is_yes_no(parts: Sequence[LabelledTexts]) -> bool:
    binary = [part for part in parts if np.isin(part.values, (0, 1)).all()]
    if len(binary) == len(parts):
        if not all(part.yes_no for part in parts):
            log.info("The labels are all 0 or 1: reading them as no and yes.")
        return True
    if worded := [part.files[0].file.url for part in parts if part.yes_no]:
        raise EdusieveError(
            f"{worded[0]} has yes/no labels, and other labels are grades from 0 to 5. "
            "Use one kind throughout: as grades, yes is 5 and no is 0."
        )
    for part in binary:
        log.warning(
            "%s has only the labels 0 and 1, which count as low grades beside the other files'. "
            "If they mean no and yes, write 0 and 5.",
            part.files[0].file.url,
        )
    return False


def require_one_scale(sources: Sequence[LabelSource]) -> None:
    """Alone, a file's 1 means yes. Beside grades, it may as well be a low grade."""
    numbers = {
        source.file.url: {row.label for row in source.rows() if isinstance(row.label, float)}
        for source in sources
    }
    graded = [url for url, found in numbers.items() if found - {0, 1}]
    unclear = [url for url, found in numbers.items() if 1 in found and url not in graded]
    if graded and unclear:
        raise EdusieveError(
            f"{unclear[0]} has only the labels 0 and 1, and {graded[0]} has grades from 0 to 5. "
            "If 1 means yes, write PASS. If it is a low grade, write FAIL, or join the files."
        )


def _column(layout: Layout, wanted: Sequence[str]) -> str:
    """The first of `wanted` that the file has, in that case or else in another."""
    names = layout.schema.names
    alike = [name for one in wanted for name in names if name.casefold() == one.casefold()]
    return next(iter([one for one in wanted if one in names] + alike), wanted[0])


def _parse(cell: Any) -> float | bool | None:
    if cell is None or isinstance(cell, bool):
        return cell
    if isinstance(cell, str):
        word = cell.strip().lower()
        if word in _MISSING or word in _WORDS:
            return _WORDS.get(word)
        # No label reaches a thousand, so a comma can only be a decimal one.
        cell = float(word.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    if not isinstance(cell, int | float | Decimal) or math.isinf(cell):
        raise ValueError(cell)
    return None if math.isnan(cell) else float(cell)


def _key(text: str) -> int:
    digest = hashlib.sha256(" ".join(text.lower().split()).encode()).digest()
    return int.from_bytes(digest[:8], signed=True)


def page_key(text: str, characters: int = 10_000) -> str:
    """Knows a page by its start, also after a spreadsheet has changed its spacing."""
    visible = re.sub(r"[\s\x00-\x1f\x7f\ufeff\ufffe\uffff]+", "", spreadsheet.clip(text))
    visible = unicodedata.normalize("NFC", visible)
    return hashlib.sha256(visible[:characters].encode()).hexdigest()[:24]
