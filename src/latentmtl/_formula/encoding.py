"""Turning terms into columns of numbers with formulaic, in the same way in fit and after it.

What is learned is kept in plain containers, so that a saved model holds no class of formulaic.
"""

import warnings
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from latentmtl._data.ratings import declared_order
from latentmtl._data.text_levels import check_text, look_alikes, spellings_of_gaps
from latentmtl._data.values import as_floats, first_non_number, is_missing, series_values
from latentmtl._formula.syntax import (
    as_python,
    as_written,
    columns_in,
    python_name,
    unsupported,
)
from latentmtl._typing import Array

EncodedTerms = dict[str, Any]
"""``terms``, the ``levels`` of each column that they use or None for numbers, the ``categories`` of
each factor, the ``state`` of the transformations, and the ``names`` of the result."""

INTERCEPT = "Intercept"
_MOST_LEVELS = 1000


def import_formulaic() -> Any:
    """Return the library, or say how to install it."""
    try:
        import formulaic
    except ImportError as error:
        raise ImportError(
            "Formulas need formulaic. Install it with `pip install 'latentmtl[formula]'`."
        ) from error
    return formulaic


def _functions() -> dict[str, Any]:
    """Return what R has in formulas, beyond formulaic's own transformations."""
    from formulaic.transforms import C, ContrastsRegistry

    def relevel(labels: Any, ref: Any) -> Any:
        return C(labels, ContrastsRegistry.treatment(ref))

    same = {name: getattr(np, name) for name in ("sqrt", "abs", "log1p", "sin", "cos", "pi")}
    renamed = {"ifelse": np.where, "pmin": np.minimum, "pmax": np.maximum, "factor": C}
    return same | renamed | {"relevel": relevel, "TRUE": True, "FALSE": False}


def _parsed_terms(terms: str, columns: Collection[str]) -> Any:
    """Return formulaic's reading of some terms."""
    formulaic = import_formulaic()
    try:
        return formulaic.Formula(as_python(terms, columns))
    except (formulaic.errors.FormulaicError, SyntaxError) as error:
        raise unsupported(terms.removeprefix("1 + "), str(error).splitlines()[0]) from error


def _levels(column: Any, is_computed_on: bool) -> list[Any] | None:
    """Return a factor's levels that occur, in their order, and None for a column of numbers."""
    values, native = series_values(column), column.to_native()
    if column.dtype.is_temporal():
        raise unsupported(column.name, "It holds dates. Convert them to numbers, or to text.")
    declared = declared_order(native)
    if declared is None and column.implementation.is_pandas() and column.dtype == nw.Categorical:
        declared = list(native.cat.categories)
    is_flag = isinstance(values[0], bool | np.bool_)
    if declared is None and first_non_number(values) is None and (is_computed_on or not is_flag):
        return None
    present = Counter(values.tolist())
    if not is_computed_on and all(isinstance(level, str) for level in present):
        check_text(column.name, present, is_declared=declared is not None)
    if len(present) > _MOST_LEVELS:
        reason = f"It has {len(present):,} levels, of at most {_MOST_LEVELS:,} outside a bar."
        raise unsupported(column.name, f"{reason} Put it right of one.")
    if declared is not None:
        return [level for level in declared if level in present]
    return sorted(present, key=lambda level: (isinstance(level, str), level))


def _variable(column: Any, levels: list[Any] | None) -> Any:
    """Read a column as it was read in fit."""
    import pandas as pd

    values, name = series_values(column), column.name
    if is_missing(values).any():
        raise ValueError(f"Column {name!r} of X has missing values. Drop those rows, or fill them.")
    if levels is None:
        if (found := first_non_number(values)) is not None:
            raise ValueError(f"Column {name!r} held numbers in fit, but now holds {found!r:.60}.")
        return values if values.dtype == bool else as_floats(values)
    codes = pd.Index(levels, dtype=object).get_indexer(values.astype(object))
    if (codes < 0).any():
        raise ValueError(
            f"Column {name!r} holds the level {values[codes < 0].tolist()[0]!r}, which fit did not "
            f"see. It saw {levels[:10]}. Only what is right of a bar can have new levels."
        )
    return pd.Categorical.from_codes(codes, levels)


