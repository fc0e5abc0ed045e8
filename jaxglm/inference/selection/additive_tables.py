"""The table of `anova` for several fits with a gam among them, as mgcv's `anova.gam` makes it."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from jaxglm.display.tables import Table
from jaxglm.errors import InputError
from jaxglm.fitting import (
    Record,
    check_likelihood,
    is_nested,
    listing,
    refit_notes,
    same_distribution,
    with_shared_nodes,
)
from jaxglm.inference.estimands import Test
from jaxglm.inference.selection.three_tests import Method

_LEAST_DF = 0.01
_APPROXIMATE = (
    "The tests take the smoothness as known, so their p-values are approximate, and too small where a term can be "
    "penalised away. jg.bootstrap_lrt gives an accurate one."
)


def check_conditional(fits: Sequence[Record]) -> None:
    """A gam's likelihood is that of its fitted random effects, where a mixed model's integrates them out."""
    mixed = [fit for fit in fits if fit.is_mixed]
    if any(fit.is_additive for fit in mixed) and not all(fit.is_additive for fit in mixed):
        raise InputError(
            "A gam's likelihood takes its random effects as estimated, and that of lmer or glmer averages over them, "
            "so the two cannot be compared. Fit every model with jg.gam, which needs no smooth."
        )


def additive_table(fits: Sequence[Record], labels: list[str], test: Any, nested: bool) -> Table:
    """Each fit keeps the smoothness that it chose, and counts its effective degrees of freedom."""
    if others := [j for j, fit in enumerate(fits, 1) if not fit.is_additive and (fit.is_mixed or fit.reml)]:
        raise InputError(
            f"Model {others[0]} has variances that a gam's deviance does not allow for. Fit it with jg.gam."
        )
    if any(fit.specification.log_prior is not None for fit in fits):
        raise InputError("Fits with log_prior have different penalties, so their likelihoods give no test.")
    given, fits = fits, with_shared_nodes(*fits)
    left = [fit.likelihood.smoothing.test_df if fit.is_additive else fit.df_resid for fit in fits]
    largest = fits[int(np.argmin(left))]
    # A deviance changes its meaning with an extra parameter that is not a dispersion.
    by_deviance = all(same_distribution(fit, largest) and _has_plain_deviance(fit) for fit in fits)
    has_f = by_deviance and largest.has_pearson_dispersion
    name = Method.choose(largest, test or ("f" if has_f else "chisq"), None, False).test
    if name in ("wald", "score") or (name == "f" and not has_f):
        raise InputError(f"Fits with smooths have no test={test!r} between them. Leave out test=.")
    for fit in () if by_deviance else fits:
        check_likelihood(fit)
    method = Method("f" if name == "f" else "chisq" if by_deviance else "lrt")
    notes = [_APPROXIMATE, *refit_notes(given, fits)]
    misfits = [fit.deviance if by_deviance else -2 * fit.loglik for fit in fits]
    rows = [{"resid_df": df, "resid_deviance": own, "aic": fit.aic} for df, own, fit in zip(left, misfits, fits)]
    for before, j in pairwise(range(len(fits))):
        small, big = sorted((before, j), key=lambda k: -left[k])
        df, gain, pair = left[small] - left[big], misfits[small] - misfits[big], f"Models {before + 1} and {j + 1}"
        if not (nested or is_nested(fits[small], fits[big]) or is_nested(fits[big], fits[small])):
            notes.append(
                f"{pair} are not nested, so there is no test. Compare them by AIC, or pass nested=True if one lies "
                "within the other but for its basis."
            )
        elif df < _LEAST_DF:
            notes.append(f"{pair} have the same degrees of freedom, so the smaller formula fits as well.")
        else:
            scale = largest.dispersion if by_deviance else 1.0
            found = Test.of(gain / scale, df, min(left) if name == "f" else np.inf)
            rows[j] |= method.cells(found) | {"deviance": gain}
    heading = f"Comparison of models: approximate {method.title}\n{listing(fits, labels)}"
    return Table.of_rows(list(zip(labels, rows)), heading, notes, method.columns)


def _has_plain_deviance(fit: Record) -> bool:
    estimated = set(fit.family.extra_names) - {fit.family.dispersion, *(fit.specification.fixed or ())}
    return fit.family.classical and not (estimated or fit.recipe.submodels)
