"""R's ``model.matrix``: from the values of variables to the columns of terms.

A design is kept in plain containers, since it is saved as it is.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product
from math import prod
from typing import NamedTuple, TypedDict

import numpy as np

from latentmtl._data.text_levels import check_text
from latentmtl._formula.columns import among_known
from latentmtl._formula.contrasts import coding
from latentmtl._formula.evaluator import Evaluator, Memory, Variable
from latentmtl._formula.limits import (
    MOST_CELLS,
    MOST_COLUMNS,
    MOST_LEVELS,
    MOST_SIZE,
    TermError,
    quoted,
    unsupported,
)
from latentmtl._formula.parser import Node, parse_expression
from latentmtl._formula.terms import Terms
from latentmtl._formula.values import Basis, Categorical, Contrasts, Level, Numbers, labels
from latentmtl._typing import Array

INTERCEPT = "Intercept"


class CodedVariable(TypedDict):
    """A variable, as the complete training rows showed it."""

    expression: str
    name: str
    columns: list[str]  # of the frame, which it reads
    levels: list[Level] | None  # None for numbers
    contrasts: tuple[str, str | int | None]
    width: int | None  # of a basis


class CodedTerm(TypedDict):
    """A term. Its columns are the products of its variables', with the first changing fastest."""

    variables: list[int]
    has_contrasts: list[bool]  # False where a factor gets a column for every level
    written: list[int]  # the variables, in the order in which they are named


class TermDesign(TypedDict):
    """How some terms become columns."""

    has_intercept: bool
    variables: list[CodedVariable]
    terms: list[CodedTerm]
    names: list[str]
    memory: Memory


class Column(NamedTuple):
    """A column's name, and what makes it the same column outside a bar and in one."""

    name: str
    key: frozenset[tuple[str, str]]  # empty for the intercept


def name_of(node: Node) -> str:
    """Return what tables call a variable."""
    return re.sub(r"\bas\.factor\(", "factor(", node.label).replace("`", "")


def _coded(node: Node, value: Variable, memory: Memory) -> CodedVariable:
    levels, contrasts = None, Contrasts()
    if isinstance(value, Numbers) and value.is_logical:
        levels = list[Level]([False, True])
    elif isinstance(value, Categorical):
        levels, contrasts = value.occurring(), value.contrasts
        if node.kind == "name" and all(isinstance(level, str) for level in levels):
            counts = np.unique(value.values, return_counts=True)[1].tolist()
            check_text(
                node.value, dict(zip(map(str, levels), counts, strict=True)), value.is_factor
            )
        if len(levels) > MOST_LEVELS:
            reason = f"It has {len(levels):,} levels, of at most {MOST_LEVELS:,} outside a bar."
            raise unsupported(node.text, f"{reason} Put it right of one.")
        if len(levels) < 2:
            raise unsupported(node.text, f"It has the one level {levels[0]!r}. Leave it out.")
        try:
            coding(levels, contrasts)
        except TermError as error:
            raise unsupported(node.text, str(error)) from None
    return {
        "expression": node.text,
        "name": name_of(node),
        "columns": [name for name in node.names() if name in memory["columns"]],
        "levels": levels,
        "contrasts": (contrasts.kind, contrasts.base),
        "width": value.values.shape[1] if isinstance(value, Basis) else None,
    }


def plan(terms: Terms, values: Mapping[str, Variable], memory: Memory, n_rows: int) -> TermDesign:
    """Decide on the columns of some terms, given their variables in the complete rows."""
    used = {label for term in terms.terms for label in term}
    place = {label: j for j, label in enumerate(v for v in terms.variables if v in used)}
    variables = [_coded(terms.variables[label], values[label], memory) for label in place]
    design: TermDesign = {
        "has_intercept": terms.has_intercept,
        "variables": variables,
        "terms": [],
        "names": [],
        "memory": memory,
    }
    # A factor gets contrasts if the term without it lies within an earlier term. Where there is no
    # intercept, the first factor stands in for it.
    terms_with: list[set[int]] = [set() for _ in variables]
    lacks_constant, n_columns = not terms.has_intercept, int(terms.has_intercept)
    for j, labels_in_term in enumerate(terms.terms):
        written = [place[label] for label in labels_in_term]
        term: CodedTerm = {"variables": sorted(written), "has_contrasts": [], "written": written}
        for own in term["variables"]:
            is_factor = variables[own]["levels"] is not None
            others = [terms_with[other] for other in written if other != own] if is_factor else []
            has_margin = not others or bool(set.intersection(*others))
            term["has_contrasts"].append(is_factor and has_margin and not lacks_constant)
            lacks_constant &= not is_factor
        for own in written:
            terms_with[own].add(j)
        design["terms"].append(term)
        n_columns += prod(widths(design, term))
        _check_size(":".join(terms.variables[v].text for v in labels_in_term), n_columns, n_rows)
    design["names"] = [column.name for column in columns_of(design)]
    return design


def _check_size(term: str, n_columns: int, n_rows: int) -> None:
    if n_columns > MOST_COLUMNS:
        count = f"{n_columns:,}" if n_columns < 10**12 else "trillions of"
        reason = f"It brings the design to {count} columns, of at most {MOST_COLUMNS:,}."
        raise unsupported(term, f"{reason} Put factors of many levels right of a bar.")
    if n_columns * n_rows > MOST_CELLS:
        size = f"{n_columns:,} columns of {n_rows:,} rows, which would take over 4 GiB"
        raise unsupported(term, f"It brings the design to {size}. Put it right of a bar.")


