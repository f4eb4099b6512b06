"""Targets of any kind, of which some are only known to lie beyond a limit."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import logit

from latentmtl._typing import Array
from latentmtl.likelihoods._all_names import LIKELIHOODS
from latentmtl.likelihoods._base import Likelihood
from latentmtl.likelihoods._censored_gaussian import (
    CANNOT_SIMULATE,
    FLAGS,
    CensoredGaussianLikelihood,
    check_flags,
    check_some_are_known,
)
from latentmtl.likelihoods._dispersion import with_dispersion
from latentmtl.likelihoods._optional import is_summarised, other_starts
from latentmtl.likelihoods._predictor import Predictor
from latentmtl.likelihoods._tails import expected_log_tail, of_rows
from latentmtl.likelihoods._training_summary import TrainingSummary
from latentmtl.likelihoods._wrapper import WrappingLikelihood


class CensoredLikelihood(WrappingLikelihood):
    """Another likelihood, where some rows hold a limit in place of the truth.

    Sales in a week that sold out say only that demand was at least as much, and a machine that
    still runs will fail at some later time. Such a row counts with the probability of all that it
    allows. ``predict``, quantiles and draws are about the uncensored truth.

    Parameters
    ----------
    likelihood : str or Likelihood
        That of the truth. It needs a distribution function, ``cdf``, which those of counts,
        amounts and durations have. "gaussian" fits ``CensoredGaussianLikelihood``.
    censoring_column : str or int
        The column of X that is 1 where the truth is at least y, -1 where it is at most y, and 0
        where it is y. It is not a feature, and rows to predict do not need it.

    Notes
    -----
    The fitted attributes are those of the other likelihood, such as ``shape_``. A limit may
    depend on the features and on earlier rows. If whoever set the limits knew more of a task than
    that, as a planner knows an outlet's size, give what they knew as a feature.

    Examples
    --------
    >>> import numpy as np, pandas as pd
    >>> from latentmtl import LatentMTL
    >>> from latentmtl.likelihoods import CensoredLikelihood
    >>> demand = np.random.default_rng(0).poisson(3.0, 2000)
    >>> X = pd.DataFrame({"outlet": np.arange(2000) % 20, "sold_out": demand >= 3})
    >>> likelihood = CensoredLikelihood("poisson", "sold_out")
    >>> model = LatentMTL(likelihood=likelihood, task_column="outlet")
    >>> print(model.fit(X, np.minimum(demand, 3)).predict(X).mean().round(1))
    3.0
    """

    loss_name = "censored_log_loss"
    _targets_sum_to_rates = False
    _named = LIKELIHOODS

    def __init__(self, likelihood: str | Likelihood, censoring_column: str | int) -> None:
        self.likelihood = likelihood
        self.censoring_column = censoring_column

    def check(self) -> None:
        """Refuse a likelihood whose targets cannot be censored."""
        super().check()
        truth = with_dispersion(self._given)
        if truth.is_classifier or FLAGS in truth.column_names(has_targets=True):
            raise ValueError(
                f"CensoredLikelihood has likelihood={self.likelihood!r}, but needs one of counts "
                "or amounts that is not yet censored, such as 'negative_binomial'."
            )
        if truth._has_exact_evidence and (
            truth.column_names(has_targets=True) or getattr(truth, "noise", "") == "task"
        ):
            raise ValueError(
                f"CensoredLikelihood has likelihood={truth!r}, but censored Gaussian rows have one "
                "noise variance. Use 'gaussian', or 'gamma' if the noise grows with y."
            )

    def _to_fit(self) -> Likelihood:
        truth = with_dispersion(self._given)._to_fit()
        if truth._has_exact_evidence:
            return CensoredGaussianLikelihood(self.censoring_column)
        return self._around(truth)

    # Reading rows.

    def column_names(self, has_targets: bool) -> dict[str, Any]:
        """Add the column of flags, which say how to read y."""
        flags = {FLAGS: self.censoring_column} if has_targets else {}
        return super().column_names(has_targets) | flags

    def check_targets(self, y: Array) -> None:
        """Refuse flags other than -1, 0 and 1, and limits that the truth cannot have."""
        check_flags(self.censoring_column, self.columns_[FLAGS])
        super().check_targets(y)

    def summarised(self, y: Array, offset: Array | None) -> Array:
        """Return what the other likelihood needs, or else the flags."""
        own = super().summarised(y, offset)
        return self.columns_[FLAGS] if own is None else own

    def prepared(self, summary: TrainingSummary) -> Self:
        """Prepare the other likelihood."""
        if not is_summarised(self._given):  # The summary is of the flags.
            check_some_are_known(self.censoring_column, summary)
            return self
        return super().prepared(summary)

    def rivals(self) -> Sequence[Self]:
        """Censor the wrapped likelihood's other starts."""
        return [self._around(each) for each in other_starts(self._inner)]

    # Fitting.

    def first_expectation(self, y: Array, mean: Array) -> tuple[Array, Array, Array]:
        """Take each limit for the truth."""
        return self._inner.first_expectation(y, mean)

    def log_density(self, y: Array, predictor: Array) -> tuple[Array, Array, Array]:
        """Return the log-likelihood and its derivatives."""
        return self._with_tails(self._inner.log_density(y, predictor), y, predictor, np.zeros(1))

    def expectation(self, y: Array, mean: Array, variance: Array) -> tuple[Array, Array, Array]:
        """Return the expected log-likelihood, by quadrature in censored rows."""
        return self._with_tails(self._inner.expectation(y, mean, variance), y, mean, variance)

    def _with_tails(
        self, uncensored: Sequence[Array], y: Array, mean: Array, variance: Array
    ) -> tuple[Array, Array, Array]:
        """Replace the value, slope and curvature of the censored rows."""
        *terms, y, side, mean, variance = np.broadcast_arrays(
            *uncensored, y, self.columns_[FLAGS], mean, variance
        )
        result, rows = np.array(terms), np.flatnonzero(side)
        if len(rows):
            truth, limit = of_rows(self._inner, rows, y.shape), y.flat[rows]
            precision = truth.log_density(limit, truth.working_response(limit, None))[2]
            precision = np.maximum(np.abs(precision), 0.1 / self._spread**2)
            side, mean, variance = (each.flat[rows] for each in (side, mean, variance))
            try:
                tails = expected_log_tail(truth, limit, side, mean, variance, precision)
            except NotImplementedError as error:
                raise ValueError(f"Censoring needs a distribution function. {error}") from error
            tails[2] = np.maximum(tails[2], 1e-9 * precision)
            result.reshape(3, -1)[:, rows] = tails
        return result[0], result[1], result[2]

    def diagnostic_statistics(self, y: Array, mean: Array, variance: Array) -> Sequence[Array]:
        """Return the other likelihood's."""
        return self._inner.diagnostic_statistics(y, mean, variance)

    def describe_fit(self, diagnostics: Array) -> tuple[dict[str, Any], str | None]:
        """Report as the other likelihood does."""
        return self._inner.describe_fit(diagnostics)

    def _wider_family(self) -> Likelihood | None:
        wider = self._inner._wider_family()
        return None if wider is None else CensoredLikelihood(wider, self.censoring_column)

    def _dispersion_under(self, wider: Any, mean_count: float) -> float:
        return self._inner._dispersion_under(wider._inner, mean_count)

    def _allowing_for(self, dispersion: float, diagnostics: Array) -> Array:
        # Residuals from limits say nothing of the dispersion, so only the wider family does.
        return (
            diagnostics if self._wider_family() is None else np.full(diagnostics.shape, dispersion)
        )

    # Predicting the truth.

    def predictive_moments(self, predictor: Predictor) -> tuple[Array, Array]:
        """Return the moments of the uncensored truth."""
        return self._inner.predictive_moments(predictor)

    def cdf(self, y: Array, predictor: Array) -> Array:
        """Return the probability that the truth is at most y."""
        return self._inner.cdf(y, predictor)

    def quantile(self, predictor: Predictor, level: float) -> Array:
        """Return a quantile of the uncensored truth."""
        return self._inner.quantile(predictor, level)

    def sample(self, predictor: Array, rng: np.random.Generator) -> Array:
        """Draw the truth, unless some of the rows at hand are censored."""
        if np.any(self.columns_.get(FLAGS, 0)):
            raise ValueError(CANNOT_SIMULATE)
        return self._inner.sample(predictor, rng)

    def _predictor_of(self, mean: Array) -> Array:
        """Return the known linear predictors that give these means."""
        at_zero = self.predictive_moments(Predictor.known(np.zeros(mean.shape)))[0]
        if self.log_link:
            return np.log(np.maximum(mean / at_zero, 1e-100))
        if self.logit_link:
            return logit(np.clip(mean / np.maximum(2 * at_zero, 1e-100), 1e-15, 1 - 1e-15))
        return mean - at_zero

    def loss(self, y: Array, predicted: Array) -> Array:
        """Return minus the log-likelihood, which lets a prediction pass a limit."""
        return -self.log_probability(y, self._predictor_of(predicted))

    def score(self, y: Array, predicted: Array, weight: Array | None) -> float:
        """Return D squared: the share explained of the deviance that one predictor leaves."""
        if np.ptp(y) == 0:  # There is nothing to explain, as with R squared of a constant.
            return float(np.array_equal(y, predicted))
        best = np.where(self.columns_[FLAGS], 0.0, -self.loss(y, y))

        def deviance(predictor: Any) -> float:
            found = self.log_probability(y, np.broadcast_to(predictor, y.shape))
            return float(np.average(best - found, weights=weight))

        guess, reach = np.median(self.working_response(y, None)), 10 * self._spread
        at_first = minimize_scalar(deviance, bounds=(guess - reach, guess + reach)).fun
        return float(1 - deviance(self._predictor_of(predicted)) / max(at_first, 1e-100))
