import json
import os
import shlex
import shutil

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from edusieve.models.cache import outputs
from edusieve.models.classifiers import loading, source
from edusieve.models.classifiers.transformer import load_classifier
from edusieve.models.inference import hardware
from edusieve.models.inference.scorer import Scorer
from edusieve.models.keep import Keep
from edusieve.models.prefilter.prefilter import Prefilter
from edusieve.pipelines import curate, prefilter
from edusieve.transforms.inputs.storage import Folder
from tests.models.classifiers.models import tiny
from tests.support import fineweb, save, texts, tiny_classifier

PAGES = 400
RECALL = ("--recall", 0.8)


def run(command, *flags):
    return command.main([str(flag) for flag in flags])


def load(folder):
    return Prefilter.load(Folder(str(folder)).read)


def manifest(output):
    return json.loads((output / "manifest.json").read_text())


def kept(output):
    table = pa.concat_tables(pq.read_table(path) for path in output.glob("data/*/*.parquet"))
    return dict(zip(table["id"].to_pylist(), table["score"].to_pylist(), strict=True))


@pytest.fixture
def scored_now(monkeypatch, tmp_path):
    """The texts that reach the real model, starting from an empty cache."""
    monkeypatch.setenv("EDUSIEVE_CACHE", str(tmp_path / "cache"))
    seen, stream = [], Scorer.stream

    def watched(self, pages, *rest):
        return stream(self, (seen.append(page) or page for page in pages), *rest)

    monkeypatch.setattr(Scorer, "stream", watched)
    return seen


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    return save(fineweb(PAGES), tmp_path_factory.mktemp("pages") / "crawl[1].parquet")


@pytest.fixture(scope="module")
def made(tmp_path_factory, pages, model):
    folder = tmp_path_factory.mktemp("prefilter")
    assert run(prefilter, "--input", pages, "--model", model, *RECALL, "--output", folder) == 0
    return folder


@pytest.fixture(scope="module")
def cut(pages, model):
    def cut(output, *flags, model=model):
        common = ("--input", pages, "--model", model, "--chunk-size", 150)
        return run(curate, *common, "--output", output, *flags)

    return cut


@pytest.fixture(scope="module")
def exact(tmp_path_factory, cut):
    output = tmp_path_factory.mktemp("exact")
    assert cut(output) == 0
    return output


@pytest.fixture(scope="module")
def filtered(tmp_path_factory, cut, made):
    output = tmp_path_factory.mktemp("filtered")
    assert cut(output, "--prefilter", made, "--audit-share", 0.3) == 0
    return output


@pytest.fixture
def from_column(tmp_path, encoder):
    def from_column(scores, *flags, output=tmp_path / "column"):
        path = save(fineweb(PAGES, quality=scores), tmp_path / "scored.parquet")
        common = ("--input", path, "--score-column", "quality", "--encoder", encoder, *RECALL)
        return run(prefilter, *common, "--output", output, *flags)

    return from_column


def casino_scores():
    return [4 * ("casino" in page.split()[:8]) for page in texts(PAGES)]


def test_it_records_its_model_and_promise(made, model, exact):
    found = load(made)
    assert sorted(os.listdir(made)) == ["prefilter.json", "student.safetensors"]
    assert found.model == source.resolve(model).fingerprint
    assert (found.keep, found.recall) == (Keep(), 0.8)
    assert (found.sample["pages"], found.sample["kept"]) == (PAGES, len(kept(exact)))


def test_curate_scores_only_what_gets_through_and_the_audit(made, exact, filtered):
    through, result = load(made).passes(texts(PAGES)), manifest(filtered)
    audit = result["prefilter"]
    assert result["complete"]
    assert 0 < audit["audited"] < (~through).sum()
    assert result["last_run"]["scored"] == through.sum() + audit["audited"]
    assert result["pages"]["dropped"]["prefilter"] == PAGES - result["last_run"]["scored"]
    saved = [pq.read_table(path)["score"] for path in filtered.glob("_scores/*/*/*.parquet")]
    assert sum(part.null_count for part in saved) == result["pages"]["dropped"]["prefilter"]

    all_kept, ours = kept(exact), kept(filtered)
    assert ours == pytest.approx({name: all_kept[name] for name in ours}, abs=1e-4)
    passed = all_kept.keys() & {f"<urn:0:{row}>" for row in np.flatnonzero(through)}
    assert passed <= ours.keys()
    assert len(ours) == len(passed) + audit["audited_kept"]
    low, high = audit["recall_interval"]
    assert low <= len(passed) / len(all_kept) <= high


def test_a_later_exact_run_scores_only_the_missing_pages(tmp_path, cut, exact, filtered):
    assert cut(tmp_path, "--scores", filtered) == 0
    skipped = manifest(filtered)["pages"]["dropped"]["prefilter"]
    assert manifest(tmp_path)["last_run"]["scored"] == skipped
    assert kept(tmp_path) == pytest.approx(kept(exact), abs=1e-4)


