"""The solver for wide data, with a matrix over each task's rows and none over the weights.

With each row's curvature ``w`` and the kernel ``K = X Psi X'``, everything follows from
``R = (K + 1 / w)^-1``.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from latentmtl._evidence import covariance as forms
from latentmtl._evidence.interface import LoadingsBound
from latentmtl._evidence.latent import Regressors
from latentmtl._evidence.row_space import RowEvidence, over_weights
from latentmtl._evidence.wide_rows import WideRows, design_diagonal, scale_columns
from latentmtl._numerics.linalg import (
    dense,
    diagonal,
    dot,
    outer,
    square_root,
    whitener,
)
from latentmtl._numerics.threads import blocks, map_blocks
from latentmtl._rows.scaling import Scaling
from latentmtl._typing import Array, Matrix


@dataclass(frozen=True)
class RowMarginal:
    """The log-likelihood ``constant - r'Rr / 2`` of each task, with ``r = target - X W t``."""

    evidence: RowEvidence
    root: Array
    varying: Array
    psi: Array  # (D,)
    kernels: list[Array]
    inverses: list[Array]  # R
    target: Array  # (n_observations,)
    constant: Array  # (K,)

    @classmethod
    def of_evidence(cls, evidence: RowEvidence, root: Array, varying: Array) -> Self:
        """Integrate out e, whose covariance has this root."""
        rows, (curvature, shift, constant) = evidence.rows, evidence.quadratics
        psi = forms.variances(root, varying)
        kernels = rows.kernels(psi)
        target = shift / curvature
        total = evidence.constant + rows.sum_by_task(constant + 0.5 * shift * target)

        def work(position: int) -> Array:
            batch, kernel = rows.batches[position], kernels[position]
            scale = np.sqrt(curvature[batch.index])
            scale = scale if batch.filled is None else scale * batch.filled
            balanced = kernel * outer(scale, scale)
            diagonal(balanced)[:] += 1.0
            inverse_root, log_determinant = whitener(balanced)
            total[batch.tasks] -= 0.5 * log_determinant
            inverse_root *= scale[:, None, :]
            return inverse_root.swapaxes(1, 2) @ inverse_root

        inverses = list(map_blocks(work, range(len(kernels))))
        return cls(evidence, root, varying, psi, kernels, inverses, target, total)

    @cached_property
    def matrix(self) -> Array:
        """The same marginal over the weights, laid out as in ``WeightMarginal``."""
        rows = self.evidence.rows
        shift = rows.multiply(self.inverses, self.target[:, None])[:, 0]
        constant = self.constant - 0.5 * rows.sum_by_task(shift * self.target)
        return over_weights(rows, self._weighted_designs(), shift, constant)

    def _weighted_designs(self) -> list[Array]:
        return [r @ x for r, x in zip(self.inverses, self.evidence.rows.designs(), strict=True)]

    def _residuals(self, loadings: Array) -> tuple[Array, Array]:
        """Return the matrix that takes t to each observation's residual, and R times it."""
        residual = -self.evidence.rows.project(loadings)
        residual[:, 0] += self.target
        return residual, self.evidence.rows.multiply(self.inverses, residual)

    def quadratic(self, loadings: Array) -> Array:
        rows = self.evidence.rows
        residual, solved = self._residuals(loadings)
        result = np.stack([rows.sum_by_task(solved * column[:, None]) for column in residual.T], 1)
        result[:, 0, 0] -= 2 * self.constant
        return result

    def loadings_bound(self, loadings: Array, regressors: Regressors) -> LoadingsBound:
        rows = self.evidence.rows
        second = regressors.weighted_second_moment
        # A standardised column has about this precision in a typical task.
        typical = max(float(self.evidence.quadratics[0].sum()) / rows.n_tasks, 1e-12)
        return LoadingsBound(
            rows.transpose_mixed(self._residuals(loadings)[1], second),
            lambda step: rows.curvature_times(self.inverses, second, step),
            np.outer(1 / (self.psi + 1 / typical), diagonal(second).sum(0)),
        )

    def posterior(self, loadings: Array, regressors: Regressors) -> "RowPosterior":
        return RowPosterior(self, loadings, regressors, *self._residuals(loadings))

    @cached_property
    def by_task(self) -> list[tuple[Array, Array]]:
        """Each task's observations and its R."""
        rows = self.evidence.rows
        result = [(np.zeros(0, int), np.zeros((0, 0)))] * rows.n_tasks
        for batch, inverses in zip(rows.batches, self.inverses, strict=True):
            for i, task in enumerate(batch.tasks):
                size = batch.index.shape[1] if batch.filled is None else batch.filled[i].sum()
                result[task] = batch.index[i, :size], inverses[i, :size, :size]
        return result

    def sampler(
        self, excess: float, omitted: Array | None
    ) -> Callable[[Array, np.random.Generator], Array]:
        rows, psi, curvature = self.evidence.rows, self.psi[:, None], self.evidence.quadratics[0]

        def draw(prior_means: Array, rng: np.random.Generator) -> Array:
            """Draw from the prior, then condition the draw on noisy copies of the task's rows."""
            result = prior_means + np.sqrt(psi) * rng.standard_normal(prior_means.shape)
            for own, (index, inverse) in zip(result, self.by_task, strict=True):
                X, noise = rows.X[rows.row[index]], rng.standard_normal((len(index), own.shape[1]))
                seen = self.target[index, None] + noise / np.sqrt(curvature[index, None])
                own += psi * rows.scaling.transpose_times(
                    X, inverse @ (seen - rows.scaling.project(X, own))
                )
            return result

        return draw


