"""What passes between the engine and a prior that proposes ways out of a local maximum."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from latentmtl._evidence.latent import LatentEvidence, LatentPosterior
from latentmtl._typing import Array
from latentmtl.priors._initial_fit import InitialFit


@dataclass(frozen=True)
class CurrentFit:
    """A fit that EM can no longer improve by much.

    Attributes
    ----------
    posterior : LatentPosterior
        What ``Prior.infer`` found.
    state : ndarray
        The prior's state.
    n_moves : int
        How many moves have led here.
    max_branches : int
        The most branches that fit in memory.
    """

    posterior: LatentPosterior
    state: Array
    n_moves: int
    max_branches: int
    # These two cost a pass over the tasks, which a prior with no moves is spared.
    _evidence: Callable[[], LatentEvidence]
    _pilot: Callable[[], InitialFit]

    @cached_property
    def evidence(self) -> LatentEvidence:
        """Each task's log-likelihood of s."""
        return self._evidence()

    @cached_property
    def pilot(self) -> InitialFit:
        """The tasks' weights as they would be without the components, whatever the branches are."""
        return self._pilot()


@dataclass(frozen=True)
class Move:
    """A new start for EM, which the engine keeps if it ends higher.

    Attributes
    ----------
    state : ndarray
        The prior's state. Its shape may change.
    parents : ndarray of shape (n_branches,)
        For each branch, the old one whose Psi and approximation of the likelihood it starts with.
    mixing : ndarray of shape (n_weights, n_components), default=None
        A new mixing matrix, about the tasks' mean, as from ``Prior.start``.
    spread : ndarray of shape (n_weights,), default=None
        New standard deviations for Psi.
    is_last : bool, default=False
        Whether the move only tidies up. It is then kept if it ends no lower, and ends the search.
    """

    state: Array
    parents: Array
    mixing: Array | None = None
    spread: Array | None = None
    is_last: bool = False
