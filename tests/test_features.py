"""The table of priors, likelihoods, effects and operations.

Every likelihood meets every effect, and the priors take turns so that each meets all of both. Each
operation on such a model either works or is refused as ``REFUSALS`` says. The operations that cost
as much as a fit take turns too, so that each meets every likelihood, effect and prior. With
``LATENTMTL_EVERY_CELL=1``, every model goes through them all.

Other tests hold each feature against an independent answer; this one is about their meeting.
"""

import copy
import os
import pickle
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.base import clone

from latentmtl import LatentMTL
from latentmtl.effects import Boosted, Drift, Group, Season, Smooth
from latentmtl.likelihoods import ChoiceLikelihood, GaussianLikelihood, ZeroInflatedLikelihood
from latentmtl.priors import DirichletProcessPrior
from tests.likelihoods import kinds

pytestmark = pytest.mark.filterwarnings("ignore")

PRIORS = {
    "normal": ("normal", 1),
    "clusters": ("multinomial", 2),
    "laplace": ("laplace", 1),
    "atoms": (DirichletProcessPrior(max_atoms=2), "auto"),
    "markov": ("markov", 1),
}
LIKELIHOODS = kinds.LIKELIHOODS | {
    "gaussian": "gaussian",
    "task_noise": GaussianLikelihood("task"),
    "logistic": "logistic",
    "poisson": "poisson",
    "classes": "logistic",
    "choices": ChoiceLikelihood("own"),
    "zeros": ZeroInflatedLikelihood("poisson", []),
    "dispersion": GaussianLikelihood(dispersion_features=["x"]),
    "tweedie": "tweedie",
    "beta": "beta",
    "weibull": "weibull",
}
EFFECTS = {
    "plain": ([], []),
    "group": ([Group("rater", ["x"])], ["rater"]),
    "smooth": ([Smooth("x")], []),
    "drift": ([Drift("time"), Season("time", 4)], ["time"]),
    "boosted": ([Boosted()], []),
}
MODELS = [
    (list(PRIORS)[(i + j) % len(PRIORS)], likelihood, effect)
    for i, likelihood in enumerate(LIKELIHOODS)
    for j, effect in enumerate(EFFECTS)
]
OTHER_FORMS = [("normal", "gaussian", form) for form in ("point", "wide", "formula")]
# The models that go through each costly operation.
TURNS = {
    "partial_fit": MODELS[::2] + OTHER_FORMS,
    "warm_start": MODELS[1::2] + OTHER_FORMS,
    "log_evidence": MODELS[::2] + OTHER_FORMS,
    "tables": MODELS[1::2] + OTHER_FORMS,
    "on_dask": [MODELS[len(EFFECTS) * i + i % 4] for i in range(len(LIKELIHOODS))],
}

POSTERIOR = "needs a posterior, but .* point estimation. Fit it with inference='variational'"
# The features that meet, the operations, and a pattern for the reason and then the remedy.
REFUSALS = [
    ("boosted classes", "fit", "several linear predictors. Use Smooth"),
    ("boosted choices", "fit", "several linear predictors. Use Smooth"),
    ("boosted", "tables", "takes over an unknown part of the weights' work. Leave it out"),
    ("boosted", "on_dask", r"its learner needs the rows in memory. Use X.compute\(\)"),
    ("drift choices", "fit", "so it would cancel. Use an effect on what differs"),
    ("choices", "on_dask", r"each situation's rows together.*Use X.compute\(\)"),
    ("formula", "on_dask", r"does not take Dask collections. Bring .*compute\(\)"),
    ("point", "partial_fit", "keeps no sums of the earlier rows. Use inference='variational'"),
    ("point", "warm_start", "cannot serve point estimation. Set warm_start=False"),
    ("point", "sample_y sample_coef log_evidence tables", POSTERIOR),
    ("point", "on_dask", "needs the rows in memory.*Use inference='variational'"),
    ("wide", "partial_fit", "few rows a task for its 142 weights. Use adapt"),
    ("wide", "compact", "held in terms of the rows. For a small model use inference='point'"),
    ("wide", "tables", "not computed for wide data. Use fewer features"),
    ("wide", "on_dask", r"needs its rows in memory.*Use X.compute\(\)"),
]


