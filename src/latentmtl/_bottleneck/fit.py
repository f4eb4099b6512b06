"""A bottleneck fit from start to finish: rough runs from several starts, then one to the end."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from latentmtl._bottleneck.ascent import LayerAscent
from latentmtl._bottleneck.canonical import canonical
from latentmtl._bottleneck.classical import ClassicalOutputs
from latentmtl._bottleneck.layer import Inputs
from latentmtl._bottleneck.objective import BayesianOutputs, Objective
from latentmtl._bottleneck.start import main_directions, starts
from latentmtl._fitting.building import build_model
from latentmtl._model.model import VariationalModel
from latentmtl._model.record import FitDetails, FitRecord
from latentmtl._rows.feature_map import FeatureMap
from latentmtl._rows.rows import Rows
from latentmtl._rows.scaling import Scaling
from latentmtl._selection.cost import Plan
from latentmtl._selection.scales import RoughFit, may_have_scales, with_scales_if_needed
from latentmtl._selection.search import Search
from latentmtl._selection.setup import Setup
from latentmtl._selection.specification import Specification
from latentmtl._selection.units import standardise
from latentmtl._solvers.marginals import State
from latentmtl._tables.query import TaskSubset
from latentmtl._tables.source import LocalSource
from latentmtl._typing import Array
from latentmtl.priors import NormalPrior

_ROUGH_TOLERANCE = 0.1
_ROUGH_ITERATIONS = 50
_SAMPLE_ROWS, _SAMPLE_TASKS = 50_000, 500
"""The starts are compared on a sample of tasks that has at least this many of both."""


def fit_bottleneck(
    rows: Rows,
    subset: TaskSubset,
    specification: Specification,
    n_hidden: int,
    n_starts: int,
    classical: bool,
    rng: np.random.Generator,
    report: Callable[[float], None],
) -> VariationalModel:
    """Learn the layer and the model on its units, which ``specification`` describes."""
    rows = canonical(rows)
    scaling = standardise(LocalSource(rows), specification, keep_scale=False)
    specification = replace(specification, features=FeatureMap())  # Its features are the units.
    inputs = Inputs(rows, scaling, specification.regularization)
    # The units keep tanh's own scale, so that objectives at different layers are comparable.
    units = replace(scaling, origin=np.zeros(n_hidden), factor=np.ones(n_hidden))
    whole = Network(inputs, subset, specification, units, classical, rng, report)
    weights = whole.simplified().best_start(n_starts)
    tolerance = specification.tol * max(1.0, rows.n_tasks / 1000)
    run = whole.ascent(weights).advance(tolerance, specification.max_iter)
    return whole.model(run)


@dataclass(frozen=True)
class Network:
    """The rows, and what is to be fitted above the layer."""

    inputs: Inputs
    subset: TaskSubset
    specification: Specification
    units: Scaling
    classical: bool
    rng: np.random.Generator
    report: Callable[[float], None]

    @property
    def _bayesian(self) -> BayesianOutputs:
        plan = Plan(self.specification.covariance_type, False, False, work=0.0, memory=0.0)
        return BayesianOutputs(self.specification, plan, self.subset, self.units)

    def simplified(self) -> "Network":
        """Return a cheaper problem with about the same layer: one Gaussian prior, fewer tasks."""
        inputs, subset = self.inputs, self.subset
        counts = inputs.rows.counts()
        size = max(_SAMPLE_TASKS, int(_SAMPLE_ROWS / counts.mean()))
        if 2 * size < len(counts):
            tasks = np.sort(self.rng.choice(len(counts), size, replace=False))
            inputs, subset = inputs.of_tasks(tasks), subset.take(tasks)
        plain = replace(self.specification, prior=NormalPrior(), n_components=0)
        return replace(self, inputs=inputs, subset=subset, specification=plain)

    def best_start(self, count: int) -> Array:
        """Run roughly from each start, and return the best layer with its units in order."""
        rough = replace(self.specification, tol=_ROUGH_TOLERANCE, max_iter=_ROUGH_ITERATIONS)
        main = main_directions(self.inputs, rough, self.subset, len(self.units.factor), self.rng)
        runs = (
            self.ascent(weights).advance(max(rough.tol, self.specification.tol), rough.max_iter)
            for weights in starts(self.inputs, main, count, self.rng)
        )
        run = max(runs, key=lambda run: run.best.value)
        (posterior,) = run.objective.outputs.posteriors(run.best.top)
        slopes = posterior.mean[:, 1:]
        order = np.argsort(-(slopes**2).mean(0) * run.best.table.rows.X.var(0), kind="stable")
        return (run.best.weights * np.where(slopes.mean(0) < 0, -1.0, 1.0))[:, order]

    def ascent(self, weights: Array) -> LayerAscent[Any]:
        """Fit all above this layer from nothing, and set out from there."""
        objective: Objective[Any]
        if self.classical:
            objective, top = Objective(self.inputs, ClassicalOutputs(self.units)), None
        else:
            objective = Objective(self.inputs, self._bayesian)
            table = objective.table(weights)
            problem, count = self._bayesian.problem(table), float(table.counts.sum())
            top = Search(problem, self.specification, count, self.rng, lambda value: None).run()
        return LayerAscent(
            objective, objective.at(weights, top, self.specification.tol), self.report
        )

    def _search(self, setup: Setup, start: State | None) -> Search:
        count = float(setup.table.counts.sum())
        return Search(setup.problem, self.specification, count, self.rng, lambda _: None, start)

    def _rough_fit(self, setup: Setup, start: State | None) -> RoughFit:
        return RoughFit(setup, self._search(setup, start).without_components)

    def model(self, run: LayerAscent[Any]) -> VariationalModel:
        """Freeze a finished run."""
        table, top, layer = run.best.table, run.best.top, self.inputs.layer(run.best.weights)
        units = table.counts.sum() * np.log(self.units.y_scale)
        objectives = np.array(run.objectives) - units
        if self.classical:
            outputs = ClassicalOutputs(self.units)
            bound = outputs.fit(table, top, 0.0)[1] - units
            details = FitDetails(
                False, np.ones((self.units.n_weights, 1), bool), np.arange(self.units.n_weights)
            )
            n_rows = table.counts.sum(keepdims=True)
            record = FitRecord(
                bound, objectives, run.converged, n_rows, len(table.counts), details=details
            )
            return outputs.model(table, top, self.subset, record, layer)
        setup = Setup.of(table, self.specification, self._bayesian.plan, self.subset)
        if may_have_scales(setup):  # The layer stays as it was learned, under equal noise.
            scaled = with_scales_if_needed(self._rough_fit(setup, None), self._rough_fit).setup
            if scaled.scales is not None:
                setup, top = scaled, self._search(scaled, None).run()
        model = build_model(top, setup)
        record = replace(model.record, objectives=objectives, converged=run.converged)
        return replace(model, record=record, layer=layer)
