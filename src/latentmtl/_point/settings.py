"""The public settings of point estimation."""

import math
from numbers import Real
from typing import Any

from latentmtl._checks import check_option
from latentmtl._part import Part


class PointEstimation(Part):
    """Penalised maximum likelihood for ``LatentMTL(inference=...)``, for wide or large data.

    This is section 5.2 of Zhang, Ghahramani and Yang (2008). Memory is linear in the number of
    features per task. There is no posterior, so there are no standard errors or intervals.

    With a task's weights written as ``mean + components.T @ s + e``, the fit minimises minus the
    log-likelihood plus the penalties below. Features keep their scale, as in ``Ridge``, so they
    should be in comparable units. A Gaussian target is standardised and given unit noise.

    Penalties left at ``"auto"`` are chosen by cross-validation on the training rows, to minimise
    the squared error or log loss. Giving the chosen values back, with ``sharing``, repeats the fit.

    Parameters
    ----------
    task_penalty : float or "auto", default="auto"
        Multiplies half the squared length of each task's own deviation ``e``. It is ``alpha`` in
        ``Ridge`` and ``1 / C`` in ``LogisticRegression``. Larger values make tasks more alike.
    latent_penalty : float or "auto", default="auto"
        Multiplies half the squared length of the components, and also half that of ``s`` (normal
        prior) or the sum of its absolute values (Laplace prior). Larger values leave fewer
        components in use, or draw clusters together.
    intercept_penalty : float or "auto", default="auto"
        Takes the place of ``task_penalty`` for the intercept, taken at the mean of the features.
    mean_penalty : float or "auto", default="auto"
        Multiplies half the squared length of the mean weights and of the effects of task features.
        Shared features get the smaller of this and a weak penalty set from their scale.
    sharing : {"auto", "joint", "calibrated", "correlation"}, default="auto"
        "joint" minimises over the components and ``s`` together, as the paper does. "calibrated"
        then rescales slopes and intercepts to calibrate held-out probabilities, and is for labels.
        "correlation" calibrates too, but takes ``s`` from the correlation between the tasks'
        separate fits. It is for labels under the normal prior, with no ``components_l1``.

        "auto" is "joint" unless y holds labels, there are more features than rows and no penalty
        is given. It is then "correlation" where that serves, unless ``n_components`` is given or
        the tasks clearly gain from a common mean, and otherwise "calibrated".

    Examples
    --------
    >>> from latentmtl import LatentMTL, PointEstimation
    >>> model = LatentMTL(prior="laplace", inference=PointEstimation(task_penalty=0.1))
    >>> grid = {"inference__latent_penalty": [0.1, 0.3, 1.0]}  # for GridSearchCV
    """

    def __init__(
        self,
        task_penalty: float | str = "auto",
        latent_penalty: float | str = "auto",
        *,
        intercept_penalty: float | str = "auto",
        mean_penalty: float | str = "auto",
        sharing: str = "auto",
    ) -> None:
        self.task_penalty = task_penalty
        self.latent_penalty = latent_penalty
        self.intercept_penalty = intercept_penalty
        self.mean_penalty = mean_penalty
        self.sharing = sharing


def given_sharing(settings: PointEstimation, obstacle: str | None, likelihood: Any) -> str:
    """Validate ``sharing``, given the setting, if any, that rules out "correlation"."""
    check_option("sharing", settings.sharing, ("auto", "joint", "calibrated", "correlation"))
    if settings.sharing == "calibrated" and likelihood.scale_free:
        raise ValueError(
            f"sharing='calibrated' is for labels, and not for likelihood={likelihood!r}. Use "
            "sharing='joint'."
        )
    if settings.sharing == "correlation" and obstacle:
        raise ValueError(
            f"sharing='correlation' cannot serve {obstacle}: it is for labels under the normal "
            "prior, with no L1 penalty. Use sharing='joint'."
        )
    return settings.sharing


def given_penalties(settings: PointEstimation) -> dict[str, float]:
    """Validate the settings, and return those that are numbers, without the suffix "_penalty"."""
    given = {}
    for name in ("task", "latent", "intercept", "mean"):
        value = getattr(settings, f"{name}_penalty")
        if isinstance(value, str) and value == "auto":
            continue
        if (
            isinstance(value, bool)
            or not isinstance(value, Real)
            or not 0 < float(value) < math.inf
        ):
            raise ValueError(
                f"{name}_penalty={value!r} is not valid. Use a finite number above 0, or 'auto'."
            )
        given[name] = float(value)
    return given
