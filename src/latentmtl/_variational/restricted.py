"""Restricted maximum likelihood: EM with the known loadings integrated out under a flat prior.

The E-step at given loadings is the usual one. Their error then adds a term to the bound, and a
covariance of low rank to every posterior, which the usual M-steps take in. For Gaussian data the
bound is minus half of the REML criterion.
"""

from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from latentmtl._evidence import covariance as forms
from latentmtl._evidence.interface import LoadingsBound
from latentmtl._evidence.latent import LatentEvidence, LatentPosterior, Regressors
from latentmtl._evidence.scaling import Scaling
from latentmtl._joint.layout import Pair
from latentmtl._joint.posterior import traces_by_task
from latentmtl._joint.system import JointSystem
from latentmtl._typing import Array
from latentmtl._variational.em import BranchMarginals, EStep, LearningProblem, State
from latentmtl._variational.joint_em import LearningJointProblem
from latentmtl._variational.known_loadings import LoadingsShifts, estimable_loadings


def _covariance(left: Array, right: Array) -> Array:
    return left @ right.swapaxes(1, 2)


def _curvature(evidence: Any) -> Array:
    return evidence.matrix[:, :-1, :-1] * np.reshape(evidence.scale, (-1, 1, 1))


@dataclass(frozen=True)
class RestrictedPosterior:
    """A posterior over the weights that includes the loadings' error."""

    at_loadings: Any  # the posterior if they were known
    shifts: LoadingsShifts
    evidence: Any  # that it comes from

    @property
    def regressors(self) -> Regressors:
        return self.at_loadings.regressors

    @property
    def mean(self) -> Array:
        return self.at_loadings.mean

    @cached_property
    def covariance(self) -> Array:
        return self.at_loadings.covariance + _covariance(self.shifts.weights, self.shifts.weights)

    def _added_squares(self, evidence: Any) -> Array:
        weights = self.shifts.weights
        return np.einsum("kdp,kdp->k", _curvature(evidence) @ weights, weights)

    def expected(self, evidence: Any = None) -> Array:
        """Average each task's evidence, by default the one that this posterior comes from."""
        return self.at_loadings.expected(evidence) - 0.5 * self._added_squares(
            evidence or self.evidence
        )

    def psi_statistics(self, form: forms.CovarianceForm) -> forms.ExpandedStatistics:
        """Return the statistics that update Psi, whose u comes before any s."""
        statistics = self.at_loadings.psi_statistics(form)
        own = self.shifts.own[:, : len(statistics.scatter)]
        spread, gradient = _covariance(own, own), _covariance(self.shifts.score, own).sum(0)
        ((matrix, second),) = statistics.terms
        return replace(
            statistics,
            gradient=statistics.gradient + gradient[form.varying],
            scatter=statistics.scatter + spread.sum(0),
            terms=((matrix, second + spread * np.reshape(self.evidence.scale, (-1, 1, 1))),),
        )


class RestrictedJointPosterior(RestrictedPosterior):
    """The same, over the effects' coefficients too. It stands in for a ``JointPosterior``."""

    @property
    def given(self) -> Any:
        return self.at_loadings.given

    @property
    def uncertainty(self) -> Any:
        return self.at_loadings.uncertainty

    @property
    def coefficients(self) -> list[Array]:
        return self.at_loadings.coefficients

    @cached_property
    def _added(self) -> dict[Pair, Array]:
        sides = [self.shifts.weights, *self.shifts.coefficients]
        return {
            (a, b): _covariance(sides[a][cells.first], sides[b][cells.second])
            for (a, b), cells in self.evidence.layout.cells.items()
        }

    @cached_property
    def cell_covariances(self) -> dict[Pair, Array]:
        """The covariance between each cell's two sides."""
        return {
            pair: own + self._added[pair] for pair, own in self.at_loadings.cell_covariances.items()
        }

    def _added_squares(self, evidence: Any) -> Array:
        of_cells = evidence.scale * traces_by_task(evidence, self._added)
        return super()._added_squares(evidence.tasks) + of_cells


@dataclass(frozen=True)
class RestrictedMarginals(BranchMarginals):
    """The marginals at given loadings, and what their error adds."""

    given: Any
    shifts: LoadingsShifts

    def latent_evidence(self, loadings: Array) -> LatentEvidence:
        return self.given.latent_evidence(loadings)

    def posteriors(self, loadings: Array, regressors: list[Regressors]) -> list[Any]:
        (posterior,) = self.given.posteriors(loadings, regressors)
        return [RestrictedPosterior(posterior, self.shifts, posterior.marginal.evidence)]

    def without_rows(self, roots: Array, varying: Array) -> BranchMarginals:
        return self.given.without_rows(roots, varying)

    def given_effects(self) -> BranchMarginals:
        """Take the loadings as known too, as a fitted model's tasks do."""
        return self.given.given_effects()

    @property
    def _of_latent(self) -> Array:
        marginal: Any = self.branches[0]
        return self.shifts.own[:, len(marginal.root) :]

    def loadings_bound(self, loadings: Array, regressors: list[Regressors]) -> LoadingsBound:
        bound = self.given.loadings_bound(loadings, regressors)
        gradient = bound.gradient.copy()
        gradient[:, self.known.shape[1] :] += _covariance(self.shifts.score, self._of_latent).sum(0)
        return replace(bound, gradient=gradient)

    def with_effects(self, latent: LatentPosterior) -> LatentPosterior:
        latent, added = self.given.with_effects(latent), _covariance(*[self._of_latent] * 2)
        return replace(latent, covariance=latent.covariance + added)


