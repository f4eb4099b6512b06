"""Checking and resolving the settings that the estimators share."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.utils import check_random_state

from latentmtl import effects, likelihoods, priors
from latentmtl._checks import check_number, check_option, check_unknown_task
from latentmtl._data.schema import Schema
from latentmtl.likelihoods._all_names import LIKELIHOODS
from latentmtl.likelihoods._dispersion import with_dispersion

PRIORS: dict[str, type[priors.Prior]] = {
    "normal": priors.NormalPrior,
    "multinomial": priors.MultinomialPrior,
    "laplace": priors.LaplacePrior,
    "dirichlet_process": priors.DirichletProcessPrior,
    "markov": priors.MarkovPrior,
}
_FEW_COMPONENTS = 10
"""This many cost little, and a stream may start with fewer tasks than it has clusters."""


def _resolve(name: str, value: Any, named: dict[str, Any], base: type) -> Any:
    if isinstance(value, base):
        result = clone(value)
        result.check()
        return result
    check_option(name, value, named, f" or a {name} object")
    return named[value]()


def resolve_prior(value: Any) -> priors.Prior:
    """Return a checked copy of a prior given by name or as an object."""
    return _resolve("prior", value, PRIORS, priors.Prior)


def resolve_likelihood(value: Any) -> likelihoods.Likelihood:
    """Return a checked copy of a likelihood given by name or as an object."""
    return with_dispersion(
        _resolve("likelihood", value, LIKELIHOODS, likelihoods.Likelihood)
    )._to_fit()


def resolve_effects(value: Any) -> tuple[effects.Effect, ...]:
    """Return checked copies of the effects. A column's name, or a tuple of names, is a Group."""
    items = value if isinstance(value, list | tuple) else [] if value is None else [value]
    result: list[effects.Effect] = []
    for item in items:
        if not isinstance(item, str | list | tuple | effects.Effect):
            raise ValueError(
                f"effects holds {item!r}, which is not an effect. Give a list of column names or "
                "of objects from latentmtl.effects, such as [Group('school')]."
            )
        effect = clone(item) if isinstance(item, effects.Effect) else effects.Group(item)
        effect.check()
        if any(
            effect.columns() == each.columns() and repr(effect) == repr(each) for each in result
        ):
            raise ValueError(f"effects holds {effect!r} twice. Give it once.")
        result.append(effect)
    return tuple(result)


def is_reml(regularization: Any) -> bool:
    """Say whether the setting asks for restricted maximum likelihood."""
    return isinstance(regularization, str) and regularization == "reml"


def is_unregularised(regularization: Any) -> bool:
    """Say whether the setting asks for maximum likelihood, plain or restricted."""
    return regularization in (0, "reml")


def asks_for_points(inference: Any) -> bool:
    """Say whether the setting asks for point estimation. "auto" may still come to that."""
    return inference not in ("auto", "variational")


def check_common(estimator: Any, prior: priors.Prior, has_reml: bool = False) -> None:
    """Check the settings that every estimator has, alone and together."""
    check_number("n_components", estimator.n_components, 0, integer=True, auto=True)
    if has_reml and isinstance(estimator.regularization, str):
        check_option("regularization", estimator.regularization, ("auto", "reml"), " or a number")
    else:
        check_number("regularization", estimator.regularization, 0, auto=True)
    check_number("n_init", estimator.n_init, 1, integer=True, auto=True)
    check_number("max_iter", estimator.max_iter, 1, integer=True)
    check_number("tol", estimator.tol, 0)
    check_option(
        "covariance_type", estimator.covariance_type, ("auto", "spherical", "diag", "full")
    )
    check_unknown_task(estimator.unknown_task)
    if not isinstance(estimator.verbose, bool):
        check_number("verbose", estimator.verbose, 0, integer=True)
    n_jobs = estimator.n_jobs
    if n_jobs is not None and not (isinstance(n_jobs, Integral) and n_jobs != 0):
        raise ValueError(f"n_jobs={n_jobs!r} is not valid. Use None, a count, or -1 for all cores.")
    transformer = estimator.preprocessor
    is_transformer = hasattr(transformer, "fit_transform") and hasattr(transformer, "transform")
    if transformer is not None and (isinstance(transformer, type) or not is_transformer):
        raise ValueError(
            f"preprocessor={transformer!r} is not valid. Use None or a transformer with "
            "fit_transform and transform, such as StandardScaler()."
        )
    if estimator.n_components != "auto" and estimator.n_components < prior.min_components:
        raise ValueError(
            f"n_components={estimator.n_components} leaves {type(prior).__name__} nothing to do. "
            f"Use at least {prior.min_components}, or prior='normal'."
        )
    if prior.gates and (estimator.task_features is None or not np.size(estimator.task_features)):
        raise ValueError(
            "gated=True chooses the cluster from task_features, but none were given. Name them, "
            "or set gated=False."
        )


def check_size(n_components: Any, prior: priors.Prior, schema: Schema) -> None:
    """Refuse more clusters than there are tasks, or more factors than tasks and weights."""
    n_tasks, n_weights = len(schema.tasks.labels), len(schema.columns.feature_names) + 1
    most = n_tasks if prior.memberships else max(n_tasks, n_weights)
    if or_default(n_components, 0) > max(most, _FEW_COMPONENTS):
        asked = "clusters than there are tasks" if prior.memberships else "than the data can show"
        raise ValueError(
            f"n_components={n_components} asks for more {asked}: the data have {n_tasks:,} tasks "
            f"and {n_weights:,} weights. Use at most {most:,}, or n_components='auto'."
        )


def or_default(value: Any, default: Any) -> Any:
    """Replace "auto"."""
    return default if isinstance(value, str) else value


def generator(random_state: Any) -> np.random.Generator:
    """Return a generator from anything that scikit-learn or NumPy takes as a seed."""
    if isinstance(random_state, np.random.Generator):
        return random_state
    if random_state is None or isinstance(random_state, np.random.RandomState):
        return np.random.default_rng(check_random_state(random_state).randint(2**31))
    if isinstance(random_state, Integral) and int(random_state) >= 0:
        return np.random.default_rng(int(random_state))
    raise ValueError(
        f"random_state={random_state!r} is not valid. Use None, an integer >= 0, a RandomState or "
        "a Generator."
    )


@contextmanager
def progress(verbose: int, name: str) -> Iterator[Callable[[float], None]]:
    """Yield a function that counts an iteration on a progress bar, if one is wanted."""
    if not verbose:
        yield lambda objective: None
        return
    from tqdm import tqdm

    with tqdm(desc=name, unit=" iterations") as bar:

        def report(objective: float) -> None:
            bar.set_postfix(objective=f"{objective:.4f}", refresh=False)
            bar.update()

        yield report
