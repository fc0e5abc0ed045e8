"""`anova`: a test for each term of one fit, or for each of several fits."""

from collections.abc import Iterable
from functools import lru_cache

import numpy as np

from jaxglm.display.tables import Table
from jaxglm.errors import InputError
from jaxglm.fitting import (
    REFITTED,
    Component,
    Neighbours,
    Record,
    check_fits,
    constraints_to,
    independent_rows,
    label,
    with_only,
)
from jaxglm.inference.estimands import Test
from jaxglm.inference.selection.aliasing import undetermined_terms
from jaxglm.inference.selection.model_tables import model_table
from jaxglm.inference.selection.term_contrasts import recoded, term_contrasts
from jaxglm.inference.selection.three_tests import (
    Method,
    check_constraints,
    has_comparable_deviance,
    has_sums_of_squares,
    method_notes,
    nested_test,
    why_not_refitted,
)

_TYPES = {"1": 1, "2": 2, "3": 3, "I": 1, "II": 2, "III": 3}
_MEANINGS = {
    1: "Each term is tested after those above it.",
    2: "Each term is tested after all others that do not contain it.",
    3: "Each term is tested after all others.",
}

_Rows = list[tuple[str, dict[str, float]]]
# A label, and the terms of the two models; 0 is the intercept.
_Pairs = list[tuple[str, tuple[int, ...], tuple[int, ...]]]


def anova(
    *fits: Record,
    type: int | str | None = None,
    test: str | None = None,
    ddf: str | None = None,
    names: Iterable[str] | None = None,
    nested: bool = False,
    component: str | None = None,
    refit: bool = True,
) -> Table:
    """Test each term of one fit, or each of several fits against the one before it.

    Likelihoods of REML fits are taken from refits by ML. Fits that are not nested get no p-value. A robust fit
    gets Wald's tests with its own covariance.

    Args:
        *fits: One fit, for a row for each term; or several fits to the same rows, for a row for each.
        type: For one fit. 1 tests each term after those before it, 2 after all others that do not contain it, and 3
            after all others. The default is 1, and for a gam 3, as in mgcv.
        test: "f", "lrt" (or "Chisq"), "score" (or "Rao") or "wald". The default is F for `lm`, for one `lmer` fit and
            where the dispersion is estimated from the residuals; else it is the likelihood-ratio test.
        ddf: For the F test of `lmer`: "satterthwaite" (the default) or "kenward-roger".
        names: For several fits, a label for each.
        nested: Your word that one fit lies within the next, where that cannot be checked: for your own families and
            correlation structures, and for different curves with random effects.
        component: For one fit, the name of a submodel, such as "zi" or "thresholds", to test its terms in place of the
            mean's. For a curve it is one of the parameters; by default, all that have terms.
        refit: False compares REML fits by their own criteria, which needs the same fixed effects in all.

    Returns:
        A table with `df, statistic, p_value`, `den_df` for F, and sums of squares or deviances where R prints them.
    """
    check_fits(*fits)
    type = (3 if len(fits) == 1 and fits[0].is_additive else 1) if type is None else type
    if (kind := _TYPES.get(str(type).upper())) is None:
        raise InputError(f"type must be 1, 2 or 3, not {type!r}.")
    if len(fits) > 1:
        if kind != 1 or component is not None:
            option = f"type={type!r}" if kind != 1 else f"component={component!r}"
            raise InputError(f"{option} is for the terms of one fit; leave it out to compare fits.")
        return model_table(fits, test, ddf, names, nested, refit)
    (fit,) = fits
    method, parts = Method.for_terms(fit, test, ddf, component), Component.each(fit, component)
    rows, notes = [], [_MEANINGS[kind], *method_notes(fit, method)]
    for part in parts:
        check_constraints(fit, part, method)
        own, remarks = _term_rows(fit, part, kind, method)
        rows += [(label(part.title, name) if len(parts) > 1 else name, row) for name, row in own]
        notes += [note for note in remarks if note not in notes]
    if has_sums_of_squares(fit) and not method.is_wald:
        rows.append(("Residuals", {"df": fit.df_resid} | _squares(fit.deviance, fit.df_resid)))
        if fit.deviance <= 1e-20 * sum(row.get("sum_sq", 0) for _, row in rows):
            notes.append("The fit is perfect up to rounding error, so the tests mean nothing.")
    if method.is_wald and fit.separated:
        notes.append(
            f"Separation leaves some terms with no Wald test; use test='lrt'{' before .robust()' * method.is_robust}."
        )
    if fit.recipe.smooths:
        notes.append("These are the parametric terms. fit.smooth_table() tests the smooths.")
    analysis = "variance" if fit.is_linear or fit.has_residual_structure or has_sums_of_squares(fit) else "deviance"
    heading = f"Type {'I' * kind} analysis of {analysis}: {method.title}"
    return Table.of_rows(rows, "\n".join([heading, *(part.describe(fit) for part in parts)]), notes, method.columns)


