"""What a fit would cost, and so which way to run it."""

from dataclasses import dataclass

import numpy as np

from latentmtl._rows.rows import Rows
from latentmtl._selection.specification import Specification
from latentmtl._tables.source import Source

WIDE_FROM = 128
"""Data is wide if it has more varying features than this and than a task's mean count of rows."""
MEMORY_LIMIT = 16 * 2**30
"""Bytes of working arrays above which variational inference is refused."""
AFFORDABLE_WORK = 2e9
"""Multiplications for each iteration above which wide data gets point estimation by default."""
TEXT_FROM = 1000
"""Features above which wide labels get point estimation by default, however few the rows.

Their evidence has to be rebuilt at every iteration. Labels of the same rows get it with fewer
features too, since it ranks them better: see docs/benchmarks/text.md.
"""
_MOST_ENTRIES = 2**24
"""Of all tasks' matrices over many shared weights. A fit holds some ten such arrays of 128 MiB."""
_ROW_SPACE_OVERHEAD, _FEWEST_WEIGHTS_BY_ROWS = 3e6, 32
"""With less work or fewer weights, the quicker convergence in the weights' space decides."""


@dataclass(frozen=True)
class Plan:
    """How variational inference would run, and its rough cost."""

    covariance_type: str
    is_wide: bool
    in_row_space: bool
    work: float
    memory: float
    budget: float = AFFORDABLE_WORK
    tries_by_rows: bool = False  # whether the runs before the last are cheaper in the rows' space

    @property
    def is_affordable(self) -> bool:
        """Whether ``inference="auto"`` should take it."""
        return self.memory <= MEMORY_LIMIT and (self.work <= self.budget or not self.is_wide)


def suits_weight_space(n_tasks: int, n_weights: int) -> bool:
    """Say whether a matrix over the weights for each task is affordable, if few of them vary."""
    return n_weights < WIDE_FROM or n_tasks * n_weights**2 <= _MOST_ENTRIES


def plan(source: Source, specification: Specification) -> Plan:
    """Resolve the form of Psi and choose the cheaper space."""
    n_tasks, n_weights = len(source.counts), len(specification.may_vary) + 2.0
    is_wide = bool(specification.may_vary.sum() > max(WIDE_FROM, source.counts.mean()))
    form = specification.covariance_type
    if form == "auto":
        form = "spherical" if is_wide else "diag"
    size = specification.n_components or 1
    prior = specification.prior
    is_exact = specification.likelihood._has_exact_evidence
    n_marginals = prior.n_covariances(size) if is_exact else prior.n_branches(size)
    copies = 8.0 * n_marginals * (8 if is_exact else 16)

    unknowns = n_weights * (size + 1)
    work = n_marginals * n_tasks * n_weights**3 + unknowns**3 / 3
    memory = copies * n_tasks * n_weights**2 + 32 * unknowns**2
    if source.predictors.has_situations:  # They have only the weights' space.
        return Plan(
            "diag" if specification.covariance_type == "auto" else form, False, False, work, memory
        )
    # Standard errors, REML and effects need the weights' space. Shared weights do not forbid it.
    needs_weights = specification.is_restricted or source.layout.has_effects
    if not specification.regularization:
        needs_weights |= suits_weight_space(
            n_tasks, len(specification.may_vary) + specification.n_intercepts
        )
    if needs_weights and specification.may_vary.sum() <= WIDE_FROM < n_weights:
        return Plan(form, False, False, work, memory)
    if source.rows is not None and form != "full" and n_weights > WIDE_FROM:
        sizes = np.bincount(source.rows.observations()[1]).astype(float)
        row_work = n_marginals * (sizes**3).sum() + 10 * n_tasks * unknowns
        if row_work < work:
            row_memory = copies / 2 * (sizes**2).sum() + 48 * n_tasks * n_weights + 400 * unknowns
            share_rows = source.rows.task is None and n_tasks > 1 and specification.regularization
            is_text = not is_exact and (share_rows or specification.may_vary.sum() > TEXT_FROM)
            budget = 0.0 if is_text else AFFORDABLE_WORK
            return Plan(form, is_wide, True, row_work, row_memory, budget)
    tries_by_rows = (
        source.rows is not None
        and form != "full"
        and not (specification.is_restricted or source.layout.has_effects)
        and n_weights <= WIDE_FROM
        and _is_quicker_by_rows(source.rows, n_weights)
    )
    # Many narrow tasks take memory in proportion to their rows, which the user already holds.
    is_wide = is_wide or n_weights > 8 * WIDE_FROM
    return Plan(form, is_wide, False, work, memory, tries_by_rows=tries_by_rows)


def _is_quicker_by_rows(rows: Rows, n_weights: float) -> bool:
    """Compare the time of an iteration in the two spaces, in units of a nanosecond or so."""
    by_weights = 0.6 * rows.n_tasks * n_weights**3
    if by_weights < _ROW_SPACE_OVERHEAD or n_weights < _FEWEST_WEIGHTS_BY_ROWS:
        return False
    sizes = np.bincount(rows.observations()[1]).astype(float)
    # Each row's kernel with the others, its share of an inverse, and the loadings' gradient steps.
    for_each_row = 0.5 * sizes * n_weights + sizes**2 + 20 * n_weights + 600
    return bool(_ROW_SPACE_OVERHEAD + sizes @ for_each_row < by_weights)


def check_memory(chosen: Plan, source: Source, specification: Specification) -> None:
    """Refuse variational inference whose arrays cannot fit, before any is allocated."""
    if chosen.memory <= MEMORY_LIMIT:
        return
    n_tasks, n_weights = len(source.counts), len(specification.may_vary)
    need = f"about {chosen.memory / 2**30:,.0f} GiB of memory; "
    need += f"the limit is {MEMORY_LIMIT / 2**30:.0f} GiB"
    if source.predictors.has_situations:
        raise ValueError(
            f"Wide data cannot be fitted with choices or several classes: {n_weights:,} weights in "
            f"each of {n_tasks:,} tasks need {need}. Use fewer features or, for classes, wrap the "
            "model in OneVsRestClassifier."
        )
    fix = "covariance_type='spherical' or " if chosen.covariance_type == "full" else ""
    raise ValueError(
        f"Variational inference with covariance_type={chosen.covariance_type!r} on {n_tasks:,} "
        f"tasks and {n_weights:,} features needs {need}. Use {fix}inference='point', or fewer "
        "features or components."
    )
