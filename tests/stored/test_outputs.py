"""Outputs, saved scores and prefilters of format 1 open with the same rows, and cost nothing."""

import json
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from edusieve.pipelines import curate, prefilter
from edusieve.transforms.inputs import schemas
from edusieve.transforms.inputs.listing import size_and_stamp
from tests.support import fineweb, save

PAGES = ["--input=in", "--model=model", "--precision=fp32"]
CATALOG = "finished/_state/catalog.json"
SKIPPING = ["--prefilter=prefilter", "--audit-share=0.3"]


def rows(output):
    paths = Path(output).glob("data/*/*")
    return {str(path.relative_to(output)): pq.read_table(path) for path in paths}


def manifest(output):
    return json.loads(Path(output, "manifest.json").read_text())


@pytest.mark.parametrize(("output", "flags"), [("finished", []), ("prefiltered", SKIPPING)])
def test_a_finished_output_stays_as_it_is(v1, output, flags):
    shards, counts = rows(output), manifest(output)["pages"]
    for _ in range(2):
        assert curate.main([*PAGES, *flags, f"--output={output}"]) == 0
        after = manifest(output)
        assert (rows(output), after["pages"]) == (shards, counts)
        assert (after["complete"], after["last_run"]["scored"]) == (True, 0)


def test_a_finished_output_outlives_its_input(v1):
    shards = rows("finished")
    for path in Path("in").iterdir():
        path.unlink()
    assert curate.main([*PAGES, "--output=finished"]) == 0
    assert (rows("finished"), manifest("finished")["pages"]["read"]) == (shards, 160)


def test_another_file_under_a_finished_files_name_is_a_conflict(v1):
    shards = rows("finished")
    save(fineweb(100, seed=7), "in/a.parquet")
    assert (curate.main([*PAGES, "--output=finished"]), rows("finished")) == (1, shards)


def test_a_copy_of_an_untouched_input_is_written_once(v1):
    for path in Path("finished/_state").rglob("*.json"):
        for entry in json.loads(Path(__file__).with_name("v1").joinpath(CATALOG).read_text()):
            now = size_and_stamp(f"in/{Path(entry['file']['url']).name}")[1]
            path.write_text(path.read_text().replace(entry["file"]["stamp"], now))
    shards = rows("finished")
    assert curate.main([*PAGES, "--output=finished"]) == 0
    assert manifest("finished")["last_run"]["workers"] == 0
    shutil.copy("in/a.parquet", "in/copy.parquet")
    assert (curate.main([*PAGES, "--output=finished"]), rows("finished")) == (0, shards)
    assert manifest("finished")["pages"]["dropped"]["duplicate_file"] == 100


def test_shards_without_a_checksum_are_verified(v1):
    shards, path = rows("finished"), Path("finished/data/CC-MAIN-2024-18/a.parquet")
    path.write_bytes((data := path.read_bytes())[:200] + bytes(300) + data[500:])
    shutil.move("in/a.parquet", "a.parquet")
    assert curate.main([*PAGES, "--output=finished", "--verify"]) == 1
    shutil.move("a.parquet", "in/a.parquet")
    assert (curate.main([*PAGES, "--output=finished"]), rows("finished")) == (0, shards)


def test_a_column_that_format_1_kept_as_score_in_capitals_keeps_its_values(v1):
    """The fixture's shards are given such a column, as that release would have written it."""
    for path in Path("finished/_state/receipts").iterdir():
        receipt = json.loads(path.read_text())
        columns = schemas.decode(receipt["columns"]).append(pa.field("Score", pa.int64()))
        for shard in receipt["shards"]:
            table = pq.read_table(name := f"finished/{shard['path']}")
            pq.write_table(table.add_column(9, "Score", pa.repeat(7, len(table))), name)
            shard["bytes"] = Path(name).stat().st_size
        path.write_text(json.dumps(receipt | {"columns": schemas.encode(columns)}))
    before = rows("finished")
    shutil.rmtree("in")
    Path("in").mkdir()
    assert curate.main([*PAGES, "--output=finished"]) == 0
    assert rows("finished") == {
        k: v.rename_columns({"Score": "input_score"}) for k, v in before.items()
    }


def test_a_moved_input_is_known_again(v1):
    shards = rows("finished")
    shutil.move("in", "moved")
    assert curate.main([*PAGES[1:], "--input=moved", "--output=finished"]) == 0
    assert (rows("finished"), manifest("finished")["last_run"]["scored"]) == (shards, 0)


@pytest.mark.parametrize(
    ("output", "unscored"), [("killed-scoring", 60), ("killed-writing", 0), ("scores", 0)]
)
def test_an_unfinished_output_is_finished(v1, output, unscored):
    assert curate.main([*PAGES, f"--output={output}"]) == 0
    assert manifest(output)["last_run"]["scored"] == unscored
    assert manifest(output)["pages"] == manifest("finished")["pages"]
    ids = [{name: table["id"] for name, table in rows(one).items()} for one in (output, "finished")]
    assert ids[0] == ids[1]


@pytest.mark.parametrize("lender", ["finished", "scores"])
def test_saved_scores_are_borrowed(v1, lender):
    assert curate.main(["--model=model", f"--scores={lender}", "--output=new"]) == 0
    assert (rows("new"), manifest("new")["last_run"]["scored"]) == (rows("finished"), 0)


def test_a_prefilter_skips_the_same_pages(v1):
    assert curate.main([*PAGES, *SKIPPING, "--output=new"]) == 0
    assert manifest("new")["pages"] == manifest("prefiltered")["pages"]


def test_saved_scores_train_a_prefilter(v1, capsys):
    assert prefilter.main(["--scores=finished", "--recall=0.7", "--output=new"]) == 0
    assert "Scoring with" not in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "field", "flags"),
    [
        ("finished/_state/run.json", "format_version", ["--output=finished"]),
        ("finished/_state/run.json", "format_version", ["--scores=finished", "--output=new"]),
        ("prefilter/prefilter.json", "format", [*SKIPPING, "--output=new"]),
    ],
)
def test_a_newer_format_is_refused_by_name(v1, capsys, name, field, flags):
    Path(name).write_text(json.dumps(json.loads(Path(name).read_text()) | {field: 99}))
    assert curate.main([*PAGES, *flags]) == 2
    assert "Upgrade" in capsys.readouterr().err


def test_the_report_counts_old_and_new_files_together(v1):
    old = manifest("finished")["int_score_histogram"]
    save(fineweb(50, seed=7), "in/new.parquet")
    assert curate.main([*PAGES, "--output=finished"]) == 0
    after, report = manifest("finished"), Path("finished/report.html").read_text()
    assert sum(after["int_score_histogram"].values()) == sum(old.values()) + 50
    assert f"--threshold 3</label></td><td>2.5</td><td>{after['pages']['kept']}<" in report
    assert report.count('class="verdict') == report.count("<article>") > 0


def test_a_takedown_keeps_every_other_row_of_an_old_output(v1):
    before = pa.concat_tables(rows("finished").values()).to_pylist()
    shutil.rmtree("in")
    Path("sites.txt").write_text(before[0]["url"])
    assert curate.main([*PAGES, "--output=finished", "--block-sites=sites.txt"]) == 0
    assert pa.concat_tables(rows("finished").values()).to_pylist() == before[1:]
    assert manifest("finished")["pages"]["dropped"]["blocked_site"] == 1
