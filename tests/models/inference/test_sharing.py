from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers

from edusieve.models.classifiers import loading
from edusieve.models.classifiers.transformer import Transformer
from edusieve.models.inference import hardware
from edusieve.models.inference.compute import Compute
from tests.models.classifiers.models import FP32, scores, tiny
from tests.support import texts, tokenizer

PAGES = texts(9)
HEAD = ["classifier", "pooler", "head", "score"]
KINDS = ["bert", "deberta-v2", "distilbert", "gte", "modernbert", "mpnet", "roberta"]
OPTIONS = {
    "deberta-v2": {"pooler_hidden_size": 32, "relative_attention": True, "conv_kernel_size": 3},
    "distilbert": {"hidden_dim": 32},
}


def pinned(folder, kind, change=None, **options):
    tiny(folder, kind, change=change, **OPTIONS.get(kind, {}) | options)
    return loading.pin(str(folder))


def apart(classifier, precision="fp32"):
    return classifier.load(Compute("cpu", precision))(PAGES)


def skipped(classifiers):
    """For each pass, the stages that each of its models skips."""
    passes = Transformer.load_together(classifiers, FP32)
    return [[share.skips for share in scorer._network._shares] for scorer, _ in passes]


@pytest.mark.parametrize("kind", KINDS)
def test_leading_layers_run_once_and_scores_are_the_same_as_apart(tmp_path, kind):
    classifiers = [
        pinned(tmp_path / "first", kind),
        pinned(tmp_path / "head", kind, HEAD, num_labels=3),
        pinned(tmp_path / "top", kind, [".2."]),
        pinned(tmp_path / "middle", kind, [".1."]),
        pinned(tmp_path / "below-middle", kind, [".1."], num_labels=2),
        pinned(tmp_path / "bottom", kind, [".0."]),
        pinned(tmp_path / "words", kind, ["embeddings"]),
    ]
    assert skipped(classifiers) == [[0, 3, 2, 1, 3], [0], [0]]
    for precision in ("fp32", "bf16"):
        together = scores(classifiers, PAGES, precision)
        assert len({found.tobytes() for found in together}) == len(classifiers)
        for classifier, found in zip(classifiers, together, strict=True):
            assert np.array_equal(found, apart(classifier, precision))


@pytest.mark.parametrize("kind", ["bert", "xlm-roberta"])
def test_ten_heads_do_little_more_arithmetic_than_one(tmp_path, kind, monkeypatch):
    from torch.utils.flop_counter import FlopCounterMode

    plain = replace(hardware.choose("cpu", "fp32"), onednn=False)
    monkeypatch.setattr(hardware, "choose", lambda *_: plain)
    heads = [pinned(tmp_path / str(n), kind, [*HEAD, f"seed {n}"]) for n in range(10)]

    def work(classifiers):
        ((scorer, _),) = Transformer.load_together(classifiers, FP32)
        with FlopCounterMode(display=False) as counter, torch.no_grad():
            scorer._network(scorer._windows([" ".join(PAGES)])[0])
        return counter.get_total_flops()

    assert work(heads[:1]) < work(heads) < 1.05 * work(heads[:1])


def test_modernberts_that_differ_in_pooling_or_the_final_norm_share_the_other_layers(tmp_path):
    models = [
        pinned(tmp_path / way, "modernbert", classifier_pooling=way) for way in ("mean", "cls")
    ]
    model, _ = tiny(tmp_path / "norm", "modernbert")
    model.model.final_norm.weight.data[0] = 3
    model.save_pretrained(tmp_path / "norm")
    models.append(loading.pin(str(tmp_path / "norm")))
    assert skipped(models) == [[0, 2, 2]]
    assert np.array_equal(scores(models, PAGES), [apart(each) for each in models])


def test_a_model_with_one_more_layer_shares_the_others(tmp_path):
    pair = [pinned(tmp_path / str(n), "bert", num_hidden_layers=n) for n in (3, 4)]
    assert skipped(pair) == skipped(pair[::-1]) == [[0, 2]]
    assert np.array_equal(scores(pair, PAGES), [apart(each) for each in pair])


def test_other_architectures_share_only_a_whole_encoder(tmp_path):
    classifiers = [
        pinned(tmp_path / "first", "albert"),
        pinned(tmp_path / "head", "albert", ["classifier"]),
        pinned(tmp_path / "deeper", "albert", num_hidden_layers=4),
    ]
    assert skipped(classifiers) == [[0, 1], [0]]
    assert np.array_equal(scores(classifiers, PAGES), [apart(each) for each in classifiers])


def test_equal_weights_are_not_shared_when_anything_else_differs(tmp_path):
    first = pinned(tmp_path / "first", "bert")
    others = [
        pinned(tmp_path / "heads", "bert", num_attention_heads=4),
        pinned(tmp_path / "norm", "bert", layer_norm_eps=0.1),
        loading.pin(first.ref.name, max_tokens=16),
        loading.pin(first.ref.name, windows="ends"),
        loading.pin(first.ref.name, template="a {text}"),
    ]
    for name, option in [
        ("cased", {"do_lower_case": False}),
        ("left", {"truncation_side": "left"}),
    ]:
        tiny(tmp_path / name, "bert")
        tokenizer(**option).save_pretrained(tmp_path / name)
        others.append(loading.pin(str(tmp_path / name)))
    assert skipped([first, *others]) == [[0]] * 8


def test_what_training_leaves_in_the_files_does_not_prevent_sharing(tmp_path):
    first = pinned(tmp_path / "first", "bert")
    _, words = tiny(tmp_path / "second", "bert", change=HEAD, hidden_dropout_prob=0.0)
    words(PAGES, padding=True, truncation=True, max_length=9)
    words.save_pretrained(tmp_path / "second")
    assert transformers.AutoTokenizer.from_pretrained(tmp_path / "second").is_fast
    assert skipped([first, loading.pin(str(tmp_path / "second"))]) == [[0, 3]]


@pytest.mark.parametrize("kind", ["bert", "mpnet"])
def test_threads_and_gpu_sized_batches_keep_their_own_outputs(tmp_path, kind):
    classifiers = [pinned(tmp_path / f"{n}", kind, c) for n, c in enumerate([None, HEAD, [".1."]])]
    ((scorer, _),) = Transformer.load_together(classifiers, FP32)
    scorer._network.backend.one_by_one = False
    pages, _ = scorer._windows(PAGES)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda n: scorer._network(pages[n:]), list(range(8)) * 4))
    expected = np.stack([apart(each) for each in classifiers], axis=1)
    for result in results:
        assert result.numpy() == pytest.approx(expected[-len(result) :], abs=1e-4)


def test_fp16_overflow_scores_all_the_heads_again(tmp_path):
    classifiers = []
    for name, change in [("a", None), ("b", HEAD)]:
        model, _ = tiny(tmp_path / name, "bert", change=change)
        model.bert.encoder.layer[0].intermediate.dense.weight.data *= 1e6
        model.save_pretrained(tmp_path / name)
        classifiers.append(loading.pin(str(tmp_path / name)))
    expected = np.array([apart(each) for each in classifiers])
    assert np.array(scores(classifiers, PAGES, "fp16")) == pytest.approx(expected, abs=1e-4)
