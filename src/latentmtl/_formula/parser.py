"""From text to a tree, by the precedence of R's operators."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from latentmtl._formula.limits import MOST_CHARACTERS, MOST_NESTING, quoted, unsupported

TILDE, OR, AND, NOT, COMPARISON, SUM, PRODUCT, PERCENT, COLON, SIGN, POWER, ATOM = range(12)
"""How tightly operators bind, from the loosest up."""

_PRECEDENCE = {
    operator: precedence
    for precedence, operators in {
        TILDE: "~",
        OR: "| ||",
        AND: "&",
        COMPARISON: "== != < <= > >=",
        SUM: "+ -",
        PRODUCT: "* /",
        PERCENT: "%in% %% %/%",
        COLON: ":",
        POWER: "^ **",
    }.items()
    for operator in operators.split()
}
_NAME = r"(?:[^\W\d]|\.(?!\d))[\w.]*"
_TOKEN = re.compile(
    rf"""(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?L?)
    |(?:base::|stats::|splines::)?(?P<name>{_NAME})
    |(?P<quoted_name>`[^`]+`)
    |(?P<text>"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')
    |(?P<symbol>%in%|%%|%/%|\*\*|\|\||&&|//|<-|->|[=!<>]=|\S)""",
    re.VERBOSE,
)
_SPELLING = {":": ":", "^": " ** "}
_INSTEAD = {
    "%": "The remainder is %%.",
    "//": "Whole division is %/%.",
    "&&": "Use &, which works row by row.",
    "and": "Use &.",
    "or": "Use |.",
    "~": "For 'not', use !.",
    "<-": "To compare with a negative number, put a space after <.",
    "=": "To compare, use ==.",
    "{": "Put arithmetic in I().",
}


@dataclass(frozen=True)
class Node:
    """An expression. A chain is a run of operators that bind equally, as in ``a + b - c``."""

    kind: Literal["number", "text", "name", "call", "unary", "chain"]
    value: Any  # the constant, the name, the function or the unary operator
    text: str  # as it was written
    label: str  # spelled in one way, so that equal expressions have equal labels
    parts: tuple["Node", ...] = ()  # arguments or operands
    words: tuple[str, ...] = ()  # each argument's name or "", or the operators of a chain
    precedence: int = ATOM
    depth: int = 1

    def is_call(self, *functions: str) -> bool:
        """Say whether this is a call of one of the functions."""
        return self.kind == "call" and self.value in functions

    def walk(self) -> Iterator["Node"]:
        """Yield this expression and all within it, from left to right."""
        waiting = [self]
        while waiting:
            yield (node := waiting.pop())
            waiting += reversed(node.parts)

    def names(self) -> list[str]:
        """Return the names that may be columns."""
        return list(dict.fromkeys(node.value for node in self.walk() if node.kind == "name"))


class _Token(NamedTuple):
    kind: str
    text: str
    start: int
    stop: int
    is_outside: bool  # of all brackets


def _tokens(source: str) -> list[_Token]:
    tokens, closing = [], []
    for found in _TOKEN.finditer(source):
        kind = str(found.lastgroup)
        text = found[kind]
        if text in ("(", "["):
            closing.append(")" if text == "(" else "]")
        elif text in ("'", '"', "`") or (text in (")", "]") and closing[-1:] != [text]):
            break
        elif text in (")", "]"):
            closing.pop()
        tokens.append(_Token(kind, text, found.start(), found.end(), not closing))
    else:
        if not closing:
            return [*tokens, _Token("end", "", len(source), len(source), True)]
    raise ValueError(
        f"The brackets or quotes in the formula {quoted(source)} do not match. Close them."
    )


def _operand_label(node: Node, least: int) -> str:
    return node.label if node.precedence >= least else f"({node.label})"


def _chain_label(parts: Sequence[Node], operators: Sequence[str], precedence: int) -> str:
    """Write a chain with the brackets that it needs, and those around comparisons."""
    first, later = precedence, precedence + 1
    if precedence == POWER:
        first, later = later, first
    elif precedence <= COMPARISON:
        first = later = COMPARISON + 1
    label = [_operand_label(parts[0], first)]
    for operator, part in zip(operators, parts[1:], strict=True):
        label += [_SPELLING.get(operator, f" {operator} "), _operand_label(part, later)]
    return "".join(label)


