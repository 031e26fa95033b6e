"""Columns whose type or letter case differs between files give the rows of a fresh run."""

import datetime as dt
from itertools import permutations

import pyarrow as pa
import pytest

from edusieve.models.errors import EdusieveError
from edusieve.transforms.inputs.storage import Folder
from edusieve.transforms.sql.expressions import Expression
from tests.curating import write
from tests.support import fineweb

ALL, NAN = "--keep=true", float("nan")
DAYS = [dt.datetime(2024, 1, 1 + row % 2) for row in range(12)]


def rows(space, output=None):
    table = space.table(output).drop_columns(["score", "int_score"])
    return sorted(table.to_pylist(), key=lambda row: row["url"])


def same_as_fresh(space, *flags):
    assert space.run(*flags, output=(fresh := space.folder / "fresh")) == 0
    assert rows(space) == rows(space, fresh) != []
    assert space.manifest()["pages"] == space.manifest(fresh)["pages"]


def test_a_rule_takes_its_types_from_all_files_that_were_seen(space):
    write(fineweb(3, n=["x", "y", "z"]), space.input / "a.parquet")
    write(fineweb(3, 1, n=[1, 2, 3], lang=["en", "de", "de"]), space.input / "b.parquet")
    write(fineweb(3, 2), space.input / "c.parquet")
    assert space.run(ALL, "--where=lang = 'en' OR n = 'x'") == 0
    assert sorted(row["n"] for row in rows(space)) == ["1", "x"]


def test_a_top_share_by_a_column_of_two_types_follows_a_new_file(space):
    flags = ["--top=50%", "--per=date", "--by=token_count"]
    write(fineweb(12, date=DAYS), space.input / "a.parquet")
    write(fineweb(12, 1, date=[str(day) for day in DAYS]), space.input / "b.jsonl")
    assert space.run(*flags) == 0
    third = fineweb(12, 2, date=[str(day) for day in DAYS], token_count=[1] * 12)
    write(third, space.input / "c.jsonl")
    assert space.run(*flags) == 0
    same_as_fresh(space, *flags)
    assert sum(cut["taken"] for cut in space.manifest()["top"].values()) == len(rows(space)) == 18


@pytest.mark.parametrize("option", ["--keep", "--where"])
@pytest.mark.parametrize("numbered", ["a.parquet", "c.jsonl"])
def test_a_kill_does_not_change_what_a_rule_sees(space, monkeypatch, option, numbered):
    flags, commit = [f"{option}=hash(id) % 2 = 0"], Folder.commit
    write(fineweb(40, id=range(40)), space.input / numbered)
    write(fineweb(40, 1), space.input / "b.jsonl")

    def die(folder, finished, name):
        if name.startswith("data/"):
            raise OSError("killed")
        commit(folder, finished, name)

    with monkeypatch.context() as patch:
        patch.setattr(Folder, "commit", die)
        assert space.run(*flags) == 1
    assert space.run(*flags) == 0
    same_as_fresh(space, *flags)
    assert space.run(*flags, input=space.input / numbered, output=space.folder / "alone") == 0
    alone = {row["url"] for row in rows(space, space.folder / "alone")}
    assert alone == {row["url"] for row in rows(space) if row["id"].isdigit()}


@pytest.mark.parametrize("input_stays", [True, False])
@pytest.mark.parametrize(
    ("value", "as_text"), [(b"\xff\x01", "\\xff\x01"), ({"x": b"\xff"}, '{"x": "\\\\xff"}')]
)
def test_a_forgotten_clash_gives_the_first_value_or_stays_text(space, value, as_text, input_stays):
    write(fineweb(1, raw=[value]), space.input / "a.parquet")
    assert space.run(ALL) == 0
    write(fineweb(1, 1, raw=["text"]), space.input / "b.jsonl")
    assert space.run(ALL) == 0
    if not input_stays:
        (space.input / "a.parquet").unlink()
    for _ in range(2):
        assert space.run(ALL, "--forget=b.jsonl") == 0
        assert space.table()["raw"].to_pylist() == [value if input_stays else as_text]


