"""A fitted formula's fixed effects: their terms, their aliases, and the columns at any values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, TypedDict

import numpy as np

from latentmtl._data.values import as_array
from latentmtl._formula import model_matrix
from latentmtl._formula.model_frame import ModelFrame
from latentmtl._formula.model_matrix import TermDesign
from latentmtl._formula.parser import parse_expression
from latentmtl._formula.values import Categorical, Level, Numbers, labels
from latentmtl._numerics.linalg import members
from latentmtl._numerics.rank import independent_columns
from latentmtl._typing import Array

_MAKES_FACTOR = ("factor", "as.factor", "ordered", "as.ordered", "as.character", "C", "relevel")


class FixedSummary(TypedDict):
    """What the training rows showed of the fixed effects, in plain containers."""

    is_kept: Array
    places: list[int]
    dropped: Array  # (n_kept, n_dropped): the aliased columns as mixtures of the others
    levels: dict[str, list[Level]]
    means: dict[str, float]
    offset_mean: float


def find_aliases(matrix: Array, has_intercept: bool) -> tuple[Array, Array]:
    """Mark the columns that the earlier ones do not span, and express the others by them."""
    first, means = int(has_intercept), matrix.mean(0)
    if has_intercept:
        matrix = matrix - matrix[0]  # This leaves a constant column exactly zero.
        matrix -= matrix.mean(0)
    products = matrix.T @ matrix
    is_kept = independent_columns(products)
    is_kept[:first] = True
    kept, dropped = np.flatnonzero(is_kept)[first:], np.flatnonzero(~is_kept)
    mixtures = np.zeros((len(kept), len(dropped)))
    if mixtures.size:
        mixtures = np.linalg.solve(products[np.ix_(kept, kept)], products[np.ix_(kept, dropped)])
    if has_intercept:
        mixtures = np.vstack([means[dropped] - means[kept] @ mixtures, mixtures])
    return is_kept, mixtures


def typical_values(
    design: TermDesign, frame: ModelFrame, sample_weight: Array | None
) -> tuple[dict[str, list[Level]], dict[str, float]]:
    """Return the levels of the columns that serve as factors, and the means of the numbers.

    A column of numbers has both if it takes two values, or if the formula only cuts it into levels.
    """
    as_factors = {
        part.value
        for variable in design["variables"]
        for node in parse_expression(variable["expression"]).walk()
        if node.is_call("interaction", *_MAKES_FACTOR)
        for part in (node.parts if node.value == "interaction" else node.parts[:1])
        if part.kind == "name"
    }
    levels, means = {}, {}
    for name in model_matrix.source_columns(design):
        value = frame.columns[name]
        if isinstance(value, Numbers) and not (value.is_logical or name in as_factors):
            known = np.ma.masked_invalid(value.values)
            means[name] = float(np.ma.filled(np.ma.average(known, weights=sample_weight), np.nan))
            if own := _levels_of_numbers(name, value.values, design, frame):
                levels[name] = own
        else:
            levels[name] = labels(value).occurring()
    return levels, means


def _levels_of_numbers(
    name: str, values: Array, design: TermDesign, frame: ModelFrame
) -> list[Level]:
    """Return a column's two values, as emmeans does, or its median in each level cut from it."""
    if not np.isfinite(values).all():
        return []
    if len(distinct := np.unique(values)) != 2:
        users = [each for each in design["variables"] if name in each["columns"]]
        made = [frame.values[parse_expression(each["expression"]).label] for each in users]
        factors = [each for each in made if isinstance(each, Categorical) and each.is_factor]
        if len(factors) < len(users) or any(len(each["columns"]) > 1 for each in users):
            return []
        cell = np.unique([each.values for each in factors], axis=1, return_inverse=True)[1].ravel()
        medians = [np.quantile(values[rows], 0.5, method="lower") for _, rows in members(cell)]
        distinct = np.sort(medians)
    return [int(each) if each.is_integer() else each for each in map(float, distinct)]


@dataclass(frozen=True)
class FixedVariable:
    """A variable as it enters one term."""

    label: str
    columns: tuple[str, ...]  # of the frame, which it reads
    levels: list[Level] | None  # None for numbers
    coding: Array | None  # (n_levels, width)
    width: int


@dataclass(frozen=True)
class FixedTerm:
    """A term. Its columns are the products of its variables', with the first changing fastest."""

    label: str
    columns: range  # in the full design
    variables: tuple[FixedVariable, ...]


@dataclass(frozen=True)
class FixedDesign:
    """The full design is R's ``model.matrix``, with the aliased columns that the fit dropped."""

    names: list[str]
    has_intercept: bool
    terms: list[FixedTerm]  # without the intercept
    is_kept: Array  # (n_full,)
    places: Array  # (n_kept,) among the weights, of which 0 is the intercept
    aliases: Array  # (n_kept, n_full): in the training rows, full = kept @ aliases
    levels: dict[str, list[Level]]  # of the frame's columns that serve as factors
    means: dict[str, float]  # of its columns of numbers
    offset_mean: float
    design: TermDesign

    @classmethod
    def of(cls, design: TermDesign, summary: FixedSummary) -> "FixedDesign":
        """Unpack what a fit has kept."""
        terms, start = [], int(design["has_intercept"])
        for term in design["terms"]:
            variables, widths = [], model_matrix.widths(design, term)
            for j, has, width in zip(term["variables"], term["has_contrasts"], widths, strict=True):
                own = design["variables"][j]
                coding = model_matrix.coding_of(own, has)[0]
                columns = tuple(own["columns"])
                variables.append(FixedVariable(own["name"], columns, own["levels"], coding, width))
            label = ":".join(design["variables"][j]["name"] for j in term["written"])
            terms.append(FixedTerm(label, range(start, start + prod(widths)), tuple(variables)))
            start += prod(widths)
        is_kept = summary["is_kept"]
        aliases = np.eye(len(is_kept))[is_kept]
        aliases[:, ~is_kept] = summary["dropped"]
        return cls(
            names=design["names"],
            has_intercept=design["has_intercept"],
            terms=terms,
            is_kept=is_kept,
            places=np.array(summary["places"], np.intp),
            aliases=aliases,
            levels=summary["levels"],
            means=summary["means"],
            offset_mean=summary["offset_mean"],
            design=design,
        )

    def expand(self, grid: Mapping[str, Sequence[Any] | Array]) -> Array:
        """Return the full design at some values of the columns in ``levels`` and ``means``."""
        cells = {name: as_array(values) for name, values in grid.items()}
        return model_matrix.encode(self.design, cells, max(map(len, cells.values()), default=1))
