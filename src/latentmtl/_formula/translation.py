"""Fitting a formula to the training frame, and finding the model that it stands for there."""

from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any

import numpy as np

from latentmtl._formula import model_matrix
from latentmtl._formula.columns import categories
from latentmtl._formula.fixed_design import find_aliases, typical_values
from latentmtl._formula.formula import (
    NO_GROUPING,
    SECOND_BAR,
    TRIALS,
    Formula,
    feature_column,
)
from latentmtl._formula.groupings import has_fractions, level_codes, with_text
from latentmtl._formula.identifiability import RandomTerm, is_absorbed
from latentmtl._formula.limits import MOST_CELLS, quoted, unsupported
from latentmtl._formula.model_frame import ModelFrame
from latentmtl._formula.model_matrix import Column, TermDesign
from latentmtl._formula.parser import Node
from latentmtl._formula.syntax import Bar, ParsedFormula
from latentmtl._formula.terms import Terms
from latentmtl._formula.values import Categorical, Numbers
from latentmtl._formula.weights import TaskWeights, bars_of_tasks, check_bars
from latentmtl._selection.cost import suits_weight_space
from latentmtl._typing import Array
from latentmtl.effects import Effect, Group, Smooth
from latentmtl.likelihoods._linear_parts import FromFormula


@dataclass(frozen=True)
class Translation:
    """The model that a formula stands for on some frame."""

    formula: Formula  # fitted
    frame: Any  # expanded
    task_column: str
    weights: TaskWeights
    effects: list[Effect]
    has_offset: bool
    fixed_matrix: Array  # without the aliased columns
    fixed_names: list[str]
    random_terms: list[RandomTerm]
    linear_parts: dict[str, FromFormula]  # of the likelihood, by their names
    warnings: tuple[str, ...]


def model_frame(
    parsed: ParsedFormula, frame: Any, needs_response: bool, of_parts: Iterable[Terms] = ()
) -> ModelFrame:
    """Evaluate a formula's variables, and find the complete rows."""
    for bar in parsed.bars:
        if missing := [name for name in bar.columns if name not in frame.columns]:
            raise ValueError(
                f"The formula's term {quoted(bar.text)} groups by {missing[0]!r}, which is not "
                f"among the columns of X: {frame.columns[:10]}. The index is never read."
            )
    sides = (parsed.fixed, *(bar.terms for bar in parsed.bars), *of_parts)
    variables = [node for side in sides for node in side.variables.values()]
    quantities = [node.parts[0] for node in parsed.fixed.offsets]
    quantities += [] if parsed.trials is None else [parsed.trials]
    plain, unused = [name for bar in parsed.bars for name in bar.columns], list[Node]()
    response = parsed.response
    is_there = any(name in frame.columns for name in response.names())
    if needs_response and not is_there:
        name = response.value if response.kind == "name" else response.text
        raise ValueError(f"X lacks the formula's response {quoted(name)}. Add it, or pass y.")
    if response.kind == "name":
        plain += [response.value] * needs_response
    elif is_there:
        (variables if needs_response else unused).append(response)
    return ModelFrame.of(frame, variables, quantities, plain, unused)


def response_levels(parsed: ParsedFormula, frame: Any, variables: ModelFrame) -> list[Any] | None:
    """Return the response's levels in their order, if it is a factor."""
    if parsed.response.kind == "name":
        return categories(frame.get_column(parsed.response.value))
    value = variables.values[parsed.response.label]
    return list(value.levels) if isinstance(value, Categorical) and value.is_factor else None


