"""The models one term away from a fit, all on the same rows: what `drop1`, `add1` and `step` search."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Self, TypeVar

import numpy as np

from jaxglm.design import Matrix, Term, parse
from jaxglm.errors import InputError
from jaxglm.fitting.likelihood import Likelihood
from jaxglm.fitting.nested.candidates import survey, toggled
from jaxglm.fitting.nested.comparison import by_ml
from jaxglm.fitting.nested.components import Component, Terms, with_formulas, written_formulas
from jaxglm.fitting.nested.fewer_columns import Omissions, is_least_squares, needs_largest, refit, start_from
from jaxglm.fitting.nested.scan import Addition, additions, can_be_batched
from jaxglm.fitting.record import Record
from jaxglm.fitting.setup import Setup
from jaxglm.runtime.batches import run_blocks

R = TypeVar("R", bound=Record)

_FEW = 32  # Up to this many new terms are put in one design.
_MANY = 100  # From this many candidates, a batch repays its compilation.
_WITHOUT_EFFECTS = {"lmer": "lm", "glmer": "glm", "nlmer": "nls"}


class Neighbours:
    """A current model, and those that one more term or one fewer gives. No neighbour is kept, so memory is bounded.

    Attributes:
        terms: The current model's terms, in the component that changes.
        here: The current model, fitted by ML.
        lost: The number of the fit's rows that every model leaves out.
    """

    def __init__(self, fit: Record, component: Component, more: Sequence[Term] = (), share: bool | None = None) -> None:
        """`more` are the terms that may be added.

        If they `share` one design, every refit only masks columns of it. By default they do so if they are few.
        """
        self.fit, self.component, self.terms = fit, component, component.formula(fit).terms
        own, self._setup = set(self.terms), fit.likelihood.setup
        new = tuple(term for term in more if term not in own)
        lacking, self._idle = survey(fit, component, new)
        new = tuple(term for term in new if term not in self._idle)
        self._only_drops = not new
        self._shares = bool(new) and (len(new) <= _FEW if share is None else share)
        self.lost = len(lacking)
        if self.lost == fit.design.n_rows:
            raise InputError(
                "Every row lacks some variable of the scope. Fill the gaps or shorten the scope; or use "
                "jg.add1(..., rows='own'), which tests each term on the rows that have it."
            )
        if not (self.lost or self._shares):
            self._largest = self.here = by_ml(fit)
            self._setup, self.wald_fit = self.here.likelihood.setup, fit
            return
        self._setup = self._build_by_ml(self.terms + new * self._shares, lacking)
        if self._shares and needs_largest(self._setup):
            self._largest = Record.of(Likelihood.maximised(self._setup, keep_nodes=True))
            self.here = refit(self._setup_of(self.terms), self._largest)
        else:
            self._largest = self.here = refit(self._setup_of(self.terms), fit)

    def _build(self, terms: Terms, lacking: Any = ()) -> Setup:
        """A design of its own, on the rows in use but for those that are `lacking`."""
        design = self._setup.design
        rows, missing = design.rows, design.missing_rows
        if len(lacking):
            rows = np.setdiff1d(design.kept(np.arange(design.table.n_rows)), lacking)
            missing = np.union1d(missing, lacking)
        setup = Setup.build(self.component.specification(self.fit, terms), design.table, rows).with_nodes(self.fit.nagq)
        return replace(setup, design=replace(setup.design, missing_rows=missing))

    def _build_by_ml(self, terms: Terms, lacking: Any = ()) -> Setup:
        setup = self._build(terms, lacking)
        return setup.by_ml() if self.fit.reml else setup

    def _positions(self, terms: Terms) -> np.ndarray | None:
        """Where the columns of these terms lie in the design; None unless all are there."""
        upper = self.component.matrix(self._setup.design)
        by_key = {term: position for position, term in enumerate(upper.terms, 1)}
        if not all(term in by_key for term in terms):
            return None
        order = [0, *(by_key[term] for term in terms)]
        starts = np.searchsorted(upper.assign, np.arange(len(upper.terms) + 2)).tolist()
        positions = [column for j in order for column in range(starts[j], starts[j + 1])]
        if any(upper.is_factor.values()):
            # A factor's coding depends on the other terms: without `x`, `x:f` takes a slope for every level.
            own = Matrix(tuple(upper.terms[j - 1] for j in order[1:]), upper.intercept, upper.variables, upper.n_rows)
            if own.names != tuple(upper.names[j] for j in positions):
                return None
        return np.array(positions, int)

    def _setup_of(self, terms: Terms) -> Setup:
        if terms == self.component.matrix(self._setup.design).terms:
            return self._setup
        positions = self._positions(terms)
        return self._build_by_ml(terms) if positions is None else self.component.restricted(self._setup, positions)

    def neighbour(self, term: Term) -> Record:
        """The maximum likelihood with this term added or dropped."""
        if term in self._idle:
            return self.here
        setup = self._setup_of(toggled(self.terms, term))
        shares = needs_largest(setup) and setup.columns[0].frame is self._setup.columns[0].frame
        return refit(setup, self._largest if shares else self.here)

    def omission(self, term: Term) -> tuple[Record, np.ndarray] | None:
        """The statistics without a term, and the contrasts that it sets to 0, where those take no refit."""
        if self.omissions is None or (left := self._positions(toggled(self.terms, term))) is None:
            return None
        smaller = self.omissions.keeping(left)
        return None if smaller is None else (smaller, self.omissions.contrasts(left))

    @cached_property
    def omissions(self) -> Omissions | None:
        """The closed forms for dropping terms from the current model, if that is a least-squares fit."""
        if not is_least_squares(self._setup) or (positions := self._positions(self.terms)) is None:
            return None
        return Omissions(self.here, positions, self._largest)

    def additions(
        self, terms: Sequence[Term], wanted: str | None, batched: bool, has_gaps: bool, progress: bool | None
    ) -> Iterator[Addition | None]:
        """What batches find for each of many terms (see `scan.additions`); None where it takes a single fit."""
        is_whole = self.component == Component() and self.here.design.fixed.terms == self.terms
        if batched and is_whole and len(terms) >= _MANY and can_be_batched(self.here):
            return additions(self.here, terms, wanted, self.fit.reml, has_gaps, progress)
        if not progress and len(terms) <= _FEW:
            return (None for _ in terms)
        # The blocks hold no work. Running through them draws the progress bar while the caller makes the single fits.
        return (None for block in run_blocks(list, len(terms), 1, None, progress, threads=False) for _ in block)

    def alone(self, term: Term) -> Self | None:
        """The current model on the rows that have this term, in one design with it. None if it can add nothing."""
        if survey(self.wald_fit, self.component, [term])[1]:
            return None
        return type(self)(self.wald_fit, self.component, [term], share=True)

    def move(self, term: Term) -> None:
        """Make the model with this term added or dropped the current one."""
        terms = toggled(self.terms, term)
        if self._shares or self._only_drops:
            self.here = self.neighbour(term)
        else:
            self._setup = self._build_by_ml(terms)
            self._largest = self.here = refit(self._setup, self.here)
        self.terms = terms
        for name in ("wald_fit", "omissions"):
            vars(self).pop(name, None)

    @cached_property
    def wald_fit(self) -> Record:
        """The current model with its standard errors."""
        return self.with_errors(self.here)

    def with_errors(self, maximum: Record, term: Term | None = None) -> Record:
        """The current model or `neighbour(term)`, fitted by the parent's own criterion and with its standard errors."""
        setup = maximum.likelihood.setup
        if self.fit.likelihood.problem.border:  # only the model by REML has one, so it takes a design of its own
            terms = self.terms if term is None else toggled(self.terms, term)
            return Record.of(Likelihood.maximised(self._build(terms), keep_nodes=True))
        if self.fit.reml:
            spec, problem = replace(setup.specification, reml=True), replace(setup.problem, reml=1.0)
            setup = replace(setup, specification=spec, problem=problem)
        return Record.of(Likelihood.maximised(setup, start_from(setup, maximum), keep_nodes=True))

    def finish(self, cls: type[R], path: Any) -> R:
        """The current model, as the caller would have fitted it to the same rows."""
        setup = self._build(self.terms)
        setup = setup.with_nodes(1) if self.fit.specification.nagq == "auto" else setup
        chosen = cls.of(Likelihood.maximised(setup, start_from(setup, self.here)), path)
        chosen.diagnostics.warn()
        return chosen


