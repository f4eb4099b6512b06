"""A variational fit from start to finish."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from latentmtl._em.ascent import Ascent
from latentmtl._em.scoring import can_score, scored
from latentmtl._fitting.building import build_model
from latentmtl._fitting.limits import with_limits
from latentmtl._fitting.unseen_tasks import with_unseen_tasks
from latentmtl._model.history import History
from latentmtl._model.model import VariationalModel
from latentmtl._model.record import target_sums
from latentmtl._selection.cost import Plan
from latentmtl._selection.resuming import SharedParameters
from latentmtl._selection.search import BestRun, Search, with_mean_only
from latentmtl._selection.setup import Setup
from latentmtl._selection.specification import Specification
from latentmtl._selection.structure import ChosenStructure, StructureSearch
from latentmtl._tables.query import TaskSubset
from latentmtl._tables.source import Source

_MOST_CORRELATED = 4
"""The most varying weights for which "auto" tries a full Psi in a fit with no components."""
_MOST_CORRELATED_IN_CLUSTERS = 12
_SETTLED = 1e-3
"""The gain for each task at which their own states have caught up with given parameters."""

_SEED_DEPENDENT = (
    "The clusters depend on the random starts: only {agreeing} of {starts} found the best, so "
    "another random_state may end at another optimum. Ask for fewer clusters, or raise n_init."
)


@dataclass(frozen=True)
class FinishedRun:
    """The winning run on all rows, and what the search found on the way."""

    run: Ascent
    setup: Setup
    found_dispersion: float
    warnings: tuple[str, ...] = ()
    candidates: tuple[tuple[int, float, float], ...] = ()  # as in FitRecord, on the trial rows


def fit_variational(
    source: Source,
    specification: Specification,
    plan: Plan,
    subset: TaskSubset,
    rng: np.random.Generator,
    report: Callable[[float], None],
    structure: ChosenStructure | None = None,
) -> VariationalModel:
    """Choose the structure, search for the best run, and keep what prediction needs."""
    found = find_best_run(source, specification, plan, subset, rng, report, structure)
    model = build_model(found.run, found.setup, found.found_dispersion, source)
    record = replace(
        model.record,
        warnings=model.record.warnings + found.warnings,
        candidates=found.candidates,
        details=replace(model.record.details, target_sums=target_sums(source.rows)),
    )
    history = None
    if not plan.in_row_space:
        history = History.of(source.profile, model.population, float(source.counts.sum()))
        history = replace(history, targets=found.setup.targets.rounded())
    model = with_limits(replace(model, record=record, history=history), source)
    model = with_unseen_tasks(model, source.profile, specification).as_saved()
    return model.with_intercept_absorbed() if specification.has_mean_intercept else model


def find_best_run(
    source: Source,
    specification: Specification,
    plan: Plan,
    subset: TaskSubset,
    rng: np.random.Generator,
    report: Callable[[float], None],
    structure: ChosenStructure | None = None,
) -> FinishedRun:
    """Make all choices on the trial rows, and finish the best run on all of them."""
    if structure is None:
        structure = StructureSearch(source, specification, plan, subset, rng, report).choose()
    trial, setup = structure.trial, structure.setup.with_form(plan.covariance_type)
    may_be_correlated, earlier = _may_be_correlated(setup), specification.earlier
    if earlier is not None:
        setup = trial.for_all(setup, subset) if trial.has_other_rows else setup
        if may_be_correlated and earlier.population.covariance_type == "full":
            setup = setup.with_form("full")
        run = _resumed(SharedParameters.of_model(earlier), setup, rng, report)
        return FinishedRun(run, setup, structure.found_dispersion)

    setup, search, best = _best_form(structure, plan.covariance_type, rng, report)
    units = setup.table.counts.sum() * np.log(setup.table.scaling.y_scale)
    candidates = tuple(
        (h, float(bound - units), float(score - units)) for h, bound, score in best.tried
    )
    best = search.replicated(best)
    run, warnings = best.run, _about_seeds(best)
    # Newton's steps on all tasks do as well from a rough start. EM's steps are cheaper on a sample.
    if not (trial.sample is not None and trial.held is None and can_score(run.problem, run.state)):
        run = search.finish(run)
    if trial.has_other_rows:
        shared, setup = trial.shared(setup, run.state), trial.for_all(setup, subset)
        run = _resumed(shared, setup, rng, report, starts_near=True)
    return FinishedRun(run, setup, structure.found_dispersion, warnings, candidates)


def _best_form(
    structure: ChosenStructure,
    covariance_type: str,
    rng: np.random.Generator,
    report: Callable[[float], None],
) -> tuple[Setup, Search, BestRun]:
    """Search for components under the planned form of Psi, and under a full one if that may pay."""

    def search_with(form: str) -> tuple[Setup, Search]:
        setup, start = structure.setup.with_form(form), structure.start
        if start is not None and form != structure.setup.plan.covariance_type:
            start = start._replace(roots=setup.problem.form.root(np.abs(start.roots[0]))[None])
        count = float(setup.table.counts.sum())
        return setup, Search(setup.problem, setup.specification, count, rng, report, start)

    setup, search = search_with(covariance_type)
    best = search.choose()
    if _may_be_correlated(setup):
        full_setup, full_search = search_with("full")
        # Each correlation costs one: it is shrunk, and so worth less than a free parameter.
        cost = 1 + full_setup.problem.form.n_parameters - setup.problem.form.n_parameters
        if full_search.without_components.bound - cost > search.without_components.bound:
            full = full_search.choose()
            if full.score - cost > best.score:
                return full_setup, full_search, full
    return setup, search, best


def _about_seeds(best: BestRun) -> tuple[str, ...]:
    if not best.depends_on_seed:
        return ()
    return (_SEED_DEPENDENT.format(agreeing=best.n_agreeing, starts=len(best.labels)),)


def _resumed(
    shared: SharedParameters,
    setup: Setup,
    rng: np.random.Generator,
    report: Callable[[float], None],
    starts_near: bool = False,
) -> Ascent:
    """Finish one run from another fit's parameters, or at least with as many components."""
    size, start = shared.n_components, shared.start(setup)
    specification = replace(setup.specification, n_components=size, n_init=1, adds_starts=False)
    search = Search(setup.problem, specification, float(setup.table.counts.sum()), rng, report)
    if start is not None:
        with suppress(FloatingPointError):  # Those parameters are absurd for these rows.
            if setup.term.has_task_state:  # A crude start for the tasks would spoil the rest.
                settling = Ascent(setup.problem.frozen(setup.term), start, report)
                start = settling.advance(_SETTLED * len(setup.problem.tasks), 10).state
            problem = setup.problem if size else with_mean_only(setup.problem)
            if not setup.plan.in_row_space and can_score(problem, start):
                limits = search.tolerance, specification.max_iter
                return search.finish(scored(problem, start, *limits, report))
            run = Ascent(problem, start, report, starts_near)
            return search.finish(run.advance(search.rough_tolerance, specification.max_iter))
    return search.run()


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
