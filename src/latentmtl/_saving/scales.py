"""The law of the tasks' scales as plain containers, and back. Format 3 was the first to have it."""

from typing import Any

from latentmtl._evidence.scale_curves import ScaleLaw
from latentmtl._evidence.task_scales import ScalePrior

Saved = dict[str, Any]


def write_scales(prior: ScalePrior) -> Saved:
    """Write what the scales have in common. Each task's own is its noise."""
    return {
        "noise": prior.law.noise,
        "spread": prior.law.spread,
        "power": prior.law.power,
        "deviation": prior.law.deviation,
        "centre": prior.centre,
        "factor": prior.factor,
        "pivot": prior.pivot,
        "is_scaled": prior.is_scaled,
        "scales_effects": prior.scales_effects,
        "exact_noise": prior.exact_noise,
        "mean_size": prior.mean_size,
        "size_variance": prior.size_variance,
        "are_known": prior.are_known,
    }


def read_scales(saved: Saved) -> ScalePrior:
    """Undo :func:`write_scales`."""
    return ScalePrior(
        law=ScaleLaw(saved["noise"], saved["spread"], saved["power"], saved["deviation"]),
        centre=saved["centre"],
        factor=saved["factor"],
        pivot=saved["pivot"],
        is_scaled=saved["is_scaled"],
        scales_effects=saved["scales_effects"],
        exact_noise=saved["exact_noise"],
        mean_size=saved["mean_size"],
        size_variance=saved["size_variance"],
        are_known=saved["are_known"],
    )
