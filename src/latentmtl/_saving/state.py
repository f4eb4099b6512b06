"""An estimator as plain containers, arrays and public classes, and back."""

import sys
from typing import Any

from sklearn.base import BaseEstimator

from latentmtl._model.fitted import FittedModel
from latentmtl._part import default_arguments
from latentmtl._saving import format1, format2, format3
from latentmtl._saving.writer import FORMAT, write

READERS = {1: format1.read, 2: format2.read, 3: format3.read}
"""The reader of each format that has been released."""


def save(estimator: Any, model: FittedModel | None) -> dict[str, Any]:
    """Return an estimator's state. Fitted attributes are left out, since they follow from it."""
    attributes, fitted = dict(vars(estimator)), {}
    if model is not None:
        fitted = write(attributes.pop("_schema"), model)
        for name in ("_model", *_derived(estimator)):
            attributes.pop(name, None)
    request = attributes.pop("_metadata_request", None)
    return {
        "format": FORMAT,
        "version": sys.modules["latentmtl"].__version__,
        "attributes": attributes,
        "requests": None if request is None else _requests(request),
        "fitted": fitted,
    }


def restore(estimator: Any, state: dict[str, Any]) -> None:
    """Give an empty instance a saved state."""
    _check_format(state, type(estimator).__name__)
    vars(estimator).update(default_arguments(type(estimator)) | state["attributes"])
    if state["fitted"]:
        estimator._schema, estimator._model = READERS[state["format"]](state["fitted"])
        vars(estimator).update(_derived(estimator))
    if state["requests"] is not None:
        request = BaseEstimator.get_metadata_routing(estimator)
        for method, aliases in state["requests"].items():
            for name, alias in aliases.items():
                getattr(request, method).add_request(param=name, alias=alias)
        estimator._metadata_request = request


def _check_format(state: dict[str, Any], owner: str) -> None:
    found = state.get("format")
    if not isinstance(found, int) or found < 1:
        raise ValueError(
            f"This saved {owner} has format={found!r}, which no release of latentmtl writes. Fit "
            "the model again."
        )
    if found not in READERS:
        version = state.get("version", "a later version")
        raise ValueError(
            f"This {owner} was saved in format {found} by latentmtl {version}, but the installed "
            f"one reads formats up to {FORMAT}. Run `pip install --upgrade latentmtl`."
        )


def _derived(estimator: Any) -> dict[str, Any]:
    return estimator._attributes(estimator._schema, estimator._model.describe())


def _requests(request: Any) -> dict[str, dict[str, Any]]:
    """Unpack ``set_fit_request`` and its kin: the class is private, and points back at us."""
    methods = {name: getattr(value, "requests", None) for name, value in vars(request).items()}
    return {name: dict(aliases) for name, aliases in methods.items() if aliases}