def _term_rows(fit: Record, part: Component, kind: int, method: Method) -> tuple[_Rows, list[str]]:
    """The rows for one formula's terms, and the notes that they need."""
    notes = []
    if averages := method.is_small_sample and part.is_mean and not why_not_refitted(fit):
        rows = _mixed_f_rows(fit, kind, method)
        if kind == 3:
            notes.append("Levels of other factors count equally whatever their coding, and covariates are at 0.")
    else:
        with_intercept = method.is_wald or (fit.is_linear and not fit.is_mixed)
        pairs = _pairs(fit, part, kind, with_intercept and not fit.is_additive)
        rows = (_wald_rows if method.is_wald else _refitted_rows)(fit, part, pairs, kind, method)
        notes += _coding_notes(fit, part) * (kind == 3) + [REFITTED] * (fit.reml and not method.is_wald)
    if kind > 1 and rows and (aliases := part.aliases(fit)) is not None:
        notes.append("Some columns are aliased, so a term is tested only in what the data tell apart from the others.")
        if kind == 3 and (labels := _undetermined(fit, part, aliases, averages)):
            rows = [(name, {} if name in labels else row) for name, row in rows]
            notes.append(
                f"No test of {', '.join(labels)}: empty cells or aliased columns in an interaction leave no type 3 "
                "hypothesis that the data determine. Use type=2, or compare the cells with jg.emmeans."
            )
    return rows, notes


def _undetermined(fit: Record, part: Component, aliases: np.ndarray, averages: bool) -> list[str]:
    """The labels of the terms that have no type 3 test.

    A test that `averages` over levels has the hypotheses of sum contrasts, whatever the fit's coding.
    """
    matrix = part.matrix(fit.design)
    columns, assign = recoded(matrix, fit.likelihood, "sum") if averages else (aliases, matrix.assign)
    return [matrix.terms[own - 1].label for own in undetermined_terms(matrix.terms, columns, assign, averages)]


def _pairs(fit: Record, part: Component, kind: int, with_intercept: bool) -> _Pairs:
    terms, pairs = part.formula(fit).terms, []
    for own, term in enumerate(terms, 1):
        others = (j for j, other in enumerate(terms, 1) if j != own and (kind == 3 or not other.contains(term)))
        small = tuple(range(own)) if kind == 1 else (0, *others)
        pairs.append((term.label, small, tuple(sorted((*small, own)))))
    everything = tuple(range(len(terms) + 1))
    if kind == 3 and with_intercept and part.formula(fit).intercept and not part.has_thresholds(fit):
        pairs.insert(0, ("Intercept", everything[1:], everything))
    return pairs


def _positions(fit: Record, part: Component, terms: tuple[int, ...]) -> np.ndarray:
    """The columns of the model with only these terms. A smooth's columns are in every model."""
    matrix = part.matrix(fit.design)
    return np.flatnonzero(np.isin(matrix.assign, terms) | (matrix.assign > len(matrix.terms)))


