"""A snapshot of the caller's table, whichever library it came from. Columns are converted when first used."""

from __future__ import annotations

import difflib
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from jaxglm.design.columns import Column, to_column, to_factor
from jaxglm.design.factor import Factor, Levels
from jaxglm.design.syntax import quote_name
from jaxglm.errors import InputError

_ALWAYS_COPY_ON_WRITE = int(pd.__version__.split(".")[0]) >= 3


def suggest(word: str, known: Sequence[str]) -> str:
    """A sentence that offers the known word nearest to a misspelt one, or nothing."""
    by_folded = {_folded(name): name for name in known}
    close = difflib.get_close_matches(_folded(word), by_folded, n=1)
    if not close:
        return ""
    name = by_folded[close[0]]
    looks_alike = not name.isprintable() or unicodedata.normalize("NFC", name) == unicodedata.normalize("NFC", word)
    return f" Did you mean {ascii(name) if looks_alike else quote_name(name)}?"


def _folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name[:100]).casefold()


def unknown_column(name: str, names: Sequence[str], advice: str = "") -> InputError:
    hint = suggest(name, names) or f" Its columns are {Levels(list(names)).preview(20)}."
    return InputError(f"The table has no column {name!r}.{hint}{advice}")


class Table(ABC):
    """Named columns of equal length, which later changes to the caller's table do not reach."""

    advice = ""  # added to the message for a column that is not here

    def __init__(self, names: tuple[str, ...], n_rows: int) -> None:
        self.names, self.n_rows = names, n_rows
        self._positions = {name: position for position, name in enumerate(names)}
        self._columns: dict[str, Column] = {}
        self._factors: dict[str, Factor] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._positions

    def __repr__(self) -> str:
        return f"Table({self.n_rows:,} rows, {len(self.names):,} columns)"

    @cached_property
    def index(self) -> pd.Index:
        """The row labels of a pandas table, and 0, 1, 2, ... for any other."""
        return pd.RangeIndex(self.n_rows)

    def column(self, name: str) -> Column:
        """Read-only float64 with NaN where missing, or a `Factor` for categories, text and booleans."""
        if name not in self._columns:
            column = self._read_column(self._checked(name))
            if isinstance(column, Factor):
                self._factors[name] = column
            else:
                column = column.view()
                column.flags.writeable = False
            self._columns[name] = column
        return self._columns[name]

    def factor(self, name: str) -> Factor:
        """A column of any dtype as a factor."""
        if name not in self._factors:
            self._factors[name] = self._read_factor(self._checked(name))
        return self._factors[name]

    def take(self, positions: Any) -> Table:
        """The rows at these positions, which may repeat."""
        return _Rows(self, np.arange(self.n_rows)[positions])

    def to_pandas(self, names: Sequence[str] | None = None) -> pd.DataFrame:
        """A DataFrame of the caller's own to keep, with the dtypes of the source."""
        names = self.names if names is None else names
        return pd.DataFrame({name: self._series(self._checked(name)).array for name in names}, index=self.index)

    def _checked(self, name: str) -> str:
        if name not in self._positions:
            raise unknown_column(name, self.names, self.advice)
        if len(self._positions) < len(self.names) and self.names.count(name) > 1:
            raise InputError(f"The table has {self.names.count(name)} columns named {name!r}; rename all but one.")
        return name

    @abstractmethod
    def _series(self, name: str) -> pd.Series: ...

    def _read_column(self, name: str) -> Column:
        return to_column(self._series(name), name)

    def _read_factor(self, name: str) -> Factor:
        return to_factor(self._series(name), name)


class _PandasTable(Table):
    def __init__(self, frame: pd.DataFrame) -> None:
        self._keys = frame.columns.tolist()
        super().__init__(tuple(map(str, self._keys)), len(frame))
        self._frame = frame
        if labels := [str(name) for name in frame.index.names if name is not None]:
            self.advice = f" The index ({Levels(labels).preview()}) can be used after data.reset_index()."

    @cached_property
    def index(self) -> pd.Index:
        return self._frame.index

    def _series(self, name: str) -> pd.Series:
        return self._frame[self._keys[self._positions[name]]]


class _ArrowTable(Table):
    def __init__(self, frame: Any) -> None:
        super().__init__(tuple(frame.column_names), frame.num_rows)
        self._frame = frame

    def _series(self, name: str) -> pd.Series:
        column = self._frame.column(name)
        # Whole numbers with gaps would become floats, which merges identifiers above 2**53.
        exact = column.null_count and str(column.type) in ("int64", "uint64")
        return column.to_pandas(types_mapper=pd.ArrowDtype if exact else None)


