"""Compare generated formulas with R's model.matrix. It needs Rscript.

python -m tests.formula.ask_r 3000 7          compares 3,000 formulas from the seed 7
python -m tests.formula.ask_r 3000 7 damaged  does so for those damaged ones that we accept
python -m tests.formula.ask_r                 writes the answers that the tests hold
"""

import json
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np

from latentmtl._formula.syntax import parse
from tests.formula import fuzz, grammar

ANSWERS = Path(__file__).with_name("r_answers.json")
SCRIPT = """
library(splines)
read <- function(path) {
  d <- read.csv(path, check.names = FALSE, na.strings = "")
  for (name in c("a", "b", "flag")) d[[name]] <- as.logical(d[[name]])
  d$h <- factor(d$h, c("low", "unused", "mid", "high"))
  d$o <- ordered(d$o, c("poor", "fair", "good"))
  d
}
sketch <- function(X, rows) {
  weights <- 2 + sin(seq_len(ncol(X)))
  sprintf("%.12g", c(dim(X), cos(rows) %*% X %*% weights, colSums(X^2) %*% weights))
}
d <- read("table.csv")
later <- read("later.csv")
for (text in readLines("formulas.txt")) {
  answer <- tryCatch({
    frame <- model.frame(as.formula(text), d, drop.unused.levels = TRUE)
    X <- model.matrix(terms(frame), frame)
    again <- try(sketch(model.matrix(terms(frame), later), seq_len(nrow(later))), silent = TRUE)
    c(sketch(X, as.integer(rownames(X))), if (length(again) == 4) again)
  }, error = function(e) "")
  cat(answer, "\\n")
}
"""


def answers_of_r(formulas):
    """Return the sketch of each design and then, if R has one, that of the later rows."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        grammar.table().to_csv(folder / "table.csv", index=False)
        grammar.later_table().to_csv(folder / "later.csv", index=False)
        (folder / "formulas.txt").write_text("\n".join(formulas) + "\n")
        (folder / "ask.R").write_text(SCRIPT)
        done = subprocess.run(["Rscript", "ask.R"], cwd=name, capture_output=True, check=True)
    lines = done.stdout.decode().splitlines()
    return {f: list(map(float, line.split())) for f, line in zip(formulas, lines, strict=True)}


def compare(formulas):
    frame, outcomes = grammar.table(), Counter()
    for formula, expected in answers_of_r(formulas).items():
        try:
            found = grammar.sketch(*grammar.our_design(formula, frame)[1:])
        except ValueError as error:
            found, outcome = str(error), "only we refuse" if expected else "both refuse"
        else:
            is_same = expected and np.allclose(found, expected[:4], 1e-8, 1e-8)
            outcome = "equal" if is_same else "DIFFERENT" if expected else "only R refuses"
        outcomes[outcome] += 1
        if outcome not in ("equal", "both refuse"):
            print(f"{outcome}: {formula}\n    {found} {expected[:4]}")
    print(dict(outcomes))


def write():
    """Keep R's answers, and for later rows only where R too keeps what it learned in the fit."""
    sample = answers_of_r(grammar.formulas(400, seed=0))
    bases = [rule.replace("{smooth}", "z") for rule in grammar.RULES["basis"]]
    later = answers_of_r([f"y ~ {term} * a" for term in (*bases, "scale(w)", "scale(w, FALSE)")])
    parts = {
        "fit": {f: v[:4] for f, v in sample.items()},
        "later": {f: v[4:] for f, v in later.items()},
    }
    ANSWERS.write_text(json.dumps(parts).replace("], ", "],\n") + "\n")


def is_accepted(formula, frame):
    """Say whether we take a formula that has nothing which model.matrix does not know."""
    if "\n" in formula or fuzz.outcome(formula, frame) == "refused":
        return False
    return not (parse(formula).bars or parse(formula).fixed.smooths)


if __name__ == "__main__":
    if len(sys.argv) == 1:
        write()
    elif "damaged" in sys.argv:
        table, damaged = grammar.table(), fuzz.damaged(*map(int, sys.argv[1:3]))
        compare([each for each in dict.fromkeys(damaged) if is_accepted(each, table)])
    else:
        compare(grammar.formulas(*map(int, sys.argv[1:3])))
