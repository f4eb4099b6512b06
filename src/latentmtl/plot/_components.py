"""The mixing matrix as a heat map."""

from typing import TYPE_CHECKING, Any

import numpy as np

from latentmtl._checks import check_flag, check_number
from latentmtl.plot import _canvas

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_NUMBERED = 8


def components(
    model: Any, *, standardize: bool = True, max_features: int = 25, ax: "Axes | None" = None
) -> "Axes":
    """Show how each component, or each cluster's centre, moves the features' weights.

    Parameters
    ----------
    model : LatentMTL or BottleneckMTL
        Fitted, with at least one component.
    standardize : bool, default=True
        Whether to multiply each weight by its feature's standard deviation, and to take the
        intercept at the features' mean, so that colours compare. A spherical Psi and point
        estimation always keep the features' own scale.
    max_features : int, default=25
        With more features, the components take turns to choose their largest.
    ax : matplotlib.axes.Axes, default=None
        Where to draw; by default a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on. Shared features are left out.
    """
    fit = _canvas.read_with_components(model, "components")
    check_flag("standardize", standardize)
    check_number("max_features", max_features, 1, integer=True)
    places, mixing = np.flatnonzero(fit.design.may_vary), fit.description.components
    values = (fit.comparable(mixing) if standardize else mixing)[:, places]
    by_turns = np.argsort(-np.abs(values), axis=1, kind="stable")[:, :max_features].T.ravel()
    shown = by_turns[np.sort(np.unique(by_turns, return_index=True)[1])][:max_features]
    if len(shown) < len(places):  # The model's order means little here, so group by component.
        owner = np.abs(values[:, shown]).argmax(0)
        shown = shown[np.lexsort((-values[owner, shown], owner))]
    else:
        shown = np.sort(shown)
    values = values[:, shown].T
    limit = np.abs(values).max() or 1.0

    ax = _canvas.axes(ax, height=1.2 + 0.22 * min(max(len(shown), 6), _canvas.MAX_LABELS))
    image = ax.imshow(values, cmap="RdBu_r", vmin=-limit, vmax=limit, aspect="auto")
    is_scaled = standardize and not np.isin(fit.design.units, (0, 1)).all()
    label = "standardised weight" if is_scaled else "weight"
    ax.figure.colorbar(image, ax=ax, label=label)
    if values.shape[1] <= _MAX_NUMBERED and len(shown) <= _canvas.MAX_LABELS:
        digits = int(np.clip(1 - np.floor(np.log10(limit)), 0, 8)) + (limit < 10)
        for (row, column), value in np.ndenumerate(values):
            color = "white" if abs(value) > 0.6 * limit else "black"
            text = f"{value:z.{digits}f}"
            ax.text(column, row, text, ha="center", va="center", color=color, fontsize="x-small")
    ticks = np.arange(len(shown))[:: -(-len(shown) // _canvas.MAX_LABELS)]
    names = [_canvas.literal(name) for name in fit.names[places[shown[ticks]]]]
    ax.set_yticks(ticks, names, fontsize="small")
    ax.set_xticks(np.arange(values.shape[1])[:: -(-values.shape[1] // 20)])
    ax.set_xlabel("cluster, less the mean" if fit.prior.memberships else "component")
    if len(shown) < len(places):
        ax.set_ylabel(_canvas.some_of(len(shown), len(places), "weight"))
    return ax
