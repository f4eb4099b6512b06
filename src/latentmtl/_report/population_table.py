"""What the tasks share on average, with standard errors and tests."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import block_diag

from latentmtl._model.figures import FitFigures
from latentmtl._model.model import VariationalModel
from latentmtl._numerics.linalg import solve
from latentmtl._numerics.rank import independent_columns
from latentmtl._report.frames import frame_like_input
from latentmtl._report.level_weights import MOST_JOINT, LevelWeights
from latentmtl._report.report import Report
from latentmtl._report.wald_tests import Estimates, WaldTests
from latentmtl._significance.figures import DerivedFigures, figures_of
from latentmtl._significance.parameters import free_loadings
from latentmtl._text import task_names
from latentmtl._typing import Array
from latentmtl.effects import OffsetEffect
from latentmtl.likelihoods._linear_parts import starts
from latentmtl.likelihoods._numerical import gradient_and_curvature


class Term(NamedTuple):
    """An estimate, and its slopes in the known loadings and the likelihood's parameters."""

    name: str
    estimate: float
    in_weights: Array  # (D,) with the next, the two factors of its slopes in the loadings
    in_regressors: Array  # (T,)
    # In a mean of the linear predictor, it is multiplied by this share of a feature (0 for the
    # intercept) times a task feature (0 for none).
    share: float
    feature: int = 0
    task_feature: int = 0
    in_parameters: Array | None = None


def refuse_learned_offset(fit: Report, purpose: str) -> None:
    """Refuse an effect that has no coefficients to count, or to carry its error."""
    for reader in fit.schema.effects:
        if isinstance(reader.effect, OffsetEffect):
            raise ValueError(
                f"{purpose} cannot allow for {reader.effect.name}, which takes over an unknown "
                "part of the weights' work. Leave it out, or compare held-out scores."
            )


@dataclass(frozen=True)
class PopulationTerms:
    """The mean weights, the effects of task features, slopes between tasks, and thresholds."""

    fit: Report
    model: VariationalModel
    most_levels: float = 0  # of a column that was fitted as a group, if they are to be terms

    @cached_property
    def levels(self) -> LevelWeights:
        """The levels among the terms. Their features follow the model's own."""
        return LevelWeights.of(self.fit.schema, self.fit.description, self.most_levels)

    @cached_property
    def _figures(self) -> DerivedFigures | FitFigures:
        return figures_of(self.model)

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
            Term(fit.names[j], found.mean[j], change[j], regressors[0], 1.0, j)
            for j in fit.present
            if has_mean[j]
        ]
        shown = np.array([term.feature for term in result])
        result += [
            Term(name, mean, np.zeros(len(self._free)), regressors[0], 1.0, len(fit.names) + j)
            for j, (name, mean) in enumerate(zip(self.levels.names, self.levels.mean, strict=True))
        ]
        result = [result[j] for j in self.levels.order(shown)]
        for z, weights in enumerate(found.task_feature_coef):
            factor = fit.schema.task_feature_factor[z]
            for j in np.flatnonzero(fit.design.may_vary).tolist():
                name = f"{fit.names[j]}:" * bool(j) + fit.task_feature_names[z]
                slopes = change[j] * factor, regressors[1 + z]
                result.append(Term(name, weights[j] * factor, *slopes, 1.0, j, 1 + z))
        if (centring := population.centring) is not None:
            of_centres = centring.whitening @ regressors[-population.n_between :]
            for (k, slope), own in zip(found.between_coef.items(), of_centres, strict=True):
                on_intercept = change[k, k] * np.eye(len(self._free))[0]
                result.append(Term(f"{fit.names[k]} between tasks", slope, on_intercept, own, 0.0))
        return result + thresholds + list(self._of_parts(regressors[0]))

    def _of_parts(self, of_mean: Array) -> Iterator[Term]:
        """Yield the coefficients of the likelihood's linear parts, such as ``zero: x``."""
        likelihood = self.model.likelihood
        parts, size = likelihood._linear_parts, len(likelihood.parameters_)
        for (name, part), start in zip(
            reversed([*parts.items()]), starts(parts, size)[::-1], strict=False
        ):
            slopes = np.pad(part["to_user"], ((0, 0), (start, size - start - len(part["factor"]))))
            for term, own in zip(["intercept", *part["names"]], slopes, strict=True):
                if own.any():
                    estimate, nothing = own @ likelihood.parameters_, np.zeros(len(self._free))
                    yield Term(f"{name}: {term}", estimate, nothing, of_mean, 0.0, 0, 0, own)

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
            yield Term(
                "|".join(pair), values[j], -of_intercept, of_mean, -1 / len(values), 0, 0, own
            )

    @cached_property
    def contrasts(self) -> Array:
        """Each term's slopes in the known loadings, of shape (n, D, T)."""
        slopes = [np.outer(term.in_weights, term.in_regressors) for term in self.terms]
        return np.reshape(slopes, (-1, *self._free.shape)) * self._free

    @cached_property
    def _in_free(self) -> Array:
        return self.contrasts[:, self._free]

    @cached_property
    def _in_parameters(self) -> tuple[Array, Array]:
        """The terms' slopes in the parameters that have a covariance, and that covariance."""
        slopes, joint = self._in_shared_parameters()
        if not self.levels.columns:
            return slopes, joint
        crossed, own = self.levels.with_loadings(self.model, self._free.shape[1])
        crossed = np.pad(crossed, ((0, len(joint) - len(crossed)), (0, 0)))
        places = np.array([term.feature - len(self.fit.names) for term in self.terms])
        in_levels = places[:, None] == np.arange(len(own))
        return np.hstack([slopes, in_levels]), np.block([[joint, crossed], [crossed.T, own]])

    def _in_shared_parameters(self) -> tuple[Array, Array]:
        joint: Any = self.model.record.details.joint_covariance
        slopes = self.contrasts.reshape(len(self.terms), self._free.size).copy()
        if joint is None and (of_parts := self.model.likelihood._part_covariance) is not None:
            of_loadings: Any = self.model.known_covariance()
            joint = block_diag(of_loadings.reshape(self._free.size, -1), of_parts)
        if joint is None:
            known: Any = self.model.known_covariance()
            slopes[[j for j, t in enumerate(self.terms) if t.in_parameters is not None]] = 0.0
            return slopes, known.reshape(self._free.size, -1)
        zeros = np.zeros(len(joint) - self._free.size)
        own = [zeros if t.in_parameters is None else t.in_parameters for t in self.terms]
        return np.hstack([slopes, np.reshape(own, (len(slopes), len(zeros)))]), joint

    def covariance(self) -> Array:
        """Return that of the estimates, with NaN for those that the fit has no error for."""
        slopes, joint = self._in_parameters
        result, is_unknown = slopes @ joint @ slopes.T, ~slopes.any(1)
        return np.where(
            np.logical_or.outer(is_unknown, is_unknown), np.nan, 0.5 * (result + result.T)
        )

    @cached_property
    def _aliasing(self) -> tuple[Array, Array, Array]:
        """Which free loadings are estimable, their information, and what changes no row."""
        products: Any = self._figures.information
        is_kept = independent_columns(products)
        null, kept = np.eye(len(products))[:, ~is_kept], products[np.ix_(is_kept, is_kept)]
        null[is_kept] = -solve(kept, products[np.ix_(is_kept, ~is_kept)])
        return is_kept, kept, np.linalg.qr(null)[0]

    @cached_property
    def _estimable(self) -> Array:
        """The slopes without what aliased columns leave open, as in pooled levels' common part."""
        (is_kept, _, null), slopes = self._aliasing, self._in_free
        return (slopes - slopes @ null @ null.T)[:, is_kept]

    def unknown_parts(self, rows: Array) -> Array:
        """Return the parts of each combination that the data leave open."""
        slopes = rows @ self._in_free
        parts = slopes @ self._aliasing[2]
        return parts * (np.abs(parts) > 1e-6 * np.linalg.norm(slopes, axis=1, keepdims=True))

    def pooled_covariance(self, rows: Array) -> Array:
        """Return the covariance of combinations, were there no differences between tasks."""
        slopes = rows @ self._estimable
        return slopes @ solve(self._aliasing[1], slopes.T)

    def combinations(self, features: Array, task_features: Array) -> Array:
        """Return the rows over the terms for rows of features and of task features."""
        share, feature, task_feature = np.reshape([t[4:7] for t in self.terms], (-1, 3)).T
        return share * features[:, feature.astype(int)] * task_features[:, task_feature.astype(int)]

    def tests(self, method: str) -> WaldTests:
        """Return the means to test combinations of the terms."""
        errors = self._figures.covariance_errors
        is_restricted = self.model.record.details.is_restricted
        if method == "kenward-roger" and (errors is None or not is_restricted):
            raise ValueError(
                "method='kenward-roger' needs Gaussian data, regularization='reml' and few enough "
                "weights for degrees of freedom. Fit again, or leave method out."
            )
        estimate = np.array([term.estimate for term in self.terms])
        if errors is None or not len(estimate):
            return WaldTests(estimate, *self._in_parameters, np.zeros(0), None, method)
        method = method if is_restricted else "satterthwaite"
        return WaldTests(estimate, *self._in_parameters, self._estimable, errors, method)


