"""Reading y and the sample weights."""

from collections.abc import Set
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.exceptions import DataConversionWarning

from latentmtl._data import ratings
from latentmtl._data.ids import kind_of, read_names
from latentmtl._data.spelling import (
    AS_CATEGORIES,
    Spellings,
    gap_words,
    refuse_mixed_case,
    tidy,
    unified,
)
from latentmtl._data.tables import as_frame
from latentmtl._data.task_index import TaskIndex
from latentmtl._data.text_numbers import explain_text
from latentmtl._data.values import (
    LARGEST,
    as_array,
    as_floats,
    as_series,
    first_non_number,
    is_categorical,
    is_missing,
    is_usable,
    series_values,
    types_in,
)
from latentmtl._typing import Array
from latentmtl._warnings import warn
from latentmtl.likelihoods import Likelihood

_MOST_CLASSES = 100


@dataclass(frozen=True)
class Target:
    """y as an array of one or two dimensions, which may have missing values."""

    values: Array
    names: list[Any] | None  # of the columns, or of a named series
    order: list[Any] | None = None  # the categories of an ordered categorical
    is_declared: bool = False  # whether its type says that it holds categories


def read_target(y: Any, n_rows: int, owner: str, is_long: bool) -> Target:
    """Read y, whose values are not yet checked. ``is_long`` says that rows have task ids."""
    if y is None:
        raise ValueError(f"{owner} requires y to be passed, but the target y is None.")
    if isinstance(y, str):
        raise ValueError(f"y={y!r} is not valid. Give the column itself, as in frame[{y!r}].")
    frame, series, names = as_frame(y), as_series(y), None
    if frame is not None and frame.columns:
        values = _stack([series_values(column) for column in frame.iter_columns()])
        names = frame.columns
    elif series is not None:
        values, names = series_values(series), None if series.name in (None, "") else [series.name]
    else:
        values = y.toarray() if sparse.issparse(y) else as_array(y)
    if values.ndim not in (1, 2) or 0 in values.shape[1:]:
        raise ValueError(f"y must have one or two dimensions and a column, not {values.shape}.")
    check_length("y", len(values), n_rows)
    if is_long and values.ndim == 2:
        if values.shape[1] > 1:
            raise ValueError(
                f"y has {values.shape[1]} columns, which makes each column a task, but the rows "
                "have task ids too. Give either ids with a 1-D y, or a 2-D y without ids."
            )
        message = "A column-vector y was passed when a 1d array was expected. Use y.ravel()."
        warn(message, DataConversionWarning)
        values = values[:, 0]
    columns = [y] if frame is None else frame.iter_columns()
    return Target(values, names, ratings.declared_order(y), all(map(is_categorical, columns)))


def _stack(columns: list[Array]) -> Array:
    # NumPy would turn numbers into text to put them beside text.
    is_numeric = all(column.dtype.kind in "fiub" for column in columns)
    return np.array(columns, dtype=None if is_numeric else object).T


def check_length(name: str, found: int, n_rows: int) -> None:
    """Refuse an argument that does not have one entry for each row of X."""
    if found != n_rows:
        raise ValueError(
            f"Found inconsistent numbers of samples: X has {n_rows} rows, but {name} has {found}. "
            "Give one for each row."
        )


def read_weights(sample_weight: Any, n_rows: int) -> Array | None:
    """Return the sample weights as they were given, of which at least one is positive."""
    if sample_weight is None:
        return None
    sample_weight = as_array(sample_weight)
    if (found := first_non_number(sample_weight)) is not None:
        explanation = explain_text(np.ravel(sample_weight))
        explanation = explanation or f"{found!r}. Give a number for each row."
        raise ValueError(f"sample_weight holds {explanation}")
    sample_weight = (
        np.full(n_rows, as_floats(sample_weight))
        if sample_weight.ndim == 0
        else as_floats(sample_weight)
    )
    if sample_weight.ndim != 1:
        raise ValueError(f"sample_weight must be 1-D, one for each row, not {sample_weight.shape}.")
    check_length("sample_weight", len(sample_weight), n_rows)
    if not is_usable(sample_weight):
        raise ValueError("sample_weight contains NaN or infinity. Use 0 to leave a row out.")
    if (sample_weight < 0).any():
        raise ValueError("sample_weight has negative values. Weights count rows, from 0 up.")
    if not sample_weight.any():
        raise ValueError("sample_weight is zero for all rows. At least one must be non-zero.")
    return sample_weight


