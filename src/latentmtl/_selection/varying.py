"""Which slopes differ between tasks, as far as the evidence can tell.

Each slope's variance is zero, or is drawn around a scale that the slopes share: a spike and a
slab. The scale and the share of slopes that vary are integrated out, so columns lend each other
evidence. With the rest of a fit held fixed, the marginal likelihood of one variance has a closed
form (Tipping and Faul, 2003), and no refit is needed to judge it. The levels of a column have one
variance, and are judged as one slope.
"""

from typing import Any

import numpy as np
from scipy.linalg import block_diag
from scipy.special import log_softmax, softmax

from latentmtl._em.problem import EStep
from latentmtl._evidence import covariance as forms
from latentmtl._numerics.linalg import apply, outer, solve
from latentmtl._numerics.threads import blocks
from latentmtl._rows.profile import TWINS
from latentmtl._selection.setup import Setup
from latentmtl._typing import Array

_SHARES_THAT_VARY = np.array([0.03, 0.25, 0.5, 0.75, 0.97])
_SLAB_WIDTH = 0.5
"""The standard deviation of the logarithm of a slope's spread, about the shared scale."""
_SMALLEST_SCALE, _LARGEST_SCALE = 0.05, 2.0
"""In standardised units. The smallest is relative to the noise where that is less than one."""
_UNLIKELY, _SLIGHT_VARIANCE = 0.1, 0.015
"""Dropping a real variance costs more than keeping an idle one. So a variance goes if it has less
than this probability, or less than a half if it is expected to add only that share to the noise."""
_OMITTED_WIDTH = 1.0
"""As ``_SLAB_WIDTH``, for the spreads that were switched off. With no spike it has to be wider."""
_CLEAR_TREND = 3.0
_CLEAR_GAIN = 2.0
"""A variance that raises the log-likelihood by this much stays, however small it is."""

_log_sum = np.logaddexp.reduce  # On arrays this small, SciPy's logsumexp is mostly overhead.


def choose_varying(setup: Setup, last: EStep, may_level_off: Array, correlation: Array) -> Array:
    """Return the weights that keep their variance, after a fit with a diagonal Psi alone.

    ``may_level_off`` marks the features whose effect may level off in a long tail.
    """
    varying, first = setup.varying.copy(), setup.first_slope
    slopes = first + np.flatnonzero(varying[first:])
    if not len(slopes):
        return varying
    # Close twins share their fate. What varies may be a contrast between them, which a diagonal
    # Psi cannot see but components can.
    features = setup.specification.features
    are_twins = block_diag(np.eye(first), np.abs(features.apart(correlation)) > TWINS).astype(bool)
    curves = _VarianceCurves(setup, last)
    for j in slopes[may_level_off[slopes - first]].tolist():
        if (varying & ~are_twins[j]).any() and abs(curves.trend_with_reach(j)) > _CLEAR_TREND:
            return varying & ~are_twins[j]
    prior = setup.specification.prior
    if prior.ordered or prior.gates:  # Neighbours or a gate can show what no task shows alone.
        return varying
    slab, ties = curves.slab(), features.ties(len(correlation), first)[slopes]
    columns = [slopes[ties == label] for label in np.unique(ties)]
    gains = np.array([curves.gains(own) for own in columns])
    log_factors = _log_sum(gains[:, None] + slab, axis=-1)  # (slopes, scales)
    log_on = np.log(_SHARES_THAT_VARY)[:, None, None] + log_factors
    log_off = np.log1p(-_SHARES_THAT_VARY)[:, None, None]
    log_either = np.logaddexp(log_on, log_off)  # (shares, slopes, scales)

    slight = _SLIGHT_VARIANCE * min(1.0, 4 / len(columns))  # Many slight ones add up.

    def posterior(place: int, own_gains: Array) -> Array:
        """Return the probability of each spread on the grid. The rest is that of no spread."""
        others = log_either.sum(1) - log_either[:, place]
        by_scale = _log_sum(others + np.log(_SHARES_THAT_VARY)[:, None], axis=0)
        on = _log_sum(by_scale[:, None] + slab, axis=0) + own_gains
        return np.exp(on - np.logaddexp(_log_sum(on), _log_sum(others + log_off[:, 0], axis=None)))

    def is_dispensable(place: int, own_gains: Array) -> bool:
        chances = posterior(place, own_gains)
        is_slight = chances @ curves.variance_over_noise(columns[place]) < slight
        return own_gains.max() < _CLEAR_GAIN and chances.sum() < (0.5 if is_slight else _UNLIKELY)

    # Collinear columns can each do the other's work, so they are dropped one at a time.
    candidates = [place for place, own in enumerate(gains) if is_dispensable(place, own)]
    for place in sorted(candidates, key=lambda place: posterior(place, gains[place]).sum()):
        own = columns[place]
        if varying.sum() > len(own) and is_dispensable(place, curves.gains(own)):
            varying[own] = False
            for j in own.tolist():
                curves.drop(j)
    return varying | (setup.varying & are_twins[varying].any(0))


