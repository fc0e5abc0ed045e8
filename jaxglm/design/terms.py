"""R's algebra of terms: what `+ - * : / ^ %in%` and bars mean on the right of a formula."""

from __future__ import annotations

from collections.abc import Container, Hashable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from jaxglm.design import syntax
from jaxglm.design.functions import FUNCTIONS
from jaxglm.design.limits import MAX_EXPANSION_STEPS, MAX_TERMS
from jaxglm.design.parser import formula_error
from jaxglm.design.syntax import Node
from jaxglm.errors import InputError

_TERM_OPERATORS = {"+", "-", "*", "/", ":", "^", "%in%"}
SMOOTHS = frozenset(["s", "te", "ti", "t2"])


@dataclass(frozen=True)
class Term:
    """A variable or an interaction of variables. `a:b` equals `b:a`."""

    key: frozenset[str] = field(repr=False)
    variables: tuple[str, ...] = field(compare=False)
    nodes: tuple[Node, ...] = field(compare=False, repr=False)

    @classmethod
    def of(cls, nodes: Iterable[Node]) -> Term:
        nodes = tuple(nodes)
        labels = tuple(node.text for node in nodes)
        return cls(frozenset(labels), labels, nodes)

    @cached_property
    def label(self) -> str:
        """The term as a formula spells it."""
        return ":".join(self.variables)

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """The names that the term reads: `x` and `g` for `log(x):g`."""
        return tuple(dict.fromkeys(name for node in self.nodes for name in node.names))

    def contains(self, other: Term) -> bool:
        """Whether `other` is this term or one of its margins."""
        return other.key <= self.key


class Places(Term):
    """The grouping of `matern(1 | east + north)`, whose variables are coordinates. It equals no interaction."""

    @cached_property
    def label(self) -> str:
        return " + ".join(self.variables)


@dataclass(frozen=True)
class Bar:
    """One random-effect term as written, for one grouping factor. `(x | g)` equals `(1 + x | g)`.

    Attributes:
        tag: The `p` of `(1 | p | g)`. Terms that share it and a grouping factor have correlated effects.
        nu: The smoothness of a `matern` term, whose `structure` is that of the effects at one place.
        target: Among a recipe's bars, the submodel that this one stands in, or "" for the main formula.
    """

    key: Hashable = field(repr=False)
    label: str = field(compare=False)
    structure: str = field(compare=False, repr=False)
    intercept: bool = field(compare=False, repr=False)
    terms: tuple[Term, ...] = field(compare=False, repr=False)
    grouping: Term = field(compare=False, repr=False)
    tag: str | None = field(default=None, compare=False, repr=False)
    nu: float | None = field(default=None, compare=False, repr=False)
    target: str = ""

    @cached_property
    def group(self) -> str:
        """The name of the grouping factor, without backticks."""
        return (" + " if isinstance(self.grouping, Places) else ":").join(node.title for node in self.grouping.nodes)


class Expansion(NamedTuple):
    intercept: bool
    terms: tuple[Term, ...]
    bars: tuple[Bar, ...]
    offsets: tuple[Node, ...]
    smooths: tuple[Node, ...]


# An ordered set of terms, each a set of positions in `_Expander.atoms`.
_Terms = dict[frozenset[int], None]


def expand(node: Node, source: str, smooth_names: Container[str] = SMOOTHS) -> Expansion:
    """The terms of a right-hand side, in R's order. `source` is the formula, for error messages."""
    return _Expander(source, _Budget()).expand(node, smooth_names)


def _is_bar(node: Node) -> bool:
    return node.kind == "chain" and node.value[0] in ("|", "||")


def _is_offset(atom: Node | Bar) -> bool:
    return isinstance(atom, Node) and atom.kind == "call" and atom.value == "offset"


class _Budget:
    """Bounds the work of an expansion, which can be exponential in the length of the formula."""

    def __init__(self) -> None:
        self.steps = 0

    def spend(self, steps: int, n_terms: int) -> None:
        self.steps += steps
        if self.steps > MAX_EXPANSION_STEPS or n_terms > MAX_TERMS:
            size = f"at least {n_terms:,} terms" if n_terms > MAX_TERMS else f"at least {self.steps:,} steps"
            raise InputError(
                f"Expanding the formula gives {size}; the limits are {MAX_TERMS:,} terms and "
                f"{MAX_EXPANSION_STEPS:,} steps. Cross fewer variables, or stop at pairs, as in (a + b + c)^2."
            )


