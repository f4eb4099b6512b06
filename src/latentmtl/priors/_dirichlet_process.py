"""Tasks that duplicate each other, with the number of originals learned."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import betaln, digamma, gammaln

from latentmtl._checks import check_number
from latentmtl._evidence.latent import LatentEvidence, LatentPosterior
from latentmtl._numerics.linalg import invert, square_root
from latentmtl._typing import Array
from latentmtl._warnings import warn
from latentmtl.priors._base import Expansion, Prior, Tasks, normalise
from latentmtl.priors._initial_fit import InitialFit, cluster_tasks
from latentmtl.priors._moves import CurrentFit, Move
from latentmtl.priors._partitions import best_cut, cluster_centres, splits, sum_by_label
from latentmtl.priors._sampling import LatentSampler, in_branch, symmetric_root, times_each

_IN_USE = 0.01
"""Expected number of tasks below which an atom counts as unused."""
_FIRST_ATOMS, _MOST_ATOMS = 12, 1000
_SPARE_ATOMS = 2
"""Unused atoms that a move leaves, one of which stands for the atom that a new task may start."""
_NEIGHBOURS = 5
_CLEAR_RATIO, _PRECISE_SHARE = 4.0, 0.8
_EMPTY = 1e-80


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
    The fit merges atoms, splits them and gives birth to new ones, while that raises the bound.

    Parameters
    ----------
    concentration : float, default=1.0
        A new task starts an atom with probability ``concentration / (concentration + n_tasks)``.
    max_atoms : int or "auto", default="auto"
        The most atoms. The truncation grows with the atoms that the fit finds, up to this number;
        "auto" is 1,000, or as many as fit in memory. The fit warns if it uses them all.

    Attributes
    ----------
    n_atoms_ : int
        The number of atoms that are some task's most probable one.
    weights_ : ndarray of shape (n_atoms_,)
        The share of the tasks at each of them, in the order of their labels.
    """

    def __init__(self, concentration: float = 1.0, max_atoms: int | str = "auto") -> None:
        self.concentration = concentration
        self.max_atoms = max_atoms

    def check(self) -> None:
        """Refuse settings outside their range."""
        check_number("concentration", self.concentration, 0, strict=True)
        check_number("max_atoms", self.max_atoms, 2, integer=True, auto=True)

    @property
    def _most_atoms(self) -> int:
        return _MOST_ATOMS if self.max_atoms == "auto" else int(self.max_atoms)

    def n_branches(self, n_components: int) -> int:
        """Count one branch for each atom of the first truncation."""
        return min(self._most_atoms, _FIRST_ATOMS)

    def complexity(self, n_components: int, n_weights: int, tasks: Tasks) -> tuple[float, float]:
        """Count the mixing matrix, less a rotation; the bound already pays for the atoms."""
        return n_components * (n_weights - (n_components - 1) / 2), 0.0

    def components_to_try(self, pilot: InitialFit) -> int:
        """Count the directions in which groups of tasks differ far more than their members do.

        Until the atoms have nearly all of these, Psi hides the groups and no component pays.
        """
        labels = best_cut(pilot.deviations, self.concentration, self._most_atoms)
        centres = cluster_centres(pilot.deviations, labels)[labels]
        n_free = (len(labels) - labels.max() - 1) * centres.shape[1]
        within = ((pilot.deviations - centres) ** 2).sum() / max(n_free, 1)
        between = np.linalg.svd(centres - centres.mean(0), compute_uv=False) ** 2 / len(labels)
        return int((between > _CLEAR_RATIO * within + 1e-12).sum())

    def start(
        self, pilot: InitialFit, n_components: int, tasks: Tasks, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Start with too many atoms, to be merged. The state is the memberships."""
        mixing, scores = pilot.factors(n_components, rng)
        n_atoms = self.n_branches(n_components)
        count = min(n_atoms, max(2, len(tasks) // 3))
        return mixing, np.eye(n_atoms)[cluster_tasks(scores, count, rng)[1]].T

    def infer(self, evidence: LatentEvidence, state: Array, tasks: Tasks) -> LatentPosterior:
        """Update atoms and memberships in turn, and merge atoms where that raises the bound."""
        memberships = np.maximum(state, _EMPTY)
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
        """Rank pairs of neighbours by an estimate of the gain, and check the best exactly."""
        counts = atoms.memberships.sum(1)
        used = np.flatnonzero(counts > _IN_USE)
        used = used[np.argsort(-counts[used], kind="stable")]
        if len(used) < 2:
            return atoms
        metric = square_root(atoms.evidence.precision[0].sum(0))
        first, second = used[_neighbours(atoms.mean[used] @ metric)]
        parts = (atoms.evidence.precision, atoms.evidence.shift, atoms.evidence.constant)
        pairs = LatentEvidence(*(part[:, first] + part[:, second] for part in parts))
        size = atoms.mean.shape[1]
        gains = pairs.times_normal(np.eye(size), np.zeros(size))[2][0]
        gains -= atoms.log_integrals[first] + atoms.log_integrals[second]
        gains += gammaln(counts[first] + counts[second] + 1)
        gains -= gammaln(counts[first] + 1) + gammaln(counts[second] + 1)
        roots = np.sqrt(atoms.memberships)
        gains -= 2 * np.log(2) * (roots @ roots.T)[first, second]  # The entropy that is lost.
        pairs_to_merge: list[int] = []
        is_free = np.ones(len(counts), bool)
        for pair in np.argsort(-gains, kind="stable")[: max(1, (gains > 0).sum())]:
            if is_free[first[pair]] and is_free[second[pair]]:
                is_free[[first[pair], second[pair]]] = False
                pairs_to_merge.append(pair)
        for count in sorted({len(pairs_to_merge), 1}, reverse=True):
            chosen, memberships = pairs_to_merge[:count], atoms.memberships.copy()
            memberships[first[chosen]] += memberships[second[chosen]]
            memberships[second[chosen]] = _EMPTY
            merged = self._atoms(evidence, memberships)
            if merged.bound > atoms.bound:
                return merged
        return atoms

    def moves(self, fit: CurrentFit, tasks: Tasks, rng: np.random.Generator) -> Iterator[Move]:
        """Regroup all tasks, then split atoms, and at last fit the truncation to those in use."""
        memberships, most = fit.posterior.weights, min(self._most_atoms, fit.max_branches)
        labels, used = memberships.argmax(0), np.flatnonzero(memberships.sum(1) > _IN_USE)
        if not fit.n_moves:
            yield from self._regroupings(fit, most, rng)

        gains, leaves = splits(fit.evidence, labels, self.concentration)
        gainful = np.argsort(-gains, kind="stable")[: min((gains > 0).sum(), most - len(used))]
        for count in sorted({len(gainful), min(len(gainful), 1)} - {0}, reverse=True):
            parents = gainful[:count]
            born = memberships[parents] * (leaves & (labels == parents[:, None]))
            kept = memberships.copy()
            kept[parents] -= born
            yield _move(np.vstack([kept[used], born]), np.r_[used, parents], most)

        resized = _move(memberships[used], used, most)
        if len(resized.state) != len(memberships):
            yield replace(resized, is_last=True)

    def _regroupings(self, fit: CurrentFit, most: int, rng: np.random.Generator) -> Iterator[Move]:
        """Start afresh from any clustering of the tasks' own weights that shows more atoms."""
        pilot, old, size = fit.pilot, fit.posterior.weights, fit.evidence.shift.shape[-1]
        counts_tried = {len(np.unique(old.argmax(0)))}
        views = (pilot.deviations, pilot.factors(size, rng)[1])
        cuts = [best_cut(points, self.concentration, most + 1) for points in views]
        # Estimates from a few rows each fall into groups for no better reason than equal targets.
        are_precise = pilot.deviations.var(0).sum() > _PRECISE_SHARE * (pilot.spread**2).sum()
        if are_precise and all(labels.max() == most for labels in cuts):
            # The fit may then end far below the limit, with a Psi that covers the lost atoms.
            warn(f"The Dirichlet process sees more groups of tasks than {self._limit(most)}")
        for labels in cuts:
            labels = np.minimum(labels, most - 1)
            count = labels.max() + 1
            if count < min(counts_tried) or count in counts_tried:
                continue
            counts_tried.add(count)
            centres = cluster_centres(pilot.deviations, labels)
            within = np.sqrt(((pilot.deviations - centres[labels]) ** 2).mean(0))
            parents = sum_by_label(old.T, labels, count).argmax(1)
            yield replace(
                _move((labels == np.arange(count)[:, None]).astype(float), parents, most),
                mixing=InitialFit(centres[labels], pilot.spread).factors(size, rng)[0],
                spread=np.maximum(within, 0.02 * pilot.spread),
            )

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

    def sampler(
        self, posterior: LatentPosterior, evidence: LatentEvidence, state: Array, tasks: Tasks
    ) -> LatentSampler:
        """Draw each atom once, for all tasks that copy it. No one task's shift moves an atom."""
        root = symmetric_root(posterior.covariance)

        def draw(branch: Array, shift: Array, rng: np.random.Generator) -> Array:
            _, size, count = shift.shape
            noise = rng.standard_normal((len(root), count, size))[branch, np.arange(count)]
            errors = times_each(root, branch, noise.swapaxes(1, 2))
            return errors + in_branch(posterior.mean, branch).swapaxes(1, 2)

        return draw

    def labels(self, weights: Array, state: Array) -> Array:
        """Return each task's most probable atom; the largest is 0."""
        return state[weights.argmax(0), 0].astype(int)

    def describe(self, weights: Array, state: Array) -> tuple[dict[str, Any], str | None]:
        """Report the atoms in use, and warn if there is no room for more."""
        used = np.unique(self.labels(weights, state))
        warning = f"The Dirichlet process uses all of {self._limit(len(state))}"
        shares = weights.mean(1)[np.argsort(state[:, 0])][used]
        attributes = {"n_atoms_": len(used), "weights_": shares}
        return attributes, warning if len(used) == len(state) else None

    def _limit(self, n_atoms: int) -> str:
        """End a warning by saying what holds the atoms to this number, and what to do."""
        if n_atoms == self._most_atoms:
            return f"its max_atoms={n_atoms} atoms, so the truncation binds. Raise max_atoms."
        return (
            f"the {n_atoms} atoms that the fit had room for, so the truncation binds. If the "
            "tasks vary continuously, use prior='normal'."
        )


def _neighbours(points: Array) -> Array:
    """Return the pairs, as columns with the lower number first, in which one is near the other."""
    nearest = np.argsort(cdist(points, points), axis=1, kind="stable")[:, : _NEIGHBOURS + 1]
    is_near = np.zeros((len(points), len(points)), bool)
    np.put_along_axis(is_near, nearest, True, axis=1)
    return np.array(np.nonzero(np.triu(is_near | is_near.T, 1)))


def _move(memberships: Array, parents: Array, most: int) -> Move:
    """Return the move to these memberships, with spare atoms as far as there is room."""
    spare = min(_SPARE_ATOMS, most - len(memberships))
    return Move(np.pad(memberships, ((0, spare), (0, 0))), np.pad(parents, (0, spare), "edge"))
