"""The tables of a summary, as text cells."""

from typing import Any

import numpy as np
import pandas as pd

from jaxglm.display.layout import Grid
from jaxglm.display.tables import format_df, format_number, format_p, stars
from jaxglm.fitting import Record
from jaxglm.inference.estimands import t_tests

_WIDEST_FIXED = 12  # digits, before a column turns to scientific notation


def _special(value: float) -> str:
    return "NA" if np.isnan(value) else "Inf" if value > 0 else "-Inf"


def number(value: float, digits: int = 4) -> str:
    return format_number(value, digits) if np.isfinite(value) else _special(value)


def criterion(value: float) -> str:
    """A log-likelihood or the like, of which only differences matter."""
    return f"{value:z.2f}" if abs(value) < 1e12 else number(value, 7)


def column(values: Any, sizes: Any = None, digits: int = 4) -> list[str]:
    """Numbers with their points in line, and enough decimals to give the least of `sizes` that many digits."""
    values = np.asarray(values, float)
    sizes = np.abs(values if sizes is None else np.asarray(sizes, float))
    powers = np.floor(np.log10(sizes[np.isfinite(sizes) & (sizes > 0)]))
    decimals = int(max(digits - 1 - powers.min(), 0)) if len(powers) else 0
    fixed = decimals <= 8 and decimals + powers.max(initial=0) < _WIDEST_FIXED
    pattern = f"z.{decimals}f" if fixed else f".{digits - 1}e"
    return [format(value, pattern) if np.isfinite(value) else _special(value) for value in values]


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
    cells = [*map(criterion, (fit.aic, fit.bic, fit.loglik, -2 * fit.loglik)), str(fit.df_resid)]
    return Grid(["AIC", "BIC", "logLik", "-2*log(L)", "df.resid"], [cells], ">" * 5)


def coefficient_grid(fit: Record, table: pd.DataFrame, prefix: str = "", with_df: bool = False) -> Grid:
    """From the columns of `coef_table`. `prefix` is that of a submodel's names in `diagnostics.infinite`."""
    estimate, se, df, statistic, p = (table[n].to_numpy() for n in ("estimate", "se", "df", "statistic", "p_value"))
    letter = "z" if np.isinf(df).any() or not (fit.is_linear or fit.has_pearson_dispersion or with_df) else "t"
    estimates, errors = _estimates(estimate, se)
    marks = [
        "separated" if prefix + name in fit.diagnostics.infinite else "aliased" if np.isnan(value) else stars(p_value)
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
    if not with_df:
        del columns["df"]
    return Grid(list(columns), list(zip(*columns.values())), "<" + ">" * (len(columns) - 2) + "<")


def extras_grid(fit: Record) -> Grid:
    names, estimate, se = zip(*fit.digest.extras)
    cells = _estimates(np.array(estimate), np.array(se))
    if not fit.family.ordinal:  # these have unrelated scales
        cells = [[number(value) for value in values] for values in (estimate, se)]
    return Grid(["", "Estimate", "Std. Error"], list(zip(names, _unless_artefact(fit, cells[0]), cells[1])), "<>>")


def _correlations(covariance: np.ndarray) -> np.ndarray:
    sds = np.sqrt(np.diagonal(covariance))
    with np.errstate(divide="ignore", invalid="ignore"):
        return covariance / sds / sds[:, None]


def _effect_rows(
    covariance: pd.DataFrame, structure: str, entries: list[tuple[int, int]]
) -> list[tuple[str, float, list[str]]]:
    """Each effect's name, variance and correlations with those before it. A shared parameter appears once."""
    names, variances, correlations = (
        list(covariance.columns),
        np.diagonal(covariance),
        _correlations(covariance.to_numpy()),
    )
    pairs, k = [(i, j) for i, j in entries if i < j], len(names)
    shown: list[list[str]] = [[] for _ in names]
    if len(pairs) == 1 and (k > 2 or len(entries) == 2):
        # Another pair shows a shared correlation if one of the first two effects has vanished.
        values = [correlations[pairs[0]], *correlations[np.tril_indices(k, -1)]]
        shown[1] = [f"{next((f'{r:z.2f}' for r in values if not np.isnan(r)), 'NA')} ({structure})"]
    else:
        for i, j in pairs:
            shown[j].append("NA" if np.isnan(correlations[i, j]) else f"{correlations[i, j]:z.2f}")
    if sum(i == j for i, j in entries) == 1 < k:
        return [(f"{names[0]} .. {names[-1]}", variances[0], shown[1])]
    return list(zip(names, variances, shown))


def random_grid(fit: Record) -> Grid:
    rows: list[tuple[str, str, float, list[str]]] = []
    for group, covariance in fit.varcorr.items():
        start = 0
        for structure, k, entries in fit.digest.terms[group]:
            block = slice(start, start := start + k)
            effects = _effect_rows(covariance.iloc[block, block], structure, entries)
            rows += [("" if i else group, *effect) for i, effect in enumerate(effects)]
    if fit.is_linear:
        rows.append(("Residual", "", fit.sigma**2, []))
    groups, names, variances, correlations = zip(*rows)
    spreads = [_unless_artefact(fit, column(values)) for values in (variances, np.sqrt(variances))]
    n_correlations = max(map(len, correlations))
    header = ["Groups", "Name", "Variance", "Std.Dev.", "Corr", *[""] * n_correlations][: 4 + n_correlations]
    cells = [[*row, *rest, *[""] * n_correlations] for *row, rest in zip(groups, names, *spreads, correlations)]
    return Grid(header, [row[: len(header)] for row in cells], "<<" + ">" * (2 + n_correlations))


def correlation_grid(covariance: pd.DataFrame) -> Grid:
    """The lower triangle. Columns go by their rows' numbers once the names would make the table too wide."""
    names, correlations = list(covariance.index), _correlations(covariance.to_numpy())
    header, count = names[:-1], len(names)
    cells = [[f"{r:z.3f}" for r in row[:i]] + [""] * (count - 1 - i) for i, row in enumerate(correlations)]
    if sum(max(len(name), 6) + 1 for name in header) > 72:
        header = [f"[{i}]" for i in range(1, count)]
        names = [f"[{i}] {name}" for i, name in enumerate(names, 1)]
    else:
        names, cells = names[1:], cells[1:]
    return Grid(["", *header], [[name, *row] for name, row in zip(names, cells)], "<" + ">" * (count - 1))


def z_table(estimate: pd.Series, se: pd.Series) -> pd.DataFrame:
    """A submodel's coefficients in the form of `coef_table`."""
    return pd.DataFrame(t_tests(estimate.to_numpy(), se.to_numpy(), np.inf, 0.95), estimate.index)
