"""A tokenizer as `tokenizers` defines it, run by the much faster gigatoken where they agree."""

import json
import os
import unicodedata
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import gigatoken
import numpy as np
import pyarrow as pa
import tokenizers

from edusieve.models.classifiers.files import from_hub
from edusieve.models.errors import EdusieveError, first_line
from edusieve.transforms.inputs import storage
from edusieve.transforms.inputs.storage import Folder

_FILES = ("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "config.json")
_AWKWARD = (
    " A  b\n\n\tc's 'LL 1234567 x=3.14;\r\n    caf\xe9 e\u0301 \ufb01 \u4e2d\u6587\xa0\0\x85  "
)
_CHECKED_CHARACTERS = 2000


@dataclass(frozen=True)
class Tokenizer:
    """Workers find its definition in the output, so they need neither the hub nor its folder."""

    name: str  # on the hub, or a folder's own
    fingerprint: str
    size: int
    end_token: str
    end_id: int

    @classmethod
    def find(cls, given: str) -> tuple[Self, bytes]:
        """The tokenizer and its definition."""
        if "://" in given or given.startswith((".", "/", "~")) or os.path.exists(given):
            url = storage.canonical(given).removesuffix(f"/{_FILES[0]}")
            name = url.rpartition("/")[2]
        else:
            name, _, revision = given.partition("@")
            url = str(from_hub(name, revision or None, "--tokenizer", wanted=_FILES)[0])
        try:
            spec, *configs = (json.loads(Folder(url).read(file) or "{}") for file in _FILES)
            if not spec:
                raise ValueError(f"it has no {_FILES[0]}")
            loaded = tokenizers.Tokenizer.from_str(json.dumps(spec))
            end_token, end_id = _end_token(loaded, configs)
        except Exception as error:  # `tokenizers` raises plain exceptions.
            raise EdusieveError(
                f"Cannot use the tokenizer {given}: {first_line(error)}. "
                "Give --tokenizer a language model's hub name, or a folder from save_pretrained."
            ) from error
        size = max(loaded.get_vocab().values()) + 1
        definition = json.dumps(_for_plain_text(spec, end_id))
        fingerprint = storage.digest(definition, end_id)
        return cls(name, fingerprint, size, end_token, end_id), definition.encode()


def _end_token(loaded: tokenizers.Tokenizer, configs: list[dict[str, Any]]) -> tuple[str, int]:
    for config in configs:
        token = config.get("eos_token")
        token = token["content"] if isinstance(token, dict) else token
        if not token and isinstance(config.get("eos_token_id"), int):
            token = loaded.id_to_token(config["eos_token_id"])
        if token and (number := loaded.token_to_id(token)) is not None:
            return token, number
    raise ValueError("it has no end token, which `eos_token` in tokenizer_config.json would name")


def _for_plain_text(spec: dict[str, Any], end_id: int) -> dict[str, Any]:
    """The definition with nothing cut or added, and no special token within a text's reach."""
    pieces = spec["model"].get("vocab")
    for token in spec["added_tokens"]:
        token["special"] |= token["id"] == end_id
        # A Unigram model would find `</s>` among its own pieces, so that gets another spelling.
        if token["special"] and isinstance(pieces, list) and token["id"] < len(pieces):
            token["content"] = pieces[token["id"]][0] = storage.digest(token["content"])
    return spec | {"truncation": None, "padding": None, "post_processor": None}


class Encoder:
    """Make one for each task: gigatoken keeps every word that it has met."""

    def __init__(self, tokenizer: Tokenizer, work: Folder) -> None:
        spec = work.read_json(tokenizer.fingerprint)
        self._end = np.array([tokenizer.end_id], np.uint32)
        self._reference = tokenizers.Tokenizer.from_str(json.dumps(spec))
        self._reference.encode_special_tokens = True
        self._fast: gigatoken.Tokenizer | None = None
        added = spec["added_tokens"]
        plain = spec | {"added_tokens": [token for token in added if not token["special"]]}
        with suppress(RuntimeError, ValueError):  # It takes most BPE models, and no other kind.
            self._fast = gigatoken.Tokenizer.from_json(json.dumps(plain))
        if not self._agree(_AWKWARD + "a ".join(token["content"] for token in added)):
            self._fast = None

    def __call__(self, texts: list[str], dtype: np.dtype) -> pa.ListArray:
        """Each text's tokens, followed by the end token."""
        fast = self._fast if self._agree(texts[0][:_CHECKED_CHARACTERS]) else None
        pages = [fast.encode(one) if fast and _is_old(one) else self._slow(one) for one in texts]
        ids = np.concatenate([part for page in pages for part in (page, self._end)])
        ends = np.cumsum([0, *(len(page) + 1 for page in pages)], dtype=np.int32)
        return pa.ListArray.from_arrays(ends, ids.astype(dtype))

    def _slow(self, text: str) -> np.ndarray:
        return np.array(self._reference.encode_batch_fast([text])[0].ids, np.uint32)

    def _agree(self, text: str) -> bool:
        return self._fast is not None and np.array_equal(self._fast.encode(text), self._slow(text))


def _is_old(text: str) -> bool:
    """The two libraries know different versions of Unicode, and cut new letters differently."""
    if text.isascii():
        return True
    codes = np.frombuffer(text.encode("utf-32-le"), "<u4")
    rare = set(codes[codes > 0xFF].tolist())
    return all(unicodedata.ucd_3_2_0.category(chr(code)) != "Cn" for code in rare)
