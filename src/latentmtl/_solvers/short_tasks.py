"""The solver for narrow data whose tasks have fewer rows than weights.

An iteration has matrices over each task's rows alone. What is wanted only once in a fit, such as
the covariance of the weights, is left to the dense solver.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, reduce
from operator import add
from typing import Any, NamedTuple, Self

import numpy as np

from latentmtl._evidence import covariance as forms
from latentmtl._evidence.interface import LoadingsBound
from latentmtl._evidence.latent import Regressors
from latentmtl._evidence.short_tasks import Rectangle, ShortEvidence
from latentmtl._numerics.linalg import apply, dot, packed_places
from latentmtl._numerics.threads import map_blocks, run_blocks
from latentmtl._rows.scaling import Scaling
from latentmtl._solvers.dense import WeightMarginal, WeightPosterior, bound_of_sums
from latentmtl._solvers.short_kernels import short_fits, short_marginals, short_psi_sums
from latentmtl._typing import Array, Matrix


class _Fits(NamedTuple):
    """The results of ``short_fits`` for all tasks and rows, at these loadings."""

    loadings: Array
    quadratic: Array
    fitted: Array
    variance: Array


@dataclass(frozen=True)
class ShortMarginal:
    """Evidence about the prior mean ``W t``. Each pass factors the tasks' small matrices again."""

    evidence: ShortEvidence
    root: Array
    varying: Array
    factor: Array  # (D, V)
    _last: list[_Fits] = field(default_factory=list, init=False, repr=False)

    @classmethod
    def of_evidence(cls, evidence: ShortEvidence, root: Array, varying: Array) -> Self:
        """Integrate out e, whose covariance has this root."""
        return cls(evidence, root, varying, forms.factor(root, varying))

    @cached_property
    def dense(self) -> WeightMarginal:
        """The same marginal, with matrices over the weights."""
        return WeightMarginal.of_evidence(self.evidence.summed, self.root, self.varying)

    @property
    def matrix(self) -> Array:
        """As in ``WeightMarginal``."""
        return self.dense.matrix

    def arguments(self, part: Rectangle) -> tuple[Array, ...]:
        """Return what defines some tasks' marginals, as the kernels take it."""
        return part.design, *map(part.of, self.evidence.as_squares), self.factor

    def fits(self, loadings: Array) -> _Fits:
        """Take the E-step given t, unless the last one had these very loadings."""
        if self._last and self._last[0].loadings is loadings:
            return self._last[0]
        rows, width, peak = self.evidence.rows, loadings.shape[1], self.evidence.peak
        quadratic = np.zeros((rows.n_tasks, width, width))
        fitted, variance = np.empty((len(rows.task), width)), np.empty(len(rows.task))

        def work(part: Rectangle) -> None:
            own = np.empty((len(part.tasks), width, width))
            short_fits(*self.arguments(part), loadings, own, part.of(fitted), part.of(variance))
            quadratic[part.tasks] = own

        run_blocks(work, rows.rectangles)
        quadratic[:, 0, 0] -= 2 * peak
        self._last[:] = [_Fits(loadings, quadratic, fitted, variance)]
        return self._last[0]

    def quadratic(self, loadings: Array) -> Array:
        return self.fits(loadings).quadratic

    def loadings_bound(self, loadings: Array, regressors: Regressors) -> LoadingsBound:
        size, second = len(loadings) + 1, regressors.weighted_second_moment

        def work(part: Rectangle) -> Array:
            matrices = np.empty((len(part.tasks), size * (size + 1) // 2))
            short_marginals(*self.arguments(part), matrices)
            return matrices.T @ second.take(part.tasks, axis=0).reshape(len(matrices), -1)

        summed = reduce(add, map_blocks(work, self.evidence.rows.rectangles))
        return bound_of_sums(summed[packed_places(size)], loadings)

    def posterior(self, loadings: Array, regressors: Regressors) -> "ShortPosterior":
        return ShortPosterior(self, loadings, regressors)

    def sampler(
        self, excess: float, omitted: Array | None
    ) -> Callable[[Array, np.random.Generator], Array]:
        return self.dense.sampler(excess, omitted)


@dataclass(frozen=True)
class ShortPosterior:
    """The tasks' posteriors, as far as their own rows' linear predictors show them."""

    marginal: ShortMarginal
    loadings: Array
    regressors: Regressors

    @cached_property
    def predictor_moments(self) -> tuple[Array, Array]:
        """The mean and the variance of each row's linear predictor."""
        t, task = self.regressors, self.marginal.evidence.rows.task
        _, _, fitted, variance = self.marginal.fits(self.loadings)
        if fitted.shape[1] == 1:
            return fitted[:, 0], variance
        if (gain := fitted[:, t.n_known :]).size:
            variance = variance + dot(gain, apply(t.covariance.take(task, axis=0), gain))
        return dot(fitted, t.mean.take(task, axis=0)), variance

    def expected(self, evidence: ShortEvidence | None = None) -> Array:
        evidence = evidence or self.marginal.evidence
        curvature, shift, constant = evidence.quadratics
        mean, variance = self.predictor_moments
        by_row = constant + shift * mean - 0.5 * curvature * (variance + mean * mean)
        return evidence.constant + evidence.rows.sum_by_task(by_row)

    def psi_statistics(
        self, form: forms.CovarianceForm
    ) -> forms.FisherScores | forms.ExpandedStatistics:
        marginal, order = self.marginal, len(self.marginal.root)
        if isinstance(form, forms.Full):
            return self.dense.psi_statistics(form)

        def work(part: Rectangle) -> forms.FisherScores:
            sums = np.empty(order), np.empty((order, order))
            second = self.regressors.weighted_second_moment.take(part.tasks, axis=0)
            short_psi_sums(*marginal.arguments(part), self.loadings, second, *sums)
            return forms.FisherScores(*sums)

        return reduce(add, map_blocks(work, marginal.evidence.rows.rectangles))

    @cached_property
    def dense(self) -> WeightPosterior:
        """The same posteriors, over the weights."""
        return self.marginal.dense.posterior(self.loadings, self.regressors)

    @property
    def score(self) -> Array:
        """The marginal's mean gradient at ``W t``, of shape (K, D)."""
        return self.dense.score

    @property
    def mean(self) -> Array:
        return self.dense.mean

    @property
    def covariance(self) -> Array:
        return self.dense.covariance

    def with_uncertainty(self, *errors: Any) -> WeightPosterior:
        return self.dense.with_uncertainty(*errors)

    def variances(self, scaling: Scaling) -> Array:
        return self.dense.variances(scaling)

    def predictor(self, scaling: Scaling, X: Matrix, task: Array | None) -> tuple[Array, Array]:
        return self.dense.predictor(scaling, X, task)
