"""Minimisation of the penalised loss from a given start."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from latentmtl._numerics.quasi_newton import descend, steepest_slope
from latentmtl._numerics.solvers import stall_threshold
from latentmtl._point.objective import Parameters, PenalisedProblem, Penalties
from latentmtl._typing import Array

_FIRST_ROUND, _LONGEST_ROUND = 6, 48
_WINDOW = 5


@dataclass(frozen=True)
class Solution:
    """The estimates, the loss after each iteration, and whether it converged."""

    weights: Parameters
    losses: list[float]
    converged: bool


class _Round:
    """The loss as a function of one vector, in coordinates suited to the weights at the start.

    Where a task's rows say little, θ should move with its prior mean m; where they say much, it
    should stay. The vector holds u = θ - follow * m, which makes the Hessian nearly diagonal.
    """

    def __init__(
        self, problem: PenalisedProblem, penalties: Penalties, start: Parameters, frozen: bool
    ) -> None:
        self.problem, self.start = problem, start
        self.free = ["latent"] if penalties.kind in ("l2", "l1") else []
        self.free += ["coef"] if frozen else ["mixing", "task_feature_coef", "shared", "coef"]

        # The floor keeps steps finite where the likelihood has gone flat.
        of_rows = problem.log_density(start)[2] + 1e-4 * problem.likelihood.max_curvature
        totals = problem.observations.by_task(of_rows)
        from_rows = np.outer(problem.varying.power, totals)
        if problem.earlier_loss is not None:
            from_rows += problem.earlier_loss.curvature
        n_dims = len(start.coef)
        self.on_deviations = penalties.on_deviations(n_dims)
        self.follow = self.on_deviations / (self.on_deviations + from_rows)
        on_mean = from_rows * self.follow
        is_l1 = penalties.kind == "l1"
        self.ridge: dict[str, Array | float] = {
            "latent": 0.0 if is_l1 else penalties.latent,
            "mixing": penalties.on_mixing(n_dims),
            "task_feature_coef": penalties.on_task_feature_coef(n_dims),
            "shared": penalties.on_shared(),
        }
        on_shared = np.outer(problem.shared.power, totals.sum())
        curvature = {
            "latent": (start.mixing**2).T @ on_mean + penalties.latent,
            "mixing": on_mean @ (start.latent**2).T + self.ridge["mixing"],
            "task_feature_coef": on_mean @ (problem.covariates**2).T
            + self.ridge["task_feature_coef"],
            "shared": on_shared + self.ridge["shared"],
            "coef": from_rows + self.on_deviations,
        }
        self.curvature = self._pack(curvature)
        self.curvature[self.curvature <= 0] = 1.0

        l1 = [np.zeros(0)]
        if "latent" in self.free:
            l1.append(np.full(start.latent.size, penalties.latent * is_l1))
        if "mixing" in self.free and penalties.components_l1:
            on_mixing = np.full(start.mixing.shape, penalties.components_l1)
            on_mixing[0] = 0
            l1.append(on_mixing.ravel())
        self.l1 = np.trim_zeros(np.concatenate(l1), "b")
        own = start.coef - self.follow * problem.prior_mean(start)
        self.x = self._pack(vars(start) | {"coef": own})

    def _pack(self, parts: dict[str, Array]) -> Array:
        return np.concatenate([parts[name] for name in self.free], axis=None)

    def unpack(self, x: Array) -> tuple[Parameters, Array]:
        """Return the weights that a vector stands for, and their prior mean."""
        parts, begin = dict(vars(self.start)), 0
        for name in self.free:
            like = parts[name]
            parts[name] = x[begin : begin + like.size].reshape(like.shape)
            begin += like.size
        mean = self.problem.prior_mean(Parameters(**parts))
        parts["coef"] = parts["coef"] + self.follow * mean
        return Parameters(**parts), mean

    def smooth(self, x: Array) -> tuple[float, Array]:
        """Return the loss without its L1 terms, and the gradient."""
        problem, observations = self.problem, self.problem.observations
        weights, mean = self.unpack(x)
        value, slope, _ = problem.log_density(weights)
        slope = -observations.sample_weight * slope
        deviation = weights.coef - mean
        of_penalty = self.on_deviations * deviation
        loss = np.vdot(of_penalty, deviation) / 2 - observations.sample_weight @ value
        on_coef = problem.design.transpose(slope) + of_penalty
        if problem.earlier_loss is not None:
            remembered, on_remembered = problem.earlier_loss.loss(weights.coef)
            loss += remembered.sum()
            on_coef += on_remembered
        on_mean = self.follow * on_coef - of_penalty

        gradient = {"coef": on_coef}
        if "latent" in self.free:
            gradient["latent"] = weights.mixing.T @ on_mean
        if "mixing" in self.free:
            gradient["mixing"] = on_mean @ weights.latent.T
            gradient["task_feature_coef"] = on_mean @ problem.covariates.T
            by_row = np.bincount(observations.row, slope, observations.n_rows)[:, None]
            products = problem.shared.transposed @ by_row
            gradient["shared"] = problem.shared.contract(by_row.sum(0), products)
        for name in self.free[:-1]:
            part = getattr(weights, name)
            of_penalty = self.ridge[name] * part
            loss += np.vdot(of_penalty, part) / 2
            gradient[name] += of_penalty
        return float(loss), self._pack(gradient)

    def promised_gain(self) -> float:
        """Return how much a Newton step from the start should lower the loss."""
        slope = steepest_slope(self.x, self.smooth(self.x)[1], self.l1)
        return 0.5 * float(slope @ (slope / self.curvature))


def minimize(
    problem: PenalisedProblem,
    penalties: Penalties,
    start: Parameters,
    *,
    max_iter: int,
    tol: float,
    frozen: bool = False,
    report: Callable[[float], None] | None = None,
) -> Solution:
    """Lower the loss until five iterations together gain less than ``tol`` times its size.

    Cluster memberships and held latent weights stay as they are. With ``frozen``, so does all that
    the tasks share, and the loss leaves out the penalties on it.
    """
    weights, length = start, _FIRST_ROUND
    losses: list[float] = []
    converged = False
    while not converged and len(losses) < max_iter:
        current = _Round(problem, penalties, weights, frozen)
        x, stop = current.x, min(len(losses) + length, max_iter)
        for x, loss in descend(current.smooth, current.x, current.curvature, current.l1):  # noqa: B007
            # A change of coordinates can move the loss by a rounding error.
            losses.append(min([loss, *losses[-1:]]))
            if report is not None:
                report(-losses[-1])
            converged = len(losses) > _WINDOW and losses[-1 - _WINDOW] - loss <= tol * abs(loss)
            if converged or len(losses) == stop:
                break
        if x is current.x:
            if not losses:
                on_l1 = float(current.l1 @ np.abs(x[: len(current.l1)]))
                losses.append(current.smooth(x)[0] + on_l1)
                if report is not None:
                    report(-losses[-1])
            # No step lowers the loss. That is a minimum only if the slope promises nothing either.
            is_flat = current.promised_gain() <= stall_threshold(tol * abs(losses[-1]))
            return Solution(current.unpack(x)[0], losses, is_flat)
        weights, length = current.unpack(x)[0], min(2 * length, _LONGEST_ROUND)
    return Solution(weights, losses, converged)
