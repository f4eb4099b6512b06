"""The part of a summary that says what was done with each column of a raw table."""

from latentmtl._data.columns import ColumnLayout
from latentmtl._report.layout import Section
from latentmtl._text import one_line

_HINTS = {
    "ids": "If they are, make the column categorical, name it in effects, or drop it.",
    "weeks": "If they are, convert them to dates, or the turn of a year is a long gap.",
    "dates": "Fit again, and they are read as dates.",  # Only a saved model has this one.
}


def column_sections(columns: ColumnLayout, max_rows: int) -> list[Section]:
    """Describe the columns, unless all are numbers that need no remark."""
    rows, plain, notes = [], [], []
    for encoding, role in ((columns.encoding, ""), (columns.task_encoding, "task feature; ")):
        if encoding is None:
            continue
        rows += [(each.name, role + each.describe()) for each in encoding.raw.values()]
        rows += [
            (name, f"{own.describe()}, shared by all tasks")
            for name, own in encoding.grouped.items()
        ]
        plain += [str(name) for j, name in enumerate(encoding.names) if j not in encoding.raw]
        notes += [
            f"{one_line(name)} is taken as a number, but its values look like {kind}. "
            + _HINTS[kind]
            for name, kind in encoding.resemblances.items()
        ]
    if not rows:
        return [Section("Columns", notes=tuple(notes[:max_rows]))] if notes else []
    cut = [f"The first {max_rows} of {len(rows):,}. Raise max_rows."] * (len(rows) > max_rows)
    shown = [(one_line(name), one_line(text, 64)) for name, text in rows[:max_rows]]
    numbers = [f"Numbers, as they are: {one_line(', '.join(plain), 230)}."] * bool(plain)
    notes = cut + numbers + notes[:max_rows]
    return [Section("Columns", ("column", "read as"), tuple(shown), "<<", tuple(notes))]
