"""A normal distribution with a block tridiagonal precision: a Kalman smoother's equations.

Step t has W unknowns x_t. Factorising the precision forwards leaves, for independent errors e_t,

    x_t = e_t - gain_t x_{t+1},    Cov(e_t) = conditional_t,

from which the covariances follow backwards. No loop runs over the steps.
"""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, TypeAlias

import numpy as np
from scipy.linalg import lapack

from latentmtl._numerics.linalg import invert, transpose
from latentmtl._numerics.products import product
from latentmtl._typing import Array


class Chain:
    """The factorised precision. Separate chains lie end to end, with a link of zero between them.

    Parameters
    ----------
    own : ndarray of shape (n, W, W)
        The diagonal blocks.
    link : ndarray of shape (n - 1, W, W)
        The blocks between step t (rows) and step t + 1 (columns).
    """

    def __init__(self, own: Array, link: Array) -> None:
        self._n_steps, self._width = own.shape[:2]
        # LAPACK's wrappers need two unknowns or more, so an unlinked step is added at the end.
        own = np.concatenate([own, np.eye(self._width)[None]])
        link = np.concatenate([link, np.zeros((2, *own.shape[1:]))])
        factorise = _tridiagonal if self._width == 1 else _banded
        self._solve, self._conditional, self._gain, self.log_determinant = factorise(own, link)

    def solve(self, right: Array) -> Array:
        """Multiply the covariance by an array of shape (n * W, r)."""
        if not right.size:
            return right
        padded = np.zeros((len(right) + self._width, right.shape[1]), order="F")
        padded[: len(right)] = right
        return np.ascontiguousarray(self._solve(padded, overwrite_b=True)[0][: len(right)])

    @cached_property
    def covariances(self) -> tuple[Array, Array]:
        """Each step's covariance, and that with the next step, which is zero for the last."""
        own = _backwards(self._conditional, self._gain)
        return own[:-1], -product(self._gain[:-1], own[1:])

    def draw(self, noise: Array) -> Array:
        """Turn standard normal noise of shape (n * W, r) into draws about a mean of zero."""
        # With the precision factorised as L L', a draw is its inverse times L noise.
        roots = np.linalg.cholesky(invert(self._conditional[:-1])[0])
        scaled = product(roots, noise.reshape(self._n_steps, self._width, -1))
        scaled[1:] += product(self._gain[:-2].swapaxes(1, 2), scaled[:-1])
        return self.solve(scaled.reshape(noise.shape))


_Factors: TypeAlias = tuple[Callable[..., Any], Array, Array, float]
"""LAPACK's solver, the conditional covariances, the gains and the log-determinant."""

_NOT_DEFINITE = "A chain's precision is not positive definite."


def _tridiagonal(own: Array, link: Array) -> _Factors:
    """Factorise a chain of width one, for which LAPACK has a routine several times as fast."""
    pivots, gains, failed = lapack.dpttrf(own.ravel(), link.ravel()[:-1])
    if failed:
        raise np.linalg.LinAlgError(_NOT_DEFINITE)
    conditional, gain = 1 / pivots[:, None, None], np.append(gains, 0.0)[:, None, None]
    return partial(lapack.dpttrs, pivots, gains), conditional, gain, float(np.log(pivots).sum())


def _banded(own: Array, link: Array) -> _Factors:
    """Factorise a chain of any width by a banded Cholesky decomposition."""
    n_steps, width = own.shape[:2]
    # The blocks on and below the diagonal, and where each entry of LAPACK's band lies in them.
    lower = np.concatenate([own, link.swapaxes(1, 2), np.zeros(own.shape)], axis=1)
    column = np.arange(width)[:, None]
    row = column + np.arange(2 * width)
    band, failed = lapack.dpbtrf(lower[:, row, column].reshape(-1, 2 * width).T, lower=True)
    if failed:
        raise np.linalg.LinAlgError(_NOT_DEFINITE)
    lower[:] = 0.0
    lower[:, row, column] = band.T.reshape(n_steps, width, 2 * width)
    root, below = lower[:, :width], lower[:, width : 2 * width]
    conditional, log_determinants = invert(root @ transpose(root))
    gain = conditional @ root @ transpose(below)
    return (
        partial(lapack.dpbtrs, band, lower=True),
        conditional,
        gain,
        float(log_determinants.sum()),
    )


def _backwards(own: Array, gain: Array) -> Array:
    """Solve ``S[t] = own[t] + gain[t] S[t + 1] gain[t]'``, by joining steps in pairs."""
    if len(own) == 1:
        return own
    n_pairs, n_followed = len(own) // 2, (len(own) - 1) // 2
    even_own, even_gain = own[::2].copy(), gain[::2].copy()
    even_own[:n_pairs] += _carried(even_gain[:n_pairs], own[1::2])
    even_gain[:n_pairs] = product(even_gain[:n_pairs], gain[1::2])
    result = own.copy()
    result[::2] = _backwards(even_own, even_gain)
    result[1::2][:n_followed] += _carried(gain[1::2][:n_followed], result[2::2])
    return result


def _carried(gain: Array, covariance: Array) -> Array:
    return product(product(gain, covariance), transpose(gain))
