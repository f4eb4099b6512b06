"""The effects of a fitted model, and what they add to its predictions and their uncertainty."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from operator import add
from typing import Any, Self, cast

import numpy as np
from scipy import sparse

from latentmtl._em.problem import EStep, Problem
from latentmtl._evidence.layout import Layout
from latentmtl._evidence.levels import keys_of
from latentmtl._evidence.own_units import OwnUnits
from latentmtl._evidence.weight_space import WeightEvidence
from latentmtl._model.kept_covariance import KeptCovariance
from latentmtl._model.population import Population
from latentmtl._numerics.linalg import outer
from latentmtl._numerics.products import add_product
from latentmtl._numerics.threads import blocks as row_blocks
from latentmtl._rows.blocks import Block, BlockEstimate
from latentmtl._solvers.loadings_error import LoadingsError, covariance_of
from latentmtl._solvers.sparse.means import Border
from latentmtl._solvers.sparse.posterior import EffectsPosterior
from latentmtl._solvers.sparse.system import Branch, JointSystem
from latentmtl._tables.predictors import OnePerClass
from latentmtl._typing import Array, Matrix

NO_PAST = (
    "A compact model keeps no past, but {share:.0%} of these rows have times before the last one "
    "that it has seen. Predict those with the model that compact() was called on."
)


@dataclass(frozen=True)
class FittedEffects:
    """The posterior over the coefficients, in standardised units.

    Its covariance is never stored. It follows from the evidence, when it is first needed. The
    tasks' own posteriors hold at the mean coefficients, and this gives what has to be added.
    """

    evidence: tuple[WeightEvidence, ...]  # as the likelihood keeps it, for all branches or for each
    parameters: Array  # of the blocks' priors
    means: Array  # the coefficients, flat
    budget: float  # see _solvers/sparse/ordering.py
    shares: Array  # (len(evidence), K) of each in a task's average evidence, over any noise
    factor: Array  # (D, U) F, averaged over the branches
    known: Array  # (K, T) the tasks' known regressors
    border: Border  # the loadings on them that were learned
    estimates: tuple[BlockEstimate, ...] = ()  # in the user's units
    units: OwnUnits | None = None  # of the tasks, in which all but ``evidence`` is
    kept: KeptCovariance | None = None  # in a compact model, whose evidence has only its levels

    @classmethod
    def of(
        cls,
        population: Population,
        problem: Problem,
        last: EStep,
        evidence: Any,
        border: Border,
        units: OwnUnits | None,
    ) -> Self:
        """Keep the result of an E-step, with one branch that stands for all."""
        system = cast(EffectsPosterior, last.marginals.effects).system
        branches, state = system.branches, last.state
        shares = np.array([each.responsibility * each.evidence.scale for each in branches])
        shares = shares if len(evidence) > 1 else shares.sum(0, keepdims=True)
        factor = np.hstack([each.factor * each.responsibility.mean() ** 0.5 for each in branches])
        if len(branches) > 1:
            left, sizes, _ = np.linalg.svd(factor, full_matrices=False)
            factor = (left * sizes)[:, : branches[0].factor.shape[1]]
        parts = state.effects, state.effect_means, problem.budget, shares, factor, problem.known
        result = cls(evidence, *parts, border, units=units)
        if len(branches) == 1:  # The last factorisation is then the one that is needed.
            vars(result)["system"] = system
        vars(result)["estimates"] = result._estimates(population)
        return result

    @property
    def layout(self) -> Layout:
        """The levels and the cells."""
        return self.evidence[0].layout

    @property
    def coefficients(self) -> list[Array]:
        """The mean coefficients of each block."""
        return self.layout.by_block(self.means)

    @cached_property
    def system(self) -> JointSystem:
        """The precision of the tasks' own deviations and the coefficients."""
        evidence = reduce(add, map(WeightEvidence.weighted, self.evidence, self.shares))
        if self.units is not None:
            evidence = self.units.evidence(evidence)
        branch = Branch(evidence, self.factor, np.ones(len(self.known)))
        return JointSystem([branch], self.layout.precisions(self.parameters), self.budget)

    @cached_property
    def loadings_errors(self) -> tuple[LoadingsError, LoadingsError]:
        """The loadings' error, and the smaller one that the tasks' own posteriors allow for."""
        return (
            LoadingsError.of_system(self.system, self.known, self.border),
            LoadingsError.of_branch(self.system.branches[0], self.known, self.border),
        )

    def added_error(self, shifts: Callable[[LoadingsError], Array]) -> Array:
        """Return the covariance that the larger error adds to whatever has these shifts."""
        larger, smaller = (covariance_of(each, each) for each in map(shifts, self.loadings_errors))
        return larger - smaller

    def added_to_loadings(self) -> Array:
        """Return what is added to the covariance of the flat known loadings."""
        if self.kept is not None:
            return self.kept.of_loadings
        eye, size = np.eye(self.known.shape[1]), self.border.free.size
        return self.added_error(
            lambda error: error.prior_means(eye).swapaxes(0, 1).reshape(size, len(error.root))
        )

    def weights_covariance(self, population: Population, centres: Array) -> Array:
        """Return what is added to the covariance of each task's weights: (K, D, D)."""
        result = EffectsPosterior.of(self.system, self.means).uncertainties[0].weights_covariance
        if population.regularization:
            for error, sign in zip(self.loadings_errors, (1.0, -1.0), strict=True):
                add_product(result, error.weights, error.weights.swapaxes(1, 2), sign)
        if self.units is not None:
            result = self.units.covariance(result)
        if population.centring is None:
            return result
        matrix = population.centring.uncentring(centres)
        return matrix @ result @ matrix.swapaxes(1, 2)

    def _estimates(self, population: Population) -> tuple[BlockEstimate, ...]:
        found, unit, result = self.system.covariances, population.scaling.y_scale, []
        if population.regularization:
            found = self.loadings_errors[0].added_to(found)
        for (levels, own), mean, covariance, from_prior in zip(
            self.layout.with_parameters(self.parameters),
            self.coefficients,
            found.levels,
            self.system.prior_traces(),
            strict=True,
        ):
            estimate = BlockEstimate(
                level=levels.keys.real.astype(np.intp),
                time=levels.time,
                mean=unit * mean,
                covariance=unit**2 * covariance,
                prior_covariance=unit**2 * levels.covariance(own),
                persistence=levels.persistence(own),
                effective_df=mean.size - from_prior,
            )
            result.append(estimate)
        return tuple(result)

    def parts(self, blocks: Sequence[Block], task: Array) -> list[Array]:
        """Return what each block adds to the mean of linear predictors in these tasks."""
        if self.kept is not None:
            self._refuse_the_past(blocks, task)
        blocks = self.in_own_units(np.zeros(1), blocks, task)[1]
        return self.layout.parts(self.parameters, self.means, blocks, task)

    def _refuse_the_past(self, blocks: Sequence[Block], task: Array) -> None:
        for block, levels in zip(blocks, self.layout.levels, strict=True):
            keys = keys_of(block, task)
            later = levels.keys[np.minimum(np.searchsorted(levels.keys, keys), len(levels) - 1)]
            if (is_past := (later.real == keys.real) & (later.imag > keys.imag)).any():
                raise ValueError(NO_PAST.format(share=is_past.mean()))

    def in_own_units(
        self, design: Array, blocks: Sequence[Block], task: Array
    ) -> tuple[Array, Sequence[Block]]:
        """Return the rows' slopes in their tasks' own weights, and in the coefficients."""
        if self.units is None:
            return design, blocks
        place = np.minimum(task, len(self.known))  # A new task is of the average size.
        stretch = np.vstack([self.units.stretch, np.ones(len(self.factor))])[place]
        size = np.append(self.units.on_effects, 1.0)[place, None]
        return design * stretch, [replace(each, design=each.design * size) for each in blocks]

    def covariances(
        self,
        design: Array,
        blocks: Sequence[Block],
        task: Array,
        known: Array,
        with_loadings: bool,
        size: int = 1,
        explained: Matrix | None = None,
    ) -> Array:
        """Return what is added to the covariance of each run of ``size`` linear predictors.

        The shape is (2, runs, size, size). The first part holds if the loadings are known, and the
        second is the further share of their error. ``task`` is the predictors' places in the
        model, and ``known`` their known regressors. ``explained`` is taken off their designs.
        """

        def by_run(values: Array) -> Array:
            return values.reshape(len(task) // size, size, *values.shape[1:])

        design, blocks = self.in_own_units(design, blocks, task)
        # A predictor departs from its mean by x'F u + sum_b z_b'b, a combination of the unknowns.
        n_tasks, result = len(self.known), np.zeros((2, len(task) // size, size, size))
        is_known, place = (task < n_tasks)[:, None], np.minimum(task, n_tasks - 1)
        of_tasks = sparse.csr_array(
            (np.ones(len(task)), place, np.arange(len(task) + 1)), (len(task), n_tasks)
        )
        combinations, pairs = [], self.layout.with_parameters(self.parameters)
        for block, (levels, parameters) in zip(blocks, pairs, strict=True):
            found = levels.interpolate(parameters, keys := keys_of(block, task))
            combinations.append(on_coefficients(found.weights, block.design))
            # What the known levels leave of the prior is common to the predictors of one level.
            left = block.design @ levels.for_all_copies(levels.root(parameters))
            left = by_run(left * np.sqrt(found.unexplained)[:, None])
            result[0] += covariance_of(left, left) * (
                by_run(keys)[..., None] == by_run(keys)[:, None]
            )
        if explained is not None:
            combinations = [sparse.hstack(combinations, format="csr") - explained]
        if self.kept is not None:
            of_known = on_coefficients(of_tasks, is_known * design)
            of_new = sparse.csr_array(outer(~is_known * design, known).reshape(len(task), -1))
            every = sparse.csr_array(sparse.hstack([of_known, *combinations, of_new]))
            return result + self.kept.of_runs(every, size)
        own = is_known * (design @ self.factor)
        combination = sparse.hstack([on_coefficients(of_tasks, own), *combinations], format="csr")
        result[0] += self.system.factorisation.covariances(combination, size)

        def shifts(rows: slice, error: LoadingsError) -> Array:
            of_mean = np.einsum("nd,ndp->np", design[rows], error.prior_means(known[rows]))
            moved = of_mean + combination[rows][:, : len(error.response)] @ error.response
            return moved.reshape(len(moved) // size, size, moved.shape[1])

        # The task's own posterior already has the covariance of u given the coefficients.
        spread = self.system.branches[0].spread[0]
        for runs in row_blocks(len(task) // size, size * design.shape[1] ** 2):
            result[0, runs] -= covariance_of(
                by_run(own)[runs] @ spread[by_run(place)[runs, 0]], by_run(own)[runs]
            )
            if with_loadings:
                rows = slice(size * runs.start, size * runs.stop)
                result[1, runs] = self.added_error(partial(shifts, rows))
        return result

    def shared_part(self, first: int, blocks: Sequence[Block]) -> tuple[Array, Array]:
        """Return the mean and variance of what some consecutive blocks add in every task.

        The shapes are (rows, classes), with one column if the model has no axis of classes.
        """
        n_rows, copies = len(blocks[0].design), self.layout.levels[0].copies
        every = [
            Block(
                np.zeros((n_rows, each.n_terms)),
                time=None if each.time is None else np.zeros(n_rows),
            )
            for each in self.layout.levels
        ]
        for place, block in enumerate(blocks, first):
            every[place] = every[place] if block.per_task else block
        task, own = OnePerClass(copies).by_predictor(np.full(n_rows, len(self.known)), every)
        design, known = (np.zeros((len(task), size)) for size in self.border.free.shape)
        covariance = self.covariances(design, own, task, known, False, copies)[0]
        contrast = np.eye(copies) - (copies > 1) / copies
        mean = np.sum(self.parts(own, task), axis=0).reshape(n_rows, copies)
        return mean @ contrast, np.einsum("ci,nij,cj->nc", contrast, covariance, contrast)


def on_coefficients(weights: Matrix, design: Array) -> Matrix:
    """Turn weights on levels, and each row's design, into weights on the levels' coefficients."""
    width = design.shape[1]
    values = weights.data[:, None] * np.repeat(design, np.diff(weights.indptr), axis=0)
    columns = weights.indices[:, None].astype(np.intp) * width + np.arange(width)
    shape = (weights.shape[0], weights.shape[1] * width)
    return sparse.csr_array((values.ravel(), columns.ravel(), weights.indptr * width), shape)
