"""What the tasks' scales are inferred from, in a model that may have effects."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from latentmtl._em.ascent import Ascent
from latentmtl._em.problem import EStep, Problem
from latentmtl._evidence.task_scales import ScalePrior, TaskScales
from latentmtl._evidence.weight_space import WeightEvidence
from latentmtl._typing import Array

_SETTLED, _MOST_ROUNDS = 0.02, 10
"""With effects, scales are found again until no variance changes by more than this share."""


def beside_effects(term: Any, last: EStep, are_scaled: bool) -> tuple[Any, Array]:
    """Return a Gaussian term's evidence at unit noise, and each task's number of rows.

    Any effects are held at their mean, and the rows count less the degrees of freedom that those
    have taken. If they ``are_scaled``, their sum is a further column, with a weight in each task:
    holding that at the task's present size would take an error in the size for noise.
    """
    evidence, counts, effects = term.sums.evidence[0], term.sums.counts, last.marginals.effects
    if effects is None:
        return evidence, counts
    shares = last.latent.weights if len(effects.uncertainties) > 1 else [1.0]
    taken = sum(
        2 * each.cost * own for each, own in zip(effects.uncertainties, shares, strict=True)
    )
    given, counts = evidence.given(effects.coefficients), np.maximum(counts - taken, 0.0)
    if not are_scaled:
        return given, counts
    # The last row of the matrix is quadratic in that weight, so three values of it tell all.
    above, middle = given.matrix[:, -1], evidence.matrix[:, -1]
    below = evidence.given([-each for each in effects.coefficients]).matrix[:, -1]
    column = np.insert(0.5 * (above - below), -1, 0.5 * (above + below)[:, -1] - middle[:, -1], 1)
    column[:, -1] *= 0.5
    matrix = np.insert(np.insert(evidence.matrix, -1, 0.0, 1), -1, 0.0, 2)
    matrix[:, -2], matrix[:, :, -2] = column, column
    return WeightEvidence(matrix), counts


def with_inferred_scales(
    problem: Problem, prior: ScalePrior, guess: Array, solve: Callable[[Problem], Ascent]
) -> Ascent:
    """Solve a problem whose population is fixed. Only effects need the ``guess`` of each s^2."""
    term: Any = problem.term

    def under(scales: TaskScales) -> Ascent:
        return solve(replace(problem, term=replace(term, scales=scales)))

    if not problem.layout.has_effects:
        return under(prior.scales(prior.curves(term.sums.evidence[0], term.sums.counts)))
    scales = TaskScales(prior, guess, *np.zeros((3, len(guess))))
    run = under(scales)
    for _ in range(_MOST_ROUNDS):
        before = scales.relative
        scales = prior.scales(prior.curves(*beside_effects(term, run.best, prior.scales_effects)))
        run = under(scales)
        if np.abs(np.log(scales.relative / before)).max() < _SETTLED:
            break
    return run
