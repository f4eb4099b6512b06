"""The log-likelihood as a quadratic in the tasks' weights and the effects' coefficients."""
