"""The warnings that users may want to filter."""

import inspect
import warnings


class UnseenTaskWarning(UserWarning):
    """Rows belong to tasks that the model was not fitted on, so the prior predicts them."""


class SingleTaskWarning(UserWarning):
    """No task ids were given, so all rows are one task and nothing is shared."""


class DataWarning(UserWarning):
    """The data cannot support part of the fit. The message names the cause and the remedy."""


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the line that called into this package, however deep the call has gone."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith("latentmtl."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
