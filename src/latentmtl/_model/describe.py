"""A variational model's figures in the user's units."""

from dataclasses import replace

import numpy as np

from latentmtl._evidence import covariance as forms
from latentmtl._model.description import Description, Design, Method
from latentmtl._model.population import Population
from latentmtl._model.record import FitRecord
from latentmtl._model.task_states import TaskStates
from latentmtl._rows.scaling import reciprocal
from latentmtl._text import counted
from latentmtl._typing import Array
from latentmtl.likelihoods._gaussian import GaussianLikelihood
from latentmtl.priors._base import Tasks

_FEW_ROWS = 15


def describe(population: Population, states: TaskStates, record: FitRecord) -> Description:
    """Report a model. Tasks that ``adapt`` added leave the population's figures alone."""
    prior, likelihood, scaling = population.prior, population.likelihood, population.scaling
    size = states.latent_mean.shape[-1]
    loadings = scaling.directions(population.loadings.T)
    n_known = len(loadings) - size
    mean, task_feature_coef, _, components = np.split(
        loadings, [1, n_known - population.n_between, n_known]
    )
    latent = states.latent(slice(None)).average(states.latent_mean)

    # Where s does not average to zero, its average belongs to the mean.
    centre = _typical_latent(population, states.design[: record.n_tasks], size)
    mean = mean[0] + centre @ components
    mean[0] += scaling.y_origin
    if prior.memberships:
        components = components - centre @ components
    else:
        latent = latent - centre

    fitted = states.responsibilities[:, : record.n_tasks]
    of_prior, prior_warning = prior.describe(fitted, population.prior_state)
    of_likelihood, likelihood_warning = likelihood.describe_fit(record.diagnostics)
    noise = {}
    if isinstance(likelihood, GaussianLikelihood):
        unit = scaling.y_scale**2
        noise = likelihood._describe_noise(states.statistics, states.noise, population.scales, unit)
    found = Description(
        design=_design(population, states),
        method=_method(population, states.statistics.counts, record),
        prior=prior,
        likelihood=likelihood,
        coef=states.coef,
        coef_std=states.coef_std,
        mean=mean,
        task_feature_coef=task_feature_coef,
        components=components,
        latent=latent,
        labels=prior.labels(states.responsibilities, population.prior_state),
        task_covariance=task_covariance(population),
        objectives=record.objectives,
        bound=record.bound,
        converged=record.converged,
        attributes={"inference_": "variational", "covariance_type_": population.covariance_type},
        prior_attributes=of_prior,
        likelihood_attributes=noise | of_likelihood,
        warnings=tuple(filter(None, (prior_warning, likelihood_warning, *record.warnings))),
        between_coef=_between_coef(population, size),
        regresses_unseen_tasks=population.unseen_tasks is not None,
        memberships=states.responsibilities,
        candidates=record.candidates,
    )
    if not population.is_flat:
        return found
    note = "With prior=None, the mean is the pooled fit and has no standard error."
    method = Method("least squares", "log-likelihood", notes_on_weights=(note,))
    attributes = {"inference_": "variational"}
    return replace(found, method=method, prior=None, task_covariance=None, attributes=attributes)


def _design(population: Population, states: TaskStates) -> Design:
    scaling = population.scaling
    spread = population.feature_spread
    if population.covariance_type == "spherical":
        spread = scaling.factor > 0
    elif spread is None:
        spread = reciprocal(scaling.factor)
    design = Design(
        counts=states.statistics.counts,
        positions=states.position,
        gate_inputs=states.design[:, 1:] if population.prior.gates else states.design[:, :0],
        fit_intercept=scaling.intercept,
        may_vary=population.may_vary_with_intercept,
        has_variance=np.r_[np.zeros(int(not scaling.intercept), bool), population.varying],
        centre=scaling.origin,
        units=np.r_[1.0, spread],
        observation=population.predictors.observation,
    )
    if (n_classes := population.predictors.copies) == 1:
        return design
    # Once weights sum to zero over the classes, they all vary if one class's does.
    varies = population.varying.reshape(-1, n_classes).any(1).repeat(n_classes)
    size = states.coef.shape[1]
    return replace(
        design,
        n_classes=n_classes,
        has_variance=np.r_[False, varies][-size:],
        centre=np.zeros(size - 1),
        units=np.r_[np.ones(n_classes - 1), design.units][-size:],
    )


def _between_coef(population: Population, n_components: int) -> dict[int, float]:
    if population.centring is None:
        return {}
    columns, scaling = population.centring.columns, population.scaling
    slopes = population.between_slopes(n_components) * scaling.factor[columns - 1] * scaling.y_scale
    return dict(zip(columns.tolist(), slopes.tolist(), strict=True))


def _method(population: Population, counts: Array, record: FitRecord) -> Method:
    n_fitted = record.n_tasks
    n_added, on_weights = len(counts) - n_fitted, []
    added = f"adapt added {counted(n_added, 'task')}, with the population held fixed."
    is_exact = (
        population.likelihood._has_exact_evidence or record.details.variance_errors is not None
    )
    if population.uncertainty is None:
        on_weights.append("Standard errors of the means are not computed for wide data.")
    elif not is_exact and counts[:n_fitted].mean() < _FEW_ROWS:
        on_weights.append(
            "With so few rows in a task, normal posteriors make the standard errors and the "
            "spread somewhat too small. A fit with a normal prior corrects both."
        )
    return Method(
        name=f"variational, {population.covariance_type} task covariance",
        objective_name="REML bound" if record.details.is_restricted else "lower bound",
        notes=(added,) if n_added else (),
        notes_on_weights=tuple(on_weights),
    )


def _typical_latent(population: Population, design: Array, size: int) -> Array:
    """Return the mean of s for a task with no rows, or zero where the model has no mean."""
    prior = population.prior
    if (prior.n_branches(size) == 1 and not prior.memberships) or not population.fit_mean:
        return np.zeros(size)
    design = design if prior.gates else design[:1]
    tasks = Tasks(design, np.zeros(len(design), np.int64), population.regularization)
    posterior = population.latent_without_rows(tasks)
    return posterior.average(posterior.mean).mean(0)


def task_covariance(population: Population) -> Array:
    """Return Psi in the user's units: a matrix, or its diagonal for wide data."""
    scaling, varying = population.scaling, population.varying
    shown = population.may_vary_with_intercept
    result = []
    for root in population.roots:
        if root.ndim == 1 and (population.is_wide or population.in_row_space):
            result.append(scaling.independent_variances(forms.variances(root, varying))[shown])
        else:
            factor = scaling.directions(forms.factor(root, varying).T)[:, shown]
            result.append(factor.T @ factor)
    return np.array(result) if len(result) > 1 else result[0]
