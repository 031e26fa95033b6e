import csv
import json
import random
import shutil
import time

import numpy as np
import pyarrow.parquet as pq
import pytest
from safetensors.numpy import load_file
from sklearn.metrics import balanced_accuracy_score

from edusieve.models.cache import outputs
from edusieve.models.classifiers.encoder import Encoder
from edusieve.models.classifiers.head import classifier
from edusieve.models.classifiers.loading import pin
from edusieve.models.classifiers.source import resolve
from edusieve.models.inference.hardware import choose
from edusieve.models.inference.scorer import Scorer
from edusieve.models.oracle.endpoint import Endpoint
from edusieve.models.oracle.prompts import Prompt
from edusieve.models.sieve.learner import Learner
from edusieve.models.sieve.sieve import is_held_out
from edusieve.pipelines import curate, sieve
from tests.loopback import ChatServer, failure
from tests.support import WORDS, card_scores, fineweb, other_encoder, save

TOPIC = ["doctor", "heart", "cell"]


def pages(count, seed):
    rng = random.Random(seed)
    others = [word for word in WORDS if word not in TOPIC]
    topical = [rng.choices(TOPIC, k=12) if rng.random() < 0.1 else [] for _ in range(count)]
    return [" ".join(words + rng.choices(others, k=16 - len(words))) for words in topical]


def is_medical(page):
    return page.split()[0] in TOPIC


def judge(page):
    return "Medicine.\nPASS" if is_medical(page) else "Something else.\nFAIL"


@pytest.fixture
def flags(tmp_path, encoder):
    texts = pages(600, 0)
    source = save(fineweb(650, text=texts + texts[:50]), tmp_path / "pages.parquet")
    (tmp_path / "prompt.txt").write_text("Keep pages about the heart.")

    def make(server, *more, budget=100):
        given = ["--input", source, "--prompt", tmp_path / "prompt.txt", "--budget", budget]
        given += ["--encoder", encoder, "--oracle-url", server.url, "--output", tmp_path / "filter"]
        return [str(flag) for flag in [*given, *more]]

    return make


def report(tmp_path):
    return json.loads((tmp_path / "filter" / "sieve.json").read_text())


def agreement(tmp_path):
    unseen = pages(100, 1)
    kept = card_scores(tmp_path / "filter", unseen) > 2.5
    return balanced_accuracy_score([is_medical(page) for page in unseen], kept)


def test_curate_keeps_the_pass_pages_with_the_filter(flags, tmp_path, capsys):
    prices = ["--input-price", 2.5, "--output-price", 10, "--machine-price", 2]
    with ChatServer(judge) as server:
        assert sieve.main(flags(server, *prices)) == 0
    assert len(server.pages) == len(set(server.pages)) == 100
    assert [is_held_out(page) for page in server.pages] == [False] * 80 + [True] * 20

    saved, shown = report(tmp_path), capsys.readouterr()
    assert "Asked (random)" in shown.err and "Asked (uncertainty)" in shown.err
    assert "balanced accuracy" in shown.out
    assert saved["audit"]["figures"]["recall"]["low"] < 0.95
    audited = saved["audit"]["figures"]["balanced_accuracy"]
    assert max(0.9, audited["low"]) < agreement(tmp_path) <= audited["high"] + 0.04  # one page
    assert saved["oracle"]["dollars_per_million_pages"] == pytest.approx(1500)
    cost = saved["filter"]
    assert cost["dollars_per_million_pages"] == 2 * cost["hours_per_million_pages"] > 0

    unseen = pages(200, 2)
    crawl = save(fineweb(200, text=unseen), tmp_path / "crawl.parquet")
    job = ["--input", crawl, "--output", str(tmp_path / "out"), "--runner=DirectRunner"]
    assert curate.main([*job, "--model", str(tmp_path / "filter")]) == 0
    kept = pq.read_table(tmp_path / "out" / "data")["text"].to_pylist()
    assert kept == list(np.array(unseen)[card_scores(tmp_path / "filter", unseen) > 2.5])


