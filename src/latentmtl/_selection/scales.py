"""Whether tasks differ in scale, and the law of their scales if they do.

The law is learned with the scales integrated out, in turn with rough fits that have no components.
Those give the shape of the covariance of the weights, and take out any effects.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
from scipy.special import chdtrc, digamma, polygamma

from latentmtl._em.ascent import Ascent
from latentmtl._em.scales import beside_effects
from latentmtl._evidence import covariance as forms
from latentmtl._evidence.free_weights import residual_squares
from latentmtl._evidence.row_space import RowEvidence
from latentmtl._evidence.scale_curves import ScaleCurves, ScaleLaw
from latentmtl._evidence.scale_law import with_best_law
from latentmtl._evidence.short_tasks import ShortEvidence
from latentmtl._evidence.task_scales import ScalePrior, TaskScales
from latentmtl._numerics.linalg import dot, solve
from latentmtl._selection.setup import Setup
from latentmtl._selection.totals import TOLERANCE, missed_share
from latentmtl._solvers.dense import WeightMarginal
from latentmtl._solvers.marginals import State
from latentmtl._typing import Array
from latentmtl.likelihoods._gaussian import GaussianLikelihood
from latentmtl.likelihoods._gaussian_noise import NoiseTerm

_SIGNIFICANCE = 1e-3
"""Of the test for unequal noise. What it misses is too slight to change a prediction."""
_SLIGHT = 0.1
"""With a smaller deviation of ``log s^2``, the tasks' intervals would differ by under 5%."""
CLEAR_GAIN = 2.0
"""The log-evidence that the power must earn."""
_CLEAR_TREND = 2.5
"""In standard errors."""
_RELIABLE = 0.8
"""The share of the variance among the tasks' means from which pooling them gains little."""
_EXACT_SHARE = 0.01
"""A task with no residuals gets this share of the noise variance of the quietest tenth."""
_AMPLITUDE_VARIANCE = 0.1
"""How far, for its size, a task is allowed to depart from the usual amplitude of the effects."""
_MOST_ROUNDS = 5


@dataclass(frozen=True)
class RoughFit:
    """A run with no components."""

    setup: Setup
    run: Ascent


Refit = Callable[[Setup, State | None], RoughFit]


def may_have_scales(setup: Setup) -> bool:
    """Say whether the settings and the shape of the data allow them."""
    specification = setup.specification
    if not isinstance(likelihood := specification.likelihood, GaussianLikelihood):
        return False
    if not likelihood._learns_noise:
        return False
    if likelihood.noise != "auto":
        return likelihood.noise == "task"
    has_tasks = np.count_nonzero(setup.table.counts) > 1
    return bool(specification.regularization and has_tasks and not _is_wide(setup))


def _is_wide(setup: Setup) -> bool:
    """Say whether tasks have too few rows for their residuals to show anything."""
    return setup.plan.is_wide or setup.plan.in_row_space


def with_scales_if_needed(fit: RoughFit, refit: Refit) -> RoughFit:
    """Learn the scales that were asked for, that the residuals show, or that the fit has."""
    specification: Any = fit.setup.specification
    is_shown = fit.setup.scales is not None or (not _is_wide(fit.setup) and has_unequal_noise(fit))
    is_on_trial = not is_shown and _are_short_amounts(fit.setup)
    if not (is_shown or is_on_trial) and specification.likelihood.noise == "auto":
        return fit
    may_have_power = (is_shown or is_on_trial) and bool(specification.regularization)
    if fit.setup.scales is None:
        rows = _Rows.of(fit, False)
        prior, curves, value = rows.without_power()
        is_optional = specification.likelihood.noise == "auto"
        if is_optional and rows.shows_only_skew(prior, curves):
            return fit
        if may_have_power:
            prior, curves = rows.with_power_if_it_pays(prior, curves, value)
        is_slight = prior.law.deviation < _SLIGHT
        if is_optional and (is_slight or (prior.law.power and rows.shows_only_skew(prior, curves))):
            return fit
        plain, fit = fit, rows.refitted(prior, curves, refit)
        if may_have_power and fit.setup.problem.layout.has_effects:
            rows = _Rows.of(plain, True)
            prior, curves = rows.with_power_if_it_pays(*rows.without_power())
            scaled = rows.refitted(prior, curves, refit) if prior.law.power else fit
            fit = scaled if scaled.run.bound > fit.run.bound else fit
        fit = fit if _is_settled(plain, fit) else _settled(fit, refit)
        if is_optional and is_on_trial and fit.run.bound < plain.run.bound - np.log(_SIGNIFICANCE):
            return plain
    else:
        fit = _settled(fit, refit)
    # Under a low power, the rows of a task that is large and noisy pass for noise alone.
    power = cast(TaskScales, fit.setup.scales).prior.law.power
    if may_have_power and power < 1 and abs(missed_share(fit.setup, fit.run.best)) > 3 * TOLERANCE:
        return _settled(_next_round(fit, refit, least_power=1.0), refit)
    return fit


