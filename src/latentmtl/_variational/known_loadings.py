"""The error in the known loadings under a flat prior, and how a posterior moves with it."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from latentmtl._joint.means import BorderedSystem
from latentmtl._joint.system import JointSystem
from latentmtl._numerics.linalg import invert, outer, sandwich
from latentmtl._numerics.rank import independent_columns
from latentmtl._typing import Array


def summed_information(by_task: Array, known: Array, free: Array) -> Array:
    """Turn each task's information on its prior mean into that on the free known loadings."""
    products = outer(known, known).reshape(len(known), -1)
    total = by_task.reshape(len(known), -1).T @ products
    weight, regressor = np.nonzero(free)
    total = total.reshape(len(free), len(free), free.shape[1], free.shape[1])
    return total[weight[:, None], weight, regressor[:, None], regressor]


def estimable_loadings(curvature: Array, known: Array, free: Array) -> Array:
    """Leave out of the free loadings those of constant columns, and one of each aliased set."""
    result = free.copy()
    result[free] = independent_columns(summed_information(curvature, known, free))
    return result


def _prior_mean_shifts(known: Array, free: Array, root: Array) -> Array:
    shifts = np.zeros((*free.shape, len(root)))
    shifts[free] = root
    return np.tensordot(known, shifts, (1, 1))


@dataclass(frozen=True)
class LoadingsShifts:
    """What moves along each of P independent standard errors of the loadings, on the last axis.

    A task's weights are its prior mean plus ``F u``, as in ``_joint/system.py``.
    """

    root: Array  # (P, P) of the loadings' covariance, lower triangular
    weights: Array  # (K, D, P)
    own: Array  # (K, U, P) u
    score: Array  # (K, D, P) the gradient of a task's log-likelihood in its weights
    coefficients: list[Array]  # (L, W, P) for each of the effects' blocks

    @property
    def log_volume(self) -> float:
        """What integrating the loadings out adds to the log-likelihood at their best values."""
        return float(np.log(np.sqrt(2 * np.pi) * np.diag(self.root)).sum())

    @classmethod
    def of_tasks(cls, curvature: Array, factor: Array, known: Array, free: Array) -> Self:
        """Find the shifts in a model with no effects. ``curvature`` is that of the evidence."""
        spread = invert(sandwich(curvature, factor) + np.eye(factor.shape[1]))[0]
        pulled = curvature @ factor
        gain = spread @ pulled.swapaxes(1, 2)
        information = summed_information(curvature - pulled @ gain, known, free)
        root = np.linalg.cholesky(np.linalg.inv(information))
        of_mean = _prior_mean_shifts(known, free, root)
        own = -gain @ of_mean
        weights = of_mean + factor @ own
        return cls(root, weights, own, -curvature @ weights, [])

    @classmethod
    def of_system(cls, system: JointSystem, known: Array, free: Array) -> Self:
        """Find the shifts in a model with effects, whose system has one branch."""
        (branch,), layout, count = system.branches, system.layout, int(free.sum())
        bordered = BorderedSystem(system, known, free, np.zeros((count, count)))
        covariance, response = bordered.loadings_error()
        root = np.linalg.cholesky(covariance)
        own, in_blocks = np.split(response @ root, [system.n_own])
        own = own.reshape(len(known), branch.factor.shape[1], count)
        weights = _prior_mean_shifts(known, free, root) + branch.factor @ own
        score, coefficients = -branch.curvature @ weights, layout.by_block(in_blocks)
        for b, shifts in enumerate(coefficients, 1):
            cells = layout.cells[0, b]
            by_cell = branch.evidence.sums[0, b][:, :-1] @ shifts[cells.second]
            score -= cells.by_task(by_cell) * branch.evidence.scale[:, None, None]
        return cls(root, weights, own, score, coefficients)