class _PolarsTable(Table):
    """Reads through narwhals and NumPy, since Polars' own `to_pandas` needs pyarrow."""

    def __init__(self, frame: Any) -> None:
        super().__init__(tuple(frame.columns), len(frame))
        self._frame = frame

    def _series(self, name: str) -> pd.Series:
        import narwhals as nw

        column = self._frame.get_column(name)
        if column.dtype in (nw.Categorical, nw.Enum):
            return pd.Series(self._read_factor(name).to_pandas())
        if column.dtype in (nw.Int128, nw.UInt128):  # NumPy has no such type
            return pd.Series(column.to_list(), dtype=object)
        if column.dtype.is_integer() and column.null_count():
            return pd.Series(pd.arrays.IntegerArray(column.fill_null(0).to_numpy(), column.is_null().to_numpy()))
        if column.dtype.is_nested():
            return pd.Series(column.to_list(), dtype=object)
        return pd.Series(column.to_numpy(), copy=False)

    def _is_text(self, name: str) -> bool:
        import narwhals as nw

        return self._frame.get_column(name).dtype in (nw.String, nw.Categorical, nw.Enum)

    def _read_column(self, name: str) -> Column:
        return self._read_factor(name) if self._is_text(name) else super()._read_column(name)

    def _read_factor(self, name: str) -> Factor:
        if not self._is_text(name):
            return super()._read_factor(name)
        import polars as pl

        column = self._frame.get_column(name).to_native()
        kind = "text" if column.dtype == pl.String else "factor"
        if kind == "text":
            column = column.cast(pl.Enum(column.unique().drop_nulls().sort()))
        codes = column.to_physical().cast(pl.Int32).fill_null(-1).to_numpy()
        if column.dtype == pl.Enum:
            return Factor(codes, Levels(column.dtype.categories.to_numpy()), kind=kind)
        # The codes of a Categorical are an accident of how it was read, so its labels are sorted.
        distinct = column.unique().drop_nulls()
        distinct = distinct.gather(distinct.cast(pl.String).arg_sort())
        positions = pd.Index(distinct.to_physical().cast(pl.Int32).to_numpy()).get_indexer(codes)
        return Factor(positions, Levels(distinct.cast(pl.String).to_numpy()))


class _Rows(Table):
    """Some rows of another table, whose conversions it shares."""

    def __init__(self, parent: Table, rows: np.ndarray) -> None:
        super().__init__(parent.names, len(rows))
        self._parent, self._rows = parent, rows

    @cached_property
    def index(self) -> pd.Index:
        return self._parent.index[self._rows]

    def _series(self, name: str) -> pd.Series:
        return self._parent._series(name).iloc[self._rows]

    def _read_column(self, name: str) -> Column:
        return self._parent.column(name).take(self._rows)

    def _read_factor(self, name: str) -> Factor:
        return self._parent.factor(name).take(self._rows)


def as_table(data: Any) -> Table:
    """Snapshot a pandas, Polars or Arrow table or a dict of columns."""
    if isinstance(data, Table):
        return data
    if isinstance(data, pd.DataFrame):
        shallow_is_safe = _ALWAYS_COPY_ON_WRITE or pd.options.mode.copy_on_write is True
        return _PandasTable(data.copy(deep=not shallow_is_safe))
    if isinstance(data, Mapping):
        return _PandasTable(_frame_of(data))
    import narwhals as nw

    frame = nw.from_native(data, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        frame = frame.collect()
    if isinstance(frame, nw.DataFrame):
        return _PolarsTable(frame.clone()) if frame.implementation.is_polars() else _ArrowTable(frame.to_arrow())
    if hasattr(data, "column_names"):  # an Arrow RecordBatch, which narwhals does not wrap
        return _ArrowTable(data)
    raise InputError(f"data must be a pandas, Polars or Arrow table or a dict of columns, not {type(data).__name__}.")


def _frame_of(columns: Mapping[str, Any]) -> pd.DataFrame:
    one_row = bool(columns) and all(map(pd.api.types.is_scalar, columns.values()))
    columns = {name: _for_pandas(column) for name, column in columns.items()}
    try:
        frame = pd.DataFrame(columns, index=[0] if one_row else None, copy=True)
    except (TypeError, ValueError) as error:
        sizes = {
            name: np.shape(column) if getattr(column, "ndim", 1) != 1 else len(column)
            for name, column in columns.items()
            if hasattr(column, "__len__") and not isinstance(column, str)
        }
        raise InputError(
            f"The columns must be one-dimensional and of one length; their lengths are {sizes}."
        ) from error
    frame.index = pd.RangeIndex(len(frame))
    return frame


def _for_pandas(column: Any) -> Any:
    """pandas would read a Polars or Arrow column through NumPy, and lose the order of its levels."""
    library = type(column).__module__.partition(".")[0]
    if library == "polars" and hasattr(column, "to_frame"):
        return as_table(column.to_frame("column"))._series("column").array
    return column.to_pandas().array if library == "pyarrow" and hasattr(column, "to_pandas") else column
