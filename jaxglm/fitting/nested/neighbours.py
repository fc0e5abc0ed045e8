"""The models between a fit and its scope, all on the same rows: what `drop1`, `add1` and `step` search."""

from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from jaxglm.design import Formula, Matrix, Term, parse
from jaxglm.errors import warn
from jaxglm.fitting.likelihood import Likelihood
from jaxglm.fitting.nested.comparison import by_ml
from jaxglm.fitting.nested.fewer_columns import needs_largest, refit, restricted, start_from
from jaxglm.fitting.record import Record
from jaxglm.fitting.setup import Setup

Terms = tuple[Term, ...]
R = TypeVar("R", bound=Record)


def with_terms(formula: Formula, terms: Terms) -> Formula:
    return parse(replace(formula, terms=terms).term_by_term())


class Neighbours:
    """One design for a fit's terms and some more, with each model that has been fitted from it.

    Attributes:
        upper: All of the terms.
        notes: What a table should say of the rows.
    """

    def __init__(self, fit: Record, more: Terms = ()) -> None:
        self.fit, self._setup, self.notes = fit, fit.likelihood.setup, []
        self._maxima: dict[frozenset[Term], Record] = {}
        self._wald_fits: dict[frozenset[Term], Record] = {}
        own = fit.formula.terms
        if new := tuple(term for term in more if term not in own):
            self._setup = self._build(own + new, fit.likelihood.setup)
            if lost := fit.design.n_rows - self._setup.design.n_rows:
                used = self._setup.design.n_rows
                self.notes.append(f"{lost:,} rows lack a variable of the scope; every model uses the other {used:,}.")
                warn(self.notes[0], UserWarning)
        self.upper = self._setup.design.fixed.terms
        if not new:
            self._wald_fits[frozenset(own)], self._anchor = fit, by_ml(fit)
        elif needs_largest(self._setup):
            self._anchor, own = Record.of(Likelihood.maximised(self._setup, keep_nodes=True)), self.upper
        else:
            self._anchor = refit(self._setup_of(own), fit)
        self._maxima[frozenset(own)] = self._anchor

    def _build(self, terms: Terms, rows_of: Setup) -> Setup:
        """A design of its own, on no other rows than those of `rows_of`."""
        spec, design = self.fit.specification, rows_of.design
        spec = replace(spec, formula=with_terms(self.fit.formula, terms), start=None)
        setup = Setup.build(spec, design.table, design.rows).with_nodes(self.fit.nagq)
        missing = np.union1d(design.missing_rows, setup.design.missing_rows)
        return replace(setup, design=replace(setup.design, missing_rows=missing))

    def _setup_of(self, terms: Terms) -> Setup:
        upper = self._setup.design.fixed
        by_key = {term: position for position, term in enumerate(upper.terms, 1)}
        order = [0, *(by_key[term] for term in terms)]
        positions = np.concatenate([np.flatnonzero(upper.assign == position) for position in order])
        own = Matrix(tuple(upper.terms[j - 1] for j in order[1:]), upper.intercept, upper.variables, upper.n_rows)
        # A factor's coding depends on the other terms: without `x`, `x:f` takes a slope for every level.
        if own.names == tuple(upper.names[j] for j in positions):
            return restricted(self._setup, positions)
        return self._build(terms, self._setup)

    def maximum(self, terms: Terms, near: Terms | None = None) -> Record:
        """The maximum likelihood with these terms, searched from that with the terms `near`."""
        if (key := frozenset(terms)) not in self._maxima:
            source = self._anchor if near is None or needs_largest(self._setup) else self.maximum(near)
            self._maxima[key] = refit(self._setup_of(terms), source)
        return self._maxima[key]

    def wald_fit(self, terms: Terms) -> Record:
        """The fit with these terms by the parent's own criterion, with its standard errors."""
        if (key := frozenset(terms)) not in self._wald_fits:
            setup = self._setup_of(terms)
            self._wald_fits[key] = Record.of(
                Likelihood.maximised(setup, start_from(setup, self.maximum(terms)), keep_nodes=True)
            )
        return self._wald_fits[key]

    def finish(self, terms: Terms, cls: type[R], path: Any) -> R:
        """The fit with these terms, as the caller would have made it from the same rows."""
        setup, found = self._build(terms, self._setup), self.maximum(terms)
        mean, theirs = setup.columns[0], found.likelihood.setup.columns[0]
        start = None
        if (
            mean.names == tuple(theirs.names[j] for j in theirs.kept)
            and np.abs(found.likelihood.solution.step).max() < 1e-2
        ):
            start = np.concatenate(
                [
                    mean.part(theirs.coef(found.likelihood.solution.x[: theirs.predictor.width])[theirs.kept]),
                    found.likelihood.solution.x[theirs.predictor.width :],
                ]
            )
        chosen = cls.of(
            Likelihood.maximised(setup.with_nodes(1) if self.fit.specification.nagq == "auto" else setup, start), path
        )
        chosen.diagnostics.warn()
        return chosen


def with_random_terms(fit: Record, labels: list[str]) -> Record:
    """The fit with other random terms, or none, on the same rows and by the same criterion."""
    formula = parse(" + ".join([replace(fit.formula, random=()).term_by_term(), *labels]))
    spec = replace(
        fit.specification, kind=fit.kind if labels else fit.kind.removesuffix("er"), formula=formula, start=None, nagq=1
    )
    setup = Setup.build(spec, fit.design.table, fit.design.rows).with_nodes(fit.nagq)
    likelihood = Likelihood.maximised(setup, keep_nodes=True)
    # Without random terms, `loglik` would follow the conventions of R's glm.
    return Record(spec, setup.design.recipe, likelihood, known={"loglik": likelihood.criterion})
