"""Choice of the penalties, and of the number of components, by cross-validation.

Held-out losses are noisy, most of all for rare labels. So the search starts from penalties that
suit most data and changes one at a time, for as long as the gain exceeds its standard error.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from latentmtl._point.minimize import minimize
from latentmtl._point.objective import Parameters, PenalisedProblem, Penalties
from latentmtl._point.observations import Observations
from latentmtl._point.solve import fit_at_penalties, principal_deviations, start_components
from latentmtl._typing import Array

MAX_COMPONENTS = 32
"""The most factors or clusters that ``n_components="auto"`` considers."""

_N_FOLDS = 4
_ENOUGH_HELD_OUT = 15_000
_MIN_ROWS_TO_HOLD_OUT = 40
_MAX_ITER, _TOL = 100, 1e-3
_MAX_STEPS = 14
_MIN_GAIN = 1e-3
# Separable labels reward ever weaker penalties, by ever less. This gain is no reason to go on.
_MIN_NATS = 0.1
_STEPS = {"task": 3.0, "intercept": 5.0, "mean": 10.0, "latent": 1.6}
# This many times a weak penalty holds weights at practically zero.
_PROHIBITIVE = 1e6


@dataclass(frozen=True)
class Candidate:
    """What the search chooses."""

    penalties: Penalties
    n_components: int

    def having(self, **penalties: Any) -> "Candidate":
        """Return a copy with some other penalties."""
        return replace(self, penalties=replace(self.penalties, **penalties))


def initial_penalties(penalties: Penalties, weak: Penalties) -> Penalties:
    """Return the penalties of the fit that components start from, where tasks may still differ."""
    return replace(
        penalties,
        task=min(penalties.task, weak.task),
        intercept=min(penalties.intercept, weak.intercept),
        latent=weak.latent,
    )


def _held_out_weights(observations: Observations, rng: np.random.Generator) -> Iterator[Array]:
    """Yield each fold's share of the observations' weights.

    A row of X is held out of all its tasks at once: a new document comes with none of its labels.
    A design with few distinct rows will be met again, so there single observations are held out.
    """
    if observations.n_rows >= _MIN_ROWS_TO_HOLD_OUT:
        for fold in range(_N_FOLDS):
            yield observations.sample_weight * (observations.row % _N_FOLDS == fold)
    else:
        copies = np.ceil(np.minimum(observations.sample_weight, 2.0**53)).astype(np.int64)
        for drawn in rng.multinomial(copies, np.full(_N_FOLDS, 1 / _N_FOLDS)).T:
            yield observations.sample_weight * (drawn / copies)


class _Folds:
    """Held-out losses of candidates, each computed once."""

    def __init__(
        self, problem: PenalisedProblem, weak: Penalties, rng: np.random.Generator
    ) -> None:
        self.weak, self.seed = weak, rng.integers(2**63)
        self.least_gain = 0.0 if problem.likelihood.scale_free else _MIN_NATS
        self.splits: list[tuple[PenalisedProblem, PenalisedProblem]] = []
        held_out = 0
        for sample_weight in _held_out_weights(
            problem.observations, np.random.default_rng(self.seed)
        ):
            rest = problem.observations.sample_weight - sample_weight
            if sample_weight.any() and rest.any() and held_out < _ENOUGH_HELD_OUT:
                self.splits.append((problem.select(rest), problem.select(sample_weight)))
                held_out += int(np.count_nonzero(sample_weight))
        self._sample_weight = np.concatenate(
            [[], *(test.observations.sample_weight for _, test in self.splits)]
        )
        self._initial_fits: dict[int, tuple[Penalties, Parameters]] = {}
        self._losses: dict[tuple[float, ...], Array] = {}

    def _fit_plain(self, fold: int, penalties: Penalties) -> Parameters:
        train = self.splits[fold][0]
        return minimize(train, penalties, train.zeros(), max_iter=_MAX_ITER, tol=_TOL).weights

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
        return fit_at_penalties(train, penalties, start, max_iter=_MAX_ITER, tol=_TOL).weights

    def losses(self, candidate: Candidate) -> Array:
        """Return minus the log-likelihood of each held-out observation."""
        logs = np.log([getattr(candidate.penalties, name) for name in _STEPS])
        key = (candidate.n_components, *logs.round(6))
        if key not in self._losses:
            self._losses[key] = -np.concatenate(
                [
                    test.log_density(self._fit(fold, candidate))[0]
                    for fold, (_, test) in enumerate(self.splits)
                ]
            )
        return self._losses[key]

    def gain(self, new: Candidate, old: Candidate) -> float:
        """Return how much higher the held-out log-likelihood of ``new`` is."""
        return float(self._sample_weight @ (self.losses(old) - self.losses(new)))

    def prefers(self, new: Candidate, old: Candidate, errors: float = 1.0) -> bool:
        """Return whether ``new`` beats ``old`` by some standard errors of their difference."""
        if not self.splits:
            return False
        sample_weight, gains = self._sample_weight, self.losses(old) - self.losses(new)
        error = np.sqrt(sample_weight @ (gains - np.average(gains, weights=sample_weight)) ** 2)
        needed = max(errors * error, _MIN_GAIN * sample_weight @ self.losses(old), self.least_gain)
        return bool(sample_weight @ gains > needed)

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


def _search_plain(folds: _Folds, best: Candidate, free: list[str], wide: bool) -> Candidate:
    """Choose the penalties of the model with no components."""
    if wide and "mean" in free:
        # With more features than rows, a mean that is mostly noise can outweigh all that a rare
        # label's own rows say, and the total loss hardly shows it. So the mean is kept only if
        # it adds half as much again to what the tasks learn separately.
        separate = best.having(mean=_PROHIBITIVE * best.penalties.mean)
        nothing = separate.having(task=_PROHIBITIVE * best.penalties.task)
        if not (
            folds.prefers(best, separate, errors=2.0)
            and folds.gain(best, separate) > folds.gain(separate, nothing) / 2
        ):
            best, free = separate, [name for name in free if name != "mean"]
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

    if wide:
        # Products with the features are most of the cost, and the search needs only three digits.
        single = replace(problem.varying, matrix=problem.varying.matrix.astype(np.float32))
        problem = replace(problem, varying=single)
    folds = _Folds(problem, weak, rng)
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
