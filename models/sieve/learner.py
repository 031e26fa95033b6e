"""Filters on frozen embeddings, trained with SIEVE's class-weighted focal loss."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag
from scipy.optimize import minimize
from scipy.spatial.distance import cdist
from scipy.special import expit

from edusieve.models.classifiers.head import Head, most_units

# Ridge penalties, for embeddings whose variances sum to 1. Heavy, since labels are few and noisy.
_PENALTY = 1.0
_KERNEL_PENALTY = 0.3
_SHARPNESS = 1.5  # of the Gaussian kernel
_SHIFT = 2.0  # how far below zero its units' inputs are moved
_LINEAR_SHARE = 0.3  # the scale of the linear model's unit beside them
# A model looks surer on its own labels than it is, so the slope of its calibration is held back.
# With fewer labels than this, that would put the cut far too low, so the penalty fades.
_CHANCE_PENALTY, _ENOUGH_LABELS = 1.0, 400
# F1 is flat near its peak, so leaning this far to balanced accuracy buys recall almost free.
_BALANCE = 3.5
_SAMPLE, _FOLDS = 4000, 5


@dataclass(frozen=True)
class Linear:
    weight: np.ndarray
    bias: float

    def __call__(self, embeddings: np.ndarray) -> np.ndarray:
        """Each page's margin, which is above 0 for PASS."""
        return embeddings @ self.weight.astype(embeddings.dtype) + self.bias


class Learner:
    def __init__(self, pool: np.ndarray, gamma: float) -> None:
        self.pool, self._gamma = pool, gamma
        self._centre = pool.mean(0)
        self._spread = float(np.sqrt(pool.var(0).sum())) or 1.0

    def fit(self, pages: np.ndarray, passes: np.ndarray) -> Linear:
        """A quick model for choosing pages."""
        features = (self.pool[pages] - self._centre) / self._spread
        fitted = _minimise(features, passes, class_weights(passes), self._gamma, _PENALTY)
        weight = fitted.weight / self._spread
        return Linear(weight, float(fitted.bias - weight @ self._centre))

    def final(self, pages: np.ndarray, passes: np.ndarray) -> Head:
        """The filter to keep: a Gaussian-kernel model, which ranks better, with its cut placed."""
        examples = self.pool[pages].astype(np.float64)
        linear = self.fit(pages, passes)
        # One of the head's units is for the linear model, and the rest are for centres.
        sureness = np.where(passes, 1, -1) * linear(examples)
        centres = examples[np.argsort(sureness, kind="stable")[: most_units(examples) - 1]]
        # With |x|^2 linear in x, a Gaussian of the distance to a centre is exp(2 (x @ w + b)).
        sharpness = _SHARPNESS / self._spread**2
        inner = sharpness * (centres - self._square.weight / 2)
        inner_bias = -sharpness * (np.square(centres).sum(1) + self._square.bias) / 2
        values, vectors = np.linalg.eigh(
            np.exp(-sharpness * cdist(centres, centres, "sqeuclidean"))
        )
        whitening = vectors / np.sqrt(np.maximum(values, 1e-3))
        # Well below zero, tanh(z) + 1 is 2 exp(2 z), so the head can compute that Gaussian.
        mixing = block_diag(whitening * np.exp(2 * _SHIFT) / 2, _LINEAR_SHARE)
        length = float(np.linalg.norm(linear.weight)) * self._spread or 1.0
        inner = np.vstack([inner, linear.weight / length])
        inner_bias = np.append(inner_bias - _SHIFT, linear.bias / length)
        features = np.tanh(examples @ inner.T + inner_bias) @ mixing
        middle = features.mean(0)
        features -= middle
        fitted = _minimise(features, passes, class_weights(passes), self._gamma, _KERNEL_PENALTY)
        bias = fitted.bias - float(middle @ fitted.weight)
        model = Head(inner, inner_bias, mixing @ fitted.weight, bias)
        margins = model(self.pool)
        # Fitting pushed the labelled pages away from the boundary. New pages will not be.
        seen = margins[pages]
        unseen = self._unseen_margins(features, passes)
        margins[pages] = unseen
        # Cross-validated margins mostly calibrate better, unless all the labels are toss-ups. Take
        # the steeper line: one that is too flat finds PASS all over the pool, which is worse.
        chances = [_chance_of_pass(known, passes) for known in (seen, (seen + unseen) / 2)]
        chance = max(chances, key=lambda line: line.weight[0])
        return replace(model, bias=model.bias - _best_cut(margins, chance))

    def _unseen_margins(self, features: np.ndarray, passes: np.ndarray) -> np.ndarray:
        """Each label's margin, from a model that was fitted without it."""
        margins = np.zeros(len(passes))
        weights = class_weights(passes)
        for fold in range(_FOLDS):
            seen = np.arange(len(passes)) % _FOLDS != fold
            given = features[seen], passes[seen], weights[seen]
            margins[~seen] = _minimise(*given, self._gamma, _KERNEL_PENALTY)(features[~seen])
        return margins

    @cached_property
    def _square(self) -> Linear:
        """An embedding's squared length: constant if it is layer-normed, or else nearly linear."""
        sample = self.pool[:_SAMPLE].astype(np.float64)
        squares = np.square(sample).sum(1)
        centre = sample.mean(0)
        sample -= centre
        ridge = self._spread**2 * np.eye(len(centre))
        weight = np.linalg.solve(sample.T @ sample + ridge, sample.T @ (squares - squares.mean()))
        return Linear(weight, float(squares.mean() - weight @ centre))


