"""Handing a likelihood the terms of ``zero_formula`` and ``dispersion_formula``."""

from collections.abc import Mapping
from copy import copy
from typing import Any

from latentmtl.likelihoods._all_names import LIKELIHOODS
from latentmtl.likelihoods._base import Likelihood
from latentmtl.likelihoods._linear_parts import DISPERSION, ZERO, FromFormula

_THAT_HAVE_ONE = {
    ZERO: "'zero_inflated_negative_binomial' or 'hurdle_gamma'",
    DISPERSION: "'gaussian', 'negative_binomial', 'gamma' or 'beta'",
}


def with_part_formulas(likelihood: Any, parts: Mapping[str, FromFormula]) -> Likelihood:
    """Return a likelihood whose parts have these columns. A zero part has at least an intercept."""
    left = dict(parts)
    result = _given_to(likelihood, left)
    for name in left:
        raise ValueError(
            f"{name}_formula needs a likelihood with a {name} part, such as "
            f"{_THAT_HAVE_ONE[name]}, but likelihood={likelihood!r} has none."
        )
    return result


def _given_to(likelihood: Any, left: dict[str, FromFormula]) -> Likelihood:
    """Give each part to the outermost likelihood that takes it, and strike it off."""
    result: Any = LIKELIHOODS[likelihood]() if isinstance(likelihood, str) else copy(likelihood)
    settings = result.get_params(deep=False)
    for name in (ZERO, DISPERSION):
        if (argument := f"{name}_features") not in settings:
            continue
        if name in left and settings[argument] is not None:
            raise ValueError(f"{name}_formula and {argument} both give that part. Leave one out.")
        if name in left or (name == ZERO and settings[argument] is None):
            setattr(result, argument, left.pop(name, FromFormula(columns=[], has_intercept=True)))
    if "likelihood" in settings:
        result.likelihood = _given_to(result.likelihood, left)
    return result