class _Parser:
    """Precedence climbing. It calls itself only where the expression nests."""

    def __init__(self, source: str) -> None:
        self.source, self.tokens = source, _tokens(source)
        self.place = self.nesting = 0

    @property
    def next(self) -> _Token:
        return self.tokens[self.place]

    def refusal(self, reason: str) -> ValueError:
        """Return an error that quotes the term in which the parser stands."""
        edges = [t for t in self.tokens if t.is_outside and t.text in ("+", "~", "")]
        start = max((t.stop for t in edges if t.stop <= self.next.start and t.text), default=0)
        stop = min(t.start for t in edges if t.start >= self.next.start)
        return unsupported(self.source[start:stop].strip() or self.source, reason)

    def unexpected(self) -> ValueError:
        text = self.next.text
        if self.next.kind == "end":
            return self.refusal("It ends in an operator. Take that out, or add a term.")
        advice = _INSTEAD.get(text, "A formula has R's syntax; put an unusual name in backticks.")
        return self.refusal(f"{quoted(text)} cannot stand there. {advice}")

    def check_nesting(self, depth: int) -> None:
        if depth > MOST_NESTING:
            raise self.refusal(f"It nests over {MOST_NESTING} deep. Compute a column beforehand.")

    def take(self, text: str) -> bool:
        """Step over the next token if it is this symbol."""
        is_there = self.next.text == text
        self.place += is_there
        return is_there

    def since(self, start: int) -> str:
        return self.source[start : self.tokens[self.place - 1].stop]

    def node(
        self, kind: Any, value: Any, start: int, label: str, parts: Sequence[Node], **more: Any
    ) -> Node:
        self.check_nesting(depth := 1 + max((part.depth for part in parts), default=0))
        return Node(kind, value, self.since(start), label, tuple(parts), depth=depth, **more)

    def expression(self, least: int) -> Node:
        """Read on for as long as the operators have at least this precedence."""
        self.nesting += 1
        self.check_nesting(self.nesting)
        start, result = self.next.start, self.operand()
        while (precedence := _PRECEDENCE.get(self.next.text, -1)) >= least:
            parts, operators = [result], list[str]()
            while _PRECEDENCE.get(self.next.text) == precedence:
                if operators and precedence == COMPARISON:
                    raise self.refusal("Comparisons do not chain. Write a < x & x < b.")
                operators.append(self.next.text.replace("**", "^"))
                self.place += 1
                parts.append(self.expression(precedence + (precedence != POWER)))
            label = _chain_label(parts, operators, precedence)
            more = {"words": tuple(operators), "precedence": precedence}
            result = self.node("chain", None, start, label, parts, **more)
        self.nesting -= 1
        return result

    def operand(self) -> Node:
        kind, text, start, *_ = self.next
        if kind in ("symbol", "end") and text not in ("-", "+", "!", "(", "["):
            raise self.unexpected()
        self.place += 1
        if text in ("-", "+", "!"):
            precedence = NOT if text == "!" else SIGN
            part = self.expression(precedence)
            label = text + _operand_label(part, SIGN)
            return self.node("unary", text, start, label, [part], precedence=precedence)
        if text == "(":
            inner = self.expression(OR)
            if not self.take(")"):
                raise self.unexpected()
            return replace(inner, text=self.since(start))
        if text == "[":  # Python's way to write c().
            return self.call("c", start, "[", "]")
        if kind == "name" and self.take("("):
            return self.call(text, start, f"{text}(", ")")
        if kind == "number":
            digits = text.removesuffix("L")
            label = digits if digits.isdigit() else repr(float(digits))
            return self.node("number", float(digits), start, label, [])
        if kind == "text":
            if re.search(r"\\", re.sub(r"""\\[\\'"]""", "", text)):
                self.place -= 1
                raise self.refusal("In quotes, a backslash can escape only a quote or itself.")
            value = re.sub(r"\\(.)", r"\1", text[1:-1])
            return self.node("text", value, start, repr(value), [])
        name = text.strip("`")
        return self.node("name", name, start, name if re.fullmatch(_NAME, name) else text, [])

    def call(self, function: str, start: int, opening: str, closing: str) -> Node:
        parts: list[Node] = []
        names = []
        while not self.take(closing):
            if parts and not self.take(","):
                raise self.unexpected()
            is_named = self.next.kind == "name" and self.tokens[self.place + 1].text == "="
            names.append(self.next.text if is_named else "")
            self.place += 2 * is_named
            parts.append(self.expression(OR))
        written = [f"{n}={p.label}" if n else p.label for n, p in zip(names, parts, strict=True)]
        label = opening + ", ".join(written) + closing
        return self.node("call", function, start, label, parts, words=tuple(names))


@lru_cache(maxsize=256)
def parse_expression(source: str) -> Node:
    """Return the tree of a formula, or of an expression."""
    if len(source) > MOST_CHARACTERS:
        raise ValueError(
            f"The formula {quoted(source)} has {len(source):,} characters, of at most "
            f"{MOST_CHARACTERS:,}. Use shorter names, or fit without a formula."
        )
    parser = _Parser(source)
    result = parser.expression(TILDE)
    if parser.next.kind != "end":
        raise parser.unexpected()
    return result
