"""The series of a fitted model: their rows, and the dynamics that were learned from them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from latentmtl._model.description import Description
from latentmtl._model.effects import FittedEffects
from latentmtl._numerics.linalg import dot
from latentmtl._rows.blocks import Block
from latentmtl._rows.process import DynamicsEstimate
from latentmtl._rows.rows import Rows
from latentmtl._rows.scaling import Scaling
from latentmtl._series.conditioning import Ends, rounded
from latentmtl._series.events import Events
from latentmtl._series.evidence import LocalColumns, WhitenedSource, ends_of, residuals
from latentmtl._series.learning import Step
from latentmtl._series.panel import Panel, joined, moving_places, still
from latentmtl._series.starting import alone, extended
from latentmtl._series.state import Series, Sites
from latentmtl._series.volatility import optimism, recent_mean, volatilities
from latentmtl._tables.source import Source
from latentmtl._typing import Array

MOST_SPANS = 10
"""A horizon may be this many times as long as the history."""


@dataclass(frozen=True)
class FittedSeries:
    """The rows with their dynamics. The tasks' own posteriors hold with those integrated out."""

    series: Series
    volatility: Array  # (K + 2,) factors on the variances ahead: each task's, a new one's, m's
    mean_covariance: Array  # (D, D) what not knowing m adds to that of the mean weights
    extra: float  # what the bound holds beyond the tasks' own rows
    n_events: tuple[int, int]  # the outliers and the jumps
    ends: Ends | None = None  # in a compact model, which has no rows
    met: Array | None = None  # and there, as ``LocalColumns.coefficients``

    @classmethod
    def of(cls, last: Step) -> Self:
        """Keep the result of the last step."""
        series, volatility = last.series, np.ones(len(last.series.levels) + 2)
        if series.rules.has_noise and series.rules.space.has_level:
            volatility[:-1] = volatilities(series.panel, series.events.surprises(last.found.errors))
            volatility[-1] = recent_mean(
                series.panel.times, series.shared.events.surprises(last.shared.errors)
            )
            freedom = series.pooling.freedom(last.found.slopes)
            volatility[:-2] *= optimism(freedom, np.diff(series.panel.edges))
            volatility[-1] *= optimism(last.shared.freedom, len(series.panel.times))
        counts = [(each.variances > 0).sum(1) for each in (series.events, series.shared.events)]
        outliers, jumps = np.sum(counts, axis=0).tolist()
        return cls(
            series,
            volatility,
            last.shared.added_covariance[:-1, :-1],
            last.extra,
            (outliers, jumps),
        )

    @cached_property
    def local(self) -> LocalColumns:
        """The other effects' columns within each task."""
        return LocalColumns.of(self.series.panel)

    def columns(self, effects: FittedEffects | None, scaling: Scaling) -> Callable[[Array], Array]:
        """Return what gives, for some fitted rows, all the columns that the smoother is applied to.

        They are the residual at the mean coefficients, the design, and the ``local`` columns.
        """
        if (ends := self.ends) is not None:
            return lambda rows: np.zeros((0, ends.states.shape[1]))
        panel, residual = self.series.panel, residuals(self.series)

        def at(rows: Array) -> Array:
            own, levels = residual[rows], self.local.at(rows)
            if effects is not None:
                own = own - dot(levels, effects.means[self.coefficients(effects)[panel.task[rows]]])
            return np.column_stack([own, scaling.design(panel.rows.X[rows]), levels])

        return at

    def coefficients(self, effects: FittedEffects) -> Array:
        """Return the place among all coefficients of each task's ``local`` columns."""
        return self.local.coefficients(effects.layout) if self.met is None else self.met

    def compact(self, effects: FittedEffects | None, scaling: Scaling) -> Self:
        """Keep the end of the filter in place of the rows, to the digits that a forecast needs."""
        series, none = self.series, np.zeros(0, np.intp)
        series = series.moved(log_variances=rounded(series.log_variances, 1.0))
        least = np.minimum(
            series.step_variances, series.variances[:, -1] if series.rules.has_noise else 1.0
        )
        sites, panel = Sites(*np.zeros((3, 0))), Panel(series.panel.rows.take(none))
        return replace(
            self,
            series=replace(
                series,
                panel=panel,
                held=np.zeros(0),
                sites=sites,
                events=Events.none(0),
                step_variances=np.zeros(0),
            ),
            ends=ends_of(series, self.columns(effects, scaling)).rounded(least),
            volatility=rounded(self.volatility, self.volatility),
            met=None if effects is None else self.coefficients(effects),
        )

    def mean_error(self, scaling: Scaling) -> Array:
        """Return ``mean_covariance`` in other units."""
        change = self.series.rules.scaling.converted(np.eye(scaling.n_weights), scaling)
        return change.T @ self.mean_covariance @ change

    def source(self) -> Source:
        """Return the rows as evidence about the weights and the other effects."""
        return WhitenedSource(self.series, self.extra)

    def extended(self, rows: Rows, effects: FittedEffects | None) -> Self:
        """Add rows whose tasks are numbered as in the model."""

        def held(panel: Panel) -> Array:
            blocks = still(panel.rows.blocks)
            parts = [] if effects is None else effects.parts(blocks, panel.task)
            shared = (part for part, block in zip(parts, blocks, strict=True) if not block.per_task)
            return sum(shared, np.zeros(len(panel.task)))

        return replace(
            self.of(extended(self.series, rows, held)), mean_covariance=self.mean_covariance
        )

    def alone(self, rows: Rows) -> Self:
        """Return the series of other rows, which have nothing in common with these but dynamics."""
        return self.of(alone(self.series, rows))

    def described(self, found: Description) -> Description:
        """Add the blocks that have dynamics, and put the tasks' noise in place of the engine's."""
        series, attributes = self.series, dict(found.likelihood_attributes)
        if series.rules.has_noise:
            unit = attributes["shared_noise_variance_"]  # The engine's is one.
            typical, own = (
                unit * np.exp(each[..., -1]) for each in (series.pooling.mean, series.log_variances)
            )
            attributes["noise_variance_"] = (
                own if np.ndim(attributes["noise_variance_"]) else float(typical)
            )
            attributes |= {"task_noise_variance_": own, "shared_noise_variance_": float(typical)}
        blocks = tuple(self.among(self.estimates(), found.blocks))
        return replace(found, blocks=blocks, likelihood_attributes=attributes)

    def estimates(self) -> list[DynamicsEstimate]:
        """Describe each block that has dynamics."""
        series, space, shared = self.series, self.series.rules.space, self.series.shared
        unit, names = series.rules.scaling.y_scale, np.array(space.whole.names)
        typical = unit**2 * np.exp(series.pooling.mean[: len(names)])
        of_own, of_shared = (
            np.abs(process.mixing).T @ blocks > 0
            for process, blocks in (
                (space.whole, space.own_blocks),
                (replace(space, has_line=False).shared, space.shared_blocks),
            )
        )
        of_own &= ~np.isin(names, ["loading", "shock"])[:, None]
        ahead, places = shared.including(
            shared.times[-1] + np.array([1.0, 2.0]), shared.inputs[[-1, -1]]
        )
        return [
            DynamicsEstimate(
                typical=typical[of_own[:, b]],
                shared=unit**2 * np.exp(shared.log_variances[of_shared[:, b]]),
                time=shared.times,
                shared_slope=float(unit * np.diff(ahead.parts[places, b])[0]),
                n_jumps=self.n_events[1],
                n_outliers=self.n_events[0],
            )
            for b in range(len(space.dynamics))
        ]

    def among(self, of_moving: Sequence[Any], of_still: Sequence[Any]) -> list[Any]:
        """Put what there is one of for each block into the order of the effects."""
        found = dict(
            zip(moving_places(blocks := self.series.panel.rows.blocks), of_moving, strict=True)
        )
        others = iter(of_still)
        return [found[place] if place in found else next(others) for place in range(len(blocks))]

    def shared_part(self, place: int, block: Block) -> tuple[Array, Array]:
        """Return the mean and variance of what one block adds in a typical task, as columns."""
        own = moving_places(self.series.panel.rows.blocks).index(place)
        mean, variance = self.series.shared.part(own, np.asarray(block.time), block.design)
        return mean[:, None], variance[:, None]


def beyond_history(asked: Array, seen: Array) -> str | None:
    """Say so if times, in steps, are further from those seen than a forecast may go."""
    span, distance = np.ptp(seen) + 1, max(asked.max() - seen.max(), seen.min() - asked.min())
    if distance <= MOST_SPANS * span * 1.05:  # Months are not all of one length.
        return None
    return (
        f"Some times lie {distance:,.0f} steps beyond the {span:,.0f} that the model has seen. The "
        "level could be anywhere by then, and its rare high values make the mean huge. Check the "
        "times, or use predict_quantile."
    )


def in_memory(source: Source) -> Rows:
    """Return a source's rows in long form. The filter needs each series whole."""
    if source.rows is not None:
        return source.rows.melted()
    parts = source.map(lambda tasks: Rows.melted)
    return joined([rows.renumbered(tasks, len(source.counts)) for tasks, rows in parts])
