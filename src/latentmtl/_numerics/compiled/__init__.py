"""Optional Numba versions of the few hot loops, and the rule for when to use them.

Importing Numba costs more than a small fit does. So the kernels are loaded by the first fit that
is large enough to repay it, and serve every fit from then on. ``LATENTMTL_FAST=always`` or
``never`` overrides the rule.
"""

import importlib
import importlib.util
import os
import sys
from typing import Any

from latentmtl._checks import check_option

WORTHWHILE_WORK = 5e7
"""Multiplications in one iteration from which loading the kernels pays."""
MAX_ORDER = 48
"""Above this many weights, BLAS on single matrices is faster."""

_MODULE = "latentmtl._numerics.compiled.loops"
_active: Any = None


def prepare(work: float) -> None:
    """Load the kernels if a fit with this much work in each iteration should have them."""
    global _active
    mode = os.environ.get("LATENTMTL_FAST", "auto")
    check_option("LATENTMTL_FAST", mode, ("auto", "always", "never"))
    pays = _MODULE in sys.modules or (work >= WORTHWHILE_WORK and importlib.util.find_spec("numba"))
    _active = (
        importlib.import_module(_MODULE) if mode == "always" or (mode == "auto" and pays) else None
    )


def kernels(order: int = 0) -> Any:
    """Return the module of kernels if it is loaded and suits matrices of this order, or None."""
    return _active if order <= MAX_ORDER else None
