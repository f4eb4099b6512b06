"""From evidence and priors to posteriors. ``marginals.py`` picks the solver."""
