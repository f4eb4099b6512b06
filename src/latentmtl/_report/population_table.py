"""What the tasks share on average, with standard errors and tests."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtr, stdtrit

from latentmtl._report.coef_table import frame_like_input
from latentmtl._report.report import Report
from latentmtl._significance.parameters import count_fitted_rows, free_loadings
from latentmtl._significance.variances import VarianceErrors, is_affordable
from latentmtl._text import task_names
from latentmtl._typing import Array
from latentmtl._variational.model import VariationalModel
from latentmtl.likelihoods._numerical import gradient_and_curvature

_MATERIAL = 1.05
"""A standard error that is too small by this factor makes a test at 5% reject about 6%."""


class Term(NamedTuple):
    """An estimate, and its slopes in the known loadings and the likelihood's parameters."""

    name: str
    estimate: float
    in_weights: Array  # (D,) with the next, the two factors of its slopes in the loadings
    in_regressors: Array  # (T,)
    in_parameters: Array | None = None


def refuse_learned_offset(fit: Report, purpose: str) -> None:
    """Refuse an effect that has no coefficients to count, or to carry its error."""
    for reader in fit.schema.effects:
        if not reader.n_blocks:
            raise ValueError(
                f"{purpose} cannot allow for {reader.effect.name}, which takes over an unknown "
                "part of the weights' work. Leave it out, or compare held-out scores."
            )


def variance_errors(model: VariationalModel, purpose: str) -> VarianceErrors | None:
    """Return the errors in the variances, if they can be found, from the rows of the fit alone."""
    counts, record = model.states.statistics.counts, model.record
    fitted = counts if model.describe().blocks else counts[: record.n_tasks]
    if not np.isclose(fitted.sum(), count_fitted_rows(model), 1e-12):
        raise ValueError(
            f"{purpose} describes a fit, but adapt has since added rows that the shared parameters "
            "have not seen. Call it on the model that fit returned, or fit all the rows."
        )
    return VarianceErrors(model) if is_affordable(model) else None


@dataclass(frozen=True)
class PopulationTerms:
    """The mean weights, the effects of task features, slopes between tasks, and thresholds."""

    fit: Report
    model: VariationalModel

    @cached_property
    def _free(self) -> Array:
        return free_loadings(self.model)

    @cached_property
    def terms(self) -> list[Term]:
        """All of them, in that order."""
        fit, found, population = self.fit, self.fit.description, self.model.population
        change = population.scaling.directions(np.eye(len(self._free))).T
        is_constant = fit.design.units == 0
        has_mean = (change[:, self._free[:, 0]] != 0).any(1) | is_constant
        regressors = np.eye(self._free.shape[1])
        thresholds = list(self._thresholds(change[0], regressors[0]))
        has_mean[0] &= not thresholds
        result = [
            Term(fit.names[j], found.mean[j], change[j], regressors[0])
            for j in fit.present
            if has_mean[j]
        ]
        for z, weights in enumerate(found.task_feature_coef):
            factor = fit.schema.task_feature_factor[z]
            for j in np.flatnonzero(fit.design.may_vary):
                name = f"{fit.names[j]}:" * bool(j) + fit.task_feature_names[z]
                result.append(
                    Term(name, weights[j] * factor, change[j] * factor, regressors[1 + z])
                )
        if (centring := population.centring) is not None:
            of_centres = centring.whitening @ regressors[-population.n_between :]
            for (k, slope), own in zip(found.between_coef.items(), of_centres, strict=True):
                on_intercept = change[k, k] * np.eye(len(self._free))[0]
                result.append(Term(f"{fit.names[k]} between tasks", slope, on_intercept, own))
        return result + thresholds

    def _thresholds(self, of_intercept: Array, of_mean: Array) -> Iterator[Term]:
        """Yield the thresholds, which have taken over any mean intercept."""
        values = self.fit.description.likelihood_attributes.get("thresholds_")
        if values is None or self.fit.schema.classes is None:
            return
        likelihood, diagnostics = self.model.likelihood, self.model.record.diagnostics

        def at(parameters: Array) -> Array:
            attributes, _ = likelihood.with_parameters(parameters).describe_fit(diagnostics)
            return attributes["thresholds_"]

        count = len(likelihood.parameters_)
        slopes = np.reshape(gradient_and_curvature(at, likelihood.parameters_)[:count], (count, -1))
        names = pairwise(task_names(self.fit.schema.classes))
        for j, pair in enumerate(names):
            own = slopes[:, j] if count else None
            yield Term("|".join(pair), values[j], -of_intercept, of_mean, own)

    @cached_property
    def contrasts(self) -> Array:
        """Each term's slopes in the known loadings, of shape (n, D, T)."""
        slopes = [np.outer(term.in_weights, term.in_regressors) for term in self.terms]
        return np.reshape(slopes, (-1, *self._free.shape)) * self._free

    def covariance(self) -> Array:
        """Return that of the estimates, with NaN for those that the fit has no error for."""
        joint: Any = self.model.record.details.joint_covariance
        slopes = self.contrasts.reshape(len(self.terms), self._free.size).copy()
        if joint is None:
            known: Any = self.model.known_covariance()
            joint = known.reshape(self._free.size, -1)
            slopes[[j for j, t in enumerate(self.terms) if t.in_parameters is not None]] = 0.0
        else:
            zeros = np.zeros(len(joint) - self._free.size)
            own = [zeros if t.in_parameters is None else t.in_parameters for t in self.terms]
            slopes = np.hstack([slopes, np.reshape(own, (len(slopes), len(zeros)))])
        result, is_unknown = slopes @ joint @ slopes.T, ~slopes.any(1)
        return np.where(
            np.logical_or.outer(is_unknown, is_unknown), np.nan, 0.5 * (result + result.T)
        )


