"""The packages that only the data sets need."""

import importlib
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any


def require(package: str, needed_by: str, fix: str | None = None) -> ModuleType:
    """Import an optional package, or say what needs it and how to get it."""
    try:
        return importlib.import_module(package)
    except ImportError as error:
        fix = fix or f"Install it with `pip install {package}`."
        raise ImportError(f"{needed_by} needs {package}. {fix}") from error


@cache  # Parsing takes seconds. Callers must copy what they hand out.
def read_r_objects(path: Path) -> dict[str, Any]:
    """Return the objects in an R data file, by name."""
    return dict(importlib.import_module("rdata").read_rda(path))
