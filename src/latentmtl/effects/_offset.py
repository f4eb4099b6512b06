"""The interface of an effect that is learned outside the engine, and reaches it as an offset."""

from abc import ABC, abstractmethod
from copy import copy
from dataclasses import dataclass
from typing import Self

import numpy as np

from latentmtl._numerics.linalg import dense
from latentmtl._typing import Array, Matrix
from latentmtl.effects._base import Effect

FOLDS = 3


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
        The fold to hold each row out in: 0, 1 or 2. Where the target holds the levels of tasks,
        groups or times, each of those lies whole in one fold. A fold may be empty.
    """

    features: EffectFeatures
    task: Array
    y: Array
    target: Array
    weight: Array
    fold: Array


class OffsetEffect(Effect, ABC):
    """Base class of an effect that is fitted in turn with the rest of the model.

    Each round calls :meth:`cross_fitted`, and is kept if its predictions raise the evidence. The
    last one kept is then :meth:`fitted_to` the same rows. A model may have one such effect.
    A second copy is fitted to what the model would miss of its tasks if they were new. If that
    predicts held-out tasks, it is added in tasks that have no rows.
    """

    _for_new_tasks: "OffsetEffect | None" = None
    _new_task_shift = 0.0
    # The columns' means, and the share of a new task's distance from them that its weights see.
    _new_task_line: tuple[Array, float] | None = None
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

    def _with_new_tasks(
        self, fitted: "OffsetEffect", shift: float, line: tuple[Array, float]
    ) -> Self:
        result = copy(self)
        result._for_new_tasks, result._new_task_shift, result._new_task_line = fitted, shift, line
        return result

    def _left_to_weights(self, X: Matrix, is_new: Array) -> Matrix:
        """Take from new tasks' columns the share whose effect the second copy has learned."""
        if self._new_task_line is None or not is_new.any():
            return X
        centre, share = self._new_task_line
        return np.where(is_new[:, None], centre + share * (dense(X) - centre), dense(X))

    def _with_sizes(self, sizes: Array) -> Self:
        result = copy(self)
        result._sizes = sizes
        return result

    def _total_offset(
        self, features: EffectFeatures, task: Array, is_new: Array
    ) -> tuple[Array, Array]:
        """Scale it by the tasks' sizes, and add the second copy in the rows of new tasks."""
        (mean, variance), size = self.offset(features), self._sizes.take(task, mode="clip")
        mean, variance = size * mean, size**2 * variance
        if self._for_new_tasks is None or not is_new.any():
            return mean, variance
        second = self._for_new_tasks.offset(features.without_groups())[0]
        return mean + is_new * (second + self._new_task_shift), variance
