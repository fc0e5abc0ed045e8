"""A parsed formula, and the ways to derive one from another."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

from jaxglm.design.parser import check_length, parse_sides, replace_dot
from jaxglm.design.syntax import Node, quote_name
from jaxglm.design.table import unknown_column
from jaxglm.design.terms import SMOOTHS, Bar, Term, expand
from jaxglm.errors import InputError


@dataclass(frozen=True, repr=False)
class Formula:
    """An R formula. `str` gives it as typed, with R's spacing; two formulas are equal when that text is."""

    text: str
    left: Node | None = field(compare=False)
    right: Node = field(compare=False)
    intercept: bool = field(compare=False)
    terms: tuple[Term, ...] = field(compare=False)
    random: tuple[Bar, ...] = field(compare=False)
    offset_nodes: tuple[Node, ...] = field(compare=False)
    smooth_nodes: tuple[Node, ...] = field(compare=False)  # the calls of `s`, `te` and `ti`, which are not in `terms`

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        return f"Formula({self.text!r})"

    @property
    def response(self) -> str | None:
        """The text to the left of the `~`."""
        return None if self.left is None else self.left.text

    @property
    def offsets(self) -> tuple[str, ...]:
        """The offset terms, such as `offset(log(t))`."""
        return tuple(node.text for node in self.offset_nodes)

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The names that the two sides read."""
        return self.right.names if self.left is None else self.left.names + self.right.names

    @cached_property
    def has_dot(self) -> bool:
        """Whether a `.` on the right still waits for a table."""
        return any(node.kind == "dot" for node in self.right.walk())

    def given(self, functions: Iterable[str]) -> Formula:
        """The formula in which a function of the caller's named `s`, `te` or `ti` gives an ordinary term."""
        if not self.smooth_nodes or SMOOTHS.isdisjoint(functions):
            return self
        return Formula(self.text, self.left, self.right, *expand(self.right, self.text, SMOOTHS.difference(functions)))

    def update(self, change: str | Formula) -> Formula:
        """R's `update.formula`: in `change`, a `.` stands for the same side of this formula."""
        change = parse(change)
        left = self.response
        if change.left is not None and change.left.kind != "dot":
            left = replace_dot(change.left.text, self._operand_response(change.left))
        changed = parse(_join(left, replace_dot(change.right.text, f"({self.right.text})")))
        # Until `.` is expanded, `. - x` cannot be simplified without losing the `- x`.
        return changed if changed.has_dot else parse(changed.term_by_term())

    def term_by_term(self) -> str:
        """The formula written as a plain sum of its terms."""
        labels = [*(term.label for term in self.terms), *(node.text for node in self.smooth_nodes)]
        labels += [*(bar.label for bar in self.random), *self.offsets]
        if not labels:
            return _join(self.response, str(int(self.intercept)))
        return _join(self.response, " + ".join(labels) + ("" if self.intercept else " - 1"))

    def _operand_response(self, within: Node) -> str:
        """The response as it must be written to keep its meaning inside another expression."""
        if self.left is None:
            return "."
        beside_operator = any(
            node.kind in ("chain", "unary") and any(child.kind == "dot" for child in node.children)
            for node in within.walk()
        )
        return f"({self.left.text})" if beside_operator and self.left.kind in ("chain", "unary") else self.left.text


def parse(text: str | Formula) -> Formula:
    """Read an R formula. Any text gives a `Formula` or an `InputError`; none of it is run."""
    if isinstance(text, Formula):
        return text
    if not isinstance(text, str):
        raise InputError(f"The formula must be text such as 'y ~ x', not {type(text).__name__}.")
    return _parse(text)


@lru_cache(maxsize=512)
def _parse(source: str) -> Formula:
    left, right = parse_sides(source)
    text = _join(None if left is None else left.text, right.text)
    check_length(text)
    return Formula(text, left, right, *expand(right, source))


def _join(left: str | None, right: str) -> str:
    return f"~ {right}" if left is None else f"{left} ~ {right}"


@lru_cache(maxsize=64)
def expand_dot(formula: Formula, names: tuple[str, ...], response: Node | None, terms: str | None = None) -> Formula:
    """Replace `.` by `terms`, or else by every column that the response does not use."""
    for node in formula.right.walk():
        if node.kind == "call" and "." in (inner.text for inner in node.walk()):
            raise InputError(f"'.' stands for a sum of terms, so it cannot be used inside {node.text}.")
        # A misspelling in `. - x` would otherwise leave x in the model unnoticed.
        if node.kind == "chain" and "-" in node.value:
            for operator, operand in zip(node.value, node.children[1:]):
                if operator == "-" and operand.kind == "name" and operand.value not in names:
                    raise unknown_column(operand.value, names)
    for bar in formula.random:
        if any("." in term.variables for term in (*bar.terms, bar.grouping)):
            raise InputError(f"'.' stands for a sum of terms, so it cannot be used inside {bar.label}.")
    taken = () if response is None else response.names
    others = terms or " + ".join(quote_name(name) for name in names if name not in taken)
    if not others:
        raise InputError("'.' stands for all other columns, but the table has none beside the response.")
    expanded = parse(_join(formula.response, replace_dot(formula.right.text, f"({others})")))
    plain = expanded.term_by_term()
    # The plain sum reads better, but it can reorder the variables of an interaction, and so its columns.
    if len(plain) <= len(expanded.text) and all(len(term.variables) == 1 for term in expanded.terms):
        return parse(plain)
    return expanded
