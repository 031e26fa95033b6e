"""Small models in their makers' own layouts, against a plain form of each card's method."""

import json
import re
import shutil

import fasttext
import numpy as np
import pytest
import torch
import torch.nn.functional as F
import transformers
from huggingface_hub import PyTorchModelHubMixin
from safetensors.torch import load_file, save_file

import edusieve
from edusieve.models.classifiers import layouts, loading
from edusieve.models.errors import EdusieveError
from tests.models.classifiers.models import scores, tiny
from tests.models.classifiers.test_transformer import edit
from tests.support import texts, tokenizer

PAGES = [*texts(4), "cell {url} {0} {{atom}} }{", " ".join(texts(45))]
URLS = [f"https://{word}.example/{{text}}" for word in ("cell", "oil", "vote", "a", "b", "c")]
TOPICS = ["Adult", "Software Dev.", "Science & Tech."]


def table(probs):
    return np.array([list(row.values()) for row in probs])


class Nvidia(torch.nn.Module, PyTorchModelHubMixin):
    def __init__(self, config):
        super().__init__()
        base = transformers.AutoConfig.from_pretrained(config["base_model"])
        self.model = transformers.AutoModel.from_config(base)
        self.fc = torch.nn.Linear(base.hidden_size, len(config["id2label"]))

    def forward(self, ids):
        return self.fc(self.model(ids).last_hidden_state)[0, 0].softmax(0)


def nvidia(folder, labels=("High", "Medium", "Low"), stated=10**30, **settings):
    shape = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
    shape |= {"num_hidden_layers": 2, "initializer_range": 0.3, "vocab_size": len(tokenizer())}
    base = transformers.AutoConfig.for_model(**layouts._DEBERTA_V3_BASE | shape)
    base.save_pretrained(folder / "base")
    config = {"base_model": str(folder / "base"), "fc_dropout": 0.2}
    config |= {"id2label": dict(enumerate(labels)), **settings}
    torch.manual_seed(0)
    model = Nvidia(config).eval()
    model.save_pretrained(folder / "model", config=config)
    tokenizer(model_max_length=stated).save_pretrained(folder / "model")
    return model, folder / "model"


@pytest.mark.parametrize(
    ("options", "limit"),
    [
        ({"model_type": "deberta-v2"}, 1024),
        ({"labels": ("News", "Games")}, 512),
        ({"max_len": 600}, 600),
        ({"max_len": 600, "stated": 700}, 700),
    ],
)
def test_nvidias_layout_equals_its_card(tmp_path, options, limit):
    model, folder = nvidia(tmp_path, **options)
    ids = tokenizer()(PAGES, truncation=True, max_length=limit).input_ids
    assert len(ids[-1]) == limit
    with torch.no_grad():
        expected = np.array([model(torch.tensor([page])).numpy() for page in ids])
    found = edusieve.Classifier(folder, precision="fp32")(PAGES)
    assert table(found["probs"]) == pytest.approx(expected, abs=1e-5)
    assert list(found["probs"][0]) == list(options.get("labels", ("High", "Medium", "Low")))
    assert np.ptp(expected[:, 0]) > 0.05


def test_nvidias_usual_base_needs_no_hub_and_has_its_published_size(tmp_path):
    _, folder = nvidia(tmp_path)
    edit(folder, base_model="microsoft/deberta-v3-base")
    config = transformers.AutoConfig.for_model(**layouts.read("it", folder).config)
    with torch.device("meta"):
        assert transformers.AutoModel.from_config(config).num_parameters() == 183_831_552


def test_nvidias_base_is_part_of_the_fingerprint_and_other_heads_are_refused(tmp_path):
    _, folder = nvidia(tmp_path)
    before = loading.pin(str(folder))
    edit(tmp_path / "base", layer_norm_eps=0.1)
    assert loading.pin(str(folder)).fingerprint != before.fingerprint

    weights = load_file(folder / "model.safetensors")
    renamed = {name.replace("fc.", "head_0.fc."): one.clone() for name, one in weights.items()}
    save_file(renamed, folder / "model.safetensors")
    with pytest.raises(EdusieveError, match="lacks classifier"):
        edusieve.Classifier(folder)(PAGES)
    edit(tmp_path / "base", model_type="bert")
    with pytest.raises(EdusieveError, match=r"only with labels and on DeBERTa"):
        loading.pin(str(folder))


