"""A fitted variational model: its population, its tasks, and inference for more of them."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, Self

import numpy as np

from latentmtl._evidence.centring import CentredTable
from latentmtl._evidence.interface import Posterior, Table
from latentmtl._evidence.latent import LatentEvidence, LatentPosterior, Regressors
from latentmtl._evidence.rows import Rows
from latentmtl._evidence.scaling import reciprocal
from latentmtl._evidence.tempering import TemperedTable
from latentmtl._model.description import Description, PopulationVariances
from latentmtl._model.fitted import FittedModel, RowSummary
from latentmtl._model.query import Extrapolation, Query, TaskSubset
from latentmtl._model.source import LocalSource, Source
from latentmtl._typing import Array, Matrix
from latentmtl._variational import prediction
from latentmtl._variational.ascent import Ascent
from latentmtl._variational.column_range import ColumnRange
from latentmtl._variational.describe import describe
from latentmtl._variational.em import BranchMarginals, EStep, FrozenProblem, State
from latentmtl._variational.history import History
from latentmtl._variational.population import FitRecord, Population
from latentmtl._variational.standard_errors import known_covariance, population_variances
from latentmtl._variational.task_states import TaskStates
from latentmtl.likelihoods._base import Likelihood
from latentmtl.likelihoods._predictor import Predictor
from latentmtl.likelihoods._term import SufficientStatistics
from latentmtl.priors._base import Tasks

_FROZEN_TOLERANCE, _FROZEN_ITERATIONS = 1e-13, 300


@dataclass(frozen=True)
class VariationalModel(FittedModel):
    """A population and its tasks. Every method is the engine's E-step without the M-step."""

    population: Population
    states: TaskStates
    record: FitRecord
    column_range: ColumnRange | None = field(default=None, kw_only=True)
    history: History | None = field(default=None, kw_only=True)

    @property
    def n_tasks(self) -> int:
        """Number of tasks that the model knows."""
        return len(self.states.position)

    @property
    def likelihood(self) -> Likelihood:
        return self.population.likelihood

    def with_posterior(self, purpose: str) -> Self:
        return self

    def extrapolation(self, X: Matrix) -> Extrapolation | None:
        return None if self.column_range is None else self.column_range.check(X)

    def describe(self) -> Description:
        return describe(self.population, self.states, self.record)

    def with_intercept_absorbed(self) -> Self:
        """Move the mean intercept into the likelihood, if that has a location of its own."""
        population, scaling = self.population, self.population.scaling
        if not self.likelihood._defines("absorbing"):
            return self
        inside = replace(population, scaling=replace(scaling, y_origin=0.0))
        origin = -float(describe(inside, self.states, self.record).mean[0])
        likelihood, coef = self.likelihood.absorbing(scaling.y_origin - origin), self.states.coef
        if likelihood is None:
            return self
        coef = np.column_stack([coef[:, 0] + (origin - scaling.y_origin), coef[:, 1:]])
        scaling = replace(scaling, y_origin=origin)
        population = replace(population, likelihood=likelihood, scaling=scaling)
        return replace(self, population=population, states=replace(self.states, coef=coef))

    def population_variances(self) -> PopulationVariances:
        covariance = self.known_covariance()
        return population_variances(self.population, self.states, self.record, covariance)

    def known_covariance(self) -> Array | None:
        """Return that of the known loadings, of shape (D, T, D, T). Wide data has none."""
        return known_covariance(self.population, self.states, self.record)

    def shrinkage(self) -> Array:
        std = self.states.coef_std
        # A new task on a chain learns from its neighbours, so all tasks' spread is the measure.
        is_chain = self.population.prior.ordered
        before = self.population_variances().between if is_chain else self._new_task_variance()
        differs = self.describe().design.has_variance & (before > 0)
        return np.minimum(np.divide(std**2, before, out=np.ones_like(std), where=differs), 1.0)

    def _new_task_variance(self) -> Array:
        """Return the variance of each weight in a task with no rows and average task features."""
        scaling, average = self.population.scaling, np.zeros_like(self.states.design[:1, 1:])
        centres = np.zeros_like(self.states.centres[:1])
        new = TaskSubset(np.array([self.n_tasks]), average, np.zeros(1, np.int64), centres)
        branches = self.posteriors(new)[0]
        shares = np.concatenate([own.regressors.responsibility for own in branches])
        means = np.vstack([scaling.weights(own.mean) for own in branches])
        within = np.vstack([own.variances(scaling) for own in branches])
        return shares @ (within + (means - shares @ means) ** 2)

    def _stored(self, subset: TaskSubset) -> tuple[Array, Tasks, SufficientStatistics]:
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

    def task_features(self, subset: TaskSubset) -> Array:
        return self._stored(subset)[1].design[:, 1:]

    def _has_no_rows(self, subset: TaskSubset) -> Array:
        """Find the new tasks, and any known ones that came without an observation."""
        known = subset.index < self.n_tasks
        return ~known | (self.states.statistics.counts[np.where(known, subset.index, 0)] == 0)

    def _centres(self, subset: TaskSubset) -> Array:
        """Return the tasks' centres or, for a new task, what its task features say of them."""
        new, centring = subset.index >= self.n_tasks, self.population.centring
        result = self.states.centres[np.where(new, 0, subset.index)]
        if subset.centres is not None:
            result[new] = subset.centres[new]
        elif centring is not None:
            weights = centring.on_task_features
            result[new] = weights[:, 0] + subset.task_features[new] @ weights[:, 1:].T
        return result

    def with_centres(self, subset: TaskSubset, rows: Rows) -> TaskSubset:
        """Let new tasks have the centres of these rows, but none of their targets."""
        centring = self.population.centring
        if centring is None:
            return subset
        return replace(subset, centres=centring.centres(rows, self.population.scaling))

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

    def _marginals(self, subset: TaskSubset) -> tuple[BranchMarginals, Tasks, Array]:
        population = self.population
        known, tasks, statistics = self._stored(subset)
        noise = np.repeat(
            population.likelihood._new_task_noise(statistics)[:, None], len(known), axis=1
        )
        noise[:, known] = self.states.noise[:, subset.index[known]]
        evidence = population.likelihood._stored_evidence(statistics, noise)
        observed = population.prior.mean_design(tasks)
        if (between := population.between_regressors(self._centres(subset))) is not None:
            observed = np.hstack([observed, between])
        return (
            BranchMarginals.of(evidence, population.roots, population.varying, observed),
            tasks,
            noise,
        )

    def _latent(self, subset: TaskSubset) -> tuple[BranchMarginals, LatentPosterior, Array]:
        """Return the evidence, the posterior over s and the noise, for old or new tasks."""
        population, prior = self.population, self.population.prior
        marginals, tasks, noise = self._marginals(subset)
        known = subset.index < self.n_tasks
        latent = self.states.latent(np.where(known, subset.index, 0))
        if not known.all():
            source, place = marginals, np.arange(len(known))
            if prior.ordered:  # The other tasks' evidence says where the chain is.
                source, tasks, _ = self._marginals(self._with_all_known(subset))
                place = subset.index
            evidence = source.latent_evidence(population.loadings)
            fresh = prior.infer_frozen(evidence, population.prior_state, tasks)
            latent = _choose(known, latent, fresh, place)
        return marginals, latent, noise

    def _branches(self, marginals: BranchMarginals, latent: LatentPosterior) -> Iterator[Posterior]:
        """Yield each branch's posterior over the weights, so that one is in memory at a time."""
        for g, responsibility in enumerate(latent.weights):
            mean, covariance = latent.branch(g)
            regressors = Regressors(responsibility, np.hstack([marginals.known, mean]), covariance)
            marginal = marginals.branches[g % len(marginals.branches)]
            yield marginal.posterior(self.population.loadings, regressors)

    def _reported(self, posterior: Posterior, subset: TaskSubset, widen: bool = True) -> Posterior:
        """Add the error in the shared parameters, and undo any centring within tasks."""
        if widen:
            posterior = self.population.widened([posterior], self.record.n_tasks)[0]
        is_unknown = self._has_no_rows(subset) & (subset.centres is None)
        return self.population.uncentred(posterior, self._centres(subset), is_unknown)

    def posteriors(
        self, subset: TaskSubset, by_branch: bool = True
    ) -> tuple[list[Posterior], Array]:
        """Return each branch's posterior over the weights, and the noise, for old or new tasks."""
        marginals, latent, noise = self._latent(subset)
        regressors = marginals.regressors(latent, by_branch)
        posteriors = marginals.posteriors(self.population.loadings, regressors)
        return [self._reported(own, subset) for own in posteriors], noise

    def each_posterior(self, subset: TaskSubset) -> Iterator[Posterior]:
        """Yield the branches of :meth:`posteriors`, so that one is in memory at a time."""
        marginals, latent, _ = self._latent(subset)
        return (self._reported(own, subset) for own in self._branches(marginals, latent))

    @property
    def mixing(self) -> Array:
        """The columns of the loadings that act on s."""
        loadings = self.population.loadings
        return loadings[:, loadings.shape[1] - self.states.latent_mean.shape[-1] :]

    def _tasks_in_block(self, are_new: bool) -> int:
        """Return how many tasks' posteriors to hold at once."""
        population, n_branches = self.population, len(self.states.responsibilities)
        if n_branches == 1:  # They take no more memory than the model's own tasks do.
            return sys.maxsize
        n_weights, n_regressors = population.loadings.shape
        n_marginals = max(len(population.roots), len(self.states.statistics.evidence))
        floats = 4 * n_regressors**2
        if not population.in_row_space:
            floats += (3 + 2 * n_marginals) * n_weights**2
        if are_new and not population.prior.memberships:  # Each branch has a covariance of s.
            floats += 3 * n_branches * n_regressors**2
        return max(1, prediction.BLOCK_FLOATS // floats)

    def mean_weights(self, subset: TaskSubset) -> Array:
        """Return the mean weights of old or new tasks in the user's units."""
        if not (new := subset.index >= self.n_tasks).any():
            return self.states.coef[subset.index]
        result = self.states.coef[np.where(new, 0, subset.index)]
        for chosen in prediction.pieces(np.flatnonzero(new), self._tasks_in_block(are_new=True)):
            posteriors = self.posteriors(subset.take(chosen), by_branch=False)[0]
            mean: Any = sum(own.regressors.responsibility[:, None] * own.mean for own in posteriors)
            result[chosen] = self.population.scaling.weights(mean)
        return result

    def modal_weights(self, subset: TaskSubset) -> Array:
        """Return the mean weights within each task's most probable branch."""
        if len(self.states.responsibilities) == 1:
            return self.mean_weights(subset)
        result = np.empty((len(subset.index), len(self.population.varying)))
        size = self._tasks_in_block(are_new=bool((subset.index >= self.n_tasks).any()))
        for chosen in prediction.pieces(np.arange(len(result)), size):
            some = subset.take(chosen)
            marginals, latent, _ = self._latent(some)
            likeliest = latent.weights.argmax(0)
            for g, own in enumerate(self._branches(marginals, latent)):
                result[chosen[likeliest == g]] = self._reported(own, some).mean[likeliest == g]
        return self.population.scaling.weights(result)

    def _of_effects(self, query: Query, known: Array) -> Any:
        """Return what effects add to each row, as ``prediction.predictor_of`` takes it."""
        return 0.0, 0.0, 0.0

    def predictor(self, query: Query, for_mean: bool = False) -> Predictor:
        """Return the distribution of each row's linear predictor."""
        marginals, latent, noise = self._latent(query.subset)
        branches = (
            (self._reported(own, query.subset, widen=False), self._reported(own, query.subset))
            for own in self._branches(marginals, latent)
        )
        has_no_rows, is_new = self._has_no_rows(query.subset), query.subset.index >= self.n_tasks
        of_effects = self._of_effects(query, marginals.known)
        result = prediction.predictor_of(
            self.population, branches, noise, query, has_no_rows, of_effects
        )
        if not is_new.any():
            return result
        return prediction.with_prior_tails(
            self.population, self.mixing, result, query, is_new, for_mean
        )

    def evaluate(self, query: Query, function: RowSummary, for_mean: bool = False) -> Array:
        """Apply the function to blocks, so that memory does not grow with rows times branches."""
        is_new, n_branches = query.subset.index >= self.n_tasks, len(self.states.responsibilities)
        n_scales = len(self.population.prior.scale_mixture_along(self.mixing[:1])[0])
        if n_branches == 1 and (n_scales == 1 or not is_new.any()):
            return super().evaluate(query, function)
        known, new = np.flatnonzero(~is_new), np.flatnonzero(is_new)
        shape = query.X.shape[:1] + (is_new.shape if query.task is None else ())
        result = None
        for place, part in chain(
            prediction.parts(query, known, self._tasks_in_block(False), n_branches),
            prediction.parts(query, new, self._tasks_in_block(True), n_branches * n_scales),
        ):
            values = function(
                part.likelihood_for_rows(self.likelihood), self.predictor(part, for_mean)
            )
            if result is None:
                result = np.empty(shape + values.shape[len(shape) :], values.dtype)
            result[place] = values
        return super().evaluate(query, function) if result is None else result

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
        subset = self.select(distinct)
        marginals, latent, _ = self._latent(subset)
        below = np.cumsum(latent.weights, axis=0)[:-1]
        branch = (rng.random((n_samples, 1, len(distinct))) > below).sum(1)
        draws, seed = np.empty((*branch.shape, len(self.population.varying))), rng.integers(2**63)
        for g, own in enumerate(self._branches(marginals, latent)):
            if (chosen := branch == g).any():
                # One seed for all branches gives them the same error in the loadings.
                drawn = self._reported(own, subset).sample(n_samples, np.random.default_rng(seed))
                draws[chosen] = drawn[chosen]
        return self.population.scaling.weights(draws[:, place])

    def _table(self, rows: Rows) -> Table:
        """Lay out further rows as those of the fit were."""
        return LocalSource(rows).table(self.population.scaling, self.population.in_row_space)

    def _absorb(
        self, source: Source, subset: TaskSubset, dispersion: float = 1.0
    ) -> tuple[FrozenProblem, EStep, Array]:
        """Add rows to what is stored for their tasks, and find their posteriors and centres."""
        population, centres = self.population, self._centres(subset)
        _, tasks, statistics = self._stored(subset)
        if source.rows is None:
            table = source.table(population.scaling, population.in_row_space)
        else:
            table = self._table(source.rows)
        if (centring := population.centring) is not None:
            share = table.counts * reciprocal(table.counts + statistics.counts)
            shift = share[:, None] * (source.centres(centring, population.scaling) - centres)
            evidence = tuple(centring.centred(each, shift) for each in statistics.evidence)
            statistics, centres = replace(statistics, evidence=evidence), centres + shift
            table = CentredTable(table, centring, centres)
        if dispersion != 1:
            table = TemperedTable(table, dispersion)
        term = population.likelihood._frozen_term(table, statistics)
        between = population.between_regressors(centres)
        problem = FrozenProblem(term, population.prior, tasks, population.varying, between=between)
        start = State(population.loadings, population.roots, population.prior_state, term.start())
        run = Ascent(problem, start, lambda objective: None)
        if term.has_task_state:
            run.advance(_FROZEN_TOLERANCE, _FROZEN_ITERATIONS)
        return problem, run.best, centres

    def adapt(self, rows: Rows, subset: TaskSubset) -> Self:
        """Return a model that has also seen these rows, with the same population."""
        return self.adapt_from(LocalSource(rows), subset)

    def adapt_from(self, source: Source, subset: TaskSubset) -> Self:
        """Do as :meth:`adapt` does for rows that may be anywhere."""
        if self.population.prior.ordered:  # One task's rows inform its neighbours.
            everything = self._with_all_known(subset)
            source, subset = source.renumbered(subset.index, len(everything.index)), everything
        absorbed = self._absorb(source, subset, self.population.dispersion)
        fresh = TaskStates.of(self.population, *absorbed, self.record.n_tasks)
        states, seen = self.states.overwritten(subset.index, fresh), self.column_range
        return replace(self, states=states, column_range=seen and seen.including(source.extremes()))

    def log_evidence(self, rows: Rows, subset: TaskSubset) -> float:
        """Return the bound on the log-likelihood of these tasks, all taken as new."""
        return self.log_evidence_from(LocalSource(rows), subset)

    def log_evidence_from(self, source: Source, subset: TaskSubset) -> float:
        """Do as :meth:`log_evidence` does for rows that may be anywhere."""
        bound = self._absorb(source, self.as_new_tasks(subset))[1].bound
        return float(bound - source.counts.sum() * np.log(self.population.scaling.y_scale))

    def conditional_log_evidence(self, rows: Rows, subset: TaskSubset) -> float:
        """Return the bound for new tasks given the fitted ones, which matter on a chain."""
        if not self.population.prior.ordered:
            return self.log_evidence(rows, subset)
        # log p(new | fitted) = log p(both) - log p(fitted).
        everything = self._with_all_known(subset)
        rows = rows.renumbered(subset.index, len(everything.index))
        problem, both, _ = self._absorb(LocalSource(rows), everything)
        evidence, old = both.marginals.latent_evidence(both.state.loadings), slice(self.n_tasks)
        tasks = problem.tasks
        fitted = problem.prior.infer_frozen(
            LatentEvidence(
                evidence.precision[:, old], evidence.shift[:, old], evidence.constant[:, old]
            ),
            both.state.prior,
            replace(tasks, design=tasks.design[old], position=tasks.position[old]),
        )
        units = rows.counts().sum() * np.log(self.population.scaling.y_scale)
        return float(both.bound - fitted.bound - units)


def _choose(
    known: Array, stored: LatentPosterior, fresh: LatentPosterior, place: Array
) -> LatentPosterior:
    """Take known tasks' posteriors from the model, and the others' from a new E-step."""

    def pick(old: Array, new: Array) -> Array:
        new = new if new.shape[1] == 1 else new[:, place]
        if not known.any():
            return new
        return np.where(known.reshape(-1, *[1] * (old.ndim - 2)), old, new)

    return LatentPosterior(
        pick(stored.weights, fresh.weights),
        pick(stored.mean, fresh.mean),
        pick(stored.covariance, fresh.covariance),
        np.nan,
    )
