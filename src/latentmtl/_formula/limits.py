"""How large a formula may be, and the errors that refuse one."""

MOST_CHARACTERS = 100_000
MOST_NESTING = 64
"""Brackets, calls and operators within each other."""
MOST_LEVELS = 1000
"""Of a factor outside a bar. It also bounds a list of constants, such as the breaks of ``cut``."""
MOST_COLUMNS = 2000
"""Of the fixed effects' design, or of one bar's. It also bounds the number of terms."""
MOST_CELLS = 2**29
"""Rows times columns of a design, which then takes 4 GiB."""
MOST_DEGREE = 30
"""Of a polynomial."""
MOST_SIZE = 1e149
"""Of an entry in a design, so that the sum of its column's squares is finite."""

_QUOTED_LENGTH = 200


class TermError(Exception):
    """Why an expression has no value. Whoever knows the whole term turns it into a refusal."""


def quoted(term: str) -> str:
    """Quote a term for a message, without the end of a very long one."""
    return repr(term if len(term) <= _QUOTED_LENGTH else f"{term[:_QUOTED_LENGTH]}...")


def unsupported(term: str, reason: str) -> ValueError:
    """Return the error for a term that cannot be fitted."""
    return ValueError(f"The formula's term {quoted(term)} is not supported. {reason}")
