"""A DataFrame that prints under the name of its test, and the number formats that all reports share."""

from collections.abc import Callable, Iterable
from html import escape
from textwrap import fill
from typing import Any

import numpy as np
import pandas as pd

_ORDER = (
    *("n_params", "df", "sum_sq", "mean_sq", "deviance", "resid_df", "resid_deviance"),
    *("loglik", "aic", "bic", "statistic", "den_df", "p_value"),
)
_CRITERIA = ("aic", "aicc", "bic", "loglik", "delta")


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
    return missing if np.isnan(value) else f"{value:.2f}".removesuffix(".00")


def format_p(value: float, missing: str = "") -> str:
    """A p-value to three significant digits, with R's floor."""
    return "<2e-16" if value < 2e-16 else format_number(value, 3, missing)


def stars(p_value: float) -> str:
    """R's significance code."""
    return next(
        (code for limit, code in ((0.001, "***"), (0.01, "**"), (0.05, "*"), (0.1, ".")) if p_value < limit), ""
    )


def _formatter(name: Any, values: np.ndarray) -> Callable[[float], str]:
    if name == "p_value":
        return format_p
    if name in ("df", "n_params") or str(name).endswith("_df"):
        return format_df
    decimals = 2 if name in _CRITERIA else 3 if name == "weight" else _shared_decimals(values)
    if decimals is None:
        return lambda value: format_number(value, 5)
    return lambda value: "" if np.isnan(value) else f"{value:z.{decimals}f}"


def _shared_decimals(values: np.ndarray) -> int | None:
    """Enough for 5 digits of the largest value and 4 of the least; None if their sizes differ too much to line up."""
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    if not len(sizes) or sizes.min() < max(1e-4, 1e-4 * sizes.max()) or sizes.max() >= 1e9:
        return None
    least, largest = np.floor(np.log10([sizes.min(), sizes.max()]) + 1e-9)  # 0.99999999999 prints as 1
    return int(max(3 - least, 4 - largest, 0))


class Table(pd.DataFrame):
    """A DataFrame with a `heading` and `notes`, which only its printed forms use.

    Whatever is derived from it is a plain DataFrame.
    """

    _metadata = ["heading", "notes"]
    heading: str = ""
    notes: tuple[str, ...] = ()

    @classmethod
    def of(cls, data: Any, heading: str, notes: Iterable[str] = (), index: Any = None) -> "Table":
        """From whatever makes a DataFrame."""
        table = cls(data, index=index)
        table.heading, table.notes = heading, tuple(notes)
        return table

    @classmethod
    def of_rows(
        cls, rows: list[tuple[str, dict[str, float]]], heading: str, notes: Iterable[str], always: Iterable[str] = ()
    ) -> "Table":
        """A table of tests from labelled rows, with NaN for what a row lacks and the columns in their usual order."""
        present = {name for _, row in rows for name in row}.union(always)
        columns = {name: [row.get(name, np.nan) for _, row in rows] for name in _ORDER if name in present}
        values = {name: np.array(column, float) for name, column in columns.items()}
        return cls.of(values, heading, notes, pd.Index([label for label, _ in rows], object))

    def _cells(self) -> pd.DataFrame:
        cells = [
            column.map(_formatter(name, column.to_numpy())) if column.dtype.kind == "f" else column
            for name, column in self.items()
        ]
        if "p_value" in self.columns and (self["p_value"] < 0.1).any():
            cells.append(self["p_value"].map(lambda p: f"{stars(p):<3}").rename(""))
        return pd.DataFrame(dict(enumerate(c.to_numpy() for c in cells)), self.index).set_axis(
            [c.name for c in cells], axis=1
        )

    def __repr__(self) -> str:
        limit = pd.get_option("display.max_rows")
        body = self._cells().to_string(max_rows=limit) if len(self) else "(no rows)"
        lines = "\n".join(line.rstrip() for line in body.splitlines())
        return "\n\n".join(part for part in (self.heading, lines, "\n".join(fill(n, 100) for n in self.notes)) if part)

    def _repr_html_(self) -> str:
        title, *details = (escape(line) for line in self.heading.split("\n"))
        body = self._cells().to_html(max_rows=pd.get_option("display.max_rows"), border=0)
        notes = "".join(f"<p><small>{escape(note)}</small></p>" for note in self.notes)
        return f'<div class="tex2jax_ignore"><p>{"<br>".join([f"<b>{title}</b>", *details])}</p>{body}{notes}</div>'
