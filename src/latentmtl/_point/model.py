"""The result of point estimation, and its extension to new rows and tasks."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from latentmtl._point.calibration import Calibration
from latentmtl._point.features import Features, LinearMap
from latentmtl._point.minimize import minimize
from latentmtl._point.objective import EarlierLoss, Parameters, PenalisedProblem, Penalties
from latentmtl._point.observations import Observations, gather
from latentmtl._point.solve import reassign
from latentmtl._rows.rows import Rows
from latentmtl._typing import Array, Matrix

_ADAPT_MAX_ITER, _ADAPT_TOL = 2000, 1e-11


@dataclass(frozen=True)
class PointModel:
    """Point estimates in the user's units, with the intercept first (0 when there is none).

    Attributes
    ----------
    coef : ndarray of shape (n_tasks, 1 + n_features)
        Each task's whole weights.
    mean : ndarray of shape (1 + n_features,)
    task_feature_coef : ndarray of shape (n_task_features, 1 + n_features)
    components : ndarray of shape (n_components, 1 + n_features)
    latent : ndarray of shape (n_tasks, n_components)
    latent_mean : ndarray of shape (n_components,)
        The latent weights of a task with no rows: zeros, or the clusters' shares of the tasks.
    task_variance : ndarray of shape (1 + n_features,)
        The prior variance of a task's own deviation that the penalties imply.
    noise_variance : float or None
        None unless the likelihood has a scale.
    task_penalty, latent_penalty, intercept_penalty, mean_penalty : float
        The values used. ``latent_penalty`` is 0 if there was no component to penalise.
    objectives : ndarray of shape (n_iterations,)
        The penalised log-likelihood; for a Gaussian target, of its standardised values.
    converged : bool
    varying : ndarray of shape (n_features,)
        False for the shared features.
    fit_intercept : bool
    center : ndarray of shape (n_features,)
        Where the intercept is taken when it is penalised.
    scale : float
        What the target was divided by.
    curvature : ndarray of shape (n_tasks, 1 + n_varying)
        The diagonal of the Hessian of each task's loss, for centred features. It stands in for the
        task's rows in `adapt`.
    sharing : str
        As in ``PointEstimation``, but never "auto".
    calibration : Calibration or None
        What was done to the minimum of the loss to give these weights, with intercepts taken at
        ``center``. None under "joint", whose weights are the minimum itself.
    """

    coef: Array
    mean: Array
    task_feature_coef: Array
    components: Array
    latent: Array
    latent_mean: Array
    task_variance: Array
    noise_variance: float | None
    task_penalty: float
    latent_penalty: float
    intercept_penalty: float
    mean_penalty: float
    objectives: Array
    converged: bool
    varying: Array
    fit_intercept: bool
    center: Array
    scale: float
    curvature: Array
    sharing: str
    calibration: Calibration | None

    def unseen(self, task_features: Array) -> Array:
        """Return the weights, of shape (n, 1 + n_features), of n tasks that have no rows."""
        return (
            self.mean + self.latent_mean @ self.components + task_features @ self.task_feature_coef
        )

    def adapt(
        self, rows: Rows, index: Array, task_features: Array, *, prior: Any, likelihood: Any
    ) -> "PointModel":
        """Return a copy that has taken in more rows, with all that tasks share left as it is.

        A new task gets the minimum of its penalised loss. For a known task, the loss of its earlier
        rows is approximated by a quadratic with a diagonal Hessian.

        Parameters
        ----------
        rows : Rows
        index : ndarray of shape (rows.n_tasks,)
            The model's number for each task of ``rows``. Numbers past the last are appended.
        task_features : ndarray of shape (rows.n_tasks, n_task_features)
        prior, likelihood : object
            As in the fit.
        """
        index = np.asarray(index)
        is_new = index >= len(self.coef)
        coef = np.pad(self.coef, ((0, is_new.sum()), (0, 0)))
        latent = np.pad(self.latent, ((0, is_new.sum()), (0, 0)))
        curvature = np.pad(self.curvature, ((0, is_new.sum()), (0, 0)))
        coef[index[is_new]] = self.unseen(task_features[is_new])
        latent[index[is_new]] = self.latent_mean
        active = rows.counts() > 0
        if not active.any():
            return replace(self, coef=coef, latent=latent, curvature=curvature)

        penalties = Penalties(
            prior.point_penalty,
            self.task_penalty,
            self.intercept_penalty,
            self.mean_penalty,
            self.latent_penalty,
        )
        problem = self._problem(rows, active, task_features, likelihood)
        index = index[active]
        shared_by_all = np.vstack([self.mean, self.task_feature_coef])
        start = Parameters(
            latent=latent[index].T,
            mixing=self._to_working(self.components),
            task_feature_coef=self._to_working(shared_by_all),
            shared=np.zeros((1, 1)),
            coef=self._to_working(coef[index]),
        )
        start.coef[0] -= self._shift / self._gains[0]
        start.task_feature_coef[0, 0] -= self._shift / self._gains[0]
        # The earlier fit was at a minimum, where the gradients of its rows and penalty cancel.
        slope = penalties.on_deviations(len(start.coef)) * (problem.prior_mean(start) - start.coef)
        problem = replace(problem, earlier_loss=EarlierLoss(start.coef, slope, curvature[index].T))
        weights = _refit(problem, penalties, start)

        change = (weights.coef - start.coef).T * self._gains
        change[:, 0] -= change[:, 1:] @ self.center[self.varying]
        coef[np.ix_(index, np.r_[True, self.varying])] += change
        latent[index] = weights.latent.T
        by_row = problem.log_density(weights)[2]
        curvature[index] += diagonal_curvature(problem.varying, problem.observations, by_row)
        return replace(self, coef=coef, latent=latent, curvature=curvature)

    @property
    def _gains(self) -> Array:
        """The user's units for one working unit of each weight that varies, intercept first."""
        return self.scale * (self.calibration or Calibration()).gains(1 + self.varying.sum())

    @property
    def _shift(self) -> float:
        return (self.calibration or Calibration()).shift

    def _to_working(self, weights: Array) -> Array:
        intercepts = weights[:, 0] + weights[:, 1:] @ self.center
        return np.vstack([intercepts, weights[:, 1:][:, self.varying].T]) / self._gains[:, None]

    def _problem(
        self, rows: Rows, active: Array, task_features: Array, likelihood: Any
    ) -> PenalisedProblem:
        """Return the problem of the tasks that have rows, in the units of the fit."""
        X, observations = gather(rows, np.random.default_rng(0))
        shared_coef = np.where(self.varying, 0, self.mean[1:])
        shared_coef /= (self.calibration or Calibration()).slope_gain
        offset = observations.offset + (X @ shared_coef)[observations.row]
        observations = replace(
            observations,
            task=(np.cumsum(active) - 1)[observations.task],
            n_tasks=int(active.sum()),
            y=observations.y / self.scale,
            offset=offset / self.scale,
        )
        shares = observations.row_shares()
        varying = centered(
            X[:, self.varying], self.center[self.varying], shares, self.fit_intercept
        )
        shared = centered(X[:, :0], np.zeros(0), shares, False)
        covariates = np.vstack([np.ones(rows.n_tasks), task_features.T])[:, active]
        return PenalisedProblem(observations, varying, shared, covariates, likelihood)


