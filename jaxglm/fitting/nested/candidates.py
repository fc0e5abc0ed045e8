"""The terms that `add1` and `step` may add, read a few at a time so that no design holds them all."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jaxglm.design import Matrix, Term
from jaxglm.design.builder import variable_part
from jaxglm.design.evaluate import Evaluator
from jaxglm.design.factor import Factor
from jaxglm.design.frame import Frame
from jaxglm.design.sources import as_table
from jaxglm.fitting.nested.components import Component, Terms
from jaxglm.fitting.record import Record

_CELLS = 1 << 20  # how many of the table's cells are converted at once
_WIDEST = 32  # A candidate with more columns gains nothing from a batch.


class Candidate(NamedTuple):
    """A term's columns on the fit's rows, shaped (columns, rows). Where it is not `present` they hold their means."""

    columns: np.ndarray
    present: np.ndarray


def toggled(terms: Terms, term: Term) -> Terms:
    """The terms with this one added if it is absent and removed if it is present, in R's order."""
    if term in terms:
        return tuple(other for other in terms if other != term)
    return tuple(sorted((*terms, term), key=lambda each: len(each.key)))


def survey(fit: Record, component: Component, terms: Sequence[Term]) -> tuple[np.ndarray, set[Term]]:
    """The positions in the table of the fit's rows that lack any of the terms, and the terms that can add nothing."""
    lacking, idle, intercept = np.zeros(fit.design.table.n_rows, bool), set(), component.formula(fit).intercept
    for term, frame in _frames(fit, terms):
        lacking[frame.missing_rows] = True
        if _is_idle(term, frame, intercept):
            idle.add(term)
    return np.flatnonzero(lacking), idle


def candidates(fit: Record, terms: Sequence[Term]) -> Iterator[Candidate | None]:
    """Each term as columns to put beside the mean's; None for one that needs a design of its own."""
    fixed = fit.design.fixed
    for term, frame in _frames(fit, terms):
        lacking = np.zeros(frame.table.n_rows, bool)
        lacking[frame.missing_rows] = True
        present = ~fit.design.kept(lacking)
        if _is_idle(term, frame, fixed.intercept):
            yield Candidate(np.zeros((0, fixed.n_rows)), present)
            continue
        parts = {label: variable_part(label, frame, fit.specification.contrasts) for label in term.variables}
        grown = Matrix(toggled(fixed.terms, term), fixed.intercept, {**fixed.variables, **parts}, frame.n_rows)
        is_new = grown.assign == grown.terms.index(term) + 1
        # A factor's coding depends on the other terms, so a new term may change the columns of an old one.
        is_recoded = grown.n_columns - is_new.sum() != fixed.n_columns
        if is_recoded or is_new.sum() > _WIDEST or term.label == fit.formula.response:
            yield None
            continue
        grown.write(values := np.empty((is_new.sum(), frame.n_rows)), np.flatnonzero(is_new))
        columns = values.mean(1, keepdims=True).repeat(fixed.n_rows, 1)
        columns[:, present] = values
        yield Candidate(columns, present)


def _is_idle(term: Term, frame: Frame, intercept: bool) -> bool:
    """Whether the term has no rows or is a factor with one level. A design would refuse it, but a scan must go on."""
    value = frame.variables.get(term.label)
    return not frame.n_rows or (intercept and isinstance(value, Factor) and not np.ptp(frame.kept(value.codes)))


def _frames(fit: Record, terms: Sequence[Term]) -> Iterator[tuple[Term, Frame]]:
    """Each term's variables, on those of the fit's rows that have them."""
    table, spec = fit.design.table, fit.specification
    step = max(_CELLS // table.n_rows, 1)
    for block in (terms[start : start + step] for start in range(0, len(terms), step)):
        # A table keeps every column that it converts, so these are read through a copy that does not last.
        names = list(dict.fromkeys(name for term in block for name in term.columns))
        source = as_table(table.to_pandas(names)) if all(name in table for name in names) else table
        for term in block:
            frame = Frame(Evaluator(source, spec.functions or {}))
            frame.add_terms([term])
            frame.select(fit.design.rows, missing=spec.missing)
            yield term, frame
