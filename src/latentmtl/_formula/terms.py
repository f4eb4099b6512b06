"""R's algebra of terms: what ``+ - : * / ^`` and ``%in%`` make of variables."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from latentmtl._formula.limits import MOST_COLUMNS, unsupported
from latentmtl._formula.parser import COLON, OR, PERCENT, POWER, PRODUCT, SUM, Node

BAR_HELP = "Write it in brackets of its own and add it with +, as in y ~ x + (1 + x | g)."
_MOST_STEPS = 1_000_000
"""Variables that may be handled while the products of one formula are multiplied out."""

_TermSet = dict[frozenset[str], tuple[str, ...]]
"""Terms in order. Each is the labels of its variables, as a set and as they were written."""


@dataclass(frozen=True)
class Terms:
    """One side of a formula, multiplied out."""

    text: str
    has_intercept: bool
    variables: dict[str, Node]  # by label, in order of appearance, also those that were taken away
    terms: list[tuple[str, ...]]  # main effects first, then pairs, and so on
    bars: list[Node]
    offsets: list[Node]  # the calls
    smooths: list[Node]  # the calls, whose argument is also a term
    n_steps: int  # that the formula has taken up to here


def is_bar(node: Node) -> bool:
    """Say whether an expression is a bar, if it stands where a term does."""
    return node.precedence == OR


def expand(node: Node, steps_so_far: int = 0) -> Terms:
    """Multiply out one side of a formula, or of a bar."""
    state = _TermExpansion(steps_so_far)
    terms = sorted(state.terms(node).values(), key=len)
    return Terms(
        node.text,
        state.has_intercept,
        state.variables,
        terms,
        state.bars,
        list(state.offsets.values()),
        list(state.smooths.values()),
        state.n_steps,
    )


@dataclass
class _TermExpansion:
    n_steps: int
    has_intercept: bool = True
    variables: dict[str, Node] = field(default_factory=dict)
    bars: list[Node] = field(default_factory=list)
    offsets: dict[str, Node] = field(default_factory=dict)
    smooths: dict[str, Node] = field(default_factory=dict)

    def terms(self, node: Node, adds: bool = True, within: str = "") -> _TermSet:
        """Return an expression's terms.

        ``adds`` is False under a minus, which turns 1 into 0. ``within`` is empty where the
        expression is simply added to the formula, and otherwise the text of what holds it.
        """
        if node.kind == "unary" and node.value in "+-":
            is_plus = node.value == "+"
            within = within or ("" if is_plus else f"- {node.parts[0].text}")
            inner = self.terms(node.parts[0], adds == is_plus, within)
            return inner if is_plus else {}
        if node.precedence == SUM:
            return self.sum(node, adds, within)
        if node.precedence == POWER:
            return self.power(node, adds, within or node.text)
        is_nesting = node.precedence == PERCENT and "%in%" in node.words
        if node.precedence in (PRODUCT, COLON) or is_nesting:
            return self.product(node, adds, within or node.text)
        if node.kind == "number" and node.value in (0, 1):
            self.has_intercept = adds == bool(node.value)
            return {}
        if is_bar(node) or node.is_call("offset", "s"):
            return self.special(node, within)
        return self.variable(node)

    def variable(self, node: Node) -> _TermSet:
        if node.kind == "name" and node.value == ".":
            raise unsupported(".", "Name the columns.")
        if node.kind in ("number", "text"):
            reason = "Of constants, only 0 and 1 are terms. Put arithmetic in I(), and an unusual "
            raise unsupported(node.text, f"{reason}name in backticks.")
        self.variables.setdefault(node.label, node)
        return {frozenset([node.label]): (node.label,)}

    def special(self, node: Node, within: str) -> _TermSet:
        """Set a bar, an offset or a smooth aside."""
        if within.startswith("- "):
            raise unsupported(within, f"{node.text} can be added, but not taken away.")
        if within:
            own = f"{node.value}() stands alone, and is added with +."
            raise unsupported(within, BAR_HELP if is_bar(node) else own)
        if is_bar(node):
            self.bars.append(node)
            return {}
        if node.words != ("",):
            more = " For a period, or a curve for each task, add a Smooth to effects instead."
            reason = f"{node.value} takes one expression.{more if node.value == 's' else ''}"
            raise unsupported(node.text, reason)
        if node.value == "offset":
            self.offsets[node.label] = node
            return {}
        self.smooths[node.label] = node
        return self.variable(node.parts[0])

    def sum(self, node: Node, adds: bool, within: str) -> _TermSet:
        result: _TermSet = {}
        for operator, part in zip(("+", *node.words), node.parts, strict=True):
            if operator == "+":
                self.extend(result, self.terms(part, adds, within).values(), node)
            else:
                for term in self.terms(part, not adds, within or f"- {part.text}"):
                    result.pop(term, None)
        return result

    def operand(self, node: Node, whole: Node, adds: bool, within: str) -> _TermSet:
        if not (result := self.terms(node, adds, within)):
            reason = f"{node.text} has no variable to combine. Put arithmetic in I()."
            raise unsupported(whole.text, reason)
        return result

    def product(self, node: Node, adds: bool, within: str) -> _TermSet:
        left = self.operand(node.parts[0], node, adds, within)
        for operator, part in zip(node.words, node.parts[1:], strict=True):
            if operator in ("%%", "%/%"):
                raise unsupported(node.text, "Put arithmetic in I().")
            if part.kind == "number":
                raise unsupported(node.text, "A number is not a variable. Put arithmetic in I().")
            right = self.operand(part, node, adds, within)
            # a / b nests b in all of a's variables, and b %in% a does so the other way round.
            outer = _merged(left) if operator == "/" else list(left.values())
            inner = _merged(right) if operator == "%in%" else list(right.values())
            result: _TermSet = {}
            self.extend(result, left.values() if operator in ("*", "/") else (), node)
            self.extend(result, right.values() if operator == "*" else (), node)
            self.extend(result, (a + b for a in outer for b in inner), node)
            left = result
        return left

    def power(self, node: Node, adds: bool, within: str) -> _TermSet:
        power = node.parts[1]
        if power.kind != "number" or power.value < 1 or not power.value.is_integer():
            reason = "^ takes interactions up to a whole number. For a power, use I(x^2)."
            raise unsupported(node.text, reason)
        base = result = self.operand(node.parts[0], node, adds, within)
        for _ in range(int(power.value) - 1):
            earlier, result = result, {}
            self.extend(result, (a + b for a in base.values() for b in earlier.values()), node)
            if list(result) == list(earlier):
                break
        return result

    def extend(self, terms: _TermSet, more: Iterable[tuple[str, ...]], node: Node) -> None:
        """Add those terms that are new, and stop as soon as there are too many."""
        for term in more:
            if (key := frozenset(term)) not in terms:
                terms[key] = tuple(dict.fromkeys(term))
            self.n_steps += len(term)
            if len(terms) > MOST_COLUMNS or self.n_steps > _MOST_STEPS:
                reason = f"It multiplies out to too many terms, of at most {MOST_COLUMNS:,}."
                raise unsupported(node.text, f"{reason} Use fewer interactions.")


def _merged(terms: _TermSet) -> list[tuple[str, ...]]:
    """Return the one term that has all the variables."""
    return [tuple(dict.fromkeys(label for term in terms.values() for label in term))]