def observed_cells(values: Array) -> Array:
    """Return where y has a value. Only a 2-D y may lack any."""
    observed = ~is_missing(values)
    if values.ndim == 1 and not observed.all():
        raise ValueError(
            f"Input y contains NaN in {(~observed).sum()} rows. Drop those rows; only a 2-D y may "
            "have unobserved cells."
        )
    if not observed.any():
        raise ValueError("y has no observed value. Give at least one row with a target.")
    return observed


def distinct_labels(values: Array) -> Array:
    """Return the labels that occur, sorted."""
    labels = values[observed_cells(values)]
    if labels.dtype == object and len({issubclass(each, str) for each in types_in(labels)}) > 1:
        text = next(each for each in labels if isinstance(each, str))
        raise ValueError(
            f"y mixes text with other labels. If {text!r:.60} stands for a missing label, drop "
            "those rows. Otherwise convert them all to one type."
        )
    classes = np.unique(labels)
    if classes.dtype == object and not isinstance(classes[0], str):
        listed = np.array(classes.tolist())
        classes = listed if listed.shape == classes.shape else classes
    if classes.dtype.kind == "f":
        _check_size(classes)
    return classes


def _check_labels(classes: Array, likelihood: Likelihood) -> None:
    """Refuse distinct labels that are fractions, or more than the likelihood takes."""
    likelihood._check_classes(classes)
    if classes.dtype.kind == "f" and len(fractions := classes[classes != np.round(classes)]):
        raise ValueError(
            f"Unknown label type: y is continuous, with values such as {fractions[0]:g}, but the "
            "logistic likelihood needs classes. Use likelihood='gaussian', or for proportions "
            "BinomialLikelihood on the successes."
        )
    if len(classes) > 2 and not likelihood._takes_many_classes:
        raise ValueError(
            f"Only binary classification is supported. y has {len(classes)} classes, such as "
            f"{classes[:5].tolist()}, but {likelihood!r} takes two. Use likelihood='logistic', "
            "or 'ordinal' for ratings."
        )
    if len(classes) > _MOST_CLASSES:
        raise ValueError(
            f"y has over {_MOST_CLASSES} classes, such as {classes[:5].tolist()}, and each would "
            "need weights of its own. For counts use likelihood='poisson', and for successes out "
            "of trials BinomialLikelihood. Otherwise merge the rare classes."
        )


def find_classes(target: Target, likelihood: Likelihood, declared: Any = None) -> Array | None:
    """Return the labels of a classification target: sorted or, for ratings, in their order.

    They are those that y holds, unless the user has ``declared`` them.
    """
    if not likelihood.is_classifier:
        return None
    values, order = target.values, target.order or ratings.declared_order(declared)
    classes = distinct_labels(values if declared is None else _read_declared(declared, order))
    if isinstance(classes[0], str):
        classes = _spelled_alike(classes, target.is_declared or declared is not None)
    if likelihood.is_ordered:
        classes = ratings.in_order(classes, order)
    else:
        _check_labels(classes, likelihood)
    is_multilabel = values.ndim == 2 and not likelihood.is_ordered
    if is_multilabel and classes.dtype.kind in "fiub" and np.isin(classes, (0, 1)).all():
        return np.array([0, 1], dtype=int if classes.dtype.kind == "f" else classes.dtype)
    if len(classes) < 2:
        raise ValueError(
            f"y has only one class, {classes.tolist()[0]!r}. Single tasks may, but the data as a "
            "whole needs at least two. Name them all with classes= if this is partial_fit."
        )
    return classes


def _spelled_alike(classes: Array, is_declared: bool) -> Array:
    """Make one class of labels that differ by stray spaces, and refuse what may be a typo."""
    texts = sorted(set(unified(classes.tolist())))
    if not is_declared:
        gaps = gap_words(texts, among=texts, may_be_codes=False)
        if gaps and len(texts) > 2:  # Of two, as with "x" and "-", neither can be a gap.
            raise ValueError(
                f"y holds {gaps[0]!r}, which stands for a missing label. Drop those rows or, in a "
                f"2-D y, make those cells NaN. If it is a class, {AS_CATEGORIES}."
            )
        refuse_mixed_case(texts, "In y, the labels")
    return np.array(texts, classes.dtype)


