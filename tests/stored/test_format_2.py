"""Outputs of format 2 open with the same rows, and no page that they scored is scored again."""

import shutil
from pathlib import Path

import pytest

from edusieve.pipelines import curate, prepare
from edusieve.transforms.stages.cleaning import addresses
from tests.crawls import html, prose, response, save_warc
from tests.curating import write
from tests.stored.test_outputs import manifest, rows
from tests.stored.write_v2 import DEDUPLICATED, PAGES, TOP
from tests.support import fineweb

FINISHED = {"finished": PAGES, "top": TOP, "deduplicated": DEDUPLICATED}
COUNTS = ("pages", "tokens_kept", "int_score_histogram", "score_ranges", "top", "shards", "columns")


def counts(output):
    return {name: manifest(output).get(name) for name in COUNTS}


def scored(output):
    return manifest(output)["last_run"]["scored"]


@pytest.mark.parametrize("output", FINISHED)
def test_a_finished_output_stays_as_it_is_also_without_its_input(v2, output):
    before = rows(output), counts(output)
    for _ in range(2):
        assert curate.main([*FINISHED[output], f"--output={output}"]) == 0
        assert (rows(output), counts(output), scored(output)) == (*before, 0)
        assert manifest(output)["complete"]
        for path in Path("in").iterdir():
            path.unlink()


@pytest.mark.parametrize("output", FINISHED)
def test_a_new_file_costs_only_itself_and_gives_the_rows_of_a_fresh_run(v2, output):
    write(fineweb(20, seed=7, token_count=[9] * 20), Path("in/c.parquet"))
    assert curate.main([*FINISHED[output], f"--output={output}"]) == 0
    assert curate.main([*FINISHED[output], f"--scores={output}", "--output=new"]) == 0
    assert (scored(output), scored("new")) == (20, 0)
    assert (rows(output), counts(output)) == (rows("new"), counts("new"))


@pytest.mark.parametrize(("output", "unscored"), [("killed-scoring", 60), ("killed-writing", 0)])
def test_a_killed_run_is_finished(v2, output, unscored):
    assert curate.main([*PAGES, f"--output={output}"]) == 0
    assert (scored(output), manifest(output)["pages"]) == (unscored, manifest("finished")["pages"])
    ids = [{name: table["id"] for name, table in rows(one).items()} for one in (output, "finished")]
    assert ids[0] == ids[1]


@pytest.mark.parametrize("lender", FINISHED)
def test_scores_and_settings_are_lent(v2, lender):
    assert curate.main([f"--scores={lender}", "--output=new"]) == 0
    assert (rows("new"), scored("new")) == (rows(lender), 0)


def test_parts_are_joined(v2):
    assert curate.main(["--scores=part-*", "--output=new"]) == 0
    assert (rows("new"), scored("new")) == (rows("finished"), 0)


def test_prepared_pages_stay_as_they_are(v2):
    before = rows("prepared"), counts("prepared")
    for _ in range(2):
        assert prepare.main(["--input=warcs", "--output=prepared"]) == 0
        assert (rows("prepared"), counts("prepared")) == before
        assert "other_language" in Path("prepared/report.html").read_text()
        shutil.rmtree("warcs")
        Path("warcs").mkdir()


def test_prepared_pages_are_not_extracted_again_when_their_files_move(v2, monkeypatch):
    monkeypatch.setattr(addresses, "without_addresses", str.upper)  # Today's texts are others.
    before = rows("prepared"), counts("prepared")
    Path("warcs").rename("moved")
    for _ in range(2):
        assert prepare.main(["--input=moved", "--output=prepared"]) == 0
        assert (rows("prepared"), counts("prepared")) == before
        assert all("/moved/" in one["path"] for one in manifest("prepared")["inputs"])


def test_a_killed_prepare_is_finished(v2):
    assert prepare.main(["--input=warcs", "--output=killed-preparing"]) == 0
    assert rows("killed-preparing") == rows("prepared")
    assert counts("killed-preparing") == counts("prepared")


def test_prepared_pages_go_on_with_finewebs_rules(v2):
    pages = [response(html(prose(7) + " {")), response(html(prose(8)), X_Robots_Tag="noai")]
    save_warc(Path("warcs/c.warc.gz"), pages)
    kept = manifest("prepared")["pages"]["kept"]
    assert prepare.main(["--input=warcs", "--output=prepared"]) == 0
    after = manifest("prepared")["pages"]
    assert (after["kept"], after["dropped"]["curly_bracket"]) == (kept + 1, 1)
