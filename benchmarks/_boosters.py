"""LightGBM and GPBoost, tuned on a fifth of each task's training rows and then refitted on all."""

from collections.abc import Callable
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from benchmarks._tables import Table, split

Predict = Callable[[pd.DataFrame], np.ndarray]
_PATIENCE = 20


def coded_levels(X: pd.DataFrame, like: pd.DataFrame, categorical: list[str]) -> pd.DataFrame:
    """Give each level a number, with a gap for any that ``like`` lacks."""
    codes = {c: pd.Index(like[c].dropna().unique()).get_indexer(X[c]) for c in categorical}
    return X.assign(**{c: np.where(v < 0, np.nan, v) for c, v in codes.items()}).astype(float)


def text_columns(X: pd.DataFrame) -> list[str]:
    return [c for c in X if not pd.api.types.is_numeric_dtype(X[c])]


def _ids(table: Table) -> list[str]:
    return [table.task] + [table.grouping] * (table.grouping is not None)


def lightgbm(table: Table, X: pd.DataFrame, y: np.ndarray) -> Predict:
    """Search the size of the trees, with the ids as categories, pooled or not, or without them."""
    import lightgbm as lgb

    categorical = list(dict.fromkeys(_ids(table) + text_columns(X)))
    coded, inner = coded_levels(X, X, categorical), split(X[table.task], 100, 0.8)
    objective = {"real": "l2", "binary": "binary", "counts": "poisson"}[table.kind]
    common = {"objective": objective, "learning_rate": 0.05, "verbose": -1, "num_threads": 1}
    light = {"min_data_per_group": 1, "cat_smooth": 1, "cat_l2": 1}  # For tasks of few rows.

    def data(rows: Any, columns: list[str]) -> Any:
        kept = [c for c in categorical if c in columns]
        return lgb.Dataset(coded.loc[rows, columns], y[rows], categorical_feature=kept)

    trials = []
    ways = (([], {}), ([], light), (_ids(table), {}))
    for (leaves, least), (dropped, pooling) in product(((4, 5), (15, 5), (31, 20)), ways):
        columns = [c for c in X if c not in dropped]
        settings = common | pooling | {"num_leaves": leaves, "min_data_in_leaf": least}
        stop = [lgb.early_stopping(_PATIENCE, verbose=False)]
        fit = lgb.train(
            settings, data(inner, columns), 2000, [data(~inner, columns)], callbacks=stop
        )
        loss = table.loss(y[~inner], fit.predict(coded.loc[~inner, columns]))
        trials.append((loss, settings, columns, fit.best_iteration))
    _, settings, columns, rounds = min(trials, key=lambda trial: trial[0])
    final = lgb.train(settings, data(slice(None), columns), rounds)
    return lambda rows: final.predict(coded_levels(rows, X, categorical)[columns])


def _mixed_model(table: Table, groups: pd.DataFrame) -> Any:
    from gpboost import GPModel

    likelihood = {"real": "gaussian", "binary": "bernoulli_logit", "counts": "negative_binomial"}
    return GPModel(
        group_data=groups.astype(str).to_numpy(),
        likelihood=likelihood[table.kind],
        num_parallel_threads=1,
        # Its iterative solver, the default for two groupings, is slow with few levels.
        matrix_inversion_method="cholesky" if groups.nunique().min() < 500 else "default",
    )


def gpboost_linear(table: Table, X: pd.DataFrame, y: np.ndarray) -> Predict:
    """Fit a mixed model with an intercept for each task and group, on dummies and medians."""
    ids = _ids(table)
    training = pd.get_dummies(X.drop(columns=ids), drop_first=True, dtype=float)

    def design(rows: pd.DataFrame) -> np.ndarray:
        dummies = pd.get_dummies(rows.drop(columns=ids), dtype=float)
        filled = dummies.reindex(columns=training.columns, fill_value=0).fillna(training.median())
        return ((filled - training.mean()) / training.std()).assign(one=1.0).to_numpy()

    model = _mixed_model(table, X[ids])
    model.fit(y=y, X=design(X))
    return lambda rows: model.predict(
        group_data_pred=rows[ids].astype(str).to_numpy(), X_pred=design(rows), predict_response=True
    )["mu"]


def gpboost_trees(table: Table, X: pd.DataFrame, y: np.ndarray) -> Predict:
    """Search the trees' depth, with a second grouping as intercepts or as one of the features."""
    import gpboost as gpb

    inner, ids = split(X[table.task], 100, 0.8), _ids(table)
    # Its steps are scaled by the noise variance, so they suit a target of unit spread.
    origin, unit = (y.mean(), y.std()) if table.kind == "real" else (0.0, 1.0)
    categorical = list(dict.fromkeys(ids[1:] + text_columns(X.drop(columns=table.task))))

    def features(rows: pd.DataFrame, groups: list[str]) -> pd.DataFrame:
        return coded_levels(rows.drop(columns=table.task), X, categorical).drop(columns=groups[1:])

    def data(rows: Any, groups: list[str], **more: Any) -> Any:
        coded = features(X.loc[rows], groups)
        places = [j for j, column in enumerate(coded) if column in categorical]
        target = (y[rows] - origin) / unit
        return gpb.Dataset(coded.to_numpy(), target, categorical_feature=places, **more)

    trials = []
    for depth, rate, groups in ((2, 0.1, ids[:1]), (4, 0.1, ids), (6, 0.02, ids[:1])):
        settings = {"max_depth": depth, "num_leaves": 2**depth, "min_data_in_leaf": 10}
        settings |= {"learning_rate": rate, "verbose": -1, "num_threads": 1}
        model, training = _mixed_model(table, X.loc[inner, groups]), data(inner, groups)
        model.set_prediction_data(group_data_pred=X.loc[~inner, groups].astype(str).to_numpy())
        fit = gpb.train(
            settings,
            training,
            500,
            gp_model=model,
            valid_sets=data(~inner, groups, reference=training),
            early_stopping_rounds=_PATIENCE // 2,
            verbose_eval=False,
        )
        loss = min(fit.best_score["valid_0"].values())
        trials.append((loss, settings, groups, fit.best_iteration))
    _, settings, groups, rounds = min(trials, key=lambda trial: trial[0])
    model = _mixed_model(table, X[groups])
    final = gpb.train(settings, data(slice(None), groups), rounds, gp_model=model)

    def predict(rows: pd.DataFrame) -> np.ndarray:
        labels = rows[groups].astype(str).to_numpy()
        found = final.predict(features(rows, groups).to_numpy(), group_data_pred=labels)
        return origin + unit * found["response_mean"]

    return predict


PEERS = {"LightGBM": lightgbm, "GPBoost linear": gpboost_linear, "GPBoost trees": gpboost_trees}