def widths(design: TermDesign, term: CodedTerm) -> list[int]:
    """Return how many columns each variable brings to a term."""
    own = [design["variables"][j] for j in term["variables"]]
    return [
        (each["width"] or 1) if each["levels"] is None else len(each["levels"]) - has_contrasts
        for each, has_contrasts in zip(own, term["has_contrasts"], strict=True)
    ]


def coding_of(variable: CodedVariable, has_contrasts: bool) -> tuple[Array | None, list[str]]:
    """Return a factor's coding, or None for numbers, and the endings of the columns' names."""
    if variable["levels"] is None:
        return None, [f"[{j + 1}]" for j in range(variable["width"] or 0)] or [""]
    contrasts = Contrasts(*variable["contrasts"]) if has_contrasts else None
    matrix, names = coding(variable["levels"], contrasts)
    return matrix, [f"[{name}]" for name in names]


def columns_of(design: TermDesign) -> list[Column]:
    """Name the columns."""
    result = [Column(INTERCEPT, frozenset())] * design["has_intercept"]
    variables = design["variables"]
    ids = [parse_expression(each["expression"]).label for each in variables]
    for term in design["terms"]:
        pairs = list(zip(term["variables"], term["has_contrasts"], strict=True))[::-1]
        for endings in product(*(coding_of(variables[j], has)[1] for j, has in pairs)):
            ending = {j: own for (j, _), own in zip(pairs, endings, strict=True)}
            name = ":".join(variables[j]["name"] + ending[j] for j in term["written"])
            result.append(Column(name, frozenset((ids[j], own) for j, own in ending.items())))
    return result


def in_rows(value: Variable, rows: Array) -> Variable:
    """Return a variable in some of the rows."""
    return replace(value, values=value.values[rows])


def build(design: TermDesign, values: Sequence[Variable], n_rows: int) -> Array:
    """Return the columns, given the values of the design's variables, of which none is missing."""
    result = np.ones((n_rows, len(design["names"])), order="F")
    variables, start = design["variables"], int(design["has_intercept"])
    read = [
        value.values.reshape(n_rows, each["width"] or 1)
        if each["levels"] is None
        else among_known(labels(value), each["levels"], f"The term {quoted(each['name'])}")
        for each, value in zip(variables, values, strict=True)
    ]
    for term in design["terms"]:
        block = np.ones((n_rows, 1))
        for j, has_contrasts in zip(term["variables"], term["has_contrasts"], strict=True):
            matrix = coding_of(variables[j], has_contrasts)[0]
            own = read[j] if matrix is None else matrix[read[j]]
            with np.errstate(all="ignore"):
                block = np.hstack([block * own[:, [k]] for k in range(own.shape[1])])
        result[:, start : start + block.shape[1]] = block
        start += block.shape[1]
    if len(wrong := np.flatnonzero(~np.isfinite(result).all(0))):
        raise not_finite(design["names"][wrong[0]], (~np.isfinite(result[:, wrong[0]])).sum())
    sizes = np.maximum(result.max(0, initial=0), -result.min(0, initial=0))
    if len(wrong := np.flatnonzero(sizes > MOST_SIZE)):
        reason = f"It reaches {sizes[wrong[0]]:.3g}, whose square is too large to sum. Rescale it."
        raise unsupported(design["names"][wrong[0]], reason)
    return result


def not_finite(term: str, n_rows: int) -> ValueError:
    """Return the error for a term that has no finite value in some rows."""
    return ValueError(
        f"The formula's term {quoted(term)} is NaN or infinite in {n_rows} rows. Drop them, or "
        "change the term."
    )


def source_columns(design: TermDesign) -> list[str]:
    """Return the columns of the frame that a design reads."""
    return list(dict.fromkeys(name for each in design["variables"] for name in each["columns"]))


def evaluate(design: TermDesign, cells: Mapping[str, Array], n_rows: int) -> list[Variable]:
    """Return the values of a design's variables after the fit."""
    evaluator = Evaluator(cells, n_rows, design["memory"])
    nodes = [parse_expression(each["expression"]) for each in design["variables"]]
    return [for_each_row(evaluator.variable(node)[0], n_rows) for node in nodes]


def for_each_row(value: Variable, n_rows: int) -> Variable:
    """Repeat a single constant, such as a number of trials."""
    if value.is_column:
        return value
    return replace(value, values=value.values.repeat(n_rows), is_column=True)


def encode(design: TermDesign, cells: Mapping[str, Array], n_rows: int) -> Array:
    """Return the columns after the fit, given the cells of the frame's columns."""
    values = evaluate(design, cells, n_rows)
    for variable, value in zip(design["variables"], values, strict=True):
        if (is_missing := value.is_missing).any():
            evaluator = Evaluator(cells, n_rows, design["memory"])
            for name in variable["columns"]:
                if (evaluator.column(name).is_missing & is_missing).any():
                    raise ValueError(
                        f"Column {name!r} of X has missing values. Drop those rows, or fill them."
                    )
            raise not_finite(variable["name"], is_missing.sum())
    return build(design, values, n_rows)
