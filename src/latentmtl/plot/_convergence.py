"""The objective over the iterations."""

from typing import TYPE_CHECKING, Any

import numpy as np

from latentmtl._checks import check_flag
from latentmtl._text import counted
from latentmtl.plot import _canvas

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def convergence(model: Any, *, gains: bool = False, ax: "Axes | None" = None) -> "Axes":
    """Plot ``lower_bounds_``, the objective at each iteration of the winning run.

    Parameters
    ----------
    model : LatentMTL or BottleneckMTL
        Fitted.
    gains : bool, default=False
        Whether to plot each iteration's gain instead, on a logarithmic axis. That shows whether a
        fit which looks flat is still moving.
    ax : matplotlib.axes.Axes, default=None
        Where to draw; by default a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.
    """
    found = _canvas.read(model).description
    check_flag("gains", gains)
    steps, values = np.arange(1, len(found.objectives) + 1), found.objectives
    if gains:
        rise = np.diff(values)
        steps, values = steps[1:][rise > 0], rise[rise > 0]
    ax = _canvas.axes(ax, height=3.4)
    ax.plot(steps, values, color=_canvas.POOLED, marker="o" if len(steps) <= 60 else "", ms=3)
    if gains and len(steps):
        ax.set_yscale("log")
    else:
        ax.ticklabel_format(axis="y", useOffset=False)
    ax.locator_params(axis="x", integer=True)
    state = "converged in" if found.converged else "not converged after"
    ax.set_xlabel(f"iteration ({state} {counted(len(found.objectives), 'iteration')})")
    ax.set_ylabel("gain in the objective" if gains else "objective")
    return ax
