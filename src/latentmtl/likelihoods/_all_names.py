"""The likelihoods that a string can name, with those that are built around another."""

from collections.abc import Callable
from functools import partial

from latentmtl.likelihoods._base import Likelihood
from latentmtl.likelihoods._names import PLAIN_LIKELIHOODS
from latentmtl.likelihoods._zero_part import HurdleLikelihood, ZeroInflatedLikelihood

LIKELIHOODS: dict[str, Callable[[], Likelihood]] = {
    **PLAIN_LIKELIHOODS,
    "zero_inflated_poisson": partial(ZeroInflatedLikelihood, "poisson"),
    "zero_inflated_negative_binomial": partial(ZeroInflatedLikelihood, "negative_binomial"),
    "hurdle_negative_binomial": partial(HurdleLikelihood, "negative_binomial"),
    "hurdle_gamma": partial(HurdleLikelihood, "gamma"),
}
