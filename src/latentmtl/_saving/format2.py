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
    model = _point_model(model) if model["kind"] == "plug_in_model" else _as_one_model(model)
    return format3.read({"schema": _schema(saved["schema"]), "model": model})


def _schema(schema: Saved) -> Saved:
    """Weights were not rescaled, y was not transformed, and no text or code was read as a date."""
    columns, tasks = schema["columns"], schema["tasks"]
    encoding, of_tasks = (
        each and each | {"date_orders": (), "names_groups": False}
        for each in (columns["encoding"], columns["task_encoding"])
    )
    if encoding is not None:  # A large column only counted its levels. Its group is among the last.
        encoding["grouped"] = [
            (name, in_order(schema["effects"][back]["labels"][0][0].tolist()))
            for back, (name, _) in enumerate(encoding["grouped"], -len(encoding["grouped"]))
        ]
    return schema | {
        "columns": columns | {"encoding": encoding, "task_encoding": of_tasks, "weight_unit": 1.0},
        "tasks": tasks | {"timeline": tasks["timeline"] and tasks["timeline"] | {"code": None}},
        "effects": [each | {"date_orders": ()} for each in schema["effects"]],
        "transform": None,
    }


def _point_model(model: Saved) -> Saved:
    """Only sharing by correlation was calibrated."""
    point = model["point"]
    return model | {
        "point": point | {"sharing": "correlation" if point["calibration"] else "joint"}
    }


def _as_one_model(model: Saved) -> Saved:
    """Effects, classes, choices and layers were each a kind of model of their own."""
    population, record, effects = model["population"], model["record"], model.get("effects")
    if effects is not None:
        effects = effects | {
            "estimates": model["estimates"],
            "covariances": None,
            "level_sums": None,
        }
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
        history["sums"] = np.zeros((4, len(origin)))
    if history is not None:  # A fit's sums had a first row that nothing read.
        history = history | {"sums": history["sums"][-4:], "parameter_sums": np.zeros(0)}
        history["targets"] = []
    return model | {
        "kind": "variational_model",
        "population": population
        | dict.fromkeys(
            [
                "omitted_variances",
                "rate_ceiling",
                "tail_bend",
                "target_limits",
                "scales",
                "unseen_tasks",
            ]
        ),
        "effects": effects,
        "layer": model.get("layer"),
        "record": record | {"log_jacobian": 0.0, "error_limit": np.inf, "set_aside": None},
        "history": history,
        "series": None,
        "as_fitted": None,
        "is_compact": False,
    }
