"""R's ``model.frame``: variables are evaluated on all rows, then incomplete rows are dropped."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from latentmtl._data.values import is_missing, series_values
from latentmtl._formula import columns, model_matrix
from latentmtl._formula.evaluator import Evaluator, Memory, Variable
from latentmtl._formula.limits import unsupported
from latentmtl._formula.model_matrix import TermDesign
from latentmtl._formula.parser import Node
from latentmtl._formula.terms import Terms
from latentmtl._formula.values import Categorical, Numbers
from latentmtl._typing import Array


@dataclass(frozen=True)
class ModelFrame:
    """A formula's variables in the complete training rows."""

    rows: Array
    values: dict[str, Variable]  # by label
    columns: dict[str, Variable]  # of the frame, by name
    memory: Memory
    warnings: tuple[str, ...]

    @classmethod
    def of(
        cls,
        frame: Any,
        variables: Sequence[Node],
        quantities: Sequence[Node],
        plain: Sequence[str],
        unused: Sequence[Node] = (),
    ) -> "ModelFrame":
        """Evaluate what a formula needs.

        ``variables`` differ between rows, and ``quantities`` may be one constant. ``plain`` columns
        are used as they are. ``unused`` expressions learn from the rows, but drop none.
        """
        nodes = {node.label: node for node in (*variables, *quantities)}
        names = {name for node in (*nodes.values(), *unused) for name in node.names()}
        series = {name: frame.get_column(name) for name in frame.columns if name in names}
        memory: Memory = {
            "columns": {k: columns.kind_of(v) for k, v in series.items()},
            "calls": {},
        }
        cells = {name: series_values(each) for name, each in series.items()}
        evaluator = Evaluator(cells, len(frame), memory)
        must_vary = {node.label for node in variables}

        values, undefined = {}, {}
        gaps = {name: is_missing(series_values(frame.get_column(name))) for name in plain}
        for label, node in ({node.label: node for node in unused} | nodes).items():
            value, is_undefined = evaluator.variable(node)
            if not value.is_column and (label in must_vary or len(value.values) > 1):
                raise unsupported(node.text, "It is a constant, and names no column of X.")
            values[label] = model_matrix.for_each_row(value, len(frame))
            if label not in nodes:
                continue
            undefined[label] = is_undefined
            # The message names the columns that are to blame, or failing that the variable.
            missing = unexplained = values[label].is_missing & ~is_undefined
            for name in filter(cells.__contains__, node.names() if missing.any() else ()):
                own = evaluator.column(name).is_missing
                gaps[name] = gaps.get(name, False) | (own & missing)
                unexplained = unexplained & ~own
            gaps[node.text] = gaps.get(node.text, False) | unexplained

        gaps = {name: rows for name, rows in gaps.items() if rows.any()}
        rows = np.flatnonzero(~np.any([np.zeros(len(frame), bool), *gaps.values()], axis=0))
        if not len(rows):
            raise ValueError(f"Every row has a missing value in one of {list(gaps)}. Fill them in.")
        for label, is_undefined in undefined.items():
            if n_undefined := is_undefined[rows].sum():
                raise model_matrix.not_finite(nodes[label].text, n_undefined)
        left_out = (
            f"{len(frame) - len(rows):,} of {len(frame):,} rows are left out, since they have "
            f"missing values in {list(gaps)}. To compare models on the same rows, drop them "
            "beforehand."
        )
        read: dict[str, Variable] = {name: evaluator.column(name) for name in cells}
        if gaps:
            values = {label: model_matrix.in_rows(v, rows) for label, v in values.items()}
            read = {name: model_matrix.in_rows(v, rows) for name, v in read.items()}
        return cls(rows, values, read, memory, (left_out,) if gaps else ())

    def design(self, terms: Terms) -> TermDesign:
        """Decide on the columns of some terms, without making them."""
        return model_matrix.plan(terms, self.values, self.memory, len(self.rows))

    def matrix(self, terms: Terms, design: TermDesign) -> Array:
        """Make those columns."""
        used = {label for term in terms.terms for label in term}
        values = [self.values[label] for label in terms.variables if label in used]
        return model_matrix.build(design, values, len(self.rows))

    def quantity(self, node: Node, term: str, may_be_labels: bool = False) -> TermDesign:
        """Return the design of an expression that gives one number for each row."""
        value = self.values[node.label]
        if not isinstance(value, Numbers | Categorical if may_be_labels else Numbers):
            raise unsupported(term, "It must give one number for each row.")
        variable: model_matrix.CodedVariable = {
            "expression": node.text,
            "name": model_matrix.name_of(node),
            "columns": [name for name in node.names() if name in self.memory["columns"]],
            "levels": None,
            "contrasts": ("treatment", None),
            "width": None,
        }
        return {
            "has_intercept": False,
            "variables": [variable],
            "terms": [{"variables": [0], "has_contrasts": [False], "written": [0]}],
            "names": [term],
            "memory": self.memory,
        }
