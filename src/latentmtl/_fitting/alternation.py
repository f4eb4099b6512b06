"""Learning an offset and the rest of the model in turn, from rough fits with no components."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from latentmtl._em.ascent import Ascent
from latentmtl._fitting.building import build_model
from latentmtl._selection.search import Search
from latentmtl._selection.setup import Setup
from latentmtl._selection.structure import ChosenStructure, StructureSearch
from latentmtl._tables.query import Query
from latentmtl._tables.source import LocalSource
from latentmtl._typing import Array
from latentmtl.effects import EffectFeatures, OffsetEffect, WorkingRows
from latentmtl.likelihoods._evidence_rule import evidence_rule

_MOST_ROUNDS = 4
_LEAST_GAIN = 3.0
"""In log-evidence. Choosing when to stop boosting gains a little even on noise."""
_GAIN_TO_GO_ON = 0.01
"""For each row. Another round is tried after one that gains this much."""
_MOST_LEVERAGE = 0.9


@dataclass(frozen=True)
class _OffsetFit:
    source: LocalSource  # whose offset includes the next
    learned: Array
    setup: Setup
    run: Ascent


def learn_offset(
    search: StructureSearch,
    structure: ChosenStructure,
    effect: OffsetEffect,
    features: EffectFeatures,
) -> tuple[OffsetEffect, LocalSource]:
    """Return the fitted effect, and the rows with its out-of-fold predictions in their offset.

    Both come back as they were given if the effect gains nothing.
    """
    source: Any = search.source
    rows, structure = source.rows, structure.for_all(search.subset)

    def fit(learned: Array, start: Any) -> _OffsetFit:
        shifted = source.with_offset(learned if rows.offset is None else rows.offset + learned)
        setup, count = structure.setup.with_rows(shifted), float(source.counts.sum())
        rough = Search(setup.problem, setup.specification, count, search.rng, search.report, start)
        return _OffsetFit(shifted, learned, setup, rough.without_components)

    best, kept = fit(np.zeros(len(rows.y)), structure.start), None
    for _ in range(_MOST_ROUNDS):
        working = _working_rows(best, features)
        tuned, learned = effect.cross_fitted(working, search.rng)
        tried = fit(learned, best.run.state)
        if not (gain := tried.run.bound - best.run.bound) > _LEAST_GAIN:
            break
        best, effect, kept = tried, tuned, working
        if gain < _GAIN_TO_GO_ON * source.counts.sum():
            break
    return (effect, source) if kept is None else (effect.fitted_to(kept), best.source)


def _working_rows(fit: _OffsetFit, features: EffectFeatures) -> WorkingRows:
    """Take a Newton step in each row's offset, allowing for what the row's own weights took up."""
    rows, model = fit.source.rows, build_model(fit.run, fit.setup)
    predictor = model.predictor(Query.of(rows, fit.setup.subset))
    mean, variance = predictor.moments()
    likelihood = model.likelihood.with_columns(rows.columns)
    slope, curvature = evidence_rule(likelihood)._working_terms(
        rows.y, mean, variance, predictor.noise[0]
    )
    weight = (
        curvature
        / fit.setup.dispersion
        * (1.0 if rows.sample_weight is None else rows.sample_weight)
    )
    left = 1 - np.minimum(weight * variance, _MOST_LEVERAGE)
    residual = slope / np.maximum(curvature, 1e-6 * np.mean(curvature)) / left
    return WorkingRows(
        features, rows.observations()[1], rows.y, fit.learned + residual, weight * left
    )