def with_random_terms(fit: Record, labels: Mapping[str, Sequence[str]]) -> Record:
    """The fit with other random terms in each formula, or none, on the same rows and by the same criterion."""
    formulas = {
        name: parse(" + ".join([replace(formula, random=()).term_by_term(), *labels.get(name, ())]))
        for name, formula in written_formulas(fit).items()
    }
    kind = fit.kind if any(labels.values()) else _WITHOUT_EFFECTS.get(fit.kind, fit.kind)
    kind = "gls" if kind == "lm" and fit.has_residual_structure else kind
    left = {bar.group for formula in formulas.values() for bar in formula.random}
    relmat = {name: matrix for name, matrix in (fit.specification.relmat or {}).items() if name in left}
    nagq = "auto" if fit.specification.nagq == "auto" else 1  # a comparison adds nodes only where none were chosen
    spec = with_formulas(fit, formulas, kind=kind, nagq=nagq, relmat=relmat or None)
    setup = Setup.build(spec, fit.design.table, fit.design.rows).with_nodes(fit.nagq)
    likelihood = Likelihood.maximised(setup, keep_nodes=True)
    # Without random terms, `loglik` would follow the conventions of R's glm.
    return Record(spec, setup.design.recipe, likelihood, known={"loglik": likelihood.criterion})
