"""Rows as the engine must see them when an observation has several linear predictors."""

from dataclasses import replace

import numpy as np

from latentmtl._evidence.choice_blocks import choice_blocks
from latentmtl._evidence.class_blocks import ClassScaling, class_blocks
from latentmtl._evidence.interface import Table
from latentmtl._evidence.rows import Rows
from latentmtl._evidence.scaling import Moments, Scaling
from latentmtl._evidence.situations import SituationTable
from latentmtl._evidence.wide_rows import dense
from latentmtl._model.profile import ColumnProfile
from latentmtl._model.source import LocalSource
from latentmtl._typing import Array
from latentmtl.likelihoods import ChoiceLikelihood, Likelihood
from latentmtl.likelihoods._choice import SITUATION


def choice_table(rows: Rows, scaling: Scaling) -> SituationTable:
    """Lay out a row for each alternative. A task's count is that of its situations."""
    blocks = choice_blocks(rows, rows.columns[SITUATION], scaling)
    return SituationTable(blocks, _count_situations(rows), scaling)


def class_table(rows: Rows, scaling: ClassScaling) -> SituationTable:
    """Lay out rows whose targets are the numbers of classes."""
    return SituationTable(class_blocks(rows, scaling), rows.counts(), scaling)


def check_sample_weights(rows: Rows, likelihood: ChoiceLikelihood) -> None:
    """Refuse sample weights that do not count whole situations."""
    if rows.sample_weight is not None:
        fix = "It counts situations, so give all of one's rows the same."
        likelihood.with_columns(rows.columns)._check_same_within(
            rows.sample_weight, "sample_weight", fix
        )


def _count_situations(rows: Rows) -> Array:
    chosen = rows.y if rows.sample_weight is None else rows.y * rows.sample_weight
    return replace(rows, sample_weight=chosen).counts()


class ChoiceSource(LocalSource):
    """Choices. Its rows are the differences between the others and the alternative chosen.

    Nothing else of a column reaches the likelihood, so these set the units of the priors.
    """

    def __init__(self, alternatives: Rows, likelihood: ChoiceLikelihood) -> None:
        check_sample_weights(alternatives, likelihood)
        self.alternatives, self.counts = alternatives, _count_situations(alternatives)
        situation, is_chosen = alternatives.columns[SITUATION], alternatives.y == 1
        chosen = np.empty(situation.max() + 1, np.intp)
        chosen[situation[is_chosen]] = np.flatnonzero(is_chosen)
        others, situation = alternatives.take(np.flatnonzero(~is_chosen)), situation[~is_chosen]
        share = 1 / np.bincount(situation)[situation]  # Each situation counts once.
        self.rows = replace(
            others,
            X=dense(others.X - alternatives.X[chosen[situation]]),
            sample_weight=share if others.sample_weight is None else share * others.sample_weight,
        )

    @property
    def has_only_pairs(self) -> bool:
        """Whether no situation has more than two alternatives, which makes the model logistic."""
        return bool(np.bincount(self.rows.columns[SITUATION]).max() == 1)

    def table(self, scaling: Scaling, in_row_space: bool) -> Table:
        return choice_table(self.alternatives, scaling)


class ClassSource(LocalSource):
    """Several classes. It describes each column once for every class."""

    def __init__(self, rows: Rows, n_classes: int) -> None:
        if rows.offset is not None:
            raise ValueError(
                f"offset_column adds the same to each of the {n_classes} classes, so it would "
                "cancel. Make it a feature, or give a row for each class to ChoiceLikelihood."
            )
        super().__init__(rows)
        self.n_classes, self.of_one_class = n_classes, LocalSource(rows)

    def _repeated(self, values: Array) -> Array:
        return np.repeat(values, self.n_classes, axis=-1)

    def moments(self, likelihood: Likelihood) -> tuple[Moments, Moments]:
        own, response = super().moments(likelihood)
        return Moments(own.count, self._repeated(own.mean), self._repeated(own.variance)), response

    def profile_columns(self, features: Moments) -> ColumnProfile:
        step, eye = self.n_classes, np.eye(self.n_classes)
        own = self.of_one_class.profile_columns(
            Moments(features.count, features.mean[::step], features.variance[::step])
        )
        repeated = {name: self._repeated(values) for name, values in vars(own).items()}
        unrelated = {
            "correlation": np.kron(own.correlation, eye),
            "between": np.kron(own.between, eye),
        }
        return ColumnProfile(**(repeated | unrelated))

    def table(self, scaling: Scaling, in_row_space: bool) -> Table:
        return class_table(self.rows, ClassScaling.of(scaling, self.n_classes))
