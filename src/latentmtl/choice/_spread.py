"""The error in how tastes spread, which draws of the respondents' weights leave out.

Those draws take the population's covariance as known. But where each respondent has made few
choices, an error in it moves everyone's weights together, and so does not average out of a share.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import eigh

from latentmtl._model.model import VariationalModel
from latentmtl._typing import Array

_PRIOR_TASKS = 6
"""With one more for each weight, the tasks that the prior on a covariance is worth."""


@dataclass(frozen=True)
class SpreadError:
    """Works in directions along which the tasks' weights are uncorrelated, with unit variance."""

    weights: Array  # (K, F) their posterior means
    centres: Array  # (K, F) what the task features say of each task's weights
    to_directions: Array  # (F, V)
    from_directions: Array  # (V, F)
    std: Array  # (V, V) of the error in each covariance, as far as it reaches the tasks' weights

    @classmethod
    def of(cls, model: VariationalModel) -> Self:
        """Find the error from how much of the variance each task's own rows reveal."""
        population, states, n_tasks = model.population, model.states, model.n_tasks
        weights = states.coef[:, 1:]
        centres = states.design @ np.linalg.lstsq(states.design, weights, rcond=None)[0]
        factor = population.scaling.factor
        used = np.flatnonzero(population.varying & (factor > 0))
        standardised = weights[:, used] / factor[used]
        deviations = standardised - centres[:, used] / factor[used]

        revealed, hidden = deviations.T @ deviations / n_tasks, np.zeros((len(used), len(used)))
        for own in model.all_posteriors():
            shares, gaps = own.regressors.responsibility / n_tasks, own.mean[:, used] - standardised
            hidden += np.tensordot(shares, own.covariance, 1)[np.ix_(used, used)]
            hidden += (gaps.T * shares) @ gaps
        reliability, directions = eigh(revealed, revealed + hidden + 1e-10 * np.eye(len(used)))

        # A covariance has the variance 1 / (K r_i r_j), and the rows undo r_i r_j of its error.
        both, in_units = np.outer(reliability, reliability), np.eye(len(factor))[:, used]
        return cls(
            weights,
            centres,
            in_units / factor[used] @ directions,
            np.linalg.inv(directions) @ (in_units * factor[used]).T,
            (1 - both) / np.sqrt(n_tasks * both + _PRIOR_TASKS + len(used)),
        )

    def added(self, draws: Array, index: Array, rng: np.random.Generator) -> Array:
        """Stretch each draw of some tasks' weights, (draws, tasks, F), by one error for all."""
        noise, eye = rng.standard_normal((len(draws), *self.std.shape)), np.eye(len(self.std))
        sizes, axes = np.linalg.eigh(eye + self.std * (noise + noise.swapaxes(1, 2)) / np.sqrt(2))
        stretch = (axes * np.sqrt(np.maximum(sizes, 0.0))[:, None]) @ axes.swapaxes(1, 2)
        change = self.to_directions @ (stretch - eye) @ self.from_directions
        of_the_mean = (draws - self.weights[index]).mean(1, keepdims=True)
        return draws + (draws - of_the_mean - self.centres[index]) @ change
