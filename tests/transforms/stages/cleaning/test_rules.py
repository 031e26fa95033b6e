from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edusieve.pipelines.preparing.recipe import THRESHOLDS, all_thresholds
from edusieve.transforms.stages.cleaning import rules
from edusieve.transforms.stages.cleaning.notation import Prose
from edusieve.transforms.stages.cleaning.text import Text, splitter
from tests.crawls import CHINESE, GERMAN, prose

GOOD = prose()
LINES = GOOD.split("\n")
WORDS = GOOD.replace(".", "").split()


def screen(text, language="en", **thresholds):
    """The reason and the text."""
    return rules.Rules(THRESHOLDS | thresholds, by_prose=False).screen(text, language)[:2]


def reason(text, language="en", **thresholds):
    return screen(text, language, **thresholds)[0]


def each_line(pattern):
    return "\n".join(pattern.format(line) for line in LINES)


BREAKS = {
    "repeated_paragraphs": "\n\n".join([*LINES, *["Buy"] * 7]),
    "repeated_paragraph_chars": "\n\n".join([*LINES, *LINES[:3]]),
    "repeated_lines": GOOD + "\nBuy" * 7,
    "repeated_line_chars": "\n".join([*LINES, *LINES[:3]]),
    **{f"top_{n}_gram": GOOD + (" " + " ".join("abcd"[:n])) * 99 for n in (2, 3, 4)},
    **{f"repeated_{n}_grams": f"{GOOD} {' '.join(LINES[:4])}" for n in range(5, 11)},
    "few_words": " , ".join(WORDS[:49]),
    "many_words": "word " * 100_001,
    "short_words": " ".join(word[:2] for word in WORDS),
    "long_words": " ".join(word * 3 for word in WORDS),
    "hashes": each_line("# {} #"),
    "ellipses": each_line("… {} ... so"),
    "bullet_lines": each_line(" • {}"),
    "ellipsis_lines": each_line("{}.. "),
    "few_letters": each_line("{} 1,000 (2)"),
    "few_stop_words": GOOD.replace(" with", "").replace(" and", ""),
    "lorem_ipsum": GOOD + " Lorem Ipsum",
    "curly_bracket": GOOD + " {",
    "few_sentences": GOOD.replace(".\n", ", ", 6),
    "few_punctuated_lines": GOOD.replace(".\n", "\n"),
    "short_lines": GOOD + "".join(f"\nSee page {n}." for n in range(21)),
    "copied_lines": f"{GOOD}\n{LINES[0]}",
    "newlines": "\n".join(" ".join(WORDS[n : n + 3]) for n in range(0, 90, 3)),
}


@pytest.mark.parametrize("name", [rule.name for rule in rules.RULES])
def test_each_rule_drops_its_kind_of_page_until_it_is_switched_off(name):
    none = dict.fromkeys(THRESHOLDS)
    only = none | {name: THRESHOLDS[name]}
    assert reason(BREAKS[name], **only) == name
    assert reason(BREAKS[name], **none) is None
    assert reason(GOOD, **only) is None


def test_a_measure_on_its_threshold_is_kept():
    assert reason(GOOD, few_words=len(WORDS)) is None
    assert reason(GOOD, few_words=len(WORDS) + 1) == "few_words"


def test_scraps_notices_and_citation_marks_are_removed():
    extra = ["", "Read more", "Please enable JavaScript {now}.", "See our Privacy Policy here."]
    text = "\n".join([f"  {LINES[0]}[12][edit]", *LINES[1:], *extra, "a b " + "c" * 1001])
    assert screen(text, long_words=None) == (None, GOOD)
    assert reason("\n".join(f"word{n}" for n in range(60)), "de") == "no_lines_left"


@pytest.mark.parametrize(("text", "language"), [(GERMAN, "de"), (CHINESE, "zh")])
def test_other_languages_meet_only_the_rules_that_hold_for_them(text, language):
    assert screen(text, language) == (None, text)
    assert reason(text, "en") is not None
    assert reason(f"{text}\n{text}", language) == "repeated_lines"
    assert reason(text[:30], language) in ("few_words", "top_2_gram")


