"""The methods that describe a fit, however it was made."""

from typing import Any

from latentmtl._checks import check_number, check_probability
from latentmtl._distributed import refuse_dask
from latentmtl._estimators.base import TaskEstimator
from latentmtl._report.coef_table import coef_table
from latentmtl._report.explain import explain
from latentmtl._report.frames import frame_backend, frame_like
from latentmtl._report.layout import Summary
from latentmtl._report.segments import segment_table
from latentmtl._report.summary import summarise


class DescriptionMixin(TaskEstimator):
    """The summary, the tables of weights, and the parts of a prediction."""

    def summary(self, max_rows: int = 20) -> Summary:
        """Describe the population's weights, the noise, the latent structure and the fit.

        Parameters
        ----------
        max_rows : int, default=20
            The most weights to print; the largest are kept. Other tables get half as many rows.

        Returns
        -------
        Summary
            Prints as text, and shows as tables in a notebook. Its ``weights`` and ``effects``
            hold the unrounded figures as dicts of columns.
        """
        check_number("max_rows", max_rows, 1, integer=True)
        return summarise(self._fit_report(), max_rows)

    def coef_table(self, coverage: float = 0.9) -> Any:
        """Return every task's weights, with intervals, as a long frame.

        Parameters
        ----------
        coverage : float, default=0.9
            The probability of the normal interval from ``lower`` to ``upper``.

        Returns
        -------
        data frame
            Polars after a fit on polars, and otherwise pandas. Its columns are ``task``,
            ``feature``, ``estimate``, ``std``, ``lower``, ``upper``, ``shrinkage`` and ``n_rows``.
            Shrinkage is the posterior variance over a new task's: 0 where the task's own rows
            decide and 1 where the population does. Point estimation has no posterior, and leaves
            NaN from ``std`` to ``shrinkage``.
        """
        check_probability("coverage", coverage)
        return coef_table(self._fit_report(), coverage)

    def segment_table(self, coverage: float = 0.95) -> Any:
        """Return the size and the mean weights of each cluster or atom, as a long frame.

        Parameters
        ----------
        coverage : float, default=0.95
            The probability of the normal interval from ``lower`` to ``upper``.

        Returns
        -------
        data frame
            Its columns are ``segment``, as in ``task_labels_``, ``share``, ``term``, ``estimate``,
            ``std``, ``lower`` and ``upper``. The share is the mean probability that a task
            belongs. ``std`` allows for not knowing which tasks do, but takes the number of
            segments as known. It is NaN for wide data.
        """
        check_probability("coverage", coverage)
        return segment_table(self._fit_report(), coverage)

    def explain(self, X: Any, *, task: Any = None) -> Any:
        """Split each row's linear predictor into parts that add up to it.

        The sum is the prediction under an identity link. Otherwise it is the mean of the log-odds
        or of the logarithm of the rate.

        Parameters
        ----------
        X : data frame, array-like or sparse matrix of shape (n_rows, n_columns)
            The columns that ``fit`` had.
        task : array-like of shape (n_rows,) or scalar, default=None
            Task ids, for a model without a ``task_column``.

        Returns
        -------
        data frame
            With the index of X, if it has one. ``population`` is what the mean weights give, with
            any task features, and ``task`` what the task's own weights add. A column for each
            effect follows, and ``offset`` if the model has one. With three classes or more, each
            has its own columns, named as in ``bus: task``.
        """
        refuse_dask("explain", X, task)
        query, fit = self._query(X, task), self._fit_report()
        return frame_like(explain(fit, query), X, frame_backend(self._schema.columns.backend))
