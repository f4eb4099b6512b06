"""Passes over k tasks of n rows, with matrices over the rows: the twins of compiled/short.h.

The ``design`` X' has the shape (k, D, n). A row's log-likelihood is ``-(scale eta - target)^2 / 2``
but for a constant, and the ``factor`` is F in ``theta = W t + F u``. Let S hold the scales, let the
kernel be ``K = X F F' X'``, and let ``G G' = I + S K S``. With u integrated out, the *whitened*
rows ``G^-1 [S X, -target]`` have unit noise.
"""

import numpy as np

from latentmtl._numerics.compiled import twin
from latentmtl._numerics.linalg import diagonal, gram, outer, packed, times, transpose, whitener
from latentmtl._typing import Array

_MOST_ROWS = 48


def _pays(design: Array) -> bool:
    """Say whether BLAS would be slower: it needs many rows in each task."""
    count, _, n_rows = design.shape
    return bool(n_rows <= (_MOST_ROWS if count > 2 else _MOST_ROWS // 4))


def _decomposed(design: Array, scale: Array, factor: Array) -> tuple[Array, Array, Array, Array]:
    """Return X F, K, the inverse of G, and the log-determinant of G G'."""
    varied = times(transpose(design), factor)
    kernel = varied @ transpose(varied)
    balanced = kernel * outer(scale, scale)
    diagonal(balanced)[:] += 1.0
    return varied, kernel, *whitener(balanced)


def _residuals(level: Array, scale: Array, target: Array) -> Array:
    """Take ``X W`` to the matrices that take t to the rows' scaled residuals."""
    result = level * -scale[..., None]
    result[..., 0] += target
    return result


@twin(_pays)
def short_fits(
    design: Array,
    scale: Array,
    target: Array,
    factor: Array,
    loadings: Array,
    quadratic: Array,
    fitted: Array,
    variance: Array,
) -> None:
    """Take the E-step given t.

    The log marginal likelihood is ``-t' quadratic t / 2``. A row's linear predictor has the mean
    ``fitted @ t``, and this ``variance``.
    """
    _, kernel, inverse, log_determinant = _decomposed(design, scale, factor)
    level = times(transpose(design), loadings)
    residuals = inverse @ _residuals(level, scale, target)
    crossed = (inverse * scale[:, None]) @ kernel
    gram(residuals, out=quadratic)
    quadratic[:, 0, 0] += log_determinant
    np.add(level, transpose(crossed) @ residuals, out=fitted)
    np.maximum(diagonal(kernel) - np.einsum("kij,kij->kj", crossed, crossed), 0.0, out=variance)


@twin(_pays)
def short_marginals(design: Array, scale: Array, target: Array, factor: Array, out: Array) -> None:
    """Write the packed Gram matrix of each task's whitened rows."""
    rows = np.concatenate([design * scale[:, None], -target[:, None]], axis=1)
    out[:] = packed(gram(_decomposed(design, scale, factor)[2] @ transpose(rows))).T


@twin(_pays)
def short_psi_sums(
    design: Array,
    scale: Array,
    target: Array,
    factor: Array,
    loadings: Array,
    second: Array,
    gradient: Array,
    information: Array,
) -> None:
    """Sum what a diagonal Psi needs, given each task's ``E[t t']`` times its responsibility.

    In a relative change of each spread, the log marginal likelihood has the gradient
    ``E[u^2] - 1``. Its expected information is twice the square of each entry of ``I - Cov(u)``.
    """
    varied, _, inverse, _ = _decomposed(design, scale, factor)
    whitened, share = inverse @ (varied * scale[..., None]), second[:, 0, 0]
    residuals = inverse @ _residuals(times(transpose(design), loadings), scale, target)
    u, explained = transpose(whitened) @ residuals, gram(whitened)
    gradient[:] = np.einsum("kat,kat->a", u @ second, u) - share @ diagonal(explained)
    information[:] = 2 * np.tensordot(share, explained**2, 1)
