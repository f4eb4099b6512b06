"""Keeping the total of skewed targets in a fit whose tasks have scales.

Under equal noise, the residuals add up to zero. Scales weigh the noisy tasks down, and where y is
skewed those are the tasks with the high rows, so the fitted values can miss the total.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from latentmtl._em.problem import EStep, Problem
from latentmtl._numerics.linalg import dot
from latentmtl._selection.setup import Setup

TOLERANCE = 0.01
"""The share of the total that a fit may miss."""
_LEAST_FOLLOWED = 0.05
"""If the tasks follow the mean less than this, as where effects undo it, the step is cut short."""


def missed_share(setup: Setup, last: EStep) -> float:
    """Return the sum of the residuals over that of y, measured from its nearer extreme.

    It is zero where nothing is amiss if they differ, as for symmetric targets.
    """
    specification, scaling, term = setup.specification, setup.table.scaling, setup.term
    learns_level = scaling.intercept and specification.fit_mean and specification.regularization
    if setup.scales is None or not (learns_level and setup.targets.is_skewed_at(scaling.y_scale)):
        return 0.0
    # The slope of a task's log-likelihood in its intercept is its residuals' sum, over the noise.
    slopes = np.zeros(len(setup.table.counts))
    for evidence, own in zip(last.evidence_given_effects, last.posteriors(), strict=True):
        first: Any = evidence.matrix[:, 0]
        slope = -(dot(first[:, :-1], own.mean) + first[:, -1]) * evidence.scale
        slopes += own.regressors.responsibility * slope
    if (units := getattr(term, "units", None)) is not None:
        slopes /= units.stretch[:, 0]
    residual = scaling.y_scale * slopes @ term.noise(last.state.likelihood)[0]
    return float(residual / (setup.table.counts.sum() * setup.targets.room))


def with_total_kept(setup: Setup, problem: Problem, last: EStep) -> EStep:
    """Move the mean intercept as little as brings the total within the tolerance."""
    if abs(missed := missed_share(setup, last)) <= TOLERANCE:
        return last
    held = replace(problem, holds_loadings=True)

    def moved(step: float) -> EStep:
        loadings = last.state.loadings.copy()
        loadings[0, 0] += step
        return held.e_step(last.state._replace(loadings=loadings))

    # This step would do if the tasks followed the mean all the way. They follow in proportion.
    excess = missed - np.sign(missed) * TOLERANCE
    step = excess * setup.targets.room / setup.table.scaling.y_scale
    followed = (missed - missed_share(setup, moved(step))) / excess
    return moved(step / max(followed, _LEAST_FOLLOWED))
