"""FineWeb's rules: Gopher's on repetition and on quality, C4's, and its own, in that order.

The standard rules are the same but for `curly_bracket`, and look only at a page's prose.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from edusieve.transforms.engine.batch import INTERNAL, Pages
from edusieve.transforms.engine.stage import Stage
from edusieve.transforms.stages.cleaning import tidying
from edusieve.transforms.stages.cleaning.notation import Prose
from edusieve.transforms.stages.cleaning.text import STOPS, Text, repeats, share, splitter

# Written without spaces between words.
UNSPACED = frozenset({"dz", "ja", "km", "lo", "my", "th", "wuu", "yue", "zh"})
_STOP_WORDS = frozenset({"the", "be", "to", "of", "and", "that", "have", "with"})
_BULLETS = ("\u2022", "-")
_ELLIPSES = ("...", "\u2026")
_SHORT_LINE_CHARS = 30

# For which languages a rule is fair.
ALL, SPACED, ENGLISH = "all", "spaced", "English"
ABOVE, BELOW = "above", "below"


@dataclass(frozen=True)
class Rule:
    """Drops a page whose measure lies on one side of a threshold. Its name is the reason."""

    name: str
    side: str
    threshold: float
    holds: str
    measure: Callable[[Text], float]

    def value(self, text: Text, language: str) -> float:
        """Its measure, or NaN in a language for which it is not fair."""
        if self.holds == ENGLISH and language != "en":
            return math.nan
        if self.holds == SPACED and language in UNSPACED:
            return math.nan
        return self.measure(text)

    def drops(self, value: Any, threshold: Any) -> Any:
        """For numbers or arrays. NaN drops nothing."""
        return value > threshold if self.side == ABOVE else value < threshold


def _repeated(parts: list[str]) -> float:
    return share(len(repeats(parts)), len(parts))


def _per_word(text: Text, *marks: str) -> float:
    return share(sum(map(text.string.count, marks)), len(text.words))


def _lines(test: Callable[[str], object]) -> Callable[[Text], float]:
    """The measure of what share of a text's lines pass a test."""
    return lambda text: share(len(list(filter(test, text.all_lines))), len(text.all_lines))


# These see the text as it came.
GOPHER = (
    Rule("repeated_paragraphs", ABOVE, 0.3, ALL, lambda t: _repeated(t.paragraphs)),
    Rule("repeated_paragraph_chars", ABOVE, 0.2, ALL, lambda t: t.share_in_repeats(t.paragraphs)),
    Rule("repeated_lines", ABOVE, 0.3, ALL, lambda t: _repeated(t.lines)),
    Rule("repeated_line_chars", ABOVE, 0.2, ALL, lambda t: t.share_in_repeats(t.lines)),
    *(
        Rule(f"top_{n}_gram", ABOVE, threshold, SPACED, partial(Text.top_gram, n=n))
        for n, threshold in {2: 0.2, 3: 0.18, 4: 0.16}.items()
    ),
    *(
        Rule(f"repeated_{n}_grams", ABOVE, threshold, SPACED, partial(Text.repeated_grams, n=n))
        for n, threshold in {5: 0.15, 6: 0.14, 7: 0.13, 8: 0.12, 9: 0.11, 10: 0.1}.items()
    ),
    Rule("few_words", BELOW, 50, ALL, lambda t: t.real_words),
    Rule("many_words", ABOVE, 100_000, SPACED, lambda t: t.real_words),
    Rule("short_words", BELOW, 3, ENGLISH, lambda t: t.mean_word_length),
    Rule("long_words", ABOVE, 10, ENGLISH, lambda t: t.mean_word_length),
    Rule("hashes", ABOVE, 0.1, ALL, lambda t: _per_word(t, "#")),
    Rule("ellipses", ABOVE, 0.1, ALL, lambda t: _per_word(t, *_ELLIPSES)),
    Rule("bullet_lines", ABOVE, 0.9, ALL, _lines(lambda s: s.lstrip().startswith(_BULLETS))),
    Rule("ellipsis_lines", ABOVE, 0.3, ALL, _lines(lambda s: s.rstrip().endswith(_ELLIPSES))),
    Rule("few_letters", BELOW, 0.8, ENGLISH, lambda t: t.share_with_letters),
    Rule("few_stop_words", BELOW, 2, ENGLISH, lambda t: len(t.vocabulary & _STOP_WORDS)),
)
# These see what tidying leaves.
C4_AND_FINEWEB = (
    Rule("lorem_ipsum", ABOVE, 0, ALL, lambda t: t.string.lower().count("lorem ipsum")),
    Rule("curly_bracket", ABOVE, 0, ALL, lambda t: t.string.count("{")),
    Rule("few_sentences", BELOW, 5, ENGLISH, lambda t: t.sentences),
    Rule("few_punctuated_lines", BELOW, 0.12, ENGLISH, _lines(lambda s: s and s[-1] in STOPS)),
    Rule("short_lines", ABOVE, 0.67, ENGLISH, _lines(lambda s: len(s) <= _SHORT_LINE_CHARS)),
    Rule("copied_lines", ABOVE, 0.01, ALL, lambda t: t.share_in_repeats(t.lines)),
    Rule("newlines", ABOVE, 0.3, ALL, lambda t: _per_word(t, "\n")),
)
RULES = (*GOPHER, *C4_AND_FINEWEB)
NO_LINES = "no_lines_left"
MEASURES = f"{INTERNAL}measures"  # One float64 for each of the rules, or NaN.
# What each rule measures, in the order in which they apply.
MEANINGS = {
    "repeated_paragraphs": "Share of paragraphs that repeat",
    "repeated_paragraph_chars": "Share of characters in repeated paragraphs",
    "repeated_lines": "Share of lines that repeat",
    "repeated_line_chars": "Share of characters in repeated lines",
    **{f"top_{n}_gram": f"Share of characters in the commonest {n} words" for n in range(2, 5)},
    **{f"repeated_{n}_grams": f"Share of characters in repeats of {n} words" for n in range(5, 11)},
    "few_words": "Words",
    "many_words": "Words",
    "short_words": "Mean length of a word",
    "long_words": "Mean length of a word",
    "hashes": "# signs a word",
    "ellipses": "Ellipses a word",
    "bullet_lines": "Share of lines that start with a bullet",
    "ellipsis_lines": "Share of lines that end in an ellipsis",
    "few_letters": "Share of words and marks that hold a letter",
    "few_stop_words": "Distinct stop words",
    NO_LINES: "Only scraps and notices",
    "lorem_ipsum": "Count of lorem ipsum",
    "curly_bracket": "Count of {",
    "few_sentences": "Sentences",
    "few_punctuated_lines": "Share of lines that end a sentence",
    "short_lines": "Share of lines of 30 characters or fewer",
    "copied_lines": "Share of characters in repeated lines, after tidying",
    "newlines": "Newlines a word",
}


