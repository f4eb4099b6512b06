"""Scores of how well a fitted model serves tasks that it has not seen."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.utils.metadata_routing import MetadataRequest

from latentmtl._checks import check_number
from latentmtl._estimators.settings import generator
from latentmtl._numerics.threads import threads
from latentmtl._selection.transform import log_jacobian
from latentmtl._typing import Array
from latentmtl.likelihoods._standardised import StandardisedLikelihood
from latentmtl.model_selection import _metrics
from latentmtl.model_selection._sample import Sample
from latentmtl.model_selection._single_task import Separate, log_density_of, weak_penalty
from latentmtl.model_selection._split import deal_rows, shuffle_within
from latentmtl.model_selection._task_prior import TaskPrior, narrow_posterior

_INNER_FOLDS = 5


class _TaskScorer(ABC):
    """A scikit-learn scorer that treats every task as new, and takes ids by metadata routing."""

    def __call__(
        self, estimator: Any, X: Any, y: Any, sample_weight: Any = None, *, task: Any = None
    ) -> float:
        sample = Sample.read(estimator, X, y, sample_weight, task, repr(self), as_new=True)
        with threads(sample.estimator.n_jobs):
            return self._score(sample)

    @abstractmethod
    def _score(self, sample: Sample) -> float: ...

    def get_metadata_routing(self) -> MetadataRequest:
        """Ask for the task ids and the weights."""
        request = MetadataRequest(owner=repr(self))
        for name in ("task", "sample_weight"):
            request.score.add_request(param=name, alias=True)
        return request

    def _accept_sample_weight(self) -> bool:
        """Tell a search that does not use metadata routing to pass the weights on."""
        return True


class _EvidenceScorer(_TaskScorer):
    """Score held-out tasks by their log marginal likelihood, divided by the number of rows.

    It needs no inner split, takes tasks of any size, and compares priors as well as numbers of
    components. It is a lower bound where inference is not exact. Under the Markov prior it is
    conditional on the fitted tasks. Point estimates have no evidence, and are refused. For choices
    it divides by the number of situations.

    Parameters
    ----------
    estimator : estimator
        A fitted model, or a Pipeline or search that ends in one.
    X, y : data frame or array-like
        The rows of the held-out tasks.
    sample_weight : array-like of shape (n_rows,), default=None
        Frequency weights.
    task : array-like of shape (n_rows,), default=None
        Task ids, for a model without a ``task_column``.

    Returns
    -------
    float
        Higher is better.
    """

    def __repr__(self) -> str:
        return "evidence_scorer"

    def _score(self, sample: Sample) -> float:
        model, rows = sample.estimator._posterior(repr(self)), sample.rows
        long = rows.by_observation()[0]
        counted = model.likelihood._is_counted(long.y)
        total = counted.sum() if long.sample_weight is None else long.sample_weight @ counted
        source = model.source(rows)
        jacobian = log_jacobian(source, sample.estimator._schema.transform)
        return (model.conditional_log_evidence(source, sample.subset) + jacobian) / float(total)


class _CoefficientLikelihoodScorer(_TaskScorer):
    """Score held-out tasks by the prior's log-density at their own estimates: equation 19.

    Each task's weights are estimated from its rows alone: by least squares or, for labels and
    counts, with a weak ridge. The score is the mean over tasks, for the weights that vary. Tasks
    whose rows do not determine their weights are left out, and if all are, the call is refused.

    As in the paper, the estimates are taken as exact. Their noise favours a wide prior, so use
    this only where tasks have many more rows than weights, and otherwise ``evidence_scorer``.

    Parameters
    ----------
    estimator : estimator
        A fitted variational model, or a Pipeline or search that ends in one.
    X, y : data frame or array-like
        The rows of the held-out tasks.
    sample_weight : array-like of shape (n_rows,), default=None
        Frequency weights.
    task : array-like of shape (n_rows,), default=None
        Task ids, for a model without a ``task_column``.

    Returns
    -------
    float
        Higher is better. Comparable between models with the same varying weights.
    """

    def __repr__(self) -> str:
        return "coefficient_likelihood_scorer"

    def _score(self, sample: Sample) -> float:
        model, rows = narrow_posterior(sample, repr(self)), sample.long()
        scaling, likelihood = model.population.scaling, model.population.likelihood
        units = np.concatenate([np.ones(int(scaling.intercept)), scaling.factor]) * scaling.y_scale
        design = scaling.design(rows.X)
        separate = Separate.of(design, rows.observations()[1], rows.n_tasks)
        needed = np.count_nonzero(units)
        is_determined = (
            np.linalg.matrix_rank(separate.transpose_times(design), 1e-8, hermitian=True) >= needed
        )
        if not is_determined.any():
            raise ValueError(
                f"{self!r} needs tasks whose rows determine their {needed} weights, but each of "
                f"these {rows.n_tasks} has too few rows or collinear columns. Use evidence_scorer."
            )
        y, offset = rows.y[:, None] / scaling.y_scale, scaling.offset(rows.offset)
        log_density = log_density_of(
            StandardisedLikelihood(likelihood, scaling.y_scale), rows.columns
        )
        estimates = separate.fit(
            log_density, y, offset, rows.sample_weight, weak_penalty(likelihood), 1e-6
        )
        kept = model.population.varying & (units > 0)
        density = TaskPrior.of(model, model.with_centres(sample.subset, rows)).log_density(
            estimates[..., 0], kept
        )
        return float(density[is_determined].mean() - np.log(units[kept]).sum())


@dataclass(frozen=True, repr=False)
class _TransferScorer(_TaskScorer):
    n_shots: int | None
    scoring: Any
    random_state: Any

    def __repr__(self) -> str:
        settings = (f"{name}={value!r}" for name, value in vars(self).items() if value is not None)
        return f"make_transfer_scorer({', '.join(settings)})"

    def _tests(self, task: Array) -> list[Array]:
        """Return masks of the observations to predict, each from all the others."""
        rng = generator(0 if self.random_state is None else self.random_state)
        if self.n_shots is None:
            fold = deal_rows(task, _INNER_FOLDS, rng)
            return [fold == each for each in range(fold.max() + 1)]
        order, sizes = shuffle_within(task, rng), np.bincount(task)
        if sizes.max() <= self.n_shots:
            raise ValueError(
                f"n_shots={self.n_shots} leaves nothing to test on: the largest held-out task has "
                f"{sizes.max()} rows. Use fewer shots."
            )
        is_test = np.empty(len(task), bool)
        is_test[order] = (
            np.arange(len(task)) - (sizes.cumsum() - sizes)[task[order]] >= self.n_shots
        )
        return [is_test]

    def _score(self, sample: Sample) -> float:
        estimator, (row, _, y) = sample.estimator, sample.rows.observations()
        transform = estimator._schema.transform
        y = y if transform is None else transform.inverse(y)
        task, situation = sample.situations()
        tests, parts = [test[situation] for test in self._tests(task)], []
        for test in tests:
            model = estimator._model
            if not test.all():
                model = model.adapt(sample.only(~test), sample.subset)
            parts.append(sample.predict(model, transform)[test])
        tested = np.concatenate([np.flatnonzero(test) for test in tests])
        beside = sample.rows.beside(row[tested])
        return _metrics.score(
            self.scoring,
            estimator.likelihood_.with_columns(beside.columns),
            estimator._schema.classes,
            y[tested],
            np.concatenate(parts),
            beside.sample_weight,
        )


evidence_scorer = _EvidenceScorer()
coefficient_likelihood_scorer = _CoefficientLikelihoodScorer()


def make_transfer_scorer(
    n_shots: int | None = None, scoring: Any = None, random_state: Any = None
) -> Any:
    """Make a scorer that adapts to some rows of each held-out task and predicts the others.

    This is equation 20 of Zhang, Ghahramani and Yang. It serves every prior and likelihood, and
    point estimation too. Use it with :class:`TaskKFold`; a task that the model has seen is
    treated as new. For choices, whole situations take the place of rows.

    Parameters
    ----------
    n_shots : int, default=None
        How many random rows of each task to adapt to. A task with no more than that is not
        tested. None runs five inner folds, so that every row is predicted once.
    scoring : str or scorer, default=None
        A scorer's name, or the result of ``make_scorer``. It is applied once, to the predictions
        of all tasks together. None is minus the likelihood's mean loss: the squared error, log
        loss or deviance, as suits it.
    random_state : int, RandomState or Generator, default=None
        Seeds the choice of rows. With None or an int, all candidates get the same rows.

    Returns
    -------
    callable
        ``scorer(estimator, X, y, sample_weight=None, *, task=None)``, for ``scoring=`` in
        scikit-learn. The estimator may be a Pipeline that ends in the model.

    Examples
    --------
    >>> from sklearn.model_selection import GridSearchCV
    >>> from latentmtl import LatentMTL
    >>> from latentmtl.datasets import make_tasks
    >>> from latentmtl.model_selection import TaskKFold, make_transfer_scorer
    >>> X, y = make_tasks(n_components=2, return_X_y=True, random_state=0)
    >>> search = GridSearchCV(
    ...     LatentMTL(task_column="task"),
    ...     {"n_components": [0, 2]},
    ...     cv=TaskKFold(3, task_column="task", random_state=0),
    ...     scoring=make_transfer_scorer(n_shots=4),
    ... )
    >>> search.fit(X, y).best_params_
    {'n_components': 2}
    """
    if n_shots is not None:
        check_number("n_shots", n_shots, 0, integer=True)
    _metrics.check_scoring(scoring)
    return _TransferScorer(n_shots, scoring, random_state)
