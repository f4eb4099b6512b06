"""A simulator of market shares."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy.special import softmax

from latentmtl._checks import check_flag
from latentmtl._data.tables import as_frame
from latentmtl._estimators.settings import generator
from latentmtl._typing import Array
from latentmtl.choice._respondents import Respondents


def shares(
    model: Any,
    products: Any,
    *,
    tasks: Any = None,
    coverage: float = 0.9,
    population: bool = False,
    n_samples: int = 1000,
    random_state: Any = 0,
) -> Any:
    """Simulate the share of choices that each of some competing products would win.

    A share is the product's probability of being chosen, averaged over the respondents.

    Parameters
    ----------
    model : LatentMTL
        Fitted with a :class:`~latentmtl.likelihoods.ChoiceLikelihood`.
    products : data frame or array-like
        A row for each product, with the attributes that ``fit`` had and any offset. Include a row
        for "none" if the survey had one. Ids and task features are not needed.
    tasks : array-like, default=None
        The respondents who choose, such as those of one segment; by default all of ``tasks_``.
    coverage : float, default=0.9
        The probability that the interval holds the share.
    population : bool, default=False
        Whether the interval is for the population of which the respondents are a random sample.
        It is then wider. By default it is for these very respondents.
    n_samples : int, default=1000
        The number of draws from the posterior.
    random_state : int, RandomState or Generator, default=0
        Seeds the draws. With one seed, two markets differ by their products alone.

    Returns
    -------
    data frame
        ``product``, ``share``, ``lower`` and ``upper``. A product is named by a column "product"
        that is not an attribute, or else by a pandas index, or else by its position.

    Notes
    -----
    A level that ``fit`` did not see is refused here, although ``predict`` takes it as the average
    level.

    Examples
    --------
    >>> import pandas as pd
    >>> from latentmtl import LatentMTL, choice
    >>> from latentmtl.likelihoods import ChoiceLikelihood
    >>> X = pd.DataFrame({"person": [*"aabbcc"] * 4, "visit": sorted([1, 2, 3, 4] * 6)})
    >>> X["price"] = [1.0, 2.0] * 12
    >>> model = LatentMTL(likelihood=ChoiceLikelihood("visit"), task_column="person")
    >>> model = model.fit(X, X["price"] == 1)
    >>> market = choice.shares(model, pd.DataFrame({"price": [1.0, 3.0]}, ["cheap", "dear"]))
    >>> market.set_index("product")["share"].idxmax()
    'cheap'
    """
    respondents, rng = Respondents.of(model, tasks, "shares"), generator(random_state)
    check_flag("population", population)
    features, offset = respondents.read(products, "products")

    def share(weights: Array) -> Array:
        chances = softmax(weights @ features.T + offset, axis=-1)
        if not population:
            return chances.mean(1)
        # The Bayesian bootstrap: how much of the population each respondent stands for.
        sizes = rng.dirichlet(np.ones(chances.shape[1]), len(chances))
        return np.einsum("sk,skp->sp", sizes, chances)

    mean, lower, upper = respondents.summarise(share, 3 * len(offset), coverage, n_samples, rng)
    names = _product_names(model, products, len(offset))
    return respondents.frame({"product": names, "share": mean, "lower": lower, "upper": upper})


def _product_names(model: Any, products: Any, count: int) -> Array:
    if (frame := as_frame(products)) is None:
        return np.arange(count)
    if "product" in frame.columns and "product" not in (model._schema.columns.names or ()):
        return frame.get_column("product").to_numpy()
    index = nw.maybe_get_index(frame)
    return np.arange(count) if index is None else index.to_numpy()
