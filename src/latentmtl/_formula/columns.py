"""Reading a frame's columns as R's kinds of values, after the fit as in it."""

from typing import Any, Literal, TypedDict

import narwhals.stable.v2 as nw
import numpy as np

from latentmtl._data.ratings import declared_order
from latentmtl._data.spelling import Spellings, tidy, unified
from latentmtl._data.values import as_floats, first_non_number, is_missing, series_values, types_in
from latentmtl._formula.limits import unsupported
from latentmtl._formula.values import Categorical, Level, Numbers, as_level, as_text
from latentmtl._typing import Array


class ColumnKind(TypedDict):
    """What a column held in fit."""

    kind: Literal["numbers", "logical", "text", "factor", "ordered"]
    levels: list[Level]


def categories(column: Any) -> list[Any] | None:
    """Return the categories of a narwhals series, if their order is the user's."""
    if column.implementation.is_pandas() and column.dtype == nw.Categorical:
        return list(column.to_native().cat.categories)
    return declared_order(column.to_native())


def kind_of(column: Any) -> ColumnKind:
    """Look at a column of the training frame."""
    if column.dtype.is_temporal():
        raise unsupported(column.name, "It holds dates. Convert them to numbers, or to text.")
    if (declared := categories(column)) is not None:
        is_ordered = declared_order(column.to_native()) is not None
        return {"kind": "ordered" if is_ordered else "factor", "levels": _distinct(declared)}
    values = series_values(column)
    present = values[~is_missing(values)] if values.ndim == 1 else values
    if values.dtype == bool or (values.dtype == object and types_in(present) <= {bool, np.bool_}):
        return {"kind": "logical", "levels": []}
    if values.ndim == 1 and first_non_number(present) is None:
        return {"kind": "numbers", "levels": []}
    levels = _distinct(_factorise(column.name, present)[0])
    if all(isinstance(level, str) for level in levels):
        levels = _distinct(unified(list(map(str, levels))))
    return {"kind": "text", "levels": sorted(levels, key=lambda v: (isinstance(v, str), v))}


def _distinct(cells: list[Any]) -> list[Level]:
    return list({as_text(level): level for level in map(as_level, cells)}.values())


def _factorise(name: str, values: Array) -> tuple[list[Any], Array]:
    """Return the distinct cells, and each cell's place among them."""
    place: dict[Any, int] = {}
    try:
        codes = [place.setdefault(cell, len(place)) for cell in values.tolist()]
    except TypeError:
        raise unsupported(name, "Its cells hold lists or the like. Give one value each.") from None
    return list(place), np.array(codes, np.intp)


def read(name: str, values: Array, known: ColumnKind) -> Numbers | Categorical:
    """Read a column as the kind that it had in fit."""
    kind, levels = known["kind"], known["levels"]
    if kind in ("numbers", "logical"):
        if (found := first_non_number(values)) is not None:
            held = "numbers" if kind == "numbers" else "True and False"
            raise ValueError(f"Column {name!r} held {held} in fit, but now holds {found!r:.60}.")
        result = as_floats(values)
        if kind == "logical" and len(wrong := np.setdiff1d(result[~np.isnan(result)], [0, 1])):
            raise ValueError(
                f"Column {name!r} held True and False in fit, but now holds {wrong[0]:g}."
            )
        return Numbers(result, True, kind == "logical")
    is_present, codes = ~is_missing(values), np.full(len(values), -1)
    cells, codes[is_present] = _factorise(name, values[is_present])
    own = Categorical(codes, True, _respelled(list(map(as_level, cells)), levels))
    found_codes = among_known(own, levels, f"Column {name!r}")
    return Categorical(found_codes, True, levels, kind != "text", kind == "ordered")


def _respelled(found: list[Level], known: list[Level]) -> list[Level]:
    """Spell as in fit the texts that differ from a known level only by stray spaces."""
    if not (new := {each for each in found if isinstance(each, str)}.difference(known)):
        return found
    by_tidy = Spellings.of(each for each in known if isinstance(each, str)).by_tidy
    return [by_tidy.get(tidy(str(each)), each) if each in new else each for each in found]


def among_known(own: Categorical, levels: list[Level], subject: str) -> Array:
    """Return each value's place among the levels that fit saw, and refuse a new one."""
    codes = own.among(levels)
    if len(new := own.values[(codes < 0) & ~own.is_missing]):
        raise ValueError(
            f"{subject} holds the level {own.levels[new[0]]!r}, which fit did not see. It saw "
            f"{levels[:10]}. Only what is right of a bar can have new levels."
        )
    return codes
