"""Taking a formula apart into its response, its fixed terms, its offsets and its bars."""

from dataclasses import dataclass
from functools import lru_cache

from latentmtl._formula.functions import FUNCTIONS, why_unknown
from latentmtl._formula.limits import quoted, unsupported
from latentmtl._formula.parser import COLON, PRODUCT, SUM, TILDE, Node, parse_expression
from latentmtl._formula.terms import BAR_HELP, Terms, expand, is_bar

_DECLARES_FACTOR = ("factor", "as.factor", "ordered", "as.ordered", "C", "as.character")
_MOST_BARS = 100


@dataclass(frozen=True)
class Bar:
    """What varies between the levels of one grouping."""

    text: str  # the whole term, for messages
    terms: Terms  # left of the bar
    columns: tuple[str, ...]  # whose combinations are the levels
    is_correlated: bool
    is_outer: bool  # as a is in a/b


@dataclass(frozen=True)
class ParsedFormula:
    """The parts of a formula."""

    left_side: str
    response: Node  # under cbind, the successes
    trials: Node | None  # from cbind
    fixed: Terms
    bars: tuple[Bar, ...]


@lru_cache(maxsize=64)
def parse(formula: str) -> ParsedFormula:
    """Take a formula apart, and refuse what can be seen to be wrong without the data."""
    has_sides = all(side.strip() for side in formula.partition("~"))
    tree = parse_expression(formula) if has_sides else None
    if tree is None or tree.precedence != TILDE or len(tree.parts) != 2:
        raise ValueError(
            f"The formula {quoted(formula)} needs a response, one ~ and terms, as in "
            "'y ~ x + (1 | g)'."
        )
    left, right = tree.parts
    response, trials = _response(left)
    fixed = latest = expand(right)
    if trials is None and any(response.label in term for term in fixed.terms):
        raise unsupported(response.text, "It is the response, so it cannot also be a predictor.")
    bars: list[Bar] = []
    for node in fixed.bars:
        if len(node.parts) > 2:
            reason = "It needs one bar, with what varies on its left, as in (1 | g)."
            raise unsupported(node.text, reason)
        latest = _left_of_bar(node, latest.n_steps)
        groupings = _groupings(node.parts[1], node.text)
        is_correlated, inner = node.words == ("|",), groupings[-1]
        bars += [Bar(node.text, latest, own, is_correlated, own != inner) for own in groupings]
        if len(bars) > _MOST_BARS:
            raise unsupported(node.text, f"A formula has at most {_MOST_BARS} groupings.")
    for node in (response, *fixed.variables.values(), *([] if trials is None else [trials])):
        _check_functions(node, node.text)
    for node in fixed.offsets:
        _check_functions(node.parts[0], node.text)
    return ParsedFormula(left.text, response, trials, fixed, tuple(bars))


def parse_part(argument: str, formula: object) -> Terms:
    """Take apart a formula with no response, whose terms all tasks share."""
    left, tilde, right = formula.partition("~") if isinstance(formula, str) else ("", "", "")
    if left.strip() or not (tilde and right.strip()):
        raise ValueError(
            f"{argument}={formula!r} is not valid. Use a ~ and terms, as in '~ x + g'."
        )
    terms = expand(parse_expression(right))
    for node in (*terms.bars, *terms.offsets, *terms.smooths):
        raise unsupported(node.text, f"{argument} takes only terms that all tasks share.")
    if not (terms.terms or terms.has_intercept):
        raise ValueError(f"{argument}={formula!r} has no term. Use '~ 1' for an intercept alone.")
    for node in terms.variables.values():
        _check_functions(node, node.text)
    return terms


def _check_functions(variable: Node, term: str) -> None:
    for node in variable.walk():
        if node.kind == "call" and node.value not in FUNCTIONS:
            if any(map(is_bar, node.parts)):
                raise unsupported(term, "A covariance is full, with |, or diagonal, with ||.")
            raise unsupported(term, why_unknown(node.value))


def _left_of_bar(bar: Node, steps_so_far: int) -> Terms:
    terms = expand(bar.parts[0], steps_so_far)
    if terms.bars:
        raise unsupported(bar.text, f"It holds another bar. {BAR_HELP}")
    if misplaced := terms.offsets + terms.smooths:
        raise unsupported(bar.text, f"{misplaced[0].text} belongs outside the bars.")
    if not (terms.has_intercept or terms.terms):
        raise unsupported(bar.text, "Nothing is left of the bar to vary.")
    for node in terms.variables.values():
        _check_functions(node, node.text)
    return terms


def _groupings(node: Node, term: str) -> list[tuple[str, ...]]:
    """Return the columns of each grouping that is right of a bar: ``a/b`` is ``a`` and ``a:b``."""
    if node.precedence != PRODUCT or "*" in node.words:
        return [tuple(dict.fromkeys(_combined(node, term)))]
    result: list[tuple[str, ...]] = []
    for part in node.parts:
        outer = result[-1] if result else ()
        result += [tuple(dict.fromkeys(outer + own)) for own in _groupings(part, term)]
        if len(result) > _MOST_BARS:
            break
    return result


def _combined(node: Node, term: str) -> list[str]:
    """Return the columns whose combinations are a grouping's levels."""
    if node.kind == "name":
        return [node.value]
    is_declaration = node.is_call(*_DECLARES_FACTOR) and node.words == ("",)
    is_interaction = node.is_call("interaction") and set(node.words) == {""}
    if not (is_declaration or is_interaction or node.precedence == COLON):
        raise unsupported(term, "Right of a bar, name a column, or join several with : or /.")
    return [name for part in node.parts for name in _combined(part, term)]


def _response(left: Node) -> tuple[Node, Node | None]:
    """Return the response and, from ``cbind(successes, failures)``, the trials."""
    if is_bar(left):
        raise unsupported(left.text, "The response has no bar. For 'or', write I(a | b).")
    if not left.is_call("cbind"):
        return left, None
    if len(left.parts) != 2:
        raise unsupported(left.text, "cbind takes the successes and the failures.")
    # Where one is the trials less the other, new rows need only the trials.
    for one, other in (left.parts, left.parts[::-1]):
        is_difference = other.precedence == SUM and other.words[-1] == "-"
        if is_difference and other.parts[-1].label == one.label:
            rest = zip(("", *other.words), other.parts[:-1], strict=False)
            return left.parts[0], parse_expression(" ".join(f"{w} ({p.text})" for w, p in rest))
    return left.parts[0], parse_expression(" + ".join(f"({part.text})" for part in left.parts))
