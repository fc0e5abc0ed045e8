"""The test of adding or dropping each of some terms, with the conventions of R's `add1` and `drop1`."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np

from jaxglm.design import Term
from jaxglm.errors import InputError, warn
from jaxglm.fitting import Addition, DegreesOfFreedom, Neighbours, Record, lies_within
from jaxglm.inference.estimands import Estimands, Test, jointly
from jaxglm.inference.selection.three_tests import Method, likelihood_ratio, nested_test, scaled_test, wald_test
from jaxglm.inference.wald.robust import as_requested

R = TypeVar("R", bound=Record)


class Change(NamedTuple):
    """The current model and the changed one, on the same rows. They may hold likelihoods and deviances alone."""

    here: Record
    there: Record
    test: Test


def deletions(models: Neighbours, terms: Sequence[Term], method: Method | None) -> Iterator[Change]:
    """The change that dropping each term makes. Without a `method` there are no tests."""
    here = models.here
    whole = robust_like(models.fit, models.wald_fit) if terms and method and method.is_wald else here
    for term in terms:
        if omission := models.omission(term):
            small, contrasts = omission
            test = method.wald(whole, contrasts) if method and method.is_wald else _test(small, here, here, method)
        else:
            small = models.neighbour(term)
            test = _fitted_test(models, small, here, method, lambda: whole)
        yield Change(here, small, test)


def additions(
    models: Neighbours, terms: Sequence[Term], method: Method | None, progress: bool | None, alone: bool = False
) -> Iterator[Change]:
    """The change that adding each term makes. With `alone`, each is fitted and tested on the rows that have it."""
    wanted = "wald" if method and method.is_wald else None
    if method and method.test == "score" and not (models.fit.is_linear and models.fit.has_pearson_dispersion):
        wanted = "score"
    batched = not (method and (method.is_robust or method.ddf == "kenward-roger"))
    for term, found in zip(terms, models.additions(terms, wanted, batched, alone, progress), strict=True):
        if found is not None:
            yield Change(found.small, found.big, _batched_test(found, method))
        elif pair := models.alone(term) if alone else models:
            yield _addition(models.fit, pair, term, method)
        else:
            yield Change(models.here, models.here, Test.of(np.nan, 0, np.nan))


def _addition(fit: Record, models: Neighbours, term: Term, method: Method | None) -> Change:
    big = models.neighbour(term)
    test = _fitted_test(models, models.here, big, method, lambda: robust_like(fit, models.with_errors(big, term)))
    return Change(models.here, big, test)


def _fitted_test(
    models: Neighbours, small: Record, big: Record, method: Method | None, with_errors: Callable[[], Record]
) -> Test:
    df = big.n_params - small.n_params
    if method is None or df <= 0 or not lies_within(small, big, models.component):
        return Test.of(np.nan, df, np.nan)
    if method.is_wald:
        return wald_test(small, with_errors(), method)
    return _test(small, big, models.here, method)


def _batched_test(found: Addition, method: Method | None) -> Test:
    if method is None or found.coefficients is None:
        return _test(found.small, found.big, found.small, method, lambda: found.score)
    values, uncertainty = found.coefficients
    return jointly(
        Estimands(values, np.eye(len(values))),
        uncertainty if method.ddf else replace(uncertainty, df=DegreesOfFreedom("asymptotic")),
    )


def _test(
    small: Record, big: Record, here: Record, method: Method | None, score: Callable[[], float] | None = None
) -> Test:
    """Any test but Wald's."""
    df = big.n_params - small.n_params
    if method is None or df <= 0:
        return Test.of(np.nan, df, np.nan)
    if method.test == "f":
        dispersion = big.deviance / big.df_resid if big.df_resid > 0 else np.nan
        return scaled_test(small.deviance - big.deviance, df, dispersion, big.df_resid)
    if method.test == "lrt" and big.family.dispersion == "sigma":
        return likelihood_ratio(small, big)
    return nested_test(small, big, method.test, here, score)


def check_repeatable(fit: Record) -> None:
    """Refuse a robust fit whose covariance cannot be made again for another model."""
    if fit.estimates.robust is not None and not fit.estimates.robust.request:
        raise InputError(
            "The clusters of this fit were an array, so other models cannot have the same. Put them in a column of "
            "the table, refit, and use fit.robust(cluster='that_column')."
        )


def robust_like(fit: Record, other: R) -> R:
    """The other model, robust in the same way as the fit if that is robust."""
    if (own := fit.estimates.robust) is None or other is fit:
        return other
    check_repeatable(fit)
    return as_requested(other, own.request)


def row_notes(models: Neighbours, advice: str = "") -> list[str]:
    """What a table should say of the rows that the scope lacks. It is a warning too."""
    if not models.lost:
        return []
    note = (
        f"{models.lost:,} rows lack a variable of the scope; every model uses the other {models.here.design.n_rows:,}."
    )
    warn(note + advice, UserWarning)
    return [note]
