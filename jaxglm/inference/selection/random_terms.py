"""`ranova`: the likelihood-ratio test of each single reduction of the random effects."""

from collections.abc import Iterator
from dataclasses import replace

from jaxglm.design import parse
from jaxglm.design.terms import Bar
from jaxglm.errors import InputError
from jaxglm.fitting.record import Record
from jaxglm.fitting.setup import Setup
from jaxglm.inference.comparison import check_fits
from jaxglm.inference.selection.model_tables import BOUNDARY
from jaxglm.inference.selection.neighbours import droppable
from jaxglm.inference.selection.three_tests import Method, likelihood_ratio
from jaxglm.inference.tables import Table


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

    def description(model: Record) -> dict[str, float]:
        return {"n_params": model.n_params, "loglik": model.loglik, "aic": model.aic}

    rows = [("<none>", description(fit))]
    for bar in bars:
        for label, rest in _reductions(bar, bars) if reduce_terms else [(bar.label, "")]:
            small = _refit(fit, [text for other in bars if (text := rest if other is bar else other.label)])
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


def _refit(fit: Record, bars: list[str]) -> Record:
    formula = parse(" + ".join([replace(fit.formula, random=()).term_by_term(), *bars]))
    kind = fit.kind if bars else fit.kind.removesuffix("er")
    spec = replace(fit.specification, kind=kind, formula=formula, start=None)
    setup = Setup.build(
        spec if bars else replace(spec, reml=False, nagq=1), fit.setup.design.table, fit.setup.design.rows
    )
    by_same = replace(setup, specification=spec, problem=replace(setup.problem, reml=float(fit.reml)))
    small = Record.from_setup(by_same, warn=False)
    vars(small)["loglik"] = float(by_same.loglik(small.solution.value))  # without the conventions of R's glm
    return small
