"""A joint test of each term, of type II or III.

A term's columns span several *strata*: for ``a:b``, the mean, the changes in a, those in b, and the
changes in both. Their contrasts are defined by the levels, and so do not depend on any coding. A
stratum belongs to the first term that has it. As in SAS and lmerTest, a term's hypothesis is what
the data can estimate of its strata and those of the terms that contain it, made orthogonal to what
they can estimate of the latter alone.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, combinations, product
from operator import itemgetter
from typing import Any

import numpy as np
from scipy.linalg import block_diag, null_space

from latentmtl._data.text_levels import MISSING
from latentmtl._numerics.rank import independent_columns
from latentmtl._report.designs import (
    DesignTerm,
    PopulationDesign,
    Variable,
    feature_design,
    kronecker,
    task_design,
)
from latentmtl._report.frames import frame_like_input
from latentmtl._report.population_table import PopulationTerms, population_terms
from latentmtl._report.report import Report
from latentmtl._report.wald_tests import JointTest
from latentmtl._typing import Array
from latentmtl._warnings import DataWarning, warn

Stratum = frozenset[str]
"""The variables that change together."""


@dataclass(frozen=True, eq=False)
class _Product:
    """A term of the features times one of the task features. Either may be the intercept."""

    features: DesignTerm
    tasks: DesignTerm

    @property
    def label(self) -> str:
        return ":".join(filter(None, (self.features.label, self.tasks.label)))

    @cached_property
    def variables(self) -> list[Variable]:
        """In the order of the contrasts' rows, of which the last variable runs fastest."""
        both = self.features.variables, self.tasks.variables
        return [each for part in both for each in sorted(part, key=lambda own: own.label)]

    @cached_property
    def n_levels(self) -> dict[str, int]:
        """Of each factor."""
        return {each.label: len(each.changes) + 1 for each in self.variables if each.is_factor}

    @cached_property
    def strata(self) -> list[Stratum]:
        """The covariates with each subset of the factors. The last has all."""
        factors = list(self.n_levels)
        labels = frozenset(each.label for each in self.variables)
        subsets = chain.from_iterable(combinations(factors, k) for k in range(len(factors) + 1))
        return [labels.difference(factors).union(each) for each in subsets]

    def contains(self, other: "_Product") -> bool:
        """Say whether it has the other's covariates and no more, and all the other's factors."""
        return other.strata[-1] in self.strata

    def in_cells(self, strata: list[Stratum]) -> Array:
        """Express its own strata in treatment coding, where a factor that some lack has no base."""

        def part(variable: Variable, stratum: Stratum) -> Array:
            if all(variable.label in each for each in strata):
                return np.eye(len(variable.changes))
            levels = Variable.factor(variable.label, np.eye(len(variable.changes) + 1))
            return levels.changes if variable.label in stratum else levels.centre[None]

        return np.vstack([kronecker(part(each, s) for each in self.variables) for s in strata])


