"""Tasks that evolve, one after another."""

from typing import Any

import numpy as np

from latentmtl._evidence.latent import LatentEvidence, LatentPosterior
from latentmtl._numerics.chain import Chain
from latentmtl._numerics.linalg import outer, solve
from latentmtl._typing import Array
from latentmtl.priors._base import Expansion, Prior, Tasks
from latentmtl.priors._initial_fit import InitialFit
from latentmtl.priors._sampling import LatentSampler

_FIRST_VARIANCE = 10.0
_PERSISTENCE, _TRANSITION_VARIANCE = 0.7, 0.25
"""The transition's regulariser is normal about a multiple of the identity. Without it, a short
chain can drift to two huge components that nearly cancel."""
_MAX_EMPTY_STEPS = 200_000


class MarkovPrior(Prior):
    """A linear chain over s in the order of the task ids: ``s[t] = A s[t - 1] + N(0, I)``.

    This is equation 15 of Zhang, Ghahramani and Yang. A is learned, and kept from exploding. The
    first task has ``s ~ N(0, 10 I)``. A task after the last is forecast, one in a gap is
    interpolated, and the chain also runs backwards from the first task. Inference is exact for
    Gaussian data, in time linear in the number of steps.

    Ids must be integers, dates or ordered categoricals, and gaps between them count as steps.

    Attributes
    ----------
    transition_ : ndarray of shape (n_components, n_components)
        A.

    Notes
    -----
    Integer ids are one step apart if they differ by one, and ordered categories if they are
    neighbours. For dates, a step is the most months or days that divide every gap, and for closer
    timestamps it is the shortest gap. After the fit, a date between two steps takes the nearer one.
    Plain strings are refused, since "week10" sorts before "week2".

    ``mean_coef_`` is where the weights return to in the long run, which for a trend may lie outside
    the tasks seen. ``TaskKFold`` tests interpolation; to test forecasts, pass splits whose test
    tasks come last.
    """

    ordered = True
    shares_state = True

    def complexity(self, n_components: int, n_weights: int, tasks: Tasks) -> tuple[float, float]:
        """Count the mixing matrix and the transition, less a rotation."""
        return n_components * (n_weights + (n_components + 1) / 2), 0.0

    def start(
        self, pilot: InitialFit, n_components: int, tasks: Tasks, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Start from persistent principal components. The state is the transition."""
        mixing = pilot.factors(n_components, rng)[0] * np.sqrt(1 - _PERSISTENCE**2)
        return mixing, _PERSISTENCE * np.eye(n_components)

    def infer(self, evidence: LatentEvidence, state: Array, tasks: Tasks) -> LatentPosterior:
        """Smooth the chain, in which a step with no task has no evidence."""
        chain, steps, shift = _chain_of(evidence, state, tasks)
        size = len(state)
        mean = chain.solve(shift.reshape(-1, 1)).reshape(shift.shape)
        covariance, cross = chain.covariances
        bound = evidence.constant.sum() + 0.5 * (
            np.vdot(mean, shift) - chain.log_determinant - size * np.log(_FIRST_VARIANCE)
        )
        # The M-step uses these, and then the origin is the first step.
        first = covariance[0] + outer(mean[0], mean[0])
        earlier = covariance[:-1].sum(0) + mean[:-1].T @ mean[:-1]
        later = covariance[1:].sum(0) + mean[1:].T @ mean[1:]
        lagged = cross.sum(0) + mean[:-1].T @ mean[1:]
        return LatentPosterior(
            np.ones((1, len(tasks))),
            mean[None, steps],
            covariance[None, steps],
            float(bound),
            (mean, first, earlier, later, lagged),
        )

    def penalty(self, state: Array, tasks: Tasks) -> float:
        """Pull the transition towards independent, persistent components."""
        return 0.5 * _ridge(tasks) * float((_departure(_stable(state)) ** 2).sum())

    def expansion(self, posterior: LatentPosterior, state: Array, tasks: Tasks) -> Expansion:
        """Return the moments of the innovations, which should be those of a standard normal."""
        mean, first, earlier, later, lagged = posterior.extra
        transition, eye = _stable(state), np.eye(len(state))
        moment = later - transition @ lagged - (transition @ lagged).T
        moment += transition @ earlier @ transition.T + first / _FIRST_VARIANCE
        # A change of basis changes the transition, and so its penalty.
        slope = _ridge(tasks) * _departure(transition)
        moment -= transition.T @ slope - slope @ transition.T
        decay = eye - transition
        innovations = (mean[1:] - mean[:-1] @ transition.T).sum(0)
        return Expansion(
            count=len(mean),
            moment=moment,
            score=(innovations @ decay + mean[0] / _FIRST_VARIANCE)[None],
            information=(len(mean) - 1) * decay.T @ decay + eye / _FIRST_VARIANCE,
        )

    def update(
        self, posterior: LatentPosterior, state: Array, tasks: Tasks, transform: Array
    ) -> Array:
        """Regress each step on the one before, as far as the chain stays stable."""
        _, _, earlier, _, lagged = posterior.extra
        current = _stable(state)
        gradient = lagged - earlier @ current.T - _ridge(tasks) * _departure(current).T
        step = solve(earlier + _ridge(tasks) * np.eye(len(state)), gradient).T
        length = next((a for a in 0.5 ** np.arange(10) if _radius(current + a * step) <= 1), 0.0)
        return np.linalg.solve(transform, (current + length * step) @ transform)

    def sampler(
        self, posterior: LatentPosterior, evidence: LatentEvidence, state: Array, tasks: Tasks
    ) -> LatentSampler:
        """Draw the whole chain."""
        chain, steps, by_step = _chain_of(evidence, state, tasks)

        def draw(branch: Array, shift: Array, rng: np.random.Generator) -> Array:
            linear = np.zeros((*by_step.shape, shift.shape[2]))
            np.add.at(linear, steps, shift)
            flat = linear.reshape(by_step.size, shift.shape[2])
            errors = chain.solve(flat) + chain.draw(rng.standard_normal(flat.shape))
            return posterior.mean[0, ..., None] + errors.reshape(linear.shape)[steps]

        return draw

    def describe(self, weights: Array, state: Array) -> tuple[dict[str, Any], str | None]:
        """Report the transition."""
        return {"transition_": _stable(state)}, None


def _chain_of(evidence: LatentEvidence, state: Array, tasks: Tasks) -> tuple[Chain, Array, Array]:
    """Return the posterior's precision, each task's step, and the evidence's shift at each step."""
    origin = -min(int(tasks.position.min()), 0)
    n_steps, size = origin + max(int(tasks.position.max()), 0) + 1, len(state)
    if n_steps - len(tasks) > _MAX_EMPTY_STEPS:
        raise ValueError(
            f"The Markov prior counts gaps between ids as steps, and these {len(tasks)} ids "
            f"span {n_steps} steps; at most {_MAX_EMPTY_STEPS} may be empty. Use dates, or "
            "number the periods 0, 1, 2, ..."
        )
    transition, steps = _stable(state), tasks.position + origin
    own, shift = np.tile(np.eye(size), (n_steps, 1, 1)), np.zeros((n_steps, size))
    own[origin] /= _FIRST_VARIANCE
    own[origin:-1] += transition.T @ transition
    own[1 : origin + 1] += transition.T @ transition
    np.add.at(own, steps, evidence.precision[0])
    np.add.at(shift, steps, evidence.shift[0])
    link = np.empty((n_steps - 1, size, size))
    link[origin:], link[:origin] = -transition.T, -transition
    return Chain(own, link), steps, shift


def _ridge(tasks: Tasks) -> float:
    return tasks.regularization / _TRANSITION_VARIANCE


def _departure(transition: Array) -> Array:
    return transition - _PERSISTENCE * np.eye(len(transition))


def _radius(transition: Array) -> float:
    return float(np.abs(np.linalg.eigvals(transition)).max())


def _stable(transition: Array) -> Array:
    return transition / max(1.0, _radius(transition))
