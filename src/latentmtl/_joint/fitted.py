"""The effects of a fitted model, and what they add to its predictions and their uncertainty."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from latentmtl._evidence.blocks import Block, BlockEstimate
from latentmtl._joint.evidence import JointEvidence
from latentmtl._joint.layout import Layout
from latentmtl._joint.levels import Interpolation, keys_of
from latentmtl._joint.means import BorderedSystem
from latentmtl._joint.posterior import EffectUncertainty
from latentmtl._joint.system import Branch, JointSystem
from latentmtl._numerics.linalg import apply, dot, sandwich, solve, square_root
from latentmtl._numerics.threads import blocks as row_blocks
from latentmtl._typing import Array, Matrix


@dataclass(frozen=True)
class LoadingsError:
    """The error in the known loadings that are learned, with the coefficients unknown or given."""

    covariance: Array  # (n, n)
    response: Array  # (unknowns, n) how the joint system's unknowns move with it
    given_covariance: Array


@dataclass(frozen=True)
class FittedEffects:
    """The posterior over the coefficients, in standardised units.

    Its covariance is never stored. It follows from the evidence, when it is first needed.
    """

    evidence: tuple[JointEvidence, ...]  # as the likelihood keeps it, for all branches or for each
    parameters: Array  # of the blocks' priors
    means: Array  # the coefficients, flat
    budget: float  # see ordering.py
    shares: Array  # (len(evidence), K) of each in a task's average evidence, over any noise
    factor: Array  # (D, U) F, averaged over the branches
    known: Array  # (K, T) the tasks' known regressors
    free: Array  # (D, T) the loadings on them that were learned
    loadings_precision: Array  # of the prior on those

    @property
    def layout(self) -> Layout:
        """The levels and the cells."""
        return self.evidence[0].layout

    def reuse(self, system: JointSystem) -> None:
        """Take over the fit's last factorisation, if no branches have to be averaged."""
        if len(system.branches) == 1:
            vars(self)["_system"] = system

    @cached_property
    def _bordered(self) -> BorderedSystem:
        return BorderedSystem(self._system, self.known, self.free, self.loadings_precision)

    @cached_property
    def _system(self) -> JointSystem:
        first, *others = map(JointEvidence.weighted, self.evidence, self.shares)
        branch = Branch(sum(others, first), self.factor, np.ones(len(self.known)))
        pairs = self.layout.with_parameters(self.parameters)
        return JointSystem([branch], [levels.precision(own) for levels, own in pairs], self.budget)

    @property
    def _branch(self) -> Branch:
        return self._system.branches[0]

    @cached_property
    def _passed(self) -> Array:
        """How much of an error in its prior mean each task's rows leave in its weights."""
        own = sandwich(self._branch.spread[0], self.factor.T)
        return np.eye(len(self.factor)) - own @ self._branch.curvature

    @cached_property
    def loadings_error(self) -> LoadingsError:
        """The loadings' error, given the variances."""
        covariance, response = self._bordered.loadings_error()
        weights, factors = self._bordered.weights, self._bordered.regressors(self.known)
        information = (self._branch.curvature @ self._passed)[:, weights[:, None], weights]
        precision = np.einsum("kij,ki,kj->ij", information, factors, factors)
        given = solve(precision + self.loadings_precision, np.eye(len(weights)))
        return LoadingsError(covariance, response, given)

    def weights_covariance(self, with_loadings: bool) -> Array:
        """Return what the effects add to the covariance of each task's weights: (K, D, D)."""
        found = self._system.covariances
        added = EffectUncertainty(self._branch, found.with_own[0], found.among).own_covariance
        result = sandwich(added, self.factor.T)
        if not with_loadings:
            return result
        error, weights = self.loadings_error, self._bordered.weights
        factors = self._bordered.regressors(self.known)[:, None]
        own = error.response[: self._system.n_own].reshape(*added.shape[:2], len(weights))
        moved = np.eye(len(self.factor))[:, weights] * factors + self.factor @ own
        given = self._passed[:, :, weights] * factors
        result += moved @ error.covariance @ moved.swapaxes(1, 2)
        return result - given @ error.given_covariance @ given.swapaxes(1, 2)

    def new_task_covariance(self, known: Array) -> Array:
        """Return what the loadings' larger error adds in tasks that have no rows."""
        error, factors = self.loadings_error, self._bordered.regressors(known)[:, None]
        moved = np.eye(len(self.factor))[:, self._bordered.weights] * factors
        return moved @ (error.covariance - error.given_covariance) @ moved.swapaxes(1, 2)

    def estimates(self, unit: float, with_loadings: bool) -> tuple[BlockEstimate, ...]:
        """Describe each block, for a linear predictor that is standardised by this unit."""
        system, layout, result = self._system, self.layout, []
        covariances = system.covariances.levels
        if with_loadings:
            error = self.loadings_error
            moved = layout.by_block(error.response[system.n_own :] @ square_root(error.covariance))
            covariances = [
                c + m @ m.swapaxes(1, 2) for c, m in zip(covariances, moved, strict=True)
            ]
        for (levels, own), mean, covariance, from_prior in zip(
            layout.with_parameters(self.parameters),
            layout.by_block(self.means),
            covariances,
            system.prior_traces(),
            strict=True,
        ):
            result.append(
                BlockEstimate(
                    level=levels.keys.real.astype(np.intp),
                    time=levels.time,
                    mean=unit * mean,
                    covariance=unit**2 * covariance,
                    prior_covariance=unit**2 * levels.covariance(own),
                    persistence=levels.persistence(own),
                    effective_df=mean.size - from_prior,
                )
            )
        return tuple(result)

    def _interpolations(self, blocks: tuple[Block, ...], task: Array) -> list[Interpolation]:
        pairs = zip(self.layout.with_parameters(self.parameters), blocks, strict=True)
        return [levels.interpolate(own, keys_of(block, task)) for (levels, own), block in pairs]

    def parts(self, blocks: tuple[Block, ...], task: Array) -> list[Array]:
        """Return what each block adds to the mean linear predictor of rows in these tasks."""
        means, found = self.layout.by_block(self.means), self._interpolations(blocks, task)
        triples = zip(blocks, found, means, strict=True)
        return [dot(block.design, own.weights @ mean) for block, own, mean in triples]

    def variances(
        self,
        design: Array,
        blocks: tuple[Block, ...],
        task: Array,
        known: Array,
        with_loadings: bool,
    ) -> Array:
        """Return what the effects add to the variance of rows' linear predictors, as two rows.

        The first holds if the loadings are known, and the second is the further share of their
        error. ``task`` is the rows' places in the model, and ``known`` their known regressors.
        """
        result, n_tasks = np.zeros((2, len(task))), len(self.known)
        is_known, place = task < n_tasks, np.minimum(task, n_tasks - 1)
        own = is_known[:, None] * (design @ self.factor)
        of_tasks = sparse.csr_array(
            (np.ones(len(task)), (np.arange(len(task)), place)), (len(task), n_tasks)
        )
        combinations = [_spread(of_tasks, own)]
        pairs = self.layout.with_parameters(self.parameters)
        for block, found, (levels, parameters) in zip(
            blocks, self._interpolations(blocks, task), pairs, strict=True
        ):
            combinations.append(_spread(found.weights, block.design))
            prior = dot(block.design @ levels.covariance(parameters), block.design)
            result[0] += found.unexplained * prior
        combination = sparse.hstack(combinations, format="csr")
        result[0] += self._system.factorisation.variances(combination)

        for rows in row_blocks(len(task), design.shape[1] ** 2):
            result[0, rows] -= dot(own[rows], apply(self._branch.spread[0][place[rows]], own[rows]))
            if with_loadings:
                error, weights = self.loadings_error, self._bordered.weights
                factors = self._bordered.regressors(known[rows])
                moved = design[rows][:, weights] * factors + combination[rows] @ error.response
                passed = apply(self._passed[place[rows]].swapaxes(1, 2), design[rows])
                given = np.where(is_known[rows, None], passed, design[rows])[:, weights] * factors
                result[1, rows] = dot(moved @ error.covariance, moved)
                result[1, rows] -= dot(given @ error.given_covariance, given)
        return result


def _spread(weights: Matrix, design: Array) -> Matrix:
    """Turn weights on levels, and each row's design, into weights on the levels' coefficients."""
    width = design.shape[1]
    values = weights.data[:, None] * np.repeat(design, np.diff(weights.indptr), axis=0)
    columns = weights.indices[:, None].astype(np.intp) * width + np.arange(width)
    shape = (weights.shape[0], weights.shape[1] * width)
    return sparse.csr_array((values.ravel(), columns.ravel(), weights.indptr * width), shape)
