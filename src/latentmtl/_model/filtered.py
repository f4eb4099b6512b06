"""What a model's series add to its predictions, their uncertainty and its draws."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from latentmtl._model.effects import NO_PAST, FittedEffects
from latentmtl._model.series import FittedSeries
from latentmtl._model.unseen_tasks import UnseenSeries, UnseenTasks
from latentmtl._numerics.linalg import dot, square_root
from latentmtl._numerics.threads import blocks as row_blocks
from latentmtl._rows.blocks import Block
from latentmtl._rows.rows import Rows
from latentmtl._rows.scaling import Scaling, reciprocal
from latentmtl._series.comovement import Comovement
from latentmtl._series.conditioning import Asked
from latentmtl._series.panel import still, time_and_inputs
from latentmtl._series.volatility import SCALE_SHARES, SCALES
from latentmtl._tables.query import Query
from latentmtl._typing import Array, Matrix
from latentmtl.likelihoods._predictor import Predictor


@dataclass(frozen=True)
class Filtered:
    """A query's rows in long form, as the series leave them to the weights and the coefficients."""

    fitted: FittedSeries
    effects: FittedEffects | None
    scaling: Scaling
    query: Query  # with all its blocks
    unseen_tasks: UnseenTasks | None

    @cached_property
    def rows(self) -> Rows:
        """Those rows."""
        return self.query.as_rows().melted()

    @cached_property
    def asked(self) -> Asked:
        """The same, for the filter."""
        task = self.query.subset.index[self.rows.observations()[1]]
        time, inputs = time_and_inputs(self.rows.blocks)
        is_past = time < self.fitted.series.shared.times[-1]
        if self.fitted.ends is not None and is_past.any():
            raise ValueError(NO_PAST.format(share=is_past.mean()))
        return Asked(self.fitted.series, task, time, inputs, self.fitted.ends)

    @cached_property
    def _smoothed(self) -> tuple[Array, Array]:
        return self.asked.smoothed(self.fitted.columns(self.effects, self.scaling))

    @cached_property
    def design(self) -> Array:
        """What multiplies the weights."""
        return (
            self.scaling.design(self.rows.X) - self._smoothed[0][:, 1 : 1 + self.scaling.n_weights]
        )

    @cached_property
    def explained(self) -> Matrix:
        """What the series take off each row's combination of the coefficients."""
        assert self.effects is not None
        values, layout = self._smoothed[0][:, 1 + self.scaling.n_weights :], self.effects.layout
        places = self.fitted.coefficients(self.effects).take(self.asked.task, axis=0, mode="clip")
        edges = values.shape[1] * np.arange(len(values) + 1)
        return sparse.csr_array(
            (values.ravel(), places.ravel(), edges), (len(values), layout.edges[-1])
        )

    @property
    def mean(self) -> Array:
        """What is added to the linear predictor besides."""
        return self._smoothed[0][:, 0] + self.asked.shared_parts.sum(1) + self._unseen.line

    @cached_property
    def _unseen(self) -> UnseenSeries:
        """The correction of the rows whose series have none of their own."""
        if (correction := self.unseen_tasks) is None:
            return UnseenSeries(0.0, 1.0, np.zeros((len(self.asked.time), 0)))
        has_no_rows = np.isinf(self.asked.last_times)
        line, kept, error = correction.of_series(self.fitted.series, self.asked.time)
        return UnseenSeries(
            has_no_rows * line, np.where(has_no_rows, kept, 1.0), has_no_rows[:, None] * error
        )

    @cached_property
    def volatility(self) -> tuple[Array, Array]:
        """The factors on each row's own and shared variance, which are one until its rows end."""
        factors, asked = self.fitted.volatility, self.asked
        own = np.where(asked.is_ahead, asked.of_tasks(factors[:-2], factors[-2]), 1.0)
        return own, np.where(asked.time > asked.series.shared.times[-1], factors[-1], 1.0)

    @cached_property
    def own_variance(self) -> Array:
        """The variance of the task's own process, given the weights."""
        return self.volatility[0] * self._unseen.kept * self._smoothed[1]

    @cached_property
    def shared_variance(self) -> Array:
        """What not knowing the shared series adds to that."""
        of_shared = self.volatility[1] * self.asked.loadings**2 * self.asked.shared_variance
        return of_shared + (self._mean_shifts**2).sum(1)

    @cached_property
    def _mean_shifts(self) -> Array:
        """How each row moves with the errors that m leaves in the mean weights.

        At the known times m makes up for them. A holiday that is still to come has them in full.
        """
        is_ahead = self.asked.time > self.fitted.series.shared.times[-1]
        root = square_root(self.fitted.mean_error(self.scaling))
        return np.hstack([is_ahead[:, None] * self.design @ root, self._unseen.error])

    @property
    def noise(self) -> Array:
        """The variance of Gaussian noise."""
        return self.fitted.series.rules.has_noise * self.volatility[0] * self.asked.variances[:, -1]

    @property
    def has_tails(self) -> Array:
        """Where those two variances are themselves uncertain."""
        return self.asked.is_ahead & self.fitted.series.rules.has_outliers

    def moments(self, posterior: Any) -> tuple[Array, Array]:
        """Return the mean and variance of ``design @ weights``, shaped like the predictions."""
        design, task = self.design, self.rows.observations()[1]
        variance = np.empty(len(task))
        for rows in row_blocks(len(task), design.shape[1] ** 2):
            own = design[rows]
            variance[rows] = np.einsum("ni,nij,nj->n", own, posterior.covariance[task[rows]], own)
        return self.query.unmelted(dot(design, posterior.mean[task])), self.query.unmelted(variance)

    def with_noise(self, predictor: Predictor, for_mean: bool) -> Predictor:
        """Give a predictor the tasks' own noise, and a branch for each scale of the future.

        On the scale of logarithms, the widest branch would make up nearly all of y's mean. So
        ``for_mean`` leaves one there, and does not let doubt about the variances raise that mean.
        """
        if not self.fitted.series.rules.has_noise:
            return predictor
        unit, has_tails = self.scaling.y_scale**2, self.query.unmelted(self.has_tails)
        noise = unit * self.query.unmelted(self.noise)
        variance = unit * self.query.unmelted(self.own_variance + self.shared_variance)
        if for_mean and self.query.transform is not None and not self.query.transform.power:
            doubt = (self.own_variance + self.noise) * np.maximum(1 - 1 / self.volatility[0], 0.0)
            predictor = replace(
                predictor, mean=predictor.mean - 0.5 * unit * self.query.unmelted(doubt)
            )
            has_tails = np.zeros_like(has_tails)
        if not has_tails.any():
            certain = np.array([noise, np.full(noise.shape, np.inf)])
            return replace(predictor, noise=certain, noise_factor=None)
        # All branches have one noise, so that is the least, and the rest is in their variance.
        shape, least = (-1, *noise.shape), np.where(has_tails, SCALES[0], 1.0) * noise
        scales, shares = (each.reshape(-1, *[1] * noise.ndim) for each in (SCALES, SCALE_SHARES))
        added = has_tails * (scales - 1) * (variance + noise) + noise - least
        return Predictor(
            (predictor.weights[:, None] * shares).reshape(shape),
            np.repeat(predictor.mean, len(SCALES), axis=0),
            np.maximum(predictor.variance[:, None] + added, 0.0).reshape(shape),
            np.array([least, np.full(noise.shape, np.inf)]),
        )

    def parts(self, weights: Array) -> list[Array]:
        """Return what each block with dynamics adds, given the tasks' weights in y's units."""
        result = self.asked.own_parts(*self._residual(weights)) + self.asked.shared_parts
        result[:, 0] += self._unseen.line
        return list(result.T)

    def comovement(self, weights: Array) -> Comovement | None:
        """Return how the tasks' surprises go together, given the same."""
        return self.asked.comovement(*self._residual(weights))

    def _residual(self, weights: Array) -> tuple[Callable[[Array], Array], Array]:
        """Return the fitted rows' columns, and each row's factors that add them up to it."""
        scaling, columns = self.scaling, self.fitted.columns(self.effects, self.scaling)
        slopes = weights[:, 1:] * reciprocal(scaling.factor)
        level = weights[:, :1] - scaling.y_origin + weights[:, 1:] @ scaling.origin[:, None]
        factors = np.zeros((len(weights), columns(np.zeros(0, np.intp)).shape[1]))
        own = np.hstack([level, slopes])[:, int(not scaling.intercept) :] / scaling.y_scale
        factors[:, 0], factors[:, 1 : 1 + scaling.n_weights] = 1.0, -own
        return columns, factors[self.rows.observations()[1]]

    def draw(self, normal: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """Draw the errors of the process given the weights, and the noise variance in y's units.

        ``normal`` is as in ``Asked.own_errors``.
        """
        count = normal.shape[1]
        task, (own, shared) = self.rows.observations()[1], self.volatility
        scales = rng.choice(SCALES, (len(self.query.subset.index), count), p=SCALE_SHARES)[task]
        scales = np.where(self.has_tails[:, None], scales, 1.0)
        errors = np.sqrt(own * self._unseen.kept)[:, None] * self.asked.own_errors(normal, rng)
        errors += (np.sqrt(shared) * self.asked.loadings)[:, None] * self.asked.shared_errors(
            count, rng
        )
        errors += self._mean_shifts @ rng.standard_normal((self._mean_shifts.shape[1], count))
        return np.sqrt(scales) * errors, scales * self.scaling.y_scale**2 * self.noise[:, None]


def without_dynamics(query: Query) -> Query:
    """Return a query with only the blocks that the engine has laid out."""
    blocks: tuple[Block, ...] = still(query.blocks)
    return query if len(blocks) == len(query.blocks) else replace(query, blocks=blocks)
