"""The fixed terms that a search may add to a model, or drop from it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from jaxglm.design import Formula, Term, parse
from jaxglm.design.limits import MAX_LENGTH
from jaxglm.design.parser import parse_sides
from jaxglm.design.syntax import quote_name
from jaxglm.errors import InputError
from jaxglm.fitting import Component, Record

Terms = tuple[Term, ...]

_AT_ONCE = 500  # A scope is parsed this many terms at a time, to stay within the limits of one formula.


def scope_terms(fit: Record, component: Component, scope: str | Formula | Iterable[str]) -> Terms:
    """The fixed terms of a formula, in which `.` is the fit's own fixed terms, or of a list of labels."""
    own = component.formula(fit)
    fixed = parse(replace(own, random=(), offset_nodes=(), smooth_nodes=()).term_by_term())
    terms: list[Term] = []
    for text in _formulas(fit, scope):
        formula = fixed.update(text)
        foreign = [bar.label for bar in formula.random if bar not in own.random]
        foreign += [node.text for node in formula.smooth_nodes]
        if foreign := foreign + [offset for offset in formula.offsets if offset not in own.offsets]:
            raise InputError(
                f"A scope holds fixed terms, and {foreign[0]} is not one. Fit both models and use jg.anova."
            )
        terms += formula.terms
    return tuple(sorted(dict.fromkeys(terms), key=lambda term: len(term.key)))


def _formulas(fit: Record, scope: Any) -> list[str]:
    """The scope as a few formulas, since a scan may have more terms than one model can."""
    if isinstance(scope, str | Formula):
        text = str(scope) if "~" in str(scope) else f"~ {scope}"
        if len(text) > MAX_LENGTH:
            raise InputError(
                f"The scope has {len(text):,} characters. Pass so many terms as a list, one in each entry."
            )
        right = parse_sides(text)[1]
        is_sum = right.kind == "chain" and set(right.value) == {"+"}
        pieces = [child.text for child in right.children] if is_sum else [right.text]
    elif pd.api.types.is_list_like(scope, allow_sets=False) and not isinstance(scope, dict):
        pieces = [quote_name(label) if label in fit.design.table else label for label in map(str, scope)]
    else:
        raise InputError(f"The scope must be a formula such as '~ a + b' or a list, not {type(scope).__name__}.")
    return ["~ " + " + ".join(pieces[start : start + _AT_ONCE]) for start in range(0, len(pieces), _AT_ONCE)]


def _margins(terms: Sequence[Term]) -> Iterator[tuple[Term, Term]]:
    """Every pair of a term and another that contains it. Only terms that share its rarest variable are looked at."""
    holders = defaultdict(list)
    for term in terms:
        for variable in term.key:
            holders[variable].append(term)
    for inner in terms:
        yield from (
            (inner, outer) for outer in min(map(holders.__getitem__, inner.key), key=len) if inner.key < outer.key
        )


def droppable(terms: Terms) -> list[Term]:
    """The terms that no other term contains."""
    contained = {inner for inner, _ in _margins(terms)}
    return [term for term in terms if term not in contained]


def addable(terms: Terms, upper: Terms) -> list[Term]:
    """The terms of `upper` that are absent, and whose margins in `upper` are all present."""
    present = set(terms)
    absent = [term for term in upper if term not in present]
    waiting = {outer for _, outer in _margins(absent)}
    return [term for term in absent if term not in waiting]
