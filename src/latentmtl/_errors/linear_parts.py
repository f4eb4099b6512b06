"""The covariance of a likelihood's parameters, where it has linear parts to report on."""

from copy import copy
from dataclasses import replace

import numpy as np

from latentmtl._em.problem import EStep
from latentmtl._model.record import FitDetails
from latentmtl._typing import Array
from latentmtl.likelihoods._base import Likelihood
from latentmtl.likelihoods._deviations import eliminated, has_deviations


def with_part_errors(
    likelihood: Likelihood, last: EStep, details: FitDetails
) -> tuple[Likelihood, FitDetails]:
    """Take quadrature's errors or else the bound's, and add the share of the tasks' deviations."""
    sums, size = last.refit.parameter_sums, len(likelihood.parameters_)
    if not (likelihood._linear_parts and sums.size):  # A stream's refresh has no rows.
        return likelihood, details

    def covariance(total: Array) -> Array:
        information = (total + likelihood._log_prior_derivatives())[size:]
        values, vectors = np.linalg.eigh(information.reshape(size, size))
        return (vectors / np.maximum(np.abs(values), 1e-10)) @ vectors.T

    result, given_deviations = copy(likelihood), covariance(sums.sum(1))
    own = (
        covariance(eliminated(likelihood, sums)) if has_deviations(likelihood) else given_deviations
    )
    if details.joint_covariance is not None:
        joint = details.joint_covariance.copy()
        joint[-size:, -size:] += own - given_deviations
        own, details = joint[-size:, -size:].copy(), replace(details, joint_covariance=joint)
    result._part_covariance = own
    return result, details
