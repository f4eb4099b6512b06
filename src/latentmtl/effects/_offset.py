"""The interface of an effect that is learned outside the engine, and reaches it as an offset."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Self

import numpy as np

from latentmtl._typing import Array
from latentmtl.effects._base import Effect


@dataclass(frozen=True)
class EffectFeatures:
    """What some rows hold that a shared function may depend on.

    Attributes
    ----------
    numbers : ndarray of shape (n_rows, n_numbers)
        The features as the weights multiply them, then the task features.
    as_read : ndarray of shape (n_rows, n_columns)
        The same with one column of codes for each categorical, and NaN for gaps. The levels of
        ``n_groups`` groupings come last, with NaN for one that the fit did not see.
    is_categorical : ndarray of shape (n_columns,)
        Which of those are codes. None has more than 255.
    n_groups : int
        The number of groupings among them.
    """

    numbers: Array
    as_read: Array
    is_categorical: Array
    n_groups: int


@dataclass(frozen=True)
class WorkingRows:
    """The training rows, as a weighted least-squares problem for the offset.

    Attributes
    ----------
    features : EffectFeatures
        What the offset may depend on.
    task, y : ndarray of shape (n_rows,)
        Each row's task number and observed target.
    target, weight : ndarray of shape (n_rows,)
        The offset so far plus the working residual, and its precision.
    """

    features: EffectFeatures
    task: Array
    y: Array
    target: Array
    weight: Array


class OffsetEffect(Effect, ABC):
    """Base class of an effect that is fitted in turn with the rest of the model.

    Each round calls :meth:`cross_fitted`, and is kept if its predictions raise the evidence. The
    last one kept is then :meth:`fitted_to` the same rows. A model may have one such effect.
    """

    @abstractmethod
    def cross_fitted(self, rows: WorkingRows, rng: np.random.Generator) -> tuple[Self, Array]:
        """Predict each row's target without that row.

        Parameters
        ----------
        rows : WorkingRows
            The training rows.
        rng : numpy.random.Generator
            The only source of randomness.

        Returns
        -------
        effect : OffsetEffect
            A copy with any settings that were chosen on the way.
        offset : ndarray of shape (n_rows,)
            The predictions.
        """

    @abstractmethod
    def fitted_to(self, rows: WorkingRows) -> Self:
        """Return a copy that has learned from all rows.

        Parameters
        ----------
        rows : WorkingRows
            Those that this effect was cross-fitted on.

        Returns
        -------
        OffsetEffect
            The copy.
        """

    @abstractmethod
    def offset(self, features: EffectFeatures) -> tuple[Array, Array]:
        """Return what is added to the linear predictor: nothing if no round was kept.

        Parameters
        ----------
        features : EffectFeatures
            Of rows to predict or to adapt on.

        Returns
        -------
        mean, variance : ndarray of shape (n_rows,)
            The variance is any beyond the error that cross-fitting has shown.
        """
