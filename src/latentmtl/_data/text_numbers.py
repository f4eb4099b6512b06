"""Recognising numbers that are held as text, so that a refusal names the cell and the cure."""

import re

from latentmtl._data.values import is_missing
from latentmtl._typing import Array

_PLAIN = re.compile(r"\s*[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?\s*", re.IGNORECASE | re.ASCII)
_WITH_COMMA = re.compile(r"\s*[+-]?[\d.,]*,[\d.]+(e[+-]?\d+)?\s*", re.IGNORECASE)
# Digits among separators, signs and symbols, as in "<0.5", "$1,200", "(3)", "12 %" or "7 kg".
_DECORATED = re.compile(r"\W*\d[\d\W]*(e[+-]?\d+|\s[a-z]{1,3})?\s*", re.IGNORECASE)
_DATE_OR_TIME = re.compile(r"\d[-/:]\d|\d\.\d\d?\.\d")


def explain_text(values: Array) -> str | None:
    """Say what keeps a column from being numeric, or None unless it is mostly numbers as text."""
    if values.dtype.kind not in "OUT":
        return None
    cells = values[~is_missing(values)].tolist()
    texts = [cell for cell in cells if isinstance(cell, str)]
    n_words = sum(not _looks_numeric(text) for text in texts)
    if not texts or 2 * n_words > len(cells):
        return None
    odd = [text for text in texts if not _PLAIN.fullmatch(text)]
    if not odd:
        return f"numbers as text, such as {texts[0]!r:.60}. Convert them, as astype(float) does."
    if _WITH_COMMA.fullmatch(odd[0]):
        advice = (
            "Tell the reader what a comma means: decimal=',' or thousands=',' in pandas.read_csv, "
            "decimal_comma=True in polars."
        )
    else:
        advice = (
            "Correct such cells, or read those that mean a gap as missing (na_values= in "
            "pandas.read_csv, null_values= in polars) and then drop or fill them."
        )
    return (
        f"numbers as text, because {len(odd):,} of {len(cells):,} cells cannot be read as a "
        f"number; the first is {odd[0]!r:.60}. {advice}"
    )


def _looks_numeric(text: str) -> bool:
    return bool(_DECORATED.fullmatch(text)) and not _DATE_OR_TIME.search(text)
