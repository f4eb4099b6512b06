"""The value of an expression on some rows. It can call the listed functions, and nothing else."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from itertools import count
from typing import Any, TypedDict

import numpy as np

from latentmtl._formula import columns
from latentmtl._formula.columns import ColumnKind
from latentmtl._formula.functions import FUNCTIONS, arithmetic
from latentmtl._formula.functions.factors import CONTRASTS
from latentmtl._formula.limits import MOST_CELLS, TermError, unsupported
from latentmtl._formula.parser import Node
from latentmtl._formula.values import (
    FALSE,
    TRUE,
    Basis,
    Categorical,
    Contrasts,
    Numbers,
    Value,
    as_labels,
    constant,
)
from latentmtl._typing import Array

_CONSTANTS: dict[str, Value] = {
    **dict.fromkeys(["TRUE", "T", "True"], TRUE),
    **dict.fromkeys(["FALSE", "F", "False"], FALSE),
    **dict.fromkeys(["pi", "np.pi"], constant(np.pi)),
    **dict.fromkeys(["Inf", "np.inf"], constant(np.inf)),
    **dict.fromkeys(["NA", "np.nan"], constant(np.nan, is_logical=True)),
    "np.e": constant(np.exp(1)),
    **CONTRASTS,
}

Variable = Numbers | Categorical | Basis


class Memory(TypedDict):
    """What a formula keeps of the training rows, in plain containers."""

    columns: dict[str, ColumnKind]
    calls: dict[str, list[Any]]  # what each has learned, by its label


class Evaluator:
    """Evaluates expressions on columns. What the memory lacks is learned, and added to it."""

    def __init__(self, cells: Mapping[str, Array], n_rows: int, memory: Memory) -> None:
        self.cells, self.n_rows, self.memory = cells, n_rows, memory
        self._columns: dict[str, Numbers | Categorical] = {}
        self._undefined, self._n_cells = np.zeros(n_rows, bool), 0

    def variable(self, node: Node) -> tuple[Variable, Array]:
        """Return a value for each row, and the rows where it is undefined, as log(-1) is."""
        self._undefined = np.zeros(self.n_rows, bool)
        try:
            with np.errstate(all="ignore"):
                value = self._value(node)
            if isinstance(value, Contrasts):
                raise TermError("Contrasts belong in C(), as in C(f, contr.sum).")
            self._n_cells += value.values.size
            if self._n_cells > MOST_CELLS:
                raise TermError("The formula's columns would take over 4 GiB. Use fewer.")
        except TermError as error:
            raise unsupported(node.text, str(error)) from None
        if not value.is_column or "NA" in node.names():  # ifelse(x > 0, log(x), NA) asks for gaps.
            return value, np.zeros(self.n_rows, bool)
        return value, self._undefined & value.is_missing

    def column(self, name: str) -> Numbers | Categorical:
        """Return a column that the formula reads."""
        if name not in self._columns:
            self._columns[name] = columns.read(name, self.cells[name], self.memory["columns"][name])
        return self._columns[name]

    def _value(self, node: Node) -> Value:
        if node.kind == "number":
            return constant(node.value)
        if node.kind == "text":
            return as_labels([node.value])
        if node.kind == "name":
            if node.value in self.memory["columns"]:
                return self.column(node.value)
            if node.value not in _CONSTANTS:
                raise TermError(f"`{node.value:.60}` is not among the columns of X.")
            return _CONSTANTS[node.value]
        if node.kind == "call":
            return self._call(node)
        result = self._value(node.parts[0])
        if node.kind == "unary":
            return arithmetic.UNARY[node.value](result)
        for operator, part in zip(node.words, node.parts[1:], strict=True):
            operands = [result, self._value(part)]
            result = self._noted(arithmetic.BINARY[operator](*operands), operands)
        return result

    def _call(self, node: Node) -> Value:
        values = []
        for place, part in enumerate(node.parts):
            # R does not evaluate the sum in C(f, sum).
            is_short = node.value == "C" and place > 0 and f"contr.{part.label}" in CONTRASTS
            values.append(CONTRASTS[f"contr.{part.label}"] if is_short else self._value(part))
        positional, named = _matched(node, values)
        if "learned" in _parameters(node.value):
            positional.insert(0, self._learner(node.label))
        return self._noted(FUNCTIONS[node.value](*positional, **named), values)

    def _learner(self, label: str) -> Callable[[Callable[[], Any]], Any]:
        """Return the ``learned`` of one call, which may learn several things in turn."""
        known, places = self.memory["calls"].setdefault(label, []), count()

        def learned(learn: Callable[[], Any]) -> Any:
            if (place := next(places)) == len(known):
                known.append(learn())
            return known[place]

        return learned

    def _noted(self, result: Value, operands: Sequence[Value]) -> Value:
        """Note the rows in which a result is NaN although nothing in it was missing."""
        if isinstance(result, Numbers) and result.is_column and result.is_missing.any():
            is_new = result.is_missing
            for each in operands:
                if not isinstance(each, Contrasts):
                    is_new &= ~(each.is_missing if each.is_column else each.is_missing.any())
            self._undefined |= is_new
        return result


@cache
def _parameters(function: str) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(FUNCTIONS[function]).parameters


def _matched(call: Node, values: Sequence[Value]) -> tuple[list[Any], dict[str, Value]]:
    """Match arguments as R does: those with a name first, and then the others in order."""
    parameters = [each for each in _parameters(call.value).values() if each.name != "learned"]
    takes_many = any(each.kind is each.VAR_POSITIONAL for each in parameters)
    by_name = {
        each.name.rstrip("_").replace("_", "."): each
        for each in parameters
        if each.kind is each.KEYWORD_ONLY or not takes_many
    }
    named: dict[str, Value] = {}
    for word, value in zip(call.words, values, strict=True):
        if word:
            if (parameter := by_name.get(word.replace("_", "."))) is None:
                has = f" It has {', '.join(by_name)}." if by_name else ""
                raise TermError(f"{call.value}() has no argument {word:.40}.{has}")
            if parameter.name in named:
                raise TermError(f"It gives {word} twice.")
            named[parameter.name] = value
    unnamed = [value for word, value in zip(call.words, values, strict=True) if not word]
    free = [p for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD and p.name not in named]
    if lacking := [each.name for each in free[len(unnamed) :] if each.default is each.empty]:
        raise TermError(f"{call.value}() needs its argument {lacking[0].rstrip('_')}.")
    if takes_many:
        return unnamed, named
    if len(unnamed) > len(free):
        raise TermError(f"{call.value}() has too many arguments. It takes {', '.join(by_name)}.")
    return [], named | {each.name: value for each, value in zip(free, unnamed, strict=False)}
