"""The formats of numbers that all reports share."""

from typing import Any

import numpy as np

_WIDEST_FIXED = 12  # digits, before a column turns to scientific notation
_CODES = ((0.001, "***"), (0.01, "**"), (0.05, "*"), (0.1, "."))


def format_number(value: float, digits: int = 4, missing: str = "") -> str:
    """At least `digits` significant digits, in scientific notation only where that is shorter to read."""
    if np.isnan(value):
        return missing
    if np.isinf(value) or value == 0:
        return f"{value + 0.0:g}"
    if not 1e-4 <= abs(value) < 1e9:
        return f"{value:.{digits - 1}e}"
    return f"{value:.{max(digits - 1 - int(np.floor(np.log10(abs(value)))), 0)}f}"


def format_df(value: float, missing: str = "") -> str:
    """Degrees of freedom: whole where they are, else with two decimals."""
    return missing if np.isnan(value) else f"{np.inf if value > 1e10 else value:.2f}".removesuffix(".00")


def format_p(value: float, missing: str = "") -> str:
    """A p-value to three significant digits, with R's floor."""
    return "<2e-16" if value < 2e-16 else format_number(value, 3, missing)


def stars(p_value: float) -> str:
    """R's significance code."""
    return next((code for limit, code in _CODES if p_value < limit), "")


def _special(value: float) -> str:
    return "NA" if np.isnan(value) else "Inf" if value > 0 else "-Inf"


def with_decimals(value: float, decimals: int) -> str:
    """A fixed number of decimals, or R's NA or Inf."""
    return f"{value:z.{decimals}f}" if np.isfinite(value) else _special(value)


def number(value: float, digits: int = 4) -> str:
    """As `format_number`, with R's NA and Inf."""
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
