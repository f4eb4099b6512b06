"""Quantile residuals."""

from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import betaincinv, ndtri

from latentmtl._checks import check_flag, check_number, check_option
from latentmtl._estimators.observed import Observed
from latentmtl._estimators.settings import generator
from latentmtl._text import counted
from latentmtl._typing import Array
from latentmtl.plot import _canvas
from latentmtl.plot._canvas import GUIDE, POOLED, SEPARATE, positions, spread_over

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LEVELS = np.array([0.1, 0.5, 0.9])
_ROWS_PER_BIN, _MOST_BINS = 60, 12


def residuals(
    model: Any,
    X: Any,
    y: Any = None,
    feature: str | int | None = None,
    *,
    kind: str = "scatter",
    held_out: bool = False,
    max_points: int = 3000,
    task: Any = None,
    random_state: Any = 0,
    ax: "Axes | None" = None,
) -> "Axes":
    """Show quantile residuals, which are standard normal if the model is right.

    Each is the normal score of a target's rank in its distribution under the model, so they read
    alike for every likelihood. Counts, labels and censored values are ranked at random among
    their ties. A row of the fit is ranked under one draw of its weights from the posterior.

    Parameters
    ----------
    model : LatentMTL or BottleneckMTL
        Fitted.
    X : data frame, array-like or sparse matrix of shape (n_rows, n_columns)
        The columns that ``fit`` had.
    y : array-like of shape (n_rows,) or (n_rows, n_tasks), default=None
        Targets. A model from a formula finds them in X.
    feature : str or int, default=None
        A column of X for the horizontal axis, which need not be in the model. By default the
        fitted value.
    kind : {"scatter", "qq"}, default="scatter"
        "scatter" adds the 10%, 50% and 90% points in bins, which should follow the dashed lines.
        "qq" sets the residuals against normal quantiles, with a pointwise 95% band.
    held_out : bool, default=False
        Whether the model has not seen these rows. They are then ranked in their predictive
        distributions.
    max_points : int, default=3000
        With more rows, this many are drawn, the most extreme among them. The lines use all.
    task : array-like of shape (n_rows,), default=None
        Task ids, for a model without a ``task_column``.
    random_state : int, RandomState or Generator, default=0
        Seeds the draws.
    ax : matplotlib.axes.Axes, default=None
        Where to draw; by default a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.
    """
    _canvas.read(model)
    check_option("kind", kind, ("scatter", "qq"))
    check_flag("held_out", held_out)
    check_number("max_points", max_points, 1, integer=True)
    if kind == "qq" and feature is not None:
        raise ValueError(f"kind='qq' has no axis for feature={feature!r}. Drop one of the two.")
    rows = Observed.of(model, X, y, task, "plot.residuals")
    rng = generator(random_state)
    found, fitted = rows.quantile_residuals(model._model, held_out, rng)
    is_observed = ~np.isnan(found)
    if feature is None:
        values, codes = np.unique(fitted.ravel(), return_inverse=True)
        codes = codes.reshape(found.shape)
    else:
        values, codes = rows.distinct(rows.place(feature))
        codes = np.broadcast_to(codes, found.T.shape).T
    is_observed &= codes >= 0
    found, codes, ax = found[is_observed], codes[is_observed], _canvas.axes(ax)
    shown = _canvas.evenly(np.argsort(found, kind="stable"), max_points)
    caption = _canvas.some_of(len(shown), len(found), "row")
    if kind == "qq":
        _against_normal(ax, np.sort(found), max_points)
        ax.set_xlabel(f"normal quantile ({counted(len(found), 'row')})")
    else:
        _against(ax, values, codes, found, shown, rng)
        name = f"fitted {rows.target_name}" if feature is None else feature
        ax.set_xlabel(f"{_canvas.literal(name)} ({caption})")
        if feature is None and rows.likelihood.log_link and values[-1] > 30 * values[0] > 0:
            ax.set_xscale("log")
    ax.set_ylabel("quantile residual")
    _canvas.legend(ax)
    return ax


def _dots(count: int) -> dict[str, Any]:
    size, alpha = (4.0, 0.6) if count < 500 else (2.5, 0.3)
    return {"color": POOLED, "markersize": size, "alpha": alpha, "markeredgewidth": 0}


def _against(
    ax: "Axes", values: Array, codes: Array, found: Array, shown: Array, rng: np.random.Generator
) -> None:
    """Draw the residuals at their values, and their quantiles in bins or at each of a few."""
    is_label = values.dtype.kind not in "fiuM"
    count = int(np.clip(len(codes) // _ROWS_PER_BIN, 3, _MOST_BINS))
    has_few_values = len(values) <= (_canvas.MAX_LABELS if is_label else _MOST_BINS)
    place = positions(ax, values)[codes]
    ranks = np.searchsorted(np.sort(codes), codes)
    bins = codes if has_few_values else ranks * count // len(codes)
    members = [bins == each for each in np.unique(bins)]
    centres = np.array([np.median(place[own]) for own in members])
    quantiles = np.array([np.quantile(found[own], _LEVELS) for own in members])

    width = 0.15 * np.diff(centres).min() if has_few_values and len(centres) > 1 else 0.0
    jitter = width * rng.uniform(-1, 1, len(shown))
    ax.plot(place[shown] + jitter, found[shown], "o", **_dots(len(shown)))
    for level, own in zip(_LEVELS, quantiles.T, strict=True):
        labels = ["expected", "10%, 50% and 90% points"] if level == 0.5 else [None, None]
        ax.axhline(ndtri(level), color=GUIDE, linestyle="--", linewidth=1, label=labels[0])
        ax.plot(centres, own, "D" if is_label else ".-", color=SEPARATE, label=labels[1])


def _against_normal(ax: "Axes", ordered: Array, max_points: int) -> None:
    """Draw the ordered residuals, thinned evenly along the axis so that the tails stay whole."""
    count = len(ordered)
    expected = ndtri((np.arange(count) + 0.5) / count)
    shown = np.arange(count)
    if count > max_points:
        shown = spread_over(expected, max_points)
    low, high = (ndtri(betaincinv(shown + 1, count - shown, tail)) for tail in (0.025, 0.975))
    x = expected[shown]
    ax.fill_between(x, low, high, color=GUIDE, alpha=0.2, linewidth=0, label="95% band")
    ax.plot(x[[0, -1]], x[[0, -1]], color=GUIDE, linestyle="--", linewidth=1, label="expected")
    ax.plot(x, ordered[shown], "o", **_dots(0))
