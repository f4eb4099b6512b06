"""A map of the tasks."""

from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.utils.extmath import randomized_svd

from latentmtl._checks import check_number
from latentmtl._report.report import Report
from latentmtl._typing import Array
from latentmtl.plot import _canvas
from latentmtl.plot._canvas import POOLED

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MARKERS = "os^Dv"
_MAX_LEGEND = 12


def latent(
    model: Any, *, components: Any = None, max_tasks: int = 5000, ax: "Axes | None" = None
) -> "Axes":
    """Map the tasks, so that similar ones lie together.

    The axes are columns of ``latent_``; a single one is drawn against its rank. Under the Markov
    prior each is a trajectory over the tasks. Clusters and atoms are coloured. Since their tasks
    share one s, those are placed by the two principal axes of their standardised weights instead.

    Parameters
    ----------
    model : LatentMTL or BottleneckMTL
        Fitted, with at least one component.
    components : int or pair of int, default=None
        The columns of ``latent_`` to draw. By default the first two, or all of a chain's. Under the
        Markov prior a pair gives the path through their plane.
    max_tasks : int, default=5000
        With more tasks, this many are taken at even steps. Up to 40 are named, where there is
        room.
    ax : matplotlib.axes.Axes, default=None
        Where to draw; by default a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.
    """
    fit = _canvas.read_with_components(model, "latent")
    check_number("max_tasks", max_tasks, 1, integer=True)
    found, size = fit.description, len(fit.description.components)
    columns = _columns(components, size)
    index = _canvas.evenly(np.argsort(fit.design.positions, kind="stable"), max_tasks)
    if fit.prior.ordered and (columns is None or len(columns) == 1):
        return _trajectories(_canvas.axes(ax), fit, index, columns or list(range(size)))
    if columns is None and found.labels is not None:
        points, names = _principal_axes(fit, index)
    else:
        columns = columns or list(range(min(size, 2)))
        noun = "membership of cluster" if fit.prior.memberships else "component"
        points, names = found.latent[index][:, columns], [f"{noun} {h}" for h in columns]
    if len(names) == 1:
        rank = np.argsort(np.argsort(points[:, 0], kind="stable"))
        points, names = np.column_stack([rank, points]), ["rank", *names]

    ax = _canvas.axes(ax, height=5.0)
    if fit.prior.ordered:
        ax.plot(*points.T, color="#bbbbbb", linewidth=1, zorder=1)
    _scatter(ax, fit, index, points)
    named = np.arange(len(index))
    if len(index) > _canvas.MAX_LABELS:
        named = _canvas.evenly(named, 10 * fit.prior.ordered)
    named = _apart(points, named)
    for name, point in zip(_canvas.task_labels(fit, index[named]), points[named], strict=True):
        ax.annotate(name, point, (4, 3), textcoords="offset points", fontsize="x-small")
    ax.set_xlabel(f"{names[0]} ({_canvas.some_of(len(index), len(fit.tasks), 'task')})")
    ax.set_ylabel(names[1])
    ax.margins(0.08)
    return ax


def _columns(components: Any, size: int) -> list[int] | None:
    if components is None:
        return None
    chosen = np.atleast_1d(components)
    is_valid = chosen.dtype.kind in "iu" and chosen.shape in ((1,), (2,))
    if not (is_valid and 0 <= chosen.min() <= chosen.max() < size):
        raise ValueError(
            f"components={components!r} is not valid. Use one or two integers from 0 to {size - 1}."
        )
    return [int(h) for h in chosen]


def _principal_axes(fit: Report, index: Array) -> tuple[Array, list[str]]:
    weights = fit.comparable(fit.description.coef[index])
    weights = (weights - weights.mean(0))[:, fit.design.may_vary]
    left, lengths, _ = randomized_svd(weights, min(2, *weights.shape), random_state=0)
    shares = lengths**2 / ((weights**2).sum() or 1.0)
    names = [f"principal axis {h + 1} of the weights, {s:.0%}" for h, s in enumerate(shares)]
    return left * lengths, names


def _apart(points: Array, candidates: Array) -> Array:
    """Keep the points whose names will not lie on top of an earlier one."""
    room, kept = np.ptp(points, axis=0) * (0.04, 0.03), candidates[:1]
    for candidate in candidates[1:]:
        if (np.abs(points[kept] - points[candidate]) > room).any(1).all():
            kept = np.append(kept, candidate)
    return kept


def _scatter(ax: "Axes", fit: Report, index: Array, points: Array) -> None:
    is_crowded = len(index) > 500
    style: dict[str, Any] = {"s": 6, "alpha": 0.5} if is_crowded else {"s": 28}
    if fit.description.labels is None:
        style |= {"c": fit.design.positions[index]} if fit.prior.ordered else {"color": POOLED}
        ax.scatter(points[:, 0], points[:, 1], linewidths=0, **style)
        return
    labels, sizes = fit.description.labels[index], np.bincount(fit.description.labels)
    noun, used = "cluster" if fit.prior.memberships else "atom", np.unique(labels)
    for label in used:
        style |= {"color": f"C{label % 10}", "marker": _MARKERS[(label + label // 10) % 5]}
        name = f"{noun} {label} ({sizes[label]:,})"
        ax.scatter(*points[labels == label].T, linewidths=0, label=name, **style)
    if len(used) <= _MAX_LEGEND:
        _canvas.legend(ax, markerscale=2.0 if is_crowded else 1.0)


def _trajectories(ax: "Axes", fit: Report, index: Array, columns: list[int]) -> "Axes":
    ids = fit.tasks[index]
    timeline = fit.schema.tasks.timeline
    is_plain = timeline is not None and timeline.categories is None and timeline.code is None
    is_axis = ids.dtype.kind in "iuM" and is_plain
    x = ids if is_axis else fit.design.positions[index]
    for h in columns:
        marker = "o" if len(index) <= 100 else ""
        ax.plot(x, fit.description.latent[index, h], marker=marker, ms=3, label=f"component {h}")
    if not is_axis:
        ticks = _canvas.evenly(np.arange(len(x)), 20)
        ax.set_xticks(x[ticks], _canvas.task_labels(fit, index[ticks]), rotation=90)
    elif ids.dtype.kind == "M":
        ax.tick_params(axis="x", labelrotation=30)
    else:
        ax.locator_params(axis="x", integer=True)
    ax.set_xlabel(_canvas.some_of(len(index), len(fit.tasks), "task"))
    ax.set_ylabel("latent state")
    _canvas.legend(ax)
    return ax
