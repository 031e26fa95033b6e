from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import torch

import edusieve
from edusieve.models.classifiers import loading, precision
from edusieve.models.classifiers.encoder import Encoder
from edusieve.models.classifiers.source import resolve
from edusieve.models.classifiers.transformer import Transformer, load_classifier
from edusieve.models.errors import EdusieveError
from edusieve.models.inference import hardware, preparation
from edusieve.models.inference.compute import Compute
from edusieve.models.inference.scorer import Scorer
from tests.models.classifiers.models import tiny
from tests.support import card_scores, fineweb, save, texts

pytestmark = pytest.mark.skipif(not hardware._has_int8(), reason="no x86 CPU with AVX2")

PAGES = [*texts(40), "", "cell", " ".join(texts(50))]
INT8, SMALL_RUN, LARGE_RUN = Compute("cpu", "int8"), Compute("cpu"), Compute("cpu", pages=10**9)
USUAL = hardware.choose("cpu").precision


@pytest.fixture(autouse=True)
def prepare(tmp_path, monkeypatch):
    """Watches the preparing, in an empty cache and on few pages."""
    monkeypatch.setenv("EDUSIEVE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(loading, "_loaded", {})
    pages = preparation._pages
    monkeypatch.setattr(preparation, "_pages", lambda *pair: [some[:4] for some in pages(*pair)])
    with mock.patch.object(preparation, "prepare", wraps=preparation.prepare) as watched:
        yield watched


@pytest.fixture
def check(prepare, monkeypatch):
    """Makes tiny models count as faster in int8. Sets the errors that later checks will find."""
    choose, real = hardware.choose, prepare._mock_wraps
    monkeypatch.setattr(hardware, "choose", lambda *a: replace(choose(*a), int8_is_faster=True))
    monkeypatch.setattr(precision, "_NARROWEST", 32)
    errors = []
    prepare.side_effect = lambda *a: real(*a) | {"check": torch.tensor([errors.pop(0), 0.5])}
    return errors


def pinned(folder, kind="bert", change=None, **options):
    tiny(folder, kind, change=change, **options)
    return loading.pin(str(folder))


def test_int8_is_close_to_fp32_and_the_check_says_how_close(model, tmp_path):
    exact = card_scores(model, PAGES)
    scorer = loading.pin(model).load(INT8)
    assert scorer.setup[1:] == ("int8", "packed")
    error = np.abs(scorer(PAGES) - exact).mean()
    assert 1e-4 < error < 0.03
    found, _ = precision.load_file(*tmp_path.glob("cache/int8/*.safetensors"))["check"]
    network, tokenizer = load_classifier(resolve(model))
    calibration, pages = preparation._pages(tokenizer)
    assert not any(page[:20] == other[:20] for page in pages for other in calibration)
    with torch.no_grad():
        errors = [scorer._network([ids]) - network(torch.tensor([ids])).logits for ids in pages]
    assert found.item() == pytest.approx(torch.cat(errors).abs().mean().item(), abs=1e-5)

    found = edusieve.Classifier(model, precision="int8")(PAGES[:8])["score"]
    assert found == scorer(PAGES[:8]).tolist()


def test_the_played_recipe_errs_as_much_as_real_bf16(model):
    network, tokenizer = load_classifier(resolve(model))
    pages, exact = tokenizer(texts(100)).input_ids, card_scores(model, texts(100))
    with torch.no_grad():
        network.bfloat16()
        real = [network(torch.tensor([page])).logits.item() for page in pages]
        played = preparation._by_recipe(network, pages)[:, 0].numpy()
    assert 0.7 < np.abs(played - exact).mean() / np.abs(real - exact).mean() < 1.1


def test_workers_that_start_together_prepare_once(model, prepare):
    classifier = loading.pin(model)
    pairs = [[classifier._open() for _ in range(4)] for _ in range(3)]

    def start(opened):
        int8, [load] = precision.settle({classifier: opened.pop}, INT8)
        return Scorer(load, int8)(PAGES)

    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(start, pairs))
    assert prepare.call_count == 1
    assert len({scores.tobytes() for scores in results}) == 1


def test_a_damaged_or_unwritable_cache_gives_the_same_scores(model, tmp_path, monkeypatch, caplog):
    classifier = loading.pin(model)
    first = classifier.load(INT8)(PAGES)
    [saved] = tmp_path.glob("cache/int8/*.safetensors")
    whole = saved.read_bytes()
    saved.unlink()
    saved.write_bytes(whole[:-9])
    monkeypatch.setattr(preparation, "_MOST_THREADS", 1)
    assert np.array_equal(classifier.load(INT8)(PAGES), first)
    assert saved.read_bytes() == whole

    monkeypatch.setenv("EDUSIEVE_CACHE", str(saved))
    assert np.array_equal(classifier.load(INT8)(PAGES), first)
    assert "Set EDUSIEVE_CACHE" in caplog.text


