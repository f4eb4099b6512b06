"""The base of priors, likelihoods, effects and settings, which may be saved on their own."""

import inspect
from collections.abc import Callable
from functools import cache
from typing import Any

from sklearn.base import BaseEstimator

_signature: Callable[[type], inspect.Signature] = cache(inspect.signature)


def default_arguments(cls: type) -> dict[str, Any]:
    """Return the arguments' defaults, which stand in for those added since an object was saved."""
    arguments = _signature(cls).parameters.values()
    return {each.name: each.default for each in arguments if each.default is not each.empty}


class Part(BaseEstimator):
    """Loads whole wherever it was saved: in a model, or in the grid of a search."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(default_arguments(type(self)) | state)
