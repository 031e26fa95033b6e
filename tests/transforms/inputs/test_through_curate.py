"""Odd and remote inputs, from the command to the shards and the manifest."""

import gzip
import random

import fsspec
import pyarrow.parquet as pq
import pytest

from edusieve.transforms.inputs import download, remote
from tests import stores
from tests.support import fineweb, texts
from tests.transforms.inputs.files import fill, lines, parquet

ALL = "--threshold=0"


def test_clashes_repairs_and_side_files_are_told(space, capsys):
    rows = [{"text": "cell \ud83d", "id": True, "m": {"e": 1}}, {"text": 1984, "id": 1.5}]
    rows += [{"text": "atom", "id": 2, "m": {"e": 0.5}}]
    fill(space.input, {"dump=A/a.jsonl": lines(rows), "_SUCCESS": b""})
    fill(space.input, {"dump=B/000000_0": parquet([{"text": b"river", "m": {"e": False}}])})
    assert space.run(ALL, "--chunk-size=1") == 0
    assert space.table().drop_columns(["score", "int_score"]).to_pydict() == {
        "text": ["cell \ufffd", "1984", "atom", "river"],
        "id": ["true", "1.5", "2", None],
        "m": [{"e": "1"}, None, {"e": "0.5"}, {"e": "false"}],
        "dump": ["A", "A", "A", "B"],
    }
    assert b"edusieve" not in space.table().schema.serialize().to_pybytes()
    assert "since types clash: text, id, m.e." in capsys.readouterr().out
    assert space.run(ALL) == 0
    manifest = space.manifest()
    assert (manifest["stored_as_text"], manifest["repaired_characters"]) == (
        ["text", "id", "m.e"],
        1,
    )
    assert manifest["left_out"] == [{"path": f"{space.input}/_SUCCESS", "reason": "a marker"}]


def test_a_later_clash_turns_finished_shards_into_text(space):
    fill(space.input, {"a.parquet": parquet([{"text": "cell", "id": 1}])})
    assert space.run(ALL) == 0
    fill(
        space.input, {"b.jsonl": lines([{"text": "atom", "id": "x"}]), "deep.jsonl": b'{"a":' * 130}
    )
    assert space.run(ALL) == 1
    assert (space.ids(), space.manifest()["stored_as_text"]) == (["1", "x"], ["id"])
    [problem] = space.manifest()["problems"]
    assert "deep.jsonl" in problem


@pytest.fixture(scope="module")
def rows():
    noise = random.Random(0)
    return [
        {"text": f"{page[:20]} {noise.randbytes(700).hex()}", "id": str(i), "dump": f"CC-{i % 2}"}
        for i, page in enumerate(texts(3000))
    ]


@pytest.mark.parametrize("layout", [200, 130, "jsonl"])
def test_a_run_fetches_its_input_about_twice_and_a_trial_little(space, rows, layout, monkeypatch):
    # As on a cluster, where no task finds what another has fetched.
    monkeypatch.setattr(remote, "_recent", remote._Blocks(0))
    if layout == "jsonl":
        name, data = "a.jsonl.gz", gzip.compress(lines(rows), 1)
    else:
        name, data = "a.parquet", parquet(rows, row_group_size=layout, write_statistics=["dump"])
    with stores.hub({name: data}) as gate:
        assert space.run("--chunk-size=100", input="hf://datasets/org/crawl") == 0
        assert space.manifest()["pages"]["read"] == 3000
        assert 1.9 < sum(gate.sent) / len(data) <= 2.2
        gate.sent.clear()
        assert (
            space.run("--limit=50", input="hf://datasets/org/crawl", output=space.folder / "o") == 0
        )
        assert sum(gate.sent) / len(data) < 0.4


def test_a_lasting_outage_stops_the_run_without_blaming_the_file(space, monkeypatch, capsys):
    monkeypatch.setattr(download, "FIRST_WAIT", 0.001)
    with stores.web({"a.parquet": parquet([{"text": "cell"}])}) as gate:
        gate.fault = lambda request: (
            429 if request.headers.get("Range", "").startswith("bytes=4-") else None
        )
        assert space.run(input=f"{gate.url}/a.parquet") == 1
        said = capsys.readouterr().err
        assert (
            "answered 429, on every try" in said and "Mend" not in said and "Traceback" not in said
        )
        gate.fault = lambda request: None
        assert space.run(input=f"{gate.url}/a.parquet") == 0


def test_an_input_in_memory_is_not_taken_for_one_that_changes(space):
    with fsspec.open("memory://through-curate/a.parquet", "wb") as file:
        pq.write_table(fineweb(3), file)
    assert space.run("--threshold=0", input="memory://through-curate") == 0
    assert len(space.ids()) == 3
