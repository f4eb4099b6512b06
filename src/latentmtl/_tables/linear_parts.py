"""Standardising the designs of a likelihood's linear parts, in one pass over the rows."""

from copy import copy
from functools import partial, reduce
from operator import add
from typing import NamedTuple

import numpy as np

from latentmtl._numerics.rank import independent_columns
from latentmtl._rows.rows import Rows
from latentmtl._rows.scaling import reciprocal
from latentmtl._tables.source import Source
from latentmtl._typing import Array
from latentmtl.likelihoods._base import Likelihood
from latentmtl.likelihoods._linear_parts import ZERO, LinearPart, PartRequest
from latentmtl.likelihoods._optional import part_requests_of


class _Scatter(NamedTuple):
    """Columns' weighted means and sums of products about them. They add up over the rows."""

    total: float
    mean: Array
    products: Array

    def __add__(self, other: "_Scatter") -> "_Scatter":  # type: ignore[override]
        total, gap = self.total + other.total, other.mean - self.mean
        between = np.outer(gap, gap) * self.total * other.total / total
        mean = self.mean + gap * other.total / total
        return _Scatter(total, mean, self.products + other.products + between)


def with_parts(likelihood: Likelihood, source: Source, names: dict[str, list[str]]) -> Likelihood:
    """Return a copy that knows the units of its parts, if it has any."""
    if not (requests := part_requests_of(likelihood)):
        return likelihood
    wanted = [request.name for request in requests]
    found = [each for _, each in source.map(lambda tasks: partial(_scatters, wanted))]
    of_targets, *of_designs = (reduce(add, each) for each in zip(*found, strict=True))
    positive_share, mean = of_targets.mean
    if ZERO in wanted and not positive_share:
        raise ValueError(f"y is 0 in every row, so {likelihood!r} has only zeros to learn from.")
    targets = max(1 - positive_share, 0.0), mean / max(positive_share, 1e-300)
    result = copy(likelihood)
    result._linear_parts = {
        request.name: _part(request, names.get(request.name, []), scatter, *targets)
        for request, scatter in zip(requests, of_designs, strict=True)
    }
    return result


def _scatters(names: list[str], rows: Rows) -> list[_Scatter]:
    """Describe the targets, and then each design."""
    long = rows.by_observation()[0]
    share = np.ones(len(long.y)) if long.sample_weight is None else long.sample_weight
    result = []
    for values in (
        np.column_stack([long.y != 0, long.y]),
        *(long.columns[n]["row"] for n in names),
    ):
        gaps = values - values[0]  # This leaves a constant column exactly zero.
        shift = np.average(gaps, 0, share)
        gaps -= shift
        result.append(_Scatter(float(share.sum()), values[0] + shift, (gaps.T * share) @ gaps))
    return result


def _part(
    request: PartRequest, names: list[str], scatter: _Scatter, zero_share: float, mean_target: float
) -> LinearPart:
    is_formula = isinstance(request.features, dict)
    has_intercept = request.features["has_intercept"] if is_formula else True
    origin = np.r_[0.0, scatter.mean[1:]] * has_intercept
    # The products of the columns about their origins, the first of which is a one.
    products = scatter.products / scatter.total + np.outer(
        scatter.mean - origin, scatter.mean - origin
    )
    factor = reciprocal(np.sqrt(np.diag(products)))
    factor[0] = has_intercept
    correlation = products * np.outer(factor, factor)
    # From the last column back, so that a category's first level is the one that is aliased.
    is_kept = independent_columns(correlation[::-1, ::-1])[::-1]
    in_kept, among_kept = np.zeros(correlation.shape), correlation[np.ix_(is_kept, is_kept)]
    in_kept[is_kept] = np.linalg.solve(among_kept, correlation[is_kept])
    constant = np.zeros(len(factor))
    constant[is_kept] = np.linalg.solve(among_kept, ((scatter.mean - origin) * factor)[is_kept])
    to_user = factor[:, None] * in_kept
    to_user[0] -= origin @ to_user
    return LinearPart(
        names=names,
        origin=origin,
        factor=factor,
        is_aliased=~is_kept,
        to_user=to_user,
        constant=constant,
        may_vary=request.may_vary and not is_formula,
        zero_share=float(zero_share),
        mean_target=float(mean_target),
    )
