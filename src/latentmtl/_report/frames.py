"""Results as frames of the library that the user works in."""

from importlib.util import find_spec
from typing import Any

from latentmtl._data.tables import as_frame, make_frame
from latentmtl._report.report import Report
from latentmtl._typing import Array


def frame_backend(fitted_on: str | None) -> str:
    """Name the installed library of frames that is nearest to the one used in fit."""
    for name in ("polars", "pandas") if fitted_on == "polars" else ("pandas", "polars"):
        if find_spec(name) is not None:
            return name
    raise ImportError(
        "The result is a data frame, which needs pandas or polars. Install one with "
        "`pip install pandas`, or use summary(), coef_ and coef_std_, which need neither."
    )


def frame_like_input(fit: Report, columns: dict[str, Array]) -> Any:
    """Return the columns as a frame of the kind that the user fitted on."""
    return make_frame(columns, frame_backend(fit.schema.columns.backend))


def frame_like(columns: dict[str, Array], X: Any, backend: str) -> Any:
    """Return a frame of the kind that X is, and with its index, so that the two can be joined."""
    given = as_frame(X)
    if given is not None and given.implementation.is_pandas():
        return make_frame(columns, "pandas").set_axis(X.index)
    return make_frame(
        columns, "polars" if given is not None and given.implementation.is_polars() else backend
    )
