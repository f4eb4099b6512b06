"""One iteration of variational EM: rows, evidence, prior, update. It asks no part what it is.

Task k has the weights ``theta = W t + e``. The *loadings* W are shared. The *regressors*
``t = [1, z, s]`` hold a *known* part, which is a one and the task's features and centres z, and the
latent variable s. The task's own deviation e has the covariance Psi. Effects add ``Z b`` to the
linear predictor. A *branch* is one normal in a mixture posterior over s, such as a cluster.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from operator import add
from typing import Any, Self, cast

import numpy as np

from latentmtl._em.effect_variances import NoiseTerms, newton_step
from latentmtl._em.loadings import LoadingsPrior
from latentmtl._evidence.covariance import CovarianceForm
from latentmtl._evidence.interface import Evidence, Posterior
from latentmtl._evidence.latent import LatentEvidence, LatentPosterior, Regressors
from latentmtl._evidence.layout import NO_EFFECTS, Layout
from latentmtl._rows.scaling import Scaling
from latentmtl._solvers.loadings_error import estimable_loadings
from latentmtl._solvers.marginals import Marginals, Solver, State
from latentmtl._solvers.sparse.means import Border
from latentmtl._typing import Array
from latentmtl.likelihoods._term import LikelihoodTerm, Refit
from latentmtl.priors._base import Prior, Tasks

_FAR_STEP = 0.15


@dataclass(frozen=True)
class EStep:
    """The result of an E-step."""

    state: State
    evidence: list[Evidence]
    marginals: Marginals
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

    def given_shared(self) -> "EStep":
        """Return the E-step that would hold if the effects and the loadings were known."""
        return replace(self, marginals=self.marginals.given_shared())

    @property
    def evidence_given_effects(self) -> list[Any]:
        """Each marginal's evidence about the weights, at the mean of any coefficients."""
        return [cast(Any, each).evidence for each in self.marginals.branches]

    @property
    def rounding(self) -> float:
        """How much of a change in the objective may be numerical error."""
        magnitude = self.evidence_given_effects[0].magnitude
        return 4e-15 * (magnitude + abs(self.objective)) + self.refit.resolution


@dataclass(frozen=True)
class Restriction:
    """The known loadings that REML integrates out under a flat prior."""

    free: Array  # (D, T) those that are estimable
    log_unit: float  # makes that prior one on the user's weights, and not on the standardised ones

    @classmethod
    def of(cls, term: LikelihoodTerm, known: Array, free: Array, scaling: Scaling) -> Self:
        """Leave out of the free loadings those that the rows cannot tell."""
        evidence: Any = term.evidence(term.start())[0]
        free = estimable_loadings(evidence.curvature, known, free)
        units = np.r_[np.ones(len(free) - len(scaling.factor)), scaling.factor]
        return cls(free, float(np.log(scaling.y_scale * units[np.nonzero(free)[0]]).sum()))


@dataclass(frozen=True)
class Learning:
    """How a fit learns the shared parameters: the form of Psi, and the priors on them all."""

    form: CovarianceForm
    loadings_prior: LoadingsPrior
    restriction: Restriction | None = None


