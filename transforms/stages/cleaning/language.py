"""Each page's language, by the model inside py3langid (BSD-3-Clause)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from py3langid.langid import MODEL_FILE, LanguageIdentifier

from edusieve.models.errors import EdusieveError
from edusieve.transforms.engine.batch import Pages
from edusieve.transforms.engine.stage import Stage, once_a_process
from edusieve.transforms.stages.cleaning.notation import Prose

ANY = "any"
OTHER = "other_language"
# FineWeb's cut is for English. Close relatives, such as Croatian and Bosnian, share their score.
THRESHOLDS = {"unsure_english": 0.65, "unsure_language": 0.3}
_TWO_LETTERS = {"kik": "ki"}
_PIECES, _PIECE_CHARS = 4, 300


@dataclass(frozen=True)
class Language(Stage):
    wanted: Sequence[str]
    thresholds: Mapping[str, float | None]
    by_prose: bool
    reasons = {
        OTHER: "In a language that was not asked for",
        "unsure_english": "Score of English",
        "unsure_language": "Score of another language",
    }
    columns = {"language": pa.string(), "language_score": pa.float64()}

    def __call__(self, pages: Pages) -> None:
        texts = pages.texts
        if self.by_prose:
            texts = [Prose(text).words() or text for text in texts]
        codes, scores = zip(*map(identify, texts), strict=True)
        pages.set("language", codes)
        pages.set("language_score", scores)
        if ANY not in self.wanted:
            pages.drop(map(self._reason, codes, scores))

    def _reason(self, code: str, score: float) -> str | None:
        if code not in self.wanted:
            return OTHER
        rule = "unsure_english" if code == "en" else "unsure_language"
        return None if score >= (self.thresholds[rule] or 0) else rule


def identify(text: str) -> tuple[str, float]:
    if len(text) > _PIECES * _PIECE_CHARS:
        # From all over the page, so that a menu at its top does not decide.
        stride = len(text) // _PIECES
        starts = range((stride - _PIECE_CHARS) // 2, stride * _PIECES, stride)
        text = " ".join(text[start : start + _PIECE_CHARS] for start in starts)
    code, score = _model().classify(text)
    return _TWO_LETTERS.get(code, code), round(score, 4)


def check(wanted: Sequence[str]) -> None:
    if not wanted or (ANY in wanted and len(wanted) > 1):
        raise EdusieveError(f"Give --language either `{ANY}` or some codes, such as `en de`.")
    if set(wanted) <= {"en", ANY}:  # The usual cases need not wait for the model.
        return
    known = sorted(_TWO_LETTERS.get(code, code) for code in _model().labels)
    for code in wanted:
        if code not in known:
            raise EdusieveError(
                f"--language {code} is not a code that the model knows. "
                f"Choose `{ANY}`, or from: {' '.join(known)}."
            )


@once_a_process
def _model() -> Any:
    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
