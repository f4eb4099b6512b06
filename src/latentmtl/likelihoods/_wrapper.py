"""What the likelihoods share that are built around another one."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from typing import Any, Self

import numpy as np

from latentmtl._checks import check_option
from latentmtl._typing import Array
from latentmtl.likelihoods._base import Likelihood
from latentmtl.likelihoods._linear_parts import PartRequest
from latentmtl.likelihoods._names import PLAIN_LIKELIHOODS
from latentmtl.likelihoods._optional import part_requests_of, row_sizes_of
from latentmtl.likelihoods._row_parameters import in_all_parameters, row_derivatives_of
from latentmtl.likelihoods._training_summary import TrainingSummary

_FITTED_STATE = (
    *("parameters_", "regularization_", "least_noise_", "_spread", "columns_"),
    *("_linear_parts", "_part_covariance"),
)


def _of_the_inner(name: str) -> Any:
    """Return a property that reads a trait off the other likelihood."""
    return property(lambda self: getattr(self._given, name), doc="As in the other likelihood.")


class WrappingLikelihood(Likelihood):
    """Holds the fitted state for the ``likelihood`` inside it, and by default does as that does."""

    is_discrete, non_negative = _of_the_inner("is_discrete"), _of_the_inner("non_negative")
    log_link, logit_link = _of_the_inner("log_link"), _of_the_inner("logit_link")
    identity_link, scale_free = _of_the_inner("identity_link"), _of_the_inner("scale_free")
    _is_refined = _of_the_inner("_is_refined")
    _targets_sum_to_rates = _of_the_inner("_targets_sum_to_rates")

    likelihood: Any
    _named: Mapping[str, Callable[[], Likelihood]] = PLAIN_LIKELIHOODS
    _prepared: Likelihood | None = None  # the other likelihood, as it is to be fitted

    @property
    def _given(self) -> Likelihood:
        given = self._prepared or self.likelihood
        if isinstance(given, Likelihood):
            return given
        # If the name is not valid, ``check`` refuses it.
        return self._named.get(str(given), self._named["gaussian"])()

    @property
    def _inner(self) -> Likelihood:
        """The other likelihood, with this one's parameters and rows."""
        result = copy(self._given)
        result.__dict__.update({k: v for k, v in vars(self).items() if k in _FITTED_STATE})
        return result

    def _around(self, inner: Likelihood) -> Self:
        result = copy(self)
        result._prepared = inner
        return result

    def check(self) -> None:
        """Check the other likelihood."""
        if not isinstance(self.likelihood, Likelihood):
            check_option("likelihood", self.likelihood, self._named, " or a likelihood object")
        self._given.check()

    def _part_requests(self) -> Sequence[PartRequest]:
        # Only the outermost likelihood can give tasks an intercept of their own.
        return [each._replace(may_vary=False) for each in part_requests_of(self._given)]

    def column_names(self, has_targets: bool) -> dict[str, Any]:
        """Name the other likelihood's columns."""
        return self._given.column_names(has_targets)

    def check_columns(self) -> None:
        """Check the other likelihood's columns."""
        self._given.with_columns(self.columns_).check_columns()

    def check_targets(self, y: Array) -> None:
        """Refuse what the other likelihood refuses."""
        self._given.with_columns(self.columns_).check_targets(y)

    def summarised(self, y: Array, offset: Array | None) -> Array | None:
        """Return what the other likelihood needs."""
        return self._given.with_columns(self.columns_).summarised(y, offset)

    def prepared(self, summary: TrainingSummary) -> Self:
        """Prepare the other likelihood."""
        return self._around(self._given.prepared(summary))

    def row_sizes(self) -> Array | None:
        """Return the other likelihood's."""
        return row_sizes_of(self._inner)

    def working_response(self, y: Array, offset: Array | None) -> Array:
        """Return the other likelihood's."""
        return self._inner.working_response(y, offset)

    def initial_parameters(self, spread: float) -> Array:
        """Start the other likelihood's."""
        return self._inner.initial_parameters(spread)

    def parameter_limits(self, spread: float) -> tuple[Any, Any]:
        """Return the other likelihood's."""
        return self._inner.parameter_limits(spread)

    def parameter_penalty(self) -> float:
        """Return the other likelihood's."""
        return self._inner.parameter_penalty()

    def log_probability(self, y: Array, predictor: Array) -> Array:
        """Return the log-likelihood."""
        return self.log_density(y, predictor)[0]

    def parameter_statistics(self, y: Array, mean: Array, variance: Array) -> Sequence[Array]:
        """Return the slopes and curvatures in the parameters."""
        return self.expectation_and_statistics(y, mean, variance)[1]

    def expectation_and_statistics(
        self, y: Array, mean: Array, variance: Array
    ) -> tuple[tuple[Array, Array, Array], Sequence[Array]]:
        """Add the slopes and curvatures in the parameters."""
        terms, derivatives = row_derivatives_of(self, y, np.asarray(mean), variance)
        return terms, in_all_parameters(self, derivatives)