def _are_short_amounts(setup: Setup) -> bool:
    """Say whether y is skewed, and most tasks have too few rows for Bartlett's test.

    Their slopes would take up noise that grows with size, so the evidence decides in its place.
    """
    is_short = 1 < np.median(setup.table.counts) <= setup.varying.sum() + 1
    is_skewed = setup.targets.is_skewed_at(setup.table.scaling.y_scale)
    return bool(is_short and is_skewed) and not _is_wide(setup)


def _settled(fit: RoughFit, refit: Refit) -> RoughFit:
    """Learn the law and the rough fit in turn. They climb different objectives, and can diverge."""
    for _ in range(_MOST_ROUNDS):
        after = _next_round(fit, refit)
        if _is_settled(fit, after):
            return after
        if after.run.bound < fit.run.bound:
            break
        fit = after
    return fit


def _next_round(fit: RoughFit, refit: Refit, least_power: float = 0.0) -> RoughFit:
    rows = _Rows.of(fit, cast(TaskScales, fit.setup.scales).prior.scales_effects)
    return rows.refitted(*rows.next(least_power), refit)


def _is_settled(before: RoughFit, after: RoughFit) -> bool:
    return abs(after.run.bound - before.run.bound) < 1 + 0.01 * len(after.setup.table.counts)


def has_unequal_noise(fit: RoughFit) -> bool:
    """Apply Bartlett's test to the residuals that are left when each task has free weights.

    It rests on no prior, so it cannot take clusters or heavy tails among the weights for scales.
    """
    evidence, counts = beside_effects(fit.setup.term, fit.run.best, False)
    varying, mean = fit.setup.varying, fit.run.state.loadings[:, 0]
    if isinstance(evidence, ShortEvidence):  # Few of its tasks have rows to spare.
        spare = np.flatnonzero(counts > varying.sum())
        if len(spare) < 2:
            return False
        evidence, counts = evidence.take(spare), counts[spare]
    squares, freedom = residual_squares(evidence.matrix, counts, mean, varying)
    if (has_spare := freedom > 0.5).sum() < 2:
        return False
    # Fewer distinct rows than weights are fitted exactly, and repeats of them show no noise.
    lacks_rank = freedom > counts - varying.sum() + 0.5
    if np.mean((lacks_rank & (squares < 1e-4 * evidence.matrix[:, -1, -1]))[has_spare]) > 0.5:
        return False
    freedom = freedom[has_spare]
    # Neither rounding error nor a tie between two rounded targets proves a task quiet.
    least = 1e-8 + 1e-4 * squares[has_spare].sum() / freedom.sum()
    variance = np.maximum(squares[has_spare] / freedom, least)
    statistic = freedom @ np.log(np.average(variance, weights=freedom) / variance)

    # The chi-squared that has the statistic's exact mean and variance serves small tasks too.
    each, repeats = np.unique(np.r_[freedom.round(2), freedom.sum()], return_counts=True)
    repeats[-1] -= 2  # The pooled variance takes its own term away.
    mean = repeats @ (each * (np.log(each / 2) - digamma(each / 2)))
    spread = repeats @ (each**2 * polygamma(1, each / 2) - 2 * each)
    return bool(chdtrc(2 * mean**2 / spread, 2 * mean / spread * statistic) < _SIGNIFICANCE)


