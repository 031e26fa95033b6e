"""FineWeb's `token_count`: GPT-2's tokens, with no end marker."""

import json
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
from tiktoken import Encoding

from edusieve.models.errors import EdusieveError, first_line
from edusieve.transforms.engine.batch import Pages
from edusieve.transforms.engine.stage import Stage, once_a_process

REPOSITORY = "openai-community/gpt2"
REVISION = "607a30d783dfa663caf39e06633721c8d4cfcd7e"

_END = "<|endoftext|>"
# GPT-2's own pattern, but for the bound, without which a million spaces overflow tiktoken's stack.
_PIECE = r"'(?:[sdmt]|ll|ve|re)| ?\p{L}++| ?\p{N}++| ?[^\s\p{L}\p{N}]++|\s{1,10000}(?!\S)|\s"


@dataclass(frozen=True)
class CountTokens(Stage):
    columns = {"token_count": pa.int64()}

    def __call__(self, pages: Pages) -> None:
        pages.set("token_count", map(count, pages.texts))


def count(text: str) -> int:
    return len(tokenizer().encode_to_numpy(text, allowed_special="all"))


@once_a_process
def tokenizer() -> Encoding:
    """tiktoken is the quicker, but would fetch its vocabulary from a server of its own."""
    vocabulary = json.loads(vocabulary_file().read_bytes())["model"]["vocab"]
    # The file spells a visible byte as itself, and the others with the characters from 256 on.
    unseen = [byte for byte in range(256) if byte == 32 or not chr(byte).isprintable()]
    as_bytes = dict(enumerate(unseen, 256))
    special = {_END: vocabulary.pop(_END)}
    ranks = {token.translate(as_bytes).encode("latin-1"): n for token, n in vocabulary.items()}
    return Encoding("gpt2", pat_str=_PIECE, mergeable_ranks=ranks, special_tokens=special)


def vocabulary_file() -> Path:
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(REPOSITORY, "tokenizer.json", revision=REVISION))
    except Exception as error:
        raise EdusieveError(
            f"The Hugging Face hub did not serve GPT-2's tokenizer ({first_line(error)}). "
            f"Where it can be reached, run `hf download {REPOSITORY} tokenizer.json --revision "
            f"{REVISION}`, and copy the hub's cache (HF_HOME) to this machine."
        ) from error
