"""`curate --recall`: one run samples, learns a prefilter and goes on with it."""

from collections import Counter

import pytest

from edusieve.models.inference.scorer import Scorer
from edusieve.models.prefilter.prefilter import Prefilter
from edusieve.transforms.state.output import Output
from tests.curating import Workspace
from tests.pipelines.running.test_histories import killed_after
from tests.support import fineweb, save

PAGES, FLAGS = 2400, ("--min-score=3", "--max-tokens=24", "--precision=fp32", "--chunk-size=300")
RECALL = (*FLAGS, "--recall=0.8")


def fill(space):
    for seed in range(2):
        languages = ["en", "de", "en"] * (PAGES // 6)
        save(fineweb(PAGES // 2, seed, language=languages), space.input / f"{seed}.parquet")
    return space


@pytest.fixture
def scored(monkeypatch):
    """How often each text reached the model."""
    seen, stream = Counter(), Scorer.stream

    def watched(self, pages, *rest):
        return stream(self, (seen.update([page]) or page for page in pages), *rest)

    monkeypatch.setattr(Scorer, "stream", watched)
    return seen


@pytest.fixture(scope="module")
def learnt(tmp_path_factory, model):
    space = fill(Workspace(tmp_path_factory.mktemp("learnt"), model))
    assert space.run(*RECALL) == 0
    return space


def test_it_skips_pages_and_the_rest_gives_the_exact_result(learnt, tmp_path, scored):
    manifest = learnt.manifest()
    skipped = manifest["pages"]["dropped"]["prefilter"]
    assert skipped > 100
    assert learnt.work() == (PAGES - skipped, 0)
    assert manifest["prefilter"]["promised_recall"] == 0.8

    exact = tmp_path / "exact"
    assert learnt.run(*FLAGS, "--scores", learnt.output, output=exact) == 0
    assert scored.total() == skipped
    assert set(learnt.ids()) <= set(learnt.ids(exact))
    assert len(learnt.ids()) >= 0.8 * len(learnt.ids(exact))


def test_kills_change_no_row_and_cost_no_saved_score(learnt, space, scored):
    fill(space)
    for allowed in (16, 22, 30):
        with killed_after(allowed):
            assert space.run(*RECALL) != 0
    assert space.run(*RECALL) == 0
    assert space.ids() == learnt.ids()
    assert scored.total() <= learnt.work()[0] + 3 * 300  # A kill costs the chunk in hand.

    scored.clear()
    for path in space.input.iterdir():
        path.touch()
    assert space.run(*RECALL) == 0
    assert (space.ids(), scored.total()) == (learnt.ids(), 0)

    save(fineweb(300, seed=7), space.input / "new.parquet")
    assert space.run(*RECALL) == 0
    assert 0 < scored.total() == space.work()[0] < 300


def test_a_run_that_is_replaced_while_it_learns_saves_no_prefilter(space, monkeypatch, capsys):
    files = Prefilter.files

    def replaced_meanwhile(prefilter):
        Output(str(space.output), "newer").claim({})
        return files(prefilter)

    monkeypatch.setattr(Prefilter, "files", replaced_meanwhile)
    assert fill(space).run(*RECALL) == 1
    assert "A newer run took over" in capsys.readouterr().err
    assert not (space.output / "prefilter").exists()


def test_the_sample_is_of_the_pages_that_reach_the_model(space, scored):
    assert fill(space).run(*RECALL, "--where=language = 'de'", "--dedup=exact") == 0
    dropped = space.manifest()["pages"]["dropped"]
    assert set(scored.values()) == {1}
    assert scored.total() + dropped["prefilter"] + dropped.get("duplicate", 0) == PAGES // 3


def test_another_threshold_does_not_take_over_the_skipped_pages(learnt, tmp_path):
    flags = ["--scores", learnt.output, *FLAGS[1:], "--min-score=1.5"]
    assert learnt.run(*flags, output=tmp_path / "exact") == 0
    assert learnt.run(*flags, "--recall=0.95", output=tmp_path / "lower") == 0
    assert len(learnt.ids(tmp_path / "lower")) >= 0.95 * len(learnt.ids(tmp_path / "exact"))


def test_a_small_input_is_scored_whole_and_a_larger_one_learns_later(space, scored, capsys):
    save(fineweb(40, seed=9), space.input / "small.parquet")
    assert space.run(*RECALL) == 0
    assert "all were scored" in capsys.readouterr().out
    assert (scored.total(), space.work(), space.manifest()["prefilter"]) == (40, (40, 0), None)
    assert fill(space).run(*RECALL) == 0
    assert space.manifest()["pages"]["dropped"]["prefilter"]


@pytest.mark.parametrize("flag", ["--top=10%", "--keep=true", "--part=0/2", "--prefilter=x"])
def test_what_it_cannot_promise_is_refused(space, flag, capsys):
    save(fineweb(4), space.input / "a.parquet")
    assert space.run("--recall=0.9", flag) == 2
    assert "--recall" in capsys.readouterr().err
    assert not space.output.exists()


def test_its_output_is_an_input_and_its_other_cuts_score_nothing(learnt, space):
    assert "--scored-only" in (learnt.output / "report.html").read_text()
    assert space.run("--threshold=0", "--max-tokens=8", input=learnt.output) == 0
    assert space.ids() == learnt.ids()


def test_a_takedown_leaves_the_audit_as_it_was(space):
    assert fill(space).run(*RECALL) == 0
    before = space.manifest()["prefilter"]
    (sites := space.folder / "sites.txt").write_text("example.org")
    assert space.run(*RECALL, f"--block-sites={sites}") == 0
    assert (space.manifest()["pages"]["kept"], space.manifest()["prefilter"]) == (0, before)
