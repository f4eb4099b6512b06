"""Starting EM from the shared parameters of another fit: of a sample, or of earlier rows."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from latentmtl._evidence import covariance as forms
from latentmtl._model.model import VariationalModel
from latentmtl._rows.scaling import Scaling
from latentmtl._selection.setup import Setup
from latentmtl._solvers.marginals import State
from latentmtl._typing import Array
from latentmtl.likelihoods._optional import absorbed
from latentmtl.priors._base import Prior

_LEAST_DEVIATION = 0.01
"""In all, over the weights. A variance of zero is a fixed point that EM never leaves."""


@dataclass(frozen=True)
class SharedParameters:
    """What a fit has learned that belongs to no single task, and the units that it is in."""

    scaling: Scaling
    varying: Array
    loadings: Array
    n_components: int
    roots: Array
    prior: Array | None  # None if the prior's state has a part for each task
    noise: Array  # the logarithm of a Gaussian variance, and anything else about it
    parameters: Array  # of any other likelihood
    effects: tuple[Array, ...] = ()  # the blocks' parameters and, for the same rows, their means

    @classmethod
    def of_run(cls, setup: Setup, state: State) -> Self:
        """Read them off a state of EM."""
        size = state.loadings.shape[1] - setup.problem.known.shape[1]
        return cls(
            setup.table.scaling,
            setup.varying,
            state.loadings,
            size,
            state.roots,
            _if_shared(setup.problem.prior, state.prior, size),
            setup.term.sufficient_statistics(state.likelihood).parameters,
            setup.term.likelihood_at(state.likelihood).parameters_,
            (state.effects, state.effect_means),
        )

    @classmethod
    def of_model(cls, model: VariationalModel) -> Self:
        """Read them off a fitted model."""
        population, likelihood, size = model.population, model.likelihood, model.mixing.shape[1]
        return cls(
            population.scaling,
            population.varying,
            population.loadings,
            size,
            population.roots,
            _if_shared(population.prior, population.prior_state, size),
            model.states.statistics.parameters,
            # Parameters that have absorbed the intercept are no longer those that EM works with.
            likelihood.parameters_ if absorbed(likelihood, 0.0) is None else np.zeros(0),
            () if model.effects is None else (model.effects.parameters,),
        )

    def start(self, setup: Setup) -> State | None:
        """Return a state for this set-up, unless the prior's own must be found again."""
        if self.prior is None:
            return None
        problem, size = setup.problem, self.n_components
        likelihood = problem.term.start().copy()
        if problem.term.n_shared == len(self.noise) + len(self.parameters):
            likelihood[: problem.term.n_shared] = np.r_[self.noise, self.parameters]
            if len(self.noise):
                likelihood[0] += 2 * np.log(self.scaling.y_scale / setup.table.scaling.y_scale)
        if size:
            likelihood = problem.term.for_branches(likelihood, problem.prior.n_branches(size))
        roots = np.array([self._root(setup, root) for root in self.roots])
        return State(self._loadings(setup), roots, self.prior, likelihood, *self.effects)

    def _loadings(self, setup: Setup) -> Array:
        scaling, size = setup.table.scaling, self.n_components
        given = self.scaling.converted(self.loadings.T, scaling).T
        given[0, 0] += (
            (self.scaling.y_origin - scaling.y_origin) / scaling.y_scale * scaling.intercept
        )
        n_known, n_given = setup.problem.known.shape[1], given.shape[1] - size
        result = np.zeros((len(given), n_known + size))
        n_common = n_known if n_known == n_given else 1
        result[:, :n_common], result[:, n_known:] = given[:, :n_common], given[:, n_given:]
        return result * setup.problem.loadings_prior.free(result.shape)

    def _root(self, setup: Setup, root: Array) -> Array:
        scaling, least = setup.table.scaling, _LEAST_DEVIATION**2 / setup.varying.sum()
        if setup.plan.covariance_type != "full":
            # Such a Psi is diagonal about the centre of the columns, wherever that now lies.
            ratios = self.scaling.converted(np.ones(len(self.varying)), scaling)
            ratios[: setup.first_slope] = self.scaling.y_scale / scaling.y_scale
            variances = (ratios**2 * forms.variances(root, self.varying))[setup.varying]
            return setup.problem.form.root(np.sqrt(np.maximum(variances, least)))
        factor = self.scaling.converted(forms.factor(root, self.varying).T, scaling)
        values, vectors = np.linalg.eigh(factor[:, setup.varying].T @ factor[:, setup.varying])
        return (vectors * np.sqrt(np.maximum(values, least))) @ vectors.T


def _if_shared(prior: Prior, state: Array, n_components: int) -> Array | None:
    """Return a prior's state if it serves any tasks."""
    if not n_components:
        return np.zeros(0)
    return state if prior.shares_state else None
