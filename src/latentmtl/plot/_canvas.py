"""What all plots share: the lazy import, literal text, colours and the choice of what to show."""

from typing import TYPE_CHECKING, Any

import numpy as np

from latentmtl._estimators.base import check_model
from latentmtl._report.report import Report
from latentmtl._text import counted, one_line, task_names
from latentmtl._typing import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes

POOLED, SEPARATE, GUIDE = "#0072b2", "#d55e00", "#666666"
MAX_LABELS = 40


def read(model: Any) -> Report:
    """Return what there is to plot, or say why there is nothing."""
    check_model(model, "A plot")
    return model._fit_report()


def read_with_components(model: Any, plot: str) -> Report:
    """Return what there is to plot, refusing a model that has no latent variable."""
    fit = read(model)
    if not len(fit.description.components):
        raise ValueError(
            f"plot.{plot} needs components, but this model has n_components_=0: its tasks share "
            "only a mean. Fit it with n_components=2, say, or use plot.coefficients."
        )
    return fit


def axes(ax: "Axes | None", height: float = 4.2) -> "Axes":
    """Return the given axes, or those of a new figure."""
    if ax is not None:
        return ax
    try:
        import matplotlib.pyplot as plt
    except ImportError as error:
        raise ImportError(
            "latentmtl.plot needs matplotlib. Install it with `pip install 'latentmtl[plot]'`."
        ) from error
    new = plt.subplots(figsize=(7.0, height), layout="constrained")[1]
    new.spines[["top", "right"]].set_visible(False)
    return new


def label_times(ax: "Axes", name: Any, values: Array) -> None:
    """Name the x axis, and keep any dates on it from running into each other."""
    ax.set_xlabel(literal(name))
    if np.asarray(values).dtype.kind == "M":
        from matplotlib.dates import ConciseDateFormatter

        ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator()))


def legend(ax: "Axes", **style: Any) -> None:
    """Put the legend above the axes, where it hides nothing."""
    style |= {"ncols": 4, "frameon": False, "fontsize": "small"}
    ax.legend(loc="lower right", bbox_to_anchor=(1, 1), **style)


def literal(name: Any, width: int = 32) -> str:
    """Return a name that Matplotlib will not read as mathematics."""
    return one_line(name, width).replace("$", r"\$")


def task_labels(fit: Report, index: Array) -> list[str]:
    """Return the names of some tasks."""
    return [literal(name, 20) for name in task_names(fit.tasks[index])]


def evenly(order: Array, count: int) -> Array:
    """Thin a sequence to at most ``count`` entries, keeping both ends."""
    places = np.linspace(0, len(order) - 1, min(count, len(order)))
    return order[np.rint(places).astype(int)]


def some_of(shown: int, total: int, noun: str) -> str:
    """Say how much is shown."""
    return counted(total, noun) if shown == total else f"{shown:,} of {counted(total, noun)}"


def choose_weight(fit: Report, feature: Any) -> int:
    """Find a weight; by default the slope that differs most between tasks."""
    if feature is not None:
        return fit.locate(feature)
    slopes = np.flatnonzero(fit.design.may_vary[1:]) + 1
    return int(fit.largest(fit.description.coef.std(0), 1, slopes)[0]) if len(slopes) else 0


def weight_label(fit: Report, place: int) -> str:
    """Name the axis that shows a weight."""
    return f"weight of {literal(fit.names[place])}" if place else "intercept"


def positions(ax: "Axes", values: Array) -> Array:
    """Place distinct values on the horizontal axis, and give it ticks that suit them."""
    if values.dtype.kind in "fiuM":
        ax.xaxis.update_units(values)
        return np.asarray(ax.xaxis.convert_units(values), float)
    ticks = evenly(np.arange(len(values)), MAX_LABELS)
    names = [literal(each, 20) for each in values[ticks]]
    ax.set_xticks(ticks, names, rotation=90 * (len(ticks) > 6))
    return np.arange(len(values), dtype=float)


def spread_over(values: Array, count: int) -> Array:
    """Return the places of at most so many sorted values, at even steps over their range."""
    return np.unique(np.searchsorted(values, np.linspace(values[0], values[-1], count)))
