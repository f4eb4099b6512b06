"""Layers to start from, read off a linear fit."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from sklearn.utils.extmath import randomized_svd

from latentmtl._bottleneck.layer import Inputs
from latentmtl._fitting.inference import fit_model
from latentmtl._selection.specification import Specification
from latentmtl._tables.query import TaskSubset
from latentmtl._tables.source import LocalSource
from latentmtl._typing import Array

_ACTIVATION = 0.7
"""The standard deviation of a first activation, at which tanh bends but does not saturate."""
_BIAS = 0.3
_NEGLIGIBLE = 1e-4


def main_directions(
    inputs: Inputs,
    specification: Specification,
    subset: TaskSubset,
    n_hidden: int,
    rng: np.random.Generator,
) -> Array:
    """Return weights along which the tasks' linear fits, their mean included, vary most.

    Where the fits span too few directions, random ones make up the number.
    """
    scaling, size = inputs.scaling, inputs.scaling.n_weights
    live, result = np.flatnonzero(scaling.factor) + 1, np.zeros((size, n_hidden))
    result[live] = rng.standard_normal((len(live), n_hidden))
    if len(live):
        rows = inputs.rows
        linear = replace(specification, covariance_type="auto", may_vary=np.ones(size - 1, bool))
        model = fit_model(LocalSource(rows), linear, "auto", subset, rng, lambda value: None)
        coef = np.zeros((size, rows.n_tasks))
        coef[live] = (model.describe().coef[:, live] / scaling.factor[live - 1]).T
        # Measured by what they predict, so that correlated inputs do not count twice.
        _, values, vectors = randomized_svd(
            inputs.filtered(coef, np.sqrt), n_hidden, random_state=0, flip_sign=False
        )
        found = coef @ vectors[values > _NEGLIGIBLE * values[0]].T
        result[:, : found.shape[1]] = found * np.where((found**3).sum(0) < 0, -1.0, 1.0)
    return _normalised(inputs, result, 1.0)


def starts(inputs: Inputs, main: Array, count: int, rng: np.random.Generator) -> Iterator[Array]:
    """Yield the main directions and then random mixtures of them, each with biases.

    A linear fit finds the space that the units span, but not where in it each one points.
    """
    size = main.shape[1]
    for attempt in range(count):
        mixture = np.linalg.qr(rng.standard_normal((size, size)))[0] if attempt else np.eye(size)
        weights = _normalised(inputs, main @ mixture, _ACTIVATION)
        weights[0] = _BIAS * rng.standard_normal(size)
        yield weights


def _normalised(inputs: Inputs, weights: Array, deviation: float) -> Array:
    """Give each unit's activation this standard deviation."""
    found = np.linalg.norm(inputs.filtered(weights, np.sqrt), axis=0)
    return weights * (deviation / np.maximum(found, 1e-12))