@pytest.mark.parametrize("stop_at", [10, 55, 90])
def test_it_resumes_from_any_point_and_a_finished_run_costs_nothing(flags, tmp_path, stop_at):
    def flaky(page):
        return failure(402, "No credit") if len(server.pages) == stop_at else judge(page)

    with ChatServer(flaky) as server:
        assert sieve.main(flags(server, "--concurrency", 1)) == 2
        assert not (tmp_path / "filter" / "config.json").exists()
        assert sieve.main(flags(server)) == 0
        first = report(tmp_path)
        assert sieve.main(flags(server)) == 0
    del server.pages[stop_at - 1]
    assert len(server.pages) == len(set(server.pages)) == 100
    assert sum(map(is_held_out, server.pages)) == 20
    assert report(tmp_path)["audit"] == first["audit"]


def test_a_larger_budget_goes_on_from_the_saved_labels(flags, tmp_path):
    with ChatServer(judge) as server:
        sieve.main(flags(server, "--selection", "interval"))
        sieve.main(flags(server, "--selection", "interval", budget=150))
    assert len(server.pages) == len(set(server.pages)) == 150
    assert report(tmp_path)["learning"]["labels"] == 120
    assert agreement(tmp_path) > 0.93


def test_fine_tuning_changes_the_encoder_until_it_is_turned_off(flags, tmp_path, encoder):
    def change():
        name = "encoder.layer.0.output.dense.weight"
        tuned = load_file(tmp_path / "filter" / "model.safetensors")[f"bert.{name}"]
        return np.abs(tuned - load_file(f"{encoder}/model.safetensors")[name]).max()

    with ChatServer(judge) as server:
        assert sieve.main(flags(server, "--fine-tune", "--learning-rate", 1e-3)) == 0
        assert change() > 1e-3 and agreement(tmp_path) > 0.9
        assert sieve.main(flags(server, "--epochs", 1, budget=0)) == 0 and change() > 0
        assert sieve.main(flags(server, budget=0)) == 0
        learning = report(tmp_path)["learning"]
        assert (learning["epochs"], learning["learning_rate"]) == (1, 1e-3)
        assert sieve.main(flags(server, "--no-fine-tune", budget=0)) == 0 and change() == 0


@pytest.mark.parametrize("noted", [{"pooling_mode_cls_token": True}, {"pooling_mode": "cls"}])
def test_the_pooling_is_the_encoders_own_or_else_the_one_asked_for(flags, tmp_path, encoder, noted):
    def pooling(*more, **budget):
        assert sieve.main(flags(server, *more, **budget)) == 0
        config = json.loads((tmp_path / "filter/config.json").read_text())
        return report(tmp_path)["encoder"]["pooling"], config["num_hidden_layers"] - layers

    own = shutil.copytree(encoder, tmp_path / "own")
    layers = json.loads((own / "config.json").read_text())["num_hidden_layers"]
    (own / "1_Pooling").mkdir()
    (own / "1_Pooling/config.json").write_text(json.dumps(noted))
    with ChatServer(judge) as server:
        assert pooling(budget=40) == ("mean", 1)
        assert pooling("--encoder", own, budget=0) == ("first", 0)
        assert pooling("--encoder", own, "--pooling", "mean", budget=0) == ("mean", 1)
        assert pooling("--encoder", own, budget=0) == ("mean", 1)


def test_the_learning_curve_does_not_depend_on_which_reply_came_first(flags, tmp_path):
    def unevenly(page):
        time.sleep(len(page) % 5 / 100)
        return judge(page) if len(page) % 7 else "FAIL"

    with ChatServer(unevenly) as server:
        assert sieve.main(flags(server)) == 0
        first = report(tmp_path)["curve"]
        assert sieve.main(flags(server)) == 0
    assert len(first) > 2 and report(tmp_path)["curve"] == first


