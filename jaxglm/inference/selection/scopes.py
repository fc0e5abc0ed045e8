"""The fixed terms that a search may add to a model, or drop from it."""

from collections.abc import Iterable
from dataclasses import replace

from jaxglm.design import Formula, Term, parse
from jaxglm.errors import InputError
from jaxglm.fitting import Record

Terms = tuple[Term, ...]


def scope_terms(fit: Record, scope: str | Formula | Iterable[str]) -> Terms:
    """The fixed terms of a formula, in which `.` is the fit's own fixed terms, or of a list of labels."""
    if isinstance(scope, list | tuple):
        scope = " + ".join(map(str, scope)) or "1"
    if not isinstance(scope, str | Formula):
        raise InputError(f"The scope must be a formula such as '~ a + b', not {type(scope).__name__}.")
    fixed = parse(replace(fit.formula, random=(), offset_nodes=()).term_by_term())
    formula = fixed.update(scope if "~" in str(scope) else f"~ {scope}")
    foreign = [bar.label for bar in formula.random if bar not in fit.formula.random]
    if foreign := foreign + [offset for offset in formula.offsets if offset not in fit.formula.offsets]:
        raise InputError(f"A scope holds fixed terms, and {foreign[0]} is not one. Fit both models and use jg.anova.")
    return formula.terms


def droppable(terms: Terms) -> list[Term]:
    """Those that no other term contains."""
    return [term for term in terms if not any(term.key < other.key for other in terms)]


def addable(terms: Terms, upper: Terms) -> list[Term]:
    """Those of `upper` that are absent, and whose margins in `upper` are all present."""
    absent = [term for term in upper if term not in terms]
    return [term for term in absent if not any(other.key < term.key for other in absent)]


def toggled(terms: Terms, term: Term) -> Terms:
    """With the term added or removed, in R's order."""
    if term in terms:
        return tuple(other for other in terms if other != term)
    return tuple(sorted((*terms, term), key=lambda each: len(each.key)))
