"""Moving a fit that is not Gaussian to the optimum of its exact likelihood, and its errors there.

A normal posterior is too narrow on a few labels, counts or choices. That biases Psi and the mean,
and the bound's curvature overstates how well they are known. Newton steps on the likelihood of
``quadrature.py`` correct the known loadings, the spread of the tasks and the likelihood's
parameters together, and the curvature at the end is their information.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
from scipy.linalg import block_diag
from scipy.optimize import approx_fprime

from latentmtl._em.ascent import Ascent
from latentmtl._em.problem import EStep, Problem
from latentmtl._errors.known_weights import KnownWeights
from latentmtl._errors.quadrature import NODES_EACH, Derivatives, Quadrature, count_nodes
from latentmtl._evidence import covariance as forms
from latentmtl._model.record import FitDetails
from latentmtl._numerics.linalg import invert, sandwich, transpose
from latentmtl._selection.setup import Setup
from latentmtl._solvers.marginals import State, normal_factor
from latentmtl._tables.source import Source
from latentmtl._typing import Array
from latentmtl.likelihoods._numerical import gradient_and_curvature

_ENOUGH_GAIN, _MOST_STEPS = 1e-3, 12
_LAST_STEP, _LAST_STEP_BY_DRAWS = 0.01, 0.1
"""A step that gains or moves less is the last, since it leaves less than the nodes' own error."""
_GAIN_ON_A_PLATEAU = 1e-5
"""With no prior, a rare zero part's standard error changes by a tenth within the usual gain."""
_MOST_DIMENSIONS = 64
"""In more than this, the draws could not find the correction."""
_MOST_TURNED = 8
"""A larger full Psi is only stretched along its axes. With a prior the limit is half of this."""
_SKEW_FOR_EACH_NODE = 0.001
"""What pays for a pass over the rows. Below it, the variances change by a few percent at most."""
_LEAST_INFORMATION = 0.05
"""On the relative change in a spread, so that one which the rows cannot show stays where it is."""


def is_worth_refining(setup: Setup, problem: Problem, last: EStep) -> bool:
    """Say whether the tasks' prior is normal, and their posteriors far enough from it."""
    likelihood, state = setup.specification.likelihood, last.state
    if likelihood._has_exact_evidence or not (likelihood._is_refined and problem.is_normal(state)):
        return False
    if setup.plan.is_wide or setup.plan.in_row_space:
        return False
    factor = normal_factor(state, problem.varying, problem.known.shape[1])
    if (order := factor.shape[1]) > _MOST_DIMENSIONS:
        return False
    # Thresholds and linear parts have no joint errors otherwise, and few nodes cost little.
    is_cheap = order in NODES_EACH and not problem.layout.has_effects
    return (
        likelihood.is_ordered
        or (bool(likelihood._linear_parts) and not setup.specification.regularization)
        or is_cheap
        or _is_skewed(setup, factor, last)
    )


def _is_skewed(setup: Setup, factor: Array, last: EStep) -> bool:
    """Say whether the correction could be worth its passes over the rows.

    A posterior's squared skewness is about one over its rows' curvature, and less for labels near
    even odds. It reaches the shared parameters along each axis on which both prior and rows matter.
    """
    counts, likelihood = setup.table.counts, setup.specification.likelihood
    curvature = last.evidence_given_effects[0].curvature[counts > 0]
    by_weight, spread = np.einsum("kii->ki", curvature), _mean_spread(curvature, factor)
    skew = 1 / (np.median(by_weight, axis=0).max() + 1e-12)
    if likelihood.is_classifier and likelihood.max_curvature:  # (1 - 2p)^2 = 1 - 4p (1 - p)
        skew *= 1 - by_weight.sum(0).mean() / (counts.sum() * likelihood.max_curvature)
    left = np.linalg.eigvalsh(spread)
    in_tasks = len(curvature) * (1 - left) ** 2  # what they say of a variance, against a prior
    reach = left @ (in_tasks / (in_tasks + 1 + setup.problem.form.pooling))
    return bool(skew * reach > _SKEW_FOR_EACH_NODE * count_nodes(spread))


def _mean_spread(curvature: Array, factor: Array) -> Array:
    """Return the tasks' mean posterior covariance of u."""
    return invert(sandwich(curvature, factor) + np.eye(factor.shape[1]))[0].mean(0)


