"""From posteriors over the weights to the linear predictor, a block of rows at a time."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from latentmtl._evidence.interface import Posterior
from latentmtl._model.query import Query
from latentmtl._typing import Array
from latentmtl._variational.population import Population
from latentmtl._warnings import DataWarning, warn
from latentmtl.likelihoods._predictor import Predictor

BLOCK_FLOATS = 2**20
"""About how many floats a block's tasks may hold, and how many each array over its rows."""

_INFINITE_MEAN = (
    "Under {prior!r}, the tails of a new task's rate are so heavy in some rows that it has no "
    "finite mean. Those rows get the mean under a normal prior of the same variance. Use "
    "predict_quantile or integrate=False, or fit with prior='normal'."
)


def predictor_of(
    population: Population,
    branches: Iterable[tuple[Posterior, Posterior]],
    noise: Array,
    query: Query,
    has_no_rows: Array,
    of_effects: tuple[Any, Any, Any],
) -> Predictor:
    """Apply each branch's posterior, before and after it is widened, to the rows.

    ``of_effects`` is what those add to the mean, to the variance, and further to the widened one.
    """
    scaling, parts = population.scaling, []
    for narrow, widened in branches:
        mean, variance = widened.predictor(scaling, query.X, query.task)
        mean, variance = mean + of_effects[0], np.maximum(variance + sum(of_effects[1:]), 0.0)
        if population.likelihood.log_link:
            # A shared rate has a gamma posterior whose mean is the fitted rate. Match its moments:
            # a normal error in the logarithm would make a rate near zero explode.
            own = narrow.predictor(scaling, query.X, query.task)[1] + of_effects[1]
            added = np.log1p(np.maximum(variance - own, 0.0))
            shift, factor = population.new_task_correction
            applies = query.by_row(has_no_rows[None])[0]
            mean = mean - 0.5 * added + shift * applies
            variance = own * np.where(applies, factor, 1.0) + added
        if query.doubt is not None:
            doubt = query.doubt[:, None] if query.task is None else query.doubt
            variance = variance + doubt / scaling.y_scale**2
        parts.append((narrow.regressors.responsibility, mean, variance))
    weights, mean, variance = (np.array(part) for part in zip(*parts, strict=True))
    noise = noise * [[scaling.y_scale**2], [1.0]]
    return Predictor(
        np.broadcast_to(query.by_row(weights), mean.shape),
        query.shifted(scaling.y_origin + scaling.y_scale * mean),
        scaling.y_scale**2 * variance,
        np.broadcast_to(query.by_row(noise), (2, *mean.shape[1:])),
    )


def with_prior_tails(
    population: Population,
    mixing: Array,
    predictor: Predictor,
    query: Query,
    is_new: Array,
    for_mean: bool,
) -> Predictor:
    """Split each branch of the new tasks into the scale mixture that the prior really is.

    ``for_mean`` leaves out the tails of any row whose mean they would make infinite.
    """
    prior, scaling = population.prior, population.scaling
    shares, excess = prior.scale_mixture_along(scaling.y_scale * scaling.project(query.X, mixing))
    if len(shares) == 1:
        return predictor
    if for_mean and population.likelihood.log_link:
        # The mean diverges where the widest normal adds more to it than any other.
        diverges = (np.log(shares) + 0.5 * excess).argmax(0) == excess.argmax(0)
        excess = np.where(diverges, 0.0, excess)
        if diverges.any():
            warn(_INFINITE_MEAN.format(prior=prior), DataWarning)
    if query.task is None:
        shares, excess = shares[..., None], excess[..., None]
    excess = excess * query.by_row(is_new[None])
    shape = (-1, *predictor.mean.shape[1:])
    return Predictor(
        (predictor.weights[:, None] * shares).reshape(shape),
        np.repeat(predictor.mean, len(shares), axis=0),
        np.maximum(predictor.variance[:, None] + excess, 0.0).reshape(shape),
        predictor.noise,
    )


def parts(
    query: Query, tasks: Array, most_tasks: int, n_branches: int
) -> Iterator[tuple[tuple[Array, ...], Query]]:
    """Cut some tasks' predictions into small queries, and say where each one's results belong."""
    most_rows = max(1, BLOCK_FLOATS // n_branches)
    if query.task is None:
        n_rows = query.X.shape[0]
        for chosen in pieces(tasks, min(most_tasks, max(1, most_rows // n_rows))):
            for rows in pieces(np.arange(n_rows), most_rows):
                yield np.ix_(rows, chosen), query.take(rows, chosen)
        return
    order = np.flatnonzero(np.isin(query.task, tasks))
    order = order[np.argsort(query.task[order], kind="stable")]
    for group in np.split(order, np.searchsorted(query.task[order], tasks[most_tasks::most_tasks])):
        for rows in pieces(group, most_rows):
            yield (rows,), query.take(rows)


def pieces(items: Array, size: int) -> list[Array]:
    """Cut an array into pieces of at most this size."""
    return [items[start : start + size] for start in range(0, len(items), size)]
