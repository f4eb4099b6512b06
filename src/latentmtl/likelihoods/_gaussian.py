"""Real targets with normal noise."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from typing import Any, Self

import numpy as np
from scipy.special import ndtr, ndtri, stdtr, stdtrit
from sklearn.metrics import r2_score

from latentmtl._checks import check_option
from latentmtl._evidence.interface import Evidence, Table
from latentmtl._evidence.task_scales import ScalePrior, log_moments
from latentmtl._numerics.solvers import invert_cdf
from latentmtl._typing import Array
from latentmtl.likelihoods._base import Likelihood
from latentmtl.likelihoods._gamma_precisions import GammaPrecisions
from latentmtl.likelihoods._gaussian_noise import new_task_noise, noise_term
from latentmtl.likelihoods._predictor import Predictor
from latentmtl.likelihoods._term import LikelihoodTerm, SufficientStatistics
from latentmtl.likelihoods._training_summary import TrainingSummary

_ERRORS = "std_error_column"
_LEAST_ERROR = 1e-100
_OF_THE_TRUTH = 1e24
"""The relative precision of a row with no standard error, beside which rounding is the noise."""


def _is_uncertain(freedom: Array) -> bool:
    """Say whether the noise is a task's own. A shared one has degrees of freedom of 0 or inf."""
    return bool(freedom.size and 0 < freedom.flat[0] < np.inf)