def omitted_variances(
    setup: Setup, last: EStep, is_off: Array, may_level_off: Array
) -> Array | None:
    """Return the posterior mean of each variance that was switched off, if there is any.

    Small and zero predict alike, which is why it could go, but their intervals differ. So this
    prior has no spike. The spreads are log-normal about a scale, whose own prior is half-normal.
    """
    if not is_off.any():
        return None
    curves, ties, first = _VarianceCurves(setup, last), setup.ties, setup.first_slope
    for j in (first + np.flatnonzero(is_off[first:] & may_level_off)).tolist():
        is_off[j] = abs(curves.trend_with_reach(j)) <= _CLEAR_TREND  # Else it is a shared curve.
    columns = [np.flatnonzero(is_off & (ties == label)) for label in np.unique(ties[is_off])]
    if not columns:
        return None
    grid = curves.log_spreads = curves.around_detection(is_off)
    variances = np.exp(2 * grid)
    half_normal = -0.5 * setup.problem.loadings_prior.ridge[-1] * variances
    about_scale = log_softmax(half_normal - 0.5 * ((grid - grid[:, None]) / _OMITTED_WIDTH) ** 2, 1)
    joint = np.array([curves.gains(own) for own in columns])[:, None] + about_scale
    of_scale = softmax(grid + half_normal + _log_sum(joint, axis=-1).sum(0))
    result = np.zeros(len(is_off))
    for own, mean in zip(columns, softmax(joint, axis=-1) @ variances @ of_scale, strict=True):
        result[own] = mean
    return result


