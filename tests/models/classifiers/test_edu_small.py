import json

import numpy as np
import pytest
import transformers

from edusieve.models.cache import outputs
from edusieve.models.classifiers import source
from edusieve.models.classifiers.encoder import Encoder
from edusieve.models.classifiers.head import Head, head_file
from edusieve.models.classifiers.transformer import load_classifier
from edusieve.models.errors import EdusieveError
from edusieve.models.inference import hardware
from edusieve.models.inference.scorer import Scorer
from edusieve.pipelines.cli.options import SHIPPED
from tests.support import fineweb, texts, tiny_encoder

CPU = hardware.choose("cpu", "fp32")
DEMO = [json.loads(line) for line in (SHIPPED / "demo_pages.jsonl").read_bytes().splitlines()]


def test_the_shipped_model_keeps_lessons_and_drops_spam():
    """Downloads the encoder from the hub, as a first run does."""
    ref = source.resolve("edu-small")
    assert ref.pinned_name == "edu-small"
    assert source.SMALL_HEAD.stat().st_size < 1_000_000

    topics = ["photosynthesis", "adding-fractions", "the-nile", "best-bonus", "cart", "privacy"]
    pages = [next(page["text"] for page in DEMO if page["url"].endswith(t)) for t in topics]
    scores = Scorer(lambda: load_classifier(ref), CPU)(pages)
    assert scores[:3].min() > 3
    assert scores[3:].max() < 1.5


def test_the_demo_pages_are_in_finewebs_schema():
    """Downloads GPT-2's tokenizer from the hub."""
    gpt2 = transformers.AutoTokenizer.from_pretrained("openai-community/gpt2")
    assert len({page["text"] for page in DEMO}) == len({page["id"] for page in DEMO}) == 100
    for page in DEMO:
        assert list(page) == fineweb(1).column_names
        assert page["token_count"] == len(gpt2(page["text"]).input_ids)


def test_a_worker_with_another_head_or_encoder_refuses(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "SMALL_HEAD", tmp_path / "head.safetensors")
    frozen = Encoder(source.resolve(tiny_encoder(tmp_path / "encoder")), max_tokens=16)
    head = Head.linear(np.linspace(-1, 1, 32), 2.0)
    source.SMALL_HEAD.write_bytes(head_file(frozen, head))
    ref = source.resolve("edu-small")
    scores = Scorer(lambda: load_classifier(ref), CPU)(texts(4))
    assert scores == pytest.approx(head(outputs(frozen, texts(4), CPU)), abs=1e-4)

    source.SMALL_HEAD.write_bytes(head_file(frozen, head.rescaled(2, 0)))
    with pytest.raises(EdusieveError, match="differs from the launcher's"):
        load_classifier(ref)
    source.SMALL_HEAD.write_bytes(head_file(frozen, head))
    assert source.resolve("edu-small") == ref
    tiny_encoder(tmp_path / "encoder", seed=1)
    with pytest.raises(EdusieveError, match="differs from the launcher's"):
        load_classifier(ref)
