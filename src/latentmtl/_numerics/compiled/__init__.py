"""The hot loops in C, which the install compiles, and the rule for when they serve.

Each kernel has a NumPy twin with the same name and arguments, which writes its results into the
last of them. The twins serve where the kernels were not built, or under ``LATENTMTL_FAST=never``.
"""

import importlib
import os
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any, TypeAlias

from latentmtl._checks import check_option
from latentmtl._numerics.compiled.checksum import checksum

Kernel: TypeAlias = Callable[..., None]

MAX_ORDER = 64
"""Above this many weights, BLAS on single matrices is faster."""
TWINS: dict[str, Kernel] = {}
"""The NumPy twin of each kernel."""


def load() -> tuple[dict[str, dict[str, Kernel]], str]:
    """Return the kernels of each instruction set that this CPU has, or why there are none."""
    try:
        module = importlib.import_module(f"{__name__}._kernels")
    except ImportError as error:
        return {}, str(error)
    # An editable install keeps its binary when the sources change.
    folder = Path(__file__).parent
    if (folder / "module.c").exists() and checksum(folder) != module.CHECKSUM:
        return {}, "they were built from other sources"
    return module.INSTRUCTION_SETS, ""


INSTRUCTION_SETS, _failure = load()
_fastest = next(reversed(INSTRUCTION_SETS.values()), None)


def kernels() -> dict[str, Kernel] | None:
    """Return the kernels by name, or None if the twins are to serve."""
    mode = os.environ.get("LATENTMTL_FAST", "auto")
    if mode == "auto" or (mode == "always" and _fastest is not None):
        return _fastest
    check_option("LATENTMTL_FAST", mode, ("auto", "always", "never"))
    if mode == "always":
        raise ImportError(
            f"LATENTMTL_FAST=always, but the compiled kernels cannot be loaded ({_failure}). "
            "Install latentmtl again where GCC or Clang is on the path. Or set "
            "LATENTMTL_FAST=auto, which falls back to NumPy."
        )
    return None


def status() -> str:
    """Say whether the kernels serve, or why they do not."""
    if _fastest is None:
        return f"not in use, since they cannot be loaded ({_failure})"
    if kernels() is None:
        return "not in use, since LATENTMTL_FAST=never"
    return f"in use ({next(reversed(INSTRUCTION_SETS))})"


def twin(pays: Callable[[Any], bool]) -> Callable[[Kernel], Kernel]:
    """Let the kernel of the same name stand in for a function, where it pays.

    ``pays`` is asked about the first argument.
    """

    def decorate(function: Kernel) -> Kernel:
        name = function.__name__
        TWINS[name] = function

        @wraps(function)
        def either(*arguments: Any) -> None:
            fast = kernels()
            (fast[name] if fast and pays(arguments[0]) else function)(*arguments)

        return either

    return decorate


def are_small(matrices: Any) -> bool:
    """Say whether a stack of matrices is best worked on side by side, in vector registers."""
    count, order = matrices.shape[:2]
    return bool(order <= (MAX_ORDER if count > 2 else MAX_ORDER // 4))


def fill_vectors(matrices: Any) -> bool:
    """Say the same of a kernel that skips the zeros in Psi's root, and so pays for larger ones."""
    count, order = matrices.shape[:2]
    return are_small(matrices) or bool(count >= 6 and order <= 2 * MAX_ORDER)
