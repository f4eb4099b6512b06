"""The methods that give the joint posterior of the weights."""

from typing import Any

from latentmtl._estimators.base import TaskEstimator
from latentmtl._estimators.draws import weight_draws
from latentmtl._rows.class_scaling import by_class
from latentmtl._typing import Array

_MAX_COVARIANCE_ORDER = 10_000


class WeightsMixin(TaskEstimator):
    """One task's covariance, and draws for many tasks."""

    def coef_covariance(self, task: Any) -> Array:
        """Return the posterior covariance of one task's weights.

        Parameters
        ----------
        task : scalar
            One of ``tasks_``.

        Returns
        -------
        ndarray of shape (n_weights, n_weights)
            The intercept comes first, if the model has one. With three classes or more, each
            weight stands once for each class, as in ``summary()``.
        """
        model = self._posterior("coef_covariance")
        levels = self._fit_report().levels if self._schema.columns.named_groups else None
        order = model.population.scaling.n_weights + len(levels or ())
        if order > _MAX_COVARIANCE_ORDER:
            raise ValueError(
                f"The covariance of {order:,} weights needs {order**2 / 2**27:.1f} GiB; the limit "
                f"is {_MAX_COVARIANCE_ORDER:,} weights. Use coef_std_ or sample_coef."
            )
        index = self._schema.known([task])[0]
        found = levels.task_covariance(model, index) if levels else model.covariance(index)
        return found[-order:, -order:]

    def sample_coef(self, n_samples: int, *, tasks: Any = None, random_state: Any = None) -> Array:
        """Draw the weights of some tasks jointly from the posterior.

        Within one draw, the tasks share the errors of the population's mean, of their groups and
        times, and of what the prior ties together. So draws can be compared between tasks.

        Parameters
        ----------
        n_samples : int
            The number of draws.
        tasks : array-like, default=None
            Task ids; by default all of ``tasks_``. An unseen one is drawn from the population, as
            far as ``unknown_task`` allows, with the task features of a fitted task at random.
        random_state : int, RandomState or Generator, default=None
            Seeds the draws.

        Returns
        -------
        ndarray of shape (n_samples, n_tasks, n_weights)
            The intercept comes first, if the model has one. Three classes or more add an axis
            before the last.
        """
        draws = weight_draws(self, n_samples, tasks, random_state)
        population = self._posterior("sample_coef").population
        if (n_classes := population.predictors.copies) > 1:
            has_intercepts = population.scaling.intercept
            return by_class(draws, n_classes, has_intercepts)[..., int(not has_intercepts) :]
        return draws[..., int(not population.scaling.intercept) :]
