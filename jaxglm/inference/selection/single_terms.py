"""`drop1` and `add1`: the test and the AIC of each single change to a model."""

from collections.abc import Iterable

from jaxglm.design import Term
from jaxglm.display.tables import Table
from jaxglm.errors import InputError, check_choice
from jaxglm.fitting import REFITTED, Component, Neighbours, Record, check_fits
from jaxglm.inference.selection.changes import Change, additions, deletions, row_notes
from jaxglm.inference.selection.scopes import addable, droppable, scope_terms
from jaxglm.inference.selection.three_tests import Method, has_comparable_deviance, method_notes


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
        component: The name of a submodel, such as "zi", to test its terms in place of the mean's.

    Returns:
        A row `<none>` for the fit and one for each term, with the `aic` of the model without it.
    """
    check_fits(fit)
    method, part = Method.choose(fit, test, ddf), Component.of(fit, component)
    own = part.formula(fit).terms
    wanted, present = dict.fromkeys(own if scope is None else scope_terms(fit, part, scope)), set(own)
    if absent := [term.label for term in wanted if term not in present]:
        raise InputError(f"{absent[0]} is not a term of {part.describe(fit)}, so it cannot be dropped.")
    terms = [term for term in droppable(own) if term in wanted]
    tested = set(terms)
    kept = [term.label for term in wanted if term not in tested]
    notes = [f"Not tested, since an interaction contains them: {', '.join(kept)}."] if kept else []
    models = Neighbours(fit, part)
    return _table(models, terms, deletions(models, terms, method), method, "Single term deletions", notes)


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
        component: The name of a submodel, such as "zi", to add terms to it in place of the mean.
        rows: "common" leaves the rows that lack any variable of the scope out of every model, with a warning. "own"
            tests each term on the rows that have it, against the fit's terms on the same rows.
        progress: Whether to show a bar; by default, only once the work proves long.

    Returns:
        A row `<none>` for the fit and one for each term, with the `aic` of the model with it. With `rows="own"` there
        is a column `nobs`, and a model on fewer rows than the fit has no `aic`.
    """
    check_fits(fit)
    check_choice("rows", rows, ("common", "own"))
    method, part = Method.choose(fit, test, ddf), Component.of(fit, component)
    if not (terms := addable(part.formula(fit).terms, scope_terms(fit, part, scope))):
        raise InputError(f"The scope has no term that {part.describe(fit)} lacks, so there is nothing to add.")
    # Firth's penalty is that of the largest model in a design, so there each term has its own.
    firth = fit.specification.firth
    models = Neighbours(fit, part, terms if rows == "common" else (), False if firth else None)
    notes = row_notes(models, " With rows='own', each term is tested on the rows that have it.")
    changes = additions(models, terms, method, progress, alone=firth or rows == "own")
    return _table(models, terms, changes, method, "Single term additions", notes, rows == "own")


def _table(
    models: Neighbours,
    terms: list[Term],
    changes: Iterable[Change],
    method: Method,
    title: str,
    notes: list[str],
    counts_rows: bool = False,
) -> Table:
    fit, here = models.fit, models.here
    by_deviance = "resid_deviance" if fit.kind == "lm" else "deviance" if has_comparable_deviance(fit) else None

    def description(model: Record) -> dict[str, float]:
        if counts_rows and model.nobs != here.nobs:
            return {}
        return {"aic": model.aic} | ({by_deviance: model.deviance} if by_deviance else {})

    rows, counts = [("<none>", description(here))], [here.nobs]
    for term, (before, after, test) in zip(terms, changes, strict=True):
        gain = {"sum_sq": abs(after.deviance - before.deviance)} if fit.kind == "lm" else {}
        rows.append((term.label, description(after) | gain | method.cells(test)))
        counts.append(after.nobs)
    notes = [*notes, *method_notes(fit, method), *[REFITTED] * fit.reml]
    table = Table.of_rows(rows, f"{title}: {method.title}\n{models.component.describe(fit)}", notes, method.columns)
    if counts_rows:
        table.insert(0, "nobs", counts)
    return table
