"""Adding rows to a fitted model: their evidence joins what is stored, and the E-step runs again.

This is behind ``adapt``, ``partial_fit`` and ``log_evidence``, with or without effects.
"""

from dataclasses import dataclass, replace
from typing import Any, Self, cast

import numpy as np

from latentmtl._em.ascent import Ascent
from latentmtl._em.problem import EStep, Problem
from latentmtl._em.scales import with_inferred_scales
from latentmtl._evidence.interface import Table
from latentmtl._evidence.layout import NO_EFFECTS, Layout, union
from latentmtl._evidence.task_scales import TaskScales
from latentmtl._evidence.weight_space import WeightEvidence
from latentmtl._model.effects import FittedEffects
from latentmtl._model.population import Population
from latentmtl._model.posteriors import TaskPosteriors
from latentmtl._model.series import FittedSeries
from latentmtl._model.task_states import TaskStates
from latentmtl._model.task_store import TaskStore
from latentmtl._rows.scaling import reciprocal
from latentmtl._solvers.marginals import State
from latentmtl._solvers.sparse.means import Border
from latentmtl._tables.source import Source
from latentmtl._tables.views import SummedTable, tempered
from latentmtl._typing import Array
from latentmtl.likelihoods._deviations import for_tasks, with_tasks
from latentmtl.likelihoods._evidence_rule import evidence_rule
from latentmtl.likelihoods._term import SufficientStatistics

_TOLERANCE, _MOST_ITERATIONS = 1e-13, 300


def kept_of(
    population: Population,
    problem: Problem,
    last: EStep,
    centres: Array,
    n_fitted: int,
    border: Border | None,
) -> tuple[TaskStates, FittedEffects | None]:
    """Return what a model keeps of an E-step. A ``border`` is given if there are effects."""
    statistics = problem.term.sufficient_statistics(last.state.likelihood)
    if border is None:
        return TaskStates.of(population, problem, last, statistics, centres, n_fitted), None
    units = population.own_units(statistics, problem.term.noise(last.state.likelihood))
    effects = FittedEffects.of(population, problem, last, statistics.evidence, border, units)
    scaled = effects.evidence if units is None else map(units.with_scaled_effects, effects.evidence)
    given = tuple(each.given(effects.coefficients) for each in scaled)
    statistics = replace(statistics, evidence=given)
    states = TaskStates.of(population, problem, last, statistics, centres, n_fitted)
    added = population.scaling.variances(effects.weights_covariance(population, centres))
    return replace(states, coef_std=np.sqrt(np.maximum(states.coef_std**2 + added, 0.0))), effects


