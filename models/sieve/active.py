"""The loop: train, score the pool, and ask the oracle about the pages that teach most."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:  # It loads torch, and reading options needs only `Method`.
    from edusieve.models.sieve.learner import Learner

# By page. None stands for an unusable reply. Pages past the budget are left out.
Verdicts = Mapping[int, bool | None]

_DELTA = 0.05  # The chance that the paper's confidence bound fails.


@dataclass(frozen=True)
class Method:
    """The settings of active learning, each named after its option."""

    selection: str = "uncertainty"
    interval_width: float = 0.03
    focal_gamma: float = 2.0
    batch: int = 10
    seed: int = 0
    fine_tune: bool = False
    epochs: int = 3
    learning_rate: float = 3e-5
    audit_share: float = 0.2


class PoolLabels:
    """The labels of the pool so far, and the way to ask the oracle for more."""

    def __init__(
        self, size: int, ask: Callable[[Sequence[int]], Verdicts], calls_left: Callable[[], int]
    ) -> None:
        self._ask, self._calls_left = ask, calls_left
        self.asked = np.zeros(size, bool)
        self.passes: dict[int, bool] = {}  # by page, in the order in which the labels came

    @property
    def room(self) -> int:
        """How many more pages can be asked about."""
        return max(0, min(self._calls_left(), int((~self.asked).sum())))

    @property
    def passed(self) -> int:
        return sum(self.passes.values())

    @property
    def has_both(self) -> bool:
        return 0 < self.passed < len(self.passes)

    def examples(self, first: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        # Sorted, so that the same labels always give the same weights.
        pages = sorted(list(self.passes)[:first])
        return np.array(pages, int), np.array([self.passes[page] for page in pages], bool)

    def record(self, verdicts: Verdicts) -> None:
        self.asked[list(verdicts)] = True
        self.passes |= {page: passes for page, passes in verdicts.items() if passes is not None}

    def buy(self, wanted: np.ndarray, count: int) -> int:
        """Ask about the first `count` new pages of `wanted`. Returns how many were answered."""
        pages = wanted[~self.asked[wanted]][: max(0, min(count, self.room))]
        verdicts = self._ask(pages.tolist()) if len(pages) else {}
        self.record(verdicts)
        return len(verdicts)


class Round(NamedTuple):
    how: str
    asked: int
    passed: int


def learn(
    learner: "Learner", labels: PoolLabels, method: Method, prompt: np.ndarray | None = None
) -> Iterator[Round]:
    """Buy labels, a round at a time, until the budget or the pool is used up.

    All state is in `labels`, so a run resumes from any point. `prompt` is the prompt's embedding.
    """
    while labels.room:
        done = int(labels.asked.sum())
        passed = labels.passed
        count = max(method.batch, done // 20)
        how = method.selection
        if how == "random":
            asked = at_random(labels, count)
        elif not labels.has_both:
            how = "search"
            asked = search(labels, count, learner.pool, prompt)
        else:
            margins = learner.fit(*labels.examples())(learner.pool)
            asked = 0
            if how == "interval":
                random = np.random.default_rng([method.seed, done])
                asked = by_interval(labels, count, margins, random, method.interval_width)
            if not asked:  # By uncertainty, also when the interval holds no new page.
                asked = labels.buy(np.argsort(np.abs(margins), kind="stable"), count)
        yield Round(how, asked, labels.passed - passed)


def first_batch(labels: PoolLabels, method: Method) -> Round:
    """Random pages. It needs no embeddings, so a wrong key is found before the encoder runs."""
    asked = at_random(labels, min(2 * method.batch, max(1, labels.room // 2)))
    return Round("random", asked, labels.passed)


def at_random(labels: PoolLabels, count: int) -> int:
    return labels.buy(np.arange(len(labels.asked)), count)  # The pool is in random order.


def by_interval(
    labels: PoolLabels, count: int, margins: np.ndarray, random: np.random.Generator, width: float
) -> int:
    """SIEVE's rule: stream the pool, and ask where the error-minimising threshold may yet lie."""
    stream = random.permutation(len(margins))
    assumed = np.zeros(len(margins), bool)
    low, high, seen, bought = -np.inf, np.inf, 0, 0
    while seen < len(stream) and bought < count:
        part = stream[seen : max(2, 2 * seen)]
        bought += labels.buy(part[(low <= margins[part]) & (margins[part] <= high)], count - bought)
        # All thresholds in the interval agree on a page outside it, so its label cannot matter.
        assumed[part] = [labels.passes.get(page, margins[page] > high) for page in part.tolist()]
        seen += len(part)
        so_far = stream[:seen]
        low, high = narrow(margins[so_far], assumed[so_far], low, high, len(stream), width)
    return bought


def narrow(
    margins: np.ndarray, passes: np.ndarray, low: float, high: float, pool: int, width: float
) -> tuple[float, float]:
    """The thresholds whose error may still be the least. `width` scales the confidence bound."""
    order = np.argsort(margins)
    seen = len(margins)
    # Threshold k lies between edges k and k + 1, and drops the k lowest pages.
    edges = np.concatenate([[-np.inf], margins[order], [np.inf]])
    error = np.concatenate([[0], np.cumsum(np.where(passes[order], 1, -1))]) / seen
    alive = np.flatnonzero((edges[1:] >= low) & (edges[:-1] <= high))
    best = alive[np.argmin(error[alive])]
    beta = width * np.sqrt(2 * np.log(2 * np.log2(seen + 1) ** 2 * pool**2 / _DELTA) / (seen + 1))
    slack = beta**2 / 2 + beta * np.sqrt(np.abs(alive - best) / seen)
    alive = alive[error[alive] - error[best] <= slack]
    return max(low, edges[alive[0]]), min(high, edges[alive[-1] + 1])


def search(labels: PoolLabels, count: int, pool: np.ndarray, prompt: np.ndarray | None) -> int:
    """Look for the verdict not yet seen: by likeness to the prompt, and far from all asked."""
    unit = pool - pool.mean(0)
    unit /= np.linalg.norm(unit, axis=1, keepdims=True) + 1e-12
    bought = 0
    if prompt is not None:
        likeness = unit @ (prompt - pool.mean(0))
        bought = labels.buy(np.argsort(likeness if labels.passed else -likeness), count // 4)
    nearest = np.full(len(pool), -1.0)
    for asked in unit[labels.asked]:
        nearest = np.maximum(nearest, unit @ asked)
    nearest[labels.asked] = np.inf
    far = []
    for _ in range(min(count - bought, labels.room)):
        far.append(page := int(nearest.argmin()))
        nearest = np.maximum(nearest, unit @ unit[page])
        nearest[page] = np.inf
    return bought + labels.buy(np.array(far, int), count)
