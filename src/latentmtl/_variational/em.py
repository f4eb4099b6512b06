"""One iteration of variational EM: rows, evidence, prior, update. It asks no part what it is.

Task k has the weights ``theta = W t + e``. The *loadings* W are shared. The *regressors*
``t = [1, z, s]`` hold a *known* part, which is a one and the task's features and centres z, and the
latent variable s. The task's own deviation e has the covariance Psi. A *branch* is one normal in a
mixture posterior over s, such as a cluster.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np

from latentmtl._evidence.covariance import CovarianceForm
from latentmtl._evidence.interface import Evidence, LoadingsBound, Marginal, Posterior
from latentmtl._evidence.latent import LatentEvidence, LatentPosterior, Regressors, fix_known
from latentmtl._typing import Array
from latentmtl._variational.loadings import LoadingsPrior
from latentmtl.likelihoods._term import LikelihoodTerm, Refit
from latentmtl.priors._base import Prior, Tasks


class State(NamedTuple):
    """Everything that an iteration changes."""

    loadings: Array  # (D, T) W, for D weights and T regressors
    roots: Array  # (n_covariances, ...) L in ``Psi = L L'``
    prior: Array
    likelihood: Array
    effects: Array = np.zeros(0)  # the parameters of the blocks' priors; see joint_em.py
    effect_means: Array = np.zeros(0)  # their coefficients


@dataclass(frozen=True)
class BranchMarginals:
    """The evidence with e integrated out: one for all branches, or one for each."""

    branches: list[Marginal]
    known: Array  # (K, 1 + Z) the observed part of t

    @classmethod
    def of(
        cls, evidence: list[Evidence], roots: Array, varying: Array, known: Array
    ) -> "BranchMarginals":
        """Integrate out each task's own deviation."""
        count = max(len(evidence), len(roots))
        pairs = [(evidence[g % len(evidence)], roots[g % len(roots)]) for g in range(count)]
        return cls([each.integrate(root, varying) for each, root in pairs], known)

    def latent_evidence(self, loadings: Array) -> LatentEvidence:
        """Return what each task's rows say of its s."""
        parts = [fix_known(marginal.quadratic(loadings), self.known) for marginal in self.branches]
        if len(parts) == 1:
            return LatentEvidence(*(part[None] for part in parts[0]))
        return LatentEvidence(*(np.array(part) for part in zip(*parts, strict=True)))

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

    def posteriors(self, loadings: Array, regressors: list[Regressors]) -> list[Posterior]:
        """Return the posteriors over the weights."""
        count = len(self.branches)
        return [self.branches[g % count].posterior(loadings, t) for g, t in enumerate(regressors)]

    def loadings_bound(self, loadings: Array, regressors: list[Regressors]) -> LoadingsBound:
        """Return the bound as a function of the loadings."""
        pairs = zip(self.branches, regressors, strict=True)
        return reduce(add, (marginal.loadings_bound(loadings, t) for marginal, t in pairs))

    def information(self) -> Array:
        """Return minus the Hessian of the first branch in each task's prior mean weights."""
        marginal: Any = self.branches[0]
        return marginal.matrix[:, :-1, :-1].copy()

    def without_rows(self, roots: Array, varying: Array) -> "BranchMarginals":
        """Return the marginals that the same tasks would have if they had no rows."""
        marginal: Any = self.branches[0]
        nothing = marginal.evidence.take(np.full(len(self.known), -1))
        return BranchMarginals.of([nothing], roots, varying, self.known)

    def given_effects(self) -> "BranchMarginals":
        """Return the marginals that would hold if any effects were known."""
        return self

    def with_effects(self, latent: LatentPosterior) -> LatentPosterior:
        """Add the uncertainty of any effects to a posterior over s."""
        return latent


@dataclass(frozen=True)
class EStep:
    """The result of an E-step."""

    state: State
    evidence: list[Evidence]
    marginals: BranchMarginals
    latent: LatentPosterior
    refit: Refit
    bound: float  # on the log marginal likelihood
    objective: float  # the bound plus the log prior of the shared parameters

    @cached_property
    def regressors(self) -> list[Regressors]:
        """The moments of t for each marginal."""
        return self.marginals.regressors(self.latent)

    def posteriors(self) -> list[Posterior]:
        """Return the posteriors over the weights."""
        return self.marginals.posteriors(self.state.loadings, self.regressors)

    def given_effects(self) -> "EStep":
        """Return the E-step that would hold if any effects were known."""
        return replace(self, marginals=self.marginals.given_effects())

    @property
    def rounding(self) -> float:
        """How much of a change in the objective may be numerical error."""
        return 4e-15 * (self.evidence[0].magnitude + abs(self.objective)) + self.refit.resolution


