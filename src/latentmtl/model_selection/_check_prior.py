"""The two-step goodness of fit of a prior, calibrated by simulation."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.polynomial.legendre import legvander
from scipy.special import chdtrc

from latentmtl._checks import check_number
from latentmtl._estimators.settings import generator
from latentmtl._evidence.interface import with_task_numbers
from latentmtl._numerics.threads import blocks
from latentmtl._rows.rows import Rows
from latentmtl._typing import Array
from latentmtl.likelihoods._standardised import StandardisedLikelihood
from latentmtl.model_selection._sample import Sample
from latentmtl.model_selection._single_task import Separate, log_density_of, weak_penalty
from latentmtl.model_selection._task_prior import TaskPrior, narrow_posterior

_DEGREE = 4
_MIN_PENALTY = 1e-2
"""Keeps the estimates stable in directions that a task's rows barely determine."""


@dataclass(frozen=True, repr=False, eq=False)
class PriorCheck:
    """The result of :func:`check_prior`. Printing it gives a summary.

    Attributes
    ----------
    pvalue : float
        The smallest of the next two attributes' p-values, times their number. A small value says
        that the tasks do not look like draws from the prior.
    weight_pvalues : dict
        For each weight that varies, whether its estimates are spread as the prior predicts.
    distance_pvalue : float
        The same for the tasks' distances from the prior's centre, which reveals outliers and
        correlations that the prior lacks.
    tasks : ndarray of shape (n_tasks,)
        The task ids, in the order of all that follows.
    task_pvalues : ndarray of shape (n_tasks,)
        The share of simulations that lie as far from the centre as the task does.
    coef, intercept : ndarray of shape (n_tasks, n_features) and (n_tasks,)
        Each task's estimates from its own rows.
    ranks : ndarray of shape (n_tasks, len(weight_pvalues))
        Where each estimate falls among its simulations, from 0 to 1. Under the prior, uniform.
    """

    pvalue: float
    weight_pvalues: dict[str, float]
    distance_pvalue: float
    tasks: Array
    task_pvalues: Array
    coef: Array
    intercept: Array
    ranks: Array

    def __repr__(self) -> str:
        name = min(self.weight_pvalues, key=self.weight_pvalues.__getitem__)
        unusual = self.tasks[np.argsort(self.task_pvalues, kind="stable")[:5]]
        return (
            f"Prior check on {len(self.tasks)} tasks: p = {self.pvalue:.2g}\n"
            f"  worst weight: {name} (p = {self.weight_pvalues[name]:.2g})\n"
            f"  distances from the centre: p = {self.distance_pvalue:.2g}\n"
            f"  most unusual tasks: {', '.join(map(str, unusual))}"
        )


