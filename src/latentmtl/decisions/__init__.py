"""From predictions to decisions: totals, orders, the effects of a change, and ranks."""

from latentmtl.decisions._effects import effect_table
from latentmtl.decisions._orders import order_quantity
from latentmtl.decisions._ranks import rank_table
from latentmtl.decisions._totals import totals

__all__ = ["effect_table", "order_quantity", "rank_table", "totals"]
