"""Methods that few likelihoods need, and that the base class therefore lacks."""

from collections.abc import Sequence

import numpy as np

from latentmtl._typing import Array
from latentmtl.likelihoods._base import Likelihood
from latentmtl.likelihoods._linear_parts import PartRequest


def other_starts(likelihood: Likelihood) -> Sequence[Likelihood]:
    """Return copies of a prepared likelihood that may lead to other optima.

    Each is fitted roughly, and replaces the likelihood if it does clearly better.
    """
    return likelihood.rivals() if hasattr(likelihood, "rivals") else ()


def absorbed(likelihood: Likelihood, intercept: float) -> Likelihood | None:
    """Return a copy that gives the same probabilities when every predictor loses this intercept.

    Only a likelihood with a location of its own has one.
    """
    return likelihood.absorbing(intercept) if hasattr(likelihood, "absorbing") else None


def row_sizes_of(likelihood: Likelihood) -> Array | None:
    """Return how many observations each row sums, or None for one each."""
    return likelihood.row_sizes() if hasattr(likelihood, "row_sizes") else None


def part_requests_of(likelihood: Likelihood) -> Sequence[PartRequest]:
    """Return the linear parts that a likelihood asks for, in the order of their parameters."""
    return likelihood._part_requests() if hasattr(likelihood, "_part_requests") else ()


def is_summarised(likelihood: Likelihood) -> bool:
    """Say whether a likelihood wants a ``TrainingSummary``, by asking it about no rows."""
    columns = dict.fromkeys(likelihood.column_names(has_targets=True), np.zeros(0))
    return likelihood.with_columns(columns).summarised(np.zeros(0), None) is not None


def for_wider_counts(likelihood: Likelihood, diagnostics: Array) -> Likelihood | None:
    """Return an unfitted likelihood to use instead, if a fit has found this one too narrow."""
    own = getattr(likelihood, "_for_wider_counts", None)
    return own and own(diagnostics)
