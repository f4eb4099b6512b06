"""An iteration of EM for a model whose effects have coefficients.

The coefficients b get a normal posterior, and each task's own deviation is integrated out given b.
At the mean of b the evidence is of the usual kind, so priors see nothing new. The uncertainty of b
adds a cost to each task's evidence and some spread to its weights.

A standard normal s is integrated out with the deviation, which makes a Gaussian fit exact. Under
any other prior, the posterior takes s and b as independent.
"""

from dataclasses import dataclass, field, replace
from typing import Any, cast

import numpy as np

from latentmtl._evidence import covariance as forms
from latentmtl._evidence.interface import Evidence, LoadingsBound
from latentmtl._evidence.latent import LatentEvidence, LatentPosterior, Regressors
from latentmtl._joint import variances
from latentmtl._joint.evidence import JointEvidence
from latentmtl._joint.layout import Layout
from latentmtl._joint.means import BorderedSystem
from latentmtl._joint.posterior import EffectUncertainty, JointPosterior
from latentmtl._joint.system import Branch, JointSystem
from latentmtl._numerics.linalg import quadratic_forms
from latentmtl._typing import Array
from latentmtl._variational.em import BranchMarginals, EStep, FrozenProblem, LearningProblem, State
from latentmtl.likelihoods._term import LikelihoodTerm

_LEAST_RESPONSIBILITY = 1e-8
_FAR_STEP = 0.15


@dataclass(frozen=True)
class JointMarginals(BranchMarginals):
    """The marginals at the mean coefficients, and what their uncertainty adds to each."""

    system: JointSystem
    coefficients: list[Array]
    uncertainties: list[EffectUncertainty]

    def given_effects(self) -> BranchMarginals:
        return BranchMarginals(self.branches, self.known)

    def latent_evidence(self, loadings: Array) -> LatentEvidence:
        given = super().latent_evidence(loadings)
        costs = np.array([each.cost for each in self.uncertainties])
        return replace(given, constant=given.constant - costs)

    def posteriors(self, loadings: Array, regressors: list[Regressors]) -> list[Any]:
        given: list[Any] = super().posteriors(loadings, regressors)
        added, count = self.uncertainties, len(self.uncertainties)
        return [
            JointPosterior(own, self.coefficients, added[g % count]) for g, own in enumerate(given)
        ]

    def without_rows(self, roots: Array, varying: Array) -> "JointMarginals":
        branches = super().without_rows(roots, varying).branches
        unlinked = [each.unlinked() for each in self.uncertainties]
        return replace(self, branches=branches, uncertainties=unlinked)

    def information(self) -> Array:
        result, added = super().information(), self.uncertainties[0]
        inverse = np.linalg.pinv(added.branch.factor)
        return result - inverse.T @ added.own_covariance @ inverse

    def _n_integrated(self) -> int:
        """Return the length of the s that is integrated out with the deviation."""
        marginal: Any = self.branches[0]
        return int(self.uncertainties[0].branch.factor.shape[1] - len(marginal.root))

    def loadings_bound(self, loadings: Array, regressors: list[Regressors]) -> LoadingsBound:
        bound = super().loadings_bound(loadings, regressors)
        if not (size := self._n_integrated()):
            return bound
        gradient = bound.gradient.copy()
        gradient[:, -size:] += self.uncertainties[0].factor_gradient[..., -size:].sum(0)
        return replace(bound, gradient=gradient)

    def with_effects(self, latent: LatentPosterior) -> LatentPosterior:
        if not (size := self._n_integrated()):
            return latent
        added = self.uncertainties[0].own_covariance[:, -size:, -size:]
        return replace(latent, covariance=latent.covariance + added)


