"""A linear filter on frozen embeddings, trained with SIEVE's class-weighted focal loss."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

# For embeddings scaled to unit variance in all. Heavy, because labels are few and noisy.
_PENALTY = 2.0
# A model looks surer on its own labels than it is, so the slope of its calibration is held back.
_CHANCE_PENALTY = 1.0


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
        features = (self.pool[pages] - self._centre) / self._spread
        fitted = _minimise(features, passes, class_weights(passes), self._gamma, _PENALTY)
        weight = fitted.weight / self._spread
        return Linear(weight, float(fitted.bias - weight @ self._centre))

    def final(self, pages: np.ndarray, passes: np.ndarray) -> Linear:
        """A fit whose cut has the best expected sum of F1 and balanced accuracy on the pool."""
        model = self.fit(pages, passes)
        margins = model(self.pool)
        # Pages were chosen by their scores alone, so the chance of PASS at a score is unbiased.
        scaled = margins[:, None] / (margins[pages].std() or 1.0)
        chance = _minimise(scaled[pages], passes, np.ones(len(pages)), 0.0, _CHANCE_PENALTY)
        order = np.argsort(-margins)
        hits = np.cumsum(expit(chance(scaled)[order]), dtype=np.float64)
        kept, passing = np.arange(1, len(order) + 1), hits[-1]
        f1 = 2 * hits / (kept + passing)
        balanced = (hits / passing + 1 - (kept - hits) / (len(order) - passing)) / 2
        last = int(np.argmax((f1 + balanced)[:-1]))
        return Linear(model.weight, model.bias - float(margins[order[last : last + 2]].mean()))


def class_weights(passes: np.ndarray) -> np.ndarray:
    """A weight for each label, so that PASS and FAIL count the same in all."""
    return 0.5 / np.where(passes, passes.mean(), 1 - passes.mean())


def _minimise(
    features: np.ndarray, passes: np.ndarray, weights: np.ndarray, gamma: float, penalty: float
) -> Linear:
    features, sign = features.astype(np.float64), np.where(passes, 1.0, -1.0)

    def loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        weight, bias = parameters[:-1], parameters[-1]
        margin = sign * (features @ weight + bias)
        surprise, wrong = np.logaddexp(0, -margin), expit(-margin)
        focus = weights * wrong**gamma
        slope = -sign * focus * (wrong + gamma * (1 - wrong) * surprise)
        gradient = np.append(slope @ features + penalty * weight, slope.sum())
        return focus @ surprise + penalty * weight @ weight / 2, gradient

    best = minimize(loss, np.zeros(features.shape[1] + 1), jac=True, method="L-BFGS-B").x
    return Linear(best[:-1], float(best[-1]))
