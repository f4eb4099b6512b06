"""A fitted model's figures in the user's units, the same for every way of fitting.

Arrays over the weights have the intercept first, as zero if the model has none. Shapes count K
tasks, F features, Z task features and H components.
"""

from dataclasses import dataclass, field
from typing import Any

from latentmtl._rows.blocks import BlockEstimate
from latentmtl._rows.class_scaling import by_class
from latentmtl._typing import Array
from latentmtl.likelihoods import Likelihood
from latentmtl.priors import Prior


@dataclass(frozen=True)
class Design:
    """What the model's tasks and weights are."""

    counts: Array  # (K,) rows, or the sum of their sample weights
    positions: Array  # (K,) steps under an ordered prior, and otherwise zeros
    gate_inputs: Array  # (K, Z) standardised task features if they choose the cluster, or (K, 0)
    fit_intercept: bool
    may_vary: Array  # (1 + F,) whether a weight may differ between tasks
    has_variance: Array  # (1 + F,) whether the fit found that it does
    centre: Array  # (F,) the features' means, or zeros for a model with no intercept
    units: (
        Array  # (1 + F,) makes weights comparable: the features' spread, or one if scales are kept
    )
    observation: str = "row"  # what ``counts`` counts
    n_classes: int = 0  # if each has weights of its own. Every weight then stands once for each

    def by_class(self, weights: Array) -> Array:
        """Split the last axis, over such weights, into (n_classes, 1 + F)."""
        return by_class(weights, self.n_classes, self.fit_intercept)


@dataclass(frozen=True)
class Method:
    """How the model was fitted, in words for a summary."""

    name: str
    objective_name: str
    details: tuple[tuple[str, str], ...] = ()  # further lines, each with a label
    notes: tuple[str, ...] = ()
    notes_on_weights: tuple[str, ...] = ()


@dataclass(frozen=True)
class Description:
    """All that attributes, tables and plots show."""

    design: Design
    method: Method
    prior: Prior | None  # None for the classical network
    likelihood: Likelihood
    coef: Array  # (K, 1 + F)
    coef_std: Array | None
    mean: Array  # (1 + F,) at the mean of the task features
    task_feature_coef: Array  # (Z, 1 + F) of the standardised task features
    components: Array  # (H, 1 + F)
    latent: Array  # (K, H)
    labels: Array | None
    task_covariance: Array | None  # over the weights that may vary
    objectives: Array
    bound: float
    converged: bool
    attributes: dict[str, Any]  # of the estimator, that only this way of fitting has
    prior_attributes: dict[str, Any] = field(default_factory=dict)
    likelihood_attributes: dict[str, Any] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()
    # The slope between tasks of each column that is centred within them, by its weight's place.
    between_coef: dict[int, float] = field(default_factory=dict)
    regresses_unseen_tasks: bool = False  # whether those have weights other than the mean
    layer_coef: Array | None = None  # (F, n_inputs) if the features are hidden units
    memberships: Array | None = None  # (G, K) the probability of each branch
    # Each number of components that "auto" tried, its bound, and that less its parameters' price.
    candidates: tuple[tuple[int, float, float], ...] = ()
    blocks: tuple[BlockEstimate, ...] = ()  # of all effects, in their order
    effect_sizes: Array | None = None  # (K,) what multiplies those in each task, if anything does


@dataclass(frozen=True)
class PopulationVariances:
    """Variances over the weights, with NaN for what a fit cannot tell."""

    between: Array  # (1 + F,) among tasks that have the same task features
    errors: Array  # (1 + Z, 1 + F) of the mean, then of each row of ``task_feature_coef``
