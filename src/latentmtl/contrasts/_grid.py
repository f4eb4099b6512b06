"""The settings at which means are taken, and the combinations of the population's terms there."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod
from numbers import Real
from typing import Any, Self

import numpy as np

from latentmtl._estimators.base import check_model
from latentmtl._estimators.latent import LatentMTL
from latentmtl._report.designs import PopulationDesign, as_values, feature_design, task_design
from latentmtl._report.level_weights import MOST_JOINT
from latentmtl._report.population_table import PopulationTerms, population_terms
from latentmtl._report.wald_tests import Estimates
from latentmtl._typing import Array
from latentmtl._warnings import DataWarning, warn

_MOST_ROWS = 20_000


@dataclass(frozen=True)
class ReferenceGrid:
    """Every combination of the values of ``by`` and of ``factors``. The first runs fastest."""

    purpose: str
    population: PopulationTerms
    features: PopulationDesign
    tasks: PopulationDesign
    factors: list[Any]
    by: list[Any]
    values: dict[Any, Array]  # of those, and then of any other column that ``at`` names

    @classmethod
    def of(cls, model: Any, factor: Any, by: Any, at: Any, purpose: str) -> Self:
        """Check the arguments that name columns."""
        check_model(model, purpose, LatentMTL)
        fit = model._fit_report()
        if fit.design.n_classes:
            raise ValueError(
                f"{purpose} needs one linear predictor, but each class has its own. Compare "
                "predict_proba at the settings, or fit one class against the rest."
            )
        population = population_terms(fit, purpose)
        features, tasks = feature_design(fit, purpose), task_design(fit)
        factors, by, at = _names(factor), _names(by), {} if at is None else at
        if not isinstance(at, Mapping):
            raise ValueError(f"at={at!r} is not valid. Use a dict, such as {{'age': [8, 14]}}.")
        if not factors or len({*factors, *by}) < len(factors + by):
            raise ValueError(f"factor={factor!r} and by={by!r} must name different columns.")
        levels, means = features.levels | tasks.levels, features.means | tasks.means
        values = {}
        for argument, names in ("factor", factors), ("by", by), ("at", at):
            for name in names:
                if name not in levels and name in fit.schema.columns.named_groups:
                    raise ValueError(
                        f"{argument} holds {name!r}, which has over {MOST_JOINT:,} levels. Read "
                        "their weights from population_table(), or merge rare ones."
                    )
                if name not in levels and name not in means:
                    raise ValueError(
                        f"{argument} holds {name!r}, which is not among the columns of the "
                        f"population's terms: {[*levels, *means][:20]}. Tasks and groups have no "
                        "marginal means; see coef_table() and effects_."
                    )
                takes_any_number = name in means and name in at
                own = None if takes_any_number else levels.get(name)
                values[name] = _values(name, own, at.get(name))
        return cls(purpose, population, features, tasks, factors, by, values)

    def count(self, names: Sequence[Any]) -> int:
        """Count the combinations of some columns."""
        return prod(len(self.values[name]) for name in names)

    def check_size(self, n_rows: int) -> None:
        """Refuse a table that nobody could read, before it is worked out."""
        if n_rows > _MOST_ROWS:
            raise ValueError(
                f"{self.purpose} would need {n_rows:,} rows; the limit is {_MOST_ROWS:,}. Choose "
                "fewer levels with at=, or leave out by=."
            )

    @cached_property
    def settings(self) -> dict[Any, Array]:
        """Each column's value in each combination."""
        self.check_size(self.count(list(self.values)))
        shape = [len(own) for own in self.values.values()]
        codes = np.indices(shape[::-1]).reshape(len(shape), -1)[::-1]
        return {name: own[j] for (name, own), j in zip(self.values.items(), codes, strict=True)}

    def shown(self, name: Any) -> Array:
        """Return the value of a factor, or of a column of ``by``, in each mean."""
        return self.settings[name][: self.count(self.factors + self.by)]

    @cached_property
    def _means(self) -> tuple[Array, Array]:
        """Each mean's row over the features' design, and that over the population's terms."""
        count, n_means = self.count(list(self.values)), self.count(self.factors + self.by)
        features, tasks = (
            own.averages(self.settings, count) for own in (self.features, self.tasks)
        )
        rows = self.population.combinations(
            features @ self.features.to_model, tasks @ self.tasks.to_model
        )
        features, rows = (
            own.reshape(-1, n_means, own.shape[1]).mean(0) for own in (features, rows)
        )
        return features, rows

    def estimates(self, method: str, first: Array, second: Array | None = None) -> Estimates:
        """Estimate the means at ``first``, less any at ``second``. Inestimable ones are NaN."""
        features, rows = (
            own[first] if second is None else own[first] - own[second] for own in self._means
        )
        found = self.population.tests(method).each(rows)
        if second is None:
            found = found._replace(estimate=found.estimate + self.features.offset)
        if (is_unknown := self._is_unknown(features, rows)).any():
            warn(self._why_unknown(is_unknown), DataWarning)
        figures = (np.where(is_unknown, np.nan, each) for each in found[:3])
        return Estimates._make([*figures, found.is_adjusted])

    def _is_unknown(self, features: Array, rows: Array) -> Array:
        parts = self.features.unknown_parts(features), self.population.unknown_parts(rows)
        return np.count_nonzero(np.hstack(parts), axis=1) > 0

    def _why_unknown(self, is_unknown: Array) -> str:
        """Name the cells that have no mean, among those of the smallest term that has some."""
        start = f"{self.purpose} gives NaN in {is_unknown.sum()} of {len(is_unknown)} rows"
        levels = self.features.levels | self.tasks.levels
        terms = [[name for name in term.reads if name in levels] for term in self.features.terms]
        terms += [[*own, name] for own in terms for name in self.tasks.levels]
        found = []
        for names in terms:
            if len(names) > 1 and prod(len(levels[name]) for name in names) <= _MOST_ROWS:
                values = {name: as_values(levels[name]) for name in names}
                cells = ReferenceGrid(
                    "", self.population, self.features, self.tasks, names, [], values
                )
                if not (is_empty := cells._is_unknown(*cells._means)).all() and is_empty.any():
                    found.append((is_empty.mean(), cells, np.flatnonzero(is_empty)))
        if not found:
            return (
                f"{start}, which the data do not determine: some columns or levels occur only "
                "together, so their weights cannot be told apart. Leave one of them out."
            )
        _, cells, empty = min(found, key=lambda each: each[0])
        named = (", ".join(f"{n}={cells.shown(n)[j]}" for n in cells.factors) for j in empty[:3])
        return (
            f"{start}, which rest on a cell that is empty, or has too few rows for its terms: "
            f"{'; '.join(named)}{'; and others' * (len(empty) > 3)}. Leave out that level with "
            "at=, or fit without the interaction."
        )


def _names(given: Any) -> list[Any]:
    if given is None:
        return []
    return list(given) if isinstance(given, list | tuple | np.ndarray) else [given]


def _values(name: Any, levels: Sequence[Any] | None, wanted: Any) -> Array:
    """Return the values that a column takes in the grid."""
    if wanted is None and levels is not None:
        return as_values(levels)
    if wanted is None:
        raise ValueError(
            f"{name!r} is a number in this model, and has no levels. Give its values, as in "
            f"at={{{name!r}: [0, 1]}}, or fit it as a factor."
        )
    wanted = list(dict.fromkeys(np.ravel(np.array(wanted, object)).tolist()))
    if levels is None:
        if not wanted or not all(isinstance(v, Real) and np.isfinite(float(v)) for v in wanted):
            raise ValueError(f"at gives {name!r} the values {wanted!r:.80}. Use finite numbers.")
        return as_values(wanted)
    levels = list(levels)
    wanted = [each if each in levels else str(each) for each in wanted]
    if not wanted or any(each not in levels for each in wanted):
        raise ValueError(f"at gives {name!r} the values {wanted!r:.80}. Use some of {levels[:20]}.")
    return as_values(levels)[list(map(levels.index, wanted))]