def test_auto_prepares_only_for_a_large_run_and_then_keeps_to_int8(model, check, prepare):
    check.append(0.5)
    runs = [SMALL_RUN, replace(LARGE_RUN, precision="fp32"), LARGE_RUN, SMALL_RUN]
    taken = [loading.pin(model).load(run).setup.precision for run in runs]
    assert taken == [USUAL, "fp32", "int8", "int8"]
    assert prepare.call_count == 1


@pytest.mark.parametrize("error", [0.51, np.nan])
def test_a_model_that_fails_the_check_gets_int8_only_when_asked(model, check, caplog, error):
    check.append(error)
    for run, expected in [(LARGE_RUN, USUAL), (SMALL_RUN, USUAL), (INT8, "int8")]:
        caplog.clear()
        assert loading.pin(model).load(run).setup.precision == expected
        assert "fails the check for int8" in caplog.text


@pytest.mark.parametrize(("error", "expected"), [(0.34, "int8"), (0.36, USUAL)])
def test_a_model_that_reads_long_pages_must_pass_with_room_to_spare(
    tmp_path, check, error, expected
):
    check.append(error)
    classifier = replace(pinned(tmp_path, "modernbert"), token_cut=513)
    assert classifier.load(LARGE_RUN).setup.precision == expected


def test_auto_prepares_nothing_that_would_not_be_faster(model, tmp_path, check, monkeypatch):
    assert pinned(tmp_path / "other", "mpnet").load(LARGE_RUN).setup.precision == USUAL
    monkeypatch.setattr(precision, "_NARROWEST", 33)
    assert loading.pin(model).load(LARGE_RUN).setup.precision == USUAL


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("bert", {}),
        ("roberta", {}),
        ("distilbert", {"hidden_dim": 32}),
        ("gte", {}),
        ("modernbert", {"local_attention": 8, "classifier_pooling": "mean"}),
    ],
)
def test_models_that_share_a_pass_keep_their_own_int8_scores(tmp_path, kind, options):
    changes = [None, ["classifier"], [".1."]]
    models = [pinned(tmp_path / str(n), kind, c, **options) for n, c in enumerate(changes)]
    [(scorer, _)] = Transformer.load_together(models, INT8)
    assert np.array_equal(scorer(PAGES).T, [model.load(INT8)(PAGES) for model in models])
    exact = card_scores(tmp_path / "0", PAGES[:-1])
    assert 1e-4 < np.abs(scorer(PAGES[:-1])[:, 0] - exact).mean() < 0.06 * exact.std()


def test_auto_does_not_split_a_shared_pass(tmp_path, check):
    check.extend([0.1, 0.9])
    models = [pinned(tmp_path / "a"), pinned(tmp_path / "b", change=["classifier"])]
    [(scorer, _)] = Transformer.load_together(models, LARGE_RUN)
    assert scorer.setup.precision == USUAL


def test_int8_is_refused_where_it_cannot_run(tmp_path, encoder, monkeypatch):
    for name, options in {"mpnet": {}, "bert": {"intermediate_size": 30}}.items():
        with pytest.raises(EdusieveError, match=r"int8 is for BERT.*Leave out --precision"):
            pinned(tmp_path / name, name, **options).load(INT8)
    with pytest.raises(EdusieveError, match="Train with another --precision"):
        Scorer(Encoder(resolve(encoder)).load, hardware.choose("cpu", "int8"))
    with pytest.raises(EdusieveError, match="pass --device cpu"):
        hardware.choose("cuda", "int8")
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "SVE256")
    with pytest.raises(EdusieveError, match="needs an x86 CPU"):
        hardware.choose("cpu", "int8")
    assert not hardware.choose("cpu").int8_is_faster


def test_curate_records_int8_and_keeps_the_scores_that_auto_saved(space, check, monkeypatch):
    check.append(0.1)
    save(fineweb(5), space.input / "a.parquet")
    assert space.run() == 0
    save(fineweb(7, seed=1), space.input / "b.parquet")
    monkeypatch.setattr(loading, "_loaded", {})
    monkeypatch.setattr(precision, "_TOKENS_A_CORE", 512)
    monkeypatch.setattr(precision.os, "cpu_count", lambda: 1)
    assert space.run() == 0
    pages = {one["precision"]: one["pages"] for one in space.manifest()["scored_on"]}
    assert pages == {USUAL: 5, "int8": 7}
