"""What an unknown spread adds to the error of the mean, where no quadrature can find it.

Under a curved link the two are estimated together: a wider spread of log-odds needs a larger mean
for the same labels. A quadratic for each task cannot show that, but the tasks' scores still do. The
sum of their outer products estimates the information (Berndt, Hall, Hall and Hausman, 1974), and
needs neither the rows nor a normal prior.
"""

from typing import Any

import numpy as np

from latentmtl._em.problem import EStep, Problem
from latentmtl._numerics.linalg import outer
from latentmtl._typing import Array

_TASKS_EACH = 4
"""With fewer tasks for each score, the products are mostly noise."""


def error_from_spread(problem: Problem, last: EStep, free: Array) -> Array:
    """Return the covariance to add to that of the ``free`` known loadings, flat on both axes."""
    known, size = problem.known, int(free.sum())
    n_tasks, n_spreads = len(known), int(problem.varying.sum())
    if not size or n_tasks < _TASKS_EACH * (size + n_spreads):
        return np.zeros((size, size))
    score, mean, square = np.zeros((3, n_tasks, len(free)))
    own: Any
    for own in last.posteriors():
        share = np.reshape(own.regressors.responsibility, (-1, 1))
        score += share * own.score
        mean += share * own.mean
        square += share * (own.mean**2 + np.einsum("kii->ki", own.covariance))
    # A variance's score is linear in the expected square of the weight's departure from its mean.
    centre = known @ np.linalg.lstsq(known, mean, rcond=None)[0]
    of_spreads = (square - centre * (2 * mean - centre))[:, problem.varying]
    of_means = outer(score, known)[:, free]
    of_spreads, of_means = (each - each.mean(0) for each in (of_spreads, of_means))
    left = of_means - of_spreads @ np.linalg.lstsq(of_spreads, of_means, rcond=None)[0]

    # The factor takes off what so many unrelated scores would add by chance.
    prior = problem.border(last.state).precision
    factor = (n_tasks - size - 2) / (n_tasks - size - 2 - n_spreads)
    with_spreads, without = (
        np.linalg.pinv(each + prior, hermitian=True)
        for each in (factor * left.T @ left, of_means.T @ of_means)
    )
    values, vectors = np.linalg.eigh(with_spreads - without)
    return (vectors * np.maximum(values, 0.0)) @ vectors.T
