"""From a name to a classifier, and to one running copy of it in each process."""

import itertools
import logging
import os
import threading
from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from string import Formatter
from typing import NamedTuple

import numpy as np

from edusieve.models.classifiers.fasttext.model import FastText
from edusieve.models.classifiers.interface import Classifier, Observer, Page, Running
from edusieve.models.classifiers.origin import sieve_facts
from edusieve.models.classifiers.source import SMALL_HEAD, fetch
from edusieve.models.classifiers.transformer import Transformer
from edusieve.models.errors import EdusieveError
from edusieve.models.inference.compute import Compute, Setup

log = logging.getLogger(__name__)

FEWEST_TOKENS = 8
MANY_LABELS = 1900  # With so many, a field for each comes near the limit on an input's fields.


class _Place(NamedTuple):
    running: Running
    columns: int | slice  # where a classifier's outputs stand among those of `running`


_lock = threading.Lock()
_loaded: dict[tuple[Classifier, Compute], _Place] = {}


def pin(
    name: str,
    *,
    max_tokens: int | None = None,
    windows: str | None = None,
    template: str | None = None,
    probs: str | None = None,
) -> Classifier:
    """Fetch a model and check its settings, without loading it."""
    if max_tokens is not None and (type(max_tokens) is not int or max_tokens < FEWEST_TOKENS):
        raise EdusieveError(
            f"max_tokens must be a whole number of {FEWEST_TOKENS} or more, not {max_tokens!r}."
        )
    if windows not in (None, "start", "ends", "finepdfs"):
        raise EdusieveError(f"windows must be start, ends or finepdfs, not {windows!r}.")
    if template is not None and not _is_template(template):
        raise EdusieveError(
            'A template must hold {text}, and may name other columns, as in "{url}\\n\\n{text}". '
            f"Write a brace of its own twice. It cannot be {template!r}."
        )
    ref, path = fetch(name)
    kind = Transformer if path.is_dir() or path == SMALL_HEAD else FastText
    classifier = kind.pin(ref, path, max_tokens, windows, template)
    # Labels become fields of a struct, which SQL tells apart without regard to case.
    for label, count in Counter(label.lower() for label in classifier.labels).items():
        if count > 1 or not label:
            raise EdusieveError(f"{name} needs a distinct name for each label. Rename {label!r}.")
    if probs not in (None, "all", "top") or (probs == "top" and not classifier.labels):
        raise EdusieveError(f"probs must be all or, for a model with labels, top. Not {probs!r}.")
    probs = probs or ("top" if len(classifier.labels) >= MANY_LABELS else "all")
    return replace(classifier, probs=probs, sieve=sieve_facts(name, path))


def _is_template(template: str) -> bool:
    """Only plain names: Python's own syntax would also reach a value's attributes."""
    try:
        fields = [field for _, *field in Formatter().parse(template) if field[0] is not None]
    except (TypeError, ValueError):
        return False
    plain = all(str(name).isidentifier() and not any(rest) for name, *rest in fields)
    return plain and any(name == "text" for name, *_ in fields)


def score(
    classifiers: tuple[Classifier, ...],
    compute: Compute,
    texts: Iterable[Page],
    observe: Observer | None = None,
) -> Iterator[list[np.ndarray]]:
    """An array for each classifier, for one group of `texts` after another."""
    places = _places(classifiers, compute)
    # The classifiers of one pass have the same template.
    passes = {place.running: one for place, one in zip(places, classifiers, strict=True)}
    copies = itertools.tee(texts, len(passes)) if len(passes) != 1 else [texts]
    streams = [
        running.stream(map(one.fill, copy), observe)
        for (running, one), copy in zip(passes.items(), copies, strict=True)
    ]
    for tables in _in_step(streams):
        outputs = dict(zip(passes, tables, strict=True))
        pairs = zip(classifiers, places, strict=True)
        yield [one.condense(outputs[running][:, columns]) for one, (running, columns) in pairs]


def setups(classifiers: tuple[Classifier, ...], compute: Compute) -> list[Setup]:
    """Load the classifiers, and say what runs each. Only those loaded together share a pass."""
    return [place.running.setup for place in _places(classifiers, compute)]


def _in_step(streams: list[Iterator[np.ndarray]]) -> Iterator[list[np.ndarray]]:
    """Tables of the same pages from each stream, whatever the sizes of the streams' own groups."""
    waiting: list[np.ndarray] = [np.empty(0) for _ in streams]
    while streams:
        for number, stream in enumerate(streams):
            if not len(waiting[number]):
                group = next(stream, None)
                if group is None:
                    return
                waiting[number] = group.reshape(len(group), -1)
        pages = min(map(len, waiting))
        yield [table[:pages] for table in waiting]
        waiting = [table[pages:] for table in waiting]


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
                _loaded[member, compute] = _Place(running, columns)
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
