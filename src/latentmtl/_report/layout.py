"""Titled tables of text, and their two renderings."""

import textwrap
from dataclasses import dataclass, field
from html import escape

from latentmtl._typing import Array

_WIDTH = 88


@dataclass(frozen=True)
class Section:
    """A table with a title and notes, any of which may be empty."""

    title: str
    header: tuple[str, ...] = ()
    rows: tuple[tuple[str, ...], ...] = ()
    align: str = "<<"  # "<" or ">" for each column
    notes: tuple[str, ...] = ()

    def text(self) -> str:
        """Render with aligned columns."""
        table = [self.header, *self.rows] if self.header else list(self.rows)
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = [self.title]
        for row in table:
            cells = zip(row, self.align, widths, strict=True)
            lines.append("".join(f"  {cell:{side}{width}}" for cell, side, width in cells).rstrip())
        for note in self.notes:
            wrapped = textwrap.wrap(note, _WIDTH - 2, break_long_words=False)
            lines += [f"  {line}" for line in wrapped]
        return "\n".join(lines)

    def html(self) -> str:
        """Render as a table in which every name is text."""

        def line(row: tuple[str, ...], tag: str) -> str:
            cells = (
                f'<{tag} style="text-align:{"left" if side == "<" else "right"}">'
                f"{_literal(cell)}</{tag}>"
                for cell, side in zip(row, self.align, strict=True)
            )
            return f"<tr>{''.join(cells)}</tr>"

        head = f"<thead>{line(self.header, 'th')}</thead>" if self.header else ""
        body = "".join(line(row, "td") for row in self.rows)
        table = f'<table style="margin-left:0">{head}<tbody>{body}</tbody></table>' if body else ""
        notes = "".join(f"<p><small>{_literal(note)}</small></p>" for note in self.notes)
        return f"<p><strong>{_literal(self.title)}</strong></p>{table}{notes}"


def _literal(text: str) -> str:
    # Notebooks typeset what lies between two dollars of one text node, even after unescaping.
    return escape(text).replace("$", "<span>$</span>")


@dataclass(frozen=True, repr=False, eq=False)
class Summary:
    """What ``summary()`` returns. It prints as text, and shows as tables in a notebook.

    Attributes
    ----------
    weights : dict of ndarray
        The population's weights, all of them and unrounded: ``feature``, ``mean``, ``std_error``,
        ``task_std`` and ``varies``. ``pandas.DataFrame`` and ``polars.DataFrame`` accept it.
    effects : dict of ndarray
        Likewise for task features: ``task_feature``, ``feature``, ``effect`` and ``std_error``.
    """

    weights: dict[str, Array]
    effects: dict[str, Array]
    _sections: tuple[Section, ...] = field(default=())

    def __repr__(self) -> str:
        return "\n\n".join(section.text() for section in self._sections)

    def _repr_html_(self) -> str:
        body = "".join(section.html() for section in self._sections)
        return f'<div class="latentmtl-summary tex2jax_ignore mathjax_ignore">{body}</div>'
