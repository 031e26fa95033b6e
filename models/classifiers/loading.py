"""From a name to a classifier, and to one running copy of it in each process."""

import itertools
import logging
import os
import threading
from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np

from edusieve.models.classifiers.fasttext import FastText
from edusieve.models.classifiers.interface import Classifier, Page, Request, Running
from edusieve.models.classifiers.origin import sieve_facts
from edusieve.models.classifiers.source import SMALL_HEAD, fetch
from edusieve.models.classifiers.transformer import Transformer
from edusieve.models.errors import EdusieveError
from edusieve.models.inference.compute import Compute, Observer, Setup

log = logging.getLogger(__name__)

MANY_LABELS = 1900  # With so many, a field for each comes near the limit on an input's fields.

# What runs a classifier, and where its outputs stand among all that this gives.
_Place = tuple[Running, int | slice]

_lock = threading.Lock()
_loaded: dict[tuple[Classifier, Compute], _Place] = {}


def pin(name: str, **settings: Any) -> Classifier:
    """Fetch a model and check its settings, without loading it."""
    asked = Request(name, **settings)
    ref, path = fetch(name)
    kind = Transformer if path.is_dir() or path == SMALL_HEAD else FastText
    classifier = kind.pin(asked, ref, path)
    # Labels become fields of a struct, which SQL tells apart without regard to case.
    for label, count in Counter(label.lower() for label in classifier.labels).items():
        if count > 1 or not label:
            raise EdusieveError(f"{name} needs a distinct name for each label. Rename {label!r}.")
    if asked.probs == "top" and not classifier.labels:
        raise EdusieveError(f"{name} gives a score, not labels. Omit probs.")
    probs = asked.probs or ("top" if len(classifier.labels) >= MANY_LABELS else "all")
    return replace(classifier, probs=probs, sieve=sieve_facts(name, path))


def score(
    classifiers: tuple[Classifier, ...],
    compute: Compute,
    texts: Iterable[Page],
    observe: Observer | None = None,
) -> Iterator[list[np.ndarray]]:
    """An array for each classifier, for one group of `texts` after another."""
    places = _places(classifiers, compute)
    # The classifiers of one pass have the same template.
    passes = {running: one for (running, _), one in zip(places, classifiers, strict=True)}
    copies = itertools.tee(texts, len(passes)) if len(passes) != 1 else [texts]
    first, *others = (
        running.stream(map(one.fill, copy), observe)
        for (running, one), copy in zip(passes.items(), copies, strict=True)
    )
    # The other passes follow the first row by row, whatever the sizes of their own groups.
    following = [itertools.chain.from_iterable(stream) for stream in others]
    for group in first:
        tables = [group, *(np.array([next(rows) for _ in group]) for rows in following)]
        outputs = dict(zip(passes, tables, strict=True))
        yield [
            one.condense(outputs[running].reshape(len(group), -1)[:, columns])
            for one, (running, columns) in zip(classifiers, places, strict=True)
        ]


def setups(classifiers: tuple[Classifier, ...], compute: Compute) -> list[Setup]:
    """Load the classifiers, and say what runs each. Only those loaded together share a pass."""
    return [running.setup for running, _ in _places(classifiers, compute)]


def _places(classifiers: tuple[Classifier, ...], compute: Compute) -> list[_Place]:
    with _lock:
        missing = [c for c in dict.fromkeys(classifiers) if (c, compute) not in _loaded]
        if missing:
            # After a fork, torch hangs on the thread that forked if the parent had used it there.
            with ThreadPoolExecutor(1) as thread:
                thread.submit(_load, missing, compute).result()
        return [_loaded[classifier, compute] for classifier in classifiers]


def _load(classifiers: list[Classifier], compute: Compute) -> None:
    for kind in dict.fromkeys(type(classifier) for classifier in classifiers):
        ours = [classifier for classifier in classifiers if isinstance(classifier, kind)]
        for running, members in kind.load_together(ours, compute):
            start = 0
            for member in members:
                stop = start + (len(member.labels) or 1)
                columns = slice(start, stop) if member.labels else start
                _loaded[member, compute] = running, columns
                start = stop
            names = " and ".join(member.ref.name for member in members)
            shared = ", sharing one pass" if members[1:] else ""
            log.info("Scoring with %s on %s, in %s (%s)%s.", names, *running.setup, shared)


def _forget() -> None:
    """A loaded model's threads do not survive a fork."""
    global _lock
    _lock = threading.Lock()
    _loaded.clear()


os.register_at_fork(after_in_child=_forget)
