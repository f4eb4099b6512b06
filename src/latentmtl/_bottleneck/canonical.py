"""One form for all ways of writing the same rows.

The objective has flat directions and several maxima, so a run can magnify rounding errors into a
different layer. Sorting the rows and merging equal ones makes those errors the same whatever the
rows' order, and whether a row is repeated or weighted.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse

from latentmtl._numerics.batches import sort_by_task
from latentmtl._numerics.threads import blocks
from latentmtl._rows.rows import Rows
from latentmtl._typing import Array, Matrix


def canonical(rows: Rows) -> Rows:
    """Sort rows in long form by task and content, and turn repeats into weights."""
    if rows.task is None:
        return rows
    own = [each for each in rows.columns.values() if not each.dtype.names]  # The rest repeat X.
    ends = [rows.y, *([] if rows.offset is None else [rows.offset]), *own]
    key = _mix(_fingerprints(rows.X)) + _fingerprints(np.column_stack(ends))
    order = np.argsort(key)
    by_task = sort_by_task(rows.task[order], rows.n_tasks)
    order = order if by_task is None else order[by_task]
    key, task = key[order], rows.task[order]
    firsts = np.flatnonzero(np.r_[True, (key[1:] != key[:-1]) | (task[1:] != task[:-1])])
    sample_weight = np.ones(len(order)) if rows.sample_weight is None else rows.sample_weight[order]
    sample_weight, kept = np.add.reduceat(sample_weight, firsts), order[firsts]
    is_unweighted = (sample_weight == 1).all()
    return replace(rows.take(kept), sample_weight=None if is_unweighted else sample_weight)


def _fingerprints(X: Matrix) -> Array:
    """Hash each row into 64 bits. Zeros add nothing, so sparse and dense rows agree."""
    salts = _mix(np.arange(1, X.shape[1] + 1, dtype=np.uint64)) | np.uint64(1)
    if sparse.issparse(X):
        terms = _mix((X.data + 0.0).view(np.uint64)) * salts[X.indices]
        return np.diff(np.concatenate([np.zeros(1, np.uint64), terms.cumsum()])[X.indptr])
    return np.concatenate(
        [_mix((X[block] + 0.0).view(np.uint64)) @ salts for block in blocks(*X.shape)]
    )


def _mix(bits: Array) -> Array:
    """Scramble integers in place, with the finaliser of SplitMix64."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(factor)
    bits ^= bits >> np.uint64(31)
    return bits
