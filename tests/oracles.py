"""Brute-force answers that share no code with the engine."""

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from scipy import stats
from scipy.linalg import block_diag
from scipy.special import expit, gammaln, logsumexp, softmax


def with_ones(X):
    return np.column_stack([np.ones(len(X)), X])


def mean_of(model):
    return np.r_[model.mean_intercept_, model.mean_coef_]


def mixing_of(model):
    return np.column_stack([model.components_intercept_, model.components_]).T


def weights_of(model):
    return np.column_stack([model.intercept_, model.coef_])


def condition(mean, covariance, design, y, noise):
    """Return the posterior mean and covariance of normal weights, and the log evidence."""
    marginal = design @ covariance @ design.T + noise * np.eye(len(y))
    gain = covariance @ design.T @ np.linalg.inv(marginal)
    evidence = stats.multivariate_normal(design @ mean, marginal).logpdf(y)
    return mean + gain @ (y - design @ mean), covariance - gain @ design @ covariance, evidence


def chain_covariance(transition, steps, first_variance=10.0):
    """Return the joint covariance of s at these steps, counted from the first task."""
    size = len(transition)
    marginals = [first_variance * np.eye(size)]
    for _ in range(max(steps)):
        marginals.append(transition @ marginals[-1] @ transition.T + np.eye(size))

    def between(i, j):
        if i < j:
            return between(j, i).T
        return np.linalg.matrix_power(transition, i - j) @ marginals[j]

    return np.block([[between(i, j) for j in steps] for i in steps])


def joint_posterior(model, X, y, task, tasks, latent_covariance):
    """Condition all tasks' weights at once, given the joint covariance of their s."""
    mixing = np.kron(np.eye(len(tasks)), mixing_of(model))
    covariance = mixing @ latent_covariance @ mixing.T
    covariance += np.kron(np.eye(len(tasks)), model.task_covariance_)
    design = block_diag(*(with_ones(X[task == k]) for k in tasks))
    targets = np.concatenate([y[task == k] for k in tasks])
    mean = np.tile(mean_of(model), len(tasks))
    return condition(mean, covariance, design, targets, model.noise_variance_)


def gaussian_evidence(design, y, means, covariance, noises, log_weights):
    """Return the log evidence for each prior mean, mixed over noise variances."""
    values, vectors = np.linalg.eigh(design @ covariance @ design.T)
    residuals = (y - means @ design.T) @ vectors
    variances = values + noises[:, None]
    logs = -0.5 * (residuals**2 @ (1 / variances).T + np.log(2 * np.pi * variances).sum(1))
    return logsumexp(logs + log_weights, axis=1)


def quadrature_evidence(design, y, means, covariance, likelihood, n_nodes=24):
    """Return the log evidence for each prior mean of two weights, on a Gauss-Hermite grid."""
    nodes, weights = hermegauss(n_nodes)
    grid = np.stack(np.meshgrid(nodes, nodes), -1).reshape(-1, 2)
    log_weights = np.log(np.outer(weights, weights).ravel() / (2 * np.pi))
    eta = (means @ design.T)[:, None] + grid @ np.linalg.cholesky(covariance).T @ design.T
    if likelihood == "logistic":
        logs = eta @ y - (np.maximum(eta, 0) + np.log1p(np.exp(-np.abs(eta)))).sum(-1)
    else:
        logs = eta @ y - np.exp(np.minimum(eta, 300)).sum(-1) - gammaln(y + 1).sum()
    return logsumexp(logs + log_weights, axis=1)


def partitions(items):
    if not items:
        yield []
        return
    for rest in partitions(items[1:]):
        yield [[items[0]], *rest]
        for i in range(len(rest)):
            yield [*rest[:i], [items[0], *rest[i]], *rest[i + 1 :]]


def logistic_errors(design, y, task, varying, point, n_nodes=30):
    """Standard errors from the exact likelihood, by a plain quadrature.

    ``point`` holds the mean weights, then the standard deviations of the independent ``varying``.
    The Newton step from there is returned too.
    """
    codes, sign = np.unique(task, return_inverse=True)[1], 2.0 * np.asarray(y) - 1
    members = np.eye(codes.max() + 1)[codes].T
    z, shares = np.polynomial.hermite_e.hermegauss(n_nodes)
    index = np.array(list(np.ndindex(*[n_nodes] * len(varying)))).T

    def gradient(point):
        mean, deviations = np.split(point, [design.shape[1]])
        eta = (design @ mean)[:, None] + (design[:, varying] * deviations) @ z[index]
        chance = expit(sign[:, None] * eta)
        posterior = softmax(members @ np.log(chance) + np.log(shares)[index].sum(0), axis=1)
        slope = posterior[codes] * sign[:, None] * (1 - chance)
        return np.r_[slope.sum(1) @ design, (slope @ z[index].T * design[:, varying]).sum(0)]

    steps = 1e-5 * np.diag(np.r_[1 / np.abs(design).max(0), np.ones(len(varying))])
    here = gradient(point)
    covariance = np.linalg.inv([(here - gradient(point + step)) / step.sum() for step in steps])
    return np.sqrt(np.diag(covariance)), covariance @ here
