"""Starts, restarts and the choice of the number of components."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.metrics import adjusted_rand_score

from latentmtl._em.ascent import Ascent
from latentmtl._em.problem import EStep, Problem
from latentmtl._evidence import covariance as forms
from latentmtl._numerics.multivariate import varimax
from latentmtl._selection.boundary import off_boundary
from latentmtl._selection.moves import improve
from latentmtl._selection.specification import Specification
from latentmtl._solvers.marginals import State
from latentmtl._typing import Array
from latentmtl.priors._initial_fit import InitialFit
from latentmtl.priors._normal import NormalPrior

MAX_AUTO_COMPONENTS = 12
_MIN_PRICE, _PRICE_GROWTH = 1.25, 0.4
"""Log-evidence that a parameter must earn: at least the first, and the second times log(tasks).
In simulations, a component of few tasks starts to help prediction near the first."""
_SAME_CLUSTERS = 0.9
"""The adjusted Rand index from which two runs count as having found the same clusters."""
_REPEATS, _MOST_STARTS = 4, 20
"""Clusters are trusted once this many starts have found them, out of at most that many."""


def price(n_tasks: int) -> float:
    """Return the log-evidence that one more parameter must earn."""
    return max(_MIN_PRICE, _PRICE_GROWTH * np.log(n_tasks))


def first_state(problem: Problem) -> State:
    """Return a start with no components, for when nothing is known yet."""
    count = int(problem.varying.sum())
    return State(
        loadings=np.zeros((len(problem.varying), problem.known.shape[1])),
        roots=problem.form.root(np.full(count, 0.7 / np.sqrt(max(count, 1))))[None],
        prior=np.zeros(0),
        likelihood=problem.term.start(),
    )


def with_mean_only(problem: Problem) -> Problem:
    """Put a plain prior in place of any other, as a fit with no components needs."""
    tasks = replace(problem.tasks, design=problem.prior.mean_design(problem.tasks))
    return replace(problem, prior=NormalPrior(), tasks=tasks)


@dataclass(frozen=True)
class BestRun:
    """The best rough run with some number of components."""

    run: Ascent
    n_components: int
    score: float  # the bound, less the price of the parameters
    labels: tuple[Array, ...] = ()  # each start's clusters; those of ``run`` come first
    tried: tuple[tuple[int, float, float], ...] = ()  # the size, bound and score of each one tried

    @property
    def n_agreeing(self) -> int:
        """How many starts found the clusters of the best run."""
        best = self.labels[0]
        return sum(adjusted_rand_score(best, each) >= _SAME_CLUSTERS for each in self.labels)

    @property
    def depends_on_seed(self) -> bool:
        """Whether so few of many starts found these clusters that another seed may not."""
        return len(self.labels) >= _MOST_STARTS and self.n_agreeing < _REPEATS


@dataclass(frozen=True)
class Search:
    """Finds the best run. Candidates are fitted roughly, and only the winner to the end."""

    problem: Problem
    specification: Specification
    n_observations: float
    rng: np.random.Generator
    report: Callable[[float], None]
    start: State | EStep | None = None  # with no components

    def run(self) -> Ascent:
        """Return the finished run."""
        return self.finish(self.replicated(self.choose()).run)

    def choose(self) -> BestRun:
        """Fit the number of components that was asked for, or choose one."""
        size = self.specification.n_components
        return self._add_while_they_pay() if size is None else self._best_start(size)

    def replicated(self, candidate: BestRun) -> BestRun:
        """Under ``n_init="auto"``, start again until the best clusters have been found often."""
        while (
            self.specification.adds_starts
            and 1 < len(candidate.labels) < _MOST_STARTS
            and candidate.n_agreeing < _REPEATS
        ):
            candidate = self._with_start(candidate, candidate.n_components, len(candidate.labels))
        return candidate

    def finish(self, run: Ascent) -> Ascent:
        """Take a rough run to the tolerance that was asked for."""
        specification, tolerance = self.specification, self.tolerance
        if specification.layout.has_effects:
            # With priors on them, the blocks' variances trade off along long, flat ridges.
            tolerance *= 100 if specification.regularization else 1
            run = self._with_full_budget(run, tolerance)
        run = run.advance(tolerance, specification.max_iter)
        return run if specification.regularization else self._off_boundary(run, tolerance)

    def _off_boundary(self, run: Ascent, tolerance: float) -> Ascent:
        """Start again, for as long as that gains, from any variance that is stuck at zero."""
        while run.converged and (start := off_boundary(run, tolerance)) is not None:
            again = Ascent(run.problem, start, self.report)
            again.advance(tolerance, self.specification.max_iter - len(run.objectives))
            if not again.objective > run.objective + tolerance:
                break
            again.objectives[:0] = run.objectives
            again.objectives, run = np.maximum.accumulate(again.objectives).tolist(), again
        return run

    def _with_full_budget(self, run: Any, tolerance: float) -> Ascent:
        """Go on with the effects factorised as well as the last run can afford."""
        budget, accuracy = self.specification.finishing_budget, max(tolerance / 1000, 1e-10)
        problem = replace(run.problem, budget=budget, tolerance=accuracy)
        if not run.best.marginals.effects.system.is_with_tasks.all():
            return Ascent(problem, run.release().state, self.report)
        run.problem = problem  # Nothing was cut, so the objective is the same.
        return run

    @property
    def tolerance(self) -> float:
        """How much of the objective a finished run may leave."""
        return self.specification.tol * max(1.0, self.problem.size / 1000)

    @property
    def rough_tolerance(self) -> float:
        return max(self.specification.tol, 0.05 + 5e-4 * len(self.problem.tasks))

    def _roughly(self, problem: Problem, start: State | EStep) -> Ascent:
        run = Ascent(problem, start, self.report)
        return run.advance(self.rough_tolerance, self.specification.max_iter)

    @cached_property
    def without_components(self) -> Ascent:
        """The fit with a shared mean only, from which all others start."""
        start = first_state(self.problem) if self.start is None else self.start
        return self._roughly(with_mean_only(self.problem), start)

    @cached_property
    def _initial_fit(self) -> tuple[InitialFit, State]:
        """The tasks' deviations in the fit with no components, and that fit's state."""
        run, varying = self.without_components, self.problem.varying
        last = run.best
        spread = np.sqrt(forms.variances(last.state.roots[0], varying)[varying])
        floor = 0.02 / np.sqrt(len(spread))
        if spread.min() < floor:  # A variance of zero is a fixed point that EM never leaves.
            spread = np.maximum(spread, floor)
            last = run.problem.e_step(
                last.state._replace(roots=self.problem.form.root(spread)[None])
            )
        deviations = last.posteriors()[0].mean - self.problem.known @ last.state.loadings.T
        run.release()
        return InitialFit(deviations[:, varying], spread), last.state

    def _start(self, size: int, attempt: int) -> State:
        """Add this many components, as the prior suggests them, to the fit that has none."""
        problem, (initial, state) = self.problem, self._initial_fit
        prior = problem.prior
        mixing, own = prior.start(replace(initial, attempt=attempt), size, problem.tasks, self.rng)
        if problem.loadings_prior.l1 and prior.rotation_invariant:
            mixing = mixing @ varimax(mixing)
        padded = np.zeros((len(problem.varying), size))
        padded[problem.varying] = mixing
        return state._replace(
            loadings=np.hstack([state.loadings, padded]),
            roots=np.repeat(0.5 * state.roots, prior.n_covariances(size), axis=0),
            prior=own,
            likelihood=problem.term.for_branches(state.likelihood, prior.n_branches(size)),
        )

    def _best_start(self, size: int) -> BestRun:
        if size == 0:
            run = self.without_components
            return BestRun(run, 0, run.bound - self._charge(0)[1])
        best = self._with_start(None, size, 0)
        if self.problem.prior.memberships and size == 1:
            return best
        for attempt in range(1, self.specification.n_init):
            best = self._with_start(best, size, attempt)
        return best

    def _with_start(self, best: BestRun | None, size: int, attempt: int) -> BestRun:
        """Run from one more start, and keep the better run."""
        if best is not None:
            best.run.release()
        run = self._roughly(self.problem, self._start(size, attempt))
        run = improve(run, self.rough_tolerance, self.specification.max_iter, self.rng)
        labels = (run.best.latent.weights.argmax(0),) if self.problem.prior.memberships else ()
        earlier = () if best is None else best.labels
        if best is not None and best.run.objective >= run.objective:
            return replace(best, labels=earlier + labels)
        return BestRun(run, size, run.bound - self._charge(size)[1], labels + earlier)

    def _charge(self, size: int) -> tuple[float, float]:
        """Return the number of parameters, and the log-evidence that they must earn."""
        problem = self.problem
        count, slack = problem.prior.complexity(size, int(problem.varying.sum()), problem.tasks)
        count += (problem.prior.n_covariances(size) - 1) * problem.form.n_parameters
        return count, count * price(len(problem.tasks)) - slack

    def _add_while_they_pay(self) -> BestRun:
        problem, prior = self.problem, self.problem.prior
        largest = min(MAX_AUTO_COMPONENTS, len(problem.tasks) - 1)
        if not prior.memberships:
            largest = min(largest, int(problem.varying.sum()) - (prior.min_components == 0))
        if prior.rotation_invariant and isinstance(problem.form, forms.Full):
            largest = 0
        best = self._best_start(prior.min_components)
        tried = [(best.n_components, best.run.bound, best.score)]
        # A further cluster may pay only once another has been added too.
        misses, patience = 0, 2 if prior.memberships else 1
        for size in range(prior.min_components + 1, largest + 1):
            is_spent = misses >= patience and size > prior.components_to_try(self._initial_fit[0])
            if is_spent or self._charge(size)[0] > self.n_observations / 2:
                break
            best.run.release()
            larger = self._best_start(size)
            larger.run.release()
            tried.append((size, larger.run.bound, larger.score))
            best, misses = (larger, 0) if larger.score > best.score else (best, misses + 1)
        return replace(best, tried=tuple(tried))
