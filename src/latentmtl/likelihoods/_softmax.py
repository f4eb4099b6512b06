"""Three classes or more."""

import numpy as np

from latentmtl._typing import Array
from latentmtl.likelihoods._alternatives import AlternativesLikelihood


class SoftmaxLikelihood(AlternativesLikelihood):
    """Classes without an order, each with weights of its own, as in ``LogisticRegression``.

    ``likelihood="logistic"`` becomes this where y has three classes or more. ``coef_`` then has
    the shape (n_tasks, n_classes, n_features), and sums to zero over the classes. A task may lack
    some classes, and still gives them a probability.
    """

    _takes_many_classes = True
    _n_classes = 0

    def _for_classes(self, n_classes: int) -> "SoftmaxLikelihood":
        result = SoftmaxLikelihood()
        result._n_classes = n_classes
        return result

    def loss(self, y: Array, predicted: Array) -> Array:
        """Return the log loss."""
        if self._n_classes == 2:
            return super().loss(y, predicted)
        return -np.take_along_axis(predicted, y.astype(np.intp)[..., None], -1)[..., 0]
