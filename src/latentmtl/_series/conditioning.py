"""The tasks' processes at any times, given their rows.

They are linear in the rows' residuals, and so in the weights. A row's linear predictor is then
``(x - explained)'theta + mean``, plus an independent error, where ``explained`` is what the
smoother makes of the features. So the engine's posterior over theta serves as it is.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from latentmtl._numerics.kalman import Gaps, KalmanFilter
from latentmtl._numerics.linalg import dot
from latentmtl._series.comovement import N_TIMES, Comovement
from latentmtl._series.panel import batches
from latentmtl._series.shared import SharedSeries
from latentmtl._series.state import Series
from latentmtl._typing import Array

_KEPT_BITS = 23


def rounded(values: Array, unit: Array | float) -> Array:
    """Move values by under 6e-8 units, so that their last bits are zero and a file deflates."""
    step = 2.0 ** (np.floor(np.log2(unit)) - _KEPT_BITS)
    return np.round(values / step) * step + 0.0


class Ends(NamedTuple):
    """The filter after each task's last row, which is all that later times need of the rows."""

    time: Array  # (K,)
    explained: Array  # (K, S, S) as in ``KalmanFilter``
    states: Array  # (K, C, S) the means of the states, for each column that is smoothed

    def rounded(self, variance: Array) -> "Ends":
        """Drop the digits that are as nothing beside this variance of a row in each task."""
        unit = variance[:, None, None]
        return Ends(self.time, rounded(self.explained, unit), rounded(self.states, np.sqrt(unit)))


class AskedBatch(NamedTuple):
    """Some tasks' rows, with those that are asked about in between."""

    factorised: KalmanFilter
    is_asked: Array  # (n,)
    rows: Array  # the places of the others in the panel
    asked: Array  # the places of these in the query
    states: Array | None  # as in ``Ends``, before the first row

    def smooth(self, columns: Array) -> tuple[Array, Array]:
        """Smooth columns that are given for the panel's rows alone."""
        given = np.zeros((len(self.is_asked), columns.shape[1]))
        given[~self.is_asked] = columns
        states = None if self.states is None else self.states.copy()
        return self.factorised.smooth(self.factorised.innovations(given, states))


