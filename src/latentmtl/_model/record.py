"""How a fit went, and what tests and comparisons need of it but cannot find in its evidence."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from latentmtl._rows.rows import Rows
from latentmtl._typing import Array


@dataclass(frozen=True)
class FitDetails:
    """In standardised units, but for the last three. What a fit did not find is None."""

    is_restricted: bool
    free: Array  # (D, T) the known loadings that were learned
    ties: Array | None = None  # (V,) of a diagonal Psi: weights of one label share a variance
    # Of the flat known loadings followed by the likelihood's parameters.
    joint_covariance: Array | None = None
    variance_errors: Array | None = None  # (1 + F,) squared, of the tasks' variances, by quadrature
    log_likelihood: float | None = None  # by quadrature
    target_sums: Array | None = None  # of y and its square, to tell whether fits had the same rows

    def known_covariance(self, shape: tuple[int, ...]) -> Array | None:
        """Return the part for known loadings of this shape, with that shape twice."""
        if self.joint_covariance is None:
            return None
        size = int(np.prod(shape))
        return self.joint_covariance[:size, :size].reshape(shape * 2)


class SetAside(NamedTuple):
    """The rows that a fit took for gross errors."""

    task: Array
    position: Array  # in X, or -1 if that is not known
    feature: Array  # whose value is at fault, or -1 for y
    value: Array


@dataclass(frozen=True)
class FitRecord:
    """How the fit went."""

    bound: float
    objectives: Array
    converged: bool
    diagnostics: Array  # for Likelihood.describe_fit
    n_tasks: int  # before any that ``adapt`` added
    details: FitDetails
    warnings: tuple[str, ...] = ()
    candidates: tuple[tuple[int, float, float], ...] = ()  # as in ``Description``
    log_jacobian: float = 0.0  # of ``target_transform`` in all rows so far; the bounds include it
    set_aside: SetAside | None = None
    error_limit: float = np.inf  # the deviations from its prediction that make a later row an error


def target_sums(rows: Rows | None) -> Array | None:
    """Sum y and its square, if the rows are in memory."""
    if rows is None:
        return None
    y = rows.y if rows.task is not None else np.nan_to_num(rows.y)
    weighted = y if rows.sample_weight is None else (rows.sample_weight * y.T).T
    return np.array([weighted.sum(), np.vdot(weighted, y)])
