"""What the data decide before the search for components, from rough fits that have none.

In order: the prior on the mean; whether tasks differ in scale; whether some columns are centred
within tasks; which slopes vary; and whether counts are overdispersed.

With ``regularization=0`` the model is the one that
was asked for, and these fits only find a good start and the dispersion.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from latentmtl._em.problem import EStep
from latentmtl._evidence import covariance as forms
from latentmtl._rows.profile import ColumnProfile, normalised
from latentmtl._rows.scaling import Scaling, reciprocal
from latentmtl._selection.cost import Plan
from latentmtl._selection.heavy_tails import tempered_if_it_pays
from latentmtl._selection.known_scales import with_known_scales_if_they_pay
from latentmtl._selection.lagged_targets import MOST_LEAK, leak_through_centres
from latentmtl._selection.mean_prior import learn_mean_precision
from latentmtl._selection.resuming import SharedParameters
from latentmtl._selection.scales import RoughFit, may_have_scales, with_scales_if_needed
from latentmtl._selection.search import Search, first_state, price, with_mean_only
from latentmtl._selection.setup import Setup
from latentmtl._selection.specification import Specification
from latentmtl._selection.trial_rows import TrialRows
from latentmtl._selection.trials import CLEAR_EXCESS, has_trials, with_correlated_trials
from latentmtl._selection.units import (
    allowing_for_tails,
    centre_within_tasks,
    columns_between_tasks,
    scaling_of,
)
from latentmtl._selection.varying import choose_varying, omitted_variances
from latentmtl._solvers.marginals import State
from latentmtl._tables.query import TaskSubset
from latentmtl._tables.source import Source
from latentmtl._tables.views import tempered
from latentmtl._typing import Array
from latentmtl.likelihoods._poisson import OVERDISPERSED

_FEWEST_TASKS = 3
"""With fewer tasks, the evidence cannot say what varies between them."""
_TASKS_FOR_TOLERANCE, _LOOSEST = 50, 100
"""The wider family only gives a dispersion and a start. So where its iterations are dear, its
tolerance is the model's times the number of tasks over the first, up to the second."""
_LEAST_GAIN = 0.05
"""The log-evidence that centring must gain in each task."""


@dataclass(frozen=True)
class ChosenStructure:
    """A set-up, and a state with no components from which to go on."""

    setup: Setup
    start: State | None
    trial: TrialRows  # which the set-up is for
    found_dispersion: float = 1.0  # whether or not the set-up allows for it

    def for_all(self, subset: TaskSubset) -> "ChosenStructure":
        """Return the same choices and start for all the rows, in place of the trial ones."""
        trial = self.trial
        if not trial.has_other_rows:
            return self
        setup = trial.for_all(self.setup, subset)
        start = self.start and trial.shared(self.setup, self.start).start(setup)
        whole = TrialRows(trial.whole, trial.whole, subset, None)
        return replace(self, setup=setup, start=start, trial=whole)


