"""Pictures of a fitted model. They need matplotlib: ``pip install 'latentmtl[plot]'``."""

from latentmtl.plot._coefficients import coefficients
from latentmtl.plot._components import components
from latentmtl.plot._convergence import convergence
from latentmtl.plot._curves import curves
from latentmtl.plot._effect import effect
from latentmtl.plot._forecast import forecast
from latentmtl.plot._forest import forest
from latentmtl.plot._latent import latent
from latentmtl.plot._marginal_means import marginal_means
from latentmtl.plot._residuals import residuals
from latentmtl.plot._shrinkage import shrinkage

__all__ = [
    "coefficients",
    "components",
    "convergence",
    "curves",
    "effect",
    "forecast",
    "forest",
    "latent",
    "marginal_means",
    "residuals",
    "shrinkage",
]
