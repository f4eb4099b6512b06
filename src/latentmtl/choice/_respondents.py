"""The respondents of a fitted model of choices: draws of their tastes, and the columns they saw."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np

from latentmtl._checks import check_number, check_probability
from latentmtl._data.arguments import count_rows
from latentmtl._data.roles import RolePlaces, locate
from latentmtl._data.tables import as_frame, as_table, make_frame
from latentmtl._distributed import refuse_dask
from latentmtl._estimators.base import check_model
from latentmtl._estimators.latent import LatentMTL
from latentmtl._estimators.settings import generator
from latentmtl._numerics.linalg import dense
from latentmtl._report.frames import frame_backend
from latentmtl._typing import Array
from latentmtl._warnings import DataWarning, warn
from latentmtl.choice._spread import SpreadError
from latentmtl.likelihoods import ChoiceLikelihood

_MOST_FLOATS = 2**22
"""About how many floats the draws that are held at once may take."""


@dataclass(frozen=True)
class Respondents:
    """Some of a model's tasks."""

    model: LatentMTL
    index: Array

    @classmethod
    def of(cls, model: Any, tasks: Any, purpose: str) -> Self:
        """Check the model, and find the tasks: by default all."""
        check_model(model, purpose, LatentMTL)
        if not isinstance(model.likelihood_, ChoiceLikelihood):
            raise ValueError(
                f"{purpose} needs a model of choices, but this one has {model.likelihood_!r}. Fit "
                "with likelihood=ChoiceLikelihood(situation_column)."
            )
        for name, column in model._schema.columns.grouped.items():
            raise ValueError(
                f"{purpose} needs each respondent's tastes, but the {len(column.levels):,} levels "
                f"of column {name!r} are too many for that. Merge rare ones, and fit again."
            )
        if tasks is None:
            return cls(model, np.arange(len(model.tasks_)))
        index = model._schema.known([tasks] if np.ndim(tasks) == 0 else tasks)
        if not len(index):
            raise ValueError("tasks is empty. Name some of tasks_, or pass None for all.")
        return cls(model, index)

    def summarise(
        self,
        statistic: Callable[[Array], Array],
        width: int,
        coverage: float,
        n_samples: int,
        random_state: Any,
    ) -> Array:
        """Return the posterior mean of some figures, and the ends of their intervals.

        ``statistic`` takes weights of shape (draws, respondents, features) to (draws, figures).
        It may use ``width`` floats for each respondent and draw.
        """
        check_probability("coverage", coverage)
        check_number("n_samples", n_samples, 2, integer=True)
        posterior, rng = self.model._posterior("choice"), generator(random_state)
        step = max(1, _MOST_FLOATS // (len(self.index) * max(width, len(self.model.coef_names_))))
        distinct, place = np.unique(self.index, return_inverse=True)
        error, parts = SpreadError.of(posterior), []
        for count in np.diff(np.r_[0:n_samples:step, n_samples]):
            weights = posterior.sample(posterior.select(distinct), count, rng)[:, place, 1:]
            parts.append(statistic(error.added(weights, self.index, rng)))
        draws = np.vstack(parts)
        # Of the ways to interpolate, this one covers what it says however few the draws are.
        ends = np.quantile(draws, [0.5 - coverage / 2, 0.5 + coverage / 2], 0, method="weibull")
        return np.vstack([draws.mean(0), ends])

    def read(self, X: Any, argument: str) -> tuple[Array, Array]:
        """Return the features and offsets of alternatives, which need no ids or task features."""
        refuse_dask(argument, X)
        columns, n_rows = self.model._schema.columns, count_rows(X)
        unneeded = sorted(j for j in columns.places.taken if j != columns.places.offset)
        if (frame := as_frame(X)) is not None and columns.names is not None:
            X = frame.with_columns(nw.lit(0).alias(columns.name(j)) for j in unneeded).to_native()
        elif frame is None and as_table(X).shape[1] + len(unneeded) == columns.width:
            X = np.insert(dense(as_table(X)), unneeded - np.arange(len(unneeded)), 0, axis=1)
        unread = RolePlaces(None, columns.places.offset, (), {}, only_effects=tuple(unneeded))
        split = replace(columns, places=unread).read(X)
        if split.surprises.unseen:
            advice = f"Nothing is known of tastes for those, so correct them in {argument}."
            raise ValueError(" ".join([*split.surprises.unseen, advice]))
        for message in split.surprises.warnings:
            warn(message, DataWarning)
        return dense(split.features), np.zeros(n_rows) if split.offset is None else split.offset

    def attributes(self, given: Mapping[str, Any] | None, with_gaps: bool) -> dict[str, list[int]]:
        """Return the features of each attribute: those of one column, or as ``given``.

        ``with_gaps`` says whether the indicator of a column's missing numbers is one of them.
        """
        names, columns = self.model.coef_names_, self.model._schema.columns
        owners = list(names)
        if columns.encoding is not None:
            owners = [str(columns.name(j)) for j in columns.feature_sources]
            for j in () if with_gaps else columns.feature_map.gaps:
                owners[j] = names[j]
        taken: set[int] = set()
        for attribute, wanted in (given or {}).items():
            for j in self._locate(f"attributes[{attribute!r}]", wanted, owners):
                if j in taken:
                    raise ValueError(f"attributes holds {names[j]!r} twice. Name it only once.")
                owners[j] = attribute
                taken.add(j)
        return {own: [j for j, each in enumerate(owners) if each == own] for own in owners}

    def _locate(self, argument: str, wanted: Any, owners: list[str]) -> list[int]:
        """Find features by their own names or places, or by the name of their column."""
        names = self.model.coef_names_
        result: list[int] = []
        for item in [wanted] if np.ndim(wanted) == 0 else wanted:
            of_column = [j for j, owner in enumerate(owners) if owner == item]
            result += of_column or locate(argument, [item], names, len(names))
        return result

    def frame(self, columns: dict[str, Array]) -> Any:
        """Build a frame of the kind that the model was fitted on."""
        return make_frame(columns, frame_backend(self.model._schema.columns.backend))
