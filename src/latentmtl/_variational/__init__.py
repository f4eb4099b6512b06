"""Variational EM. Start at ``fit.py``; one iteration is in ``em.py``."""