def population_terms(fit: Report, purpose: str) -> PopulationTerms:
    """Return the terms of a model that has errors for them."""
    refuse_learned_offset(fit, purpose)
    model = fit.model.with_posterior(purpose)
    if model.population.uncertainty is None:
        raise ValueError(
            f"{purpose} needs standard errors, which are not computed for wide data. Use fewer "
            "features, or read the estimates from summary()."
        )
    return PopulationTerms(fit, model)


def _errors_and_freedom(found: PopulationTerms, method: str) -> tuple[Array, Array, Array]:
    """Return the standard errors, their degrees of freedom, and which are Kenward and Roger's."""
    model, std = found.model, np.sqrt(np.diag(found.covariance()))
    is_gaussian, is_adjusted = model.likelihood._has_exact_evidence, np.zeros(len(std), bool)
    errors = variance_errors(model, "population_table") if is_gaussian else None
    if method == "kenward-roger" and (errors is None or not model.record.details.is_restricted):
        raise ValueError(
            "method='kenward-roger' needs Gaussian data, regularization='reml' and few enough "
            "weights for degrees of freedom. Fit again, or leave method out."
        )
    if errors is None or not len(std):
        return std, np.full(len(std), np.inf), is_adjusted
    freedom = errors.degrees_of_freedom(found.contrasts, is_expected=False)
    if method == "satterthwaite" or not model.record.details.is_restricted:
        return std, freedom, is_adjusted
    wider = np.sqrt(std**2 + np.maximum(errors.added_variance(found.contrasts), 0.0))
    is_adjusted = (wider > _MATERIAL * std) | (method == "kenward-roger")
    expected = errors.degrees_of_freedom(found.contrasts, is_expected=True)
    return np.where(is_adjusted, wider, std), np.where(is_adjusted, expected, freedom), is_adjusted


def population_table(fit: Report, coverage: float, method: str) -> Any:
    """Return a row for each term."""
    found = population_terms(fit, "population_table")
    estimate = np.array([term.estimate for term in found.terms])
    std, freedom, is_adjusted = _errors_and_freedom(found, method)
    # Next to no degrees of freedom mean a variance that the rows cannot tell from the term.
    reach = np.where(freedom < 0.1, np.inf, stdtrit(freedom, 0.5 + coverage / 2) * std)
    columns = {
        "term": np.array([term.name for term in found.terms], object),
        "estimate": estimate,
        "std": std,
        "lower": estimate - reach,
        "upper": estimate + reach,
        "p_value": 2 * stdtr(freedom, -np.abs(estimate) / std),
        "df": freedom,
        "adjusted": is_adjusted,
    }
    return frame_like_input(fit, columns)
