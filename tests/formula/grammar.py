"""Random formulas, a table for them, and a few numbers that stand for a design matrix.

Only ``random.Random.random`` is drawn from, since Python promises to keep its stream.
"""

import random

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from latentmtl._formula import model_matrix
from latentmtl._formula.syntax import parse
from latentmtl._formula.translation import model_frame

RULES = {
    "side": ["{sum}"] * 6 + ["0 + {sum}", "{sum} - 1", "-1 + {sum}", "(0 + {term}) + {sum}"],
    "sum": [
        *["{term}", "{term} + {term}", "{term} + {term} + {term}"] * 2,
        "{term} + {term} - {plain}",
        "{plain} * {plain} * {plain} - {plain}:{plain}",
        "{plain}:{plain} + {plain}:{plain} + {plain}",
        "{term} + (1 + {plain}):{plain} - 0",
    ],
    "term": [
        *["{variable}"] * 6,
        *(f"{{variable}}{operator}{{plain}}" for operator in (":", " * ", " / ", " %in% ")),
        "{plain}:{variable}",
        "({plain} + {plain}) * {plain}",
        "({plain} + {plain}) / {plain}",
        "{plain} / ({plain} + {plain})",
        "{plain} / {plain} / {plain}",
        "{plain} * {plain}:{plain}",
        "({plain} + {plain}) %in% {plain}",
        "({plain} + {plain} + {plain})^2",
        "({plain} + {plain}:{plain} + {plain})^3",
        "({plain} + {plain} - 1) * {plain}",
    ],
    "plain": ["x", "z", "a", "f", "h", "gappy", "`body mass`", "flag", "dose.mg"],
    "variable": [
        "{plain}",
        "I({number})",
        "I({truth})",
        "({test})",
        "{call}",
        "{factor}",
        "{basis}",
    ],
    "column": ["x", "z", "k", "w", "gappy", "a", "b", "`body mass`", "dose.mg"],
    "number": [
        *["{column}"] * 4,
        *(f"{{number}} {operator} {{atom}}" for operator in "+-*"),
        "{atom} / w",
        "-{atom}^2",
        "2^-{column} * {atom}",
        "w^{column}^2 / 10",
        "-k %% 3 * {atom}",
        "{column} * 4 %/% 3",
        "{column} %% 0.75 + {column} %/% 0.25",
        "x - {summary}",
        "{call}",
    ],
    "atom": ["{column}", "{column}", "2", "0.5", "1e-1", "3L", "pi", "({number})", "({truth})"],
    "summary": [
        "mean(z)",
        "sd(w)",
        "median(k)",
        "max(x, z)",
        "min(w)",
        "var(x)",
        "mean(a)",
        "sum(b)",
        "mean(gappy, na.rm = TRUE)",
        "quantile(z, 0.3)",
    ],
    "call": [
        *(f"{name}({{number}})" for name in ("abs", "sin", "tanh", "floor", "sign", "plogis")),
        *(f"{name}(w)" for name in ("log", "log2", "log10", "log1p", "sqrt", "exp", "lgamma")),
        "log(w, 2)",
        "log(base = 3, w + k)",
        "round({column}, 1)",
        "round(k / 2)",
        "ceiling({column})",
        "as.integer({column} * 2)",
        "as.numeric({truth})",
        "as.numeric({factor})",
        "as.numeric(o)",
        "pmax({number}, {atom})",
        "pmin(x, z, {column})",
        "pmax(gappy, 0, na.rm = TRUE)",
        "ifelse({truth}, {number}, {atom})",
        "ifelse(is.na(gappy), 0, gappy)",
        "ifelse(x > 0, log(x), NA)",
        "scale({column})",
        "scale({column}, scale = FALSE)",
        "scale(w, center = FALSE)",
        "scale(x, 1, 2)",
    ],
    "truth": [
        *["{test}"] * 3,
        "{test} & {test}",
        "{test} | {test} & {test}",
        "!{test} & {test}",
        "!({test} | {test})",
        "xor({test}, {test})",
        "{column} & {test}",
    ],
    "test": [
        *(f"{{column}} {operator} {{atom}}" for operator in ("<", ">=", "==", "!=")),
        "x + z > 0",
        "a",
        "flag",
        "f == 'q'",
        'h != "mid"',
        "o >= 'fair'",
        "o < 'good'",
        "factor(k) == 2",
        "is.na(gappy)",
        "!k %in% c(1, 3)",
        "!k %in% -1:1",
        "!f %in% c('p', 'r')",
    ],
    "factor": [
        *(f"{name}({own})" for name in ("factor", "as.factor", "ordered") for own in "kfha"),
        "factor(dose.mg)",
        "factor(f, levels = c('r', 'p', 'q'))",
        "factor(k, 0:2, c('none', 'one', 'two'))",
        "factor(k, labels = c('u', 'v', 'u', 'w'))",
        "factor(h, ordered = TRUE)",
        "factor(ifelse({test}, 'yes', 'no'))",
        "factor(as.character(h))",
        "relevel(h, 'high')",
        "relevel(factor(k), ref = 2)",
        "relevel(factor(dose.mg), ref = '2.5')",
        *(f"C(factor(k), {name})" for name in ("contr.sum", "helmert", "poly", "contr.SAS")),
        "C(factor(f), contr.treatment(3, base = 2))",
        "C(factor(f), base = 3)",
        "cut({column} + w, 3)",
        "cut(k, 3, right = FALSE)",
        "cut(x, c(-Inf, -0.5, 0.5, Inf), ordered_result = TRUE)",
        "cut(k, c(0, 1, 3), include.lowest = TRUE)",
        "cut(k, c(0, 1, 3), c('few', 'many'), right = FALSE)",
        "cut(z, quantile(z, 0:3 / 3), include.lowest = TRUE)",
        "cut(w, seq(0, 3, by = 0.75))",
        "interaction(f, a)",
        "interaction(b, h, drop = TRUE)",
    ],
    "smooth": ["x", "z", "w", "gappy", "log(w)", "x * z"],
    "basis": [
        "poly(x, 2)",
        "poly(w, degree = 4)",
        "poly(k, 3)",
        "poly({smooth}, 2, raw = TRUE)",
        "bs({smooth})",
        "bs({smooth}, df = 5)",
        "bs({smooth}, 4, degree = 1)",
        "bs(x, knots = c(0.5, -0.5), degree = 2, intercept = TRUE)",
        "bs(x, df = 5, Boundary.knots = c(-1, 1))",
        "ns({smooth}, 1)",
        "ns({smooth}, df = 3)",
        "splines::ns({smooth}, df = 4, intercept = TRUE)",
        "ns(z, knots = 0, Boundary.knots = range(x) / 2)",
    ],
}
LEVELS = {"h": ["low", "unused", "mid", "high"], "o": ["poor", "fair", "good"]}


