"""The population's terms as a user thinks of them: columns, their levels, and their products.

A model has two designs. That of the features multiplies the weights, and that of the task features
moves them, so each term of the population belongs to a column of both.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from latentmtl._data.encoding import Encoding
from latentmtl._data.raw_columns import LevelColumn, RawColumn
from latentmtl._formula import Formula
from latentmtl._formula.fixed_design import FixedDesign
from latentmtl._report.level_weights import MOST_JOINT, LevelWeights
from latentmtl._report.report import Report
from latentmtl._typing import Array

_ROUNDING = 1e-8
"""The share of a sum's parts below which it counts as zero."""


class Variable(NamedTuple):
    """A factor or a covariate, as one term codes it in k columns."""

    label: str
    is_factor: bool
    centre: Array  # (k,) where it is held while another variable is tested
    changes: Array  # (m, k) each level against the first, or a unit of each column

    @classmethod
    def factor(cls, label: str, coding: Array) -> "Variable":
        """Describe a factor whose levels have these rows."""
        return cls(label, True, coding.mean(0), coding[1:] - coding[0])

    @classmethod
    def covariate(cls, label: str, centre: Array) -> "Variable":
        """Describe numbers."""
        return cls(label, False, centre, np.eye(len(centre)))


class DesignTerm(NamedTuple):
    """A product of variables, of which the first runs fastest. The intercept has none."""

    label: str
    variables: tuple[Variable, ...]
    columns: Sequence[int]  # of the design
    reads: tuple[Any, ...]  # the columns of X


@dataclass(frozen=True)
class PopulationDesign:
    """The columns that some terms stand for, aliased ones included."""

    terms: list[DesignTerm]
    levels: dict[Any, Any]  # of each column of X that is a factor
    means: dict[Any, float]  # of each column of numbers, which may have levels too
    expand: Callable[[dict[Any, Array]], Array]  # gives the design at any values of all those
    to_model: Array  # (columns, 1 + F) onto the intercept and the model's features
    null: Array  # (columns, m) combinations that are zero in every training row
    offset: float = 0.0  # its mean

    def contrasts(self, varied: frozenset[str]) -> Array:
        """Return rows for the joint changes of some variables, with all others at their centre."""
        blocks = {
            tuple(term.columns): _product(term.variables, varied)
            for term in self.terms
            if varied <= {each.label for each in term.variables}
        }
        result = np.zeros((max(map(len, blocks.values()), default=1), len(self.to_model)))
        for columns, block in blocks.items():
            result[:, columns] = block
        return result

    def unknown_parts(self, rows: Array) -> Array:
        """Return what each row has of the ``null`` combinations. An estimable one has nothing."""
        parts = rows @ self.null
        return parts * (np.abs(parts) > _ROUNDING * np.abs(rows) @ np.abs(self.null))

    def averages(self, settings: dict[Any, Array], count: int) -> Array:
        """Return the design at some settings, averaged over the levels of the other factors.

        A term is averaged over its own factors alone, which avoids the grid of all of them.
        """
        result = np.zeros((count, len(self.to_model)))
        usual = self.means | {name: own[0] for name, own in self.levels.items()}
        averaged = self.levels.keys() - settings.keys()
        columns_by_factors = defaultdict[Any, list[int]](list)
        for term in self.terms:
            columns_by_factors[tuple(v for v in term.reads if v in averaged)] += term.columns
        for others, columns in columns_by_factors.items():
            shape = (count, *(len(self.levels[name]) for name in others))
            setting, *codes = np.indices(shape).reshape(len(shape), -1)
            values = {name: as_values([own]).repeat(len(setting)) for name, own in usual.items()}
            values |= {name: own[setting] for name, own in settings.items() if name in usual}
            for name, own in zip(others, codes, strict=True):
                values[name] = as_values(self.levels[name])[own]
            design = self.expand(values)[:, columns] if values else np.ones(count)
            result[:, columns] = design.reshape(count, -1, len(columns)).mean(1)
        return result


def as_values(levels: Sequence[Any]) -> Array:
    """Make an array that keeps text as text, and numbers as numbers."""
    values = np.array(levels)
    return values if values.dtype.kind in "biuf" else np.array(levels, object)


def kronecker(matrices: Iterable[Array]) -> Array:
    """Return their Kronecker product, in which the last runs fastest."""
    return reduce(np.kron, [np.eye(1), *matrices])


