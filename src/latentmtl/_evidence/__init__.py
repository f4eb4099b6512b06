"""Each task's log-likelihood as a quadratic in its weights, and the posteriors that follow."""
