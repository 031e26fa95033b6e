"""Whether classifiers run in int8, and the cache of what is prepared for that."""

import logging
import os
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from filelock import FileLock
from safetensors import SafetensorError
from safetensors.torch import load_file, save

from edusieve.models.classifiers.files import cache_folder
from edusieve.models.classifiers.interface import Classifier
from edusieve.models.errors import EdusieveError, first_line
from edusieve.models.inference import hardware
from edusieve.models.inference.architectures import describe
from edusieve.models.inference.backends.linear import saturates
from edusieve.models.inference.compute import Compute, Loader, Pair

log = logging.getLogger(__name__)

_VERSION = 1  # Raise it when the method or its pages change.
_NARROWEST = 384  # The narrowest model in which int8 was measured to be faster.
# The check's pages are short. ModernBERT erred 0.96 times as much as the recipe on those, and up
# to 1.34 times on long ones. So a model that reads over 512 tokens is allowed only this share.
_ALLOWED_IF_LONG = 0.7
_TOKENS_A_CORE = 512_000  # Enough to win back the time spent preparing.


def settle(
    loads: Mapping[Classifier, Loader], compute: Compute
) -> tuple[hardware.Hardware, list[Loader]]:
    """What the classifiers run on, and how to load each for it.

    `auto` gives int8 to all or to none, since two precisions could not share a pass.
    """
    usual = hardware.choose(compute.device, compute.precision)
    if usual.precision == "int8":
        return usual, [_Int8Model(*pair, usual).load for pair in loads.items()]
    if compute.precision == "auto" and usual.int8_is_faster:
        int8 = hardware.choose("cpu", "int8")
        models = [_Int8Model(*pair, int8) for pair in loads.items()]
        pays = compute.pages >= sum(model.pages_to_pay for model in models)
        if pays and all(model.gains for model in models) and all(model.passes for model in models):
            return int8, [model.load for model in models]
    return usual, list(loads.values())


class _Int8Model:
    def __init__(self, classifier: Classifier, load: Loader, int8: hardware.Hardware) -> None:
        self._classifier, self._load, self._hardware = classifier, load, int8
        self._name = classifier.ref.name
        attention = "bf16" if int8.native_bf16 else "fp32"
        kind = "paired" if saturates() else attention
        name = f"{classifier.fingerprint}-{kind}.v{_VERSION}.safetensors"
        self._path = cache_folder() / "int8" / name

    @property
    def pages_to_pay(self) -> int:
        """More cores score sooner, but prepare little sooner."""
        tokens = 0 if os.path.exists(self._path) else _TOKENS_A_CORE * (os.cpu_count() or 1)
        return tokens // min(512, self._classifier.token_cut or 512)

    @property
    def gains(self) -> bool:
        model, _ = self._load()
        return _suits(model) and model.config.hidden_size >= _NARROWEST

    @cached_property
    def passes(self) -> bool:
        error, allowed = self._prepared["check"].tolist()
        if (self._classifier.token_cut or 0) > 512:
            allowed *= _ALLOWED_IF_LONG
        if not error <= allowed:
            log.warning(
                "%s fails the check for int8: its mean error is %.2g, where %.2g is allowed. "
                "So --precision auto does not take int8.",
                *(self._name, error, allowed),
            )
        return bool(error <= allowed)

    def load(self) -> Pair:
        model, tokenizer = self._load()
        if not _suits(model):
            raise EdusieveError(
                "int8 is for BERT, DistilBERT, RoBERTa, XLM-R, ModernBERT and gte, with GELU and "
                f"widths that 4 divides. {self._name} is none of those. Leave out --precision."
            )
        _ = self.passes  # Whoever asked for int8 gets it, with the warning.
        model.base_model.prepared = self._prepared
        return model, tokenizer

    @cached_property
    def _prepared(self) -> dict[str, torch.Tensor]:
        """Of the workers that start together, one prepares and the others wait."""
        with ExitStack() as held:
            with suppress(OSError, NotImplementedError):  # Without a lock, each prepares.
                self._path.parent.mkdir(parents=True, exist_ok=True)
                held.enter_context(FileLock(self._path.with_suffix(".lock")))
            with suppress(OSError, SafetensorError):
                return load_file(self._path)
            from edusieve.models.inference.preparation import prepare  # Numba is slow to import.

            log.info("Preparing %s for int8. This is done once.", self._name)
            prepared = prepare(self._load, self._hardware)
            try:
                scratch = Path(held.enter_context(TemporaryDirectory(dir=self._path.parent)))
                (scratch / "part").write_bytes(save(prepared))
                (scratch / "part").replace(self._path)
            except OSError as error:
                log.warning(
                    "Cannot keep the int8 model (%s). Set EDUSIEVE_CACHE to a folder with room.",
                    first_line(error),
                )
            return prepared


def _suits(model: Any) -> bool:
    described = describe(model.base_model)
    return bool(described and not any(n % 4 for n in described.layers[0].down[0].weight.shape))
