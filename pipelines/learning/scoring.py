"""Run a model over texts, with progress. Importing this loads torch."""

import logging

import numpy as np

from edusieve.models import cache
from edusieve.models.classifiers import loading
from edusieve.models.classifiers.encoder import Encoder
from edusieve.models.classifiers.interface import Classifier
from edusieve.models.errors import EdusieveError
from edusieve.models.inference.hardware import Hardware
from edusieve.pipelines.cli import console

log = logging.getLogger(__name__)


def pin(name: str) -> Classifier:
    """A model with one output, in its own default settings."""
    model = loading.pin(name)
    if model.labels:
        raise EdusieveError(f"{model.ref.name} gives labels, not a score. Pass another --model.")
    return model


def run(model: Encoder | Classifier, texts: cache.Texts, hardware: Hardware) -> np.ndarray:
    verb = "Encoding" if isinstance(model, Encoder) else "Scoring"
    log.info("%s with %s on %s, in %s.", verb, model.ref.name, hardware.name, hardware.precision)
    with console.progress(verb, len(texts)) as meter:
        return cache.outputs(model, texts, hardware, lambda done, free: meter.show(done, free=free))
