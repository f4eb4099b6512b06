"""The mean weights of each cluster or atom, and how well they are known."""

from typing import Any

import numpy as np
from scipy.linalg import block_diag, eigh

from latentmtl._evidence.latent import Regressors
from latentmtl._model.model import VariationalModel
from latentmtl._numerics.linalg import outer
from latentmtl._rows.feature_map import FeatureMap
from latentmtl._typing import Array

_PRIOR_VARIANCE = 2.5**2
"""Of a standardised weight. It bounds the error of one that a segment's rows say nothing of."""
_LEAST_SHARE = 0.02
"""Of the information that known memberships would give, at least this much is taken to be left."""
_CERTAIN = 1 - 1e-6
_MOST_PARAMETERS = 4000
_MOST_CORRELATED = 20
"""With more weights than this, the error in Psi's correlations is left out."""


def segment_labels(model: VariationalModel) -> Array:
    """Return the label of each branch."""
    population, n_branches = model.population, len(model.states.responsibilities)
    return np.asarray(population.prior.labels(np.eye(n_branches), population.prior_state))


def segment_means(model: VariationalModel) -> Array:
    """Return each branch's weights in the user's units, at the mean of the task features."""
    population = model.population
    return population.scaling.weights(population.loadings[:, 0] + _centres(model) @ model.mixing.T)


def _centres(model: VariationalModel) -> Array:
    """Return each branch's s, averaged over its tasks."""
    shares = model.states.responsibilities[:, : model.record.n_tasks] + 1e-300
    means = model.states.latent_mean[:, : model.record.n_tasks]
    return (shares[..., None] * means).sum(1) / shares.sum(1)[:, None]


def segment_variances(model: VariationalModel, features: FeatureMap) -> Array:
    """Return the squared standard errors of :func:`segment_means`. NaN if they are unaffordable.

    Each segment is taken to have free weights. The information about them is what it would be if
    the memberships were known, less the variance of the score over the memberships (Louis, 1982).
    So segments that overlap get wider intervals.
    """
    population, n_segments = model.population, len(model.states.responsibilities)
    unknown = np.full((n_segments, model.states.coef.shape[1]), np.nan)
    if population.uncertainty is None:
        return unknown
    mixture = _Mixture(model)
    if mixture.size > _MOST_PARAMETERS:
        return unknown
    complete, missing = mixture.information()
    complete += np.eye(len(complete)) * max(population.regularization, 1e-6) / _PRIOR_VARIANCE
    lost, directions = eigh(missing, complete)
    root = directions / np.sqrt(np.maximum(1 - lost, _LEAST_SHARE))
    scaling, result = population.scaling, []
    first = scaling.n_weights - len(scaling.factor)
    for g in range(n_segments):
        errors = features.about_their_mean(mixture.mean_of(g, root.T), (1,), first)
        if not population.regularization:  # A column's first level is then held at zero.
            for own in features.sets[features.copies * (not features.has_constant) :]:
                errors[:, first + own] -= errors[:, first + own[:1]]
        result.append((scaling.directions(errors) ** 2).sum(0))
    return np.array(result)


