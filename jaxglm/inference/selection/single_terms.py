"""`drop1` and `add1`: the test and the AIC of each single change to a model."""

from collections.abc import Iterable

from jaxglm.design import Term
from jaxglm.display.tables import Table
from jaxglm.errors import InputError
from jaxglm.fitting import REFITTED, Neighbours, Record, check_fits
from jaxglm.inference.selection.scopes import addable, droppable, scope_terms, toggled
from jaxglm.inference.selection.three_tests import Method, change_test, has_comparable_deviance, refit_notes


def drop1(
    fit: Record, test: str | None = None, *, scope: str | Iterable[str] | None = None, ddf: str | None = None
) -> Table:
    """Test the removal of each fixed term that no other contains. Every model uses the rows of `fit`.

    Args:
        fit: The model to drop terms from.
        test: "f", "lrt", "score" or "wald", with the default of `anova`.
        scope: Only these terms, as a formula such as "~ a + b" or a list.
        ddf: For the F test of `lmer`: "satterthwaite" (the default) or "kenward-roger".

    Returns:
        A row `<none>` for the fit and one for each term, with the `aic` of the model without it.
    """
    check_fits(fit)
    method, terms = Method.choose(fit, test, ddf), droppable(fit.formula.terms)
    if scope is not None:
        wanted = scope_terms(fit, scope)
        if absent := [term.label for term in wanted if term not in fit.formula.terms]:
            raise InputError(f"{absent[0]} is not a term of {fit.formula}, so it cannot be dropped.")
        terms = [term for term in terms if term in wanted]
    kept = [term.label for term in (fit.formula.terms if scope is None else wanted) if term not in terms]
    notes = [f"Not tested, since an interaction contains them: {', '.join(kept)}."] if kept else []
    return _table(Neighbours(fit), terms, method, "Single term deletions", notes)


def add1(fit: Record, scope: str | Iterable[str], test: str | None = None, *, ddf: str | None = None) -> Table:
    """Test the addition of each fixed term of `scope` whose margins are in the model.

    Rows that lack a variable of the scope are left out of every model, with a warning.

    Args:
        fit: The model to add terms to.
        scope: A formula such as "~ a + b" or "~ .^2", where `.` is the fit's terms; or a list of terms.
        test: "f", "lrt", "score" or "wald", with the default of `anova`.
        ddf: For the F test of `lmer`: "satterthwaite" (the default) or "kenward-roger".

    Returns:
        A row `<none>` for the fit and one for each term, with the `aic` of the model with it.
    """
    check_fits(fit)
    method, terms = Method.choose(fit, test, ddf), addable(fit.formula.terms, scope_terms(fit, scope))
    if not terms:
        raise InputError(f"The scope has no term that {fit.formula} lacks, so there is nothing to add.")
    return _table(Neighbours(fit, tuple(terms)), terms, method, "Single term additions", [])


def _table(models: Neighbours, terms: list[Term], method: Method, title: str, notes: list[str]) -> Table:
    fit, current = models.fit, models.fit.formula.terms
    here = models.maximum(current)

    def description(model: Record) -> dict[str, float]:
        cells = {"aic": model.aic}
        if fit.kind == "lm":
            change = {} if model is here else {"sum_sq": abs(model.deviance - here.deviance)}
            return cells | change | {"resid_deviance": model.deviance}
        return cells | ({"deviance": model.deviance} if has_comparable_deviance(fit) else {})

    rows = [("<none>", description(here))]
    for term in terms:
        test = change_test(models, current, term, method)
        rows.append((term.label, description(models.maximum(toggled(current, term))) | method.cells(test)))
    notes = [*notes, *models.notes, *refit_notes(fit, method), *[REFITTED] * fit.reml]
    return Table.of_rows(rows, f"{title}: {method.title}\n{fit.formula}", notes, method.columns)
