"""Marginal means with their intervals."""

from typing import TYPE_CHECKING, Any

import numpy as np

from latentmtl._formula import Formula
from latentmtl._report.report import Report
from latentmtl._typing import Array
from latentmtl.contrasts._grid import ReferenceGrid
from latentmtl.contrasts._scales import SAME, scale_of
from latentmtl.contrasts._tables import mean_columns
from latentmtl.plot import _canvas

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_COLOURS = (_canvas.POOLED, _canvas.SEPARATE, "#009e73", "#cc79a7", "#e69f00", "#000000")
_MARKERS = "os^Dv"


def marginal_means(
    model: Any,
    factor: Any,
    *,
    by: Any = None,
    at: Any = None,
    scale: str = "link",
    coverage: float = 0.95,
    method: str = "auto",
    ax: "Axes | None" = None,
) -> "Axes":
    """Plot the means and intervals of :func:`latentmtl.contrasts.marginal_means`.

    Parameters
    ----------
    model : LatentMTL
        Fitted, with or without a formula.
    factor : str or list of str
        The column of X on the horizontal axis, or several for all their combinations.
    by : str or list of str, default=None
        Further columns, each of whose levels gets a line.
    at : dict, default=None
        Values for some columns: numbers for a covariate, or some of a factor's levels.
    scale : {"link", "response"}, default="link"
        "response" transforms the means and their limits back.
    coverage : float, default=0.95
        The probability of each interval.
    method : {"auto", "satterthwaite", "kenward-roger"}, default="auto"
        As in :meth:`LatentMTL.population_table`.
    ax : matplotlib.axes.Axes, default=None
        Where to draw; by default a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.
    """
    grid = ReferenceGrid.of(model, factor, by, at, "plot.marginal_means")
    n_means, n_lines = grid.count(grid.factors), grid.count(grid.by)
    if n_lines > len(_COLOURS) * len(_MARKERS):
        raise ValueError(
            f"by={by!r} gives {n_lines:,} lines, of which at most {len(_COLOURS) * len(_MARKERS)} "
            "can be told apart. Choose some levels with at=."
        )
    found, ax = mean_columns(grid, scale, coverage, method), _canvas.axes(ax)
    values = grid.shown(grid.factors[0])[:n_means]
    if len(grid.factors) == 1 and values.dtype.kind in "fiu":
        x = values.astype(float)
        if n_means <= 12:
            ax.set_xticks(x)
    else:
        x = _canvas.positions(ax, _labels(grid, grid.factors)[:n_means])
        ax.set_xlim(-0.5, n_means - 0.5)
    # Lines stand side by side, so that their intervals do not hide each other.
    gap = np.diff(np.sort(x)).min() if n_means > 1 else 1.0
    shifts = (np.arange(n_lines) - (n_lines - 1) / 2) * gap * min(0.1, 0.5 / n_lines)
    for j, shift in enumerate(shifts):
        own, colour = j * n_means + np.argsort(x), _COLOURS[j % len(_COLOURS)]
        ax.vlines(np.sort(x) + shift, found["lower"][own], found["upper"][own], colour, lw=1.2)
        ax.plot(
            np.sort(x) + shift,
            found["estimate"][own],
            color=colour,
            marker=_MARKERS[j % len(_MARKERS)],
            linewidth=1.0 * bool(grid.by),
            label=_canvas.literal(_labels(grid, grid.by)[own[0]]) if grid.by else None,
        )
    ax.set_xlabel(_canvas.literal(", ".join(map(str, grid.factors)), 60))
    name = _canvas.literal(_mean_name(grid.population.fit, scale), 40)
    ax.set_ylabel(f"{name}, with {100 * coverage:g}% intervals")
    if grid.by:
        # Left to itself, a legend skips a label that starts with an underscore.
        title = _canvas.literal(", ".join(map(str, grid.by)), 60)
        lines = ax.lines[-n_lines:]
        _canvas.legend(ax, handles=lines, labels=[f" {v.get_label()}" for v in lines], title=title)
    return ax


def _labels(grid: ReferenceGrid, names: list[Any]) -> Array:
    rows = zip(*map(grid.shown, names), strict=True)
    return np.array([", ".join(map(str, row)) for row in rows], object)


def _mean_name(fit: Report, scale: str) -> str:
    formula, likelihood = fit.schema.columns.preprocessor, fit.description.likelihood
    name = formula._left_side if isinstance(formula, Formula) else "y"
    is_link = scale_of(fit, scale, of_pairs=False) is SAME
    if likelihood.logit_link and not likelihood.is_ordered:
        event = "" if fit.event is None else f" of {name} = {fit.event}"
        return ("log-odds" if is_link else "probability") + event
    if likelihood.log_link:
        return f"log of mean {name}" if is_link else f"mean {name}"
    if not likelihood.identity_link:
        return "linear predictor"
    if fit.schema.transform is not None:
        return f"mean of transformed {name}" if is_link else name
    return f"mean {name}" if is_link else name.partition("(")[2][:-1]