@dataclass(frozen=True)
class FrozenJointProblem(FrozenProblem):
    """Finding the posteriors of tasks and coefficients while the shared parameters stay."""

    layout: Layout = field(kw_only=True)
    budget: float = field(kw_only=True)  # see _joint/ordering.py
    tolerance: float = field(default=1e-8, kw_only=True)  # what a solve across a cut may leave

    @property
    def size(self) -> int:
        return len(self.tasks) + sum(map(len, self.layout.levels))

    def is_far_step(self, state: State, updated: State) -> bool:
        return bool(np.abs(updated.effects - state.effects).max() > _FAR_STEP)

    def frozen(self, term: LikelihoodTerm) -> "FrozenJointProblem":
        return FrozenJointProblem(
            **vars(super().frozen(term)), layout=self.layout, budget=self.budget
        )

    def free_loadings(self, state: State) -> tuple[Array, Array, Array]:
        """Return which known loadings are learned, and their log prior's gradient and precision."""
        return (
            np.zeros((len(self.varying), self.known.shape[1]), bool),
            np.zeros(0),
            np.zeros((0, 0)),
        )

    def is_normal(self, state: State) -> bool:
        """Say whether s is absent or standard normal."""
        return state.loadings.shape[1] == self.known.shape[1] or self.prior.rotation_invariant

    def _started(self, state: State) -> State:
        layout = self.layout
        parameters = state.effects
        if not len(parameters):
            parameters = np.concatenate([each.start() for each in layout.levels])
        means = state.effect_means if len(state.effect_means) else np.zeros(layout.edges[-1])
        return state._replace(effects=np.clip(parameters, *layout.limits), effect_means=means)

    def _given(self, state: State, evidence: list[JointEvidence]) -> list[Evidence]:
        coefficients = self.layout.by_block(state.effect_means)
        return [each.given(coefficients) for each in evidence]

    def _branches(
        self, state: State, evidence: list[JointEvidence]
    ) -> tuple[list[Branch], list[Array]]:
        """Return each branch of the joint system, and its tasks' prior mean weights."""
        on_known, mixing = np.split(state.loadings, [self.known.shape[1]], axis=1)
        factors = [forms.factor(root, self.varying) for root in state.roots]
        if self.is_normal(state):
            factor = np.hstack([factors[0], mixing])
            return [Branch(evidence[0], factor, np.ones(len(self.known)))], [
                self.known @ on_known.T
            ]
        given = self._given(state, evidence)
        marginals = BranchMarginals.of(given, state.roots, self.varying, self.known)
        regressors = marginals.regressors(
            self._infer(marginals.latent_evidence(state.loadings), state)
        )
        branches = [
            Branch(
                evidence[g % len(evidence)],
                factors[g % len(factors)],
                np.maximum(own.responsibility, _LEAST_RESPONSIBILITY),
            )
            for g, own in enumerate(regressors)
        ]
        return branches, [own.mean @ state.loadings.T for own in regressors]

    def e_step(self, state: State) -> EStep:
        """Move the coefficients and the known loadings to their best, and find the posteriors."""
        state = self._started(state)
        evidence: list[Any] = self.term.evidence(state.likelihood)
        branches, prior_means = self._branches(state, evidence)
        priors = [
            levels.precision(own) for levels, own in self.layout.with_parameters(state.effects)
        ]
        system = JointSystem(branches, priors, self.budget)
        free, slope, precision = self.free_loadings(state)
        bordered = BorderedSystem(system, self.known, free, precision)
        means, change = bordered.optimum(prior_means, state.effect_means, slope, self.tolerance)
        loadings = state.loadings.copy()
        loadings[:, : free.shape[1]][free] += change
        state = state._replace(loadings=loadings, effect_means=means)

        coefficients = self.layout.by_block(means)
        given, found = self._given(state, evidence), system.covariances
        marginals = JointMarginals(
            BranchMarginals.of(given, state.roots, self.varying, self.known).branches,
            self.known,
            system,
            coefficients,
            [
                EffectUncertainty(branch, with_own, found.among)
                for branch, with_own in zip(branches, found.with_own, strict=True)
            ],
        )
        latent = self._infer(marginals.latent_evidence(loadings), state)
        refit = self.term.refit(
            state.likelihood,
            evidence,
            lambda: marginals.posteriors(loadings, marginals.regressors(latent)),
        )
        bound = latent.bound + refit.correction - system.divergence(coefficients)
        return EStep(state, given, marginals, latent, refit, bound, bound - self._penalty(state))

    def averaged(self, last: EStep, n_kept: int) -> tuple[Array, Array]:
        """Return the shares of the kept evidence, and the F, of a branch that stands for all."""
        marginals: Any = last.marginals
        branches = marginals.system.branches
        shares = np.array([each.responsibility * each.evidence.scale for each in branches])
        factors = np.hstack([each.factor * each.responsibility.mean() ** 0.5 for each in branches])
        if len(branches) > 1:
            left, sizes, _ = np.linalg.svd(factors, full_matrices=False)
            factors = (left * sizes)[:, : branches[0].factor.shape[1]]
        return shares if n_kept > 1 else shares.sum(0, keepdims=True), factors


@dataclass(frozen=True)
class LearningJointProblem(FrozenJointProblem, LearningProblem):
    """Finding the shared parameters too, among them those of the blocks' priors."""

    def free_loadings(self, state: State) -> tuple[Array, Array, Array]:
        prior, loadings, n_known = self.loadings_prior, state.loadings, self.known.shape[1]
        free = prior.free(loadings.shape)
        free[:, n_known:] = False
        precision = prior.matrix(loadings, state.roots)[np.ix_(free.ravel(), free.ravel())]
        return free[:, :n_known], prior.gradient(loadings, state.roots)[free], precision

    def _penalty(self, state: State) -> float:
        of_blocks = self.form.strength * variances.penalty(self.layout, state.effects)
        return super()._penalty(state) + of_blocks

    def _refitted_marginals(self, last: EStep) -> BranchMarginals:
        """Keep the E-step's own, since new ones would cost a second factorisation."""
        return last.marginals

    def m_step(self, last: EStep) -> State:
        """Update all else as usual, then the blocks' priors together with any Gaussian noise."""
        state, marginals = LearningProblem.m_step(self, last), cast(JointMarginals, last.marginals)
        slope = self.term.log_noise_slope(last.state.likelihood, state.likelihood)
        parameters, change = variances.newton_step(
            marginals.system,
            state.effects,
            marginals.coefficients,
            self.form.strength,
            None if slope is None else _noise_terms(last, slope),
        )
        likelihood = state.likelihood if slope is None else last.state.likelihood + change
        return state._replace(effects=parameters, likelihood=likelihood)


def _noise_terms(last: EStep, slope: float) -> variances.NoiseTerms:
    posteriors: list[Any] = last.posteriors()
    squares, own_means = 0.0, []
    for each in posteriors:
        branch, evidence = each.uncertainty.branch, each.given.marginal.evidence
        by_task = evidence.scale * quadratic_forms(evidence.matrix, each.mean)
        squares += float(branch.responsibility @ by_task)
        own_means.append(np.sqrt(branch.responsibility)[:, None] * each.given.score @ branch.factor)
    return variances.NoiseTerms(slope, squares, np.ravel(own_means))
