"""The sparse factorisation against dense algebra, whole and cut."""

from unittest.mock import Mock

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from latentmtl._selection import held_effects, specification
from latentmtl._solvers.sparse.elimination import Elimination, Entries, Factorisation
from latentmtl._solvers.sparse.ordering import NodeSet, order
from latentmtl.effects import Boosted, Drift
from tests.effects.panels import model, panel

pytestmark = pytest.mark.filterwarnings("ignore::latentmtl.DataWarning")


def system(rng, sizes, widths, n_rows):
    """A mixed model's precision over random levels, whose first set is three chains."""
    starts = np.cumsum([0, *sizes])
    sets = [NodeSet(np.arange(starts[j], starts[j + 1]), w, j == 0) for j, w in enumerate(widths)]
    node = np.repeat(np.arange(starts[-1]), np.repeat(widths, sizes))
    met = starts[:-1] + rng.integers(sizes, size=(n_rows, len(sizes)))
    rows = (met[:, :, None] == node).any(1) * rng.normal(size=(n_rows, len(node)))
    half = np.triu(rows.T @ rows, 1) + np.diag((rows**2).sum(0) / 2 + 1)
    chained = np.flatnonzero(
        ~np.isin(np.arange(1, sizes[0]), [sizes[0] // 3, sizes[0] // 3 * 2 + 1])
    )
    for j in range(widths[0]):
        half[chained * widths[0] + j, (chained + 2) * widths[0] - 1] = -0.7 / widths[0]
    members = sparse.csr_array(node == np.arange(starts[-1])[:, None])
    links = sparse.csr_array(members @ sparse.csr_array(half + half.T != 0) @ members.T)
    return half, links, sets, rows


@pytest.mark.parametrize("budget", [np.inf, -2e5, -np.inf])
@pytest.mark.parametrize(
    ("sizes", "widths"),
    [([30, 9, 4], [1, 3, 2]), ([30, 9, 4], [3, 3, 2]), ([90, 150, 70], [1, 1, 2])],
)
def test_solves_and_inverse_entries(sizes, widths, budget):
    rng = np.random.default_rng(0)
    half, links, sets, rows = system(rng, sizes, widths, 3 * sum(sizes))
    ordering, places = order(links, sets, budget), np.nonzero(half)
    assert len(set(ordering.part)) == {np.inf: 1, -np.inf: 3}.get(budget, len(set(ordering.part)))
    kept = (half + half.T) * (ordering.part[:, None] == ordering.part)
    found, inverse = (
        Factorisation(Elimination(ordering, [Entries(*places, 1, 1)]), half[places]),
        np.linalg.inv(kept),
    )
    assert_allclose(found.log_determinant, np.linalg.slogdet(kept)[1])
    assert_allclose(found.solve(rows[:3].T), inverse @ rows[:3].T, atol=1e-10)
    assert_allclose(found.inverse_entries(), inverse[places], atol=1e-10)
    first = sizes[0] * widths[0]
    mixed = np.hstack([rows[:, :first], rows[::-1, first:]])  # Pairs that never met.
    variances = found.covariances(sparse.csr_array(mixed)).ravel()
    assert_allclose(variances, (mixed @ inverse * mixed).sum(1))
    runs = mixed[:, None] * rng.normal(size=(len(mixed), 2, len(inverse)))
    covariances = found.covariances(sparse.csr_array(runs.reshape(-1, len(inverse))), 2)
    assert_allclose(covariances, runs @ inverse @ runs.swapaxes(1, 2), atol=1e-10)
    draws = found.draw(np.eye(len(inverse)))
    assert_allclose(draws @ draws.T, inverse, atol=1e-10)


@pytest.mark.parametrize("n_nodes", [5, 60])
def test_little_matrices_may_lie_on_the_diagonal_or_on_either_side(n_nodes):
    rng, size = np.random.default_rng(0), 2 * n_nodes
    first, second = np.hstack([np.indices((n_nodes,) * 2).reshape(2, -1), [range(n_nodes)] * 2])
    values = rng.normal(size=(len(first), 2, 2))
    values[-n_nodes:] += size * np.eye(2)
    entries, half = Entries(2 * first, 2 * second, 2, 2), np.zeros((size, size))
    np.add.at(half, entries.indices(), values)
    links = sparse.csr_array(~np.eye(n_nodes, dtype=bool))
    ordering = order(links, [NodeSet(np.arange(n_nodes), 2, False)], np.inf)
    found = Factorisation(Elimination(ordering, [entries]), values.ravel()).inverse_entries()
    assert_allclose(found, np.linalg.inv(half + half.T)[entries.indices()].ravel(), atol=1e-12)


@pytest.mark.parametrize("effects", [["rater"], [Drift("time", trend=False)]], ids=repr)
def test_a_fit_that_is_cut_stays_close_to_the_exact_one(effects, monkeypatch):
    X, y = panel(n_tasks=40, n_rows=20)
    X = X[["task", "x", "rater" if effects == ["rater"] else "time"]]
    exact = model(effects, regularization=0).fit(X, y)
    monkeypatch.setattr(specification, "_MAXIMUM_LIKELIHOOD_BUDGET", 0.0)
    monkeypatch.setattr("latentmtl._selection.setup.ROUGH_BUDGET", 0.0)
    monkeypatch.setattr("latentmtl._solvers.sparse.ordering._WORK_PER_ENTRY", 3)
    cut = model(effects, regularization=0).fit(X, y)
    assert 0.01 < exact.lower_bound_ - cut.lower_bound_ < 0.02 * len(y)
    assert np.mean((cut.predict(X) - exact.predict(X)) ** 2) < 0.01 * exact.noise_variance_
    assert_allclose(*(each.predict(X, return_std=True)[1] for each in (cut, exact)), rtol=0.05)
    errors = (each.summary().weights["std_error"] for each in (cut, exact))
    assert_allclose(*errors, rtol=0.15)


@pytest.mark.parametrize("likelihood", ["gaussian", "poisson"])
def test_choices_made_with_the_effects_held_end_at_the_same_fit(likelihood, monkeypatch):
    X, y = panel(n_tasks=60, n_rows=10)
    y = y if likelihood == "gaussian" else np.random.default_rng(0).poisson(np.exp(y / 4))
    X, estimator = X[["task", "x", "rater"]], model(["rater"], "auto", likelihood=likelihood)
    free = estimator.fit(X, y).predict(X, return_std=True)
    monkeypatch.setattr(held_effects, "_FEWEST_ROWS", 0)
    monkeypatch.setattr(held_effects, "HeldEffects", spy := Mock(wraps=held_effects.HeldEffects))
    held = estimator.fit(X, y).predict(X, return_std=True)
    assert spy.called
    assert_allclose(held, free, atol=0.03 * free[1].mean(), rtol=0.02)


def test_boosting_learns_from_all_tasks_where_a_sample_makes_the_choices(monkeypatch):
    monkeypatch.setattr("latentmtl._selection.trial_rows.SAMPLED_TASKS", 20)
    monkeypatch.setattr("latentmtl._selection.trial_rows.SAMPLED_ROWS", 100)
    X, y = panel(n_tasks=50, n_rows=10)
    X = X[["task", "x", "z"]]
    assert model([Boosted()]).fit(X, y + 4 * np.abs(X["z"])).effects_[0].n_rounds_ > 0