@dataclass(frozen=True)
class RowPosterior:
    """``theta = W t + Psi X' a + noise``, where the dual weights a are linear in t."""

    marginal: RowMarginal
    loadings: Array
    regressors: Regressors
    residual: Array  # (n_observations, T)
    solved: Array  # (n_observations, T) takes t to a

    @property
    def _rows(self) -> WideRows:
        return self.marginal.evidence.rows

    @cached_property
    def _dual(self) -> Array:
        return dot(self.solved, self.regressors.mean[self._rows.task])

    @cached_property
    def _latent_root(self) -> Array:
        return square_root(self.regressors.covariance)

    def _whitened(self, linear: Array) -> Array:
        """Turn each observation's slope in t into its slope in the standardised s."""
        slope = linear[:, self.regressors.n_known :]
        result = np.empty_like(slope)
        for batch in self._rows.batches:
            batch.store(result, slope[batch.index] @ self._latent_root[batch.tasks])
        return result

    @cached_property
    def _dual_gain(self) -> Array:
        return self._whitened(self.solved)

    @cached_property
    def _fitted(self) -> Array:
        """The matrix that takes t to each observation's mean predictor."""
        result = self._rows.multiply(self.marginal.kernels, self.solved) - self.residual
        result[:, 0] += self.marginal.target
        return result

    @cached_property
    def predictor_mean(self) -> Array:
        """Mean of each observation's linear predictor."""
        return dot(self._fitted, self.regressors.mean[self._rows.task])

    @cached_property
    def predictor_variance(self) -> Array:
        """Variance of each observation's linear predictor."""
        marginal, result = self.marginal, np.empty(len(self.solved))
        for batch, kernel, inverse in zip(
            self._rows.batches, marginal.kernels, marginal.inverses, strict=True
        ):
            # K - K R K equals K R / w, which has no cancellation and needs no matrix product.
            own = dot(kernel, inverse) / marginal.evidence.quadratics[0][batch.index]
            batch.store(result, own)
        return np.maximum(result, 0.0) + (self._whitened(self._fitted) ** 2).sum(1)

    @property
    def score(self) -> Array:
        """The marginal's mean gradient at ``W t``, of shape (K, D)."""
        return self._rows.transpose_by_task(self._dual)

    @cached_property
    def mean(self) -> Array:
        return self.regressors.mean @ self.loadings.T + self.score * self.marginal.psi

    def expected(self, evidence: RowEvidence | None = None) -> Array:
        evidence = evidence or self.marginal.evidence
        curvature, shift, constant = evidence.quadratics
        second = self.predictor_variance + self.predictor_mean**2
        by_observation = constant + shift * self.predictor_mean - 0.5 * curvature * second
        return evidence.constant + self._rows.sum_by_task(by_observation)

    def psi_statistics(self, form: forms.CovarianceForm) -> forms.MarginalScores:
        marginal, rows, responsibility = self.marginal, self._rows, self.regressors.responsibility
        duals = (
            np.column_stack([self._dual, self._dual_gain])
            * np.sqrt(responsibility)[rows.task, None]
        )
        inverses = [
            inverse * responsibility[batch.tasks, None, None]
            for batch, inverse in zip(rows.batches, marginal.inverses, strict=True)
        ]
        if not isinstance(form, forms.Spherical):
            score = np.sum([(rows.transpose_by_task(dual) ** 2).sum(0) for dual in duals.T], axis=0)
            information = rows.quadratic_diagonal(inverses)
        else:  # Tied slopes need only their totals, which the kernels hold.
            first = int(rows.scaling.intercept)
            slopes = marginal.varying[first:]
            kernels = rows.unit_kernels(slopes)
            total = sum((k * r).sum() for k, r in zip(kernels, inverses, strict=True))
            size, count = len(marginal.psi), slopes.sum()
            score = np.full(size, np.vdot(duals, rows.multiply(kernels, duals)) / count)
            information = np.full(size, total / count)
            score[:first] = (rows.sum_by_task(duals) ** 2).sum()
            information[:first] = sum(inverse.sum() for inverse in inverses)
        return forms.MarginalScores(score[marginal.varying], information[marginal.varying])

    def with_uncertainty(
        self, uncertainty: Array | None, inflation: tuple[float, float], omitted: Array | None
    ) -> "RowPosterior":
        return self

    def _tasks(self) -> Iterator["_OneTaskPosterior"]:
        """Yield each task's posterior. Its work is a product over all columns, so we loop."""
        rows, marginal = self._rows, self.marginal
        mixing = self.loadings[:, self.regressors.n_known :]
        for task, (index, inverse) in enumerate(marginal.by_task):
            X = rows.X[rows.row[index]]
            gain = mixing @ self._latent_root[task]
            gain += marginal.psi[:, None] * rows.scaling.transpose_times(X, self._dual_gain[index])
            curvature = marginal.evidence.quadratics[0][index]
            yield _OneTaskPosterior(
                rows.scaling, X, marginal.psi, inverse, curvature, self.mean[task], gain
            )

    @property
    def covariance(self) -> Array:
        return np.stack([task.covariance() for task in self._tasks()])

    def variances(self, scaling: Scaling) -> Array:
        return np.stack([task.variances() for task in self._tasks()])

    def predictor(self, scaling: Scaling, X: Matrix, task: Array | None) -> tuple[Array, Array]:
        if task is None:
            return tuple(np.stack([own.predictor(X) for own in self._tasks()], axis=-1))
        result = np.empty((2, len(task)))
        ends = np.bincount(task, minlength=self._rows.n_tasks).cumsum()
        groups = np.split(np.argsort(task, kind="stable"), ends[:-1])
        for own, chosen in zip(self._tasks(), groups, strict=True):
            result[:, chosen] = own.predictor(X[chosen])
        return result[0], result[1]