@dataclass(frozen=True, eq=False)
class Case:
    unfitted: LatentMTL
    X: pd.DataFrame
    y: np.ndarray
    truth: np.ndarray  # the linear predictor

    N_EARLY = 144

    @property
    def early(self):
        return self.X[: self.N_EARLY], self.y[: self.N_EARLY]

    @property
    def late(self):
        return self.X[self.N_EARLY :], self.y[self.N_EARLY :]

    def predictions(self, model, X=None):
        X = self.X if X is None else X
        return (
            model.predict_proba(X)[:, -1] if hasattr(model, "predict_proba") else model.predict(X)
        )

    def check(self, model):
        """The predictions follow the truth."""
        predicted = self.predictions(model)
        if getattr(model.likelihood, "trials_column", None):
            predicted = self.predictions(model, self.X.assign(own=1))
        assert pd.Series(predicted).corr(pd.Series(self.truth), method="spearman") > 0.6


def targets(kind, predictor, rng):
    noisy = predictor + rng.gumbel(size=len(predictor))
    if kind == "choices":
        chosen = noisy.reshape(-1, 3).argmax(1)
        return np.eye(3, dtype=int)[chosen].ravel(), np.arange(len(noisy)) // 3
    own = {
        "gaussian": rng.normal(predictor, 0.5),
        "task_noise": rng.normal(predictor, 0.5),
        "logistic": 1 * (rng.random(len(predictor)) < expit(2 * predictor)),
        "poisson": rng.poisson(np.exp(predictor)),
        "classes": np.digitize(rng.logistic(2 * predictor), [-1, 1]),
    }
    own["dispersion"] = own["gaussian"]
    own["zeros"] = own["poisson"] * (np.arange(len(noisy)) % 5 > 0)
    if kind == "tweedie":  # A Poisson number of gamma amounts.
        root = np.exp(predictor / 2)
        return rng.gamma(2.0 * rng.poisson(3 * root), root), None
    if kind == "beta":
        return rng.beta(20 * expit(predictor) + 0.5, 20 * expit(-predictor) + 0.5), None
    if kind == "weibull":
        return np.exp(predictor) * rng.weibull(3, len(predictor)), None
    return (own[kind], None) if kind in own else kinds.draw(kind, predictor, rng)


def case_of(prior, likelihood, effect):
    """Eight tasks have three rows at each of eight times."""
    rng = np.random.default_rng(0)
    time, task, _ = np.indices((8, 8, 3)).reshape(3, -1)
    X = pd.DataFrame({"task": task, "x": rng.normal(size=192), "rater": rng.integers(5, size=192)})
    truth = (X["x"] * (1.0 + 0.6 * (task < 4)) + 0.3 * np.cos(task)).to_numpy()
    y, own = targets(likelihood, truth, rng)
    effects, columns = EFFECTS.get(effect, ([], []))
    X = X.assign(time=time)[["task", "x", *columns]]
    X = X if own is None else X.assign(own=own)
    settings = {"unknown_task": "prior", "n_init": 1, "tol": 0.1, "random_state": 0}
    if effect == "formula":
        return Case(LatentMTL.from_formula("y ~ x + (x | task)", **settings), X, y, truth)
    if effect == "wide":
        X = X.join(pd.DataFrame(0.01 * rng.normal(size=(192, 140))).add_prefix("noise "))
    (prior, size), inference = PRIORS[prior], "point" if effect == "point" else "auto"
    settings |= {"prior": prior, "likelihood": LIKELIHOODS[likelihood], "inference": inference}
    return Case(LatentMTL(size, task_column="task", effects=effects, **settings), X, y, truth)


@lru_cache(1)
def with_late_rows(case, model):
    return model.adapt(*case.late)


def adapt(case, model):
    adapted = with_late_rows(case, model)
    case.check(adapted)
    assert adapted.coef_table()["n_rows"].sum() > model.coef_table()["n_rows"].sum()


def partial_fit(case, model):
    streamed = copy.copy(model).partial_fit(*case.late)
    case.check(streamed)
    assert (streamed.mean_coef_ != model.mean_coef_).any()


