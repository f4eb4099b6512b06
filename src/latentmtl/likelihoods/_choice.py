"""One alternative chosen from several."""

from typing import Any

import numpy as np
from scipy.special import log_expit

from latentmtl._typing import Array
from latentmtl.likelihoods._alternatives import AlternativesLikelihood

SITUATION = "situation_column"
"""In ``columns_``, a number for each situation, which no situation of another task has."""
SITUATION_ID, TASK_ID = "situation_id", "task_id"
"""In ``columns_``, what the user calls a row's situation and its task."""


class ChoiceLikelihood(AlternativesLikelihood):
    """Discrete choices, by the multinomial logit: a row for each alternative on offer.

    y is 1, or True, in the row that was chosen and 0 in the others. A row's linear predictor is
    its utility, and its probability is the softmax within its situation. There is no intercept,
    since it would cancel. ``predict_proba(X)[:, 1]`` sums to one in each situation, ``predict``
    marks its likeliest row, and ``score`` is the share of situations in which that was chosen.

    Parameters
    ----------
    situation_column : str or int
        The column of X whose ids say which of a task's rows were offered together. Tasks may use
        the same ids. The rows may come in any order, and situations may differ in size.

    See Also
    --------
    latentmtl.choice : Shares, willingness to pay and importances from the fitted model.
    """

    def __init__(self, situation_column: str | int) -> None:
        self.situation_column = situation_column

    def column_names(self, has_targets: bool) -> dict[str, Any]:
        """Name the column of situations."""
        return {SITUATION: self.situation_column}

    def _check_classes(self, classes: Array) -> None:
        if classes.dtype.kind not in "fiub" or not np.isin(classes, (0, 1)).all():
            raise ValueError(
                f"y holds {classes[:5].tolist()}, but {self!r} needs a row for each alternative, "
                "with 1 for the one chosen and 0 for the others. If y names the chosen one, give "
                "y == alternative."
            )

    def check_targets(self, y: Array) -> None:
        """Refuse a situation in which not exactly one alternative was chosen."""
        situation = self.columns_[SITUATION]
        n_chosen = np.bincount(situation, y)[situation]
        if (n_chosen == 1).all():
            return
        row = int((n_chosen != 1).argmax())
        if n_chosen[row]:
            fault = f"{n_chosen[row]:.0f} alternatives"
            fix = "Give each of a task's situations an id of its own."
        else:
            fault = "no alternative"
            fix = (
                "If declining was allowed, add a row for it to every situation. If the rows were "
                "split, keep situations whole: WithinTaskKFold takes situation_column=."
            )
        raise ValueError(
            f"y marks {fault} as chosen in {self._name_situation(row)}, but each situation needs "
            f"exactly one. {fix}"
        )

    def _name_situation(self, row: int) -> str:
        situation, task = (self.columns_[key][row] for key in (SITUATION_ID, TASK_ID))
        return f"situation {situation} of task {task}"

    def _check_rows(self, task: Array | None, sample_weight: Array | None) -> None:
        """Refuse rows of one situation that differ in their task or in their sample weight."""
        # A new task's rows are told apart by their task features, which would split a situation.
        fix = "If it describes an alternative, make it an ordinary feature."
        if task is not None:
            self._check_same_within(task, "A task feature", fix)
        fix = "It counts situations, so give all of one's rows the same."
        if sample_weight is not None:
            self._check_same_within(sample_weight, "sample_weight", fix)

    def _check_same_within(self, values: Array, name: str, fix: str) -> None:
        """Refuse values, one for each row, that differ within a situation."""
        situation = self.columns_[SITUATION]
        own = np.empty(situation.max() + 1, values.dtype)
        own[situation] = values
        if (differs := own[situation] != values).any():
            where = self._name_situation(int(differs.argmax()))
            raise ValueError(f"{name} differs between the rows of {where}. {fix}")

    def _likeliest(self, log_odds: Array, n_classes: int) -> Array:
        situation = self.columns_[SITUATION]
        order = np.lexsort((-log_odds, situation))
        result = np.zeros(len(order), np.intp)
        result[order[np.r_[True, np.diff(situation[order]) != 0]]] = 1
        return result

    def _is_counted(self, y: Array) -> Array:
        return y == 1

    def score(self, y: Array, predicted: Array, weight: Array | None) -> float:
        """Return the hit rate: the share of situations whose likeliest row was chosen."""
        return float(np.average(predicted, weights=y if weight is None else y * weight))

    def loss(self, y: Array, predicted: Array) -> Array:
        """Return a situation's log loss in the row that was chosen, and zero in the others."""
        return -y * log_expit(predicted)
