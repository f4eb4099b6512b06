"""What one effect adds to the linear predictor."""

from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import ndtri

from latentmtl._checks import check_probability
from latentmtl._data.effect_values import as_given
from latentmtl._data.effects import by_effect
from latentmtl._report.report import Report
from latentmtl._text import task_names
from latentmtl._typing import Array
from latentmtl.effects import EffectRows
from latentmtl.plot import _canvas

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def effect(model: Any, effect: Any, *, coverage: float = 0.9, ax: "Axes | None" = None) -> "Axes":
    """Plot the part of an effect that all tasks share, with its band.

    A ``Smooth`` is drawn with the mean weight of its column, a ``Season`` as its last cycle, a
    ``Drift`` as the shared level and trend, and a ``Group`` as its levels in order, where any slope
    columns are at their mean. With three classes or more, each has its own colour.

    Parameters
    ----------
    model : LatentMTL
        Fitted.
    effect : int, str or Effect
        A position in ``effects_``, the name of an effect or of its column, or the effect itself.
    coverage : float, default=0.9
        The probability within the band, given the mean intercept.
    ax : matplotlib.axes.Axes, default=None
        Where to draw; by default a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.
    """
    fit = _canvas.read(model)
    check_probability("coverage", coverage)
    place = _find(fit, effect)
    reader = fit.schema.effects[place]
    estimates = by_effect(fit.schema.effects, fit.description.blocks)
    if (rows := reader.effect.grid(estimates[place])) is None:
        raise ValueError(
            f"plot.effect cannot draw {reader.effect.name}, which is no one curve. Use "
            "model.explain(X), or sklearn.inspection.PartialDependenceDisplay on the model."
        )
    first = sum(map(len, estimates[:place]))
    posterior = fit.model.with_posterior("plot.effect")
    mean, variance = posterior.shared_part(first, reader.effect.blocks(rows))
    columns, ax = reader.effect.columns(), _canvas.axes(ax)
    styles: list[dict[str, Any]] = [{"color": _canvas.POOLED}]
    if fit.design.n_classes:
        classes = task_names(np.asarray(fit.schema.classes))
        styles = [{"color": f"C{c}", "label": _canvas.literal(k)} for c, k in enumerate(classes)]
    title, width = _canvas.literal(reader.effect.name), ndtri(0.5 + coverage / 2)
    if rows.level is not None:
        labels = task_names(reader.levels.all_labels())
        _draw_levels(ax, labels, mean, width * np.sqrt(variance), styles)
        ax.set_xlabel(f"{title}, with {coverage:.0%} intervals")
    else:
        name, x = (
            (columns.time, rows.time)
            if rows.time is not None
            else (columns.values[0], rows.values[:, 0])
        )
        if rows.time is None:
            line, error = _line(fit, name, rows)
            mean, variance = mean + line, variance + error
        x, reaches = as_given(x, reader.kinds[name]), width * np.sqrt(variance)
        for middle, reach, style in zip(mean.T, reaches.T, styles, strict=True):
            ax.fill_between(
                x, middle - reach, middle + reach, color=style["color"], alpha=0.2, lw=0
            )
            ax.plot(x, middle, **style)
        _canvas.label_times(ax, name, x)
        ax.set_ylabel(f"{title}, with {coverage:.0%} band")
    if len(styles) > 1:
        ax.legend(frameon=False)
    return ax


def _find(fit: Report, wanted: Any) -> int:
    effects = [reader.effect for reader in fit.schema.effects]
    if isinstance(wanted, Integral) and -len(effects) <= int(wanted) < len(effects):
        return int(wanted) % len(effects)
    matches = [
        j
        for j, each in enumerate(effects)
        if repr(wanted) == repr(each) or wanted in (each.name, each.name.partition("(")[2][:-1])
    ]
    if len(matches) != 1:
        raise ValueError(
            f"effect={wanted!r} matches {len(matches)} of the model's effects, which are "
            f"{[each.name for each in effects]}. Use one's name, or its position."
        )
    return matches[0]


def _line(fit: Report, name: Any, rows: EffectRows) -> tuple[Any, Any]:
    """Return the mean and the variance of what the column adds as a feature, if it is one."""
    columns = fit.schema.columns
    label = str(columns.name(columns.places.effects[name])) if columns.names else f"x{name}"
    if columns.preprocessor is not None or label not in fit.features:
        return 0.0, 0.0
    j, copies = list(fit.features).index(label), max(fit.design.n_classes, 1)
    places = len(fit.names) - copies * (len(fit.features) - j) + np.arange(copies)
    origin = fit.model.with_posterior("plot.effect").population.scaling.origin[copies * j]
    centred = rows.values[:, :1] - origin
    error = np.nan_to_num(fit.model.population_variances().errors[0, places])
    return fit.description.mean[places] * centred, error * centred**2


def _draw_levels(
    ax: "Axes", labels: list[str], mean: Array, reach: Array, styles: list[dict[str, Any]]
) -> None:
    shown = _canvas.evenly(np.argsort(mean[:, 0]), _canvas.MAX_LABELS)
    places = np.arange(len(shown))
    ax.axvline(0, color=_canvas.GUIDE, lw=0.8)
    for c, style in enumerate(styles):
        height = places + 0.6 * ((c + 0.5) / len(styles) - 0.5)
        ax.errorbar(mean[shown, c], height, xerr=reach[shown, c], fmt="o", ms=3, lw=1, **style)
    names = [_canvas.literal(labels[j], 20) for j in shown]
    ax.set_yticks(places, names, fontsize="small" if len(shown) <= 20 else "xx-small")
    ax.set_ylabel(_canvas.some_of(len(shown), len(mean), "level"))
