"""A model's series as plain containers, and back. Format 3 was the first to have them."""

from typing import Any

import numpy as np

from latentmtl._model.series import FittedSeries
from latentmtl._numerics.linalg import dense
from latentmtl._rows.blocks import Block
from latentmtl._rows.process import Dynamics, Process
from latentmtl._rows.rows import Rows
from latentmtl._rows.scaling import Scaling
from latentmtl._saving.compact import compact, expanded
from latentmtl._series.conditioning import Ends
from latentmtl._series.events import Events
from latentmtl._series.panel import Panel, StateSpace, moving
from latentmtl._series.pooling import Pooling
from latentmtl._series.shared import SharedSeries
from latentmtl._series.starting import first_sites
from latentmtl._series.state import Rules, Series, Sites
from latentmtl._typing import Array

Saved = dict[str, Any]


def write_series(fitted: FittedSeries) -> Saved:
    """Write the rows and their dynamics."""
    series, rows = fitted.series, fitted.series.panel.rows
    rules = series.rules
    pooling = series.pooling
    shared = series.shared
    scaling = series.rules.scaling
    return {
        "rows": {
            "X": dense(rows.X),
            "y": rows.y,
            "counts": compact(np.diff(series.panel.edges)),
            "sample_weight": rows.sample_weight,
            "offset": rows.offset,
            "columns": rows.columns,
            "blocks": [_write_block(each) for each in rows.blocks],
        },
        "scaling": (
            scaling.origin,
            scaling.factor,
            scaling.intercept,
            scaling.y_origin,
            scaling.y_scale,
        ),
        "has_loadings": rules.space.has_loadings,
        "has_shocks": rules.space.has_shocks,
        "has_line": rules.space.has_line,
        "has_noise": rules.has_noise,
        "has_outliers": rules.has_outliers,
        "may_vary": rules.may_vary,
        "mean_precision": rules.mean_precision,
        "likelihood": series.likelihood,
        "quadratics": None if series.likelihood._has_exact_evidence else tuple(series.sites),
        "events": _write_events(series.events),
        "pooling": (
            pooling.guess,
            pooling.mean,
            pooling.spreads,
            pooling.differs,
            pooling.is_loading,
        ),
        "log_variances": series.log_variances[:, _needed(rules, pooling, fitted.ends is not None)],
        "step_variances": series.step_variances,
        "levels": series.levels,
        "usual_level": series.usual_level,
        "mean": series.mean,
        "shared": {
            "times": shared.times,
            "inputs": shared.inputs,
            "last_fitted": shared.last_fitted,
            "guess": shared.guess,
            "log_variances": shared.log_variances,
            "events": _write_events(shared.events),
            "duals": shared.duals,
            "noise": shared.noise,
            "own_variances": shared.own_variances,
        },
        "volatility": compact(fitted.volatility),
        "mean_covariance": fitted.mean_covariance,
        "extra": fitted.extra,
        "n_events": fitted.n_events,
        "ends": fitted.ends and _write_ends(fitted.ends),
        "met": fitted.met,
    }


