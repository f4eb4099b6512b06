"""Choice of the penalties, and of the number of components, by cross-validation.

Held-out losses are noisy, most of all for rare labels. So the search starts from penalties that
suit most data and changes one at a time, for as long as the gain exceeds its standard error.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from latentmtl._point.calibration import Calibration, calibrate, centred_on_training_rows
from latentmtl._point.folds import SEARCH_MAX_ITER, SEARCH_TOL, Candidate, Folds, single_precision
from latentmtl._point.minimize import minimize
from latentmtl._point.objective import Parameters, PenalisedProblem, Penalties
from latentmtl._point.solve import fit_at_penalties, principal_deviations, start_components

MAX_COMPONENTS = 32
"""The most factors or clusters that ``n_components="auto"`` considers."""

_LIMITS: dict[str, Any] = {"max_iter": SEARCH_MAX_ITER, "tol": SEARCH_TOL}
_MAX_STEPS = 14
_STEPS = {"task": 3.0, "intercept": 5.0, "mean": 10.0, "latent": 1.6}
# This many times a weak penalty holds weights at practically zero.
_PROHIBITIVE = 1e6


def initial_penalties(penalties: Penalties, weak: Penalties) -> Penalties:
    """Return the penalties of the fit that components start from, where tasks may still differ."""
    return replace(
        penalties,
        task=min(penalties.task, weak.task),
        intercept=min(penalties.intercept, weak.intercept),
        latent=weak.latent,
    )


class _JointFolds(Folds):
    """Folds whose fits minimise over the components and the latent weights together."""

    def __init__(
        self, problem: PenalisedProblem, weak: Penalties, rng: np.random.Generator
    ) -> None:
        super().__init__(problem, rng)
        self.weak = weak
        self._initial_fits: dict[int, tuple[Penalties, Parameters]] = {}

    def fit(self, candidate: Candidate) -> list[Parameters]:
        """Return each fold's weights."""
        return [self._fit(fold, candidate) for fold in range(len(self.splits))]

    def _fit_plain(self, fold: int, penalties: Penalties) -> Parameters:
        train = self.splits[fold][0]
        return minimize(train, penalties, train.zeros(), **_LIMITS).weights

    def _initial_fit(self, fold: int, penalties: Penalties) -> Parameters:
        eased = initial_penalties(penalties, self.weak)
        if fold not in self._initial_fits or self._initial_fits[fold][0] != eased:
            self._initial_fits[fold] = eased, self._fit_plain(fold, eased)
        return self._initial_fits[fold][1]

    def _fit(self, fold: int, candidate: Candidate) -> Parameters:
        train, penalties = self.splits[fold][0], candidate.penalties
        if not candidate.n_components:
            return self._fit_plain(fold, penalties)
        initial, rng = self._initial_fit(fold, penalties), np.random.default_rng(self.seed)
        start = start_components(train, penalties, initial, candidate.n_components, rng)
        return fit_at_penalties(train, penalties, start, **_LIMITS).weights

    def walk(self, best: Candidate, names: list[str]) -> Candidate:
        """Multiply some penalties, or else divide them, for as long as that is preferred."""
        start, step = best, min((_STEPS[name] for name in names), default=1.0)
        for factor in (step, 1 / step):
            for _ in range(_MAX_STEPS):
                trial = best.having(**{n: factor * getattr(best.penalties, n) for n in names})
                if not self.prefers(trial, best):
                    break
                best = trial
            if best is not start:
                break
        return best

    def add_clusters(self, best: Candidate, most: int) -> Candidate:
        """Add clusters until two larger numbers in a row are no better."""
        count, misses = best.n_components, 0
        while count < most and misses < 2:
            count = min(count + max(1, count // 4), most)
            trial = replace(best, n_components=count)
            best, misses = (trial, 0) if self.prefers(trial, best) else (best, misses + 1)
        return best

    def first_latent_penalty(self, penalties: Penalties) -> float:
        """Return a penalty under which the few largest components survive."""
        if not self.splits:
            return penalties.latent
        fitted = self._fit_plain(0, penalties)
        size = principal_deviations(self.splits[0][0], penalties, fitted)[1][0] / 4
        # A component of size a costs latent * a under "l2", and about latent * a^(2/3) under "l1".
        ratio = {"l2": size, "l1": size ** (4 / 3), "one_hot": 0.1}[penalties.kind]
        return penalties.task * ratio or penalties.latent


def _acting(problem: PenalisedProblem) -> list[str]:
    """Return the penalties that have something to act on, components aside."""
    has_slopes = len(problem.varying.power) > 1
    acts = {
        "task": has_slopes,
        "intercept": bool(problem.varying.constant),
        "mean": (has_slopes and len(problem.covariates) > 0) or len(problem.shared.power) > 1,
    }
    return [name for name in acts if acts[name]]


def without_mean(penalties: Penalties) -> Penalties:
    """Return penalties that hold the mean's slopes at practically zero."""
    return replace(penalties, mean=_PROHIBITIVE * penalties.mean)


def _mean_pays(folds: Folds, pooled: Candidate) -> bool:
    # With more features than rows, a mean that is mostly noise can outweigh all that a rare
    # label's own rows say, and the total loss hardly shows it. So the mean is kept only if
    # it adds half as much again to what the tasks learn separately.
    separate = replace(pooled, penalties=without_mean(pooled.penalties))
    nothing = separate.having(task=_PROHIBITIVE * pooled.penalties.task)
    return (
        folds.prefers(pooled, separate, errors=2.0)
        and folds.gain(pooled, separate) > folds.gain(separate, nothing) / 2
    )


def tasks_are_alike(problem: PenalisedProblem, weak: Penalties, rng: np.random.Generator) -> bool:
    """Return whether wide tasks clearly gain from a common mean or from their task features."""
    if not len(problem.covariates):
        return False
    return _mean_pays(_JointFolds(single_precision(problem), weak, rng), Candidate(weak, 0))


def joint_calibration(
    problem: PenalisedProblem,
    weak: Penalties,
    chosen: Candidate,
    rng: np.random.Generator,
    *,
    may_shift: bool,
) -> Calibration:
    """Return the correction that a joint fit's held-out predictions call for."""
    folds = _JointFolds(single_precision(problem), weak, rng)
    folds.splits = [centred_on_training_rows(*split) for split in folds.splits]
    tests = (test for _, test in folds.splits)
    return calibrate(list(zip(tests, folds.fit(chosen), strict=True)), may_shift=may_shift)


def _search_plain(folds: _JointFolds, best: Candidate, free: list[str], wide: bool) -> Candidate:
    """Choose the penalties of the model with no components."""
    if wide and "mean" in free and not _mean_pays(folds, best):
        best = replace(best, penalties=without_mean(best.penalties))
        free = [name for name in free if name != "mean"]
    if "mean" in free:
        best = folds.walk(folds.walk(best, free), ["mean"])
    for name in ("task", "intercept", "task"):
        if name in free:
            best = folds.walk(best, [name])
    return best


def search(
    problem: PenalisedProblem,
    weak: Penalties,
    given: dict[str, float],
    n_components: int | None,
    rng: np.random.Generator,
    *,
    wide: bool,
) -> Candidate:
    """Choose the penalties that are not ``given``, starting from ``weak`` ones."""
    best = Candidate(weak, 0).having(**given)
    free = [name for name in _acting(problem) if name not in given]
    if not free and (n_components == 0 or (n_components and "latent" in given)):
        return replace(best, n_components=n_components)

    folds = _JointFolds(single_precision(problem) if wide else problem, weak, rng)
    without = _search_plain(folds, best, free, wide)
    clusters, n_tasks = weak.kind == "one_hot", problem.observations.n_tasks
    n_dims = int(np.count_nonzero(problem.varying.power))
    most = min(MAX_COMPONENTS, n_tasks // 2 if clusters else min(n_tasks, n_dims))
    if n_components == 0 or (n_components is None and (n_tasks < 2 or most < 1 + clusters)):
        return without

    best = replace(without, n_components=n_components or (2 if clusters else most))
    if "task" in free:
        # The components take over some of the differences between tasks.
        best = best.having(task=_STEPS["task"] * best.penalties.task)
    if "latent" not in given:
        best = best.having(latent=folds.first_latent_penalty(best.penalties))
        free = ["latent", *free]
    for _ in range(2):
        if clusters and n_components is None:
            best = folds.add_clusters(best, most)
        for name in free:
            if name in ("latent", "task") or not wide:
                best = folds.walk(best, [name])
    if not n_components and not folds.prefers(best, without, errors=0.0):
        return without
    if wide:
        # Weaker penalties leave more of a rare label's own signal, which ranks its documents
        # better. So they win where the held-out loss cannot tell the difference.
        for name in ("task", "latent"):
            weaker = best.having(**{name: getattr(best.penalties, name) / _STEPS[name]})
            if name in free and not folds.prefers(best, weaker, errors=2.0):
                best = weaker
    return best