@dataclass(frozen=True)
class _OneTaskPosterior:
    """One task's normal posterior, with covariance ``Psi - Psi X' R X Psi + gain gain'``."""

    scaling: Scaling
    X: Matrix
    psi: Array
    inverse: Array
    curvature: Array
    mean: Array
    gain: Array

    def predictor(self, X: Matrix) -> Array:
        scaling = self.scaling
        level = self.psi[0] if scaling.intercept else 0.0
        metric = self.psi[int(scaling.intercept) :] * scaling.factor**2
        scaled_origin = metric * scaling.origin
        half = 0.5 * (level + scaled_origin @ scaling.origin)
        own, own_correction = scale_columns(self.X, metric).T, half - self.X @ scaled_origin
        linear = scaling.project(X, np.column_stack([self.mean, self.gain]))
        variance = (linear[:, 1:] ** 2).sum(1)
        for block in blocks(X.shape[0], len(self.inverse) // 8 + 64):
            part = X[block]
            correction = half - part @ scaled_origin
            cross = dense(part @ own) + correction[:, None] + own_correction
            prior = (part * part) @ metric + 2 * correction
            variance[block] += np.maximum(prior - dot(cross @ self.inverse, cross), 0.0)
        return np.stack([linear[:, 0], variance])

    def variances(self) -> Array:
        scaling = self.scaling
        explained = self.psi**2 * design_diagonal(self.X, scaling, self.inverse)
        inside = np.maximum(self.psi - explained, 0.0) + (self.gain**2).sum(1)
        result = scaling.independent_variances(inside)
        # The user's intercept is the predictor at a row of zeros.
        result[0] = scaling.y_scale**2 * self.predictor(np.zeros((1, self.X.shape[1])))[1, 0]
        return result

    def covariance(self) -> Array:
        reach = self.scaling.design(self.X) * self.psi
        return np.diag(self.psi) - reach.T @ self.inverse @ reach + self.gain @ self.gain.T
