"""Leaving a variance of zero where the likelihood does not have its maximum.

EM multiplies each standard deviation by a factor, so zero is a fixed point whatever the gradient
is, and near zero the gains are too small to keep a run going. The factor still shows the gradient:
for L levels and a factor of r, about ``L (r - 1)² / 4`` is left to gain. A regulariser keeps
variances off zero, so only plain and restricted maximum likelihood need this.
"""

import numpy as np

from latentmtl._em.ascent import Ascent
from latentmtl._solvers.marginals import State
from latentmtl._typing import Array

_RESTART = 0.1
"""The standard deviation, in standardised units, from which such a variance starts again."""


def off_boundary(run: Ascent, tolerance: float) -> State | None:
    """Return a new start, if a run has ended while a variance near zero was still growing."""
    state, (before, after) = run.state, run.last_step

    def raised(deviations: Array, old: Array, new: Array, n_levels: int) -> Array:
        grows = new >= old * (1 + np.sqrt(4 * tolerance / n_levels))
        return np.where(grows & (deviations < _RESTART / 2), _RESTART, deviations)

    layout, n_tasks = run.problem.layout, len(run.problem.tasks)
    sizes, *step = (_deviations(each.roots) for each in (state, before, after))
    lifted = raised(sizes, step[0], step[1], n_tasks)
    roots, has_moved = lifted, (lifted != sizes).any()
    if state.roots.ndim == 3:
        left, _, right = np.linalg.svd(state.roots)
        roots = left * lifted[:, None] @ right

    effects = state.effects.copy()
    blocks = (layout.with_parameters(each) for each in (effects, before.effects, after.effects))
    for (levels, own), (_, old), (_, new) in zip(*blocks, strict=True):
        sizes, *step = (np.exp(each[: levels.n_deviations]) for each in (own, old, new))
        lifted = raised(sizes, step[0], step[1], len(levels))
        own[: len(sizes)], has_moved = np.log(lifted), has_moved or (lifted != sizes).any()
    return state._replace(roots=roots, effects=effects) if has_moved else None


def _deviations(roots: Array) -> Array:
    """Return the standard deviations along the principal axes of each Psi."""
    return np.linalg.svd(roots, compute_uv=False) if roots.ndim == 3 else np.abs(roots)