def test_another_threshold_after_a_prefilter_loses_nothing(tmp_path, cut, exact, filtered):
    assert cut(tmp_path, "--scores", filtered, "--threshold", 2) == 0
    histogram = manifest(exact)["int_score_histogram"]
    assert len(kept(tmp_path)) == sum(histogram[grade] for grade in "2345")


def test_borrowed_scores_do_not_count_as_having_got_through(tmp_path, cut, exact, made, filtered):
    assert cut(tmp_path, "--scores", exact, "--prefilter", made, "--audit-share", 0.3) == 0
    assert manifest(tmp_path)["prefilter"] == manifest(filtered)["prefilter"]
    assert manifest(tmp_path)["last_run"]["scored"] == 0


def test_scored_only_drops_what_a_prefilter_skipped(tmp_path, cut, filtered):
    assert cut(tmp_path, "--scores", filtered, "--scored-only") == 0
    assert (kept(tmp_path), manifest(tmp_path)["last_run"]["scored"]) == (kept(filtered), 0)


def test_curate_refuses_another_model_or_threshold(tmp_path, cut, made, capsys):
    assert cut(tmp_path / "out", "--prefilter", made, "--threshold", 2) == 2
    assert "made for int_score >= 3" in capsys.readouterr().err
    assert cut(tmp_path / "out", "--prefilter", made, "--keep=score > 1") == 2
    assert "not this run's rule" in capsys.readouterr().err
    other = tiny_classifier(tmp_path / "other", seed=1)
    assert cut(tmp_path / "out", "--prefilter", made, model=other) == 2
    assert "another model" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_a_column_goes_with_any_model_and_a_broken_promise_is_loud(
    tmp_path, from_column, cut, exact, capsys
):
    assert from_column(casino_scores()) == 0
    assert load(tmp_path / "column").model is None
    assert cut(tmp_path / "out", "--prefilter", tmp_path / "column", "--audit-share", 1) == 0
    assert manifest(tmp_path / "out")["prefilter"]["below_promise"]
    assert "BELOW ITS PROMISE" in capsys.readouterr().err
    assert kept(tmp_path / "out").keys() == kept(exact).keys()


def test_it_prints_the_share_the_speed_up_and_the_next_command(tmp_path, from_column, capsys):
    assert from_column(casino_scores(), "--min-score=0.5", output=tmp_path / "a b") == 0
    out, share = capsys.readouterr().out, load(tmp_path / "a b").share
    assert f"{share:.1%} of pages get through" in out
    assert f"about {1 / (share + 0.02 * (1 - share)):.1f} times" in out
    options = curate.make_parser().parse(shlex.split(out.splitlines()[-1])[2:])
    assert (options.prefilter, options.min_score) == (str(tmp_path / "a b"), 0.5)


def test_saved_scores_need_no_model_time(tmp_path, pages, exact, made, scored_now):
    assert run(prefilter, "--scores", exact, *RECALL, "--output", tmp_path / "a") == 0
    moved = shutil.copy(pages, tmp_path / "moved.parquet")
    flags = ("--scores", exact, "--input", moved, "--threshold", 2)
    assert run(prefilter, *flags, "--output", tmp_path / "b") == 0
    assert not scored_now
    assert (load(tmp_path / "a").model, load(tmp_path / "b").keep) == (load(made).model, Keep(2))
    assert load(tmp_path / "a").cut == pytest.approx(load(made).cut, abs=1e-3)


def test_saved_scores_serve_with_a_models_own_settings_only(tmp_path, cut, scored_now, capsys):
    tiny(model := tmp_path / "finepdfs_edu_classifier_x", "modernbert")
    own, other, skip = (tmp_path / name for name in ("own", "other", "skip"))
    assert cut(own, "--threshold", 0, model=model) == 0
    rule = f"--min-score={np.median(list(kept(own).values()))}"
    scored_now.clear()
    assert run(prefilter, "--scores", own, rule, *RECALL, "--output", skip) == 0
    assert not scored_now
    assert load(skip).model == loading.pin(str(model)).fingerprint
    assert load(skip).model != source.resolve(str(model)).fingerprint
    assert cut(tmp_path / "out", "--scores", own, rule, "--prefilter", skip, model=model) == 0

    assert cut(other, "--max-tokens", 8, "--limit", 20, model=model) == 0
    assert run(prefilter, "--scores", other, rule, *RECALL, "--output", skip) == 2
    assert "settings of your own" in capsys.readouterr().err


@pytest.mark.parametrize("gap", ["prefilter", "limit", "changed"])
def test_gaps_in_saved_scores_are_scored_so_the_sample_stays_fair(
    tmp_path, pages, cut, filtered, made, scored_now, gap
):
    earlier, missing = filtered, manifest(filtered)["pages"]["dropped"]["prefilter"]
    if gap == "limit":
        earlier, missing = tmp_path / "trial", PAGES - 200
        assert cut(earlier, "--limit", 200) == 0
    if gap == "changed":
        earlier, missing, crawl = tmp_path / "old", 50, tmp_path / "crawl.parquet"
        save(fineweb(PAGES, text=["since replaced"] * 50 + texts(PAGES)[50:]), crawl)
        model = load(made).model_name
        assert run(curate, "--input", crawl, "--model", model, "--output", earlier) == 0
        shutil.copy(pages, crawl)
    scored_now.clear()
    assert run(prefilter, "--scores", earlier, *RECALL, "--output", tmp_path / "out") == 0
    assert len(scored_now) == missing
    assert load(tmp_path / "out").cut == pytest.approx(load(made).cut, abs=1e-3)


