"""Summaries of a column, such as its mean. They keep the value that the training rows gave."""

from collections.abc import Callable
from typing import Any

import numpy as np

from latentmtl._formula.limits import TermError
from latentmtl._formula.values import (
    FALSE,
    TRUE,
    Numbers,
    Value,
    column,
    constant,
    constants,
    flag,
    number,
    numbers,
)
from latentmtl._typing import Array

Learned = Callable[[Callable[[], Any]], Any]
_QUARTILES = constant(0, 0.25, 0.5, 0.75, 1)


def present(values: Array) -> Array:
    """Return the values that are not missing, of which there must be some."""
    if not len(result := values[~np.isnan(values)]):
        raise TermError("It has no value in any row.")
    return result


def quantiles(values: Array, shares: Array) -> Array:
    """Return R's default quantiles, rounded as R rounds them, since ties can fall on a break."""
    ordered, place = np.sort(values), 1 + (len(values) - 1) * shares
    below, above = ordered[np.floor(place).astype(int) - 1], ordered[np.ceil(place).astype(int) - 1]
    return np.where(below == above, below, (1 - place % 1) * below + place % 1 * above)


def _summarised(
    learned: Learned, function: Callable[[Array], Any], values: Array, na_rm: Value
) -> Value:
    def summary() -> list[float]:
        if np.isnan(values).any() and not flag(na_rm, "na.rm"):
            raise TermError("It summarises a column with missing values. Add na.rm = TRUE.")
        return list(map(float, np.atleast_1d(function(present(values)))))

    return constant(*learned(summary))


def _of_one(function: Callable[[Array], Any]) -> Callable[..., Value]:
    def summarise(learned: Learned, x: Value, *, na_rm: Value = FALSE) -> Value:
        return _summarised(learned, function, numbers(x).values, na_rm)

    return summarise


def _of_all(function: Callable[[Array], Any]) -> Callable[..., Value]:
    """Return a summary that, as R's ``max``, pools all its arguments."""

    def summarise(learned: Learned, first: Value, *others: Value, na_rm: Value = FALSE) -> Value:
        pooled = np.concatenate([numbers(each).values for each in (first, *others)])
        return _summarised(learned, function, pooled, na_rm)

    return summarise


def _variance(values: Array) -> float:
    return float(values.var(ddof=1)) if len(values) > 1 else np.nan


def _quantile(learned: Learned, x: Value, probs: Value = _QUARTILES, na_rm: Value = FALSE) -> Value:
    shares = constants(probs, "probs")
    if not ((shares >= 0) & (shares <= 1)).all():
        raise TermError("probs must be from 0 to 1.")
    return _summarised(learned, lambda values: quantiles(values, shares), numbers(x).values, na_rm)


def _scale(learned: Learned, x: Value, center: Value = TRUE, scale: Value = TRUE) -> Value:
    """Subtract the mean, and divide by the root mean square of what is left, over n - 1."""
    values = column(x)

    def origin_and_unit() -> list[float]:
        known, origin, unit = present(values), number(center, "center"), number(scale, "scale")
        if numbers(center).is_logical:
            origin = float(known.mean()) if origin else 0.0
        if numbers(scale).is_logical:
            mean_square = ((known - origin) ** 2).sum() / max(len(known) - 1, 1)
            unit = float(np.sqrt(mean_square)) if unit else 1.0
        if not unit:
            raise TermError("It would divide by zero, as for a constant column. Leave it out.")
        return [origin, unit]

    origin, unit = learned(origin_and_unit)
    return Numbers((values - origin) / unit, True)


def _standardize(learned: Learned, x: Value) -> Value:
    """Scale as patsy does, by the deviation over n."""
    values = column(x)
    mean, std = learned(lambda: [float(present(values).mean()), float(present(values).std())])
    return Numbers((values - mean) / std, True)


FUNCTIONS: dict[str, Callable[..., Value]] = {
    "mean": _of_one(np.mean),
    "median": _of_one(np.median),
    "var": _of_one(_variance),
    "sd": _of_one(lambda values: np.sqrt(_variance(values))),
    "min": _of_all(np.min),
    "max": _of_all(np.max),
    "sum": _of_all(np.sum),
    "range": _of_all(lambda values: [values.min(), values.max()]),
    "quantile": _quantile,
    "scale": _scale,
    "center": lambda learned, x: _scale(learned, x, scale=FALSE),
    "standardize": _standardize,
    **{
        f"np.{name}": _of_one(getattr(np, name)) for name in ("mean", "median", "std", "min", "max")
    },
}
