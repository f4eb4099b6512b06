"""Targets with more zeros than another likelihood gives, or with zeros that it cannot have."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, logit

from latentmtl._typing import Array
from latentmtl.likelihoods._base import Likelihood
from latentmtl.likelihoods._deviance import deviance
from latentmtl.likelihoods._dispersion import with_dispersion
from latentmtl.likelihoods._linear_parts import ZERO, PartRequest
from latentmtl.likelihoods._logistic import LogisticLikelihood
from latentmtl.likelihoods._poisson import PoissonLikelihood
from latentmtl.likelihoods._predictor import Predictor
from latentmtl.likelihoods._row_parameters import Terms, row_derivatives_of
from latentmtl.likelihoods._truncated import ZeroTruncated
from latentmtl.likelihoods._tweedie import TweedieLikelihood
from latentmtl.likelihoods._with_part import LikelihoodWithPart

_MOST_LOG_ODDS = 25.0
_LEAST_CURVATURE = 1e-9


class _ZeroMixture(NamedTuple):
    """What each row says of a mixture of zeros and the rest."""

    terms: Terms
    share: Array  # the probability that it is the rest's
    unknown: Array  # the variance of that event
    slope: Array  # in the zero part's log-odds, as the next is
    curvature: Array


def _softplus(mean: Array, variance: Array) -> tuple[Any, Array, Array]:
    """Average ``log(1 + exp(x))`` and its two derivatives over a normal x."""
    if variance.any():
        mean, variance = np.broadcast_arrays(mean, variance)
        value, slope, curvature = LogisticLikelihood().expectation(0 * mean, mean, variance)
    else:
        value, slope, curvature = LogisticLikelihood().log_density(np.zeros(1), mean)
    return -value, -slope, curvature


def _excess(diagnostics: Array) -> float:
    """Return the z score of Pearson's statistic, if the counts are Poisson."""
    if len(diagnostics) < 3:
        return 0.0
    squares, share, n_rows = diagnostics
    return float((squares - share) * np.sqrt(n_rows / (2 * share))) if share else 0.0