def _product(variables: Sequence[Variable], varied: frozenset[str]) -> Array:
    """Return a term's part of the contrasts. The rows' order does not depend on the term's."""
    parts = [own.changes if own.label in varied else own.centre[None] for own in variables]
    block = kronecker(parts[::-1])
    order = np.argsort([own.label for own in variables[::-1]])
    by_variable = block.reshape(*map(len, parts[::-1]), -1).transpose(*order, -1)
    return by_variable.reshape(block.shape)


_INTERCEPT = DesignTerm("", (), [0], ())


def feature_design(fit: Report, purpose: str) -> PopulationDesign:
    """Return the design of the features: a formula's terms, or else one for each column."""
    columns = fit.schema.columns
    if isinstance(columns.preprocessor, Formula):
        return _of_formula(columns.preprocessor._fixed_design(), fit, purpose)
    if columns.encoding is not None:
        levels = LevelWeights.of(fit.schema, fit.description, MOST_JOINT)
        origin = np.zeros(len(fit.features) + len(levels.features))
        return _of_columns([*columns.encoding.columns, *levels.columns], origin)
    centre = fit.model.with_posterior(purpose).population.scaling.origin
    plain = Encoding(tuple(fit.features), centre[:: max(fit.design.n_classes, 1)])
    return _of_columns(plain.columns, np.zeros(len(fit.features)))


def task_design(fit: Report) -> PopulationDesign:
    """Return that of the task features, unless they choose a cluster and move no weight."""
    origin = fit.schema.task_feature_origin[: len(fit.description.task_feature_coef)]
    encoding = fit.schema.columns.task_encoding
    if encoding is None or not len(origin):
        encoding = Encoding(tuple(fit.task_feature_names[: len(origin)]), origin)
    return _of_columns(encoding.columns, origin)


def _of_columns(columns: Sequence[RawColumn], origin: Array) -> PopulationDesign:
    """Hold covariates at their means, so that no test depends on where a column's zero lies."""
    terms, levels, means, codings = [_INTERCEPT], {}, {}, {}
    for column in columns:
        name, start = column.name, terms[-1].columns[-1] + 1
        if isinstance(column, LevelColumn):
            levels[name], codings[name] = column.levels, column._features[:-1]
            variables = [Variable.factor(str(name), codings[name])]
        else:  # A second feature marks the gaps.
            means[name] = column.mean
            pairs = zip(column.feature_names, np.array([[column.mean], [0.0]]), strict=False)
            variables = [Variable.covariate(*pair) for pair in pairs]
        for j, own in enumerate(variables, start):
            terms.append(DesignTerm(own.label, (own,), range(j, j + len(own.centre)), (name,)))

    def expand(values: dict[Any, Array]) -> Array:
        parts = []
        for column in columns:
            own = values[column.name]
            if column.name in levels:
                parts.append(codings[column.name][list(map(levels[column.name].index, own))])
            else:
                parts.append(np.outer(own, np.eye(len(column.feature_names))[0]))
        return np.column_stack([np.ones(len(parts[0])), *parts])

    to_model = np.eye(1 + len(origin))
    to_model[0, 1:] = -origin
    return PopulationDesign(
        terms, dict(levels), means, expand, to_model, np.zeros((len(to_model), 0))
    )


def _of_formula(fixed: FixedDesign | None, fit: Report, purpose: str) -> PopulationDesign:
    """Hold covariates at zero, as R does."""
    if fixed is None:
        raise ValueError(
            f"{purpose} needs the terms of the formula, which this model was saved without. Fit "
            "it again."
        )
    terms = [_INTERCEPT] * fixed.has_intercept
    for term in fixed.terms:
        variables = tuple(
            Variable.covariate(own.label, np.zeros(own.width))
            if own.coding is None
            else Variable.factor(own.label, own.coding)
            for own in term.variables
        )
        reads = dict.fromkeys(name for own in term.variables for name in own.columns)
        terms.append(DesignTerm(term.label, variables, term.columns, tuple(reads)))
    is_kept = fixed.is_kept
    to_model = np.zeros((len(is_kept), 1 + len(fit.features)))
    to_model[is_kept, fixed.places] = 1.0
    null = np.eye(len(is_kept))[:, ~is_kept]
    aliases, step = fixed.aliases[:, ~is_kept], max(fit.design.n_classes, 1)
    sizes = np.hypot(fit.design.units, np.r_[0.0, fit.design.centre])[::-step][::-1]
    parts = np.abs(aliases) * sizes[fixed.places - 1 - len(fit.features), None]
    null[is_kept] = -aliases * (parts > _ROUNDING * parts.max(0, initial=0))
    return PopulationDesign(
        terms, fixed.levels, fixed.means, fixed.expand, to_model, null, fixed.offset_mean
    )