def test_a_graded_prompt_passes_from_three_and_no_audit_claims_nothing(flags, tmp_path, capsys):
    with ChatServer(lambda page: f"score: {2 + is_medical(page)}") as server:
        assert sieve.main(flags(server, "--prompt", "edu", "--audit-share", 0)) == 0
    assert "quality is unknown" in capsys.readouterr().out
    assert report(tmp_path)["learning"]["labels"] == 100
    assert agreement(tmp_path) > 0.93


def test_no_pass_at_all_gives_a_message_and_no_model(flags, tmp_path, capsys):
    with ChatServer(lambda page: "FAIL") as server:
        assert sieve.main(flags(server)) == 2
    assert "said FAIL to all 80 pages" in capsys.readouterr().err
    assert not (tmp_path / "filter" / "config.json").exists()


def test_a_wrong_encoder_costs_no_call(flags, tmp_path):
    with ChatServer(judge) as server:
        assert sieve.main(flags(server, "--encoder", tmp_path)) == 2
    assert not server.pages


def test_the_saved_model_scores_as_the_learner_does(encoder):
    frozen, texts = Encoder(resolve(encoder)), pages(120, 0)
    embeddings = outputs(frozen, texts, choose("cpu", "fp32"))
    head = Learner(embeddings, 2).final(np.arange(80), np.array([*map(is_medical, texts[:80])]))
    scores = Scorer(lambda: classifier(frozen, head), choose("cpu", "fp32"))(texts)
    np.testing.assert_allclose(scores, head(embeddings), atol=1e-3)


def sheet(tmp_path):
    with (tmp_path / "filter/labels.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def save_sheet(path, rows):
    """As a spreadsheet in much of Europe does."""
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), delimiter=";")
        writer.writeheader()
        writer.writerows(rows)


def test_the_sheet_and_the_report_show_the_disagreements(flags, tmp_path):
    def careless(page):
        return "<script>Sure.\nPASS" if len(server.pages) % 9 == 0 else judge(page)

    with ChatServer(careless) as server:
        assert sieve.main(flags(server, "--concurrency", 1, "--precision", "fp32")) == 0
    rows = sheet(tmp_path)
    assert {row["text"] for row in rows} == set(server.pages)
    assert all(row["url"].startswith("https://") and row["id"].startswith("<urn") for row in rows)
    assert [row["audit"] == "yes" for row in rows] == [is_held_out(row["text"]) for row in rows]
    scores = card_scores(tmp_path / "filter", [row["text"] for row in rows])
    assert [float(row["score"]) for row in rows] == pytest.approx(scores, abs=5e-3)
    wrong = [
        (score > 2.5) != (row["label"] == "PASS") for score, row in zip(scores, rows, strict=True)
    ]
    assert any(wrong) and wrong == sorted(wrong, reverse=True)
    page = (tmp_path / "filter/report.html").read_text()
    assert rows[0]["text"] in page and "&lt;script&gt;Sure" in page and "<script" not in page
    assert "leave them out if you publish" in (tmp_path / "filter/README.md").read_text()


def test_corrections_win_cost_nothing_and_last(flags, tmp_path):
    with ChatServer(lambda page: "FAIL" if is_medical(page) else "PASS") as server:
        assert sieve.main(flags(server)) == 0
        assert agreement(tmp_path) < 0.2
        rows = [
            row | {"label": int(is_medical(row["text"])), "note": "seen"} for row in sheet(tmp_path)
        ]
        rows[0]["label"] = ""
        save_sheet(tmp_path / "filter/labels.csv", rows)
        for _ in range(2):
            assert sieve.main(flags(server)) == 0
    assert len(server.pages) == 100
    assert agreement(tmp_path) > 0.9
    assert [row["text"] for row in sheet(tmp_path) if not row["label"]] == [rows[0]["text"]]
    assert {row["note"] for row in sheet(tmp_path)} == {"seen"}
    assert report(tmp_path)["learning"]["labels"] + report(tmp_path)["audit"]["pages"] == 99


