"""Sharing through correlation, against a dense Gaussian process and on simulated labels."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score
from sklearn.preprocessing import normalize

from latentmtl import LatentMTL, PointEstimation
from latentmtl._point import calibration, correlation


def simulate(n_rows=80, n_features=120, n_tasks=6, unlabelled=0.5, seed=0):
    """Return X and Y with cells hidden, then new rows. Labels come in alike pairs."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows + 600, n_features)) / np.arange(1, n_features + 1) ** 0.5
    weights = rng.normal(size=(n_features, n_tasks // 2)).repeat(2, axis=1)
    eta = X @ (weights + 0.2 * rng.normal(size=weights.shape))
    Y = 1.0 * (rng.random(eta.shape) < expit(5 * eta / eta.std(0) - 2))
    known = np.where(rng.random((n_rows, n_tasks)) < unlabelled, np.nan, Y[:n_rows])
    return X[:n_rows], known, X[n_rows:], Y[n_rows:]


def classifier(inference="point", **settings):
    return LatentMTL(likelihood="logistic", inference=inference, random_state=0, **settings)


def log_loss(Y, logits):
    return np.mean(np.logaddexp(0, logits) - Y * logits)


@pytest.fixture(scope="module")
def data():
    return simulate(160, 200)


@pytest.fixture(scope="module")
def fitted(data):
    return classifier().fit(*data[:2])


def test_the_fit_is_a_gaussian_process_with_the_separate_fits_correlation(monkeypatch):
    X, Y, X_new, _ = simulate(24, 30, 4, unlabelled=0.3)
    monkeypatch.setattr(correlation, "calibrate", lambda *_, **__: calibration.Calibration())
    monkeypatch.setattr(correlation, "SEARCH_TOL", 1e-14)
    task, latent = 2.0, 0.8
    settings = PointEstimation(task, latent, sharing="correlation")
    options = {"n_components": 3, "fit_intercept": False, "fit_mean": False, "tol": 1e-14}
    model = classifier(settings, **options).fit(X, Y)

    known = ~np.isnan(Y)
    power = (known.sum(1) / known.sum()) @ X**2
    weak = np.minimum(power, 30 * np.median(power)).sum() / 16
    separate = LogisticRegression(C=1 / weak, fit_intercept=False, tol=1e-12)
    slopes = np.array([separate.fit(X[k], y[k]).coef_[0] for k, y in zip(known.T, Y.T)])  # noqa: B905
    slopes /= np.linalg.norm(slopes, axis=1, keepdims=True)
    excess = slopes @ slopes.T - np.linalg.eigvalsh(slopes @ slopes.T)[0] * np.eye(4)
    between = excess / np.diag(excess).mean() * 3 / latent**2 + np.eye(4) / task
    row, label = np.nonzero(known)
    kernel = (X @ X.T)[np.ix_(row, row)] * between[np.ix_(label, label)]
    dual = optimize.root(lambda a: Y[known] - expit(kernel @ a) - a, np.zeros(len(row))).x
    expected = (X_new @ X[row].T * dual) @ between[label]
    assert_allclose(model.decision_function(X_new), expected, atol=1e-4)


def test_it_ranks_better_than_separate_fits_and_is_calibrated(data, fitted):
    X, Y, X_new, Y_new = data
    separate = classifier(PointEstimation(sharing="joint"), n_components=0, fit_mean=False).fit(
        X, Y
    )
    ours, theirs = fitted.decision_function(X_new), separate.decision_function(X_new)
    assert (fitted.sharing_, separate.sharing_) == ("correlation", "joint")
    assert average_precision_score(Y_new, ours) > average_precision_score(Y_new, theirs) + 0.01
    assert log_loss(Y_new, ours) < log_loss(Y_new, theirs)
    refit = LogisticRegression(C=1e6).fit(ours.reshape(-1, 1), Y_new.ravel())
    assert 0.7 < refit.coef_.item() < 1.4


def test_alike_labels_get_alike_latent_weights(fitted):
    shared = np.corrcoef(fitted.latent_ @ fitted.components_) - np.eye(6)
    assert_array_equal(shared.argmax(1), [1, 0, 3, 2, 5, 4])


@pytest.mark.parametrize("sharing", ["correlation", "calibrated"])
def test_the_recorded_settings_repeat_the_fit(data, sharing):
    model = classifier(PointEstimation(sharing=sharing), n_components=3).fit(*data[:2])
    settings = {name: getattr(model, f"{name}_") for name in PointEstimation().get_params()}
    again = classifier(PointEstimation(**settings), n_components=3).fit(*data[:2])
    assert_array_equal(again.coef_, model.coef_)


def test_given_penalties_mean_the_joint_loss(data):
    settings = PointEstimation(1.0, 1.0, intercept_penalty=1.0, mean_penalty=1.0)
    assert classifier(settings).fit(*data[:2]).sharing_ == "joint"


def test_labels_that_are_alike_keep_their_mean():
    X = simulate(100, 120)[0]
    model = classifier().fit(X, X[:, 0] > 0, task=np.arange(100) % 20)
    assert model.sharing_ == "calibrated"
    assert model.mean_coef_.argmax() == 0


def test_wide_labels_of_the_same_rows_get_it_by_default(data, fitted):
    assert_array_equal(classifier("auto").fit(*data[:2]).coef_, fitted.coef_)


def test_a_joint_fit_to_wide_labels_is_calibrated():
    """Each document has a few of its labels' words, among many that no other has."""
    rng = np.random.default_rng(0)
    Y = rng.random((1100, 6)) < [0.4, 0.3, 0.1, 0.1, 0.05, 0.05]
    X = normalize(
        1.0 * (rng.random((1100, 600)) < 0.03 + 0.2 * np.pad(Y.repeat(20, 1), [(0, 0), (0, 480)]))
    )
    plain, model = (
        classifier(PointEstimation(sharing=each), prior="laplace").fit(X[:100], Y[:100])
        for each in ("joint", "auto")
    )
    ours, theirs = model.decision_function(X[100:]), plain.decision_function(X[100:])
    assert model.sharing_ == "calibrated"
    assert_array_equal(model.latent_, plain.latent_)
    assert log_loss(Y[100:], ours) < 0.95 * log_loss(Y[100:], theirs)
    assert (
        0.7 < LogisticRegression(C=1e6).fit(ours.reshape(-1, 1), Y[100:].ravel()).coef_.item() < 1.4
    )


def test_adapting_undoes_the_calibration_and_then_repeats_it(monkeypatch):
    X, Y, X_new, Y_new = simulate(50, 60, 4)
    X, X_new = X + 1, X_new + 1
    more = np.c_[Y_new[:20], Y_new[:20, 0]]
    settings = PointEstimation(1.0, 1.0, intercept_penalty=1.0, sharing="correlation")
    logits = []
    for numbers in [(1.0, 1.0, 0.0), (2.0, 2.0, 0.7), (2.0, 0.5, 0.7)]:
        given = calibration.Calibration(*numbers)
        monkeypatch.setattr(correlation, "calibrate", lambda *_, given=given, **__: given)
        model = classifier(settings, n_components=2, shared_features=[0]).fit(X, Y)
        adapted = pickle.loads(pickle.dumps(model)).adapt(X_new[:20], more)
        # At the centre of the training rows, the predictor is the intercept alone.
        counts = (~np.isnan(Y)).sum(1)
        logits.append(adapted.decision_function(np.vstack([counts @ X / counts.sum(), X_new])))
    plain, doubled, mixed = logits
    assert_allclose(doubled, 2 * plain + 0.7, atol=1e-4)
    assert_allclose(mixed, 2 * (plain - plain[0]) + 0.5 * plain[0] + 0.7, atol=1e-4)


def test_a_row_of_no_weight_to_speak_of_changes_nothing(data, fitted):
    X_new, Y_new = data[2:]
    adapted = fitted.adapt(X_new[:1], Y_new[:1], sample_weight=[1e-12])
    assert_allclose(adapted.decision_function(X_new), fitted.decision_function(X_new), atol=1e-3)


def test_without_a_mean_there_is_none(data):
    model = classifier(fit_mean=False).fit(*data[:2])
    assert model.sharing_ == "correlation"
    assert not np.r_[model.mean_intercept_, model.mean_coef_].any()


@pytest.mark.filterwarnings("ignore::latentmtl.DataWarning", "ignore::latentmtl.SingleTaskWarning")
@pytest.mark.parametrize(
    "case", ["constant", "one constant", "copies", "one task", "one row", "no column varies"]
)
def test_hard_inputs_give_finite_weights(case):
    X, Y, _, _ = simulate(12, 20, 4, unlabelled=0.0)
    X, Y = {
        "constant": (X, np.c_[np.zeros(12), np.ones(12)]),
        "one constant": (X, np.c_[Y[:, 0], np.zeros(12)]),
        "copies": (X, Y[:, [0, 0, 0]]),
        "one task": (X, Y[:, :1]),
        "one row": (X[:1], np.array([[0.0, 1.0]])),
        "no column varies": (0 * X, Y),
    }[case]
    model = classifier(PointEstimation(sharing="correlation")).fit(X, Y).adapt(X, Y)
    assert np.isfinite(model.decision_function(X)).all()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"prior": "laplace"}, "LaplacePrior"),
        ({"likelihood": "gaussian"}, "GaussianLikelihood"),
        ({"components_l1": 0.1}, "components_l1=0.1"),
        ({"inference__sharing": "both"}, "sharing='both'"),
    ],
)
def test_what_it_cannot_serve_is_refused_by_name(data, settings, message):
    model = classifier(PointEstimation(sharing="correlation")).set_params(**settings)
    with pytest.raises(ValueError, match=message):
        model.fit(*data[:2])
