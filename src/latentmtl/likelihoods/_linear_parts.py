"""Further linear predictors of a row, such as the log-odds of a zero or the log of a dispersion.

Each is a *part*: an intercept and slopes that all tasks share, and that count among a likelihood's
parameters. ``parameters_`` holds the single numbers first, and then each part in turn. A row sees
one value for each of those numbers and parts: its *row parameters*. A likelihood gives derivatives
in these few, and the chain rule takes them to all the parameters.

A likelihood's parts are saved with it, so they are plain containers.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypedDict

import numpy as np

from latentmtl._evidence.interface import Products
from latentmtl._typing import Array

ZERO, DISPERSION = "zero", "dispersion"
"""The names of the parts, and of their designs in ``columns_``."""


class FromFormula(TypedDict):
    """Stands in place of a list of features: columns of the expanded frame, which are none."""

    columns: list[str]
    has_intercept: bool


class PartRequest(NamedTuple):
    """What a likelihood asks for, before it has seen any rows."""

    name: str
    features: Any  # columns of X, None for all features, or a ``FromFormula``
    may_vary: bool  # whether each task may have an intercept of its own


class LinearPart(TypedDict):
    """A part's design, which has the intercept first and is standardised."""

    names: list[str]  # of the slopes
    origin: Array
    factor: Array  # zero for a constant column, and for an absent intercept
    is_aliased: Array  # which columns the others span, such as the first level of a category
    to_user: Array  # takes the parameters to coefficients on the columns that are not aliased
    constant: Array  # the parameters that come nearest to a one in every row
    may_vary: bool
    zero_share: float  # among the training targets
    mean_target: float  # of those that are not zero


def packed(design: Array) -> Array:
    """Hold each row of a matrix in one entry, so that it can be indexed as any column is."""
    return np.ascontiguousarray(design).view([("row", float, design.shape[1:])])[:, 0]


def factor_in_use(part: LinearPart, regularization: float) -> Array:
    """Return the factors on the columns. Only a prior can settle those that are aliased."""
    return part["factor"] if regularization else part["factor"] * ~part["is_aliased"]


def starts(parts: Mapping[str, LinearPart], n_parameters: int) -> Array:
    """Return the place among the parameters of each single number and each part's intercept."""
    widths = [len(part["factor"]) for part in parts.values()]
    return np.cumsum([0, *[1] * (n_parameters - sum(widths)), *widths])[:-1]


def slope_precision(n_slopes: int, regularization: float) -> float:
    """Return that of the normal prior on each of a part's standardised slopes.

    A slope has the variance one, and more than five of them share that of five, as weights do.
    """
    return regularization * max(1.0, n_slopes / 5)


def slope_precisions(
    parts: Mapping[str, LinearPart], n_parameters: int, regularization: float
) -> Array:
    """Return that for each parameter, which is zero unless it is a slope."""
    slopes = [len(part["factor"]) - 1 for part in parts.values()]
    each = [slope_precision(n, regularization) * (np.arange(1 + n) > 0) for n in slopes]
    return np.concatenate([np.zeros(n_parameters - sum(map(len, each))), *each])


def chained(derivatives: Sequence[Array], designs: Sequence[Array]) -> list[Any]:
    """Take a gradient and a flat Hessian in the row parameters to those in all the parameters."""
    count, shape = len(designs), np.broadcast_shapes(*map(np.shape, derivatives))
    shape = np.broadcast_shapes(shape, *(design.shape[:-1] for design in designs))
    each = [np.broadcast_to(values, shape)[..., None] for values in derivatives]
    result = [Products(design, each[a]) for a, design in enumerate(designs)]
    for a, design in enumerate(designs):
        row = [each[count * (1 + a) + b] * other for b, other in enumerate(designs)]
        result.append(Products(design, np.concatenate(row, axis=-1)))
    return result