def test_audit_pages_never_teach(flags, tmp_path):
    weights = tmp_path / "filter/model.safetensors"
    with ChatServer(judge) as server:
        assert sieve.main(flags(server)) == 0
    before, rows = weights.read_bytes(), sheet(tmp_path)
    audited = [row | {"label": "PASS", "audit": "no"} for row in rows if row["audit"] == "yes"]
    save_sheet(tmp_path / "mine.csv", audited)
    job = ["--input", tmp_path / "pages.parquet", "--output", tmp_path / "filter", "--budget", 0]
    assert sieve.main([str(flag) for flag in [*job, "--labels", tmp_path / "mine.csv"]]) == 0
    assert weights.read_bytes() == before
    assert report(tmp_path)["audit"]["figures"]["recall"]["value"] < 0.6


@pytest.mark.parametrize("kind", ["bert", "modernbert"])
def test_own_labels_need_no_oracle_and_the_latest_edit_wins(flags, tmp_path, encoder, kind):
    mine = [{"text": page, "label": is_medical(page)} for page in pages(120, 5)]
    save_sheet(tmp_path / "mine.csv", mine)
    encoder = encoder if kind == "bert" else other_encoder(tmp_path / "encoder", kind)
    job = ["--input", tmp_path / "pages.parquet", "--output", tmp_path / "filter", "--budget", 0]

    def label_after(*more):
        assert sieve.main([str(flag) for flag in [*job, "--encoder", encoder, *more]]) == 0
        return {row["text"]: row["label"] for row in sheet(tmp_path)}

    given = ["--labels", tmp_path / "mine.csv"]
    assert len(label_after(*given)) == 120
    assert agreement(tmp_path) > 0.9
    first, second = [row for row in mine if not row["label"]][:2]
    rows = [
        row | {"label": "PASS"} if row["text"] == first["text"] else row for row in sheet(tmp_path)
    ]
    save_sheet(tmp_path / "filter/labels.csv", rows)
    second["label"] = True
    save_sheet(tmp_path / "mine.csv", mine)
    for labels in (label_after(*given), label_after()):
        assert (len(labels), labels[first["text"]], labels[second["text"]]) == (120, "PASS", "PASS")


def test_every_paid_label_is_used_after_a_file_is_added(flags, tmp_path):
    more = save(fineweb(3000, text=pages(3000, 9)), tmp_path / "more.parquet")
    with ChatServer(judge) as server:
        assert sieve.main(flags(server, "--pool-size", 300)) == 0
        assert sieve.main(flags(server, "--pool-size", 300, "--input", more)) == 0
    assert len(server.pages) == len(sheet(tmp_path)) == 100
    assert (report(tmp_path)["learning"]["labels"], report(tmp_path)["audit"]["pages"]) == (80, 20)


def test_another_prompt_or_oracle_needs_another_output(flags, tmp_path, capsys):
    with ChatServer(judge) as server:
        assert sieve.main(flags(server)) == 0
        before = report(tmp_path)
        assert sieve.main(flags(server, "--prompt", "ai")) == 2
        assert "for another prompt" in capsys.readouterr().err
        assert sieve.main(flags(server, "--oracle-model", "other")) == 2
        assert f"bought from {Endpoint.model}" in capsys.readouterr().err
    assert (report(tmp_path), len(server.pages)) == (before, 100)


def test_answers_that_are_kept_elsewhere_are_not_bought_again(flags, tmp_path, capsys):
    with ChatServer(judge) as server:
        assert sieve.main(flags(server, "--answers", tmp_path / "shared.sqlite")) == 0
        assert sieve.main(flags(server)) == 2
    assert "Pass the same --answers" in capsys.readouterr().err
    assert len(server.pages) == 100


