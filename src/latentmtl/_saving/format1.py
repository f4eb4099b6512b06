"""The reader of format 1, which says where it differs from format 2 and leaves the rest to that."""

import numpy as np

from latentmtl._data.schema import Schema
from latentmtl._model.fitted import FittedModel
from latentmtl._saving import format2
from latentmtl._saving.format2 import Saved

_NO_DETAILS = dict.fromkeys(
    ["free", "ties", "joint_covariance", "variance_errors", "log_likelihood", "target_sums"]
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
    # A network's layer stood beside the model, and a flat Psi marked the classical network.
    if "layer" in saved:
        is_classical = model["population"]["covariance_type"] == "flat"
        kind = "classical_model" if is_classical else "bottleneck_model"
        model = model | {"kind": kind, "layer": saved["layer"]}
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
        "record": record | _NO_DETAILS,
        "column_range": None,
        "history": None,
    }