@dataclass(frozen=True)
class StructureSearch:
    """Makes those decisions."""

    source: Source
    specification: Specification
    plan: Plan
    subset: TaskSubset
    rng: np.random.Generator
    report: Callable[[float], None]
    trial_may_differ: bool = True  # as in ``TrialRows.of``

    def choose(self) -> ChosenStructure:
        """Return the set-up that the data support."""
        specification, plan = self.specification, self.plan
        scaling, spread, profile = self._units

        # Slopes would soak up overdispersion, so a likelihood with a dispersion decides first.
        wider = None if self._has_row_effect else specification.likelihood._wider_family()
        with_dispersion = replace(self._on_trial, likelihood=wider or specification.likelihood)
        table = plan.table(self._trial.part, scaling)
        setup = replace(
            Setup.of(table, with_dispersion, plan, self._trial.subset), feature_spread=spread
        )
        if may_have_scales(setup):
            setup = replace(setup, targets=self.source.targets)
        fit = None
        if profile is not None:
            decide = (
                self._learn_priors if specification.regularization else self._best_of_two_starts
            )
            fit = decide(setup, profile)
        if wider is not None:
            return self._under_own_likelihood(fit or self._fit(setup))
        if fit is None and has_trials(setup):
            fit = self._with_correlated_trials(self._fit(setup))
        if may_have_scales(setup) and (fit is None or not specification.regularization):
            fit = with_scales_if_needed(fit or self._fit(setup), self._fit)
        if fit is None:
            return ChosenStructure(setup, None, self._trial)
        if (scales := fit.setup.scales) is not None and self._trial.held and scales.prior.law.power:
            # Own units may scale the effects.
            return replace(self, trial_may_differ=False).choose()
        return ChosenStructure(fit.setup, fit.run.state, self._trial)

    @cached_property
    def _trial(self) -> TrialRows:
        given = self.source, self.specification, self.plan, self.subset
        return TrialRows.of(*given, self._units[0], self.trial_may_differ)

    @cached_property
    def _units(self) -> tuple[Scaling, Array, ColumnProfile | None]:
        """The scaling, the columns' plain spreads, and their profile unless they are many."""
        specification, plan = self.specification, self.plan
        keeps_scale = plan.covariance_type == "spherical"
        features, response = self.source.moments(specification.likelihood)
        copies, profile = specification.n_predictors, None
        scaling = scaling_of(features.repeated(copies), response, specification, keeps_scale)
        if not (plan.is_wide or plan.in_row_space):
            profile = self.source.profile_columns(features).repeated(copies)
        spread = reciprocal(scaling.factor)
        if profile is not None and specification.regularization and not keeps_scale:
            scaling = allowing_for_tails(scaling, self.source, profile, specification)
        return scaling, spread, profile

    @property
    def _has_row_effect(self) -> bool:
        """Whether each row is a task or a level of its own, which models any overdispersion."""
        counts, levels = self.source.counts, self.source.layout.levels
        if counts.max() <= 1 and not self.specification.prior.ordered:
            return True
        return any(each.time is None and len(each) >= counts.sum() for each in levels)

    @property
    def _on_trial(self) -> Specification:
        return replace(self.specification, layout=self._trial.part.layout)

    def _between_tasks(self, profile: ColumnProfile) -> Array:
        return columns_between_tasks(profile, self.source.counts, self.specification.features)

    def _search(self, setup: Setup, start: State | EStep | None = None) -> Search:
        count = float(setup.table.counts.sum())
        return Search(setup.problem, setup.specification, count, self.rng, self.report, start)

    def _fit(self, setup: Setup, start: State | EStep | None = None) -> RoughFit:
        return RoughFit(setup, self._search(setup, start).without_components)

    def _with_correlated_trials(self, fit: RoughFit) -> RoughFit:
        return fit if self._has_row_effect else with_correlated_trials(fit, self._fit)

    def _best_of_two_starts(self, setup: Setup, profile: ColumnProfile) -> RoughFit | None:
        """Where slopes within and between tasks can disagree, each may be a local optimum."""
        features = self._between_tasks(profile)
        if not len(features):
            return None
        # So wide a prior leaves each task its own level, and the slopes to the rows within tasks.
        reach = np.ones(len(setup.varying))
        reach[setup.first_slope + features] = profile.within_share[features] ** -0.5
        reach[: setup.first_slope] = 3 * reach.max()
        root = setup.problem.form.root(reach[setup.varying])
        usual = self._fit(setup)
        try:
            within = self._fit(setup, first_state(setup.problem)._replace(roots=root[None]))
        except FloatingPointError:  # Rates overflow at so wide a start.
            return usual
        return within if within.run.objective > usual.run.objective + 0.1 else usual

    def _learn_priors(self, setup: Setup, profile: ColumnProfile) -> RoughFit | None:
        specification, form = setup.specification, self.plan.covariance_type
        if form == "spherical" or not specification.fit_mean or specification.constraints:
            return None
        has_tasks = len(self.source.counts) >= _FEWEST_TASKS
        setup = setup.with_form("diag")
        if has_tasks and specification.fit_intercept and self.source.counts.max() > 1:
            # A slope on a column that is constant within each task could only mimic the intercept.
            moves = np.r_[np.ones(setup.first_slope, bool), profile.moves_within_tasks]
            moves = np.bincount(setup.ties, moves)[setup.ties] > 0
            setup = replace(setup, varying=setup.varying & moves)
        if has_tasks and specification.fit_intercept and specification.likelihood.log_link:
            is_safe = ~_reaches_beyond_tasks(profile, self.source.counts)
            setup = replace(setup, varying=setup.varying & np.r_[True, is_safe])
        correlation = profile.correlation_about(specification.fit_intercept)
        fit = self._with_mean_prior(setup, correlation)
        if may_have_scales(setup):
            fit = with_scales_if_needed(fit, self._fit)
        elif has_tasks:
            fit = with_known_scales_if_they_pay(fit, self._fit)
        if fit.setup.scales is not None:
            fit = self._with_mean_prior(fit.setup, correlation, fit.run.state)
        if (found := self._with_correlated_trials(fit)) is not fit:
            fit = self._with_mean_prior(found.setup, correlation, found.run.state)
        judged = fit
        if has_tasks and specification.n_intercepts == 1:
            fit = self._centred_if_it_pays(fit, profile)
        if has_tasks:
            fit = self._with_chosen_slopes(fit, profile)
            if (found := tempered_if_it_pays(fit, self._trial.part, self._fit)) is not fit:
                fit = self._with_chosen_slopes(found, profile)
        # Fewer weights leave more residuals.
        if may_have_scales(setup) and fit.run is not judged.run:
            fit = with_scales_if_needed(fit, self._fit)
        return fit if fit is judged else self._with_correlated_trials(fit)

    def _with_mean_prior(
        self, setup: Setup, correlation: Array, start: State | None = None
    ) -> RoughFit:
        """Fit, learn the prior on the mean, and go round again while that moves the fit."""
        fit = self._fit(setup, start)
        for _ in range(3):
            precision = learn_mean_precision(fit.setup, fit.run.best, correlation)
            before, variances = (
                fit.run.bound,
                forms.variances(fit.run.state.roots[0], setup.varying),
            )
            setup = replace(fit.setup, mean_precision=precision, rough_variances=variances)
            fit = self._fit(setup, with_mean_only(setup.problem).revalued(fit.run.best))
            if abs(fit.run.bound - before) < 1:
                break
        return fit

    def _centred_if_it_pays(self, plain: RoughFit, profile: ColumnProfile) -> RoughFit:
        counts = self.source.counts
        features = self._between_tasks(profile)
        if not 0 < len(features) <= (len(counts) - 2) / 2:
            return plain
        plain.run.release()
        scaling, centring, centres = centre_within_tasks(
            self.source, plain.setup.table.scaling, profile, features, self.subset.task_features
        )
        centres = centres if self._trial.sample is None else centres[self._trial.sample]
        table = self.plan.table(self._trial.part, scaling, centring, centres)
        setup = plain.setup.with_table(table, plain.setup.specification)
        setup = replace(setup, centring=centring, centres=centres, mean_precision=None)
        start = None
        if setup.specification.layout.has_effects:  # Their variances take long to find again.
            start = SharedParameters.of_run(plain.setup, plain.run.state).start(setup)
        centred = self._with_mean_prior(setup, _centred_correlation(profile, features), start)

        cost = price(len(centres)) * (1 + len(features))
        leak = 0.0
        if 0 < centred.run.bound - plain.run.bound <= cost + len(centres) * MOST_LEAK:
            moments = self._trial.part.task_moments(self.specification.likelihood, features)
            leak = leak_through_centres(moments)
        needed = cost + len(centres) * max(leak, _LEAST_GAIN)
        is_open = 0 < centred.run.bound - plain.run.bound <= needed
        if is_open and may_have_scales(setup) and setup.scales is not None:
            # The scales were learned without centring, and have taken over part of its work.
            centred = with_scales_if_needed(centred, self._fit)
        return centred if centred.run.bound - plain.run.bound > needed else plain

    def _with_chosen_slopes(self, fit: RoughFit, profile: ColumnProfile) -> RoughFit:
        """Switch off the variances that the evidence does not support, until none is left."""
        # Probabilities level off of themselves.
        may_level_off = profile.has_long_tail & (not self.specification.likelihood.is_classifier)
        may_level_off[self._between_tasks(profile)] = False
        at_first = fit.setup.varying
        while True:
            setup, state = fit.setup, fit.run.state
            varying = choose_varying(setup, fit.run.best, may_level_off, profile.correlation)
            if (varying == setup.varying).all():
                omitted = omitted_variances(setup, fit.run.best, at_first & ~varying, may_level_off)
                return replace(fit, setup=replace(setup, omitted_variances=omitted))
            start = state._replace(roots=state.roots[:, varying[setup.varying]])
            fit = self._fit(replace(setup, varying=varying), start)

    def _under_own_likelihood(self, fit: RoughFit) -> ChosenStructure:
        """Go back from the wider family, and allow for the dispersion that it has found."""
        setup, specification = fit.setup, self._on_trial
        search = self._search(setup)
        if not specification.layout.has_effects:  # Else the tolerance is as loose already.
            looser = np.clip(len(setup.table.counts) / _TASKS_FOR_TOLERANCE, 1, _LOOSEST)
            tol = float(looser * specification.tol)
            search = replace(search, specification=replace(search.specification, tol=tol))
        run = search.finish(fit.run)
        state, wider = run.state, setup.term.likelihood_at(run.state.likelihood)
        mean = self.source.targets.total / self.source.counts.sum()
        found = specification.likelihood._dispersion_under(wider, mean)
        # The curvature in the logarithm of the shape is the squared z score of its reciprocal.
        # The slope, which only the shape's prior leaves, takes that back to the likelihood's peak.
        slope, curvature = run.best.refit.parameter_sums[:2].sum(1)
        is_clear = curvature - 2 * slope > CLEAR_EXCESS * np.sqrt(abs(curvature - slope))
        # A few rows may leave even a large excess in doubt, and slopes would then soak it up.
        is_tempered = specification.regularization and (is_clear or found > OVERDISPERSED)
        if is_tempered:
            specification = replace(
                specification, likelihood=specification.likelihood._predicting_as(wider)
            )
        table = tempered(setup.table, found if is_tempered else 1.0)
        setup = replace(
            setup.with_table(table, specification), dispersion=found if is_tempered else 1.0
        )
        start = state._replace(likelihood=setup.term.start())
        return ChosenStructure(setup, start, self._trial, found)


def _reaches_beyond_tasks(profile: ColumnProfile, counts: Array) -> Array:
    """Find the amounts whose large values are so rare that a typical task has met none.

    A task's own slope on one is learned from small values, and a log link would exponentiate its
    error at a large one.
    """
    return profile.has_long_tail & (2 * profile.kurtosis > np.median(counts))


def _centred_correlation(profile: ColumnProfile, features: Array) -> Array:
    """Return the correlations of the columns once these features are centred within tasks."""
    is_centred = np.isin(np.arange(len(profile.mean)), features)
    return normalised(profile.correlation - profile.between * (is_centred | is_centred[:, None]))
