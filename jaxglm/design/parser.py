"""Text to syntax tree, with R's operator precedence. Nothing here looks at data or runs anything."""

from __future__ import annotations

import math
import re
from functools import lru_cache
from typing import NamedTuple

from jaxglm.design import syntax
from jaxglm.design.limits import MAX_LENGTH, MAX_NESTING
from jaxglm.design.syntax import Node
from jaxglm.errors import InputError

_TOKEN = re.compile(
    r"""(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?L?)
      | (?P<name>[A-Za-z._\x80-\U0010ffff](?<!\s)(?:[A-Za-z0-9._\x80-\U0010ffff](?<!\s))*+)
      | (?P<quoted>`(?:[^`\\]|\\.)*+`)
      | (?P<string>"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+')
      | (?P<symbol>%in%|%/%|%%|\*\*|\|\||&&|::|[<>=!]=|[-+*/^:<>!&|~(),=])
      | (?P<other>\S)""",
    re.VERBOSE | re.DOTALL,
)
_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|.)", re.DOTALL)
_CONTROL = {"n": "\n", "t": "\t", "r": "\r", "b": "\b", "f": "\f"}

_BINARY = {
    **dict.fromkeys(["|", "||"], 1),
    **dict.fromkeys(["&", "&&"], 2),
    **dict.fromkeys(["==", "!=", "<", "<=", ">", ">="], 4),
    **dict.fromkeys(["+", "-"], 5),
    **dict.fromkeys(["*", "/"], 6),
    **dict.fromkeys(["%in%", "%%", "%/%"], 7),
    ":": 8,
    "^": 10,
}
_UNARY = {"!": 3, "+": 9, "-": 9}
_PACKAGES = {"base", "stats", "splines", "survival", "mgcv"}


class _Token(NamedTuple):
    kind: str  # a symbol is its own kind
    text: str
    position: int


def formula_error(source: str, position: int, problem: str) -> InputError:
    """An error that shows the formula with a caret under the place at fault."""
    start = max(0, position - 50)
    excerpt = "".join(c if c.isprintable() else " " for c in source[start : position + 50])
    return InputError(
        f"{problem} (at position {position + 1} of the formula)\n    {excerpt}\n    {' ' * (position - start)}^"
    )


def check_length(text: str) -> None:
    if len(text) > MAX_LENGTH:
        raise InputError(
            f"The formula has {len(text):,} characters; the limit is {MAX_LENGTH:,}. "
            "Shorten the column names, or pass a ready matrix to Model.from_arrays."
        )


def parse_sides(source: str) -> tuple[Node | None, Node]:
    """The trees to the left (None if one-sided) and right of the `~`."""
    check_length(source)
    return _Parser(source).sides()


@lru_cache(maxsize=512)
def parse_expression(source: str) -> Node:
    """The tree of an expression that stands outside any formula."""
    check_length(source)
    return _Parser(source).last_expression()


def replace_dot(text: str, replacement: str) -> str:
    """The text with each lone `.` replaced; dots in names, numbers and strings stay."""
    pieces, end, length = [], 0, len(text)
    for match in _TOKEN.finditer(text):
        if match.group() == ".":
            pieces += [text[end : match.start()], replacement]
            end, length = match.end(), length + len(replacement) - 1
            if length > MAX_LENGTH:
                break  # parsing will refuse it; do not grow it further
    return "".join(pieces) + text[end:]


def _unescape(quoted: str) -> str:
    return _ESCAPE.sub(lambda m: chr(int(m[1][1:], 16)) if len(m[1]) > 1 else _CONTROL.get(m[1], m[1]), quoted[1:-1])


