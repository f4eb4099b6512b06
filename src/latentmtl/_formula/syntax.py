"""Taking the bars, offsets and response out of a formula. What is left is formulaic's to parse."""

import keyword
import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

_QUOTED = r"`[^`]*`|\"[^\"]*\"|'[^']*'"
_WORD = re.compile(rf"{_QUOTED}|(?<![\w.])(?P<name>[^\W\d][\w.]*)(?P<call>\s*(?:\(|=(?!=)))?")
_NAME = re.compile(r"`[^`]+`|[^\W\d][\w.]*")
_CALL = re.compile(r"([\w.]+)\s*\((.*)\)", re.S)
_OPERATORS = {"and", "or", "not", "if", "else", "in", "is", "for", "True", "False", "None"}
_RESERVED = frozenset(keyword.kwlist) - _OPERATORS
_BAR_HELP = "Write it in brackets of its own and add it with +, as in y ~ x + (1 + x | g)."


@dataclass(frozen=True)
class Bar:
    """What varies between the levels of one grouping."""

    text: str  # the whole term, for messages
    terms: str  # left of the bar
    columns: tuple[str, ...]  # whose combinations are the levels
    is_correlated: bool


@dataclass(frozen=True)
class ParsedFormula:
    """The parts of a formula, each still as text."""

    response: str
    trials: str | None  # from cbind
    fixed: str
    offsets: tuple[str, ...]
    bars: tuple[Bar, ...]


def unsupported(term: str, reason: str) -> ValueError:
    """Return the error for a term that cannot be fitted."""
    return ValueError(f"The formula's term {term!r} is not supported. {reason}")


def _masked(text: str) -> str:
    """Blank out all that is in quotes or brackets, and keep the outermost brackets."""
    result, depth = [], 0
    for letter in re.sub(_QUOTED, lambda found: "_" * len(found[0]), text):
        depth -= letter in ")]}"
        result.append("_" if depth else letter)
        depth += letter in "([{"
        if depth < 0 or letter in "`'\"":
            break
    else:
        if not depth:
            return "".join(result)
    raise ValueError(f"The brackets or quotes in the formula {text!r} do not match. Close them.")


def _split(text: str, pattern: str) -> list[str]:
    """Split outside brackets. The separators are every second item."""
    edges = [edge for found in re.finditer(pattern, _masked(text)) for edge in found.span()]
    return [text[start:stop].strip() for start, stop in pairwise([0, *edges, len(text)])]


def _inside(term: str) -> str | None:
    """Return what is between brackets that hold the whole term."""
    return term[1:-1].strip() if re.fullmatch(r"\(_*\)", _masked(term)) else None


def _arguments(term: str, *functions: str) -> list[str] | None:
    """Return the arguments, if the whole term is a call of one of these functions."""
    found = _CALL.fullmatch(term)
    if not (found and found[1] in functions and re.fullmatch(r"[\w.]+\s*\(_*\)", _masked(term))):
        return None
    return _split(found[2], ",")[::2]


def column_named(text: str) -> str | None:
    """Return the column's name, if the text is nothing else."""
    return text.strip("`") if _NAME.fullmatch(text) else None


def _refuse_misplaced(term: str, text: str) -> None:
    """Refuse a bar or an offset anywhere in ``text``. Inside ``I()``, a bar means "or"."""
    if re.search(r"(?<![\w.])offset\s*\(", re.sub(_QUOTED, "", text)):
        raise unsupported(term, "An offset stands alone, and is added with +.")
    for piece in _split(text, r"[-+*/:^]")[::2]:
        call = _CALL.fullmatch(piece)
        if (inner := _inside(piece)) is not None:
            _refuse_misplaced(term, inner)
        elif "|" in _masked(piece):
            raise unsupported(term, _BAR_HELP)
        elif call and call[1] not in ("I", "ifelse") and "|" in re.sub(_QUOTED, "", piece):
            raise unsupported(term, "A covariance is full, with |, or diagonal, with ||.")
        elif piece == ".":
            raise unsupported(piece, "Name the columns.")


def _groupings(term: str, text: str) -> list[tuple[str, ...]]:
    """Expand ``a/b`` to ``a`` and ``a:b``."""
    if (inner := _inside(text)) is not None:
        return _groupings(term, inner)
    if len(levels := _split(text, "/")[::2]) > 1:
        result: list[tuple[str, ...]] = []
        for level in levels:
            outer = result[-1] if result else ()
            result += [tuple(dict.fromkeys(outer + own)) for own in _groupings(term, level)]
        return result
    names = [column_named(_unwrapped(each)) for each in _split(text, ":")[::2]]
    if None in names:
        raise unsupported(term, "Right of a bar, name a column, or join several with : or /.")
    return [tuple(dict.fromkeys(map(str, names)))]


