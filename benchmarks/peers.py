"""Time latentmtl and each installed mixed-model package on the same data, on one thread.

Every fit runs in its own process. A time is elapsed seconds, the least of several fits
where fits are quick. Memory is how much the first fit raises the process's peak.
"""

import argparse
import contextlib
import json
import os
import resource
import signal
import subprocess
import sys
import time
import warnings
from typing import Any

import numpy as np
from _contenders import PEERS, is_installed, ours
from _workloads import WORKLOADS, load

THREADS = ("OMP", "OPENBLAS", "MKL", "RAYON")
OURS = {"latentmtl": "auto", "latentmtl, NumPy": "never"}
"""As installed, and as it is where no compiler was found."""


def measure(contender: str, workload: str, form: str, limit: int) -> dict[str, Any]:
    """Fit in this process, which the system stops after ``limit`` seconds of one fit."""
    warnings.simplefilter("ignore")
    data = load(workload)
    run, read = (ours if contender in OURS else PEERS[contender][0])(data, form)
    allowed = int(time.process_time()) + limit + 2
    resource.setrlimit(resource.RLIMIT_CPU, (allowed, allowed + 1))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    before, times = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, []
    while len(times) < 25 and sum(times[contender in OURS :]) < 1.5:
        # Under a limit on processor time, Linux counts that time only in ticks of 4 ms.
        start = time.perf_counter()
        fit = run()
        times.append(time.perf_counter() - start)
        if len(times) == 1:
            memory = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024
        if contender == "lme4":
            break
    found = read(fit)
    result = {"seconds": found.get("seconds", min(times)), "first": times[0], "memory": memory}
    if not data.is_binary:
        return result | {"quality": f"log-likelihood {found['log_likelihood']:.3f}"}
    # On new rows of the same tasks, each package predicts as it does for its users.
    test = load(workload, rows_seed=2)
    odds = (test.frame.iloc[:, 1:].to_numpy() * found["weights"][test.frame["task"]]).sum(1)
    odds = fit.decision_function(test.frame) if contender in OURS else odds
    loss = np.mean(np.logaddexp(0, odds) - test.y * odds)
    share = found["variances"].sum() / data.weights.var(0).sum()
    return result | {"quality": f"variance found {share:.2f}, test log loss {loss:.4f}"}


def in_own_process(contender: str, workload: str, form: str, limit: int) -> dict[str, Any] | str:
    """Return the measurements, or why there are none."""
    environment = os.environ | {f"{name}_NUM_THREADS": "1" for name in THREADS}
    environment["LATENTMTL_FAST"] = OURS.get(contender, "auto")
    command = [sys.executable, __file__, "--one", contender, workload, form, f"--limit={limit}"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    with contextlib.suppress(IndexError, json.JSONDecodeError):
        return json.loads(done.stdout.splitlines()[-1])
    if done.returncode in (-signal.SIGXCPU, -signal.SIGKILL) or "SIGXCPU" in done.stderr:
        return f"stopped at {limit} s"
    return "failed: " + done.stderr.strip().splitlines()[-1][:80]


def compare(workload: str, form: str, peers: list[str], limit: int) -> None:
    """Print one line for each contender, with its time as a multiple of each of ours."""
    print(f"\n{workload} {WORKLOADS[workload]}, {form} Psi")
    own: list[float] = []
    able = [name for name in peers if form in PEERS[name][1] and workload[0] in PEERS[name][2]]
    for name in [*OURS, *able]:
        found = in_own_process(name, workload, form, limit)
        if isinstance(found, str):
            ratios = " / ".join(f">{limit / seconds:.0f}x" for seconds in own)
            print(f"  {name:16} {found}  {ratios if 'stopped' in found else ''}", flush=True)
            continue
        ratios = " / ".join(f"{found['seconds'] / seconds:.2f}x" for seconds in own)
        if name in OURS:
            own.append(found["seconds"])
            ratios = f"first call {found['first']:.2f} s"
        memory = "" if name == "lme4" else f"{found['memory']:.0f} MiB"
        line = f"{name:16} {found['seconds']:8.4f} s  {ratios:24} {memory:>8}  {found['quality']}"
        print(" ", line, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", default=list(WORKLOADS), choices=WORKLOADS)
    parser.add_argument("--forms", nargs="+", default=["full", "diag"], choices=["full", "diag"])
    parser.add_argument("--peers", nargs="*", default=list(PEERS), choices=PEERS)
    parser.add_argument("--limit", type=int, default=100, help="seconds allowed for one fit")
    parser.add_argument("--one", nargs=3, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.one:
        print(json.dumps(measure(*arguments.one, arguments.limit)))
        return
    peers = [name for name in arguments.peers if is_installed(name)]
    for workload in arguments.workloads:
        for form in arguments.forms:
            compare(workload, form, peers, arguments.limit)


if __name__ == "__main__":
    main()
