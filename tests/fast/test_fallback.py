"""A Numba that cannot be used leaves the work to NumPy, unless it was demanded."""

from types import SimpleNamespace

import numpy as np
import pytest

from latentmtl._numerics import compiled


@pytest.mark.parametrize(
    ("module", "error", "reason"),
    [
        ("numba", ImportError("Numba needs NumPy 2.0 or less"), "needs NumPy 2.0"),
        ("numba", OSError("Could not load libllvmlite"), "libllvmlite"),
        (compiled._MODULE, RuntimeError("cannot cache function"), "cannot cache"),
        (None, None, "NUMBA_DISABLE_JIT is set"),
    ],
)
def test_an_unusable_numba(monkeypatch, module, error, reason):
    imported = []

    def import_module(name):
        imported.append(name)
        if name == module:
            raise error
        return SimpleNamespace(config=SimpleNamespace(DISABLE_JIT=module is None))

    monkeypatch.setattr(compiled, "importlib", SimpleNamespace(import_module=import_module))
    monkeypatch.setattr(compiled, "_failure", None)
    monkeypatch.setenv("LATENTMTL_FAST", "auto")
    compiled.prepare(np.inf)
    assert compiled.kernels() is None
    monkeypatch.setenv("LATENTMTL_FAST", "always")
    with pytest.raises(ImportError, match=f"LATENTMTL_FAST=always.*{reason}"):
        compiled.prepare(0.0)
    assert imported.count("numba") == 1
