"""The respondents of a fitted model of choices: draws of their tastes, and the columns they saw."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.utils.validation import check_is_fitted

from latentmtl._checks import check_number, check_probability
from latentmtl._data.arguments import count_rows
from latentmtl._data.roles import locate
from latentmtl._data.tables import as_frame, as_table, make_frame
from latentmtl._distributed import refuse_dask
from latentmtl._estimators.latent import LatentMTL
from latentmtl._estimators.settings import generator
from latentmtl._evidence.wide_rows import dense
from latentmtl._report.coef_table import frame_backend
from latentmtl._typing import Array
from latentmtl.likelihoods import ChoiceLikelihood

_MOST_FLOATS = 2**23
"""About how many floats the draws that are held at once may take."""


@dataclass(frozen=True)
class Respondents:
    """Some of a model's tasks."""

    model: LatentMTL
    index: Array

    @classmethod
    def of(cls, model: Any, tasks: Any, purpose: str) -> Self:
        """Check the model, and find the tasks: by default all."""
        if not isinstance(model, LatentMTL):
            raise TypeError(
                f"{purpose} needs a fitted LatentMTL, but got {type(model).__name__}. From a "
                "search, pass its best_estimator_."
            )
        check_is_fitted(model)
        if not isinstance(model.likelihood_, ChoiceLikelihood):
            raise ValueError(
                f"{purpose} needs a model of choices, but this one has {model.likelihood_!r}. Fit "
                "with likelihood=ChoiceLikelihood(situation_column)."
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
        counts = np.diff(np.r_[0:n_samples:step, n_samples])
        draws = np.vstack(
            [statistic(posterior.sample(self.index, n, rng)[..., 1:]) for n in counts]
        )
        ends = np.quantile(draws, [0.5 - coverage / 2, 0.5 + coverage / 2], axis=0)
        return np.vstack([draws.mean(0), ends])

    def read(self, X: Any, argument: str) -> tuple[Array, Array]:
        """Return the features and offsets of alternatives, which need no ids or task features."""
        refuse_dask(argument, X)
        columns, n_rows = self.model._schema.columns, count_rows(X)
        unneeded = [j for j in columns.places.taken if j != columns.places.offset]
        if (frame := as_frame(X)) is not None and columns.names is not None:
            X = frame.with_columns(nw.lit(0).alias(columns.name(j)) for j in unneeded).to_native()
        elif frame is None and as_table(X).shape[1] + len(unneeded) == columns.width:
            places = np.sort(unneeded) - np.arange(len(unneeded))
            X = np.insert(dense(as_table(X)), places, 0, axis=1)
        split = columns.read(X)
        return dense(split.features), np.zeros(n_rows) if split.offset is None else split.offset

    def attributes(self, given: Mapping[str, Any] | None) -> dict[str, list[int]]:
        """Return the features of each attribute, in the order of ``coef_names_``."""
        names, columns = self.model.coef_names_, self.model._schema.columns
        owners = [_column_of(name, columns.names or ()) for name in names]
        taken: set[int] = set()
        for attribute, features in (given or {}).items():
            for j in locate(f"attributes[{attribute!r}]", features, names, len(names)):
                if j in taken:
                    raise ValueError(f"attributes holds {names[j]!r} twice. Name it only once.")
                owners[j] = attribute
                taken.add(j)
        return {own: [j for j, each in enumerate(owners) if each == own] for own in owners}

    def frame(self, columns: dict[str, Array]) -> Any:
        """Build a frame of the kind that the model was fitted on."""
        return make_frame(columns, frame_backend(self.model._schema.columns.backend))


def _column_of(feature: str, columns: tuple[Any, ...]) -> str:
    """Return "brand" for a level such as "brand=canon", and any other feature as it is."""
    if feature in columns:
        return feature
    return max((str(c) for c in columns if feature.startswith(f"{c}=")), key=len, default=feature)
