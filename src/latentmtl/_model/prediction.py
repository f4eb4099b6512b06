"""From posteriors over the weights to the linear predictor, a block of rows at a time."""

import sys
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, cast

import numpy as np

from latentmtl._model.effects import FittedEffects
from latentmtl._model.filtered import Filtered, without_dynamics
from latentmtl._model.population import Population
from latentmtl._model.posteriors import TaskPosteriors
from latentmtl._model.task_states import TaskStates
from latentmtl._numerics.linalg import square_root
from latentmtl._rows.rows import Rows
from latentmtl._solvers.loadings_error import covariance_of
from latentmtl._tables.predictors import SoftmaxPredictors
from latentmtl._tables.query import Query
from latentmtl._tables.situations import SituationBlock, from_reference
from latentmtl._typing import Array
from latentmtl._warnings import DataWarning, warn
from latentmtl.likelihoods._log_softmax import mean_softmax
from latentmtl.likelihoods._predictor import Predictor

BLOCK_FLOATS = 2**20
"""About how many floats a block's tasks may hold, and how many each array over its rows."""

_INFINITE_MEAN = (
    "Under {prior!r}, the tails of a new task's rate are so heavy in some rows that it has no "
    "finite mean. Those rows get the mean under a normal prior of the same variance. Use "
    "predict_quantile or integrate=False, or fit with prior='normal'."
)


def predictor_of(
    tasks: TaskPosteriors,
    effects: FittedEffects | None,
    query: Query,
    matches_rates: bool = True,
    filtered: Filtered | None = None,
) -> Predictor:
    """Return the rows' linear predictors. ``matches_rates`` treats them as a log link needs."""
    result = _straight(tasks, effects, query, matches_rates, filtered)
    if not matches_rates or (ceiling := tasks.population.rate_ceiling) is None:
        return result

    def moments(rows: Query) -> tuple[Array, Array]:
        of_rows = filtered and replace(filtered, query=rows)
        found = _straight(tasks, effects, without_dynamics(rows), True, of_rows)
        return found.mean, found.variance

    whole = query if filtered is None else replace(query, blocks=filtered.query.blocks)
    mean, variance = ceiling.applied(whole, (result.mean, result.variance), moments)
    return replace(result, mean=mean, variance=variance)


def _straight(
    tasks: TaskPosteriors,
    effects: FittedEffects | None,
    query: Query,
    matches_rates: bool,
    filtered: Filtered | None,
) -> Predictor:
    """Apply each branch's posterior to the rows, and add the share of any effects and series."""
    population, scaling, parts = tasks.population, tasks.population.scaling, []
    level, given_loadings, of_loadings = _of_effects(tasks, effects, query, filtered)
    if filtered is not None:
        level = level + query.unmelted(filtered.mean)
        given_loadings = given_loadings + query.unmelted(filtered.own_variance)
        of_loadings = of_loadings + query.unmelted(filtered.shared_variance)

    def moments(posterior: Any) -> tuple[Array, Array]:
        if filtered is not None:
            return filtered.moments(posterior)
        return posterior.predictor(scaling, query.X, query.task)

    strata = ((branch, *each) for branch in tasks.branches() for each in tasks.by_size(branch))
    for branch, stratum, reported in strata:
        mean, variance = moments(reported)
        mean, variance = mean + level, np.maximum(variance + given_loadings + of_loadings, 0.0)
        if matches_rates and population.likelihood.log_link:
            # A shared rate has a gamma posterior whose mean is the fitted rate. Match its moments:
            # a normal error in the logarithm would make a rate near zero explode.
            narrow = tasks.reported(branch, widen=False)
            own = moments(narrow)[1] + given_loadings
            added = np.log1p(np.maximum(variance - own, 0.0))
            shift, factor = population.new_task_correction
            applies = query.by_row(tasks.has_no_rows[None])[0]
            mean = mean - 0.5 * added + shift * applies
            variance = own * np.where(applies, factor, 1.0) + added
        if query.added_variance is not None:
            unseen = query.added_variance[:, None] if query.task is None else query.added_variance
            variance = variance + unseen / scaling.y_scale**2
        share = stratum.share * branch.regressors.responsibility
        parts.append((share, mean, variance, stratum.noise_factor))
    weights, mean, variance, on_noise = (np.array(part) for part in zip(*parts, strict=True))
    noise = tasks.predictive_noise * [[scaling.y_scale**2], [1.0]]
    return Predictor(
        np.broadcast_to(query.by_row(weights), mean.shape),
        query.shifted(scaling.y_origin + scaling.y_scale * mean),
        scaling.y_scale**2 * variance,
        np.broadcast_to(query.by_row(noise), (2, *mean.shape[1:])),
        np.broadcast_to(query.by_row(on_noise), mean.shape) if (on_noise != 1).any() else None,
    )