def refined(
    source: Source, setup: Setup, problem: Any, last: EStep, details: FitDetails
) -> tuple[EStep, FitDetails]:
    """Return the E-step at the exact optimum, and the details with the errors there.

    Those errors hold at the mean coefficients of any effects.
    """
    posterior = _LogPosterior(source, setup, problem, last)
    state, here = posterior.start, posterior.at(posterior.start)
    if not np.isfinite(here.value):
        return last, details
    # The effects' uncertainty and REML's term keep the slope that they have in the bound, where
    # they balance the rest. So only what the normal posteriors miss moves the fit.
    tilt = np.zeros(len(here.gradient))
    if problem.layout.has_effects or problem.restriction is not None:
        tilt = -posterior.at(state, is_normal=True).gradient
    best, enough, last_step = state, _ENOUGH_GAIN, _LAST_STEP_BY_DRAWS
    if posterior.has_exact_nodes:
        is_flat = problem.term.likelihood._linear_parts and not problem.form.strength
        enough, last_step = (_GAIN_ON_A_PLATEAU,) * 2 if is_flat else (enough, _LAST_STEP)
    for _ in range(_MOST_STEPS):
        step = _inverse(here.curvature) @ (here.gradient + tilt)
        if not (gain := 0.5 * step @ (here.gradient + tilt)) > enough:
            break
        step /= max(1.0, 2 * np.abs(step).max())
        if min(gain, np.abs(step).max()) < last_step:
            best = posterior.moved(state, step)
            break
        for length in (1.0, 0.3):
            there = posterior.at(tried := posterior.moved(state, length * step))
            if there.value + length * step @ tilt > here.value:
                best, state, here = tried, tried, there
                break
        else:
            break
    if best is not posterior.start:
        last = _e_step_at(problem, best)
        if problem.layout.has_effects:  # Their variances follow, by a Newton step of their own.
            last = _e_step_at(problem, last.state._replace(effects=problem.m_step(last).effects))
        if posterior.has_exact_nodes:  # They can tell the curvature there from that a step before.
            posterior = _LogPosterior(source, setup, problem, last)
            state, here = posterior.start, posterior.at(posterior.start)
    return last, posterior.errors(state, here, details)


def _e_step_at(problem: Any, state: State) -> EStep:
    """Fit the normal posteriors to new shared parameters."""
    parameters, evidence = np.split(state.likelihood, [problem.term.n_learned])
    frozen = problem.frozen(problem.term.held_at(parameters))
    run = Ascent(frozen, state._replace(likelihood=evidence), lambda objective: None)
    found = run.advance(1e-6, 100).state
    held = replace(problem, holds_loadings=True, tolerance=frozen.tolerance)
    return held.e_step(found._replace(likelihood=np.concatenate([parameters, found.likelihood])))


def _inverse(curvature: Array) -> Array:
    """Invert a curvature, taking each negative eigenvalue by its absolute value."""
    size = np.sqrt(np.abs(np.diag(curvature))) + 1e-12
    values, vectors = np.linalg.eigh(curvature / np.outer(size, size))
    vectors = vectors / size[:, None]
    return (vectors / np.maximum(np.abs(values), 1e-10)) @ vectors.T


