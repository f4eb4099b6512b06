"""The names that the user docs show, pinned. Run this file to add new ones to the list."""

import ast
import importlib
import inspect
import pkgutil
import re
from pathlib import Path

import pytest

import latentmtl

PINNED, ROOT = Path(__file__).with_name("public_api.txt"), Path(__file__).parents[1]
PACKAGES = [
    "choice",
    "contrasts",
    "datasets",
    "decisions",
    "effects",
    "forecasting",
    "likelihoods",
    "model_selection",
    "plot",
    "priors",
]
MODULES = ["latentmtl", *(f"latentmtl.{name}" for name in PACKAGES)]
FOR_CONTRIBUTORS = {"architecture.md", "contributing.md", "saved-format.md"}


def words_in_the_docs():
    """Every name in the code of the README and the manual, inline or in blocks."""
    pages = [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]
    texts = [page.read_text("utf-8") for page in pages if page.name not in FOR_CONTRIBUTORS]
    code = [span for text in texts for _, span in re.findall(r"(```|`)(.+?)\1", text, re.DOTALL)]
    return set(re.findall(r"\w+", " ".join(code)))


def signature(function):
    found = inspect.signature(function)
    parameters = [p.replace(annotation=p.empty) for p in found.parameters.values()]
    return str(found.replace(parameters=parameters, return_annotation=found.empty))


def exports():
    modules = map(importlib.import_module, MODULES)
    return {f"{m.__name__}.{name}": getattr(m, name) for m in modules for name in sorted(m.__all__)}


def signatures():
    """Every public name. A method stands once, under the base class that has it."""
    result, items = {}, exports()
    for path, item in items.items():
        is_class = inspect.isclass(item)
        result[path] = "()" if is_class and issubclass(item, Warning) else signature(item)
        if is_class:
            bases = [base for base in item.__mro__[1:] if base in items.values()]
            for name, method in inspect.getmembers(item, inspect.isroutine):
                is_ours = (getattr(method, "__module__", None) or "").startswith("latentmtl")
                if is_ours and name[0] != "_" and not any(hasattr(base, name) for base in bases):
                    result[f"{path}.{name}"] = signature(method)
    return result


def shown():
    words = words_in_the_docs() | {"latentmtl", *PACKAGES}
    return {path: text for path, text in signatures().items() if set(path.split(".")) <= words}


def pinned():
    lines = PINNED.read_text(encoding="utf-8").splitlines()
    return {path: f"({rest}" for path, rest in (line.split("(", 1) for line in lines)}


def serves_the_same_calls(old, new):
    """Whether a signature differs from an earlier one only by further optional parameters."""

    def parameters(text):
        found = ast.parse(f"def f{text}: pass").body[0].args
        required = [None] * (len(found.args) - len(found.defaults))
        pairs = zip(
            found.args + found.kwonlyargs,
            required + found.defaults + found.kw_defaults,
            strict=True,
        )
        return [a.arg for a in found.args], {a.arg: d and ast.unparse(d) for a, d in pairs}

    (old_order, old_defaults), (order, defaults) = parameters(old), parameters(new)
    return (
        order[: len(old_order)] == old_order
        and old_defaults.keys() <= defaults.keys()
        and all(defaults[name] == value for name, value in old_defaults.items() if value)
        and all(value for name, value in defaults.items() if name not in old_defaults)
    )


@pytest.mark.parametrize(
    ("new", "serves"),
    [
        ("(a, b=1, d=2, *, c=0, e=3)", True),
        ("(a=0, b=1, c=0)", True),
        ("(a, d=2, b=1, *, c=0)", False),
        ("(a, b=2, *, c=0)", False),
        ("(a, b=1)", False),
        ("(a, b=1, *, c=0, e)", False),
    ],
)
def test_only_optional_parameters_may_be_added(new, serves):
    assert serves_the_same_calls("(a, b=1, *, c=0)", new) == serves


def test_pinned_calls_still_work():
    found = signatures()
    assert pinned().keys() <= found.keys()
    assert [p for p, old in pinned().items() if not serves_the_same_calls(old, found[p])] == []


def test_every_class_and_function_that_the_docs_show_is_pinned():
    assert (shown().keys() & exports().keys()) - pinned().keys() == set()


def test_no_other_module_is_public():
    found = [module.name for module in pkgutil.walk_packages(latentmtl.__path__, "latentmtl.")]
    assert sorted(name for name in found if "._" not in name) == MODULES[1:]


def test_public_modules_show_only_what_they_export():
    for module in map(importlib.import_module, MODULES):
        visible = {name for name in vars(module) if not name.startswith("_")}
        assert visible - set(PACKAGES) == set(module.__all__)


if __name__ == "__main__":
    # A name stays pinned when the docs stop showing it, since programs still use it.
    names = shown().keys() | pinned().keys()
    lines = [f"{path}{text}\n" for path, text in signatures().items() if path in names]
    PINNED.write_text("".join(lines), "utf-8")
