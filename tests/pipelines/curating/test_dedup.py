"""`curate --dedup`, from end to end. Random histories of it are in `test_histories.py`."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from edusieve.pipelines import curate
from edusieve.transforms.inputs import formats, listing
from tests.curating import write
from tests.transforms.duplicates.corpus import edited, page

A, B, C = (page(name, 100) for name in "abc")
EXACT = ("--threshold=0", "--dedup=exact")


def put(space, name, texts, **columns):
    ids = [f"{name[0]}{row}" for row in range(len(texts))]
    write(pa.table({"id": ids, "text": texts, **columns}), space.input / name)


def matches(space):
    rows = pq.read_table(space.output / "duplicates").to_pylist()
    return {row["id"]: row["matched_id"] for row in rows}


def test_copies_go_after_where_and_before_the_model_and_are_explained(space):
    put(space, "a.parquet", [A, B, "", B], dump=["x"] * 4, wanted=[False, True, True, True])
    near = f"{edited(B, [99])} <b>"
    put(space, "b.jsonl", [A, near, B, ""], dump=["y"] * 4, wanted=[True] * 4)
    assert space.run("--threshold=0", "--dedup=near", "--where=wanted", "--chunk-size=3") == 0
    assert (space.ids(), space.work()) == (["a1", "b0"], (2, 0))
    dropped = {"duplicate": 3, "empty_text": 2, "failed_where": 1}
    assert space.manifest()["pages"] == {"read": 8, "kept": 2, "dropped": dropped}
    assert matches(space) == {"a3": "a1", "b1": "a1", "b2": "a1"}
    group = {"file": str(space.input / "a.parquet"), "row": 1, "id": "a1", "copies": 3}
    assert space.manifest()["duplicates"]["largest_groups"] == [group]
    report = (space.output / "report.html").read_text()
    by_dump = report.split('id="duplicates-by-dump"')[1].split("</table>")[0]
    assert "25.0%" in by_dump and "50.0%" in by_dump
    assert f"<mark>{near.split()[-2]} &lt;b&gt;</mark>" in report
    assert f"<mark>{B.split()[-1]}</mark>" in report
    assert not list(space.output.glob("_state/current/*-matching/*"))
    # The output can be the input of another command.
    assert len(listing.list_inputs([str(space.output)])) == len(space.shards())


def test_new_files_are_checked_without_reading_the_old_and_a_recut_scores_nothing(
    space, monkeypatch
):
    put(space, "m.parquet", [A, B])
    assert space.run(*EXACT) == 0
    put(space, "a.parquet", [B, C])
    read, opened = formats.read, set()
    with monkeypatch.context() as patch:
        patch.setattr(formats, "read", lambda file, **k: opened.add(file.name) or read(file, **k))
        assert space.run(*EXACT) == 0
    assert (space.ids(), space.work()[0], opened) == (["a1", "m0", "m1"], 1, {"a.parquet"})

    recut = space.folder / "recut"
    assert curate.main([f"--scores={space.output}", f"--output={recut}", "--min-score=-9"]) == 0
    assert (space.ids(recut), space.work(recut)) == (space.ids(), (0, 3))


def test_a_copy_that_was_away_takes_a_forgotten_survivors_place_when_it_returns(space, capsys):
    put(space, "a.parquet", [A, B])
    put(space, "b.parquet", [C, A])
    assert space.run(*EXACT, "--top=100%") == 0
    assert space.run(*EXACT, "--top=100%", "--forget=a.parquet", "--exclude=b.parquet") == 0
    assert space.ids() == ["b0"]
    assert f"Put {space.input / 'b.parquet'} in --input" in capsys.readouterr().err
    assert space.manifest()["duplicates"]["orphans"] == {str(space.input / "b.parquet"): 1}
    (space.input / "a.parquet").unlink()
    assert space.run(*EXACT, "--top=100%") == 0
    assert (space.ids(), space.work(), matches(space)) == (["b0", "b1"], (1, 1), {})
    assert space.manifest()["duplicates"]["orphans"] == {}


def test_a_trial_and_a_run_that_only_scores_leave_nothing_to_score_twice(space):
    put(space, "a.parquet", [A, A, B, C], dump=["x"] * 4)
    put(space, "b.parquet", [A, B], dump=["x", "y"])
    flags = (*EXACT, "--dedup-within=dump")
    assert (space.run(*flags, "--limit=3"), space.ids()) == (0, ["a0", "a2"])
    assert (space.run(*flags, "--score-only"), space.work()[0]) == (0, 2)
    assert (space.run(*flags), space.work()[0]) == (0, 0)
    assert space.ids() == ["a0", "a2", "a3", "b1"]
    assert matches(space) == {"a1": "a0", "b0": "a0"}


def test_the_join_of_parts_drops_the_copies_and_scores_nothing(space):
    put(space, "a.parquet", [A, B, A, C])
    parts = [space.folder / f"part{number}" for number in range(2)]
    for number, output in enumerate(parts):
        assert space.run(*EXACT, f"--part={number}/2", "--chunk-size=2", output=output) == 0
    assert curate.main([*(f"--scores={one}" for one in parts), f"--output={space.output}"]) == 0
    assert (space.ids(), space.work()) == (["a0", "a1", "a3"], (0, 3))


def test_lost_signatures_and_tables_are_made_again(space, capsys):
    put(space, "a.parquet", [A, A])
    assert space.run(*EXACT) == 0
    next(space.output.glob("duplicates/*")).unlink()
    next(space.output.glob("_state/chunks/signatures/*/*")).write_bytes(b"PAR1")
    assert space.run(*EXACT) == 1
    assert "a.parquet are missing or damaged" in capsys.readouterr().err
    assert (space.run(*EXACT), space.work()[0], matches(space)) == (0, 0, {"a1": "a0"})

    assert space.run("--threshold=0") == 2
    assert "made with --dedup exact" in capsys.readouterr().err


@pytest.mark.parametrize("flags", [["--dedup-within=dump"], ["--dedup=fuzzy"]])
def test_wrong_options_are_refused(space, flags, capsys):
    put(space, "a.parquet", [A])
    assert space.run(*flags) == 2
    assert "near" in capsys.readouterr().err and not space.output.exists()


@pytest.mark.parametrize("more", [[], [page("d", 100), page("e", 100)]])
def test_no_pair_is_quoted_from_another_file_at_the_same_path(space, more):
    put(space, "a.parquet", [page("f", 100), A, B])
    assert space.run(*EXACT) == 0
    put(space, "a.parquet", [C, *more])
    put(space, "b.parquet", [B, page("g", 100), page("h", 100)])
    assert space.run(*EXACT, "--on-conflict=add") == 0
    assert matches(space) == {"b0": "a2"}
    assert space.manifest()["duplicates"]["pairs"] == []
