"""Tasks that duplicate each other, with the number of originals learned."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import betaln, digamma, gammaln

from latentmtl._checks import check_number
from latentmtl._evidence.latent import LatentEvidence, LatentPosterior
from latentmtl._numerics.linalg import invert
from latentmtl._typing import Array
from latentmtl.priors._base import Expansion, Prior, Tasks, normalise
from latentmtl.priors._initial_fit import InitialFit, cluster_tasks

_IN_USE = 0.01
"""Expected number of tasks below which an atom counts as unused."""


@dataclass(frozen=True)
class _Atoms:
    """The best posteriors over atoms and sticks for given memberships, and their bound."""

    memberships: Array  # (T, K)
    evidence: LatentEvidence  # summed over each atom's tasks, with atoms on the task axis
    mean: Array  # (T, H)
    covariance: Array  # (T, H, H)
    log_integrals: Array  # (T,)
    log_weights: Array  # (T,) expected
    bound: float


class DirichletProcessPrior(Prior):
    """Each s is a copy of an atom, and atoms are drawn from a standard normal.

    This is equation 14 of Zhang, Ghahramani and Yang, by truncated stick-breaking.
    ``n_components`` is the dimension of the atoms. A new task may join an atom or start one.

    Parameters
    ----------
    concentration : float, default=1.0
        A new task starts an atom with probability ``concentration / (concentration + n_tasks)``.
    max_atoms : int, default=20
        Where the posterior is truncated. The fit warns if it uses them all.

    Attributes
    ----------
    n_atoms_ : int
        The number of atoms that are some task's most probable one.
    weights_ : ndarray of shape (n_atoms_,)
        The share of the tasks at each of them, in the order of their labels.
    """

    def __init__(self, concentration: float = 1.0, max_atoms: int = 20) -> None:
        self.concentration = concentration
        self.max_atoms = max_atoms

    def check(self) -> None:
        """Refuse settings outside their range."""
        check_number("concentration", self.concentration, 0, strict=True)
        check_number("max_atoms", self.max_atoms, 2, integer=True)

    def n_branches(self, n_components: int) -> int:
        """Count one branch for each atom."""
        return self.max_atoms

    def complexity(self, n_components: int, n_weights: int, tasks: Tasks) -> tuple[float, float]:
        """Count the mixing matrix, less a rotation; the bound already pays for the atoms."""
        return n_components * (n_weights - (n_components - 1) / 2), 0.0

    def start(
        self, pilot: InitialFit, n_components: int, tasks: Tasks, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Start with too many atoms, to be merged. The state is the memberships."""
        mixing, scores = pilot.factors(n_components, rng)
        count = min(self.max_atoms, max(2, len(tasks) // 3))
        return mixing, np.eye(self.max_atoms)[cluster_tasks(scores, count, rng)[1]].T

    def infer(self, evidence: LatentEvidence, state: Array, tasks: Tasks) -> LatentPosterior:
        """Update atoms and memberships in turn, and merge two atoms if that raises the bound."""
        memberships = np.maximum(state, 1e-80)
        atoms = self._atoms(evidence, memberships / memberships.sum(0))
        logits = atoms.log_weights[:, None] + evidence.expected(atoms.mean, atoms.covariance)
        atoms = self._merged(evidence, self._atoms(evidence, normalise(logits)[0]))
        return LatentPosterior(
            atoms.memberships, atoms.mean[:, None], atoms.covariance[:, None], atoms.bound
        )

    def _atoms(self, evidence: LatentEvidence, memberships: Array) -> _Atoms:
        def total(values: Array) -> Array:
            if len(values) == 1:
                return np.tensordot(memberships, values[0], 1)[None]
            return np.einsum("tk,tk...->t...", memberships, values)[None]

        summed = LatentEvidence(
            *map(total, (evidence.precision, evidence.shift, evidence.constant))
        )
        size = evidence.shift.shape[-1]
        (mean,), (covariance,), (integrals,) = summed.times_normal(np.eye(size), np.zeros(size))

        # Breaking the stick for the largest atoms first gives the highest bound.
        counts = memberships.sum(1)
        order = np.argsort(-counts, kind="stable")
        taken = 1 + counts[order]
        left = self.concentration + np.maximum(counts.sum() - counts[order].cumsum(), 0.0)
        passed = digamma(left) - digamma(taken + left)
        log_weights = np.empty(len(counts))
        log_weights[order] = digamma(taken) - digamma(taken + left) + passed.cumsum() - passed
        sticks = (betaln(taken, left) + np.log(self.concentration)).sum()
        bound = integrals.sum() + sticks - np.vdot(memberships, np.log(memberships))
        return _Atoms(memberships, summed, mean, covariance, integrals, log_weights, float(bound))

    def _merged(self, evidence: LatentEvidence, atoms: _Atoms) -> _Atoms:
        """Rank the pairs of atoms by an estimate of the gain, and check the best exactly."""
        counts = atoms.memberships.sum(1)
        used = np.flatnonzero(counts > _IN_USE)
        used = used[np.argsort(-counts[used], kind="stable")]
        first, second = (used[side] for side in np.triu_indices(len(used), 1))
        if not len(first):
            return atoms
        parts = (atoms.evidence.precision, atoms.evidence.shift, atoms.evidence.constant)
        pairs = LatentEvidence(*(part[:, first] + part[:, second] for part in parts))
        size = atoms.mean.shape[1]
        gains = pairs.times_normal(np.eye(size), np.zeros(size))[2][0]
        gains -= atoms.log_integrals[first] + atoms.log_integrals[second]
        gains += gammaln(counts[first] + counts[second] + 1)
        gains -= gammaln(counts[first] + 1) + gammaln(counts[second] + 1)
        roots = np.sqrt(atoms.memberships)
        gains -= 2 * np.log(2) * (roots @ roots.T)[first, second]  # The entropy that is lost.
        best = gains.argmax()
        memberships = atoms.memberships.copy()
        memberships[first[best]] += memberships[second[best]]
        memberships[second[best]] = 1e-80
        merged = self._atoms(evidence, memberships)
        return merged if merged.bound > atoms.bound else atoms

    def expansion(self, posterior: LatentPosterior, state: Array, tasks: Tasks) -> Expansion:
        """Return the moments of the atoms in use."""
        used = posterior.weights.sum(1) > 1e-6
        mean, covariance = posterior.mean[used, 0], posterior.covariance[used, 0]
        return Expansion(
            count=len(mean),
            moment=mean.T @ mean + covariance.sum(0),
            score=mean.sum(0, keepdims=True),
            information=len(mean) * np.eye(mean.shape[1]),
        )

    def update(
        self, posterior: LatentPosterior, state: Array, tasks: Tasks, transform: Array
    ) -> Array:
        """Keep the memberships."""
        return posterior.weights

    def freeze(self, posterior: LatentPosterior, state: Array) -> Array:
        """Return a row for each atom: its label, probability, mean and covariance."""
        counts = posterior.weights.sum(1)
        has_tasks = np.isin(np.arange(len(counts)), posterior.weights.argmax(0))
        order = np.lexsort((-counts, ~has_tasks))
        # The first unused atom is still a draw from the base, so it stands for a new one.
        counts[order[min((counts > _IN_USE).sum(), len(counts) - 1)]] += self.concentration
        covariance = posterior.covariance.reshape(len(counts), -1)
        return np.column_stack(
            [np.argsort(order), counts / counts.sum(), posterior.mean[:, 0], covariance]
        )

    def infer_frozen(self, evidence: LatentEvidence, state: Array, tasks: Tasks) -> LatentPosterior:
        """Treat the atoms' posteriors as a mixture prior, which is exact for one new task."""
        size = evidence.shift.shape[-1]
        centres = state[:, 2 : 2 + size]
        precision, log_determinant = invert(state[:, 2 + size :].reshape(-1, size, size))
        shift = np.einsum("thl,tl->th", precision, centres)
        mean, covariance, integrals = evidence.times_normal(precision[:, None], shift[:, None])
        own = np.log(state[:, 1] + 1e-300) - 0.5 * (log_determinant + (shift * centres).sum(1))
        weights, bounds = normalise(own[:, None] + integrals)
        return LatentPosterior(weights, mean, covariance, float(bounds.sum()))

    def labels(self, weights: Array, state: Array) -> Array:
        """Return each task's most probable atom; the largest is 0."""
        return state[weights.argmax(0), 0].astype(int)

    def describe(self, weights: Array, state: Array) -> tuple[dict[str, Any], str | None]:
        """Report the atoms in use, and warn if there is no room for more."""
        used = np.unique(self.labels(weights, state))
        warning = (
            f"The Dirichlet process uses all of its max_atoms={self.max_atoms} atoms, so the "
            "truncation binds. Raise max_atoms."
        )
        shares = weights.mean(1)[np.argsort(state[:, 0])][used]
        attributes = {"n_atoms_": len(used), "weights_": shares}
        return attributes, warning if len(used) == self.max_atoms else None