def _chance_of_pass(margins: np.ndarray, passes: np.ndarray) -> Linear:
    """The log odds at a margin. Pages were chosen by their text alone, so their labels tell it."""
    scale = margins.std() or 1.0
    penalty = _CHANCE_PENALTY * float(np.clip(len(passes) / _ENOUGH_LABELS, 0.1, 1)) ** 2
    line = _minimise(margins[:, None] / scale, passes, np.ones(len(passes)), 0.0, penalty)
    return Linear(line.weight / scale, line.bias)


def _best_cut(margins: np.ndarray, chance: Linear) -> float:
    """The margin with the best expected mix of F1 and balanced accuracy on the pool."""
    order = np.argsort(-margins)
    hits = np.cumsum(expit(chance(margins[order, None])))
    kept = np.arange(1, len(order) + 1)
    passing = hits[-1]
    f1 = 2 * hits / (kept + passing)
    balanced = (hits / passing + 1 - (kept - hits) / (len(order) - passing)) / 2
    last = int(np.argmax((f1 + _BALANCE * balanced)[:-1]))
    return float(margins[order[last : last + 2]].mean())


def class_weights(passes: np.ndarray) -> np.ndarray:
    """A weight for each label, so that PASS and FAIL count the same in all."""
    return 0.5 / np.where(passes, passes.mean(), 1 - passes.mean())


def _minimise(
    features: np.ndarray, passes: np.ndarray, weights: np.ndarray, gamma: float, penalty: float
) -> Linear:
    features = features.astype(np.float64)
    sign = np.where(passes, 1.0, -1.0)

    def loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        weight, bias = parameters[:-1], parameters[-1]
        margin = sign * (features @ weight + bias)
        surprise = np.logaddexp(0, -margin)
        wrong = expit(-margin)
        focus = weights * wrong**gamma
        slope = -sign * focus * (wrong + gamma * (1 - wrong) * surprise)
        gradient = np.append(slope @ features + penalty * weight, slope.sum())
        return focus @ surprise + penalty * weight @ weight / 2, gradient

    best = minimize(loss, np.zeros(features.shape[1] + 1), jac=True, method="L-BFGS-B").x
    return Linear(best[:-1], float(best[-1]))
