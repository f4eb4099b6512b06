"""Recognising numbers that are held as text, so that a refusal names the cell and the cure."""

import re
from collections import Counter

from latentmtl._data.values import is_missing
from latentmtl._typing import Array

_PLAIN = re.compile(r"\s*[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?\s*", re.IGNORECASE | re.ASCII)
_WITH_COMMA = re.compile(r"\s*[+-]?[\d.,]*,[\d.]+(e[+-]?\d+)?\s*", re.IGNORECASE)
# Digits among separators, signs and symbols, as in "<0.5", "$1,200", "(3)", "12 %" or "7 kg".
_DECORATED = re.compile(r"\W*\d[\d\W]*(e[+-]?\d+|\s[a-z]{1,3})?\s*", re.IGNORECASE)
_DATE_OR_TIME = re.compile(r"\d[-/:]\d|\d\.\d\d?\.\d")
_GAP = re.compile(
    r"[-\s._?\u2013\u2014]*|\W*(n[./ ]?a|n\.d|nan|(?-i:NaT)|null|missing|k\.a)\W*"
    r"|\\N|#[a-z/0]+[!?]",
    re.IGNORECASE,
)


def means_gap(text: str) -> bool:
    """Return whether a text is blank, or one of the ways in which people write a missing value."""
    return bool(_GAP.fullmatch(text))


def explain_text(values: Array) -> str | None:
    """Say what keeps a column from being numeric, or None unless it is mostly numbers as text."""
    if values.dtype.kind not in "OUT":
        return None
    cells = values[~is_missing(values)].tolist()
    counts = Counter(cell for cell in cells if isinstance(cell, str))
    n_words = sum(count for text, count in counts.items() if not looks_numeric(text))
    return explain_numbers(counts, len(cells)) if counts and 2 * n_words <= len(cells) else None


def explain_numbers(counts: dict[str, int], n_cells: int) -> str:
    """Say which of these texts, counted in order of appearance, cannot be read as a number."""
    odd = [text for text in counts if not _PLAIN.fullmatch(text)]
    if not odd:
        first = next(iter(counts))
        return f"numbers as text, such as {first!r:.60}. Convert them, as astype(float) does."
    if _WITH_COMMA.fullmatch(odd[0]):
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


def looks_numeric(text: str) -> bool:
    """Return whether a text is a number, perhaps among signs, separators or a unit."""
    return bool(_DECORATED.fullmatch(text)) and not _DATE_OR_TIME.search(text)
