"""R's operators, and the functions that work entry by entry."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
from scipy import special

from latentmtl._formula.limits import MOST_LEVELS, TermError
from latentmtl._formula.values import (
    FALSE,
    Categorical,
    Numbers,
    Value,
    as_labels,
    as_text,
    constant,
    constants,
    flag,
    is_column,
    labels,
    level_list,
    number,
    numbers,
    vector,
    whole_number,
)
from latentmtl._typing import Array

_ZERO = constant(0)


def _entrywise(function: Callable[..., Array], *values: Value) -> Numbers:
    """Apply a NumPy function to numbers. If it gives truth values, NA gives NA."""
    own = list(map(numbers, values))
    has_rows = is_column(*own)
    result = function(*(each.values for each in own))
    if result.dtype != bool:
        return Numbers(result.astype(float, copy=False), has_rows)
    is_missing = reduce(np.logical_or, (each.is_missing for each in own))
    return Numbers(np.where(is_missing, np.nan, result), has_rows, is_logical=True)


def _lifted(function: Callable[..., Array], n_arguments: int = 1) -> Callable[..., Value]:
    """Return a NumPy function that takes just its inputs, so that none is taken for ``out``."""
    if n_arguments == 1:
        return lambda x: _entrywise(function, x)
    return lambda x, y: _entrywise(function, x, y)


def _logical(decisive: bool) -> Callable[[Value, Value], Value]:
    """Return ``|``, which one TRUE decides, or ``&``, which one FALSE does, even beside NA."""

    def combine(x: Value, y: Value) -> Value:
        result = _entrywise(np.logical_or if decisive else np.logical_and, x, y)
        first, second = (_entrywise(lambda v: v != 0, each).values == decisive for each in (x, y))
        return Numbers(np.where(first | second, decisive, result.values), result.is_column, True)

    return combine


def _places(x: Categorical, y: Categorical, is_ordering: bool) -> tuple[Numbers, Numbers]:
    """Return numbers that compare as two lots of labels do."""
    levels = list(dict.fromkeys(map(as_text, [*x.levels, *y.levels])))
    if is_ordering:
        ordered, other = (x, y) if x.is_ordered else (y, x)
        if not ordered.is_ordered or (other.is_factor and other.levels != ordered.levels):
            raise TermError("Only numbers and the levels of one ordered factor have an order.")
        levels = list(map(as_text, ordered.levels))
        if unknown := [level for level in other.levels if as_text(level) not in levels]:
            raise TermError(f"{unknown[0]!r} is not among the levels {levels[:10]}.")
    first, second = (
        Numbers(np.where(each.is_missing, np.nan, each.among(levels)), each.is_column)
        for each in (x, y)
    )
    return first, second


def _comparison(function: np.ufunc) -> Callable[[Value, Value], Value]:
    def compare(x: Value, y: Value) -> Value:
        if isinstance(x, Categorical) or isinstance(y, Categorical):
            x, y = _places(labels(x), labels(y), function not in (np.equal, np.not_equal))
        return _entrywise(function, x, y)

    return compare


def _is_in(x: Value, table: Value) -> Value:
    if isinstance(x, Numbers) and isinstance(table, Numbers):
        found = np.isin(x.values, constants(table, "What is right of %in%"))
    else:
        found = labels(x).among(level_list(table, "What is right of %in%")) >= 0
    return Numbers(1.0 * found, vector(x).is_column, is_logical=True)


def _seq(
    from_: Value, to: Value, by: Value | None = None, length_out: Value | None = None
) -> Value:
    first, last = number(from_, "The start"), number(to, "The end")
    if length_out is not None:
        if by is not None:
            raise TermError("seq takes by or length.out, and not both.")
        count = whole_number(length_out, "length.out", 1, MOST_LEVELS + 1)
        return constant(*np.linspace(first, last, count))
    step = (1.0 if last >= first else -1.0) if by is None else number(by, "by")
    if not step or not 0 <= (n_steps := (last - first) / step) <= MOST_LEVELS:
        raise TermError(f"A sequence must reach its end in at most {MOST_LEVELS:,} steps.")
    values = first + step * np.arange(int(n_steps + 1e-10) + 1)
    return constant(*(values if by is None else values.clip(min(first, last), max(first, last))))


def _double_bar(x: Value, y: Value) -> Value:
    raise TermError("For 'or', use a single |, which works row by row.")


UNARY: dict[str, Callable[[Value], Value]] = {
    "-": _lifted(np.negative),
    "+": _lifted(np.positive),
    "!": _lifted(np.logical_not),
}
BINARY: dict[str, Callable[[Value, Value], Value]] = {
    "+": _lifted(np.add, 2),
    "-": _lifted(np.subtract, 2),
    "*": _lifted(np.multiply, 2),
    "/": _lifted(np.divide, 2),
    "^": _lifted(np.power, 2),
    "%%": _lifted(np.mod, 2),
    "%/%": _lifted(np.floor_divide, 2),
    "%in%": _is_in,
    ":": _seq,
    "==": _comparison(np.equal),
    "!=": _comparison(np.not_equal),
    "<": _comparison(np.less),
    "<=": _comparison(np.less_equal),
    ">": _comparison(np.greater),
    ">=": _comparison(np.greater_equal),
    "&": _logical(False),
    "|": _logical(True),
    "||": _double_bar,
}


def _c(*values: Value) -> Value:
    own = list(map(vector, values))
    if not own or any(each.is_column for each in own):
        raise TermError("c() lists constants, as in c(1, 2).")
    if sum(len(each.values) for each in own) > MOST_LEVELS + 1:
        raise TermError(f"A list holds at most {MOST_LEVELS + 1:,} constants.")
    if any(isinstance(each, Categorical) for each in own):
        return as_labels([level for each in own for level in level_list(each, "c()")])
    is_logical = all(numbers(each).is_logical for each in own)
    return constant(*np.concatenate([each.values for each in own]), is_logical=is_logical)


def _log(x: Value, base: Value | None = None) -> Value:
    if base is None:
        return _entrywise(np.log, x)

    def in_base(values: Array, bases: Array) -> Array:
        exact = np.where(bases == 2, np.log2(values), np.log10(values))  # at whole powers
        return np.where((bases == 2) | (bases == 10), exact, np.log(values) / np.log(bases))

    return _entrywise(in_base, x, base)


def _round(x: Value, digits: Value = _ZERO) -> Value:
    """Take the nearer of the two numbers with these digits, and at a tie the even one."""
    unit = 10.0 ** whole_number(digits, "digits", -15, 15)

    def rounded(values: Array) -> Array:
        steps = np.floor(values * unit)
        below, above = steps / unit, np.ceil(values * unit) / unit
        down, up = values - below, above - values
        return np.where((down < up) | ((down == up) & (steps % 2 == 0)), below, above)

    return _entrywise(rounded, x)


def _parallel(strict: np.ufunc, skipping: np.ufunc) -> Callable[..., Value]:
    """Return ``pmin`` or ``pmax``."""

    def extreme(first: Value, *others: Value, na_rm: Value = FALSE) -> Value:
        function = skipping if flag(na_rm, "na.rm") else strict
        return _entrywise(lambda *each: reduce(function, each), first, *others)

    return extreme


def _ifelse(test: Value, yes: Value, no: Value) -> Value:
    condition, first, second = numbers(test), vector(yes), vector(no)
    has_rows = is_column(condition, first, second)
    if not condition.is_column and (has_rows or len(condition.values) == 1):
        raise TermError("The condition must differ between rows.")

    def chosen(if_true: Array, if_false: Array, missing: float) -> Array:
        either = np.where(condition.values != 0, if_true, if_false)
        return np.where(condition.is_missing, missing, either)

    if isinstance(first, Numbers) and isinstance(second, Numbers):
        is_logical = first.is_logical and second.is_logical
        return Numbers(chosen(first.values, second.values, np.nan), has_rows, is_logical)
    first, second = labels(first), labels(second)
    if first.is_factor or second.is_factor:
        raise TermError("ifelse would give a factor's codes. Put as.character() around the factor.")
    levels = as_labels([*first.levels, *second.levels]).levels
    return Categorical(chosen(first.among(levels), second.among(levels), -1), has_rows, levels)


def _is_na(x: Value) -> Value:
    return Numbers(1.0 * vector(x).is_missing, vector(x).is_column, is_logical=True)


def _as_numeric(x: Value) -> Value:
    """Return a factor's level numbers, from 1, or the numbers that text spells."""
    if isinstance(own := vector(x), Numbers):
        return Numbers(own.values, own.is_column)
    if own.is_factor:
        return Numbers(np.where(own.is_missing, np.nan, own.values + 1), own.is_column)
    spelled = np.full(len(own.levels) + 1, np.nan)
    for j in np.unique(own.values[~own.is_missing]):
        try:  # Python reads 1_0 as ten, and R does not.
            spelled[j] = float(as_text(own.levels[j]).replace("_", "?"))
        except ValueError:
            raise TermError(f"{own.levels[j]!r:.60} is not a number.") from None
    return Numbers(spelled[own.values], own.is_column)


