"""Making factors, and choosing their contrasts."""

from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise, product
from math import prod

import numpy as np

from latentmtl._formula.columns import among_known
from latentmtl._formula.functions.summaries import Learned, present
from latentmtl._formula.limits import MOST_LEVELS, TermError
from latentmtl._formula.values import (
    FALSE,
    TRUE,
    Categorical,
    Contrasts,
    Level,
    Numbers,
    Value,
    as_labels,
    as_text,
    column,
    constant,
    constants,
    flag,
    level_list,
    numbers,
    text,
    whole_number,
)
from latentmtl._formula.values import labels as labels_of
from latentmtl._typing import Array

_MOST_COMBINATIONS = 100_000
_DOT, _THREE = as_labels(["."]), constant(3)
_KINDS = ("treatment", "sum", "helmert", "poly", "SAS", "diff")

CONTRASTS = {f"contr.{kind}": Contrasts(kind) for kind in _KINDS} | {
    kind.capitalize(): Contrasts(kind) for kind in _KINDS if kind != "SAS"
}
"""By R's names and by patsy's. R's ``C`` also takes them without the prefix."""


def _with_order(own: Categorical, is_ordered: bool) -> Categorical:
    """R gives an ordered factor polynomial contrasts."""
    contrasts = Contrasts("poly" if is_ordered else "treatment")
    return replace(own, is_factor=True, is_ordered=is_ordered, contrasts=contrasts)


def _renamed(own: Categorical, names: Value) -> Categorical:
    """Give the levels other labels. Those that get the same one are merged."""
    given = level_list(names, "labels")
    if len(given) != len(own.levels):
        raise TermError(f"It has {len(own.levels)} levels, but {len(given)} labels.")
    levels = list(dict.fromkeys(given))
    return replace(own, values=replace(own, levels=given).among(levels), levels=levels)


def _factor(
    learned: Learned,
    x: Value,
    levels: Value | None = None,
    labels: Value | None = None,
    *,
    ordered: Value | None = None,
) -> Categorical:
    own = labels_of(x)
    if not own.is_column:
        raise TermError("It has a constant where a column is needed.")
    if levels is None:
        kept = learned(own.occurring)
        codes = among_known(own, kept, "A factor in the formula")
    else:
        kept = level_list(levels, "levels")
        if len(set(map(as_text, kept))) < len(kept):
            raise TermError("levels names a level twice.")
        codes = own.among(kept)
    result = replace(own, values=codes, levels=kept, is_factor=True)
    if ordered is not None or not own.is_ordered:
        result = _with_order(result, ordered is not None and flag(ordered, "ordered"))
    return result if labels is None else _renamed(result, labels)


def _ordered(
    learned: Learned, x: Value, levels: Value | None = None, labels: Value | None = None
) -> Value:
    return _factor(learned, x, levels, labels, ordered=TRUE)


def _as_factor(learned: Learned, x: Value) -> Categorical:
    return x if isinstance(x, Categorical) and x.is_factor else _factor(learned, x)


def _as_character(x: Value) -> Value:
    own = labels_of(x)
    levels = as_labels(own.levels).levels
    return Categorical(own.among(levels), own.is_column, levels)


def _reference(own: Categorical, ref: str | int) -> Level:
    """Find a level by its text, or by its number from 1."""
    texts = list(map(as_text, own.levels))
    if not (ref in texts if isinstance(ref, str) else ref <= len(texts)):
        raise TermError(
            f"Its reference {ref!r} is not a level, or the number of one: {texts[:10]}."
        )
    return own.levels[texts.index(ref) if isinstance(ref, str) else ref - 1]


def _text_or_number(ref: Value, argument: str) -> str | int:
    if isinstance(ref, Categorical):
        return text(ref, argument)
    if numbers(ref).is_logical:
        return as_text(flag(ref, argument))
    return whole_number(ref, f"{argument}, unless it is in quotes,", 1, MOST_LEVELS)


def _relevel(learned: Learned, x: Value, ref: Value) -> Value:
    wanted = _text_or_number(ref, "ref")
    if isinstance(x, Numbers) and isinstance(wanted, int):
        raise TermError(
            f"Put ref in quotes for the value {wanted}. Bare, it counts a factor's levels."
        )
    own = _as_factor(learned, x)
    first = _reference(own, wanted)
    levels = [first, *(level for level in own.levels if level is not first)]
    return Categorical(own.among(levels), True, levels, is_factor=True)


def _contrasts(kind: str) -> Callable[..., Value]:
    """Return ``contr.sum`` or one of its kin. The number of levels is the factor's own."""

    def contrasts(n: Value | None = None, base: Value | None = None) -> Value:
        if isinstance(n, Categorical) and base is None:
            base = n
        elif n is not None:
            whole_number(n, "The number of levels", 2, MOST_LEVELS)
        if base is not None and kind != "treatment":
            raise TermError("Only treatment contrasts have a base.")
        return Contrasts(kind, None if base is None else _text_or_number(base, "base"))

    return contrasts


def _patsy_treatment(reference: Value | None = None) -> Value:
    """Name the reference by its value, even if that is a number."""
    named = None if reference is None else text(labels_of(reference), "reference")
    return Contrasts("treatment", named)


