"""A Transformers sequence classifier. Torch is imported late: a run may have nothing to score."""

import hashlib
import logging
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from edusieve.models.classifiers import layouts, source
from edusieve.models.classifiers.interface import TEXT_ALONE, Classifier, Request, Running
from edusieve.models.errors import EdusieveError
from edusieve.models.inference.compute import Compute, Pair

log = logging.getLogger(__name__)

_FINEPDFS_TOKENS = 2048
_WEBORGANIZER_LABELS = {"Software Dev.", "Listicle"}  # a topic and a format


class Transformer(Classifier):
    @classmethod
    def pin(cls, asked: Request, ref: source.ModelRef, path: Path) -> Self:
        """A setting that is not given is as the model's makers have it."""
        names = [_repository(asked.name), _repository(ref.name)]  # A link's, and its target's.
        if path == source.SMALL_HEAD:
            layout = layouts.Layout({}, (), source.small_model()[2]["max_tokens"])
        else:
            layout = layouts.read(ref.name, path)
            _check_is_classifier(ref.name, layout)
        windows = asked.windows or _own_windows(names, layout)
        limit = layout.token_limit
        if windows == "finepdfs":
            limit = min(limit, _FINEPDFS_TOKENS)
        lower = asked.max_tokens if asked.max_tokens and asked.max_tokens < limit else None
        rule = None if windows == "start" else windows
        template = asked.template or _own_template(names, layout)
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
        for classifier, load in zip(classifiers, loads, strict=True):
            opened = load()
            start = classifier._start(*opened) if shared else None
            if start in passes:
                passes[start][0].add(load, opened[0])
            else:
                passes[start] = Scorer(load, hardware, classifier.windows, shared, opened), []
            passes[start][1].append(classifier)
            del opened  # The weights that it shares are freed before the next model comes.
        return list(passes.values())

    def _open(self) -> Pair:
        model, tokenizer = load_classifier(self.ref, len(self.labels) or 1)
        tokenizer.model_max_length = self.token_cut
        return model, tokenizer

    def _start(self, model: Any, tokenizer: Any) -> tuple[Any, ...]:
        """Equal for models that see the same tokens and have the same first stage."""
        from edusieve.models.inference.sharing import stage_keys

        words = hashlib.sha256(tokenizer.backend_tokenizer.to_str().encode()).digest()
        cut = self.token_cut, self.windows, self.template, tokenizer.truncation_side
        return words, tokenizer.split_special_tokens, cut, next(stage_keys(model.base_model))


def load_classifier(ref: source.ModelRef, outputs: int = 1) -> Pair:
    if ref.name == source.SMALL:
        return _load_small(ref)
    model, tokenizer, missing = source.load_pretrained(ref, "AutoModelForSequenceClassification")
    if missing:
        raise EdusieveError(
            f"{ref.name} is not a trained classifier: it lacks {missing[0]}. "
            "Make one from it with `edusieve train --encoder`, or pass another --model."
        )
    if model.config.num_labels != outputs:
        raise EdusieveError(
            f"{ref.name} has {model.config.num_labels} outputs, and must have {outputs} here. "
            "Pass another --model, or make id2label and num_labels agree in its config."
        )
    return model, tokenizer


def _load_small(ref: source.ModelRef) -> Pair:
    from edusieve.models.classifiers.encoder import Encoder
    from edusieve.models.classifiers.head import classifier, load_head

    here, encoder, settings = source.small_model()
    if here != ref:
        raise EdusieveError(
            f"This worker's {source.SMALL} differs from the launcher's. "
            "Install the same version of edusieve on both."
        )
    frozen = Encoder(encoder, settings["pooling"], settings["max_tokens"])
    return classifier(frozen, load_head(source.SMALL_HEAD))


def _repository(name: str) -> str:
    """The end of a hub name, path or URL. In the hub's cache, two more folders follow it."""
    return re.split(r"/|--", re.sub(r"/snapshots/\w+$", "", name.rstrip("/")))[-1]


def _own_windows(names: list[str], layout: layouts.Layout) -> str:
    """FinePDFs' files prove nothing. They only hint: their training script sets a token limit."""
    if layout.config.get("model_type") != "modernbert":
        return "start"
    if any(re.match(r"finepdfs[_-].*classifier", name, re.IGNORECASE) for name in names):
        return "finepdfs"
    if layout.token_limit == _FINEPDFS_TOKENS and not layout.labels:
        log.warning(
            "%s is saved like a FinePDFs classifier but not named like one, so only a page's start "
            "is scored. Give it the setting windows: finepdfs if it is one, or windows: start.",
            names[0],
        )
    return "start"


def _own_template(names: list[str], layout: layouts.Layout) -> str:
    """Each of WebOrganizer's classifiers has a twin that was trained without URLs."""
    if layout.config.get("model_type") != "gte":
        return TEXT_ALONE
    matches = [re.fullmatch(r"(?i)(Topic|Format)Classifier(-NoURL)?", name) for name in names]
    templates = {TEXT_ALONE if match[2] else "{url}\n\n{text}" for match in matches if match}
    if len(templates) == 1:
        return templates.pop()
    if _WEBORGANIZER_LABELS.isdisjoint(layout.labels):
        return TEXT_ALONE
    raise EdusieveError(
        f"{names[0]} has WebOrganizer's labels, but its name does not say whether it reads URLs. "
        'Give it the setting template: "{url}\\n\\n{text}", or "{text}" for a -NoURL model.'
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
