"""Sharing through the correlation between the tasks' separate fits.

Minimising over Λ and s together lets the commonest labels shape the components, which then drown
a rare label's own words. Here s comes first, from a matrix in which every task counts equally: the
cosines between the separate fits' slopes. With s held, the loss is convex in all that is left. Its
minimum is the most probable θ when each feature's weights have, across tasks, the covariance

    sᵀs / latent + I / task.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from latentmtl._point.calibration import Calibration, calibrate, centred_on_training_rows
from latentmtl._point.folds import SEARCH_MAX_ITER, SEARCH_TOL, Candidate, Folds, single_precision
from latentmtl._point.minimize import Solution, minimize
from latentmtl._point.objective import Parameters, PenalisedProblem, Penalties
from latentmtl._typing import Array

MAX_COMPONENTS = 128
"""The most components that ``n_components="auto"`` takes from the correlations."""

# The slopes' prior variance, as multiples of a weak penalty's. The first is the default: it all
# but interpolates the training rows, which ranks text best.
_VARIANCES = (200.0, 4.0, 0.4, 0.04)
_OVERFITTED = 0.75
# How much of the correlation is used when every task has every row. Tasks then share their
# labels' noise as well as their signal, and neither has a row that the other lacks.
_LEAST_TRUST = 0.2
_MOST_SHARED = 0.95
# The held-out loss is mostly that of the commonest labels. A smaller gain than this share of it
# can come at the rare ones' cost.
_CLEAR_GAIN = 0.03
# The numbers of components to try, below the largest, for tasks that share nearly everything.
_SIZES = (1, 2, 3, 5, 8, 13)
# The share of their prior variance that components keep for new tasks. On text, much less
# transfers nothing, and much more drowns a new label's own words.
_LEAST_OF_PRIOR = 0.02


@dataclass(frozen=True)
class Correlations:
    """The separate fits, and the eigenvectors of the cosines between their slopes.

    Attributes
    ----------
    separate : Parameters
    values : ndarray of shape (n_informative,)
        Eigenvalues, largest first. A task that has seen one value of y only is not informative.
    vectors : ndarray of shape (n_informative, K)
    """

    separate: Parameters
    values: Array
    vectors: Array

    @classmethod
    def measure(cls, problem: PenalisedProblem, separate: Parameters) -> "Correlations":
        """Decompose the cosines between the tasks' own deviations."""
        slopes = (separate.coef - problem.prior_mean(separate))[1:]
        lengths = linalg.norm(slopes, axis=0)
        informative = problem.observations.has_contrast() & (lengths > 0)
        unit = slopes[:, informative] / lengths[informative]
        _, roots, axes = np.linalg.svd(unit, full_matrices=False)
        vectors = np.zeros((len(roots), len(lengths)))
        vectors[:, informative] = axes
        return cls(separate, np.pad(roots**2, (0, informative.sum() - len(roots))), vectors)

    def excess(self, n_components: int) -> Array:
        """Return by how much the leading eigenvalues exceed the next, which stands for noise."""
        count = max(min(n_components, len(self.values) - 1, len(self.vectors)), 0)
        return self.values[:count] - self.values[count : count + 1]

    def start(self, n_components: int, latent_penalty: float) -> Parameters:
        """Return the separate fits with latent weights of the size that their penalty expects."""
        excess = self.excess(n_components)
        latent = np.zeros((n_components, self.vectors.shape[1]))
        if excess.any():
            total = len(self.values) * n_components / latent_penalty
            roots = np.sqrt(total * excess / excess.sum())
            latent[: len(excess)] = roots[:, None] * self.vectors[: len(excess)]
        mixing = np.zeros((len(self.separate.coef), n_components))
        return replace(self.separate, latent=latent, mixing=mixing)


def _fit_given_latent(
    problem: PenalisedProblem,
    correlations: Correlations,
    candidate: Candidate,
    max_iter: int = SEARCH_MAX_ITER,
    tol: float = SEARCH_TOL,
    report: Callable[[float], None] | None = None,
) -> Solution:
    start = correlations.start(candidate.n_components, candidate.penalties.latent)
    held = replace(candidate.penalties, kind="held")
    return minimize(problem, held, start, max_iter=max_iter, tol=tol, report=report)


def _measure(problem: PenalisedProblem, separate: Penalties) -> Correlations:
    fit = minimize(problem, separate, problem.zeros(), max_iter=SEARCH_MAX_ITER, tol=SEARCH_TOL)
    return Correlations.measure(problem, fit.weights)


class CalibratedFolds(Folds):
    """Folds that take s from their own training rows, and score a candidate once calibrated."""

    def __init__(
        self,
        problem: PenalisedProblem,
        separate: Penalties,
        rng: np.random.Generator,
        *,
        may_shift: bool,
    ) -> None:
        super().__init__(problem, rng)
        self.splits = [centred_on_training_rows(*split) for split in self.splits]
        self.may_shift = may_shift
        self.correlations = [_measure(train, separate) for train, _ in self.splits]
        self._calibrations: dict[tuple[float, ...], Calibration] = {}

    def fit(self, candidate: Candidate) -> list[Parameters]:
        """Return each fold's calibrated weights, and record the calibration."""
        held_out = [
            (test, _fit_given_latent(train, correlations, candidate).weights)
            for (train, test), correlations in zip(self.splits, self.correlations, strict=True)
        ]
        calibration = calibrate(held_out, may_shift=self.may_shift)
        self._calibrations[candidate.key] = calibration
        return [calibration.apply(weights) for _, weights in held_out]

    def calibration(self, candidate: Candidate) -> Calibration:
        """Return the correction that a candidate's held-out predictions call for."""
        self.losses(candidate)
        return self._calibrations[candidate.key]

    def best_of(self, candidates: Iterable[Candidate]) -> Candidate:
        """Return the first candidate with the least held-out loss."""
        first, *others = candidates
        return max([first, *others], key=lambda other: self.gain(other, first))


