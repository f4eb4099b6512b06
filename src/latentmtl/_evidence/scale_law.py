"""Learning how the tasks' scales are distributed, and how their weights' spread follows them."""

from dataclasses import replace

import numpy as np
from scipy.optimize import minimize

from latentmtl._evidence.scale_curves import ScaleCurves, ScaleLaw
from latentmtl._evidence.task_scales import ScalePrior
from latentmtl._typing import Array

_DEVIATIONS, _MOST_POWER = (0.05, 8.0), 1.5
"""The limits."""
_USUAL_DEVIATION = 0.25
"""The scale of a half-Cauchy prior on the deviation of ``log s^2``."""
_MOST_TASKS = 2000
"""So many settle the law's four numbers."""


def with_best_law(prior: ScalePrior, curves: ScaleCurves) -> tuple[ScalePrior, float]:
    """Maximise the marginal likelihood, and return it too. A power of zero stays zero."""
    some = curves.with_noise_if_exact(prior.exact_noise)
    some = some.take(slice(None, None, 1 + (len(curves.counts) - 1) // _MOST_TASKS))
    count, is_log = len(some.counts), np.array([True, True, False, True])

    def law_at(point: Array) -> ScaleLaw:
        return ScaleLaw(*np.where(is_log, np.exp(point), point).tolist())

    def loss(point: Array) -> tuple[float, Array]:
        found = some.posterior(law_at(point))
        squared = np.exp(2 * point[-1]) / _USUAL_DEVIATION**2
        gradient = found.scores.sum(1) - [0, 0, 0, 2 * squared / (1 + squared)]
        return -float(found.log_evidence.sum() - np.log1p(squared)) / count, -gradient / count

    start = np.where(is_log, np.log(np.maximum(prior.law, 1e-300)), prior.law)
    powers = (prior.least_power, _MOST_POWER) if prior.law.power else (0.0, 0.0)
    limits = [(np.log(1e-12), 10.0), (-25.0, 25.0), powers, tuple(np.log(_DEVIATIONS))]
    options = {"gtol": 0.05 / np.sqrt(count), "ftol": 0.0, "maxfun": 40}
    best = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=limits, options=options)
    return replace(prior, law=law_at(best.x)), -float(best.fun) * count
