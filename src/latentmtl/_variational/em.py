"""One step of variational EM: rows, evidence, prior, update. It branches on no part's kind."""

from dataclasses import dataclass
from functools import cached_property, partial, reduce
from operator import add
from typing import NamedTuple

import numpy as np

from latentmtl._evidence.covariance import CovarianceForm
from latentmtl._evidence.interface import Evidence, LoadingsBound, Marginal, Posterior
from latentmtl._evidence.latent import LatentEvidence, LatentPosterior, Regressors, fix_known
from latentmtl._typing import Array
from latentmtl._variational.loadings import LoadingsPrior
from latentmtl.likelihoods._term import LikelihoodTerm
from latentmtl.priors._base import Prior, Tasks


class State(NamedTuple):
    """Everything that an iteration changes."""

    loadings: Array  # (D, T)
    roots: Array  # (n_covariances, ...) of Psi
    prior: Array
    likelihood: Array


@dataclass(frozen=True)
class BranchMarginals:
    """The marginal evidence of all branches at once, or of each branch that has its own."""

    marginals: list[Marginal]
    known: Array  # (K, P) the observed part of t

    @classmethod
    def of(
        cls, evidence: list[Evidence], roots: Array, varying: Array, known: Array
    ) -> "BranchMarginals":
        """Integrate out each task's own deviation."""
        count = max(len(evidence), len(roots))
        pairs = [(evidence[g % len(evidence)], roots[g % len(roots)]) for g in range(count)]
        return cls([sheet.integrate(root, varying) for sheet, root in pairs], known)

    def latent_evidence(self, loadings: Array) -> LatentEvidence:
        """Return what each task's rows say of its s."""
        parts = [fix_known(marginal.quadratic(loadings), self.known) for marginal in self.marginals]
        return LatentEvidence(*(np.array(part) for part in zip(*parts, strict=True)))

    def regressors(self, latent: LatentPosterior, by_branch: bool = False) -> list[Regressors]:
        """Return the moments of t for each sheet, or for each branch."""
        if len(self.marginals) == 1 and not by_branch:
            parts = [(np.ones(len(self.known)), *latent.moments)]
        else:
            parts = [(weight, *latent.branch(g)) for g, weight in enumerate(latent.weights)]
        return [
            Regressors(w, np.concatenate([self.known, mean], 1), spread)
            for w, mean, spread in parts
        ]

    def posteriors(self, loadings: Array, regressors: list[Regressors]) -> list[Posterior]:
        """Return the beliefs about the weights."""
        count = len(self.marginals)
        return [self.marginals[g % count].posterior(loadings, t) for g, t in enumerate(regressors)]

    def loadings_bound(self, loadings: Array, regressors: list[Regressors]) -> LoadingsBound:
        """Return the bound as a function of the loadings."""
        pairs = zip(self.marginals, regressors, strict=True)
        return reduce(add, (marginal.loadings_bound(loadings, t) for marginal, t in pairs))


@dataclass(frozen=True)
class EStep:
    """The result of an E-step."""

    state: State
    sheets: BranchMarginals
    latent: LatentPosterior
    evidence: list[Evidence]
    better_evidence: list[Evidence]
    bound: float
    objective: float

    @cached_property
    def regressors(self) -> list[Regressors]:
        """The moments of t for each sheet."""
        return self.sheets.regressors(self.latent)

    def posteriors(self) -> list[Posterior]:
        """Return the beliefs about the weights."""
        return self.sheets.posteriors(self.state.loadings, self.regressors)

    @property
    def rounding(self) -> float:
        """How much of a change in the objective may be rounding error."""
        return 4e-15 * (self.evidence[0].magnitude + abs(self.objective))


@dataclass(frozen=True)
class FrozenProblem:
    """Finding tasks' posteriors while the shared parameters stay frozen."""

    term: LikelihoodTerm
    prior: Prior
    tasks: Tasks
    varying: Array

    @cached_property
    def known(self) -> Array:
        """The observed part of t."""
        return self.prior.mean_design(self.tasks)

    def _infer(self, evidence: LatentEvidence, state: State) -> LatentPosterior:
        return self.prior.infer_frozen(evidence, state.prior, self.tasks)

    def _penalty(self, state: State) -> float:
        return 0.0

    def expect(self, state: State) -> EStep:
        """Take the E-step and evaluate the objective."""
        evidence = self.term.evidence(state.likelihood)
        sheets = BranchMarginals.of(evidence, state.roots, self.varying, self.known)
        latent = self._infer(sheets.latent_evidence(state.loadings), state)
        correction, better = self.term.review(
            evidence, lambda: sheets.posteriors(state.loadings, sheets.regressors(latent))
        )
        bound = latent.bound + correction
        objective = bound - self._penalty(state)
        return EStep(state, sheets, latent, evidence, better, bound, objective)

    def maximise(self, last: EStep) -> State:
        """Update what belongs to single tasks."""
        update = partial(self.term.update, last.state.likelihood, last.better_evidence)
        return last.state._replace(likelihood=update(last.posteriors))


@dataclass(frozen=True)
class LearningProblem(FrozenProblem):
    """Finding the shared parameters too."""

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

    def maximise(self, last: EStep) -> State:
        """Update the loadings with e integrated out, then Psi and the noise, then the prior."""
        state, sheets, regressors = last.state, last.sheets, last.regressors
        if last.better_evidence is not last.evidence:
            sheets = BranchMarginals.of(last.better_evidence, state.roots, self.varying, self.known)
        bound = sheets.loadings_bound(state.loadings, regressors)
        loadings = self.loadings_prior.updated(state.loadings, state.roots, bound)

        posteriors = sheets.posteriors(loadings, regressors)
        likelihood = self.term.update(state.likelihood, last.better_evidence, lambda: posteriors)
        conjugate_squares = self.loadings_prior.conjugate_squares(loadings, len(state.roots))
        sharing = [posteriors] if len(state.roots) == 1 else [[own] for own in posteriors]
        roots = np.array(
            [
                reduce(add, (own.psi_statistics(self.form) for own in group)).update(
                    self.form, root, conjugate_squares
                )
                for root, group in zip(state.roots, sharing, strict=True)
            ]
        )

        transform = np.eye(loadings.shape[1] - self.known.shape[1])
        if transform.size and (
            expansion := self.prior.expansion(last.latent, state.prior, self.tasks)
        ):
            loadings, transform = self.loadings_prior.rebased(loadings, roots, expansion)
        prior = self.prior.update(last.latent, state.prior, self.tasks, transform)
        return State(loadings, roots, prior, likelihood)
