"""The error in the known loadings given the variances, and how a posterior moves with it.

REML, standard errors, degrees of freedom and the intervals of a model with effects all rest on it.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from latentmtl._evidence.layout import Pair
from latentmtl._evidence.weight_space import WeightEvidence
from latentmtl._numerics.linalg import inverse_root
from latentmtl._numerics.products import At, add_product, product
from latentmtl._numerics.rank import independent_columns
from latentmtl._solvers.sparse.means import Border, BorderedSystem, summed_information
from latentmtl._solvers.sparse.system import Branch, Covariances, JointSystem
from latentmtl._typing import Array


def estimable_loadings(curvature: Array, known: Array, free: Array) -> Array:
    """Leave out of the free loadings those of constant columns, and one of each aliased set."""
    result = free.copy()
    result[free] = independent_columns(summed_information(curvature, known, free))
    return result


@dataclass(frozen=True)
class LoadingsError:
    """What moves along each of P independent standard errors of the loadings, on the last axis.

    A task's weights are its prior mean plus ``F u``, as in ``sparse/system.py``. Their information
    is the Schur complement of u and of any coefficients in the Hessian, and ``root`` is a root of
    its inverse.
    """

    evidence: WeightEvidence
    factor: Array  # (D, U) F
    known: Array  # (K, T)
    free: Array  # (D, T)
    root: Array  # (P, P)
    response: Array  # (unknowns, P) each task's u, then each block's coefficients

    @classmethod
    def of_tasks(
        cls, evidence: WeightEvidence, factor: Array, known: Array, loadings: Border
    ) -> Self:
        """Find the error in a model with no effects, or whose effects are known."""
        return cls.of_branch(Branch(evidence, factor, np.ones(len(known))), known, loadings)

    @classmethod
    def of_branch(cls, branch: Branch, known: Array, loadings: Border) -> Self:
        """Do the same for tasks whose matrices may have been formed already."""
        evidence, factor, free = branch.evidence, branch.factor, loadings.free
        gain = product(branch.spread[0], branch.with_weights.swapaxes(1, 2))
        information = summed_information(evidence.matrix, known, free, evidence.scale)
        information -= summed_information(product(branch.with_weights, gain), known, free)
        root = inverse_root(information + loadings.precision)
        own = product(gain, _prior_mean_shifts(known, free, root), -1.0)
        response = own.reshape(len(known) * factor.shape[1], len(root))
        return cls(
            WeightEvidence(evidence.matrix, evidence.scale), factor, known, free, root, response
        )

    @classmethod
    def of_system(cls, system: JointSystem, known: Array, loadings: Border) -> Self:
        """Find the error in a model with effects, whose system has one branch."""
        (branch,) = system.branches
        information, response = BorderedSystem(system, known, loadings).loadings_information()
        root = inverse_root(information)
        return cls(branch.evidence, branch.factor, known, loadings.free, root, response @ root)

    @property
    def log_volume(self) -> float:
        """What integrating the loadings out adds to the log-likelihood at their best values."""
        return float(np.linalg.slogdet(np.sqrt(2 * np.pi) * self.root)[1])

    def prior_means(self, known: Array) -> Array:
        """Return the shifts of the prior mean weights of tasks with these regressors: (K, D, P)."""
        return _prior_mean_shifts(known, self.free, self.root)

    @property
    def own(self) -> Array:
        """The shifts of u, of shape (K, U, P)."""
        shape = len(self.known), self.factor.shape[1], len(self.root)
        return self.response[: shape[0] * shape[1]].reshape(shape)

    @property
    def coefficients(self) -> list[Array]:
        """The shifts of each block's coefficients, of shape (L, W, P)."""
        return self.evidence.layout.by_block(
            self.response[len(self.known) * self.factor.shape[1] :]
        )

    @cached_property
    def weights(self) -> Array:
        """The shifts of the weights, of shape (K, D, P)."""
        result = self.prior_means(self.known)
        add_product(result, self.factor, self.own)
        return result

    @cached_property
    def score(self) -> Array:
        """The shifts of the gradient of each task's log-likelihood in its weights: (K, D, P)."""
        evidence = self.evidence
        result = -evidence.crossed_with(self.coefficients, len(self.root))
        add_product(result, evidence.matrix[:, :-1, :-1], self.weights, -evidence.task_scale)
        return result

    # The rest is what the error adds to a posterior, named as in ``EffectUncertainty``.

    @cached_property
    def own_covariance(self) -> Array:
        return covariance_of(self.own, self.own)

    @cached_property
    def factor_gradient(self) -> Array:
        return covariance_of(self.score, self.own)

    @property
    def weights_covariance(self) -> Array:
        return covariance_of(self.weights, self.weights)

    @property
    def cell_covariances(self) -> dict[Pair, Array]:
        groupings = [self.weights, *self.coefficients]
        return {
            (a, b): product(
                At(groupings[a], cells.first), At(groupings[b].swapaxes(1, 2), cells.second)
            )
            for (a, b), cells in self.evidence.layout.cells.items()
        }

    def added_to(self, found: Covariances) -> Covariances:
        """Add the error to the covariances within each level, and between neighbours in time."""
        levels, with_next = [], []
        for shifts, own, lagged in zip(
            self.coefficients, found.levels, found.with_next, strict=True
        ):
            levels.append(own + covariance_of(shifts, shifts))
            with_next.append(
                lagged + covariance_of(shifts[: len(lagged)], shifts[1:][: len(lagged)])
            )
        return replace(found, levels=levels, with_next=with_next)


def _prior_mean_shifts(known: Array, free: Array, root: Array) -> Array:
    shifts = np.zeros((*free.shape, len(root)))
    shifts[free] = root
    return np.tensordot(known, shifts, (1, 1))


def covariance_of(left: Array, right: Array) -> Array:
    """Return the covariance of two stacks of vectors, from their shifts on the last axis."""
    return product(left, right.swapaxes(1, 2)) if left.ndim == 3 else left @ right.swapaxes(-1, -2)