def _with_contrasts(
    learned: Learned,
    object_: Value,
    contr: Value | None = None,
    *,
    base: Value | None = None,
    levels: Value | None = None,
) -> Value:
    own = _as_factor(learned, object_) if levels is None else _factor(learned, object_, levels)
    if isinstance(contr, Categorical) and not contr.is_column:
        contr = CONTRASTS.get(text(contr, "contr"), contr)
    chosen = (own.contrasts if own.is_ordered else Contrasts()) if contr is None else contr
    if not isinstance(chosen, Contrasts):
        raise TermError(f"The contrasts are contr.{', contr.'.join(_KINDS)}.")
    if base is not None and chosen.kind != "treatment":
        raise TermError("Only treatment contrasts have a base.")
    ref = chosen.base if base is None else _text_or_number(base, "base")
    named = None if ref is None else as_text(_reference(own, ref))
    return replace(own, contrasts=Contrasts(chosen.kind, named))


def _breaks(values: Array, breaks: Value) -> list[float]:
    if len(given := np.sort(constants(breaks, "breaks"))) == 1:
        count = whole_number(breaks, "The number of intervals", 2, MOST_LEVELS)
        low, high = present(values).min(), present(values).max()
        given = np.linspace(low, high, count + 1)
        given[[0, -1]] += np.array([-1, 1]) * (high - low) / 1000
    if not (given[1:] > given[:-1]).all():
        raise TermError("Its breaks are not all different. Use fewer.")
    return list(map(float, given))


def _intervals(edges: list[float], is_right: bool, has_lowest: bool, digits: int) -> list[str]:
    """Name intervals with the fewest digits that tell their ends apart."""
    for n_digits in range(digits, 18):
        ends = [f"{edge + 0:.{n_digits}g}".replace("inf", "Inf") for edge in edges]
        if len(set(ends)) == len(ends):
            break
    names = [f"({a},{b}]" if is_right else f"[{a},{b})" for a, b in pairwise(ends)]
    if has_lowest:
        end = 0 if is_right else -1
        names[end] = f"[{names[end][1:-1]}]"
    return names


def _cut(
    learned: Learned,
    x: Value,
    breaks: Value,
    labels: Value | None = None,
    include_lowest: Value = FALSE,
    right: Value = TRUE,
    dig_lab: Value = _THREE,
    ordered_result: Value = FALSE,
) -> Value:
    values, is_right = column(x), flag(right, "right")
    has_lowest = flag(include_lowest, "include.lowest")
    edges = learned(lambda: _breaks(values, breaks))
    codes = np.digitize(values, edges, is_right) - 1
    if has_lowest:
        codes[values == edges[0 if is_right else -1]] = 0 if is_right else len(edges) - 2
    codes[codes >= len(edges) - 1] = -1  # NaN sorts last.
    if isinstance(labels, Numbers) and labels.is_logical and not flag(labels, "labels"):
        return Numbers(np.where(codes < 0, np.nan, codes + 1), True)
    names = _intervals(edges, is_right, has_lowest, whole_number(dig_lab, "dig.lab", 1, 17))
    result = _with_order(Categorical(codes, True, names), flag(ordered_result, "ordered_result"))
    return result if labels is None else _renamed(result, labels)


def _interaction(
    learned: Learned, first: Value, *others: Value, drop: Value = FALSE, sep: Value = _DOT
) -> Value:
    """Return the combinations of factors, with the first one changing fastest."""
    parts = [labels_of(each) for each in (first, *others)]
    if not all(each.is_column for each in parts):
        raise TermError("It has a constant where a column is needed.")
    separator, drops = text(sep, "sep"), flag(drop, "drop")

    def combined(known: list[list[Level]]) -> Categorical:
        sizes = list(map(len, known))
        if not all(sizes):
            raise TermError("One of its factors has no levels.")
        if prod(sizes) > _MOST_COMBINATIONS:
            raise TermError(
                f"It has over {_MOST_COMBINATIONS:,} combinations of levels. Put it right of a bar."
            )
        levels = [separator.join(map(as_text, each[::-1])) for each in product(*known[::-1])]
        if len(set(levels)) < len(levels):
            raise TermError("Two combinations of levels get the same name. Give another sep.")
        codes = np.zeros(len(parts[0].values), np.intp)
        for own, own_levels in zip(parts[::-1], known[::-1], strict=True):
            codes = codes * len(own_levels) + among_known(
                own, own_levels, "A factor in the formula"
            )
        is_missing = np.any([each.is_missing for each in parts], axis=0)
        return Categorical(np.where(is_missing, -1, codes), True, levels, is_factor=True)

    known = learned(lambda: [list(p.levels) if p.is_factor else p.occurring() for p in parts])
    return _factor(learned, combined(known)) if drops else combined(known)


FUNCTIONS: dict[str, Callable[..., Value]] = {
    "factor": _factor,
    "as.factor": _as_factor,
    "ordered": _ordered,
    "as.ordered": lambda learned, x: _ordered(learned, x),
    "as.character": _as_character,
    "relevel": _relevel,
    "C": _with_contrasts,
    "cut": _cut,
    "interaction": _interaction,
    **{name: _contrasts(contrasts.kind) for name, contrasts in CONTRASTS.items()},
    "Treatment": _patsy_treatment,
}
