"""Real targets with outliers."""

from collections.abc import Sequence
from copy import copy
from numbers import Real
from typing import Any, Self

import numpy as np
from scipy.special import betaln, digamma, polygamma, stdtr, stdtrit

from latentmtl._typing import Array
from latentmtl.likelihoods._one_pass import OnePassLikelihood
from latentmtl.likelihoods._predictor import Predictor
from latentmtl.likelihoods._training_summary import TrainingSummary

_LOG_DFS = (np.log(3.5), np.log(1e3))
"""Left free, gross errors drive df to 1 or below, which leaves predictions without a variance and
wastes the good rows. At this limit, normal rows keep about nine tenths of their information."""
_FIRST_DF = 4.0
_FLOOR = 0.1
"""The share of the scale mixture's curvature that an outlier keeps. Without it, a step in a weight
that only outliers inform would have no limit."""
_FENCE = 3.0
"""Tukey's "far out": this many interquartile ranges beyond a quartile."""
_NEXT_FENCE, _WIDER, _MOST_RANGES = 30.0, 2.0, 4
"""Each further start reaches this much further, and must find a deviation this much wider."""


class StudentTLikelihood(OnePassLikelihood):
    """Real targets that are the linear predictor plus ``scale`` times Student's t.

    A row loses its influence as it moves away from the fit, so gross errors in y do little harm,
    however large they are. Errors in X are another matter.

    Parameters
    ----------
    df : float or "auto", default="auto"
        The degrees of freedom: 1 is the Cauchy distribution, and many are the normal. "auto"
        learns them, between 3.5 and 1,000. With 2 or fewer, a new target's variance is infinite.

    Attributes
    ----------
    df_ : float
        The degrees of freedom.
    scale_ : float
        The noise's scale. Its standard deviation is ``scale_ * sqrt(df_ / (df_ - 2))``.

    Notes
    -----
    All tasks share one scale, so a task that lies far from the others can be ignored whole, with a
    warning. ``lower_bound_`` is an approximation, and not a strict bound. If a stream's first batch
    has no outliers, it takes some hundreds of rows to learn that there are any.
    """

    identity_link = True
    loss_name = "mean_absolute_error"

    # Two fences, and the deviation of the targets within them: ours, then those of other starts.
    _ranges: tuple[tuple[float, float, float], ...] = ((-np.inf, np.inf, 1.0),)

    def __init__(self, df: float | str = "auto") -> None:
        self.df = df

    @property
    def _scale(self) -> float:
        return float(np.exp(self.parameters_[0]))

    @property
    def _df(self) -> float:
        return float(np.exp(self.parameters_[1]) if self.df == "auto" else self.df)

    def check(self) -> None:
        """Refuse degrees of freedom that are not positive and finite."""
        df: Any = self.df
        is_number = isinstance(df, Real) and not isinstance(df, bool)
        if not (0 < df < np.inf if is_number else isinstance(df, str) and df == "auto"):
            raise ValueError(f"df={df!r} is not valid. Use a finite number > 0 or 'auto'.")

    def summarised(self, y: Array, offset: Array | None) -> Array:
        """Return the targets less the offset."""
        return y if offset is None else y - offset

    def prepared(self, summary: TrainingSummary) -> Self:
        """Fence in the bulk of the targets, since their spread sets the units and the priors."""
        for tail in (0.25, 0.1, 0.03, 0.0):  # Most targets may be equal.
            low, high = summary.quantiles([tail, 1 - tail])
            if high > low:
                break
        values, shares = summary.values, summary.shares
        beyond = np.maximum(low - values, values - high)
        ranges: list[tuple[float, float, float]] = []
        reach = _FENCE * (high - low)
        while True:
            inside = np.clip(values, low - reach, high + reach)
            deviation = float(np.sqrt(shares @ (inside - shares @ inside) ** 2)) or 1.0
            if not ranges or deviation > _WIDER * ranges[-1][2]:
                ranges.append((float(low - reach), float(high + reach), deviation))
            if not (outside := beyond[beyond > reach]).size:
                break
            reach = max(_NEXT_FENCE * reach, 2 * outside.min())
        result = copy(self)
        result._ranges = tuple(ranges[:_MOST_RANGES])
        return result

    def rivals(self) -> Sequence[Self]:
        """Offer wider fences: far targets may be real, in large tasks or after a rare event."""
        result = [copy(self) for _ in self._ranges[1:]]
        for start, own in zip(result, self._ranges[1:], strict=True):
            start._ranges = (own,)
        return result

    def working_response(self, y: Array, offset: Array | None) -> Array:
        """Return y, with far outliers drawn in to the fences."""
        return np.clip(self.summarised(y, offset), *self._ranges[0][:2])

    def initial_parameters(self, spread: float) -> Array:
        """Start the logarithms of the scale and of any degrees of freedom that are learned."""
        return np.log([0.6 * spread, _FIRST_DF] if self.df == "auto" else [0.6 * spread])

    def parameter_limits(self, spread: float) -> tuple[Any, Any]:
        """Keep the squared scale above zero and finite, and the degrees of freedom in range."""
        limits = np.array([(np.log(spread * self.least_noise_**0.5), np.log(1e120)), _LOG_DFS])
        return tuple(limits[: 2 if self.df == "auto" else 1].T)

    def parameter_penalty(self) -> float:
        """Keep the noise off zero where Psi could do its work, as under the Gaussian."""
        return -2 * self.regularization_ * self.parameters_[0]

    def _in_log_spread(self, log_spread: Array) -> Array:
        """Return the log-likelihood from ``log(1 + residual**2 / (df * scale**2))``."""
        df = self._df
        constant = -betaln(0.5, 0.5 * df) - 0.5 * np.log(df) - self.parameters_[0]
        return constant - 0.5 * (df + 1) * log_spread

    def log_probability(self, y: Array, predictor: Array) -> Array:
        """Return the log-likelihood."""
        return self.log_density(y, predictor)[0]

    def log_density(self, y: Array, predictor: Array) -> tuple[Array, Array, Array]:
        """Return the exact log-likelihood and its derivatives. Outliers have negative curvature."""
        df, residual = self._df, y - predictor
        unit = df * self._scale**2
        square = residual**2 / unit
        precision = (df + 1) / unit / (1 + square)
        value = self._in_log_spread(np.log1p(square))
        return value, precision * residual, precision * (2 / (1 + square) - 1)

    def first_expectation(self, y: Array, mean: Array) -> tuple[Array, Array, Array]:
        """Weigh the rows by their distance from the overall level, on the scale of all of y."""
        residual, df = y - mean, self._df
        precision = (df + 1) / (df * self._scale**2 + self._ranges[0][2] ** 2 + residual**2)
        return self.log_density(y, mean)[0], precision * residual, precision

    def expectation_and_statistics(
        self, y: Array, mean: Array, variance: Array
    ) -> tuple[tuple[Array, Array, Array], Sequence[Array]]:
        """Approximate the expected log-likelihood by a function whose curvature is positive.

        The statistics are what the derivatives in the scale and the degrees of freedom are made of.
        """
        df, residual = self._df, y - mean
        unit, discount = df * self._scale**2, _discount(df)[0]
        x, u = residual**2 / unit, variance * (discount / unit)
        log_spread, in_x, in_u = _log_spread(x, u)
        of_variance, factor = u * in_u, (df + 1) / unit
        share = x * in_x + of_variance
        curvature = discount * factor * np.maximum(in_u, 1e-12)
        terms = self._in_log_spread(log_spread), factor * in_x * residual, curvature
        return terms, (np.ones(1), log_spread, share, of_variance, share * (1 - share))

    def update_parameters(self, sums: Array) -> Array:
        """Take a Newton step. A *share* is minus the log spread's slope in log(df * scale**2)."""
        df, (count, log_spread, share, of_variance, share_slope) = self._df, sums
        half, size = 0.5 * df, len(self.parameters_)
        in_scale = (df + 1) * share - count
        direct = half * (count * (digamma(half + 0.5) - digamma(half)) - log_spread)
        in_df = direct + 0.5 * in_scale - (half + 0.5) * of_variance * _discount(df)[1]
        trigamma = count * half**2 * (polygamma(1, half + 0.5) - polygamma(1, half))
        in_both = (df + 1) * share_slope - df * share
        in_df_twice = (half + 0.5) * share_slope - df * share - direct - trigamma
        curvature = np.array([[2 * (df + 1) * share_slope, in_both], [in_both, in_df_twice]])
        gradient = np.array([in_scale, in_df])
        return super().update_parameters(np.append(gradient[:size], curvature[:size, :size]))

    def describe_fit(self, diagnostics: Array) -> tuple[dict[str, Any], str | None]:
        """Report the degrees of freedom and the scale."""
        return {"df_": self._df, "scale_": self._scale}, None

    def predictive_moments(self, predictor: Predictor) -> tuple[Array, Array]:
        """Add the noise's variance to the predictor's."""
        df, (mean, variance) = self._df, predictor.moments()
        return mean, variance + (self._scale**2 * df / (df - 2) if df > 2 else np.inf)

    def cdf(self, y: Array, predictor: Array) -> Array:
        """Return the probability of a target up to y."""
        return stdtr(self._df, (y - predictor) / self._scale)

    def quantile(self, predictor: Predictor, level: float) -> Array:
        """Return a quantile of the predictor plus the noise."""
        df, scale = self._df, self._scale
        return predictor.quantile_with_noise(
            level, lambda noise: stdtr(df, noise / scale), lambda p: scale * stdtrit(df, p)
        )

    def sample(self, predictor: Array, rng: np.random.Generator) -> Array:
        """Draw targets."""
        return predictor + self._scale * rng.standard_t(self._df, predictor.shape)

    def loss(self, y: Array, predicted: Array) -> Array:
        """Return the absolute error, in whose differences a gross error counts as one row."""
        return np.abs(y - predicted)


