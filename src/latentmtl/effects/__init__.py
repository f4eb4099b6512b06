"""What else moves the target, besides the task's own linear model."""

from latentmtl._rows.blocks import Block, BlockEstimate
from latentmtl.effects._base import Effect, EffectColumns, EffectRows
from latentmtl.effects._boosted import Boosted
from latentmtl.effects._drift import Drift
from latentmtl.effects._group import Group
from latentmtl.effects._offset import EffectFeatures, OffsetEffect, WorkingRows
from latentmtl.effects._season import Season
from latentmtl.effects._smooth import Smooth
from latentmtl.effects._trees import BoostedTrees

__all__ = [
    "Block",
    "BlockEstimate",
    "Boosted",
    "BoostedTrees",
    "Drift",
    "Effect",
    "EffectColumns",
    "EffectFeatures",
    "EffectRows",
    "Group",
    "OffsetEffect",
    "Season",
    "Smooth",
    "WorkingRows",
]
