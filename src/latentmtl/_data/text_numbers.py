"""Numbers that are held as text. They are never converted: a refusal names the cell."""

import re
from collections import Counter

from latentmtl._data.values import is_missing
from latentmtl._typing import Array

_AMOUNT = re.compile(
    r"(?P<before>\W*|[A-Z]{3} (?=.*[.,]))(?P<number>\d+(?:[.,'\u2019\s]\d+)*(?:[eE][+-]?\d+)?)"
    r"(?P<after>\D*)"
)
_NUMBERED = re.compile(r"\d+[.)] +[^\W\d]")
"""An item of a numbered list, as answers such as "1. Yes" are."""


def is_number(text: str) -> bool:
    """Return whether Python reads a text as a number."""
    try:
        float(text)
    except ValueError:
        return False
    return "_" not in text and any(map(str.isdigit, text))


def decoration(text: str) -> str | None:
    """Return what stands around a text's one number, as in "<0.5" or "7 kg", or else None."""
    found = _AMOUNT.fullmatch(text) if len(text) < 60 and not _NUMBERED.match(text) else None
    return found and found["before"].strip() + found["after"].rstrip()


def explain_text(values: Array) -> str | None:
    """Say what keeps a column from being numeric, or None unless it is mostly numbers as text."""
    if values.dtype.kind not in "OUT":
        return None
    cells = values[~is_missing(values)].tolist()
    counts = Counter(cell for cell in cells if isinstance(cell, str))
    n_words = sum(count for text, count in counts.items() if decoration(text) is None)
    return explain_numbers(counts, len(cells)) if counts and 2 * n_words <= len(cells) else None


def explain_numbers(counts: dict[str, int], n_cells: int) -> str:
    """Say which of these texts, counted in order of appearance, cannot be read as a number."""
    odd = [text for text in counts if not is_number(text)]
    if not odd:
        first = next(iter(counts))
        return f"numbers as text, such as {first!r:.60}. Convert them, as astype(float) does."
    if "," in odd[0] and decoration(odd[0]) is not None:
        advice = (
            "Tell the reader what a comma means: decimal=',' or thousands=',' in pandas.read_csv, "
            "decimal_comma=True in polars."
        )
    else:
        advice = (
            "Correct such cells, or read those that mean a gap as missing (na_values= in "
            "pandas.read_csv, null_values= in polars)."
        )
    return (
        f"numbers as text, because {sum(map(counts.__getitem__, odd)):,} of {n_cells:,} cells "
        f"cannot be read as a number; the first is {odd[0]!r:.60}. {advice}"
    )
