"""All that a formula can call.

A function takes values, under the names that R gives its arguments, with ``_`` for a dot. One that
learns from the training rows has a first argument ``learned``. That is given a function of no
arguments, which it runs in fit, and whose result it returns then and ever after.
"""

from collections.abc import Callable
from difflib import get_close_matches

from latentmtl._formula.functions import arithmetic, bases, factors, summaries
from latentmtl._formula.values import Value

FUNCTIONS: dict[str, Callable[..., Value]] = {
    **arithmetic.FUNCTIONS,
    **summaries.FUNCTIONS,
    **factors.FUNCTIONS,
    **bases.FUNCTIONS,
}
_ELSEWHERE = {
    "offset": "offset() stands alone, and is added with +.",
    "s": "s() stands alone, and is added with +.",
    "cbind": "cbind() is the whole left side of a formula for binomial counts.",
}


def why_unknown(function: str) -> str:
    """Explain that a formula cannot call this."""
    similar = get_close_matches(function[:40], FUNCTIONS, 1, 0.75)
    advice = f"Write {similar[0]}(), or compute" if similar else "Compute"
    unknown = f"A formula has no function {function:.40}(). {advice} the column before the fit."
    return _ELSEWHERE.get(function, unknown)
