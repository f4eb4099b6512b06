"""The columns that a likelihood's linear parts read. See ``likelihoods/_linear_parts.py``."""

import numpy as np

from latentmtl._data.columns import ColumnLayout, SplitColumns
from latentmtl._data.roles import locate
from latentmtl._evidence.interface import TASK
from latentmtl._numerics.linalg import dense
from latentmtl._typing import Array
from latentmtl.likelihoods._base import Likelihood
from latentmtl.likelihoods._linear_parts import PartRequest, packed
from latentmtl.likelihoods._optional import part_requests_of

_MOST_FEATURES = 127
"""Each task sums a matrix over a part's coefficients, as it does over narrow data's weights."""


def part_columns(
    columns: ColumnLayout, likelihood: Likelihood, split: SplitColumns
) -> dict[str, Array]:
    """Return each part's design, and a column that whoever knows the rows' tasks will fill in."""
    result, n_rows = {}, split.features.shape[0]
    for request in part_requests_of(likelihood):
        if isinstance(request.features, dict):
            own = [split.for_likelihood[name] for name in request.features["columns"]]
        else:
            own = [dense(split.features[:, _places(columns, request)])]
        result[request.name] = packed(np.column_stack([np.ones(n_rows), *own]))
    return result and result | {TASK: np.full(n_rows, -1)}


def part_names(columns: ColumnLayout, likelihood: Likelihood) -> dict[str, list[str]]:
    """Name the slopes of each part."""
    return {
        request.name: [name.partition(": ")[2] for name in request.features["columns"]]
        if isinstance(request.features, dict)
        else columns.feature_names[_places(columns, request)].tolist()
        for request in part_requests_of(likelihood)
    }


def _places(columns: ColumnLayout, request: PartRequest) -> list[int]:
    """Find a part's columns among the features."""
    argument, wanted = f"{request.name}_features", request.features
    if wanted is None:
        result = list(range(len(columns.feature_names)))
    else:
        result = list(columns.locate_features(argument, wanted))
        if columns.grouped:
            named = map(columns.name, locate(argument, wanted, columns.names, columns.width))
            if grouped := [name for name in named if name in columns.grouped]:
                raise ValueError(
                    f"{argument} holds {grouped[0]!r}, which has too many levels for a coefficient "
                    "each. Merge its levels, or make it the task_column."
                )
    if len(result) > _MOST_FEATURES:
        raise ValueError(
            f"The {request.name} part would have {len(result):,} features, but takes at most "
            f"{_MOST_FEATURES}. Name fewer in {argument}; [] leaves an intercept alone."
        )
    return result
