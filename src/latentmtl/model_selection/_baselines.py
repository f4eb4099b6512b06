"""A model beside one pooled fit and a separate fit for each task."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import get_config
from sklearn.base import clone
from sklearn.model_selection import KFold, check_cv

from latentmtl._data.tables import as_frame, take_rows
from latentmtl._distributed import refuse_dask
from latentmtl._estimators.base import TaskEstimator
from latentmtl._estimators.settings import generator
from latentmtl._rows.scaling import Moments, reciprocal
from latentmtl._typing import Array, Matrix
from latentmtl.likelihoods._base import Likelihood
from latentmtl.likelihoods._predictor import Predictor
from latentmtl.likelihoods._standardised import StandardisedLikelihood
from latentmtl.model_selection import _metrics
from latentmtl.model_selection._comparison import METHODS, Comparison
from latentmtl.model_selection._sample import Sample, find_model
from latentmtl.model_selection._single_task import Separate, log_density_of, weak_penalty
from latentmtl.model_selection._softmax_baselines import softmax_baselines
from latentmtl.model_selection._split import WithinTaskKFold, deal_rows

_PENALTIES = 10.0 ** np.array([-2, -1, -0.5, 0, 0.5, 1, 1.5, 2, 2.5, 3, 4, 5])
_INNER_FOLDS = 5
_TOLERANCE = 1e-4


def compare_baselines(
    model: Any,
    X: Any,
    y: Any,
    cv: Any = None,
    scoring: Any = None,
    *,
    task: Any = None,
    random_state: Any = None,
) -> Comparison:
    """Cross-validate a model beside pooled and separate fits, to see whether sharing helps.

    Both baselines are ridge fits with the model's likelihood, features, offset and choice of
    intercept. "pooled" is one fit to all rows, task features included. "separate" is a fit for
    each task, and predicts the overall mean for a task with no training rows. Each has one
    penalty, chosen from twelve by five inner folds of the training rows. Dense columns are
    standardised, and sparse ones keep their relative scales. For choices and several classes
    they are multinomial logits, and for choices the folds and the loss go by situations.

    Parameters
    ----------
    model : estimator
        A model, or a Pipeline or search that ends in one. It is cloned for each fold.
    X, y : data frame or array-like
        The data, as ``fit`` takes it.
    cv : int, splitter or iterable of splits, default=None
        An int is the number of folds of :class:`WithinTaskKFold`, or of a shuffled ``KFold`` for
        a 2-D y. None is 5. A splitter gets the task ids as ``groups``.
    scoring : str or scorer, default=None
        A scorer's name, or the result of ``make_scorer``, applied to the held-out predictions of
        all folds together. None is minus the likelihood's mean loss: the squared error, log loss
        or deviance, as suits it. Single tasks are always judged by that loss, which exists for
        tasks of one row or one class too.
    task : array-like of shape (n_rows,), default=None
        Task ids, for a model without a ``task_column``.
    random_state : int, RandomState or Generator, default=None
        Seeds the default folds and the inner ones.

    Returns
    -------
    Comparison
        The scores overall and by task size, and the share of tasks that the model makes worse.

    Examples
    --------
    >>> from latentmtl import LatentMTL
    >>> from latentmtl.datasets import make_tasks
    >>> from latentmtl.model_selection import compare_baselines
    >>> X, y = make_tasks(return_X_y=True, random_state=0)
    >>> scores = compare_baselines(LatentMTL(task_column="task"), X, y, random_state=0).scores
    >>> scores["model"] > scores["separate"] > scores["pooled"]
    True
    """
    inner, prefix = find_model(model, "compare_baselines")
    refuse_dask("compare_baselines", X, y, task)
    _metrics.check_scoring(scoring)
    rng = generator(random_state)
    key = "task" if get_config()["enable_metadata_routing"] else f"{prefix}task"
    folds = []
    for train, test in _splits(cv, inner, X, y, task, rng):
        (X_train, y_train, train_ids), (X_test, y_test, test_ids) = (
            [None if part is None else take_rows(part, rows) for part in (X, y, task)]
            for rows in (train, test)
        )
        fitted = clone(model).fit(X_train, y_train, **({} if task is None else {key: train_ids}))
        seen = Sample.read(fitted, X_train, y_train, None, train_ids, "", as_new=False)
        held_out = Sample.read(fitted, X_test, y_test, None, test_ids, "", as_new=False)
        folds.append(_Fold.of(seen, held_out, rng))
    if not folds:
        raise ValueError(f"cv={cv!r} gave no splits. Pass a splitter, or a list of splits.")
    return _summarise(folds, seen.estimator, scoring)


def _splits(cv: Any, model: Any, X: Any, y: Any, task: Any, rng: np.random.Generator) -> Any:
    frame, seed = as_frame(X), int(rng.integers(2**31))
    if task is None and frame is not None and model.task_column in frame.columns:
        task = frame.get_column(model.task_column).to_native()
    if cv is not None and not isinstance(cv, Integral):
        return check_cv(cv).split(X, y, task)
    n_splits = 5 if cv is None else int(cv)
    if task is not None:
        situations = getattr(model.likelihood, "situation_column", None)
        splitter = WithinTaskKFold(n_splits, random_state=seed, situation_column=situations)
        return splitter.split(X, groups=task)
    if model.task_column is None and len(np.shape(y)) == 2:
        return KFold(n_splits, shuffle=True, random_state=seed).split(X)
    raise ValueError(
        f"compare_baselines needs task ids, but task_column={model.task_column!r} is not a column "
        "of X. Name that column, pass task= or a 2-D y, or give a splitter as cv."
    )


@dataclass(frozen=True)
class _Data:
    """Observations, as one baseline sees them."""

    design: Matrix
    y: Array
    offset: Array
    task: Array
    columns: dict[str, Array]  # the likelihood's own

    def take(self, chosen: Array) -> "_Data":
        rows = np.flatnonzero(chosen)
        columns = {name: values[rows] for name, values in self.columns.items()}
        return _Data(self.design[rows], self.y[rows], self.offset[rows], self.task[rows], columns)


@dataclass(frozen=True)
class _Ridge:
    """A baseline: a ridge fit for each of some tasks."""

    likelihood: Likelihood
    y_scale: float  # what targets have been divided by
    fit_intercept: bool
    n_tasks: int

    def linear(self, train: _Data, test: _Data, penalties: Array) -> Array:
        """Return the test rows' linear predictors, with a column for each penalty."""
        penalty = np.tile(penalties, (train.design.shape[1], 1))
        penalty[: int(self.fit_intercept)] = weak_penalty(self.likelihood)
        standardised = StandardisedLikelihood(self.likelihood, self.y_scale)
        weights = Separate.of(train.design, train.task, self.n_tasks).fit(
            log_density_of(standardised, train.columns),
            train.y[:, None],
            train.offset,
            None,
            penalty,
            _TOLERANCE,
        )
        linear = Separate.of(test.design, test.task, self.n_tasks).apply(weights)
        return linear + test.offset[:, None]

    def predict(self, train: _Data, test: _Data, penalties: Array) -> Array:
        """Return the test rows' means in the user's units, or their log-odds."""
        linear, likelihood = self.y_scale * self.linear(train, test, penalties), self._of(test)
        if likelihood.identity_link:
            return linear
        if likelihood.is_classifier:
            return likelihood.log_odds(Predictor.known(linear))
        return likelihood.predictive_moments(Predictor.known(linear))[0]

    def _of(self, data: _Data) -> Likelihood:
        return self.likelihood.with_columns({k: v[:, None] for k, v in data.columns.items()})

    def tune(self, data: _Data, fold: Array, penalties: Array) -> Array:
        """Return the penalty with the least loss over inner folds, in an array of one."""
        total = np.zeros(len(penalties))
        for each in range(fold.max() + 1):
            train, test = data.take(fold != each), data.take(fold == each)
            predicted = self.predict(train, test, penalties)
            total += self._of(test).loss(self.y_scale * test.y[:, None], predicted).sum(0)
        return penalties[[total.argmin()]]