def check_prior(
    model: Any,
    X: Any,
    y: Any,
    *,
    task: Any = None,
    n_simulations: int = 199,
    random_state: Any = None,
) -> PriorCheck:
    """Test whether tasks look like draws from a model's prior.

    This is the two-step check in section 6 of Zhang, Ghahramani and Yang. First each task's
    weights are estimated from its rows alone, with a weak ridge. Then the estimates are ranked
    among those from targets that the model simulates for the same rows, which allows for their
    noise in tasks of any size. Neyman's smooth test says whether the ranks are uniform.

    Parameters
    ----------
    model : estimator
        A fitted variational model, or a Pipeline or search that ends in one. The Markov prior is
        refused, since its tasks are not independent draws.
    X, y : data frame or array-like
        Usually the rows that the model was fitted on, and the test is then conservative. On other
        tasks it also detects the error in the fitted parameters.
    task : array-like of shape (n_rows,), default=None
        Task ids, for a model without a ``task_column``.
    n_simulations : int, default=199
        Simulations of each task, at least 19. A task's p-value is at least one in this plus one.
    random_state : int, RandomState or Generator, default=None
        Seeds the simulations.

    Returns
    -------
    PriorCheck
        The p-values, overall and for each weight and task.

    Examples
    --------
    >>> from latentmtl import LatentMTL
    >>> from latentmtl.datasets import make_tasks
    >>> from latentmtl.model_selection import check_prior
    >>> X, y = make_tasks("clusters", n_features=2, n_samples=30, return_X_y=True, random_state=0)
    >>> model = LatentMTL(prior="normal", task_column="task").fit(X, y)
    >>> check_prior(model, X, y, random_state=0).pvalue < 0.01
    True
    """
    check_number("n_simulations", n_simulations, 19, integer=True)
    sample = Sample.read(model, X, y, None, task, "check_prior", as_new=True)
    posterior, rows = narrow_posterior(sample, "check_prior"), sample.long()
    population, rng = posterior.population, generator(random_state)
    if population.prior.ordered:
        raise ValueError(
            f"check_prior needs tasks that are independent draws, and under {population.prior!r} "
            "they are not. Compare it with other priors by evidence_scorer."
        )
    scaling, likelihood = population.scaling, population.likelihood
    prior = TaskPrior.of(posterior, posterior.with_centres(sample.subset, rows))
    codes = rows.observations()[1]
    separate = Separate.of(scaling.design(rows.X), codes, rows.n_tasks)
    offset, penalty = scaling.offset(rows.offset), max(weak_penalty(likelihood), _MIN_PENALTY)
    standardised = StandardisedLikelihood(likelihood, scaling.y_scale)
    log_density = log_density_of(standardised, rows.columns)

    # The real targets go through the same estimator as the simulated ones, in the first place.
    estimates = np.empty((*separate.shape, 1 + n_simulations))
    for block in blocks(1 + n_simulations, len(codes) // 8 + 1):
        weights = prior.draw(estimates[..., block].shape[-1], rng)
        predictor = separate.apply(weights) + np.reshape(offset, (-1, 1))
        targets = _simulate(standardised, predictor, prior.noise, rows, rng)
        if block.start == 0:
            targets[:, 0] = rows.y / scaling.y_scale
        estimates[..., block] = separate.fit(log_density, targets, offset, None, penalty, 1e-6)

    first = int(scaling.intercept)
    kept = population.may_vary & np.concatenate([np.ones(first, bool), scaling.factor > 0])
    names = np.array(["intercept"] * first + list(sample.estimator._feature_names))
    has_rows = rows.counts() > 0
    estimates = estimates[has_rows]
    distances = _distances(estimates[:, kept])
    ranks = _ranks(np.concatenate([estimates[:, kept], distances[:, None]], axis=1), rng)
    pvalues, own = _uniformity(ranks), scaling.weights(estimates[..., 0])
    return PriorCheck(
        pvalue=min(1.0, float(pvalues.min()) * len(pvalues)),
        weight_pvalues=dict(zip(names[kept].tolist(), pvalues[:-1].tolist(), strict=True)),
        distance_pvalue=float(pvalues[-1]),
        tasks=sample.labels[has_rows],
        task_pvalues=(distances >= distances[:, :1] - 1e-9).mean(1),
        coef=own[:, 1:],
        intercept=own[:, 0],
        ranks=ranks[:, :-1],
    )


def _simulate(
    likelihood: StandardisedLikelihood,
    predictor: Array,
    noise: Array,
    rows: Rows,
    rng: np.random.Generator,
) -> Array:
    """Draw standardised targets for linear predictors of shape (n_rows, n_draws)."""
    columns = with_task_numbers(rows.columns, -1 - rows.observations()[1])  # All are new.
    columns = {name: values[:, None] for name, values in columns.items()}
    variance, freedom = noise[..., None]
    if not variance.any():  # The likelihood holds its own scale.
        return likelihood.sample(predictor, columns, rng)
    if np.isfinite(freedom).all():
        variance = variance * freedom / rng.chisquare(freedom, (len(freedom), predictor.shape[1]))
    unit_noise = likelihood.sample(np.zeros(predictor.shape), columns, rng)
    return predictor + np.sqrt(variance)[rows.task] * unit_noise


def _distances(estimates: Array) -> Array:
    """Return Mahalanobis distances within each task's cloud, which treats all its points alike."""
    centred = estimates - estimates.mean(-1, keepdims=True)
    scatter = centred @ centred.swapaxes(1, 2) / centred.shape[-1]
    ridge = 1e-6 * np.einsum("kii->k", scatter) + 1e-12
    solved = np.linalg.solve(scatter + ridge[:, None, None] * np.eye(scatter.shape[1]), centred)
    return (centred * solved).sum(1)


def _ranks(values: Array, rng: np.random.Generator) -> Array:
    """Rank the first value on the last axis, breaking ties at random so that it is uniform."""
    gaps = values - values[..., :1]
    below, tied = (gaps < -1e-9).sum(-1), (np.abs(gaps) <= 1e-9).sum(-1)
    return (below + tied * rng.random(tied.shape)) / values.shape[-1]


def _uniformity(ranks: Array) -> Array:
    """Return the p-value of Neyman's smooth test for each column."""
    basis = legvander(2 * ranks - 1, _DEGREE)[..., 1:] * np.sqrt(2 * np.arange(1, _DEGREE + 1) + 1)
    return chdtrc(_DEGREE, len(ranks) * (basis.mean(0) ** 2).sum(-1))
