"""A formula as an estimator's argument, and what it learns of the training frame."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.base import BaseEstimator

from latentmtl._data.tables import as_frame
from latentmtl._data.values import as_array, is_missing, series_values
from latentmtl._formula import encoding as encodings
from latentmtl._formula.encoding import INTERCEPT, EncodedTerms
from latentmtl._formula.groupings import count_levels, joined_labels
from latentmtl._formula.syntax import ParsedFormula, column_named, columns_in, parse, unsupported
from latentmtl._formula.terms import TaskWeights, bars_of_tasks, check_bars, unaliased
from latentmtl._typing import Array
from latentmtl.effects import Group

OFFSET, TRIALS = "offset()", "cbind()"
"""The names of those columns in the expanded frame."""
SECOND_BAR = ".1"
"""What is added to the name of the tasks' grouping, for a further bar on it."""


def feature_column(place: int) -> str:
    """Name a feature in the expanded frame, where its own name may belong to a grouping."""
    return f"feature({place})"


@dataclass(frozen=True)
class Translation:
    """The model that a formula stands for on some frame."""

    formula: "Formula"  # fitted
    frame: Any  # expanded
    task_column: str
    weights: TaskWeights
    groups: list[Group]
    has_offset: bool
    warnings: tuple[str, ...]


class Formula(BaseEstimator):
    """A model in lme4's syntax, as the ``preprocessor`` of a :class:`LatentMTL`.

    :meth:`LatentMTL.from_formula` makes one. It takes the place of ``task_column``,
    ``shared_features``, ``offset_column`` and ``fit_intercept``. A formula is code, which the fit
    runs: never take one from text that you do not trust.

    Parameters
    ----------
    formula : str
        Such as ``"y ~ x + (1 + x | g)"``. A search sets it as ``preprocessor__formula``.

    Attributes
    ----------
    feature_names_in_ : ndarray
        The columns of the training frame. Later frames need only those that the formula uses.
    """

    feature_names_in_: Array
    # How each part is encoded, and for each of its columns the names in the expanded frame.
    _parts: list[tuple[EncodedTerms, dict[str, int]]]
    _offsets: list[EncodedTerms]
    _response: EncodedTerms | None  # None for a column as it is
    _labels: dict[str, tuple[str, ...]]  # by their name in the expanded frame
    _passed: list[str]  # columns that other arguments name

    def __init__(self, formula: str) -> None:
        self.formula = formula

    def _parsed(self) -> ParsedFormula:
        if not isinstance(self.formula, str):
            raise ValueError(
                f"formula={self.formula!r} is not valid. Use text, such as 'y ~ x + (1 | g)'."
            )
        return parse(self.formula)

    def _columns(self, names: Sequence[str], with_response: bool) -> list[str]:
        """Return those of the names that the formula uses."""
        parsed = self._parsed()
        texts = [parsed.fixed, parsed.trials or "", *parsed.offsets]
        texts += [bar.text for bar in parsed.bars] + [parsed.response] * with_response
        return columns_in(" + ".join(texts), names)

    def _incomplete(self, frame: Any, with_response: bool) -> dict[str, Array]:
        """Mark the missing values in each column that the formula uses and that has some."""
        used = self._columns(frame.columns, with_response)
        gaps = {name: is_missing(series_values(frame.get_column(name))) for name in used}
        return {name: rows for name, rows in gaps.items() if rows.any()}

    def _translate(self, frame: Any, passed: Sequence[str]) -> Translation:
        """Fit a copy to the training frame. ``passed`` columns are needed besides the formula's."""
        parsed, result = self._parsed(), copy(self)
        bars, n_levels = parsed.bars, _level_counts(parsed, frame)
        fixed, *varying = parts = [
            encodings.learn(terms, frame) for terms in (parsed.fixed, *(b.terms for b in bars))
        ]
        names = [encoding["names"] for encoding, _ in varying]
        check_bars(bars, names)
        of_tasks = bars_of_tasks(bars, names, n_levels)
        all_fixed = np.array(fixed[0]["names"], object)
        is_kept = unaliased(list(all_fixed), fixed[1])
        weights = TaskWeights.of(
            list(all_fixed[is_kept]),
            [name for j in of_tasks for name in names[j]],
            len(of_tasks) == 1 and bars[of_tasks[0]].is_correlated,
        )

        # Each feature is taken from the first part that has it.
        result._parts = [(encoding, {}) for encoding, _ in parts]
        for place, name in enumerate(weights.names[1:]):
            encoding, outputs = next(each for each in result._parts if name in each[0]["names"])
            outputs[feature_column(place)] = encoding["names"].index(name)
        task = bars[of_tasks[0]].columns
        result._labels = {":".join(task): task}
        groups = [result._add_group(j, task) for j in range(len(bars)) if j not in of_tasks]

        offsets = [encodings.learn_value(each, frame) for each in parsed.offsets]
        if parsed.trials is not None:
            encoding, trials = encodings.learn_value(parsed.trials, frame)
            result._parts.append((encoding, {TRIALS: 0}))
            parts.append((encoding, trials[:, None]))
        result._offsets, result._passed = [encoding for encoding, _ in offsets], list(passed)
        result._response = None
        if column_named(parsed.response) is None and columns_in(parsed.response, frame.columns):
            result._response = encodings.learn_value(parsed.response, frame)[0]
        result.feature_names_in_ = np.array(frame.columns, object)
        expanded = result._assemble(frame, [v for _, v in parts], [v for _, v in offsets])
        dropped = (
            f"The formula's columns {list(all_fixed[~is_kept])} are aliased, each being zero or a "
            "linear combination of earlier ones, and are dropped. The others take their part."
        )
        doubts = (text for encoding, _ in parts for text in encodings.doubtful_levels(encoding))
        warnings = (*dict.fromkeys(doubts), *([] if is_kept.all() else [dropped]))
        return Translation(
            result, expanded, ":".join(task), weights, groups, bool(offsets), warnings
        )

    def _add_group(self, place: int, task: tuple[str, ...]) -> Group:
        """Put a bar's labels and slopes in the expanded frame, and return its effect."""
        bar, (encoding, outputs) = self._parsed().bars[place], self._parts[1 + place]
        slopes = {name: j for j, name in enumerate(encoding["names"]) if name != INTERCEPT}
        labels: dict[str, tuple[str, ...]] = {name: (name,) for name in bar.columns}
        if set(bar.columns) == set(task):  # It gets a copy of the task ids, named as lme4 would.
            labels = {":".join(task) + SECOND_BAR: task}
        outputs.update(slopes)
        self._labels |= labels
        options = {"intercept": INTERCEPT in encoding["names"], "correlated": bar.is_correlated}
        return Group(list(labels), list(slopes) or None, **options)

    def _expand(self, X: Any) -> Any:
        """Return a frame of the labels, and of the numbers that the terms stand for."""
        frame = formula_frame(X)
        labels = [name for columns in self._labels.values() for name in columns]
        if missing := [name for name in dict.fromkeys(labels) if name not in frame.columns]:
            raise ValueError(
                f"X lacks the formula's groupings {missing}. Add them; to predict for the "
                "population, give a new label and set unknown_task='prior'."
            )
        parts = [encodings.encode(each, frame) if used else None for each, used in self._parts]
        offsets = [encodings.encode(each, frame)[:, 0] for each in self._offsets]
        return self._assemble(frame, parts, offsets)

    def _assemble(self, frame: Any, parts: Sequence[Any], offsets: Sequence[Array]) -> Any:
        made = {OFFSET: np.sum(offsets, axis=0)} if offsets else {}
        for (_, outputs), values in zip(self._parts, parts, strict=True):
            made |= {name: values[:, place] for name, place in outputs.items()}
        kept = {name: name for name in self._passed if name in frame.columns}
        for name, columns in self._labels.items():
            if len(columns) == 1:
                kept[name] = columns[0]
            else:
                made[name] = joined_labels(frame, columns)
        frame = nw.maybe_reset_index(frame)
        series = {name: frame.get_column(source) for name, source in kept.items()}
        for name, values in made.items():
            series.setdefault(name, nw.new_series(name, values, backend=frame.implementation))
        return nw.from_dict(series, backend=frame.implementation).to_native()

    def _targets(self, X: Any, y: Any) -> Any:
        """Return y or, if that is None, the formula's response in these rows."""
        frame, response = formula_frame(X), self._parsed().response
        if y is not None:
            self._check_given(frame, y)
            return y
        if self._response is not None:
            return encodings.encode(self._response, frame)[:, 0]
        if column_named(response) not in frame.columns:
            raise ValueError(f"X lacks the formula's response {response!r}. Add it, or pass y.")
        return frame.get_column(column_named(response)).to_native()

    def _check_given(self, frame: Any, y: Any) -> None:
        """Refuse the raw column as y where the formula transforms it."""
        used = [] if self._response is None else list(self._response["levels"])
        if self._response is None or len(used) != 1 or used[0] not in frame.columns:
            return
        given = as_array(y).ravel()
        is_raw = np.array_equal(given, series_values(frame.get_column(used[0])))
        if is_raw and not np.array_equal(given, encodings.encode(self._response, frame)[:, 0]):
            raise ValueError(
                f"y is the column {used[0]!r}, but the formula's response is "
                f"{self._parsed().response!r}. A given y is used as it is: transform it, or leave "
                "it out."
            )


def formula_frame(X: Any) -> Any:
    """Return X as a narwhals frame, which a formula needs."""
    if (frame := as_frame(X)) is None:
        raise ValueError(
            f"A formula names columns, so X must be a data frame, not a {type(X).__name__}."
        )
    return frame


def _level_counts(parsed: ParsedFormula, frame: Any) -> list[int]:
    counts = []
    for bar in parsed.bars:
        if missing := [name for name in bar.columns if name not in frame.columns]:
            raise ValueError(
                f"The formula's term {bar.text!r} groups by {missing[0]!r}, which is not among the "
                f"columns of X: {frame.columns[:10]}. The index is never read."
            )
        counts.append(count_levels(frame, bar.columns))
        if counts[-1] < 2:
            raise unsupported(bar.text, "Its grouping has one level. Leave the term out.")
    return counts