class RestrictedJointMarginals(RestrictedMarginals):
    """The same, for a model with effects."""

    @property
    def coefficients(self) -> list[Array]:
        return self.given.coefficients

    @cached_property
    def system(self) -> JointSystem:
        """The system, with the covariances that the M-step for the blocks' priors needs."""
        result, shifts = copy(self.given.system), self.shifts.coefficients
        found = result.covariances
        with_next = [
            own + (each[:-1, 0] * each[1:, 0]).sum(1)[: len(own)]
            for own, each in zip(found.with_next, shifts, strict=True)
        ]
        pairs = zip(found.levels, shifts, strict=True)
        levels = [own + _covariance(each, each) for own, each in pairs]
        result.covariances = replace(found, levels=levels, with_next=with_next)
        return result

    def posteriors(self, loadings: Array, regressors: list[Regressors]) -> list[Any]:
        (posterior,) = self.given.posteriors(loadings, regressors)
        evidence = self.given.system.branches[0].evidence
        return [RestrictedJointPosterior(posterior, self.shifts, evidence)]


@dataclass(frozen=True)
class RestrictedProblem(LearningProblem):
    """Finding the variances with the known loadings integrated out. Any s is standard normal."""

    scaling: Scaling = field(kw_only=True)

    def _first_curvature(self) -> Array:
        return _curvature(self.term.evidence(self.term.start())[0])

    @cached_property
    def _estimable(self) -> Array:
        free = self.loadings_prior.free((len(self.varying), self.known.shape[1]))
        return estimable_loadings(self._first_curvature(), self.known, free)

    @cached_property
    def _log_unit(self) -> float:
        """What makes the prior one on the user's weights, and not on the standardised ones."""
        units = np.r_[np.ones(int(self.scaling.intercept)), self.scaling.factor]
        return float(np.log(self.scaling.y_scale * units[np.nonzero(self._estimable)[0]]).sum())

    def _shifts(self, evidence: Any, state: State) -> LoadingsShifts:
        mixing = state.loadings[:, self.known.shape[1] :]
        factor = np.hstack([forms.factor(state.roots[0], self.varying), mixing])
        return LoadingsShifts.of_tasks(_curvature(evidence), factor, self.known, self._estimable)

    def log_volume(self, evidence: Any, state: State) -> float:
        """Return what the restriction adds to the log-likelihood of a model with no effects."""
        return self._shifts(evidence, state).log_volume + self._log_unit

    def _restricted(self, given: Any, state: State) -> RestrictedMarginals:
        shifts = self._shifts(given.branches[0].evidence, state)
        return RestrictedMarginals(given.branches, given.known, given, shifts)

    def e_step(self, state: State) -> EStep:
        """Take the usual E-step, and widen it."""
        given = super().e_step(state)
        state, refit = given.state, given.refit
        marginals = self._restricted(given.marginals, state)
        if self.term.has_task_state:  # Any approximation of the rows is made about the posterior.
            refit = self.term.refit(
                state.likelihood,
                self.term.evidence(state.likelihood),
                lambda: marginals.posteriors(state.loadings, given.regressors),
            )
        gain = marginals.shifts.log_volume + self._log_unit
        gain += refit.correction - given.refit.correction
        bound, objective = given.bound + gain, given.objective + gain
        return replace(given, marginals=marginals, refit=refit, bound=bound, objective=objective)

    def _refitted_marginals(self, last: EStep) -> BranchMarginals:
        found = super()._refitted_marginals(last)
        return found if found is last.marginals else self._restricted(found, last.state)


@dataclass(frozen=True)
class RestrictedJointProblem(RestrictedProblem, LearningJointProblem):
    """The same, for a model with effects."""

    def _first_curvature(self) -> Array:
        evidence: Any = self.term.evidence(self.term.start())[0]
        return _curvature(evidence.tasks)

    def _restricted(self, given: Any, state: State) -> RestrictedMarginals:
        shifts = LoadingsShifts.of_system(given.system, self.known, self._estimable)
        return RestrictedJointMarginals(given.branches, given.known, given, shifts)


def restricted(problem: LearningProblem, scaling: Scaling) -> RestrictedProblem:
    """Return the same problem with the known loadings integrated out."""
    kind = {LearningProblem: RestrictedProblem, LearningJointProblem: RestrictedJointProblem}
    return kind[type(problem)](**vars(problem), scaling=scaling)