def weborganizer(folder):
    """The weights and config of Alibaba's `new` architecture, with code that must never run."""
    shapes = {"new.embeddings.word_embeddings": (len(tokenizer()), 32)}
    shapes |= {"new.embeddings.LayerNorm": (32,), "new.pooler.dense": (32, 32)}
    layer = {"attention.qkv_proj": (96, 32), "attention.o_proj": (32, 32), "attn_ln": (32,)}
    layer |= {"mlp.up_gate_proj": (80, 32), "mlp.down_proj": (32, 40), "mlp_ln": (32,)}
    shapes |= {f"new.encoder.layer.{n}.{k}": v for n in range(2) for k, v in layer.items()}
    torch.manual_seed(0)
    weights = {}
    for name, shape in (shapes | {"classifier": (3, 32)}).items():
        weights[f"{name}.weight"] = 0.25 * torch.randn(shape) + (len(shape) == 1)
        if not name.endswith(("word_embeddings", "up_gate_proj")):
            weights[f"{name}.bias"] = 0.2 * torch.randn(shape[0])
    config = {
        "model_type": "new",
        "architectures": ["NewForSequenceClassification"],
        "auto_map": {"AutoConfig": "code.C", "AutoModelForSequenceClassification": "code.M"},
        "id2label": dict(enumerate(TOPICS)),
        "vocab_size": len(tokenizer()),
        "hidden_size": 32,
        "intermediate_size": 40,
        "num_attention_heads": 2,
        "num_hidden_layers": 2,
        "max_position_embeddings": 8192,
        "type_vocab_size": 0,
        "pad_token_id": 0,
        "position_embedding_type": "rope",
        "rope_theta": 500000,
        "rope_scaling": {"factor": 2.0, "type": "ntk"},
        "unpad_inputs": True,
        "use_memory_efficient_attention": True,
    }
    tokenizer(model_max_length=32768).save_pretrained(folder)
    save_file(weights, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "code.py").write_text(f"open({str(folder / 'ran')!r}, 'w')")
    return folder


def by_alibabas_method(folder, text):
    weights = load_file(folder / "model.safetensors")

    def linear(name, x):
        return F.linear(x, weights[f"{name}.weight"], weights.get(f"{name}.bias"))

    def norm(name, x):
        return F.layer_norm(x, [32], weights[f"{name}.weight"], weights[f"{name}.bias"], 1e-12)

    ids = tokenizer()(text).input_ids
    frequencies = (500000 * 2.0) ** -(torch.arange(0, 16, 2) / 16) / 2.0 ** (2 / 16)
    angles = torch.outer(torch.arange(len(ids)), frequencies).repeat(1, 2)
    x = norm("new.embeddings.LayerNorm", weights["new.embeddings.word_embeddings.weight"][ids])
    for layer in ("new.encoder.layer.0", "new.encoder.layer.1"):
        qkv = linear(f"{layer}.attention.qkv_proj", x).view(-1, 3, 2, 16).permute(1, 2, 0, 3)
        q, k = qkv[:2] * angles.cos() + angles.sin() * torch.cat(
            [-qkv[:2, ..., 8:], qkv[:2, ..., :8]], -1
        )
        context = ((q @ k.mT / 4).softmax(-1) @ qkv[2]).transpose(0, 1).flatten(1)
        x = norm(f"{layer}.attn_ln", x + linear(f"{layer}.attention.o_proj", context))
        up, gate = linear(f"{layer}.mlp.up_gate_proj", x).chunk(2, -1)
        x = norm(f"{layer}.mlp_ln", x + linear(f"{layer}.mlp.down_proj", F.gelu(gate) * up))
    return linear("classifier", linear("new.pooler.dense", x[0]).tanh()).softmax(0).numpy()


