"""A formula as an estimator's argument, and how a fitted one reads a frame."""

from collections.abc import Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from latentmtl._data.tables import as_frame
from latentmtl._data.values import as_array, is_missing, series_values
from latentmtl._formula import model_matrix
from latentmtl._formula.fixed_design import FixedDesign, FixedSummary
from latentmtl._formula.groupings import joined_labels, with_text
from latentmtl._formula.model_matrix import TermDesign
from latentmtl._formula.syntax import ParsedFormula, parse, parse_part
from latentmtl._formula.terms import Terms
from latentmtl._formula.values import Categorical
from latentmtl._part import Part
from latentmtl._typing import Array
from latentmtl.likelihoods._linear_parts import DISPERSION, ZERO

OFFSET, TRIALS, NO_GROUPING = "offset()", "cbind()", "(all rows)"
"""The names of those columns in the expanded frame."""
SECOND_BAR = ".1"
"""What is added to the name of the tasks' grouping, for a further bar on it."""


def feature_column(place: int) -> str:
    """Name a feature in the expanded frame, where its own name may belong to a grouping."""
    return f"feature({place})"


class Formula(Part):
    """A model in lme4's syntax, as the ``preprocessor`` of a :class:`LatentMTL`.

    :meth:`LatentMTL.from_formula` makes one. It takes the place of ``task_column``,
    ``shared_features``, ``offset_column`` and ``fit_intercept``.

    Parameters
    ----------
    formula : str
        Such as ``"y ~ x + (1 + x | g)"``. A search sets it as ``preprocessor__formula``.
    zero_formula, dispersion_formula : str, default=None
        Such as ``"~ x + g"``: the terms of a likelihood's zero part, and of its log dispersion.

    Attributes
    ----------
    feature_names_in_ : ndarray
        The columns of the training frame. Later frames need only those that the formula uses.

    Notes
    -----
    Text, categorical and Boolean columns get treatment contrasts, and only a grouping may bring new
    levels to ``predict``. As in R, splines and summaries learn from all rows of the frame, before
    incomplete rows are left out. Aliased columns are dropped, with a warning. Under
    ``likelihood="binomial"`` the response may be a proportion, whose trials are the
    ``sample_weight``.

    The task of ``a:b`` is named "1:2" for the labels 1 and 2. A second bar on the tasks' grouping g
    that a diagonal covariance cannot express is called "g.1". A double bar applies to the columns
    as given, whereas ``covariance_type="diag"`` applies to centred ones. The terms of a zero part
    are not checked for separation.

    Standard errors come from the observed information, and a gamma's shape from maximum likelihood.
    Without a bar they can therefore differ by a few percent from those of R's ``glm``.
    """

    # These are saved as they are, so they are plain containers.
    feature_names_in_: Array
    # Each design, the fixed one first, and the places of those of its columns that the expanded
    # frame takes, by their names there.
    _parts: list[tuple[TermDesign, dict[str, int]]]
    _offsets: list[TermDesign]
    _left_side: str
    _response_column: str | None  # if the response is a column as it is
    _response: TermDesign | None  # if it is computed, from columns that the training frame had
    _is_proportion: bool  # whose trials were the weights
    _labels: dict[str, tuple[str, ...]]  # by their name in the expanded frame
    _as_text: list[str]  # groupings whose labels are fractions
    _passed: list[str]  # columns that other arguments name
    _fixed: FixedSummary | None  # None if the model was saved without it

    def __init__(
        self, formula: str, zero_formula: str | None = None, dispersion_formula: str | None = None
    ) -> None:
        self.formula = formula
        self.zero_formula = zero_formula
        self.dispersion_formula = dispersion_formula

    def _parsed(self) -> ParsedFormula:
        if not isinstance(self.formula, str):
            raise ValueError(
                f"formula={self.formula!r} is not valid. Use text, such as 'y ~ x + (1 | g)'."
            )
        return parse(self.formula)

    def _part_terms(self) -> dict[str, Terms]:
        """Return the terms of each of the likelihood's linear parts that has a formula."""
        texts = {DISPERSION: self.dispersion_formula, ZERO: self.zero_formula}
        return {
            name: parse_part(f"{name}_formula", text)
            for name, text in texts.items()
            if text is not None
        }

    def _fixed_design(self) -> FixedDesign | None:
        """Return the terms of the fixed effects, unless the model was saved without them."""
        return None if self._fixed is None else FixedDesign.of(self._parts[0][0], self._fixed)

    @property
    def _designs(self) -> list[TermDesign]:
        """The designs that a prediction needs."""
        return [*(design for design, outputs in self._parts if outputs), *self._offsets]

    @property
    def _groupings(self) -> list[str]:
        return list(dict.fromkeys(name for each in self._labels.values() for name in each))

    def _columns(self) -> list[str]:
        """Return the columns of X that a prediction needs."""
        used = [name for design in self._designs for name in self._source_columns(design)]
        return list(dict.fromkeys(used + self._groupings))

    def _complete_rows(self, frame: Any, with_response: bool) -> Array:
        """Return the rows that fit would not have left out."""
        designs, plain = self._designs, self._groupings
        if with_response and self._response is not None:
            designs.append(self._response)
        elif with_response and self._response_column is not None:
            plain.append(self._response_column)
        gaps = [np.zeros(len(frame), bool)]
        gaps += [each for design in designs for each in self._gaps(design, frame)]
        gaps += [is_missing(series_values(frame[name])) for name in plain if name in frame.columns]
        return np.flatnonzero(~np.any(gaps, axis=0))

    def _expand(self, X: Any) -> Any:
        """Return a frame of the labels, and of the numbers that the terms stand for."""
        frame = formula_frame(X)
        if missing := [name for name in self._groupings if name not in frame.columns]:
            raise ValueError(
                f"X lacks the formula's groupings {missing}. Add them; to predict for the "
                "population, give a new label and set unknown_task='prior'."
            )
        parts = [
            self._encode(design, frame) if outputs else None for design, outputs in self._parts
        ]
        return self._assemble(
            frame, parts, [self._encode(each, frame)[:, 0] for each in self._offsets]
        )

    def _assemble(self, frame: Any, parts: Sequence[Any], offsets: Sequence[Array]) -> Any:
        made = {OFFSET: np.sum(offsets, axis=0)} if offsets else {}
        if self._is_proportion:  # The mean of one trial is the proportion.
            made[TRIALS] = np.ones(len(frame))
        for (_, outputs), values in zip(self._parts, parts, strict=True):
            made |= {name: values[:, place] for name, place in outputs.items()}
        frame = with_text(nw.maybe_reset_index(frame), self._as_text)
        kept = {name: name for name in self._passed if name in frame.columns}
        for name, columns in self._labels.items():
            if len(columns) == 1:
                kept[name] = columns[0]
            else:
                made[name] = joined_labels(frame, columns)
        series = {name: frame.get_column(source).to_native() for name, source in kept.items()}
        series |= {name: values for name, values in made.items() if name not in kept}
        return nw.from_dict(series, backend=frame.implementation).to_native()

    def _targets(self, X: Any, y: Any) -> Any:
        """Return y or, if that is None, the formula's response in these rows."""
        frame = formula_frame(X)
        if y is not None:
            self._check_given(frame, y)
            return y
        if self._response is not None:
            return self._computed_response(self._response, frame)
        if self._response_column not in frame.columns:
            name = self._response_column or self._left_side
            raise ValueError(f"X lacks the formula's response {name!r}. Add it, or pass y.")
        return frame.get_column(self._response_column).to_native()

    def _check_given(self, frame: Any, y: Any) -> None:
        """Refuse the raw column as y where the formula transforms it."""
        used = [] if self._response is None else self._source_columns(self._response)
        if self._response is None or len(used) != 1 or used[0] not in frame.columns:
            return
        given = as_array(y).ravel()
        if np.array_equal(given, series_values(frame.get_column(used[0]))) and not np.array_equal(
            given, self._computed_response(self._response, frame)
        ):
            raise ValueError(
                f"y is the column {used[0]!r}, but the formula's response is {self._left_side!r}. "
                "A given y is used as it is: transform it, or leave it out."
            )

    # Reading one design. `_saving/python_formula.py` overrides some of these for format 2.

    def _source_columns(self, design: TermDesign) -> list[str]:
        return model_matrix.source_columns(design)

    def _cells(self, design: TermDesign, frame: Any) -> dict[str, Array]:
        names, present = self._source_columns(design), set(frame.columns)
        if missing := [name for name in names if name not in present]:
            raise ValueError(f"X lacks columns that the formula uses: {missing}. Add them.")
        return {name: series_values(frame.get_column(name)) for name in names}

    def _gaps(self, design: TermDesign, frame: Any) -> list[Array]:
        values = model_matrix.evaluate(design, self._cells(design, frame), len(frame))
        return [value.is_missing for value in values]

    def _encode(self, design: TermDesign, frame: Any) -> Array:
        return model_matrix.encode(design, self._cells(design, frame), len(frame))

    def _computed_response(self, design: TermDesign, frame: Any) -> Array:
        [value] = model_matrix.evaluate(design, self._cells(design, frame), len(frame))
        return (
            value.cells() if isinstance(value, Categorical) else self._encode(design, frame)[:, 0]
        )


def formula_frame(X: Any) -> Any:
    """Return X as a narwhals frame, which a formula needs."""
    if (frame := as_frame(X)) is None:
        raise ValueError(
            f"A formula names columns, so X must be a data frame, not a {type(X).__name__}."
        )
    return frame
