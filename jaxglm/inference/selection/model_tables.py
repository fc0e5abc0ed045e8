"""The table of `anova` for several fits: each against the one before it."""

from collections.abc import Sequence
from typing import Any

from jaxglm.display.tables import Table
from jaxglm.errors import InputError
from jaxglm.families.curve import curve_of
from jaxglm.fitting import (
    Record,
    check_likelihood,
    check_same_data,
    is_nested,
    listing,
    model_names,
    on_equal_terms,
    refit_notes,
    same_but_for_fixed_terms,
    same_distribution,
)
from jaxglm.inference.selection.additive_tables import additive_table
from jaxglm.inference.selection.three_tests import (
    Method,
    has_comparable_deviance,
    has_sums_of_squares,
    likelihood_ratio,
    method_notes,
    nested_test,
    wald_test,
)

BOUNDARY = (
    "A variance or a limiting family is tested on the boundary of its range, where the chi-square is conservative: for "
    "one parameter the p-value is about twice what it should be. jg.bootstrap_lrt gives an accurate one."
)


def model_table(
    fits: Sequence[Record], test: str | None, ddf: str | None, names: Any, nested: bool, refit: bool
) -> Table:
    """Mixed models are put in order of size, as in lme4; others keep the order given."""
    check_same_data(*fits)
    labels = model_names(fits, names)
    if any(fit.is_additive for fit in fits):
        return additive_table(fits, labels, test, nested)
    by_deviance = all(has_comparable_deviance(fit) and same_distribution(fit, fits[0]) for fit in fits)
    largest = max(fits, key=lambda fit: fit.n_params)
    robust = [fit for fit in fits if fit.estimates.robust is not None]
    if not by_deviance:
        for fit in fits:
            check_likelihood(fit)
    if robust:
        method = Method.choose(max(robust, key=lambda fit: fit.n_params), test, ddf)
    else:
        method = Method.choose(largest, "lrt" if test is None and ddf is None and not by_deviance else test, ddf, False)
    maxima, order = on_equal_terms(*fits, refit=refit), list(range(len(fits)))
    if any(fit.is_mixed for fit in fits):
        order.sort(key=lambda j: fits[j].n_params)

    rows = {j: _description(maxima[j], by_deviance) for j in order}
    notes = refit_notes(fits, maxima) + method_notes(largest, method) * (method.test == "f" and not robust)
    for before, j in zip(order, order[1:]):
        small, big = sorted((before, j), key=lambda k: fits[k].n_params)
        pair = f"Models {before + 1} and {j + 1}"
        if not is_nested(fits[small], fits[big], nested):
            notes.append(f"{pair} are not nested, so there is no test. Compare them by AIC, or with jg.compare.")
            if _may_nest(fits[small], fits[big]):
                notes.append("If one does lie within the other, which cannot be checked here, pass nested=True.")
            continue
        only_fixed = same_but_for_fixed_terms(fits[small], fits[big])
        if robust:
            _check_robust(fits[big], only_fixed, pair)
            notes += [note for note in method_notes(fits[big], method) if note not in notes]
        by_deviances = by_deviance and method.test in ("f", "chisq", "lrt")  # as between two different curves
        if method.test != "lrt" and not (only_fixed or by_deviances):
            raise InputError(
                f"{pair} differ in more than their fixed effects, so test={method.test!r} does not apply. Use "
                "test='lrt' or jg.bootstrap_lrt."
            )
        if method.is_wald:
            found = wald_test(fits[small], fits[big], method)
        elif penalty := _penalty(fits[small]) or _penalty(fits[big]):
            raise InputError(
                f"Fits with {penalty} have different penalties, so their likelihoods give no test. Use jg.drop1 or "
                "jg.anova on the bigger fit alone, or test='wald'."
            )
        elif only_fixed or by_deviances:
            found = nested_test(maxima[small], maxima[big], method.test, largest if by_deviance else maxima[big])
        else:
            found = likelihood_ratio(maxima[small], maxima[big])
        rows[j] |= method.cells(found)
        if by_deviance:
            column = "sum_sq" if largest.is_linear or has_sums_of_squares(largest) else "deviance"
            rows[j][column] = max(fits[small].deviance - fits[big].deviance, 0)
        notes += [f"{pair}: {text}" for text in _doubts(maxima[small], maxima[big], method)]
        if _on_boundary(fits[small], fits[big]) and BOUNDARY not in notes:
            notes.append(BOUNDARY)
    heading = f"Comparison of models: {method.title}\n{listing(fits, labels)}"
    return Table.of_rows([(labels[j], row) for j, row in rows.items()], heading, notes, method.columns)


def _penalty(fit: Record) -> str:
    return "firth=True" if fit.specification.firth else "log_prior" * (fit.specification.log_prior is not None)


def _may_nest(small: Record, big: Record) -> bool:
    """Whether the user may know of a nesting that `is_nested` cannot see."""
    is_beyond_checks = small.family.is_own or big.family.is_own or (bool(curve_of(big.family)) and small.is_mixed)
    is_beyond_checks |= any(fit.specification.term and fit.specification.functions for fit in (small, big))
    return is_beyond_checks and is_nested(small, big, True)


def _check_robust(big: Record, only_fixed: bool, pair: str) -> None:
    if not only_fixed:
        raise InputError(
            f"{pair} differ in more than their fixed effects, so they have no robust test. For the model-based "
            "likelihood-ratio test, compare the fits from before .robust()."
        )
    if big.estimates.robust is None:
        raise InputError(
            f"{pair}: a robust test uses the covariance of the bigger fit, which is not robust. Call .robust() on it "
            "too, or on none of the fits."
        )


def _description(fit: Record, by_deviance: bool) -> dict[str, float]:
    if by_deviance:
        criterion = {} if fit.family.quasi else {"aic": fit.aic}
        return {"resid_df": fit.df_resid, "resid_deviance": fit.deviance} | criterion
    return {"n_params": fit.n_params, "aic": fit.aic, "bic": fit.bic, "loglik": fit.loglik, "deviance": -2 * fit.loglik}


def _on_boundary(small: Record, big: Record) -> bool:
    own, theirs = (sum(len(group.columns) for group in fit.likelihood.groups) for fit in (small, big))
    return theirs > own or (small.family.name != big.family.name and not (small.family.is_own or big.family.is_own))


def _doubts(small: Record, big: Record, method: Method) -> list[str]:
    doubts = []
    if small.n_params == big.n_params:
        doubts.append("they are the same model, so there is nothing to test.")
    if not (small.converged and big.converged) or (big.loglik < small.loglik - 1e-3 and not method.is_wald):
        doubts.append("one has not reached its maximum, so the test is not reliable.")
    return doubts
