"""What passes between the engine and an effect: blocks of coefficients, and their estimates."""

from dataclasses import dataclass, replace

import numpy as np

from latentmtl._rows.process import Dynamics
from latentmtl._typing import Array


@dataclass(frozen=True)
class Block:
    """Coefficients with a normal prior about zero, whose covariance the fit learns.

    Each *level* has its own coefficients, and each row adds ``design @ coefficients`` of its level
    to the linear predictor.

    Attributes
    ----------
    design : ndarray of shape (n_rows, width)
        Scaled so that the squares in a row add up to about one.
    level : ndarray of shape (n_rows,), default=None
        Whole numbers from zero. By default all rows are of one level.
    per_task : bool, default=False
        Whether each task is a level, in place of ``level``.
    time : ndarray of shape (n_rows,), default=None
        With it, a level's coefficients wander as a first-order autoregression in continuous
        time. It is counted in typical steps.
    covariance_type : {"full", "diag", "spherical"}, default="full"
        The form of the covariance of a level's coefficients.
    dynamics : object, default=None
        Set by ``Drift`` and ``Season``, whose coefficients a Kalman filter integrates out.
    usual_design : ndarray of shape (width,), default=None
        If the design holds slope columns, its row at their means. Under a log link, what they add
        to that counts towards the ceiling on the rate.
    """

    design: Array
    level: Array | None = None
    per_task: bool = False
    time: Array | None = None
    covariance_type: str = "full"
    dynamics: Dynamics | None = None
    usual_design: Array | None = None

    def take(self, rows: Array) -> "Block":
        """Select rows.

        Parameters
        ----------
        rows : ndarray
            Their positions.

        Returns
        -------
        Block
            The same coefficients, for those rows.
        """
        level, time = (None if each is None else each[rows] for each in (self.level, self.time))
        return replace(self, design=self.design[rows], level=level, time=time)


@dataclass(frozen=True)
class BlockEstimate:
    """What a fit has found of a block, in the units of the linear predictor.

    Attributes
    ----------
    level : ndarray of shape (n_levels,)
        The levels or tasks that have rows, rising. With times, a level comes once for each.
    time : ndarray of shape (n_levels,) or None
        Those times.
    mean : ndarray of shape (n_levels, width)
        The posterior mean of the coefficients.
    covariance : ndarray of shape (n_levels, width, width)
        Their posterior covariance.
    prior_covariance : ndarray of shape (width, width)
        Their covariance in a level with no rows.
    persistence : float
        The correlation between times that are one step apart; zero without times.
    effective_df : float
        How many coefficients the rows have determined, in effect.
    """

    level: Array
    time: Array | None
    mean: Array
    covariance: Array
    prior_covariance: Array
    persistence: float
    effective_df: float

    def by_class(self) -> list["BlockEstimate"]:
        """Split coefficients that lie term by term and, within a term, class by class.

        Adding the same to every class changes no probability, so they are made to sum to zero.

        Returns
        -------
        list of BlockEstimate
            One for each class, or this one alone if the model has no axis of classes.
        """
        n_terms = len(self.prior_covariance)
        if (n_classes := self.mean.shape[1] // n_terms) == 1:
            return [self]
        contrasts = (np.kron(np.eye(n_terms), row - 1 / n_classes) for row in np.eye(n_classes))
        return [
            replace(
                self,
                mean=self.mean @ contrast.T,
                covariance=contrast @ self.covariance @ contrast.T,
                prior_covariance=self.prior_covariance * (1 - 1 / n_classes),
                effective_df=self.effective_df / (n_classes - 1),
            )
            for contrast in contrasts
        ]
