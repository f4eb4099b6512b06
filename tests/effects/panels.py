"""Small simulated panels, and the dense covariance that a fitted model gives their rows."""

import numpy as np
import pandas as pd

from latentmtl import LatentMTL


def panel(seed=0, n_tasks=12, n_rows=8, noise=0.4):
    """Tasks in schools, crossed with raters, at uneven times. The target has all of these."""
    rng = np.random.default_rng(seed)
    task, size = np.repeat(np.arange(n_tasks), n_rows), n_tasks * n_rows
    times = np.cumsum(rng.integers(1, 4, 10)).astype(float)
    when, rater, x = (
        rng.integers(10, size=size),
        rng.integers(7, size=size),
        rng.normal(size=(2, size)),
    )
    frame = pd.DataFrame(
        {
            "task": task,
            "school": task // 3,
            "rater": rater,
            "time": times[when],
            "x": x[0],
            "z": x[1],
        }
    )
    walks = 0.4 * rng.normal(size=(n_tasks + 1, 10)).cumsum(1)
    own = rng.normal(size=(n_tasks, 1)) * [0.8, 0.6] + 0.3 * rng.normal(size=(n_tasks, 2))
    by_school = rng.normal(size=(n_tasks, 2)) * [1.0, 0.5]
    y = 1 + np.sin(2 * x[1]) + rng.normal(size=7)[rater] + walks[task, when] + walks[-1, when]
    for weights in (own[task] + [0, 1], by_school[task // 3]):
        y += weights[:, 0] + weights[:, 1] * x[0]
    return frame, y + noise * rng.normal(size=size)


def model(effects, n_components=0, **settings):
    settings = {"task_column": "task", "unknown_task": "prior", "random_state": 0} | settings
    return LatentMTL(n_components, effects=effects, **settings)


def same(a, b, column):
    return a[column].to_numpy()[:, None] == b[column].to_numpy()


def design(frame, columns):
    return np.column_stack([np.ones(len(frame)), *(frame[column] for column in columns)])


def group_kernel(effect, a, b):
    left, right = (design(each, effect.slopes or ()) for each in (a, b))
    return same(a, b, effect.column) * (left @ effect.covariance_ @ right.T)


def drift_kernel(effect, a, b):
    steps = np.abs(a["time"].to_numpy()[:, None] - b["time"].to_numpy()) / effect.step_
    own = effect.variance_ * effect.persistence_**steps
    return same(a, b, "task") * own + effect.shared_variance_ * effect.shared_persistence_**steps


def kernel(fit, a, b, with_components=True):
    """The covariance of the linear predictor, from public attributes alone."""
    psi = fit.task_covariance_
    if with_components:
        mixing = np.column_stack([fit.components_intercept_, fit.components_])
        psi = psi + mixing.T @ mixing
    result = same(a, b, "task") * (design(a, fit.coef_names_) @ psi @ design(b, fit.coef_names_).T)
    kernels = {"Group": group_kernel, "Drift": drift_kernel}
    return result + sum(kernels[type(each).__name__](each, a, b) for each in fit.effects_)


def population_mean(fit, frame):
    return design(frame, fit.coef_names_) @ np.r_[fit.mean_intercept_, fit.mean_coef_]


def conditioned(among, crossed, prior_variance, residual):
    """A Gaussian process' predictive mean and variance."""
    gain = np.linalg.solve(among, crossed.T).T
    return gain @ residual, prior_variance - (gain * crossed).sum(1)
