"""What a fitted model of choices says of a market: shares, prices and what matters."""

from latentmtl.choice._importances import importances
from latentmtl.choice._shares import shares
from latentmtl.choice._willingness import willingness_to_pay

__all__ = ["importances", "shares", "willingness_to_pay"]
