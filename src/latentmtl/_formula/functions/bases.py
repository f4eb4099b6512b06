"""Polynomials and splines. Their coefficients and knots are those of the training rows."""

from collections.abc import Callable

import numpy as np
from scipy.interpolate import BSpline, CubicSpline

from latentmtl._formula.functions.summaries import Learned, present, quantiles
from latentmtl._formula.limits import MOST_DEGREE, TermError
from latentmtl._formula.values import (
    FALSE,
    Basis,
    Value,
    column,
    constant,
    constants,
    flag,
    text,
    whole_number,
)
from latentmtl._typing import Array

_ONE, _THREE = constant(1), constant(3)
_MOST_DF = 200


def _poly(learned: Learned, x: Value, degree: Value = _ONE, *, raw: Value = FALSE) -> Value:
    """Return polynomials that are orthonormal on the training rows, and orthogonal to a constant.

    They follow p[k + 1] = ((x - a[k]) p[k] - b[k] p[k - 1]) / b[k + 1].
    """
    values, count = column(x), whole_number(degree, "degree", 1, MOST_DEGREE)
    if flag(raw, "raw"):
        return Basis(values[:, None] ** np.arange(1, count + 1))

    def recurrence() -> list[list[float]]:
        known = present(values)
        if (n_distinct := len(np.unique(known))) <= count:
            raise TermError(f"Its degree must be below the {n_distinct} distinct values.")
        a, b = [], [float(np.sqrt(len(known)))]
        before, current = np.zeros(len(known)), np.full(len(known), 1 / b[0])
        for _ in range(count):
            a.append(float(known @ current**2))
            following = (known - a[-1]) * current - b[-1] * before
            b.append(float(np.linalg.norm(following)))
            before, current = current, following / b[-1]
        return [a, b]

    a, b = learned(recurrence)
    columns = [np.zeros(len(values)), np.full(len(values), 1 / b[0])]
    for k in range(count):
        columns.append(((values - a[k]) * columns[-1] - b[k] * columns[-2]) / b[k + 1])
    return Basis(np.column_stack(columns[2:]))


def _knots(
    values: Array, df: Value | None, n_free: int, knots: Value | None, boundary: Value | None
) -> list[float]:
    """Return the inner knots between the boundary ones. Each df beyond ``n_free`` adds one."""
    known = present(values)
    ends = [known.min(), known.max()] if boundary is None else constants(boundary, "Boundary.knots")
    if len(ends) != 2 or not np.isfinite(ends).all():
        raise TermError("Boundary.knots must be two finite numbers.")
    low, high = sorted(ends)
    if knots is not None:
        inner = np.sort(constants(knots, "knots"))
    else:
        count = 0 if df is None else whole_number(df, "df", n_free, _MOST_DF) - n_free
        inside = present(known[(known >= low) & (known <= high)])
        inner = quantiles(inside, np.linspace(0, 1, count + 2)[1:-1])
    if len(inner) > _MOST_DF:
        raise TermError(f"A spline has at most {_MOST_DF} knots.")
    if not (0 < high - low < np.inf and (inner > low).all() and (inner < high).all()):
        raise TermError(
            f"Its knots must lie strictly between {low:g} and {high:g}. Where many values are "
            "equal, use a smaller df, or give the knots."
        )
    return list(map(float, [low, *inner, high]))


def _b_splines(knots: list[float], degree: int) -> BSpline:
    padded = np.pad(knots, degree, mode="edge")
    return BSpline(padded, np.eye(len(padded) - degree - 1), degree)


def _straight_beyond(spline: Callable[..., Array], knots: list[float], values: Array) -> Array:
    """Evaluate a spline, and follow its tangents beyond the boundary knots."""
    inside = values.clip(knots[0], knots[-1])
    slopes = spline([knots[0], knots[-1]], 1)[(values > inside).astype(int)]
    return spline(inside) + slopes * (values - inside)[:, None]


def _bs(
    learned: Learned,
    x: Value,
    df: Value | None = None,
    knots: Value | None = None,
    degree: Value = _THREE,
    intercept: Value = FALSE,
    Boundary_knots: Value | None = None,
) -> Value:
    """Return B-splines. Beyond the boundary knots, the outermost polynomials go on."""
    values, has_first = column(x), flag(intercept, "intercept")
    power = whole_number(degree, "degree", 1, MOST_DEGREE)
    found = learned(lambda: _knots(values, df, power + has_first, knots, Boundary_knots))
    return Basis(_b_splines(found, power)(values)[:, 1 - has_first :])


def _ns(
    learned: Learned,
    x: Value,
    df: Value | None = None,
    knots: Value | None = None,
    intercept: Value = FALSE,
    Boundary_knots: Value | None = None,
) -> Value:
    """Return those mixtures of cubic B-splines that do not bend at the boundary knots."""
    values, has_first = column(x), flag(intercept, "intercept")
    found = learned(lambda: _knots(values, df, 1 + has_first, knots, Boundary_knots))
    splines, kept = _b_splines(found, 3), slice(1 - has_first, None)
    curvatures = splines([found[0], found[-1]], 2)[:, kept]
    mixtures = np.linalg.qr(curvatures.T, mode="complete")[0][:, 2:]
    return Basis(_straight_beyond(splines, found, values)[:, kept] @ mixtures)


def _cardinal(is_cyclic: bool) -> Callable[..., Value]:
    """Return patsy's ``cr`` or ``cc``: cubic splines, weighted by their values at the knots."""

    def splines(
        learned: Learned, x: Value, df: Value, *, constraints: Value | None = None
    ) -> Value:
        values, is_centred = column(x), constraints is not None
        if constraints is not None and text(constraints, "constraints") != "center":
            raise TermError("The only constraints are 'center'.")
        count = whole_number(df, "df", 2, _MOST_DF) + is_centred + is_cyclic

        def at_quantiles() -> list[float]:
            found = quantiles(np.unique(present(values)), np.linspace(0, 1, count))
            if not (np.diff(found).min() > 0 and np.isfinite(found[-1] - found[0])):
                raise TermError("The column has too few distinct values for a spline.")
            return list(map(float, found))

        knots = learned(at_quantiles)
        if is_cyclic:
            heights = np.eye(count - 1)[np.arange(count) % (count - 1)]
            basis = CubicSpline(knots, heights, bc_type="periodic")(values)
        else:
            natural = CubicSpline(knots, np.eye(count), bc_type="natural")
            basis = _straight_beyond(natural, knots, values)
        if not is_centred:
            return Basis(basis)
        means = learned(lambda: basis[~np.isnan(values)].mean(0).tolist())
        return Basis(basis @ np.linalg.qr(np.c_[means], mode="complete")[0][:, 1:])

    return splines


FUNCTIONS: dict[str, Callable[..., Value]] = {
    "poly": _poly,
    "bs": _bs,
    "ns": _ns,
    "cr": _cardinal(is_cyclic=False),
    "cc": _cardinal(is_cyclic=True),
}
