"""What else moves the target, besides the task's own linear model."""

from latentmtl._evidence.blocks import Block, BlockEstimate
from latentmtl.effects._base import Effect, EffectColumns, EffectRows

# isort: split
# These are built on the public names above, as a user's own effect is.
from latentmtl.effects._group import Group

__all__ = ["Block", "BlockEstimate", "Effect", "EffectColumns", "EffectRows", "Group"]