def test_weborganizer_equals_its_card_and_a_pages_braces_stay_text(tmp_path):
    folder = weborganizer(tmp_path / "TopicClassifier")
    classify = edusieve.Classifier(folder, precision="fp32")
    found = table(classify([*PAGES, " "], url=[*URLS, None])["probs"][:-1])
    pages = [url + "\n\n" + page for url, page in zip(URLS, PAGES, strict=True)]
    expected = np.array([by_alibabas_method(folder, page) for page in pages])
    assert found == pytest.approx(expected, abs=1e-4)
    assert np.ptp(expected[:, 0]) > 0.05 and not (folder / "ran").exists()
    for wrong in ({}, {"url": URLS[1:]}, {"url": [None] * 6}, {"url": "a.bc.d"}, {"uri": URLS}):
        with pytest.raises(EdusieveError, match="template"):
            classify(PAGES, **wrong)


def test_weborganizers_template_goes_by_its_name_and_is_never_guessed(tmp_path):
    folder = weborganizer(tmp_path / "copy")
    with pytest.raises(EdusieveError, match="does not say whether it reads URLs"):
        loading.pin(str(folder))
    for name, template in {
        "FormatClassifier": "{url}\n\n{text}",
        "TopicClassifier-NoURL": "{text}",
        "models--WebOrganizer--TopicClassifier/snapshots/0a1b": "{url}\n\n{text}",
    }.items():
        named = loading.pin(str(shutil.copytree(folder, tmp_path / name)))
        assert named.fingerprint == loading.pin(str(folder), template=template).fingerprint


def test_a_links_own_name_counts_and_so_does_its_targets(tmp_path):
    def linked(name, target):
        (tmp_path / name).symlink_to(target)
        return loading.pin(f"{tmp_path / name}/")

    assert linked("TopicClassifier", weborganizer(tmp_path / "a")).reads == ["url"]
    named = weborganizer(tmp_path / "FormatClassifier")
    assert linked("formats", named).reads == ["url"]
    with pytest.raises(EdusieveError, match="does not say whether it reads URLs"):
        linked("FormatClassifier-NoURL", named)

    tiny(tmp_path / "b", "modernbert")
    assert linked("finepdfs_edu_classifier_x", tmp_path / "b").windows == "finepdfs"
    named = shutil.copytree(tmp_path / "b", tmp_path / "finepdfs_edu_classifier_y")
    assert linked("latest", named).windows == "finepdfs"


@pytest.mark.parametrize(
    ("limit", "labels", "windows", "warns"),
    [
        (2048, 1, None, True),
        (2048, 1, "start", False),
        (8192, 1, None, False),
        (2048, 2, None, False),
    ],
)
def test_a_renamed_finepdfs_folder_gets_a_warning(tmp_path, caplog, limit, labels, windows, warns):
    tiny(tmp_path / "renamed", "modernbert", num_labels=labels)
    tokenizer(model_max_length=limit).save_pretrained(tmp_path / "renamed")
    assert loading.pin(str(tmp_path / "renamed"), windows=windows).windows is None
    assert ("windows: finepdfs" in caplog.text) == warns


@pytest.mark.parametrize(
    "change",
    [
        {"logn_attention_scale": True},
        {"layer_norm_type": "rms_norm"},
        {"position_embedding_type": "absolute"},
        {"rope_scaling": {"type": "ntk", "factor": 2.0, "mixed_b": 0.5}},
    ],
)
def test_what_only_alibabas_code_can_run_is_refused(tmp_path, change):
    edit(weborganizer(tmp_path), **change)
    with pytest.raises(EdusieveError, match=f"sets {next(iter(change))} to"):
        loading.pin(str(tmp_path))


