"""Cross-validation: held-out losses of candidate penalties, and their comparison."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from latentmtl._point.objective import Parameters, PenalisedProblem, Penalties
from latentmtl._point.observations import Observations
from latentmtl._typing import Array

SEARCH_MAX_ITER, SEARCH_TOL = 100, 1e-3
"""The limits of a fit that is only compared with others, or started from."""

_N_FOLDS = 4
_ENOUGH_HELD_OUT = 15_000
_MIN_ROWS_TO_HOLD_OUT = 40
_MIN_GAIN = 1e-3
# Separable labels reward ever weaker penalties, by ever less. This gain is no reason to go on.
_MIN_NATS = 0.1


@dataclass(frozen=True)
class Candidate:
    """What the search chooses."""

    penalties: Penalties
    n_components: int

    @property
    def key(self) -> tuple[float, ...]:
        """What tells candidates apart, rounding errors aside."""
        penalties = self.penalties
        logs = np.log([penalties.task, penalties.intercept, penalties.mean, penalties.latent])
        return (self.n_components, penalties.regularization, *logs.round(6))

    def having(self, **penalties: Any) -> "Candidate":
        """Return a copy with some other penalties."""
        return replace(self, penalties=replace(self.penalties, **penalties))


def single_precision(problem: PenalisedProblem) -> PenalisedProblem:
    """Halve the cost of products with wide features: a search needs only three digits."""
    single = replace(problem.varying, matrix=problem.varying.matrix.astype(np.float32))
    return replace(problem, varying=single)


def _held_out_weights(observations: Observations, rng: np.random.Generator) -> Iterator[Array]:
    """Yield each fold's share of the observations' weights.

    A row of X is held out of all its tasks at once: a new document comes with none of its labels.
    A design with few distinct rows will be met again, so there single observations are held out.
    """
    if observations.n_rows >= _MIN_ROWS_TO_HOLD_OUT:
        for fold in range(_N_FOLDS):
            yield observations.sample_weight * (observations.row % _N_FOLDS == fold)
    else:
        copies = np.ceil(np.minimum(observations.sample_weight, 2.0**53)).astype(np.int64)
        for drawn in rng.multinomial(copies, np.full(_N_FOLDS, 1 / _N_FOLDS)).T:
            yield observations.sample_weight * (drawn / copies)


class Folds(ABC):
    """Held-out losses of candidates, each computed once."""

    def __init__(self, problem: PenalisedProblem, rng: np.random.Generator) -> None:
        self.seed = rng.integers(2**63)
        self.least_gain = 0.0 if problem.likelihood.scale_free else _MIN_NATS
        self.splits: list[tuple[PenalisedProblem, PenalisedProblem]] = []
        held_out = 0
        for sample_weight in _held_out_weights(
            problem.observations, np.random.default_rng(self.seed)
        ):
            rest = problem.observations.sample_weight - sample_weight
            if sample_weight.any() and rest.any() and held_out < _ENOUGH_HELD_OUT:
                self.splits.append((problem.select(rest), problem.select(sample_weight)))
                held_out += int(np.count_nonzero(sample_weight))
        self._sample_weight = np.concatenate(
            [[], *(test.observations.sample_weight for _, test in self.splits)]
        )
        self._losses: dict[tuple[float, ...], Array] = {}

    @abstractmethod
    def fit(self, candidate: Candidate) -> list[Parameters]:
        """Return the weights that each fold's training rows give."""

    def losses(self, candidate: Candidate) -> Array:
        """Return minus the log-likelihood of each held-out observation."""
        key = candidate.key
        if key not in self._losses:
            fits = zip(self.splits, self.fit(candidate), strict=True)
            self._losses[key] = -np.concatenate(
                [[], *(test.log_density(weights)[0] for (_, test), weights in fits)]
            )
        return self._losses[key]

    def gain(self, new: Candidate, old: Candidate) -> float:
        """Return how much higher the held-out log-likelihood of ``new`` is."""
        return float(self._sample_weight @ (self.losses(old) - self.losses(new)))

    def prefers(
        self, new: Candidate, old: Candidate, errors: float = 1.0, share: float = _MIN_GAIN
    ) -> bool:
        """Return whether ``new`` wins by some standard errors, and by a share of the loss."""
        if not self.splits:
            return False
        sample_weight, gains = self._sample_weight, self.losses(old) - self.losses(new)
        error = np.sqrt(sample_weight @ (gains - np.average(gains, weights=sample_weight)) ** 2)
        needed = max(errors * error, share * sample_weight @ self.losses(old), self.least_gain)
        return bool(sample_weight @ gains > needed)
