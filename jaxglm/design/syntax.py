"""The syntax tree of an R expression, and its canonical text."""

from __future__ import annotations

import json
import re
import unicodedata
from collections.abc import Iterator
from typing import Any, NamedTuple

_UNSPACED = {":", "^", "/", "%%", "%/%"}


class Node(NamedTuple):
    """One expression. A run of operators of equal precedence is one flat chain, so a long sum is a shallow tree.

    `value` is the name or constant, the function of a call, the operator of a unary, or the operators of a chain.
    """

    kind: str  # "name", "constant", "dot", "brackets", "unary", "chain" or "call"
    value: Any
    text: str
    position: int
    children: tuple[Node, ...] = ()
    keywords: tuple[str | None, ...] = ()  # of a call, one for each child
    depth: int = 0

    def walk(self) -> Iterator[Node]:
        """This node and all below it, from left to right."""
        pending = [self]
        while pending:
            node = pending.pop()
            yield node
            pending.extend(reversed(node.children))

    @property
    def names(self) -> tuple[str, ...]:
        """The names that the expression reads, each once. The names of functions are not among them."""
        return tuple(dict.fromkeys(node.value for node in self.walk() if node.kind == "name"))

    @property
    def title(self) -> str:
        """The text, but a lone name without its backticks."""
        return self.value if self.kind == "name" else self.text


def is_name_character(character: str) -> bool:
    """Letters, marks and digits of any script; `\\w` would miss the vowel signs of Thai or Devanagari."""
    return character in "._\u30fb\u200c\u200d" or unicodedata.category(character)[0] in "LMN"


def quote_name(name: str) -> str:
    """A column name as a formula must spell it: in backticks unless it is a plain R name."""
    if not re.match(r"\.?[0-9]|\.?\Z", name) and all(map(is_name_character, name)):
        return name
    return "`" + name.replace("\\", "\\\\").replace("`", "\\`") + "`"


def number_text(value: float) -> str:
    """The shortest text that reads back as the number, with no `.0` on a whole one."""
    return str(int(value)) if abs(value) < 1e21 and value == int(value) else str(value)


def name(value: str, position: int) -> Node:
    return Node("name", value, quote_name(value), position)


def constant(value: float | str, position: int) -> Node:
    text = json.dumps(value, ensure_ascii=False) if isinstance(value, str) else number_text(value)
    return Node("constant", value, text, position)


def brackets(inner: Node, position: int) -> Node:
    return Node("brackets", None, f"({inner.text})", position, (inner,), depth=inner.depth + 1)


def unary(operator: str, operand: Node, position: int) -> Node:
    return Node("unary", operator, operator + operand.text, position, (operand,), depth=operand.depth + 1)


def chain(operators: list[str], operands: list[Node]) -> Node:
    rest = ((op if op in _UNSPACED else f" {op} ") + operand.text for op, operand in zip(operators, operands[1:]))
    text = operands[0].text + "".join(rest)
    depth = 1 + max(operand.depth for operand in operands)
    return Node("chain", tuple(operators), text, operands[0].position, tuple(operands), depth=depth)


def call(function: str, arguments: list[Node], keywords: list[str | None], position: int) -> Node:
    pieces = (arg.text if key is None else f"{quote_name(key)} = {arg.text}" for key, arg in zip(keywords, arguments))
    text = f"{quote_name(function)}({', '.join(pieces)})"
    depth = 1 + max((argument.depth for argument in arguments), default=0)
    return Node("call", function, text, position, tuple(arguments), tuple(keywords), depth)
