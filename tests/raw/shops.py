"""A simulated table with every kind of raw column."""

import numpy as np
import pandas as pd
import pytest

from latentmtl import LatentMTL

COLOURS = {"blue": -1.0, "green": 0.2, "red": 0.8}


def shops(n_rows=480, seed=0):
    """Return a frame with text, gaps, dates and durations, and a target that uses them all."""
    rng, shop = np.random.default_rng(seed), np.arange(n_rows) % 24
    price, days = rng.normal(size=n_rows), rng.integers(0, 300, n_rows)
    X = pd.DataFrame(
        {
            "shop": shop,
            "colour": rng.choice(list(COLOURS), n_rows),
            "price": np.where(rng.random(n_rows) < 0.1, np.nan, price),
            "member": rng.choice(["no", "yes"], n_rows),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D"),
            "wait": pd.to_timedelta(rng.integers(0, 48, n_rows), "h"),
        }
    )
    y = rng.normal(size=24)[shop] + X["colour"].map(COLOURS) - price + (X["member"] == "yes")
    return X, (y + 0.01 * days + rng.normal(0, 0.5, n_rows)).to_numpy()


def with_levels(X, count, seed=0):
    """Add a column of this many levels, and return each row's part of the target too."""
    rng = np.random.default_rng(seed)
    code = rng.permutation(len(X)) % count
    return X.assign(clerk=[f"clerk {each}" for each in code]), rng.normal(size=count)[code]


def model(n_components=0, **settings):
    return LatentMTL(n_components, task_column="shop", random_state=0, **settings)


def to_dask(frame, y=None):
    dd = pytest.importorskip("dask.dataframe")
    whole = frame.assign(y=shops()[1] if y is None else y).reset_index(drop=True)
    lazy = dd.from_pandas(whole, npartitions=3)
    return lazy.drop(columns="y"), lazy["y"]


def said(fitted):
    return " ".join(str(fitted.summary()).split())
