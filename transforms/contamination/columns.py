"""Which columns of a benchmark hold its questions, choices and answers, and a row as an item."""

import ast
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

Row = dict[str, list[str]]  # Nested columns have dotted names, and every value is a list of texts.

# These are matched against a name in lower case, without its spaces, dashes and underscores.
_QUESTIONS = (
    r"question(\.?(stem|text))?|problem|query",
    r"prompt|inputs?|instruction|goal|ctx|sentence",
    r"text",
)
_CHOICES = (
    r"(question\.)?(choices|options|endings|mc1targets|targetscores|multiplechoicetargets)"
    r"(\.(text|choices|[a-j]))?|(choice|option|ending|answer|sol|op)?[a-j]"
    r"|(choice|option|ending|answer|sol|distractor)\d|incorrectanswer(s|\d)"
)
_ANSWERS = (
    r"(best|correct|final|gold)?answers?(\.(text|value|aliases|spans))?"
    r"|(canonical)?solution|targets?|output|response|code"
)
_KEYS = r"answer(key|idx|index)|(mc1targets\.|targetscores\.)?labels?|gold|correct|cop"
_LABELS = r"(question\.)?choices\.label"
_KEY = re.compile(r"\(?([A-Ja-j]|-?\d\d?)(?:\)|\.0?)?")
_QUOTED = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""
_SPELLED_LIST = re.compile(rf"\[\s*(?:(?:{_QUOTED})[,\s]*)+\]")


class Item(NamedTuple):
    question: str
    answers: list[str]
    wrong: list[str]  # the other choices

    def __str__(self) -> str:
        answers = [f"Answer: {text}" for text in self.answers]
        return "\n".join([self.question, *answers, *(f"Choice: {text}" for text in self.wrong)])


@dataclass(frozen=True)
class Columns:
    question: tuple[str, ...]
    choices: tuple[str, ...]
    answer: tuple[str, ...]
    # The answer columns that point to a choice, each with the number that means the first.
    keys: tuple[tuple[str, int], ...]

    @classmethod
    def find(cls, rows: Sequence[Row], named: Mapping[str, tuple[str, ...]]) -> Self:
        """From a benchmark's first rows. A `ValueError` says what the user must name."""
        names = sorted({name for row in rows for name in row})
        taken = [name for some in named.values() for name in some]
        if missing := [name for name in taken if name not in names]:
            raise ValueError(f"it has no column `{missing[0]}`")
        free = [name for name in names if name not in taken]
        asking = next(filter(None, (_like(pattern, free) for pattern in _QUESTIONS)), ())
        if not (question := named.get("question", asking if len(asking) == 1 else ())):
            raise ValueError("cannot tell which column holds the questions. Add ,question=COLUMN")
        choices = named.get("choices", _like(_CHOICES, free))
        answer = named.get("answer", _like(f"{_ANSWERS}|{_KEYS}" if choices else _ANSWERS, free))
        if not (choices or answer or "answer" in named or len(names) == len(question)):
            raise ValueError(
                "cannot tell which column holds the answers. Add ,answer=COLUMN "
                "or, if there are none, ,answer="
            )
        keys = []
        for name in answer:
            given = [(text, _texts(row, choices)) for row in rows for text in row.get(name, ())]
            values = [key[1] for text, _ in given if (key := _KEY.fullmatch(text))]
            filled = sum(bool(text) for text, _ in given)
            if len(values) < 0.9 * filled or all(text in own for text, own in given):
                continue
            if choices:
                has_last = any(text.removesuffix(".0") == str(len(own)) for text, own in given)
                keys.append((name, int(has_last and "0" not in values)))
            elif "choices" not in named and 2 * len(set(values)) <= min(len(values), 10):
                raise ValueError(
                    f"`{name}` seems to point to choices, and no column is known to hold them. "
                    "Add ,choices=COLUMN or, if there are none, ,choices="
                )
        return cls(question, choices, answer, tuple(keys))

    def __str__(self) -> str:
        roles = {"question": self.question, "choices": self.choices, "answer": self.answer}
        return ", ".join(f"{role}={'+'.join(names)}" for role, names in roles.items() if names)

    def item(self, row: Row) -> Item:
        choices = _texts(row, self.choices)
        keys = dict(self.keys)
        answers = []
        for name in self.answer:
            values = row.get(name, [])
            if name not in keys:
                answers += values
            elif len(values) == len(choices) > 1:  # A 0 or a 1 for each choice.
                answers += [text for text, mark in zip(choices, values, strict=True) if mark == "1"]
            else:
                places = [_place(key, keys[name], row) for key in values]
                answers += [text for place, text in enumerate(choices) if place in places]
        wrong = [text for text in dict.fromkeys(choices) if text and text not in answers]
        question = "\n".join(_texts(row, self.question))
        return Item(question, list(filter(None, dict.fromkeys(answers))), wrong)


def flatten(record: Mapping[str, Any], prefix: str = "") -> Row:
    row: Row = {}
    for name, value in record.items():
        if isinstance(value, list) and value and all(isinstance(one, dict) for one in value):
            value = {key: [one[key] for one in value] for key in value[0]}
        if name in ("mc1_targets", "target_scores") and value and "choices" not in value:
            marks = {text: mark for text, mark in dict(value).items() if mark is not None}
            value = {"choices": list(marks), "labels": list(marks.values())}
        if isinstance(value, dict):
            row |= flatten(value, f"{prefix}{name}.")
        else:
            row[prefix + name] = _values(name, value)
    return row


def _values(name: str, value: Any) -> list[str]:
    if isinstance(value, list):
        return [text for one in value for text in _values("", one)]
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    text = "" if value is None else str(value).strip()
    if name and _SPELLED_LIST.fullmatch(text):  # As pandas writes a list into a CSV file.
        with suppress(SyntaxError, ValueError):
            return [ast.literal_eval(one).strip() for one in re.findall(_QUOTED, text)]
    return text.split("; ") if name.lower().endswith("answers") else [text]


def _place(key: str, first: int, row: Row) -> int | None:
    """Which choice a key means: by the row's own labels, or as a letter, or as a number."""
    if key in (labels := _texts(row, _like(_LABELS, list(row)))):
        return labels.index(key)
    if not (found := _KEY.fullmatch(key)):
        return None
    return ord(found[1].upper()) - ord("A") if found[1].isalpha() else int(found[1]) - first


def _texts(row: Row, names: Sequence[str]) -> list[str]:
    return [text for name in names for text in row.get(name, [""])]


def _like(pattern: str, names: Sequence[str]) -> tuple[str, ...]:
    return tuple(one for one in names if re.fullmatch(pattern, re.sub("[ _-]", "", one.lower())))
