"""Numbers and names as they appear in messages and summaries."""

from typing import Any

import numpy as np

from latentmtl._typing import Array


def number(value: float) -> str:
    """Write four significant digits, and a dash for what is not known."""
    if value != value:
        return "-"
    if value == 0 or 1e3 <= abs(value) < 1e9:
        return f"{abs(value) if value == 0 else value:,.0f}"
    return f"{value:#.4g}".rstrip(".")


def counted(count: float, noun: str) -> str:
    """Write a count and its noun."""
    return f"{count:,.0f} {noun}{'' if count == 1 else 's'}"


def task_names(labels: Array) -> list[str]:
    """Write task ids as text; dates lose a time of midnight."""
    if labels.dtype.kind == "M":
        return [str(text) for text in np.datetime_as_string(labels, unit="auto")]
    return [str(label) for label in labels.tolist()]


def one_line(name: Any, width: int | None = None) -> str:
    """Put a name on one line, cutting out its middle if it is longer than a given width."""
    text = "".join(letter if letter.isprintable() else " " for letter in str(name))
    if width is None or len(text) <= width:
        return text
    kept = (width - 3) // 2
    return f"{text[: width - 3 - kept]}...{text[-kept:]}"