class _Expander:
    def __init__(self, source: str, budget: _Budget) -> None:
        self.source, self.budget = source, budget
        self.atoms: list[Node | Bar] = []  # in order of first appearance, which orders each interaction
        self.positions: dict[str | Bar, int] = {}
        self.standalone: set[int] = set()  # bars and offsets
        self.intercept = True

    def error(self, node: Node, problem: str) -> InputError:
        return formula_error(self.source, node.position, problem)

    def expand(self, node: Node, smooth_names: Container[str] = ()) -> Expansion:
        terms, bars, offsets, smooths = [], [], [], []
        for members in sorted(self.visit(node, adding=True), key=len):
            atoms = [self.atoms[position] for position in sorted(members)]
            if isinstance(atoms[0], Bar):
                bars.append(atoms[0])
            elif _is_offset(atoms[0]):
                offsets.append(atoms[0])
            elif len(atoms) == 1 and atoms[0].kind == "call" and atoms[0].value in smooth_names:
                smooths.append(atoms[0])
            else:
                terms.append(Term.of(atom for atom in atoms if isinstance(atom, Node)))
        return Expansion(self.intercept, tuple(terms), tuple(bars), tuple(offsets), tuple(smooths))

    def atom(self, atom: Node | Bar) -> frozenset[int]:
        position = self.positions.setdefault(atom if isinstance(atom, Bar) else atom.text, len(self.atoms))
        if position == len(self.atoms):
            self.atoms.append(atom)
            if isinstance(atom, Bar) or _is_offset(atom):
                self.standalone.add(position)
        return frozenset([position])

    def visit(self, node: Node, adding: bool) -> _Terms:
        """`adding` is false to the right of a minus, where `1` removes the intercept and `0` restores it."""
        if node.kind == "constant":
            if node.value not in (0, 1):
                hint = "quote a name with `backticks`" if isinstance(node.value, str) else "put arithmetic inside I()"
                raise self.error(node, f"The only constants that can be terms are 0 and 1; {hint}")
            self.intercept = adding == bool(node.value)
            return {}
        if node.kind == "brackets":
            inner = node.children[0]
            return self.bars(inner) if _is_bar(inner) else self.visit(inner, adding)
        if _is_bar(node):
            raise self.error(
                node,
                "A random effect needs its own brackets, as in y ~ x + (1 | g). For nlme's varIdent(form = ~ 1 | g), "
                'which is no random effect, write submodels={"sigma": "~ g"}',
            )
        if node.kind == "call" and node.value not in FUNCTIONS and node.children and _is_bar(node.children[0]):
            if node.value == "matern":
                return self.field(node)
            if len(node.children) == 1:
                return self.bars(node.children[0], node.value)
        if node.kind == "unary" and node.value != "!":
            terms = self.visit(node.children[0], adding == (node.value == "+"))
            return terms if node.value == "+" else {}
        if node.kind == "chain" and _TERM_OPERATORS.issuperset(node.value):
            return self.chain(node, adding)
        if node.kind in ("chain", "unary"):
            node = syntax.brackets(node, node.position)  # so that the label can be pasted into a formula
        return {self.atom(node): None}

    def chain(self, node: Node, adding: bool) -> _Terms:
        left = self.visit(node.children[0], adding)
        for operator, operand in zip(node.value, node.children[1:]):
            if operator == "^":
                left = self.power(left, operand)
                continue
            right = self.visit(operand, adding != (operator == "-"))
            if operator == "+":
                left.update(right)
            elif operator == "-":
                for term in right:
                    left.pop(term, None)
            elif not (left and right):
                raise self.error(operand, f"{operator!r} needs a term on each side; put arithmetic inside I()")
            elif operator == ":":
                left = self.pairs(left, right, operand)
            elif operator == "*":
                left = left | right | self.pairs(left, right, operand)
            elif operator == "/":
                left = left | self.pairs(self.merged(left), right, operand)
            else:
                left = self.pairs(left, self.merged(right), operand)
            self.budget.spend(len(right), len(left))
        return left

    def merged(self, terms: _Terms) -> _Terms:
        """The one interaction of every variable in these terms."""
        self.budget.spend(sum(map(len, terms)), 0)
        return {frozenset().union(*terms): None}

    def pairs(self, left: _Terms, right: _Terms, node: Node) -> _Terms:
        if self.standalone and any(not self.standalone.isdisjoint(term) for term in (*left, *right)):
            raise self.error(node, "A random effect or an offset cannot be part of an interaction")
        right_size = sum(map(len, right))
        result: _Terms = {}
        for term in left:
            result.update(dict.fromkeys(map(term.union, right)))
            self.budget.spend(len(term) * len(right) + right_size, len(result))
        return result

    def power(self, base: _Terms, exponent: Node) -> _Terms:
        while exponent.kind == "brackets":
            exponent = exponent.children[0]
        if not isinstance(exponent.value, float) or exponent.value < 1 or exponent.value % 1:
            raise self.error(exponent, "'^' crosses terms and needs a whole number; for a power write I(x^p)")
        result = base
        for _ in range(min(int(exponent.value) - 1, len(base))):
            result = self.pairs(base, result, exponent)
        return result

    def bars(self, node: Node, structure: str | None = None) -> _Terms:
        operator, tag = node.value[0], self.tag(node)
        effects, groups = self.sides(node, structure)
        prefix = syntax.quote_name(structure) if structure else ""
        structure = structure or ("diag" if operator == "||" else "us")
        left = " | ".join(child.text for child in node.children[:-1])
        self.budget.spend(len(groups.terms) * len(left), 0)
        result: _Terms = {}
        for grouping in groups.terms:
            key = (structure, effects.intercept, frozenset(effects.terms), grouping, tag)
            label = f"{prefix}({left} {operator} {grouping.label})"
            result[self.atom(Bar(key, label, structure, effects.intercept, effects.terms, grouping, tag))] = None
        return result

    def tag(self, node: Node) -> str | None:
        if len(node.children) == 2:
            return None
        tag = node.children[1]
        if node.value != ("|", "|") or tag.kind not in ("name", "constant"):
            problem = "A random effect has one bar, or two around a tag as in (1 | p | g)"
            raise self.error(node.children[2], f"{problem}; for nested groups write (1 | a/b)")
        return tag.title

    def sides(self, node: Node, structure: str | None) -> tuple[Expansion, Expansion]:
        """What stands to the left of the bars, and to the right."""
        if structure and node.value[0] == "||":
            raise self.error(node, f"{structure}() sets the covariance itself, so it takes a single bar")
        effects, groups = (_Expander(self.source, self.budget).expand(node.children[side]) for side in (0, -1))
        if effects.bars or effects.offsets or groups.bars or groups.offsets:
            raise self.error(node, "A random effect cannot hold an offset or another random effect")
        if not (effects.intercept or effects.terms):
            raise self.error(node, "This random effect has nothing to the left of its bar; write (1 | g) or (x | g)")
        if not groups.terms:
            raise self.error(node.children[-1], "A grouping factor must follow the bar, as in (1 | g)")
        return effects, groups

    def field(self, call: Node) -> _Terms:
        """A `matern` term, where the sum after the bar lists the coordinates."""
        node, *options = call.children
        usage = "as in matern(1 | east + north, nu = 0.5)"
        effects, axes = self.sides(node, None)
        if len(node.children) > 2 or any(len(axis.nodes) > 1 for axis in axes.terms):
            raise self.error(node.children[1], f"A sum of coordinates must follow the bar, {usage}")
        nu = options[0].value if options else 0.5
        if call.keywords[1:] not in ((), (None,), ("nu",)) or not isinstance(nu, float):
            raise self.error(options[-1], f"The only option is nu, which takes a plain number, {usage}")
        places, structure = Places.of(axis.nodes[0] for axis in axes.terms), "us" if node.value == ("|",) else "diag"
        key = (structure, effects.intercept, frozenset(effects.terms), places, nu)
        return {self.atom(Bar(key, call.text, structure, effects.intercept, effects.terms, places, nu=nu)): None}
