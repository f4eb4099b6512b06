"""Everything that is settled before a run of EM, and the problem that follows from it."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self, cast

import numpy as np

from latentmtl._em.loadings import LoadingsPrior
from latentmtl._em.problem import Learning, Problem, Restriction
from latentmtl._evidence.centring import Centring
from latentmtl._evidence.covariance import FORMS
from latentmtl._evidence.interface import Table
from latentmtl._evidence.scale_law import with_best_law
from latentmtl._evidence.task_scales import TaskScales
from latentmtl._rows.target_range import TargetRange
from latentmtl._selection.cost import Plan
from latentmtl._selection.specification import ROUGH_BUDGET, Specification
from latentmtl._tables.query import TaskSubset
from latentmtl._tables.source import Source
from latentmtl._tables.views import tempered
from latentmtl._typing import Array
from latentmtl.likelihoods._evidence_rule import evidence_rule
from latentmtl.likelihoods._gaussian_noise import NoiseTerm
from latentmtl.likelihoods._term import LikelihoodTerm
from latentmtl.priors._base import Tasks

_WEIGHT_VARIANCE = 2.5**2
"""Prior variance of a standardised weight, unless y is standardised too, when it is one."""
_SHARING_FEATURES = 5
"""More features than this share the prior variance of this many."""
_INTERCEPT_VARIANCE = 10.0**2


@dataclass(frozen=True)
class Setup:
    """The rows, the settings, and the choices that the data have made so far."""

    specification: Specification
    plan: Plan
    subset: TaskSubset
    table: Table  # centred and tempered, if the last fields say so
    term: LikelihoodTerm
    varying: Array  # (D,) which weights have a variance
    centres: Array  # (K, C)
    centring: Centring | None = None
    mean_precision: Array | None = None  # (D, D)
    rough_variances: Array | None = None  # (D,) Psi's diagonal in the fit that gave that precision
    omitted_variances: Array | None = None  # (D,) as in ``Population``
    dispersion: float = 1.0
    feature_spread: Array | None = None  # (F,) where the table is not scaled by that
    targets: TargetRange = field(default_factory=TargetRange)  # if the tasks may have scales

    @classmethod
    def of(cls, table: Table, specification: Specification, plan: Plan, subset: TaskSubset) -> Self:
        """Take the settings as they are given."""
        term = evidence_rule(specification.likelihood)._term(table, specification.regularization)
        centres = np.zeros((len(table.counts), 0))
        varying = _may_vary(specification)
        if plan.covariance_type == "full":  # It is the same model with a reference that is fixed.
            varying[_references(specification)[0]] = False
        return cls(specification, plan, subset, table, term, varying, centres)

    @property
    def first_slope(self) -> int:
        """The place of the first weight after the intercept."""
        return self.specification.n_intercepts

    @property
    def ties(self) -> Array:
        """A label for each weight, which the levels of a column share."""
        return self.specification.features.ties(len(self.specification.may_vary), self.first_slope)

    def with_form(self, covariance_type: str) -> Self:
        """Return the same set-up with another form of Psi."""
        return replace(self, plan=replace(self.plan, covariance_type=covariance_type))

    def with_table(self, table: Table, specification: Specification) -> Self:
        """Return the same choices for other rows, or for another likelihood."""
        term: Any = evidence_rule(specification.likelihood)._term(
            table, specification.regularization
        )
        result = replace(self, table=table, specification=specification, term=term)
        scales = self.scales
        if scales is None:
            return result
        if len(table.counts) != len(scales.relative):  # They were those of a sample of the tasks.
            curves = scales.prior.curves(term.sums.evidence[0], table.counts)
            scales = (
                with_best_law(scales.prior, curves)[0].scales(curves).normalised(table.counts > 0)
            )
        centre, extra = np.split(scales.prior.centre, [len(self.varying)])
        points = np.array([centre, scales.prior.pivot])
        centre, pivot = self.table.scaling.converted(points, table.scaling)
        prior = replace(scales.prior, centre=np.r_[centre, extra], pivot=pivot)
        return result.with_scales(replace(scales, prior=prior))

    @property
    def scales(self) -> TaskScales | None:
        """The tasks' scales, if they have any."""
        return getattr(self.term, "scales", None)

    def with_scales(self, scales: TaskScales) -> Self:
        """Return the same set-up with these scales for the tasks' Gaussian noise."""
        return replace(self, term=replace(cast(NoiseTerm, self.term), scales=scales))

    def with_rows(self, source: Source) -> Self:
        """Return the same choices for other rows of these tasks, in the space of the plan."""
        table = self.plan.table(source, self.table.scaling, self.centring, self.centres)
        specification = replace(self.specification, layout=source.layout)
        return self.with_table(tempered(table, self.dispersion), specification)

    @cached_property
    def problem(self) -> Problem:
        """The parts of the model, put together."""
        specification, first = self.specification, self.first_slope
        strength, varying = specification.regularization, self.varying
        variance = 1.0 if specification.likelihood.identity_link else _WEIGHT_VARIANCE
        sharing = max(1.0, len(np.unique(self.ties)) / _SHARING_FEATURES)
        ridge = np.full(len(varying), strength * sharing / variance)
        ridge[:first] = strength / _WEIGHT_VARIANCE
        # Over thousands of variances that move as one, the sharing would add up and crush Psi.
        on_psi = np.minimum(ridge, strength / variance) if self.plan.is_wide else ridge
        if specification.likelihood.log_link and self.rough_variances is not None:
            # Log rates seldom spread by more than one. The prior is as wide as a spread that does.
            on_psi = on_psi * _WEIGHT_VARIANCE / np.clip(self.rough_variances, 1, _WEIGHT_VARIANCE)
        form = FORMS[self.plan.covariance_type](
            varying, first * bool(varying[0]), strength, on_psi[varying], self.ties[varying]
        )

        ridge[:first] = strength / _INTERCEPT_VARIANCE
        tasks = Tasks.of(self.subset.task_features, self.subset.position, strength)
        between = None if self.centring is None else self.centres @ self.centring.whitening
        loadings_prior = self._loadings_prior(
            ridge, tasks, 0 if between is None else between.shape[1]
        )
        parts = (self.term, specification.prior, tasks, varying, between, specification.layout)
        problem = Problem(*parts, Learning(form, loadings_prior), ROUGH_BUDGET, 1e-3)
        if not specification.is_restricted:
            return problem
        free = loadings_prior.free((len(varying), problem.known.shape[1]))
        restriction = Restriction.of(self.term, problem.known, free, self.table.scaling)
        return replace(problem, learning=Learning(form, loadings_prior, restriction))

    def _loadings_prior(self, ridge: Array, tasks: Tasks, n_between: int) -> LoadingsPrior:
        specification, first, counts = self.specification, self.first_slope, self.table.counts
        strength = specification.regularization
        conjugate = self.varying & bool(strength and self.plan.covariance_type != "full")
        conjugate[:first] = False
        # Constant features need no data to fit them.
        n_slopes = (conjugate[first:] & (self.table.scaling.factor != 0)).sum()
        scarcity = 3 * n_slopes / np.array([counts.sum(), len(counts)])
        by_rows, by_tasks = strength * np.minimum(scarcity, 1.0) ** 2
        # A chain can explain nearly all that a few tasks do. This prior then keeps Psi off zero.
        if self.mean_precision is not None and not specification.prior.ordered:
            by_rows = 0.0
        return LoadingsPrior(
            may_vary=_may_vary(specification),
            varying=self.varying,
            fit_mean=specification.fit_mean,
            n_known=specification.prior.mean_design(tasks).shape[1] + n_between,
            n_between=n_between,
            ridge=ridge,
            conjugate=conjugate,
            conjugate_strengths=(by_rows, by_tasks),
            l1=specification.components_l1,
            mean_precision=self.mean_precision,
            references=_references(specification),
            has_mean=specification.has_mean,
        )


def _references(specification: Specification) -> tuple[list[int], list[int]]:
    """Return the weights and the regressors of the levels that are held at zero, as in lme4.

    Only plain maximum likelihood needs them: a prior makes a column's levels sum to zero.
    """
    if specification.regularization:
        return [], []
    of_tasks = [] if specification.prior.gates else specification.task_features.references
    first = specification.n_intercepts
    return [first + j for j in specification.features.references], [1 + j for j in of_tasks]


def _may_vary(specification: Specification) -> Array:
    varies = specification.constraints is None or specification.constraints.intercept_varies
    return np.concatenate([np.full(specification.n_intercepts, varies), specification.may_vary])