def _clip(a: Value, a_min: Value, a_max: Value) -> Value:
    return _entrywise(np.clip, a, a_min, a_max)


def _digitize(x: Value, bins: Value, right: Value = FALSE) -> Value:
    edges, is_right = constants(bins, "bins"), flag(right, "right")
    if (np.diff(edges) < 0).any():
        raise TermError("bins must increase.")
    return _entrywise(lambda v: np.where(np.isnan(v), v, np.digitize(v, edges, is_right)), x)


def _nan_to_num(x: Value, *, nan: Value = _ZERO) -> Value:
    return _entrywise(lambda v: np.nan_to_num(v, nan=number(nan, "nan")), x)


def _np_round(a: Value, decimals: Value = _ZERO) -> Value:
    return _entrywise(lambda v: v.round(whole_number(decimals, "decimals", -15, 15)), a)


def _numpy_ufuncs() -> dict[str, Callable[..., Value]]:
    """Return those of NumPy's universal functions that turn one or two numbers into one."""
    ufuncs = {name: value for name, value in vars(np).items() if isinstance(value, np.ufunc)}
    return {
        f"np.{name}": _lifted(ufunc, ufunc.nin)
        for name, ufunc in ufuncs.items()
        if ufunc.signature is None and {"d->d", "d->?", "dd->d", "dd->?"} & set(ufunc.types)
    }


