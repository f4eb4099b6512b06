"""The fitted variational model. Whatever a model may have is a field here, and never a subclass."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Self, cast

import numpy as np

from latentmtl._evidence.own_units import N_STRATA
from latentmtl._model import prediction
from latentmtl._model.adding import Addition
from latentmtl._model.column_range import ColumnRange
from latentmtl._model.compacting import compact_effects, compact_states
from latentmtl._model.describe import describe
from latentmtl._model.description import Description, PopulationVariances
from latentmtl._model.draws.targets import TargetSampler, few_at_a_time
from latentmtl._model.draws.weights import WeightSampler
from latentmtl._model.effects import FittedEffects
from latentmtl._model.figures import FitFigures
from latentmtl._model.filtered import Filtered, without_dynamics
from latentmtl._model.fitted import FittedModel, RowSummary
from latentmtl._model.history import History
from latentmtl._model.layer import Layer
from latentmtl._model.level_sums import as_saved
from latentmtl._model.population import Population
from latentmtl._model.posteriors import TaskPosteriors
from latentmtl._model.record import FitRecord
from latentmtl._model.series import FittedSeries, beyond_history, in_memory
from latentmtl._model.standard_errors import (
    between_covariance,
    known_covariance,
    population_variances,
)
from latentmtl._model.task_states import TaskStates, mixture_mean, mixture_moments
from latentmtl._model.task_store import TaskStore
from latentmtl._rows.blocks import Block
from latentmtl._rows.process import DynamicsEstimate
from latentmtl._rows.rows import Rows
from latentmtl._tables.predictors import SoftmaxPredictors
from latentmtl._tables.query import Extrapolation, Query, TaskSubset
from latentmtl._tables.source import LocalSource, Source
from latentmtl._typing import Array, Matrix
from latentmtl.likelihoods._base import Likelihood
from latentmtl.likelihoods._optional import absorbed
from latentmtl.likelihoods._predictor import Predictor


@dataclass(frozen=True)
class VariationalModel(FittedModel):
    """A population and its tasks. Every method is the engine's E-step without the M-step."""

    population: Population
    store: TaskStore
    record: FitRecord
    effects: FittedEffects | None = None
    layer: Layer | None = None  # whose hidden units are the features, in a network
    column_range: ColumnRange | None = None
    history: History | None = None
    series: FittedSeries | None = None
    as_fitted: "VariationalModel | FitFigures | None" = None  # if rows have been added since
    # This model's own figures, once a model that was adapted from it has been saved.
    known_figures: list[FitFigures] = field(default_factory=list, init=False, repr=False)
    is_compact: bool = False

    @property
    def states(self) -> TaskStates:
        """What is kept of every task."""
        return self.store.merged

    @property
    def n_tasks(self) -> int:
        return self.store.n_tasks

    @property
    def likelihood(self) -> Likelihood:
        return self.population.likelihood

    @property
    def mixing(self) -> Array:
        """The columns of the loadings that act on s."""
        loadings = self.population.loadings
        return loadings[:, loadings.shape[1] - self.store.base.latent_mean.shape[-1] :]

    def with_posterior(self, purpose: str) -> Self:
        if self.is_compact:
            raise ValueError(
                f"{purpose} needs sums of the rows that compact() has dropped. Use the model that "
                "it was called on."
            )
        return self

    def require_posterior(self, purpose: str) -> None:
        """Accept, since every row has its predictive distribution."""

    def all_posteriors(self) -> TaskPosteriors:
        """Return the posteriors of all known tasks."""
        return self.posteriors(self.select(np.arange(self.n_tasks)))

    def as_saved(self) -> Self:
        """Return a model that goes on exactly as this one would once saved and loaded."""
        if self.effects is None:
            return self
        return replace(self, effects=as_saved(self.effects, self.all_posteriors()))

    def compact(self) -> Self:
        if self.is_compact:
            return self
        if self.population.in_row_space:
            raise ValueError(
                "compact() cannot serve wide data, whose posterior is held in terms of the rows. "
                "For a small model use inference='point', or keep coef_ and intercept_ alone."
            )
        return replace(
            self,
            store=TaskStore.of(compact_states(self.states, self.population)),
            record=replace(self.record, details=replace(self.record.details, target_sums=None)),
            effects=self.effects and compact_effects(self.effects, self.population),
            series=self.series and self.series.compact(self.effects, self.population.scaling),
            history=None,
            as_fitted=None,
            is_compact=True,
        )

    def select(self, index: Array) -> TaskSubset:
        """Return the subset of some known tasks."""
        return TaskSubset(index, self.states.design[index, 1:], self.states.position[index])

    def posteriors(self, subset: TaskSubset) -> TaskPosteriors:
        """Return the posteriors of old or new tasks."""
        return TaskPosteriors(self.population, self.store, self.record.n_tasks, subset)

    # Describing.

    def describe(self) -> Description:
        units = None if self.effects is None else self.effects.units
        result = replace(
            describe(self.population, self.states, self.record),
            effect_sizes=None if units is None else units.on_effects,
            layer_coef=None if self.layer is None else self.layer.coef,
            blocks=() if self.effects is None else self.effects.estimates,
        )
        return result if self.series is None else self.series.described(result)

    def shared_part(self, first: int, blocks: Sequence[Block]) -> tuple[Array, Array]:
        """Return the mean and variance of what one effect's blocks add in every task."""
        unit, every = self.population.scaling.y_scale, self.describe().blocks
        if self.series is not None and blocks[0].dynamics is not None:
            mean, variance = self.series.shared_part(first, blocks[0])
        else:
            first -= sum(isinstance(each, DynamicsEstimate) for each in every[:first])
            mean, variance = cast(FittedEffects, self.effects).shared_part(first, blocks)
        return unit * mean, unit**2 * variance

    def with_intercept_absorbed(self) -> Self:
        """Move the mean intercept into the likelihood, if that has a location of its own."""
        population, scaling = self.population, self.population.scaling
        if absorbed(self.likelihood, 0.0) is None:
            return self
        inside = replace(population, scaling=replace(scaling, y_origin=0.0))
        origin = -float(describe(inside, self.states, self.record).mean[0])
        likelihood, coef = absorbed(self.likelihood, scaling.y_origin - origin), self.states.coef
        if likelihood is None:
            return self
        coef = np.column_stack([coef[:, 0] + (origin - scaling.y_origin), coef[:, 1:]])
        scaling = replace(scaling, y_origin=origin)
        population = replace(population, likelihood=likelihood, scaling=scaling)
        return replace(
            self, population=population, store=TaskStore.of(replace(self.states, coef=coef))
        )

    def known_covariance(self) -> Array | None:
        """Return that of the known loadings, of shape (D, T, D, T). Wide data has none."""
        if isinstance(fitted := self.as_fitted or self, FitFigures):
            return fitted.known_covariance
        result = known_covariance(fitted.population, fitted.states, fitted.record, fitted.effects)
        if fitted.series is not None and result is not None:
            result = result.copy()
            result[:, 0, :, 0] += fitted.series.mean_error(fitted.population.scaling)
        return result

    def between_covariance(self) -> Array | None:
        """Return that of the standardised weights among the fitted tasks. Wide data has none."""
        if isinstance(fitted := self.as_fitted or self, FitFigures):
            return fitted.between_covariance
        if fitted.population.uncertainty is None:
            return None
        return between_covariance(fitted.population, fitted.states, fitted.record)

    def population_variances(self) -> PopulationVariances:
        if isinstance(fitted := self.as_fitted or self, FitFigures):
            return fitted.population_variances
        covariance = fitted.known_covariance()
        return population_variances(fitted.population, fitted.states, fitted.record, covariance)

    def shrinkage(self) -> Array:
        std = self.states.coef_std
        if self.population.is_flat:
            return np.zeros(std.shape)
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
        tasks = self.posteriors(new)
        result = mixture_moments(list(tasks), scaling)[1]
        if self.effects is not None and self.population.regularization:
            known = tasks.marginals.known
            added = self.effects.added_to_loadings().reshape((len(self.mixing), known.size) * 2)
            result += scaling.variances(np.einsum("ka,iajb,kb->kij", known, added, known))
        return result[0]

    def covariance(self, index: int) -> Array:
        """Return one task's covariance in the user's units, over all branches."""
        scaling, mean = self.population.scaling, self.states.coef[index]
        result = np.zeros((len(mean), len(mean)))
        for own in self.posteriors(self.select(np.array([index]))).by_marginal():
            gap = scaling.weights(own.mean[0]) - mean
            spread = scaling.covariance(own.covariance[0]) + np.outer(gap, gap)
            result += own.regressors.responsibility[0] * spread
        if self.effects is not None:
            added = self.effects.weights_covariance(self.population, self.states.centres)
            result += scaling.covariance(added[index])
        return result

    # Drawing.

    def sample(
        self,
        subset: TaskSubset,
        n_samples: int,
        rng: np.random.Generator,
        chosen: slice = slice(None),
        coefficients: Array | None = None,
    ) -> Array:
        """Draw tasks' weights jointly, in the user's units: (n_samples, n_tasks, 1 + F).

        Only the ``chosen`` weights are kept. After them come the standardised errors of the
        effects' ``coefficients``, which are given by place. A task with no rows has the
        population's weights, and not those that predict it from one of its rows.
        """
        usual = np.zeros((len(subset.index), self.store.base.centres.shape[1]))
        sampler = WeightSampler(self.posteriors(replace(subset, centres=usual)), self.effects)
        width, scaling = self.store.base.coef[0, chosen].size, self.population.scaling
        n_more = 0 if coefficients is None else len(coefficients)
        result = np.empty((n_samples, len(subset.index), width + n_more))
        for run in few_at_a_time(n_samples, sampler.floats_each):
            drawn = sampler.draw(count := run.stop - run.start, rng)
            result[run, :, :width] = scaling.weights(drawn.weights.transpose(2, 0, 1))[..., chosen]
            if n_more:
                errors = np.vstack([each.reshape(-1, count) for each in drawn.effect_errors])
                result[run, :, width:] = errors[coefficients].T[:, None]
        return result

    def with_error_of_the_mean(self) -> Self:
        """Return a model whose draws have that error even after plain maximum likelihood.

        Such a fit takes the population as known, which would give a shared effect no interval.
        """
        if self.population.regularization or self.population.is_flat:
            return self
        return replace(self, population=replace(self.population, regularization=1e-12))

    def target_sampler(self, query: Query) -> TargetSampler:
        """Prepare joint draws of the targets of some rows."""
        query.likelihood_for_rows(self.likelihood)._check_rows(query.task, None)
        tasks, filtered = self.posteriors(query.subset), self.filtered(query)
        return TargetSampler(tasks, self.effects, without_dynamics(query), filtered)

    # Predicting.

    def features(self, X: Matrix) -> Matrix:
        return X if self.layer is None else self.layer.hidden(X)

    def extrapolation(self, X: Matrix) -> Extrapolation | None:
        return None if self.column_range is None else self.column_range.check(X)

    def bent(self, X: Matrix) -> Matrix:
        return X if (bend := self.population.tail_bend) is None else bend.applied(X)

    def levelled_off(self, query: Query) -> Query:
        def moments(rows: Query) -> tuple[Array, Array, Array]:
            posteriors = self.posteriors(rows.subset).by_marginal()
            weights, variance = mixture_moments(posteriors, self.population.scaling)
            return sum(self.block_parts(rows, weights), rows.linear(weights)), weights, variance

        limits = self.population.target_limits
        return query if limits is None else limits.applied(query, moments)

    def far_time(self, query: Query) -> str | None:
        asked = [each.time for each in query.blocks if each.time is not None]
        if not (asked and len(asked[0]) and (self.likelihood.log_link or query.transform)):
            return None
        chains = () if self.effects is None else self.effects.layout.levels
        seen = [each.time for each in chains if each.time is not None]
        return beyond_history(asked[0], self.series.series.shared.times if self.series else seen[0])

    def task_features(self, subset: TaskSubset) -> Array:
        return self.posteriors(subset).tasks.design[:, 1:]

    def infers_tasks_from_rows(self, subset: TaskSubset) -> bool:
        """Say whether some of these tasks are judged by the very row that is asked about."""
        is_plain = self.population.centring is None and self.population.unseen_tasks is None
        return not is_plain and bool(self.posteriors(subset).is_unseen.any())

    def with_centres(self, subset: TaskSubset, rows: Rows) -> TaskSubset:
        """Let new tasks have the centres of these rows, but none of their targets."""
        centring = self.population.centring
        if centring is None:
            return replace(subset, centres=np.zeros((len(subset.index), 0)))
        return replace(subset, centres=centring.centres(rows, self.population.scaling))

    def _tasks_in_block(self, are_new: bool) -> int:
        return prediction.tasks_in_block(self.population, self.store.base, are_new)

    def mean_weights(self, subset: TaskSubset) -> Array:
        if not (new := subset.index >= self.n_tasks).any():
            return self.store.coef(subset.index)
        result = self.store.coef(np.where(new, -1, subset.index))
        for chosen in prediction.pieces(np.flatnonzero(new), self._tasks_in_block(are_new=True)):
            posteriors = self.posteriors(subset.take(chosen)).by_marginal()
            result[chosen] = self.population.scaling.weights(mixture_mean(posteriors))
        return result

    def modal_weights(self, subset: TaskSubset) -> Array:
        """Return the mean weights within each task's most probable branch."""
        if len(self.store.base.responsibilities) == 1:
            return self.mean_weights(subset)
        result = np.empty((len(subset.index), len(self.population.varying)))
        size = self._tasks_in_block(are_new=bool((subset.index >= self.n_tasks).any()))
        for chosen in prediction.pieces(np.arange(len(result)), size):
            tasks = self.posteriors(subset.take(chosen))
            likeliest = tasks.latent.weights.argmax(0)
            for g, own in enumerate(tasks):
                result[chosen[likeliest == g]] = own.mean[likeliest == g]
        return self.population.scaling.weights(result)

    def filtered(self, query: Query) -> Filtered | None:
        """Return what any series add to these rows."""
        if self.series is None:
            return None
        unseen_tasks = self.population.unseen_tasks if query.subset.centres is None else None
        return Filtered(self.series, self.effects, self.population.scaling, query, unseen_tasks)

    def block_parts(self, query: Query, weights: Array | None = None) -> list[Array]:
        result, filtered = self._coefficient_parts(without_dynamics(query)), self.filtered(query)
        if filtered is None:
            return result
        parts = filtered.parts(self.mean_weights(query.subset) if weights is None else weights)
        unit = self.population.scaling.y_scale
        return filtered.fitted.among([query.unmelted(unit * each) for each in parts], result)

    def _coefficient_parts(self, query: Query) -> list[Array]:
        if self.effects is None:
            return []
        rows, predictors = query.as_rows().melted(), self.population.predictors
        task, blocks = predictors.by_predictor(query.subset.index[rows.task], rows.blocks)
        shape = (-1, predictors.copies) if predictors.copies > 1 else (-1,)
        parts, unit = self.effects.parts(blocks, task), self.population.scaling.y_scale
        return [query.unmelted(unit * part.reshape(shape)) for part in parts]

    def predictor(self, query: Query, for_mean: bool = False) -> Predictor:
        tasks, filtered = self.posteriors(query.subset), self.filtered(query)
        result = prediction.predictor_of(
            tasks, self.effects, without_dynamics(query), filtered=filtered
        )
        result = result if filtered is None else filtered.with_noise(result, for_mean)
        if query.noise_share is not None:
            result = replace(
                result, noise=np.array([query.noise_share * result.noise[0], result.noise[1]])
            )
        if not tasks.is_new.any():
            return result
        return prediction.with_prior_tails(
            self.population, self.mixing, result, query, tasks.is_new, for_mean
        )

    def evaluate(self, query: Query, function: RowSummary, for_mean: bool = False) -> Array:
        """Apply the function to blocks, so that memory does not grow with rows times branches."""
        is_new = query.subset.index >= self.n_tasks
        n_branches = len(self.store.base.responsibilities)
        n_scales = len(self.population.prior.scale_mixture_along(self.mixing[:1])[0])
        if (scales := self.population.scales) is not None and scales.size_variance:
            n_scales *= N_STRATA
        if n_branches == 1 and (n_scales == 1 or not is_new.any()):
            return super().evaluate(query, function, for_mean)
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
        return super().evaluate(query, function, for_mean) if result is None else result

    def predict(self, query: Query, integrate: bool = True) -> Array:
        if not isinstance(predictors := self.population.predictors, SoftmaxPredictors):
            if integrate or self.population.rate_ceiling is None:
                return super().predict(query, integrate)
            return self._plugged_in_rates(query)
        query.likelihood_for_rows(self.likelihood)._check_rows(query.task, None)
        if integrate:
            return prediction.softmax_log_odds(self.posteriors(query.subset), self.effects, query)
        weights = self.modal_weights(query.subset)
        return predictors.plugged_in(query.as_rows(), weights, sum(self.block_parts(query)))

    def _plugged_in_rates(self, query: Query) -> Array:
        """Predict from the most probable weights, which are levelled off as the others are."""
        weights, ceiling = self.modal_weights(query.subset), self.population.rate_ceiling
        assert ceiling is not None

        def moments(rows: Query) -> tuple[Array, Array]:
            linear = sum(self.block_parts(rows, weights), rows.linear(weights))[None]
            return linear, np.zeros(linear.shape)

        found = Predictor.known(ceiling.applied(query, moments(query), moments)[0][0])
        return query.likelihood_for_rows(self.likelihood).predictive_moments(found)[0]

    # Adding rows.

    def source(self, rows: Rows) -> Source:
        """Return further rows in memory, to be laid out as those of the fit were."""
        return LocalSource(rows, self.population.predictors)

    def added(self, source: Source, subset: TaskSubset) -> Addition:
        """Find the posteriors of the tasks that these rows inform."""
        return Addition.of(
            self.posteriors(subset), self.effects, source, self.population.dispersion
        )

    def with_added(self, addition: Addition, source: Source) -> Self:
        """Return the model that holds those posteriors."""
        (store, effects), seen = addition.kept(), self.column_range
        seen = seen and seen.including(source.extremes())
        as_fitted, population = self.as_fitted or self, addition.population
        if (ceiling := population.rate_ceiling) is not None:
            ceiling = ceiling.including(source, population.likelihood)
        limits = population.target_limits and population.target_limits.including(source)
        return replace(
            self,
            population=replace(population, rate_ceiling=ceiling, target_limits=limits),
            store=store,
            effects=effects,
            column_range=seen,
            as_fitted=as_fitted,
        )

    def adapt(self, rows: Rows, subset: TaskSubset) -> Self:
        return self.adapt_from(self.source(rows), subset)

    def adapt_from(self, source: Source, subset: TaskSubset) -> Self:
        """Do as :meth:`adapt` does for rows that may be anywhere."""
        if self.series is None:
            return self.with_added(self.added(source, subset), source)
        series, addition = self._with_series_extended(source, subset)
        return replace(self.with_added(addition, source), series=series)

    def _with_series_extended(
        self, source: Source, subset: TaskSubset
    ) -> tuple[FittedSeries, Addition]:
        """Make all evidence again, since a series' further rows change that of its earlier ones."""
        assert self.series is not None
        tasks = self.posteriors(subset).with_all_known()
        rows = in_memory(source).renumbered(subset.index, len(tasks.is_new))
        series = self.series.extended(rows, self.effects)
        return series, Addition.replacing(tasks, self.effects, series)

    def as_new_tasks(self, subset: TaskSubset) -> TaskSubset:
        if self.population.is_flat:
            raise ValueError(
                "log_evidence integrates over the prior, but this model was fitted with "
                "prior=None. Fit it with prior='normal', or compare held-out errors."
            )
        return super().as_new_tasks(subset)

    def log_evidence(self, source: Source, subset: TaskSubset) -> float:
        """Return the bound for these rows alone, with their tasks and any levels all new."""
        tasks = self.posteriors(self.as_new_tasks(subset))
        if self.series is not None:
            alone = self.series.alone(in_memory(source))
            return Addition.replacing(tasks, self.effects, alone).bound
        return Addition.of(tasks, self.effects, source, are_alone=True).bound

    def conditional_log_evidence(self, source: Source, subset: TaskSubset) -> float:
        """Return the bound for new tasks given the fitted ones: log p(both) - log p(fitted)."""
        if self.series is not None:
            fitted = self.all_posteriors()
            before = Addition.replacing(fitted, self.effects, self.series)
            return self._with_series_extended(source, subset)[1].bound - before.bound
        if not self.population.prior.ordered and self.effects is None:  # They are independent.
            return self.log_evidence(source, subset)
        fitted = self.all_posteriors()
        both = Addition.of(self.posteriors(subset), self.effects, source)
        return both.bound - Addition.of_no_rows(fitted, self.effects).bound
