"""What is installed, for a report of a fault or a check of an install."""

import platform
import sys
from importlib import metadata

from latentmtl._numerics import compiled

_PACKAGES = ("numpy", "scipy", "scikit-learn", "narwhals", "pandas", "polars", "dask", "matplotlib")


def show_versions() -> None:
    """Print the versions of latentmtl and what it uses, and whether the compiled kernels serve.

    pip hides the messages of a build, so this is how to see that an install found a compiler.

    Examples
    --------
    >>> import latentmtl
    >>> latentmtl.show_versions()
    latentmtl         ...
    compiled kernels  ...
    """
    rows = {
        "latentmtl": sys.modules["latentmtl"].__version__,
        "compiled kernels": compiled.status(),
        "python": platform.python_version(),
        "platform": platform.platform(),
    }
    for name, text in (rows | {name: _version(name) for name in _PACKAGES}).items():
        print(f"{name:18}{text}")


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "not installed"
