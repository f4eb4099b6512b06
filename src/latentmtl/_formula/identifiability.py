"""Whether the rows can tell a formula's variances apart."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from latentmtl._formula.limits import quoted, unsupported
from latentmtl._formula.model_matrix import TermDesign
from latentmtl._formula.syntax import Bar
from latentmtl._typing import Array

_ROUNDING = 1e-11
"""The sketches are of size one, and a single pair of rows moves one by about 1 / n_rows."""
_MOST_CORRELATED = 30
"""A bar with more columns has only its variances looked at, and not its covariances."""
_ADVICE = "Simplify or drop the term, or use regularization='auto' if only predictions matter."


@dataclass(frozen=True)
class RandomTerm:
    """A bar in the training rows."""

    bar: Bar
    design: TermDesign
    matrix: Array  # (n_rows, n_columns)
    codes: Array  # each row's level


def check_variances(
    terms: Sequence[RandomTerm], has_noise: bool, projected_out: Array | None
) -> tuple[str, ...]:
    """Refuse a variance that the data cannot determine, and warn of such a correlation.

    The rows' covariance is a sum of known matrices A[i], each times one parameter. The parameters
    are identified if the A[i] are linearly independent: under REML, once the fixed effects are
    projected out. The small sketches V' A[i] V, for a random V, have the same dependencies.
    """
    if not terms:
        return ()
    pairs = [_parameters(term) for term in terms]
    widest = max(min(term.matrix.shape[1], _MOST_CORRELATED) for term in terms)
    size = int(np.sqrt(2 * sum(map(len, pairs)))) + widest + 2
    probes = np.random.default_rng(0).standard_normal((len(terms[0].codes), size))
    if projected_out is not None:
        probes = _residuals(probes, projected_out)

    sketches, owners, upper = [], [], np.triu_indices(size)
    for term, own in zip(terms, pairs, strict=True):
        rows = np.arange(len(probes) + 1)
        may_centre = term.bar.terms.has_intercept and term.bar.is_correlated
        columns = _standardised(term.matrix, may_centre).T
        sums = [sparse.csc_array((column, term.codes, rows)) @ probes for column in columns]
        for a, b in own:
            product = sums[a].T @ sums[b]
            sketches.append((product + product.T)[upper])
            owners.append((term.bar.text, a == b))
    if has_noise:
        sketches.append((probes.T @ probes)[upper] / len(probes))
    directions, sizes, _ = np.linalg.svd(np.array(sketches), full_matrices=False)
    is_free = np.linalg.norm(directions[:, sizes < _ROUNDING], axis=1) > 1e-6

    free = [owner for owner, own in zip(owners, is_free, strict=False) if own]
    if texts := list(dict.fromkeys(text for text, is_variance in free if is_variance)):
        if has_noise and is_free[-1]:
            other = "the noise, since no level has rows to spare"
        elif len(texts) > 1:
            other = f"those of {quoted(texts[0])}"
        else:
            other = (
                "each other or from the fixed effects, as when a slope is constant within each "
                "level, or the grouping is also a fixed factor"
            )
        raise unsupported(texts[-1], f"The rows cannot tell its variances from {other}. {_ADVICE}")
    return tuple(
        f"The formula's term {quoted(text)} has correlations that the rows say nothing about, as "
        "between columns that no level has both of. Ignore them, or leave them out with ||."
        for text in dict.fromkeys(text for text, _ in free)
    )


def is_absorbed(term: RandomTerm, fixed: Array) -> bool:
    """Say whether the fixed effects can fit whatever a bar's random effects can."""
    drawn = np.random.default_rng(0).standard_normal((term.codes.max() + 1, term.matrix.shape[1]))
    effects = (_standardised(term.matrix, False) * drawn[term.codes]).sum(1)
    return bool((_residuals(effects, fixed) ** 2).sum() < _ROUNDING * (effects**2).sum())


def _residuals(targets: Array, fixed: Array) -> Array:
    if not fixed.size:
        return targets
    fixed = _standardised(fixed, bool((fixed[:, 0] == 1).all()))
    return targets - fixed @ np.linalg.solve(fixed.T @ fixed, fixed.T @ targets)


def _parameters(term: RandomTerm) -> list[tuple[int, int]]:
    """Return the pair of columns of each variance and covariance."""
    count = term.matrix.shape[1]
    if term.bar.is_correlated and count <= _MOST_CORRELATED:
        return [(a, b) for a in range(count) for b in range(a + 1)]
    return [(a, a) for a in range(count)]


def _standardised(matrix: Array, may_centre: bool) -> Array:
    """Give columns unit length. Where the first is an intercept, shift those far from zero."""
    means = matrix.mean(0)
    is_far = may_centre & (np.abs(means) > 10 * matrix.std(0)) & (np.arange(len(means)) > 0)
    result = matrix - is_far * matrix[0]
    lengths = np.linalg.norm(result, axis=0)
    return np.divide(result, lengths, out=result, where=lengths > 0)
