"""``score`` over partitions.

Accuracy and the shares of explained deviance follow from a few sums for each partition. They are
used if they give the likelihood's score in every partition. Any other score gets the targets and
predictions on the client, though never the features.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from latentmtl._distributed.guards import check_labelled
from latentmtl._distributed.learning import with_weight
from latentmtl._distributed.partitions import Partitions
from latentmtl._distributed.prediction import for_workers
from latentmtl._distributed.reading import Partition, has_weight
from latentmtl._typing import Array
from latentmtl.likelihoods import Likelihood
from latentmtl.likelihoods._deviance import deviance


class _Deviances(NamedTuple):
    """One partition's share of a score."""

    total: float  # of the weights
    mean: float
    left: Any  # by the predictions
    about_mean: Any
    least: float
    greatest: float


def score(estimator: Any, X: Any, y: Any, sample_weight: Any, task: Any) -> float:
    """Return what the estimator's ``score`` would return for the rows in memory."""
    check_labelled(X, y, sample_weight, task)
    likelihood = estimator._model.likelihood
    partitions = Partitions.zipped(X, y, sample_weight, task)
    served = for_workers(estimator)
    parts = with_weight(partitions, partial(_read, _checked_sums), served)[1]
    if all(agrees for agrees, _ in parts):
        return float(_from_sums(likelihood, [sums for _, sums in parts]))
    return _of_all(likelihood, with_weight(partitions, partial(_read, _as_they_are), served)[1])


def _read(summarise: Callable[..., Any], partition: Partition, estimator: Any) -> Any:
    """Summarise a partition's predictions, or count its rows if none of them has any weight."""
    if not has_weight(partition):
        return len(partition[0])
    likelihood, y, predicted, weight = estimator._predicted_and_true(*partition)
    return summarise(likelihood, y, predicted, np.ones(len(y)) if weight is None else weight)


def _checked_sums(
    likelihood: Likelihood, y: Array, predicted: Array, weight: Array
) -> tuple[bool, Any]:
    """Return whether a partition's sums give its score, and the sums."""
    with np.errstate(all="ignore"):
        if likelihood.is_classifier:
            sums = weight @ (y == predicted), weight.sum()
        else:
            sums = _deviances(likelihood, y, predicted, weight)
        if len(y) < 2:  # One row has no score.
            return False, sums
        own = likelihood.score(y, predicted, weight)
        return bool(np.isclose(own, _from_sums(likelihood, [sums]), rtol=1e-9, atol=1e-12)), sums


def _from_sums(likelihood: Likelihood, parts: list[Any]) -> float:
    if likelihood.is_classifier:
        return np.divide(*np.sum(parts, axis=0))
    return _explained(likelihood, parts)


def _deviances(likelihood: Likelihood, y: Array, predicted: Array, weight: Array) -> Any:
    weight = weight * likelihood.columns_.get("precision_column", 1.0)
    weight = weight / likelihood.columns_.get("std_error_column", 1.0) ** 2
    loss = partial(deviance, power=likelihood._deviance_power)
    mean = float(np.average(y, weights=weight))
    about_mean = weight @ loss(y, np.full(len(y), mean)) if mean or np.ptp(y[weight > 0]) else 0.0
    return _Deviances(weight.sum(), mean, weight @ loss(y, predicted), about_mean, y.min(), y.max())


def _explained(likelihood: Likelihood, parts: list[Any]) -> float:
    total, mean, left, about_mean, least, greatest = np.transpose(parts)
    if least.min() == greatest.max():  # There is nothing to explain.
        return float(not left.any())
    # As a sum of squares does, a deviance splits into parts within and between groups.
    overall = np.full(len(mean), np.average(mean, weights=total))
    between = total @ deviance(mean, overall, likelihood._deviance_power)
    return 1 - left.sum() / (about_mean.sum() + between)


def _as_they_are(likelihood: Likelihood, y: Array, predicted: Array, weight: Array) -> Any:
    return y, predicted, weight, likelihood.columns_


def _of_all(likelihood: Likelihood, parts: list[Any]) -> float:
    *arrays, columns = zip(*parts, strict=True)
    joined = {name: np.concatenate([each[name] for each in columns]) for name in columns[0]}
    return likelihood.with_columns(joined).score(*map(np.concatenate, arrays))
