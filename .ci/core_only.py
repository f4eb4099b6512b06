"""Import every public module and fit, where no optional dependency is installed."""

import importlib.util

from latentmtl import BottleneckMTL, LatentMTL, datasets, model_selection, plot  # noqa: F401

for name in ("pandas", "polars", "matplotlib", "dask"):
    assert importlib.util.find_spec(name) is None, f"{name} is installed"
X, y, task = datasets.make_tasks(as_frame=False, return_X_y=True, random_state=0)
model = LatentMTL().fit(X, y, task=task)
assert model.score(X, y, task=task) > 0.8
print(model.summary())
