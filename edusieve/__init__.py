"""Turn web crawls into language-model training data. These names are the whole public API."""

import importlib
from typing import TYPE_CHECKING, Any

from edusieve.models.errors import EdusieveError
from edusieve.version import __version__ as __version__

if TYPE_CHECKING:
    from edusieve.models.classifiers.api import Classifier
    from edusieve.pipelines.api import Manifest, curate, export, prepare
    from edusieve.transforms.engine.batch import Pages
    from edusieve.transforms.engine.stage import Stage
    from edusieve.transforms.score_pages import ScorePages

__all__ = [
    "Classifier",
    "EdusieveError",
    "Manifest",
    "Pages",
    "ScorePages",
    "Stage",
    "curate",
    "export",
    "prepare",
]

_HOMES = {
    "Classifier": "models.classifiers.api",
    "Manifest": "pipelines.api",
    "Pages": "transforms.engine.batch",
    "ScorePages": "transforms.score_pages",
    "Stage": "transforms.engine.stage",
    "curate": "pipelines.api",
    "export": "pipelines.api",
    "prepare": "pipelines.api",
}


def __getattr__(name: str) -> Any:
    # Imported on first use, since Beam and torch take seconds.
    if name not in _HOMES:
        raise AttributeError(f"module 'edusieve' has no attribute '{name}'")
    return getattr(importlib.import_module(f"edusieve.{_HOMES[name]}"), name)
