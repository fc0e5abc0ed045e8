"""The table of `anova` for several fits: each against the one before it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxglm.errors import InputError
from jaxglm.fitting.record import Record
from jaxglm.inference.comparison import REFITTED, by_ml, check_likelihood, check_same_data, listing, model_names
from jaxglm.inference.nesting import is_nested, offset_shift, same_but_for_mean
from jaxglm.inference.selection.three_tests import (
    Method,
    constraints,
    has_comparable_deviance,
    likelihood_ratio,
    nested_test,
    refit_notes,
)
from jaxglm.inference.tables import Table
from jaxglm.inference.wald.contrasts import Test

BOUNDARY = (
    "A variance or a limiting family is tested on the boundary of its range, where the chi-square is conservative: the "
    "p-value is too large, by about half for one parameter. jg.bootstrap_lrt gives an accurate one."
)


def model_table(fits: Sequence[Record], test: str | None, ddf: str | None, names: Any) -> Table:
    """Mixed models are put in order of size, as in lme4; others keep the order given."""
    check_same_data(*fits)
    labels = model_names(fits, names)
    by_deviance = all(has_comparable_deviance(fit) and fit.family == fits[0].family for fit in fits)
    largest = max(fits, key=lambda fit: fit.n_params)
    if not by_deviance:
        for fit in fits:
            check_likelihood(fit)
    method = Method.choose(largest, "lrt" if test is None and ddf is None and not by_deviance else test, ddf)
    maxima, order = [by_ml(fit) for fit in fits], list(range(len(fits)))
    if any(fit.is_mixed for fit in fits):
        order.sort(key=lambda j: fits[j].n_params)

    rows = {j: _description(maxima[j], by_deviance) for j in order}
    notes = [REFITTED] * any(fit.reml for fit in fits) + refit_notes(largest, method) * (method.test == "f")
    for before, j in zip(order, order[1:]):
        small, big = sorted((before, j), key=lambda k: fits[k].n_params)
        pair = f"Models {before + 1} and {j + 1}"
        if not is_nested(fits[small], fits[big]):
            notes.append(f"{pair} are not nested, so there is no test. Compare them by AIC, or with jg.compare.")
            continue
        only_mean = same_but_for_mean(fits[small], fits[big])
        if method.test != "lrt" and not only_mean:
            raise InputError(
                f"{pair} differ in more than their fixed effects, so test={method.test!r} does not apply. Use "
                "test='lrt' or jg.bootstrap_lrt."
            )
        if method.is_wald:
            found = _wald_test(fits[small], fits[big], method)
        elif fits[small].specification.firth or fits[big].specification.firth:
            raise InputError(
                "Fits with firth=True have different penalties, so their likelihoods give no test. Use jg.drop1 or "
                "jg.anova on the bigger fit alone, or test='wald'."
            )
        elif only_mean:
            found = nested_test(maxima[small], maxima[big], method.test, largest if by_deviance else maxima[big])
        else:
            found = likelihood_ratio(maxima[small], maxima[big])
        rows[j] |= method.cells(found)
        if by_deviance:
            rows[j]["sum_sq" if largest.is_linear else "deviance"] = max(fits[small].deviance - fits[big].deviance, 0)
        notes += [f"{pair}: {text}" for text in _doubts(maxima[small], maxima[big])]
        if _on_boundary(fits[small], fits[big]) and BOUNDARY not in notes:
            notes.append(BOUNDARY)
    heading = f"Comparison of models: {method.title}\n{listing(fits, labels)}"
    return Table.of_rows([(labels[j], row) for j, row in rows.items()], heading, notes, method.columns)


def _description(fit: Record, by_deviance: bool) -> dict[str, float]:
    if by_deviance:
        criterion = {} if fit.family.quasi else {"aic": fit.aic}
        return {"resid_df": fit.df_resid, "resid_deviance": fit.deviance} | criterion
    return {"n_params": fit.n_params, "aic": fit.aic, "bic": fit.bic, "loglik": fit.loglik, "deviance": -2 * fit.loglik}


def _wald_test(small: Record, big: Record, method: Method) -> Test:
    mean = big.setup.columns[0]
    contrasts = constraints(small.setup.columns[0], mean, big.setup.design.n_rows)
    shift = offset_shift(small, big, mean)
    if contrasts is None or shift is None:
        return Test.of(np.nan, big.n_params - small.n_params)
    return method.wald(big).jointly(contrasts, contrasts @ np.nan_to_num(mean.coef(shift)))


def _on_boundary(small: Record, big: Record) -> bool:
    own, theirs = (sum(len(group.columns) for group in fit.setup.groups) for fit in (small, big))
    return theirs > own or small.family != big.family


def _doubts(small: Record, big: Record) -> list[str]:
    doubts = []
    if small.n_params == big.n_params:
        doubts.append("they are the same model, so there is nothing to test.")
    if not (small.converged and big.converged) or big.loglik < small.loglik - 1e-3:
        doubts.append("one has not reached its maximum, so the test is not reliable.")
    if small.is_mixed and small.setup.problem.nagq != big.setup.problem.nagq:
        doubts.append("their nagq differ, so part of the statistic is the error of an approximation.")
    return doubts
