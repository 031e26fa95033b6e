import hashlib
import random
import unicodedata

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edusieve.models.errors import EdusieveError
from edusieve.transforms.duplicates import saved, signatures
from edusieve.transforms.duplicates.arrays import unpack
from edusieve.transforms.duplicates.settings import Dedup
from edusieve.transforms.duplicates.signatures import sign
from edusieve.transforms.duplicates.words import hash_words
from tests.transforms.duplicates.corpus import Corpus, edited, jaccard, page


def signed(texts, **columns):
    table = pa.table({"text": texts, **columns})
    return sign(Dedup("near"), 0, table, texts, np.ones(len(texts), bool))


def words_of(text):
    return hash_words([text])[0].tolist()


@pytest.mark.parametrize(
    ("written", "plain"),
    [
        ("The  CAT,\n\tsat!", "the cat sat"),
        ("Crème brûlée in İzmir", "creme brulee in izmir"),
        (unicodedata.normalize("NFD", "Crème brûlée"), "creme brulee"),
        ("1,234.50 for 7 in ٢٠٢٤, or 3, 4", "0 for 0 in 0 or 0 0"),
        ("\ufeffsoft\u00adware 🙂 “here”", "software here"),
        ("東京はbig都市", "東 京 は big 都 市"),
    ],
)
def test_words_are_compared_in_their_plain_form(written, plain):
    assert words_of(written) == words_of(plain)
    assert len(words_of(written)) == len(plain.split())


def test_the_order_of_letters_counts():
    assert len(set(words_of("listen silent enlist a aa b0 0b"))) == 7


@settings(max_examples=40)
@given(st.lists(st.text(max_size=8) | st.sampled_from(["1", ",", "1.", "\u0301"]), max_size=5))
def test_a_signature_does_not_depend_on_its_neighbours(edges):
    texts = [text for edge in edges for text in (edge, f"{edge}{page(1, 60)}{edge}")]
    together = signed(texts).drop_columns("row").to_pylist()
    assert together == [signed([text]).drop_columns("row").to_pylist()[0] for text in texts]


def test_signatures_never_change_within_a_format():
    letters = "".join(map(chr, range(32, 0xD800)))
    table = signed([page(1), letters, "short"]).select(["text", "bands", "sketch", "family"])
    content = b"".join(value for row in table.to_pylist() for value in row.values())
    assert (saved.FORMAT, hashlib.sha256(content).hexdigest()[:16]) == (1, "d9fb42f9936173a3")


@pytest.mark.parametrize("length", [100, 500, 5000])
def test_sketches_estimate_the_similarity(length):
    rng, errors = random.Random(0), []
    for seed in range(20):
        text = page(seed, length)
        copy = edited(text, rng.sample(range(length), length // 40))
        ours, theirs = unpack(signed([text, copy])["sketch"])
        errors.append(signatures.similarity(ours, theirs) - jaccard(text, copy))
    assert abs(np.mean(errors)) < 0.015 and np.std(errors) < 0.035


def test_pages_outside_the_limits_get_no_minhash(monkeypatch):
    monkeypatch.setattr(signatures, "MOST_CHARACTERS", 1000)
    texts = [page(1, 49), page(1, 50), page(1, 49) + " 12 34 56", page(1, 200), "...", ""]
    has_sketch = unpack(signed(texts)["sketch"]).any(axis=1)
    assert has_sketch.tolist() == [False, True, False, False, False, False]


def test_ids_and_dumps_are_optional_and_of_any_type():
    assert signed(["a"]).select(["id", "dump"]).to_pylist() == [{"id": None, "dump": None}]
    table = signed(["a", "b"], id=[7, None], dump=[2024, 2025])
    assert table.select(["id", "dump"]).to_pydict() == {"id": ["7", None], "dump": ["2024", "2025"]}


def test_saved_signatures_serve_only_the_rows_that_they_cover(tmp_path):
    corpus = Corpus(tmp_path).put("a", ["x", None, "y", "z"])
    key = corpus.files["a"][0]
    assert corpus.saved.signatures(key, 0, 3)["row"].to_pylist() == [0, 2]
    assert corpus.saved.signatures(key, 0, 5) is None


def test_damaged_signatures_and_newer_formats_are_named(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(saved, "FORMAT", 2)
        corpus = Corpus(tmp_path).put("a", ["x"])
    with pytest.raises(EdusieveError, match=r"format 2.*Upgrade edusieve"):
        corpus.match()
    next(tmp_path.rglob("*.parquet")).write_bytes(b"PAR1")
    with pytest.raises(EdusieveError, match="signatures of a are missing or damaged"):
        corpus.match()
