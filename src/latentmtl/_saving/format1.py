"""The reader of format 1, which says where it differs from format 2 and leaves the rest to that."""

import numpy as np

from latentmtl._data.schema import Schema
from latentmtl._model.fitted import FittedModel
from latentmtl._saving import format2
from latentmtl._saving.format3 import Saved

_NO_DETAILS = dict.fromkeys(
    ["joint_covariance", "variance_errors", "log_likelihood", "target_sums"]
)


def read(saved: Saved) -> tuple[Schema, FittedModel]:
    """Rebuild what a fit left."""
    schema, model = saved["schema"], saved["model"]
    # No likelihood had columns of its own, and there were no effects.
    added: Saved = {"likelihood_columns": {}, "effects": [], "only_effects": ()}
    added |= {"encoding": None, "task_encoding": None}  # Every column was a finite number.
    schema = schema | {"columns": schema["columns"] | added, "effects": [], "offset_reader": None}
    # Neither warnings about the data nor the ids' time zone were recorded.
    schema = schema | {"warnings": (), "tasks": schema["tasks"] | {"has_zone": None}}
    if model["kind"] == "variational_model":
        model = _with_every_weight_as_given(model)
    # Point estimates were never calibrated.
    if model["kind"] == "plug_in_model":
        model = model | {"point": model["point"] | {"calibration": None}}
    if "layer" in saved:  # A network's layer stood beside the model.
        model = model | {"layer": saved["layer"]}
    return format2.read({"schema": schema, "model": model})


def _with_every_weight_as_given(model: Saved) -> Saved:
    """No variance was switched off, no column was centred within tasks, and nothing corrected."""
    population = model["population"] | {
        "may_vary": model["population"]["varying"],
        "feature_spread": None,
        "mean_covariance": None,
        "centring": None,
        "dispersion": 1.0,
        "new_task_correction": (0.0, 1.0),
    }
    states = model["states"] | {"centres": np.zeros((len(model["states"]["position"]), 0))}
    record = model["record"] | {"warnings": (), "candidates": (), "is_restricted": False}
    return model | {
        "population": population,
        "states": states,
        "record": record | _NO_DETAILS | _learned(model),
        "column_range": None,
        "history": None,
    }


def _learned(model: Saved) -> Saved:
    """Work out which loadings were learned, and which weights shared a variance."""
    population, n_latent = model["population"], model["states"]["latent_mean"].shape[-1]
    varying, first = population["varying"], int(population["scaling"]["intercept"])
    free = varying[:, None].repeat(population["loadings"].shape[1] - n_latent, axis=1)
    free[:, 0] = population["fit_mean"] | ~varying
    ties = np.arange(varying.sum())
    ties = np.minimum(ties, first) if population["covariance_type"] == "spherical" else ties
    return {"free": free, "ties": None if population["roots"].ndim == 3 else ties}
