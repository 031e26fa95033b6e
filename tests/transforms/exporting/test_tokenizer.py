import json
import random
import sys
import unicodedata

import numpy as np
import pytest
import tokenizers
from tokenizers import models, normalizers, pre_tokenizers, trainers

from edusieve.models.errors import EdusieveError
from edusieve.transforms.exporting.tokenizer import Encoder, Tokenizer
from edusieve.transforms.inputs.storage import Folder
from tests.exporting import GPT2
from tests.support import texts

ODD = ["a</s>b <|endoftext|> </s>", " " * 3000 + "x", "\n\n \t x \r\n", "'S don't", "a" * 9000]
ODD += ["\U0001f600 new \u088f's letters \ua7ce1", "e\u0301\u1ab0\u0323 \u20b9"]


def load(given, folder):
    tokenizer, definition = Tokenizer.find(str(given))
    Folder(str(folder)).write(tokenizer.fingerprint, definition)
    return tokenizer, Encoder(tokenizer, Folder(str(folder)))


def trained(kind, folder):
    """A byte-level BPE model, or a Unigram one."""
    settings = {"vocab_size": 400, "special_tokens": ["<unk>", "</s>"], "show_progress": False}
    if kind == "bytes":
        made = tokenizers.Tokenizer(models.BPE())
        made.normalizer = normalizers.NFC()
        made.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        alphabet = pre_tokenizers.ByteLevel.alphabet()
        trainer = trainers.BpeTrainer(initial_alphabet=alphabet, **settings)
    else:
        made = tokenizers.Tokenizer(models.Unigram())
        made.pre_tokenizer = pre_tokenizers.Metaspace()
        trainer = trainers.UnigramTrainer(unk_token="<unk>", **settings)
    made.train_from_iterator([*texts(50), "< / s >"], trainer)
    made.enable_truncation(8)
    made.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"eos_token": {"content": "</s>"}}))
    return folder


@pytest.mark.parametrize("kind", ["gpt2", "bytes"])
def test_the_fast_library_gives_the_references_tokens_for_every_character(tmp_path, kind):
    _, encoder = load(GPT2 if kind == "gpt2" else trained(kind, tmp_path), tmp_path)
    assert encoder._fast
    known = [c for c in map(chr, range(0x20000)) if unicodedata.category(c) not in ("Cs", "Co")]
    known = known if kind == "gpt2" else known[:0x3400]
    pages = ["".join(f"a{c}1 {c}'s" for c in known[at : at + 8]) for at in range(0, 0xA900, 8)]
    marks = [c for c in known if unicodedata.combining(c)] + list("ae \n'")
    pages += ["".join(random.Random(seed).choices(marks, k=3)) for seed in range(3000)]
    pages = ["plain", *filter(None, pages), *ODD, chr(sys.maxunicode)]
    fast = encoder(pages, np.dtype("<u2"))
    encoder._fast = None
    assert fast.equals(encoder(pages, np.dtype("<u2")))


@pytest.mark.parametrize("kind", ["bytes", "unigram"])
def test_a_page_is_not_cut_and_ends_with_its_only_end_token(tmp_path, kind):
    tokenizer, encoder = load(trained(kind, tmp_path), tmp_path)
    assert (tokenizer.name, tokenizer.end_id) == (tmp_path.name, 1)
    pages = encoder([*texts(5), *ODD], np.dtype("<u2")).to_pylist()
    assert [page.index(1) for page in pages] == [len(page) - 1 for page in pages]
    plain = tokenizers.Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    plain.no_truncation()
    assert pages[:5] == [[*plain.encode(text).ids, 1] for text in texts(5)]


def test_a_fast_library_that_disagrees_is_not_used(tmp_path):
    _, wrong = load(trained("bytes", tmp_path), tmp_path)
    _, encoder = load(GPT2, tmp_path)
    right = encoder(texts(5), np.dtype("<u2"))
    encoder._fast = wrong._fast
    assert encoder(texts(5), np.dtype("<u2")).equals(right)


def test_one_with_no_end_token_is_refused(tmp_path):
    (trained("bytes", tmp_path) / "tokenizer_config.json").unlink()
    with pytest.raises(EdusieveError, match="no end token"):
        Tokenizer.find(str(tmp_path / "tokenizer.json"))
