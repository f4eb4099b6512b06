"""Evidence and posteriors as one small matrix over the weights for each task."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from latentmtl._evidence import covariance as forms
from latentmtl._evidence.interface import LoadingsBound
from latentmtl._evidence.latent import Regressors
from latentmtl._evidence.scaling import Scaling
from latentmtl._numerics.compiled import kernels
from latentmtl._numerics.linalg import (
    apply,
    diagonal,
    dot,
    gram,
    outer,
    quadratic_forms,
    sandwich,
    second_moments,
    square_root,
    times,
    transpose,
    whitener,
)
from latentmtl._numerics.threads import blocks, map_blocks, run_blocks
from latentmtl._typing import Array, Matrix


@dataclass(frozen=True)
class WeightEvidence:
    """The log-likelihood ``-scale * v'Qv / 2 + constant`` of each task, with ``v = [theta, 1]``.

    So ``Q = [[A, -b], [-b', -2c]]``. Keeping the scale apart lets a change of noise reuse Q.
    """

    matrix: Array  # (K, D + 1, D + 1)
    scale: Array | float = 1.0
    constant: Array | float = 0.0

    @property
    def values(self) -> Array:
        return self.matrix.reshape(-1)

    @cached_property
    def magnitude(self) -> float:
        return float(np.abs(self.scale * self.matrix[:, -1, -1]).sum())

    def with_values(self, values: Array) -> "WeightEvidence":
        return WeightEvidence(values.reshape(self.matrix.shape))

    def rescaled(self, scale: Array | float, constant: Array) -> "WeightEvidence":
        return WeightEvidence(self.matrix, scale, constant)

    def take(self, index: Array) -> "WeightEvidence":
        matrix = self.matrix[index]
        matrix[index < 0] = 0.0
        return WeightEvidence(matrix)

    def overwritten(self, index: Array, new: "WeightEvidence", total: int) -> "WeightEvidence":
        matrix = np.empty((total, *self.matrix.shape[1:]))
        matrix[: len(self.matrix)], matrix[index] = self.matrix, new.matrix
        return WeightEvidence(matrix)

    def __add__(self, other: "WeightEvidence") -> "WeightEvidence":
        return WeightEvidence(self.matrix + other.matrix)

    def integrate(self, root: Array, varying: Array) -> "WeightMarginal":
        factor = forms.factor(root, varying)
        n_tasks, size = self.matrix.shape[:2]
        padded = np.zeros((size, len(root)))
        padded[:-1] = factor
        eliminate = fast.integrate if (fast := kernels(size)) else _integrate
        scale = np.full(n_tasks, self.scale)
        marginal = np.empty((n_tasks, size, size))
        spread = np.empty((n_tasks, len(root), len(root)))

        def work(block: slice) -> None:
            matrix = np.ascontiguousarray(self.matrix[block])
            eliminate(matrix, scale[block], padded, marginal[block], spread[block])

        run_blocks(work, blocks(n_tasks, 2 * size * size))
        marginal[:, -1, -1] -= 2 * self.constant
        return WeightMarginal(self, root, varying, factor, marginal, spread)


def _integrate(matrix: Array, scale: Array, factor: Array, marginal: Array, spread: Array) -> None:
    """Eliminate u from ``theta = m + L u`` by Cholesky, which needs no inverse of Psi."""
    np.multiply(matrix, scale[:, None, None], out=marginal)
    crossed = transpose(times(marginal, factor))
    precision = times(crossed, factor)
    diagonal(precision)[:] += 1.0
    root, log_determinant = whitener(precision)
    whitened = root @ crossed
    marginal -= gram(whitened)
    marginal[:, -1, -1] += log_determinant
    gram(root, out=spread)


def _inflated(covariance: Array, inflation: float) -> Array:
    """Add the error that a posterior mean has when its standard normal prior is too narrow."""
    return covariance + inflation * (covariance @ covariance) if inflation else covariance


def _with_constant(loadings: Array) -> Array:
    """Return the matrix that takes t, whose first entry is one, to ``[W t, 1]``."""
    result = np.zeros((loadings.shape[0] + 1, loadings.shape[1]))
    result[:-1], result[-1, 0] = loadings, 1.0
    return result


@dataclass(frozen=True)
class WeightMarginal:
    """Evidence about the prior mean ``W t``, and the covariance of u given it."""

    evidence: WeightEvidence
    root: Array
    varying: Array
    factor: Array  # (D, V)
    matrix: Array  # (K, D + 1, D + 1), laid out as the evidence's
    spread: Array  # (K, V, V)

    def quadratic(self, loadings: Array) -> Array:
        extended = _with_constant(loadings)
        if loadings.shape[1] == 1:  # One product over the flattened matrices is quicker.
            flat = self.matrix.reshape(len(self.matrix), -1)
            return (flat @ (extended * extended.T).ravel())[:, None, None]
        return sandwich(self.matrix, extended)

    def loadings_bound(self, loadings: Array, regressors: Regressors) -> LoadingsBound:
        n_tasks, size = self.matrix.shape[:2]
        width = loadings.shape[1]
        second = regressors.second_moment.reshape(n_tasks, -1) * regressors.responsibility[:, None]
        summed = (self.matrix.reshape(n_tasks, -1).T @ second).reshape(size, size, width, width)
        gradient = -np.einsum("ijab,jb->ia", summed[:-1], _with_constant(loadings))
        matrix = summed[:-1, :-1].transpose(0, 2, 1, 3).reshape(loadings.size, loadings.size)
        return LoadingsBound(
            gradient,
            lambda step: (matrix @ step.ravel()).reshape(step.shape),
            matrix.diagonal().reshape(loadings.shape),
            matrix,
        )

    def posterior(self, loadings: Array, regressors: Regressors) -> "WeightPosterior":
        pulled = times(self.matrix, -_with_constant(loadings))[:, :-1]
        score = apply(pulled, regressors.mean)
        return WeightPosterior(self, loadings, regressors, score, pulled[..., regressors.n_known :])


@dataclass(frozen=True)
class WeightPosterior:
    """``theta = W t + Psi g + noise``, where the score g is the marginal's gradient at ``W t``."""

    marginal: WeightMarginal
    loadings: Array
    regressors: Regressors
    score: Array  # (K, D) mean of g
    score_gain: Array  # (K, D, H) slope of g in s
    uncertainty: Array | None = None  # (D, T, D, T)
    inflation: tuple[float, float] = (0.0, 0.0)  # about the spread of e and of s

    @cached_property
    def _psi(self) -> Array:
        return self.marginal.factor @ self.marginal.factor.T

    @cached_property
    def mean(self) -> Array:
        return self.regressors.mean @ self.loadings.T + self.score @ self._psi

    @cached_property
    def _gain(self) -> Array:
        """Slope of the mean weights in s."""
        return self.loadings[:, self.regressors.n_known :] + self._psi @ self.score_gain

    @cached_property
    def covariance(self) -> Array:
        result = np.empty((len(self.score), *self._psi.shape))

        def work(block: slice) -> None:
            spread = _inflated(self.marginal.spread[block], self.inflation[0])
            result[block] = sandwich(spread, self.marginal.factor.T)
            if self.score_gain.size:
                gain = self._gain[block]
                latent = _inflated(self.regressors.covariance[block], self.inflation[1])
                result[block] += gain @ latent @ transpose(gain)
            if self.uncertainty is not None:
                # An error in W t reaches theta as far as the task's own rows do not undo it.
                passed = np.eye(len(self._psi)) - times(
                    self.marginal.matrix[block, :-1, :-1], self._psi
                )
                second = self.regressors.second_moment[block]
                error = np.tensordot(second, self.uncertainty, ((1, 2), (1, 3)))
                result[block] += transpose(passed) @ error @ passed

        run_blocks(work, blocks(len(result), 2 * self._psi.size))
        return result

    def expected(self, evidence: WeightEvidence | None = None) -> Array:
        own = evidence is None
        evidence = evidence or self.marginal.evidence
        matrix, mean, precision = evidence.matrix, self.mean, evidence.matrix[:, :-1, :-1]
        if not own:
            covariance = self.covariance

            def work(block: slice) -> Array:
                spread = np.einsum("kij,kij->k", precision[block], covariance[block])
                return quadratic_forms(matrix[block], mean[block]) + spread

            square = np.concatenate(list(map_blocks(work, blocks(len(mean), matrix[0].size))))
            return evidence.constant - 0.5 * evidence.scale * square
        square = quadratic_forms(matrix, mean)
        if self.score_gain.size:
            spread = self._gain @ self.regressors.covariance
            square += np.einsum("kih,kih->k", precision @ self._gain, spread)
        # tr(A C) = V - tr(Cov u) spares us the covariance of the weights.
        fitted = len(self.marginal.root) - np.einsum("kii->k", self.marginal.spread)
        return evidence.constant - 0.5 * (evidence.scale * square + fitted)

    def psi_statistics(self, form: forms.CovarianceForm) -> forms.ExpandedStatistics:
        marginal, responsibility = self.marginal, self.regressors.responsibility
        n_tasks, size = marginal.matrix.shape[:2]
        mean, covariance = self.score @ marginal.factor, marginal.spread
        information = (responsibility @ marginal.matrix.reshape(n_tasks, -1)).reshape(size, size)
        gradient = (self.score.T * responsibility) @ mean - information[:-1, :-1] @ marginal.factor
        if self.score_gain.size:
            gain = marginal.factor.T @ self.score_gain
            carried = self.regressors.covariance @ transpose(gain)
            covariance = covariance + gain @ carried
            weighted = transpose(self.score_gain) * responsibility[:, None, None]
            gradient += weighted.reshape(-1, size - 1).T @ carried.reshape(-1, mean.shape[1])
        scale = marginal.evidence.scale
        second = second_moments(mean, covariance, responsibility * scale)
        scatter = (np.ones(n_tasks) / scale) @ second.reshape(n_tasks, -1)
        return forms.ExpandedStatistics(
            count=float(responsibility.sum()),
            gradient=gradient[marginal.varying],
            scatter=scatter.reshape(second.shape[1:]),
            terms=((marginal.evidence.matrix, second),),
        )

    def with_uncertainty(
        self, uncertainty: Array | None, inflation: tuple[float, float]
    ) -> "WeightPosterior":
        return (
            self
            if uncertainty is None
            else replace(self, uncertainty=uncertainty, inflation=inflation)
        )

    def variances(self, scaling: Scaling) -> Array:
        return scaling.variances(self.covariance)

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