def translate(
    formula: Formula,
    frame: Any,
    variables: ModelFrame,
    passed: Sequence[str],
    sample_weight: Array | None,
    is_restricted: bool,
    needs_tasks: bool = True,
) -> Translation:
    """Fit a copy of a formula to the complete rows. Other arguments name ``passed`` columns.

    Each task keeps a matrix over all weights, and a level of a ``Group`` only a row of it. So
    without ``needs_tasks``, all bars become groups where those matrices would be too large.
    """
    parsed, result = formula._parsed(), copy(formula)
    sides = (parsed.fixed, *(bar.terms for bar in parsed.bars))
    design, *of_bars = [variables.design(side) for side in sides]
    if sum(len(each["names"]) for each in (design, *of_bars)) * len(frame) > MOST_CELLS:
        reason = "The formula's columns would take over 4 GiB. Use fewer."
        raise unsupported(parsed.bars[-1].text, reason)
    groupings = dict.fromkeys(name for bar in parsed.bars for name in bar.columns)
    result._as_text = [name for name in groupings if has_fractions(frame.get_column(name))]
    labels = with_text(frame, result._as_text)
    random = [
        RandomTerm(bar, own, variables.matrix(bar.terms, own), _level_codes(labels, bar))
        for bar, own in zip(parsed.bars, of_bars, strict=True)
    ]
    matrix = variables.matrix(parsed.fixed, design)
    is_kept, dropped = find_aliases(matrix, parsed.fixed.has_intercept)
    fixed_matrix = matrix if is_kept.all() else matrix[:, is_kept]
    if is_restricted:  # In arm + (1 | arm/person), the bar's arm only says where people are.
        random = [r for r in random if not (r.bar.is_outer and is_absorbed(r, fixed_matrix))]

    bars, designs = [term.bar for term in random], [design, *(term.design for term in random)]
    matrices = [matrix, *(term.matrix for term in random)]
    fixed, *varying = columns = [model_matrix.columns_of(each) for each in designs]
    check_bars(bars, varying)
    of_tasks = bars_of_tasks(bars, varying, [term.codes.max() for term in random])
    kept = [column for column, own in zip(fixed, is_kept, strict=True) if own]
    if of_tasks and not needs_tasks:
        n_weights = len(
            {column.key for column in (*kept, *(c for j in of_tasks for c in varying[j]))}
        )
        if not suits_weight_space(random[of_tasks[0]].codes.max() + 1, n_weights):
            of_tasks = []
    weights = TaskWeights.of(
        kept,
        [column for j in of_tasks for column in varying[j]],
        len(of_tasks) == 1 and bars[of_tasks[0]].is_correlated,
    )
    places = {column.key: place for place, column in enumerate(weights.columns)}
    result._parts, waiting = [(design, {}) for design in designs], dict(places)
    for (_, outputs), own in zip(result._parts, columns, strict=True):
        for j, column in enumerate(own):  # Each feature comes from the first design that has it.
            if place := waiting.pop(column.key, 0):
                outputs[feature_column(place - 1)] = j

    task = bars[of_tasks[0]].columns if of_tasks else ()
    task_column = ":".join(task) or NO_GROUPING
    result._labels = {task_column: task}
    effects: list[Effect] = [
        _add_group(result, bar, varying[j], result._parts[1 + j][1], task)
        for j, bar in enumerate(bars)
        if j not in of_tasks
    ]
    effects += [_add_smooth(result, node, variables, fixed) for node in parsed.fixed.smooths]

    def quantity(design: TermDesign, label: str) -> Array:
        return model_matrix.build(design, [variables.values[label]], len(frame))

    result._offsets, offsets = [], []
    for node in parsed.fixed.offsets:
        result._offsets.append(variables.quantity(node.parts[0], node.text))
        offsets.append(quantity(result._offsets[-1], node.parts[0].label)[:, 0])
    if parsed.trials is not None:
        result._parts.append((variables.quantity(parsed.trials, parsed.left_side), {TRIALS: 0}))
        matrices.append(quantity(result._parts[-1][0], parsed.trials.label))
    of_parts = {}
    for name, terms in formula._part_terms().items():
        planned = variables.design(terms)
        matrices.append(variables.matrix(terms, planned))
        slopes = np.flatnonzero(find_aliases(matrices[-1], terms.has_intercept)[0])
        outputs = {
            f"{name}: {planned['names'][j]}": j for j in slopes[terms.has_intercept :].tolist()
        }
        result._parts.append((planned, outputs))
        of_parts[name] = FromFormula(columns=list(outputs), has_intercept=terms.has_intercept)
    _keep_response(result, parsed, variables)
    levels, means = typical_values(designs[0], variables, sample_weight)
    result._fixed = {
        "is_kept": is_kept,
        "places": [places[column.key] for column in kept],
        "dropped": dropped,
        "levels": levels,
        "means": means,
        "offset_mean": float(sum(np.average(each, weights=sample_weight) for each in offsets)),
    }
    result._passed, result._is_proportion = list(passed), False
    result.feature_names_in_ = np.array(frame.columns, object)

    warnings = []
    if aliased := [column.name for column, own in zip(fixed, is_kept, strict=True) if not own]:
        more = f" and {len(aliased) - 20:,} more" if len(aliased) > 20 else ""
        warnings.append(
            f"The formula's columns {aliased[:20]}{more} are aliased, each being zero or a linear "
            "combination of earlier ones, and are dropped. The others take their part."
        )
    return Translation(
        formula=result,
        frame=result._assemble(frame, matrices, offsets),
        task_column=task_column,
        weights=weights,
        effects=effects,
        has_offset=bool(offsets),
        fixed_matrix=fixed_matrix,
        fixed_names=[column.name for column in kept],
        random_terms=random,
        linear_parts=of_parts,
        warnings=tuple(dict.fromkeys(warnings)),
    )


