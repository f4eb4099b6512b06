"""The interface that every effect shares."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from latentmtl._part import Part
from latentmtl._rows.blocks import Block, BlockEstimate
from latentmtl._rows.scaling import Moments, reciprocal
from latentmtl._typing import Array


@dataclass(frozen=True)
class EffectColumns:
    """The columns of X that an effect reads, by name or by position.

    Attributes
    ----------
    levels : sequence, default=()
        Columns of labels, whose combinations are the effect's levels. They are not features.
    time : str or int, default=None
        A column of numbers or dates with no gaps. It is not a feature.
    values : sequence, default=()
        Columns of numbers or dates, which stay features too.
    keeps_values : bool, default=True
        False takes those out of the features.
    """

    levels: Sequence[Any] = ()
    time: Any = None
    values: Sequence[Any] = ()
    keeps_values: bool = True


@dataclass(frozen=True)
class EffectRows:
    """Those columns in some rows. Dates and durations are in days.

    Attributes
    ----------
    level : ndarray of shape (n_rows,) or None
        Each row's level, numbered from zero. New levels count on from the known ones.
    time : ndarray of shape (n_rows,) or None
        Each row's time.
    values : ndarray of shape (n_rows, n_values)
        With NaN for a gap.
    sample_weight : ndarray of shape (n_rows,) or None
        The rows' frequencies, in a fit that has them.
    kind : str, default="numbers"
        What the time holds, or else the first column of values: also "dates" or "durations".
    zone : str, default=None
        The time zone of those dates, such as "Europe/Berlin". They are then given in UTC.
    """

    level: Array | None
    time: Array | None
    values: Array
    sample_weight: Array | None = None
    kind: str = "numbers"
    zone: str | None = None

    def standardisation(self, centre: bool) -> tuple[Array, Array]:
        """Return what gives each column of ``values`` a mean square of one, gaps aside.

        Parameters
        ----------
        centre : bool
            Whether to measure from the mean, and not from zero.

        Returns
        -------
        origin, factor : ndarray of shape (n_values,)
            For ``(values - origin) * factor``. The factor of a constant column is zero.
        """
        origin, spread = np.zeros((2, self.values.shape[1]))
        for j, column in enumerate(self.values.T):
            if (is_present := ~np.isnan(column)).any():
                share = None if self.sample_weight is None else self.sample_weight[is_present]
                moments = Moments.of(column[is_present, None], share)
                (origin[j],), (spread[j],) = moments.standardise(centre)
        return origin, reciprocal(spread)


class Effect(Part):
    """Base class of the effects.

    A subclass names its :meth:`columns`, and turns them into :meth:`blocks` of coefficients. The
    fit learns each block's variance, and carries its uncertainty into standard errors and
    intervals. The effect then works with every prior and likelihood.

    Attributes
    ----------
    per_class : tuple of str
        The fitted attributes that differ between classes. With three classes or more they get an
        axis of classes, after their first if they have one.
    """

    per_class: ClassVar[tuple[str, ...]] = ()

    def check(self) -> None:
        """Raise ``ValueError`` if a setting is not valid."""

    def columns(self) -> EffectColumns:
        """Name the columns of X that the effect reads.

        Returns
        -------
        EffectColumns
            None by default.
        """
        return EffectColumns()

    @property
    def name(self) -> str:
        """What tables call the effect: its class and its columns."""
        found = self.columns()
        own = found.levels or (found.values if found.time is None else [found.time])
        return f"{type(self).__name__}({', '.join(map(str, own))})"

    def prepared(self, rows: EffectRows) -> Self:
        """Return a copy that suits the training rows as a whole, before anything is fitted.

        Parameters
        ----------
        rows : EffectRows
            The training rows.

        Returns
        -------
        Effect
            The one to fit. It is saved with the model, so it should keep no rows.
        """
        return self

    def blocks(self, rows: EffectRows) -> Sequence[Block]:
        """Say how the effect's coefficients reach these rows.

        Parameters
        ----------
        rows : EffectRows
            Rows to fit, to adapt on or to predict.

        Returns
        -------
        sequence of Block
            As many, and as wide, for any rows. Empty by default.
        """
        return ()

    def describe(self, estimates: Sequence[BlockEstimate], levels: Array | None) -> dict[str, Any]:
        """Report on the fit.

        Parameters
        ----------
        estimates : sequence of BlockEstimate
            One for each block.
        levels : ndarray or None
            The label of each level, if the effect has columns of labels.

        Returns
        -------
        dict
            The fitted attributes of this effect in ``effects_``.
        """
        return {}

    def grid(self, estimates: Sequence[BlockEstimate]) -> EffectRows | None:
        """Return the rows at which ``plot.effect`` draws what all tasks share.

        Parameters
        ----------
        estimates : sequence of BlockEstimate
            One for each block.

        Returns
        -------
        EffectRows or None
            Each level, or rising times or values. By default None, for an effect with no picture.
        """
        return None

    def summary_rows(self) -> Sequence[tuple[str, float, str]]:
        """Return this effect's lines in ``summary()``, from its fitted attributes.

        Returns
        -------
        sequence of tuple
            Each has the name of a term, its standard deviation or NaN, and a remark.
        """
        return ()
