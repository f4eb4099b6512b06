"""Randomised quantile residuals, which are standard normal under any true model."""

from dataclasses import replace
from functools import singledispatch

import numpy as np
from scipy.special import expit, ndtr, ndtri

from latentmtl._typing import Array
from latentmtl.likelihoods import (
    CensoredGaussianLikelihood,
    CensoredLikelihood,
    GaussianLikelihood,
    Likelihood,
    LogisticLikelihood,
    Predictor,
)

_LEAST_TAIL = 1e-15
_N_DRAWS = 200
"""Over which a held-out row's probability is averaged."""


@singledispatch
def _ranks(likelihood: Likelihood, y: Array, known: Predictor) -> tuple[Array, Array]:
    """Return the probabilities of a target below y, and up to it, at a known predictor."""
    up_to = likelihood.cdf(y, known.mean[0])
    if not likelihood.is_discrete:
        return np.where(likelihood.non_negative & (y <= 0), 0.0, up_to), up_to
    return np.where(y > 0, likelihood.cdf(np.maximum(y - 1, 0), known.mean[0]), 0.0), up_to


@_ranks.register
def _gaussian(likelihood: GaussianLikelihood, y: Array, known: Predictor) -> tuple[Array, Array]:
    mean, variance = likelihood.predictive_moments(known)
    up_to = ndtr((y - mean) / np.sqrt(variance))
    return up_to, up_to


@_ranks.register
def _logistic(likelihood: LogisticLikelihood, y: Array, known: Predictor) -> tuple[Array, Array]:
    of_zero = expit(-known.mean[0])
    return y * of_zero, np.where(y > 0, 1.0, of_zero)


@_ranks.register(CensoredLikelihood)
@_ranks.register(CensoredGaussianLikelihood)
def _censored(likelihood: Likelihood, y: Array, known: Predictor) -> tuple[Array, Array]:
    below, up_to = _ranks.dispatch(Likelihood)(likelihood, y, known)
    side = likelihood.columns_["censoring_column"]
    return np.where(side < 0, 0.0, below), np.where(side > 0, 1.0, up_to)


def _drawn(predictor: Predictor, normal: Array | float, rng: np.random.Generator) -> Predictor:
    """Return a known predictor that lies this many deviations out in a random branch."""
    branch = (rng.random(predictor.mean.shape[1:]) > predictor.weights.cumsum(0)[:-1]).sum(0)
    values = predictor.mean + normal * np.sqrt(predictor.variance)
    known = Predictor.known(np.take_along_axis(values, branch[None], 0)[0])
    return replace(known, noise=predictor.noise)


def quantile_residuals(
    likelihood: Likelihood, y: Array, predictor: Predictor, held_out: bool, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Return each row's residual, and the mean target that it is independent of.

    A fit has followed its own rows, so their residuals from the posterior mean are too small, and
    rise with it. Those from one draw of the posterior are neither. A held-out row is ranked in
    its whole predictive distribution.
    """
    if held_out:
        normals = ndtri((np.arange(_N_DRAWS) + 0.5) / _N_DRAWS)
        each = (np.array(_ranks(likelihood, y, _drawn(predictor, z, rng))) for z in normals)
        below, up_to = np.divide(sum(each), _N_DRAWS)
    else:
        predictor = _drawn(predictor, rng.standard_normal(y.shape), rng)
        below, up_to = _ranks(likelihood, y, predictor)
    rank = np.clip(below + rng.random(y.shape) * (up_to - below), _LEAST_TAIL, 1 - _LEAST_TAIL)
    return ndtri(rank), likelihood.predictive_moments(predictor)[0]
