"""Ordered ratings."""

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import replace
from itertools import product
from typing import Any, Self

import numpy as np
from scipy.special import expit, log_expit, logit

from latentmtl._typing import Array
from latentmtl.likelihoods._logistic import LogisticLikelihood
from latentmtl.likelihoods._one_pass import OnePassLikelihood
from latentmtl.likelihoods._predictor import Predictor
from latentmtl.likelihoods._row_parameters import Terms
from latentmtl.likelihoods._training_summary import TrainingSummary

_LOG_GAPS = (-16.0, 6.0)


class OrdinalLikelihood(OnePassLikelihood):
    """Ordered classes, by the cumulative logit: ``logit P(y <= k) = thresholds_[k] - predictor``.

    y holds numbers, of which only the order counts, or is an ordered categorical. The model is a
    classifier: ``predict`` gives the likeliest class, and ``predict_quantile(X, 0.5)`` the median,
    which has the least absolute error.

    Thresholds and a mean intercept cannot be told apart. So, as in R's ``clmm``, the thresholds
    carry the level, ``mean_intercept_`` is 0, and ``intercept_`` is a task's departure from it.

    Attributes
    ----------
    thresholds_ : ndarray of shape (n_classes - 1,)
        Where the linear predictor makes it an even chance that y is above each of ``classes_``.

    Notes
    -----
    ``classes_`` has the ratings that occur in ``fit``, at most 101. ``adapt`` and ``score`` refuse
    others.
    """

    is_classifier = True
    is_ordered = True
    is_discrete = True
    logit_link = True

    # The parameters are the logarithms of the gaps between thresholds, after a shift of them all
    # if no mean intercept does that. The thresholds' weighted mean is the anchor plus the shift.
    _shares: Array  # of the classes in the training rows
    _has_shift: bool
    _anchor = 0.0
    _n_classes = 2  # at least; the first rows of a stream may lack the highest

    def _for_classes(self, n_classes: int) -> Self:
        result = copy(self)
        result._n_classes = n_classes
        return result

    def summarised(self, y: Array, offset: Array | None) -> Array:
        """Return the classes' numbers."""
        return y

    def prepared(self, summary: TrainingSummary) -> Self:
        """Learn how many classes there are, and how frequent."""
        result = copy(self)
        result._shares = np.zeros(max(self._n_classes, int(summary.values[-1]) + 1))
        result._shares[summary.values.astype(np.intp)] = summary.shares
        result._shares = np.maximum(result._shares, 1e-12)
        result._has_shift = not summary.has_mean_intercept
        result._anchor = float(result._centring() @ result._pooled_thresholds())
        return result

    def absorbing(self, intercept: float) -> Self:
        """Move the thresholds in place of the intercept."""
        result = copy(self)
        result._anchor = self._anchor - intercept
        return result

    def _pooled_thresholds(self) -> Array:
        """Return the thresholds that give the classes' shares at a predictor of zero."""
        return np.log(np.cumsum(self._shares[:-1]) / np.cumsum(self._shares[:0:-1])[::-1])

    def _centring(self) -> Array:
        """Weigh the thresholds by what they say of the level, which gaps then leave alone."""
        pooled = self._pooled_thresholds()
        information = (self._shares[:-1] + self._shares[1:]) * expit(pooled) * expit(-pooled)
        return information / information.sum()

    def _in_gaps(self) -> Array:
        """Return the slope of each threshold, on the first axis, in each gap."""
        above = np.tri(len(self._shares) - 1, len(self._shares) - 2, -1)
        return above - self._centring() @ above

    def _gaps(self) -> Array:
        return np.exp(self.parameters_[int(self._has_shift) :])

    def _thresholds(self) -> Array:
        shift = self.parameters_[0] if self._has_shift else 0.0
        return self._anchor + shift + self._in_gaps() @ self._gaps()

    def initial_parameters(self, spread: float) -> Array:
        """Start from the thresholds of the pooled rows."""
        log_gaps = np.clip(np.log(np.diff(self._pooled_thresholds())), *_LOG_GAPS)
        return np.concatenate([np.zeros(int(self._has_shift)), log_gaps])

    def parameter_limits(self, spread: float) -> tuple[Any, Any]:
        """Keep the gaps finite, which between classes that X separates they are not."""
        limits = [(-np.inf, np.inf)] * self._has_shift + [_LOG_GAPS] * (len(self._shares) - 2)
        low, high = np.reshape(limits, (-1, 2)).T
        return low, high

    def working_response(self, y: Array, offset: Array | None) -> Array:
        """Return the logit of the middle of the class's ranks, as a share of all rows."""
        middle = (np.cumsum(self._shares) - 0.5 * self._shares) / self._shares.sum()
        guess = logit(np.clip(middle, 1e-12, 1 - 1e-12))[y.astype(np.intp)]
        return guess if offset is None else guess - offset

    def _parts(self, y: Array, mean: Array, average: Any) -> tuple[Terms, Terms, Terms]:
        """Return the log-likelihood, and the two logistic terms that it has beside a constant.

        ``expit(b) - expit(a) = expit(b) * expit(-a) * (1 - exp(a - b))``. ``average`` gives the
        value, slope and curvature of ``log(expit(-x))``, which are those of a label of 0.
        """
        thresholds, index = self._thresholds(), y.astype(np.intp)
        constant = np.r_[0.0, np.log(-np.expm1(-self._gaps())), 0.0].take(index)
        # The end classes lack one term each: their other threshold is as good as infinite.
        upper = average(mean - np.append(thresholds, 1e5).take(index))
        lower = average(np.append(-1e5, thresholds).take(index) - mean)
        terms = constant + upper[0] + lower[0], upper[1] - lower[1], upper[2] + lower[2]
        return terms, upper, lower

    def log_probability(self, y: Array, predictor: Array) -> Array:
        """Return the log-likelihood."""
        return self.log_density(y, predictor)[0]

    def log_density(self, y: Array, predictor: Array) -> tuple[Array, Array, Array]:
        """Return the log-likelihood and its derivatives."""
        return self._density_derivatives(y, predictor)[0]

    def _density_derivatives(self, y: Array, predictor: Array) -> tuple[Terms, Iterator[Array]]:
        """Add, as they are wanted, the gradient in the parameters and minus the flat Hessian."""
        terms, upper, lower = self._parts(
            y, predictor, lambda x: LogisticLikelihood().log_density(np.zeros(1), x)
        )

        def derivatives() -> Iterator[Array]:
            index, first = y.astype(np.intp), int(self._has_shift)
            change, in_gap, stiffness = self._in_parameters()
            # Each has an axis of parameters, and then the shape of y.
            edges = np.pad(change.T, ((0, 0), (1, 1)))
            above, below = edges.take(index + 1, 1), edges.take(index, 1)
            has_gap = [index == i + 1 for i in range(len(in_gap))]
            gradient = []
            for i, (up, down) in enumerate(zip(above, below, strict=True)):
                gradient.append(down * lower[1] - up * upper[1])
                yield gradient[i] + (has_gap[i - first] * in_gap[i - first] if i >= first else 0)
            for i, j in product(range(len(edges)), repeat=2):
                result = above[i] * above[j] * upper[2] + below[i] * below[j] * lower[2]
                if i == j >= first:  # A gap is the exponential of its parameter.
                    result += has_gap[i - first] * (stiffness - in_gap)[i - first] - gradient[i]
                yield result

        return terms, derivatives()

    def _in_parameters(self) -> tuple[Array, Array, Array]:
        """Return the thresholds' slopes in the parameters, and two figures for each gap.

        They are the slope of ``log(1 - exp(-gap))`` and its curvature, both per relative change.
        """
        gaps = self._gaps()
        shift = np.ones((len(gaps) + 1, int(self._has_shift)))
        in_gap = gaps / np.expm1(gaps)
        return np.column_stack([shift, self._in_gaps() * gaps]), in_gap, in_gap * (in_gap + gaps)

    def _expected_parts(self, y: Array, mean: Array, variance: Array) -> tuple[Terms, Terms, Terms]:
        return self._parts(
            y, mean, lambda x: LogisticLikelihood().expectation(np.zeros(x.shape), x, variance)
        )

    def expectation(self, y: Array, mean: Array, variance: Array) -> tuple[Array, Array, Array]:
        """Return the expected log-likelihood."""
        return self._expected_parts(y, mean, variance)[0]

    def expectation_and_statistics(
        self, y: Array, mean: Array, variance: Array
    ) -> tuple[tuple[Array, Array, Array], Sequence[Array]]:
        """Add for each threshold the logistic terms' derivatives, and the class above it."""
        terms, upper, lower = self._expected_parts(y, mean, variance)
        statistics, is_above = [], y == 0
        for k in range(1, len(self._shares)):
            is_below, is_above = is_above, y == k
            statistics.append(is_above * lower[1] - is_below * upper[1])
            statistics += [is_above * lower[2] + is_below * upper[2], is_above]
        return terms, statistics

    def update_parameters(self, sums: Array) -> Array:
        """Take a Newton step, with the log-likelihood's curvature in the thresholds."""
        counts, first = sums[2::3][:-1], int(self._has_shift)
        change, in_gap, stiffness = self._in_parameters()
        gradient, curvature = sums[::3] @ change, (change.T * sums[1::3]) @ change
        gradient[first:] += counts * in_gap
        curvature[first:, first:] += np.diag(counts * stiffness)
        return super().update_parameters(np.append(gradient, curvature))

    def describe_fit(self, diagnostics: Array) -> tuple[dict[str, Any], str | None]:
        """Report the thresholds."""
        return {"thresholds_": self._thresholds()}, None

    def _cumulative_log_odds(self, predictor: Predictor) -> Array:
        """Return ``logit P(y <= k)``, with all classes but the last on a last axis."""
        beyond = (replace(predictor, mean=each - predictor.mean) for each in self._thresholds())
        return np.stack([LogisticLikelihood().log_odds(each) for each in beyond], axis=-1)

    def log_odds(self, predictor: Predictor) -> Array:
        """Return the classes' log-probabilities or, for two, the log-odds of the second."""
        below = self._cumulative_log_odds(predictor)
        if below.shape[-1] == 1:
            return -below[..., 0]
        result = np.zeros((*below.shape[:-1], below.shape[-1] + 1))
        result[..., :-1] += log_expit(below)
        result[..., 1:] += log_expit(-below)
        result[..., 1:-1] += np.log(-np.expm1(-np.maximum(np.diff(below), 1e-300)))
        return result

    def predictive_moments(self, predictor: Predictor) -> tuple[Array, Array]:
        """Return the moments of the class's number, counted from 0."""
        above = expit(-self._cumulative_log_odds(predictor))
        mean = above.sum(-1)
        return mean, np.maximum(above @ (2 * np.arange(above.shape[-1]) + 1.0) - mean**2, 0.0)

    def cdf(self, y: Array, predictor: Array) -> Array:
        """Return the probability of a class whose number is up to y."""
        edges = np.r_[-np.inf, self._thresholds(), np.inf]
        return expit(edges.take(np.floor(y).astype(np.intp) + 1, mode="clip") - predictor)

    def quantile(self, predictor: Predictor, level: float) -> Array:
        """Return the number of the first class whose cumulative probability reaches the level."""
        return (self._cumulative_log_odds(predictor) < logit(level)).sum(-1).astype(float)

    def sample(self, predictor: Array, rng: np.random.Generator) -> Array:
        """Draw the classes' numbers."""
        return np.searchsorted(self._thresholds(), rng.logistic(predictor)).astype(float)

    def loss(self, y: Array, predicted: Array) -> Array:
        """Return the log loss."""
        if len(self._shares) == 2:
            return super().loss(y, predicted)
        index = np.broadcast_to(y, predicted.shape[:-1]).astype(np.intp)
        return -np.take_along_axis(predicted, index[..., None], -1)[..., 0]
