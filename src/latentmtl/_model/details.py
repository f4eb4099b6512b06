"""What tests and comparisons of models need of a fit, and cannot work out from its evidence."""

from dataclasses import dataclass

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


def target_sums(rows: Rows | None) -> Array | None:
    """Sum y and its square, if the rows are in memory."""
    if rows is None:
        return None
    y = rows.y if rows.task is not None else np.nan_to_num(rows.y)
    weighted = y if rows.sample_weight is None else (rows.sample_weight * y.T).T
    return np.array([weighted.sum(), np.vdot(weighted, y)])