class _WithZeroPart(LikelihoodWithPart):
    """A zero with the probability ``expit(part)``, and otherwise a draw from ``_rest``."""

    _part_name = ZERO
    non_negative = True
    _targets_sum_to_rates = False

    def __init__(self, likelihood: str | Likelihood, zero_features: Any = None) -> None:
        self.likelihood = likelihood
        self.zero_features = zero_features

    @property
    def _request(self) -> PartRequest:
        return PartRequest(ZERO, self.zero_features, may_vary=True)

    @property
    def _inner(self) -> Likelihood:
        result = super()._inner
        result.parameters_ = self.parameters_[: -self._width]
        result._linear_parts = {
            name: part for name, part in self._linear_parts.items() if name != ZERO
        }
        return result

    @property
    def _inner_has_zeros(self) -> bool:
        return self.is_discrete or isinstance(self._given, TweedieLikelihood)

    @property
    def _rest(self) -> Likelihood:
        """The distribution of the rows that the zero part leaves."""
        return self._inner

    @property
    def _rest_has_zeros(self) -> bool:
        return self._inner_has_zeros

    def check(self) -> None:
        """Refuse a likelihood of anything but counts, amounts or shares."""
        super().check()
        given = self._given
        is_plain = not given.is_classifier and "censoring_column" not in given.column_names(True)
        if not (is_plain and (given.non_negative or given.logit_link)) or isinstance(
            given, _WithZeroPart
        ):
            raise ValueError(
                f"{type(self).__name__} has likelihood={self.likelihood!r}, but needs one of "
                "counts, amounts or shares, such as 'negative_binomial' or 'gamma'. Any "
                "CensoredLikelihood goes on the outside."
            )

    def _to_fit(self) -> Likelihood:
        return self._around(with_dispersion(self._given))

    def check_targets(self, y: Array) -> None:
        """Refuse negative targets, and positive ones that the other likelihood refuses."""
        Likelihood.check_targets(self, y)
        if y.any():
            super().check_targets(y if self._inner_has_zeros else np.where(y > 0, y, y[y > 0][0]))

    # Fitting.

    def _for_the_rest(self, y: Array) -> Array:
        """Replace any zeros that it cannot have. Their rows will count for nothing there."""
        return y if self._rest_has_zeros else np.where(y > 0, y, self._part["mean_target"])

    def working_response(self, y: Array, offset: Array | None) -> Array:
        """Take each zero for a typical target."""
        return self._inner.working_response(np.where(y > 0, y, self._part["mean_target"]), offset)

    def initial_parameters(self, spread: float) -> Array:
        """Give the zero part all the zeros, or half of them if the rest can have some."""
        share = self._part["zero_share"] * (0.5 if self._rest_has_zeros else 1.0)
        first = np.clip(logit(share), -_MOST_LOG_ODDS, _MOST_LOG_ODDS) * self._part["constant"]
        return np.append(self._inner.initial_parameters(spread), first)

    def parameter_limits(self, spread: float) -> tuple[Any, Any]:
        """Keep the log-odds finite, which without extra zeros they are not."""
        inner, own = self._inner, np.full(self._width, _MOST_LOG_ODDS)
        low, high = np.broadcast_arrays(*inner.parameter_limits(spread), inner.parameters_)[:2]
        return np.append(low, -own), np.append(high, own)

    def _mixed(self, y: Array, rest: Terms) -> _ZeroMixture:
        """Add the zero part to the rest's terms.

        With the log-odds z, the log-likelihood is ``log(1 - expit(z)) + log(p(y) + [y = 0] e^z)``.
        It is averaged over z. Putting the expected log p in it gives a bound, as in EM.
        """
        (odds, variance), (value, slope, curvature) = self._predictor(), rest
        of_part, is_positive = _softplus(odds, variance), y > 0
        of_zero, share, unknown = 0.0, is_positive * 1.0, np.zeros(1)
        if self._rest_has_zeros:
            of_zero, share, unknown = _softplus(value - odds, variance)
            share, unknown = np.where(is_positive, 1.0, share), ~is_positive * unknown
        value = np.where(is_positive, value, odds + of_zero) - of_part[0]
        terms = value, share * slope, share * curvature
        return _ZeroMixture(terms, share, unknown, 1 - share - of_part[1], of_part[2] - unknown)

    def log_density(self, y: Array, predictor: Array) -> Terms:
        """Return the log-likelihood and its derivatives. A zero's curvature may be negative."""
        rest = self._rest.log_density(self._for_the_rest(y), predictor)
        mixture = self._mixed(y, rest)
        value, slope, curvature = mixture.terms
        return value, slope, curvature - mixture.unknown * rest[1] ** 2

    def expectation(self, y: Array, mean: Array, variance: Array) -> Terms:
        """Return a bound on the expected log-likelihood."""
        return _concave(
            self._mixed(y, self._rest.expectation(self._for_the_rest(y), mean, variance))[0]
        )

    def first_expectation(self, y: Array, mean: Array) -> Terms:
        """Start from the rows that are not zero."""
        rest = self._rest.first_expectation(np.where(y > 0, y, self._part["mean_target"]), mean)
        return _concave(tuple((y > 0) * each for each in rest))

    def _row_derivatives(
        self, y: Array, mean: Array, variance: Array
    ) -> tuple[Terms, Sequence[Array]]:
        rest, inner = row_derivatives_of(self._rest, self._for_the_rest(y), mean, variance)
        terms, share, unknown, slope, curvature = self._mixed(y, rest)
        # Louis (1982): the rest's information counts by its share, less the variance of the score
        # over which of the two a zero came from.
        gradient = inner[: (count := int(np.sqrt(len(inner))))]
        crossed, hessian = [unknown * each for each in gradient], []
        for a, own in enumerate(crossed, 1):
            pairs = zip(inner[a * count :], gradient, strict=False)
            hessian += [*(share * second - own * first for second, first in pairs), own]
        derivatives = [*(share * each for each in gradient), slope, *hessian, *crossed, curvature]
        return _concave(terms), derivatives

    def diagnostic_statistics(self, y: Array, mean: Array, variance: Array) -> Sequence[Array]:
        """Return Poisson's own statistic for the counts above zero, and a one that counts them."""
        if not isinstance(self._given, PoissonLikelihood):
            return ()
        expected, spread = ZeroTruncated(self._given).predictive_moments(Predictor.known(mean))
        # The constant keeps rare events from swamping the sum, and leaves its expectation at one.
        pearson = ((y - expected) ** 2 + 0.1) / (spread + 0.1) + np.minimum(spread * variance, 1.0)
        return (y > 0) * pearson, (y > 0) * 1.0

    def _for_wider_counts(self, diagnostics: Array) -> Likelihood | None:
        """Return the same with negative binomial counts, if those may be more likely."""
        has_excess = _excess(diagnostics) > 1
        return type(self)("negative_binomial", self.zero_features) if has_excess else None

    def describe_fit(self, diagnostics: Array) -> tuple[dict[str, Any], str | None]:
        """Report the other likelihood's parameters, and the zero part."""
        inner, warning = self._inner, None
        own = inner.describe_fit(diagnostics)[0] if len(inner.parameters_) else {}
        if not self.regularization_ and _excess(diagnostics) > 4:  # Else the evidence has decided.
            warning = (
                "The counts above zero are overdispersed, so intervals will be too narrow. Use "
                "'negative_binomial' in place of 'poisson'."
            )
        return own | self._described_part(), warning

    # Predicting.

    def _chance_of_rest(self) -> Array:
        """Return the probability that the zero part leaves a row alone."""
        mean, variance = np.broadcast_arrays(*self._predictor())
        odds = Predictor(np.ones((1, *mean.shape)), -mean[None], variance[None], np.zeros(0))
        return LogisticLikelihood().predictive_moments(odds)[0]

    def predictive_moments(self, predictor: Predictor) -> tuple[Array, Array]:
        """Return the moments of a target, zeros included."""
        chance, (mean, variance) = self._chance_of_rest(), self._rest.predictive_moments(predictor)
        return chance * mean, chance * (variance + (1 - chance) * mean**2)

    def cdf(self, y: Array, predictor: Array) -> Array:
        """Return the probability of a target up to y."""
        beyond = 1 - self._rest.cdf(np.maximum(y, 0.0), predictor)
        return (y >= 0) * (1 - self._chance_of_rest() * beyond)

    def _averaged_cdf(self, predictor: Predictor) -> Callable[[Array, Array], Array]:
        chance = np.broadcast_to(self._chance_of_rest(), predictor.mean.shape[1:]).ravel()
        rest = self._rest._averaged_cdf(predictor)
        return lambda y, rows: 1 - chance[rows] * (1 - rest(y, rows))

    def sample(self, predictor: Array, rng: np.random.Generator) -> Array:
        """Draw targets."""
        is_zero = rng.random(predictor.shape) < expit(self._drawn_predictor(predictor.shape, rng))
        return np.where(is_zero, 0.0, self._rest.sample(predictor, rng))

    @property
    def _deviance_power(self) -> float:
        """The other likelihood's or, since the gamma deviance takes no zeros, a Tweedie's."""
        return 1.5 if self._given._deviance_power == 2 else self._given._deviance_power

    @property
    def loss_name(self) -> str:
        """The name of that deviance."""
        names = {0.0: "mean_squared_error", 1.0: "mean_poisson_deviance"}
        return names.get(self._deviance_power, "mean_tweedie_deviance")

    def loss(self, y: Array, predicted: Array) -> Array:
        """Return that deviance."""
        return deviance(y, predicted, self._deviance_power)