def by_finepdfs_method(model, words, text):
    def window(part, tokens):
        ids = words(part, add_special_tokens=False).input_ids[tokens]
        return words.decode(ids, skip_special_tokens=True)

    top = window(text[:10_000], slice(2046))
    spaces = [found.start() for found in re.finditer(r"\s", top)]
    parts = [top[: spaces[-1] if spaces else -10]]
    if len(text) > 20_000:
        bottom = window(text[-10_000:], slice(-2046, None))
        spaces = [found.end() for found in re.finditer(r"\s", bottom)]
        parts.append(bottom[spaces[0] if spaces else 10 :])
    with torch.no_grad():
        return [model.eval()(torch.tensor([words(p).input_ids])).logits.item() for p in parts]


def test_finepdfs_own_rule_is_its_default(tmp_path):
    folder, base = tmp_path / "finepdfs_edu_classifier_eng_Latn", "answerdotai/ModernBERT-base"
    model, words = tiny(folder, "modernbert", base, num_hidden_layers=2, classifier_pooling="mean")
    words.backend_tokenizer.enable_truncation(9)  # as training may leave it
    words.save_pretrained(folder)
    long, dense = " ".join(texts(200)), " 1 ü [SEP] ," * 900
    pages = ["cell", "one two", "光合作用很重要" * 3, long[:20_000], long[:20_001]]
    pages += [dense + long[:10_000], long[:10_000] + dense]
    windows = [by_finepdfs_method(model, words, page) for page in pages]
    assert {np.argmax(both) for both in windows[-3:]} == {0, 1}
    own = loading.pin(str(folder))
    assert (own.windows, own.token_cut) == ("finepdfs", 2048)
    assert scores([own], pages)[0] == pytest.approx([max(both) for both in windows], abs=1e-4)

    start, ends = (loading.pin(str(folder), windows=rule) for rule in ("start", "ends"))
    assert start.fingerprint == own.ref.fingerprint and ends.token_cut == 8192
    assert len({one.fingerprint for one in (own, start, ends)}) == 3
    moved = str(shutil.move(folder, tmp_path / "other"))
    assert loading.pin(moved).windows is None
    assert loading.pin(moved, windows="finepdfs").fingerprint == own.fingerprint


def glotlid(path, **options):
    lines = [f"__label__l{n:04}_Latn {text}\n" for n, text in enumerate(texts(2102))]
    path.with_suffix(".txt").write_text("".join(lines))
    options |= {"dim": 4, "epoch": 2, "lr": 1, "thread": 11, "verbose": 0}
    fasttext.train_supervised(str(path.with_suffix(".txt")), **options).save_model(str(path))
    return path


@pytest.mark.parametrize("loss", ["softmax", "hs"])
def test_thousands_of_labels_give_the_librarys_likeliest_five(tmp_path, loss):
    path = glotlid(tmp_path / "model.bin", loss=loss)
    found = edusieve.Classifier(path, name="lang")([None, *PAGES])
    assert list(found) == ["lang_label", "lang_top"]
    assert found["lang_label"].pop(0) is found["lang_top"].pop(0) is None
    model = fasttext.load_model(str(path))
    for page, label, top in zip(PAGES, *found.values(), strict=True):
        labels, probs = model.predict(page, k=5)
        assert {f"__label__{one['label']}" for one in top} == set(labels)
        assert [one["prob"] for one in top] == list(probs) and label == top[0]["label"]


def test_a_transformer_with_thousands_of_labels_gives_its_likeliest_five(tmp_path):
    model, words = tiny(tmp_path, "bert", num_labels=2000)
    [top] = edusieve.Classifier(tmp_path, precision="fp32")(PAGES[:1])["top"]
    probs, indices = (
        model.eval()(**words(PAGES[0], return_tensors="pt")).logits[0].softmax(0).topk(5)
    )
    assert [one["label"] for one in top] == [f"LABEL_{index}" for index in indices.tolist()]
    assert [one["prob"] for one in top] == pytest.approx(probs.tolist(), abs=1e-5)