def population_terms(fit: Report, purpose: str, most_levels: float = MOST_JOINT) -> PopulationTerms:
    """Return the terms of a model that has errors for them, but for columns of more levels."""
    refuse_learned_offset(fit, purpose)
    model = fit.model.with_posterior(purpose)
    if model.population.uncertainty is None:
        raise ValueError(
            f"{purpose} needs standard errors, which are not computed for wide data. Use fewer "
            "features, or read the estimates from summary()."
        )
    return PopulationTerms(fit, model, most_levels)


def population_covariance(fit: Report, purpose: str) -> Array:
    """Return the covariance of the estimates in the table."""
    fit.levels.check_size(4 * len(fit.levels) ** 2)
    return population_terms(fit, purpose, np.inf).covariance()


def population_table(fit: Report, coverage: float, method: str) -> Any:
    """Return a row for each term."""
    terms = population_terms(fit, "population_table", most_levels=0)
    found = terms.tests(method).each(np.eye(len(terms.terms)))
    names, levels = np.array([term.name for term in terms.terms], object), fit.levels
    # The levels of a large column need only their own errors here, and not their covariance.
    means = [t.feature for t in terms.terms if t.share == 1 and not t.task_feature]
    of_levels = levels.mean, levels.standard_errors(terms.model), np.inf, False
    among = partial(levels.among, shown=np.array(means))
    names, found = among(names, levels.names), Estimates(*map(among, found, of_levels))
    reach = found.reach(coverage)
    columns = {
        "term": names,
        "estimate": found.estimate,
        "std": found.std,
        "lower": found.estimate - reach,
        "upper": found.estimate + reach,
        "p_value": found.p_values(),
        "df": found.df,
        "adjusted": found.is_adjusted,
    }
    return frame_like_input(fit, columns | event_column(fit, len(reach)))


def event_column(fit: Report, count: int) -> dict[str, Array]:
    """Name the label whose log-odds a table of a binary fit shows."""
    return {} if fit.event is None else {"event": np.full(count, fit.event, object)}
