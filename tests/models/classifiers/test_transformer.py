import json
import pickle
import shutil
import subprocess
import sys
from hashlib import sha256

import numpy as np
import pytest
import torch
import transformers

import edusieve
from edusieve.models.classifiers import loading
from edusieve.models.errors import EdusieveError
from edusieve.pipelines import evaluate, prefilter
from tests.curating import ROOT
from tests.models.classifiers.models import FP32, scores, tiny
from tests.support import fineweb, save, texts

SST2 = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
PAGES = [
    "A wonderful, moving film.",
    "Dull and far too long.\n\nI left early.",
    "Fotosyntese er vigtig. 光合作用很重要。 Это важно! 🌱 </s> [SEP]",
    " ".join(texts(12)),
]


def library(folder, pages, side="right", **cut):
    """What Transformers' own pipeline gives, as a row of outputs for each page."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, truncation_side=side)
    run = transformers.pipeline("text-classification", folder, tokenizer=tokenizer, device="cpu")
    labels = list(run.model.config.id2label.values())
    raw = {"function_to_apply": "none"} if len(labels) == 1 else {}
    rows = run(pages, top_k=None, truncation=True, **raw, **cut)
    rows = [{each["label"]: each["score"] for each in row} for row in rows]
    return np.array([[row[label] for label in labels] for row in rows]).squeeze()


def edit(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_the_real_sst2_model_equals_the_librarys_pipeline():
    columns = edusieve.Classifier(SST2, name="mood", precision="fp32")([*PAGES, None])
    assert columns["mood_label"][:2] == ["POSITIVE", "NEGATIVE"]
    assert columns["mood_label"][-1] is columns["mood_probs"].pop() is None
    probs = [[row["NEGATIVE"], row["POSITIVE"]] for row in columns["mood_probs"]]
    assert probs == pytest.approx(library(SST2, PAGES), abs=1e-5)


@pytest.mark.parametrize(
    ("kind", "tokenizer", "options"),
    [
        ("modernbert", "answerdotai/ModernBERT-base", {"classifier_pooling": "mean"}),
        ("xlm-roberta", "FacebookAI/xlm-roberta-base", {"num_labels": 3}),
        ("bert", None, {"num_labels": 3}),
        ("bert", None, {"num_labels": 3, "problem_type": "multi_label_classification"}),
        ("mpnet", None, {"num_labels": 2, "problem_type": "multi_label_classification"}),
        ("deberta-v2", None, {"num_labels": 2, "pooler_hidden_size": 32}),
        ("gpt2", "openai-community/gpt2", {"num_labels": 2}),
    ],
)
def test_each_architecture_equals_the_librarys_pipeline(tmp_path, kind, tokenizer, options):
    tiny(tmp_path, kind, tokenizer, max_position_embeddings=130, **options)
    classifier = loading.pin(str(tmp_path))
    assert classifier.token_cut == (128 if kind in ("xlm-roberta", "mpnet") else 130)
    (found,) = scores([classifier], PAGES)
    assert found.shape == classifier.blank(len(PAGES)).shape
    expected = library(str(tmp_path), PAGES, max_length=classifier.token_cut)
    assert found == pytest.approx(expected, abs=1e-4)
    assert np.ptp(expected, axis=0).max() > 0.01


@pytest.mark.parametrize("kind", ["bert", "xlm-roberta"])
@pytest.mark.parametrize("outputs", [1, 3])
def test_max_tokens_cuts_pages_and_ends_takes_the_higher_of_two_windows(tmp_path, kind, outputs):
    tiny(tmp_path, kind, num_labels=outputs)
    pages = [*texts(12), *(" ".join(["cell"] * count) for count in (13, 14, 15))]
    start, end = (library(str(tmp_path), pages, side, max_length=16) for side in ("right", "left"))
    assert (start > end + 1e-3).any() and (start < end - 1e-3).any()
    both = [loading.pin(str(tmp_path), max_tokens=16, windows=w) for w in (None, "ends")]
    cut, ends = scores(both, pages)
    assert cut == pytest.approx(start, abs=1e-4)
    assert ends == pytest.approx(np.maximum(start, end), abs=1e-4)
    classify = edusieve.Classifier(tmp_path, precision="fp32", max_tokens=16, windows="ends")
    assert classify(pages) == {k: v.to_pylist() for k, v in both[1].columns(ends).items()}


def test_the_fingerprint_changes_only_with_the_scores(model):
    plain, roomy = loading.pin(model), loading.pin(model, max_tokens=4096)
    assert plain == roomy
    assert (plain.fingerprint, plain.token_cut, plain.labels) == (plain.ref.fingerprint, 512, ())
    options = [{"max_tokens": n, "windows": w} for n in (None, 16, 32) for w in (None, "ends")]
    options += [{"template": "a {text}"}, {"template": "b {text}"}, {"windows": "finepdfs"}]
    pinned = [loading.pin(model, **each) for each in options]
    assert pinned[3].fingerprint == sha256(f"{plain.fingerprint} 16 ends".encode()).hexdigest()[:32]
    assert plain == loading.pin(model, windows="start", template="{text}")
    assert len({each.fingerprint for each in pinned}) == len(options)
    for each in pinned:
        settings = {name: vars(each)[name] for name in ("max_tokens", "windows", "template")}
        again = loading.pin(each.ref.pinned_name, **settings)
        assert {each, again, pickle.loads(pickle.dumps(each))} == {each}


def test_pinning_loads_no_torch(model):
    script = "import sys; from edusieve.models.classifiers.loading import pin; "
    script += f"pin({model!r}); assert not {{'torch', 'transformers'}} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True)


@pytest.mark.parametrize(
    "setting",
    [{"max_tokens": n} for n in (0, 7, "512", 9.5, True)]
    + [{"windows": "both"}, {"probs": "top"}, {"probs": "5"}]
    + [
        {"template": t}
        for t in ("", "{url}", "{text", "{text}{}", "{text.upper}", "{text!r}", "{text:9}", 3)
    ],
)
def test_bad_settings_are_refused(model, setting):
    with pytest.raises(EdusieveError, match=next(iter(setting))):
        loading.pin(model, **setting)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"architectures": ["BertForTokenClassification"]}, "not a trained classifier"),
        ({"problem_type": "regression"}, "2 regression outputs"),
        ({"id2label": {"0": "Spam", "1": "spam"}}, "distinct name"),
        ({"id2label": {"1": "a", "2": "b"}}, "damaged"),
        ({"max_position_embeddings": "many"}, "damaged"),
    ],
)
def test_a_config_that_cannot_work_is_refused_without_loading(model, tmp_path, changes, message):
    copy = shutil.copytree(model, tmp_path / "copy")
    edit(copy, **{"id2label": {"0": "a", "1": "b"}, **changes})
    with pytest.raises(EdusieveError, match=message):
        loading.pin(str(copy))


def test_code_beside_a_known_architecture_never_runs(tmp_path):
    tiny(tmp_path, "bert", num_labels=2)
    (tmp_path / "custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    edit(tmp_path, auto_map={"AutoModelForSequenceClassification": "custom.M"})
    loading.setups((loading.pin(str(tmp_path)),), FP32)
    assert not (tmp_path / "ran").exists()


def test_half_precision_keeps_the_head_in_fp32(tmp_path):
    tiny(tmp_path, "xlm-roberta", initializer_range=0.05)
    classifier = loading.pin(str(tmp_path))
    (exact,), (half,) = scores([classifier], PAGES), scores([classifier], PAGES, "bf16")
    assert half == pytest.approx(exact, abs=0.01)
    assert half.tolist() != exact.tolist()
    assert half.tolist() != torch.tensor(half).bfloat16().tolist()


def test_evaluate_and_prefilter_refuse_a_model_with_labels(tmp_path, capsys):
    tiny(tmp_path / "model", "bert", num_labels=2)
    pages = save(fineweb(300, label=[0, 1, 2] * 100), tmp_path / "pages.parquet")
    model = f"--model={tmp_path / 'model'}"
    assert evaluate.main([f"--labels={pages}", model]) == 2
    assert "gives labels, not a score" in capsys.readouterr().err
    assert prefilter.main([f"--input={pages}", f"--output={tmp_path / 'out'}", model]) == 2
    assert "gives labels, not a score" in capsys.readouterr().err
