"""Some tasks' past, and the forecast of their future."""

from dataclasses import dataclass
from numbers import Integral
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from latentmtl._checks import check_flag, check_probability
from latentmtl._data.arguments import given_ids
from latentmtl._data.effect_values import as_given
from latentmtl._data.effects import EffectReader, by_effect
from latentmtl._data.ids import Ids, one_task, quoted, read_ids, read_labels
from latentmtl._data.tables import length, take_rows
from latentmtl._data.targets import check_length
from latentmtl._data.values import as_array, as_floats
from latentmtl._distributed import refuse_dask
from latentmtl._text import task_names
from latentmtl._typing import Array
from latentmtl.decisions._arguments import column_of
from latentmtl.decisions._totals import summed
from latentmtl.effects import Season
from latentmtl.forecasting import future_rows
from latentmtl.plot import _canvas

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_FAN = np.array([1.0, 2 / 3, 1 / 3])


def forecast(
    model: Any,
    X: Any,
    y: Any,
    *,
    horizon: int | None = None,
    tasks: Any = 3,
    total: bool = False,
    by: Any = None,
    task: Any = None,
    coverage: float = 0.9,
    ax: "Axes | None" = None,
) -> "Axes":
    """Plot some tasks' targets, or totals, over time, with the predictions and a fan of intervals.

    A dashed line marks the last time that the model has seen. Beyond it are forecasts.

    Parameters
    ----------
    model : LatentMTL
        Fitted with a ``Drift``, to a target that is a number.
    X : data frame or array-like of shape (n_rows, n_columns)
        Rows of the past and of the future.
    y : array-like of shape (n_rows,)
        Their targets, with NaN where they are not yet known.
    horizon : int, default=None
        Also draws so many steps after the last time that the model has seen. X then needs only the
        past. A model with features needs the future's rows in X instead.
    tasks : int or list, default=3
        The ids of the tasks to draw, or how many: from the lowest to the highest in level.
    total : bool, default=False
        Whether to draw the sum over all rows at each time, with the intervals of
        ``decisions.totals``. It has no point at a time where a target is missing.
    by : str or int, default=None
        A column of X, which need not be a feature. Each of its values then has a total of its
        own, and ``tasks`` chooses among those values.
    task : array-like of shape (n_rows,), default=None
        Task ids, for a model without a ``task_column``.
    coverage : float, default=0.9
        The probability that the widest band holds its target. The others have two thirds and one
        third of it.
    ax : matplotlib.axes.Axes, default=None
        Where to draw; by default a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.
    """
    fit = _canvas.read(model)
    check_probability("coverage", coverage)
    check_flag("total", total)
    refuse_dask("plot.forecast", X, y, task)
    readers, schema = fit.schema.effects, fit.schema
    places = [j for j, each in enumerate(readers) if each.effect.columns().time is not None]
    place = min(places, key=lambda j: isinstance(readers[j].effect, Season), default=None)
    if place is None or schema.classes is not None:
        raise ValueError(
            "plot.forecast needs a target that is a number, and a model with a time, such as "
            "effects=[Drift('week')]."
        )
    reader, split = readers[place], schema.read_unlabelled(X, fit.model.likelihood)
    name, y = reader.effect.columns().time, as_floats(as_array(y)).ravel()
    check_length("y", len(y), length(X))
    time = np.asarray(reader.rows(split.for_effects, len(y))[1].time)
    is_total, reach = total or by is not None, coverage / 2 * _FAN
    ids, levels = split.ids or given_ids(task, X, False), np.r_[0.5 - reach, 0.5 + reach]
    row_tasks = None if task is None or ids is None else ids.labels[ids.codes]
    row_ids = ids or one_task(len(y))
    if is_total:
        ids = None if by is None else read_ids(column_of(X, "by", by)[1], f"by={by!r}")
    ids, ax = ids or one_task(len(y)), _canvas.axes(ax)
    future = None if horizon is None else _Future.of(model, horizon, reader, time.max())

    def predicted(some: Any, own: Any, time: Array, y: Array) -> tuple[Array, ...]:
        """Return the times, the targets, the means and the bands' ends of one line."""
        if is_total:
            times, moment = np.unique(time, return_inverse=True)
            mean, ends = summed(model, model._query(some, own), moment, levels, 1000, 0)
            return times, np.bincount(moment, y), mean, ends
        ends = model.predict_quantile(some, levels, task=own).T
        return time, y, model.predict(some, task=own), ends

    for number, code in enumerate(_chosen(ids, tasks, y)):
        rows = np.flatnonzero(ids.codes == code)
        rows = rows[np.argsort(time[rows], kind="stable")]
        own = None if row_tasks is None else row_tasks[rows]
        parts = [predicted(take_rows(X, rows), own, time[rows], y[rows])]
        if future is not None and len(ahead := future.rows_of(row_ids.labels[row_ids.codes[rows]])):
            unknown = np.full(len(ahead), np.nan)
            parts.append(predicted(take_rows(future.X, ahead), None, future.time[ahead], unknown))
        times, targets, mean, ends = (np.concatenate(each, -1) for each in zip(*parts, strict=True))
        x, colour = as_given(times, reader.kinds[name]), f"C{number}"
        for lower, upper in zip(*np.split(ends, 2), strict=True):
            ax.fill_between(x, lower, upper, color=colour, alpha=0.13, lw=0)
        label = "total" if total and by is None else task_names(ids.labels[[code]])[0]
        ax.plot(x, mean, color=colour, lw=1.2, label=f" {_canvas.literal(label, 20)}")
        ax.plot(x, targets, "o", color=colour, ms=2.5)
    seen: Any = reader.effect.grid(by_effect(readers, fit.description.blocks)[place])
    if seen is not None:
        ax.axvline(
            as_given(seen.time.max(), reader.kinds[name]), color=_canvas.GUIDE, ls="--", lw=0.8
        )
    _canvas.label_times(ax, name, as_given(time, reader.kinds[name]))
    ax.set_ylabel(f"{'total' if is_total else 'target'}, prediction and {coverage:.0%} interval")
    _canvas.legend(ax)
    return ax


