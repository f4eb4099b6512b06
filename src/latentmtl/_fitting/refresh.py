"""Learning a model's shared parameters again, from what it keeps of its tasks."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, cast

import numpy as np

from latentmtl._em.ascent import Ascent
from latentmtl._fitting.building import build_model
from latentmtl._fitting.fit import FinishedRun, find_best_run
from latentmtl._fitting.limits import with_limits
from latentmtl._fitting.series import fit_series
from latentmtl._fitting.settled import Settled
from latentmtl._fitting.stored_rows import StoredSource
from latentmtl._fitting.unseen_tasks import with_unseen_tasks
from latentmtl._model.history import History
from latentmtl._model.model import VariationalModel
from latentmtl._selection import cost
from latentmtl._selection.softmax import for_predictors
from latentmtl._selection.specification import Specification
from latentmtl._typing import Array

_CLEAR_GAIN = 1.0


def refreshed(
    model: VariationalModel,
    specification: Specification,
    scale: float,
    rng: np.random.Generator,
    report: Callable[[float], None],
) -> VariationalModel:
    """Make a fit's choices again, in units that suit all rows so far.

    ``scale`` multiplies the stored evidence. What only the rows could tell stays as the stream
    has learned it: the parameters of a likelihood that is not Gaussian, its dispersion and its
    diagnostics.
    """
    if model.series is not None:
        subset = model.select(np.arange(model.n_tasks))
        return fit_series(model.series.series.panel.rows, specification, subset, rng, report)
    old, history = model.population, cast(History, model.history)
    source, is_exact = StoredSource(model, scale), old.likelihood._has_exact_evidence
    likelihood: Any = old.likelihood if is_exact else Settled(old.likelihood)
    specification = replace(
        specification,
        likelihood=likelihood,
        fit_intercept=old.scaling.intercept,
        fit_mean=old.fit_mean,
    )
    specification = for_predictors(specification, source, are_pairs=old.covariance_type != "full")
    plan, subset = cost.plan(source, specification), model.select(np.arange(model.n_tasks))
    found = find_best_run(source, specification, plan, subset, rng, report)
    prior = specification.prior
    size = found.run.state.loadings.shape[1] - found.run.problem.known.shape[1]
    if prior.memberships and repr(prior) == repr(old.prior) and size == model.mixing.shape[1]:
        # Clusters keep their labels, unless the new ones are clearly better.
        found.run.release()
        resumed = replace(specification, earlier=model)
        kept = find_best_run(source, resumed, plan, subset, rng, report)
        found = kept if kept.run.objective > found.run.objective - _CLEAR_GAIN else found
    run = found.run
    if not is_exact and len(run.best.latent.weights) > 1:
        run = _by_branch(found, source, model.states.responsibilities, report)
    new = build_model(run, found.setup, is_stream=True)
    n_rows = float(source.counts.sum())
    as_before = ("dispersion", "new_task_correction", "rate_ceiling", "tail_bend")
    new = replace(
        new,
        population=replace(new.population, **{name: getattr(old, name) for name in as_before}),
        record=replace(
            new.record,
            diagnostics=np.append(model.record.diagnostics[:-1], n_rows),
            warnings=found.warnings,
            candidates=found.candidates,
            error_limit=model.record.error_limit,
            set_aside=model.record.set_aside,
        ),
        history=replace(history, n_fitted=n_rows, parameter_sums=np.zeros(0)),
    )
    if model.column_range is not None:
        new = with_limits(new, source, model.column_range)
    new = with_unseen_tasks(new, source.profile, specification)
    return new.with_intercept_absorbed() if specification.has_mean_intercept else new


def _by_branch(
    found: FinishedRun, source: StoredSource, before: Array, report: Callable[[float], None]
) -> Ascent:
    """Go on with evidence for each branch, taken from the old branches that held its tasks.

    A quadratic holds only near the posterior that it was made for. With one for all branches, a
    task would never leave the cluster that its first rows suggested.
    """
    setup, last = found.setup, found.run.best
    overlap = last.latent.weights @ before.T + 1e-9 * before.sum(1)
    evidence = []
    for shares in overlap / overlap.sum(1, keepdims=True):
        evidence += setup.with_rows(source.about(shares)).term.evidence(np.zeros(0))
    term: Any = setup.term
    term = replace(term, sums=replace(term.sums, evidence=tuple(evidence)))
    run = Ascent(replace(found.run.problem, term=term), last.state, report)
    tolerance = setup.specification.tol * max(1.0, len(source.counts) / 1000)
    return run.advance(tolerance, setup.specification.max_iter)
