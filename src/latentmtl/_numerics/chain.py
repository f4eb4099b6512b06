"""Moments of a normal chain, by cyclic reduction: linear work and no loop over the steps."""

import numpy as np

from latentmtl._numerics.linalg import apply, invert, transpose
from latentmtl._typing import Array


def smooth(own: Array, link: Array, shift: Array) -> tuple[Array, Array, Array, float]:
    """Solve a normal distribution whose precision is block tridiagonal.

    The result equals a Kalman smoother's. Each level eliminates every second step.

    Parameters
    ----------
    own : ndarray of shape (n, H, H)
        The precision's diagonal blocks.
    link : ndarray of shape (n - 1, H, H)
        The blocks between step i (rows) and step i + 1 (columns).
    shift : ndarray of shape (n, H)
        The precision times the mean.

    Returns
    -------
    mean, covariance, cross, log_determinant
        Each step's moments, its covariance with the next step, and the precision's log-determinant.
    """
    n, size = shift.shape
    if n <= 2 or n * size <= 32:
        return _smooth_densely(own, link, shift)
    if n % 2 == 0:  # An unconnected last step makes both ends even.
        mean, covariance, cross, log_determinant = smooth(
            np.concatenate([own, np.eye(size)[None]]),
            np.concatenate([link, np.zeros((1, size, size))]),
            np.concatenate([shift, np.zeros((1, size))]),
        )
        return mean[:-1], covariance[:-1], cross[:-1], log_determinant

    inverse, log_determinants = invert(own[1::2])
    before, after = link[0::2], transpose(link[1::2])
    left, right = inverse @ transpose(before), inverse @ link[1::2]
    alone = apply(inverse, shift[1::2])
    even_own, even_shift = own[0::2].copy(), shift[0::2].copy()
    even_own[:-1] -= before @ left
    even_own[1:] -= after @ right
    even_shift[:-1] -= apply(before, alone)
    even_shift[1:] -= apply(after, alone)
    even_mean, even_covariance, even_cross, rest = smooth(even_own, -before @ right, even_shift)

    mean, covariance, cross = np.empty(shift.shape), np.empty(own.shape), np.empty(link.shape)
    mean[0::2], covariance[0::2] = even_mean, even_covariance
    mean[1::2] = alone - apply(left, even_mean[:-1]) - apply(right, even_mean[1:])
    backward = -left @ even_covariance[:-1] - right @ transpose(even_cross)
    forward = -left @ even_cross - right @ even_covariance[1:]
    covariance[1::2] = inverse - backward @ transpose(left) - forward @ transpose(right)
    cross[0::2], cross[1::2] = backward.swapaxes(1, 2), forward
    return mean, covariance, cross, rest + float(log_determinants.sum())


def _smooth_densely(own: Array, link: Array, shift: Array) -> tuple[Array, Array, Array, float]:
    n, size = shift.shape
    steps = np.arange(n)
    precision = np.zeros((n, size, n, size))
    precision[steps, :, steps] = own
    precision[steps[:-1], :, steps[1:]] = link
    precision[steps[1:], :, steps[:-1]] = link.swapaxes(1, 2)
    inverse, log_determinant = invert(precision.reshape(1, n * size, n * size))
    mean = (inverse[0] @ shift.ravel()).reshape(n, size)
    joint = inverse.reshape(precision.shape)
    return mean, joint[steps, :, steps], joint[steps[:-1], :, steps[1:]], float(log_determinant[0])
