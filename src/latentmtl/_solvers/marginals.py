"""The evidence with each task's own deviation integrated out, by the solver that suits it.

- Narrow data has a matrix over the weights for each task: ``dense.py``.
- Narrow tasks with fewer rows than weights have one over their rows: ``short_tasks.py``.
- Wide data has one over each task's rows: ``row_space.py``.
- Effects tie the tasks together, so ``sparse/`` first finds the posterior of their coefficients.
  At its mean the evidence is of the first kind, and priors see nothing new.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import Any, NamedTuple, Self, cast

import numpy as np

from latentmtl._evidence import covariance as forms
from latentmtl._evidence.interface import Evidence, LoadingsBound, Marginal
from latentmtl._evidence.latent import LatentEvidence, LatentPosterior, Regressors, fix_known
from latentmtl._evidence.layout import Layout
from latentmtl._evidence.row_space import RowEvidence
from latentmtl._evidence.short_tasks import ShortEvidence
from latentmtl._evidence.weight_space import WeightEvidence
from latentmtl._solvers.dense import WeightMarginal
from latentmtl._solvers.loadings_error import LoadingsError
from latentmtl._solvers.row_space import RowMarginal
from latentmtl._solvers.short_tasks import ShortMarginal
from latentmtl._solvers.sparse.means import Border, BorderedSystem
from latentmtl._solvers.sparse.posterior import EffectsPosterior, EffectUncertainty
from latentmtl._solvers.sparse.system import Branch, JointSystem
from latentmtl._solvers.widened import SharedUncertainty, WidenedPosterior
from latentmtl._typing import Array

_LEAST_RESPONSIBILITY = 1e-8

_SOLVERS: dict[type, Any] = {
    WeightEvidence: WeightMarginal,
    ShortEvidence: ShortMarginal,
    RowEvidence: RowMarginal,
}


class State(NamedTuple):
    """Everything that an iteration changes."""

    loadings: Array  # (D, T) W, for D weights and T regressors
    roots: Array  # (n_covariances, ...) L in ``Psi = L L'``
    prior: Array
    likelihood: Array
    effects: Array = np.zeros(0)  # the parameters of the blocks' priors
    effect_means: Array = np.zeros(0)  # their coefficients


@dataclass(frozen=True)
class Marginals:
    """One marginal for all branches or one for each, and the uncertainty that tasks share."""

    branches: list[Marginal]  # at the mean of that
    known: Array  # (K, 1 + Z) the observed part of t
    effects: EffectsPosterior | None = None
    loadings_error: LoadingsError | None = None  # under REML

    @classmethod
    def of(cls, evidence: Sequence[Evidence], roots: Array, varying: Array, known: Array) -> Self:
        """Integrate out the own deviations of tasks that are independent."""
        solver, count = _SOLVERS[type(evidence[0])], max(len(evidence), len(roots))
        pairs = [(evidence[g % len(evidence)], roots[g % len(roots)]) for g in range(count)]
        return cls([solver.of_evidence(each, root, varying) for each, root in pairs], known)

    def restricted(self, state: State, varying: Array, free: Array) -> Self:
        """Integrate these known loadings out too, under a flat prior. Any s is standard normal."""
        if self.effects is not None:
            error = LoadingsError.of_system(self.effects.system, self.known, Border.flat(free))
        else:
            factor = normal_factor(state, varying, self.known.shape[1])
            evidence = cast(WeightMarginal, self.branches[0]).evidence
            error = LoadingsError.of_tasks(evidence, factor, self.known, Border.flat(free))
        return replace(self, loadings_error=error)

    def given_shared(self) -> Self:
        """Return the marginals that would hold if the effects and the loadings were known."""
        return replace(self, effects=None, loadings_error=None)

    def without_rows(self, roots: Array, varying: Array) -> Self:
        """Return the marginals that the same tasks would have if they had no rows."""
        nothing = cast(Any, self.branches[0]).evidence.take(np.full(len(self.known), -1))
        result = self.of([nothing], roots, varying, self.known)
        return replace(result, effects=self.effects and self.effects.unlinked())

    def latent_evidence(self, loadings: Array) -> LatentEvidence:
        """Return what each task's rows say of its s."""
        parts = [fix_known(marginal.quadratic(loadings), self.known) for marginal in self.branches]
        precision, shift, constant = (
            part[0][None] if len(part) == 1 else np.array(part) for part in zip(*parts, strict=True)
        )
        if self.effects is not None:
            constant = constant - [each.cost for each in self.effects.uncertainties]
        return LatentEvidence(precision, shift, constant)

    def regressors(self, latent: LatentPosterior, by_branch: bool = False) -> list[Regressors]:
        """Return the moments of t for each marginal or, with ``by_branch``, for each branch."""
        if len(self.branches) == 1 and not by_branch:
            parts = [(np.ones(len(self.known)), *latent.moments)]
        else:
            parts = [(share, *latent.branch(g)) for g, share in enumerate(latent.weights)]
        return [
            Regressors(responsibility, np.concatenate([self.known, mean], 1), covariance)
            for responsibility, mean, covariance in parts
        ]

    def _of_effects(self, branch: int) -> EffectUncertainty | None:
        if self.effects is None:
            return None
        return self.effects.uncertainties[branch % len(self.effects.uncertainties)]

    def _added(self, branch: int) -> list[SharedUncertainty]:
        return [each for each in (self._of_effects(branch), self.loadings_error) if each]

    def posteriors(self, loadings: Array, regressors: list[Regressors]) -> list[Any]:
        """Return each branch's posterior over the weights."""
        result, coefficients = [], [] if self.effects is None else self.effects.coefficients
        for g, moments in enumerate(regressors):
            own: Any = self.branches[g % len(self.branches)].posterior(loadings, moments)
            if added := self._added(g):
                own = WidenedPosterior(own, added, coefficients, self._of_effects(g))
            result.append(own)
        return result

    @property
    def _latent_part(self) -> slice:
        """Where in u an s lies that was integrated out with the deviation."""
        return slice(len(cast(Any, self.branches[0]).root), None)

    def loadings_bound(self, loadings: Array, regressors: list[Regressors]) -> LoadingsBound:
        """Return the bound as a function of the loadings."""
        pairs = zip(self.branches, regressors, strict=True)
        bound = reduce(add, (marginal.loadings_bound(loadings, t) for marginal, t in pairs))
        for each in self._added(0) if loadings.shape[1] > self.known.shape[1] else []:
            in_mixing = each.factor_gradient[..., self._latent_part].sum(0)
            padding = ((0, 0), (loadings.shape[1] - in_mixing.shape[1], 0))
            bound = replace(bound, gradient=bound.gradient + np.pad(in_mixing, padding))
        return bound

    def widened(self, latent: LatentPosterior) -> LatentPosterior:
        """Add the shared uncertainty to a posterior over s."""
        for each in self._added(0):
            if (added := each.own_covariance[:, self._latent_part, self._latent_part]).size:
                latent = replace(latent, covariance=latent.covariance + added)
        return latent

    def information(self) -> Array:
        """Return minus the Hessian of the first branch in each task's prior mean weights."""
        result = cast(Any, self.branches[0]).matrix[:, :-1, :-1].copy()
        if (effects := self._of_effects(0)) is not None:
            inverse = np.linalg.pinv(effects.branch.factor)
            result -= inverse.T @ effects.own_covariance @ inverse
        return result


