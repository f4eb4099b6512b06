"""What a variational model keeps for each task."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from latentmtl._em.problem import EStep, Problem
from latentmtl._evidence.interface import Posterior
from latentmtl._evidence.latent import LatentPosterior
from latentmtl._model.population import Population
from latentmtl._model.unseen_tasks import WithUnseenTasks
from latentmtl._rows.scaling import Scaling
from latentmtl._typing import Array
from latentmtl.likelihoods._term import SufficientStatistics


@dataclass(frozen=True)
class TaskStates:
    """Each task's summed evidence, its posterior over s, and its weights."""

    statistics: SufficientStatistics
    noise: Array  # (2, K) Gaussian noise variance and its degrees of freedom
    design: Array  # (K, 1 + Z) with the next as in Tasks
    position: Array  # (K,)
    centres: Array  # (K, C) each task's mean of the columns that are centred within tasks
    responsibilities: Array  # (G, K), with the next two as in LatentPosterior
    latent_mean: Array
    latent_covariance: Array
    coef: Array  # (K, 1 + F) in the user's units
    coef_std: Array

    @classmethod
    def of(
        cls,
        population: Population,
        problem: Problem,
        last: EStep,
        statistics: SufficientStatistics,
        centres: Array,
        n_fitted: int,
    ) -> "TaskStates":
        """Summarise an E-step, as it would be if the effects and the loadings were known."""
        scaling = population.scaling
        posteriors: list[Any] = population.widened(last.given_shared().posteriors(), n_fitted)
        has_no_rows = statistics.counts == 0
        noise = problem.term.noise(last.state.likelihood)
        units = population.own_units(statistics, noise)
        posteriors = [population.uncentred(own, centres, has_no_rows, units) for own in posteriors]
        if (correction := population.unseen_tasks) is not None and has_no_rows.any():
            mean = mixture_mean(posteriors)
            posteriors = [WithUnseenTasks(own, correction, has_no_rows, mean) for own in posteriors]
        coef, variance = mixture_moments(posteriors, scaling)
        latent = last.latent
        return cls(
            statistics,
            noise,
            problem.tasks.design,
            problem.tasks.position,
            centres,
            latent.weights,
            latent.mean,
            latent.covariance,
            coef,
            np.sqrt(np.maximum(variance, 0.0, out=variance), out=variance),
        )

    def latent(self, index: Array | slice) -> LatentPosterior:
        """Return some tasks' posteriors over s."""
        mean, covariance = (
            part if part.shape[1] == 1 else part[:, index]
            for part in (self.latent_mean, self.latent_covariance)
        )
        return LatentPosterior(self.responsibilities[:, index], mean, covariance, np.nan)

    def take(self, index: Array) -> "TaskStates":
        """Select tasks."""
        latent = self.latent(index)
        return TaskStates(
            self.statistics.take(index),
            self.noise[:, index],
            self.design[index],
            self.position[index],
            self.centres[index],
            latent.weights,
            latent.mean,
            latent.covariance,
            self.coef[index],
            self.coef_std[index],
        )

    def overwritten(self, index: Array, new: "TaskStates") -> "TaskStates":
        """Return a copy in which these tasks, old or appended, have new states."""
        count = len(self.position)
        total = max(count, int(index.max()) + 1)

        def merge(old: Array, fresh: Array, axis: int = 0) -> Array:
            old, fresh = old.swapaxes(0, axis), fresh.swapaxes(0, axis)
            result = np.empty((total, *old.shape[1:]), old.dtype)
            result[:count], result[index] = old, fresh
            return result.swapaxes(0, axis)

        def merge_latent(old: Array, fresh: Array) -> Array:
            return old if old.shape[1] == 1 and np.array_equal(old, fresh) else merge(old, fresh, 1)

        return TaskStates(
            self.statistics.overwritten(index, new.statistics, total),
            merge(self.noise, new.noise, 1),
            merge(self.design, new.design),
            merge(self.position, new.position),
            merge(self.centres, new.centres),
            merge(self.responsibilities, new.responsibilities, 1),
            merge_latent(self.latent_mean, new.latent_mean),
            merge_latent(self.latent_covariance, new.latent_covariance),
            merge(self.coef, new.coef),
            merge(self.coef_std, new.coef_std),
        )


def mixture_mean(posteriors: Iterable[Posterior]) -> Array:
    """Return the mean of the standardised weights over all branches."""
    return np.asarray(sum(own.regressors.responsibility[:, None] * own.mean for own in posteriors))


def mixture_moments(posteriors: list[Posterior], scaling: Scaling) -> tuple[Array, Array]:
    """Return the mean and variance of each weight over all branches, in the user's units."""
    variances = [own.variances(scaling) for own in posteriors]
    means = [scaling.weights(own.mean) for own in posteriors]
    if len(posteriors) == 1:
        return means[0], variances[0]
    shares = [own.regressors.responsibility[:, None] for own in posteriors]
    coef: Any = sum(share * mean for share, mean in zip(shares, means, strict=True))
    branches = zip(shares, means, variances, strict=True)
    return coef, np.asarray(
        sum(share * (own + (mean - coef) ** 2) for share, mean, own in branches)
    )
