"""`hypothesis`: the Wald test of linear constraints on the coefficients of the mean and of any submodels."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jaxglm.display.numbers import format_df, format_number, format_p
from jaxglm.display.results import Result
from jaxglm.display.tables import Table
from jaxglm.errors import InputError
from jaxglm.fitting import Record, check_fits, independent_rows
from jaxglm.inference.estimands import Estimands, Reported, each, is_separated, jointly
from jaxglm.inference.wald.coefficients import METHOD_NAMES, error_notes
from jaxglm.inference.wald.linear_forms import read_equations, read_names
from jaxglm.inference.wald.robust import with_options


@dataclass(frozen=True, eq=False, repr=False)
class Hypothesis(Result):
    """The joint test of some constraints.

    Attributes:
        df: The number of independent constraints.
        statistic: F, or a chi-square if `den_df` is infinite.
        table: For each constraint alone, its left side minus its right, with a t or z test.
    """

    df: int
    statistic: float
    den_df: float
    p_value: float
    table: Table


def hypothesis(
    fit: Record,
    constraints: Any,
    *,
    ddf: str | None = None,
    cov: str | None = None,
    cluster: Any = None,
    level: float = 0.95,
) -> Hypothesis:
    """Test linear constraints on the coefficients jointly: by F for `lm` and `lmer`, else by chi-square.

    A robust fit has an F test wherever its coefficients have t tests.

    Args:
        fit: The model.
        constraints: Text such as "a = 2*b", "a = b = 0" or "f[T.x] - f[T.y] = 1, b", where a lone side equals 0 and
            "zi:x" is a submodel's coefficient; a list of such texts; or a matrix whose rows equal 0. A DataFrame's
            columns name coefficients. Any other matrix has a column for each of the mean's, and may go on to those of
            the submodels.
        ddf: As in `coef_table`. "residual" gives an F test for a `glm`.
        cov: As in `coef_table`.
        cluster: As in `coef_table`.
        level: The coverage of the intervals in the result's `table`.
    """
    check_fits(fit)
    fit = with_options(fit, cov, cluster)
    own, n_mean = Reported.of(fit), len(fit.names)
    if not own.names:
        raise InputError(f"{fit.formula} has no coefficients to test.")
    # An interaction with a column named after a submodel keeps its name.
    names = ["family:" * (j >= n_mean and name in fit.names) + name for j, name in enumerate(own.names)]
    labels, forms = _read(constraints, names, n_mean)
    contrasts, values = forms[:, :-1], -forms[:, -1]
    if len(involved := np.flatnonzero(contrasts.any(0) & own.aliased(fit))):
        raise InputError(f"{names[involved[0]]} is aliased with earlier columns, so it has no estimate to test.")
    if empty := [text for text, row in zip(labels, contrasts) if not row.any()]:
        raise InputError(f"{empty[0]!r} says nothing of any coefficient.")
    chosen = independent_rows(contrasts)
    implied = contrasts @ np.linalg.lstsq(contrasts[chosen], values[chosen], rcond=None)[0]
    if len(chosen) < len(labels) and not np.allclose(implied, values, 0, 1e-8 * np.abs(values).max()):
        raise InputError(f"The constraints contradict each other: {', '.join(labels)}.")

    gradients = np.zeros((len(labels), len(fit.cov_root)))
    gradients[:, own.positions] = contrasts
    estimates = np.where(is_separated(fit, gradients), np.nan, contrasts @ own.finite - values)
    if fit.has_residual_structure and contrasts[:, n_mean:].any():  # small-sample rules are for the mean
        ddf = "asymptotic"
    # As in car::linearHypothesis, the joint test of a plain glm is a chi-square even if it estimates a dispersion.
    as_in_car = ddf is None and fit.kind == "glm" and fit.estimates.robust is None
    uncertainty = fit.uncertainty("asymptotic" if as_in_car else ddf)
    test = jointly(Estimands(estimates[chosen], gradients[chosen]), uncertainty)
    if uncertainty.df.name == "asymptotic":
        title, name = "Wald chi-square test", f"chi-square({test.df})"
    else:
        title = f"F test with {METHOD_NAMES[uncertainty.df.name]}"
        name = f"F({test.df}, {format_df(test.den_df, 'NaN')})"
    result = f"{name} = {format_number(test.statistic, 5, 'NaN')}, p-value {format_p(test.p_value, 'NaN')}"
    notes = error_notes(fit)
    if fit.separated and np.isnan(test.statistic):
        notes.append("Separation leaves no Wald test; compare fits with jg.anova.")
    alone = each(Estimands(estimates, gradients), fit.uncertainty(ddf), level)
    return Hypothesis(*test, Table.of(alone, f"{title}\n{result}", notes, labels))


def _read(constraints: Any, names: list[str], n_mean: int) -> tuple[list[str], np.ndarray]:
    texts = [constraints] if isinstance(constraints, str) else constraints
    if isinstance(texts, list | tuple) and texts and all(isinstance(text, str) for text in texts):
        labels, forms = zip(*(equation for text in texts for equation in read_equations(text, names)))
        return list(labels), np.array(forms)
    widths = " or ".join(map(str, sorted({n_mean, len(names)})))
    wanted = f"A hypothesis is text such as 'a = 2*b', or a finite matrix with {widths} columns."
    try:
        matrix = np.atleast_2d(np.asarray(constraints, float))
    except (TypeError, ValueError) as error:
        raise InputError(wanted) from error
    if matrix.ndim > 2 or not matrix.size or not np.isfinite(matrix).all():
        raise InputError(wanted)
    labels = [f"row {j}" for j in range(1, len(matrix) + 1)]
    columns = getattr(constraints, "columns", constraints.index if isinstance(constraints, pd.Series) else ())
    if any(isinstance(column, str) for column in columns):
        if isinstance(constraints, pd.DataFrame) and all(isinstance(text, str) for text in constraints.index):
            labels = list(constraints.index)
        return labels, matrix @ read_names([str(column) for column in columns], names)
    if matrix.shape[1] not in (n_mean, len(names)):
        raise InputError(wanted)
    return labels, np.pad(matrix, [(0, 0), (0, len(names) + 1 - matrix.shape[1])])
