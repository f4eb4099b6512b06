"""Joint draws of the weights of old and new tasks.

A draw follows the model from the top. Task k has the weights ``W t_k + e_k``, with
``t_k = [1, z_k, s_k]``, and in each draw come

1. one error in the loadings W and one in the mean of s, for all tasks;
2. each task's branch and its s, which the prior may tie to those of other tasks;
3. each task's own deviation e, given ``W t_k`` and its rows;
4. one error in any effects, and how each task's weights answer it.
"""

from copy import deepcopy
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from latentmtl._model.draws.effects import EffectSampler
from latentmtl._model.effects import FittedEffects
from latentmtl._model.posteriors import TaskPosteriors
from latentmtl._numerics.linalg import square_root
from latentmtl._typing import Array


class WeightDraws(NamedTuple):
    """S draws, in standardised units."""

    branch: Array  # (K, S)
    weights: Array  # (K, D, S) on the columns as the user gives them
    effect_errors: list[Array]  # as ``EffectErrors.coefficients``
    noise_factor: Array | float  # (K, S) the Gaussian noise variance over its mean, by size


class WeightSampler:
    """Draws the weights of some tasks."""

    def __init__(self, asked: TaskPosteriors, effects: FittedEffects | None) -> None:
        self._asked, self._population = asked, asked.population
        self._tasks, self._place = asked, np.arange(len(asked.is_new))
        population, prior = self._population, self._population.prior
        if prior.ordered:  # The other tasks' evidence ties these together.
            self._tasks, self._place = asked.with_all_known(), asked.places_among_all
        tasks, latent = self._tasks, self._tasks.latent

        self._error_root, excess = None, 0.0
        if population.regularization and population.uncertainty is not None:
            size, excess = population.loadings.size, population.variance_excess(asked.n_fitted)
            self._error_root = square_root(population.uncertainty.reshape(size, size))
            widening = excess * prior.precision * latent.covariance @ latent.covariance
            latent = replace(latent, covariance=latent.covariance + widening)
        self._n_components = latent.mean.shape[-1]
        evidence = tasks.marginals.latent_evidence(population.loadings)
        self._latent = prior.sampler(latent, evidence, population.prior_state, tasks.tasks)
        self._own = [
            each.sampler(excess, population.omitted_variances) for each in tasks.marginals.branches
        ]
        self._effects = None
        if effects is not None:
            index, with_loadings = asked.subset.index, bool(population.regularization)
            self._effects = EffectSampler(effects, index, asked.marginals.known, with_loadings)

    @property
    def floats_each(self) -> int:
        """About how many floats the largest array holds for each draw."""
        of_task = max(self._population.loadings.shape) + len(self._tasks.latent.weights)
        of_tasks = len(self._tasks.is_new) * (of_task + self._n_components**2)
        of_effects = 0 if self._effects is None else self._effects.floats_each
        return of_tasks + of_effects + self._population.loadings.size

    def draw(self, count: int, rng: np.random.Generator) -> WeightDraws:
        """Draw all tasks' weights ``count`` times."""
        population, asked, known = self._population, self._asked, self._tasks.marginals.known
        branch, loadings = self._branches(count, rng), population.loadings
        errors, shift = None, np.zeros((len(known), self._n_components, count))
        if self._error_root is not None:
            errors = self._error_root @ rng.standard_normal((loadings.size, count))
            errors = errors.reshape(*loadings.shape, count)
            shift = self._latent_shift(errors, rng) if shift.size else shift
        latent = self._latent(branch, shift, rng)

        regressors = np.concatenate([np.repeat(known[..., None], count, 2), latent], axis=1)
        prior_means = loadings @ regressors
        if errors is not None:
            prior_means += np.einsum("dts,kts->kds", errors, regressors)
        weights = self._own[0](prior_means, rng)
        for g, own in enumerate(self._own[1:], 1):
            if (is_chosen := branch == g).any():
                weights = np.where(is_chosen[:, None], own(prior_means, rng), weights)
        branch, weights = branch[self._place], weights[self._place]
        of_effects: list[Array] = []
        answer: Array | float = 0.0
        if self._effects is not None:
            of_effects, answer = self._effects.draw(count, rng)

        correction = population.unseen_tasks if asked.is_unseen.any() else None
        # The answer to the effects' error is not corrected, as it cancels part of that error.
        own_part: Any = correction and self._converted(weights, deepcopy(rng))[0]
        weights, noise_factor = self._converted(weights + answer, rng)
        if correction is not None:
            departures = own_part - asked.uncorrected_mean[..., None]
            weights += asked.is_unseen[:, None, None] * correction.change_in_draws(departures, rng)
        return WeightDraws(branch, weights, of_effects, noise_factor)

    def _converted(self, weights: Array, rng: np.random.Generator) -> tuple[Array, Array | float]:
        """Undo any own units and centring. Also return the factors on the noise."""
        population, asked = self._population, self._asked
        noise_factor: Array | float = 1.0
        if asked.units is not None:
            weights, noise_factor = asked.units.converted_draws(weights, rng)
        if population.centring is not None:
            between = population.between_slopes(self._n_components)
            weights = population.centring.uncentred_draws(
                weights, asked.centres, asked.is_unseen, between, rng
            )
        return weights, noise_factor

    def _branches(self, count: int, rng: np.random.Generator) -> Array:
        """Draw each task's cluster. Tasks with no rows share the error in the clusters' sizes."""
        weights, has_no_rows = self._tasks.latent.weights, self._tasks.has_no_rows
        if len(weights) == 1:
            return np.zeros((weights.shape[1], count), np.intp)
        shares = np.repeat(weights[..., None], count, 2)
        if self._population.regularization and has_no_rows.any():
            # Normalised gamma variables are the Dirichlet posterior of the sizes.
            sizes = self._tasks.n_fitted * weights[:, has_no_rows].mean(1)[:, None] + 1e-12
            shares[:, has_no_rows] *= (rng.gamma(sizes, size=(len(sizes), count)) / sizes)[:, None]
        below = shares.cumsum(0)
        return (below[-1] * rng.random(below.shape[1:]) > below[:-1]).sum(0)

    def _latent_shift(self, errors: Array, rng: np.random.Generator) -> Array:
        """Return what the error in the population's mean adds to each task's gradient in s."""
        population, tasks = self._population, self._tasks
        known, base = tasks.marginals.known, tasks.store.base
        of_known, of_mixing = np.split(errors, [known.shape[1]], axis=1)
        # The task's s makes up for an error in its prior mean, as far as its rows show that.
        in_mean = np.tensordot(known, of_known, (1, 1)) + base.latent_mean.mean((0, 1)) @ of_mixing
        marginal: Any = tasks.marginals.branches[0]
        shift = -population.loadings[:, known.shape[1] :].T @ marginal.matrix[:, :-1, :-1] @ in_mean

        # The fitted tasks' s are a sample, whose own mean and trend in z were taken for zero.
        used = slice(int(not population.fit_mean), known.shape[1] - population.n_between)
        design = base.design[: tasks.n_fitted, used]
        root = square_root(population.prior.precision * np.linalg.pinv(design.T @ design))
        noise = rng.standard_normal((len(root), *shift.shape[1:]))
        return shift + np.tensordot(known[:, used] @ root, noise, 1)