@dataclass(frozen=True)
class Asked:
    """Rows of old or new tasks to predict."""

    series: Series
    task: Array  # places in the model
    time: Array
    inputs: Array
    ends: Ends | None = None  # if the rows are gone

    @cached_property
    def _shared(self) -> tuple[SharedSeries, Array]:
        return self.series.shared.including(self.time, self.inputs)

    def of_tasks(self, values: Array, of_new: Array | float) -> Array:
        """Look up a value for each row's task."""
        return np.concatenate([values, [of_new]])[np.minimum(self.task, len(values))]

    @cached_property
    def loadings(self) -> Array:
        """How far each row's task is expected to follow the shared series."""
        return self.of_tasks(self.series.loadings, 1.0)

    @cached_property
    def last_times(self) -> Array:
        """The last time at which each row's task has a row, or minus infinity if it has none."""
        last = self.series.panel.last_times if self.ends is None else self.ends.time
        return self.of_tasks(last, -np.inf)

    @cached_property
    def is_ahead(self) -> Array:
        """Which rows come after all those of their task."""
        return self.time > self.last_times

    @cached_property
    def shared_parts(self) -> Array:
        """What that adds to each row, with a column for each block."""
        shared, moment = self._shared
        return self.loadings[:, None] * shared.parts[moment]

    @cached_property
    def shared_variance(self) -> Array:
        """What not knowing it adds to their variance, at a loading of one."""
        shared, moment = self._shared
        return shared.variance[moment]

    @cached_property
    def variances(self) -> Array:
        """The variances of the components in each row's task, and then that of its noise."""
        return self.of_tasks(self.series.variances, np.exp(self.series.pooling.mean))

    def batches(self, n_columns: int = 1) -> Iterator[AskedBatch]:
        """Run the filter over the rows of the tasks, a few at a time."""
        series, panel, (shared, moment) = self.series, self.series.panel, self._shared
        process, n_known = series.rules.space.whole, len(series.levels)
        tasks, first, own = np.unique(self.task, return_index=True, return_inverse=True)
        starts, stops = (panel.edges[np.minimum(tasks + j, n_known)] for j in (0, 1))
        lengths = stops - starts
        rows = np.arange(lengths.sum()) + np.repeat(starts - lengths.cumsum() + lengths, lengths)
        task = np.r_[np.repeat(np.arange(len(tasks)), lengths), own]
        time = np.r_[panel.time[rows], self.time]
        moment = np.r_[np.searchsorted(shared.times, panel.time[rows]), moment]
        noise = np.r_[series.noise[rows] + series.events.outliers[rows], np.full(len(own), np.inf)]
        jumps = np.r_[series.events.jumps[rows], np.zeros(len(own))]
        inputs, order = np.vstack([panel.inputs[rows], self.inputs]), np.lexsort((time, task))
        edges = np.searchsorted(task[order], np.arange(len(tasks) + 1))
        variances = self.variances[first, : len(process.names)] @ process.mixing.T
        for some, span in batches(edges, max(len(process.rates), n_columns)):
            at = order[span]
            since, explained, states = (
                (None,) * 3 if self.ends is None else self._ends_of(tasks[some])
            )
            gaps = Gaps.of(
                edges[some.start : some.stop + 1] - span.start, time[at], process.rates, since
            )
            slopes = series.rules.space.slopes.design(inputs[at])
            design = np.hstack([shared.own_design[moment[at]], slopes])
            factorised = KalmanFilter(
                gaps, design, variances[some], noise[at], jumps[at], explained
            )
            is_asked = at >= len(rows)
            yield AskedBatch(
                factorised, is_asked, rows[at[~is_asked]], at[is_asked] - len(rows), states
            )

    def _ends_of(self, tasks: Array) -> Ends:
        """Select tasks. A new one starts from the prior."""
        assert self.ends is not None
        is_known = tasks < len(self.ends.time)
        time, explained, states = (each.take(tasks, axis=0, mode="clip") for each in self.ends)
        explained[~is_known], states[~is_known] = 0.0, 0.0
        return Ends(
            np.where(is_known & np.isfinite(time), time, self.time.min()), explained, states
        )

    def smoothed(self, columns: Callable[[Array], Array]) -> tuple[Array, Array]:
        """Return what the smoother makes of columns over the panel's rows, and its variance."""
        places, means, variances = [], [], []
        for batch in self.batches():
            places.append(batch.asked)
            means.append(-batch.smooth(columns(batch.rows))[1][batch.is_asked])
            variances.append(batch.factorised.information.variance[batch.is_asked])
        order = np.argsort(np.concatenate(places))
        return np.concatenate(means)[order], np.concatenate(variances)[order]

    def own_parts(self, columns: Callable[[Array], Array], factors: Array) -> Array:
        """Return the mean of the tasks' own processes, with a column for each block.

        The residual is the sum of the ``columns`` times ``factors``, which each asked row has.
        """
        blocks = self.series.rules.space.own_blocks
        result = np.empty((len(self.task), blocks.shape[1]))
        for batch in self.batches():
            factorised, is_asked = batch.factorised, batch.is_asked
            gaps, design = factorised.gaps, factorised.design
            own = np.repeat(np.arange(len(gaps.edges) - 1), np.diff(gaps.edges))
            by_task = np.empty((own[-1] + 1, factors.shape[1]))
            by_task[own[is_asked]] = factors[batch.asked]
            states = None if batch.states is None else by_task[:, None] @ batch.states
            residual = dot(columns(batch.rows), by_task[own[~is_asked]])
            duals, left = batch._replace(states=states).smooth(residual[:, None])
            parts = (gaps.state_sums(design, duals[:, 0])[0] * factorised.variances[own]) @ blocks
            if states is not None:
                for b in range(1, blocks.shape[1]):
                    carried = gaps.sweep(
                        1, design * blocks[:, b], design, 0.0 * own, 0 * duals, np.copy(states)
                    )
                    parts[:, b] = carried[:, 0]
            parts[:, 0] = -left[:, 0] - parts[:, 1:].sum(1)  # It has the jumps too.
            result[batch.asked] = parts[is_asked]
        return result

    def own_errors(self, normal: Array, rng: np.random.Generator) -> Array:
        """Draw the errors of the tasks' own processes, given the weights and m.

        ``normal`` holds the rows' standardised innovations, with a column for each draw.
        """
        result, count = np.empty(normal.shape), normal.shape[1]
        for batch in self.batches(count):
            errors = batch.factorised.errors(count, rng, normal[batch.asked])
            result[batch.asked] = errors[batch.is_asked]
        return result

    def comovement(self, columns: Callable[[Array], Array], factors: Array) -> Comovement | None:
        """Find how the tasks have moved together. The arguments are as in :meth:`own_parts`."""
        panel, times = self.series.panel, self.series.panel.times[-N_TIMES:]
        tasks, first, own = np.unique(self.task, return_index=True, return_inverse=True)
        if len(tasks) < 2 or not self.is_ahead.any():
            return None
        past = np.zeros((len(tasks), len(times)), np.float32)
        for batch in self.batches():
            place, is_seen = np.searchsorted(tasks, panel.task[batch.rows]), ~batch.is_asked
            residual = np.zeros((len(is_seen), 1))
            residual[is_seen, 0] = dot(columns(batch.rows), factors[first[place]])
            found = batch.factorised.innovations(residual)[:, 0] * batch.factorised.precision**0.5
            is_recent = (time := panel.time[batch.rows]) >= times[0]
            of_seen = found[is_seen]
            past[place[is_recent], np.searchsorted(times, time[is_recent])] = of_seen[is_recent]
        return Comovement.of(past, own, self.time, self.is_ahead)

    def shared_errors(self, count: int, rng: np.random.Generator) -> Array:
        """Draw errors of m that have the variance ``shared_variance``."""
        shared, moment = self._shared
        return shared.errors(moment, count, rng)
