"""A fitted variational model: its parameters, its tasks, and inference for more of them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from latentmtl._evidence.interface import Posterior
from latentmtl._evidence.latent import LatentPosterior
from latentmtl._evidence.rows import Rows
from latentmtl._evidence.scaling import Scaling
from latentmtl._model.source import LocalSource
from latentmtl._model.specification import Query, TaskSubset
from latentmtl._typing import Array
from latentmtl._variational.ascent import Ascent
from latentmtl._variational.em import BranchMarginals, EStep, FrozenProblem, State
from latentmtl.likelihoods._base import Likelihood, Predictor
from latentmtl.likelihoods._term import SufficientStatistics
from latentmtl.priors._base import Prior, Tasks

_FROZEN_TOLERANCE, _FROZEN_ITERATIONS = 1e-13, 300


@dataclass(frozen=True)
class Population:
    """The shared parameters, in standardised units."""

    prior: Prior
    likelihood: Likelihood
    scaling: Scaling
    varying: Array
    loadings: Array
    roots: Array
    prior_state: Array
    uncertainty: Array | None  # of the loadings; None for wide data
    regularization: float
    fit_mean: bool
    covariance_type: str
    is_wide: bool
    in_row_space: bool

    def widened(self, posteriors: list[Posterior], n_fitted: int) -> list[Posterior]:
        """Add the shared parameters' uncertainty. Plain maximum likelihood takes them as known."""
        uncertainty = self.uncertainty if self.regularization else None
        # A variance estimated from K tasks has a posterior mean (K - 1) / (K - 3) times as large.
        excess = 2 / max(n_fitted - 3, 1)
        # The loadings' uncertainty is conditional on s, so it lacks that of the mean of s.
        latent = (excess + self.fit_mean / n_fitted) * self.prior.precision
        return [
            posterior.with_uncertainty(uncertainty, (excess, latent)) for posterior in posteriors
        ]


@dataclass(frozen=True)
class FitRecord:
    """How the fit went."""

    bound: float
    objectives: Array
    converged: bool
    diagnostics: Array
    n_tasks: int


@dataclass(frozen=True)
class TaskStates:
    """What is kept for each task: summed evidence, the belief about s, and the weights."""

    statistics: SufficientStatistics
    noise: Array  # (2, K)
    design: Array  # (K, 1 + Z)
    position: Array  # (K,)
    responsibilities: Array  # (G, K), with the next two as in LatentPosterior
    latent_mean: Array
    latent_covariance: Array
    coef: Array  # (K, 1 + F) in the user's units
    coef_std: Array

    @classmethod
    def of(
        cls, population: Population, problem: FrozenProblem, last: EStep, n_fitted: int = 0
    ) -> "TaskStates":
        """Summarise an E-step. By default the population was fitted to these same tasks."""
        scaling = population.scaling
        posteriors = population.widened(last.posteriors(), n_fitted or len(problem.tasks))
        shares = [own.regressors.responsibility[:, None] for own in posteriors]
        means = [scaling.weights(own.mean) for own in posteriors]
        coef: Any = sum(share * mean for share, mean in zip(shares, means, strict=True))
        variance = sum(
            share * (own.variances(scaling) + (mean - coef) ** 2)
            for share, own, mean in zip(shares, posteriors, means, strict=True)
        )
        term, latent = problem.term, last.latent
        return cls(
            term.memory(last.state.likelihood),
            term.noise(last.state.likelihood),
            problem.tasks.design,
            problem.tasks.position,
            latent.weights,
            latent.mean,
            latent.covariance,
            coef,
            np.sqrt(np.maximum(variance, 0.0)),
        )

    def latent(self, index: Array | slice) -> LatentPosterior:
        """Return some tasks' beliefs about s."""
        mean, covariance = (
            part if part.shape[1] == 1 else part[:, index]
            for part in (self.latent_mean, self.latent_covariance)
        )
        return LatentPosterior(self.responsibilities[:, index], mean, covariance, np.nan)

    def overwritten(self, index: Array, new: "TaskStates") -> "TaskStates":
        """Return a copy in which these tasks, old or appended, have new states."""
        count = len(self.position)
        total = max(count, int(index.max()) + 1)

        def merge(old: Array, fresh: Array, axis: int = 0) -> Array:
            old, fresh = np.moveaxis(old, axis, 0), np.moveaxis(fresh, axis, 0)
            result = np.empty((total, *old.shape[1:]), old.dtype)
            result[:count], result[index] = old, fresh
            return np.moveaxis(result, 0, axis)

        def merge_latent(old: Array, fresh: Array) -> Array:
            return old if old.shape[1] == 1 and np.array_equal(old, fresh) else merge(old, fresh, 1)

        return TaskStates(
            self.statistics.overwritten(index, new.statistics, total),
            merge(self.noise, new.noise, 1),
            merge(self.design, new.design),
            merge(self.position, new.position),
            merge(self.responsibilities, new.responsibilities, 1),
            merge_latent(self.latent_mean, new.latent_mean),
            merge_latent(self.latent_covariance, new.latent_covariance),
            merge(self.coef, new.coef),
            merge(self.coef_std, new.coef_std),
        )


