"""The interface that every likelihood shares."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from copy import copy
from types import MappingProxyType
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import logit
from sklearn.base import BaseEstimator
from sklearn.metrics import r2_score

from latentmtl._evidence.interface import Evidence, Table
from latentmtl._numerics.solvers import bounded_newton_step
from latentmtl._typing import Array
from latentmtl.likelihoods import _numerical
from latentmtl.likelihoods._approximation import QuadraticApproximation
from latentmtl.likelihoods._predictor import Predictor
from latentmtl.likelihoods._term import LikelihoodTerm, SufficientStatistics


class Likelihood(BaseEstimator, ABC):
    """Base class of the likelihoods.

    A subclass gives :meth:`log_probability`, :meth:`working_response` and
    :meth:`predictive_moments`. It then works with every prior and every layout of data. The other
    methods add parameters, columns, intervals and simulation, or replace a numerical default by a
    formula. All work entry by entry on arrays that broadcast, in the user's units.

    Attributes
    ----------
    parameters_ : ndarray of shape (n_parameters,)
        The current values of what :meth:`initial_parameters` starts.
    columns_ : mapping of str to ndarray
        The :meth:`column_names` in the rows at hand, shaped to broadcast against them.
    is_classifier : bool
        Whether y holds two classes, which the likelihood sees as 0 and 1.
    is_discrete : bool
        Whether quantiles are whole numbers.
    non_negative : bool
        Whether negative targets are refused.
    log_link : bool
        Whether the linear predictor is the logarithm of the mean.
    identity_link : bool
        Whether the linear predictor is the mean itself. The priors then follow the spread of y.
    scale_free : bool
        Whether, with an identity link, the likelihood has no scale of its own. It is then fitted
        to targets that are divided by their spread.
    max_curvature : float or None
        A bound on minus the second derivative, which point estimation needs.
    """

    is_classifier: ClassVar[bool] = False
    is_discrete: ClassVar[bool] = False
    non_negative: ClassVar[bool] = False
    log_link: ClassVar[bool] = False
    scale_free: ClassVar[bool] = False
    max_curvature: ClassVar[float | None] = None

    parameters_: Array = np.zeros(0)
    columns_: Mapping[str, Array] = MappingProxyType({})
    _spread = 1.0  # The size of a typical change in the linear predictor.

    @property
    def identity_link(self) -> bool:
        """Whether the linear predictor is the mean itself."""
        return self.scale_free

    def check(self) -> None:
        """Raise ``ValueError`` if a setting is not valid."""

    def column_names(self, has_targets: bool) -> dict[str, Any]:
        """Name the columns of X that the likelihood reads. They are not features.

        Parameters
        ----------
        has_targets : bool
            False for rows that are only to be predicted, which may need fewer columns.

        Returns
        -------
        dict
            Takes the name of each argument, as ``"trials_column"``, to the column that it names.
        """
        return {}

    def with_columns(self, columns: Mapping[str, Array]) -> Self:
        """Return a copy that is about some rows.

        Parameters
        ----------
        columns : mapping of str to ndarray
            The copy's ``columns_``.

        Returns
        -------
        Likelihood
            The copy.
        """
        if not columns:
            return self
        result = copy(self)
        result.columns_ = columns
        return result

    def check_targets(self, y: Array) -> None:
        """Raise ``ValueError`` for a target that the likelihood cannot hold.

        Parameters
        ----------
        y : ndarray of shape (n_observations,)
            Finite targets.
        """
        if self.non_negative and (y < 0).any():
            raise ValueError(
                f"y has negative values such as {y.min():g}, but {type(self).__name__} needs "
                "counts from 0 up. Correct them, or use likelihood='gaussian'."
            )

    @abstractmethod
    def working_response(self, y: Array, offset: Array | None) -> Array:
        """Guess each row's linear predictor from its target alone.

        Parameters
        ----------
        y : ndarray
            Targets.
        offset : ndarray or None
            Subtracted from the guess.

        Returns
        -------
        ndarray
            Finite values, which centre the model and start the fit.
        """

    def log_probability(self, y: Array, predictor: Array) -> Array:
        """Evaluate each row's log-likelihood, which should be concave in the linear predictor.

        A subclass that gives :meth:`log_density` or :meth:`expectation` need not give this.

        Parameters
        ----------
        y, predictor : ndarray
            Targets and linear predictors.

        Returns
        -------
        ndarray
            The logarithm of each target's probability or density, constants included.
        """
        if not (self._defines("log_density") or self._defines("expectation")):
            raise TypeError(
                f"{type(self).__name__} must define log_probability, log_density or expectation."
            )
        return self.log_density(y, predictor)[0]

    def log_density(self, y: Array, predictor: Array) -> tuple[Array, Array, Array]:
        """Evaluate each row's log-likelihood and its derivatives, at a known linear predictor.

        Parameters
        ----------
        y, predictor : ndarray
            Targets and linear predictors.

        Returns
        -------
        value, slope, curvature : ndarray
            The log-likelihood, its derivative, and minus its second derivative.
        """
        if self._defines("expectation"):
            return self.expectation(y, predictor, np.zeros(1))
        return _numerical.differentiate(
            lambda point: self.log_probability(y, point), predictor, self._spread
        )

    def expectation(self, y: Array, mean: Array, variance: Array) -> tuple[Array, Array, Array]:
        """Average each row's log-likelihood, or a lower bound on it, over a normal predictor.

        The default is Gauss-Hermite quadrature. A fit spends most of its time here.

        Parameters
        ----------
        y, mean, variance : ndarray
            Targets and the predictor's moments.

        Returns
        -------
        value, slope, curvature : ndarray
            The average, its derivative in the mean, and minus twice that in the variance.
        """
        return _numerical.average_over_normal(
            lambda point: self.log_density(y, point), mean, variance
        )

    def _defines(self, method: str) -> bool:
        return getattr(type(self), method) is not getattr(Likelihood, method)

    def initial_parameters(self, spread: float) -> Array:
        """Start the parameters that the fit learns, on scales where a step of one is large.

        Parameters
        ----------
        spread : float
            The standard deviation of y under an identity link, and otherwise 1.

        Returns
        -------
        ndarray of shape (n_parameters,)
            Empty by default. Use logarithms for parameters that are positive.
        """
        return np.zeros(0)

    def parameter_limits(self, spread: float) -> tuple[Any, Any]:
        """Limit the parameters, where the best value can be infinite.

        Parameters
        ----------
        spread : float
            As in :meth:`initial_parameters`.

        Returns
        -------
        low, high : float or ndarray of shape (n_parameters,)
            No limits by default.
        """
        return -np.inf, np.inf

    def with_parameters(self, parameters: Array) -> Self:
        """Return a copy with other parameters.

        Parameters
        ----------
        parameters : ndarray of shape (n_parameters,)
            The copy's ``parameters_``.

        Returns
        -------
        Likelihood
            The copy.
        """
        result = copy(self)
        result.parameters_ = parameters
        return result

    def parameter_statistics(self, y: Array, mean: Array, variance: Array) -> Sequence[Array]:
        """Return each row's terms in the sums that :meth:`update_parameters` needs.

        Parameters
        ----------
        y, mean, variance : ndarray
            As in :meth:`expectation`.

        Returns
        -------
        sequence of ndarray
            By default, from finite differences: the expected log-likelihood's derivative in each
            parameter, then the entries of minus its Hessian, row by row.
        """
        return _numerical.gradient_and_curvature(
            lambda point: self.with_parameters(point).expectation(y, mean, variance)[0],
            self.parameters_,
        )

    def update_parameters(self, sums: Array) -> Array:
        """Improve the parameters: the likelihood's M-step.

        Parameters
        ----------
        sums : ndarray of shape (n_statistics,)
            The :meth:`parameter_statistics`, summed over all rows.

        Returns
        -------
        ndarray of shape (n_parameters,)
            By default the result of a Newton step.
        """
        size = len(self.parameters_)
        gradient, curvature = sums[:size], sums[size:].reshape(size, size)
        limits = self.parameter_limits(self._spread)
        return bounded_newton_step(self.parameters_, gradient, curvature, *limits)

    def diagnostic_statistics(self, y: Array, mean: Array, variance: Array) -> Sequence[Array]:
        """Return terms whose means over the rows tell how well the finished fit suits them.

        Parameters
        ----------
        y, mean, variance : ndarray
            As in :meth:`expectation`.

        Returns
        -------
        sequence of ndarray
            Empty by default.
        """
        return ()

    def describe_fit(self, diagnostics: Array) -> tuple[dict[str, Any], str | None]:
        """Report on the fit.

        Parameters
        ----------
        diagnostics : ndarray
            The mean of each of the :meth:`diagnostic_statistics`, then the number of rows.

        Returns
        -------
        attributes : dict
            The fitted attributes of ``likelihood_``, which ``summary()`` shows.
        warning : str or None
            Something that the user should hear about.
        """
        return {}, None

    @abstractmethod
    def predictive_moments(self, predictor: Predictor) -> tuple[Array, Array]:
        """Return the mean and variance of a new target.

        Parameters
        ----------
        predictor : Predictor
            The distribution of each row's linear predictor.

        Returns
        -------
        mean, variance : ndarray
            One value for each row. A classifier's mean is the probability of the second class.
        """

    def log_odds(self, predictor: Predictor) -> Array:
        """Return a classifier's log-odds of the second class.

        Parameters
        ----------
        predictor : Predictor
            The distribution of each row's linear predictor.

        Returns
        -------
        ndarray
            One value for each row; by default the logit of the predictive mean.
        """
        return logit(np.clip(self.predictive_moments(predictor)[0], 1e-300, 1 - 1e-16))

    def cdf(self, y: Array, predictor: Array) -> Array:
        """Return the probability of a target up to y. Quantiles and intervals follow from it.

        Parameters
        ----------
        y, predictor : ndarray
            Targets and known linear predictors.

        Returns
        -------
        ndarray
            The probabilities.
        """
        raise NotImplementedError(f"{type(self).__name__} has no quantiles: it defines no cdf.")

    def quantile(self, predictor: Predictor, level: float) -> Array:
        """Return a quantile of a new target.

        Parameters
        ----------
        predictor : Predictor
            The distribution of each row's linear predictor.
        level : float
            Between 0 and 1.

        Returns
        -------
        ndarray
            One value for each row; by default from :meth:`cdf`.
        """
        return _numerical.mixture_quantile(self, predictor, level)

    def sample(self, predictor: Array, rng: np.random.Generator) -> Array:
        """Draw targets, as ``check_prior`` does.

        Parameters
        ----------
        predictor : ndarray
            Known linear predictors.
        rng : numpy.random.Generator
            The only source of randomness.

        Returns
        -------
        ndarray
            A target for each.
        """
        raise ValueError(
            f"check_prior cannot simulate targets under {self!r}, which defines no sample method. "
            "Compare priors by evidence_scorer instead."
        )

    def score(self, y: Array, predicted: Array, weight: Array | None) -> float:
        """Score predictions; higher is better.

        Parameters
        ----------
        y, predicted : ndarray of shape (n_rows,)
            Targets and what ``predict`` gave.
        weight : ndarray of shape (n_rows,) or None
            Sample weights.

        Returns
        -------
        float
            What the estimator's ``score`` returns: by default accuracy or R squared.
        """
        if self.is_classifier:
            return float(np.average(y == predicted, weights=weight))
        return float(r2_score(y, predicted, sample_weight=weight))

    # The rest is how the engine holds a likelihood. Only the Gaussian, whose evidence is exact,
    # and the logistic, whose targets suggest no predictor, have reason to change it.

    _has_exact_evidence: ClassVar[bool] = False

    def _first_expectation(self, y: Array, mean: Array) -> tuple[Array, Array, Array]:
        """Expand the log-likelihood about the working response, which cannot overshoot."""
        guess = self.working_response(y, None)
        value, slope, curvature = self.log_density(y, guess)
        gap = mean - guess
        return value + gap * (slope - 0.5 * curvature * gap), slope - curvature * gap, curvature

    def _term(self, table: Table, regularization: float = 0.0) -> LikelihoodTerm:
        """Return the likelihood's term in the bound for these rows, with parameters to learn."""
        return QuadraticApproximation.learning(self, table)

    def _frozen_term(self, table: Table, earlier: SufficientStatistics) -> LikelihoodTerm:
        """Return the term for further rows of a fitted model, whose parameters stay as they are."""
        return QuadraticApproximation.frozen(self, table, earlier)

    def _stored_evidence(self, statistics: SufficientStatistics, noise: Array) -> list[Evidence]:
        """Return the evidence that a fitted model's posteriors rest on."""
        return list(statistics.evidence)

    def _new_task_noise(self, statistics: SufficientStatistics) -> Array:
        """Return the noise variance and its degrees of freedom for a task with no rows."""
        return np.zeros(2)

    def _describe_noise(self, parameters: Array, noise: Array, y_scale: float) -> dict[str, Any]:
        """Return the fitted attributes that give the noise in the user's units."""
        return {}

    _is_refined: Any = True  # Whether quadrature may correct the variational fit.

    def _wider_family(self) -> "Likelihood | None":
        """Return a likelihood with a dispersion, if this one has none but could need it."""
        return None

    def _dispersion_under(self, wider: Any, mean_count: float) -> float:
        """Return how many times this likelihood's variance the fitted wider family's is."""
        return 1.0

    def _allowing_for(self, dispersion: float, diagnostics: Array) -> Array:
        """Correct the diagnostics by the dispersion that the wider family found."""
        return diagnostics