@dataclass(frozen=True)
class _LogPosterior:
    """The exact likelihood times the priors. A step holds loadings, parameters and then S."""

    source: Source
    setup: Setup
    problem: Any
    last: EStep

    @cached_property
    def _free(self) -> Array:
        shape = len(self.problem.varying), self.problem.known.shape[1]
        return self.problem.loadings_prior.free(shape)

    def _factor(self, state: State) -> Array:
        return normal_factor(state, self.problem.varying, self._free.shape[1])

    @property
    def has_exact_nodes(self) -> bool:
        """Whether they are Gauss-Hermite nodes, and not draws."""
        return self._factor(self.last.state).shape[1] in NODES_EACH

    @cached_property
    def start(self) -> State:
        """The fit's state. A full root is turned to put first the axes that the rows show best."""
        state, size = self.last.state, self.last.state.roots.shape[1]
        if state.roots.ndim == 2 or not size:
            return state
        axes, lengths, _ = np.linalg.svd(state.roots)  # S could not turn a singular one.
        roots = axes * np.maximum(lengths, 1e-3 * lengths.max() + 1e-9)
        curvature = self.last.evidence_given_effects[0].curvature
        factor = forms.factor(roots[0], self.problem.varying)
        return state._replace(roots=roots @ np.linalg.eigh(_mean_spread(curvature, factor))[1])

    @cached_property
    def _spread(self) -> Array:
        return _mean_spread(self.last.evidence_given_effects[0].curvature, self._factor(self.start))

    @cached_property
    def _changes(self) -> Array:
        """The matrices S that take F to ``F (I + S)``. They stretch or turn its columns."""
        roots, factor = self.start.roots, self._factor(self.start)
        size, eye = roots.shape[1], np.eye(factor.shape[1])
        labels = np.arange(len(eye)) + len(eye)
        if roots.ndim == 2:
            labels[:size] = self.problem.form.ties
        # Without a prior, draws would move an axis that the rows cannot show by their own noise.
        has_prior = self.problem.form.strength
        is_shown = len(self.problem.tasks) * (1 - np.diag(self._spread)) ** 2 > 1
        axes = np.flatnonzero(is_shown | bool(has_prior or self.has_exact_nodes))
        result = [eye * (labels == label) for label in np.unique(labels[axes])]
        if roots.ndim == 3 and size <= _MOST_TURNED // (2 if has_prior else 1):
            lengths, pairs = np.linalg.norm(factor, axis=0), combinations(axes[axes < size], 2)
            result += [np.outer(eye[b], eye[a]) * lengths[a] / lengths[b] for a, b in pairs]
        return np.reshape(result, (len(result), *eye.shape))

    @cached_property
    def _quadrature(self) -> Quadrature:
        a, b = np.nonzero((self._changes + transpose(self._changes)).any(0))
        rows = KnownWeights(self.source, self.setup, self.start)
        return Quadrature(rows, self.problem, self.last, self._free, self._spread, (a, b))

    def moved(self, state: State, step: Array) -> State:
        """Take a step."""
        term, n_known, size = self.problem.term, self._free.shape[1], state.roots.shape[1]
        first, count = int(self._free.sum()), term.n_learned
        loadings, likelihood = state.loadings.copy(), state.likelihood
        loadings[:, :n_known][self._free] += step[:first]
        if count:
            moved = term.likelihood_at(likelihood).parameters_ + step[first : first + count]
            likelihood = np.r_[term.likelihood_at(moved).parameters_, likelihood[count:]]
        change = np.tensordot(step[first + count :], self._changes, 1)
        loadings[:, n_known:] *= 1 + np.diag(change)[size:]
        roots = state.roots + state.roots @ change[:size, :size]
        return state._replace(loadings=loadings, roots=roots, likelihood=likelihood)

    def _log_prior(self, state: State) -> Callable[[Array], Any]:
        """Return it as a function of a step's first entries after the loadings."""
        first, count = int(self._free.sum()), self.problem.term.n_learned
        shared = state._replace(likelihood=state.likelihood[:count])

        def function(values: Array) -> float:
            step = np.zeros(first + count + len(self._changes))
            step[first : first + len(values)] = values
            return -self.problem.penalty(self.moved(shared, step))

        return function

    @cached_property
    def _prior_curvature(self) -> Array:
        """That in the parameters and, if the spread has a prior, in S. Steps hardly change it."""
        size = self.problem.term.n_learned
        count = len(self._changes) * bool(self.problem.form.strength)
        log_prior = self._log_prior(self.start)
        found = gradient_and_curvature(
            lambda s: log_prior(np.r_[np.zeros(size), s]), np.zeros(count)
        )
        own = self.problem.term.likelihood_at(self.start.likelihood)._log_prior_derivatives()
        return block_diag(own[size:].reshape(size, size), np.reshape(found[count:], (count, count)))

    def at(self, state: State, is_normal: bool = False) -> Derivatives:
        """Evaluate the log posterior and its derivatives in a step."""
        problem, changes, first = self.problem, self._changes, int(self._free.sum())
        with np.errstate(all="ignore"):
            value, gradient, curvature = self._quadrature.at(state, is_normal)
        # Those derivatives are in a symmetric T, which makes u's covariance I + 2T + 2T^2. That
        # is now I + (S + S') + SS', so T = (S + S') / 2 but for a term of the second order.
        (a, b), last = self._quadrature.entries, first + problem.term.n_learned
        symmetric, slope = 0.5 * (changes + transpose(changes)), np.zeros(changes.shape[1:])
        slope[a, b], chain = gradient[last:], block_diag(np.eye(last), symmetric[:, a, b])
        gradient, curvature = chain @ gradient, chain @ curvature @ chain.T
        for each, sign in ((changes, -1), (symmetric, 2)):
            curvature[last:, last:] += sign * np.tensordot(slope @ each, each, ((1, 2), (1, 2)))
        curvature[last:, last:] += _LEAST_INFORMATION * np.eye(len(changes))

        on_loadings, rest = problem.border(state), slice(first, first + len(self._prior_curvature))
        gradient[:first] += on_loadings.slope
        gradient[rest] += approx_fprime(np.zeros(rest.stop - first), self._log_prior(state), 1e-6)
        curvature[:first, :first] += on_loadings.precision
        curvature[rest, rest] += self._prior_curvature
        is_finite = np.isfinite(value) and np.isfinite(curvature).all()
        value = value - problem.penalty(state) if is_finite else -np.inf
        return Derivatives(value, gradient, curvature)

    def errors(self, state: State, at: Derivatives, details: FitDetails) -> FitDetails:
        """Add to the details what the derivatives at this state give."""
        if not np.isfinite(at.value):
            return details
        covariance, free = _inverse(at.curvature), self._free
        is_learned = np.r_[free.ravel(), np.ones(self.problem.term.n_learned, bool)]
        joint, count = np.zeros((len(is_learned),) * 2), is_learned.sum()
        joint[np.ix_(is_learned, is_learned)] = covariance[:count, :count]

        # A weight's variance is |f|^2 for its row f of F, in the user's units.
        table = self.setup.table
        factor = table.scaling.directions(self._factor(state).T)
        slopes = 2 * (self._changes @ factor * factor).sum(1)
        of_variances = (covariance[count:, count:] @ slopes * slopes).sum(0)
        details = replace(details, joint_covariance=joint, variance_errors=of_variances)
        has_more = self.problem.form.strength or self.problem.layout.has_effects
        if has_more or details.is_restricted or not self.has_exact_nodes:
            return details
        units = table.counts.sum() * np.log(table.scaling.y_scale)
        value = at.value + self.problem.penalty(state)
        return replace(details, log_likelihood=float(value - units))
