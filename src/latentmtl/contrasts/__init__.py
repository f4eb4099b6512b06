"""Marginal means of a fitted model and the differences between them, as R's emmeans has them."""

from latentmtl.contrasts._tables import marginal_means, pairwise

__all__ = ["marginal_means", "pairwise"]
