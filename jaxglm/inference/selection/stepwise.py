"""`step`: a search for a model, one fixed term at a time."""

from collections.abc import Mapping
from typing import Any, TypeVar

from jaxglm.design import Term
from jaxglm.display.tables import Table
from jaxglm.errors import InputError, check_choice, check_level
from jaxglm.fitting import REFITTED, Neighbours, Record, check_fits, check_likelihood, with_terms
from jaxglm.inference.selection.scopes import (
    Terms,
    addable,
    droppable,
    scope_terms,
    toggled,
)
from jaxglm.inference.selection.three_tests import Method, change_test, refit_notes

R = TypeVar("R", bound=Record)

_LEAST_GAIN = 1e-7


def step(
    fit: R,
    scope: Any = None,
    direction: str = "both",
    criterion: str = "aic",
    *,
    alpha: float = 0.05,
    test: str | None = None,
    ddf: str | None = None,
) -> R:
    """Add and drop fixed terms, one at a time and respecting marginality, until no change helps.

    Every model uses the same rows. The p-values of the chosen fit take no account of the search.

    Args:
        fit: The model to start from.
        scope: The terms that may be added, as a formula such as "~ a * b" or "~ .^2"; or a dict of formulas with the
            keys "lower" (terms that must stay) and "upper". By default, the fit's own terms.
        direction: "both", "backward" or "forward".
        criterion: "aic" or "bic" take the change that lowers it most. "p" drops the term with the largest p-value
            above `alpha`, or else adds the one with the smallest below it.
        alpha: The threshold of `criterion="p"`.
        test: The test of `criterion="p"`, as in `drop1`.
        ddf: For the F test of `lmer`: "satterthwaite" (the default) or "kenward-roger".

    Returns:
        The chosen fit, by REML if `fit` was. Its `path` is a table of the changes that led to it.
    """
    check_fits(fit)
    criterion, direction = str(criterion).lower(), str(direction).lower()
    check_choice("criterion", criterion, ("aic", "bic", "p"))
    check_choice("direction", direction, ("both", "backward", "forward"))
    check_level(alpha, "alpha")
    if criterion != "p":
        check_likelihood(fit)
        if test is not None or ddf is not None:
            raise InputError(f"test= and ddf= belong to criterion='p', and this is criterion={criterion!r}.")
    if fit.df_resid <= 0:
        raise InputError("The fit has no residual degrees of freedom. Start from a smaller one, with scope=.")
    method, (lower, upper) = Method.choose(fit, test, ddf), _limits(fit, scope)
    if direction == "forward" and not addable(fit.formula.terms, upper):
        raise InputError("direction='forward' needs a scope with terms to add, such as scope='~ a + b'.")
    models = Neighbours(fit, () if direction == "backward" else upper)

    def description(terms: Terms) -> dict[str, float]:
        model = models.maximum(terms)
        return {"n_params": model.n_params, "aic": model.aic, "bic": model.bic}

    current = fit.formula.terms
    rows, seen = [("<start>", description(current))], {frozenset(current)}
    while True:
        drops = [] if direction == "forward" else [term for term in droppable(current) if term not in lower]
        adds = [] if direction == "backward" else addable(current, models.upper)
        changes = [term for term in drops + adds if frozenset(toggled(current, term)) not in seen]
        if (term := _best_change(models, current, changes, criterion, method, alpha)) is None:
            break
        cells = method.cells(change_test(models, current, term, method)) if criterion == "p" else {}
        label, current = f"{'-' if term in current else '+'} {term.label}", toggled(current, term)
        rows.append((label, description(current) | cells))
        seen.add(frozenset(current))

    by = f"{method.title} at {alpha:g}" if criterion == "p" else criterion.upper()
    heading = f"Stepwise selection by {by}\nFrom: {fit.formula}\nTo:   {with_terms(fit.formula, current)}"
    notes = [*models.notes, *refit_notes(fit, Method("lrt")), *[REFITTED] * fit.reml]
    return models.finish(current, type(fit), Table.of_rows(rows, heading, notes))


def _limits(fit: Record, scope: Any) -> tuple[Terms, Terms]:
    limits = scope if isinstance(scope, Mapping) else {"upper": scope}
    if unknown := [key for key in limits if key not in ("lower", "upper")]:
        raise InputError(f"A scope has the keys 'lower' and 'upper', not {unknown[0]!r}.")
    lower, upper = (() if limits.get(key) is None else scope_terms(fit, limits[key]) for key in ("lower", "upper"))
    if absent := [term.label for term in lower if term not in fit.formula.terms]:
        raise InputError(f"The lower scope holds {absent[0]}, so the fit to start from must too.")
    return lower, upper


def _best_change(
    models: Neighbours, current: Terms, changes: list[Term], criterion: str, method: Method, alpha: float
) -> Term | None:
    here = models.maximum(current)

    def there(term: Term) -> Record:
        return models.maximum(toggled(current, term), current)

    def useful() -> list[Term]:
        grown = {term: there(term) for term in changes if term not in current}
        return [term for term, model in grown.items() if model.n_params > here.n_params and model.df_resid > 0]

    drops = [term for term in changes if term in current]
    if aliased := [term for term in drops if there(term).n_params == here.n_params]:
        return aliased[-1]
    if criterion != "p":
        values = {term: getattr(there(term), criterion) for term in drops + useful()}
        better = [term for term, value in values.items() if value < getattr(here, criterion) - _LEAST_GAIN]
        return min(better, key=values.__getitem__, default=None)
    tests = {term: change_test(models, current, term, method) for term in drops}
    if weak := [term for term in drops if tests[term].p_value > alpha]:
        return max(weak, key=lambda term: tests[term].p_value)
    tests = {term: change_test(models, current, term, method) for term in useful()}
    strong = [term for term, test in tests.items() if test.p_value < alpha]
    return min(strong, key=lambda term: (tests[term].p_value, -tests[term].statistic), default=None)