class Verdict(NamedTuple):
    reason: str | None
    text: str
    measures: bytes


@dataclass(frozen=True)
class Rules(Stage):
    thresholds: Mapping[str, float | None]
    by_prose: bool
    reasons = MEANINGS
    columns = {MEASURES: pa.binary()}
    changes_text = True

    def __call__(self, pages: Pages) -> None:
        verdicts = map(self.screen, pages.texts, pages.column("language"))
        reasons, texts, measures = zip(*verdicts, strict=True)
        pages.drop(reasons)
        pages.set("text", texts)
        pages.set(MEASURES, measures)

    def screen(self, text: str, language: str) -> Verdict:
        """For the report, every rule measures every page, and a dropped page keeps its text."""
        spaced = language not in UNSPACED
        split = splitter(spaced=spaced)
        if self.by_prose:
            prose = Prose(text)
            whole = Text("\n".join(prose.plain(prose.lines)), split, technical=prose.is_technical)
            lines = tidying.standard(prose, spaced=spaced)
            judged = tidying.without_scraps(prose.plain(lines), spaced=spaced)
            tidied = Text("\n".join(judged).strip(), split)
            result = prose.restored("\n".join(lines))
        else:
            whole = Text(text, split)
            result = "\n".join(tidying.fineweb(whole.lines, spaced=spaced)).strip()
            tidied = Text(result, split)

        values = [rule.value(whole, language) for rule in GOPHER]
        values += [r.value(tidied, language) if tidied.string else math.nan for r in C4_AND_FINEWEB]
        measures = np.array(values, float).tobytes()
        for rule, value in zip(RULES, values, strict=True):
            threshold = self.thresholds.get(rule.name)
            if threshold is not None and rule.drops(value, threshold):
                return Verdict(rule.name, text, measures)
        if not tidied.string:  # Then the rules that follow tidying measured nothing.
            return Verdict(NO_LINES, text, measures)
        return Verdict(None, result, measures)


def of_set(name: str) -> list[Rule]:
    """The rules that `--rules` names."""
    left_out = {"standard": ["curly_bracket"], "fineweb": [], "none": MEANINGS}[name]
    return [rule for rule in RULES if rule.name not in left_out]
