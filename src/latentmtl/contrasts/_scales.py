"""From the linear predictor back to the response."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from latentmtl._checks import check_option
from latentmtl._formula import Formula
from latentmtl._report.report import Report
from latentmtl._rows.transform import BoxCox
from latentmtl._typing import Array


class Scale(NamedTuple):
    """A rising function of the linear predictor."""

    function: Callable[[Array], Array]
    slope: Callable[[Array], Array]

    def columns(self, estimate: Array, std: Array, df: Array, reach: Array) -> dict[str, Array]:
        """Transform estimates and their limits, and their errors by the delta method."""
        with np.errstate(over="ignore"):
            return {
                "estimate": self.function(estimate),
                "std": self.slope(estimate) * std,
                "df": df,
                "lower": self.function(estimate - reach),
                "upper": self.function(estimate + reach),
            }


def _power_of(base: float) -> Scale:
    return Scale(lambda x: base**x, lambda x: np.log(base) * base**x)


SAME, _EXP = Scale(np.asarray, np.ones_like), Scale(np.exp, np.exp)
_PROBABILITY = Scale(expit, lambda x: expit(x) * expit(-x))
_OF_RESPONSES = {
    "log": _EXP,
    "log2": _power_of(2.0),
    "log10": _power_of(10.0),
    "log1p": Scale(np.expm1, np.exp),
    "sqrt": Scale(lambda x: np.maximum(x, 0) ** 2, lambda x: 2 * np.maximum(x, 0)),
}


def scale_of(fit: Report, scale: str, of_pairs: bool) -> Scale:
    """Return the function that takes means to the scale, or their differences to ratios."""
    check_option("scale", scale, ("link", "response"))
    likelihood, formula = fit.description.likelihood, fit.schema.columns.preprocessor
    if scale == "link":
        return SAME
    if likelihood.log_link or (
        of_pairs and (likelihood.logit_link or likelihood._has_alternatives)
    ):
        return _EXP
    if likelihood.logit_link and not likelihood.is_ordered:
        return _PROBABILITY
    if not likelihood.identity_link:
        raise ValueError(
            "scale='response' needs one mean of y for each linear predictor, by a log or logit "
            f"link, which {likelihood!r} does not have. Use scale='link', or predict."
        )
    of_formula = _of_response(formula, of_pairs) if isinstance(formula, Formula) else SAME
    if fit.schema.transform is None:
        return of_formula
    if of_formula is not SAME:
        raise ValueError(
            "scale='response' cannot undo both the formula's left side and target_transform. Fit "
            "with one of them, or use scale='link'."
        )
    return _of_transform(fit.schema.transform, of_pairs)


def _of_transform(transform: BoxCox, of_pairs: bool) -> Scale:
    """Undo ``target_transform``. Only the plain logarithm turns a difference into a ratio."""
    if not (transform.power or transform.shift):
        return _EXP
    if of_pairs:
        raise ValueError(
            f"scale='response' cannot undo target_transform={transform.name!r}, with a shift of "
            f"{transform.shift:g}, in a difference. Use scale='link', or decisions.effect_table."
        )
    return Scale(transform.inverse, lambda z: np.exp(-transform.log_slope(z)))


def _of_response(formula: Formula, of_pairs: bool) -> Scale:
    """Undo the function that a formula's left side applies, if it applies one."""
    response = formula._parsed().response
    if response.kind == "name":
        return SAME
    known = list(_OF_RESPONSES)[: 3 if of_pairs else None]
    function = str(response.value).removeprefix("np.")
    if response.kind == "call" and function in known and len(response.parts) == 1:
        return _OF_RESPONSES[function]
    raise ValueError(
        f"scale='response' cannot undo {response.text!r}{' in a difference' * of_pairs}; it undoes "
        f"{known}. Use scale='link'."
    )
