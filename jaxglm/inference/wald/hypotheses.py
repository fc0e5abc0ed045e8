"""`hypothesis`: the Wald test of linear constraints on the fixed effects."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxglm.display.tables import Table, format_df, format_number, format_p
from jaxglm.errors import InputError
from jaxglm.fitting import Record, check_fits, independent_rows
from jaxglm.inference.estimands import Estimands, each, jointly
from jaxglm.inference.wald.coefficients import METHOD_NAMES, error_notes
from jaxglm.inference.wald.linear_forms import read_equations
from jaxglm.inference.wald.robust import with_options


@dataclass(frozen=True, eq=False, repr=False)
class Hypothesis:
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

    def __repr__(self) -> str:
        return repr(self.table)

    def _repr_html_(self) -> str:
        return self.table._repr_html_()


def hypothesis(
    fit: Record, constraints: Any, *, ddf: str | None = None, cov: str | None = None, cluster: Any = None
) -> Hypothesis:
    """Test linear constraints on the coefficients jointly: by F for `lm` and `lmer`, else by chi-square.

    Args:
        fit: The model.
        constraints: Text such as "a = 2*b", "a = b = 0" or "f[T.x] - f[T.y] = 1, b", where a lone side equals 0; a
            list of such texts; or a matrix with a column for each coefficient, whose rows equal 0.
        ddf: As in `coef_table`. "residual" gives an F test for a `glm`.
        cov: As in `coef_table`.
        cluster: As in `coef_table`.
    """
    check_fits(fit)
    labels, forms = _read(constraints, list(fit.names))
    contrasts, values = np.pad(forms[:, :-1], [(0, 0), (int(fit.family.ordinal), 0)]), -forms[:, -1]
    involved = fit.names[forms[:, :-1].any(0) & fit.coef.isna()]
    if aliased := [name for name in involved if name not in fit.diagnostics.infinite]:
        raise InputError(f"{aliased[0]} is aliased with earlier columns, so it has no estimate to test.")
    if empty := [label for label, row in zip(labels, contrasts) if not row.any()]:
        raise InputError(f"{empty[0]!r} says nothing of any coefficient.")
    chosen = independent_rows(contrasts)
    implied = contrasts @ np.linalg.lstsq(contrasts[chosen], values[chosen], rcond=None)[0]
    if len(chosen) < len(labels) and not np.allclose(implied, values, 0, 1e-8 * np.abs(values).max()):
        raise InputError(f"The constraints contradict each other: {', '.join(labels)}.")

    fit = with_options(fit, cov, cluster)
    uncertainty = fit.uncertainty("asymptotic" if ddf is None and fit.kind == "glm" else ddf)
    test = jointly(Estimands.linear(fit, contrasts[chosen], -values[chosen]), uncertainty)
    if uncertainty.df.name == "asymptotic":
        title, name = "Wald chi-square test", f"chi-square({test.df})"
    else:
        title, name = (
            f"F test with {METHOD_NAMES[uncertainty.df.name]}",
            f"F({test.df}, {format_df(test.den_df, 'NaN')})",
        )
    result = f"{name} = {format_number(test.statistic, 5, 'NaN')}, p-value {format_p(test.p_value, 'NaN')}"
    notes = error_notes(fit)
    if fit.separated and np.isnan(test.statistic):
        notes.append("Separation leaves no Wald test; compare fits with jg.anova.")
    alone = each(Estimands.linear(fit, contrasts, -values), uncertainty)
    return Hypothesis(*test, Table.of(alone, f"{title}\n{result}", notes, labels))


def _read(constraints: Any, names: list[str]) -> tuple[list[str], np.ndarray]:
    texts = [constraints] if isinstance(constraints, str) else constraints
    if isinstance(texts, list | tuple) and texts and all(isinstance(text, str) for text in texts):
        labels, forms = zip(*(equation for text in texts for equation in read_equations(text, names)))
        return list(labels), np.array(forms)
    wanted = f"A hypothesis is text such as 'a = 2*b', or a finite matrix with {len(names)} columns."
    try:
        matrix = np.atleast_2d(np.asarray(constraints, float))
    except (TypeError, ValueError) as error:
        raise InputError(wanted) from error
    if matrix.shape[1:] != (len(names),) or not matrix.size or not np.isfinite(matrix).all():
        raise InputError(wanted)
    return [f"row {j}" for j in range(1, len(matrix) + 1)], np.pad(matrix, [(0, 0), (0, 1)])