_AS_IN_NUMPY = "abs sign sqrt exp exp2 expm1 log2 log10 log1p floor trunc sin cos tan tanh"
_OF_ONE_NUMBER: dict[str, Any] = {name: getattr(np, name) for name in _AS_IN_NUMPY.split()} | {
    "ceiling": np.ceil,
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "asinh": np.arcsinh,
    "atanh": np.arctanh,
    "plogis": special.expit,
    "qlogis": special.logit,
    "pnorm": special.ndtr,
    "qnorm": special.ndtri,
    "lgamma": special.gammaln,
}
FUNCTIONS: dict[str, Callable[..., Value]] = {
    **{name: _lifted(function) for name, function in _OF_ONE_NUMBER.items()},
    "I": lambda x: x,
    "c": _c,
    "seq": _seq,
    "log": _log,
    "round": _round,
    "pmin": _parallel(np.minimum, np.fmin),
    "pmax": _parallel(np.maximum, np.fmax),
    "ifelse": _ifelse,
    "xor": _lifted(np.logical_xor, 2),
    "is.na": _is_na,
    "as.numeric": _as_numeric,
    "as.double": _as_numeric,
    "as.integer": lambda x: _entrywise(np.trunc, _as_numeric(x)),
    **_numpy_ufuncs(),
    "np.isnan": _is_na,
    "np.where": _ifelse,
    "np.isin": _is_in,
    "np.clip": _clip,
    "np.digitize": _digitize,
    "np.nan_to_num": _nan_to_num,
    "np.round": _np_round,
    "np.around": _np_round,
    "np.sinc": _lifted(np.sinc),
}
