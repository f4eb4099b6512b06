"""The reading of raw columns as plain containers, and back. Format 2 was the first to have it."""

from typing import Any

from latentmtl._data.encoding import Encoding
from latentmtl._data.raw_columns import AmountColumn, LevelColumn, RawColumn

Saved = dict[str, Any]


def write_encoding(encoding: Encoding | None) -> Saved | None:
    """Write how some columns of a frame are read."""
    if encoding is None:
        return None
    raw = encoding.raw.items()
    return {
        "names": encoding.names,
        "means": encoding.means,
        "amounts": [(j, c.kind, c.n_gaps) for j, c in raw if isinstance(c, AmountColumn)],
        "levels": [(j, c.levels, c.has_base) for j, c in raw if isinstance(c, LevelColumn)],
        "date_orders": [(j, c.date_order) for j, c in raw if isinstance(c, AmountColumn)],
        "has_constant": encoding.has_constant,
        "grouped": [(name, own.levels) for name, own in encoding.grouped.items()],
        "names_groups": encoding.names_groups,
        "resemblances": list(encoding.resemblances.items()),
    }


def read_encoding(saved: Saved | None) -> Encoding | None:
    """Undo :func:`write_encoding`. The schema keeps the warnings."""
    if saved is None:
        return None
    names, means, raw = saved["names"], saved["means"], dict[int, RawColumn]()
    orders = dict(saved["date_orders"])
    for j, kind, n_gaps in saved["amounts"]:
        raw[j] = AmountColumn(names[j], kind, float(means[j]), n_gaps, orders.get(j))
    for j, levels, has_base in saved["levels"]:
        raw[j] = LevelColumn(names[j], levels, has_base)
    return Encoding(
        names=names,
        means=means,
        raw=dict(sorted(raw.items())),
        has_constant=saved["has_constant"],
        grouped={name: LevelColumn(name, tuple(own), False) for name, own in saved["grouped"]},
        names_groups=saved["names_groups"],
        resemblances=dict(saved["resemblances"]),
    )