class _VarianceCurves:
    """The log marginal likelihood as a function of each variance in a diagonal Psi."""

    def __init__(self, setup: Setup, last: EStep) -> None:
        prior, state = setup.problem.loadings_prior, last.state
        posterior: Any = last.given_shared().posteriors()[0]
        self._information = last.marginals.information()  # (K, D, D)
        self._score = posterior.score.copy()  # (K, D)
        self._psi = forms.variances(state.roots[0], setup.varying)
        self._mean_slope = prior.gradient(state.loadings, state.roots)[:, 0]
        of_loadings = np.diag(prior.matrix(state.loadings, state.roots))
        self._mean_precision = of_loadings[:: state.loadings.shape[1]]
        evidence = posterior.marginal.evidence
        curvature = np.einsum("kii->ki", evidence.matrix)[:, :-1].T * evidence.scale
        self._own_information, self._n_rows = curvature, setup.table.counts.sum()
        noise = np.sqrt(setup.table.counts.sum() / curvature.sum(1).max())
        self._least_scale = _SMALLEST_SCALE * min(1.0, noise)
        ends = np.log([self._least_scale, _LARGEST_SCALE]) + _SLAB_WIDTH * np.array([-2, 2])
        self.log_spreads = np.linspace(ends[0], ends[1], int(np.ptp(ends) / 0.4) + 2)

    def around_detection(self, weights: Array) -> Array:
        """Return a grid of log spreads, from far below the least that the tasks could show."""
        information = np.einsum("kii->ki", self._information)[:, weights]
        least = min(((information**2).sum() + 1e-12) ** -0.25, 1.0)
        return np.arange(np.log(least) - 4, np.log(_LARGEST_SCALE) + 0.4, 0.4)

    def slab(self) -> Array:
        """Return the log-probability of each spread on the grid, for each shared scale."""
        grid = self.log_spreads
        scales = grid[(grid >= np.log(self._least_scale)) & (grid <= np.log(_LARGEST_SCALE))]
        result = -0.5 * ((grid - scales[:, None]) / _SLAB_WIDTH) ** 2
        return result - _log_sum(result, axis=1, keepdims=True)

    def variance_over_noise(self, own: Array) -> Array:
        """Return what each spread on the grid adds to a row's variance, as a share of its noise."""
        return np.exp(2 * self.log_spreads) * self._own_information[own].sum() / self._n_rows

    def _without(self, j: int) -> tuple[Array, Array, Array]:
        """Return each task's information and score for weight j, were its variance zero."""
        kept = np.maximum(1 - self._psi[j] * self._information[:, j, j], 1e-12)
        return np.maximum(self._information[:, j, j], 0.0) / kept, self._score[:, j] / kept, kept

    def gains(self, own: Array) -> Array:
        """Return what each spread on the grid gains over none, with the mean integrated out."""
        return self._gains_of_one(own[0]) if len(own) == 1 else self._gains_of_levels(own)

    def _gains_of_levels(self, own: Array) -> Array:
        """Do the same as for one weight, along the eigenvectors of each task's information."""
        information, vectors = np.linalg.eigh(self._information[:, own[:, None], own])
        kept = np.maximum(1 - self._psi[own[0]] * information, 1e-12)
        directions = vectors.swapaxes(1, 2).reshape(-1, len(own))
        score = (apply(vectors.swapaxes(1, 2), self._score[:, own]) / kept).ravel()
        information, result = (np.maximum(information, 0.0) / kept).ravel(), []
        for variance in np.append(0.0, np.exp(2 * self.log_spreads)):
            share = 1 / (1 + variance * information)
            given_mean = np.log(share).sum() + variance * (share * score) @ score
            on_mean = (directions.T * (share * information)) @ directions
            on_mean += np.diag(self._mean_precision[own])
            slope = (share * score) @ directions + self._mean_slope[own]
            of_mean = slope @ solve(on_mean, slope) - np.linalg.slogdet(on_mean)[1]
            result.append(0.5 * (given_mean + of_mean))
        return np.array(result[1:]) - result[0]

    def _gains_of_one(self, j: int) -> Array:
        information, score, _ = self._without(j)
        variances = np.append(0.0, np.exp(2 * self.log_spreads))
        result = np.empty(len(variances))
        for some in blocks(len(variances), 4 * len(score)):
            share = 1 / (1 + variances[some, None] * information)
            given_mean = np.log(share).sum(1) + variances[some] * (share @ score**2)
            on_mean = share @ information + self._mean_precision[j]
            of_mean = (share @ score + self._mean_slope[j]) ** 2 / on_mean - np.log(on_mean)
            result[some] = 0.5 * (given_mean + of_mean)
        return result[1:] - result[0]

    def trend_with_reach(self, j: int) -> float:
        """Return the z score of a trend in the tasks' slopes with how far their column reaches.

        One curve that all tasks share makes such a trend: it is steep for those that have met only
        small values. Their slopes would then overshoot at the first large value. One odd task
        makes no trend, so the one that counts most is left out.
        """
        information = np.maximum(self._information[:, j, j], 0.0) + 1e-300
        reach = np.log(self._own_information[j] + 1e-12)
        score = self._score[:, j]
        most = np.abs(score * (reach - np.average(reach, weights=information))).argmax()
        score, reach, information = (np.delete(each, most) for each in (score, reach, information))
        reach -= np.average(reach, weights=information)
        return float(score @ reach / np.sqrt(information @ reach**2 + 1e-300))

    def drop(self, j: int) -> None:
        """Set a variance to zero, by a rank-one update."""
        column = self._information[:, j].copy()
        gain = column * (self._psi[j] / self._without(j)[2])[:, None]
        self._score += gain * self._score[:, j, None]
        self._information += outer(gain, column)
        self._psi[j] = 0.0