class _Mixture:
    """The tasks' marginal likelihoods under each segment, about the fitted parameters.

    In order, the parameters are the known loadings, each segment's departure from the mean, the
    entries of each Psi, and each segment's logit or its weights in the gate.
    """

    def __init__(self, model: VariationalModel) -> None:
        self._model, population, n_tasks = model, model.population, model.record.n_tasks
        self._memberships = model.states.responsibilities[:, :n_tasks]
        fitted = model.posteriors(model.select(np.arange(n_tasks)))
        self._marginals, self._tasks = fitted.marginals, fitted.tasks
        self._gate = self._tasks.design[:, : None if population.prior.gates else 1]

        # Each of a segment's mean parameters moves one weight by one entry of ``[known, 1]``.
        n_known, varying = self._marginals.known.shape[1], np.flatnonzero(population.varying)
        free = np.repeat(population.may_vary[None], n_known + 1, axis=0)
        free[n_known - population.n_between :, 1:] = False
        free[0], free[-1] = True, population.varying
        self._regressor, self._weight = np.nonzero(free)
        is_full = population.roots.ndim == 3 and len(varying) <= _MOST_CORRELATED
        entries = np.tri(len(varying)) if is_full else np.eye(len(varying))
        self._left, self._right = varying[np.array(np.nonzero(entries))]

        # For each segment, the places of the parameters that its tasks depend on.
        n_segments, self.size = len(self._memberships), 0
        parts = []
        for n_sets, count in (
            (1, free[:-1].sum()),
            (n_segments, len(varying)),
            (len(population.roots), len(self._left)),
            (n_segments, self._gate.shape[1]),
        ):
            own = np.arange(n_segments)[:, None] % n_sets
            parts.append(self.size + own * count + np.arange(count))
            self.size += n_sets * count
        self._places = np.hstack(parts)

    def mean_of(self, g: int, parameters: Array) -> Array:
        """Return the change in a segment's mean weights for each row of changed parameters."""
        is_constant = (self._regressor == 0) | (self._regressor == self._marginals.known.shape[1])
        moved = np.eye(len(self._model.population.varying))[self._weight] * is_constant[:, None]
        return parameters[:, self._places[g, : len(moved)]] @ moved

    def information(self) -> tuple[Array, Array]:
        """Return the information under known memberships, and what is missing from it."""
        complete, missing = np.zeros((2, self.size, self.size))
        is_unsure = self._memberships.max(0) < _CERTAIN
        mean_score = np.zeros((is_unsure.sum(), self.size))
        for g, (centre, places) in enumerate(zip(_centres(self._model), self._places, strict=True)):
            score, curvature = self._within(g, centre)
            complete[np.ix_(places[: len(curvature)], places[: len(curvature)])] += curvature
            score = np.hstack([score, self._gate])[is_unsure]
            weighted = score * self._memberships[g, is_unsure, None]
            missing[np.ix_(places, places)] += weighted.T @ score
            mean_score[:, places] += weighted
        of_gate = self._gate_information()
        complete[-len(of_gate) :, -len(of_gate) :] = of_gate
        return complete, missing - mean_score.T @ mean_score

    def _within(self, g: int, centre: Array) -> tuple[Array, Array]:
        """Return each task's score were it in this segment, and its members' information."""
        known, share = self._marginals.known, self._memberships[g]
        marginal: Any = self._marginals.branches[g % len(self._marginals.branches)]
        at_centre = np.hstack([known, np.tile(centre, (len(known), 1))])
        regressors = Regressors(share, at_centre, np.zeros((len(known), 0, 0)))
        slope = marginal.posterior(self._model.population.loadings, regressors).score
        precision = marginal.matrix[:, :-1, :-1]

        inputs = np.column_stack([known, np.ones(len(known))])
        regressor, weight, i, j = self._regressor, self._weight, self._left, self._right
        moments = np.tensordot(outer(inputs * share[:, None], inputs), precision, (0, 0))
        of_mean = moments[regressor[:, None], regressor, weight[:, None], weight]
        of_psi = np.array(
            [
                share
                @ (
                    precision[:, a, i] * precision[:, b, j]
                    + precision[:, a, j] * precision[:, b, i]
                )
                for a, b in zip(i, j, strict=True)
            ]
        )
        in_psi = slope[:, i] * slope[:, j] - precision[:, i, j]
        score = np.hstack([slope[:, weight] * inputs[:, regressor], in_psi])
        return score, block_diag(of_mean, of_psi)

    def _gate_information(self) -> Array:
        chances = self._model.population.latent_without_rows(self._tasks).weights
        weighted = chances[:, None] * self._gate.T  # (G, P, K)
        flat = weighted.reshape(-1, len(self._gate))
        return block_diag(*(weighted @ self._gate)) - flat @ flat.T