@dataclass(frozen=True)
class Problem:
    """What EM solves. Without ``learning`` the shared parameters stay as they are, as in adapt."""

    term: LikelihoodTerm
    prior: Prior
    tasks: Tasks
    varying: Array  # (D,) which weights differ between tasks
    between: Array | None = None  # (K, B) see _evidence/centring.py
    layout: Layout = NO_EFFECTS
    learning: Learning | None = None
    budget: float = 0.0  # with the next, as in ``Solver``
    tolerance: float = 1e-8
    holds_loadings: bool = False  # which an E-step with effects otherwise moves to their best

    @cached_property
    def known(self) -> Array:
        """The observed part of t."""
        design = self.prior.mean_design(self.tasks)
        return design if self.between is None else np.hstack([design, self.between])

    @property
    def form(self) -> CovarianceForm:
        """The form of Psi in a fit."""
        return cast(Learning, self.learning).form

    @property
    def loadings_prior(self) -> LoadingsPrior:
        """The prior on the loadings in a fit."""
        return cast(Learning, self.learning).loadings_prior

    @property
    def restriction(self) -> Restriction | None:
        """What REML integrates out, if this is such a fit."""
        return None if self.learning is None else self.learning.restriction

    @property
    def size(self) -> int:
        """The number of tasks and of any effects' levels, with which tolerances grow."""
        return len(self.tasks) + sum(map(len, self.layout.levels))

    def is_far_step(self, state: State, updated: State) -> bool:
        """Say whether a step is so long that earlier ones cannot help to extrapolate it."""
        return self.layout.has_effects and np.abs(updated.effects - state.effects).max() > _FAR_STEP

    def is_normal(self, state: State) -> bool:
        """Say whether s is absent or standard normal."""
        return state.loadings.shape[1] == self.known.shape[1] or self.prior.rotation_invariant

    def frozen(self, term: LikelihoodTerm) -> "Problem":
        """Return the problem of the same tasks under this term, with nothing shared to learn."""
        return replace(self, term=term, learning=None, tolerance=1e-8)

    def infer(self, evidence: LatentEvidence, state: State) -> LatentPosterior:
        """Take the prior's E-step."""
        infer = self.prior.infer_frozen if self.learning is None else self.prior.infer
        return infer(evidence, state.prior, self.tasks)

    def border(self, state: State) -> Border:
        """Return the known loadings that are learned, with their prior."""
        if self.learning is None or self.holds_loadings:
            return Border.flat(np.zeros((len(self.varying), self.known.shape[1]), bool))
        return self.loadings_prior.on_known(state.loadings, state.roots)

    def penalty(self, state: State) -> float:
        """Return minus the log prior of the parameters that are learned."""
        if self.learning is None:
            return 0.0
        return (
            self.loadings_prior.penalty(state.loadings, state.roots)
            + sum(self.form.penalty(root) for root in state.roots)
            + self.prior.penalty(state.prior, self.tasks)
            + self.term.penalty(state.likelihood)
            + self.form.strength * self.layout.penalty(state.effects)
        )

    def _marginals(self, evidence: list[Evidence], state: State) -> tuple[State, Marginals]:
        solver = Solver(self.varying, self.known, self.budget, self.tolerance)
        infer = None if self.is_normal(state) else partial(self.infer, state=state)
        state, marginals = solver.marginals(evidence, state, partial(self.border, state), infer)
        if self.restriction is not None:
            marginals = marginals.restricted(state, self.varying, self.restriction.free)
        return state, marginals

    def e_step(self, state: State) -> EStep:
        """Find the posteriors at this state, and evaluate the objective."""
        # The rows as a quadratic in each task's weights and in the coefficients b.
        evidence = self.term.evidence(state.likelihood)
        # With e and b integrated out it is a quadratic in s, which the prior takes to q(s).
        state, marginals = self._marginals(evidence, state)
        latent = self.infer(marginals.latent_evidence(state.loadings), state)
        # Where the quadratic only stands in for the rows, it is made again about the posterior.
        refit = self.term.refit(
            state.likelihood,
            evidence,
            lambda: marginals.posteriors(state.loadings, marginals.regressors(latent)),
        )
        # bound = E[log p(y | theta, b)] - KL(q(s, e) || p) - KL(q(b) || p), and REML adds
        # log |2 pi C| / 2 for the covariance C of the known loadings.
        bound = latent.bound + refit.correction
        if marginals.effects is not None:
            bound -= marginals.effects.system.divergence(marginals.effects.coefficients)
        if marginals.loadings_error is not None and self.restriction is not None:
            bound += marginals.loadings_error.log_volume + self.restriction.log_unit
        return EStep(state, evidence, marginals, latent, refit, bound, bound - self.penalty(state))

    def revalued(self, last: EStep) -> EStep | State:
        """Return a start from the E-step of a problem that differed only in its penalties.

        Those are no part of an E-step, unless effects make it move the loadings.
        """
        if self.layout.has_effects:
            return last.state
        return replace(last, objective=last.bound - self.penalty(last.state))

    def m_step(self, last: EStep) -> State:
        """Update the loadings, then Psi and the likelihood, then the prior and the effects."""
        state, marginals, regressors = last.state, last.marginals, last.regressors
        if self.learning is None:  # Only what belongs to single tasks is left to update.
            likelihood = self.term.update(state.likelihood, last.refit, last.posteriors)
            return state._replace(likelihood=likelihood)
        # Newer evidence gives a better step, but with effects it would cost a factorisation.
        if last.refit.evidence is not last.evidence and not self.layout.has_effects:
            marginals = self._marginals(last.refit.evidence, state)[1]

        # W by generalised least squares, with e integrated out.
        bound = marginals.loadings_bound(state.loadings, regressors)
        loadings = self.loadings_prior.updated(state.loadings, state.roots, bound)
        posteriors = marginals.posteriors(loadings, regressors)

        # Psi's pass over the tasks comes first, because it also finds the noise's squared errors.
        roots = self._updated_roots(state.roots, loadings, posteriors)
        likelihood = self.term.update(state.likelihood, last.refit, lambda: posteriors)

        # Parameter expansion: old s = transform @ new s + a shift, which W then takes over.
        transform = np.eye(loadings.shape[1] - self.known.shape[1])
        latent = marginals.widened(last.latent)
        expansion = transform.size and self.prior.expansion(latent, state.prior, self.tasks)
        if expansion:
            loadings, transform = self.loadings_prior.expanded(loadings, roots, expansion)
        prior = self.prior.update(latent, state.prior, self.tasks, transform)

        # The blocks' variances take a Newton step, together with any Gaussian noise.
        effects = state.effects
        if self.layout.has_effects:
            slope = self.term.log_noise_slope(state.likelihood, likelihood)
            noise = None if slope is None else NoiseTerms.of(last.posteriors(), slope)
            effects, change = newton_step(marginals, effects, self.form.strength, noise)
            likelihood = likelihood if slope is None else state.likelihood + change
        return State(loadings, roots, prior, likelihood, effects, state.effect_means)

    def _updated_roots(self, roots: Array, loadings: Array, posteriors: list[Posterior]) -> Array:
        """Update one Psi from all branches, or each branch's own."""
        if not roots.size:  # No weight varies, as in a plain regression.
            return roots
        conjugate_squares = self.loadings_prior.conjugate_squares(loadings, len(roots))
        groups = [posteriors] if len(roots) == 1 else [[own] for own in posteriors]
        result = []
        for root, group in zip(roots, groups, strict=True):
            statistics = reduce(add, (own.psi_statistics(self.form) for own in group))
            result.append(statistics.update(self.form, root, conjugate_squares))
        return np.array(result)
