"""Simulated choices and classes whose weights are known."""

import numpy as np
import pandas as pd

from latentmtl import LatentMTL
from latentmtl.likelihoods import ChoiceLikelihood

NAMES = ["price", "speed", "size"]


def survey(n_people=40, n_situations=8, n_alternatives=3, tastes=None, seed=0):
    """Return X, y and each person's weights. All people use the same ids for their situations."""
    rng = np.random.default_rng(seed)
    if tastes is None:
        tastes = rng.normal([-1.5, 1.0, 0.0], [0.4, 0.8, 0.8], (n_people, 3))
    shape, width = (len(tastes), n_situations, n_alternatives), tastes.shape[1]
    attributes = rng.normal(size=(*shape, width))
    utility = np.einsum("ksad,kd->ksa", attributes, tastes) + rng.gumbel(size=shape)
    person, situation, _ = np.indices(shape).reshape(3, -1)
    X = pd.DataFrame(attributes.reshape(-1, width), columns=NAMES[:width])
    y = (utility == utility.max(-1, keepdims=True)).ravel().astype(int)
    return X.assign(person=person, visit=situation), y, tastes


def chooser(*arguments, **settings):
    common = {"task_column": "person", "random_state": 0, "unknown_task": "prior"}
    return LatentMTL(*arguments, likelihood=ChoiceLikelihood("visit"), **common | settings)


def labelled(n_tasks=20, n_rows=30, seed=0):
    """Return X, one of three labels for each row, and weights of shape (tasks, classes, 3)."""
    rng = np.random.default_rng(seed)
    weights = np.array([[0.5, 1.5, 0.0], [0.0, -1.0, 1.0], [-0.5, -0.5, -1.0]])
    weights = weights + rng.normal(0, [1.0, 0.5, 0.5], (n_tasks, 3, 3))
    task, features = np.repeat(np.arange(n_tasks), n_rows), rng.normal(size=(n_tasks * n_rows, 2))
    utility = weights[task, :, 0] + np.einsum("nf,ncf->nc", features, weights[task, :, 1:])
    y = np.array(["bus", "car", "walk"])[(utility + rng.gumbel(size=utility.shape)).argmax(1)]
    X = pd.DataFrame({"town": task, "age": features[:, 0], "income": features[:, 1]})
    return X, y, weights - weights.mean(1, keepdims=True)
