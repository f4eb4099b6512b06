"""Methods that few likelihoods need, and that the base class therefore lacks."""

from collections.abc import Sequence

from latentmtl._typing import Array
from latentmtl.likelihoods._base import Likelihood


def rivals_of(likelihood: Likelihood) -> Sequence[Likelihood]:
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
