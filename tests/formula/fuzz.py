"""Damaged and enormous formulas, each of which must get a design or a refusal of our own.

python -m tests.formula.fuzz 50000 7   tries 50,000 from the seed 7, each within 2 s and 2 GiB
"""
# ruff: noqa: SIM905

import random
import re
import sys
import time
import traceback
import warnings
from collections import Counter

import narwhals.stable.v2 as nw
import pandas as pd

from latentmtl import Formula
from latentmtl._formula.functions import FUNCTIONS
from latentmtl._formula.identifiability import check_variances
from latentmtl._formula.translation import model_frame, translate
from tests.formula.grammar import expanded, pick, table

SYMBOLS = [
    *"+ - * / : ^ ** %in% %% %/% | || & && ! ~ = == < >= <- ( ) [ ] { }".split(),
    *",.;$@#%\\'`",
    *["\n", "\0", "\u00b2", "\u0663", "\u00e9", "lambda", "__import__('os')", "x.sum()", "::"],
]
ARGUMENTS = [
    *"x z w k a f h o gappy flag y x x k 0 1 2 3 -1 0.5 1e9 1e308 1e-320 1e999 Inf -Inf NA".split(),
    *"TRUE FALSE 'p' '' '2' c(1,2) c(2,2) c('p','q') c(NA,1) c() 1:3 1:1000 contr.sum sum".split(),
    *"poly(x,2) factor(k) x*1e308 x*1e-200 x*0 x*NA log(x) 1/k mean(x) x>9 cut(x,c(8,9))".split(),
]
NAMES = "x df degree knots base ref levels labels breaks raw center na.rm right by sep".split()
LEFT_SIDES = ["y"] * 6 + ["log(y)", "f", "y > 0.5", "cbind(k, 3 - k)", "cut(y, 3)", "poly(y, 2)"]
BARS = ["(1 | k)", "(x || f/h)", "(0 + a | factor(dose.mg))", "(f | k:o)", "s(x)", "offset(w)"]
FUNCTION_NAMES = sorted(name for name in FUNCTIONS if not name.startswith("np."))
FUNCTION_NAMES += "np.where np.clip np.isin np.digitize np.round np.maximum np.std".split()
TOKEN = re.compile(r"[\w.]+|'[^']*'|`[^`]*`|%\S*%|[=!<>]=|\S")


def enormous():
    """Return formulas that would take any amount of time, memory or stack."""
    names = [f"log(w + {j})" for j in range(60)]
    wrappers = [("(", ")"), ("log(", ")"), ("-", ""), ("!", ""), ("x^", ""), ("[", "]")]
    return [
        *(f"y ~ I({left * 5000}x{right * 5000})" for left, right in wrappers),
        "y ~ " + "(" * 60 + "x" + "^x:x*x+x<x&x|x)" * 60,
        "y ~ " + " + ".join(["x"] * 20_000),
        "y ~ " + " + ".join(["x"] * 200_000),
        "y ~ " + " * ".join(names),
        "y ~ " + ":".join(f"cut(x + {j}, 3)" for j in range(700)),
        "y ~ " + " + ".join([f"({' + '.join(names)})^2"] * 100),
        f"y ~ ({' + '.join(names)})^1e15",
        "y ~ (x + z)^1e300",
        "y ~ " + " + ".join(f"bs(x + {j}, df = 200)" for j in range(300)),
        "y ~ (1 | " + "/".join(["k"] * 20_000) + ")",
        "y ~ (1 | " + "/".join(f"v{j}" for j in range(9000)) + ")",
        "y ~ interaction(" + ", ".join(["x"] * 5000) + ")",
        "y ~ interaction(x, z, k) + factor(x):factor(z)",
        "y ~ I(x + " + "9" * 50_000 + ")",
        "y ~ I(k %in% c(" + ", ".join(["1:1000"] * 5000) + "))",
        "y ~ " + "'\\" * 40_000,
        *(f"y ~ {term}" for term in ("poly(x, 1e9)", "cut(x, 1e9)", "ns(x, 1e9)", "I(1:1e12)")),
    ]


def _call(rng):
    arguments = [
        (f"{pick(NAMES, rng)} = " if rng.random() < 0.15 else "") + pick(ARGUMENTS, rng)
        for _ in range(pick([0, 0, 1, 1, 1, 2, 3], rng))
    ]
    first = pick(ARGUMENTS[: pick([10, 99], rng)], rng) if rng.random() < 0.8 else _call(rng)
    return f"{pick(FUNCTION_NAMES, rng)}({', '.join([first, *arguments])})"


def damaged(count, seed):
    """Yield calls with any arguments, and good formulas in which some tokens are changed."""
    rng = random.Random(seed)
    for _ in range(count):
        right = _call(rng) if rng.random() < 0.4 else expanded("side", rng)
        more = f" + {pick(BARS, rng)}" if rng.random() < 0.3 else ""
        tokens = TOKEN.findall(f"{pick(LEFT_SIDES, rng)} ~ {right}{more}")
        for _ in range(pick([0, 1, 1, 2, 3], rng)):
            place = int(rng.random() * len(tokens))
            is_word = tokens[place][0].isalnum()
            pool = pick([ARGUMENTS if is_word else SYMBOLS[:12]] * 3 + [SYMBOLS, tokens], rng)
            tokens[place : place + pick([0, 1, 1, 1, 2], rng)] = [pick(pool, rng)]
        yield " ".join(tokens)


def outcome(text, frame):
    """Do all that a formula does before and after the fit. Raise what no user should see."""
    try:
        formula = Formula(text)
        variables = model_frame(formula._parsed(), nw.from_native(frame), needs_response=True)
        rows = frame.iloc[variables.rows]
        found = translate(formula, nw.from_native(rows), variables, [], None, is_restricted=True)
        check_variances(found.random_terms, True, found.fixed_matrix)
        found.formula._targets(rows, None)
    except ValueError as error:
        origin = traceback.extract_tb(error.__traceback__)[-1]
        if "latentmtl" not in origin.filename or not origin.line.startswith("raise"):
            raise
        assert len(str(error)) < 1000
        return "refused"
    # What a formula has learned must give a row alone the values that it had among the others.
    alone, together = found.formula._expand(rows[-1:]), found.frame[-1:].reset_index(drop=True)
    pd.testing.assert_frame_equal(alone, together, check_dtype=False)
    return "accepted"


def run(count, seed):
    import resource
    import signal

    def stop(*_):
        raise TimeoutError

    resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
    signal.signal(signal.SIGPROF, stop)
    warnings.simplefilter("error")
    frame, outcomes, slowest = table(), Counter(), 0.0
    for text in (*enormous(), *damaged(count, seed)):
        start = time.process_time()
        signal.setitimer(signal.ITIMER_PROF, 2)
        try:
            outcomes[outcome(text, frame)] += 1
        except Exception as error:
            outcomes["FAILED"] += 1
            print(f"{error!r:.120}: {text!r:.200}")
        signal.setitimer(signal.ITIMER_PROF, 0)
        slowest = max(slowest, time.process_time() - start)
    print(dict(outcomes), f"The slowest took {slowest:.2f} s.")


if __name__ == "__main__":
    run(*map(int, sys.argv[1:]))
