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

    A ``Smooth`` is drawn with the mean weight of its column, a ``Drift`` as the shared level and
    trend, and a ``Group`` as its levels in order, where any slope columns are at their mean.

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
    reader, estimates = (
        fit.schema.effects[place],
        by_effect(fit.schema.effects, fit.description.blocks),
    )
    if (rows := reader.effect.grid(estimates[place])) is None:
        raise ValueError(
            f"plot.effect cannot draw {reader.effect.name}, which is no one curve. Use "
            "model.explain(X), or sklearn.inspection.PartialDependenceDisplay on the model."
        )
    first = sum(map(len, estimates[:place]))
    posterior = fit.model.with_posterior("plot.effect")
    unit = posterior.population.scaling.y_scale
    mean, variance = posterior.effects.shared_part(first, reader.effect.blocks(rows))
    mean, variance = unit * mean, unit**2 * variance
    columns, ax = reader.effect.columns(), _canvas.axes(ax)
    if rows.level is not None:
        labels = task_names(reader.levels.all_labels())
        _draw_levels(ax, labels, mean, ndtri(0.5 + coverage / 2) * np.sqrt(variance))
        ax.set_xlabel(f"{_canvas.literal(reader.effect.name)}, with {coverage:.0%} intervals")
        return ax

    name, x = (
        (columns.values[0], rows.values[:, 0]) if rows.time is None else (columns.time, rows.time)
    )
    if rows.time is None:
        line, error = _line(fit, name, rows)
        mean, variance = mean + line, variance + error
    x, reach = as_given(x, reader.kinds[name]), ndtri(0.5 + coverage / 2) * np.sqrt(variance)
    ax.fill_between(x, mean - reach, mean + reach, color=_canvas.POOLED, alpha=0.2, lw=0)
    ax.plot(x, mean, color=_canvas.POOLED)
    ax.set_xlabel(_canvas.literal(name))
    ax.set_ylabel(f"{_canvas.literal(reader.effect.name)}, with {coverage:.0%} band")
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
    j = fit.locate(label)
    centred = rows.values[:, 0] - fit.design.centre[j - 1]
    error = np.nan_to_num(fit.model.population_variances().errors[0, j])
    return fit.description.mean[j] * centred, error * centred**2


def _draw_levels(ax: "Axes", labels: list[str], mean: Array, reach: Array) -> None:
    shown = _canvas.evenly(np.argsort(mean), _canvas.MAX_LABELS)
    places = np.arange(len(shown))
    ax.axvline(0, color=_canvas.GUIDE, lw=0.8)
    ax.errorbar(mean[shown], places, xerr=reach[shown], fmt="o", ms=3, lw=1, color=_canvas.POOLED)
    names = [_canvas.literal(labels[j], 20) for j in shown]
    ax.set_yticks(places, names, fontsize="small" if len(shown) <= 20 else "xx-small")
    ax.set_ylabel(_canvas.some_of(len(shown), len(mean), "level"))
