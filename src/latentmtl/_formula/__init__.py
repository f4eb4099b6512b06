"""lme4's formulas: taking one apart, and reading a frame by it."""

from latentmtl._formula.formula import Formula

__all__ = ["Formula"]
