"""A shared tanh layer below the engine: Heskes' bottleneck network."""

from latentmtl._bottleneck.classical import FLAT
from latentmtl._bottleneck.fit import fit_bottleneck
from latentmtl._bottleneck.layer import Layer

__all__ = ["FLAT", "Layer", "fit_bottleneck"]
