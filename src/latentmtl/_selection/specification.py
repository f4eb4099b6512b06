"""What to fit, in terms that need no frames."""

from dataclasses import dataclass, field

from latentmtl._evidence.layout import NO_EFFECTS, Layout
from latentmtl._model.model import VariationalModel
from latentmtl._rows.feature_map import FeatureMap
from latentmtl._typing import Array
from latentmtl.likelihoods import Likelihood
from latentmtl.priors import Prior

ROUGH_BUDGET, _USUAL_BUDGET, _MAXIMUM_LIKELIHOOD_BUDGET = 1e6, 2e7, 3e8
"""See _solvers/sparse/ordering.py. They pay for about 500, 1,600 and 4,200 crossed coefficients."""


@dataclass(frozen=True)
class Constraints:
    """What a formula can ask for, and the estimator's settings cannot."""

    intercept_varies: bool
    has_mean: Array  # (1 + F,) False where a weight varies about zero
    keeps_origin: Array  # (F,) True where centring the column would change the model


@dataclass(frozen=True)
class Specification:
    """An estimator's settings, checked and resolved."""

    prior: Prior
    likelihood: Likelihood
    n_components: int | None  # None: choose
    covariance_type: str
    may_vary: Array  # (F,) False for a shared feature
    fit_intercept: bool
    fit_mean: bool
    regularization: float
    components_l1: float
    n_init: int
    max_iter: int
    tol: float
    adds_starts: bool = False  # beyond n_init, until clusters are found repeatedly
    features: FeatureMap = field(default_factory=FeatureMap)
    task_features: FeatureMap = field(default_factory=FeatureMap)
    n_predictors: int = 1  # with weights of their own, as each class has
    is_restricted: bool = False  # whether the known loadings are integrated out, as in REML
    constraints: Constraints | None = None
    earlier: VariationalModel | None = None  # whose shared parameters the fit starts from
    layout: Layout = NO_EFFECTS  # of the effects' blocks

    @property
    def has_mean(self) -> Array | None:
        """Which weights a formula lets have a mean, if it constrains any."""
        if self.constraints is None:
            return None
        return self.constraints.has_mean[self.n_predictors - self.n_intercepts :]

    @property
    def has_mean_intercept(self) -> bool:
        """Whether the tasks share a level."""
        is_allowed = self.constraints is None or self.constraints.has_mean[0]
        return bool(self.fit_intercept and self.fit_mean and is_allowed)

    @property
    def has_no_variance(self) -> bool:
        """Whether no weight may differ between tasks, as under a formula with no bar."""
        intercept_varies = self.constraints is None or self.constraints.intercept_varies
        return not (intercept_varies or self.may_vary.any())

    @property
    def n_intercepts(self) -> int:
        """The number of weights that come before the slopes."""
        return self.n_predictors * self.fit_intercept

    @property
    def finishing_budget(self) -> float:
        """The work allowed to each factorisation of the effects in the last run."""
        return _USUAL_BUDGET if self.regularization else _MAXIMUM_LIKELIHOOD_BUDGET
