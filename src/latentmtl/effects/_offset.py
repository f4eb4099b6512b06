"""The interface of an effect that is learned outside the engine, and reaches it as an offset."""

from abc import ABC, abstractmethod
from copy import copy
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import kl_div

from latentmtl._typing import Array
from latentmtl.effects._base import Effect

FOLDS = 6
MOST_CATEGORIES = 255
"""A histogram has no more bins, besides one for gaps."""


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

    def without_groups(self) -> "EffectFeatures":
        """Leave out the labels of the groupings.

        Returns
        -------
        EffectFeatures
            The other columns.
        """
        kept = slice(len(self.is_categorical) - self.n_groups)
        return EffectFeatures(self.numbers, self.as_read[:, kept], self.is_categorical[kept], 0)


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
    fold : ndarray of shape (n_rows,)
        The fold to hold each row out in, from 0 to 5. Where the target holds the levels of tasks,
        groups or times, each of those lies whole in one fold. A fold may be empty.
    is_rate : bool, default=False
        Whether the target is a rate and the weight its exposure, so that the Poisson deviance
        would serve better than squared error. The effect then predicts rates too.
    """

    features: EffectFeatures
    task: Array
    y: Array
    target: Array
    weight: Array
    fold: Array
    is_rate: bool = False

    def _losses(self, predicted: Array) -> Array:
        """Return each row's weighted squared error or, for rates, Poisson deviance."""
        if self.is_rate:
            return 2 * self.weight * kl_div(self.target, predicted)
        return self.weight * (self.target - predicted) ** 2


class Stack(NamedTuple):
    """Copies of an effect that predict the target itself, and their shares beside the model's."""

    copies: tuple[Any, ...]  # one that is blind to the task and one that is not; None if unused
    origin: float  # from which they measure the target
    shares: Array  # (2, copies) in a task that has rows, and in one that has none
    counts: Array  # (K,) the rows of each task that they were fitted to
    coef: Array  # (K, 1 + F) the tasks' weights at that time
    last_time: float  # in those rows
    noise_share: float  # of Gaussian noise that they leave in held-out rows


class OffsetEffect(Effect, ABC):
    """Base class of an effect that is fitted in turn with the rest of the model.

    Each round calls :meth:`cross_fitted`, and is kept if its predictions raise the evidence. The
    last one kept is then :meth:`fitted_to` the same rows. A model may have one such effect.
    Two more copies are then fitted to the target itself, and averaged with the finished model as
    far as held-out rows and tasks favour them.
    """

    _stack: tuple[Any, ...] | None = None  # a Stack, but as a plain tuple, which any file can hold
    _sizes: Array = np.ones(1)  # which multiply it in each task. The last serves all further ones.

    @abstractmethod
    def cross_fitted(self, rows: WorkingRows, rng: np.random.Generator) -> tuple[Self, Array]:
        """Predict each row's target without the rows of its fold.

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

    def _blended(self, share: float, earlier: Self, earlier_share: float) -> Self:
        """Stand for a weighted sum of this round's function and an earlier one.

        The targets that :meth:`fitted_to` gets are that sum, so only an effect that keeps what it
        learned in :meth:`cross_fitted` has anything to do.
        """
        return self

    def _with_stack(self, stack: Stack | None) -> Self:
        result = copy(self)
        result._stack = stack and tuple(stack)
        return result

    def _with_sizes(self, sizes: Array) -> Self:
        result = copy(self)
        result._sizes = sizes
        return result

    def _scaled_offset(self, features: EffectFeatures, task: Array) -> tuple[Array, Array]:
        """Multiply the offset by the tasks' sizes."""
        (mean, variance), size = self.offset(features), self._sizes.take(task, mode="clip")
        return size * mean, size**2 * variance
