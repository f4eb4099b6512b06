"""Each kernel equals its NumPy twin in every instruction set, and refuses ill-fitting arrays."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from latentmtl._numerics.compiled import INSTRUCTION_SETS, TWINS
from latentmtl.likelihoods._softplus import _spline_by_cell

pytestmark = pytest.mark.skipif(not INSTRUCTION_SETS, reason="needs the compiled kernels")

# Tasks, rows in each, weights, those that vary, and components: about each width of vector.
SIZES = [(1, 1, 1, 1, 0), (3, 7, 3, 2, 1), (8, 8, 5, 5, 0), (21, 37, 9, 7, 3), (5, 70, 19, 19, 9)]


def arguments(n_tasks, n_rows, size, order, n_latent):
    """Return the arguments of every kernel. Outputs start as noise, which a few kernels add to."""
    rng = np.random.default_rng(n_tasks)

    def draw(*shape):
        return rng.normal(size=shape)

    def positive(*shape):
        return rng.uniform(0.5, 2, shape)

    def definite(order):
        root = draw(n_tasks, order, order + 2)
        return root @ root.swapaxes(1, 2) / (order + 2)

    count, width, n_packed = n_tasks * n_rows, 2 + n_latent, order * (order + 1) // 2
    places = np.sort(rng.permutation(size)[:order])
    factor = np.zeros((size, order))
    factor[places] = draw(order, order) if n_tasks > 3 else np.diag(positive(order))
    matrix, covariance, mean = definite(size + 1), definite(size), draw(n_tasks, size)
    regressors = np.column_stack([np.ones(n_tasks), draw(n_tasks, width - 1)])
    posterior = matrix, definite(order), factor, draw(size, width), regressors, definite(n_latent)
    X = np.asarray(draw(count, size), order="F" if n_rows % 2 else "C")
    index = np.arange(count).reshape(n_tasks, n_rows)
    index[-1] = index[-1, ::-1]
    task, design = rng.permutation(np.arange(count) // n_rows), draw(n_tasks, size, n_rows)
    task = np.sort(task) if n_latent else task
    scale = positive(n_tasks) if n_latent else 0.7
    share = positive(count) if n_latent else 1.0
    by_row, by_task = (n_tasks, n_rows), (n_tasks,)
    square, extended, among = (n_tasks, size, size), matrix.shape, (n_tasks, order, order)
    terms = draw(*by_row), draw(*by_row), positive(n_rows), draw(*by_row), np.ones(1)
    edges = np.sort(np.r_[0, rng.integers(count + 1, size=n_tasks - 1), count])
    series = [edges, rng.integers(3, size=count), positive(3, size) / 2]
    states, n_kept = draw(count, size), n_tasks * bool(n_latent)
    small = [0.1 * draw(count, size) for _ in range(2)]
    listed = rng.permutation(n_tasks + 2)[:n_tasks]
    moments = draw(n_tasks + 2, size), np.vstack([covariance] * 3)[: n_tasks + 2]
    short = [design, positive(*by_row), draw(*by_row), factor]
    centre, entries = draw(n_tasks, order), rng.integers(order, size=(2, 4))
    placing = definite(order), centre, rng.permutation(order), rng.integers(3, size=n_tasks)
    shares = rng.dirichlet(np.full(n_rows, 0.03), n_tasks)
    at_nodes = design, draw(n_tasks, order, n_rows), shares, centre, definite(order)
    curves = n_rows * positive(n_tasks), positive(n_tasks), *draw(2, size, n_tasks).clip(0) ** 6
    cases = {  # The inputs, and the shapes of the outputs.
        "inverse_roots": ([covariance], [square, by_task]),
        "inverses": ([covariance], [square, by_task]),
        "cholesky_roots": ([covariance], [square]),
        "sandwiches": ([covariance, draw(size, order)], [among]),
        "listed_products": (
            [
                design,
                task,
                draw(count, size, n_rows).swapaxes(1, 2),
                task[:0],
                draw(count),
                task[::-1],
            ],
            [square],
        ),
        "integrate": ([matrix, scale, draw(n_tasks), factor], [extended, among]),
        "posterior_moments": ([*posterior, positive(2) * n_latent], [mean.shape, square]),
        "update_sums": (
            [*posterior, definite(size + 1), scale, positive(n_tasks), places],
            [by_task, factor.shape, (order, order), (n_tasks, n_packed), (n_tasks, n_packed)],
        ),
        "add_shared_error": ([matrix, factor @ factor.T, covariance], [definite(size)]),
        "expected_squares": ([matrix, mean, covariance], [by_task]),
        "filter_gains": (
            [*series, states, positive(n_tasks, size), positive(count), positive(count) // 1],
            [0.01 * covariance[:n_kept], states.shape, (count,)],
        ),
        "sweep": (
            [*series, (-1.0) ** n_tasks, *small, positive(count), draw(count, order)],
            [(n_kept, order, size), (count, order)],
        ),
        "later_information": ([*series, *small, positive(count)], [mean.shape, (count,), (count,)]),
        "state_sums": ([*series, states, draw(count)], [(count,), states.shape]),
        "standardised": (
            [X, index, draw(size), draw(size)],
            [(n_tasks, size + n_rows % 2, n_rows)],
        ),
        "row_moments": ([design if n_latent else design[:1], listed, *moments], [by_row, by_row]),
        "sum_quadratics": (
            [design, *terms, positive(*by_row) if n_latent else 1.0, listed],
            [(n_tasks + 2, size + 1, size + 1)],
        ),
        "short_fits": (
            [*short, draw(size, width)],
            [(n_tasks, width, width), (*by_row, width), by_row],
        ),
        "short_marginals": (short, [(n_tasks, (size + 1) * (size + 2) // 2)]),
        "short_psi_sums": (
            [*short, draw(size, width), definite(width)],
            [(order,), (order, order)],
        ),
        "logistic_terms": (
            [*_spline_by_cell(), 1.0 * (draw(count) > 0), draw(count) ** 5, draw(count) ** 8],
            [(3, count)],
        ),
        "softmax_terms": (
            [draw(n_tasks, size) ** 5, draw(n_tasks, size, order), draw(order, 8 * n_rows)],
            [by_task, mean.shape, square],
        ),
        "from_references": ([matrix, rng.integers(size + 1, size=n_tasks)], [square]),
        "to_classes": ([covariance, rng.integers(size + 1, size=n_tasks)], [extended]),
        "place_nodes": (
            [*placing, draw(3, order, n_rows), mean, factor],
            [(n_tasks, order, n_rows), design.shape, by_row],
        ),
        "node_sums": (
            [*at_nodes, covariance, factor, 1.0 * (draw(size) < 1), *entries],
            [mean.shape, square, (n_tasks, size, 4), (order, order), (4, 4)],
        ),
        "deviation_sums": ([X, share, X[0]], [(2, size)]),
        "profile_sums": (
            [X, share, task, draw(size), draw(size)],
            [(size, size), (2, size), mean.shape, (2, size)],
        ),
        "spectra": ([covariance, mean], [mean.shape, mean.shape]),
        "scale_posteriors": (
            [*curves, np.array([0.3, 1.7, 0.3 * n_latent % 1.5, 1.2]), draw(5), draw(5)],
            [by_task, by_task, by_task, (4, n_tasks)],
        ),
        "grow_trees": (
            [
                rng.integers(256, size=(size, count)) // rng.choice([1, 9, 80], (size, 1)),
                np.arange(size) % 2.0,
                draw(2, count),
                positive(2, count) * (draw(2, count) < 1),
                rng.integers(size, size=(2, 3, order)),
                np.array([1.5, 3.0]),
            ],
            [(2, 7), (2, 7, 256), (2, 8), (2, count)],
        ),
        "own_predictors": ([X, task, draw(n_tasks, size + 1)], [(count,)]),
    }
    return {
        name: (inputs, [draw(*each) if isinstance(each, tuple) else each for each in outputs])
        for name, (inputs, outputs) in cases.items()
    }


def results(function, inputs, outputs):
    outputs = [each.copy() for each in outputs]
    function(*inputs, *outputs)
    return outputs


@pytest.fixture(params=INSTRUCTION_SETS)
def kernels(request):
    return INSTRUCTION_SETS[request.param]


@pytest.mark.parametrize("sizes", SIZES, ids=str)
def test_kernels_equal_their_twins(kernels, sizes):
    cases = arguments(*sizes)
    assert cases.keys() == kernels.keys() == TWINS.keys()
    for name, case in cases.items():
        for fast, plain in zip(
            results(kernels[name], *case), results(TWINS[name], *case), strict=True
        ):
            assert np.isfinite(plain).all()
            assert_allclose(
                fast, plain, rtol=1e-9, atol=1e-11 * np.abs(plain).max(initial=0), err_msg=name
            )


def test_extreme_and_indefinite_matrices(kernels):
    matrices = np.eye(30) * np.array([1e-200, 1e200, 1.0, -1.0])[:, None, None]
    inverse, log_determinant = results(kernels["inverses"], [matrices], [matrices, np.zeros(4)])
    assert_allclose(log_determinant[:3], np.linalg.slogdet(matrices[:3])[1])
    assert_allclose(inverse[:3], np.linalg.inv(matrices[:3]))
    assert np.isnan(log_determinant[3])


@pytest.mark.parametrize("rank", [0, 1, 4, 20])
def test_spectra_of_singular_graded_and_diagonal_matrices(kernels, rank):
    rng = np.random.default_rng(rank)
    X = rng.normal(size=(11, rank, 9)) * 10 ** rng.uniform(-1.5, 1.5, 9)
    X[::2, :, 4] = 0.0
    X[1], X[2], X[3], X[4] = np.eye(rank, 9), X[2] * 1e100, X[3] * 1e-100, X[4, :, :1]
    matrices, vectors = X.swapaxes(1, 2) @ X, rng.normal(size=(11, 9))
    values, squares = results(kernels["spectra"], [matrices, vectors], [vectors, vectors])
    size = np.abs(matrices).max((1, 2))[:, None] + 1e-300
    assert_allclose(values / size, np.linalg.eigvalsh(matrices) / size, rtol=0, atol=1e-13)
    for ridge in (1.0, 1e-4):
        solved = np.linalg.solve(matrices / size[..., None] + ridge * np.eye(9), vectors[..., None])
        expected = (vectors * solved[..., 0]).sum(1)
        assert_allclose((squares / (values / size + ridge)).sum(1), expected, rtol=1e-9)
    # A task's result does not depend on its neighbours in a vector.
    alone = results(kernels["spectra"], [matrices[5:6], vectors[5:6]], [vectors[:1]] * 2)
    assert_array_equal(alone, [values[5:6], squares[5:6]])


def test_a_nan_reaches_the_logistic_value(kernels):
    mean, variance = np.array([[np.nan, 0, 0, np.inf], [1, np.nan, -9, 1]])
    inputs = [*_spline_by_cell(), np.ones(4), mean, variance]
    assert np.isnan(results(kernels["logistic_terms"], inputs, [np.zeros((3, 4))])[0][0]).all()


def test_inputs_of_other_types_are_converted(kernels):
    X, task, weights = np.arange(12).reshape(6, 2), np.arange(6) % 2, np.arange(6.0).reshape(2, 3)
    inputs = [X.astype(">f4"), task.astype(np.uint8), np.asfortranarray(weights)]
    (found,) = results(kernels["own_predictors"], inputs, [np.zeros(6)])
    assert_array_equal(found, weights[task, 0] + (X * weights[task, 1:]).sum(1))


def test_arrays_that_do_not_fit_are_refused(kernels):
    cases = arguments(*SIZES[3])
    for name, (inputs, outputs) in cases.items():
        with pytest.raises(ValueError, match=f"{name} needs the shapes"):
            kernels[name](*inputs, *outputs[:-1], outputs[-1][..., 1:].copy())
        with pytest.raises(TypeError, match="output must be"):
            kernels[name](*inputs, *outputs[:-1], outputs[-1].astype(np.float32))
        with pytest.raises(TypeError, match=f"{name} takes"):
            kernels[name](*inputs)
        for place in (
            j for j, each in enumerate(inputs) if np.asarray(each).dtype.kind == "i" and len(each)
        ):
            for shift in (-10_000, 10_000):
                moved = [*inputs[:place], inputs[place] + shift, *inputs[place + 1 :]]
                with pytest.raises(IndexError, match=name):
                    results(kernels[name], moved, outputs)
