"""The rows that a plot of data is given, read as the model reads them."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import narwhals.stable.v2 as nw
import numpy as np

from latentmtl._data import targets
from latentmtl._data.ratings import declared_order
from latentmtl._data.tables import as_frame, as_table, length, take_column
from latentmtl._data.values import is_missing, series_values
from latentmtl._distributed import refuse_dask
from latentmtl._estimators.formulas import complete_rows, with_targets
from latentmtl._formula import Formula
from latentmtl._rows.query import Query
from latentmtl._typing import Array
from latentmtl.likelihoods import Likelihood
from latentmtl.plot import _canvas

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True)
class Observed:
    """X, its query, and the encoded targets: a column for each task after a fit on a 2-D y."""

    table: Any  # a narwhals frame, an array or a sparse matrix
    query: Query
    y: Array
    likelihood: Likelihood  # with these rows' columns
    target_name: str

    @classmethod
    def of(cls, model: Any, X: Any, y: Any, task: Any, plot: str) -> "Observed":
        """Read the rows. A formula's model finds y in X, and leaves out rows with gaps."""
        refuse_dask(plot, X, y, task)
        likelihood, schema, name = model._model.likelihood, model._schema, None
        if likelihood._has_alternatives:
            raise ValueError(
                f"{plot} needs one linear predictor for each row, but choices and several classes "
                "have many. Compare predict_proba with the observed shares instead."
            )
        if isinstance(formula := model.preprocessor_, Formula):
            X, y = complete_rows(formula, X, y)
            X, y, _ = with_targets(model, X, y, None)
            name = formula._response_column or formula._left_side
        query = model._query(X, task)
        target = targets.read_target(y, length(X), plot, is_long=query.task is not None)
        values = targets.encode(target.values, likelihood, schema.classes)
        if query.task is None:
            values = _by_task(values.reshape(len(values), -1), target.names, schema.tasks.labels)
        likelihood = query.likelihood_for_rows(likelihood)
        if likelihood.column_names(True).keys() - query.columns.keys():
            likelihood = likelihood.with_columns(schema.columns.read(X).for_likelihood)
        if query.task is not None:
            likelihood.check_targets(values)
        name = name or (target.names[0] if target.names and query.task is not None else "y")
        table = as_frame(X)
        return cls(as_table(X) if table is None else table, query, values, likelihood, str(name))

    def place(self, feature: Any) -> int:
        """Find a column of X by its name, or by its position."""
        names = list(getattr(self.table, "columns", ()))
        if feature in names:
            return names.index(feature)
        if isinstance(feature, int | np.integer) and 0 <= feature < self.table.shape[1]:
            return int(feature)
        raise ValueError(
            f"feature={feature!r} is not a column of X. Use a position, or one of {names[:10]}."
        )

    def column(self, place: int) -> Array:
        """Return a column's values."""
        column = take_column(self.table, place)
        return series_values(column) if isinstance(column, nw.Series) else column

    def distinct(self, place: int) -> tuple[Array, Array]:
        """Return a column's values, sorted or as declared, and each row's place there, or -1."""
        values, column = self.column(place), take_column(self.table, place)
        is_present, codes = ~is_missing(values), np.full(len(values), -1)
        distinct, codes[is_present] = np.unique(values[is_present], return_inverse=True)
        if (declared := declared_order(nw.to_native(column, pass_through=True))) is None:
            return distinct, codes
        order = np.argsort([declared.index(each) for each in distinct.tolist()])
        return distinct[order].astype(object), np.append(np.argsort(order), -1)[codes]


def _by_task(values: Array, names: list[Any] | None, tasks: Array) -> Array:
    """Put the columns of a 2-D y in the order of the tasks."""
    known = tasks.tolist()
    if values.shape[1] != len(known):
        raise ValueError(f"y has {values.shape[1]} columns, but the model has {len(known)} tasks.")
    is_named = names is not None and set(names) == set(known)
    return values[:, [names.index(each) for each in known]] if names and is_named else values


def positions(ax: "Axes", values: Array) -> Array:
    """Place distinct values on the horizontal axis, and give it ticks that suit them."""
    if values.dtype.kind in "fiuM":
        ax.xaxis.update_units(values)
        return np.asarray(ax.xaxis.convert_units(values), float)
    ticks = _canvas.evenly(np.arange(len(values)), _canvas.MAX_LABELS)
    names = [_canvas.literal(each, 20) for each in values[ticks]]
    ax.set_xticks(ticks, names, rotation=90 * (len(ticks) > 6))
    return np.arange(len(values), dtype=float)


def spread_over(values: Array, count: int) -> Array:
    """Return the places of at most so many sorted values, at even steps over their range."""
    return np.unique(np.searchsorted(values, np.linspace(values[0], values[-1], count)))