def _evaluate(encoding: EncodedTerms, frame: Any) -> Any:
    """Return formulaic's matrix. It learns any state that the encoding lacks."""
    import pandas as pd

    formulaic, levels = import_formulaic(), encoding["levels"]
    if missing := [name for name in levels if name not in frame.columns]:
        raise ValueError(f"X lacks columns that the formula uses: {missing}. Add them.")
    variables = {
        python_name(name): _variable(frame.get_column(name), own) for name, own in levels.items()
    }
    kind = formulaic.parser.types.Factor.Kind.CATEGORICAL
    spec = formulaic.ModelSpec(
        formula=_parsed_terms(encoding["terms"], levels),
        na_action="ignore",
        output="numpy",
        transform_state=dict(encoding["state"]),
        encoder_state={k: (kind, {"categories": v}) for k, v in encoding["categories"].items()},
    )
    data = pd.DataFrame(variables, index=pd.RangeIndex(len(frame)))
    try:
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("error", formulaic.errors.DataMismatchWarning)
            return spec.get_model_matrix(data, context=_functions())
    except formulaic.errors.DataMismatchWarning as error:
        raise ValueError(
            f"A factor in {encoding['terms']!r} has a level that fit did not see. Its levels are "
            f"{encoding['categories']}. Only what is right of a bar can have new levels."
        ) from error
    except formulaic.errors.FormulaicError as error:
        raise ValueError(
            f"The formula has a term that cannot be evaluated on the columns of X. {error}"
        ) from error


def _numbers(matrix: Any, names: list[str]) -> Array:
    try:
        values = np.asarray(matrix, float)
    except (TypeError, ValueError) as error:
        raise unsupported(" + ".join(names), "It does not give numbers.") from error
    if len(wrong := np.flatnonzero(~np.isfinite(values).all(0))):
        raise ValueError(
            f"The formula's term {names[wrong[0]]!r} is NaN or infinite in "
            f"{(~np.isfinite(values[:, wrong[0]])).sum()} rows. Drop them, or change the term."
        )
    return values


def learn(terms: str, frame: Any) -> tuple[EncodedTerms, Array]:
    """Encode the training rows, and return how to encode others."""
    used = columns_in(terms, frame.columns)
    factors = [each for term in _parsed_terms(terms, used) for each in term.factors]
    code = " ".join(each.expr for each in factors if each.eval_method.value == "python")
    computed_on = columns_in(code, list(map(python_name, used)))
    levels = {
        name: _levels(frame.get_column(name), python_name(name) in computed_on) for name in used
    }
    encoding: EncodedTerms = {"terms": terms, "levels": levels, "categories": {}, "state": {}}
    matrix = _evaluate(encoding, frame)
    spec = matrix.model_spec
    states: Mapping[str, Any] = {name: own for name, (_, own) in spec.encoder_state.items()}
    encoding |= {
        "categories": {k: list(v["categories"]) for k, v in states.items() if "categories" in v},
        "state": dict(spec.transform_state),
        "names": [_readable(name) for name in spec.column_names],
    }
    for factor, found in encoding["categories"].items():
        if len(found) < 2:
            raise unsupported(factor, f"It has the one level {found[0]!r}. Leave it out.")
    values = _numbers(matrix, encoding["names"])
    if code:
        _check_row_by_row(encoding, frame, values)
    return encoding, values


def _readable(name: str) -> str:
    """Name a column as the formula does, with no fraction in a level that is a whole number."""
    return as_written(name).replace(".0]", "]")


def _check_row_by_row(encoding: EncodedTerms, frame: Any, values: Array) -> None:
    """Refuse code such as ``x - x.mean()``, which would mean something else on new rows."""
    if not values.size:
        return
    for row in {int(np.abs(values - values.mean(0)).sum(1).argmax()), len(values) - 1}:
        alone = np.asarray(_evaluate(encoding, frame[row : row + 1]), float)[0]
        differs = ~np.isclose(alone, values[row], 1e-6, 1e-9 * np.abs(values).max(0))
        if differs.any():
            raise unsupported(
                encoding["names"][differs.argmax()],
                "Its value in a row depends on the other rows, so it would change in prediction. "
                "Use center() or scale(), or compute the column before the fit.",
            )


def doubtful_levels(encoding: EncodedTerms) -> Iterator[str]:
    """Yield a warning for levels that look like each other, or like a missing value."""
    for name, levels in encoding["levels"].items():
        texts = [level for level in levels or () if isinstance(level, str)]
        yield from (*look_alikes(name, texts), *spellings_of_gaps(name, texts))


def encode(encoding: EncodedTerms, frame: Any) -> Array:
    """Encode rows after the fit."""
    return _numbers(_evaluate(encoding, frame), encoding["names"])


def learn_value(expression: str, frame: Any) -> tuple[EncodedTerms, Array]:
    """Evaluate an expression that gives one number for each row."""
    encoding, values = learn(f"0 + I({expression})", frame)
    if values.shape[1] != 1 or encoding["categories"]:
        raise unsupported(expression, "It must give one number for each row.")
    return encoding, values[:, 0]