class GaussianLikelihood(Likelihood):
    """Normal noise around the linear predictor: regression.

    Parameters
    ----------
    noise : {"auto", "shared", "task"}, default="auto"
        "shared" is one noise variance. With "task", each task has a scale s, which is log-normal
        with a learned spread, so a task with few rows stays near the typical one. Its noise is
        multiplied by s, and the spread of its weights by ``s ** scale_power_``. "auto" is "task"
        if the residuals show unequal noise, and otherwise "shared". Under ``regularization=0`` or
        "reml", "auto" is "shared", and the power is zero.
    precision_column : str or int, default=None
        A column of X with a positive precision for each row, which divides its noise variance:
        lme4's ``weights``. For a mean of n measurements it is n. It is not a feature, and rows to
        predict need it too.
    std_error_column : str or int, default=None
        A column of X with the known standard error of each y, as in a meta-analysis. No noise is
        learned, so one row for each task is enough, and there are no attributes about it. It is not
        a feature. Intervals and draws are of a new estimate in rows that have the column, and of
        the true value in a frame without it.
    dispersion_features : sequence of str or int, default=None
        Columns of X that move the logarithm of the noise variance. They stay features too, and
        :class:`DispersionLikelihood` is fitted in this one's place.

    Attributes
    ----------
    noise_variance_ : float or ndarray of shape (n_tasks,)
        The noise variance of a typical task, in a row whose precision is one. With
        ``noise="task"``, it is ``task_noise_variance_``.
    task_noise_variance_ : ndarray of shape (n_tasks,)
        That of each task.
    shared_noise_variance_ : float
        That of a task with no rows.
    noise_strength_ : float
        How many rows the shared level is worth. This and the next two are there if the tasks have
        scales.
    scale_spread_ : float
        The standard deviation of ``log s``.
    scale_power_ : float
        Near 1 for amounts, whose weights grow with their noise, and 0 for scores.

    Notes
    -----
    "auto" keeps one noise if no task has more rows than varying weights, on wide data, under point
    estimation, and where skewed noise could make equal tasks look unequal. Where tasks have scales,
    shared features keep one weight in y's units. Effects grow with the task if that fits better,
    and their tables then describe a task of average size.

    "auto" and "task" also set aside rows that can only be slips: at most three rows or 1%, where a
    repeated code counts once. ``adapt`` and ``partial_fit`` do so only if most of the task's rows
    in the same call are ordinary, since a task may have changed.
    """

    scale_free = True
    _has_exact_evidence = True
    _optional_columns = (_ERRORS,)

    _typical_precision = 1.0  # The engine's noise is that of such a row, and so of the order of y.
    _averages_noise = True  # over its posterior. Models from formats 1 and 2 do not.

    def __init__(
        self,
        noise: str = "auto",
        precision_column: str | int | None = None,
        std_error_column: str | int | None = None,
        *,
        dispersion_features: Any = None,
    ) -> None:
        self.noise = noise
        self.precision_column = precision_column
        self.std_error_column = std_error_column
        self.dispersion_features = dispersion_features

    @property
    def max_curvature(self) -> float | None:  # type: ignore[override]
        """One, at unit noise. Point estimation learns one noise for all rows."""
        return None if self.noise == "task" or not self._learns_noise else 1.0

    @property
    def _learns_noise(self) -> bool:  # type: ignore[override]
        return self.std_error_column is None

    def check(self) -> None:
        """Refuse an unknown kind of noise, and any other beside known standard errors."""
        check_option("noise", self.noise, ("auto", "shared", "task"))
        if not self._learns_noise and (self.noise == "task" or self.precision_column is not None):
            raise ValueError(
                f"{self!r} gives the noise twice: std_error_column already says all of it. Leave "
                "out precision_column and noise='task'."
            )

    def column_names(self, has_targets: bool) -> dict[str, Any]:
        """Name any column of precisions or of standard errors."""
        names = {"precision_column": self.precision_column, _ERRORS: self.std_error_column}
        return {argument: name for argument, name in names.items() if name is not None}

    @property
    def _has_precisions(self) -> bool:
        return "precision_column" in self.columns_ or _ERRORS in self.columns_

    def _given_precision(self) -> Array | None:
        """Return the rows' precisions, if a column holds them or their standard errors."""
        if _ERRORS in self.columns_:
            return self.columns_[_ERRORS] ** -2.0
        return self.columns_.get("precision_column")

    def _precision(self) -> Array:
        """Return the rows' precisions over the typical one."""
        if (given := self._given_precision()) is None:
            return np.full(1, 1.0 if self._learns_noise else _OF_THE_TRUTH)
        return given / self._typical_precision

    def check_columns(self) -> None:
        """Refuse a precision or a standard error that is not positive."""
        precision = self.columns_.get("precision_column", np.ones(1))
        if (precision <= 0).any():
            raise ValueError(
                f"The precision_column {self.precision_column!r} holds {precision.min():g}, but a "
                "precision must be positive. To leave a row out, give it a sample_weight of 0."
            )
        if (least := self.columns_.get(_ERRORS, np.ones(1)).min()) < _LEAST_ERROR:
            raise ValueError(
                f"The std_error_column {self.std_error_column!r} holds {least:g}, but a standard "
                "error must be positive. A rate of 0% or 100% gives zero by the usual formula: add "
                "half a success and half a failure, or model the counts with BinomialLikelihood."
            )

    def summarised(self, y: Array, offset: Array | None) -> Array | None:
        """Return the precisions, if there are any."""
        return self._given_precision()

    def prepared(self, summary: TrainingSummary) -> Self:
        """Take the precisions' geometric mean as their unit."""
        result = copy(self)
        result._typical_precision = float(np.exp(summary.shares @ np.log(summary.values)))
        return result

    def expectation(self, y: Array, mean: Array, variance: Array) -> tuple[Array, Array, Array]:
        """Return minus half the expected squared error. The noise rescales it later."""
        residual = y - mean
        value = -0.5 * (residual * residual + variance)
        if not self._has_precisions:
            return value, residual, np.ones(residual.shape[-1:])
        precision = self._precision()
        return precision * value, precision * residual, np.broadcast_to(precision, value.shape)

    def log_probability(self, y: Array, predictor: Array) -> Array:
        """Return the log-likelihood."""
        return self.log_density(y, predictor)[0]

    def log_density(self, y: Array, predictor: Array) -> tuple[Array, Array, Array]:
        """Return minus half the squared error and its derivatives, times any precision."""
        value, slope, curvature = self.expectation(y, predictor, np.zeros(1))
        unit = self._typical_precision
        return (
            (value, slope, curvature)
            if unit == 1
            else (unit * value, unit * slope, unit * curvature)
        )

    def parameter_statistics(self, y: Array, mean: Array, variance: Array) -> Sequence[Array]:
        """Return the precisions' part of the log-likelihood, which the noise must not rescale."""
        return [0.5 * np.log(self._precision())] if self._has_precisions else []

    def working_response(self, y: Array, offset: Array | None) -> Array:
        """Return y itself."""
        return y if offset is None else y - offset

    def predictive_moments(self, predictor: Predictor) -> tuple[Array, Array]:
        """Add the noise to the predictor's variance."""
        mean, variance = predictor.moments()
        noise, freedom = predictor.noise
        if self._averages_noise and _is_uncertain(freedom):
            # With under one degree of freedom, the mean would rest on scales never seen.
            each, place = np.unique(np.maximum(freedom, 1.0), return_inverse=True)
            centre, spread = log_moments(each)
            noise = noise * np.exp(centre + 0.5 * spread)[place].reshape(noise.shape)
        return mean, variance + noise / self._precision()

    def quantile(self, predictor: Predictor, level: float) -> Array:
        """Invert the mixture's distribution function. Uncertain noise gives Student's tails."""
        noise, freedom = predictor.noise[0] / self._precision(), predictor.noise[1]
        noise = noise if predictor.noise_factor is None else noise * predictor.noise_factor
        scale = np.sqrt(predictor.variance + noise)
        is_normal = not _is_uncertain(freedom)
        # Satterthwaite's approximation. A predictor that is known better than one row tells it
        # rests on the task's own rows, and so its variance shares the error in their noise.
        uncertain = noise + np.minimum(predictor.variance, noise) * self._averages_noise
        freedom = freedom * (scale**2 / uncertain) ** 2
        each = predictor.mean + scale * (ndtri(level) if is_normal else stdtrit(freedom, level))
        if len(each) == 1:
            return each[0]
        probability, mean, scale, freedom = (
            part.reshape(len(each), -1)
            for part in (predictor.weights, predictor.mean, scale, freedom)
        )

        def cdf(values: Array, rows: Array) -> Array:
            z = (values - mean[:, rows]) / scale[:, rows]
            below = ndtr(z) if is_normal else stdtr(freedom[:, rows], z)
            return (probability[:, rows] * below).sum(0)

        low, high = each.min(0).ravel(), each.max(0).ravel()
        return invert_cdf(cdf, level, low, high, is_discrete=False).reshape(each.shape[1:])

    def sample(self, predictor: Array, rng: np.random.Generator) -> Array:
        """Draw targets with unit noise in a typical row."""
        return rng.normal(predictor, self._precision() ** -0.5)

    def score(self, y: Array, predicted: Array, weight: Array | None) -> float:
        """Return R squared, with the rows weighted by their precisions."""
        if self._has_precisions:
            weight = self._precision() * (1.0 if weight is None else weight)
        return float(r2_score(y, predicted, sample_weight=weight))

    def loss(self, y: Array, predicted: Array) -> Array:
        """Return the squared error, times any precision."""
        precision = self._given_precision()
        return (1.0 if precision is None else precision) * (y - predicted) ** 2

    def _term(self, table: Table, regularization: float = 0.0) -> LikelihoodTerm:
        if self._learns_noise:
            return noise_term(self, table, None, regularization)
        variance = 1 / (self._typical_precision * table.scaling.y_scale**2)
        return replace(noise_term(self, table, None, 0.0), known=float(np.log(variance)))

    def _frozen_term(self, table: Table, earlier: SufficientStatistics) -> LikelihoodTerm:
        term = noise_term(self, table, earlier, 0.0)
        if not self._learns_noise:
            return replace(term, known=float(earlier.parameters[0]))
        return GammaPrecisions(**vars(term)) if len(earlier.parameters) > 1 else term

    def _stored_evidence(self, statistics: SufficientStatistics, noise: Array) -> list[Evidence]:
        return [statistics.evidence[0].rescaled(1 / noise[0], np.zeros(len(statistics.counts)))]

    def _working_terms(
        self, y: Array, mean: Array, variance: Array, noise: Array
    ) -> tuple[Array, Array]:
        precision = self._precision() / noise
        return precision * (y - mean), precision

    def _describe_noise(
        self, statistics: SufficientStatistics, noise: Array, scales: ScalePrior | None, unit: float
    ) -> dict[str, Any]:
        """Return the fitted attributes, given standardised variances and the unit of those."""
        if not self._learns_noise:
            return {}
        unit, typical = unit * self._typical_precision, statistics.typical_noise
        of_new, freedom = new_task_noise(statistics, scales).tolist()
        attributes = {
            "noise_variance_": noise[0] * unit if self.noise == "task" else typical * unit,
            "task_noise_variance_": noise[0] * unit,
            "shared_noise_variance_": of_new * unit,
        }
        if np.isfinite(freedom):
            attributes["noise_strength_"] = freedom
        if scales is None:
            return attributes
        return attributes | {
            "scale_spread_": 0.5 * scales.law.deviation,
            "scale_power_": scales.law.power,
        }
