"""A forest plot of a table of effects, ranks or totals."""

from typing import TYPE_CHECKING, Any

import numpy as np

from latentmtl._checks import check_number
from latentmtl._data.tables import as_frame
from latentmtl._data.values import series_values
from latentmtl._text import task_names
from latentmtl.plot import _canvas
from latentmtl.plot._canvas import GUIDE, POOLED

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_AXIS_LABELS = {"estimate": "effect", "rank": "rank (1 is the largest)", "mean": "total"}
_PROBABILITIES = {"p_positive": "P(> 0)", "p_first": "P(first)"}


def forest(
    table: Any, *, sort: bool = True, max_rows: int = 40, ax: "Axes | None" = None
) -> "Axes":
    """Draw each row of a table from ``latentmtl.decisions`` as a point with its interval.

    Parameters
    ----------
    table : data frame
        From ``effect_table``, ``rank_table`` or ``totals``, or some of its rows.
    sort : bool, default=True
        Whether to put the largest or the first in rank on top. False keeps the table's order.
    max_rows : int, default=40
        With more rows, this many are taken at even steps, the first and last among them.
    ax : matplotlib.axes.Axes, default=None
        Where to draw; by default a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on. Any ``p_positive`` or ``p_first`` stands to their right.
    """
    check_number("max_rows", max_rows, 1, integer=True)
    frame = as_frame(table)
    names = [] if frame is None else list(frame.columns)
    end = names.index("lower") - 1 if "lower" in names else -1
    if end < 0 or names[end] not in _AXIS_LABELS or "upper" not in names or not len(frame):
        raise ValueError(
            "plot.forest needs rows of a frame from decisions.effect_table, rank_table or totals, "
            f"but got a {type(table).__name__} with the columns {names}. For the weights of a "
            "model, use plot.coefficients."
        )
    columns, centre = {name: series_values(frame[name]) for name in names}, names[end]
    order = np.argsort(columns[centre] * (1 if centre == "rank" else -1), kind="stable")
    shown = _canvas.evenly(order if sort else np.arange(len(order)), max_rows)

    ax, y = _canvas.axes(ax, height=1.2 + 0.2 * max(len(shown), 4)), np.arange(len(shown))
    ax.hlines(y, columns["lower"][shown], columns["upper"][shown], color=POOLED)
    ax.plot(columns[centre][shown], y, "o", color=POOLED, markersize=4)
    if centre == "estimate":
        ax.axvline(0.0, color=GUIDE, linewidth=0.8, linestyle="--")
    if centre == "rank":
        ax.locator_params(axis="x", integer=True)
    by = [task_names(columns[name][shown]) for name in names[:end]] or [["all rows"] * len(y)]
    labels = [_canvas.literal(", ".join(each)) for each in zip(*by, strict=True)]
    ax.set_yticks(y, labels, fontsize="small")
    ax.set(ylim=(len(y) - 0.5, -0.5), xlabel=_AXIS_LABELS[centre])
    ax.set_ylabel(_canvas.literal(", ".join(map(str, names[:end]))))
    if len(shown) < len(order):
        ax.set_title(_canvas.some_of(len(shown), len(order), "row"), loc="left", fontsize="medium")
    for name in _PROBABILITIES.keys() & columns.keys():
        right = ax.secondary_yaxis("right")
        right.set_yticks(y, [f"{p:.0%}" for p in columns[name][shown]], fontsize="small")
        right.set_ylabel(_PROBABILITIES[name])
        right.tick_params(length=0)
        right.spines["right"].set_visible(False)
    return ax