@dataclass(frozen=True)
class FrozenProblem:
    """Finding tasks' posteriors while the shared parameters stay as they are, as in ``adapt``."""

    term: LikelihoodTerm
    prior: Prior
    tasks: Tasks
    varying: Array  # (D,) which weights differ between tasks
    between: Array | None = field(default=None, kw_only=True)  # (K, B) see _evidence/centring.py

    @cached_property
    def known(self) -> Array:
        """The observed part of t."""
        design = self.prior.mean_design(self.tasks)
        return design if self.between is None else np.hstack([design, self.between])

    @property
    def size(self) -> int:
        """The number of tasks and of any effects' levels, with which tolerances grow."""
        return len(self.tasks)

    def is_far_step(self, state: State, updated: State) -> bool:
        """Say whether a step is so long that earlier ones cannot help to extrapolate it."""
        return False

    def frozen(self, term: LikelihoodTerm) -> "FrozenProblem":
        """Return the problem of the same tasks under this term, with nothing shared to learn."""
        return FrozenProblem(term, self.prior, self.tasks, self.varying, between=self.between)

    def _infer(self, evidence: LatentEvidence, state: State) -> LatentPosterior:
        return self.prior.infer_frozen(evidence, state.prior, self.tasks)

    def _penalty(self, state: State) -> float:
        return 0.0

    def e_step(self, state: State) -> EStep:
        """Find the posteriors at this state, and evaluate the objective."""
        evidence = self.term.evidence(state.likelihood)
        marginals = BranchMarginals.of(evidence, state.roots, self.varying, self.known)
        latent = self._infer(marginals.latent_evidence(state.loadings), state)
        refit = self.term.refit(
            state.likelihood,
            evidence,
            lambda: marginals.posteriors(state.loadings, marginals.regressors(latent)),
        )
        bound = latent.bound + refit.correction
        return EStep(state, evidence, marginals, latent, refit, bound, bound - self._penalty(state))

    def m_step(self, last: EStep) -> State:
        """Update what belongs to single tasks."""
        likelihood = self.term.update(last.state.likelihood, last.refit, last.posteriors)
        return last.state._replace(likelihood=likelihood)


@dataclass(frozen=True)
class LearningProblem(FrozenProblem):
    """Finding the shared parameters too, as in ``fit``."""

    form: CovarianceForm
    loadings_prior: LoadingsPrior

    def _infer(self, evidence: LatentEvidence, state: State) -> LatentPosterior:
        return self.prior.infer(evidence, state.prior, self.tasks)

    def _penalty(self, state: State) -> float:
        return (
            self.loadings_prior.penalty(state.loadings, state.roots)
            + sum(self.form.penalty(root) for root in state.roots)
            + self.prior.penalty(state.prior, self.tasks)
            + self.term.penalty(state.likelihood)
        )

    def _refitted_marginals(self, last: EStep) -> BranchMarginals:
        if last.refit.evidence is last.evidence:
            return last.marginals
        return BranchMarginals.of(last.refit.evidence, last.state.roots, self.varying, self.known)

    def m_step(self, last: EStep) -> State:
        """Update the loadings, then the likelihood and Psi, then the prior."""
        state, marginals, regressors = last.state, self._refitted_marginals(last), last.regressors
        bound = marginals.loadings_bound(state.loadings, regressors)
        loadings = self.loadings_prior.updated(state.loadings, state.roots, bound)

        posteriors = marginals.posteriors(loadings, regressors)
        # Psi's pass over the tasks comes first, because it also finds the noise's squared errors.
        roots = self._updated_roots(state.roots, loadings, posteriors)
        likelihood = self.term.update(state.likelihood, last.refit, lambda: posteriors)

        transform = np.eye(loadings.shape[1] - self.known.shape[1])
        latent = marginals.with_effects(last.latent)
        expansion = transform.size and self.prior.expansion(latent, state.prior, self.tasks)
        if expansion:
            loadings, transform = self.loadings_prior.expanded(loadings, roots, expansion)
        prior = self.prior.update(latent, state.prior, self.tasks, transform)
        return state._replace(loadings=loadings, roots=roots, prior=prior, likelihood=likelihood)

    def _updated_roots(self, roots: Array, loadings: Array, posteriors: list[Posterior]) -> Array:
        """Update one Psi from all branches, or each branch's own."""
        conjugate_squares = self.loadings_prior.conjugate_squares(loadings, len(roots))
        groups = [posteriors] if len(roots) == 1 else [[own] for own in posteriors]
        result = []
        for root, group in zip(roots, groups, strict=True):
            statistics = reduce(add, (own.psi_statistics(self.form) for own in group))
            result.append(statistics.update(self.form, root, conjugate_squares))
        return np.array(result)