def _refit(problem: PenalisedProblem, penalties: Penalties, start: Parameters) -> Parameters:
    """Minimise over each task's own weights."""
    limits: dict[str, Any] = {"max_iter": _ADAPT_MAX_ITER, "tol": _ADAPT_TOL}
    if penalties.kind != "one_hot" or not len(start.latent):
        return minimize(problem, penalties, start, frozen=True, **limits).weights
    # A new task starts between the clusters, and has to join one.
    latent = np.eye(len(start.latent))[:, start.latent.argmax(0)]
    start = minimize(
        problem, penalties, replace(start, latent=latent), frozen=True, **limits
    ).weights
    return reassign(problem, penalties, start, **limits)


def centered(X: Matrix, center: Array, shares: Array, intercept: bool) -> Features:
    """Return the columns of X less ``center``, with no rotation."""
    if not sparse.issparse(X):
        X, center = X - center, np.zeros_like(center)
    power = np.maximum(shares @ (X * X) - 2 * center * (shares @ X) + center**2, 0)
    return Features(X, center, None, float(intercept), np.r_[intercept, power])


def diagonal_curvature(features: Features, observations: Observations, by_row: Array) -> Array:
    """Return, task by task, the sums of the squared features times the observations' curvatures."""
    values, center = observations.sample_weight * by_row, features.center[:, None]
    raw = replace(features, center=np.zeros(len(center)), constant=1.0)
    first = LinearMap(raw, observations).transpose(values)
    result = LinearMap(replace(raw, matrix=raw.matrix * raw.matrix), observations).transpose(values)
    result[1:] += center * (center * first[0] - 2 * first[1:])
    result[0] *= features.constant
    return np.maximum(result.T, 0)
