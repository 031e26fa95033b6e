"""From embeddings and labels to a head: split, fit, pick the best epoch, calibrate."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

import numpy as np
import torch
from numpy.random import Generator

from edusieve.models.classifiers.encoder import Encoder
from edusieve.models.classifiers.head import Head, most_units, untrained_head
from edusieve.models.errors import EdusieveError
from edusieve.models.keep import CUT, Keep, int_score
from edusieve.models.training import metrics

# Below this a tenth of the labels holds too few rare ones to calibrate on, so all take a turn.
CROSS_VALIDATE_BELOW = 20_000
_FOLDS = 5
_FEWEST_TEXTS = 10
_UNITS = 128  # of the default head's hidden layer
_SPREAD_ROWS = 10_000  # enough to tell the embeddings' mean and spread
_MAX_BATCH = 256

Fit = Callable[[np.ndarray], Iterator[Head]]  # From the rows to train on, a head for each epoch.
Batch = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]  # From rows, inputs and targets.


@dataclass(frozen=True)
class Recipe:
    published: bool = False
    epochs: int = 20
    seed: int = 0

    def cross_validates(self, labels: int) -> bool:
        return not self.published and labels < CROSS_VALIDATE_BELOW

    def total_epochs(self, labels: int) -> int:
        return self.epochs * (_FOLDS + 1 if self.cross_validates(labels) else 1)


@dataclass(frozen=True)
class Trained:
    head: Head
    best_epoch: int
    # The validation rows, and the score of each from a head that was not fitted to it.
    rows: np.ndarray
    scores: np.ndarray
    validation: str


def check_labels(labels: np.ndarray, keys: np.ndarray) -> None:
    """Refuse, before any encoding, labels from which no cut can be learned."""
    if (distinct := len(np.unique(keys))) < _FEWEST_TEXTS:
        raise EdusieveError(
            f"The labels cover only {distinct} different texts. Training needs {_FEWEST_TEXTS}, "
            "and a good model about 1,000. Add more with --labels."
        )
    kept = Keep()(labels)
    for side, rows in (("keep (above 2.5, or yes)", kept), ("drop (2.5 or less, or no)", ~kept)):
        if (count := len(np.unique(keys[rows]))) < 2:
            raise EdusieveError(
                f"{'Only one page is' if count else 'No page is'} labelled {side}, so there is "
                "only one class to learn. Add such pages, or check --label-column."
            )


def train_head(
    encoder: Encoder,
    embeddings: np.ndarray,
    labels: np.ndarray,
    keys: np.ndarray,
    recipe: Recipe,
    advance: Callable[[], None] = lambda: None,
) -> Trained:
    """`keys` are equal for identical texts. `advance` is called after each epoch."""
    start = untrained_head(encoder, recipe.seed) if recipe.published else None
    method = partial(fit_published, start=start) if start else fit_default
    targets = labels.astype(np.float32)

    def fit(rows: np.ndarray) -> Iterator[Head]:
        for head in method(embeddings, targets, rows, recipe):
            advance()
            yield head

    if recipe.cross_validates(len(labels)):
        threads = torch.get_num_threads()
        torch.set_num_threads(1)  # Small batches run faster on one core than shared out.
        try:
            trained = _cross_validate(fit, embeddings, labels, keys, recipe)
        finally:
            torch.set_num_threads(threads)
    else:
        trained = _hold_out(fit, embeddings, labels, keys, recipe)
    if recipe.published:
        return trained
    slope, offset = calibration(labels[trained.rows], trained.scores)
    head = trained.head.rescaled(slope, offset)
    scores = trained.scores * slope + offset
    return replace(trained, head=head, scores=scores)


def calibration(labels: np.ndarray, scores: np.ndarray) -> tuple[float, float]:
    """The slope and offset that give scores the labels' spread, and their share above the cut.

    Matching the share is steadier than seeking the best F1, whose peak is flat and noisy.
    """
    if np.ptp(scores) == 0:
        raise EdusieveError(
            "The encoder sees no difference between the pages. Check --text-column and --encoder."
        )
    ordered = np.sort(scores)
    dropped = int(np.clip((~Keep()(labels)).sum(), 1, len(labels) - 1))
    cut = (ordered[dropped - 1] + ordered[dropped]) / 2
    slope = float(labels.std() / scores.std()) or 1.0
    return slope, float(CUT - slope * cut)


def _hold_out(
    fit: Fit, embeddings: np.ndarray, labels: np.ndarray, keys: np.ndarray, recipe: Recipe
) -> Trained:
    held = assign_folds(labels, keys, 10, recipe.seed) == 0
    rows = np.flatnonzero(held)
    checkpoints = (
        Trained(head, epoch, rows, _scores(head, embeddings, rows), "a held-out tenth")
        for epoch, head in enumerate(fit(np.flatnonzero(~held)), 1)
    )
    if recipe.published:
        return max(checkpoints, key=lambda one: metrics.macro_f1(labels[rows], one.scores))
    return min(checkpoints, key=lambda one: np.mean((labels[rows] - one.scores) ** 2))


def _cross_validate(
    fit: Fit, embeddings: np.ndarray, labels: np.ndarray, keys: np.ndarray, recipe: Recipe
) -> Trained:
    folds = assign_folds(labels, keys, _FOLDS, recipe.seed)
    rows = np.arange(len(labels))
    scores = np.empty((recipe.epochs, len(rows)))
    moments = np.empty((recipe.epochs, _FOLDS, 2))
    for fold in range(_FOLDS):
        held = folds == fold
        for epoch, head in enumerate(fit(rows[~held])):
            every = _scores(head, embeddings, rows)
            scores[epoch, held] = every[held]
            moments[epoch, fold] = every[~held].mean(), every[~held].std()
    best = int(((scores - labels) ** 2).mean(1).argmin())
    head = next(islice(fit(rows), best, None))
    # The folds' scores set the cut, so the head fitted to all rows must be on their scale.
    own = _scores(head, embeddings, rows)
    mean, spread = moments[best].mean(0)
    slope = spread / (own.std() or 1)
    head = head.rescaled(float(slope), float(mean - slope * own.mean()))
    return Trained(head, best + 1, rows, scores[best], f"{_FOLDS}-fold cross-validation")


def _scores(head: Head, embeddings: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return np.concatenate([head(embeddings[part]) for part in _parts(rows, 4096)], dtype=np.float64)


def assign_folds(labels: np.ndarray, keys: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Each row's fold. Rows with one key share a fold; each class is dealt out evenly."""
    _, group = np.unique(keys, return_inverse=True)
    classes = int_score(np.bincount(group, labels) / np.bincount(group))
    shuffled = np.random.default_rng(seed).permutation(len(classes))
    # The highest class is dealt first, so that fold 0 has some of it however rare it is.
    order = shuffled[np.argsort(-classes[shuffled], kind="stable")]
    folds = np.empty(len(classes), np.int64)
    folds[order] = np.arange(len(classes)) % count
    return folds[group]


