"""A Transformers sequence classifier. Torch is imported late: a run may have nothing to score."""

import hashlib
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self

from edusieve.models.classifiers import layouts
from edusieve.models.classifiers.interface import TEXT_ALONE, Classifier, Running
from edusieve.models.classifiers.source import (
    SMALL,
    SMALL_HEAD,
    ModelRef,
    load_pretrained,
    small_model,
)
from edusieve.models.errors import EdusieveError
from edusieve.models.inference.compute import Compute

Pair = tuple[Any, Any]  # a fresh fp32 model, and its tokenizer

_FINEPDFS_TOKENS = 2048
_WEBORGANIZER_LABELS = {"Software Dev.", "Listicle"}  # a topic and a format


class Transformer(Classifier):
    @classmethod
    def pin(
        cls,
        ref: ModelRef,
        path: Path,
        max_tokens: int | None = None,
        windows: str | None = None,
        template: str | None = None,
    ) -> Self:
        """A setting that is not given is as the model's makers have it."""
        if path == SMALL_HEAD:
            layout = layouts.Layout({}, (), small_model()[2]["max_tokens"])
        else:
            layout = layouts.read(ref.name, path)
            _check_is_classifier(ref.name, layout)
        windows = windows or _own_windows(ref.name, layout)
        limit = layout.token_limit
        if windows == "finepdfs":
            limit = min(limit, _FINEPDFS_TOKENS)
        lower = max_tokens if max_tokens and max_tokens < limit else None
        rule = None if windows == "start" else windows
        template = template or _own_template(ref.name, layout)
        return cls(ref, layout.labels, lower or limit, lower, rule, template)

    @classmethod
    def load_together(
        cls, classifiers: Sequence[Self], compute: Compute
    ) -> list[tuple[Running, list[Self]]]:
        from edusieve.models.classifiers.precision import settle
        from edusieve.models.inference.scorer import Scorer

        hardware, loads = settle({one: one._open for one in classifiers}, compute)
        passes: dict[Any, tuple[Any, list[Self]]] = {}
        shared = len(classifiers) > 1
        # One at a time, so that the weights which a model shares are freed before the next comes.
        for classifier, load in zip(classifiers, loads, strict=True):
            opened = [load()]
            start = classifier._start(*opened[0]) if shared else None
            load = _first_from(opened, load)
            if start in passes:
                passes[start][0].add(load)
            else:
                passes[start] = (
                    Scorer(load, hardware, windows=classifier.windows, shared=shared),
                    [],
                )
            passes[start][1].append(classifier)
        return list(passes.values())

    def _open(self) -> Pair:
        model, tokenizer = _load(self.ref)
        if model.config.num_labels != (len(self.labels) or 1):
            raise EdusieveError(f"Make id2label and num_labels agree in {self.ref.name}'s config.")
        tokenizer.model_max_length = self.token_cut
        return model, tokenizer

    def _start(self, model: Any, tokenizer: Any) -> tuple[Any, ...]:
        """Equal for models that see the same tokens and have the same first stage."""
        from edusieve.models.inference.sharing import stage_keys

        backend = tokenizer.backend_tokenizer
        backend.no_padding()  # Both are left over from training, and set anew for every call.
        backend.no_truncation()
        words = hashlib.sha256(backend.to_str().encode()).digest()
        cut = self.token_cut, self.windows, self.template, tokenizer.truncation_side
        return words, tokenizer.split_special_tokens, cut, next(stage_keys(model.base_model))


def _first_from(opened: list[Pair], load: Callable[[], Pair]) -> Callable[[], Pair]:
    """`load`, except that its first call gives away the model that is already open."""
    return lambda: opened.pop() if opened else load()


def load_classifier(ref: ModelRef) -> Pair:
    """A model with one output."""
    model, tokenizer = _load(ref)
    if model.config.num_labels != 1:
        raise EdusieveError(
            f"{ref.name} has {model.config.num_labels} outputs, and a score needs exactly one. "
            "Pass another --model."
        )
    return model, tokenizer


def _load(ref: ModelRef) -> Pair:
    if ref.name == SMALL:
        return _load_small(ref)
    model, tokenizer, missing = load_pretrained(ref, "AutoModelForSequenceClassification")
    if missing:
        raise EdusieveError(
            f"{ref.name} is not a trained classifier: it lacks {missing[0]}. "
            "Make one from it with `edusieve train --encoder`, or pass another --model."
        )
    return model, tokenizer


def _load_small(ref: ModelRef) -> Pair:
    from edusieve.models.classifiers.encoder import Encoder
    from edusieve.models.classifiers.head import classifier, load_head

    here, encoder, settings = small_model()
    if here != ref:
        raise EdusieveError(
            f"This worker's {SMALL} differs from the launcher's. "
            "Install the same version of edusieve on both."
        )
    frozen = Encoder(encoder, settings["pooling"], settings["max_tokens"])
    return classifier(frozen, load_head(SMALL_HEAD))


def _repository(name: str) -> str:
    """The end of a hub name, path or URL. In the hub's cache, two more folders follow it."""
    return re.split(r"/|--", re.sub(r"/snapshots/\w+$", "", name.rstrip("/")))[-1]


def _own_windows(name: str, layout: layouts.Layout) -> str:
    """Nothing in the files of the FinePDFs classifiers tells them from other ModernBERTs."""
    is_named = re.match(r"finepdfs[_-].*classifier", _repository(name), re.IGNORECASE)
    return "finepdfs" if is_named and layout.config["model_type"] == "modernbert" else "start"


def _own_template(name: str, layout: layouts.Layout) -> str:
    """Each of WebOrganizer's classifiers has a twin that was trained without URLs."""
    if layout.config.get("model_type") != "gte":
        return TEXT_ALONE
    if found := re.fullmatch(
        r"(Topic|Format)Classifier(-NoURL)?", _repository(name), re.IGNORECASE
    ):
        return TEXT_ALONE if found[2] else "{url}\n\n{text}"
    if _WEBORGANIZER_LABELS.isdisjoint(layout.labels):
        return TEXT_ALONE
    raise EdusieveError(
        f"{name} has WebOrganizer's labels, but its name does not say whether it reads URLs. Give "
        'it the setting template: "{url}\\n\\n{text}", or "{text}" for a -NoURL model.'
    )


def _check_is_classifier(name: str, layout: layouts.Layout) -> None:
    config, labels = layout.config, layout.labels
    # A bare encoder has two labels by default, and a tagger's weights would load too.
    kinds = config.get("architectures") or []
    if labels and kinds and not any("SequenceClassification" in kind for kind in kinds):
        raise EdusieveError(
            f"{name} is not a trained classifier of whole texts: it is a {kinds[0]}. "
            "Make one from an encoder with `edusieve train --encoder`, or pass another --model."
        )
    if labels and config.get("problem_type") == "regression":
        raise EdusieveError(
            f"{name} has {len(labels)} regression outputs, which are neither one score nor "
            "probabilities. Save a model for each output, or pass another --model."
        )
