"""What works without the optional packages. One interpreter serves, since each is slow to start."""

import subprocess
import sys

SCRIPT = """
import sys

class Uninstalled:
    def find_spec(self, name, path=None, target=None):
        if name in ("pandas", "polars", "matplotlib"):
            raise ModuleNotFoundError(name)

sys.meta_path.insert(0, Uninstalled())
from latentmtl import LatentMTL, plot
from latentmtl.datasets import make_tasks

X, y, task = make_tasks(as_frame=False, return_X_y=True, random_state=0)
model = LatentMTL(0).fit(X, y, task=task)
assert X.shape == (1000, 5) and model.predict(X, task=task).shape == (1000,)
assert "Population weights" in str(model.summary())
assert not {"dask", "distributed"} & set(sys.modules)

sys.modules.update(pandas=None, polars=None, matplotlib=None)  # So that find_spec finds none.
for call in (make_tasks, model.coef_table, lambda: plot.shrinkage(model)):
    try:
        call()
    except ImportError as error:
        print(error)
"""


def test_a_fit_needs_none_and_what_needs_one_says_so():
    result = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    of_data, of_table, of_plot = result.stdout.splitlines()
    assert "make_tasks needs pandas" in of_data
    assert "pass as_frame=False" in of_data
    assert "needs pandas or polars" in of_table
    assert "latentmtl[plot]" in of_plot
