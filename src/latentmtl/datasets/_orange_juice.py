"""Weekly sales of orange juice in a chain of supermarkets."""

from typing import Any

import numpy as np
from sklearn.utils import Bunch

from latentmtl.datasets import _sources
from latentmtl.datasets._bunch import tabular_bunch
from latentmtl.datasets._download import DataHome, fetch_files
from latentmtl.datasets._optional import read_r_objects, require

_FEATURES = ("log_price", "log_price_others", "deal", "feat")
_PRICES = tuple(f"price{brand}" for brand in range(1, 12))
_STORE_FEATURES = {
    "AGE60": "share_over_60",
    "EDUC": "share_graduates",
    "ETHNIC": "share_black_or_hispanic",
    "INCOME": "log_income",
    "HHLARGE": "share_large_households",
    "WORKWOM": "share_working_women",
    "HVAL150": "share_valuable_homes",
    "SSTRDIST": "warehouse_distance",
    "SSTRVOL": "warehouse_sales_ratio",
    "CPDIST5": "supermarket_distance",
    "CPWVOL5": "supermarket_sales_ratio",
}

_DESCR = """\
Orange juice

Weekly sales of 11 brands of orange juice at 83 stores: 106,139 rows. A task is one brand in one
store, and its id, series, is 100 * store + brand. Weeks run from 40 to 160 with gaps, so build
lags by week number and not by row.

logmove, the target, is the log of the units sold. log_price is the log of the brand's own price
and log_price_others the mean log price of the other ten. deal marks in-store coupons and feat a
feature advertisement. The source's profit column is an outcome, and is left out.

The store descriptors cover the people nearby, and the distance to and sales relative to the
nearest warehouse store and the five nearest supermarkets.

Credit: A. L. Montgomery (1997), Marketing Science 16(4). The copy comes from the R package bayesm.

Terms: bayesm is under the GPL. The data is downloaded on request and is no part of latentmtl.
"""


def fetch_orange_juice(
    *, data_home: DataHome = None, download_if_missing: bool = True, return_X_y: bool = False
) -> Bunch | tuple[Any, Any]:
    """Load weekly sales of 11 brands at 83 stores (regression). Needs the ``rdata`` extra.

    Parameters
    ----------
    data_home : str or path-like, default=None
        The cache folder. By default ``LATENTMTL_DATA`` if that environment variable is set,
        else a ``latentmtl`` folder in the operating system's cache.
    download_if_missing : bool, default=True
        If False, never use the network: raise ``FileNotFoundError`` for a missing file.
    return_X_y : bool, default=False
        If True, return ``(data, target)`` in place of the Bunch.

    Returns
    -------
    bunch : sklearn.utils.Bunch
        data : DataFrame of shape (106139, 5)
            ``series`` (``100 * store + brand``), ``log_price``, ``log_price_others`` (the mean
            log price of the other brands), ``deal`` and ``feat``.
        target : Series of shape (106139,)
            ``logmove``, the log of the units sold.
        frame : DataFrame of shape (106139, 20)
            ``data`` and ``target``, with ``store``, ``brand``, ``week`` and every brand's price,
            ``price1`` to ``price11``.
        task_column : str
            ``"series"``.
        feature_names : list of str
            The four features.
        task_features : DataFrame of shape (83, 12)
            ``store`` and eleven descriptors. ``frame.merge(task_features)`` adds them to the rows.
        task_feature_names : list of str
            The eleven descriptors in ``task_features``.
        DESCR : str
            A description, with the data's credit and terms.
    (data, target) : tuple
        If ``return_X_y`` is True.
    """
    fix = "Install latentmtl's rdata extra, or run `pip install rdata pandas`."
    require("rdata", "fetch_orange_juice", fix)
    pd = require("pandas", "fetch_orange_juice", fix)
    (path,) = fetch_files(_sources.ORANGE_JUICE, data_home, download_if_missing).values()
    tables = read_r_objects(path)["orangeJuice"]
    sales, stores = tables["yx"], tables["storedemo"]

    keys = {name: sales[name].to_numpy(np.int64) for name in ("store", "brand", "week")}
    prices = {name: sales[name].to_numpy(float) for name in _PRICES}
    log_prices = np.log(np.column_stack(list(prices.values())))
    own = log_prices[np.arange(len(sales)), keys["brand"] - 1]
    frame = pd.DataFrame(
        {
            "series": 100 * keys["store"] + keys["brand"],
            **keys,
            "log_price": own,
            "log_price_others": (log_prices.sum(axis=1) - own) / (len(_PRICES) - 1),
            "deal": sales["deal"].to_numpy(float),
            "feat": sales["feat"].to_numpy(float),
            **prices,
            "logmove": sales["logmove"].to_numpy(float),
        }
    )
    descriptors = {name: stores[code].to_numpy(float) for code, name in _STORE_FEATURES.items()}
    bunch = tabular_bunch(
        frame,
        task_column="series",
        feature_names=_FEATURES,
        target_name="logmove",
        task_feature_names=list(descriptors),
        task_features=pd.DataFrame({"store": stores["STORE"].to_numpy(np.int64), **descriptors}),
        DESCR=_DESCR,
    )
    return (bunch.data, bunch.target) if return_X_y else bunch