@dataclass(frozen=True)
class _Hypotheses:
    """The terms of a model, and what tests each."""

    population: PopulationTerms
    features: PopulationDesign
    tasks: PopulationDesign

    def _weights(self, rows: Array) -> Array:
        """Turn rows over the features' design into rows over the weights, or classes' gaps."""
        fit, rows = self.population.fit, rows @ self.features.to_model
        if not (count := fit.design.n_classes):
            return rows
        width = len(fit.names) + len(self.population.levels)
        return np.kron(rows, np.eye(count)[1:] - np.eye(count)[0])[:, -width:]

    def _is_moved(self, features: DesignTerm) -> bool:
        """Say whether task features move some weight of a term."""
        weights = self._weights(np.eye(len(self.features.to_model))[features.columns])
        may_vary = self.population.fit.design.may_vary
        return bool(weights[:, np.flatnonzero(may_vary)].any())

    @cached_property
    def terms(self) -> list[_Product]:
        """All of them, with the intercept."""
        intercept, *others = self.tasks.terms
        moved = filter(self._is_moved, self.features.terms if others else [])
        pairs = *product(self.features.terms, [intercept]), *product(moved, others)
        return [_Product(*pair) for pair in pairs]

    @cached_property
    def _owners(self) -> dict[Stratum, _Product]:
        """The first term that has each stratum."""
        result: dict[Stratum, _Product] = {}
        for term in self.terms:
            result |= {s: term for s in term.strata if s not in result}
        return result

    def _contrasts(self, stratum: Stratum) -> tuple[Array, Array]:
        """Return its rows over the population's terms, and the parts that the data leave open."""
        of_tasks = stratum & {term.label for term in self.tasks.terms}
        features = self.features.contrasts(stratum - of_tasks)
        tasks = self.tasks.contrasts(of_tasks)
        weights, moves = self._weights(features), tasks @ self.tasks.to_model
        rows = self.population.combinations(
            weights.repeat(len(moves), 0), np.tile(moves, (len(weights), 1))
        )
        copies = np.eye(len(weights) // len(features))
        aliased = kronecker([self.features.unknown_parts(features), copies, tasks])
        return rows, np.hstack([aliased, self.population.unknown_parts(rows)])

    def _overlaps(self, stratum: Stratum, count: int) -> Array:
        """Return the products of its contrasts, as coefficients of every term's every cell."""
        terms = [each.n_levels for each in self.terms if stratum in each.strata]
        size = sum(
            1 / np.prod([n for name, n in own.items() if name not in stratum]) for own in terms
        )
        variables = [each for each in self._owners[stratum].variables if each.label in stratum]
        overlaps = kronecker(np.eye(len(each.changes)) + each.is_factor for each in variables)
        return size * np.kron(overlaps, np.eye(count // len(overlaps)))

    def rows(self, term: _Product, kind: int) -> Array:
        """Return the combinations of the population's terms that are zero under its null."""
        strata = [s for s, owner in self._owners.items() if owner.contains(term)]
        if term not in self._owners.values():  # Earlier terms have all that it spans.
            return np.zeros((0, len(self.population.terms)))
        parts = list(map(self._contrasts, strata))
        rows, unknown = map(np.vstack, zip(*parts, strict=True))
        sizes = [len(own) for own, _ in parts]
        is_own = np.repeat([self._owners[s] is term for s in strata], sizes)
        in_cells = term.in_cells([s for s in strata if self._owners[s] is term])
        in_cells = np.kron(in_cells, np.eye(is_own.sum() // len(in_cells)))  # For any classes.

        every, higher = _estimable(unknown, np.ones(len(rows), bool)), _estimable(unknown, ~is_own)
        if len(higher):
            if kind == 3:
                metric = block_diag(*map(self._overlaps, strata, sizes))
            else:
                metric = self.population.pooled_covariance(rows)
            among = np.linalg.pinv(higher @ metric @ higher.T, hermitian=True)
            every = every - every @ metric @ higher.T @ among @ higher
        # Satterthwaite's approximation depends on the basis. This one is lmerTest's.
        own = every[:, is_own] @ in_cells
        own[np.abs(own) < 1e-10] = 0.0
        return np.linalg.pinv(own[:, independent_columns(own.T @ own)]) @ every @ rows


def _estimable(unknown: Array, among: Array) -> Array:
    """Return a basis of the combinations of some rows that have no unknown part."""
    parts = unknown[among][:, unknown[among].any(0)]
    basis = np.eye(len(among))[among]
    return null_space((parts / np.abs(parts).max(0)).T, 1e-8).T @ basis if parts.size else basis


def _without_dropped_terms(design: PopulationDesign) -> PopulationDesign:
    """Leave out the terms all of whose columns were aliased. The others have taken their part."""
    terms = [each for each in design.terms if design.to_model[each.columns].any()]
    is_dropped = np.ones(len(design.null), bool)
    is_dropped[[j for each in terms for j in each.columns]] = False
    return replace(design, terms=terms, null=design.null[:, ~design.null[is_dropped].any(0)])


def _in_order_of_columns(tests: dict[str, JointTest], fit: Report) -> dict[str, JointTest]:
    """Move the columns that were fitted as groups to their places among the others."""
    labels = [name.removesuffix(f"={MISSING}") for name in tests]
    places = {str(name): j for j, name in enumerate(fit.schema.columns.names or ())}
    features = {*fit.schema.columns.feature_places, *fit.schema.columns.places.only_effects}
    keys = [places[each] if places.get(each) in features else len(places) for each in labels]
    return dict(
        pair for _, pair in sorted(zip(keys, tests.items(), strict=True), key=itemgetter(0))
    )


def anova_table(fit: Report, kind: int, method: str) -> Any:
    """Return a row for each term, and for each slope between tasks."""
    population, features = population_terms(fit, "anova_table"), feature_design(fit, "anova_table")
    hypotheses = _Hypotheses(population, _without_dropped_terms(features), task_design(fit))
    each_term, tests = np.eye(len(population.terms)), population.tests(method)
    rows = {term.label: each_term[:0] for term in features.terms if term.label}
    rows |= {term.label: hypotheses.rows(term, kind) for term in hypotheses.terms if term.label}
    between = [
        (j, t) for j, t in enumerate(population.terms) if not t.share and t.in_parameters is None
    ]
    rows |= {term.name: each_term[[j]] for j, term in between}
    found = list(map(tests.jointly, rows.values()))
    if untested := [label for label, own in zip(rows, found, strict=True) if not own.df]:
        warn(
            f"anova_table has no test of {untested[:10]}. In the training rows each is constant, "
            "or cannot be told from other terms. Leave it out, or one of those.",
            DataWarning,
        )
    by_term = dict(zip(rows, found, strict=True))
    if grouped := fit.schema.columns.named_groups:
        copies = max(fit.design.n_classes - 1, 1)
        too_large = {str(k): JointTest(copies * (len(v.levels) - 1)) for k, v in grouped.items()}
        by_term = _in_order_of_columns(too_large | by_term, fit)
    found = list(by_term.values())
    columns = {
        "term": np.array(list(by_term), object),
        "df": np.array([each.df for each in found], int),
        "df_denominator": np.array([each.df_denominator for each in found], float),
        "statistic": np.array([each.statistic for each in found], float),
        "p_value": np.array([each.p_value for each in found], float),
    }
    return frame_like_input(fit, columns)
