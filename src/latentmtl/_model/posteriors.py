"""The posteriors of some tasks, old or new, from what a model keeps: an E-step with no rows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from latentmtl._evidence.interface import Posterior
from latentmtl._evidence.latent import LatentPosterior, Regressors
from latentmtl._evidence.own_units import OwnUnits, Stratum
from latentmtl._model.population import Population
from latentmtl._model.task_states import TaskStates, mixture_mean
from latentmtl._model.task_store import TaskStore
from latentmtl._model.unseen_tasks import WithUnseenTasks
from latentmtl._solvers.marginals import Marginals
from latentmtl._tables.query import TaskSubset
from latentmtl._typing import Array
from latentmtl.likelihoods._evidence_rule import evidence_rule
from latentmtl.likelihoods._gaussian_noise import new_task_noise
from latentmtl.likelihoods._term import SufficientStatistics
from latentmtl.priors._base import Tasks

_CERTAIN = 1e9
"""Degrees of freedom that are as good as infinite."""


@dataclass(frozen=True)
class TaskPosteriors:
    """They hold given the mean coefficients of any effects. ``effects.py`` adds the rest."""

    population: Population
    store: TaskStore
    n_fitted: int  # the tasks that the population was fitted to
    subset: TaskSubset

    @cached_property
    def is_new(self) -> Array:
        """Which tasks the model does not know."""
        return self.subset.index >= self.store.n_tasks

    @cached_property
    def _states(self) -> TaskStates:
        return self.store.take(np.where(self.is_new, -1, self.subset.index))

    @property
    def statistics(self) -> SufficientStatistics:
        """The tasks' evidence so far."""
        return self._states.statistics

    @cached_property
    def tasks(self) -> Tasks:
        """What the prior knows of them. A known task keeps the features that it was fitted with."""
        subset, states, new = self.subset, self._states, self.is_new
        features = np.where(new[:, None], subset.task_features, states.design[:, 1:])
        position = np.where(new, subset.position, states.position)
        return Tasks.of(features, position, self.population.regularization)

    @property
    def has_no_rows(self) -> Array:
        """Which are new, or are known but came without an observation."""
        return self.statistics.counts == 0

    @property
    def is_unseen(self) -> Array:
        """Of which nothing is known, not even their columns, beyond the row that is asked about."""
        return self.has_no_rows & (self.subset.centres is None)

    @cached_property
    def centres(self) -> Array:
        """The tasks' centres or, for a new task, what its task features say of them."""
        subset = self.subset
        centring = self.population.centring
        result = self._states.centres.copy()
        if subset.centres is not None:
            result[self.is_new] = subset.centres[self.is_new]
        elif centring is not None:
            result[self.is_new] = self.tasks.design[self.is_new] @ centring.on_task_features.T
        return result

    @cached_property
    def noise(self) -> Array:
        """Each task's Gaussian noise variance and its degrees of freedom, of shape (2, K)."""
        of_new = new_task_noise(self.statistics, self.population.scales)
        return np.where(self.is_new, of_new[:, None], self._states.noise)

    @cached_property
    def units(self) -> OwnUnits | None:
        """The units of the engine's weights, unless they are y's."""
        return self.population.own_units(self.statistics, self.noise)

    @cached_property
    def marginals(self) -> Marginals:
        """The evidence with each task's own deviation integrated out."""
        population = self.population
        evidence: Any = evidence_rule(population.likelihood)._stored_evidence(
            self.statistics, self.noise
        )
        if self.units is not None:
            evidence = [self.units.evidence(each) for each in evidence]
        known = population.prior.mean_design(self.tasks)
        if (between := population.between_regressors(self.centres)) is not None:
            known = np.hstack([known, between])
        return Marginals.of(evidence, population.roots, population.varying, known)

    def with_all_known(self) -> "TaskPosteriors":
        """Return those of all known tasks followed by these new ones, in their order."""
        subset, states, new = self.subset, self.store.merged, np.flatnonzero(self.is_new)
        new = new[np.argsort(subset.index[new])]
        everything = TaskSubset(
            np.arange(self.store.n_tasks + len(new)),
            np.vstack([states.design[:, 1:], subset.task_features[new]]),
            np.concatenate([states.position, subset.position[new]]),
        )
        return replace(self, subset=everything)

    @property
    def places_among_all(self) -> Array:
        """Where these tasks are in :meth:`with_all_known`."""
        result, new = self.subset.index.copy(), self.is_new
        result[new] = self.store.n_tasks + result[new].argsort().argsort()
        return result

    @cached_property
    def latent(self) -> LatentPosterior:
        """The posterior over s: as stored for known tasks, and from the prior for the others."""
        stored, population = self._states.latent(slice(None)), self.population
        if not self.is_new.any():
            return stored
        source, place = self, np.arange(len(self.is_new))
        if population.prior.ordered:  # The other tasks' evidence says where the chain is.
            source, place = self.with_all_known(), self.places_among_all
        evidence = source.marginals.latent_evidence(population.loadings)
        fresh = population.prior.infer_frozen(evidence, population.prior_state, source.tasks)

        def pick(old: Array, new: Array) -> Array:
            new = new if new.shape[1] == 1 else new[:, place]
            if self.is_new.all():
                return new
            return np.where(self.is_new.reshape(-1, *[1] * (old.ndim - 2)), new, old)

        return LatentPosterior(
            pick(stored.weights, fresh.weights),
            pick(stored.mean, fresh.mean),
            pick(stored.covariance, fresh.covariance),
            np.nan,
        )

    def branches(self) -> Iterator[Posterior]:
        """Yield each branch's posterior in the engine's terms, so that one is held at a time."""
        marginals = self.marginals
        for g, responsibility in enumerate(self.latent.weights):
            mean, covariance = self.latent.branch(g)
            regressors = Regressors(responsibility, np.hstack([marginals.known, mean]), covariance)
            marginal = marginals.branches[g % len(marginals.branches)]
            yield marginal.posterior(self.population.loadings, regressors)

    def reported(self, posterior: Posterior, widen: bool = True) -> Posterior:
        """Add the error in the shared parameters, and convert to the user's columns."""
        if widen:
            posterior = self.population.widened([posterior], self.n_fitted)[0]
        return self._converted(posterior, self.units)

    def _converted(self, posterior: Posterior, units: OwnUnits | None) -> Any:
        """Undo any own units and centring, and correct the unseen tasks."""
        result = self.population.uncentred(posterior, self.centres, self.is_unseen, units)
        if (correction := self.population.unseen_tasks) is None or not self.is_unseen.any():
            return result
        return WithUnseenTasks(result, correction, self.is_unseen, self.uncorrected_mean)

    @cached_property
    def uncorrected_mean(self) -> Array:
        """The mean weights over all branches, before unseen tasks are corrected."""
        return mixture_mean(
            self.population.uncentred(own, self.centres, self.is_unseen, self.units)
            for own in self._merged_branches()
        )

    @cached_property
    def predictive_noise(self) -> Array:
        """As ``noise``, but where that follows a size that is unknown, its mean over the sizes."""
        scales, units = self.population.scales, self.units
        if scales is None or units is None:
            return self.noise
        mean = (
            self.statistics.typical_noise * scales.mean_size ** (2 / units.power) * units.mean_noise
        )
        return np.where(self.has_no_rows, [mean, np.full(len(mean), _CERTAIN)], self.noise)

    def by_size(self, posterior: Posterior) -> Iterator[tuple[Stratum, Posterior]]:
        """Yield each stratum of the sizes, and a posterior as it is reported there."""
        population, whole = self.population, Stratum(1.0, None, np.ones(len(self.is_new)))
        widened = population.widened([posterior], self.n_fitted)[0]
        for each in [whole] if self.units is None else self.units.strata():
            yield each, self._converted(widened, each.units)

    def __iter__(self) -> Iterator[Posterior]:
        """Yield each branch's posterior as it is reported."""
        return map(self.reported, self.branches())

    def by_marginal(self) -> list[Posterior]:
        """Return the same with the branches that share a marginal merged, which is cheaper."""
        return [self.reported(own) for own in self._merged_branches()]

    def _merged_branches(self) -> list[Posterior]:
        regressors = self.marginals.regressors(self.latent)
        return self.marginals.posteriors(self.population.loadings, regressors)
