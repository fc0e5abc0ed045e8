"""The tables of a summary, as text cells."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from jaxglm.display.layout import Grid, filled
from jaxglm.display.numbers import column, criterion, format_df, format_p, number, stars, with_decimals
from jaxglm.display.random_effects import correlations_of
from jaxglm.families.curve import curve_of
from jaxglm.fitting import Record


def why_no_estimate(fit: Record, name: str, estimate: float) -> str:
    """What is shown in place of a coefficient that has no estimate, or "" if it has one. `name` has any prefix."""
    if name in fit.diagnostics.infinite:
        return "separated" if fit.separated else "not determined"
    return "aliased" if np.isnan(estimate) else ""


def _estimates(estimate: np.ndarray, se: np.ndarray) -> list[list[str]]:
    """An estimate that is 0 but for rounding takes its precision from its standard error."""
    sizes = np.append(np.fmax(np.abs(estimate), se), se)
    return [column(estimate, sizes), column(se, sizes)]


def _unless_artefact(fit: Record, cells: list[str]) -> list[str]:
    return [f"({cell})" for cell in cells] if fit.diagnostics.has_no_errors else cells


def quantile_grid(quantiles: list[float]) -> Grid:
    largest = np.abs(quantiles).max()
    return Grid(["Min", "1Q", "Median", "3Q", "Max"], [column(quantiles, [largest], 4 + (largest >= 1))], ">" * 5)


def criteria_grid(fit: Record) -> Grid:
    cells = [*map(criterion, (fit.aic, fit.bic, fit.loglik, -2 * fit.loglik)), format_df(fit.df_resid)]
    return Grid(["AIC", "BIC", "logLik", "-2*log(L)", "df.resid"], [cells], ">" * 5)


def coefficient_grid(fit: Record, table: pd.DataFrame, rule: str, prefix: str = "") -> Grid:
    """From `coef_table` and its `rule` for df. `prefix` is that of a submodel's names in `diagnostics.infinite`."""
    estimate, se, df, statistic, p = (table[n].to_numpy() for n in ("estimate", "se", "df", "statistic", "p_value"))
    letter = "z" if rule == "asymptotic" else "t"
    estimates, errors = _estimates(estimate, se)
    if curve_of(fit.family):  # its parameters have unrelated scales
        estimates, errors = ([number(value, 5) for value in values] for values in (estimate, se))
    marks = [
        why_no_estimate(fit, prefix + name, value) or stars(p_value)
        for name, value, p_value in zip(table.index, estimate, p)
    ]
    columns = {
        "": list(table.index),
        "Estimate": _unless_artefact(fit, estimates),
        "Std. Error": errors,
        "df": [format_df(value, "NA") for value in df],
        f"{letter} value": [f"{value:z.3f}" if abs(value) < 1e6 else number(value) for value in statistic],
        f"Pr(>|{letter}|)": [format_p(value, "NA") for value in p],
        " ": marks,
    }
    if rule in ("asymptotic", "residual"):
        del columns["df"]
    return Grid(list(columns), list(zip(*columns.values())), "<" + ">" * (len(columns) - 2) + "<")


def smooths_grid(table: pd.DataFrame, statistic: str) -> Grid:
    """From `smooth_table`."""
    numbers = ([with_decimals(value, 3) for value in table[name]] for name in ("edf", "ref_df", "statistic"))
    cells = zip(table.index, *numbers, (format_p(p, "NA") for p in table["p_value"]), map(stars, table["p_value"]))
    return Grid(["", "edf", "Ref.df", statistic, "p-value", " "], list(cells), "<>>>><")


def extras_grid(fit: Record) -> Grid:
    names, estimate, se = zip(*fit.digest.extras)
    cells = _estimates(np.array(estimate), np.array(se))
    if not fit.family.ordinal:  # these have unrelated scales
        cells = [[number(value) for value in values] for values in (estimate, se)]
    errors = ["fixed" if name in (fit.specification.fixed or ()) else cell for name, cell in zip(names, cells[1])]
    return Grid(["", "Estimate", "Std. Error"], list(zip(names, _unless_artefact(fit, cells[0]), errors)), "<>>")


def covariance_grid(covariance: pd.DataFrame) -> Grid:
    """Each position's SD, and its correlations with the positions before it."""
    names, sds = list(map(str, covariance.index)), column(np.sqrt(np.diagonal(covariance)))
    earlier = [name if j else f"Corr {name}" for j, name in enumerate(names[:-1])]
    rows = [[name, sd, *cells] for name, sd, cells in zip(names, sds, _lower_correlations(covariance))]
    return Grid([str(covariance.index.name or ""), "Std.Dev.", *earlier], rows, "<" + ">" * len(names))


def _lower_correlations(covariance: pd.DataFrame) -> list[list[str]]:
    """The cells below the diagonal, in rows of equal length."""
    rows = enumerate(correlations_of(covariance.to_numpy()))
    return [filled([with_decimals(r, 3) for r in row[:i]], len(row) - 1) for i, row in rows]


def values_grid(values: Mapping[str, float]) -> Grid:
    return Grid(["", "Estimate"], [[name, number(value)] for name, value in values.items()], "<>")


def correlation_grid(covariance: pd.DataFrame) -> Grid:
    """The lower triangle. Columns go by their rows' numbers once the names would make the table too wide."""
    names, cells = list(covariance.index), _lower_correlations(covariance)
    header, count = names[:-1], len(names)
    if sum(max(len(name), 6) + 1 for name in header) > 72:
        header = [f"[{i}]" for i in range(1, count)]
        names = [f"[{i}] {name}" for i, name in enumerate(names, 1)]
    else:
        names, cells = names[1:], cells[1:]
    return Grid(["", *header], [[name, *row] for name, row in zip(names, cells)], "<" + ">" * (count - 1))