def test_the_order_in_which_types_arrive_does_not_show(space):
    values = {"a.jsonl": [1, 2], "b.jsonl": [1, 2.5], "c.parquet": ["x", "y"]}
    for number, order in enumerate(list(permutations(values))[::2]):
        inputs, output = space.folder / f"in{number}", space.folder / f"out{number}"
        for name in order:
            path = inputs / name
            write(fineweb(2, ord(name[0]), n=values[name]), path)
            if name == "b.jsonl":
                path.write_text(path.read_text().replace('"n": 1.0', '"n": 1'))
            assert space.run(ALL, input=inputs, output=output) == 0
        assert [row["n"] for row in rows(space, output)] == ["1", "2", "1", "2.5", "x", "y"]


@pytest.mark.parametrize("option", ["--where", "--keep"])
def test_a_rule_finds_a_column_in_any_letter_case(space, option):
    write(fineweb(2, Lang=["en", "de"]), space.input / "a.parquet")
    write(fineweb(2, 1, lang=["de", "en"]), space.input / "b.parquet")
    write(fineweb(2, 2, LANG=["en", None], lang=[None, "en"]), space.input / "c.jsonl")
    assert space.run(f"{option}=lang = 'en'", *["--threshold=0"] * (option == "--where")) == 0
    assert space.ids() == ["<urn:0:0>", "<urn:1:1>", "<urn:2:0>", "<urn:2:1>"]


def holds(sql, launch, file=None):
    rule = Expression.checked("--where", sql, "BOOLEAN", pa.table(launch).schema)
    return rule.holds(pa.table(file or launch)).tolist()


@pytest.mark.parametrize(
    ("sql", "columns"),
    [
        ("q > 0.9", {"q": [NAN, 1.0]}),
        ("NOT q < 0.9", {"q": pa.array([NAN, 1.0], pa.float32())}),
        ("m.q > 0.9", {"m": [{"q": NAN}, {"q": 1.0}]}),
        ("list_max(qs) > 0.9", {"qs": [[NAN, 0.1], [1.0]]}),
        ("good / total > 0.9", {"good": [0, 5], "total": [0, 5]}),
    ],
)
def test_nan_is_null(sql, columns):
    assert holds(sql, columns) == [False, True]


@pytest.mark.parametrize(
    ("sql", "launch", "file"),
    [
        ("n > 5", {"n": [0]}, {"n": ["1", "7.5"]}),
        ("n LIKE '7%'", {"n": ["x"]}, {"n": [1, 7]}),
        ("n IN ('x', '7')", {"n": [0]}, {"n": [1, 7]}),
        ("year(d) = 2024", {"d": DAYS}, {"d": ["2023-01-01T00:00:00Z", "2024-01-01T00:00:00Z"]}),
        ("coalesce(m.a, m.b) = 1", {"m": [{"a": 0, "b": 0}]}, {"m": [{"b": 0}, {"b": 1}]}),
        ("m.title = 'x'", {"m": [{"title": ""}]}, {"M": [{"Title": "y"}, {"Title": "x"}]}),
    ],
)
def test_a_file_is_judged_also_where_its_types_do_not_suit_the_rule(sql, launch, file):
    assert holds(sql, launch, file) == [False, True]


@pytest.mark.parametrize(
    "clock",
    [
        "age(d)",
        "d.age()",
        "current_localtimestamp()",
        "current_localtime()",
        "ago(INTERVAL 1 DAY)",
        "current_date",
        "localtimestamp",
        "TODAY()",
        "pg_postmaster_start_time()",
    ],
)
def test_clocks_are_refused(clock):
    with pytest.raises(EdusieveError, match="every run gives the same rows"):
        holds(f"{clock} IS NULL", {"d": DAYS, "today": DAYS})


@pytest.mark.parametrize("name", ["today", "now", "age", "localtime"])
def test_a_column_may_have_a_clocks_name(name):
    columns = {name: DAYS[:2], "d": DAYS[:1] * 2}
    assert holds(f"age({name}, d) > INTERVAL 1 HOUR", columns) == [False, True]
