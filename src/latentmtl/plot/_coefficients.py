"""A forest plot of one weight."""

from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import ndtri

from latentmtl._checks import check_number, check_probability
from latentmtl._report.coef_table import interval_std
from latentmtl.plot import _canvas
from latentmtl.plot._canvas import GUIDE, POOLED

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def coefficients(
    model: Any,
    feature: str | int | None = None,
    *,
    coverage: float = 0.9,
    tasks: Any = None,
    max_tasks: int = 40,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw a forest plot: one weight in each task, with its interval.

    Tasks are sorted by the weight, or kept in order under the Markov prior.

    Parameters
    ----------
    model : LatentMTL or BottleneckMTL
        Fitted. Point estimates are drawn without intervals.
    feature : str or int, default=None
        A name or position in ``coef_names_``, or "intercept". By default the feature whose effect
        differs most between tasks.
    coverage : float, default=0.9
        The probability of each interval, as in ``coef_table``.
    tasks : array-like, default=None
        Some of ``tasks_``, to be shown from the top in this order.
    max_tasks : int, default=40
        With more tasks, this many are taken at even steps, the first and last among them. It does
        not limit ``tasks``.
    ax : matplotlib.axes.Axes, default=None
        Where to draw; by default a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.
    """
    fit = _canvas.read(model)
    check_probability("coverage", coverage)
    check_number("max_tasks", max_tasks, 1, integer=True)
    place, found = _canvas.choose_weight(fit, feature), fit.description
    if tasks is None:
        key = fit.design.positions if fit.prior.ordered else -found.coef[:, place]
        index = _canvas.evenly(np.argsort(key, kind="stable"), max_tasks)
    elif not np.size(tasks):
        raise ValueError(f"tasks={tasks!r} is empty. Name some of tasks_, or pass None.")
    else:
        index = fit.schema.known([tasks] if np.ndim(tasks) == 0 else tasks)
    estimate, y = found.coef[index, place], np.arange(len(index))
    ticks = y[:: -(-len(y) // _canvas.MAX_LABELS)]

    ax = _canvas.axes(ax, height=1.6 + 0.15 * len(ticks))
    ax.axvline(found.mean[place], color=GUIDE, linestyle="--", lw=1, label="population mean")
    if found.coef_std is not None:
        reach = ndtri(0.5 + coverage / 2) * interval_std(fit, found.coef_std)[index, place]
        label = f"{100 * coverage:g}% interval"
        ax.hlines(y, estimate - reach, estimate + reach, color=POOLED, alpha=0.5, label=label)
    ax.plot(estimate, y, "o", color=POOLED, markersize=4, label="estimate")
    ax.set_yticks(ticks, _canvas.task_labels(fit, index[ticks]), fontsize="small")
    ax.set_ylim(len(y), -1)
    ax.set_ylabel(_canvas.some_of(len(index), len(found.coef), "task"))
    ax.set_xlabel(_canvas.weight_label(fit, place))
    _canvas.legend(ax)
    return ax
