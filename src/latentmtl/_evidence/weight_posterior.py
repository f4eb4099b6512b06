"""Each task's posterior over its weights, from a marginal in the weights' space."""

from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property, reduce
from operator import add
from typing import TYPE_CHECKING, Any

import numpy as np

from latentmtl._evidence import covariance as forms
from latentmtl._evidence import task_kernels
from latentmtl._evidence.latent import Regressors
from latentmtl._evidence.scaling import Scaling
from latentmtl._numerics.compiled import are_small, kernels
from latentmtl._numerics.linalg import (
    apply,
    dot,
    outer,
    packed_places,
    square_root,
    transpose,
)
from latentmtl._numerics.memory import empty
from latentmtl._numerics.threads import blocks, map_blocks, run_blocks
from latentmtl._typing import Array, Matrix

if TYPE_CHECKING:
    from latentmtl._evidence.weight_space import WeightEvidence, WeightMarginal


def part_of(values: Any, block: slice) -> Any:
    """Select a block's values, unless one serves all tasks."""
    return values[block] if getattr(values, "size", 1) > 1 else values


def second_moments(regressors: Regressors, block: slice) -> Array:
    """Return ``E[t t']``, flat, with a column for each task, which makes every loop a long one."""
    mean, first = np.ascontiguousarray(regressors.mean[block].T), regressors.n_known
    result = mean[:, None] * mean
    if first < len(mean):
        result[first:, first:] += regressors.covariance[block].transpose(1, 2, 0)
    return result.reshape(len(mean) ** 2, -1)


