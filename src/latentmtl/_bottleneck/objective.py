"""The objective as a function of the layer, with all above the layer fitted to it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

import numpy as np

from latentmtl._bottleneck.layer import Inputs
from latentmtl._em.ascent import Ascent
from latentmtl._em.problem import Problem
from latentmtl._numerics.batches import Batch
from latentmtl._numerics.threads import map_blocks
from latentmtl._rows.rows import Rows
from latentmtl._rows.scaling import Scaling
from latentmtl._selection.cost import Plan
from latentmtl._selection.setup import Setup
from latentmtl._selection.specification import Specification
from latentmtl._tables.query import TaskSubset
from latentmtl._tables.weight_table import WeightTable
from latentmtl._typing import Array
from latentmtl.likelihoods._standardised import StandardisedLikelihood

Top = TypeVar("Top")

_INNER_ITERATIONS = 30


@dataclass(frozen=True)
class OutputPosterior:
    """One branch's posterior over the output weights, and how much each task counts in it."""

    share: Array  # (K,) membership times noise precision
    mean: Array  # (K, 1 + H)
    covariance: Array  # (K, 1 + H, 1 + H)


class Outputs(Protocol[Top]):
    """A way to fit what lies above the layer."""

    @property
    def scaling(self) -> Scaling:
        """The units of y."""

    def likelihood(self, top: Top) -> StandardisedLikelihood:
        """Return the likelihood with a fit's parameters."""

    def fit(self, table: WeightTable, near: Top, tolerance: float) -> tuple[Top, float]:
        """Return the fit to these hidden units, starting from an earlier one, and its value."""

    def posteriors(self, top: Top) -> list[OutputPosterior]:
        """Return the output weights of a fit."""


@dataclass(frozen=True)
class BayesianOutputs:
    """Output weights under a learned prior: the engine's own problem."""

    specification: Specification
    plan: Plan
    subset: TaskSubset
    scaling: Scaling

    def likelihood(self, top: Ascent) -> StandardisedLikelihood:
        fitted = top.problem.term.likelihood_at(top.state.likelihood)
        return StandardisedLikelihood(fitted, self.scaling.y_scale)

    def problem(self, table: WeightTable) -> Problem:
        """Build the linear problem on the hidden units."""
        return Setup.of(table, self.specification, self.plan, self.subset).problem

    def fit(self, table: WeightTable, near: Ascent, tolerance: float) -> tuple[Ascent, float]:
        run = Ascent(self.problem(table), near.best.state, lambda objective: None)
        return run.advance(tolerance, _INNER_ITERATIONS), run.best.objective

    def posteriors(self, top: Ascent) -> list[OutputPosterior]:
        evidence: list[Any] = top.best.evidence
        scales = [each.scale for each in evidence]
        return [
            OutputPosterior(
                own.regressors.responsibility * scales[g % len(scales)], own.mean, own.covariance
            )
            for g, own in enumerate(top.best.posteriors())
        ]


@dataclass(frozen=True)
class Iterate(Generic[Top]):
    """A layer, with the best that is known above it."""

    weights: Array  # (1 + F, H)
    table: WeightTable
    top: Top
    value: float


@dataclass(frozen=True)
class Objective(Generic[Top]):
    """The value of the fit above the layer, plus the layer's log prior."""

    inputs: Inputs
    outputs: Outputs[Top]

    def table(self, weights: Array) -> WeightTable:
        """Pass the rows through a layer."""
        return WeightTable(self.inputs.forward(weights), self.outputs.scaling)

    def at(self, weights: Array, near: Top, tolerance: float) -> Iterate[Top]:
        """Evaluate a layer."""
        table = self.table(weights)
        top, value = self.outputs.fit(table, near, tolerance)
        penalty = 0.5 * float(np.vdot(self.inputs.precision * weights, weights))
        return Iterate(weights, table, top, value - penalty)

    def slope(self, point: Iterate[Top]) -> tuple[Array, Array]:
        """Return the gradient, and the Gauss-Newton curvature between units, summed over rows.

        The posteriors maximise the bound, so their own change drops out (the envelope theorem),
        which leaves the derivative of each row's expected log-likelihood.
        """
        rows, posteriors = point.table.rows, self.outputs.posteriors(point.top)
        slopes, curvature = np.empty(rows.X.shape), np.zeros((rows.X.shape[1],) * 2)
        batches, likelihood = self.inputs.batches, self.outputs.likelihood(point.top)
        parts = map_blocks(
            lambda batch: self._batch_slope(batch, rows, likelihood, posteriors), batches
        )
        for batch, (slope, of_batch) in zip(batches, parts, strict=True):
            kept = slice(None) if batch.filled is None else batch.filled
            slopes[batch.index[kept]] = slope.swapaxes(1, 2)[kept]
            curvature += of_batch
        return self.inputs.backward(slopes) - self.inputs.precision * point.weights, curvature

    def _batch_slope(
        self,
        batch: Batch,
        rows: Rows,
        likelihood: StandardisedLikelihood,
        posteriors: Sequence[OutputPosterior],
    ) -> tuple[Array, Array]:
        scaling, index = self.outputs.scaling, batch.index
        design = np.ones((len(index), scaling.n_weights, index.shape[1]))  # (k, 1 + H, n)
        design[:, 1:] = rows.X.take(index, axis=0).swapaxes(1, 2)
        sample_weight = 1.0 if batch.filled is None else batch.filled
        sample_weight = (
            sample_weight
            if rows.sample_weight is None
            else sample_weight * rows.sample_weight[index]
        )
        y = rows.y[index] / scaling.y_scale
        offset = scaling.offset(None if rows.offset is None else rows.offset[index])
        columns = {name: values[index] for name, values in rows.columns.items()}
        steepness = 1 - design[:, 1:] ** 2
        slopes, curvature = np.zeros(steepness.shape), np.zeros((steepness.shape[1],) * 2)
        for posterior in posteriors:
            mean, covariance = posterior.mean[batch.tasks], posterior.covariance[batch.tasks]
            spread = covariance @ design
            variance = np.einsum("kdn,kdn->kn", spread, design)
            predictor = (mean[:, None] @ design)[:, 0] + offset
            _, slope, of_rows, _ = likelihood.expectation(y, predictor, variance, columns)
            share = posterior.share[batch.tasks, None] * sample_weight
            slope, of_rows = share * slope, (share * of_rows)[:, None]
            slopes += slope[:, None] * mean[:, 1:, None] - of_rows * spread[:, 1:]
            second = covariance[:, 1:, 1:] + mean[:, 1:, None] * mean[:, None, 1:]
            curvature += (second * ((steepness * of_rows) @ steepness.swapaxes(1, 2))).sum(0)
        return slopes * steepness, curvature
