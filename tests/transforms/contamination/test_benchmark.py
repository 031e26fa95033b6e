"""Benchmarks in the layouts in which they are published."""

import csv
import gzip
import json
import pickle
import shutil

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from edusieve.models.errors import EdusieveError
from edusieve.transforms.contamination import benchmark
from edusieve.transforms.contamination.benchmark import Benchmark
from edusieve.transforms.contamination.columns import Item
from edusieve.transforms.stages.decontaminate import Decontaminate

Q = "Which metal is a liquid on a warm summer's day?"
RIGHT, WRONG = "Gallium", ["Iron", "Tin"]
CHOICES = ["Iron", "Tin", "Gallium"]
CHOSEN, OPEN = Item(Q, [RIGHT], WRONG), Item(Q, [RIGHT], [])
ALIASES = Item(Q, [RIGHT, "Ga"], [])
LABELLED = [{"text": text, "label": label} for text, label in zip(CHOICES, "ABC", strict=True)]
LAYOUTS = {
    "index": ({"question": Q, "choices": CHOICES, "answer": 2, "subject": "x"}, CHOSEN),
    "letter": ({"Question": Q, "A": "Iron", "B": "Tin", "C": RIGHT, "Answer": "(C)"}, CHOSEN),
    "from 1": (
        {"sentence": Q, "option1": "Iron", "option2": "Tin", "option3": RIGHT, "answer": "3"},
        CHOSEN,
    ),
    "labels": (
        {"question": Q, "choices": {"text": CHOICES, "label": ["7", "8", "9"]}, "answerKey": "9"},
        CHOSEN,
    ),
    "stem": ({"question": {"stem": Q, "choices": LABELLED}, "answerKey": "C"}, CHOSEN),
    "marks": ({"question": Q, "mc1_targets": {"choices": CHOICES, "labels": [0, 0, 1]}}, CHOSEN),
    "scores": ({"input": Q, "target_scores": {"Iron": 0, "Tin": 0.0, RIGHT: 1.0}}, CHOSEN),
    "by letter": (
        {
            "question": Q,
            "options": dict(zip("ABC", CHOICES, strict=True)),
            "answer": RIGHT,
            "answer_idx": "C",
        },
        CHOSEN,
    ),
    "endings": ({"ctx": Q, "ctx_a": "x", "endings": CHOICES, "label": "2"}, CHOSEN),
    "distractors": (
        {"question": Q, "distractor1": "Iron", "distractor2": "Tin", "correct_answer": RIGHT},
        CHOSEN,
    ),
    "semicolons": ({"Question": Q, "Best Answer": RIGHT, "Incorrect Answers": "Iron; Tin"}, CHOSEN),
    "hidden key": ({"question": Q, "choices": CHOICES, "label": -1}, Item(Q, [], CHOICES)),
    "code": ({"task_id": "x/1", "prompt": Q, "canonical_solution": RIGHT, "test": "x"}, OPEN),
    "spans": (
        {"question": Q, "context": "x", "answers": {"text": [RIGHT] * 2, "answer_start": [1, 1]}},
        OPEN,
    ),
    "list": ({"question": Q, "answer": [RIGHT, "Ga"]}, ALIASES),
    "aliases": (
        {"question": Q, "answer": {"value": "Ga", "aliases": [RIGHT], "type": "x"}},
        ALIASES,
    ),
    "number": ({"problem": Q, "answer": 31.0}, Item(Q, ["31"], [])),
}
ROW = LAYOUTS["index"][0]


def saved(path, *rows):
    path.parent.mkdir(exist_ok=True)
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(list(rows)), path)
    elif path.suffix == ".csv":
        with path.open("w", newline="") as file:
            csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
    else:
        data = "".join(json.dumps(row) + "\n" for row in rows).encode()
        path.write_bytes(gzip.compress(data) if path.suffix == ".gz" else data)
    return str(path)