def _log_spread(x: Array, u: Array) -> tuple[Array, Array, Array]:
    """Approximate ``E[log(1 + r**2)]``, for r normal with squared mean x and variance u.

    Returns ``log(1 + x + w * g)``, and its slopes in x and u. The exact slope in u is negative in
    outliers, which evidence cannot hold. The gamma scale mixture has w = u and g = 1: that
    overstates the cost of uncertainty so much that 4 degrees of freedom are learned as 10. Here w
    is just above the exact value at x = 0, and g falls with x as the exact cost does, to a floor.
    """
    fading = 1 / (1 + u)
    w, w_in_u = 0.5 * u * (1 + fading), 0.5 * (1 + fading * fading)
    near = 1 + 2 * u
    inverse = 1 / (near + x)
    h = near * inverse
    falling = (1 - _FLOOR) * h
    g = _FLOOR + falling * h
    spread = x + w * g
    change, reciprocal = 2 * w * falling * inverse, 1 / (1 + spread)
    in_u = w_in_u * g + 2 * change * (1 - h)
    return np.log1p(spread), (1 - change * h) * reciprocal, in_u * reciprocal


def _discount(df: float) -> tuple[float, float]:
    """Return the factor on u that makes the mean curvature Fisher's information.

    It gives back to all rows what the outliers' negative curvature would have. The second result
    is the slope of its logarithm in that of df.
    """
    fisher = (df + 1) * (df + 5)
    excess = 3 + 2 * _FLOOR * (df + 3.5)
    slope = df * (excess * (2 * df + 6) / fisher - 2 * _FLOOR) / (fisher + excess)
    return fisher / (fisher + excess), slope
