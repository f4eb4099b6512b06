"""The exact marginal likelihood of tasks with few varying weights, by adaptive quadrature.

A normal posterior is too narrow on a few labels or counts. That biases Psi and the mean, and the
bound's curvature overstates how well the mean is known. With ``theta = W t + L u`` and a standard
normal u, this file integrates each task's likelihood over u, on Gauss-Hermite nodes that its
normal posterior places. Newton steps then find the exact optimum, and the curvature there, with
Psi and the likelihood's parameters included, gives the standard errors.
"""

from dataclasses import dataclass, replace
from functools import cache
from itertools import product
from typing import Any, cast

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from scipy.linalg import block_diag

from latentmtl._em.ascent import Ascent
from latentmtl._em.problem import EStep, Problem
from latentmtl._em.row_sums import exact_sums
from latentmtl._evidence import covariance as forms
from latentmtl._evidence.interface import Table
from latentmtl._evidence.latent import Regressors
from latentmtl._model.details import FitDetails
from latentmtl._numerics.linalg import dot, square_root, transpose
from latentmtl._selection.setup import Setup
from latentmtl._solvers.dense import WeightMarginal
from latentmtl._solvers.marginals import State
from latentmtl._solvers.task_kernels import add_nodes
from latentmtl._typing import Array
from latentmtl.likelihoods._base import Likelihood
from latentmtl.likelihoods._numerical import gradient_and_curvature

_NODES_EACH = {0: 1, 1: 15, 2: 7, 3: 3}
"""For each number of varying weights."""
MOST_REFINED = 2
"""With more varying weights than this, only the standard errors are corrected."""
_FEW_ROWS = 20
"""With more varying weights than can be refined, larger tasks are not worth the passes."""
_ENOUGH_GAIN, _MOST_STEPS = 1e-3, 12
_STEP = 1e-4
_PASS_FLOATS = 2**20
"""Nodes share a pass over the rows while their sums take no more than about this."""


def can_integrate(setup: Setup, problem: Problem, last: EStep) -> bool:
    """Say whether the tasks' weights have a normal prior in few enough dimensions."""
    count, size = int(setup.varying.sum()), last.latent.mean.shape[-1]
    likelihood = setup.specification.likelihood
    is_normal = not size or problem.prior.rotation_invariant
    return bool(
        likelihood._is_refined
        and not likelihood._has_exact_evidence
        and not (setup.plan.is_wide or setup.plan.in_row_space)
        and not setup.specification.layout.has_effects
        and is_normal
        and count in _NODES_EACH
        and (count <= MOST_REFINED or np.median(setup.table.counts) <= _FEW_ROWS)
    )


def refine_by_quadrature(
    setup: Setup, problem: Any, last: EStep, details: FitDetails
) -> tuple[EStep, FitDetails]:
    """Return the E-step at the exact optimum, and add the errors there to the details."""
    likelihood = ExactLikelihood(setup.table, problem, last)
    point = likelihood.start()
    here = likelihood.at(point)
    has_moved = False
    for _ in range(_MOST_STEPS if likelihood.is_refined else 0):
        step = here.inverse_curvature() @ here.gradient
        if not step @ here.gradient > 2 * _ENOUGH_GAIN:
            break
        step /= max(1.0, np.abs(step).max())
        trials = ((length, likelihood.at(point + length * step)) for length in (1.0, 0.3, 0.1))
        length, there = next((each for each in trials if each[1].value > here.value), (0.0, here))
        if not length:
            break
        point, here, has_moved = point + length * step, there, True
    details = likelihood.errors(point, here, details)
    if likelihood.is_refined and not setup.specification.regularization:
        units = setup.table.counts.sum() * np.log(setup.table.scaling.y_scale)
        details = replace(details, log_likelihood=float(here.value - units))
    return e_step_at(problem, likelihood.state_at(point)) if has_moved else last, details


def e_step_at(problem: Any, state: State) -> EStep:
    """Fit the normal posteriors to new shared parameters."""
    parameters, evidence = np.split(state.likelihood, [problem.term.n_learned])
    frozen = problem.frozen(problem.term.held_at(parameters))
    run = Ascent(frozen, state._replace(likelihood=evidence), lambda objective: None)
    evidence = run.advance(1e-6, 100).state.likelihood
    return problem.e_step(state._replace(likelihood=np.concatenate([parameters, evidence])))


@dataclass(frozen=True)
class _LocalQuadratic:
    """A log posterior with its gradient and minus its Hessian."""

    value: float
    gradient: Array
    curvature: Array

    def inverse_curvature(self) -> Array:
        """Invert the curvature, taking a direction that bends the wrong way by its size."""
        size = np.sqrt(np.abs(np.diag(self.curvature))) + 1e-12
        values, vectors = np.linalg.eigh(self.curvature / np.outer(size, size))
        vectors = vectors / size[:, None]
        return (vectors / np.maximum(np.abs(values), 1e-10)) @ vectors.T


