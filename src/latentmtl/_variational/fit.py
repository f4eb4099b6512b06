"""A variational fit from start to finish."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from latentmtl._model.query import TaskSubset
from latentmtl._model.source import Source
from latentmtl._model.specification import Specification
from latentmtl._variational.building import Correction, build_model
from latentmtl._variational.column_range import ColumnRange
from latentmtl._variational.cost import Plan
from latentmtl._variational.details import target_sums
from latentmtl._variational.model import VariationalModel
from latentmtl._variational.search import Search
from latentmtl._variational.setup import Setup
from latentmtl._variational.structure import StructureSearch

_MOST_CORRELATED = 4
"""The most varying weights for which "auto" tries a full Psi in a fit with no components."""
_MOST_CORRELATED_IN_CLUSTERS = 12

_SEED_DEPENDENT = (
    "The clusters depend on the random starts: only {agreeing} of {starts} found the best, so "
    "another random_state may end at another optimum. Ask for fewer clusters, or raise n_init."
)


def fit_variational(
    source: Source,
    specification: Specification,
    plan: Plan,
    subset: TaskSubset,
    rng: np.random.Generator,
    report: Callable[[float], None],
    correct: Correction | None = None,
) -> VariationalModel:
    """Choose the structure, search for the best run, and keep what prediction needs."""
    structure = StructureSearch(source, specification, plan, subset, rng, report).choose()

    def search_with(form: str) -> tuple[Setup, Search]:
        setup, start = structure.setup.with_form(form), structure.start
        if start is not None and form != structure.setup.plan.covariance_type:
            start = start._replace(roots=setup.problem.form.root(np.abs(start.roots[0]))[None])
        count = float(source.counts.sum())
        return setup, Search(setup.problem, specification, count, rng, report, start)

    setup, search = search_with(plan.covariance_type)
    best = search.choose()
    if _may_be_correlated(setup):
        full_setup, full_search = search_with("full")
        # Each correlation costs one: it is shrunk, and so worth less than a free parameter.
        cost = 1 + full_setup.problem.form.n_parameters - setup.problem.form.n_parameters
        if full_search.without_components.bound - cost > search.without_components.bound:
            full = full_search.choose()
            if full.score - cost > best.score:
                setup, search, best = full_setup, full_search, full
    units = source.counts.sum() * np.log(setup.table.scaling.y_scale)
    candidates = tuple(
        (h, float(bound - units), float(score - units)) for h, bound, score in best.tried
    )
    best = search.replicated(best)
    run = search.finish(best.run)
    model = build_model(run, setup, structure.found_dispersion, refines=True, correct=correct)
    details = replace(model.record.details, target_sums=target_sums(source.rows))
    model = replace(model, record=replace(model.record, candidates=candidates, details=details))
    if source.profile is not None and not specification.likelihood.is_classifier:
        column_range = ColumnRange.of(source.profile, model.describe(), model.population)
        model = replace(model, column_range=column_range)
    if best.depends_on_seed:
        message = _SEED_DEPENDENT.format(agreeing=best.n_agreeing, starts=len(best.labels))
        model = replace(
            model, record=replace(model.record, warnings=(*model.record.warnings, message))
        )
    return model


def _may_be_correlated(setup: Setup) -> bool:
    """Say whether "auto" should weigh a full Psi, because no factor can express a correlation.

    A diagonal Psi would take a correlation for clusters, or for a wide spread of the intercepts.
    """
    specification, count = setup.specification, setup.varying.sum()
    if specification.covariance_type != "auto" or setup.plan.covariance_type != "diag":
        return False
    if not specification.regularization or setup.plan.in_row_space or count < 2:
        return False
    if specification.prior.n_branches(2) > 1:
        return bool(count <= _MOST_CORRELATED_IN_CLUSTERS)
    return specification.n_components == 0 and bool(count <= _MOST_CORRELATED)
