"""Optional Numba versions of the few hot loops, and the rule for when to use them.

Importing Numba costs more than a small fit does. So the kernels are loaded by the first fit that
is large enough to repay it, and serve every fit from then on. ``LATENTMTL_FAST=always`` or
``never`` overrides the rule. Where Numba cannot be used, the NumPy twins serve.
"""

import importlib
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
_failure: str | None = None  # why the kernels could not be loaded, which is tried only once


def prepare(work: float) -> None:
    """Load the kernels if a fit with this much work in each iteration should have them."""
    global _active
    mode = os.environ.get("LATENTMTL_FAST", "auto")
    check_option("LATENTMTL_FAST", mode, ("auto", "always", "never"))
    pays = _MODULE in sys.modules or work >= WORTHWHILE_WORK
    _active = _load() if mode == "always" or (mode == "auto" and pays) else None
    if mode == "always" and _active is None:
        raise ImportError(
            f"LATENTMTL_FAST=always, but the Numba kernels cannot be loaded ({_failure}). They "
            "need the 'fast' extra, NUMBA_DISABLE_JIT unset, and a writable cache folder, which "
            "NUMBA_CACHE_DIR can name. Or set LATENTMTL_FAST=auto, which falls back to NumPy."
        )


def _load() -> Any:
    """Import the kernels, which compiles them, or note why that fails and return None."""
    global _failure
    if _failure is None:
        try:
            if not importlib.import_module("numba").config.DISABLE_JIT:
                return importlib.import_module(_MODULE)
            _failure = "NUMBA_DISABLE_JIT is set"
        except Exception as error:  # Numba, LLVM and the cache each fail in their own way.
            _failure = f"{type(error).__name__}: {error}"
    return None


def kernels(order: int = 0) -> Any:
    """Return the module of kernels if it is loaded and suits matrices of this order, or None."""
    return _active if order <= MAX_ORDER else None