def test_saved_scores_of_something_else_are_refused(tmp_path, exact, encoder, capsys):
    other = save(fineweb(100, seed=9), tmp_path / "other.parquet")
    for flags, message in [
        (("--scores", exact, "--input", other), "none of the sampled pages"),
        (("--scores", exact, "--model", encoder), "another model"),
        (("--scores", exact, "--text-column", "url"), "--text-column text"),
        (("--scores", tmp_path / "nothing"), "holds no saved scores"),
    ]:
        assert run(prefilter, *flags, "--output", tmp_path / "out") == 2
        assert message in capsys.readouterr().err


def test_a_sample_that_is_too_small_is_not_paid_for_twice(
    tmp_path, pages, model, scored_now, capsys
):
    flags = ("--input", pages, "--model", model, "--output", tmp_path / "out")
    assert run(prefilter, *flags, "--sample", 30) == 2
    assert "needs 59 kept pages" in capsys.readouterr().err
    assert not scored_now
    assert run(prefilter, *flags, "--sample", 80) == 2
    assert "needs 59. That takes about" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
    assert run(prefilter, *flags, "--sample", 300) == 0
    assert len(scored_now) == 300


def test_stopped_scoring_goes_on_where_it_was(model, scored_now):
    def stop(done, reused):
        if done >= 20:
            raise KeyboardInterrupt

    ref, machine, sample = source.resolve(model), hardware.choose("cpu"), texts(60)
    with pytest.raises(KeyboardInterrupt):
        outputs(loading.pin(model), sample, machine, stop)
    scored_now.clear()
    scores = outputs(loading.pin(model), sample, machine)
    assert scored_now == sample[20:]
    assert scores == pytest.approx(Scorer(lambda: load_classifier(ref), machine)(sample))


@pytest.mark.parametrize(
    ("scores", "message"),
    [
        (None, "no column `quality`"),
        ([None] + [1.0] * (PAGES - 1), "Row 1 of"),
        ([float("nan")] + [1.0] * (PAGES - 1), "has nan in `quality`"),
        (["high"] * PAGES, "has 'high' in `quality`"),
        ([4.0] * PAGES, "not been filtered yet"),
        ([4.0] * 3 + [0.0] * (PAGES - 3), "Pass more --input"),
    ],
)
def test_a_score_column_that_cannot_serve_is_refused(from_column, capsys, scores, message):
    assert from_column(scores) == 2
    assert message in capsys.readouterr().err


def test_the_output_may_be_a_url_and_the_same_command_gives_the_same_files(tmp_path, from_column):
    url = f"memory://{tmp_path.name}"
    assert from_column(casino_scores(), output=url) == 0
    assert from_column(casino_scores()) == from_column(casino_scores()) == 0
    assert load(url).fingerprint == load(tmp_path / "column").fingerprint
    fsspec.filesystem("memory").rm(url, recursive=True)


def test_other_peoples_files_are_left_alone(tmp_path, from_column, model, capsys):
    assert from_column(casino_scores(), output=model) == 2
    assert "did not write" in capsys.readouterr().err
    assert from_column(casino_scores(), output=tmp_path / "scored.parquet") == 2
    assert "is a file" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ((), "--input is required"),
        (("--input", "x", "--recall", 95), "must be from 0.5 to 0.9999"),
        (("--input", "x", "--recall", 1), "must be from 0.5 to 0.9999"),
        (("--input", "x", "--score-column", "s", "--model", "m"), "pass just one"),
    ],
)
def test_bad_options(tmp_path, capsys, flags, message):
    assert run(prefilter, *flags, "--output", tmp_path) == 2
    assert message in capsys.readouterr().err


def test_idle_processes_share_the_prefilter_and_change_no_page(
    cut, made, filtered, tmp_path, monkeypatch
):
    monkeypatch.setattr("edusieve.pipelines.running.machine._FEWEST_BYTES", 0)
    monkeypatch.setattr("edusieve.pipelines.running.machine.cores", lambda: 2)
    monkeypatch.delattr(Prefilter, "passes")  # Only other processes can still run it.
    assert cut(tmp_path, "--prefilter", made, "--audit-share", 0.3) == 0
    assert kept(tmp_path) == kept(filtered)


def test_a_join_takes_its_parts_prefilter(cut, made, filtered, tmp_path):
    assert cut(tmp_path / "0", "--part=0/1", "--prefilter", made, "--audit-share", 0.3) == 0
    assert run(curate, "--scores", tmp_path / "0", "--output", (out := tmp_path / "out")) == 0
    assert (kept(out), manifest(out)["last_run"]["scored"]) == (kept(filtered), 0)
