"""A correction of the linear predictor, learned from held-out observations.

With more features than rows, a weak penalty ranks new rows best, but its probabilities are poor.
Each training row is fitted partly through features that no other row has, so a new row's
predictor moves too little, about an intercept that is too extreme. Three numbers, the same for
every task, mend that and leave each task's ranking alone.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize

from latentmtl._point.objective import Parameters, PenalisedProblem
from latentmtl._typing import Array

# A normal prior about no correction. A few tasks cannot tell the last two numbers apart.
_NO_CORRECTION, _PRIOR_STD = np.array([1.0, 1.0, 0.0]), np.array([1.0, 0.5, 1.0])
# Positive gains keep every ranking, and let `adapt` undo the correction.
_LEAST_GAIN = 0.01


@dataclass(frozen=True)
class Calibration:
    """Multiplies the slopes by one gain, and the intercepts by another before shifting them."""

    slope_gain: float = 1.0
    intercept_gain: float = 1.0
    shift: float = 0.0

    def gains(self, n_weights: int) -> Array:
        """Return the multiplier of each weight, intercept first."""
        return np.r_[self.intercept_gain, np.full(n_weights - 1, self.slope_gain)]

    def apply(self, weights: Parameters) -> Parameters:
        """Return corrected weights. The shift goes to the mean, which is the first covariate."""
        gains = self.gains(len(weights.coef))[:, None]
        coef, task_feature_coef = gains * weights.coef, gains * weights.task_feature_coef
        coef[0] += self.shift
        task_feature_coef[0, :1] += self.shift
        return replace(
            weights,
            mixing=gains * weights.mixing,
            task_feature_coef=task_feature_coef,
            shared=self.slope_gain * weights.shared,
            coef=coef,
        )


def centred_on_training_rows(
    train: PenalisedProblem, test: PenalisedProblem
) -> tuple[PenalisedProblem, PenalisedProblem]:
    """Centre a fold anew. About the centre of all rows, the held-out ones mirror the rest."""
    if not train.varying.constant:
        return train, test
    center = train.observations.row_shares() @ train.varying.matrix
    return (
        replace(train, varying=replace(train.varying, center=center)),
        replace(test, varying=replace(test.varying, center=center)),
    )


def calibrate(
    held_out: list[tuple[PenalisedProblem, Parameters]], *, may_shift: bool
) -> Calibration:
    """Return the most probable correction, given rows and weights that were fitted without them."""
    if not held_out:
        return Calibration()
    terms = []
    for problem, weights in held_out:
        intercepts = problem.varying.constant * weights.coef[0, problem.observations.task]
        from_slopes = problem.predictor(weights) - intercepts
        terms.append(np.c_[from_slopes, intercepts, np.ones(len(intercepts))])

    def loss(numbers: Array) -> tuple[float, Array]:
        distance = (numbers - _NO_CORRECTION) / _PRIOR_STD
        total, gradient = distance @ distance / 2, distance / _PRIOR_STD
        for (problem, _), columns in zip(held_out, terms, strict=True):
            seen = problem.observations
            value, slope, _ = problem.likelihood.log_density(
                seen.y, columns @ numbers + seen.offset
            )
            total -= seen.sample_weight @ value
            gradient -= (seen.sample_weight * slope) @ columns
        return total, gradient

    bounds = [(_LEAST_GAIN, None), (_LEAST_GAIN, None), (None, None) if may_shift else (0, 0)]
    best = optimize.minimize(
        loss, _NO_CORRECTION, jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-12
    )
    return Calibration(*best.x.tolist())