@dataclass(frozen=True)
class WeightPosterior:
    """``theta = W t + Psi g + noise``, where the score g is the marginal's gradient at ``W t``."""

    marginal: "WeightMarginal"
    loadings: Array
    regressors: Regressors
    _: KW_ONLY
    uncertainty: Array | None = None  # (D, T, D, T)
    inflation: tuple[float, float] = (0.0, 0.0)  # about the spread of e and of s
    _by_products: dict[str, Array] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def _psi(self) -> Array:
        return self.marginal.factor @ self.marginal.factor.T

    @cached_property
    def _scores(self) -> tuple[Array, Array]:
        mean, n_latent = self.regressors.mean, self.regressors.covariance.shape[1]
        return task_kernels.scores(self.marginal.matrix, self.loadings, mean, n_latent)

    @property
    def score(self) -> Array:
        """The mean of g, of shape (K, D)."""
        return self._scores[0]

    @property
    def score_gain(self) -> Array:
        """The slope of g in s, of shape (K, D, H)."""
        return self._scores[1]

    def _arguments(self, block: slice) -> tuple[Array, ...]:
        """Return what defines some tasks' posteriors, as the kernels take it."""
        marginal, t = self.marginal, self.regressors
        return (
            *marginal.of(block),
            marginal.factor,
            self.loadings,
            t.mean[block],
            t.covariance[block],
        )

    def _find_moments(self, block: slice, mean: Array, covariance: Array) -> None:
        arguments = self._arguments(block)
        task_kernels.posterior_moments(*arguments, np.array(self.inflation), mean, covariance)
        if self.uncertainty is not None:
            by_regressors = self.uncertainty.transpose(1, 3, 0, 2).reshape(-1, covariance[0].size)
            error = (second_moments(self.regressors, block).T @ by_regressors).reshape(
                covariance.shape
            )
            task_kernels.add_shared_error(arguments[0], self._psi, error, covariance)

    @cached_property
    def _moments(self) -> tuple[Array, Array]:
        count, size = len(self.regressors.mean), len(self.loadings)
        mean, covariance = empty(count, size), empty(count, size, size)
        run_blocks(
            lambda block: self._find_moments(block, mean[block], covariance[block]),
            self.marginal.blocks,
        )
        return mean, covariance

    @cached_property
    def mean(self) -> Array:
        if "mean" in self._by_products:
            return self._by_products["mean"]
        if are_small(self.marginal.evidence.matrix) and kernels():  # They find both in one pass.
            return self._moments[0]
        return self.regressors.mean @ self.loadings.T + self.score @ self._psi

    @cached_property
    def covariance(self) -> Array:
        return self._moments[1]

    def expected(self, evidence: "WeightEvidence | None" = None) -> Array:
        if evidence is None and "squares" in self._by_products:
            return self.marginal.evidence.constant - 0.5 * self._by_products["squares"]
        evidence = evidence or self.marginal.evidence
        matrix, (mean, covariance) = evidence.matrix, self._moments
        squares = np.empty(len(matrix))
        run_blocks(
            lambda at: task_kernels.expected_squares(
                matrix[at], mean[at], covariance[at], squares[at]
            ),
            self.marginal.blocks,
        )
        return evidence.constant - 0.5 * evidence.scale * squares

    def psi_statistics(self, form: forms.CovarianceForm) -> forms.ExpandedStatistics:
        """Return the statistics of Psi. The same pass finds what ``expected()`` returns."""
        evidence, order = self.marginal.evidence, len(self.marginal.root)
        squares = np.empty(len(evidence.matrix))

        def work(block: slice) -> tuple[Any, ...]:
            gradient, scatter, entries, moments = self._update_sums(block, squares[block])
            return gradient, scatter, form.curvature(entries, moments)

        def listed() -> list[tuple[Array, Array]]:
            moments = self._update_sums(slice(None), squares)[3]
            return [(evidence.matrix, moments.T[:, packed_places(order)])]

        parts = zip(*map_blocks(work, self.marginal.blocks), strict=True)
        gradient, scatter, curvature = (reduce(add, each) for each in parts)
        self._by_products["squares"] = squares
        count, terms = self.regressors.responsibility.sum(), forms.SummedTerms(curvature, listed)
        return forms.ExpandedStatistics(float(count), gradient, scatter, terms)

    def _update_sums(self, block: slice, squares: Array) -> tuple[Array, ...]:
        evidence, places = self.marginal.evidence, self.marginal.varying.nonzero()[0]
        share, order = self.regressors.responsibility[block], len(places)
        given = evidence.matrix[block], part_of(evidence.scale, block), share, places
        gradient, scatter = np.empty(self.marginal.factor.shape), np.empty((order, order))
        entries, moments = np.empty((2, len(share), order * (order + 1) // 2))
        results = squares, gradient, scatter, entries, moments
        task_kernels.update_sums(*self._arguments(block), *given, *results)
        return gradient[places], scatter, entries.T, moments.T

    def with_uncertainty(
        self, uncertainty: Array | None, inflation: tuple[float, float]
    ) -> "WeightPosterior":
        return (
            self
            if uncertainty is None
            else replace(self, uncertainty=uncertainty, inflation=inflation)
        )

    def variances(self, scaling: Scaling) -> Array:
        """Return the variances without holding all covariances. The same pass finds the mean."""
        count, size = len(self.regressors.mean), len(self.loadings)
        width = len(scaling.directions(np.ones(size)))
        mean, result = np.empty((count, size)), np.empty((count, width))

        def work(block: slice) -> None:
            covariance = np.empty((len(mean[block]), size, size))
            self._find_moments(block, mean[block], covariance)
            result[block] = scaling.variances(covariance)

        run_blocks(work, self.marginal.blocks)
        self._by_products["mean"] = mean
        return result

    def predictor(self, scaling: Scaling, X: Matrix, task: Array | None) -> tuple[Array, Array]:
        return predictor_moments(self.mean, self.covariance, scaling, X, task)

    def sample(self, n_samples: int, rng: np.random.Generator) -> Array:
        noise = rng.standard_normal((n_samples, *self.mean.shape))
        own = replace(self, uncertainty=None)
        draws = self.mean + apply(square_root(own.covariance), noise)
        if self.uncertainty is None:
            return draws
        # One error in the loadings for all tasks, so that a shared weight is the same in each.
        size = self.loadings.size
        errors = (
            rng.standard_normal((n_samples, size))
            @ square_root(self.uncertainty.reshape(size, size)).T
        )
        noise = rng.standard_normal((n_samples, *self.regressors.covariance.shape[:2]))
        t = np.repeat(self.regressors.mean[None], n_samples, axis=0)
        t[..., self.regressors.n_known :] += apply(square_root(self.regressors.covariance), noise)
        error = t @ transpose(errors.reshape(n_samples, *self.loadings.shape))
        return draws + error - apply(self.marginal.matrix[:, :-1, :-1], error) @ self._psi


def predictor_moments(
    weights: Array, covariance: Array, scaling: Scaling, X: Matrix, task: Array | None
) -> tuple[Array, Array]:
    """Return the mean and variance of ``design @ weights``, in each row's task or in all."""
    n_tasks, size = weights.shape
    shape = (X.shape[0], n_tasks) if task is None else (X.shape[0],)
    mean, variance = np.empty(shape), np.empty(shape)
    for block in blocks(X.shape[0], size * size):
        design = scaling.design(X[block])
        if task is None:
            mean[block] = design @ weights.T
            products = outer(design, design).reshape(len(design), -1)
            variance[block] = products @ covariance.reshape(n_tasks, -1).T
        else:
            mean[block] = dot(design, weights[task[block]])
            variance[block] = dot(design, apply(covariance[task[block]], design))
    return mean, np.maximum(variance, 0.0)