@dataclass(frozen=True)
class _Variances:
    """Turns a prior variance for the slopes, and the components' share of it, into penalties."""

    weak: Penalties
    given: dict[str, float]
    imitation: float
    """The variance of a constant that slopes of unit variance can form on one task's rows."""

    def candidate(self, variance: float, shared: float, n_components: int) -> Candidate:
        own = 1 - shared if n_components else 1.0
        on_slopes = variance / self.weak.task
        # The intercept must be the cheaper way to fit a label's frequency: slopes that did it
        # would be noise on new rows.
        on_intercept = max(1 / self.weak.intercept, 2 * self.imitation * on_slopes)
        chosen = {"task": 1 / (own * on_slopes), "intercept": 1 / (own * on_intercept)}
        if n_components:
            chosen["latent"] = float(np.sqrt(n_components / (shared * on_slopes)))
        return Candidate(self.weak, n_components).having(**chosen | self.given)


def _search(
    folds: CalibratedFolds, variances: _Variances, shared: float, count: int, *, is_fixed: bool
) -> Candidate:
    """Choose the slopes' variance, then whether to share much more, or nothing."""
    variance = _VARIANCES[0]
    best = variances.candidate(variance, shared, count)
    # On text the held-out loss hardly tells the variances apart, though the first ranks best.
    # Where that one fits noise, it shows in slopes that have to be scaled down.
    if folds.calibration(best).slope_gain < _OVERFITTED:
        by_variance = {variances.candidate(each, shared, count): each for each in _VARIANCES}
        best = folds.best_of(by_variance)
        variance = by_variance[best]

    sizes = [count] if is_fixed else [size for size in _SIZES if size < count] + [count]
    mostly_shared = [variances.candidate(variance, _MOST_SHARED, size) for size in sizes]
    # The second size and the largest show whether the others are worth trying.
    trial = folds.best_of([*mostly_shared[1:2], mostly_shared[-1]])
    if folds.prefers(trial, best, errors=2.0, share=_CLEAR_GAIN):
        return folds.best_of(mostly_shared)
    alone = variances.candidate(variance, shared, 0)
    return alone if not is_fixed and folds.prefers(alone, best, errors=2.0) else best


def fit_by_correlation(
    problem: PenalisedProblem,
    separate: Penalties,
    given: dict[str, float],
    n_components: int | None,
    rng: np.random.Generator,
    *,
    may_shift: bool,
    regularization: float,
    max_iter: int,
    tol: float,
    report: Callable[[float], None],
) -> tuple[Candidate, Solution, Calibration]:
    """Choose the penalties that are not ``given``, fit at them, and find the calibration.

    ``separate`` has the weak penalties of the fits whose slopes are compared.
    """
    correlations = _measure(problem, separate)
    count = len(correlations.excess(MAX_COMPONENTS)) if n_components is None else n_components
    explained = correlations.excess(count).sum() / max(len(correlations.values), 1)
    density = problem.observations.density()
    trust = 1 - (1 - _LEAST_TRUST) * density
    shared = float(np.clip(trust * explained, 1 - _MOST_SHARED, _MOST_SHARED))
    # Features are centred on all rows, so a task that has only some sees them off centre.
    imitation = problem.varying.power[1:].sum() * (1 / density - 1) / problem.observations.n_rows

    folds = CalibratedFolds(single_precision(problem), separate, rng, may_shift=may_shift)
    variances = _Variances(separate, given, float(imitation))
    best = _search(folds, variances, shared, count, is_fixed=n_components is not None)
    best = best.having(regularization=regularization)
    solution = _fit_given_latent(problem, correlations, best, max_iter, tol, report)
    weights = _for_adapting(problem, best.penalties, solution.weights)
    return best, replace(solution, weights=weights), folds.calibration(best)


def _for_adapting(
    problem: PenalisedProblem, penalties: Penalties, weights: Parameters
) -> Parameters:
    """Restate θ in the components and latent weights that `adapt` needs. No prediction changes.

    Under weak penalties the most probable Λ is far shorter than a draw from its prior, and a new
    task would hardly use it. So it is stretched if need be. Each task gets the best s for its θ.
    """
    power = problem.varying.power[1:]
    present = (power @ weights.mixing[1:] ** 2).sum()
    least = _LEAST_OF_PRIOR * power.sum() * len(weights.latent) / penalties.latent
    mixing = weights.mixing.copy()
    if 0 < present < least:
        mixing[1:] *= np.sqrt(least / present)
    weighted = penalties.on_deviations(len(mixing)) * mixing
    precision = weighted.T @ mixing + penalties.latent * np.eye(len(weights.latent))
    differences = weights.coef - weights.task_feature_coef @ problem.covariates
    latent = np.linalg.solve(precision, weighted.T @ differences)
    return replace(weights, mixing=mixing, latent=latent)
