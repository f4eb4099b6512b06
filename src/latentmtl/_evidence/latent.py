"""What passes between the engine and a prior: evidence about s, and posteriors over it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from latentmtl._numerics.linalg import apply, dot, invert, outer
from latentmtl._typing import Array


@dataclass(frozen=True)
class LatentPosterior:
    """Each task's posterior over s: a mixture of normals, one for each branch.

    Attributes
    ----------
    weights : ndarray of shape (n_branches, n_tasks)
        Probability of each branch. A normal posterior has one branch.
    mean : ndarray of shape (n_branches, n_tasks, n_components)
        Mean of s within each branch.
    covariance : ndarray of shape (n_branches, n_tasks, n_components, n_components)
        Covariance of s within each branch; zero for a point mass. In ``mean`` and ``covariance``
        the task axis may have length one, when all tasks agree.
    bound : float
        ``E[log evidence] - KL(posterior || prior)``, summed over tasks.
    extra : tuple of ndarray, default=()
        Anything else that the prior wants back in its own later calls.
    """

    weights: Array
    mean: Array
    covariance: Array
    bound: float
    extra: tuple[Array, ...] = ()

    def branch(self, index: int) -> tuple[Array, Array]:
        """Return each task's mean and covariance within one branch.

        Parameters
        ----------
        index : int
            The branch.

        Returns
        -------
        mean, covariance : ndarray
            Of shapes (n_tasks, n_components) and (n_tasks, n_components, n_components).
        """
        n_tasks = self.weights.shape[1]
        mean, covariance = self.mean[index], self.covariance[index]
        if len(mean) != n_tasks:
            mean = np.repeat(mean, n_tasks, axis=0)
        if len(covariance) != n_tasks:
            covariance = np.repeat(covariance, n_tasks, axis=0)
        return mean, covariance

    @cached_property
    def moments(self) -> tuple[Array, Array]:
        """Each task's mean and covariance of s over all branches."""
        if len(self.weights) == 1:
            return self.branch(0)
        mean = self.average(self.mean)
        second = self.average(self.covariance + outer(self.mean, self.mean))
        return mean, second - outer(mean, mean)

    def average(self, values: Array) -> Array:
        """Average over the branches.

        Parameters
        ----------
        values : ndarray of shape (n_branches, n_tasks or 1, ...)
            Laid out like ``mean``.

        Returns
        -------
        ndarray of shape (n_tasks, ...)
            Each task's weighted average.
        """
        if values.shape[1] == 1:
            return np.tensordot(self.weights, values[:, 0], (0, 0))
        return np.einsum("gk,gk...->k...", self.weights, values)


@dataclass(frozen=True)
class LatentEvidence:
    """Each task's log-likelihood as a function of s: ``-s'Ps / 2 + h's + c``.

    The first axis has length one, or one entry for each branch when branches have their own
    covariance or their own approximation of the likelihood. It broadcasts.

    Attributes
    ----------
    precision : ndarray of shape (1 or n_branches, n_tasks, n_components, n_components)
        P.
    shift : ndarray of shape (1 or n_branches, n_tasks, n_components)
        h.
    constant : ndarray of shape (1 or n_branches, n_tasks)
        c.
    """

    precision: Array
    shift: Array
    constant: Array

    def expected(self, mean: Array, covariance: Array) -> Array:
        """Average the log-likelihood over one distribution of s for each branch.

        Parameters
        ----------
        mean : ndarray of shape (n_branches, n_components)
            Mean of s in each branch.
        covariance : ndarray of shape (n_branches, n_components, n_components)
            Covariance of s in each branch. With zeros, the result is the value at ``mean``.

        Returns
        -------
        ndarray of shape (n_branches, n_tasks)
            The expected log-likelihood.
        """
        second = (covariance + outer(mean, mean)).reshape(len(mean), -1)
        flat = self.precision.reshape(*self.constant.shape, -1)
        if len(flat) == 1:
            return self.constant + mean @ self.shift[0].T - 0.5 * second @ flat[0].T
        return self.constant + apply(self.shift, mean) - 0.5 * apply(flat, second)

    def times_normal(self, precision: Array, shift: Array) -> tuple[Array, Array, Array]:
        """Multiply by ``exp(-s' precision s / 2 + shift's) / (2 pi)^(H/2)`` and integrate.

        Parameters
        ----------
        precision, shift : ndarray
            They broadcast against the attributes of the same names.

        Returns
        -------
        mean, covariance, log_integral : ndarray
            The normalised product's moments and the log of its integral, by branch and task.
        """
        if not self.shift.size:
            return self.shift, self.precision, self.constant
        total = self.precision + precision
        shift = self.shift + shift
        lead = total.shape[:2]
        covariance, log_determinant = invert(total.reshape(lead[0] * lead[1], *total.shape[2:]))
        covariance = covariance.reshape(total.shape)
        mean = apply(covariance, shift)
        log_integral = self.constant + 0.5 * (dot(mean, shift) - log_determinant.reshape(lead))
        return mean, covariance, log_integral


@dataclass(frozen=True)
class Regressors:
    """Moments of ``t = [1, z, s]``, on which the loadings act, for one branch or for all."""

    responsibility: Array  # (K,) probability that the task is in this branch
    mean: Array  # (K, T)
    covariance: Array  # (K, H, H), of the last H entries

    @property
    def n_known(self) -> int:
        """Number of leading entries of t that are observed."""
        return int(self.mean.shape[1] - self.covariance.shape[1])

    @cached_property
    def weighted_second_moment(self) -> Array:
        """``E[t t']`` of each task, times its responsibility."""
        result = outer(self.mean * self.responsibility[:, None], self.mean)
        first = self.n_known
        result[:, first:, first:] += self.covariance * self.responsibility[:, None, None]
        return result


def fix_known(quadratic: Array, known: Array) -> tuple[Array, Array, Array]:
    """Turn ``-t'Qt / 2`` into precision, shift and constant in s, given ``[1, z]``."""
    p = known.shape[1]
    if p == 1:
        return quadratic[:, 1:, 1:], -quadratic[:, 1:, 0], -0.5 * quadratic[:, 0, 0]
    product = apply(quadratic[:, :, :p], known)
    return quadratic[:, p:, p:], -product[:, p:], -0.5 * dot(product[:, :p], known)
