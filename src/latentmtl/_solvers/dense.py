"""The dense solver: independent tasks, each with one small matrix over its weights."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property, reduce
from operator import add
from typing import Any, Self

import numpy as np

from latentmtl._evidence import covariance as forms
from latentmtl._evidence.interface import LoadingsBound
from latentmtl._evidence.latent import Regressors
from latentmtl._evidence.moments import predictor_moments
from latentmtl._evidence.weight_space import WeightEvidence
from latentmtl._numerics.compiled import fill_vectors, kernels
from latentmtl._numerics.linalg import (
    diagonal,
    packed,
    sandwiches,
    square_root,
    squares_by_column,
)
from latentmtl._numerics.memory import LARGE, empty
from latentmtl._numerics.threads import blocks, map_blocks, run_blocks
from latentmtl._rows.scaling import Scaling
from latentmtl._solvers import task_kernels
from latentmtl._solvers.task_kernels import with_constant
from latentmtl._typing import Array, Matrix

_MOST_FORMED_AGAIN = 8
"""The most weights for which each pass may form a marginal's matrices again."""


def part_of(values: Any, block: slice) -> Any:
    """Select a block's values, unless one serves all tasks."""
    return values[block] if getattr(values, "size", 1) > 1 else values


def second_moments(regressors: Regressors, block: slice) -> Array:
    """Return ``E[t t']``, flat, with a column for each task."""
    result, first = squares_by_column(regressors.mean[block]), regressors.n_known
    if first < len(result):
        result[first:, first:] += regressors.covariance[block].transpose(1, 2, 0)
    return result.reshape(len(result) ** 2, -1)


def bound_of_sums(summed: Array, loadings: Array) -> LoadingsBound:
    """Take the sums over tasks of each entry of the marginal's matrix times each of ``E[t t']``."""
    size, width = len(loadings) + 1, loadings.shape[1]
    summed = summed.reshape(size, size, width, width)
    gradient = -np.einsum("ijab,jb->ia", summed[:-1], with_constant(loadings))
    matrix = summed[:-1, :-1].transpose(0, 2, 1, 3).reshape(loadings.size, loadings.size)
    return LoadingsBound(
        gradient,
        lambda step: (matrix @ step.ravel()).reshape(step.shape),
        matrix.diagonal().reshape(loadings.shape),
        matrix,
    )


@dataclass(frozen=True)
class WeightMarginal:
    """Evidence about the prior mean ``W t``, and the covariance of u given it."""

    evidence: WeightEvidence
    root: Array
    varying: Array
    factor: Array  # (D, V)
    _kept: dict[str, Array] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def of_evidence(cls, evidence: WeightEvidence, root: Array, varying: Array) -> Self:
        """Integrate out e, whose covariance has this root."""
        marginal = cls(evidence, root, varying, forms.factor(root, varying))
        # Forming a great many small matrices again in each pass is as quick, and saves memory.
        if evidence.matrix.size < LARGE or len(varying) > _MOST_FORMED_AGAIN or not kernels():
            marginal.keep()
        return marginal

    @property
    def matrix(self) -> Array:
        """Of shape (K, D + 1, D + 1), laid out as the evidence's."""
        return self.keep()["matrix"]

    @property
    def spread(self) -> Array:
        """The covariance of u, of shape (K, V, V)."""
        return self.keep()["spread"]

    @cached_property
    def blocks(self) -> list[slice]:
        """The blocks of tasks in which passes go. A kernel works on eight at a time."""
        count, size = self.evidence.matrix.shape[:2]
        return blocks(count, size * size, multiple=8)

    def keep(self) -> dict[str, Array]:
        """Form all tasks' matrices, unless that has been done, and return them by name."""
        if "matrix" not in self._kept:
            shape, order = self.evidence.matrix.shape, len(self.root)
            matrix, spread = empty(*shape), empty(shape[0], order, order)
            run_blocks(lambda at: self._integrate(at, matrix[at], spread[at]), self.blocks)
            self._kept.update(matrix=matrix, spread=spread)
        return self._kept

    def of(self, block: slice) -> tuple[Array, Array]:
        """Return ``matrix`` and ``spread`` for some tasks."""
        if "matrix" in self._kept:
            return self._kept["matrix"][block], self._kept["spread"][block]
        shape, order = self.evidence.matrix[block].shape, len(self.root)
        results = np.empty(shape), np.empty((shape[0], order, order))
        self._integrate(block, *results)
        return results

    def _integrate(self, block: slice, matrix: Array, spread: Array) -> None:
        given = self.evidence
        own = given.matrix[block], part_of(given.scale, block), part_of(given.constant, block)
        task_kernels.integrate(*own, self.factor, matrix, spread)

    def quadratic(self, loadings: Array) -> Array:
        extended, width = with_constant(loadings), loadings.shape[1]
        result = empty(len(self.evidence.matrix), width, width)
        if width > 1:
            run_blocks(lambda at: sandwiches(self.of(at)[0], extended, result[at]), self.blocks)
            return result

        def work(block: slice) -> Array:
            """Take one product over the flattened matrices, and their sum for the next M-step."""
            flat = self.of(block)[0].reshape(-1, len(extended) ** 2)
            np.dot(flat, (extended * extended.T).ravel(), out=result[block, 0, 0])
            return np.ones((1, len(flat))) @ flat

        self._kept["sum"] = reduce(add, map_blocks(work, self.blocks))
        return result

    def loadings_bound(self, loadings: Array, regressors: Regressors) -> LoadingsBound:
        size, width = len(loadings) + 1, loadings.shape[1]

        def work(block: slice) -> Array:
            second = second_moments(regressors, block) * regressors.responsibility[block]
            return second @ self.of(block)[0].reshape(-1, size * size)

        summed = self._kept.get("sum")
        if summed is None or width > 1 or (regressors.responsibility != 1).any():
            summed = reduce(add, map_blocks(work, self.blocks))
        return bound_of_sums(summed.T, loadings)

    def posterior(self, loadings: Array, regressors: Regressors) -> "WeightPosterior":
        return WeightPosterior(self, loadings, regressors)

    def left_out(self, variances: Array, prior_means: Array, block: slice = slice(None)) -> Array:
        """Return the mean squares, (K, D, S), of deviations that Psi omits, given each task's rows.

        A deviation of variance psi has the posterior variance ``v = psi / (1 + psi information)``
        and the mean ``v score``. The estimates take it as zero, so both count as their error.
        """
        matrix = self.of(block)[0][:, :-1]
        score = matrix[..., :-1] @ prior_means + matrix[..., -1:]
        information = np.maximum(np.einsum("kii->ki", matrix[..., :-1]), 0.0)
        left = (variances / (1 + variances * information))[..., None]
        return left + (left * score) ** 2

    def sampler(
        self, excess: float, omitted: Array | None
    ) -> Callable[[Array, np.random.Generator], Array]:
        # theta = m + Psi g + F u, where g is the gradient at m and u has the covariance ``spread``.
        root = self.factor @ square_root(self.spread + excess * self.spread @ self.spread)
        gain = self.factor @ self.factor.T @ self.matrix[:, :-1]

        def draw(prior_means: Array, rng: np.random.Generator) -> Array:
            if omitted is not None:
                sizes = np.sqrt(self.left_out(omitted, prior_means))
                prior_means = prior_means + sizes * rng.standard_normal(sizes.shape)
            noise = rng.standard_normal((*self.spread.shape[:2], prior_means.shape[2]))
            return prior_means - gain[..., :-1] @ prior_means - gain[..., -1:] + root @ noise

        return draw