class ExactLikelihood:
    """The log posterior as a function of the free loadings, L and the likelihood's parameters.

    Each entry of ``[W, L]`` multiplies one column of the design by one entry of ``[t, u]``.
    Components under a normal prior are folded into L, which is then only used for its curvature.
    A restricted fit's term for the loadings' error counts as a prior on L.
    """

    def __init__(self, table: Table, problem: Any, last: EStep) -> None:
        self._table, self._problem = table, problem
        self._last: Any = last
        state, varying = last.state, problem.varying
        self._n_known, count = problem.known.shape[1], int(varying.sum())
        factor = np.hstack(
            [forms.factor(state.roots[0], varying), state.loadings[:, self._n_known :]]
        )[varying]
        self._has_components = factor.shape[1] > count
        self.is_refined = count <= MOST_REFINED and not self._has_components
        is_full = self._has_components or state.roots.ndim == 3
        self._root = np.linalg.qr(factor.T)[1].T if is_full else factor

        self._free = problem.loadings_prior.free(state.loadings.shape)[:, : self._n_known]
        self._in_root = np.tri(count, dtype=bool) if is_full else np.eye(count, dtype=bool)
        rows, columns = np.nonzero(self._free)
        root_rows, root_columns = np.nonzero(self._in_root)
        self._weight = np.concatenate([rows, np.flatnonzero(varying)[root_rows]])
        self._regressor = np.concatenate([columns, self._n_known + root_columns])
        self._n_parameters = problem.term.n_learned
        # Entries of L with the same label share one value.
        ties = np.arange(len(root_rows)) if is_full else problem.form.ties
        self._ties = block_diag(
            np.eye(len(rows)), np.eye(ties.max(initial=-1) + 1)[ties], np.eye(self._n_parameters)
        )

    def start(self) -> Array:
        """Return the point at which the variational fit ended."""
        state = self._last.state
        parameters = self._problem.term.likelihood_at(state.likelihood).parameters_
        loadings = state.loadings[:, : self._n_known][self._free]
        entries = np.concatenate([loadings, self._root[self._in_root], parameters])
        return entries @ self._ties / self._ties.sum(0)

    def _unpack(self, point: Array) -> tuple[Array, Array, Array]:
        entries = self._ties @ point
        loadings, root = np.zeros(self._free.shape), np.zeros(self._root.shape)
        loadings[self._free], root[self._in_root], parameters = np.split(
            entries, [self._free.sum(), len(self._weight)]
        )
        return loadings, root, parameters

    def state_at(self, point: Array) -> State:
        """Return the state with these shared parameters, for a fit with no components."""
        state, (loadings, root, parameters) = self._last.state, self._unpack(point)
        roots = root[None] if state.roots.ndim == 3 else np.diag(root)[None]
        likelihood = np.concatenate([parameters, state.likelihood[self._n_parameters :]])
        return State(loadings, roots, state.prior, likelihood)

    def errors(self, point: Array, at: _LocalQuadratic, details: FitDetails) -> FitDetails:
        """Add to the details the errors that the curvature at a point gives."""
        covariance = self._ties @ at.inverse_curvature() @ self._ties.T
        in_root = np.arange(self._free.sum(), len(self._weight))
        others = np.delete(np.arange(len(covariance)), in_root)
        places = np.r_[np.flatnonzero(self._free), self._free.size + np.arange(self._n_parameters)]
        joint = np.zeros((self._free.size + self._n_parameters,) * 2)
        joint[np.ix_(places, places)] = covariance[np.ix_(others, others)]

        varying, (rows, columns) = self._problem.varying, np.nonzero(self._in_root)
        change = self._table.scaling.directions(np.eye(len(varying))[varying])
        slopes = 2 * change[rows] * (self._unpack(point)[1].T @ change)[columns]
        of_variances = (covariance[np.ix_(in_root, in_root)] @ slopes * slopes).sum(0)
        return replace(details, joint_covariance=joint, variance_errors=of_variances)

    def at(self, point: Array) -> _LocalQuadratic:
        """Evaluate the log posterior and its derivatives."""
        with np.errstate(all="ignore"):
            value, gradient, curvature = self._integrate(*self._unpack(point))
            gradient, curvature = gradient @ self._ties, self._ties.T @ curvature @ self._ties
            of_prior = self._log_prior(point)
        if not (np.isfinite(value + of_prior.value) and np.isfinite(curvature).all()):
            return _LocalQuadratic(-np.inf, np.zeros(len(point)), np.full(curvature.shape, np.nan))
        return _LocalQuadratic(
            value + of_prior.value, gradient + of_prior.gradient, curvature + of_prior.curvature
        )

    def _log_prior(self, point: Array) -> _LocalQuadratic:
        prior, state = self._problem.loadings_prior, self._last.state
        n_loadings = int(self._free.sum())
        rest = slice(n_loadings, None)  # L and the likelihood's parameters
        gradient, curvature = np.zeros(len(point)), np.zeros((len(point), len(point)))
        value = 0.0
        has_prior = self._problem.form.strength or self._n_parameters or self._problem.restriction
        if has_prior and not self._has_components:

            def log_prior(values: Array) -> Array:
                moved = point.copy()
                moved[rest] = values
                there = self.state_at(moved)
                if (restriction := self._problem.restriction) is None:
                    return -np.asarray(self._problem.penalty(there))
                marginals = self._last.marginals.restricted(
                    there, self._problem.varying, restriction.free
                )
                return np.asarray(
                    cast(Any, marginals.loadings_error).log_volume + restriction.log_unit
                )

            state, size = self.state_at(point), len(point[rest])
            value = float(log_prior(point[rest]))
            derivatives = np.array(gradient_and_curvature(log_prior, point[rest]))
            gradient[rest] = derivatives[:size]
            curvature[rest, rest] = derivatives[size:].reshape(size, size)
        free = np.zeros(state.loadings.shape, bool)
        free[:, : self._n_known] = self._free
        gradient[:n_loadings] = prior.gradient(state.loadings, state.roots)[free]
        matrix = prior.matrix(state.loadings, state.roots)
        curvature[:n_loadings, :n_loadings] = matrix[np.ix_(free.ravel(), free.ravel())]
        return _LocalQuadratic(value, gradient, curvature)

    def _integrate(
        self, loadings: Array, root: Array, parameters: Array
    ) -> tuple[float, Array, Array]:
        """Sum over tasks the log-likelihood, its gradient, and Louis' observed information."""
        known, n_tasks = self._problem.known, len(self._problem.tasks)
        marginal = WeightMarginal.of_evidence(self._last.evidence[0], root, self._problem.varying)
        regressors = Regressors(np.ones(n_tasks), known, np.zeros((n_tasks, 0, 0)))
        centre = marginal.posterior(loadings, regressors).score @ marginal.factor
        reach = square_root(marginal.spread)
        level, size = known @ loadings.T, len(self._ties)
        likelihood = self._problem.term.likelihood_at(parameters)

        total, first = np.zeros(n_tasks), np.zeros((n_tasks, size))
        second, reference = np.zeros((n_tasks, size, size)), None
        nodes, log_shares = _nodes(len(root))
        # The likelihood's parameters follow the weights, and no regressor multiplies them.
        weight = np.r_[self._weight, level.shape[1] + np.arange(self._n_parameters)]
        regressor = np.r_[self._regressor, np.zeros(self._n_parameters, np.intp)]
        n_together = max(1, _PASS_FLOATS // (level.size * level.shape[1]))
        for some in (slice(j, j + n_together) for j in range(0, len(nodes), n_together)):
            u = centre + np.tensordot(nodes[some], reach, (1, 2))
            value, slope, curvature = self._at_nodes(likelihood, level + u @ marginal.factor.T)
            of_nodes = log_shares[some] + 0.5 * dot(nodes[some], nodes[some])
            log_term = value + of_nodes[:, None] - 0.5 * dot(u, u)
            reference = log_term[0] if reference is None else reference
            term = np.exp(np.minimum(log_term - reference, 300.0))
            term[~(term > 1e-30)] = 0.0
            total += term.sum(0)
            factors = np.concatenate([np.tile(known, (len(u), 1, 1)), u], axis=2).take(regressor, 2)
            by_row = (each.reshape(-1, *each.shape[2:]) for each in (slope, curvature, factors))
            add_nodes(term, *by_row, weight, first, second)
        scores = first / total[:, None]
        value = np.log(total) + reference + 0.5 * np.linalg.slogdet(marginal.spread)[1]
        return (
            float(value.sum()),
            scores.sum(0),
            np.tensordot(1 / total, second, 1) + scores.T @ scores,
        )

    def _at_nodes(self, likelihood: Likelihood, weights: Array) -> tuple[Array, Array, Array]:
        """Return the log-likelihood, its slope and its curvature for each node and task."""
        count, own = self._n_parameters, exact_sums(self._table, likelihood, weights, True)
        if not count:
            return own.value, own.slope, own.curvature
        moved = map(likelihood.with_parameters, likelihood.parameters_ + _STEP * np.eye(count))
        beside = [exact_sums(self._table, each, weights, False).slope for each in moved]
        crossed = np.stack([own.slope - each for each in beside], axis=-1) / _STEP
        among = own.in_parameters[..., count:].reshape(*own.value.shape, count, count)
        curvature = np.block([[own.curvature, crossed], [transpose(crossed), among]])
        return own.value, np.concatenate([own.slope, own.in_parameters[..., :count]], 2), curvature


@cache
def _nodes(n_dimensions: int) -> tuple[Array, Array]:
    """Return a product rule for a standard normal, likeliest node first, and its log shares."""
    points, shares = hermegauss(_NODES_EACH[n_dimensions])
    index = np.array(list(product(range(len(points)), repeat=n_dimensions)), np.intp)
    log_shares = np.log(shares / shares.sum())[index].sum(1)
    order = np.argsort(-log_shares, kind="stable")
    return points[index[order]], log_shares[order]
