"""``score`` over partitions.

Accuracy and the shares of explained deviance follow from a few sums for each partition. Any other
score gets the targets and predictions on the client, though never the features.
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
from latentmtl.likelihoods import (
    GammaLikelihood,
    GaussianLikelihood,
    Likelihood,
    NegativeBinomialLikelihood,
    PoissonLikelihood,
)

_DEVIANCES: dict[Any, Likelihood] = {
    Likelihood.score: GaussianLikelihood(),
    GaussianLikelihood.score: GaussianLikelihood(),
    PoissonLikelihood.score: PoissonLikelihood(),
    NegativeBinomialLikelihood.score: PoissonLikelihood(),
    GammaLikelihood.score: GammaLikelihood(),
}
"""For each implementation of ``score``, the likelihood whose loss is the deviance it explains."""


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
    likelihood, partitions = (
        estimator._model.likelihood,
        Partitions.zipped(X, y, sample_weight, task),
    )
    if likelihood.is_classifier and type(likelihood).score is Likelihood.score:
        summarise, combine = _hits, _accuracy
    elif type(likelihood).score in _DEVIANCES:
        summarise, combine = _deviances, _explained
    else:
        summarise, combine = _as_they_are, _of_all
    parts = with_weight(partitions, partial(_read, summarise), for_workers(estimator))[1]
    return float(combine(likelihood, parts))


def _read(summarise: Callable[..., Any], partition: Partition, estimator: Any) -> Any:
    """Summarise a partition's predictions, or count its rows if none of them has any weight."""
    if not has_weight(partition):
        return len(partition[0])
    likelihood, y, predicted, weight = estimator._predicted_and_true(*partition)
    return summarise(likelihood, y, predicted, np.ones(len(y)) if weight is None else weight)


def _hits(likelihood: Likelihood, y: Array, predicted: Array, weight: Array) -> Any:
    return weight @ (y == predicted), weight.sum()


def _accuracy(likelihood: Likelihood, parts: list[Any]) -> float:
    return np.divide(*np.sum(parts, axis=0))


def _deviances(likelihood: Likelihood, y: Array, predicted: Array, weight: Array) -> Any:
    if type(likelihood).score is GaussianLikelihood.score:
        weight = weight * likelihood.columns_.get("precision_column", 1.0)
    loss, mean = _DEVIANCES[type(likelihood).score].loss, float(np.average(y, weights=weight))
    about_mean = weight @ loss(y, np.full(len(y), mean)) if mean or np.ptp(y[weight > 0]) else 0.0
    return _Deviances(weight.sum(), mean, weight @ loss(y, predicted), about_mean, y.min(), y.max())


def _explained(likelihood: Likelihood, parts: list[Any]) -> float:
    total, mean, left, about_mean, least, greatest = np.transpose(parts)
    if least.min() == greatest.max():  # There is nothing to explain.
        return float(not left.any())
    # As a sum of squares does, a deviance splits into parts within and between groups.
    overall = np.full(len(mean), np.average(mean, weights=total))
    between = total @ _DEVIANCES[type(likelihood).score].loss(mean, overall)
    return 1 - left.sum() / (about_mean.sum() + between)


def _as_they_are(likelihood: Likelihood, y: Array, predicted: Array, weight: Array) -> Any:
    return y, predicted, weight, likelihood.columns_


def _of_all(likelihood: Likelihood, parts: list[Any]) -> float:
    *arrays, columns = zip(*parts, strict=True)
    joined = {name: np.concatenate([each[name] for each in columns]) for name in columns[0]}
    return likelihood.with_columns(joined).score(*map(np.concatenate, arrays))
