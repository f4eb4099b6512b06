"""What a formula's response means for classes, ratings, proportions and counts."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from latentmtl._data import targets
from latentmtl._data.values import as_array, as_floats, first_non_number
from latentmtl._formula.formula import TRIALS, formula_frame
from latentmtl._formula.limits import unsupported
from latentmtl._typing import Array
from latentmtl.likelihoods import Likelihood

_NEARLY_WHOLE = 1e-3
"""As in R: a proportion may have been rounded."""


def is_proportion(y: Any) -> bool:
    """Say whether targets are numbers from 0 to 1, with some between."""
    values = as_array(y)
    if values.ndim != 1 or first_non_number(values) is not None:
        return False
    values = as_floats(values)
    return bool(((values >= 0) & (values <= 1)).all() and (values % 1).any())


def as_counts(X: Any, y: Any, sample_weight: Array | None, term: str) -> tuple[Any, Array]:
    """Put the weights of proportions in X as their trials, and return the successes too."""
    if sample_weight is None:
        raise unsupported(
            term,
            "A proportion needs its numbers of trials. Give them as sample_weight, or write "
            "cbind(successes, failures).",
        )
    counts = np.array([sample_weight, sample_weight * as_floats(as_array(y))])
    if len(rows := np.flatnonzero((np.abs(counts - counts.round()) > _NEARLY_WHOLE).any(0))):
        trials, successes = counts[:, rows[0]]
        reason = (
            f"With sample_weight as the trials, a row has {successes:g} successes of {trials:g}."
        )
        raise unsupported(term, f"{reason} Both must be whole. Write cbind(successes, failures).")
    frame, (trials, successes) = formula_frame(X), counts.round()
    column = nw.new_series(TRIALS, trials, backend=frame.implementation)
    return frame.with_columns(column).to_native(), successes


def numbered(
    y: Any, levels: list[Any] | None, likelihood: Likelihood, is_binary: bool, term: str
) -> tuple[Any, Array | None]:
    """Return a factor as the numbers of its levels, and those levels. Other y is left as it is.

    So the event is the second of two levels, as in R, and not the later one in the alphabet.
    """
    values = as_array(y)
    present = targets.distinct_labels(values)
    if is_binary and len(present) > 2:
        raise unsupported(
            term,
            f"It has {len(present):,} values, such as {present[:5].tolist()}, but binomial data "
            f"have two. Name the event, as in y == {present[-1:].tolist()[0]!r} ~ x, or use "
            "likelihood='ordinal', or 'logistic' for several classes.",
        )
    # A column brings its own order to ratings, and has to declare one.
    takes_order = isinstance(y, np.ndarray) if likelihood.is_ordered else len(present) == 2
    if levels is None or not takes_order or len(present) < 2:
        return y, None
    classes = present[np.argsort([levels.index(label) for label in present.tolist()])]
    return targets.encode(values, likelihood, classes), classes
