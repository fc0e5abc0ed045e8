"""`drop1` and `add1`: the test and the AIC of each single change to a model."""

from collections.abc import Iterable

import numpy as np

from jaxglm.display.tables import Table
from jaxglm.errors import InputError, check_choice
from jaxglm.fitting import REFITTED, Component, Neighbours, Record, check_fits, constraints_to, label
from jaxglm.inference.selection.changes import Change, additions, deletions, row_notes
from jaxglm.inference.selection.scopes import addable, droppable, scope_terms
from jaxglm.inference.selection.three_tests import (
    Method,
    check_constraints,
    check_refitted,
    has_comparable_deviance,
    has_sums_of_squares,
    method_notes,
    why_not_refitted,
)

_Rows = dict[str, dict[str, float]]


def drop1(
    fit: Record,
    test: str | None = None,
    *,
    scope: str | Iterable[str] | None = None,
    ddf: str | None = None,
    component: str | None = None,
) -> Table:
    """Test the removal of each fixed term that no other contains. Every model uses the rows of `fit`.

    Args:
        fit: The model to drop terms from.
        test: "f", "lrt", "score" or "wald", with the default of `anova`.
        scope: Only these terms, as a formula such as "~ a + b" or a list.
        ddf: For the F test of `lmer`: "satterthwaite" (the default) or "kenward-roger".
        component: The name of a submodel, such as "zi", to test its terms in place of the mean's. For a curve it is
            one of the parameters; by default, all that have terms.

    Returns:
        A row `<none>` for the fit and one for each term, with the `aic` of the model without it. A gam, or a fit with
        `log_prior`, has Wald's tests alone.
    """
    check_fits(fit)
    method = Method.for_terms(fit, test, ddf, component)
    parts = Component.each(fit, component) if scope is None else [Component.of(fit, component)]
    rows: _Rows = {}
    kept = []
    for part in parts:
        check_constraints(fit, part, method)
        own, prefix = part.formula(fit).terms, part.title if len(parts) > 1 else ""
        wanted, present = dict.fromkeys(own if scope is None else scope_terms(fit, part, scope)), set(own)
        if absent := [term.label for term in wanted if term not in present]:
            raise InputError(f"{absent[0]} is not a term of {part.describe(fit)}, so it cannot be dropped.")
        terms = dict.fromkeys(term for term in droppable(own) if term in wanted)
        kept += [label(prefix, term.label) for term in wanted if term not in terms]
        names = [label(prefix, term.label) for term in terms]
        if why_not_refitted(fit):
            for name, term in zip(names, terms):
                others = np.flatnonzero(part.matrix(fit.design).assign != own.index(term) + 1)
                rows[name] = method.cells(method.wald(fit, constraints_to(fit, others, part)))
        else:
            models = Neighbours(fit, part)
            rows |= _rows(models, names, deletions(models, list(terms), method), method)
    notes = [f"Not tested, since an interaction contains them: {', '.join(kept)}."] if kept else []
    return _table(fit, parts, rows, method, "Single term deletions", notes)


def add1(
    fit: Record,
    scope: str | Iterable[str],
    test: str | None = None,
    *,
    ddf: str | None = None,
    component: str | None = None,
    rows: str = "common",
    progress: bool | None = None,
) -> Table:
    """Test the addition of each fixed term of `scope` whose margins are in the model.

    Many terms are fitted in batches, so the scope may be a scan of thousands of markers.

    Args:
        fit: The model to add terms to.
        scope: A formula such as "~ a + b" or "~ .^2", where `.` is the fit's terms; or a list of terms or columns.
        test: "f", "lrt", "score" or "wald", with the default of `anova`.
        ddf: For the F test of `lmer`: "satterthwaite" (the default) or "kenward-roger".
        component: The name of a submodel, such as "zi", to add terms to it in place of the mean. With "thresholds"
            each term's test is that of proportional odds in an ordinal model.
        rows: "common" leaves the rows that lack any variable of the scope out of every model, with a warning. "own"
            tests each term on the rows that have it, against the fit's terms on the same rows.
        progress: Whether to show a bar; by default, only once the work proves long.

    Returns:
        A row `<none>` for the fit and one for each term, with the `aic` of the model with it. With `rows="own"` there
        is a column `nobs`, and a model on fewer rows than the fit has no `aic`.
    """
    check_fits(fit)
    check_choice("rows", rows, ("common", "own"))
    check_refitted(fit, "add1")
    method, part = Method.for_terms(fit, test, ddf, component), Component.of(fit, component)
    check_constraints(fit, part, method, adds=True)
    if not (terms := addable(part.formula(fit).terms, scope_terms(fit, part, scope))):
        raise InputError(f"The scope has no term that {part.describe(fit)} lacks, so there is nothing to add.")
    # Firth's penalty is that of the largest model in a design, so there each term has its own.
    firth = fit.specification.firth
    models = Neighbours(fit, part, terms if rows == "common" else (), False if firth else None)
    notes = row_notes(models, " With rows='own', each term is tested on the rows that have it.")
    changes = additions(models, terms, method, progress, alone=firth or rows == "own")
    found = _rows(models, [term.label for term in terms], changes, method, rows == "own")
    return _table(fit, [part], found, method, "Single term additions", notes)


def _rows(
    models: Neighbours, names: list[str], changes: Iterable[Change], method: Method, counts_rows: bool = False
) -> _Rows:
    fit, here = models.fit, models.here
    by_deviance = "resid_deviance" if has_sums_of_squares(fit) else "deviance" if has_comparable_deviance(fit) else None

    def description(model: Record) -> dict[str, float]:
        count: dict[str, float] = {"nobs": model.nobs} if counts_rows else {}
        if counts_rows and model.nobs != here.nobs:
            return count
        return count | {"aic": model.aic} | ({by_deviance: model.deviance} if by_deviance else {})

    rows = {"<none>": description(here)}
    for name, (before, after, test) in zip(names, changes, strict=True):
        gain = {"sum_sq": abs(after.deviance - before.deviance)} if has_sums_of_squares(fit) else {}
        rows[name] = description(after) | gain | method.cells(test)
    return rows


def _table(fit: Record, parts: list[Component], rows: _Rows, method: Method, title: str, notes: list[str]) -> Table:
    notes = [*notes, *method_notes(fit, method), *[REFITTED] * (fit.reml and "<none>" in rows)]
    heading = "\n".join([f"{title}: {method.title}", *(part.describe(fit) for part in parts)])
    return Table.of_rows(list(rows.items()), heading, notes, method.columns)