@pytest.mark.parametrize("ending", ["parquet", "jsonl"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_usual_columns_are_found(tmp_path, layout, ending):
    row, item = LAYOUTS[layout]
    assert list(Benchmark.at(saved(tmp_path / f"b.{ending}", row)).items()) == [item]


@pytest.mark.parametrize("spelled", [CHOICES, json.dumps(CHOICES), "['Iron' 'Tin'\n 'Gallium']"])
def test_a_list_in_a_csv_cell_is_a_list(tmp_path, spelled):
    path = saved(tmp_path / "b.csv", ROW | {"choices": spelled})
    assert list(Benchmark.at(path).items()) == [CHOSEN]


def test_an_index_is_told_from_a_choice_that_is_a_number_by_all_rows(tmp_path):
    rows = [ROW | {"choices": ["1", "2", "3"], "answer": 1}, ROW | {"answer": 0}]
    items = Benchmark.at(saved(tmp_path / "b.csv", *rows)).items()
    assert [item.answers for item in items] == [["2"], ["Iron"]]


def test_a_stray_cell_does_not_turn_the_other_keys_into_answers(tmp_path):
    rows = [ROW | {"answer": key} for key in ["2.0"] * 9 + ["n/a"]]
    items = list(Benchmark.at(saved(tmp_path / "b.csv", *rows)).items())
    assert items == [CHOSEN] * 9 + [Item(Q, [], CHOICES)]


def test_the_user_names_columns_and_is_told_what_was_taken(tmp_path, caplog):
    row = {"intro": "Think.", "frage": Q, "x": "Iron", "y": RIGHT, "gut": "b", "answer": "no"}
    path = saved(tmp_path / "a,b.jsonl", row)
    with caplog.at_level("INFO", "edusieve"):
        stage = Decontaminate.of([f"{path},question=intro+frage,choices=x+y,answer=gut,name=mine"])
    assert list(stage.benchmarks[0].items()) == [Item(f"Think.\n{Q}", [RIGHT], ["Iron"])]
    said = "mine: took question=intro+frage, choices=x+y, answer=gut. Items: 1 looked for"
    assert said in caplog.text


@pytest.mark.parametrize(
    ("rows", "settings", "message"),
    [
        ([{"frage": Q, "antwort": RIGHT}], "", "question=COLUMN.*are: frage, antwort"),
        ([{"question": Q, "problem": Q, "answer": RIGHT}], "", "which column holds the questions"),
        ([{"text": Q, "url": "x"}], "", "which column holds the answers"),
        ([{"question": Q, "picks": CHOICES, "answer": "C"}] * 2, "", "choices=COLUMN"),
        ([ROW], ",question=nope", "no column `nope`"),
        ([{"question": "Why?", "answer": "So."}], "", "No item .* 1 too short"),
        ([], "", "has no rows"),
    ],
)
def test_it_stops_where_it_cannot_tell(tmp_path, rows, settings, message):
    with pytest.raises(EdusieveError, match=message):
        Benchmark.at(saved(tmp_path / "b.jsonl", *rows) + settings)


def test_questions_with_no_answers_are_taken_when_the_user_says_so(tmp_path):
    path = saved(tmp_path / "b.jsonl", {"prompt": Q * 2, "key": 7})
    assert list(Benchmark.at(f"{path},answer=").items()) == [Item(Q * 2, [], [])]


def test_a_folder_or_a_glob_is_one_benchmark_whose_files_have_the_same_columns(tmp_path):
    saved(tmp_path / "quiz/a.parquet", ROW)
    saved(tmp_path / "quiz/b.jsonl", ROW | {"answer": 0})
    for given in (f"{tmp_path}/quiz/", f"{tmp_path}/quiz/*.*"):
        found = Benchmark.at(given)
        assert (found.name, found.counts.indexed) == ("quiz", 2)
    saved(tmp_path / "quiz/c.jsonl", {"prompt": Q})
    with pytest.raises(EdusieveError, match=r"c\.jsonl has no column `question`"):
        Benchmark.at(f"{tmp_path}/quiz")


def test_the_fingerprint_is_of_the_items_whatever_their_place_and_format(tmp_path):
    one, other = saved(tmp_path / "b.parquet", ROW), saved(tmp_path / "c.jsonl", ROW)
    fsspec.filesystem("memory").put(saved(tmp_path / "b.jsonl.gz", ROW), "/far/b.jsonl.gz")
    before = Decontaminate.of([one, other]).fingerprint(None)
    assert Decontaminate.of([other, "memory://far/b.jsonl.gz", other]).fingerprint(None) == before
    saved(tmp_path / "b.parquet", ROW | {"answer": 1})
    assert Decontaminate.of([one, other]).fingerprint(None) != before
    with pytest.raises(EdusieveError, match="Two benchmarks are named b"):
        Decontaminate.of([one, "memory://far/b.jsonl.gz"])


def test_the_launcher_searches_by_the_index_that_it_checked(tmp_path):
    stage = Decontaminate.of([saved(tmp_path / "in/b.jsonl", ROW | {"question": f"Say: {Q}"})])
    shutil.rmtree(tmp_path / "in")
    [match] = stage.search([f"Say: {Q}\n{RIGHT}"])
    assert (match.benchmark, match.item) == ("b", 0)


def test_no_item_travels_and_a_worker_notices_a_changed_or_missing_file(tmp_path, monkeypatch):
    stage = Decontaminate.of([saved(tmp_path / "in/b.jsonl", ROW)])
    assert RIGHT.encode() not in pickle.dumps(stage) and len(pickle.dumps(stage)) < 1000
    saved(tmp_path / "in/b.jsonl", ROW | {"answer": 1})
    monkeypatch.setattr(benchmark, "_indexes", {})  # As in a process of its own.
    with pytest.raises(EdusieveError, match="changed after launch"):
        stage.search(["A page."])
    shutil.rmtree(tmp_path / "in")
    with pytest.raises(EdusieveError, match="a URL that every worker can read"):
        stage.search(["A page."])