def _unwrapped(text: str) -> str:
    """Take off a call that only declares a column to hold labels."""
    arguments = _arguments(text, "factor", "as.factor", "ordered", "C")
    return arguments[0] if arguments and len(arguments) == 1 else text


def _bars(term: str) -> list[Bar]:
    """Return the bars that a term stands for, which for most terms is none."""
    inner = _inside(term)
    if inner is None or len(parts := _split(inner, r"\|\|?")) == 1:
        return []
    if len(parts) > 3 or not parts[0]:
        raise unsupported(term, "It needs one bar, with what varies on its left, as in (1 | g).")
    _refuse_misplaced(term, parts[0])
    return [Bar(term, parts[0], each, parts[1] == "|") for each in _groupings(term, parts[2])]


def _response(text: str) -> tuple[str, str | None]:
    """Return the response and, from ``cbind(successes, failures)``, the trials."""
    if "|" in _masked(text):
        raise unsupported(text, "The response has no bar. Give a column, or an expression.")
    if (arguments := _arguments(text, "cbind")) is None:
        return _unwrapped(text), None
    if len(arguments) != 2 or not all(arguments):
        raise unsupported(text, "cbind takes the successes and the failures.")
    successes, failures = arguments
    parts = _split(failures, "[-+]")
    if len(parts) == 3 and parts[1:] == ["-", successes]:  # New rows then need no successes.
        return successes, parts[0]
    return successes, f"({successes}) + ({failures})"


@lru_cache(maxsize=64)
def parse(formula: str) -> ParsedFormula:
    """Take a formula apart, and refuse what can be seen to be wrong without the data."""
    sides = _split(" ".join(formula.splitlines()), "~")[::2]
    if len(sides) != 2 or not all(sides):
        raise ValueError(
            f"The formula {formula!r} needs a response, one ~ and terms, as in 'y ~ x + (1 | g)'."
        )
    fixed, offsets, bars = [], [], []
    parts = ["+", *_split(sides[1], "[-+]")]
    for sign, term in zip(parts[::2], parts[1::2], strict=True):
        own, offset = _bars(term), _arguments(term, "offset")
        if (own or offset) and sign == "-":
            raise unsupported(f"- {term}", "It can be added, but not taken away.")
        if offset and (len(offset) != 1 or not offset[0]):
            raise unsupported(term, "offset takes one expression.")
        bars += own
        offsets += offset or []
        if term and not (own or offset):
            _refuse_misplaced(term, term)
            fixed += [sign, term]
    if not bars:
        raise ValueError(
            f"The formula {formula!r} has no bar, so there are no tasks. Add one, as in (1 | g)."
        )
    return ParsedFormula(*_response(sides[0]), " ".join(["1", *fixed]), tuple(offsets), tuple(bars))


def _column_in(word: re.Match[str], columns: Collection[str]) -> str | None:
    """Return the column that a word names. It may go on with an attribute, as in ``x.abs()``."""
    if word[0].startswith("`"):
        return word[0][1:-1] if word[0][1:-1] in columns else None
    pieces = (word["name"] or "").split(".")
    lengths = range(len(pieces) - bool(word["call"]), 0, -1)
    return next((name for n in lengths if (name := ".".join(pieces[:n])) in columns), None)


def columns_in(text: str, columns: Collection[str]) -> list[str]:
    """Return those of the columns that the text uses."""
    found = (_column_in(word, columns) for word in _WORD.finditer(text))
    return list(dict.fromkeys(filter(None, found)))


def python_name(column: str) -> str:
    """Return what code calls a column, which may have a name such as ``yield`` or ``class``."""
    return f"{column}_" if column in _RESERVED else column


def as_written(code: str) -> str:
    """Undo the renaming of columns, and drop the quotes around them."""
    return re.sub(rf"\b({'|'.join(_RESERVED)})_\b", r"\1", code).replace("`", "")


def as_python(text: str, columns: Collection[str]) -> str:
    """Rewrite what R and Python would read differently: powers, and some names."""

    def quoted(word: re.Match[str]) -> str:
        name = _column_in(word, columns)
        if name and word["name"] and ("." in name or name in _RESERVED):
            return f"`{python_name(name)}`{word[0][len(name) :]}"
        if name in _RESERVED:
            return python_name(name)
        return word[0].removeprefix("as.") if word["name"] == "as.factor" else word[0]

    text = re.sub(rf"{_QUOTED}|\^", lambda found: "**" if found[0] == "^" else found[0], text)
    return _WORD.sub(quoted, text)
