"""Choosing among a likelihood's starts, where it has several optima that are far apart."""

from dataclasses import replace

import numpy as np

from latentmtl._selection.cost import Plan
from latentmtl._selection.search import Search
from latentmtl._selection.setup import Setup
from latentmtl._selection.specification import Specification
from latentmtl._selection.units import standardise
from latentmtl._tables.query import TaskSubset
from latentmtl._tables.source import Source
from latentmtl.likelihoods._optional import other_starts

_MOST_ITERATIONS = 100
_CLEAR_GAIN = 5.0
"""What another start must add to the bound, since rough fits of one optimum differ a little."""


def with_best_start(
    source: Source, specification: Specification, plan: Plan, subset: TaskSubset
) -> Specification:
    """Fit the likelihood roughly from each start, with no components, and keep the best."""
    starts = [
        replace(specification, likelihood=each) for each in other_starts(specification.likelihood)
    ]
    if not starts:
        return specification
    best, most = specification, rough_fit(source, specification, plan, subset)[0]
    for start in starts:
        try:
            bound, has_stalled = rough_fit(source, start, plan, subset)
        except (FloatingPointError, np.linalg.LinAlgError):  # Its units suit none of the rows.
            continue
        if bound > most + _CLEAR_GAIN and not has_stalled:
            best, most = start, bound
    return best


def rough_fit(
    source: Source, specification: Specification, plan: Plan, subset: TaskSubset
) -> tuple[float, bool]:
    """Return the bound in the user's units, and whether the run stalled, which discredits it."""
    specification = replace(specification, max_iter=_MOST_ITERATIONS, tol=0.0)
    scaling = standardise(source, specification, keep_scale=plan.covariance_type == "spherical")
    setup = Setup.of(plan.table(source, scaling), specification, plan, subset)
    count, rng = float(source.counts.sum()), np.random.default_rng(0)
    run = Search(setup.problem, specification, count, rng, lambda _: None).without_components
    has_stalled = not run.converged and len(run.objectives) < _MOST_ITERATIONS
    return float(run.bound - count * np.log(scaling.y_scale)), has_stalled
