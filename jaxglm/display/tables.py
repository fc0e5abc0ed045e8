"""`Table`: a DataFrame that keeps its heading, its notes and its formats, on a screen and in a paper."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import wraps
from textwrap import fill
from typing import Any

import numpy as np
import pandas as pd

from jaxglm.display.layout import LINE_WIDTH, Grid, Section, as_html, visible
from jaxglm.display.markup import as_latex, as_markdown
from jaxglm.display.numbers import format_df, format_number, format_p, stars
from jaxglm.display.results import Result, Target, delivered

_ORDER = (
    *("nobs", "n_params", "df", "sum_sq", "mean_sq", "deviance", "resid_df", "resid_deviance"),
    *("loglik", "aic", "bic", "statistic", "den_df", "p_value"),
)
_DECIMALS = dict.fromkeys(("aic", "aicc", "bic", "loglik", "delta"), 2) | {"weight": 3, "rhat": 3, "ess": 0}

# The methods that choose, order or name rows and columns, and leave the numbers' meaning alone. `loc` and `iloc` go
# through the private ones; if pandas drops one of those, its result is merely a plain DataFrame.
_RENAMING = ("rename", "set_axis")
_SELECTING = (
    *("__getitem__", "copy", "head", "tail", "take", "xs", "drop", "dropna", "query", "filter", "reindex", "assign"),
    *("sort_values", "sort_index", "nlargest", "nsmallest", "reset_index", "set_index", "rename_axis", "droplevel"),
    *("_slice", "_reindex_with_indexers", "_take_with_is_copy"),
)


def _formatter(name: Any, values: np.ndarray, decimals: int | None) -> Callable[[float], str]:
    """`decimals` is what the column was rounded to, if it was."""
    if name == "p_value":
        if decimals is None:
            return format_p
        least = f"{10.0**-decimals:.{decimals}f}"
        return lambda value: "" if np.isnan(value) else f"{value:.{decimals}f}" if value else f"<{least}"
    if name in ("df", "n_params") or str(name).endswith("_df"):
        return format_df
    if decimals is None:
        decimals = _DECIMALS[name] if name in _DECIMALS else _shared_decimals(values)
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


class Table(Result, pd.DataFrame):
    """A DataFrame with a `heading` and `notes`, which its printed and exported forms show.

    Selecting, sorting, renaming and rounding keep them. Anything that computes new numbers, of which the heading would
    no longer be true, gives a plain DataFrame.
    """

    _metadata = ["heading", "notes", "_first_names", "_decimals"]
    heading: str = ""
    notes: tuple[str, ...] = ()
    _first_names: Mapping[Hashable, Hashable] = {}  # a renamed column keeps the format of the name that it first had
    _decimals: Mapping[Hashable, int] = {}  # by first name, of the columns that were rounded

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

    @classmethod
    def of_terms(cls, frame: pd.DataFrame, heading: str) -> "Table":
        """For columns that carry the user's names, of which none should be printed as a p-value or a weight."""
        table = cls.of(frame, heading)
        table._first_names = {name: (name,) for name in frame.columns}
        return table

    def _role(self, name: Hashable) -> Hashable:
        return self._first_names.get(name, name)

    def _like(self, derived: Any) -> Any:
        """A DataFrame that came from this table, with this table's heading, notes and formats."""
        return Table(derived).__finalize__(self) if isinstance(derived, pd.DataFrame) else derived

    def round(self, decimals: Any = 0, *args: Any, **options: Any) -> "Table":
        """As in pandas, but p-values are rounded only if `decimals` is a dict that names them: none becomes 0."""
        if pd.api.types.is_integer(decimals):
            decimals = {name: decimals for name in self.columns if self._role(name) != "p_value"}
        table = self._like(pd.DataFrame(self).round(decimals, *args, **options))
        table._decimals = {**self._decimals, **{self._role(name): max(int(n), 0) for name, n in decimals.items()}}
        return table

    def _texts(self, column: pd.Series) -> list[str]:
        if column.dtype.kind != "f":
            return ["" if value is None or value is pd.NA or value != value else str(value) for value in column]
        values, role = column.to_numpy(float, na_value=np.nan), self._role(column.name)
        return list(map(_formatter(role, values, self._decimals.get(role)), values))

    def _columns(self, rows: pd.DataFrame) -> list[tuple[Hashable, list[str], str]]:
        """The name, cells and alignment of each column of some of the rows, and then any significance codes."""
        columns = [(name, self._texts(values), "<>"[values.dtype.kind in "fiu"]) for name, values in rows.items()]
        for name, values in rows.items():
            # A rounded p-value may have crossed a limit, so it gets no code.
            exact = self._role(name) == "p_value" and values.dtype == float and "p_value" not in self._decimals
            if exact and (values < 0.1).any():
                columns.append(("", [f"{stars(p):<3}" for p in values], "<"))
        return columns

    def _on_screen(self) -> tuple[pd.DataFrame, int | None]:
        """The rows that pandas' options allow, and how many come before the gap if any are left out.

        The result then has two spare rows in its middle, which are replaced by dots when it is printed.
        """
        limit = pd.get_option("display.max_rows")
        if not limit or len(self) <= limit + 2:
            return self, None
        half = max(limit // 2, 1)
        return self.iloc[np.r_[: half + 1, -half - 1 : 0]], half

    def _text(self, rows: pd.DataFrame, gap: int | None) -> str:
        columns = self._columns(rows)
        cells = pd.DataFrame({j: texts for j, (_, texts, _) in enumerate(columns)}, rows.index)
        cells.columns = pd.Index([name for name, *_ in columns], tupleize_cols=False)
        body = cells.to_string(max_rows=gap and 2 * gap) if len(self) else "(no rows)"
        lines = "\n".join(visible(line.rstrip()) for line in body.split("\n"))
        notes = "\n".join(fill(visible(note), LINE_WIDTH) for note in self._notes(gap))
        return "\n\n".join(part for part in (self.heading, lines, notes) if part)

    def _notes(self, gap: int | None) -> list[str]:
        shortened = [f"{2 * gap} of {len(self):,} rows are shown; to_string() has them all."] if gap else []
        return [*shortened, *self.notes]

    def _sections(self, brief: bool = False, index: bool = True) -> list[Section]:
        rows, gap = self._on_screen() if brief else (self, None)
        levels = [rows.index.get_level_values(j) for j in range(rows.index.nlevels * index)]
        columns = [(level.name or "", list(level.astype(str)), "<") for level in levels] + self._columns(rows)
        cells = list(zip(*(texts for _, texts, _ in columns)))
        if gap:
            cells[gap : gap + 2] = [("...",) * len(columns)]
        grid = Grid([str(name) for name, *_ in columns], cells, "".join(align for *_, align in columns))
        title, *details = self.heading.split("\n")
        opening = [Section(title, lines=details), Section(grid=grid)] if details else [Section(title, grid)]
        return [*opening, Section(lines=self._notes(gap), prose=True)]

    def __repr__(self) -> str:
        return self._text(*self._on_screen())

    def _for_pandas(self) -> pd.DataFrame:
        """For pandas' own writers, which would print a small p-value as 0.000000."""
        plain = pd.DataFrame(self, copy=True)
        for j, (name, values) in enumerate(self.items()):
            if self._role(name) == "p_value":
                plain.isetitem(j, self._texts(values))
        return plain

    def to_string(self, buf: Target = None, **options: Any) -> Any:  # type: ignore[override]
        """All the rows, with the heading and notes. Any of pandas' options leaves the layout to pandas."""
        return pd.DataFrame.to_string(self, buf, **options) if options else delivered(self._text(self, None), buf)

    def to_html(self, buf: Target = None, *, index: bool = True, **options: Any) -> Any:  # type: ignore[override]
        """As HTML, with the heading and notes. Any other option of pandas' leaves the layout to pandas."""
        if options:
            return self._for_pandas().to_html(buf, index=index, **options)
        return delivered(as_html(self._sections(index=index)), buf)

    def to_latex(  # type: ignore[override]
        self, buf: Target = None, *, index: bool = True, caption: Any = None, label: str | None = None, **options: Any
    ) -> Any:
        """As LaTeX, for the booktabs package. A `caption` or `label`, itself LaTeX, puts it in a `table` float.

        Any other option of pandas' leaves the layout to pandas.
        """
        if options or isinstance(caption, tuple):
            options = {"index": index, "caption": caption, "label": label, "escape": True} | options
            return delivered(self._for_pandas().to_latex(**options).replace("& <", r"& \textless{}"), buf)
        return delivered(as_latex(self._sections(index=index), caption, label), buf)

    def to_markdown(self, buf: Target = None, *, index: bool = True, **options: Any) -> Any:  # type: ignore[override]
        """As Markdown, with the heading and notes. Any other option of pandas' leaves the layout to pandas."""
        if options:
            return self._for_pandas().to_markdown(buf=buf, index=index, **options)
        return delivered(as_markdown(self._sections(index=index)), buf)


def _keeping(name: str) -> Callable[..., Any]:
    """pandas' method of this name, whose result stays a `Table`."""
    plain = getattr(pd.DataFrame, name)

    @wraps(plain)
    def method(self: Table, *args: Any, **options: Any) -> Any:
        roles = list(map(self._role, self.columns)) if name in _RENAMING else None
        result = self._like(plain(self, *args, **options))
        if roles is not None:
            renamed = self if result is None else result
            renamed._first_names = dict(zip(renamed.columns, roles))
        return result

    return method


for _name in (*_SELECTING, *_RENAMING):
    if hasattr(pd.DataFrame, _name):
        setattr(Table, _name, _keeping(_name))
