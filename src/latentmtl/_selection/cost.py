"""What a fit would cost, and so which way to run it."""

from dataclasses import dataclass

import numpy as np

from latentmtl._evidence.centring import Centring
from latentmtl._evidence.interface import Table
from latentmtl._rows.rows import Rows
from latentmtl._rows.scaling import Scaling
from latentmtl._selection.specification import Specification
from latentmtl._tables.short_table import ShortTable
from latentmtl._tables.source import Source
from latentmtl._typing import Array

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
_FEWEST_ENTRIES = 20_000
"""With fewer in all tasks' matrices over the weights, a pass over short tasks can save nothing."""
_FEWEST_SUMMED_ONCE = 30
"""Gaussian rows are summed only once, and with fewer weights the sums are as quick as any rows."""


@dataclass(frozen=True)
class Plan:
    """How variational inference would run, and its rough cost."""

    covariance_type: str
    is_wide: bool
    in_row_space: bool
    work: float
    memory: float
    budget: float = AFFORDABLE_WORK
    has_short_tasks: bool = False  # whether narrow data iterates with matrices over the rows

    @property
    def is_affordable(self) -> bool:
        """Whether ``inference="auto"`` should take it."""
        return self.memory <= MEMORY_LIMIT and (self.work <= self.budget or not self.is_wide)

    def table(
        self,
        source: Source,
        scaling: Scaling,
        centring: Centring | None = None,
        centres: Array | None = None,
    ) -> Table:
        """Do as ``Source.table`` does, in the space of this plan."""
        if not self.has_short_tasks or source.rows is None or source.layout.has_effects:
            return source.table(scaling, self.in_row_space, centring, centres)
        offsets = None if centring is None or centres is None else centring.offsets(centres)
        return ShortTable(source.rows, scaling, offsets)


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
    has_short_tasks = (
        source.rows is not None
        and form != "full"
        and not (specification.is_restricted or source.layout.has_effects)
        and n_weights <= WIDE_FROM
        and _are_short(source.rows, n_weights - 1, is_exact)
    )
    # Many narrow tasks take memory in proportion to their rows, which the user already holds.
    is_wide = is_wide or n_weights > 8 * WIDE_FROM
    return Plan(form, is_wide, False, work, memory, has_short_tasks=has_short_tasks)


def _are_short(rows: Rows, n_weights: float, is_exact: bool) -> bool:
    """Say whether an iteration is quicker with matrices over the tasks' rows.

    Timed, it is so up to as many rows as weights, or half as many where the evidence is exact. A
    task of n rows costs ``n^2 (n + weights)``, so a few long ones outweigh many that are short.
    """
    if rows.n_tasks * n_weights**2 < _FEWEST_ENTRIES:
        return False
    if is_exact and n_weights < _FEWEST_SUMMED_ONCE:
        return False
    sizes, even = np.bincount(rows.observations()[1]).astype(float), n_weights / (1 + is_exact)
    return bool(sizes**2 @ (sizes + n_weights) < rows.n_tasks * even**2 * (even + n_weights))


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