def _level_codes(frame: Any, bar: Bar) -> Array:
    if not (codes := level_codes(frame, bar.columns)).any():
        raise unsupported(bar.text, "Its grouping has one level. Leave the term out.")
    return codes


def _value_column(formula: Formula, name: str) -> str:
    """Name a column of numbers for an effect, apart from a grouping of that name that is text."""
    return f"I({name})" if name in formula._as_text else name


def _add_group(
    formula: Formula,
    bar: Bar,
    columns: Sequence[Column],
    outputs: dict[str, int],
    task: tuple[str, ...],
) -> Group:
    """Put a bar's labels and slopes in the expanded frame, and return its effect."""
    slopes = {_value_column(formula, name): j for j, (name, key) in enumerate(columns) if key}
    labels: dict[str, tuple[str, ...]] = {name: (name,) for name in bar.columns}
    if set(bar.columns) == set(task):  # It gets a copy of the task ids, named as lme4 would.
        labels = {":".join(task) + SECOND_BAR: task}
    outputs.update(slopes)
    formula._labels |= labels
    options = {"intercept": bar.terms.has_intercept, "correlated": bar.is_correlated}
    return Group(list(labels), list(slopes) or None, **options)


def _add_smooth(
    formula: Formula, call: Node, variables: ModelFrame, fixed: Sequence[Column]
) -> Smooth:
    """Put the argument of ``s()`` in the expanded frame, and return its effect."""
    label = call.parts[0].label
    keys, value = [column.key for column in fixed], variables.values[label]
    if not isinstance(value, Numbers) or len(np.unique(value.values)) < 3:
        raise unsupported(call.text, "A curve needs numbers, with three distinct values or more.")
    if (key := frozenset([(label, "")])) not in keys:
        raise unsupported(call.text, "Its straight part cannot be taken away.")
    name = _value_column(formula, fixed[keys.index(key)].name)
    formula._parts[0][1][name] = keys.index(key)
    return Smooth(name)


def _keep_response(formula: Formula, parsed: ParsedFormula, variables: ModelFrame) -> None:
    response, formula._left_side = parsed.response, parsed.left_side
    formula._response_column = response.value if response.kind == "name" else None
    formula._response = None
    if response.kind != "name" and response.label in variables.values:
        formula._response = variables.quantity(response, parsed.left_side, may_be_labels=True)
