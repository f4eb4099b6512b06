"""A fitted model's figures in the user's units, the same for every way of fitting."""

from dataclasses import dataclass, field
from typing import Any

from latentmtl._typing import Array


@dataclass(frozen=True)
class Estimates:
    """Weights have the intercept first, as zero if the model has none."""

    coef: Array  # (K, 1 + F)
    coef_std: Array | None
    mean: Array  # (1 + F,) at the mean of the task features
    task_feature_coef: Array  # (Z, 1 + F) of the standardised task features
    components: Array  # (H, 1 + F)
    latent: Array  # (K, H)
    labels: Array | None
    task_covariance: Array  # over the weights that vary
    objectives: Array
    bound: float
    converged: bool
    prior: dict[str, Any] = field(default_factory=dict)
    likelihood: dict[str, Any] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()