def warm_start(case, model):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("latentmtl._estimators.incremental.warn", _raise)
        case.check(copy.copy(model).set_params(warm_start=True).fit(case.X, case.y))


def _raise(message):
    raise ValueError(message)


def save(case, model):
    loaded = pickle.loads(pickle.dumps(model))
    assert_allclose(case.predictions(loaded), case.predictions(model), atol=1e-9)


def compact(case, model):
    later = case.X.assign(time=case.X["time"] + 1000) if "time" in case.X else case.X
    rounding = 0.0 if getattr(model._model, "series", None) is None else 1e-6
    found, expected = (case.predictions(each, later) for each in (model.compact(), model))
    # So far ahead a mean count reaches exp(30), and its logarithm is what is rounded.
    assert_allclose(found, expected, rtol=1e-7 + 10 * rounding, atol=rounding)


def sample_y(case, model):
    means = model.sample_y(case.X[:12], 400, noise=False, random_state=0)
    means = means[:, -1] if means.ndim == 3 else means
    error = means.mean(1) - case.predictions(model, case.X[:12])
    assert (np.abs(error) <= 0.3 * means.std(1) + 0.005).all()


def sample_coef(case, model):
    slopes = model.sample_coef(400, random_state=0)[..., -model.coef_.shape[-1] :]
    assert_allclose((slopes.mean(0) - model.coef_) / (model.coef_std_ + 1e-9), 0, atol=0.3)


def log_evidence(case, model):
    X, y = case.late
    other = X.assign(x=-X["x"])
    assert model.log_evidence(X, y) > model.log_evidence(other, y)


def tables(case, model):
    for each in (model, with_late_rows(case, model)):
        assert np.isfinite(each.population_table()["estimate"].to_numpy(float)).all()
        assert (each.variance_table()["std"] >= 0).all()
        assert "x" in str(each.summary())


def explain(case, model):
    parts = model.explain(case.X).to_numpy()
    own = parts[:, -parts.shape[1] // 3 :] if model.coef_.ndim == 3 else parts
    assert np.corrcoef(own.sum(1), case.truth)[0, 1] > 0.6


def score(case, model):
    X, y = case.late
    assert model.score(X, y) > model.score(X.assign(x=-X["x"]), y)


def on_dask(case, model):
    dask, dd = pytest.importorskip("dask"), pytest.importorskip("dask.dataframe")
    X, y = case.early
    lazy = dd.from_pandas(X.assign(y=y), npartitions=2)
    with dask.config.set(scheduler="synchronous"):
        found = clone(model).fit(lazy[list(X)], lazy["y"])
    assert_allclose(case.predictions(found), case.predictions(model), rtol=1e-3, atol=1e-3)


OPERATIONS = [
    adapt,
    partial_fit,
    warm_start,
    save,
    compact,
    sample_y,
    sample_coef,
    log_evidence,
    tables,
    explain,
    score,
    on_dask,
]


def refusal(features, operation):
    for needed, operations, pattern in REFUSALS:
        if set(needed.split()) <= set(features) and operation in operations.split():
            return pattern
    return None


def has_turn(features, operation):
    if operation not in TURNS or os.environ.get("LATENTMTL_EVERY_CELL"):
        return True
    return features in TURNS[operation]


@pytest.mark.parametrize("operation", TURNS)
def test_an_operation_that_takes_turns_meets_every_feature(operation):
    def served(models):
        models = [each for each in models if not refusal(each, "fit")]
        return {name for each in models if not refusal(each, operation) for name in each}

    assert served(TURNS[operation]) >= served(MODELS)


@pytest.mark.parametrize("features", MODELS + OTHER_FORMS, ids="-".join)
def test_each_cell_works_or_is_refused_with_a_remedy(features):
    case = case_of(*features)
    if pattern := refusal(features, "fit"):
        with pytest.raises(ValueError, match=pattern):
            case.unfitted.fit(*case.early)
        return
    model = case.unfitted.fit(*case.early)
    case.check(model)
    for operation in OPERATIONS:
        if pattern := refusal(features, operation.__name__):
            with pytest.raises((ValueError, TypeError, AttributeError), match=pattern):
                operation(case, model)
        elif has_turn(features, operation.__name__):
            operation(case, model)
