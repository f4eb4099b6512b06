"""Tasks that each use a few members of a shared basis."""

import numpy as np
from scipy.special import erf
from scipy.stats import qmc

from latentmtl._evidence.latent import LatentEvidence, LatentPosterior
from latentmtl._numerics.linalg import diagonal
from latentmtl._numerics.multivariate import varimax
from latentmtl._typing import Array
from latentmtl.priors._base import Expansion, Prior, Tasks
from latentmtl.priors._exponential_sum import exponential_sum_nodes
from latentmtl.priors._initial_fit import InitialFit
from latentmtl.priors._sampling import LatentSampler, independent_sampler

_SLACK = 0.5 - np.log(np.pi / 2)
"""KL divergence to a Laplace distribution from the closest normal one."""
_LOG2_SCALES = 7


class LaplacePrior(Prior):
    """Independent Laplace(0, 1) entries of s: each task is a sparse sum of components.

    This is equation 12 of Zhang, Ghahramani and Yang. There may be more components than features.
    The posterior is the normal distribution with the highest bound, in which ``E|s|`` is exact.
    Posterior means are small rather than zero; point estimation gives exact zeros. A task with no
    rows is predicted by integrating over the Laplace distribution itself.
    """

    min_components = 0
    precision = 0.5
    point_penalty = "l1"

    def complexity(self, n_components: int, n_weights: int, tasks: Tasks) -> tuple[float, float]:
        """Allow for what a normal posterior loses on a component that the data say little about."""
        return n_components * n_weights, _SLACK * n_components * len(tasks)

    def start(
        self, pilot: InitialFit, n_components: int, tasks: Tasks, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Turn the principal components until their scores have heavy tails."""
        mixing, scores = pilot.factors(n_components, rng)
        return mixing @ varimax(scores) / np.sqrt(2), _first_factors(len(tasks), n_components)

    def infer(self, evidence: LatentEvidence, state: Array, tasks: Tasks) -> LatentPosterior:
        """Refine the normal factors, standing in for the prior, that the last iteration left."""
        return _fit_factors(evidence, state, tolerance=1e-3, max_steps=4)

    def expansion(self, posterior: LatentPosterior, state: Array, tasks: Tasks) -> Expansion:
        """Return ``E[sign(s) s']`` by Stein's identity."""
        mean, covariance = posterior.moments
        _, sign, (precision, _) = _match(mean, covariance)
        design = tasks.design
        by_component = np.einsum("kh,kp,kq->phq", np.maximum(precision, 0.5), design, design)
        information = by_component[..., None] * np.eye(mean.shape[1])[:, None]
        return Expansion(
            count=len(tasks),
            moment=sign.T @ mean + np.einsum("kh,khl->hl", precision, covariance),
            score=design.T @ sign,
            information=information.reshape(design.shape[1] * mean.shape[1], -1),
        )

    def update(
        self, posterior: LatentPosterior, state: Array, tasks: Tasks, transform: Array
    ) -> Array:
        """Keep the normal factors."""
        return posterior.extra[0]

    def freeze(self, posterior: LatentPosterior, state: Array) -> Array:
        """Keep nothing: the normal factors belong to single tasks."""
        return np.zeros(0)

    def infer_frozen(self, evidence: LatentEvidence, state: Array, tasks: Tasks) -> LatentPosterior:
        """Fit the normal factors from scratch."""
        normal_factors = _first_factors(*evidence.shift.shape[1:])
        posterior = _fit_factors(evidence, normal_factors, tolerance=1e-10, max_steps=300)
        # A task with no rows keeps the prior's variance of 2. The closest normal has only pi / 2.
        has_no_rows = ~evidence.precision.any(axis=(0, 2, 3))
        posterior.covariance[:, has_no_rows] = np.eye(normal_factors.shape[-1]) / self.precision
        return posterior

    def sampler(
        self, posterior: LatentPosterior, evidence: LatentEvidence, state: Array, tasks: Tasks
    ) -> LatentSampler:
        """Give a task with no rows the Laplace distribution: a normal of exponential variance."""
        normal = independent_sampler(posterior)
        has_no_rows = ~evidence.precision.any(axis=(0, 2, 3))

        def draw(branch: Array, shift: Array, rng: np.random.Generator) -> Array:
            result = normal(branch, shift, rng)
            common = shift[has_no_rows] / self.precision
            own = result[has_no_rows] - common
            result[has_no_rows] = common + own * np.sqrt(rng.exponential(size=own.shape))
            return result

        return draw

    def scale_mixture(self, n_components: int) -> tuple[Array, Array]:
        """Spread points evenly over exponential variances, which make a normal s Laplace."""
        if not n_components:
            return super().scale_mixture(n_components)
        grid = qmc.Sobol(n_components, scramble=False).random_base2(_LOG2_SCALES)
        variances = -np.log(grid + 0.5 / len(grid)) / self.precision
        return np.full(len(grid), 1 / len(grid)), variances - 1 / self.precision

    def scale_mixture_along(self, slopes: Array) -> tuple[Array, Array]:
        """Integrate over each row's variance: one number, however many components there are."""
        if not slopes.size:
            return super().scale_mixture_along(slopes)
        means = slopes**2 / self.precision
        shares, variances = exponential_sum_nodes(means)
        return shares, variances - means.sum(1)


def _first_factors(n_tasks: int, n_components: int) -> Array:
    """Return the precision and shift of the normal distribution closest to the prior."""
    shape = (n_tasks, n_components)
    return np.stack([np.full(shape, 2 / np.pi), np.zeros(shape)])


def _match(mean: Array, covariance: Array) -> tuple[Array, Array, Array]:
    """Return ``E|s|``, ``E sign(s)`` and the normal factors with the same slopes as ``-E|s|``."""
    variance = diagonal(covariance)
    ratio = mean / np.sqrt(2 * variance)
    sign = erf(ratio)
    precision = np.exp(-np.minimum(ratio**2, 200.0)) * np.sqrt(2 / (np.pi * variance))
    return mean * sign + precision * variance, sign, np.stack([precision, precision * mean - sign])


def _evaluate(evidence: LatentEvidence, normal_factors: Array) -> tuple[Array, Array, Array, Array]:
    """Return the posterior that these factors give, each task's bound, and better factors."""
    precision, shift = np.maximum(normal_factors[0], 1e-9), normal_factors[1]
    eye = np.eye(shift.shape[1])
    (mean,), (covariance,), (integral,) = evidence.times_normal(precision[..., None] * eye, shift)
    size, _, better = _match(mean, covariance)
    swap = 0.5 * precision * (mean**2 + diagonal(covariance)) - shift * mean - size
    return mean, covariance, integral + (swap + 0.5 * np.log(np.pi / 2)).sum(1), better


def _fit_factors(
    evidence: LatentEvidence, normal_factors: Array, tolerance: float, max_steps: int
) -> LatentPosterior:
    """Take natural-gradient steps, shortened for any task whose bound would fall."""
    normal_factors = normal_factors.copy()
    mean, covariance, bounds, better = _evaluate(evidence, normal_factors)
    length = np.full(len(bounds), 0.8)
    for _ in range(max_steps):
        change = np.abs(better - normal_factors).max(axis=(0, 2), initial=0.0)
        active = np.flatnonzero(length * change > tolerance)
        if not len(active):
            break
        part = LatentEvidence(
            evidence.precision[:, active], evidence.shift[:, active], evidence.constant[:, active]
        )
        tried = (
            normal_factors[:, active] + length[active, None] * (better - normal_factors)[:, active]
        )
        new_mean, new_covariance, new_bounds, new_better = _evaluate(part, tried)
        rose = new_bounds >= bounds[active] - 1e-13 * (1 + np.abs(new_bounds))
        length[active[~rose]] *= 0.4
        kept = active[rose]
        mean[kept], covariance[kept] = new_mean[rose], new_covariance[rose]
        bounds[kept], better[:, kept] = new_bounds[rose], new_better[:, rose]
        normal_factors[:, kept] = tried[:, rose]
    weights = np.ones((1, len(bounds)))
    return LatentPosterior(
        weights, mean[None], covariance[None], float(bounds.sum()), (normal_factors,)
    )