def _concave(terms: Sequence[Array]) -> Terms:
    return terms[0], terms[1], np.maximum(terms[2], _LEAST_CURVATURE)


class ZeroInflatedLikelihood(_WithZeroPart):
    """Counts with extra zeros, as from people who never buy beside those who happened not to.

    A row is an extra zero with a probability whose log-odds are linear in some features, and is
    otherwise a count from the other likelihood, which may be zero too. The weights act on that
    count. ``predict``, quantiles and draws are about y itself.

    Parameters
    ----------
    likelihood : str or Likelihood
        That of the counts, such as "poisson" or "negative_binomial".
    zero_features : sequence of str or int, default=None
        The columns of X that move the log-odds. They stay features too. None means all features,
        or under a formula an intercept alone.

    Attributes
    ----------
    zero_intercept_ : float
        The log-odds of an extra zero in a typical task, where those features are zero.
    zero_coef_, zero_coef_names_ : ndarray
        What each feature adds to them, and their names. A category's first level has zero.
    zero_task_std_ : float
        Their standard deviation between tasks, as the evidence finds it. It is zero under a
        formula, with ``regularization=0``, and with censoring.

    Notes
    -----
    The other likelihood's fitted attributes, such as ``shape_``, are here too.

    The zero part has at most 127 features, and intervals take its slopes as known. Poisson counts
    become negative binomial if that is clearly more likely, except with
    ``regularization=0``. If y has no extra zeros, the fit is that of the other likelihood.
    """


class HurdleLikelihood(_WithZeroPart):
    """Zero, or else a positive count, amount or share: whether there is any, and then how much.

    The log-odds of a zero are linear in some features. The weights act on the positive targets.
    Counts are those of the other likelihood with its zeros left out, as in glmmTMB's truncated
    families. ``predict``, quantiles and draws are about y itself, zeros included.

    Parameters
    ----------
    likelihood : str or Likelihood
        That of the positive targets, such as "negative_binomial", "gamma" or "beta".
    zero_features : sequence of str or int, default=None
        The columns of X that move the log-odds. They stay features too. None means all features,
        or under a formula an intercept alone.

    Attributes
    ----------
    zero_intercept_ : float
        The log-odds of a zero in a typical task, where those features are zero.
    zero_coef_, zero_coef_names_ : ndarray
        What each feature adds to them, and their names. A category's first level has zero.
    zero_task_std_ : float
        Their standard deviation between tasks, as the evidence finds it. It is zero under a
        formula, with ``regularization=0``, and with censoring.

    Notes
    -----
    The other likelihood's fitted attributes, such as ``shape_``, are here too.
    """

    _rest_has_zeros = False

    @property
    def _rest(self) -> Likelihood:
        return ZeroTruncated(self._inner) if self.is_discrete else self._inner

    def check(self) -> None:
        """Refuse a Tweedie too."""
        super().check()
        if self._inner_has_zeros and not self.is_discrete:
            raise ValueError(
                "HurdleLikelihood needs amounts that are never zero, but a Tweedie has zeros of "
                "its own. Use HurdleLikelihood('gamma'), or likelihood='tweedie' alone."
            )

    def check_targets(self, y: Array) -> None:
        """Refuse a count between 0 and 1 too."""
        super().check_targets(y)
        if self.is_discrete and len(wrong := y[(y > 0) & (y < 1)]):
            raise ValueError(
                f"y holds {wrong[0]:g}, but a hurdle of counts needs 0 or values from 1 up. For "
                "amounts, use likelihood='hurdle_gamma' or 'tweedie'."
            )
