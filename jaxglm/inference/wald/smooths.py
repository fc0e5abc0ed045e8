"""`fit.smooth_table()`."""

import numpy as np
import pandas as pd

from jaxglm.display.numbers import format_df
from jaxglm.display.tables import Table
from jaxglm.errors import InputError
from jaxglm.fitting import Record
from jaxglm.inference.wald.rounding import is_perfect


def check_has_smooths(fit: Record, call: str) -> None:
    if not fit.recipe.smooths:
        raise InputError(
            f"{call} is for a fit with smooths, and this has none. Fit one as in jg.gam('y ~ s(x)', data)."
        )


def smooth_table(self: Record) -> Table:
    """How much each smooth bends, and an approximate test that it is 0 everywhere, as in mgcv's `summary.gam`.

    Returns:
        A row for each smooth, in the order of the formulas. `edf` is its effective degrees of freedom, which is 1 for a
        straight line. `ref_df` is those of the test. `statistic` is F where the family has a scale to estimate, and
        otherwise chi-square. The `p_value` takes the smoothness as known.
    """
    check_has_smooths(self, "smooth_table")
    tests, notes = self.smooth_tests, []
    columns = {name: np.array(values) for name, values in zip(tests._fields[1:], tests[1:])}
    # An infinite parametric coefficient only takes its rows out of the tests, which stay sound.
    smooths = (name.rpartition(".")[0] for name in self.diagnostics.infinite)
    running_off = {_owner(self, label) for label in smooths if label in tests.labels}
    if self.diagnostics.has_no_errors or "" in running_off or is_perfect(self):
        columns["statistic"][:] = columns["p_value"][:] = np.nan
        notes.append("The fit has no reliable standard errors, so its smooths have no tests.")
    elif running_off:
        lost = [_owner(self, label) in running_off for label in tests.labels]
        columns["statistic"][lost] = columns["p_value"][lost] = np.nan
        notes.append(f"A smooth of {' and '.join(sorted(running_off))} runs to infinity, so none there has a test.")
    elif np.isnan(tests.p_value).any():
        notes.append(
            "A smooth has no test if the other terms leave it nothing to fit, or if it is a random term with over "
            "2,000 effects or with correlated ones. Compare the AIC of fits with and without it."
        )
    kind = f"F tests on {format_df(self.df_resid)} residual df" if self.has_pearson_dispersion else "chi-square tests"
    return Table.of(columns, f"Smooth terms: approximate {kind}", notes, pd.Index(tests.labels, object))


def _owner(fit: Record, label: str) -> str:
    """The extra parameter that a smooth belongs to, or "" for the mean."""
    name = label.partition(":")[0]
    return name if name in fit.family.extra_names and name not in fit.family.means else ""
