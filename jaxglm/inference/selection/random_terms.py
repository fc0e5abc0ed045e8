"""`ranova`: the likelihood-ratio test of each single reduction of the random effects."""

from collections.abc import Iterator

from jaxglm.design.terms import Bar
from jaxglm.display.tables import Table
from jaxglm.errors import InputError
from jaxglm.fitting import Record, check_fits, with_random_terms
from jaxglm.inference.selection.model_tables import BOUNDARY
from jaxglm.inference.selection.scopes import droppable
from jaxglm.inference.selection.three_tests import Method, likelihood_ratio


def ranova(fit: Record, reduce_terms: bool = True) -> Table:
    """Test each single reduction of the random effects by its likelihood ratio, as lmerTest's `ranova`.

    The fixed effects and the rows stay, so a REML fit is compared by REML.

    Args:
        fit: A fit from `lmer` or `glmer`.
        reduce_terms: Whether to drop one slope at a time, as from `(x | g)` to `(1 | g)`. False drops whole terms.

    Returns:
        A row `<none>` for the fit and one for each reduction: `n_params, df, loglik, aic, statistic, p_value`.
    """
    check_fits(fit)
    if not fit.is_mixed:
        raise InputError(f"{fit.formula} has no random effects to test. For fixed terms use jg.drop1.")
    method, bars, notes = Method("lrt"), fit.formula.random, [BOUNDARY]
    if fit.estimates.robust is not None:
        notes.append("These tests rest on the model's own variances, and take no account of the robust errors.")

    def description(model: Record) -> dict[str, float]:
        return {"n_params": model.n_params, "loglik": model.loglik, "aic": model.aic}

    rows = [("<none>", description(fit))]
    for bar in bars:
        for label, rest in _reductions(bar, bars) if reduce_terms else [(bar.label, "")]:
            small = with_random_terms(fit, [text for other in bars if (text := rest if other is bar else other.label)])
            rows.append((label, description(small) | method.cells(likelihood_ratio(small, fit))))
            if not (small.converged and fit.converged) or fit.loglik < small.loglik - 1e-3:
                notes.append(f"{label}: a model has not reached its maximum, so the test is not reliable.")
    heading = f"Reductions of the random effects: {method.title}{' by REML' * fit.reml}\n{fit.formula}"
    return Table.of_rows(rows, heading, notes, method.columns)


def _reductions(bar: Bar, bars: tuple[Bar, ...]) -> Iterator[tuple[str, str]]:
    """Each one's label, and what is left of the term."""
    if not bar.terms or bar.structure not in ("us", "diag"):
        yield bar.label, ""
        return
    structure, group = "diag" * (bar.structure == "diag"), bar.grouping.label
    has_intercept = any(other.intercept and other.grouping == bar.grouping for other in bars)
    if structure and bar.intercept:
        yield f"Intercept in {bar.label}", f"diag({' + '.join(['0', *(term.label for term in bar.terms)])} | {group})"
    for term in droppable(bar.terms):
        others = [other.label for other in bar.terms if other != term]
        if others or bar.intercept:
            rest = f"{structure}({' + '.join([str(int(bar.intercept)), *others])} | {group})"
        else:
            rest = "" if has_intercept else f"(1 | {group})"
        yield f"{term.label} in {bar.label}", rest
