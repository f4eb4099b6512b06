"""The formulas of models that were saved in format 2.

Those were Python, which formulaic ran. Any Python could be in one, so only formulaic can give the
columns that such a model was fitted to. Nothing here serves a model that is fitted today.
"""

import keyword
import re
import threading
import warnings
from collections.abc import Collection
from typing import Any

import numpy as np

from latentmtl._data.values import as_floats, first_non_number, is_missing
from latentmtl._formula import Formula
from latentmtl._formula.model_matrix import not_finite
from latentmtl._typing import Array

_QUOTED = r"`[^`]*`|\"[^\"]*\"|'[^']*'"
_WORD = re.compile(rf"{_QUOTED}|(?<![\w.])(?P<name>[^\W\d][\w.]*)(?P<call>\s*(?:\(|=(?!=)))?")
_OPERATORS = {"and", "or", "not", "if", "else", "in", "is", "for", "True", "False", "None"}
_RESERVED = frozenset(keyword.kwlist) - _OPERATORS
_FILTERS = threading.Lock()
"""Warning filters belong to the process, and two threads that change them leave them changed."""


class PythonFormula(Formula):
    """A fitted formula whose designs formulaic reads. It is saved as a plain ``Formula``."""

    def _source_columns(self, design: Any) -> list[str]:
        return list(design["levels"])

    def _gaps(self, design: Any, frame: Any) -> list[Array]:
        return [is_missing(each) for each in self._cells(design, frame).values()]

    def _encode(self, design: Any, frame: Any) -> Array:
        return _encode(design, self._cells(design, frame), len(frame))

    def _computed_response(self, design: Any, frame: Any) -> Array:
        return self._encode(design, frame)[:, 0]


def read_preprocessor(saved: Any) -> Any:
    """Give a formula from format 2 what it lacks. Any other preprocessor is as it was saved."""
    if not isinstance(saved, Formula) or getattr(saved, "_fixed", None) is not None:
        return saved
    left_side = saved.formula.partition("~")[0].strip()
    # A response that was not computed is the first name that is not a function's.
    first = next((word for word in _WORD.finditer(left_side) if not word["call"]), [""])
    added: dict[str, Any] = {
        "_left_side": left_side,
        "_response_column": first[0].strip("`") if saved._response is None else None,
        "_as_text": [],
        "_fixed": None,
        "_is_proportion": False,
    }
    return _as(PythonFormula, vars(saved) | added)


def write_preprocessor(preprocessor: Any) -> Any:
    """Undo :func:`read_preprocessor`, as far as to name no private class."""
    is_python = isinstance(preprocessor, PythonFormula)
    return _as(Formula, vars(preprocessor)) if is_python else preprocessor


def _as(cls: type[Formula], state: dict[str, Any]) -> Formula:
    result = cls(state["formula"])
    result.__dict__.update(state)
    return result


def _python_name(column: str) -> str:
    return f"{column}_" if column in _RESERVED else column


def _as_python(text: str, columns: Collection[str]) -> str:
    """Rewrite powers, and the names of columns that Python would read otherwise."""

    def quoted(word: re.Match[str]) -> str:
        pieces = (word["name"] or "").split(".")
        names = [".".join(pieces[:n]) for n in range(len(pieces) - bool(word["call"]), 0, -1)]
        names = [word[0][1:-1]] if word[0].startswith("`") else names
        name = next((each for each in names if each in columns), "")
        if word["name"] and ("." in name or name in _RESERVED):
            return f"`{_python_name(name)}`{word[0][len(name) :]}"
        if name in _RESERVED:
            return _python_name(name)
        return word[0].removeprefix("as.") if word["name"] == "as.factor" else word[0]

    text = re.sub(rf"{_QUOTED}|\^", lambda found: "**" if found[0] == "^" else found[0], text)
    return _WORD.sub(quoted, text)


def _variable(name: str, values: Array, levels: list[Any] | None) -> Any:
    import pandas as pd

    if is_missing(values).any():
        raise ValueError(f"Column {name!r} of X has missing values. Drop those rows, or fill them.")
    if levels is None:
        if (found := first_non_number(values)) is not None:
            raise ValueError(f"Column {name!r} held numbers in fit, but now holds {found!r:.60}.")
        return values.copy() if values.dtype == bool else as_floats(values).copy()
    codes = pd.Index(levels, dtype=object).get_indexer(values.astype(object))
    if (codes < 0).any():
        raise ValueError(
            f"Column {name!r} holds the level {values[codes < 0].tolist()[0]!r}, which fit did not "
            f"see. It saw {levels[:10]}. Only what is right of a bar can have new levels."
        )
    return pd.Categorical.from_codes(codes, levels)


def _encode(design: Any, cells: dict[str, Array], n_rows: int) -> Array:
    """Return the columns of some terms."""
    try:
        import formulaic
    except ImportError as error:
        raise ImportError(
            "This model was saved when formulas were Python, and needs formulaic to run its own. "
            "Install it with `pip install 'latentmtl[formula]'`, or fit the model again."
        ) from error
    import pandas as pd
    from formulaic.transforms import C, ContrastsRegistry

    functions = {name: getattr(np, name) for name in ("sqrt", "abs", "log1p", "sin", "cos", "pi")}
    functions |= {"ifelse": np.where, "pmin": np.minimum, "pmax": np.maximum, "factor": C}
    functions |= {"relevel": lambda labels, ref: C(labels, ContrastsRegistry.treatment(ref))}
    levels, kind = design["levels"], formulaic.parser.types.Factor.Kind.CATEGORICAL
    variables = {_python_name(name): _variable(name, cells[name], v) for name, v in levels.items()}
    spec = formulaic.ModelSpec(
        formula=formulaic.Formula(_as_python(design["terms"], levels)),
        na_action="ignore",
        output="numpy",
        transform_state=dict(design["state"]),
        encoder_state={k: (kind, {"categories": v}) for k, v in design["categories"].items()},
    )
    data = pd.DataFrame(variables, index=pd.RangeIndex(n_rows))
    try:
        with _FILTERS, warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("error", formulaic.errors.DataMismatchWarning)
            matrix = spec.get_model_matrix(data, context=functions | {"TRUE": True, "FALSE": False})
    except formulaic.errors.DataMismatchWarning as error:
        raise ValueError(
            f"A factor in {design['terms']!r} has a level that fit did not see. Its levels are "
            f"{design['categories']}. Only what is right of a bar can have new levels."
        ) from error
    except formulaic.errors.FormulaicError as error:
        raise ValueError(
            f"The formula has a term that cannot be evaluated on the columns of X. {error}"
        ) from error
    values = np.asarray(matrix, float)
    if len(wrong := np.flatnonzero(~np.isfinite(values).all(0))):
        raise not_finite(design["names"][wrong[0]], (~np.isfinite(values[:, wrong[0]])).sum())
    return values
