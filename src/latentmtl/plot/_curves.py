"""The data and the fitted curve along one column, for some tasks or for each segment."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse
from scipy.special import ndtri

from latentmtl._checks import check_number, check_probability
from latentmtl._data.tables import take_rows
from latentmtl._data.values import is_missing
from latentmtl._estimators.observed import Observed
from latentmtl._formula import Formula
from latentmtl._report.report import Report
from latentmtl._text import counted
from latentmtl._typing import Array
from latentmtl.likelihoods import Likelihood, Predictor
from latentmtl.likelihoods._optional import row_sizes_of
from latentmtl.plot import _canvas
from latentmtl.plot._canvas import positions, spread_over

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#444444", "#8c564b")
_N_STEPS, _MOST_MEMBERS, _MOST_POINTS, _MOST_COLUMNS = 60, 60, 400, 50


def curves(
    model: Any,
    X: Any,
    y: Any = None,
    feature: str | int | None = None,
    *,
    tasks: Any = None,
    max_tasks: int = 4,
    coverage: float = 0.9,
    task: Any = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Show the data, the fitted curve and its band along one column of X.

    A task's other columns are held at those of its most typical row. Its band is the posterior
    interval of the mean target, so the data scatter beyond it. A model with clusters or atoms gets
    a curve for each segment, unless ``tasks`` are named: the mean of its tasks' curves, with the
    band that holds most of them.

    Parameters
    ----------
    model : LatentMTL or BottleneckMTL
        Fitted, on rows that have task ids. A point estimate has no band.
    X : data frame, array-like or sparse matrix of shape (n_rows, n_columns)
        The columns that ``fit`` had.
    y : array-like of shape (n_rows,), default=None
        Targets. A model from a formula finds them in X.
    feature : str or int
        A column of X. A formula or a preprocessor carries it into every term that is made of it.
        Rows in which it is missing are left out.
    tasks : array-like, default=None
        Some of ``tasks_``. By default they are spread from the lowest fitted level to the highest.
    max_tasks : int, default=4
        How many to choose.
    coverage : float, default=0.9
        The probability of the band.
    task : array-like of shape (n_rows,), default=None
        Task ids, for a model without a ``task_column``.
    ax : matplotlib.axes.Axes, default=None
        Where to draw; by default a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.
    """
    fit = _canvas.read(model)
    check_number("max_tasks", max_tasks, 1, integer=True)
    check_probability("coverage", coverage)
    rows = Observed.of(model, X, y, task, "plot.curves")
    if rows.query.task is None:
        raise ValueError(
            "plot.curves needs each row to belong to one task, but y has a column for each. Give "
            "one column as y, and its name as task=."
        )
    place = rows.place(feature)
    if (is_gap := is_missing(rows.column(place))).all():
        raise ValueError(f"feature={feature!r} has only missing values. Name another column.")
    if is_gap.any():
        kept = rows.kept[~is_gap]
        y, task = (take_rows(each, kept) if np.ndim(each) else each for each in (y, task))
        rows = Observed.of(model, take_rows(X, kept), y, task, "plot.curves")
    maker, labels = _CurveMaker(model, rows, place, task), fit.description.labels
    if tasks is None and labels is not None:
        lines, caption = _of_segments(maker, labels, coverage)
    else:
        lines, caption = _of_tasks(maker, fit, tasks, max_tasks, coverage)

    ax = _canvas.axes(ax)
    values, codes = maker.distinct
    x, observed = positions(ax, values), _per_trial(rows.likelihood, rows.y)
    apart = 0.02 * ((len(lines) - 1) / 2 - np.arange(len(lines)))
    for j, line in enumerate(lines):
        colour, shown = _COLOURS[j % len(_COLOURS)], _canvas.evenly(line.rows, _MOST_POINTS)
        size, alpha = (4.5, 0.8) if len(shown) < 40 else (3.0, 0.35)
        # Classes would hide each other.
        height = observed[shown] + rows.likelihood.is_classifier * np.nanmax(observed) * apart[j]
        ax.plot(x[codes[shown]], height, "o", color=colour, ms=size, alpha=alpha, mew=0)
        grid, (middle, low, high) = x[line.steps], line.values
        ax.fill_between(grid, low, high, color=colour, alpha=0.15, linewidth=0)
        ax.plot(grid, middle, "-" if len(grid) > 1 else "_", color=colour, label=line.name)
    ax.set_xlabel(f"{_canvas.literal(feature)} ({caption})")
    ax.set_ylabel(_canvas.literal(rows.target_name) + _name_scale(ax, fit, rows))
    _canvas.legend(ax)
    return ax


@dataclass(frozen=True)
class _Line:
    """One curve, and the rows that are drawn with it."""

    name: str
    rows: Array
    steps: Array  # among the column's distinct values
    values: Array  # (3, steps) the curve and its band


def _per_trial(likelihood: Likelihood, values: Array) -> Array:
    sizes = row_sizes_of(likelihood)
    if sizes is None or not likelihood.is_discrete:
        return values
    return values / np.where(sizes > 0, sizes, np.nan)


def _name_scale(ax: "Axes", fit: Report, rows: Observed) -> str:
    """Put the names of ratings on the axis, and return what the axis's label should add."""
    classes, likelihood = fit.schema.classes, rows.likelihood
    if classes is None:
        return " per trial" * (row_sizes_of(likelihood) is not None and likelihood.is_discrete)
    if not likelihood.is_ordered:
        return f": probability of {_canvas.literal(classes[1], 20)}"
    ticks = _canvas.evenly(np.arange(len(classes)), 11)
    ax.set_yticks(ticks, [_canvas.literal(each, 20) for each in classes[ticks]])
    return ""


