"""Which pages hold an item, and which only look so."""

import html
import json
import textwrap
from itertools import islice, permutations

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edusieve.transforms.contamination.words import plain
from edusieve.transforms.engine.batch import Batch
from edusieve.transforms.engine.statistics import Statistics
from edusieve.transforms.outputs.render import render
from edusieve.transforms.stages.decontaminate import BENCHMARK, ITEM, SCORE, Decontaminate
from tests.support import texts

SUM = (
    'Marta\'s bakery fills 14 trays with twelve "morning" buns each, and sells five sixths of '
    "them before noon. How many buns are left for the afternoon?"
)
SPEECH = (
    "Four score and seven years ago our fathers brought forth on this continent, a new nation, "
    "conceived in Liberty, and dedicated to the proposition that all men are created equal."
)
TEMPLATE = (
    "Read the following question with care, think about every step, and then write down your final "
    "answer on a line of its own."
)
FACT = "Octopuses pump their blue blood with three separate hearts"
THINGS = ["otter", "maple", "quartz", "violin", "tundra", "saffron", "comet", "glacier", "lichen"]
QUIZ = [
    (SUM, ["28", "14", "140"]),
    ("Who painted the Night Watch?", ["Rembrandt", "Vermeer", "Frans Hals"]),
    (f"{SPEECH}\nWho said this?", ["Abraham Lincoln", "Grover Cleveland"]),
    ("Taphonomy is:", ["the study of how remains become fossils", "a dance"]),
    ("One of the most popular ways to", ["travel"]),
    ("What is 2+2?", ["4"]),
    ("Which of the following is true?", [FACT, "None of the above"]),
    *(("Which of the following is true?", [thing, "All of the above"]) for thing in THINGS),
    *((f"{TEMPLATE} Spell {thing} backwards.", [thing[::-1]]) for thing in THINGS),
]
BEFORE, AFTER = texts(2)


@pytest.fixture(scope="module")
def stage(tmp_path_factory):
    folder = tmp_path_factory.mktemp("benchmarks")
    quiz = [{"question": question, "choices": choices, "answer": 0} for question, choices in QUIZ]
    far = [
        {"question": "日本で一番高い山は何という名前ですか。", "answer": ["富士山", "<b>Fuji</b>"]}
    ] * 9
    for name, rows in (("quiz", quiz), ("far", far)):
        (folder / f"{name}.json").write_text(json.dumps(rows))
    return Decontaminate.of([f"{folder}/quiz.json", f"{folder}/far.json"])


def found(stage, text):
    [match] = stage.search([f"{BEFORE}\n{text}\n{AFTER}"])
    return match and match.item


@pytest.mark.parametrize(
    ("text", "item"),
    [
        (SUM, 0),
        (SUM.upper(), 0),
        (textwrap.fill(SUM, 20), 0),
        (html.escape(SUM), 0),
        (SUM.replace("'", "\u2019").replace("fi", "\ufb01").replace(" ", "\xa0 "), 0),
        (SUM.replace("Marta", "Joe").replace("sells", "then sels") + " Answer: 28", 0),
        ("Who painted the night watch? Rembrandt", 1),
        ("3. Who painted the Night Watch\na) Frans Hals\nb) Vermeer\nc) Rembrandt", 1),
        ("Who painted the Night Watch? Was it Vermeer or Frans Hals?", 1),
        (f"{SPEECH} Who said this?", 2),
        ("Taphonomy is the study of how remains become fossils.", 3),
        (f"Which of the following is true?\nA. {FACT}", 6),
        (f"{TEMPLATE} Spell quartz backwards. Answer: ztrauq", 18),
        ("問題\n日本で一番高い山は何という名前ですか\n答えは富士山です", 0),
    ],
)
def test_an_item_is_found_as_sites_show_it(stage, text, item):
    assert found(stage, text) == item


@pytest.mark.parametrize(
    "text",
    [
        "Who painted the Night Watch?",
        "Who painted the Night Watch? Not Vermeer.",
        "Who painted the Jewish Bride? Rembrandt",
        f"Who painted the Night Watch? {AFTER * 9} Rembrandt",
        SPEECH,
        f"{SPEECH}\nAbraham Lincoln, 1863",
        TEMPLATE,
        f"{TEMPLATE} Name the longest river.",
        "Which of the following is true? A. Cats fly. B. All of the above C. None of the above",
        FACT,
        "One of the most popular ways to travel is by train.",
        "What is 2+2? 4",
        SUM[:70],
        "&#" + "9" * 5000 + "; a" + "\u0301\u0316" * 100_000,
    ],
    ids=lambda text: text[:40],
)
def test_stock_phrases_templates_and_quoted_passages_are_not_contamination(stage, text):
    assert found(stage, text) is None


def test_items_that_cannot_be_matched_are_counted_and_repeats_are_not_common(stage):
    far, quiz = stage.benchmarks
    assert (far.counts, quiz.counts) == ((9, 0, 0), (len(QUIZ) - 10, 1, 9))


def test_the_same_words_in_another_order_are_not_common(tmp_path):
    orders = islice(permutations(["otter", "maple", "quartz", "violin"]), 12)
    rows = [{"question": " ".join(words), "answer": f"Order {n}"} for n, words in enumerate(orders)]
    (path := tmp_path / "b.json").write_text(json.dumps(rows))
    assert Decontaminate.of([str(path)]).benchmarks[0].counts == (12, 0, 0)


def test_a_long_page_is_searched_across_its_pieces(stage):
    for place in (449_950, 499_950, 950_000):
        page = "word " * (place // 5) + SUM + " word" * 20_000
        [match] = stage.search([page])
        assert page[match.start : match.stop] == SUM[:-1]


@given(st.lists(st.sampled_from([SUM, SUM[:80], SUM[80:], "", "?", QUIZ[1][0], "Rembrandt"])))
def test_a_page_is_judged_without_its_neighbours(stage, pages):
    matches = stage.search(pages)
    assert matches == [stage.search([page])[0] for page in pages]
    assert list(map(bool, matches)) == [page == SUM for page in pages]


def test_flagged_pages_get_columns_and_the_report_shows_them_beside_their_items(stage):
    pages = [
        BEFORE,
        f"\ufb01ne &amp; {SUM} <i>28",
        None,
        "日本で一番高い山は何という名前ですか。富士山",
    ]
    batch = Batch(None, 0, pa.table({"url": list("abcd")}), pages)
    [batch] = stage.stream(iter([batch]), None)
    assert batch.reasons.tolist() == ["", "contaminated", "", "contaminated"]
    columns = [batch.table[name].to_pylist()[:2] for name in (BENCHMARK, ITEM, SCORE)]
    assert columns == [[None, "quiz"], [None, 0], [None, 1.0]]

    stage.tally(statistics := Statistics(), batch)
    statistics = Statistics.from_json(json.loads(json.dumps(statistics.to_json())))
    described, examples = stage.describe(statistics), list(stage.examples(statistics))
    assert [(one["name"], one["pages"]) for one in described] == [("far", 1), ("quiz", 1)]
    benchmark, page, item = examples[1]
    assert (benchmark, page.source, page.text) == ("quiz", "b", plain(f"{SUM} <i>28"))
    assert item == f"{SUM}\nAnswer: 28\nChoice: 14\nChoice: 140"
    facts = {"manifest": {"contamination": described}, "contaminated": examples}
    shown = render("contamination.html", facts).decode()
    assert "2 pages held an item" in shown and "&lt;b&gt;Fuji" in shown and "<i>28" not in shown
