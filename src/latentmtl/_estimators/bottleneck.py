"""The estimator with a shared hidden layer."""

from typing import Any, Self, cast

import numpy as np
from sklearn.base import TransformerMixin
from sklearn.utils.validation import check_is_fitted

from latentmtl._bottleneck.fit import fit_bottleneck
from latentmtl._checks import check_number
from latentmtl._data.encoding import LevelRules
from latentmtl._data.linear_parts import part_names
from latentmtl._data.schema import Schema
from latentmtl._distributed import refuse_dask
from latentmtl._estimators import settings
from latentmtl._estimators.describing import DescriptionMixin
from latentmtl._estimators.predicting import PredictionMixin
from latentmtl._model.description import Description
from latentmtl._model.layer import Layer
from latentmtl._model.model import VariationalModel
from latentmtl._numerics.threads import threads
from latentmtl._rows.rows import Rows
from latentmtl._selection.cost import MEMORY_LIMIT
from latentmtl._selection.specification import Specification
from latentmtl._tables.preparation import prepare
from latentmtl._typing import Array
from latentmtl._warnings import warn
from latentmtl.likelihoods import GaussianLikelihood, Likelihood
from latentmtl.likelihoods._deviations import without_deviations
from latentmtl.priors import Prior

_N_STARTS = 3
_BYTES_PER_ENTRY = 128
"""Working memory for each entry of a task's matrix over the output weights, copies included."""


