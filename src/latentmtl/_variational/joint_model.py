"""A fitted variational model whose effects have coefficients."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from latentmtl._evidence.blocks import Block, BlockEstimate
from latentmtl._evidence.rows import Rows
from latentmtl._evidence.scaling import reciprocal
from latentmtl._evidence.tempering import TemperedTable
from latentmtl._joint.fitted import FittedEffects
from latentmtl._joint.layout import Placement
from latentmtl._joint.table import JointTable
from latentmtl._model.description import Description
from latentmtl._model.query import Query, TaskSubset
from latentmtl._numerics.linalg import apply, square_root
from latentmtl._typing import Array
from latentmtl._variational.ascent import Ascent
from latentmtl._variational.em import EStep, State
from latentmtl._variational.joint_em import FrozenJointProblem
from latentmtl._variational.model import VariationalModel
from latentmtl._variational.task_states import TaskStates
from latentmtl.likelihoods._term import SufficientStatistics

_FROZEN_TOLERANCE, _FROZEN_ITERATIONS = 1e-10, 300


@dataclass(frozen=True)
class JointModel(VariationalModel):
    """Its task states hold for the mean coefficients. Their uncertainty is added to the results."""

    effects: FittedEffects = field(kw_only=True)
    estimates: tuple[BlockEstimate, ...] = field(kw_only=True)

    @classmethod
    def of(
        cls, given: VariationalModel, problem: Any, last: EStep, free: Array, precision: Array
    ) -> Self:
        """Complete a model whose states come from the E-step at the mean coefficients."""
        population, states = given.population, given.states
        marginals: Any = last.marginals
        evidence: Any = states.statistics.evidence
        shares, factor = problem.averaged(last, len(evidence))
        effects = FittedEffects(
            evidence=evidence,
            parameters=last.state.effects,
            means=last.state.effect_means,
            budget=problem.budget,
            shares=shares,
            factor=factor,
            known=marginals.known,
            free=free,
            loadings_precision=precision,
        )
        effects.reuse(marginals.system)
        coefficients = effects.layout.by_block(effects.means)
        statistics = replace(
            states.statistics, evidence=tuple(e.given(coefficients) for e in evidence)
        )
        with_loadings = bool(population.regularization)
        model = cls(
            population,
            replace(states, statistics=statistics),
            given.record,
            column_range=given.column_range,
            effects=effects,
            estimates=effects.estimates(population.scaling.y_scale, with_loadings),
        )
        added = population.scaling.variances(model._added_covariance())
        coef_std = np.sqrt(np.maximum(states.coef_std**2 + added, 0.0))
        return replace(model, states=replace(model.states, coef_std=coef_std))

    def _added_covariance(self) -> Array:
        """Return what the effects add to the covariance of each task's standardised weights."""
        added = self.effects.weights_covariance(bool(self.population.regularization))
        if self.population.centring is None:
            return added
        matrix = self.population.centring.uncentring(self.states.centres)
        return matrix @ added @ matrix.swapaxes(1, 2)

    def describe(self) -> Description:
        return replace(super().describe(), blocks=self.estimates)

    def known_covariance(self) -> Array | None:
        given, error, free = (
            super().known_covariance(),
            self.effects.loadings_error,
            self.effects.free,
        )
        if given is None or self.record.details.joint_covariance is not None:
            return given
        added = np.zeros((free.size, free.size))
        added[np.ix_(free.ravel(), free.ravel())] = error.covariance - error.given_covariance
        return given + added.reshape(given.shape)

    def _new_task_variance(self) -> Array:
        given = super()._new_task_variance()
        if not self.population.regularization:
            return given
        added = self.effects.new_task_covariance(np.eye(1, self.effects.known.shape[1]))
        return given + self.population.scaling.variances(added)[0]

    def covariance(self, index: int) -> Array:
        added = self.population.scaling.covariance(self._added_covariance()[index])
        return super().covariance(index) + added

    def sample(self, index: Array, n_samples: int, rng: np.random.Generator) -> Array:
        """Draw weights. What the effects add is drawn for each task on its own."""
        distinct, place = np.unique(index, return_inverse=True)
        root = square_root(self._added_covariance()[distinct])
        added = apply(root, rng.standard_normal((n_samples, *root.shape[:2])))[:, place]
        return super().sample(index, n_samples, rng) + self.population.scaling.directions(added)

    def block_parts(self, query: Query) -> list[Array]:
        parts = self.effects.parts(query.blocks, query.subset.index[query.task])
        return [self.population.scaling.y_scale * part for part in parts]

    def shared_part(self, first: int, blocks: Sequence[Block]) -> tuple[Array, Array]:
        """Return the mean and variance of what some consecutive blocks add in every task."""
        task, effects = np.full(len(blocks[0].design), self.n_tasks), self.effects
        every = [
            Block(np.zeros((len(task), each.width)), time=None if each.time is None else 0.0 * task)
            for each in effects.layout.levels
        ]
        for place, block in enumerate(blocks, first):
            every[place] = every[place] if block.per_task else block
        design, known = (np.zeros((len(task), size)) for size in effects.free.shape)
        variance = effects.variances(design, tuple(every), task, known, with_loadings=False)[0]
        unit = self.population.scaling.y_scale
        return unit * np.sum(effects.parts(tuple(every), task), axis=0), unit**2 * variance

    def _of_effects(self, query: Query, known: Array) -> Any:
        population, task = self.population, query.subset.index[query.task]
        design = population.scaling.design(query.X)
        if (centring := population.centring) is not None:
            centres = self._centres(query.subset)[query.task]
            is_unknown = (self._has_no_rows(query.subset) & (query.subset.centres is None))[
                query.task
            ]
            design[:, centring.columns] -= centres + is_unknown[:, None] * (
                design @ centring.reliability.T
            )
        variances = self.effects.variances(
            design, query.blocks, task, known[query.task], bool(population.regularization)
        )
        return sum(self.effects.parts(query.blocks, task)), *variances

    def _joined(
        self, rows: Rows, subset: TaskSubset, dispersion: float, keeps_earlier: bool = True
    ) -> tuple[FrozenJointProblem, EStep, Array]:
        """Add rows, numbered by the subset, to the stored sums, and find every posterior again."""
        population, effects = self.population, self.effects
        centres, (_, tasks, statistics) = self._centres(subset), self._stored(subset)
        task, earlier = rows.observations()[1], effects.layout if keeps_earlier else None
        placement = Placement.of(rows.blocks, task, rows.n_tasks, earlier)
        evidence = [each.moved_to(placement) for each in effects.evidence]
        offsets = None
        if (centring := population.centring) is not None:
            share = rows.counts() * reciprocal(rows.counts() + statistics.counts)
            shift = share[:, None] * (centring.centres(rows, population.scaling) - centres)
            evidence, centres = (
                [each.centred(centring, shift) for each in evidence],
                centres + shift,
            )
            offsets = centring.offsets(centres)
        table: Any = JointTable(rows, population.scaling, placement, offsets)
        table = table if dispersion == 1 else TemperedTable(table, dispersion)
        stored: Any = tuple(evidence)
        term = population.likelihood._frozen_term(
            table, SufficientStatistics(stored, statistics.counts, statistics.parameters)
        )
        problem = FrozenJointProblem(
            term,
            population.prior,
            tasks,
            population.varying,
            between=population.between_regressors(centres),
            layout=placement.layout,
            budget=effects.budget,
        )
        start = State(
            population.loadings,
            population.roots,
            population.prior_state,
            term.start(),
            effects.parameters,
        )
        run = Ascent(problem, start, lambda objective: None)
        if term.has_task_state or not problem.is_normal(start):
            run.advance(_FROZEN_TOLERANCE, _FROZEN_ITERATIONS)
        return problem, run.best, centres

    def _beside_fitted(self, rows: Rows, subset: TaskSubset, dispersion: float) -> tuple[Any, ...]:
        everything = self._with_all_known(subset)
        return self._joined(
            rows.renumbered(subset.index, len(everything.index)), everything, dispersion
        )

    def adapt(self, rows: Rows, subset: TaskSubset) -> Self:
        """Return a model that has also seen these rows. Through the effects, all tasks may move."""
        problem, last, centres = self._beside_fitted(rows, subset, self.population.dispersion)
        states = TaskStates.of(
            self.population, problem, last.given_effects(), centres, self.record.n_tasks
        )
        seen, effects = self.column_range, self.effects
        given = replace(self, states=states, column_range=seen and seen.including(rows.X))
        return self.of(given, problem, last, effects.free, effects.loadings_precision)

    def _in_user_units(self, bound: float, rows: Rows) -> float:
        return float(bound - rows.counts().sum() * np.log(self.population.scaling.y_scale))

    def log_evidence(self, rows: Rows, subset: TaskSubset) -> float:
        """Return the bound for these rows alone, with their tasks and their levels all new."""
        last = self._joined(rows, self.as_new_tasks(subset), 1.0, keeps_earlier=False)[1]
        return self._in_user_units(last.bound, rows)

    def conditional_log_evidence(self, rows: Rows, subset: TaskSubset) -> float:
        """Return the bound for new tasks given the fitted ones, which share effects with them."""
        both, fitted = (
            self._beside_fitted(each, subset, 1.0)[1].bound
            for each in (rows, rows.take(np.arange(0)))
        )
        return self._in_user_units(both - fitted, rows)
