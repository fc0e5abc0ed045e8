"""Reading `correlation="ar1(time | id)"`, and the covariance term of an `mmrm` formula."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from jaxglm.design import Formula, parse, parse_expression
from jaxglm.design.parser import parse_sides
from jaxglm.design.syntax import Node
from jaxglm.design.table import suggest
from jaxglm.errors import InputError
from jaxglm.model.residuals import STRUCTURES, Structure
from jaxglm.model.residuals.distance import ByDistance

# mmrm's names, each with its correlation and whether every visit has its own SD.
_MMRM = {f"{name}h": (name, True) for name in ("cs", "ar1", "toep", "ad")} | {"sp_exp": ("exp", False)}
_MMRM_ONLY = {"us": ("us", True)}
_NLME = {
    "corAR1": "ar1(time | id)",
    "corCAR1": "exp(time | id)",
    "corCompSymm": "cs(id)",
    "corSymm": "us(visit | id)",
    "corExp": "exp(x + y | id)",
    "corGaus": "gau(x + y | id)",
    "corARMA": "toep(visit | id)",
}
_NLME_FORM = re.compile(r"^(\s*\w+\()\s*(form\s*=\s*)?~")  # as in ar1(form = ~ time | id)
# By the kind of position: the least and the most variables before the bar, and an example.
_FORMS = {"none": (0, 1, "id"), "steps": (1, 1, "visit | id"), "coordinates": (1, 99, "x + y | id")}
_TRUTH = {"True": True, "TRUE": True, "T": True, "False": False, "FALSE": False, "F": False}


class CorrelationTerm(NamedTuple):
    """A residual structure as it was typed.

    Attributes:
        groups: The variables whose combinations are the groups. In `mmrm` the first may be the `arm`.
        by_visit: Whether each visit has its own SD.
        in_mmrm: Whether mmrm's conventions apply.
    """

    label: str
    structure: Structure
    positions: tuple[Node, ...]
    groups: tuple[Node, ...]
    arm: Node | None
    by_visit: bool
    in_mmrm: bool

    @staticmethod
    def read(text: Any, functions: Mapping[str, Any] | None = None, *, in_mmrm: bool = False) -> "CorrelationTerm":
        if not isinstance(text, str):
            raise InputError(f"correlation must be text such as 'ar1(time | id)', not {text!r}.")
        if (habit := text.partition("(")[0].strip().removeprefix("nlme::")) in _NLME:
            raise InputError(f"For nlme's {habit}, write correlation={_NLME[habit]!r} with your columns' names.")
        call = parse_expression(_NLME_FORM.sub(r"\1", text))
        if call.kind != "call":
            raise InputError(f"correlation must be one structure, such as 'ar1(time | id)', not {text!r}.")
        structure, by_visit = _structure(call.value, functions if isinstance(functions, Mapping) else {}, in_mmrm)
        structure = _with_options(structure, call)
        kind = "steps" if by_visit else structure.position
        left, right = _sides(call, has_position=kind != "none")
        positions = [part for node in left if node.text != "1" for part in _operands(node, "+")]
        groups = _operands(right, "/", ":") if right else []
        least, most, example = _FORMS[kind]
        if not ((left or right) and least <= len(positions) <= most and all(map(_is_variable, (*positions, *groups)))):
            raise InputError(
                f"{call.text} is not a residual structure as it stands. Write it like {call.value}({example})."
            )
        arm = None
        if in_mmrm and right is not None and right.kind == "chain" and right.value[0] == "/":
            if len(groups) > 2:
                raise InputError(f"{call.text} may have one arm and one subject, as in {call.value}(visit | arm / id).")
            arm = groups[0]
        return CorrelationTerm(call.text, structure, tuple(positions), tuple(groups), arm, by_visit, in_mmrm)

    @property
    def variables(self) -> list[str]:
        """What the design must evaluate for it."""
        return [*(node.text for node in self.positions), *map(as_labels, self.groups)]


def as_labels(node: Node) -> str:
    """The expression under which the design holds a grouping variable, as a factor."""
    return f"factor({node.text})"


def _sides(call: Node, *, has_position: bool) -> tuple[list[Node], Node | None]:
    """The arguments before the bar, and what follows it. In `cs(id)`, which has no position, the bar is implied."""
    arguments = [node for node, key in zip(call.children, call.keywords) if key is None]
    if arguments and _is_bar(arguments[-1]):
        left, right = arguments[-1].children
        return [*arguments[:-1], left], right
    return ([], arguments[0]) if len(arguments) == 1 and not has_position else (arguments, None)


def split_mmrm(formula: str | Formula, *, required: bool = False) -> tuple[Formula, str | None]:
    """An `mmrm` formula, or a change to one, without its covariance term; and that term, if one is added."""
    left, right = parse_sides(formula if isinstance(formula, str) else parse(formula).text)
    is_sum = right.kind == "chain" and right.value[0] in "+-"
    signed = list(zip(("+", *right.value), right.children)) if is_sum else [("+", right)]
    found = [node.text for sign, node in signed if sign == "+" and _is_covariance(node)]
    if len(found) > 1:
        raise InputError(f"A model has one residual structure, so not both {found[0]} and {found[1]}.")
    if required and not found:
        raise InputError(
            "jg.mmrm needs a covariance term in the formula, as in 'y ~ arm * visit + us(visit | id)', with the visit "
            f"alone before the bar. The structures are {', '.join([*STRUCTURES, *_MMRM])}."
        )
    if not found and (removed := [node.text for _, node in signed if _is_covariance(node)]):
        raise InputError(
            f"{removed[0]} cannot simply be taken out of the formula. Add another structure in its place, or use "
            "update(correlation=None) for independent residuals."
        )
    others = " ".join(f"{sign} {node.text}" for sign, node in signed if not _is_covariance(node)).removeprefix("+ ")
    return parse(f"{left.text if left else ''} ~ {others or 1}"), found[0] if found else None


def _is_covariance(node: Node) -> bool:
    """`us(visit | id)` is one, and a random term such as `us(1 + x | site)` is not."""
    if node.kind != "call" or node.value not in (*STRUCTURES, *_MMRM):
        return False
    bars = [child for child in node.children if _is_bar(child)]
    return bool(bars) and all(map(_is_variable, _operands(bars[0].children[0], "+", "-")))


def _is_bar(node: Node) -> bool:
    return node.kind == "chain" and node.value == ("|",)


def _is_variable(node: Node) -> bool:
    return node.kind in ("name", "call")


def _operands(node: Node, *operators: str) -> list[Node]:
    if node.kind == "chain" and set(node.value) <= set(operators) or node.kind == "brackets":
        return [operand for child in node.children for operand in _operands(child, *operators)]
    return [node]


def _structure(name: str, functions: Mapping[str, Any], in_mmrm: bool) -> tuple[Structure, bool]:
    """The structure of this name, and whether each visit has its own SD."""
    if isinstance(own := functions.get(name), Structure):
        return own, False
    base, by_visit = (_MMRM | _MMRM_ONLY if in_mmrm else _MMRM).get(name, (name, False))
    if base not in STRUCTURES:
        names = [*STRUCTURES, *_MMRM]
        raise InputError(
            f"{name} is no known residual structure.{suggest(name, names)} Choose from {', '.join(names)}, or pass "
            f"your own as functions={{{name!r}: jg.Correlation(function)}}."
        )
    return STRUCTURES[base], by_visit


def _with_options(structure: Structure, call: Node) -> Structure:
    for key, node in zip(call.keywords, call.children):
        if key is None:
            continue
        if key != "nugget" or not isinstance(structure, ByDistance):
            raise InputError(f"{call.value} has no option {key}. The only one is nugget=True, for exp and gau.")
        if node.text not in _TRUTH:
            raise InputError(f"nugget must be True or False, not {node.text}.")
        structure = replace(structure, nugget=_TRUTH[node.text])
    return structure
