"""Output weights with no prior: least squares for each task, as in Caruana's network."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from latentmtl._bottleneck.objective import OutputPosterior
from latentmtl._em.problem import Problem
from latentmtl._model.adding import kept_of
from latentmtl._model.layer import Layer
from latentmtl._model.model import VariationalModel
from latentmtl._model.population import Population
from latentmtl._model.record import FitRecord
from latentmtl._model.task_store import TaskStore
from latentmtl._numerics.linalg import apply, dot, solve
from latentmtl._rows.scaling import Scaling
from latentmtl._solvers.marginals import State
from latentmtl._tables.query import TaskSubset
from latentmtl._tables.weight_table import WeightTable
from latentmtl._typing import Array
from latentmtl.likelihoods import GaussianLikelihood
from latentmtl.likelihoods._evidence_rule import evidence_rule
from latentmtl.likelihoods._standardised import StandardisedLikelihood
from latentmtl.priors import NormalPrior
from latentmtl.priors._base import Tasks

_RIDGE = 1e-6
"""In rows. It makes a task with fewer rows than weights take the fit nearest the pooled one."""
_NOISE_FLOOR = 1e-9


@dataclass(frozen=True)
class LeastSquares:
    """Each task's own fit."""

    pooled: Array  # (1 + H,)
    coef: Array  # (K, 1 + H)
    noise: float  # the mean squared error


@dataclass(frozen=True)
class ClassicalOutputs:
    """Output weights that maximise the likelihood, with one noise variance."""

    scaling: Scaling

    def likelihood(self, top: LeastSquares | None) -> StandardisedLikelihood:
        return StandardisedLikelihood(GaussianLikelihood(), self.scaling.y_scale)

    def fit(
        self, table: WeightTable, near: LeastSquares | None, tolerance: float
    ) -> tuple[LeastSquares, float]:
        sums: Any = table.evidence_for_each(self.likelihood(near).expectation, [None])[0]
        matrix, count = sums.evidence.matrix, table.counts.sum()
        gram, moment = matrix[:, :-1, :-1], -matrix[:, :-1, -1]
        ridge = _RIDGE * np.eye(gram.shape[1])
        pooled = solve(gram.sum(0) + ridge, moment.sum(0))
        left = moment - gram @ pooled
        deviation = np.linalg.solve(gram + ridge, left[..., None])[..., 0]
        coef = pooled + deviation
        errors = matrix[:, -1, -1] + dot(apply(gram, coef) - 2 * moment, coef)
        error = float(errors.sum() + _RIDGE * np.vdot(deviation, deviation))
        noise = max(error, 0.0) / count + _NOISE_FLOOR
        value = -0.5 * count * (np.log(2 * np.pi * noise) + 1)
        return LeastSquares(pooled, coef, noise), float(value)

    def posteriors(self, top: LeastSquares) -> list[OutputPosterior]:
        n_tasks, size = top.coef.shape
        return [
            OutputPosterior(
                np.full(n_tasks, 1 / top.noise), top.coef, np.zeros((n_tasks, size, size))
            )
        ]

    def model(
        self,
        table: WeightTable,
        top: LeastSquares,
        subset: TaskSubset,
        record: FitRecord,
        layer: Layer,
    ) -> VariationalModel:
        """Express the fit as one under a flat prior, so that the engine can predict and adapt."""
        size, count = len(top.pooled), table.counts.sum()
        freedom = max(count - np.minimum(table.counts, size).sum(), 1.0)
        noise = top.noise * count / freedom
        population = Population(
            prior=NormalPrior(),
            likelihood=GaussianLikelihood("shared"),
            scaling=self.scaling,
            may_vary=np.ones(size, bool),
            varying=np.ones(size, bool),
            loadings=top.pooled[:, None],
            roots=np.full((1, size), np.sqrt(noise / _RIDGE)),
            prior_state=np.zeros(0),
            uncertainty=None,
            regularization=0.0,
            fit_mean=True,
            covariance_type="flat",
            is_wide=False,
            in_row_space=False,
        )
        tasks = Tasks.of(subset.task_features, subset.position, 0.0)
        term = evidence_rule(population.likelihood)._term(table)
        problem = Problem(term, population.prior, tasks, population.varying)
        state = State(population.loadings, population.roots, np.zeros(0), np.log([noise]))
        last, centres = problem.e_step(state), np.zeros((len(tasks), 0))
        states, _ = kept_of(population, problem, last, centres, len(tasks), None)
        return VariationalModel(population, TaskStore.of(states), record, layer=layer)