@dataclass(frozen=True)
class VariationalModel:
    """A population and its tasks. Every method is the engine's E-step without the M-step."""

    population: Population
    states: TaskStates
    record: FitRecord

    @property
    def n_tasks(self) -> int:
        """Number of tasks that the model knows."""
        return len(self.states.position)

    def _recall(self, subset: TaskSubset) -> tuple[Array, Tasks, SufficientStatistics]:
        """Return which tasks are known, what describes them, and their evidence so far."""
        states, known = self.states, subset.index < self.n_tasks
        index = np.where(known, subset.index, -1)
        tasks = Tasks.of(
            subset.task_features, subset.position.copy(), self.population.regularization
        )
        tasks.design[known], tasks.position[known] = (
            states.design[index[known]],
            states.position[index[known]],
        )
        return known, tasks, states.statistics.take(index)

    def select(self, index: Array) -> TaskSubset:
        """Return the subset of some known tasks."""
        return TaskSubset(index, self.states.design[index, 1:], self.states.position[index])

    def _with_all_known(self, subset: TaskSubset) -> TaskSubset:
        """Return all known tasks followed by the subset's new ones, in their order."""
        new = np.flatnonzero(subset.index >= self.n_tasks)
        new = new[np.argsort(subset.index[new])]
        return TaskSubset(
            np.arange(self.n_tasks + len(new)),
            np.vstack([self.states.design[:, 1:], subset.task_features[new]]),
            np.concatenate([self.states.position, subset.position[new]]),
        )

    def _sheets(self, subset: TaskSubset) -> tuple[BranchMarginals, Tasks, Array]:
        population = self.population
        known, tasks, memory = self._recall(subset)
        noise = np.repeat(population.likelihood._first_noise(memory)[:, None], len(known), axis=1)
        noise[:, known] = self.states.noise[:, subset.index[known]]
        evidence = population.likelihood._recall(memory, noise)
        observed = population.prior.mean_design(tasks)
        return (
            BranchMarginals.of(evidence, population.roots, population.varying, observed),
            tasks,
            noise,
        )

    def posteriors(
        self, subset: TaskSubset, by_branch: bool = True, widen: bool = True
    ) -> tuple[list[Posterior], Array]:
        """Return each branch's belief about the weights, and the noise, for old or new tasks."""
        population, prior = self.population, self.population.prior
        sheets, tasks, noise = self._sheets(subset)
        known = subset.index < self.n_tasks
        latent = self.states.latent(np.where(known, subset.index, 0))
        if not known.all():
            source, place = sheets, np.arange(len(known))
            if prior.ordered:  # The other tasks' evidence says where the chain is.
                source, tasks, _ = self._sheets(self._with_all_known(subset))
                place = subset.index
            evidence = source.latent_evidence(population.loadings)
            fresh = prior.infer_frozen(evidence, population.prior_state, tasks)
            latent = _choose(known, latent, fresh, place)
        posteriors = sheets.posteriors(population.loadings, sheets.regressors(latent, by_branch))
        return population.widened(posteriors, self.record.n_tasks) if widen else posteriors, noise

    def weights(self, subset: TaskSubset) -> Array:
        """Return the mean weights of old or new tasks in the user's units."""
        new = subset.index >= self.n_tasks
        result = self.states.coef[np.where(new, 0, subset.index)]
        if new.any():
            posteriors = self.posteriors(subset.take(new), by_branch=False)[0]
            mean: Any = sum(own.regressors.responsibility[:, None] * own.mean for own in posteriors)
            result[new] = self.population.scaling.weights(mean)
        return result

    def predictor(self, query: Query) -> Predictor:
        """Return the distribution of each row's linear predictor."""
        scaling = self.population.scaling
        posteriors, noise = self.posteriors(query.subset, widen=False)

        def moments(branches: list[Posterior]) -> Array:
            each = [own.predictor(scaling, query.X, query.task) for own in branches]
            return np.array(each).swapaxes(0, 1)

        mean, variance = moments(self.population.widened(posteriors, self.record.n_tasks))
        if self.population.likelihood.log_link:
            # Counts leave a gamma belief about a shared rate, whose mean is the fitted rate. Match
            # its moments: a normal error in the logarithm would make a rate near zero explode.
            narrow = moments(posteriors)[1]
            added = np.log1p(np.maximum(variance - narrow, 0.0))
            mean, variance = mean - 0.5 * added, narrow + added
        weights = np.array([own.regressors.responsibility for own in posteriors])
        noise[0] *= scaling.y_scale**2
        return Predictor(
            np.broadcast_to(query.by_row(weights), mean.shape),
            query.shifted(scaling.y_origin + scaling.y_scale * mean),
            scaling.y_scale**2 * variance,
            np.broadcast_to(query.by_row(noise), (2, *mean.shape[1:])),
        )

    def covariance(self, index: int) -> Array:
        """Return one task's covariance in the user's units, over all branches."""
        scaling, mean = self.population.scaling, self.states.coef[index]
        posteriors = self.posteriors(self.select(np.array([index])), by_branch=False)[0]
        gaps = [scaling.weights(own.mean[0]) - mean for own in posteriors]
        result = np.zeros((len(mean), len(mean)))
        for own, gap in zip(posteriors, gaps, strict=True):
            spread = scaling.covariance(own.covariance[0]) + np.outer(gap, gap)
            result += own.regressors.responsibility[0] * spread
        return result

    def sample(self, index: Array, n_samples: int, rng: np.random.Generator) -> Array:
        """Draw known tasks' weights in the user's units, of shape (n_samples, n_tasks, 1 + F)."""
        distinct, place = np.unique(index, return_inverse=True)
        posteriors = self.posteriors(self.select(distinct))[0]
        below = np.cumsum([own.regressors.responsibility for own in posteriors], axis=0)[:-1]
        branch = (rng.random((n_samples, 1, len(distinct))) > below).sum(1)
        draws, seed = np.empty((*branch.shape, len(self.population.varying))), rng.integers(2**63)
        for g in np.unique(branch):
            # One seed for all branches gives them the same error in the loadings.
            chosen = branch == g
            draws[chosen] = posteriors[g].sample(n_samples, np.random.default_rng(seed))[chosen]
        return self.population.scaling.weights(draws[:, place])

    def _absorb(self, rows: Rows, subset: TaskSubset) -> tuple[FrozenProblem, EStep]:
        population = self.population
        _, tasks, memory = self._recall(subset)
        table = LocalSource(rows).table(population.scaling, population.in_row_space)
        term = population.likelihood._observe(table, memory)
        problem = FrozenProblem(term, population.prior, tasks, population.varying)
        start = State(population.loadings, population.roots, population.prior_state, term.start())
        run = Ascent(problem, start, lambda objective: None)
        if term.is_local:
            run.advance(_FROZEN_TOLERANCE, _FROZEN_ITERATIONS)
        return problem, run.best

    def adapted(self, rows: Rows, subset: TaskSubset) -> "VariationalModel":
        """Return a model that has also seen these rows, with the same population."""
        if self.population.prior.ordered:  # One task's rows inform its neighbours.
            everything = self._with_all_known(subset)
            rows, subset = rows.renumbered(subset.index, len(everything.index)), everything
        fresh = TaskStates.of(self.population, *self._absorb(rows, subset), self.record.n_tasks)
        return replace(self, states=self.states.overwritten(subset.index, fresh))

    def log_evidence(self, rows: Rows, subset: TaskSubset) -> float:
        """Return the bound on the log-likelihood of these tasks, all taken as new."""
        as_new = replace(subset, index=self.n_tasks + np.arange(rows.n_tasks))
        units = rows.counts().sum() * np.log(self.population.scaling.y_scale)
        return float(self._absorb(rows, as_new)[1].bound - units)


def _choose(
    known: Array, stored: LatentPosterior, fresh: LatentPosterior, place: Array
) -> LatentPosterior:
    """Take known tasks' beliefs from the model, and the others' from a new E-step."""

    def pick(old: Array, new: Array) -> Array:
        new = new if new.shape[1] == 1 else new[:, place]
        return np.where(known.reshape(-1, *[1] * (old.ndim - 2)), old, new)

    return LatentPosterior(
        pick(stored.weights, fresh.weights),
        pick(stored.mean, fresh.mean),
        pick(stored.covariance, fresh.covariance),
        np.nan,
    )
