"""Whether slopes grow with scales that are already known, as the dynamics of series give them.

Whitened rows have unit noise, so the law in ``scales.py`` has nothing to learn from. What is left
to decide is the power and the pivot. Intercepts stay in y's units, like the levels beside them.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from latentmtl._evidence import covariance as forms
from latentmtl._evidence.scale_curves import ScaleLaw
from latentmtl._evidence.task_scales import ScalePrior, TaskScales
from latentmtl._selection.scales import CLEAR_GAIN, Refit, RoughFit, with_pivot
from latentmtl._typing import Array

_POWERS = (0.5, 1.0)


def with_known_scales_if_they_pay(plain: RoughFit, refit: Refit) -> RoughFit:
    """Raise the power for as long as that raises the bound, and keep a clear gain."""
    setup, has_rows = plain.setup, plain.setup.table.counts > 0
    relative = getattr(setup.specification.likelihood, "known_scales", None)
    is_scaled = setup.varying & (np.arange(len(setup.varying)) >= setup.first_slope)
    if relative is None or not is_scaled.any():
        return plain
    best, zeros = plain, np.zeros(len(is_scaled))
    for power in _POWERS:
        law = ScaleLaw(1.0, 1.0, power, float(np.log(relative[has_rows]).std()))
        prior = ScalePrior(law, zeros, zeros, zeros, is_scaled, are_known=True)
        scales, fit = TaskScales.known(prior, relative, setup.table.counts), best
        scales = scales.normalised(has_rows)
        for _ in range(2):  # The pivot and Psi each depend on the other.
            scales = _near_the_mean(with_pivot(scales, fit, _marginals(fit, scales)), fit)
            fit = refit(setup.with_scales(scales), fit.run.state)
        if fit.run.bound <= best.run.bound:
            break
        best = fit
    return best if best.run.bound > plain.run.bound + CLEAR_GAIN + is_scaled.sum() else plain


def _near_the_mean(scales: TaskScales, fit: RoughFit) -> TaskScales:
    """Keep the pivot between zero and the mean, so that slopes at most grow in proportion.

    A task whose slope is off seems noisy. A far pivot would make use of that, by a regression of
    the slopes on the very scales that their errors have set.
    """
    ends = np.sort([0 * scales.prior.pivot, fit.run.state.loadings[:, 0]], axis=0)
    return replace(scales, prior=replace(scales.prior, pivot=np.clip(scales.prior.pivot, *ends)))


def _marginals(fit: RoughFit, scales: TaskScales) -> Array:
    """Return each task's evidence about its mean weights, if the fit's Psi is in these units."""
    term: Any = fit.setup.term
    units: Any = scales.prior.units(scales.relative, term.sums.counts > 0)
    evidence, effects = term.sums.evidence[0], fit.run.best.marginals.effects
    matrix = (evidence if effects is None else evidence.given(effects.coefficients)).matrix
    root = units.stretch[:, :, None] * forms.factor(fit.run.state.roots[0], fit.setup.varying)
    along = matrix[:, :, :-1] @ root
    curvature = np.eye(root.shape[2]) + root.swapaxes(1, 2) @ along[:, :-1]
    return matrix - along @ np.linalg.solve(curvature, along.swapaxes(1, 2))
