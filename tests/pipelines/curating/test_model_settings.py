"""Templates, window rules and many labels through `curate`, and the shipped ensemble."""

import json
import re

import numpy as np
import pytest
import yaml

from edusieve import Classifier
from edusieve.models.classifiers import loading
from edusieve.pipelines import curate
from tests.curating import ROOT
from tests.models.classifiers.models import tiny
from tests.models.classifiers.test_fasttext import train
from tests.support import card_scores, fineweb, save, texts


def run(space, models, *flags, output="out"):
    given = [f"--models={json.dumps(models)}", f"--input={space.input}"] if models else []
    usual = [f"--output={space.folder / output}", "--precision=fp32", "--keep=true"]
    return curate.main([*given, *usual, *flags])


def test_a_score_belongs_to_the_template_and_to_the_url(space):
    def check(output, template):
        table = space.table(space.folder / output)
        pages = [template.format(**page) for page in table.to_pylist()]
        assert table["a_score"].to_pylist() == pytest.approx(
            card_scores(space.model, pages), abs=1e-4
        )
        plain = card_scores(space.model, table["text"].to_pylist())
        assert table["b_score"].to_pylist() == pytest.approx(plain, abs=1e-4)
        return space.work(space.folder / output)

    def models(template):
        return {"a": {"model": space.model, "template": template}, "b": space.model}

    pages, urls = ["the {url} cell"] * 4, ["cell", "oil", "vote", "atom"]
    save(fineweb(4, text=pages, url=urls), space.input / "a.parquet")
    first, second, lent = "{url}\n\n{text}", "{text} {{{url}}}", f"--scores={space.output}"
    assert (run(space, models(first)), check("out", first)) == (0, (4, 0))
    assert '`"{url}\\n\\n{text}"`' in (space.output / "README.md").read_text()
    assert (run(space, None, lent, output="cut"), check("cut", first)) == (0, (0, 4))
    assert run(space, models(second)) == 2
    assert (run(space, models(second), lent, output="new"), check("new", second)) == (0, (4, 0))

    save(fineweb(4, text=pages, url=["oil", "cell", "game", "atom"]), space.input / "a.parquet")
    assert (run(space, models(first), lent, output="b"), check("b", first)) == (0, (1, 3))
    assert (run(space, models(first)), check("out", first)) == (0, (1, 3))
    assert "game" in space.table()["url"].to_pylist()


def test_a_page_without_the_templates_column_is_never_scored(space, capsys):
    save(fineweb(3, url=["a", None, "b"]), space.input / "a.parquet")
    save(fineweb(3, 1, url=None), space.input / "b.parquet")
    save(fineweb(2, 2, url=[1.5, np.nan]), space.input / "c.parquet")
    models = {"a": {"model": space.model, "template": "{url} {text}"}}
    assert run(space, models) == 1
    problems = space.manifest()["problems"]
    assert len(problems) == 3 and all("--where 'url IS NOT NULL'" in one for one in problems)
    assert run(space, models, "--where=url IS NOT NULL", output="some") == 0
    assert space.work(space.folder / "some") == (3, 0)


def test_a_templates_column_of_bytes_is_read_as_text(space):
    save(fineweb(1, text=["the cell"], url=[b"oil"]), space.input / "a.parquet")
    assert run(space, {"a": {"model": space.model, "template": "{url} {text}"}}) == 0
    expected = card_scores(space.model, ["oil the cell"])
    assert space.table()["a_score"].to_pylist() == pytest.approx(expected, abs=1e-4)


def test_an_output_keeps_to_a_pages_start_whatever_the_models_default(space):
    tiny(folder := space.folder / "finepdfs_edu_classifier_x", "modernbert")
    save(fineweb(3), space.input / "a.parquet")
    assert run(space, {"a": {"model": str(folder), "windows": "start"}}) == 0
    assert run(space, None, f"--scores={space.output}", output="cut") == 0
    assert space.work(space.folder / "cut") == (0, 3)
    assert (run(space, {"a": str(folder)}), space.work()) == (0, (0, 3))
    assert run(space, {"a": {"model": str(folder), "windows": "finepdfs"}}) == 2
    assert run(space, {"a": str(folder)}, f"--scores={space.output}", output="own") == 2