def normal_factor(state: State, varying: Array, n_known: int) -> Array:
    """Return ``F = [L, mixing]``, which takes a standard normal u and s to a task's departure."""
    return np.hstack([forms.factor(state.roots[0], varying), state.loadings[:, n_known:]])


@dataclass(frozen=True)
class Solver:
    """Takes evidence of any kind to its marginals."""

    varying: Array  # (D,) which weights differ between tasks
    known: Array  # (K, T)
    budget: float  # for a factorisation of the effects; see sparse/ordering.py
    tolerance: float  # what a solve across a cut in that may leave in the bound

    def marginals(
        self,
        evidence: list[Any],
        state: State,
        border: Callable[[], Border],
        infer: Callable[[LatentEvidence], LatentPosterior] | None,
    ) -> tuple[State, Marginals]:
        """Return them, and the state with any effects and their ``border`` moved to the best.

        ``infer`` is the prior's E-step, or None if s is absent or standard normal.
        """
        layout = evidence[0].layout
        if not layout.has_effects:
            return state, Marginals.of(evidence, state.roots, self.varying, self.known)
        state = _with_effects_started(state, layout)
        branches, prior_means = self._branches(evidence, state, infer)
        system = JointSystem(branches, layout.precisions(state.effects), self.budget)
        free = border()
        bordered = BorderedSystem(system, self.known, free)
        means, change = bordered.optimum(prior_means, state.effect_means, self.tolerance)
        loadings = state.loadings.copy()
        loadings[:, : self.known.shape[1]][free.free] += change
        state = state._replace(loadings=loadings, effect_means=means)
        effects = EffectsPosterior.of(system, means)
        return state, replace(self._given_effects(evidence, state), effects=effects)

    def _given_effects(self, evidence: list[WeightEvidence], state: State) -> Marginals:
        coefficients = evidence[0].layout.by_block(state.effect_means)
        given = [each.given(coefficients) for each in evidence]
        return Marginals.of(given, state.roots, self.varying, self.known)

    def _branches(
        self,
        evidence: list[WeightEvidence],
        state: State,
        infer: Callable[[LatentEvidence], LatentPosterior] | None,
    ) -> tuple[list[Branch], list[Array]]:
        """Return each branch of the sparse system, and its tasks' prior mean weights.

        A standard normal s is integrated out with the deviation, which makes a Gaussian fit exact.
        Under any other prior, the posterior takes s and the coefficients as independent.
        """
        n_tasks, n_known = self.known.shape
        if infer is None:
            factor = normal_factor(state, self.varying, n_known)
            prior_mean = self.known @ state.loadings[:, :n_known].T
            return [Branch(evidence[0], factor, np.ones(n_tasks))], [prior_mean]
        given = self._given_effects(evidence, state)
        regressors = given.regressors(infer(given.latent_evidence(state.loadings)))
        branches = [
            Branch(
                evidence[g % len(evidence)],
                forms.factor(state.roots[g % len(state.roots)], self.varying),
                np.maximum(own.responsibility, _LEAST_RESPONSIBILITY),
            )
            for g, own in enumerate(regressors)
        ]
        return branches, [own.mean @ state.loadings.T for own in regressors]


def _with_effects_started(state: State, layout: Layout) -> State:
    """Fill in what a start says nothing of, and keep the blocks' parameters within their limits."""
    parameters = state.effects
    if not len(parameters):
        parameters = np.concatenate([each.start() for each in layout.levels])
    means = state.effect_means if len(state.effect_means) else np.zeros(layout.edges[-1])
    return state._replace(effects=np.clip(parameters, *layout.limits), effect_means=means)
