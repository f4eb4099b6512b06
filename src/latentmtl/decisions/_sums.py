"""Weighted sums of targets within groups: their means, and draws of them in bounded memory."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from latentmtl._model.model import VariationalModel
from latentmtl._tables.query import Query
from latentmtl._typing import Array
from latentmtl.likelihoods._classes import probabilities

_FLOATS_AT_ONCE = 2**24
"""The most draws of groups' sums that are held together."""


@dataclass(frozen=True)
class GroupSums:
    """Each prediction counts ``weight`` times in the sum of its ``group``.

    A label counts as one if it is the second of two classes. Three classes or more have a sum
    each, and a group's sums then lie next to each other.
    """

    estimator: Any
    query: Query
    group: Array  # shaped like the predictions
    weight: Array

    @property
    def _n_classes(self) -> int:
        return self.estimator._n_classes()

    @property
    def _n_groups(self) -> int:
        return int(self.group.max()) + 1

    def means(self) -> Array:
        """Return the sums of the predictive means, which need no draws."""
        if not self._n_classes:
            values = self.estimator._predict(self.query)
        else:
            values = probabilities(self.estimator._model.predict(self.query), self._n_classes)
            values = values[..., 1] if self._n_classes == 2 else values
        adder = _adder(self.group, self.weight, self._n_groups)
        return (adder @ values.reshape(self.group.size, -1)).ravel()

    def draws(
        self, model: VariationalModel, n_samples: int, noise: bool, rng: np.random.Generator
    ) -> Iterator[Array]:
        """Yield draws, (sums, n_samples), for one block of groups after another.

        Blocks are drawn apart from each other, so only a group's own distribution has a meaning.
        """
        width = self._n_classes if self._n_classes > 2 else 1
        step = max(1, _FLOATS_AT_ONCE // (n_samples * width))
        for start in range(0, self._n_groups, step):
            count, query = min(step, self._n_groups - start), self.query
            group, weight = self.group - start, self.weight
            is_in = (group >= 0) & (group < count)
            # A choice depends on all of its situation's rows, whatever their groups.
            if not is_in.all() and model.population.predictors.observation == "row":
                rows = np.flatnonzero(is_in.reshape(len(is_in), -1).any(1))
                query = query.take(rows)
                group = group[rows]
                weight = weight[rows]
                is_in = is_in[rows]
            adder = _adder(group * is_in, weight * is_in, count)
            result = np.empty((count, width, n_samples))
            for run, values in model.target_sampler(query).runs(n_samples, noise, rng):
                if noise and width > 1:
                    values = values[..., None, :] == np.arange(width)[:, None]
                sums = adder @ values.reshape(group.size, -1)
                result[..., run] = sums.reshape(count, width, -1)
            yield result.reshape(-1, n_samples)


def _adder(group: Array, weight: Array, count: int) -> Any:
    """Return the matrix that takes flat predictions to the groups' sums."""
    entries = weight.ravel(), group.ravel(), np.arange(group.size + 1)
    result = sparse.csc_array(entries, (count, group.size), copy=True)
    result.eliminate_zeros()
    return result
