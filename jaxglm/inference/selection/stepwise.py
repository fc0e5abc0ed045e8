"""`step`: a search for a model, one fixed term at a time."""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar

import numpy as np

from jaxglm.design import Term
from jaxglm.display.tables import Table
from jaxglm.errors import InputError, check_choice, check_level
from jaxglm.fitting import REFITTED, Component, Neighbours, Record, check_fits, check_likelihood
from jaxglm.inference.estimands import Test
from jaxglm.inference.selection.changes import Change, additions, check_repeatable, deletions, robust_like, row_notes
from jaxglm.inference.selection.scopes import Terms, addable, droppable, scope_terms
from jaxglm.inference.selection.three_tests import Method, check_constraints, check_refitted, method_notes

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
    component: str | None = None,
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
        component: The name of a submodel, such as "zi", to change its terms in place of the mean's.

    Returns:
        The chosen fit, by REML or robust if `fit` was. Its `path` is a table of the changes that led to it.
    """
    check_fits(fit)
    criterion, direction = str(criterion).lower(), str(direction).lower()
    check_choice("criterion", criterion, ("aic", "bic", "p"))
    check_choice("direction", direction, ("both", "backward", "forward"))
    check_level(alpha, "alpha")
    check_refitted(fit, "step")
    if criterion != "p":
        check_likelihood(fit)
        if test is not None or ddf is not None:
            raise InputError(f"test= and ddf= belong to criterion='p', and this is criterion={criterion!r}.")
    if fit.df_resid <= 0:
        raise InputError("The fit has no residual degrees of freedom. Start from a smaller one, with scope=.")
    method, part = Method.for_terms(fit, test, ddf, component), Component.of(fit, component)
    check_repeatable(fit)
    if criterion == "p":
        check_constraints(fit, part, method, adds=direction != "backward")
    start, (lower, upper) = part.formula(fit).terms, _limits(fit, part, scope)
    if direction == "forward" and not addable(start, upper):
        raise InputError("direction='forward' needs a scope with terms to add, such as scope='~ a + b'.")
    # Firth's penalty depends on the design, so there all models share one, however wide.
    models = Neighbours(fit, part, () if direction == "backward" else upper, fit.specification.firth or None)
    notes, upper = row_notes(models), tuple(dict.fromkeys(start + upper))
    tests = method if criterion == "p" else None

    def description() -> dict[str, float]:
        return {"n_params": models.here.n_params, "aic": models.here.aic, "bic": models.here.bic}

    def unseen(terms: list[Term]) -> list[Term]:
        current = frozenset(models.terms)
        return [term for term in terms if current ^ {term} not in seen]

    rows, seen = [("<start>", description())], {frozenset(start)}
    while True:
        drops = [] if direction == "forward" else unseen([t for t in droppable(models.terms) if t not in lower])
        adds = [] if direction == "backward" else unseen(addable(models.terms, upper))
        if (best := _best_change(models, drops, adds, criterion, tests, alpha)) is None:
            break
        label = f"{'-' if best.term in drops else '+'} {best.term.label}"
        models.move(best.term)
        rows.append((label, description() | (tests.cells(best.test) if tests else {})))
        seen.add(frozenset(models.terms))

    by = f"{method.title} at {alpha:g}" if tests else criterion.upper()
    heading = f"Stepwise selection by {by}\nFrom: {part.describe(fit)}\nTo:   {part.describe(fit, models.terms)}"
    notes += method_notes(fit, method if method.is_robust and tests else Method("lrt"))
    notes += [REFITTED] if fit.reml else []
    if method.is_robust and not tests:
        notes.append(f"{by} rests on the model's own variance. criterion='p' selects by the robust Wald tests.")
    return robust_like(fit, models.finish(type(fit), Table.of_rows(rows, heading, notes)))


def _limits(fit: Record, part: Component, scope: Any) -> tuple[Terms, Terms]:
    limits = scope if isinstance(scope, Mapping) else {"upper": scope}
    if unknown := [key for key in limits if key not in ("lower", "upper")]:
        raise InputError(f"A scope has the keys 'lower' and 'upper', not {unknown[0]!r}.")
    lower, upper = (() if limits.get(k) is None else scope_terms(fit, part, limits[k]) for k in ("lower", "upper"))
    if absent := [term.label for term in lower if term not in part.formula(fit).terms]:
        raise InputError(f"The lower scope holds {absent[0]}, so the fit to start from must too.")
    return lower, upper


class _Option(NamedTuple):
    """A change, with the `gain` in the criterion that it brings."""

    term: Term
    test: Test
    gain: float


def _best_change(
    models: Neighbours, drops: list[Term], adds: list[Term], criterion: str, method: Method | None, alpha: float
) -> _Option | None:
    def option(term: Term, change: Change) -> _Option:
        gain = np.nan if method else getattr(change.here, criterion) - getattr(change.there, criterion)
        return _Option(term, change.test, gain)

    def larger() -> list[_Option]:
        """The additions that bring a new column and leave a residual degree of freedom."""
        changes = zip(adds, additions(models, adds, method, None), strict=True)
        return [option(term, change) for term, change in changes if change.test.df > 0 and change.there.df_resid > 0]

    smaller = [option(term, change) for term, change in zip(drops, deletions(models, drops, method))]
    if aliased := [each for each in smaller if each.test.df == 0]:
        return aliased[-1]
    if method is None:
        better = [each for each in smaller + larger() if each.gain > _LEAST_GAIN]
        return max(better, key=lambda each: each.gain, default=None)
    if weak := [each for each in smaller if each.test.p_value > alpha]:
        return max(weak, key=lambda each: each.test.p_value)
    strong = [each for each in larger() if each.test.p_value < alpha]
    return min(strong, key=lambda each: (each.test.p_value, -each.test.statistic), default=None)
