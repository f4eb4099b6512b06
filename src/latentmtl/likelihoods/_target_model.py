"""The half of a likelihood's interface that faces the user: reading, predicting and scoring."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from copy import copy
from types import MappingProxyType
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import logit
from sklearn.metrics import r2_score

from latentmtl._numerics.solvers import invert_cdf
from latentmtl._part import Part
from latentmtl._typing import Array
from latentmtl.likelihoods._classes import likeliest
from latentmtl.likelihoods._deviance import deviance, explained_deviance
from latentmtl.likelihoods._predictor import Predictor, averaged_cdf


class TargetModel(Part, ABC):
    """What kind of target it is, and what a linear predictor says of it. See ``Likelihood``."""

    is_classifier: ClassVar[bool] = False
    is_ordered: ClassVar[bool] = False
    is_discrete: ClassVar[bool] = False
    non_negative: ClassVar[bool] = False

    _deviance_power: Any = 0.0  # of the Tweedie deviance whose explained share is the score

    columns_: Mapping[str, Array] = MappingProxyType({})

    def __copy__(self) -> Self:
        """Skip pickling's protocol, since a fit makes copies in every pass over the rows."""
        result = object.__new__(type(self))
        result.__dict__.update(self.__dict__)
        return result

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

    def check_columns(self) -> None:
        """Raise ``ValueError`` for a value in ``columns_`` that is not valid."""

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
                "values from 0 up. Correct them, or use likelihood='gaussian' or 'student_t'."
            )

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
        """Return a classifier's log-odds of the second class, or each class's log-probability.

        Parameters
        ----------
        predictor : Predictor
            The distribution of each row's linear predictor.

        Returns
        -------
        ndarray
            One value for each row; by default the logit of the predictive mean. More than two
            classes add a last axis, and have their log-probabilities on it.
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
        return mixture_quantile(self, predictor, level)

    def _averaged_cdf(self, predictor: Predictor) -> Callable[[Array, Array], Array]:
        """Return a new target's distribution function, which takes values and their flat rows."""
        shape = predictor.mean.shape[1:]
        columns = {name: np.broadcast_to(v, shape).ravel() for name, v in self.columns_.items()}

        def cdf(y: Array, points: Array, rows: Array) -> Array:
            return self.with_columns({name: v[rows] for name, v in columns.items()}).cdf(y, points)

        total = self.predictive_moments(predictor)[1]
        noise = self.predictive_moments(Predictor.known(predictor.moments()[0]))[1]
        return averaged_cdf(predictor, cdf, np.sqrt(total / np.maximum(noise, 1e-100)))

    def sample(self, predictor: Array, rng: np.random.Generator) -> Array:
        """Draw targets, as ``sample_y`` and ``check_prior`` do.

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
            f"{self!r} defines no sample method, so sample_y and check_prior cannot simulate "
            "targets. Use sample_y(noise=False), or compare priors by evidence_scorer."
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
        if self._deviance_power:
            return explained_deviance(y, predicted, weight, self._deviance_power)
        return float(r2_score(y, predicted, sample_weight=weight))

    @property
    def loss_name(self) -> str:
        """The name of the mean :meth:`loss`, in the style of scikit-learn's metrics."""
        if self.is_classifier:
            return "log_loss"
        return "mean_poisson_deviance" if self.non_negative else "mean_squared_error"

    def loss(self, y: Array, predicted: Array) -> Array:
        """Return the loss by which ``compare_baselines`` and the transfer scorer judge each row.

        Parameters
        ----------
        y, predicted : ndarray
            Targets, and predictive means or a classifier's :meth:`log_odds`.

        Returns
        -------
        ndarray
            By default the log loss of two classes, the Poisson deviance or the squared error.
        """
        if self.is_classifier:
            return np.logaddexp(0.0, predicted) - y * predicted
        return deviance(y, predicted, self._deviance_power or float(self.non_negative))

    # The rest is for choices and several classes, whose observations have several predictors.

    _has_alternatives: ClassVar[bool] = False
    _takes_many_classes: Any = False

    def _check_classes(self, classes: Array) -> None:
        """Refuse distinct labels of y that mean nothing to this likelihood."""

    def _check_rows(self, task: Array | None, sample_weight: Array | None) -> None:
        """Refuse tasks or sample weights that would split an observation of several rows."""

    def _for_classes(self, n_classes: int) -> Any:
        """Return the likelihood to fit to this many classes."""
        return self

    def _likeliest(self, log_odds: Array, n_classes: int) -> Array:
        """Return the number of the class to predict in each row."""
        return likeliest(log_odds, n_classes)

    def _is_counted(self, y: Array) -> Array:
        """Mark one row of each observation: the one that holds its loss."""
        return np.ones(len(y), bool)


def cantelli_limits(
    likelihood: TargetModel, predictor: Predictor, level: float
) -> tuple[Array, Array]:
    """Return flat arrays between which a new target's quantile lies, by Cantelli's inequality."""
    mean, variance = (part.ravel() for part in likelihood.predictive_moments(predictor))
    low = mean - np.sqrt(variance * (1 - level) / level)
    high = mean + np.sqrt(variance * level / (1 - level))
    low = np.maximum(low, 0.0) if likelihood.non_negative else low
    if likelihood.is_discrete:  # Beyond 2**52 floats skip whole numbers.
        return np.floor(np.minimum(low, 2.0**52)) - 1, np.ceil(np.minimum(high, 2.0**52))
    return low, high


def mixture_quantile(likelihood: TargetModel, predictor: Predictor, level: float) -> Array:
    """Invert the likelihood's distribution function, averaged over the predictor."""
    cdf = likelihood._averaged_cdf(predictor)
    low, high = cantelli_limits(likelihood, predictor, level)
    if likelihood.non_negative and not likelihood.is_discrete:  # Zero may have a probability.
        rows = np.flatnonzero(low == 0)
        high[rows[cdf(low[rows], rows) >= level]] = 0.0
    found = invert_cdf(cdf, level, low, high, likelihood.is_discrete)
    return found.reshape(predictor.mean.shape[1:])
