"""Rows with targets that a fitted model is checked against, read as the model reads them."""

from dataclasses import dataclass, replace
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy.special import expit, logit

from latentmtl._data import targets
from latentmtl._data.ratings import declared_order
from latentmtl._data.tables import as_frame, as_table, length, take_column
from latentmtl._data.values import is_missing, series_values
from latentmtl._distributed import refuse_dask
from latentmtl._estimators.formulas import complete_rows, with_targets
from latentmtl._formula import Formula
from latentmtl._model.fitted import FittedModel
from latentmtl._report.quantile_residuals import quantile_residuals
from latentmtl._tables.query import Query
from latentmtl._typing import Array
from latentmtl.likelihoods import Likelihood, Predictor
from latentmtl.likelihoods._counts import rate_moments
from latentmtl.likelihoods._retransformed import on_its_own_scale


@dataclass(frozen=True)
class Observed:
    """X, its query, and the encoded targets: a column for each task after a fit on a 2-D y."""

    table: Any  # a narwhals frame, an array or a sparse matrix
    query: Query
    y: Array
    likelihood: Likelihood  # with these rows' columns
    target_name: str
    kept: Array  # the places in X of these rows

    @classmethod
    def of(
        cls, model: Any, X: Any, y: Any, task: Any, purpose: str, trials: Any = None
    ) -> "Observed":
        """Read the rows. A formula's model finds y in X, and leaves out rows with gaps."""
        refuse_dask(purpose, X, y, task)
        likelihood, schema, name = model._model.likelihood, model._schema, None
        if likelihood._has_alternatives:
            raise ValueError(
                f"{purpose} needs one linear predictor for each row, but choices and several "
                "classes have many. Compare predict_proba with the observed shares instead."
            )
        kept = np.arange(length(X))
        if isinstance(formula := model.preprocessor_, Formula):
            X, y, trials, kept = complete_rows(formula, X, y, trials, kept)
            X, y, _ = with_targets(model, X, y, trials)
            name = formula._response_column or formula._left_side
        query = model._query(X, task)
        target = targets.read_target(y, length(X), purpose, is_long=query.task is not None)
        values = targets.encode(target.values, likelihood, schema.classes)
        if query.task is None:
            values = _by_task(values.reshape(len(values), -1), target.names, schema.tasks.labels)
        likelihood = query.likelihood_for_rows(likelihood)
        if likelihood.column_names(True).keys() - query.columns.keys():
            likelihood = likelihood.with_columns(
                {**likelihood.columns_, **schema.columns.read(X).for_likelihood}
            )
        if query.task is not None:
            likelihood.check_targets(values)
        name = name or (target.names[0] if target.names and query.task is not None else "y")
        table = as_frame(X)
        table = as_table(X) if table is None else table
        return cls(table, query, values, likelihood, str(name), kept)

    def quantile_residuals(
        self, model: FittedModel, held_out: bool, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Return each target's, or NaN for a gap, and the mean that it is independent of."""
        # Data that were simulated from the same seed would hold the generator's own draws.
        rng, predictor = np.random.default_rng(rng.integers(2**63)), model.predictor(self.query)
        try:
            likelihood, y = on_its_own_scale(self.likelihood, self.y)
            found, fitted = quantile_residuals(
                likelihood, np.nan_to_num(y), predictor, held_out, rng
            )
        except NotImplementedError as error:
            raise ValueError(
                f"A quantile residual needs a distribution function. {error}"
            ) from error
        fitted = fitted if self.query.transform is None else self.query.transform.inverse(fitted)
        return np.where(np.isnan(self.y), np.nan, found), fitted

    def moments(self, model: FittedModel, held_out: bool) -> tuple[Array, Array]:
        """Return the predicted mean of each target, and its variance about that.

        A row of the fit has moved its own prediction, so only the noise counts for it.
        """

        def both(_: Likelihood, predictor: Predictor) -> Array:
            likelihood = self.likelihood
            mean, variance = likelihood.predictive_moments(predictor)
            if not held_out:
                linear = predictor.moments()[0]  # Then moved to where it gives that mean.
                if likelihood.log_link:
                    linear = np.log(rate_moments(predictor)[0])
                elif likelihood.logit_link:
                    linear = logit(predictor.expect(expit))
                known = replace(Predictor.known(linear), noise=predictor.noise)
                variance = likelihood.predictive_moments(known)[1]
            return np.stack(np.broadcast_arrays(mean, variance), axis=-1)

        found = model.evaluate(self.query, both, for_mean=True)
        return found[..., 0], found[..., 1]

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