def _of_effects(
    tasks: TaskPosteriors, effects: FittedEffects | None, query: Query, filtered: Filtered | None
) -> Any:
    """Return what effects add to each row's mean, and their two parts of its variance."""
    if effects is None:
        return 0.0, 0.0, 0.0
    population, rows = tasks.population, query.as_rows().melted()
    own, design = rows.observations()[1], population.scaling.design(rows.X)
    explained = None
    if filtered is not None:
        design, explained = filtered.design.copy(), filtered.explained
    if (centring := population.centring) is not None:
        predicted = tasks.is_unseen[own, None] * (design @ centring.reliability.T)
        design[:, centring.columns] -= tasks.centres[own] * design[:, :1] + predicted
    task, known = query.subset.index[own], tasks.marginals.known[own]
    variances = effects.covariances(
        design, rows.blocks, task, known, bool(population.regularization), explained=explained
    )
    return map(query.unmelted, (np.sum(effects.parts(rows.blocks, task), 0), *variances[..., 0, 0]))


def softmax_log_odds(tasks: TaskPosteriors, effects: FittedEffects | None, query: Query) -> Array:
    """Average the probability of each class or alternative over the posterior, branch by branch."""
    population, rows = tasks.population, query.as_rows()
    predictors = cast(SoftmaxPredictors, population.predictors)
    blocks = predictors.blocks(rows, population.scaling)
    added: Any = [None] * len(blocks)
    if effects is not None:
        added = list(_in_utilities(tasks, effects, rows.melted(), blocks))
    result = np.zeros(rows.y.size * predictors.copies)
    for posterior in tasks:
        responsibility = posterior.regressors.responsibility[:, None, None]
        for block, of_effects in zip(blocks, added, strict=True):
            own, is_real = block.tasks, block.sample_weight > 0
            mean, root = block.utilities(posterior.mean[own], posterior.covariance[own])
            if of_effects is not None:
                mean = mean + of_effects[0]
                root = square_root(covariance_of(root, root) + of_effects[1])
            chances = mean_softmax(mean + block.offset, root) * responsibility[own]
            result[block.places[is_real]] += chances[is_real]
    return predictors.log_odds(rows, result)


def _in_utilities(
    tasks: TaskPosteriors, effects: FittedEffects, rows: Rows, blocks: list[SituationBlock]
) -> Iterator[tuple[Array, Array]]:
    """Yield what effects add to the mean and the covariance of each block's utilities."""
    population = tasks.population
    own, of_effects = population.predictors.by_predictor(rows.observations()[1], rows.blocks)
    design, task = population.scaling.design(rows.X), tasks.subset.index[own]
    mean = np.sum(effects.parts(of_effects, task), 0)
    with_loadings = bool(population.regularization)
    for block in blocks:
        places, size = block.places.ravel(), block.places.shape[-1]
        some, known = [each.take(places) for each in of_effects], tasks.marginals.known[own[places]]
        both = effects.covariances(design[places], some, task[places], known, with_loadings, size)
        covariance, contrast = both.sum(0).reshape(*block.places.shape, size), from_reference(size)
        yield mean[block.places] @ contrast.T, contrast @ covariance @ contrast.T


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
    kept = 1.0 if population.unseen_tasks is None else population.unseen_tasks.kept
    excess = kept * excess * query.by_row(is_new[None])
    shape, factor = (-1, *predictor.mean.shape[1:]), predictor.noise_factor
    return Predictor(
        (predictor.weights[:, None] * shares).reshape(shape),
        np.repeat(predictor.mean, len(shares), axis=0),
        np.maximum(predictor.variance[:, None] + excess, 0.0).reshape(shape),
        predictor.noise,
        None if factor is None else np.repeat(factor, len(shares), axis=0),
    )


def tasks_in_block(population: Population, states: TaskStates, are_new: bool) -> int:
    """Return how many tasks' posteriors to hold at once."""
    n_branches = len(states.responsibilities)
    if n_branches == 1:  # They take no more memory than the model's own tasks do.
        return sys.maxsize
    n_weights, n_regressors = population.loadings.shape
    n_marginals = max(len(population.roots), len(states.statistics.evidence))
    floats = 4 * n_regressors**2
    if not population.in_row_space:
        floats += (3 + 2 * n_marginals) * n_weights**2
    if are_new and not population.prior.memberships:  # Each branch has a covariance of s.
        floats += 3 * n_branches * n_regressors**2
    return max(1, BLOCK_FLOATS // floats)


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