@dataclass(frozen=True)
class _CurveMaker:
    """Asks the model about a task's typical row, with other values in one column."""

    model: Any
    observed: Observed
    place: int
    task: Any

    @cached_property
    def distinct(self) -> tuple[Array, Array]:
        """The column's values in their order, and each row's."""
        return self.observed.distinct(self.place)

    @cached_property
    def owner(self) -> Array:
        """Each row's task, as the model numbers them."""
        query = self.observed.query
        return query.subset.index[query.task]

    def steps(self, rows: Array) -> Array:
        """Choose among the values that X has, evenly over the range of these rows."""
        values, codes = self.distinct
        within = np.arange(codes[rows].min(), codes[rows].max() + 1)
        if values.dtype.kind not in "fiu" or len(within) <= _N_STEPS:
            return _canvas.evenly(within, _N_STEPS)
        return within[spread_over(values[within], _N_STEPS)]

    def _typical(self, rows: Array) -> int:
        """Find the row that is nearest the median in numbers, and commonest in labels."""
        known, table = self.model._schema.columns, self.observed.table
        distance = np.zeros(len(rows))
        for j in _used_columns(known, table):
            values = self.observed.column(j)[rows]
            if j == self.place or is_missing(values).any():
                continue
            _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
            middle = np.abs((counts.cumsum() - counts / 2) / len(rows) - 0.5)
            distance += (middle if values.dtype.kind in "fiuM" else 1 - counts / len(rows))[codes]
        return int(rows[distance.argmin()])

    def curve(self, rows: Array, steps: Array, coverage: float) -> Array:
        """Return the mean target of one task's rows at these steps, and its limits."""
        table, typical = self.observed.table, np.full(len(steps), self._typical(rows))
        example = np.empty(len(self.distinct[0]), np.intp)
        example[self.distinct[1]] = np.arange(len(self.owner))
        if isinstance(table, nw.DataFrame):
            moved = nw.maybe_reset_index(table[example[steps]])[:, self.place]
            X = nw.maybe_reset_index(table[typical]).with_columns(moved).to_native()
        else:
            X = table[typical].toarray() if sparse.issparse(table) else table[typical]
            X[:, self.place] = self.distinct[0][steps]
        task = take_rows(self.task, typical) if np.ndim(self.task) else self.task
        query = self.model._query(X, task)
        likelihood = query.likelihood_for_rows(self.observed.likelihood)
        predictor = self.model._model.predictor(query)
        mean, variance = predictor.moments()
        reach = ndtri(0.5 + coverage / 2) * np.sqrt(variance)
        ends = (Predictor.known(mean + sign * reach) for sign in (-1, 1))
        each = [predictor, *(replace(end, noise=predictor.noise) for end in ends)]
        return _per_trial(likelihood, np.array([likelihood.predictive_moments(p)[0] for p in each]))


def _used_columns(known: Any, table: Any) -> list[int]:
    """Return the places of the columns of X that the model reads, if they are not too many."""
    names = list(getattr(table, "columns", ()))
    if isinstance(known.preprocessor, Formula):
        return list(map(names.index, known.preprocessor._columns()))
    if names and known.names:
        return [j for j, name in enumerate(names) if name in known.names][:_MOST_COLUMNS]
    return list(range(min(table.shape[1], _MOST_COLUMNS)))


def _of_tasks(
    maker: _CurveMaker, fit: Report, tasks: Any, max_tasks: int, coverage: float
) -> tuple[list[_Line], str]:
    present, counts = np.unique(maker.owner[maker.owner < len(fit.tasks)], return_counts=True)
    if tasks is None:
        level = fit.comparable(fit.description.coef[present])[:, 0]
        has_enough = counts >= np.median(counts) if len(counts) else counts > 0
        chosen = present[has_enough][np.argsort(-level[has_enough], kind="stable")]
        chosen = _canvas.evenly(chosen, max_tasks)
    else:
        chosen = fit.schema.known([tasks] if np.ndim(tasks) == 0 else tasks)
    if not len(chosen) or not np.isin(chosen, present).all():
        raise ValueError("X has no rows of some task that is to be drawn. Give it their rows.")
    lines = []
    for index, name in zip(chosen, _canvas.task_labels(fit, chosen), strict=True):
        rows = np.flatnonzero(maker.owner == index)
        steps = maker.steps(rows)
        lines.append(_Line(name, rows, steps, maker.curve(rows, steps, coverage)))
    return lines, _canvas.some_of(len(chosen), len(fit.tasks), "task")


def _of_segments(maker: _CurveMaker, labels: Array, coverage: float) -> tuple[list[_Line], str]:
    present = np.unique(maker.owner[maker.owner < len(labels)])
    segments, sizes = np.unique(labels[present], return_counts=True)
    lines = []
    for segment in np.sort(segments[np.argsort(-sizes, kind="stable")[: len(_COLOURS)]]):
        members = present[labels[present] == segment]
        rows = np.flatnonzero(np.isin(maker.owner, members))
        steps = maker.steps(rows)
        each = [
            maker.curve(np.flatnonzero(maker.owner == index), steps, coverage)[0]
            for index in _canvas.evenly(members, _MOST_MEMBERS)
        ]
        band = np.quantile(each, [0.5 - coverage / 2, 0.5 + coverage / 2], axis=0)
        name = f"{segment}: {counted(len(members), 'task')}"
        lines.append(_Line(name, rows, steps, np.vstack([np.mean(each, axis=0), band])))
    return lines, _canvas.some_of(len(lines), len(segments), "segment")
