"""``Boosted`` against the model without it and plain boosting. See docs/benchmarks/boosting.md."""

import argparse
import json
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from benchmarks import _tables
from benchmarks._boosters import Predict, coded_levels, text_columns
from benchmarks._tables import Table, load, split
from benchmarks.boosting import ours

_SHARED = ("gapminder", "Contraception", "Produc", "Milk", "guImmun", "Fatalities")
TABLES = {name: _tables.TABLES[name] for name in _SHARED} | {
    "Boston": Table("MASS", "medv", "tax", "crim zn indus nox rm age dis ptratio lstat"),
    "ames": Table(
        "modeldata",
        "Sale_Price",
        "Neighborhood",
        "Gr_Liv_Area Lot_Area Year_Built Total_Bsmt_SF Garage_Cars Bldg_Type Latitude Longitude",
        takes_log=True,
    ),
    "concrete": Table(
        "modeldata",
        "compressive_strength",
        "age",
        "cement blast_furnace_slag fly_ash water superplasticizer coarse_aggregate fine_aggregate",
    ),
    "Soybean": Table("nlme", "weight", "Plot", "Variety Year Time"),
    "airfare": Table("wooldridge", "lfare", "id", "dist passen concen", time="year", rows="id<600"),
    "Weather": Table(
        "mosaicData",
        "avg_humidity",
        "city",
        "month avg_temp avg_dewpt avg_wind avg_vis",
        rows="year == 2016",
    ),
    "mlc_churn": Table(
        "modeldata",
        "churn",
        "state",
        "international_plan voice_mail_plan total_day_minutes total_eve_minutes total_intl_minutes "
        "total_intl_calls number_customer_service_calls",
        kind="binary",
        rows="rownames <= 3000",
    ),
    "hpc_data": Table(
        "modeldata",
        "num_pending",
        "protocol",
        "compounds input_fields iterations hour day",
        kind="counts",
        rows="rownames % 2 == 0",
    ),
    "pbcseq": Table("survival", "albumin", "id", "age sex bili ascites edema stage day"),
    "Guns": Table(
        "AER", "violent", "state", "prisoners afam male income density law", None, "year"
    ),
    "Sacramento": Table(
        "modeldata", "price", "zip", "beds baths sqft type latitude longitude", takes_log=True
    ),
    "Wage": Table("ISLR", "logwage", "age", "year maritl race education jobclass health_ins"),
    "diamonds": Table(
        "ggplot2", "price", "clarity", "carat cut color depth table", rows="rownames % 20 == 0"
    ),
    "medpar": Table("COUNT", "los", "provnum", "hmo white died age80 type", kind="counts"),
    "grouseticks": Table("lme4", "TICKS", "BROOD", "HEIGHT YEAR", "LOCATION", kind="counts"),
    # These eight were first run when the model was finished.
    "Computers": Table(
        "Ecdat", "price", "trend", "speed hd ram screen cd multi premium", rows="rownames % 2 == 0"
    ),
    "ChickWeight": Table("datasets", "weight", "Chick", "Time Diet"),
    "Crime": Table("plm", "crmrte", "county", "prbarr prbconv polpc density taxpc", None, "year"),
    "Arabidopsis": Table("lme4", "total.fruits", "gen", "rack nutrient amd status", kind="counts"),
    "hprice3": Table("wooldridge", "price", "nbh", "year age rooms area land baths dist"),
    "loans_full_schema": Table(
        "openintro",
        "loan_amount",
        "state",
        "annual_income debt_to_income homeownership total_credit_limit loan_purpose term grade",
        rows="rownames <= 3000",
    ),
    "Auto": Table("ISLR", "mpg", "year", "cylinders displacement horsepower weight acceleration"),
    "Hitters": Table("ISLR", "Salary", "Years", "AtBat Hits HmRun Walks CHits CRBI PutOuts"),
}