@dataclass(frozen=True)
class Addition:
    """Some tasks' posteriors once they have seen further rows, with the population held fixed."""

    before: TaskPosteriors
    effects: FittedEffects | None  # as they were before
    table: Table  # of the further rows
    centres: Array
    problem: Problem
    last: EStep

    @classmethod
    def of(
        cls,
        before: TaskPosteriors,
        effects: FittedEffects | None,
        source: Source,
        dispersion: float = 1.0,
        are_alone: bool = False,
    ) -> Self:
        """Add rows. ``are_alone`` says that their tasks and levels are new, and meet no others."""
        population = before.population
        if not are_alone and (population.prior.ordered or effects is not None):
            # The rows of one task then inform all others.
            index, before = before.subset.index, before.with_all_known()
            source = source.renumbered(index, len(before.is_new))
        statistics, centres, centring = before.statistics, before.centres, population.centring
        if effects is not None:
            source, evidence = _in_one_layout(effects, source, are_alone)
            statistics = replace(statistics, evidence=evidence)
        if centring is not None:  # The new rows move their tasks' centres.
            share = source.counts * reciprocal(source.counts + statistics.counts)
            shift = share[:, None] * (source.centres(centring, population.scaling) - centres)
            moved = tuple(centring.centred(each, shift) for each in statistics.evidence)
            statistics, centres = replace(statistics, evidence=moved), centres + shift
        table = source.table(population.scaling, population.in_row_space, centring, centres)
        return cls._solved(
            before, effects, tempered(table, dispersion), statistics, centres, source.layout
        )

    @classmethod
    def replacing(
        cls, before: TaskPosteriors, effects: FittedEffects | None, series: FittedSeries
    ) -> Self:
        """Take the E-step on series that have all the rows of these tasks, in their order."""
        population, n_tasks, source = before.population, len(before.is_new), series.source()
        centres, centring = before.centres, population.centring
        if centring is not None:
            has_rows = source.counts[:, None] > 0
            centres = np.where(has_rows, source.centres(centring, population.scaling), centres)
        table = cast(SummedTable, source.table(population.scaling, False, centring, centres))
        evidence, relative = cast(WeightEvidence, table.evidence), series.series.scales
        if population.scales is not None and relative is not None:
            table = replace(table, evidence=evidence.weighted(relative))
        nothing = evidence.weighted(np.zeros(n_tasks))
        earlier = replace(before.statistics, evidence=(nothing,), counts=np.zeros(n_tasks))
        return cls._solved(before, effects, table, earlier, centres, source.layout, relative)

    @classmethod
    def of_no_rows(cls, before: TaskPosteriors, effects: FittedEffects | None) -> Self:
        """Take the E-step on the stored evidence of all known tasks."""
        statistics, n_tasks = before.statistics, len(before.is_new)
        nothing, layout = statistics.evidence[0].take(np.full(n_tasks, -1)), NO_EFFECTS
        if effects is not None:
            statistics, layout = replace(statistics, evidence=effects.evidence), effects.layout
            nothing = effects.evidence[0].weighted(np.zeros(n_tasks))
        table = SummedTable(np.zeros(n_tasks), before.population.scaling, nothing)
        return cls._solved(before, effects, table, statistics, before.centres, layout)

    @classmethod
    def _solved(
        cls,
        before: TaskPosteriors,
        effects: FittedEffects | None,
        table: Table,
        earlier: SufficientStatistics,
        centres: Array,
        layout: Layout,
        relative: Array | None = None,
    ) -> Self:
        population = before.population
        likelihood = for_tasks(population.likelihood, before.subset.index)
        term = evidence_rule(likelihood)._frozen_term(table, earlier)
        between = population.between_regressors(centres)
        problem = Problem(term, population.prior, before.tasks, population.varying, between, layout)
        start = State(population.loadings, population.roots, population.prior_state, term.start())
        if effects is not None:
            problem = replace(problem, budget=effects.budget)
            start = start._replace(effects=effects.parameters)

        def solved(problem: Problem) -> Ascent:
            run = Ascent(problem, start, lambda objective: None)
            if term.has_task_state or (effects is not None and not problem.is_normal(start)):
                run.advance(_TOLERANCE, _MOST_ITERATIONS)
            return run

        if population.scales is None:
            run = solved(problem)
        elif population.scales.are_known:
            own: Any = term
            relative = before.noise[0] if relative is None else relative
            scales = TaskScales.known(population.scales, relative, own.sums.counts)
            run = solved(replace(problem, term=replace(own, scales=scales)))
        else:
            relative = before.noise[0] / earlier.typical_noise
            run = with_inferred_scales(problem, population.scales, relative, solved)
        return cls(before, effects, table, centres, run.problem, run.best)

    @property
    def bound(self) -> float:
        """The bound on all the tasks' rows, with the further ones in the user's units."""
        return float(self.last.bound - self.table.counts.sum() * np.log(self.table.scaling.y_scale))

    @property
    def population(self) -> Population:
        """The population, whose likelihood may have learned of these tasks."""
        before = self.before.population
        theirs = self.problem.term.likelihood_at(self.last.state.likelihood)
        likelihood = with_tasks(before.likelihood, self.before.subset.index, theirs)
        return before if likelihood is before.likelihood else replace(before, likelihood=likelihood)

    def kept(self) -> tuple[TaskStore, FittedEffects | None]:
        """Return the model's tasks and effects with the rows added."""
        before, border = self.before, None if self.effects is None else self.effects.border
        states, effects = kept_of(
            before.population, self.problem, self.last, self.centres, before.n_fitted, border
        )
        return before.store.overwritten(before.subset.index, states), effects


def _in_one_layout(
    effects: FittedEffects, source: Source, are_alone: bool
) -> tuple[Source, tuple[WeightEvidence, ...]]:
    """Return the rows and the stored evidence in a layout that holds both."""
    own, n_tasks = source.layout, len(source.counts)
    if are_alone:
        stored = effects.evidence[0]
        sums = {p: np.zeros((len(own.cells[p].task), *v.shape[1:])) for p, v in stored.sums.items()}
        nothing = WeightEvidence(
            np.zeros((n_tasks, *stored.matrix.shape[1:])), layout=own, sums=sums
        )
        return source, (nothing,) * len(effects.evidence)
    tasks = [np.arange(effects.layout.n_tasks), np.arange(n_tasks)]
    layout, (of_stored, of_rows) = union([effects.layout, own], tasks, n_tasks)
    evidence = tuple(each.moved_to(layout, of_stored) for each in effects.evidence)
    return source.moved_to(layout, of_rows), evidence
