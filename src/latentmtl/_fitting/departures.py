"""How far each fitted task lies from what would be predicted for it if it had no rows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from latentmtl._model.filtered import without_dynamics
from latentmtl._model.model import VariationalModel
from latentmtl._model.posteriors import TaskPosteriors
from latentmtl._model.prediction import predictor_of
from latentmtl._numerics.linalg import outer
from latentmtl._numerics.products import summed_products
from latentmtl._rows.profile import ColumnProfile
from latentmtl._rows.rows import Rows
from latentmtl._rows.scaling import reciprocal
from latentmtl._series.panel import time_and_inputs
from latentmtl._tables.query import Query, TaskSubset
from latentmtl._typing import Array


@dataclass(frozen=True)
class Departures:
    """Means over each task's rows of the gap r between its linear predictors and an unseen task's.

    The J regressors z are the standardised design and, for series, the time.
    """

    gram: Array  # (K, J, J) of z z'
    cross: Array  # (K, J, P) of z r'
    square: Array  # (K,) of r'r
    posterior_variance: Array  # (K,) of the task's own predictors, summed over the P of them
    prior_variance: Array  # (K,) the same for an unseen task

    def left_by(self, shifts: Array) -> Array:
        """Return the mean square that is left by a regression for each task: (..., K, J, P)."""
        return self.square + (shifts * (self.gram @ shifts - 2 * self.cross)).sum((-2, -1))


def of_weights(model: VariationalModel, profile: ColumnProfile, tasks: Array) -> Departures:
    """Find them from the tasks' evidence, so that no row is needed."""
    scaling, copies = model.population.scaling, model.population.predictors.copies
    fitted = model.posteriors(model.select(tasks))
    unseen = model.posteriors(_as_unseen(model, tasks))

    # Under most likelihoods the evidence weighs rows by their curvature, which moves their mean.
    branches: Any = fitted.statistics.evidence
    shares = fitted.latent.weights if len(branches) > 1 else np.ones((1, len(tasks)))
    matrix = np.einsum("gk,gkij->kij", shares, [each.matrix[:, :-1, :-1] for each in branches])
    weighted = np.sum([matrix[:, c::copies, c::copies] for c in range(copies)], axis=0)
    weighted *= reciprocal(weighted[:, :1, :1])
    means = profile.mean + profile.spread * profile.task_means[tasks]
    means = (means - scaling.origin[::copies]) * scaling.factor[::copies]
    means = np.column_stack([np.ones(len(tasks)), means])
    gram = weighted - outer(weighted[:, 0], weighted[:, 0]) + outer(means, means)

    # What all classes have in common changes no probability.
    contrasts = np.eye(copies) - (copies > 1) / copies

    def moments(posteriors: TaskPosteriors) -> tuple[Array, Array]:
        """Return the mean weights, (K, J, P), and the variance that they give the predictors."""
        shape = (*gram.shape[:2], copies)
        mean, square = np.zeros(shape), np.zeros(len(gram))
        for branch in posteriors.by_marginal():
            share, own = branch.regressors.responsibility, branch.mean.reshape(shape) @ contrasts
            covariance = branch.covariance.reshape(*shape, *shape[1:])
            spread = (np.einsum("kiajb,ab->kij", covariance, contrasts) * gram).sum((1, 2))
            mean = mean + share[:, None, None] * own
            square = square + share * (spread + (own * (gram @ own)).sum((1, 2)))
        return mean, np.maximum(square - (mean * (gram @ mean)).sum((1, 2)), 0.0)

    (own, posterior_variance), (usual, prior_variance) = moments(fitted), moments(unseen)
    cross = gram @ (own - usual)
    square = ((own - usual) * cross).sum((1, 2))
    return Departures(gram, cross, square, posterior_variance, prior_variance)


def of_series(
    model: VariationalModel, rows: Rows, tasks: Array, middle_time: float, time_unit: float
) -> Departures:
    """Find them from these tasks' rows, since a series has its own process beside its weights."""
    unit, task = model.population.scaling.y_scale, rows.observations()[1]

    def moments(subset: TaskSubset) -> tuple[Array, Array]:
        query = Query.of(rows, subset)
        posteriors, filtered = model.posteriors(subset), model.filtered(query)
        found = predictor_of(posteriors, model.effects, without_dynamics(query), False, filtered)
        mean = found.average(found.mean)
        return mean / unit, found.average(found.variance + (found.mean - mean) ** 2) / unit**2

    own, posterior_variance = moments(model.select(tasks))
    usual, prior_variance = moments(_as_unseen(model, tasks))
    time = (time_and_inputs(rows.blocks)[0] - middle_time) / time_unit
    columns = np.column_stack([model.population.scaling.design(rows.X), time, own - usual])
    share = (1.0 if rows.sample_weight is None else rows.sample_weight) / rows.counts()[task]
    means = summed_products(columns * share[:, None], columns, task, len(tasks))
    return Departures(
        gram=means[:, :-1, :-1],
        cross=means[:, :-1, -1:],
        square=means[:, -1, -1],
        posterior_variance=np.bincount(task, share * posterior_variance),
        prior_variance=np.bincount(task, share * prior_variance),
    )


def _as_unseen(model: VariationalModel, tasks: Array) -> TaskSubset:
    """Return new tasks that have the task features of these."""
    return replace(model.select(tasks), index=model.n_tasks + np.arange(len(tasks)))