def test_thousands_of_labels_keep_shards_scores_and_the_report_small(space, tmp_path):
    tiny(tmp_path / "many", "bert", num_labels=2102, initializer_range=1.0)
    save(fineweb(200), space.input / "a.parquet")
    found = Classifier(tmp_path / "many", precision="fp32")(texts(200))
    labels = found["label"]
    rare = min(sorted(set(labels), reverse=True), key=labels.count)
    rule = f"--keep=lang_label = '{rare}' AND lang_top[1].prob > 0"
    assert run(space, {"lang": str(tmp_path / "many")}, rule) == 0
    assert space.table()["lang_label"].to_pylist() == [rare] * labels.count(rare)
    assert sum(one.stat().st_size for one in space.output.glob("_scores/**/*.parquet")) < 200 * 60

    report = (space.output / "report.html").read_text()
    rows = re.findall(r"<tr.*", report.split('class="labels"')[1].split("</table>")[0])
    assert (
        len(rows) == 32 and rare in rows[1] and f"{len(set(labels)) - 30} other labels" in rows[-1]
    )
    assert sum(int(re.search(r"</td><td>(\d+)", row)[1]) for row in rows[1:]) == 200
    assert len(report) < 40_000 and len((space.output / "README.md").read_text()) < 4000


def test_an_older_output_with_a_field_for_each_of_many_labels_goes_on_so(space, monkeypatch):
    models = {"lang": str(train(space.folder / "model.bin", labels=9))}
    save(fineweb(5), space.input / "a.parquet")
    assert run(space, models) == 0
    record = json.loads((path := space.output / "_state/run.json").read_text())
    del record["models"][0]["probs"], record["models"][0]["template"]
    path.write_text(json.dumps(record))

    monkeypatch.setattr(loading, "MANY_LABELS", 9)
    save(fineweb(4, 1), space.input / "b.parquet")
    assert (run(space, models), space.work()) == (0, (4, 5))
    assert run(space, None, f"--scores={space.output}", output="cut") == 0
    assert space.table(space.folder / "cut")["lang_probs"] == space.table()["lang_probs"]
    assert run(space, models, output="new") == 0
    assert space.table(space.folder / "new")["lang_label"] == space.table()["lang_label"]
    assert "lang_top" in space.table(space.folder / "new").column_names


def test_the_shipped_ensemble(space, caplog):
    """Each hub name gives way to a small model of the same kind."""
    config = (ROOT / "run_configs/ensemble.yaml").read_text()
    folders = {name: space.folder / name for name in ("mixtral", "nemotron")}
    for name, folder in folders.items():  # One encoder, and heads that each keep a fifth.
        model, _ = tiny(folder, "bert", change=["pooler", "classifier", name])
        model.classifier.bias.data += 2.5 - np.quantile(card_scores(folder, texts(120)), 0.8)
        model.save_pretrained(folder)
    (space.folder / "dclm").mkdir()
    folders["dclm"] = train(space.folder / "dclm/model.bin")
    for name, hub_name in yaml.safe_load(config)["models"].items():
        config = config.replace(hub_name, str(folders[name]))
    (space.folder / "ensemble.yaml").write_text(config)
    pages = save(fineweb(120), space.input / "a.parquet")

    caplog.set_level("INFO", loading.log.name)
    flags = [
        f"--config={space.folder}/ensemble.yaml",
        f"--output={space.output}",
        "--precision=fp32",
    ]
    assert curate.main([*flags, f"--input={pages}"]) == 0
    assert "sharing one pass" in caplog.text
    votes = [card_scores(folders[name], texts(120)) > 2.5 for name in ("mixtral", "nemotron")]
    votes.append([p["hq"] > 0.018112 for p in Classifier(folders["dclm"])(texts(120))["probs"]])
    votes = np.array(votes)
    assert votes[:, votes.sum(axis=0) == 1].any(axis=1).all() and not votes.any(axis=0).all()
    assert space.ids() == sorted(f"<urn:0:{n}>" for n in np.flatnonzero(votes.any(axis=0)))