@dataclass(frozen=True)
class _Rows:
    """The tasks' evidence at unit noise, and the fit that the scales are learned beside."""

    fit: RoughFit
    evidence: Any
    counts: Array
    scales_effects: bool  # which are then the last of the weights

    @classmethod
    def of(cls, fit: RoughFit, scales_effects: bool) -> "_Rows":
        return cls(
            fit, *beside_effects(fit.setup.term, fit.run.best, scales_effects), scales_effects
        )

    @property
    def _is_diagonal(self) -> bool:
        """Whether a matrix over the weights is too dear, which leaves the scales no power."""
        return _is_wide(self.fit.setup) or isinstance(self.evidence, RowEvidence)

    def _extended(self, values: Array, of_effects: Any) -> Array:
        """Append the entry of any scaled effects to those of the weights, on the last axis."""
        return _appended(values, of_effects) if self.scales_effects else values

    def without_power(self) -> tuple[ScalePrior, ScaleCurves, float]:
        """Learn the law from a fit with equal noise. Also return its log marginal likelihood."""
        setup, state = self.fit.setup, self.fit.run.state
        mean = setup.problem.known.mean(0) @ state.loadings.T
        centre = self._extended(mean, 1.0)
        law = ScaleLaw(float(np.exp(state.likelihood[0])), 1.0, 0.0, 1.0)
        is_scaled = setup.problem.loadings_prior.may_vary
        prior = ScalePrior(law, centre, self._factor(centre), mean, is_scaled, self.scales_effects)
        curves = prior.curves(self.evidence, self.counts)
        is_known = (curves.residual > 0) & (curves.freedom > 0.5)
        if is_known.any():
            variances = curves.residual[is_known] / curves.freedom[is_known]
            law = law._replace(noise=float(np.median(variances)))
            quiet = np.quantile(variances, 0.1)
            prior = replace(prior, law=law, exact_noise=_EXACT_SHARE * float(quiet))
        plain, value = with_best_law(prior, curves)
        return plain, curves, value

    def with_power_if_it_pays(
        self, plain: ScalePrior, curves: ScaleCurves, value: float
    ) -> tuple[ScalePrior, ScaleCurves]:
        """Go on from what :meth:`without_power` has found."""
        if self._is_diagonal:
            return plain, curves
        # About the tasks' plain mean, small amounts look as far out as large ones. So the search
        # for a power starts from the centre that a power of one would give.
        prior, found = replace(plain, law=plain.law._replace(power=1.0)), curves
        relative = of_plain = plain.scales(curves).relative
        for _ in range(2):
            centre = self._centre(prior, relative)
            prior = replace(prior, centre=centre, factor=self._factor(centre))
            found = prior.curves(self.evidence, self.counts)
            prior, with_power = with_best_law(prior, found)
            relative = prior.scales(found).relative
        if self._follows_level(plain, curves):  # Only sizes can keep the mean of such tasks.
            return prior, found
        if with_power > value + CLEAR_GAIN:
            # The centre's freedom must not count for the power.
            centre = self._centre(plain, of_plain)
            without = replace(plain, centre=centre, factor=self._factor(centre))
            value = with_best_law(without, without.curves(self.evidence, self.counts))[1]
        return (prior, found) if with_power > value + CLEAR_GAIN else (plain, curves)

    def _follows_level(self, prior: ScalePrior, curves: ScaleCurves) -> bool:
        """Say whether the noisier tasks lie higher, or lower, beyond chance."""
        setup, has_rows = self.fit.setup, self.counts > 1
        if self._is_diagonal or not setup.table.scaling.intercept or has_rows.sum() < 5:
            return False
        first = self.evidence.matrix[has_rows, 0]
        means = self._extended(setup.problem.known @ self.fit.run.state.loadings.T, 1.0)[has_rows]
        level = -(dot(first[:, :-1], means) + first[:, -1]) / first[:, 0]
        scale = prior.scales(curves).relative[has_rows]
        ranks = np.argsort(np.argsort([level, scale], kind="stable"))
        correlation = min(abs(np.atleast_2d(np.corrcoef(ranks))[0, 1]), 1 - 1e-12)
        return bool(np.arctanh(correlation) * np.sqrt(len(level) - 3) > _CLEAR_TREND)

    def shows_only_skew(self, prior: ScalePrior, curves: ScaleCurves) -> bool:
        """Say whether the scales may be no more than the trace of skewed noise.

        There one high row raises both its task's mean and its variance. Scales would take that for
        size, and stop pooling the means. That does harm if the tasks' levels are mostly noise.
        """
        if self._is_diagonal:
            return False
        state, information = self.fit.run.state, self.evidence.matrix[:, 0, 0]
        between = forms.variances(state.roots[0], self.fit.setup.varying)[0]
        signal = between * information / np.exp(state.likelihood[0])
        reliability = np.average(signal / (1 + signal), weights=information)
        if reliability >= _RELIABLE:
            return False
        setup = self.fit.setup
        noise = setup.table.scaling.y_scale * np.exp(0.5 * state.likelihood[0])
        if setup.targets.is_skewed_at(noise):
            return True
        # In short tasks the level is much of what shows the scale, so the two always correlate.
        # That counts against them only if the noise comes near to filling the room.
        if _are_short_amounts(setup) and not setup.targets.is_skewed_at(1.5 * noise):
            return False
        return self._follows_level(prior, curves)

    def refitted(self, prior: ScalePrior, curves: ScaleCurves, refit: Refit) -> RoughFit:
        """Fit again under the scales that this law gives."""
        setup, run = self.fit.setup, self.fit.run
        scales = prior.scales(curves).normalised(setup.table.counts > 0)
        if prior.law.power:
            scales = with_pivot(scales, self.fit, self._marginals(scales.prior, scales.relative))
        start = run.release().state._replace(likelihood=np.log([prior.law.noise]))
        return refit(setup.with_scales(scales), start)

    def next(self, least_power: float) -> tuple[ScalePrior, ScaleCurves]:
        """Learn the law again, beside a fit that has scales."""
        scales: Any = self.fit.setup.scales
        prior = scales.prior
        law = prior.law._replace(spread=prior.mean_size**-2)
        prior = replace(prior, law=law, factor=self._factor(prior.centre))
        if least_power > law.power and not self._is_diagonal:
            prior = replace(prior, law=law._replace(power=least_power), least_power=least_power)
        if not self._is_diagonal:
            prior = replace(prior, centre=self._centre(prior, scales.relative))
        curves = prior.curves(self.evidence, self.counts)
        return with_best_law(prior, curves)[0], curves

    def _factor(self, centre: Array) -> Array:
        """Return a root of the fit's second moment of the weights about a centre, over size."""
        problem, state = self.fit.setup.problem, self.fit.run.state
        if self._is_diagonal:
            return np.sqrt(forms.variances(state.roots[0], problem.varying))
        means, units = problem.known @ state.loadings.T, cast(NoiseTerm, problem.term).units
        size = np.ones(len(means)) if units is None else units.size
        means = means if units is None else units.shift + units.stretch * means
        gaps = (self._extended(means, size) - centre) / size[:, None]
        gaps *= self._extended(problem.loadings_prior.may_vary, True)
        own = self._extended(forms.factor(state.roots[0], problem.varying).T, 0.0)
        moment = own.T @ own + gaps.T @ gaps / len(gaps)
        moment[-1, -1] += _AMPLITUDE_VARIANCE * self.scales_effects
        values, vectors = np.linalg.eigh(moment)
        return (vectors * np.sqrt(np.abs(values)))[:, values >= 1e-12 * values[-1]]

    def _marginals(self, prior: ScalePrior, relative: Array) -> Array:
        """Return each task's evidence about its mean weights, laid out as ``WeightEvidence``."""
        law, order = prior.law, prior.factor.shape[1]
        spread = law.spread * relative**law.power
        # Multiplying a task's covariance of the weights is dividing its noise, and then the result.
        evidence = self.evidence.rescaled(spread / (law.noise * relative), np.zeros(len(spread)))
        marginal = WeightMarginal(
            evidence, np.ones(order), np.ones(len(prior.factor), bool), prior.factor
        )
        return np.divide(marginal.matrix, spread[:, None, None], out=marginal.matrix)

    def _centre(self, prior: ScalePrior, relative: Array) -> Array:
        """Find the centre by generalised least squares."""
        total = self._marginals(prior, relative).sum(0)
        free, precision = _prior_on_mean(self.fit, self.scales_effects)
        result = np.zeros(len(free))
        result[free] = solve(
            (total[:-1, :-1] + precision)[np.ix_(free, free)], -total[-1, :-1][free]
        )
        return result


