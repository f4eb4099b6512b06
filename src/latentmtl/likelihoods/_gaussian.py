"""Real targets with normal noise."""

from collections.abc import Sequence
from copy import copy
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
    """

    scale_free = True
    _has_exact_evidence = True

    _typical_precision = 1.0  # The engine's noise is that of such a row, and so of the order of y.
    _averages_noise = True  # over its posterior. Models from formats 1 and 2 do not.

    def __init__(self, noise: str = "auto", precision_column: str | int | None = None) -> None:
        self.noise = noise
        self.precision_column = precision_column

    @property
    def max_curvature(self) -> float | None:  # type: ignore[override]
        """One, at unit noise. Point estimation has no noise per task."""
        return None if self.noise == "task" else 1.0

    def check(self) -> None:
        """Refuse an unknown kind of noise."""
        check_option("noise", self.noise, ("auto", "shared", "task"))

    def column_names(self, has_targets: bool) -> dict[str, Any]:
        """Name the column of precisions, if there is one."""
        return {} if self.precision_column is None else {"precision_column": self.precision_column}

    def _precision(self) -> Array:
        """Return the rows' precisions over the typical one."""
        if "precision_column" not in self.columns_:
            return np.ones(1)
        return self.columns_["precision_column"] / self._typical_precision

    def check_columns(self) -> None:
        """Refuse a precision that is not positive."""
        precision = self.columns_.get("precision_column", np.ones(1))
        if (precision <= 0).any():
            raise ValueError(
                f"The precision_column {self.precision_column!r} holds {precision.min():g}, but a "
                "precision must be positive. To leave a row out, give it a sample_weight of 0."
            )

    def summarised(self, y: Array, offset: Array | None) -> Array | None:
        """Return the precisions, if there are any."""
        return self.columns_.get("precision_column")

    def prepared(self, summary: TrainingSummary) -> Self:
        """Take the precisions' geometric mean as their unit."""
        result = copy(self)
        result._typical_precision = float(np.exp(summary.shares @ np.log(summary.values)))
        return result

    def expectation(self, y: Array, mean: Array, variance: Array) -> tuple[Array, Array, Array]:
        """Return minus half the expected squared error. The noise rescales it later."""
        residual = y - mean
        value = -0.5 * (residual * residual + variance)
        if "precision_column" not in self.columns_:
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
        return [0.5 * np.log(self._precision())] if "precision_column" in self.columns_ else []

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
        if "precision_column" in self.columns_:
            weight = self._precision() * (1.0 if weight is None else weight)
        return float(r2_score(y, predicted, sample_weight=weight))

    def loss(self, y: Array, predicted: Array) -> Array:
        """Return the squared error, times any precision."""
        return self.columns_.get("precision_column", 1.0) * (y - predicted) ** 2

    def _term(self, table: Table, regularization: float = 0.0) -> LikelihoodTerm:
        return noise_term(self, table, None, regularization)

    def _frozen_term(self, table: Table, earlier: SufficientStatistics) -> LikelihoodTerm:
        term = noise_term(self, table, earlier, 0.0)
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