@dataclass(frozen=True)
class _Future:
    """Each task's next steps, and which of them lie beyond the rows that were given."""

    X: Any
    time: Array
    ids: Ids
    is_later: Array

    @classmethod
    def of(cls, model: Any, horizon: int, reader: EffectReader, last: float) -> Self:
        X, columns = future_rows(model, horizon), model._schema.columns
        if others := [name for name in columns.names if name not in X.columns]:
            raise ValueError(
                f"The model also reads {others}, whose future it cannot know. Leave out horizon, "
                "and give X the future's rows, with NaN in y."
            )
        split = model._schema.read_unlabelled(X, model._model.likelihood)
        time = np.asarray(reader.rows(split.for_effects, length(X))[1].time)
        return cls(X, time, split.ids or one_task(len(time)), time > last)

    def rows_of(self, tasks: Array) -> Array:
        return np.flatnonzero(np.isin(self.ids.labels, tasks)[self.ids.codes] & self.is_later)


def _chosen(ids: Ids, tasks: Any, y: Array) -> list[int]:
    """Return the codes of the tasks to draw."""
    if isinstance(tasks, Integral):
        is_known = ~np.isnan(y)
        totals, counts = (np.bincount(ids.codes, each) for each in (np.nan_to_num(y), is_known))
        return _canvas.evenly(np.argsort(totals / np.maximum(counts, 1)), int(tasks)).tolist()
    wanted, codes = read_labels([tasks] if isinstance(tasks, str) else list(tasks), "tasks"), []
    for label in wanted:
        if not len(found := np.flatnonzero(ids.labels == label)):
            raise ValueError(f"tasks holds {quoted(label)}, which has no rows in X.")
        codes.append(int(found[0]))
    return codes
