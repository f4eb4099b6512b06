"""Clusters of tasks."""

from typing import Any

import numpy as np

from latentmtl._checks import check_flag
from latentmtl._evidence.latent import LatentEvidence, LatentPosterior
from latentmtl._numerics.linalg import solve
from latentmtl._typing import Array
from latentmtl.priors._base import Prior, Tasks, normalise
from latentmtl.priors._initial_fit import InitialFit, cluster_tasks

_LOGIT_VARIANCE = 2.5**2


class MultinomialPrior(Prior):
    """A one-hot s: each task belongs to one of ``n_components`` clusters.

    This is section 4.3 of Zhang, Ghahramani and Yang, with Heskes' two extensions. Inference is
    exact for Gaussian data.

    Parameters
    ----------
    shared_covariance : bool, default=True
        Whether all clusters have the same Psi.
    gated : bool, default=False
        Whether the probabilities of the clusters are a softmax of the ``task_features``, which
        then no longer move the mean.

    Attributes
    ----------
    weights_ : ndarray of shape (n_components,)
        Each cluster's prior probability; under a gate, its share of the tasks.
    empty_clusters_ : ndarray
        The clusters that are no task's most probable one.
    """

    memberships = True
    shares_state = True
    n_starts = 4

    def __init__(self, shared_covariance: bool = True, gated: bool = False) -> None:
        self.shared_covariance = shared_covariance
        self.gated = gated

    @property
    def point_penalty(self) -> str | None:
        """Hard assignments, for plain clusters only."""
        return "one_hot" if self.shared_covariance and not self.gated else None

    @property
    def gates(self) -> bool:
        """Whether task features choose the cluster."""
        return self.gated

    def check(self) -> None:
        """Refuse settings that are not booleans."""
        check_flag("shared_covariance", self.shared_covariance)
        check_flag("gated", self.gated)

    def n_branches(self, n_components: int) -> int:
        """Count one branch for each cluster."""
        return n_components

    def n_covariances(self, n_components: int) -> int:
        """Count one Psi, or one for each cluster."""
        return 1 if self.shared_covariance else n_components

    def complexity(self, n_components: int, n_weights: int, tasks: Tasks) -> tuple[float, float]:
        """Count the centres and the gate."""
        return (n_components - 1) * (n_weights + self._inputs(tasks).shape[1]), 0.0

    def _inputs(self, tasks: Tasks) -> Array:
        return tasks.design if self.gated else tasks.design[:, :1]

    def start(
        self, pilot: InitialFit, n_components: int, tasks: Tasks, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Run k-means on the tasks' weights, in two metrics by turns. The state is the gate."""
        unit = pilot.spread if pilot.attempt % 2 else 1.0
        centres = cluster_tasks(pilot.deviations / unit, n_components, rng)[0] * unit
        return centres.T, np.zeros((n_components, self._inputs(tasks).shape[1]))

    def infer(self, evidence: LatentEvidence, state: Array, tasks: Tasks) -> LatentPosterior:
        """Apply Bayes' rule over the clusters."""
        size = len(state)
        corners, points = np.eye(size), np.zeros((size, size, size))
        logits = state @ self._inputs(tasks).T
        weights, bounds = normalise(
            logits - normalise(logits)[1] + evidence.expected(corners, points)
        )
        return LatentPosterior(weights, corners[:, None], points[:, None], float(bounds.sum()))

    def penalty(self, state: Array, tasks: Tasks) -> float:
        """Put a normal prior on the gate, so that it stays finite."""
        return 0.5 * tasks.regularization * float((state**2).sum()) / _LOGIT_VARIANCE

    def update(
        self, posterior: LatentPosterior, state: Array, tasks: Tasks, transform: Array
    ) -> Array:
        """Take a Newton step on the softmax regression of memberships, halved until it gains."""
        inputs, memberships = self._inputs(tasks), posterior.weights
        ridge = tasks.regularization / _LOGIT_VARIANCE

        def evaluate(gate: Array) -> tuple[Array, float]:
            logits = gate @ inputs.T
            shares, totals = normalise(logits)
            return shares, np.vdot(memberships, logits) - totals.sum() - self.penalty(gate, tasks)

        shares, before = evaluate(state)
        weighted = shares[:, None] * inputs.T  # (H, P, K)
        flat = weighted.reshape(state.size, -1)
        curvature = ridge * np.eye(state.size) - flat @ flat.T
        clusters = np.arange(len(state))
        curvature.reshape(state.shape * 2)[clusters, :, clusters] += weighted @ inputs
        gradient = (memberships - shares) @ inputs - ridge * state
        step = solve(curvature + 1e-8 * np.eye(state.size), gradient.ravel()).reshape(state.shape)
        for length in 0.5 ** np.arange(12):
            if evaluate(state + length * step)[1] >= before - 1e-12 * abs(before):
                return state + length * step
        return state

    def labels(self, weights: Array, state: Array) -> Array:
        """Return each task's most probable cluster."""
        return weights.argmax(0)

    def describe(self, weights: Array, state: Array) -> tuple[dict[str, Any], str | None]:
        """Report the clusters' sizes, and warn of empty ones."""
        empty = np.setdiff1d(np.arange(len(state)), self.labels(weights, state))
        warning = (
            f"{len(empty)} of {len(state)} clusters are empty: {empty.tolist()}. The data support "
            "fewer; lower n_components or use 'auto'."
        )
        shares = weights.mean(1) if self.gated else normalise(state)[0][:, 0]
        attributes = {"weights_": shares, "empty_clusters_": empty}
        return attributes, warning if len(empty) else None