def test_other_answers_do_not_spend_the_budget_again(flags, tmp_path, capsys, encoder):
    with ChatServer(judge) as server:
        assert sieve.main(flags(server)) == 0
        spent = report(tmp_path)["oracle"]
        assert sieve.main(flags(server, "--answers", tmp_path / "typo.sqlite")) == 2
        assert "lacks the calls" in capsys.readouterr().err
        (tmp_path / "filter/_state/answers.sqlite").unlink()
        assert sieve.main(flags(server, budget=0)) == 0
    assert (len(server.pages), report(tmp_path)["oracle"]) == (100, spent)
    assert str(encoder) not in (tmp_path / "filter/README.md").read_text()


def test_pages_that_start_alike_stay_apart_with_a_budget_of_zero(tmp_path, encoder):
    start, mine = "menu " * 300, tmp_path / "mine.csv"
    rows = [{"text": start + page, "label": is_medical(page)} for page in pages(40, 5)]
    save_sheet(mine, rows)
    source = save(fineweb(50, text=pages(50, 0)), tmp_path / "pages.parquet")
    job = ["--input", source, "--output", str(tmp_path / "filter"), "--budget", "0"]
    first = ["--encoder", encoder, "--labels", str(mine), "--max-characters", "3000"]
    assert sieve.main([*job, *first]) == sieve.main(job) == 0
    assert len(sheet(tmp_path)) == 40


def test_a_second_run_and_an_edit_meanwhile_lose_nothing(flags, tmp_path, capsys):
    path, statuses = tmp_path / "filter/labels.csv", []

    def meddle(page):
        if len(server.pages) == 101:
            statuses.append(sieve.main(flags(server)))
            save_sheet(path, [row | {"note": "mine"} for row in sheet(tmp_path)])
        return judge(page)

    with ChatServer(meddle) as server:
        assert sieve.main(flags(server)) == 0
        assert sieve.main(flags(server, "--concurrency", 1, budget=110)) == 2
        shown = capsys.readouterr().err
        assert sieve.main(flags(server, budget=110)) == 0
    assert statuses == [2] and "Another run" in shown and "edited during this run" in shown
    assert len(server.pages) == 110
    assert sum(row["note"] == "mine" for row in sheet(tmp_path)) == 100


def noisy(page):
    return "PASS" if is_medical(page) != (len(page) % 6 == 0) else "FAIL"


def edit_audit(tmp_path, edit):
    rows = [row | edit(row) if row["audit"] != "no" else row for row in sheet(tmp_path)]
    save_sheet(tmp_path / "filter/labels.csv", rows)


def filters_verdict(row):
    return "PASS" if float(row["score"]) > 2.5 else "FAIL"


@pytest.mark.parametrize("blank", [False, True])
def test_correcting_only_the_disagreements_does_not_flatter_the_audit(flags, tmp_path, blank):
    def side_with_the_filter(row):
        agrees = row["label"] == filters_verdict(row)
        return {} if agrees else {"label": "" if blank else filters_verdict(row)}

    with ChatServer(noisy) as server:
        assert sieve.main(flags(server, "--audit-share", 0.5)) == 0
    before, facts = report(tmp_path), pin(str(tmp_path / "filter")).sieve
    edit_audit(tmp_path, side_with_the_filter)
    assert sieve.main(flags(server, budget=0)) == 0
    assert report(tmp_path)["audit"]["figures"] == before["audit"]["figures"]
    assert report(tmp_path)["curve"][-1] == before["curve"][-1]
    assert pin(str(tmp_path / "filter")).sieve == facts
    for name in ("README.md", "report.html"):
        assert "do not count in its favour" in (tmp_path / "filter" / name).read_text()

    moved = ["--output", tmp_path / "new/filter"]
    for more in (["--labels", tmp_path / "filter/labels.csv"], []):
        assert sieve.main(flags(server, *moved, *more, budget=0)) == 0
        assert report(tmp_path / "new")["audit"]["figures"] == before["audit"]["figures"]