class _Parser:
    """Precedence climbing over a stream of tokens, with one token of look-ahead."""

    def __init__(self, source: str) -> None:
        self.source = source
        self.matches = _TOKEN.finditer(source)
        self.token = _Token("start", "", 0)
        self.nesting = 0
        self.advance()

    def error(self, problem: str, position: int | None = None) -> InputError:
        return formula_error(self.source, self.token.position if position is None else position, problem)

    def advance(self) -> _Token:
        taken, match = self.token, next(self.matches, None)
        if match is None:
            self.token = _Token("end", "", len(self.source))
            return taken
        kind, text = str(match.lastgroup), match.group()
        if kind == "symbol":
            kind = "^" if text == "**" else text
        self.token = _Token(kind, text, match.start())
        if kind == "other":
            raise self.error(self.explain_character(taken))
        if kind == "name" and not text.isascii():
            for offset, character in enumerate(text):
                if not syntax.is_name_character(character):
                    problem = f"Unexpected character {character!r}; a name that holds it needs `backticks`"
                    raise self.error(problem, match.start() + offset)
        return taken

    def explain_character(self, previous: _Token) -> str:
        character = self.token.text
        if character == "[" and previous.text == ")":
            return "'[' cannot be used in a formula: add that column to the table, or leave the index out"
        if character in "$[":
            following = re.match(r"[\[\s\"']*([\w.]+)", self.source[self.token.position + 1 :])
            return (
                f"{character!r} cannot be used in a formula: pass the table as data= and write the column's name "
                f"alone, {following[1] if following else 'x'} without {previous.text}{character}"
            )
        if character in "`\"'":
            return f"This {character} is never closed"
        return f"Unexpected character {character!r}; a name that holds it needs `backticks`"

    def unexpected(self, wanted: str) -> InputError:
        found = "the end" if self.token.kind == "end" else repr(self.token.text[:40])
        is_word = self.token.kind in ("name", "number")
        hint = "; a name with a space in it or a digit first needs `backticks`" if is_word else ""
        return self.error(f"Expected {wanted} but found {found}{hint}")

    def sides(self) -> tuple[Node | None, Node]:
        left = None if self.token.kind == "~" else self.expression()
        if self.token.kind != "~":
            raise self.unexpected("'~', as in 'y ~ x',")
        self.advance()
        return left, self.last_expression()

    def last_expression(self) -> Node:
        node = self.expression()
        if self.token.kind != "end":
            raise self.unexpected("an operator such as '+'")
        return node

    def expression(self, weakest: int = 0) -> Node:
        """The longest expression whose operators all bind more tightly than `weakest`."""
        self.nesting += 1
        self.check_depth(self.nesting)
        node = self.operand()
        while (strength := _BINARY.get(self.token.kind, 0)) > weakest:
            operators, operands = [], [node]
            while _BINARY.get(self.token.kind) == strength:
                operators.append(self.advance().kind)
                groups_rightwards = operators[-1] == "^"
                operands.append(self.expression(strength - groups_rightwards))
            node = syntax.chain(operators, operands)
        self.check_depth(node.depth)
        self.nesting -= 1
        return node

    def check_depth(self, depth: int) -> None:
        if depth > MAX_NESTING:
            raise self.error(
                f"The formula is nested more than {MAX_NESTING} deep, the limit; compute the inner part as a column"
            )

    def operand(self) -> Node:
        kind, text, position = self.token
        if kind not in ("name", "quoted", "number", "string", "(", *_UNARY):
            raise self.unexpected("a name, a number or '('")
        self.advance()
        if kind in _UNARY:
            return syntax.unary(kind, self.expression(_UNARY[kind]), position)
        if kind == "(":
            inner = self.expression()
            self.close(position)
            return syntax.brackets(inner, position)
        if kind == "string":
            return syntax.constant(_unescape(text), position)
        if kind == "number":
            if math.isinf(value := float(text.removesuffix("L"))):
                raise self.error("This number is too large", position)
            return syntax.constant(value, position)
        if text == ".":
            return Node("dot", None, ".", position)
        if self.token.kind == "::" and text in _PACKAGES:
            self.advance()
            if self.token.kind != "name":
                raise self.unexpected("a function")
            text = self.advance().text
        word = _unescape(text) if kind == "quoted" else text
        return self.call(word, position) if self.token.kind == "(" else syntax.name(word, position)

    def call(self, function: str, position: int) -> Node:
        opening = self.advance().position
        arguments: list[Node] = []
        keywords: list[str | None] = []
        while self.token.kind != ")":
            keyword, argument = None, self.expression()
            if self.token.kind == "=" and argument.kind == "name":
                self.advance()
                keyword, argument = argument.value, self.expression()
            arguments.append(argument)
            keywords.append(keyword)
            if self.token.kind != ",":
                break
            self.advance()
        self.close(opening)
        return syntax.call(function, arguments, keywords, position)

    def close(self, opening: int) -> None:
        if self.token.kind == "end":
            raise self.error("This '(' is never closed", opening)
        if self.token.kind != ")":
            raise self.unexpected("an operator or ')'")
        self.advance()
