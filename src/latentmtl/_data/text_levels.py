"""Whether a column of text holds levels, and which."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import Any

from latentmtl._data.spelling import AS_CATEGORIES, gap_words, means_gap, refuse_mixed_case, tidy
from latentmtl._data.text_dates import explain_dates
from latentmtl._data.text_numbers import decoration, explain_numbers, is_number

MISSING = "(missing)"
"""The level of the cells that are missing or blank."""

_MOST_NUMBERED = 12
"""Up to this many numbers may be the names of levels, as the grades of a school are."""
_ID_SHARE, _FEWEST_IDS = 0.9, 10
_IF_LEVELS = f" If they are levels, {AS_CATEGORIES}."


def check_text(name: Any, counts: dict[str, int], is_declared: bool) -> None:
    """Refuse text that is really numbers, dates, ids of rows or free text, or has mixed case."""
    n_cells, texts = sum(counts.values()), [text for text in counts if not means_gap(text)]
    if not is_declared and (explanation := explain_dates(texts)):
        raise ValueError(f"Column {name!r} of X holds {explanation}{_IF_LEVELS}")
    rows = Counter[str]()
    for text in texts:
        rows[tidy(text)] += counts[text]
    if _are_numbers(rows, is_declared):
        explanation = explain_numbers({text: n for text, n in counts.items() if n}, n_cells)
        advice = "" if is_declared else _IF_LEVELS
        raise ValueError(f"Column {name!r} of X is not numeric: it holds {explanation}{advice}")
    n_filled = sum(map(counts.__getitem__, texts))
    if len(texts) > max(_FEWEST_IDS, _ID_SHARE * n_filled):
        raise ValueError(
            f"Column {name!r} of X has {len(texts):,} different texts in {n_filled:,} rows, such "
            f"as {texts[0]!r:.60}, so it is a row id or free text. Drop it, or give a preprocessor "
            "with a vectorizer for it. If it holds the task ids, name it as task_column."
        )
    if not is_declared:
        refuse_mixed_case(texts, f"In column {name!r} of X, the levels")


def _are_numbers(texts: Counter[str], is_declared: bool) -> bool:
    """Tell amounts that a reader could not convert from levels that have numbers for names."""
    around = {text: found for text in texts if (found := decoration(text)) is not None}
    numbers = [text for text, found in around.items() if is_number(text) or _is_unit(found)]
    has_fractions = bool(numbers) and any(re.search(r"\d[.,]\d", text) for text in around)
    with_one_unit = max(Counter(around.values()).values(), default=0)
    are_many = max(len(numbers), with_one_unit) > max(_MOST_NUMBERED, len(texts) / 2)
    if is_declared:
        return are_many and has_fractions
    if all(map(str.isdigit, numbers)) and any(re.match(r"0\d", text) for text in numbers):
        return False  # Codes, such as "01".
    are_measured = has_fractions and 2 * sum(texts[text] for text in around) >= texts.total()
    return are_many or are_measured or 0 < len(numbers) == len(texts)


def _is_unit(around: str) -> bool:
    """Tell the symbols of "$5", "12 %" and "7 kg" from those of classes such as "3+" and "2nd"."""
    return bool(re.fullmatch(r"[^\w+<>\u2264\u2265]*( [a-zA-Z]{1,3})?", around))


def levels_of(texts: Iterable[str], is_declared: bool) -> dict[str, str]:
    """Return the level that each of a column's distinct texts stands for."""
    levels = {text: tidy(text) or MISSING for text in texts}
    found = set(levels.values()) - {MISSING}
    gaps = set() if is_declared else set(gap_words(found, among=found))
    # Beside a single other level, as in a column of "x" and "-", such a word is the second.
    if len(found - gaps) < 2 and len(gaps) < 2:
        return levels
    return {text: MISSING if level in gaps else level for text, level in levels.items()}


def in_order(levels: Iterable[str]) -> tuple[str, ...]:
    """Sort levels, with runs of digits by their value, and the missing one last."""

    def key(level: str) -> tuple[bool, list[Any], str]:
        parts = re.split(r"([0-9]{1,18})", level)
        return level == MISSING, [int(p) if j % 2 else p for j, p in enumerate(parts)], level

    return tuple(sorted(levels, key=key))
