"""The shared layer, and the rows that pass through it during a fit."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from latentmtl._model.layer import Layer
from latentmtl._numerics.batches import Batch, batches
from latentmtl._numerics.threads import blocks
from latentmtl._rows.rows import Rows
from latentmtl._rows.scaling import Scaling
from latentmtl._typing import Array

_SHARING_INPUTS = 4
"""A standardised weight has prior variance one; more inputs than this share this much."""
_MAX_WHITENED_INPUTS = 512


@dataclass(frozen=True)
class Inputs:
    """The rows below the layer. Weights on them have the shape (1 + F, H), bias first."""

    rows: Rows  # long rows are sorted by task
    scaling: Scaling
    strength: float  # of the prior on the weights

    @cached_property
    def _row(self) -> Array | None:
        """Each observation's row of X, where tasks share their rows."""
        return self.rows.observations()[0] if self.rows.task is None else None

    @cached_property
    def _long(self) -> Rows:
        """The observations in long form. X is left as it is, for ``forward`` to replace."""
        return self.rows.by_observation()[0]

    def of_tasks(self, tasks: Array) -> "Inputs":
        """Keep some tasks, given in rising order, and number them from zero."""
        rows = self.rows
        if rows.task is None:
            return replace(self, rows=replace(rows, y=rows.y[:, tasks], n_tasks=len(tasks)))
        kept = rows.take(np.flatnonzero(np.isin(rows.task, tasks)))
        codes = np.searchsorted(tasks, kept.observations()[1])
        return replace(self, rows=replace(kept, task=codes, n_tasks=len(tasks)))

    def forward(self, weights: Array) -> Rows:
        """Return the observations with the hidden units as their features."""
        hidden = self.scaling.project(self.rows.X, weights)
        np.tanh(hidden, out=hidden)
        return replace(self._long, X=hidden if self._row is None else hidden[self._row])

    def backward(self, slopes: Array) -> Array:
        """Turn derivatives in each observation's activations into those in the weights."""
        if self._row is not None:
            n_rows = len(self.rows.y)
            slopes = np.column_stack([np.bincount(self._row, v, n_rows) for v in slopes.T])
        return self.scaling.transpose_times(self.rows.X, slopes)

    def layer(self, weights: Array) -> Layer:
        """Express weights in the user's units."""
        coef = weights[1:].T * self.scaling.factor
        return Layer(coef, weights[0] - coef @ self.scaling.origin)

    @cached_property
    def batches(self) -> list[Batch]:
        """The observations in rectangles of tasks."""
        return list(batches(self._long.observations()[1], self._long.n_tasks, 8, 4096))

    @cached_property
    def precision(self) -> Array:
        """The precision of the normal prior on each row of the weights, as a column."""
        count = np.count_nonzero(self.scaling.factor)
        result = np.full((self.scaling.n_weights, 1), max(1.0, count / _SHARING_INPUTS))
        result[0] = 1.0
        return self.strength * result

    @cached_property
    def _spectrum(self) -> tuple[Array, Array] | None:
        """The eigenvalues and vectors of the standardised inputs' second moment, if affordable."""
        size, n_rows = self.scaling.n_weights, self.rows.X.shape[0]
        if size > _MAX_WHITENED_INPUTS:
            return None
        share = np.bincount(
            np.arange(n_rows) if self._row is None else self._row, self._long.sample_weight, n_rows
        )
        moment = np.zeros((size, size))
        for block in blocks(n_rows, size):
            design = self.scaling.design(self.rows.X[block])
            moment += (design.T * share[block]) @ design
        values, vectors = np.linalg.eigh(moment / share.sum())
        return np.maximum(values, 0.0), vectors

    def filtered(self, weights: Array, gain: Callable[[Array], Array]) -> Array:
        """Multiply by a function of the inputs' second moment, which for wide data is taken as I.

        ``gain`` gets the eigenvalues as a column.
        """
        if self._spectrum is None:
            return weights * gain(np.ones((1, 1)))
        values, vectors = self._spectrum
        return vectors @ (gain(values[:, None]) * (vectors.T @ weights))