@dataclass(frozen=True)
class _Fold:
    """One fold's held-out observations."""

    labels: Array  # of each observation's task
    sizes: Array  # that task's observations in the training and the test rows together
    y: Array
    predicted: Array  # (3, n, ...) in the order of METHODS
    losses: Array  # (3, n)
    likeliest: Array  # (3, n) the classes to predict, if there are any
    penalties: list[float]

    @classmethod
    def of(cls, seen: Sample, held_out: Sample, rng: np.random.Generator) -> "_Fold":
        model, rows = seen.estimator._model, held_out.long()
        likelihood = model.likelihood.with_columns(rows.columns)
        classes = seen.estimator._schema.classes
        fit = softmax_baselines if likelihood._has_alternatives else _ridge_baselines
        baselines, penalties = zip(*fit(seen, held_out, _PENALTIES, _INNER_FOLDS, rng), strict=True)
        predicted = np.array([held_out.predict(model), *baselines])
        losses = np.array([likelihood.loss(rows.y, each) for each in predicted])
        likeliest = np.zeros(losses.shape, np.intp)
        if classes is not None:
            likeliest[:] = [likelihood._likeliest(each, len(classes)) for each in predicted]
        everyone = np.concatenate(
            [each.subset.index[each.situations()[0]] for each in (seen, held_out)]
        )
        sizes = np.bincount(everyone)[held_out.subset.index[rows.task]]
        return cls(
            held_out.labels[rows.task], sizes, rows.y, predicted, losses, likeliest, list(penalties)
        )


