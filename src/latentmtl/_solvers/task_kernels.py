"""The E-step and the M-step's sums for a block of tasks: the twins of compiled/tasks.h.

Evidence and marginals are matrices over ``[theta, 1]``, of shape (K, D + 1, D + 1). The *factor* is
L in ``Psi = L L'``, of shape (D, V), and ``theta = W t + L u``. The *spread* is the covariance of u
given t. ``regressors`` is the mean of t, and ``latent`` the covariance of its last H entries.
"""

import numpy as np

from latentmtl._numerics.compiled import are_small, fill_vectors, twin
from latentmtl._numerics.linalg import (
    apply,
    diagonal,
    gram,
    lower_triangle,
    outer,
    quadratic_forms,
    sandwich,
    times,
    transpose,
    whitener,
)
from latentmtl._typing import Array


def with_constant(loadings: Array) -> Array:
    """Return the matrix that takes t, whose first entry is one, to ``[W t, 1]``."""
    result = np.zeros((loadings.shape[0] + 1, loadings.shape[1]))
    result[:-1], result[-1, 0] = loadings, 1.0
    return result


@twin(fill_vectors)
def integrate(
    matrix: Array,
    scale: Array | float,
    constant: Array | float,
    factor: Array,
    marginal: Array,
    spread: Array,
) -> None:
    """Eliminate u by Cholesky, which needs no inverse of Psi."""
    padded = np.vstack([factor, np.zeros(factor.shape[1])])
    np.multiply(matrix, np.reshape(scale, (-1, 1, 1)), out=marginal)
    crossed = transpose(times(marginal, padded))
    precision = times(crossed, padded)
    diagonal(precision)[:] += 1.0
    root, log_determinant = whitener(precision)
    marginal -= gram(root @ crossed)
    marginal[:, -1, -1] += log_determinant - 2 * constant
    gram(root, out=spread)


def scores(
    marginal: Array, loadings: Array, regressors: Array, n_latent: int
) -> tuple[Array, Array]:
    """Return the marginal's mean gradient at ``W t``, and the slope of that in s."""
    slopes = times(marginal, -with_constant(loadings))[:, :-1]
    return apply(slopes, regressors), slopes[..., loadings.shape[1] - n_latent :]


def _weights(
    score: Array, score_gain: Array, factor: Array, loadings: Array, regressors: Array
) -> tuple[Array, Array]:
    """Return the mean weights, and their slope in s."""
    psi, mixing = factor @ factor.T, loadings[:, loadings.shape[1] - score_gain.shape[2] :]
    gain = mixing + psi @ score_gain if score_gain.size else score_gain
    return regressors @ loadings.T + score @ psi, gain


def _inflated(covariance: Array, inflation: float) -> Array:
    """Add the error that a posterior mean has when its standard normal prior is too narrow."""
    return covariance + inflation * (covariance @ covariance) if inflation else covariance


@twin(fill_vectors)
def posterior_moments(
    marginal: Array,
    spread: Array,
    factor: Array,
    loadings: Array,
    regressors: Array,
    latent: Array,
    inflation: Array,
    mean: Array,
    covariance: Array,
) -> None:
    """Find the moments of the weights. ``inflation`` widens the covariances of u and of s."""
    score, score_gain = scores(marginal, loadings, regressors, latent.shape[1])
    mean[:], gain = _weights(score, score_gain, factor, loadings, regressors)
    covariance[:] = sandwich(_inflated(spread, inflation[0]), factor.T)
    if gain.size:
        covariance += gain @ _inflated(latent, inflation[1]) @ transpose(gain)


@twin(are_small)
def add_shared_error(marginal: Array, psi: Array, error: Array, covariance: Array) -> None:
    """Pass an error in ``W t`` on to the weights, as far as the task's own rows do not undo it."""
    passed = np.eye(len(psi)) - times(marginal[:, :-1, :-1], psi)
    covariance += transpose(passed) @ error @ passed


@twin(are_small)
def update_sums(
    marginal: Array,
    spread: Array,
    factor: Array,
    loadings: Array,
    regressors: Array,
    latent: Array,
    evidence: Array,
    scale: Array | float,
    responsibility: Array,
    places: Array,
    squares: Array,
    gradient: Array,
    scatter: Array,
    entries: Array,
    moments: Array,
) -> None:
    """Find all that the M-step needs of the posteriors.

    That is each task's ``squares``, the mean of ``scale * v'Qv``; the ``gradient`` in L and the
    ``scatter`` of u, summed over tasks; and, with a row for each task, the lower triangles of
    Q among the varying weights, which are at ``places``, and of the weighted ``E[u u']``.
    """
    count, size = marginal.shape[:2]
    score, score_gain = scores(marginal, loadings, regressors, latent.shape[1])
    weights, gain = _weights(score, score_gain, factor, loadings, regressors)
    u = score @ factor
    information = (responsibility @ marginal.reshape(count, -1)).reshape(size, size)
    gradient[:] = (score.T * responsibility) @ u - information[:-1, :-1] @ factor
    square, second = quadratic_forms(evidence, weights), spread + outer(u, u)
    if gain.size:
        square += np.einsum("kih,kih->k", evidence[:, :-1, :-1] @ gain, gain @ latent)
        u_gain = factor.T @ score_gain
        carried = latent @ transpose(u_gain)
        second += u_gain @ carried
        weighted = transpose(score_gain) * responsibility[:, None, None]
        gradient += weighted.reshape(-1, size - 1).T @ carried.reshape(-1, len(places))
    # tr(A C) = V - tr(Cov u) spares us the covariance of the weights.
    squares[:] = scale * square + (len(places) - np.einsum("kii->k", spread))
    scatter[:] = (responsibility @ second.reshape(count, -1)).reshape(scatter.shape)
    rows, columns = lower_triangle(len(places))
    entries[:] = evidence[:, places[rows], places[columns]]
    np.multiply(second[:, rows, columns], (responsibility * scale)[:, None], out=moments)


@twin(are_small)
def expected_squares(matrix: Array, mean: Array, covariance: Array, out: Array) -> None:
    """Average ``v'Qv`` over weights with these moments."""
    spread = np.einsum("kij,kij->k", matrix[:, :-1, :-1], covariance)
    np.add(quadratic_forms(matrix, mean), spread, out=out)