def plain(table: Table, X: pd.DataFrame, y: np.ndarray, has_ids: bool, leaves: int) -> Predict:
    """Fit scikit-learn's histogram boosting, with the ids as categories or without them."""
    ids = [name for name in (table.task, table.grouping) if name]
    dropped = [name for name in ids if not has_ids or X[name].nunique() > 255]
    X = X.drop(columns=dropped)
    categorical = [name for name in X if name in ids or name in text_columns(X)]
    settings = {"categorical_features": X.columns.isin(categorical), "max_leaf_nodes": leaves}
    if table.kind == "binary":
        model = HistGradientBoostingClassifier(**settings)
    else:
        loss = "poisson" if table.kind == "counts" else "squared_error"
        model = HistGradientBoostingRegressor(loss, **settings)
    model.fit(coded_levels(X, X, categorical).to_numpy(), y)

    def predict(rows: pd.DataFrame) -> np.ndarray:
        coded = coded_levels(rows[X.columns], X, categorical).to_numpy()
        return model.predict_proba(coded)[:, 1] if table.kind == "binary" else model.predict(coded)

    return predict


PLAIN = {
    f"plain {leaves} {has_ids}": partial(plain, has_ids=has_ids, leaves=leaves)
    for leaves in (4, 31)
    for has_ids in (False, True)
}
METHODS = {"with": ours, "without": partial(ours, boosts=False)} | PLAIN


def training_rows(table: Table, X: pd.DataFrame, held_out: str, n_splits: int) -> list[np.ndarray]:
    """Hold out 30% of each task's rows or of the tasks, or the last fifth of the times."""
    if held_out == "rows":
        return [split(X[table.task], seed) for seed in range(n_splits)]
    if held_out == "tasks":
        codes, tasks = pd.factorize(X[table.task])
        orders = [np.random.default_rng(seed).permutation(len(tasks)) for seed in range(n_splits)]
        return [order[codes] < 0.7 * len(tasks) for order in orders if len(tasks) >= 20]
    return [(X[table.time] < X[table.time].quantile(0.8)).to_numpy()] if table.time else []


def compare(name: str, held_out: str, n_splits: int, known: dict[str, list[float]]) -> float:
    """Print a row, and return the loss with ``Boosted`` over the least of the others."""
    table, found = TABLES[name], {}
    X, y = load(name, table)
    if not (splits := training_rows(table, X, held_out, n_splits)):
        return np.nan
    for method, fit in METHODS.items():
        keys = [f"{name}/{held_out}/{seed}/{method}" for seed in range(len(splits))]
        for key, train in zip(keys, splits, strict=True):
            if key not in known or method == "with":
                start = time.process_time()
                predicted = fit(table, X[train], y[train])(X[~train])
                known[key] = [table.loss(y[~train], predicted), time.process_time() - start]
        found[method] = np.mean([known[key] for key in keys], axis=0)
    losses = found["with"][0], found["without"][0], min(found[each][0] for each in PLAIN)
    ratio = losses[0] / min(losses[1:])
    figures = "".join(f"{loss:12.4g}" for loss in losses)
    seconds = f"{found['with'][1]:8.1f}{found['without'][1]:8.1f}"
    print(f"{name:18}{held_out:7}{figures}{ratio:8.3f}{seconds}", flush=True)
    return ratio


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--held-out", nargs="+", default=["rows", "tasks", "times"])
    parser.add_argument("--splits", type=int, default=3)
    parser.add_argument("--cache", type=Path, help="a JSON file that keeps the others' results")
    arguments = parser.parse_args()
    cache = arguments.cache
    results = json.loads(cache.read_text()) if cache and cache.exists() else {}
    warnings.simplefilter("ignore", UserWarning)
    print(f"{'':25}{'with':>12}{'without':>12}{'plain':>12}{'ratio':>8}{'s with':>8}{'without':>8}")
    for held_out in arguments.held_out:
        ratios = []
        for name in arguments.only:
            ratios.append(compare(name, held_out, arguments.splits, results))
            if cache:
                cache.write_text(json.dumps(results))
        print(f"Geometric mean of the ratios: {np.exp(np.nanmean(np.log(ratios))):.3f}")
