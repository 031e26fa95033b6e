"""Run `export` as a user would, and open its files with their real readers."""

import importlib
import importlib.util
import sys
from types import ModuleType

from edusieve.pipelines import export

GPT2 = "openai-community/gpt2"


def run(space, *flags, input=None, output=None):
    places = ["--input", input or space.input, "--output", output or space.output]
    return export.main([*map(str, [*places, *flags])])


def megatron_pages(folder):
    """Each page's tokens. The package's `__init__` fails on today's torch, so it is passed over."""
    if "megatron.core" not in sys.modules:
        core = ModuleType("megatron.core")
        core.__path__ = importlib.util.find_spec("megatron.core").submodule_search_locations
        sys.modules["megatron.core"] = core
        importlib.import_module("megatron.core.parallel_state")  # It must come before `utils`.
    reader = importlib.import_module("megatron.core.datasets.indexed_dataset").IndexedDataset
    pages = []
    for path in sorted(folder.rglob("*.bin")):
        shard = reader(str(path.with_suffix("")))
        assert shard.document_indices.tolist() == list(range(len(shard) + 1))
        pages += [shard[number].tolist() for number in range(len(shard))]
    return pages


def gpt2_pages(texts):
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(GPT2)
    return [[*ids, 50256] for ids in tokenizer(list(texts), split_special_tokens=True).input_ids]