def _appended(values: Array, last: Any) -> Array:
    return np.insert(values, values.shape[-1], last, -1)


def _prior_on_mean(fit: RoughFit, scales_effects: bool) -> tuple[Array, Array]:
    """Return which mean weights the fit learns, and the precision of its prior on them."""
    prior, state = fit.setup.problem.loadings_prior, fit.run.state
    width = state.loadings.shape[1]
    precision = prior.matrix(state.loadings, state.roots)[::width, ::width]
    free = prior.free(state.loadings.shape)[:, 0]
    if not scales_effects:
        return free, precision.T
    return _appended(free, True), _appended(_appended(precision, 0.0).T, np.eye(len(free) + 1)[-1])


def with_pivot(scales: TaskScales, fit: RoughFit, marginals: Array) -> TaskScales:
    """Regress the weights on the sizes c, as ``mean + (c - 1) slope``, and keep where c is 0.

    The marginals weigh a task by ``1 / c^2``. Weighing it by ``1 / c`` makes the residuals add
    up to zero, so that the fit's mean is that of all tasks, and not of the many small ones.
    """
    prior, (free, precision) = scales.prior, _prior_on_mean(fit, scales.prior.scales_effects)
    if (units := prior.units(scales.relative, fit.setup.table.counts > 0)) is None:
        return scales
    weights = units.size * (units.size - 1) ** np.arange(3)[:, None]
    first, mixed, second = np.tensordot(weights, marginals, 1)
    curvature = np.block(
        [
            [first[:-1, :-1] + precision, mixed[:-1, :-1]],
            [mixed[:-1, :-1], second[:-1, :-1] + precision],
        ]
    )
    is_scaled = _appended(prior.is_scaled, True) if prior.scales_effects else prior.is_scaled
    free = np.r_[free, free & is_scaled]
    found = np.zeros(len(curvature))
    slope = -np.r_[first[-1, :-1], mixed[-1, :-1]]
    found[free] = solve(curvature[np.ix_(free, free)], slope[free])
    pivot = np.subtract(*np.split(found, 2))[: len(prior.pivot)]
    return replace(scales, prior=replace(prior, pivot=pivot))
