"""Small simulated data sets, and the models that every hard input is tried on."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.base import clone, is_classifier

from latentmtl import LatentMTL, PointEstimation
from latentmtl.likelihoods import GaussianLikelihood
from latentmtl.priors import DirichletProcessPrior, MultinomialPrior
from tests.grids import pairwise

LIKELIHOODS = ("gaussian", "logistic", "poisson")
PRIORS = {
    "normal": {"n_components": "auto"},
    "multinomial": {"n_components": 2, "prior": "multinomial", "n_init": 1},
    "laplace": {"n_components": 1, "prior": "laplace"},
    "dirichlet": {"n_components": 1, "prior": DirichletProcessPrior(max_atoms=4), "n_init": 1},
    "markov": {"n_components": 1, "prior": "markov"},
}
_PENALTIES = PointEstimation(1.0, 1.0, intercept_penalty=1.0, mean_penalty=0.1)
_SETTINGS = {
    **{
        f"{prior}-{likelihood}": PRIORS[prior] | {"likelihood": likelihood}
        for prior in PRIORS
        for likelihood in LIKELIHOODS
    },
    "full-gaussian": {"n_components": 0, "covariance_type": "full"},
    "noise-gaussian": {"n_components": 1, "likelihood": GaussianLikelihood(noise="task")},
    "own-gaussian": PRIORS["multinomial"] | {"prior": MultinomialPrior(shared_covariance=False)},
    "point-gaussian": {"n_components": 1, "inference": _PENALTIES},
    "point-logistic": PRIORS["laplace"] | {"inference": _PENALTIES, "likelihood": "logistic"},
    "point-clusters-gaussian": PRIORS["multinomial"] | {"inference": _PENALTIES},
}
MODELS = {name: LatentMTL(**settings, random_state=0) for name, settings in _SETTINGS.items()}
# Two clusters are asked for whatever the data, and an empty one is rightly reported.
allow_empty_clusters = pytest.mark.filterwarnings("ignore:.* clusters are empty")


def models(likelihood="", point=True):
    """Parametrize ``name`` over the models, or those of one likelihood."""
    names = [n for n in MODELS if n.endswith(likelihood) and (point or not n.startswith("point"))]
    return pytest.mark.parametrize("name", names)


def paired_with(cases):
    """Pair cases with models, so that each case, prior and likelihood meets every other.

    The models outside the grid of priors and likelihoods meet every case.
    """
    grid = pairwise(cases, PRIORS, LIKELIHOODS)
    pairs = [(case, f"{prior}-{likelihood}") for case, prior, likelihood in grid]
    return pairs + pairwise(cases, [name for name in MODELS if name.split("-")[0] not in PRIORS])


def share_out(n_tests):
    """Return a mark like ``models()`` for each of several tests, which are the cases above."""
    pairs = paired_with(range(n_tests))
    names = ([name for test, name in pairs if test == each] for each in range(n_tests))
    return [pytest.mark.parametrize("name", own) for own in names]


@dataclass(frozen=True)
class Data:
    X: np.ndarray
    y: np.ndarray
    task: np.ndarray

    def take(self, rows):
        return Data(self.X[rows], self.y[rows], self.task[rows])

    def with_columns(self, *columns):
        return replace(self, X=np.column_stack([self.X, *columns]))

    def frame(self, library=pd, **more):
        columns = dict(zip("abcdefgh", self.X.T, strict=False))
        return library.DataFrame({"store": self.task} | columns | more)


def simulate(name="gaussian", sizes=(12,) * 12, n_features=2, spread=0.6, seed=0, X=None):
    """Draw tasks from two clusters, with targets that suit the likelihood that ends ``name``."""
    rng = np.random.default_rng(seed)
    task = np.repeat(np.arange(len(sizes)), sizes)
    X = rng.normal(size=(len(task), n_features)) if X is None else X
    side = np.where(np.arange(len(sizes)) < len(sizes) / 2, -1.0, 1.0)[:, None]
    weights = 0.5 + spread * (side + 0.5 * rng.normal(size=(len(sizes), 1 + n_features)))
    linear = weights[task, 0] + (X * weights[task, 1:]).sum(1)
    if name.endswith("logistic"):
        return Data(X, (rng.random(len(task)) < expit(2 * linear)).astype(int), task)
    if name.endswith("poisson"):
        return Data(X, rng.poisson(np.exp(0.5 * linear)), task)
    return Data(X, linear + 0.5 * rng.normal(size=len(task)), task)


def make(name, **settings):
    return clone(MODELS[name]).set_params(**settings)


def fit(name, data, sample_weight=None, **settings):
    return make(name, **settings).fit(data.X, data.y, sample_weight, task=data.task)


def expected(model, X, task=None):
    """Return the predicted mean of y: for labels, the probability of the second."""
    if is_classifier(model):
        return expit(model.decision_function(X, task=task))
    return model.predict(X, task=task)


def figures(model):
    """Return the fitted attributes that are floats."""
    values = {key: np.asarray(value) for key, value in vars(model).items() if key.endswith("_")}
    return {key: value for key, value in values.items() if value.dtype.kind == "f"}


def assert_sound(model, data):
    """Check that a fit converged upwards to finite figures and predictions, and return those."""
    assert model.converged_
    assert (np.diff(model.lower_bounds_) >= -1e-9 * abs(model.lower_bound_)).all()
    for key, value in figures(model).items():
        assert np.isfinite(value).all(), key
    predicted = expected(model, data.X, data.task)
    assert np.isfinite(predicted).all()
    return predicted
