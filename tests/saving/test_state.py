import copy
import doctest
import inspect
import io
import pickle

import joblib
import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.preprocessing import StandardScaler

import latentmtl
from latentmtl import BottleneckMTL, LatentMTL, PointEstimation
from latentmtl.priors import LatentPosterior, Prior
from tests.saving.cases import CASES, answers, fit_case, simulate


def by_pickle(value):
    return pickle.loads(pickle.dumps(value))


def by_joblib(value):
    file = io.BytesIO()
    joblib.dump(value, file)
    return joblib.load(io.BytesIO(file.getvalue()))


def by_skops(value):
    skops = pytest.importorskip("skops.io")
    data = skops.dumps(value)
    return skops.loads(data, trusted=skops.get_untrusted_types(data=data))


ways = pytest.mark.parametrize("way", [by_pickle, by_joblib, by_skops, copy.deepcopy])


def from_state(state, cls=LatentMTL):
    result = cls.__new__(cls)
    result.__setstate__(state)
    return result


def assert_same_answers(loaded, model, rows):
    found = answers(loaded, rows)
    for name, expected in answers(model, rows).items():
        assert_allclose(found[name], expected, rtol=1e-9, atol=1e-9, err_msg=name)


@pytest.mark.parametrize("way", [by_pickle, by_skops])
@pytest.mark.parametrize("name", CASES)
def test_a_loaded_model_is_the_same_model(name, way):
    model, rows = fit_case(name)
    loaded = way(model)
    assert_array_equal(loaded.tasks_, model.tasks_)  # After partial_fit, this makes the attributes.
    assert vars(loaded).keys() == vars(model).keys()
    for key, value in vars(model).items():
        if isinstance(value, np.ndarray | float | int | str):
            assert_array_equal(getattr(loaded, key), value, strict=True, err_msg=key)
    assert repr(loaded) == repr(model)
    assert str(loaded.summary()) == str(model.summary())
    assert_same_answers(loaded, model, rows)


@pytest.mark.parametrize("name", ["multinomial", "wide", "wide_sparse", "point", "bottleneck"])
def test_a_memory_mapped_model_predicts_and_adapts(name, tmp_path):
    model, rows = fit_case(name)
    joblib.dump(model, tmp_path / "model")
    loaded = joblib.load(tmp_path / "model", mmap_mode="r")
    assert not loaded.coef_.flags.writeable
    assert_same_answers(loaded, model, rows)


@pytest.mark.parametrize("name", CASES)
def test_only_public_classes_are_named(name):
    class Reader(pickle.Unpickler):
        def find_class(self, module, name):
            named.add(module)
            return super().find_class(module, name)

    named = set()
    Reader(io.BytesIO(pickle.dumps(fit_case(name)[0]))).load()
    ours = {module for module in named if module.split(".")[0] != "numpy"}
    assert "latentmtl" in ours
    assert ours <= {"latentmtl", "latentmtl.priors", "latentmtl.likelihoods", "latentmtl.effects"}


@pytest.mark.parametrize("name", ["point", "wide_sparse"])
def test_skops_asks_to_trust_public_names_alone(name):
    skops = pytest.importorskip("skops.io")
    asked = skops.get_untrusted_types(data=skops.dumps(fit_case(name)[0]))
    assert "latentmtl.LatentMTL" in asked
    assert all(each.startswith("latentmtl.") and "._" not in each for each in asked)


def test_public_names_keep_doctests_and_the_source_of_methods():
    found = {test.name for test in doctest.DocTestFinder().find(latentmtl) if test.examples}
    assert {"latentmtl.LatentMTL", "latentmtl.PointEstimation"} <= found
    assert "def fit(" in inspect.getsource(LatentMTL.fit)


@ways
@pytest.mark.parametrize(
    "model", [LatentMTL(3, inference=PointEstimation(0.5), shared_features=[1]), BottleneckMTL(4)]
)
def test_an_unfitted_estimator_stays_unfitted(model, way):
    loaded = way(model)
    assert vars(loaded).keys() == vars(model).keys()
    assert repr(loaded) == repr(model)
    with pytest.raises(NotFittedError):
        loaded.predict(np.ones((1, 2)))


class ScaledPrior(Prior):
    def __init__(self, variance=1.0):
        self.variance = variance

    def infer(self, evidence, state, tasks):
        size = evidence.shift.shape[-1]
        mean, covariance, logs = evidence.times_normal(np.eye(size) / self.variance, np.zeros(size))
        bound = logs.sum() - 0.5 * logs.size * size * np.log(self.variance)
        return LatentPosterior(np.ones(logs.shape), mean, covariance, bound)


class Annotated(LatentMTL):
    def fit(self, X, y, sample_weight=None, *, task=None):
        super().fit(X, y, sample_weight, task=task)
        self.note_ = {"kind": "schema"}
        return self


@ways
def test_own_priors_subclasses_and_preprocessors_survive(way):
    X, y, task = simulate("long", "gaussian", 8, 12, seed=1)
    model = Annotated(1, prior=ScaledPrior(4.0), preprocessor=StandardScaler(), tol=1e-2)
    model.fit(X + 5, y, task=task).trained_by = "nightly job"
    loaded = way(model)
    assert type(loaded) is Annotated
    assert loaded.prior_.variance == 4.0
    assert (loaded.note_, loaded.trained_by) == ({"kind": "schema"}, "nightly job")
    assert_same_answers(loaded, model, {"X": X, "y": y, "task": task, "layout": "long"})
    assert_array_equal(clone(loaded).fit(X + 5, y, task=task).coef_, model.coef_)


@ways
def test_metadata_requests_survive(way):
    with sklearn.config_context(enable_metadata_routing=True):
        model = LatentMTL().set_fit_request(task="store", sample_weight=False)
        for loaded in (way(model), clone(way(model))):
            routing = loaded.get_metadata_routing()
            assert routing.fit.requests == {"task": "store", "sample_weight": False}
            assert routing.predict.requests["task"] is True
    assert b"_metadata_requests" not in pickle.dumps(model)


@ways
def test_the_output_container_survives(way):
    model, rows = fit_case("bottleneck")
    loaded = way(copy.deepcopy(model).set_output(transform="pandas"))
    assert isinstance(loaded.transform(rows["X"]), pd.DataFrame)


def test_a_newer_format_is_refused():
    state = fit_case("normal")[0].__getstate__()
    newer = {"format": state["format"] + 1, "version": "9.1"}
    with pytest.raises(ValueError, match=r"format \d+ by latentmtl 9\.1.*pip install --upgrade"):
        from_state(newer)
    with pytest.raises(ValueError, match=r"format=None.*Fit the model again"):
        from_state(vars(LatentMTL()))


def test_an_argument_added_since_takes_its_default():
    state = LatentMTL(tol=0.5).__getstate__()
    del state["attributes"]["tol"]
    assert from_state(state).tol == LatentMTL().tol
