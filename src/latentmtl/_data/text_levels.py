"""Whether a column of text holds levels, and whether they are spelled consistently."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import Any

from latentmtl._data.ids import spelling
from latentmtl._data.text_dates import explain_dates
from latentmtl._data.text_numbers import explain_numbers, looks_numeric, means_gap
from latentmtl._text import counted

MISSING = "(missing)"
"""The level of the cells that are missing or blank."""

# Classes of an amount: "3+", "3 or more", "18-24", "$10k to $20k", "(0, 5]".
_CLASS = re.compile(
    r".*\d\s*(\+|or \w+|and \w+)\s*|.*\d\w?\s*(-|\u2013|to)\s*\W?\d.*|[(\[].*, .*[)\]]"
)
_BOUND = re.compile(r"\s*[<>\u2264\u2265]")  # Classes too, where there are no others: "<5", ">=5".
_WHOLE = re.compile(r"\s*\d+\s*")
_PADDED = re.compile(r"0\d+")
_FRACTION = re.compile(r"\d[.,]\d")
_EXPONENT = re.compile(r"\de[+-]\d", re.IGNORECASE)
_WITH_UNIT = re.compile(r"\s*[+-]?\d[\d.,]*\s*([^\d\s.,]+)\s*|\s*([A-Z]{3}) ?-?[\d.,]*[.,]\d+\s*")
_MOST_NUMBERED = 12
"""Up to this many numbers may be the names of classes."""
_ID_SHARE, _FEWEST_IDS = 0.9, 10
_IF_LEVELS = " If they are levels, make the column categorical, as astype('category') does."


def check_text(name: Any, counts: dict[str, int], is_declared: bool) -> None:
    """Refuse text that is really numbers, dates, ids of rows or free text."""
    n_cells, texts = sum(counts.values()), [text for text in counts if not means_gap(text)]
    if not is_declared and (explanation := explain_dates(counts)):
        raise ValueError(f"Column {name!r} of X holds {explanation}{_IF_LEVELS}")
    if _are_numbers(texts, counts, is_declared):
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


def _are_numbers(texts: list[str], counts: dict[str, int], is_declared: bool) -> bool:
    classes = {text for text in texts if _CLASS.fullmatch(text) and not _EXPONENT.search(text)}
    # A range that starts at a value which others have alone is a guess, as "2-3" among 2 and 3.
    classes -= {
        text for text in classes if text.partition("-")[0].strip() in counts and "-" in text
    }
    numbers = [text for text in texts if looks_numeric(text) and text not in classes]
    are_many = len(numbers) > max(_MOST_NUMBERED, len(texts) / 2)
    if is_declared:
        return are_many and not all(map(_WHOLE.fullmatch, numbers)) and _has_fractions(numbers)
    if not numbers:
        units = Counter(m[1] or m[2] for m in map(_WITH_UNIT.fullmatch, texts) if m)
        return max(units.values(), default=0) > max(_MOST_NUMBERED, _ID_SHARE * len(texts))
    if not are_many and all(map(_BOUND.match, texts)):
        return False
    if all(map(_WHOLE.fullmatch, numbers)) and any(map(_PADDED.fullmatch, numbers)):
        return False  # Codes, such as "01".
    if classes and not are_many and (len(classes) >= len(numbers) or not _has_fractions(numbers)):
        return False
    rows = counts.__getitem__
    return are_many or 2 * sum(map(rows, numbers)) >= sum(map(rows, texts))


def _has_fractions(numbers: list[str]) -> bool:
    return any(map(_FRACTION.search, numbers))


def level_of(text: str) -> str:
    """Return the level that a text stands for."""
    return text if text.strip() else MISSING


def in_order(levels: Iterable[str]) -> tuple[str, ...]:
    """Sort levels, with runs of digits by their value, and the missing one last."""

    def key(level: str) -> tuple[bool, list[Any], str]:
        parts = re.split(r"([0-9]{1,18})", level)
        return level == MISSING, [int(p) if j % 2 else p for j, p in enumerate(parts)], level

    return tuple(sorted(levels, key=key))


def look_alikes(name: Any, levels: Iterable[str], among: Iterable[str] = ()) -> tuple[str, ...]:
    """Warn of levels that differ only by case or spaces, from each other or from known ones."""
    seen = {spelling(level): level for level in among}
    pairs = [(seen.setdefault(spelling(level), level), level) for level in levels]
    pairs = [(first, level) for first, level in pairs if first != level]
    if not pairs:
        return ()
    return (
        f"Levels of column {name!r} such as {pairs[0][0]!r} and {pairs[0][1]!r} differ only by "
        f"case, spaces or what cannot be seen ({counted(len(pairs), 'pair')}), and are taken as "
        "different levels. If they are the same, clean the column first, as "
        "str.strip().str.lower() does.",
    )


def spellings_of_gaps(name: Any, levels: Iterable[str]) -> tuple[str, ...]:
    """Warn of several levels that may all mean a missing value."""
    found = [level for level in levels if means_gap(level)]
    if len(found) < 2:
        return ()
    return (
        f"Levels of column {name!r} such as {found[0]!r} and {found[1]!r} may both mean a missing "
        "value, but are taken as different levels. If they do, read them as missing (na_values= in "
        "pandas.read_csv, null_values= in polars).",
    )
