"""The public names and signatures, pinned. Run this file to add new ones to the list."""

import importlib
import inspect
import pkgutil
from pathlib import Path

import latentmtl

PINNED = Path(__file__).with_name("public_api.txt")
PACKAGES = ["choice", "datasets", "effects", "likelihoods", "model_selection", "plot", "priors"]
MODULES = ["latentmtl", *(f"latentmtl.{name}" for name in PACKAGES)]


def signature(function):
    found = inspect.signature(function)
    parameters = [p.replace(annotation=p.empty) for p in found.parameters.values()]
    return str(found.replace(parameters=parameters, return_annotation=found.empty))


def is_ours(item):
    return getattr(item, "__module__", "").startswith("latentmtl")


def describe():
    for module in map(importlib.import_module, MODULES):
        for name in sorted(module.__all__):
            item, path = getattr(module, name), f"{module.__name__}.{name}"
            if inspect.isclass(item) and issubclass(item, Warning):
                yield path
                continue
            yield path + signature(item)
            if inspect.isclass(item):
                for member, function in inspect.getmembers(item, inspect.isfunction):
                    if is_ours(function) and not member.startswith("_"):
                        yield f"{path}.{member}{signature(function)}"


def test_names_and_signatures_are_as_pinned():
    assert list(describe()) == PINNED.read_text(encoding="utf-8").splitlines()


def test_no_other_module_is_public():
    found = [module.name for module in pkgutil.walk_packages(latentmtl.__path__, "latentmtl.")]
    assert sorted(name for name in found if "._" not in name) == MODULES[1:]


def test_public_modules_show_only_what_they_export():
    for module in map(importlib.import_module, MODULES):
        shown = {name for name in vars(module) if not name.startswith("_")}
        assert shown - set(PACKAGES) == set(module.__all__)


if __name__ == "__main__":
    PINNED.write_text("\n".join(describe()) + "\n", encoding="utf-8")
