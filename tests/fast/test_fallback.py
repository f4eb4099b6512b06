"""Kernels that cannot be used leave the work to NumPy, unless they were demanded."""

import importlib
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import latentmtl
from latentmtl import LatentMTL
from latentmtl._numerics import compiled
from latentmtl.datasets import make_tasks


def fit():
    X, y, task = make_tasks(n_tasks=20, as_frame=False, return_X_y=True, random_state=0)
    return LatentMTL(0).fit(X, y, task=task).score(X, y, task=task)


def test_a_missing_or_stale_binary_is_not_loaded(monkeypatch):
    def load(import_module):
        monkeypatch.setattr(compiled, "importlib", SimpleNamespace(import_module=import_module))
        return compiled.load()

    def built(checksum):
        return lambda name: SimpleNamespace(CHECKSUM=checksum, INSTRUCTION_SETS={"baseline": {}})

    current = compiled.checksum(Path(compiled.__file__).parent)
    assert load(built(current)) == ({"baseline": {}}, "")
    assert load(built(current + 1)) == ({}, "they were built from other sources")
    sets, reason = load(lambda name: importlib.import_module(name + "_absent"))
    assert not sets
    assert "No module named" in reason


def test_the_switch_without_kernels(monkeypatch):
    monkeypatch.setattr(compiled, "_fastest", None)
    for mode in ("auto", "never"):
        monkeypatch.setenv("LATENTMTL_FAST", mode)
        assert fit() > 0.8
    monkeypatch.setenv("LATENTMTL_FAST", "always")
    with pytest.raises(ImportError, match=r"LATENTMTL_FAST=always.*GCC or Clang"):
        fit()
    monkeypatch.setenv("LATENTMTL_FAST", "yes")
    with pytest.raises(ValueError, match="LATENTMTL_FAST='yes'"):
        fit()


@pytest.mark.parametrize(
    ("sets", "mode", "status"),
    [
        ({"baseline": {}, "avx2": {}}, "auto", "in use (avx2)"),
        ({"baseline": {}}, "never", "not in use, since LATENTMTL_FAST=never"),
        ({}, "auto", "not in use, since they cannot be loaded (no compiler)"),
        ({}, "always", "not in use, since they cannot be loaded (no compiler)"),
    ],
)
def test_show_versions_says_whether_the_kernels_serve(monkeypatch, capsys, sets, mode, status):
    monkeypatch.setattr(compiled, "INSTRUCTION_SETS", sets)
    monkeypatch.setattr(compiled, "_fastest", {} if sets else None)
    monkeypatch.setattr(compiled, "_failure", "no compiler")
    monkeypatch.setenv("LATENTMTL_FAST", mode)
    latentmtl.show_versions()
    lines = capsys.readouterr().out.splitlines()
    assert lines[0].split() == ["latentmtl", latentmtl.__version__]
    assert lines[1] == f"compiled kernels  {status}"
    assert ["numpy", np.__version__] in [line.split() for line in lines]