def pick(options, rng):
    return options[int(rng.random() * len(options))]


def expanded(symbol, rng):
    first, *rest = pick(RULES[symbol], rng).split("{")
    pieces = (piece.split("}") for piece in rest)
    return first + "".join(expanded(inner, rng) + text for inner, text in pieces)


def formulas(count, seed):
    rng = random.Random(seed)
    return [f"y ~ {expanded('side', rng)}" for _ in range(count)]


def table(n_rows=90, seed=0, spread=2.0):
    rng = random.Random(seed)

    def numbers(low, high, share_missing=0.0):
        values = [round(low + (high - low) * rng.random(), 3) for _ in range(n_rows)]
        return [np.nan if rng.random() < share_missing else value for value in values]

    def among(*options):
        return [pick(options, rng) for _ in range(n_rows)]

    return pd.DataFrame(
        {
            "y": numbers(0, 1, 0.1),
            "x": numbers(-spread, spread),
            "z": numbers(-spread, spread),
            "w": numbers(1 / spread, spread),
            "gappy": numbers(-spread, spread, 0.1),
            "body mass": numbers(0, 1),
            "dose.mg": among(0.5, 2.5, 1.0),
            "k": among(0, 1, 2, 3),
            "a": among(True, False),
            "b": among(True, False),
            "flag": among(True, True, False, False, False, None),
            "f": among(*"pqrpqrpqr", None),
            "h": pd.Categorical(among("low", "mid", "high"), LEVELS["h"]),
            "o": pd.Categorical(among(*LEVELS["o"]), LEVELS["o"], ordered=True),
        }
    )


def later_table():
    """Return complete rows, some of which are beyond the range of the training rows."""
    return table(30, seed=1, spread=3.0).dropna()


def sketch(matrix, rows):
    """Return the shape, and two sums that any other entry, row or order of columns would change."""
    sums = np.cos(rows + 1.0) @ matrix, (matrix**2).sum(0)
    weights = 2 + np.sin(np.arange(1.0, matrix.shape[1] + 1))
    return [*matrix.shape, *(float(each @ weights) for each in sums)]


def our_design(formula, frame):
    """Return the design, its matrix, and the rows that were kept."""
    parsed = parse(formula)
    variables = model_frame(parsed, nw.from_native(frame), needs_response=True)
    design = variables.design(parsed.fixed)
    return design, variables.matrix(parsed.fixed, design), variables.rows


def encoded(design, frame):
    return model_matrix.encode(design, {k: v.to_numpy() for k, v in frame.items()}, len(frame))
