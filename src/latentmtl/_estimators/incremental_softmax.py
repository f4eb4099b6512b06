"""``partial_fit`` after the first call, for choices and for several classes."""

from typing import Any

from sklearn.exceptions import ConvergenceWarning

from latentmtl._distributed import refuse_dask
from latentmtl._estimators import settings
from latentmtl._estimators.incremental import _check_classes
from latentmtl._estimators.latent_settings import specify
from latentmtl._numerics.threads import threads
from latentmtl._softmax.refresh import relearned, with_woken_columns
from latentmtl._variational.streaming import _GROWTH
from latentmtl._warnings import warn


def take_in_situations(
    estimator: Any, X: Any, y: Any, sample_weight: Any, task: Any, classes: Any
) -> None:
    """Adapt, and learn the shared parameters again if that is due. Then change the estimator."""
    refuse_dask("partial_fit", X, y, sample_weight, task, instead=", or use adapt")
    _check_classes(classes, estimator._schema)
    earlier, name = estimator._model, type(estimator).__name__
    if (prior := earlier.population.prior).n_branches(2) > 1:
        raise ValueError(
            f"partial_fit cannot serve prior={prior!r} with {earlier.likelihood!r}. Use adapt, or "
            "fit on all the rows."
        )
    schema, rows, subset = estimator._more_rows(X, y, sample_weight, task, as_new=False)
    estimator._warn_of_additions(schema)
    with threads(estimator.n_jobs), settings.progress(estimator.verbose, name) as report:
        woken = with_woken_columns(earlier, rows)
        model, n_fitted = woken.adapt(rows, subset), earlier.record.diagnostics[-1]
        if woken is not earlier or model.states.statistics.counts.sum() >= _GROWTH * n_fitted:
            specification = specify(estimator, schema, prior, model.likelihood)
            rng = settings.generator(estimator.random_state)
            model = relearned(model, specification, rng, report)
            if not model.record.converged:
                warn(f"{name} did not converge in partial_fit. Raise max_iter.", ConvergenceWarning)
    estimator._install(schema, model, model.describe())
