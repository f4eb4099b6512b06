"""Point estimation from validated rows to a model in the user's units."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import linalg

from latentmtl._point.correlation import fit_by_correlation
from latentmtl._point.features import choose_coordinates
from latentmtl._point.folds import Candidate
from latentmtl._point.minimize import Solution, minimize
from latentmtl._point.model import PointModel, centered, diagonal_curvature
from latentmtl._point.objective import Parameters, PenalisedProblem, Penalties
from latentmtl._point.observations import Observations, gather
from latentmtl._point.search import (
    initial_penalties,
    joint_calibration,
    search,
    tasks_are_alike,
    without_mean,
)
from latentmtl._point.settings import PointEstimation, given_penalties, given_sharing
from latentmtl._point.solve import fit_at_penalties, start_components
from latentmtl._rows.rows import Rows
from latentmtl._typing import Array

_INITIAL_MAX_ITER, _INITIAL_TOL = 200, 1e-5
_NOISE_FLOOR = 1e-12
# A component this much smaller than the tasks' differences is on its way to zero.
_NEGLIGIBLE = 3e-3


def fit_point(
    rows: Rows,
    settings: PointEstimation,
    *,
    prior: Any,
    likelihood: Any,
    n_components: int | None,
    task_features: Array,
    varying: Array,
    fit_intercept: bool,
    fit_mean: bool,
    regularization: float,
    components_l1: float,
    n_init: int,
    max_iter: int,
    tol: float,
    rng: np.random.Generator,
    report: Callable[[float], None],
) -> PointModel:
    """Fit θ = μ + Bz + Λs + e for every task by penalised maximum likelihood.

    Parameters
    ----------
    rows : Rows
    settings : PointEstimation
    prior : object
        Its ``point_penalty`` is "l2", "l1" or "one_hot".
    likelihood : object
        With ``log_density``, ``max_curvature`` and ``scale_free``.
    n_components : int or None
        None chooses the number, which may be 0.
    task_features : ndarray of shape (n_tasks, n_task_features)
        Standardised task features.
    varying : ndarray of shape (n_features,)
        False for features whose weight is the same in every task.
    fit_intercept, fit_mean : bool
    regularization : float
        Multiplies the ridge penalties on μ, B and Λ, after they have been chosen.
    components_l1 : float
        The L1 penalty on Λ, its intercepts excepted.
    n_init : int
        The number of starts for the components. The best objective wins.
    max_iter : int
    tol : float
        The fit stops when five iterations together gain less than this share of the objective.
    rng : numpy.random.Generator
    report : callable
        Called with the objective after each iteration of the final fit.

    Returns
    -------
    PointModel
    """
    given = given_penalties(settings)
    kind = prior.point_penalty
    _check_together(given, kind, n_components, fit_intercept, regularization)
    obstacle = _obstacle_to_correlation(prior, likelihood, components_l1)
    sharing = given_sharing(settings, obstacle, likelihood)
    # Each stage has its own stream, so that giving the chosen penalties repeats the fit.
    for_rows, for_search, for_starts = map(np.random.default_rng, rng.integers(2**63, size=3))

    X, observations = gather(rows, for_rows)
    has_level = fit_intercept and fit_mean
    location, scale = 0.0, 1.0
    if likelihood.scale_free:
        observations, location, scale = _standardize(observations, has_level)
    shares = observations.row_shares()
    own = choose_coordinates(
        X, varying, shares, center=fit_intercept, intercept=fit_intercept, rotate=not components_l1
    )
    shared = choose_coordinates(X, ~varying, shares, center=has_level, intercept=False, rotate=True)
    covariates = np.vstack([np.ones((int(fit_mean), rows.n_tasks)), task_features.T])
    problem = PenalisedProblem(observations, own.working, shared.working, covariates, likelihood)

    # Under these, a task's features move its predictor by about two units of noise.
    unit = likelihood.max_curvature / 4
    size = min((part.size for part in (own, shared) if len(part.index)), default=1.0)
    weak = Penalties(kind, unit * own.size, unit, unit * size, unit * own.size, 1.0, components_l1)
    weak = replace(weak, most_on_shared=unit * shared.size)
    # Labels of the same rows are wide if each lacks rows, though together they may not.
    are_labels = not likelihood.scale_free
    n_rows = rows.counts().mean() if are_labels and rows.task is None else np.inf
    wide = len(own.index) > min(observations.n_rows, n_rows)
    # Spawning leaves the search's own stream as it is.
    for_choice, for_folds = for_search.spawn(2)
    if sharing == "auto":
        sharing = "calibrated" if wide and are_labels and not given else "joint"
        is_open = not obstacle and n_components is None and rows.n_tasks > 1
        if sharing == "calibrated" and is_open and not tasks_are_alike(problem, weak, for_choice):
            sharing = "correlation"
    calibration = None
    if sharing == "correlation":
        chosen, solution, calibration = fit_by_correlation(
            problem,
            without_mean(weak),
            given,
            n_components,
            for_folds,
            may_shift=has_level,
            regularization=regularization,
            max_iter=max_iter,
            tol=tol,
            report=report,
        )
    else:
        chosen = search(problem, weak, given, n_components, for_search, wide=wide)
        chosen = chosen.having(regularization=regularization)
        if sharing == "calibrated":
            calibration = joint_calibration(problem, weak, chosen, for_folds, may_shift=has_level)
        solution = _best_start(problem, chosen, weak, n_init, max_iter, tol, for_starts, report)
    penalties = chosen.penalties
    uncalibrated = _tidy(problem, penalties, solution.weights, prune=n_components is None)
    weights = calibration.apply(uncalibrated) if calibration else uncalibrated

    n_features = X.shape[1]
    level = scale * shared.export(weights.shared, n_features)[0]
    level[0] += location
    task_feature_coef = scale * own.export(weights.task_feature_coef, n_features)
    center = np.where(varying & fit_intercept, shares @ X, 0)
    noise = None
    if likelihood.scale_free:
        # The maximum likelihood estimate, when penalties are ratios of noise to prior variance.
        noise = scale**2 * max(
            2 * solution.losses[-1] / float(observations.sample_weight.sum()), _NOISE_FLOOR
        )
    on_intercept, on_slopes = fit_intercept / penalties.intercept, 1 / penalties.task
    if calibration:
        on_intercept *= calibration.intercept_gain**2
        on_slopes *= calibration.slope_gain**2
        # The user's intercepts also undo the centring of the shared features, which took the
        # slopes' gain. The shift that is kept makes up the difference.
        unmatched = level[0] * (1 - calibration.intercept_gain / calibration.slope_gain)
        calibration = replace(calibration, shift=float(calibration.shift + unmatched))
    on_intercept += center @ center * on_slopes
    latent = weights.latent.T.copy()
    return PointModel(
        coef=scale * own.export(weights.coef, n_features) + level,
        mean=level + task_feature_coef[0] if fit_mean else level,
        task_feature_coef=task_feature_coef[int(fit_mean) :],
        components=scale * own.export(weights.mixing, n_features),
        latent=latent,
        latent_mean=latent.mean(0) * (kind == "one_hot"),
        task_variance=(noise or 1.0) * np.r_[on_intercept, varying * on_slopes],
        noise_variance=noise,
        task_penalty=float(penalties.task),
        latent_penalty=float(penalties.latent) if chosen.n_components else 0.0,
        intercept_penalty=float(penalties.intercept),
        mean_penalty=float(penalties.mean),
        objectives=-np.array(solution.losses),
        converged=bool(solution.converged),
        varying=varying.copy(),
        fit_intercept=bool(fit_intercept),
        center=center,
        scale=scale,
        curvature=diagonal_curvature(
            centered(X[:, varying], center[varying], shares, fit_intercept),
            observations,
            problem.log_density(uncalibrated)[2],
        ),
        sharing=sharing,
        calibration=calibration,
    )


def _check_together(
    given: dict[str, float],
    kind: str,
    n_components: int | None,
    fit_intercept: bool,
    regularization: float,
) -> None:
    if n_components == 0 and "latent" in given:
        raise ValueError(
            f"latent_penalty={given['latent']} has nothing to act on with n_components=0. "
            "Leave it at 'auto', or ask for components."
        )
    if not fit_intercept and "intercept" in given:
        raise ValueError(
            f"intercept_penalty={given['intercept']} has nothing to act on with "
            "fit_intercept=False. Leave it at 'auto'."
        )
    if regularization == 0 and n_components != 0 and kind != "one_hot":
        raise ValueError(
            "regularization=0 has no solution under point estimation with components: they would "
            "grow without limit while the latent weights shrank. Use a positive value, "
            "n_components=0 or inference='variational'."
        )


def _obstacle_to_correlation(prior: Any, likelihood: Any, components_l1: float) -> str | None:
    if prior.point_penalty != "l2":
        return f"prior={prior!r}"
    if likelihood.scale_free:
        return f"likelihood={likelihood!r}"
    return f"components_l1={components_l1}" if components_l1 else None


def _standardize(observations: Observations, center: bool) -> tuple[Observations, float, float]:
    """Take the offset out of a target that has no scale of its own, and give it unit size."""
    target = observations.y - observations.offset
    location = 0.0
    if center:
        # Counting from one of the values makes a constant target exactly zero.
        location = float(
            target[0] + np.average(target - target[0], weights=observations.sample_weight)
        )
    target = target - location
    scale = float(np.sqrt(np.average(target**2, weights=observations.sample_weight))) or 1.0
    return replace(observations, y=target / scale, offset=np.zeros(len(target))), location, scale


def _best_start(
    problem: PenalisedProblem,
    chosen: Candidate,
    weak: Penalties,
    n_init: int,
    max_iter: int,
    tol: float,
    rng: np.random.Generator,
    report: Callable[[float], None],
) -> Solution:
    penalties, zeros = chosen.penalties, problem.zeros()
    if not chosen.n_components:
        return fit_at_penalties(
            problem, penalties, zeros, max_iter=max_iter, tol=tol, report=report
        )
    eased = initial_penalties(penalties, weak)
    initial = minimize(problem, eased, zeros, max_iter=_INITIAL_MAX_ITER, tol=_INITIAL_TOL).weights
    starts = (
        start_components(problem, penalties, initial, chosen.n_components, rng, perturb=attempt > 0)
        for attempt in range(n_init)
    )
    solutions = (
        fit_at_penalties(problem, penalties, start, max_iter=max_iter, tol=tol, report=report)
        for start in starts
    )
    return min(solutions, key=lambda solution: solution.losses[-1])


def _tidy(
    problem: PenalisedProblem, penalties: Penalties, weights: Parameters, *, prune: bool
) -> Parameters:
    """Sort the components by size, fix their signs, and clear or drop those that are unused."""
    mixing, latent = weights.mixing, weights.latent
    if not len(latent):
        return weights
    if penalties.kind == "one_hot":
        sizes = latent.sum(1)
        used = sizes > 0
    else:
        if penalties.kind == "l2" and not penalties.components_l1:
            # The loss is the same under any rotation. This one separates the unused components.
            rotation = linalg.eigh(latent @ latent.T)[1]
            mixing, latent = mixing @ rotation, rotation.T @ latent
        metric = np.sqrt(penalties.on_deviations(len(mixing)))
        sizes = linalg.norm(metric * mixing, axis=0) * linalg.norm(latent, axis=1)
        spread = linalg.norm(
            metric * (weights.coef - weights.task_feature_coef @ problem.covariates)
        )
        used = sizes > _NEGLIGIBLE * spread
        signs = used * np.sign(latent[np.arange(len(latent)), np.abs(latent).argmax(1)])
        mixing, latent = mixing * signs + 0.0, latent * signs[:, None] + 0.0
    order = np.argsort(-sizes, kind="stable")[: used.sum() if prune else None]
    return replace(weights, mixing=mixing[:, order], latent=latent[order])