def fit_default(
    embeddings: np.ndarray, labels: np.ndarray, rows: np.ndarray, recipe: Recipe
) -> Iterator[Head]:
    """Train on `rows`, with a batch size and a regularisation that suit their number."""
    random = np.random.default_rng(recipe.seed)
    # A generator of its own, so that every fold starts from the same weights.
    sample = embeddings[np.random.default_rng(recipe.seed).permutation(rows)[:_SPREAD_ROWS]]
    centre, spread = sample.mean(0), sample.std(0)
    # One scale for all dimensions, so that a nearly constant one is not blown up.
    scale = float(np.sqrt(np.mean(spread**2))) or 1.0
    mean = float(labels[rows].mean())
    deviation = float(labels[rows].std()) or 1.0

    width = embeddings.shape[1]
    units = min(_UNITS, most_units(embeddings))
    # tanh is odd, so only units that start off centre can learn to bend.
    inner = random.normal(0, (3 * width) ** -0.5, (units, width))
    start = Head(inner, random.normal(0, 1.5, units), np.zeros(units), 0.0)
    # Noise on the inputs acts as a ridge penalty, which should fade as the labels grow in number.
    noise = min(1.0, math.sqrt(2 * width / len(rows)))
    generator = torch.Generator().manual_seed(recipe.seed)

    def batch(part: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        jitter = noise * torch.randn((len(part), width), generator=generator).numpy()
        return (embeddings[part] - centre) / scale + jitter, (labels[part] - mean) / deviation

    size = int(np.clip(len(rows) // 40, 16, _MAX_BATCH))
    for head in _descend(start, batch, rows, size, recipe, random):
        inner = head.inner / scale  # The scaling is undone, so that it works on raw embeddings.
        raw = Head(inner, head.inner_bias - inner @ centre, head.outer, head.bias)
        yield raw.rescaled(deviation, mean)


def fit_published(
    embeddings: np.ndarray, labels: np.ndarray, rows: np.ndarray, recipe: Recipe, start: Head
) -> Iterator[Head]:
    """FineWeb-Edu's settings, and the Transformers Trainer's defaults for the rest."""

    def batch(part: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return embeddings[part], labels[part]

    return _descend(start, batch, rows, _MAX_BATCH, recipe, np.random.default_rng(recipe.seed))


def _descend(
    start: Head, batch: Batch, rows: np.ndarray, size: int, recipe: Recipe, random: Generator
) -> Iterator[Head]:
    """AdamW on batches of `size` rows, at a rate that falls in a straight line to zero."""
    weights = [torch.tensor(v, dtype=torch.float32).requires_grad_() for v in vars(start).values()]
    inner, inner_bias, outer, bias = weights
    rate, decay = (3e-4, 0) if recipe.published else (1e-3, 0.5)
    optimizer = torch.optim.AdamW([inner, outer], rate, weight_decay=decay, fused=True)
    optimizer.add_param_group({"params": [inner_bias, bias], "weight_decay": 0})
    steps = recipe.epochs * math.ceil(len(rows) / size)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 - step / steps)
    for _ in range(recipe.epochs):
        for part in _parts(random.permutation(rows), size):
            inputs, targets = map(torch.from_numpy, batch(part))
            scores = torch.nn.functional.linear(inputs, inner, inner_bias).tanh() @ outer + bias
            optimizer.zero_grad()
            torch.nn.functional.mse_loss(scores, targets).backward()
            if recipe.published:
                torch.nn.utils.clip_grad_norm_(weights, 1.0)
            optimizer.step()
            schedule.step()
        matrix, offsets, outputs = (one.detach().numpy().copy() for one in weights[:3])
        yield Head(matrix, offsets, outputs, bias.item())


def _parts(rows: np.ndarray, size: int) -> Iterator[np.ndarray]:
    return (rows[start : start + size] for start in range(0, len(rows), size))
