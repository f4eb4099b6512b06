"""The interface that every likelihood shares."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from copy import copy
from types import MappingProxyType
from typing import Any, ClassVar, Self

import numpy as np

from latentmtl._numerics.solvers import bounded_newton_step, off_asymptotes
from latentmtl._typing import Array
from latentmtl.likelihoods._linear_parts import LinearPart, slope_precisions, starts
from latentmtl.likelihoods._numerical import (
    average_over_normal,
    differentiate,
    gradient_and_curvature,
)
from latentmtl.likelihoods._target_model import TargetModel
from latentmtl.likelihoods._training_summary import TrainingSummary


class Likelihood(TargetModel):
    """Base class of the likelihoods.

    A subclass gives :meth:`log_probability`, :meth:`working_response` and
    :meth:`predictive_moments`. It then works with every prior and every layout of data. The other
    methods add parameters, columns, intervals and simulation, or replace a numerical default by a
    formula. All work entry by entry on arrays that broadcast, in the user's units.

    Three further methods are used if a likelihood has them: ``rivals()``, ``absorbing(intercept)``
    and ``row_sizes()``. The page "Adding a likelihood" describes them.

    Attributes
    ----------
    parameters_ : ndarray of shape (n_parameters,)
        The current values of what :meth:`initial_parameters` starts.
    regularization_ : float
        The estimator's ``regularization``, but at most a quarter of the number of rows.
    least_noise_ : float
        The least noise variance, over the squared spread, at which rounding does not decide the
        fit. It is larger where the weights can pass through all the rows.
    columns_ : mapping of str to ndarray
        The :meth:`column_names` in the rows at hand, shaped to broadcast against them.
    is_classifier : bool
        Whether y holds classes, which the likelihood sees as 0, 1 and so on.
    is_ordered : bool
        Whether the classes have an order, and so quantiles. There may then be more than two.
    is_discrete : bool
        Whether quantiles are whole numbers.
    non_negative : bool
        Whether negative targets are refused.
    log_link : bool
        Whether the linear predictor is the logarithm of the mean.
    logit_link : bool
        Whether it is the log-odds of a probability.
    identity_link : bool
        Whether the linear predictor is the mean itself. The priors then follow the spread of y.
    scale_free : bool
        Whether, with an identity link, the likelihood has no scale of its own. It is then fitted
        to targets that are divided by their spread.
    max_curvature : float or None
        A bound on minus the second derivative, which point estimation needs.
    """

    log_link: ClassVar[bool] = False
    logit_link: ClassVar[bool] = False
    scale_free: ClassVar[bool] = False
    max_curvature: ClassVar[float | None] = None

    parameters_: Array = np.zeros(0)
    regularization_ = 0.0
    least_noise_ = 1e-7
    _spread = 1.0  # The size of a typical change in the linear predictor.

    @property
    def identity_link(self) -> bool:
        """Whether the linear predictor is the mean itself."""
        return self.scale_free

    def check(self) -> None:
        """Raise ``ValueError`` if a setting is not valid."""

    def summarised(self, y: Array, offset: Array | None) -> Array | None:
        """Return a number for each row, whose distribution :meth:`prepared` needs.

        Parameters
        ----------
        y : ndarray
            Targets.
        offset : ndarray or None
            What is added to the linear predictor.

        Returns
        -------
        ndarray or None
            By default None, and ``prepared`` is then not called.
        """
        return None

    def prepared(self, summary: TrainingSummary) -> Self:
        """Return a copy that suits the training rows as a whole, before anything is fitted.

        Parameters
        ----------
        summary : TrainingSummary
            The distribution of the numbers from :meth:`summarised`.

        Returns
        -------
        Likelihood
            The one to fit.
        """
        return self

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
        """Evaluate each row's log-likelihood.

        The default is :meth:`expectation` at no variance. If the log-likelihood is not concave in
        the predictor, ``expectation`` must be a bound of positive curvature.

        Parameters
        ----------
        y, predictor : ndarray
            Targets and linear predictors.

        Returns
        -------
        ndarray
            The logarithm of each target's probability or density, constants included.
        """
        try:
            return self.expectation(y, predictor, np.zeros(1))[0]
        except RecursionError:  # Each of the three defaults rests on the next.
            raise TypeError(
                f"{type(self).__name__} must define log_probability, log_density or expectation."
            ) from None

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
        return differentiate(lambda point: self.log_probability(y, point), predictor, self._spread)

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
        return average_over_normal(lambda point: self.log_density(y, point), mean, variance)

    def first_expectation(self, y: Array, mean: Array) -> tuple[Array, Array, Array]:
        """Stand in for :meth:`expectation` before there is any posterior.

        The default expands the log-likelihood about the working response, which cannot overshoot.

        Parameters
        ----------
        y, mean : ndarray
            Targets, and the linear predictor of a model that has only their overall level.

        Returns
        -------
        value, slope, curvature : ndarray
            Those of a quadratic, at ``mean``.
        """
        guess = self.working_response(y, None)
        value, slope, curvature = self.log_density(y, guess)
        gap = mean - guess
        return value + gap * (slope - 0.5 * curvature * gap), slope - curvature * gap, curvature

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
        return gradient_and_curvature(
            lambda point: self.with_parameters(point).expectation(y, mean, variance)[0],
            self.parameters_,
        )

    def expectation_and_statistics(
        self, y: Array, mean: Array, variance: Array
    ) -> tuple[tuple[Array, Array, Array], Sequence[Array]]:
        """Return all that an iteration needs of the rows. Define it where the two share work.

        Parameters
        ----------
        y, mean, variance : ndarray
            As in :meth:`expectation`.

        Returns
        -------
        expectation, statistics : sequence of ndarray
            By default the results of :meth:`expectation` and :meth:`parameter_statistics`.
        """
        return self.expectation(y, mean, variance), self.parameter_statistics(y, mean, variance)

    def update_parameters(self, sums: Array) -> Array:
        """Improve the parameters: the likelihood's M-step.

        Parameters
        ----------
        sums : ndarray of shape (n_statistics,)
            The :meth:`parameter_statistics`, summed over all rows.

        Returns
        -------
        ndarray of shape (n_parameters,)
            By default the result of a Newton step, which allows for :meth:`parameter_penalty`.
        """
        size = len(self.parameters_)
        sums = sums + self._log_prior_derivatives()
        gradient, curvature = sums[:size], sums[size:].reshape(size, size)
        limits = self.parameter_limits(self._spread)
        moved = bounded_newton_step(self.parameters_, gradient, curvature, *limits)
        return np.clip(off_asymptotes(self.parameters_, moved, gradient, curvature), *limits)

    def parameter_penalty(self) -> float:
        """Return minus the log prior of the parameters.

        Returns
        -------
        float
            Zero by default. It should be a multiple of ``regularization_``.
        """
        return 0.0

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

    # The rest is private to the engine.

    _has_exact_evidence: ClassVar[bool] = False  # If so, it is its own ``EvidenceRule``.
    _targets_sum_to_rates: Any = True  # Under a log link, whether exp(predictor) is y's mean.

    _learns_noise: ClassVar[bool] = False  # Whether a learned variance divides that evidence.
    _optional_columns: ClassVar[tuple[str, ...]] = ()  # Arguments whose column a frame may lack.
    _may_be_tempered: ClassVar[bool] = False  # See _selection/heavy_tails.py.
    _is_refined: Any = True  # Whether quadrature may correct the variational fit.

    _linear_parts: Mapping[str, LinearPart] = MappingProxyType({})
    _part_covariance: Array | None = None  # of the parameters, if there are parts

    def _log_prior_derivatives(self) -> Array:
        """Return the gradient and minus the flat Hessian of minus ``parameter_penalty``."""
        point, size = self.parameters_, len(self.parameters_)
        precision = slope_precisions(self._linear_parts, size, self.regularization_)
        gradient, curvature = -precision * point, np.diag(precision)
        others = starts(self._linear_parts, size)  # The parts' slopes are too many for differences.

        def log_prior(shift: Array) -> Array:
            moved = point + np.bincount(others, shift, size)
            return np.array(-self.with_parameters(moved).parameter_penalty())

        found = np.array(gradient_and_curvature(log_prior, np.zeros(len(others))))
        gradient[others] = found[: len(others)]
        curvature[np.ix_(others, others)] = found[len(others) :].reshape(len(others), len(others))
        return np.append(gradient, curvature)

    def _to_fit(self) -> "Likelihood":
        """Return the likelihood that this one stands for, once its settings are checked."""
        return self

    def _wider_family(self) -> "Likelihood | None":
        """Return a likelihood with a dispersion, if this one has none but could need it."""
        return None

    def _dispersion_under(self, wider: Any, mean_count: float) -> float:
        """Return how many times this likelihood's variance the fitted wider family's is."""
        return 1.0

    def _predicting_as(self, wider: Any) -> Self:
        """Return a copy whose new targets vary as those of the fitted wider family do."""
        return self

    def _allowing_for(self, dispersion: float, diagnostics: Array) -> Array:
        """Correct the diagnostics by the dispersion that the wider family found."""
        return diagnostics
