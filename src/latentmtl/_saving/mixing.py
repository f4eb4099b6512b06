"""Stand-ins for the rows that a variational fit on wide data holds.

A task's evidence depends on its rows only through the sums of ``w``, ``w x``, ``w x x'``, ``h``,
``h x`` and ``c``. Narrow data keeps those sums; wide data keeps the rows, which are smaller. Here
the rows are replaced by as many others that have the same sums and are a function of them alone.
"""

import numpy as np
from scipy import sparse

from latentmtl._evidence.row_space import RowEvidence
from latentmtl._evidence.wide_rows import WideRows
from latentmtl._numerics.linalg import dense
from latentmtl._typing import Array, Matrix


def without_rows(evidence: RowEvidence) -> RowEvidence:
    """Return equivalent evidence with mixed rows.

    It can be larger: mixing fills in a task's sparse rows over the columns that the task uses, and
    tasks or branches that weight shared rows differently each get their own.
    """
    rows, blocks, start = evidence.rows, [], 0
    row, quadratics = np.empty_like(rows.row), np.empty_like(evidence.quadratics)
    for group in _groups(evidence):
        curvature, shift, constant = evidence.quadratics[:, group]
        precision, own = curvature[0], rows.X[rows.row[group[0]]]
        used = np.unique(own.indices) if sparse.issparse(own) else np.arange(own.shape[1])
        X, targets = _mix(
            dense(own[:, used]), shift / precision, precision, rows.scaling.factor[used]
        )
        blocks.append((X, used))
        row[group], start = start + np.arange(len(X)), start + len(X)
        quadratics[0, group], quadratics[1, group] = precision.mean(), precision.mean() * targets
        quadratics[2, group] = constant.mean(1, keepdims=True)
    X = _stack(blocks, (start, rows.X.shape[1]))
    return RowEvidence(
        WideRows(X, rows.scaling, row, rows.task, rows.n_tasks), quadratics, evidence.constant
    )


def _stack(blocks: list[tuple[Array, Array]], shape: tuple[int, int]) -> Matrix:
    """Stack blocks of rows that each fill some columns; sparsely if most entries are zero."""
    ends = np.cumsum([0] + [len(X) for X, _ in blocks])
    if 3 * sum(X.size for X, _ in blocks) > shape[0] * shape[1]:
        result = np.zeros(shape)
        for (X, used), start in zip(blocks, ends, strict=False):
            result[start : start + len(X), used] = X
        return result
    data = np.concatenate([X.ravel() for X, _ in blocks])
    columns = np.concatenate([np.tile(used, len(X)) for X, used in blocks])
    widths = np.repeat([len(used) for _, used in blocks], np.diff(ends))
    return sparse.csr_array((data, columns, np.append(0, widths.cumsum())), shape)


def _groups(evidence: RowEvidence) -> list[Array]:
    """Group tasks with the same rows and curvatures. A group holds (task, row) observations."""
    rows = evidence.rows
    groups: dict[bytes, list[Array]] = {}
    order = np.lexsort((rows.row, rows.task))
    for own in np.split(order, np.flatnonzero(np.diff(rows.task[order])) + 1):
        key = rows.row[own].tobytes() + evidence.quadratics[0, own].tobytes()
        groups.setdefault(key, []).append(own)
    return [np.array(group) for group in groups.values()]


def _mix(X: Array, targets: Array, precision: Array, factor: Array) -> tuple[Array, Array]:
    """Return rows and targets of equal weight with the same weighted means and second moments."""
    table = np.hstack([X, targets.T])
    mean, root = precision @ table / precision.sum(), np.sqrt(precision / precision.mean())
    deviations = _reflect(root, root[:, None] * (table - mean))[1:]

    # Principal axes forget which row was which. An uneven metric breaks ties between them.
    metric = np.append(factor, np.ones(len(targets))) * np.linspace(1.0, 2.0, len(mean))
    scaled = deviations * metric
    axes = np.linalg.eigh(scaled @ scaled.T)[1].T
    axes[axes @ scaled.sum(1) < 0] *= -1
    spread = np.vstack([np.zeros(len(mean)), axes @ deviations])

    mixed = mean + _reflect(np.ones(len(root)), spread)
    return mixed[:, : X.shape[1]], mixed[:, X.shape[1] :].T


def _reflect(direction: Array, matrix: Array) -> Array:
    """Apply the reflection that swaps a positive direction with minus the first axis."""
    normal = direction / np.linalg.norm(direction)
    normal[0] += 1.0
    return matrix - np.outer(normal, normal @ matrix / normal[0])
