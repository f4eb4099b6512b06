"""The interface that every prior shares."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from latentmtl._evidence.latent import LatentEvidence, LatentPosterior
from latentmtl._part import Part
from latentmtl._typing import Array
from latentmtl.priors._initial_fit import InitialFit
from latentmtl.priors._moves import CurrentFit, Move
from latentmtl.priors._sampling import LatentSampler, independent_sampler


@dataclass(frozen=True)
class Tasks:
    """What a prior knows of the tasks besides their evidence. Its length is their number.

    Attributes
    ----------
    design : ndarray of shape (n_tasks, 1 + n_task_features)
        A one, then the standardised task features.
    position : ndarray of shape (n_tasks,)
        Steps from the first fitted task; zeros unless the prior is ``ordered``.
    regularization : float
        The estimator's setting, which should multiply any penalty.
    """

    design: Array
    position: Array
    regularization: float

    @classmethod
    def of(cls, task_features: Array, position: Array, regularization: float) -> "Tasks":
        """Put a column of ones before the task features.

        Parameters
        ----------
        task_features : ndarray of shape (n_tasks, n_task_features)
            Standardised.
        position, regularization
            As in the attributes.

        Returns
        -------
        Tasks
            The tasks.
        """
        return cls(
            np.hstack([np.ones((len(position), 1)), task_features]), position, regularization
        )

    def __len__(self) -> int:
        return len(self.position)


@dataclass(frozen=True)
class Expansion:
    """How ``E[log p(s)]`` responds when ``s = T s' + Gamma d`` is folded into the loadings.

    EM is slow to rescale or recentre s once the data pin it down. This lets the engine do so, by
    parameter expansion. Below, s has length H, and d is the first P columns of ``Tasks.design``.

    Attributes
    ----------
    count : float
        The number of independent draws from the prior.
    moment : ndarray of shape (H, H)
        The sum over them of ``E[-grad log p(s) s']``.
    score : ndarray of shape (P, H)
        The sum of ``d E[-grad log p(s)]'``.
    information : ndarray of shape (P * H, P * H)
        The curvature in Gamma.
    """

    count: float
    moment: Array
    score: Array
    information: Array


class Prior(Part, ABC):
    """Base class of the priors on the latent variable s.

    A prior sees each task's log-likelihood as a quadratic in s, whatever the likelihood and the
    form of Psi. Only :meth:`infer` is required. What it learns is its *state*: one float array,
    which the engine holds and may extrapolate.

    Attributes
    ----------
    min_components : int
        The smallest ``n_components`` that makes sense.
    memberships : bool
        Whether s is one-hot, so that components are clusters.
    ordered : bool
        Whether tasks have an order and inform each other's s.
    shares_state : bool
        Whether no part of the state is about single tasks, so that other fits can start from it.
    rotation_invariant : bool
        Whether s is normal, so that a full Psi can do all that the components do.
    precision : float
        One over the variance of each entry of s, if tasks draw s independently from one bump, and
        otherwise 0. With few tasks, intervals then allow for an error in the scale of s.
    point_penalty : {"l2", "l1", "one_hot", None}
        The prior's form under point estimation, if it has one.
    n_starts : int
        What ``n_init="auto"`` means.
    """

    min_components: ClassVar[int] = 1
    memberships: ClassVar[bool] = False
    ordered: ClassVar[bool] = False
    shares_state: ClassVar[bool] = False
    rotation_invariant: ClassVar[bool] = False
    precision: ClassVar[float] = 0.0
    n_starts: ClassVar[int] = 1

    @property
    def point_penalty(self) -> str | None:
        """The prior's form under point estimation, if it has one."""
        return None

    @property
    def gates(self) -> bool:
        """Whether task features act on s, and so do not move the mean."""
        return False

    def check(self) -> None:
        """Raise ``ValueError`` if a setting is not valid."""

    def mean_design(self, tasks: Tasks) -> Array:
        """Return the columns of the tasks' design that move the mean.

        Parameters
        ----------
        tasks : Tasks
            As in :meth:`infer`.

        Returns
        -------
        ndarray of shape (n_tasks, n_columns)
            All of them, or only the ones under a gate.
        """
        return tasks.design[:, :1] if self.gates else tasks.design

    def n_branches(self, n_components: int) -> int:
        """Count the normal distributions that make up a posterior.

        Parameters
        ----------
        n_components : int
            Length of s.

        Returns
        -------
        int
            One by default.
        """
        return 1

    def n_covariances(self, n_components: int) -> int:
        """Count the matrices Psi: one, or one for each branch.

        Parameters
        ----------
        n_components : int
            Length of s.

        Returns
        -------
        int
            One by default.
        """
        return 1

    def complexity(self, n_components: int, n_weights: int, tasks: Tasks) -> tuple[float, float]:
        """Say what ``n_components="auto"`` should charge for this many components.

        Parameters
        ----------
        n_components, n_weights : int
            The shape of the mixing matrix.
        tasks : Tasks
            As in :meth:`infer`.

        Returns
        -------
        n_parameters, slack : float
            The free parameters, and how far the bound is known to lie below the evidence.
        """
        return n_components * n_weights, 0.0

    def components_to_try(self, pilot: InitialFit) -> int:
        """Say how far ``n_components="auto"`` should go on, even if no component has paid yet.

        Parameters
        ----------
        pilot : InitialFit
            A fit with no components.

        Returns
        -------
        int
            Zero by default.
        """
        return 0

    def start(
        self, pilot: InitialFit, n_components: int, tasks: Tasks, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Choose a starting point.

        Parameters
        ----------
        pilot : InitialFit
            A fit with no components.
        n_components : int
            Length of s.
        tasks : Tasks
            As in :meth:`infer`.
        rng : numpy.random.Generator
            The only source of randomness.

        Returns
        -------
        mixing : ndarray of shape (n_weights, n_components)
            By default that fit's principal components.
        state : ndarray
            Empty by default.
        """
        return pilot.factors(n_components, rng)[0], np.zeros(0)

    @abstractmethod
    def infer(self, evidence: LatentEvidence, state: Array, tasks: Tasks) -> LatentPosterior:
        """Combine the prior with all tasks' evidence: the E-step.

        Parameters
        ----------
        evidence : LatentEvidence
            Each task's log-likelihood of s.
        state : ndarray
            What the prior has learned.
        tasks : Tasks
            Their features and positions.

        Returns
        -------
        LatentPosterior
            The posteriors over s and their bound.
        """

    def penalty(self, state: Array, tasks: Tasks) -> float:
        """Return minus the log-density of the regulariser on the state.

        Parameters
        ----------
        state, tasks
            As in :meth:`infer`.

        Returns
        -------
        float
            Zero by default.
        """
        return 0.0

    def expansion(self, posterior: LatentPosterior, state: Array, tasks: Tasks) -> Expansion | None:
        """Offer the engine a rescaling of s, which only speeds up convergence.

        Parameters
        ----------
        posterior : LatentPosterior
            The result of :meth:`infer`.
        state, tasks
            As in :meth:`infer`.

        Returns
        -------
        Expansion or None
            None by default.
        """
        return None

    def update(
        self, posterior: LatentPosterior, state: Array, tasks: Tasks, transform: Array
    ) -> Array:
        """Improve the state: the prior's M-step.

        Parameters
        ----------
        posterior : LatentPosterior
            The result of :meth:`infer`.
        state, tasks
            As in :meth:`infer`.
        transform : ndarray of shape (n_components, n_components)
            T in ``old s = T @ new s``; the identity unless :meth:`expansion` is defined.

        Returns
        -------
        ndarray
            The new state, of the same shape. By default the old one.
        """
        return state

    def moves(self, fit: CurrentFit, tasks: Tasks, rng: np.random.Generator) -> Iterator[Move]:
        """Propose ways out of a local maximum. After one that gains, the engine asks again.

        Parameters
        ----------
        fit : CurrentFit
            Where EM has stopped.
        tasks, rng
            As in :meth:`start`.

        Returns
        -------
        iterator of Move
            The most promising first, since each costs a run of EM. By default none.
        """
        return iter(())

    def freeze(self, posterior: LatentPosterior, state: Array) -> Array:
        """Return what new tasks need to know of the fit.

        Parameters
        ----------
        posterior : LatentPosterior
            The last result of :meth:`infer`.
        state : ndarray
            The last state.

        Returns
        -------
        ndarray
            What is saved with the model. By default the state.
        """
        return state

    def infer_frozen(self, evidence: LatentEvidence, state: Array, tasks: Tasks) -> LatentPosterior:
        """Take the E-step for tasks met after the fit.

        Parameters
        ----------
        evidence, state, tasks
            As in :meth:`infer`, with the state that :meth:`freeze` returned.

        Returns
        -------
        LatentPosterior
            By default that of :meth:`infer`.
        """
        return self.infer(evidence, state, tasks)

    def sampler(
        self, posterior: LatentPosterior, evidence: LatentEvidence, state: Array, tasks: Tasks
    ) -> LatentSampler:
        """Prepare joint draws of s. Define it if tasks share a part of their s.

        Parameters
        ----------
        posterior : LatentPosterior
            Each task's own posterior.
        evidence, state, tasks
            As in :meth:`infer_frozen`. Under an ``ordered`` prior they hold all known tasks.

        Returns
        -------
        callable
            Takes each task's branch, of shape (n_tasks, n_draws); what to add to the evidence's
            ``shift``, of shape (n_tasks, n_components, n_draws); and a generator. It returns s in
            the second shape. By default tasks are independent.
        """
        return independent_sampler(posterior)

    def scale_mixture(self, n_components: int) -> tuple[Array, Array]:
        """Give s in a task with no rows heavier tails than :meth:`infer_frozen`'s normal has.

        Parameters
        ----------
        n_components : int
            Length of s.

        Returns
        -------
        shares : ndarray of shape (n_scales,)
            The probabilities of some normal distributions. By default there is one.
        excess : ndarray of shape (n_scales, n_components)
            By how much the variance of each entry of s exceeds the normal's, in each of them.
        """
        return np.ones(1), np.zeros((1, n_components))

    def scale_mixture_along(self, slopes: Array) -> tuple[Array, Array]:
        """Do as :meth:`scale_mixture` for ``slopes @ s``, which may need far fewer scales.

        Parameters
        ----------
        slopes : ndarray of shape (n_rows, n_components)
            How s moves each row's linear predictor.

        Returns
        -------
        shares, excess : ndarray of shape (n_scales, n_rows)
            By default those that :meth:`scale_mixture` implies.
        """
        shares, excess = self.scale_mixture(slopes.shape[1])
        return np.repeat(shares[:, None], len(slopes), axis=1), excess @ (slopes**2).T

    def labels(self, weights: Array, state: Array) -> Array | None:
        """Name each task's most probable branch.

        Parameters
        ----------
        weights : ndarray of shape (n_branches, n_tasks)
            The probabilities of the branches.
        state : ndarray
            What :meth:`freeze` returned.

        Returns
        -------
        ndarray of shape (n_tasks,) or None
            None for a prior with no clusters.
        """
        return None

    def describe(self, weights: Array, state: Array) -> tuple[dict[str, Any], str | None]:
        """Report on the fit.

        Parameters
        ----------
        weights, state
            As in :meth:`labels`.

        Returns
        -------
        attributes : dict
            The fitted attributes of ``prior_``.
        warning : str or None
            Something that the user should hear about.
        """
        return {}, None


def normalise(logits: Array) -> tuple[Array, Array]:
    """Return the softmax over the first axis, and its log normaliser."""
    largest = logits.max(0)
    # Denormal weights would slow every product that they enter.
    weights = np.exp(np.maximum(logits - largest, -200.0))
    total = weights.sum(0)
    return weights / total, largest + np.log(total)
