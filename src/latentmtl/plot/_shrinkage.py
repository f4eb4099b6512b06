"""Separate against pooled estimates."""

from typing import TYPE_CHECKING, Any

import numpy as np

from latentmtl._checks import check_number
from latentmtl._errors.separate import separate_estimates
from latentmtl._typing import Array
from latentmtl.plot import _canvas
from latentmtl.plot._canvas import GUIDE, POOLED, SEPARATE

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def shrinkage(
    model: Any, feature: str | int | None = None, *, max_tasks: int = 60, ax: "Axes | None" = None
) -> "Axes":
    """Show how pooling moves each task's weight from what its own rows say.

    Tasks run from the fewest rows to the most, or in order under the Markov prior. The separate
    estimates come from the evidence that the model keeps, so no data is needed. They are least
    squares for Gaussian targets, and otherwise one Newton step from the pooled weights, which
    stays finite for a task with no events.

    Parameters
    ----------
    model : LatentMTL or BottleneckMTL
        Fitted by variational inference.
    feature : str or int, default=None
        A name or position in ``coef_names_``, or "intercept". By default the feature whose effect
        differs most between tasks.
    max_tasks : int, default=60
        With more tasks, this many are taken at even steps along the horizontal axis.
    ax : matplotlib.axes.Axes, default=None
        Where to draw; by default a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.
    """
    fit = _canvas.read(model)
    posterior = model._posterior("plot.shrinkage")
    check_number("max_tasks", max_tasks, 1, integer=True)
    place = _canvas.choose_weight(fit, feature)
    if not fit.design.may_vary[place]:
        raise ValueError(
            f"feature={feature!r} is in shared_features, so no task has its own weight for it. "
            "Choose another feature."
        )
    pooled, counts = fit.description.coef[:, place], fit.counts
    is_by_size = not fit.prior.ordered and np.ptp(counts) > 0
    order = np.lexsort((pooled, fit.design.positions if fit.prior.ordered else counts))
    index = _canvas.evenly(order, max_tasks)
    separate, determined = (part[:, place] for part in separate_estimates(posterior, index))
    pooled, mean, x = pooled[index], fit.description.mean[place], np.arange(len(index))

    ax = _canvas.axes(ax)
    ax.axhline(mean, color=GUIDE, linestyle="--", linewidth=1, label="population mean")
    ax.vlines(x, separate, pooled, color="#bbbbbb", linewidth=1, zorder=1)
    if determined.any():
        style: dict[str, Any] = {"color": SEPARATE, "markerfacecolor": "white", "markersize": 5}
        ax.plot(x[determined], separate[determined], "o", label="separate", **style)
    if not determined.all():
        label = "separate, too few rows"
        ax.plot(x[~determined], separate[~determined], "x", color=SEPARATE, ms=4, label=label)
    ax.plot(x, pooled, "o", color=POOLED, markersize=5, label="pooled")
    _leave_out_outliers(ax, separate, np.append(pooled, mean))

    caption = _canvas.some_of(len(index), len(counts), "task")
    if is_by_size and len(index) > _canvas.MAX_LABELS:
        ticks = _canvas.evenly(x, 10)
        ax.set_xticks(ticks, [f"{count:,.0f}" for count in counts[index[ticks]]])
        ax.set_xlabel(f"rows in the task ({caption})")
    else:
        ticks = x[:: -(-len(x) // _canvas.MAX_LABELS)]
        ax.set_xticks(ticks, _canvas.task_labels(fit, index[ticks]), rotation=90, fontsize="small")
        sizes = f", from {counts.min():,.0f} rows to {counts.max():,.0f}" if is_by_size else ""
        ax.set_xlabel(caption + sizes)
    ax.set_ylabel(_canvas.weight_label(fit, place))
    _canvas.legend(ax)
    return ax


def _leave_out_outliers(ax: "Axes", separate: Array, kept: Array) -> None:
    """Let the lines of wild separate estimates run off the axes, so that the rest can be read."""
    lower, upper = np.quantile(separate, [0.15, 0.85])
    reach = 2 * max(upper - lower, np.ptp(kept))
    is_near = (separate >= lower - reach) & (separate <= upper + reach)
    shown = np.concatenate([separate[is_near], kept])
    if not is_near.all() and np.ptp(shown) > 0:
        margin = 0.08 * np.ptp(shown)
        ax.set_ylim(shown.min() - margin, shown.max() + margin)