def read_series(saved: Saved) -> FittedSeries:
    """Undo :func:`write_series`."""
    given, shared, likelihood = saved["rows"], saved["shared"], saved["likelihood"]
    counts, blocks = expanded(given["counts"]), tuple(map(_read_block, given["blocks"]))
    task = np.repeat(np.arange(len(counts)), counts)
    beside = given["sample_weight"], given["offset"], given["columns"], blocks
    panel = Panel(Rows(given["X"], given["y"], task, len(counts), *beside))
    space = StateSpace.of(
        moving(blocks), **{name: saved[name] for name in ("has_loadings", "has_shocks", "has_line")}
    )
    rules = Rules(
        space=space,
        scaling=Scaling(*saved["scaling"]),
        may_vary=saved["may_vary"],
        mean_precision=saved["mean_precision"],
        has_noise=saved["has_noise"],
        has_outliers=saved["has_outliers"],
    )
    quadratics, pooling = saved["quadratics"], Pooling(*saved["pooling"])
    log_variances = np.tile(pooling.mean, (len(counts), 1))
    log_variances[:, _needed(rules, pooling, bool(saved["ends"]))] = saved["log_variances"]
    series = Series(
        rules=rules,
        panel=panel,
        likelihood=likelihood,
        held=np.zeros(len(task)),  # Only learning reads it, and finds it again.
        sites=Sites(*quadratics) if quadratics else first_sites(rules, panel, likelihood),
        events=_read_events(saved["events"], len(task)),
        pooling=pooling,
        log_variances=log_variances,
        step_variances=saved["step_variances"],
        levels=saved["levels"],
        usual_level=saved["usual_level"],
        mean=saved["mean"],
        shared=SharedSeries(
            space=space,
            times=shared["times"],
            inputs=shared["inputs"],
            last_fitted=shared["last_fitted"],
            guess=shared["guess"],
            log_variances=shared["log_variances"],
            events=_read_events(shared["events"], len(shared["times"])),
            duals=shared["duals"],
            noise=shared["noise"],
            own_variances=shared["own_variances"],
        ),
    )
    parts = (
        expanded(saved["volatility"]),
        saved["mean_covariance"],
        saved["extra"],
        saved["n_events"],
    )
    return FittedSeries(series, *parts, saved["ends"] and _read_ends(saved["ends"]), saved["met"])


def _needed(rules: Rules, pooling: Pooling, is_compact: bool) -> Array:
    """Say which of the tasks' variances to save. Only learning needs those of the weights."""
    result = (np.arange(len(pooling.mean)) < len(rules.space.whole.names)) | (not is_compact)
    result[-1] |= rules.has_noise
    return result


def _write_ends(ends: Ends) -> Saved:
    """Keep the first state apart, since it is zero in a task whose level has never jumped."""
    first = np.concatenate([ends.explained[:, 0], ends.states[:, :, 0]], axis=1)
    return {
        "time": compact(ends.time),
        "explained": compact(np.ascontiguousarray(ends.explained[:, 1:, 1:])),
        "states": np.ascontiguousarray(ends.states[:, :, 1:]),
        "moved": (moved := np.flatnonzero(first.any(1))),
        "first": first[moved],
    }


def _read_ends(saved: Saved) -> Ends:
    explained = np.pad(expanded(saved["explained"]), ((0, 0), (1, 0), (1, 0)))
    states, moved = np.pad(saved["states"], ((0, 0), (0, 0), (1, 0))), saved["moved"]
    explained[moved, 0], states[moved, :, 0] = np.split(saved["first"], [states.shape[2]], axis=1)
    explained[:, :, 0] = explained[:, 0]
    return Ends(expanded(saved["time"]), explained, states)


def _write_block(block: Block) -> Saved:
    dynamics = block.dynamics
    return {
        "design": block.design,
        "level": block.level,
        "per_task": block.per_task,
        "time": block.time,
        "covariance_type": block.covariance_type,
        "processes": dynamics
        and [(p.names, p.shares, p.mixing, p.rates, p.input, p.order) for p in dynamics[:3]],
        "has_level": dynamics and dynamics.has_level,
        "trend_share": dynamics and dynamics.trend_share,
    }


def _read_block(saved: Saved) -> Block:
    dynamics = None
    if saved["processes"]:
        own, shared, slopes = (Process(*each) for each in saved["processes"])
        dynamics = Dynamics(own, shared, slopes, saved["has_level"], saved["trend_share"])
    names = ("design", "level", "per_task", "time", "covariance_type")
    return Block(**{name: saved[name] for name in names}, dynamics=dynamics)


def _write_events(events: Events) -> tuple[Any, Any]:
    places = np.flatnonzero(events.variances)
    return places, events.variances.ravel()[places]


def _read_events(saved: tuple[Any, Any], n_rows: int) -> Events:
    result = Events.none(n_rows)
    result.variances.ravel()[saved[0]] = saved[1]
    return result
