"""Imports point one way."""

import ast
from functools import cache
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import latentmtl

LAYERS = [
    {"__init__"},
    {"plot"},
    {"forecasting"},
    {"model_selection", "datasets", "choice"},
    {"contrasts", "decisions"},
    {"_estimators"},
    {"_report", "_saving", "_distributed"},
    {"_formula", "_significance"},
    {"_data"},
    {"_bottleneck"},
    {"_fitting"},
    {"_errors", "_point"},
    {"_selection"},
    {"_model"},
    {"_em", "_series"},
    {"_tables"},
    {"priors", "likelihoods", "effects"},
    {"_solvers"},
    {"_evidence"},
    {"_rows"},
    {"_numerics"},
    {"_checks", "_part", "_text", "_warnings"},
    {"_typing"},
]
DEPTH = {name: depth for depth, layer in enumerate(LAYERS) for name in layer}
ROOT = Path(latentmtl.__file__).parent
FILES = sorted(str(path.relative_to(ROOT)) for path in ROOT.rglob("*.py"))


@cache
def statements(file):
    """Return a file's imports, wherever they stand, and its classes."""
    tree = ast.parse((ROOT / file).read_text(encoding="utf-8"))
    found = [node for node in ast.walk(tree) if isinstance(node, ast.Import | ast.ImportFrom)]
    return found, [node.name for node in tree.body if isinstance(node, ast.ClassDef)]


def imports(file):
    for node in statements(file)[0]:
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def part_of(file):
    return Path(file).parts[0].removesuffix(".py")


@pytest.mark.parametrize("part", sorted(set(map(part_of, FILES))))
def test_a_part_imports_only_from_below(part):
    found = [name for file in FILES if part_of(file) == part for name in imports(file)]
    used = {name[1] for name in found if name[0] == "latentmtl"} - {part}
    assert {other for other in used if DEPTH.get(other, 0) <= DEPTH[part]} == set()
    if DEPTH[part] >= DEPTH["_bottleneck"]:
        assert not {name[0] for name in found} & {"narwhals", "pandas", "polars", "dask"}


def test_no_two_classes_share_a_name():
    names = [name for file in FILES for name in statements(file)[1]]
    assert {name for name in names if names.count(name) > 1} == set()


def test_no_modules_import_each_other_in_a_circle():
    """Imports inside functions and under TYPE_CHECKING count too."""
    modules = {
        file: ("latentmtl", *(p for p in Path(file).with_suffix("").parts if p != "__init__"))
        for file in FILES
    }
    known = set(modules.values())
    graph = {
        module: {name if name in known else name[:-1] for name in map(tuple, imports(file))} & known
        for file, module in modules.items()
    }
    TopologicalSorter(graph).prepare()  # It names the circle in its error.