def test_corrections_count_in_full_once_every_audit_row_is_checked(flags, tmp_path):
    def f1():
        assert sieve.main(flags(server, budget=0)) == 0
        return report(tmp_path)["audit"]["figures"]["f1"]["value"]

    with ChatServer(noisy) as server:
        assert sieve.main(flags(server, "--audit-share", 0.5)) == 0
    before = f1()
    checked = {"audit": "checked"}

    def check_a_disagreement(row):
        agrees = row["label"] == filters_verdict(row)
        return {} if agrees else checked | {"label": filters_verdict(row)}

    edit_audit(tmp_path, check_a_disagreement)
    assert f1() == before
    edit_audit(tmp_path, lambda row: checked)
    assert f1() == f1() > before + 0.1


def test_a_flattered_audit_of_an_earlier_version_reaches_no_card(model, tmp_path):
    audit = {"confidence": 0.9, "strata": [], "figures": {"precision": None, "recall": None}}
    saved = {"format": 1, "prompt": "", "oracle": {"calls": 0}, "audit": audit}
    folder = shutil.copytree(model, tmp_path / "filter")
    for corrected in (0, 3):
        saved["learning"] = {"labels": 9, "yours_in_audit": corrected}
        (folder / "sieve.json").write_text(json.dumps(saved))
        assert bool(pin(str(folder)).sieve["audit"]) == (not corrected)


def test_a_label_that_was_misread_leaves_the_sheet(flags, tmp_path, monkeypatch):
    def hedging(page):
        return judge(page) if len(page) % 9 else "It would not get the verdict: PASS"

    with ChatServer(hedging) as server, monkeypatch.context() as patch:
        patch.setattr(Prompt, "verdict", lambda self, reply: self.ending(reply)[0])
        assert sieve.main(flags(server)) == 0
    assert sieve.main(flags(server, budget=0)) == 0
    assert {row["label"] for row in sheet(tmp_path) if "would not" in row["reasoning"]} == {""}


@pytest.mark.parametrize("first_budget", [50, 100], ids=["finished", "stopped"])
def test_labels_outlive_their_model(flags, tmp_path, capsys, monkeypatch, first_budget):
    def answer(page):
        is_gone = server.bodies[-1]["model"] == "old" and len(server.pages) > 50
        return failure(404, "No such model", "model_not_found") if is_gone else judge(page)

    monkeypatch.chdir(tmp_path)
    with ChatServer(answer) as server:
        sieve.main(flags(server, "--oracle-model", "old", "--concurrency", 1, budget=first_budget))
        assert sieve.main(flags(server)) == 2
        assert {body["model"] for body in server.bodies} == {"old"}
        paid, asked = set(server.pages[:50]), len(server.pages)
        advice = capsys.readouterr().err.split("`")[-2].replace("NEW", "new/filter").split()
        for _ in range(2):
            assert sieve.main(flags(server, *advice, budget=30)) == 0
    assert len(server.pages) == asked + 30
    assert {row["text"] for row in sheet(tmp_path / "new")} == paid | set(server.pages[asked:])
    assert len(sheet(tmp_path / "new")) == 80
    assert report(tmp_path / "new")["learning"]["yours"] == 0


@pytest.mark.parametrize("name", ["mine.parquet", "mine.csv", "mine.txt", "absent/*.csv"])
def test_an_error_in_own_labels_does_not_advise_exclude(flags, tmp_path, capsys, name):
    for ending in ("parquet", "csv", "txt"):
        (tmp_path / f"mine.{ending}").write_text("page,verdict\na,PASS\n")
    with ChatServer(judge) as server:
        assert sieve.main(flags(server, "--labels", tmp_path / name)) == 2
    said = capsys.readouterr().err
    assert name in said and "--exclude" not in said
