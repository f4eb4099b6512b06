"""Absurd sizes are refused before their memory is asked for, or their time is spent."""

import subprocess
import sys

import pytest

SCRIPT = """
import resource

import numpy as np
import pandas as pd

from latentmtl import LatentMTL
from latentmtl.likelihoods import ChoiceLikelihood

resource.setrlimit(resource.RLIMIT_AS, (3 << 30, 3 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
row = np.arange(40_000)
X = pd.DataFrame({"g": row % 20, "s": 0, "x": np.sin(row)})
for settings, frame in (
    ({"n_components": 21, "prior": "multinomial"}, X),
    ({"n_components": 10_000, "prior": "multinomial"}, X),
    ({"n_components": 10_000}, X),
    ({"likelihood": ChoiceLikelihood("s")}, X.assign(g=row % 2)),
):
    try:
        LatentMTL(task_column="g", n_jobs=1, **settings).fit(frame, 1 * (row < 2))
    except ValueError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limits on a process")
def test_they_are_refused_under_a_cap_on_memory_and_time():
    result = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    few, many, factors, alternatives = result.stdout.splitlines()
    assert "more clusters than there are tasks" in few
    assert "Use at most 20" in many
    assert "n_components=10000" in factors
    assert "20,000 alternatives; the limit is 2,000" in alternatives