class BottleneckMTL(TransformerMixin, PredictionMixin, DescriptionMixin):
    """Tasks that share a few learned nonlinear features: Heskes' bottleneck network.

    Task k predicts ``intercept_[k] + coef_[k] @ tanh(layer_coef_ @ x + layer_intercept_)``. The
    layer is the same for all tasks and maximises the marginal likelihood. The output weights are
    each task's own, and are pooled as :class:`LatentMTL` pools weights. Intervals take the layer
    as known.

    Parameters
    ----------
    n_hidden : int, default=2
        The number of hidden units.
    prior : str, Prior or None, default="normal"
        The prior on the output weights, as in :class:`LatentMTL`. Heskes' three are "normal",
        ``MultinomialPrior(shared_covariance=False)`` and, with ``task_features``,
        ``MultinomialPrior(shared_covariance=False, gated=True)``: each of his clusters has its own
        covariance, while those of "multinomial" share one. None gives the classical network, whose
        output weights are each task's least-squares fit.
    n_components : int or "auto", default="auto"
        The number of clusters or factors in the prior. "auto" chooses it by the evidence.
    likelihood : str or Likelihood, default="gaussian"
        Any that ``LatentMTL`` takes, except those for labels and ratings.
    task_column : str, default=None
        The name of the column of X that holds the task ids.
    task_features : list of str or int, default=None
        Columns that describe the task. They move the prior's mean, or gate its clusters,
        and do not enter the layer.
    offset_column : str or int, default=None
        A column that is added to the output with weight 1.
    preprocessor : transformer, default=None
        Cloned and fitted on X without the id, offset and task-feature columns. Without one, a
        frame's text, gaps and dates are read as they are, and ``summary()`` says how.
    covariance_type : {"auto", "spherical", "diag", "full"}, default="auto"
        The form of the covariance of the output weights. "auto" is "full".
    regularization : float or "auto", default="auto"
        The strength of the priors on the layer and the other shared parameters; "auto" is 1.
    unknown_task : {"warn", "prior", "error"}, default="warn"
        What an id unseen in fit gets: the prior's prediction with a warning, or without one, or
        an error. With ``prior=None`` that is the pooled fit, with no useful interval.
    n_init : int or "auto", default="auto"
        The number of starts for the layer; "auto" is 3. Large data compares them on a sample of
        its tasks.
    max_iter : int, default=1000
        The most steps of the layer in the final run.
    tol : float, default=1e-3
        The run stops when three steps together raise the objective by less than this; beyond a
        thousand tasks, by less than this for each thousand.
    n_jobs : int, default=None
        The number of threads that work on blocks of tasks. The result does not depend on it.
    random_state : int, RandomState or Generator, default=None
        Seeds the starts.
    verbose : int, default=0
        Shows a progress bar if positive.

    Attributes
    ----------
    layer_coef_, layer_intercept_ : ndarray of shape (n_hidden, n_features) and (n_hidden,)
        The layer's weights and biases, in the user's units.
    layer_names_ : ndarray of shape (n_features,)
        The layer's inputs, after the preprocessor.
    tasks_ : ndarray of shape (n_tasks,)
        The task ids, in the order of all that follows.
    coef_names_ : ndarray of shape (n_hidden,)
        The names of the hidden units.
    coef_, intercept_ : ndarray of shape (n_tasks, n_hidden) and (n_tasks,)
        Each task's posterior mean output weights.
    coef_std_, intercept_std_ : ndarray
        Their posterior standard deviations, given the layer.
    mean_coef_, mean_intercept_ : ndarray of shape (n_hidden,) and float
        The population's mean output weights; with ``prior=None``, the pooled fit.
    n_components_, components_, components_intercept_, latent_, task_labels_ : int or ndarray
        The structure of the prior over the output weights, as in :class:`LatentMTL`.
    task_feature_coef_, task_feature_intercept_ : ndarray
        How much a unit of each task feature moves the output weights, where task features do.
    task_covariance_, covariance_type_ : ndarray and str
        The covariance of the output weights between tasks, intercept first, and its form. Not
        with ``prior=None``.
    noise_variance_ : float or ndarray of shape (n_tasks,)
        For the Gaussian likelihood: that of a typical task, unless it has ``noise="task"``.
    task_noise_variance_ : ndarray of shape (n_tasks,)
        That of each task.
    lower_bound_ : float
        The log marginal likelihood given the layer, or its bound. With ``prior=None``, the
        log-likelihood.
    lower_bounds_ : ndarray of shape (n_iter_,)
        The objective after each step of the final run, penalties included. It never falls.
    n_iter_ : int
        The steps of the final run.
    converged_ : bool
        Whether it met ``tol``.
    prior_, likelihood_, preprocessor_ : object
        Fitted copies of the arguments.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if X had them.

    Examples
    --------
    >>> import numpy as np
    >>> from latentmtl import BottleneckMTL
    >>> rng = np.random.default_rng(0)
    >>> X, outlet = rng.normal(size=(1000, 5)), np.repeat(np.arange(100), 10)
    >>> gain = rng.normal(2, 0.5, 100)
    >>> y = gain[outlet] * np.tanh(X[:, 0] - X[:, 1]) + rng.normal(0, 0.1, 1000)
    >>> model = BottleneckMTL(1, random_state=0).fit(X, y, task=outlet)
    >>> model.layer_coef_[0, :2].round(1)
    array([ 1., -1.])
    """

    _model: VariationalModel

    def __init__(
        self,
        n_hidden: int = 2,
        *,
        prior: str | Prior | None = "normal",
        n_components: int | str = "auto",
        likelihood: str | Likelihood = "gaussian",
        task_column: str | None = None,
        task_features: Any = None,
        offset_column: str | int | None = None,
        preprocessor: Any = None,
        covariance_type: str = "auto",
        regularization: float | str = "auto",
        unknown_task: str = "warn",
        n_init: int | str = "auto",
        max_iter: int = 1000,
        tol: float = 1e-3,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self.n_hidden = n_hidden
        self.prior = prior
        self.n_components = n_components
        self.likelihood = likelihood
        self.task_column = task_column
        self.task_features = task_features
        self.offset_column = offset_column
        self.preprocessor = preprocessor
        self.covariance_type = covariance_type
        self.regularization = regularization
        self.unknown_task = unknown_task
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, task: Any = None) -> Self:
        """Learn the layer, the prior and each task's output weights.

        Parameters
        ----------
        X : data frame, array-like or sparse matrix of shape (n_rows, n_columns)
            The features, and the columns that the estimator's arguments name.
        y : array-like of shape (n_rows,) or (n_rows, n_tasks)
            Targets. Each column of a 2-D y is a task, in which NaN marks an unobserved cell.
        sample_weight : array-like of shape (n_rows,), default=None
            Whole numbers are frequencies: 2 is the row twice, and 0 is no row. Weights with
            fractions are relative, and are scaled to average one.
        task : array-like of shape (n_rows,), default=None
            Task ids, if there is no ``task_column``.

        Returns
        -------
        self
            The fitted estimator.
        """
        refuse_dask("BottleneckMTL.fit", X, y, sample_weight, task, instead=", or use LatentMTL")
        classical = self.prior is None
        prior = settings.resolve_prior("normal" if classical else self.prior)
        likelihood = settings.resolve_likelihood(self.likelihood)
        self._check_settings(prior, likelihood)
        name, rng = type(self).__name__, settings.generator(self.random_state)
        schema, source, subset = self._read_training_data(
            X, y, sample_weight, task, prior, likelihood, LevelRules(obstacle=name)
        )
        rows = source.rows
        self._check_size(rows)
        specification = Specification(
            prior=prior,
            likelihood=without_deviations(
                prepare(likelihood, source, True, part_names(schema.columns, likelihood))
            ),
            n_components=settings.or_default(self.n_components, None),
            covariance_type="full" if self.covariance_type == "auto" else self.covariance_type,
            may_vary=np.ones(self.n_hidden, bool),
            fit_intercept=True,
            fit_mean=True,
            regularization=float(settings.or_default(self.regularization, 1.0)),
            components_l1=0.0,
            n_init=prior.n_starts,
            max_iter=self.max_iter,
            tol=self.tol,
            features=schema.columns.feature_map,
            task_features=schema.columns.task_feature_map,
        )
        n_starts = settings.or_default(self.n_init, _N_STARTS)
        with threads(self.n_jobs), settings.progress(self.verbose, name) as report:
            model = fit_bottleneck(
                rows, subset, specification, self.n_hidden, n_starts, classical, rng, report
            )
        return self._finish_fit(schema, source, model)

    def _check_settings(self, prior: Prior, likelihood: Likelihood) -> None:
        check_number("n_hidden", self.n_hidden, 1, integer=True)
        settings.check_common(self, prior)
        if likelihood.is_classifier:
            raise ValueError(
                f"likelihood={self.likelihood!r} is for labels, and BottleneckMTL is a regressor. "
                "Use 'gaussian' or 'poisson', or LatentMTL."
            )
        if self.prior is not None:
            return
        is_plain = isinstance(likelihood, GaussianLikelihood) and likelihood.noise != "task"
        needs_prior = {
            "likelihood": not is_plain or likelihood.column_names(has_targets=True),
            "n_components": self.n_components not in ("auto", 0),
            "task_features": self.task_features is not None and np.size(self.task_features),
            "covariance_type": self.covariance_type != "auto",
        }
        for name in filter(needs_prior.get, needs_prior):
            raise ValueError(
                f"{name}={getattr(self, name)!r} needs a prior on the output weights, but "
                f"prior=None. Leave {name} at its default, or set prior='normal'."
            )

    def _check_size(self, rows: Rows) -> None:
        if not rows.X.shape[1]:
            raise ValueError(
                "X has no feature for the layer, besides ids, offsets and task features. Add one, "
                "or use LatentMTL for intercepts alone."
            )
        memory = _BYTES_PER_ENTRY * rows.n_tasks * (self.n_hidden + 2.0) ** 2
        if memory > MEMORY_LIMIT:
            raise ValueError(
                f"n_hidden={self.n_hidden} on {rows.n_tasks:,} tasks needs about "
                f"{memory / 2**30:,.0f} GiB of memory; the limit is {MEMORY_LIMIT / 2**30:.0f} "
                "GiB. Use fewer hidden units."
            )
        n_weights, n_targets = self.n_hidden * (rows.X.shape[1] + 1), rows.counts().sum()
        if n_targets < 2 * n_weights:
            warn(
                f"The layer has {n_weights:,} weights for {n_targets:,.0f} targets, so it will fit "
                f"noise and intervals will be too narrow. Lower n_hidden={self.n_hidden}, use "
                "fewer features, or use LatentMTL.",
            )

    def _attributes(self, schema: Schema, description: Description) -> dict[str, Any]:
        result = super()._attributes(schema, description)
        units = [f"hidden{h}" for h in range(description.coef.shape[1] - 1)]
        return result | {
            "layer_names_": result["coef_names_"],
            "coef_names_": np.array(units, dtype=object),
        }

    @property
    def layer_coef_(self) -> Array:
        """The layer's weights, of shape (n_hidden, n_features)."""
        check_is_fitted(self)
        return cast(Layer, self._model.layer).coef

    @property
    def layer_intercept_(self) -> Array:
        """The layer's biases, of shape (n_hidden,)."""
        check_is_fitted(self)
        return cast(Layer, self._model.layer).intercept

    def transform(self, X: Any) -> Array:
        """Return the learned features, which are the same for all tasks.

        Parameters
        ----------
        X : data frame, array-like or sparse matrix of shape (n_rows, n_columns)
            The columns that ``fit`` had.

        Returns
        -------
        ndarray of shape (n_rows, n_hidden)
            The hidden units, between -1 and 1.
        """
        refuse_dask("transform", X)
        check_is_fitted(self)
        return self._model.features(
            self._schema.read_unlabelled(X, self._model.likelihood).features
        )

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Return the names of the columns of ``transform``.

        Parameters
        ----------
        input_features : array-like of str, default=None
            If given, it must match the columns that ``fit`` had.

        Returns
        -------
        ndarray of shape (n_hidden,)
            "hidden0", "hidden1" and so on.
        """
        check_is_fitted(self)
        names, width = vars(self).get("feature_names_in_"), self._schema.columns.width
        if input_features is not None:
            if names is not None and not np.array_equal(names, input_features):
                raise ValueError(
                    f"input_features is not equal to feature_names_in_, {names[:10].tolist()}. "
                    "Leave it out."
                )
            if width is not None and len(input_features) != width:
                raise ValueError(
                    f"input_features should have length equal to number of features ({width}), "
                    f"got {len(input_features)}. Leave it out."
                )
        return vars(self)["coef_names_"].copy()