def _refitted_rows(fit: Record, part: Component, pairs: _Pairs, kind: int, method: Method) -> _Rows:
    models = Neighbours(fit, part)
    largest = near = models.here

    @lru_cache(maxsize=4)  # Each refit holds matrices as large as the model's.
    def fitted(terms: tuple[int, ...]) -> Record:
        nonlocal near
        if len(terms) > len(part.formula(fit).terms):
            return largest
        positions = _positions(fit, part, terms)
        if models.omissions and (found := models.omissions.keeping(positions)):
            return found
        near = with_only(positions, largest, near if kind == 1 else largest, part)
        return near

    rows: _Rows = []
    for name, own, theirs in reversed(pairs):
        big, small = fitted(theirs), fitted(own)
        test = nested_test(small, big, method.test, largest)
        cells = method.cells(test)
        if has_sums_of_squares(fit):
            cells |= _squares(max(small.deviance - big.deviance, 0.0), test.df)
        elif has_comparable_deviance(fit):
            cells |= {"deviance": max(small.deviance - big.deviance, 0.0)} | (_residual(big) if kind == 1 else {})
        rows.insert(0, (name, cells))
    has_null_row = kind == 1 and has_comparable_deviance(fit) and not (has_sums_of_squares(fit) or part.title)
    return [("NULL", _residual(fitted((0,)))), *rows] if has_null_row else rows


def _squares(total: float, df: int) -> dict[str, float]:
    return {"sum_sq": total, "mean_sq": total / df if df else np.nan}


def _residual(fit: Record) -> dict[str, float]:
    return {"resid_df": fit.df_resid, "resid_deviance": fit.deviance}


def _wald_rows(fit: Record, part: Component, pairs: _Pairs, kind: int, method: Method) -> _Rows:
    # The hypotheses of types 1 and 2 depend on a covariance. For a robust fit, type 1 uses the model's own, so that
    # they are those of the plain table, and type 2 uses the robust one, as `car::Anova` does.
    own = fit.estimates.robust
    root, deficit = (fit.likelihood.cov_root, None) if own is None or kind == 1 else (own.root, own.deficit)
    rows = []
    for name, *models in pairs:
        small, big = (constraints_to(fit, _positions(fit, part, terms), part) for terms in models)
        contrasts = _beside(small, big, root, deficit)
        test = Test.of(np.nan, len(small) - len(big)) if contrasts is None else method.wald(fit, contrasts)
        rows.append((name, method.cells(test)))
    return rows


def _beside(whole: np.ndarray, within: np.ndarray, root: np.ndarray, deficit: np.ndarray | None) -> np.ndarray | None:
    """The combinations of the `whole` contrasts that are uncorrelated with the contrasts `within`, which they span.

    The covariance is given by its `root` and `deficit`. The result is None if that does not determine them.
    """
    if not len(within):
        return whole
    own, theirs = (rows @ root[: rows.shape[1]] for rows in (whole, within))
    sizes = np.linalg.norm(own, axis=1, keepdims=True)
    if not (np.isfinite(sizes).all() and sizes.all()) or len(independent_rows(theirs)) < len(within):
        return None
    axes, scales = np.linalg.qr(theirs.T)
    covariances = own @ axes
    if deficit is not None:
        lacking = deficit[: whole.shape[1]]
        covariances -= whole @ lacking @ np.linalg.solve(scales.T, within @ lacking).T
    return np.linalg.qr(covariances / sizes, "complete").Q[:, len(within) :].T @ (whole / sizes)


def _mixed_f_rows(fit: Record, kind: int, method: Method) -> _Rows:
    tests = (method.wald(fit, contrasts) for contrasts in term_contrasts(fit, kind))

    def squares(test: Test) -> dict[str, float]:
        return _squares(test.statistic * test.df * fit.dispersion, test.df) if fit.is_linear else {}

    return [(term.label, method.cells(test) | squares(test)) for term, test in zip(fit.design.fixed.terms, tests)]


def _coding_notes(fit: Record, part: Component) -> list[str]:
    """A margin's type 3 test depends on the coding of the factors that it is crossed with."""
    terms, codings = part.formula(fit).terms, fit.recipe.codings
    crossed = {name for outer in terms for inner in terms if inner.key < outer.key for name in outer.key - inner.key}
    uneven = sorted(name for name in crossed & codings.keys() if codings[name].name in ("treatment", "custom"))
    if not uneven:
        return []
    return [
        f"A term that interacts with {' or '.join(uneven)} is tested at that factor's reference level only. For the "
        "usual type 3 test, which averages over the levels, refit with contrasts='sum'."
    ]
