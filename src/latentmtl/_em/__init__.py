"""Variational EM. One iteration is in ``problem.py``, and the loop in ``ascent.py``."""
