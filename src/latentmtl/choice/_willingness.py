"""What respondents would pay for an attribute."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from latentmtl._data.roles import locate
from latentmtl._typing import Array
from latentmtl._warnings import DataWarning, warn
from latentmtl.choice._respondents import Respondents

_MOST_INDIFFERENT = 0.25
"""The share of respondents who may like a higher price before the median stops meaning much."""


def willingness_to_pay(
    model: Any,
    price: str | int,
    *,
    coverage: float = 0.9,
    tasks: Any = None,
    attributes: Mapping[str, Any] | None = None,
    reference: Any = None,
    n_samples: int = 1000,
    random_state: Any = 0,
) -> Any:
    """Return the rise in price that one more unit of each attribute makes up for.

    For one respondent it is the attribute's weight over minus that of the price. The median over
    respondents is reported, since those who hardly mind the price make the mean meaningless. A
    level of a categorical attribute is measured from that attribute's reference level.

    Parameters
    ----------
    model : LatentMTL
        Fitted with a :class:`~latentmtl.likelihoods.ChoiceLikelihood`.
    price : str or int
        The feature that holds the price: its name, or its position in ``coef_names_``. The
        results are in its units.
    coverage : float, default=0.9
        The probability that the interval holds the median. It is not the spread among people.
    tasks : array-like, default=None
        Some of ``tasks_``; by default all.
    attributes : dict, default=None
        Takes an attribute's name to the features that are its levels, for indicators of your own
        making. The levels of a text or categorical column are found without it.
    reference : str or list of str, default=None
        The levels to measure from, as named in ``coef_names_``. By default each attribute's first.
    n_samples : int, default=1000
        The number of draws from the posterior.
    random_state : int, RandomState or Generator, default=0
        Seeds the draws.

    Returns
    -------
    data frame
        ``attribute``, ``median``, ``lower`` and ``upper``, with a row for each feature but the
        price. A reference level has zeros.
    """
    respondents = Respondents.of(model, tasks, "willingness_to_pay")
    names = model.coef_names_
    (cost,) = locate("price", [price], names, len(names))
    _check_price(model.coef_[respondents.index, cost], names[cost])
    groups = respondents.attributes(attributes, with_gaps=False)
    if shared := [own for own in groups.values() if cost in own and len(own) > 1]:
        raise ValueError(
            f"price={price!r} is one of the levels {names[shared[0]].tolist()}, but must be an "
            "amount. Fit the price as a number."
        )
    contrasts = np.delete(_contrasts(groups, reference, names), cost, axis=0)

    def median(weights: Array) -> Array:
        return np.median(weights @ contrasts.T / -weights[..., [cost]], axis=1)

    width = 3 * len(names)
    middle, lower, upper = respondents.summarise(median, width, coverage, n_samples, random_state)
    # Adding zero turns a reference's -0.0 into 0.0.
    figures = {"median": middle + 0.0, "lower": lower + 0.0, "upper": upper + 0.0}
    return respondents.frame({"attribute": np.delete(names, cost), **figures})


def _check_price(weights: Array, name: str) -> None:
    share = np.mean(weights >= 0)
    found = f"{share:.0%} of the respondents do not prefer a lower {name!r}"
    if share >= 0.5:
        raise ValueError(f"{found}, so it cannot serve as price=. Name the column of prices.")
    if share > _MOST_INDIFFERENT:
        warn(
            f"{found}, which pulls the medians towards zero. Put it in shared_features, or compare "
            "products by their shares.",
            DataWarning,
        )


def _contrasts(attributes: dict[str, list[int]], reference: Any, names: Array) -> Array:
    """Return the matrix that measures each level from its attribute's reference."""
    asked, result = set(locate("reference", reference, names, len(names))), np.eye(len(names))
    for levels in attributes.values():
        own = [j for j in levels if j in asked]
        if len(own) > (len(levels) > 1):
            raise ValueError(
                f"reference holds {names[own].tolist()}, but takes one level for each attribute "
                "that has several. Group indicators of your own with attributes=."
            )
        if len(levels) > 1:
            result[levels, (own or levels)[0]] -= 1.0
    return result