def standard(text):
    verdict = rules.Rules(all_thresholds({}, ["en"], "standard"), by_prose=True).screen(text, "en")
    return verdict.reason or verdict.text


BLOCKS = {
    "code": "Output:\n```\n" + "x[1] = {}  # use cookies\n\n}\n" * 40 + "```",
    "maths": "\n".join(f"so\n$$x_{{{n}}} = \\frac{{1}}{{2}}$$" for n in range(40)),
    "table": "\n".join(["| 1 |  | ... |"] * 90),
    "inline": "Set " + ", ".join(f"`a[{n}] = {{}}` to $x^{n}$ or 2^{{-{n}}}" for n in range(40)),
}


@pytest.mark.parametrize("kind", BLOCKS)
def test_the_standard_rules_neither_edit_nor_count_code_maths_and_tables(kind):
    text = "\n".join([*LINES[:5], BLOCKS[kind], *LINES[5:]])
    assert standard(text) == text
    assert reason(text) is not None


@pytest.mark.parametrize("name", [name for name in BREAKS if name != "curly_bracket"])
def test_the_standard_rules_drop_the_same_prose(name):
    assert standard(BREAKS[name]) == reason(BREAKS[name]) is not None


@pytest.mark.parametrize(
    "spam",
    [
        "Buy cheap gears from the best shop in town today.\n" * 30,
        "\n".join(f"Gears {n}" for n in range(99)),
        " ".join(word for word in WORDS if word not in ("the", "and", "with")),
        "",
    ],
    ids=["repeats", "menu", "keywords", "nothing"],
)
def test_a_block_of_code_does_not_save_spam(spam):
    assert standard(f"{spam}\n{BLOCKS['code']}") in rules.MEANINGS


def test_the_standard_rules_remove_notices_but_not_lessons():
    lesson = "In JavaScript, sides[0] is the first side and {} is an object."
    text = f"{GOOD}[3][4]\nRead more\nPlease enable JavaScript now.\n{lesson}"
    assert standard(text) == f"{GOOD}\n{lesson}"


def test_a_preformatted_letter_is_prose():
    letter = "```\n" + GOOD.replace("\n", "\n\n").replace(" with", "\n   with") + "\n```"
    assert standard(letter) == letter


@pytest.mark.parametrize("text", ["From $5 to $9, or $5-$9.", "Prices: $-$$$, or $$", "$a = $b;"])
def test_prices_and_variables_are_no_maths(text):
    assert Prose(text).kinds == set()


@given(st.text("`$|^{}_\\\n a1\ue000"))
def test_any_text_is_restored_from_its_prose_and_can_be_judged(text):
    parts = Prose(text)
    assert parts.restored("\n".join(parts.lines)) == text
    assert standard(text) in rules.MEANINGS


def test_words():
    text = Text("It's well-known: 1,000.5 U.S. cats (see https://a.org/b?c=1)... हिन्दी", splitter())
    expected = "It 's well - known : 1,000.5 U.S. cats ( see https://a.org/b?c=1 ) ... हिन्दी"
    assert " ".join(text.words) == expected


@given(st.lists(st.sampled_from(["a", "bb", "cccc"]), max_size=60), st.integers(2, 10))
def test_runs_of_words_are_counted_as_by_a_plain_loop(words, n):
    text = Text(" ".join(words), splitter())
    runs = [tuple(words[start : start + n]) for start in range(len(words) - n + 1)]
    top = sum(len(" ".join(run)) * count for run, count in Counter(runs).most_common(1))
    seen, repeated, start = set(), 0, 0
    while start < len(runs):
        run = runs[start]
        repeated += len("".join(run)) if run in seen else 0
        start += n if run in seen else 1
        seen.add(run)
    assert text.top_gram(n) * len(text.string) == pytest.approx(top)
    assert text.repeated_grams(n) * len(text.string) == pytest.approx(repeated)


@given(st.text(), st.sampled_from(["en", "de", "zh"]))
def test_every_rule_can_measure_any_text(string, language):
    text = Text(string, splitter(spaced=language != "zh"))
    assert all(rule.measure(text) >= 0 for rule in rules.RULES)