def _read_declared(classes: Any, order: list[Any] | None) -> Array:
    """Read the ``classes`` argument of ``partial_fit``."""
    labels = as_array(list(classes) if isinstance(classes, Set | range) else classes)
    if labels.ndim != 1 or len(labels) < 2 or is_missing(labels).any():
        raise ValueError(f"classes={classes!r:.80} must list two labels or more, none missing.")
    if order is not None and (unranked := set(labels.tolist()) - set(order)):
        raise ValueError(
            f"classes holds {unranked.pop()!r}, which is not among the ordered categories of y, "
            f"{order[:10]}. Give both the same categories."
        )
    return labels


def encode(values: Array, likelihood: Likelihood, classes: Array | None) -> Array:
    """Return y as floats: the numbers of any classes, and NaN for an unobserved cell."""
    observed = observed_cells(values)
    if classes is not None:
        labels = values[observed]
        codes = np.full(len(labels), -1)
        for code, label in enumerate(classes):
            codes += (labels == label) * (code + 1)  # A mask of random labels is far slower.
        if isinstance(classes[0], str) and (codes < 0).any():
            codes[codes < 0] = _by_spelling(labels[codes < 0].tolist(), classes.tolist())
        if len(unknown := labels[codes < 0]):
            raise ValueError(
                f"y holds the label {unknown[:1].tolist()[0]!r}, but the model's classes are "
                f"{classes.tolist()}. Use those."
            )
        y = np.full(values.shape, np.nan)
        y[observed] = codes
        return y
    if (found := first_non_number(values)) is not None:
        for column in values.reshape(len(values), -1).T:
            if explanation := explain_text(column):
                raise ValueError(f"y holds {explanation}")
        reason = "Complex data not supported. " if values.dtype.kind == "c" else ""
        raise ValueError(
            f"{reason}y holds labels such as {found!r}, but {type(likelihood).__name__} needs real "
            "numbers. For classes, use likelihood='logistic', or 'ordinal' if they have an order."
        )
    y = as_floats(values)
    _check_size(y if y.ndim == 1 else y[observed])
    return y


def _by_spelling(labels: list[Any], classes: list[str]) -> list[int]:
    """Return the class of each label but for stray spaces, or -1."""
    known = {key: classes.index(label) for key, label in Spellings.of(classes).by_tidy.items()}
    codes = {each: known.get(tidy(each), -1) for each in set(labels) if isinstance(each, str)}
    return [codes.get(each, -1) for each in labels]


def _check_size(numbers: Array) -> None:
    if not is_usable(numbers):
        raise ValueError(
            f"Input y contains infinity or a value too large to compute with, beyond {LARGEST:g}. "
            "Drop those rows or correct them."
        )


def paired(
    y: Any, predicted: Array, sample_weight: Any, tasks: Array
) -> tuple[Array, Array, Array | None, Array]:
    """Return the target, prediction, sample weight and row of each observed cell, for scoring."""
    target = read_target(y, len(predicted), "score", is_long=predicted.ndim == 1)
    values, sample_weight = target.values, read_weights(sample_weight, len(predicted))
    if predicted.ndim == 1:
        return values, predicted, sample_weight, np.arange(len(values))
    values = values.reshape(len(values), -1)
    predicted = predicted[:, _scored_tasks(target.names, values.shape[1], tasks)]
    row, column = np.nonzero(observed_cells(values))
    return (
        values[row, column],
        predicted[row, column],
        None if sample_weight is None else sample_weight[row],
        row,
    )


def _scored_tasks(names: list[Any] | None, count: int, tasks: Array) -> Array:
    """Return the task of each column of y: by name where both sides have names."""
    ids = None if names is None else read_names(names, count)
    if ids is not None and kind_of(ids.labels) == kind_of(tasks):
        places = TaskIndex.of(tasks, None).find(ids.labels)[ids.codes]
        if (places >= 0).all():
            return places
    elif count == len(tasks) and (ids is None or are_positions(tasks)):
        return np.arange(count)
    raise ValueError(
        f"y has {count} columns{f', {names[:10]}' if names else ''}, but the model's tasks are "
        f"{tasks[:10].tolist()}. Give a column for each, or a data frame that names some of them."
    )


def are_positions(tasks: Array) -> bool:
    """Return whether tasks are numbered from zero, as the columns of an array are."""
    return tasks.dtype.kind == "i" and np.array_equal(tasks, np.arange(len(tasks)))