def _ridge_baselines(
    seen: Sample, held_out: Sample, penalties: Array, n_folds: int, rng: np.random.Generator
) -> list[tuple[Array, float]]:
    """Return the pooled and then the separate predictions, each with the penalty that it chose."""
    estimator = seen.estimator
    likelihood, intercept = estimator.likelihood_, getattr(estimator, "fit_intercept", True)
    samples, parts = (seen, held_out), (seen.without_effects(), held_out.without_effects())
    stack = sparse.vstack if sparse.issparse(parts[0].X) else np.vstack
    X, y = stack([part.X for part in parts]), np.concatenate([part.y for part in parts])
    offset = np.concatenate(
        [np.zeros(len(part.y)) if part.offset is None else part.offset for part in parts]
    )
    codes = [sample.rows.observations()[1] for sample in samples]
    task = np.concatenate([s.subset.index[c] for s, c in zip(samples, codes, strict=True)])
    described = np.vstack([s.subset.task_features[c] for s, c in zip(samples, codes, strict=True)])
    columns = {k: np.concatenate([part.columns[k] for part in parts]) for k in parts[0].columns}
    is_train = np.arange(len(y)) < len(codes[0])

    # The solver's tolerance is in log-likelihood, so real targets get a unit of their own.
    guess = likelihood.with_columns(columns).working_response(y, offset)[is_train]
    unit = (float(guess.std()) or 1.0) if likelihood.identity_link else 1.0
    scaled, offset, zeros = y / unit, offset / unit, np.zeros(len(y), np.intp)
    if intercept:  # Intercepts then start from the overall level.
        start = offset + guess.mean() / unit
        level = _Data(np.ones((len(y), 1)), scaled, start, zeros, columns)
        overall = _Ridge(likelihood, unit, True, 1).linear(level.take(is_train), level, np.ones(1))
        offset = overall[:, 0]

    design = _standardise(X, is_train, intercept)
    pooled = sparse.hstack([design, sparse.csr_array(described)], format="csr")
    inner = deal_rows(codes[0], n_folds, rng)
    result = []
    for data in (
        _Data(pooled, scaled, offset, zeros, columns),
        _Data(design, scaled, offset, task, columns),
    ):
        ridge = _Ridge(likelihood, unit, intercept, data.task.max() + 1)
        train = data.take(is_train)
        best = ridge.tune(train, inner, penalties)
        result.append((ridge.predict(train, data.take(~is_train), best)[:, 0], float(best[0])))
    return result


def _standardise(X: Matrix, is_train: Array, intercept: bool) -> sparse.csr_array:
    """Scale the columns as the training rows suggest, after a column of ones if one is wanted."""
    is_sparse = sparse.issparse(X)
    X = sparse.csr_array(X) if is_sparse else X
    origin, spread = np.zeros(0), np.zeros(0)
    if X.shape[1]:
        origin, spread = Moments.of(X[np.flatnonzero(is_train)], None).standardise(intercept)
    if is_sparse:
        X = X / (np.sqrt(np.mean(spread**2)) or 1.0)
    else:
        X = sparse.csr_array((X - origin) * reciprocal(spread))
    ones = sparse.csr_array(np.ones((X.shape[0], int(intercept))))
    return sparse.hstack([ones, X], format="csr")


def _summarise(folds: list[_Fold], estimator: TaskEstimator, scoring: Any) -> Comparison:
    likelihood, schema = estimator.likelihood_, estimator._schema
    labels, task = np.unique(np.concatenate([fold.labels for fold in folds]), return_inverse=True)
    y = np.concatenate([fold.y for fold in folds])
    losses = np.hstack([fold.losses for fold in folds])
    predicted = np.hstack([fold.predicted for fold in folds])
    likeliest, counted = np.hstack([fold.likeliest for fold in folds]), likelihood._is_counted(y)
    sizes = np.zeros(len(labels), int)
    np.maximum.at(sizes, task, np.concatenate([fold.sizes for fold in folds]))
    loss = np.array([np.bincount(task, each) for each in losses]) / np.bincount(task, counted)
    is_worse = dict(zip(METHODS[1:], loss[0] > loss[1:], strict=True))

    def score(method: int, rows: Any) -> float:
        if scoring is None:
            return -float(losses[method, rows].sum() / counted[rows].sum())
        own, marks = predicted[method, rows], likeliest[method, rows]
        return _metrics.score(scoring, likelihood, schema.classes, y[rows], own, likeliest=marks)

    quartile = np.searchsorted(np.quantile(sizes, [0.25, 0.5, 0.75]), sizes)
    groups = [quartile == each for each in np.unique(quartile)]
    by_size: dict[str, Any] = {
        "min_rows": [sizes[group].min() for group in groups],
        "max_rows": [sizes[group].max() for group in groups],
        "n_tasks": [group.sum() for group in groups],
    }
    for method, name in enumerate(METHODS):
        by_size[name] = [score(method, group[task]) for group in groups]
    for name, worse in is_worse.items():
        by_size[f"worse_than_{name}"] = [worse[group].mean() for group in groups]
    penalties = np.transpose([fold.penalties for fold in folds]).tolist()
    return Comparison(
        scoring=f"neg_{likelihood.loss_name}" if scoring is None else str(scoring),
        scores={name: score(method, slice(None)) for method, name in enumerate(METHODS)},
        worse_than={name: float(worse.mean()) for name, worse in is_worse.items()},
        penalties=dict(zip(METHODS[1:], penalties, strict=True)),
        _sizes={name: np.array(values) for name, values in by_size.items()},
        _tasks={"task": labels, "n_rows": sizes, **dict(zip(METHODS, loss, strict=True))},
        _backend=schema.columns.backend,
    )
