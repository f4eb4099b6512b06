"""The reader of format 2, which says where it differs from format 3 and leaves the rest to that."""

import numpy as np

from latentmtl._data.schema import Schema
from latentmtl._data.text_levels import in_order
from latentmtl._model.fitted import FittedModel
from latentmtl._saving import format3
from latentmtl._saving.compact import expanded
from latentmtl._saving.format3 import Saved


def read(saved: Saved) -> tuple[Schema, FittedModel]:
    """Rebuild what a fit left."""
    model = saved["model"]
    if model["kind"] != "plug_in_model":
        model = _as_one_model(model)
    return format3.read(saved | {"schema": _with_grouped_levels(saved["schema"]), "model": model})


def _with_grouped_levels(schema: Saved) -> Saved:
    """Name the levels that a large column only counted. Its group is among the last effects."""
    if (encoding := schema["columns"]["encoding"]) is None:
        return schema
    grouped = [
        (name, in_order(schema["effects"][back]["labels"][0][0].tolist()))
        for back, (name, _) in enumerate(encoding["grouped"], -len(encoding["grouped"]))
    ]
    encoding = encoding | {"grouped": grouped, "names_groups": False}
    return schema | {"columns": schema["columns"] | {"encoding": encoding}}


def _as_one_model(model: Saved) -> Saved:
    """Effects, classes, choices and layers were each a kind of model of their own."""
    population, record, effects = model["population"], model["record"], model.get("effects")
    if effects is not None:
        effects = effects | {"estimates": model["estimates"]}
    # Quadrature's covariance of the mean stood apart, unless the likelihood had parameters.
    if record["joint_covariance"] is None and (exact := population["mean_covariance"]) is not None:
        record = record | {"joint_covariance": exact.reshape(exact[..., 0, 0].size, -1)}
    if not len(record["diagnostics"]):  # Some did not end with the number of rows.
        counts = expanded(model["states"]["memory"]["counts"])[: record["n_tasks"]]
        record = record | {"diagnostics": counts.sum(keepdims=True)}
    if len(model["states"]["memory"]["shared"]) > 1:  # Each task had its own noise.
        population["likelihood"]._averages_noise = False
    # Only the kinds that had partial_fit kept a history.
    history = model["history"]
    if history is None and not population["in_row_space"]:
        origin = population["scaling"]["origin"][:: model.get("n_classes", 1)]
        history = {"n_fitted": record["diagnostics"][-1], "n_summed": 0.0, "origin": origin}
        history["sums"] = np.zeros((5, len(origin)))
    return model | {
        "kind": "variational_model",
        "effects": effects,
        "layer": model.get("layer"),
        "record": record,
        "history": history and history | {"parameter_sums": np.zeros(0)},
    }
