"""The models between a fit and its scope, all on the same rows: what `drop1`, `add1` and `step` search."""

from collections.abc import Iterable
from dataclasses import replace
from typing import TypeVar

import numpy as np

from jaxglm.design import Formula, Matrix, Term, parse
from jaxglm.errors import InputError, warn
from jaxglm.fitting.record import Record
from jaxglm.fitting.setup import Setup
from jaxglm.inference.comparison import by_ml
from jaxglm.inference.selection.refits import needs_largest, refit, restricted, start_from
from jaxglm.inference.selection.three_tests import (
    Method,
    constraints,
    embedding,
    likelihood_ratio,
    nested_test,
    scaled_test,
)
from jaxglm.inference.wald.contrasts import Test

Terms = tuple[Term, ...]
R = TypeVar("R", bound=Record)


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


def with_terms(formula: Formula, terms: Terms) -> Formula:
    return parse(replace(formula, terms=terms).term_by_term())


class Neighbours:
    """One design for a fit's terms and some more, with each model that has been fitted from it.

    Attributes:
        upper: All of the terms.
        notes: What a table should say of the rows.
    """

    def __init__(self, fit: Record, more: Terms = ()) -> None:
        self.fit, self.setup, self.notes = fit, fit.setup, []
        self._maxima: dict[frozenset[Term], Record] = {}
        self._wald_fits: dict[frozenset[Term], Record] = {}
        own = fit.formula.terms
        if new := tuple(term for term in more if term not in own):
            self.setup = self._build(own + new, fit.setup)
            if lost := fit.setup.design.n_rows - self.setup.design.n_rows:
                used = self.setup.design.n_rows
                self.notes.append(f"{lost:,} rows lack a variable of the scope; every model uses the other {used:,}.")
                warn(self.notes[0], UserWarning)
        self.upper = self.setup.design.fixed.terms
        if not new:
            self._wald_fits[frozenset(own)], self._anchor = fit, by_ml(fit)
        elif needs_largest(self.setup):
            self._anchor, own = Record.from_setup(self.setup, warn=False), self.upper
        else:
            self._anchor = refit(self._setup_of(own), fit)
        self._maxima[frozenset(own)] = self._anchor

    def _build(self, terms: Terms, rows_of: Setup) -> Setup:
        """A design of its own, on no other rows than those of `rows_of`."""
        spec, design = self.fit.specification, rows_of.design
        spec = replace(spec, formula=with_terms(self.fit.formula, terms), start=None)
        setup = Setup.build(spec, design.table, design.rows)
        missing = np.union1d(design.missing_rows, setup.design.missing_rows)
        return replace(setup, design=replace(setup.design, missing_rows=missing))

    def _setup_of(self, terms: Terms) -> Setup:
        upper = self.setup.design.fixed
        by_key = {term: position for position, term in enumerate(upper.terms, 1)}
        order = [0, *(by_key[term] for term in terms)]
        positions = np.concatenate([np.flatnonzero(upper.assign == position) for position in order])
        own = Matrix(tuple(upper.terms[j - 1] for j in order[1:]), upper.intercept, upper.variables, upper.n_rows)
        # A factor's coding depends on the other terms: without `x`, `x:f` takes a slope for every level.
        if own.names == tuple(upper.names[j] for j in positions):
            return restricted(self.setup, positions)
        return self._build(terms, self.setup)

    def maximum(self, terms: Terms, near: Terms | None = None) -> Record:
        """The maximum likelihood with these terms, searched from that with the terms `near`."""
        if (key := frozenset(terms)) not in self._maxima:
            source = self._anchor if near is None or needs_largest(self.setup) else self.maximum(near)
            self._maxima[key] = refit(self._setup_of(terms), source)
        return self._maxima[key]

    def _wald_fit(self, terms: Terms) -> Record:
        if (key := frozenset(terms)) not in self._wald_fits:
            setup = self._setup_of(terms)
            self._wald_fits[key] = Record.from_setup(setup, start_from(setup, self.maximum(terms)), warn=False)
        return self._wald_fits[key]

    def test(self, current: Terms, term: Term, method: Method) -> Test:
        """Of adding or dropping the term, with the conventions of R's `add1` and `drop1`."""
        other, n_rows = toggled(current, term), self.setup.design.n_rows
        here, there = self.maximum(current), self.maximum(other, current)
        small, big = (there, here) if term in current else (here, there)
        df, own, theirs = big.n_params - small.n_params, small.setup.columns[0], big.setup.columns[0]
        if own.frame is not theirs.frame and (self.fit.specification.firth or embedding(own, theirs, n_rows) is None):
            return Test.of(np.nan, df)
        if method.is_wald:
            fit = self._wald_fit(current if term in current else other)
            contrasts = constraints(own, fit.setup.columns[0], n_rows)
            return Test.of(np.nan, df) if contrasts is None else method.wald(fit).jointly(contrasts)
        if method.test == "f":
            mean_deviance = big.deviance / big.df_resid if big.df_resid else np.nan
            return scaled_test(small.deviance - big.deviance, df, mean_deviance, big.df_resid)
        if method.test == "lrt" and big.family.name == "gaussian":
            return likelihood_ratio(small, big)
        return nested_test(small, big, method.test, here)

    def finish(self, terms: Terms, cls: type[R]) -> R:
        """The fit with these terms, as the caller would have made it from the same rows."""
        setup, found = self._build(terms, self.setup), self.maximum(terms)
        mean, theirs = setup.columns[0], found.setup.columns[0]
        start = None
        if mean.names == tuple(theirs.names[j] for j in theirs.kept) and np.abs(found.solution.step).max() < 1e-2:
            start = np.concatenate([mean.part(found.beta[theirs.kept]), found.solution.x[theirs.predictor.width :]])
        return cls.from_setup(setup, start)
