"""Starts, restarts and the choice of the number of components."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from latentmtl._evidence import covariance as forms
from latentmtl._model.specification import Specification
from latentmtl._numerics.multivariate import varimax
from latentmtl._variational.ascent import Ascent
from latentmtl._variational.em import LearningProblem, State
from latentmtl.priors import NormalPrior
from latentmtl.priors._initial_fit import InitialFit

MAX_AUTO_COMPONENTS = 12
_MIN_PRICE, _PRICE_GROWTH = 1.25, 0.4
"""Log-evidence that a parameter must earn: at least the first, and the second times log(tasks).
In simulations, a component of few tasks starts to help prediction near the first."""


@dataclass(frozen=True)
class Search:
    """Finds the best run. Candidates are fitted roughly, and only the winner to the end."""

    problem: LearningProblem
    specification: Specification
    n_observations: float
    rng: np.random.Generator
    report: Callable[[float], None]

    def run(self) -> Ascent:
        """Return the finished run."""
        size, n_tasks = self.specification.n_components, len(self.problem.tasks)
        best = self._choose() if size is None else self._best_start(size)
        tolerance = self.specification.tol * max(1.0, n_tasks / 1000)
        return best.advance(tolerance, self.specification.max_iter)

    def _roughly(self, problem: LearningProblem, start: State) -> Ascent:
        tolerance = max(self.specification.tol, 0.05 + 5e-4 * len(problem.tasks))
        return Ascent(problem, start, self.report).advance(tolerance, self.specification.max_iter)

    @cached_property
    def _no_components(self) -> Ascent:
        """The fit with a shared mean only, from which all others start."""
        problem = self.problem
        tasks = replace(problem.tasks, design=problem.known)
        count = int(problem.varying.sum())
        start = State(
            loadings=np.zeros((len(problem.varying), problem.known.shape[1])),
            roots=problem.form.root(np.full(count, 0.7 / np.sqrt(count)))[None],
            prior=np.zeros(0),
            likelihood=problem.term.start(),
        )
        return self._roughly(replace(problem, prior=NormalPrior(), tasks=tasks), start)

    @cached_property
    def _initial_fit(self) -> tuple[InitialFit, State]:
        """The tasks' deviations in the fit with no components, and that fit's state."""
        run, varying = self._no_components, self.problem.varying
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
        return State(
            loadings=np.hstack([state.loadings, padded]),
            roots=np.repeat(0.5 * state.roots, prior.n_covariances(size), axis=0),
            prior=own,
            likelihood=problem.term.for_branches(state.likelihood, prior.n_branches(size)),
        )

    def _best_start(self, size: int) -> Ascent:
        if size == 0:
            return self._no_components
        attempts = range(
            1 if self.problem.prior.memberships and size == 1 else self.specification.n_init
        )
        runs = (self._roughly(self.problem, self._start(size, attempt)) for attempt in attempts)
        return max(runs, key=lambda run: run.objective)

    def _charge(self, size: int) -> tuple[float, float]:
        """Return the number of parameters, and the log-evidence that they must earn."""
        problem = self.problem
        count, slack = problem.prior.complexity(size, int(problem.varying.sum()), problem.tasks)
        count += (problem.prior.n_covariances(size) - 1) * problem.form.n_parameters
        return count, count * max(_MIN_PRICE, _PRICE_GROWTH * np.log(len(problem.tasks))) - slack

    def _choose(self) -> Ascent:
        """Add components while each one pays for itself."""
        problem, prior = self.problem, self.problem.prior
        largest = min(MAX_AUTO_COMPONENTS, len(problem.tasks) - 1)
        if not prior.memberships:
            largest = min(largest, int(problem.varying.sum()) - (prior.min_components == 0))
        if prior.rotation_invariant and isinstance(problem.form, forms.Full):
            largest = 0
        best = self._best_start(prior.min_components)
        score = best.bound - self._charge(prior.min_components)[1]
        # A further cluster may pay only once another has been added too.
        misses, patience = 0, 2 if prior.memberships else 1
        for size in range(prior.min_components + 1, largest + 1):
            count, charge = self._charge(size)
            if misses == patience or count > self.n_observations / 2:
                break
            best.release()
            run = self._best_start(size).release()
            misses += 1
            if run.bound - charge > score:
                best, score, misses = run, run.bound - charge, 0
        return best
