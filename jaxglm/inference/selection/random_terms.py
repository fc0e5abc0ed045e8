"""`ranova`: the likelihood-ratio test of each single reduction of the random effects."""

from collections import defaultdict
from collections.abc import Iterator

from jaxglm.design import quote_name
from jaxglm.design.terms import Bar
from jaxglm.display.tables import Table
from jaxglm.errors import InputError
from jaxglm.families.curve import curve_of
from jaxglm.fitting import Record, check_fits, on_equal_terms, refit_notes, with_random_terms
from jaxglm.inference.selection.model_tables import BOUNDARY
from jaxglm.inference.selection.scopes import droppable
from jaxglm.inference.selection.three_tests import Method, check_refitted, likelihood_ratio


def ranova(fit: Record, reduce_terms: bool = True) -> Table:
    """Test each single reduction of the random effects by its likelihood ratio, as lmerTest's `ranova`.

    The fixed effects and the rows stay, so a REML fit is compared by REML.

    Args:
        fit: A fit with random effects, in any of its formulas.
        reduce_terms: Whether to drop one slope at a time, as from `(x | g)` to `(1 | g)`. False drops whole terms.

    Returns:
        A row `<none>` for the fit and one for each reduction: `n_params, df, loglik, aic, statistic, p_value`.
    """
    check_fits(fit)
    if not fit.is_mixed:
        raise InputError(f"{fit.formula} has no random effects to test. For fixed terms use jg.drop1.")
    check_refitted(fit, "ranova")
    method, notes = Method("lrt"), [BOUNDARY]
    bars = tuple(bar for bar in fit.recipe.bars if bar.target not in fit.recipe.copies)
    if any(bar.nu for bar in bars):
        notes.append("A field without variance has no range, so its chi-square is rough. Use jg.bootstrap_lrt.")
    if fit.estimates.robust is not None:
        notes.append("These tests rest on the model's own variances, and take no account of the robust errors.")

    def description(model: Record) -> dict[str, float]:
        return {"n_params": model.n_params, "loglik": model.loglik, "aic": model.aic}

    labels, reduced = [], []
    for bar in bars:
        for label, rest in _reductions(bar, bars) if reduce_terms else [(bar.label, "")]:
            terms = defaultdict(list)
            for other in bars:
                if text := rest if other is bar else other.label:
                    terms[other.target].append(text)
            owner = bar.target or (curve_of(fit.family) and fit.family.means[0])
            labels.append(f"{owner}: {label}" if owner else label)
            reduced.append(with_random_terms(fit, terms))
    full, *smaller = (fit, *reduced) if fit.reml else on_equal_terms(fit, *reduced)
    notes += refit_notes([fit], [full]) if full is not fit else []
    rows = [("<none>", description(full))]
    for label, small in zip(labels, smaller):
        rows.append((label, description(small) | method.cells(likelihood_ratio(small, full))))
        if not (small.converged and full.converged) or full.loglik < small.loglik - 1e-3:
            notes.append(f"{label}: a model has not reached its maximum, so the test is not reliable.")
    heading = f"Reductions of the random effects: {method.title}{' by REML' * fit.reml}\n{fit.formula}"
    return Table.of_rows(rows, heading, notes, method.columns)


def _reductions(bar: Bar, bars: tuple[Bar, ...]) -> Iterator[tuple[str, str]]:
    """For each way to reduce a random term: its label in the table, and the text of what is left of the term."""
    if not bar.terms or bar.structure not in ("us", "diag") or bar.nu is not None:
        yield bar.label, ""
        return
    structure, group = "diag" * (bar.structure == "diag"), bar.grouping.label
    group = group if bar.tag is None else f"{quote_name(bar.tag)} | {group}"
    has_intercept = any(
        other.intercept and (other.grouping, other.target) == (bar.grouping, bar.target) for other in bars
    )
    if structure and bar.intercept:
        yield f"Intercept in {bar.label}", f"diag({' + '.join(['0', *(term.label for term in bar.terms)])} | {group})"
    for term in droppable(bar.terms):
        others = [other.label for other in bar.terms if other != term]
        if others or bar.intercept:
            rest = f"{structure}({' + '.join([str(int(bar.intercept)), *others])} | {group})"
        else:
            rest = "" if has_intercept else f"(1 | {group})"
        yield f"{term.label} in {bar.label}", rest
