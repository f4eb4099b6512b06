"""The matrices that turn a factor's levels into columns."""

from collections.abc import Sequence

import numpy as np

from latentmtl._formula.limits import MOST_DEGREE, TermError
from latentmtl._formula.values import Contrasts, Level, as_text
from latentmtl._typing import Array


def coding(levels: Sequence[Level], contrasts: Contrasts | None) -> tuple[Array, list[str]]:
    """Return a row for each level, and the names of the columns. None gives every level its own."""
    count, names = len(levels), list(map(str, levels))
    if contrasts is None:
        return np.eye(count), names
    level, step = np.ogrid[:count, 1:count]
    if contrasts.kind == "sum":
        return 1.0 * (level == step - 1) - (level == count - 1), [f"S.{v}" for v in names[:-1]]
    if contrasts.kind == "helmert":
        return 1.0 * step * (level == step) - (level < step), [f"H.{v}" for v in names[1:]]
    if contrasts.kind == "diff":  # Each level against the one before.
        return step / count - (level < step), [f"D.{v}" for v in names[1:]]
    if contrasts.kind == "poly":
        degrees = [".L", ".Q", ".C", *(f"^{j}" for j in range(4, count))]
        return _polynomials(count), degrees[: count - 1]
    texts = list(map(as_text, levels))
    if contrasts.base is not None and contrasts.base not in texts:
        raise TermError(f"Its reference {contrasts.base!r} is not among {texts[:10]}.")
    default = count - 1 if contrasts.kind == "SAS" else 0
    base = default if contrasts.base is None else texts.index(str(contrasts.base))
    return np.delete(np.eye(count), base, 1), [f"T.{v}" for j, v in enumerate(names) if j != base]


def _polynomials(count: int) -> Array:
    """Return orthonormal polynomials on equally spaced points, without the constant."""
    if count > MOST_DEGREE + 1:
        raise TermError(f"Polynomial contrasts take up to {MOST_DEGREE + 1} levels. Use factor().")
    points, columns = np.arange(count) - (count - 1) / 2, np.full((count, 1), count**-0.5)
    for _ in range(1, count):
        higher = points * columns[:, -1]
        higher -= columns @ (higher @ columns)
        columns = np.column_stack([columns, higher / np.linalg.norm(higher)])
    return columns[:, 1:]