@dataclass(frozen=True)
class WeightPosterior:
    """``theta = W t + Psi g + noise``, where the score g is the marginal's gradient at ``W t``."""

    marginal: WeightMarginal
    loadings: Array
    regressors: Regressors
    _: KW_ONLY
    uncertainty: Array | None = None  # (D, T, D, T)
    inflation: tuple[float, float] = (0.0, 0.0)  # about the spread of e and of s
    omitted: Array | None = None  # (D,) as in ``Population.omitted_variances``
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
            if self.omitted is not None:
                prior_means = (self.regressors.mean[block] @ self.loadings.T)[..., None]
                left_out = self.marginal.left_out(self.omitted, prior_means, block)
                diagonal(error)[:] += left_out[..., 0]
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
        if fill_vectors(self.marginal.evidence.matrix) and kernels():  # They find both at once.
            return self._moments[0]
        return self.regressors.mean @ self.loadings.T + self.score @ self._psi

    @cached_property
    def covariance(self) -> Array:
        return self._moments[1]

    def expected(self, evidence: WeightEvidence | None = None) -> Array:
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

    def psi_statistics(
        self, form: forms.CovarianceForm, added: Array | None = None, lost: Array | None = None
    ) -> forms.ExpandedStatistics:
        """Return the statistics of Psi. The same pass finds what ``expected()`` returns.

        For the curvature in L alone, ``added`` widens the covariance of each task's u, and ``lost``
        is taken from the curvature in its varying weights.
        """
        evidence, places = self.marginal.evidence, self.marginal.varying.nonzero()[0]
        squares, order = np.empty(len(evidence.matrix)), len(places)

        def work(block: slice) -> tuple[Any, ...]:
            share, scale = self.regressors.responsibility[block], part_of(evidence.scale, block)
            gradient, scatter = np.empty(self.marginal.factor.shape), np.empty((order, order))
            sums = np.empty((2, len(share), order * (order + 1) // 2))
            given = evidence.matrix[block], scale, share, places
            task_kernels.update_sums(
                *self._arguments(block), *given, squares[block], gradient, scatter, *sums
            )
            entries, moments = sums.swapaxes(1, 2)
            if added is not None:
                moments = packed(added[block]) * (share * scale) + moments
            if lost is not None:
                entries = packed(lost[block]) / -scale + entries
            return gradient[places], scatter, form.curvature(entries, moments)

        parts = zip(*map_blocks(work, self.marginal.blocks), strict=True)
        gradient, scatter, curvature = (reduce(add, each) for each in parts)
        self._by_products["squares"] = squares
        count = float(self.regressors.responsibility.sum())
        return forms.ExpandedStatistics(count, gradient, scatter, curvature)

    def with_uncertainty(
        self, uncertainty: Array | None, inflation: tuple[float, float], omitted: Array | None
    ) -> "WeightPosterior":
        return (
            self
            if uncertainty is None
            else replace(self, uncertainty=uncertainty, inflation=inflation, omitted=omitted)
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
