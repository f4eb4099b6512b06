"""Every task's weights as one long frame."""

from importlib.util import find_spec
from typing import Any

import numpy as np
from scipy.special import ndtri

from latentmtl._data.tables import make_frame
from latentmtl._model.specification import TaskSubset
from latentmtl._point.plug_in import PlugInModel
from latentmtl._report.population import variances
from latentmtl._report.report import Report
from latentmtl._typing import Array
from latentmtl._variational.model import VariationalModel


def coef_table(fit: Report, coverage: float) -> Any:
    """Return a row for each task and weight, as a frame of the kind that the user fitted on."""
    backend, found, present = _backend(fit.schema.columns.backend), fit.found, fit.present
    estimate = found.coef[:, present].ravel()
    std = np.full(found.coef.shape, np.nan) if found.coef_std is None else found.coef_std
    shrinkage, std = _shrinkage(fit, std)[:, present].ravel(), std[:, present].ravel()
    reach = ndtri(0.5 + coverage / 2) * std
    columns = {
        "task": np.repeat(fit.tasks, len(present)),
        "feature": np.tile(fit.names[present], len(found.coef)),
        "estimate": estimate,
        "std": std,
        "lower": estimate - reach,
        "upper": estimate + reach,
        "shrinkage": shrinkage,
        "n_rows": np.repeat(fit.counts, len(present)),
    }
    return make_frame(columns, backend)


def _shrinkage(fit: Report, std: Array) -> Array:
    """Return the share of a new task's variance that each task's rows leave: the pooling factor."""
    if isinstance(fit.model, PlugInModel):
        return std
    if not fit.is_pooled:
        return np.zeros_like(std)
    # A new task on a chain learns from its neighbours, so there all tasks' spread is the measure.
    before = variances(fit).between if fit.prior.ordered else _new_task_variance(fit.model)
    differs = fit.varying & (before > 0)
    return np.minimum(np.divide(std**2, before, out=np.ones_like(std), where=differs), 1.0)


def _new_task_variance(model: VariationalModel) -> Array:
    """Return the variance of each weight in a task with no rows and average task features."""
    scaling, n_task_features = model.population.scaling, model.states.design.shape[1] - 1
    new = TaskSubset(
        np.array([model.n_tasks]), np.zeros((1, n_task_features)), np.zeros(1, np.int64)
    )
    branches = model.posteriors(new)[0]
    shares = np.concatenate([own.regressors.responsibility for own in branches])
    means = np.vstack([scaling.weights(own.mean) for own in branches])
    within = np.vstack([own.variances(scaling) for own in branches])
    return shares @ (within + (means - shares @ means) ** 2)


def _backend(fitted_on: str | None) -> str:
    for name in ("polars", "pandas") if fitted_on == "polars" else ("pandas", "polars"):
        if find_spec(name) is not None:
            return name
    raise ImportError(
        "coef_table returns a data frame, which needs pandas or polars. Install one with "
        "`pip install pandas`, or use summary(), coef_ and coef_std_, which need neither."
    )
