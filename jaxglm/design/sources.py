"""A snapshot of the caller's table, whichever library it came from."""

from __future__ import annotations

import array
import copy
import math
from abc import abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from jaxglm.design.columns import Column, PandasColumn, array_of
from jaxglm.design.factor import Factor, Levels
from jaxglm.design.labels import tidy
from jaxglm.design.sharing import is_private
from jaxglm.design.table import Table
from jaxglm.errors import InputError

_ALWAYS_COPY_ON_WRITE = int(pd.__version__.split(".")[0]) >= 3
_SMALL_TABLE = 1_000_000  # cells, which take a few milliseconds to copy
_COLUMN_OVERHEAD = 5_000  # handling one more column takes as long as copying this many cells


class _CopiedTable(Table):
    """A copy of every column of a pandas table."""

    def __init__(self, frame: pd.DataFrame, *, has_labels: bool = True) -> None:
        super().__init__(tuple(map(str, np.asarray(frame.columns, dtype=object))), len(frame))
        self.index, self.advice, self.has_labels = frame.index.view(), _index_advice(frame.index), has_labels
        self._arrays = dict(zip(self.names, map(_copied_array, _arrays_of(frame))))

    def _series(self, name: str) -> pd.Series:
        return pd.Series(self._arrays[name], self.index, self._arrays[name].dtype, copy=False)

    def _stored(self, name: str) -> PandasColumn:
        return self._arrays[name]


def _arrays_of(frame: pd.DataFrame) -> Iterable[Any]:
    # The public way makes a Series of each column, which costs many times more than copying a short one.
    if hasattr(frame, "_iter_column_arrays"):
        return frame._iter_column_arrays()
    return (array_of(series) for _, series in frame.items())


def _copied_array(values: Any) -> Any:
    # pandas takes Arrow's memory to be immutable, so its own copy would share it.
    dtype = values.dtype
    is_arrow = isinstance(dtype, pd.ArrowDtype) and (dtype.kind in "fiumM" or str(dtype).startswith("dictionary"))
    return values.take(np.arange(len(values))) if is_arrow else values.copy()


def _copied(series: pd.Series) -> pd.Series:
    return pd.Series(_copied_array(array_of(series)), series.index.view(), series.dtype, series.name, copy=False)


def _index_advice(index: pd.Index) -> str:
    labels = [str(name) for name in index.names if name is not None]
    return f" The index ({Levels(labels).preview()}) can be used after data.reset_index()." if labels else ""


class _Source(Table):
    """A snapshot that edits through the table's own library cannot reach.

    Its memory may still be that of a NumPy array which the caller holds, so `detach` copies the columns at risk.
    """

    def __init__(self, frame: Any, names: tuple[str, ...]) -> None:
        super().__init__(names, len(frame))
        self._frame = frame
        self._copies: dict[str, pd.Series] = {}

    def detach(self, names: Iterable[str]) -> None:
        is_small = len(self.names) * (self.n_rows + _COLUMN_OVERHEAD) <= _SMALL_TABLE
        for name in self.names if is_small else names:
            if name in self and name not in self._copies and self._may_share(name):
                self._copies[name] = _copied(self._shared(name))

    def _series(self, name: str) -> pd.Series:
        return self._copies[name] if name in self._copies else self._shared(name)

    @abstractmethod
    def _shared(self, name: str) -> pd.Series: ...

    @abstractmethod
    def _may_share(self, name: str) -> bool: ...


class _LargePandasTable(_Source):
    """A shallow copy of the caller's frame, which pandas' copy-on-write protects."""

    def __init__(self, frame: pd.DataFrame) -> None:
        self._keys = frame.columns.tolist()
        super().__init__(frame.copy(deep=False), tuple(map(str, self._keys)))
        self.index, self.advice, self.has_labels = self._frame.index, _index_advice(frame.index), True
        self._private: set[str] | None = None

    def detach(self, names: Iterable[str]) -> None:
        names = [name for name in dict.fromkeys(names) if name in self]
        if self._private is None:  # only during the first fit is the caller's frame sure to exist
            self._private = {name for name in names if is_private(self._shared(self._checked(name)))}
        super().detach(name for name in names if name not in self._private)

    def _shared(self, name: str) -> pd.Series:
        return self._frame[self._keys[self._positions[name]]]

    def _may_share(self, name: str) -> bool:
        return self._is_unique(name)


class _ArrowTable(_Source):
    def __init__(self, frame: Any) -> None:
        super().__init__(frame, tuple(frame.column_names))

    def _may_share(self, name: str) -> bool:
        kind = str(self._frame.schema.types[self._positions[name]])
        is_plain = kind.startswith(("int", "uint", "half", "float", "double", "timestamp", "duration", "dictionary"))
        return is_plain and self._is_unique(name)

    def _shared(self, name: str) -> pd.Series:
        column = self._frame.column(name)
        # Whole numbers with gaps would become floats, which merges identifiers above 2**53.
        exact = column.null_count and str(column.type) in ("int64", "uint64")
        return column.to_pandas(types_mapper=pd.ArrowDtype if exact else None)


class _PolarsTable(_Source):
    """Reads through narwhals and NumPy, since Polars' own `to_pandas` needs pyarrow."""

    def __init__(self, frame: Any) -> None:
        super().__init__(frame, tuple(frame.columns))

    def _may_share(self, name: str) -> bool:
        dtype = self._frame.get_column(name).dtype
        return dtype.is_integer() or dtype.is_float() or dtype.is_temporal()

    def _shared(self, name: str) -> pd.Series:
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
        series = pd.Series(column.to_numpy(), copy=False)
        zone = None if self.old_rules else getattr(column.dtype, "time_zone", None)
        return series if zone is None else series.dt.tz_localize("UTC").dt.tz_convert(zone)

    def sorts_labels(self, name: str) -> bool:
        import narwhals as nw

        return self._frame.get_column(name).dtype in (nw.String, nw.Categorical)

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
            return self._tidied(Factor(codes, Levels(column.dtype.categories.to_numpy()), kind=kind))
        # The codes of a Categorical are an accident of how it was read, so its labels are sorted.
        distinct = column.unique().drop_nulls()
        distinct = distinct.gather(distinct.cast(pl.String).arg_sort())
        positions = pd.Index(distinct.to_physical().cast(pl.Int32).to_numpy()).get_indexer(codes)
        factor = Factor(positions, Levels(distinct.cast(pl.String).to_numpy()))
        return factor if self.old_rules else tidy(factor, sort=True)


def as_table(data: Any, *, old_rules: bool = False) -> Table:
    """Snapshot a pandas, Polars or Arrow table or a dict of columns. `Table` describes `old_rules`."""
    if isinstance(data, Table):
        return data
    table = _snapshot(data)
    table.old_rules = old_rules
    return table


def _snapshot(data: Any) -> Table:
    if isinstance(data, pd.DataFrame):
        shallow_is_safe = _ALWAYS_COPY_ON_WRITE or pd.options.mode.copy_on_write is True
        is_large = math.prod(data.shape) >= _SMALL_TABLE
        return _LargePandasTable(data) if is_large and shallow_is_safe else _CopiedTable(data)
    if isinstance(data, Mapping):
        has_labels = any(isinstance(column, pd.Series) for column in data.values())
        return _CopiedTable(_frame_of(data), has_labels=has_labels)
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
    columns = {name: for_pandas(column) for name, column in columns.items()}
    indexes = [column.index for column in columns.values() if isinstance(column, pd.Series)]
    index = _all_labels(indexes) if indexes else pd.RangeIndex(1) if one_row else None
    try:
        frame = pd.DataFrame(columns, index=index, copy=False)
    except (TypeError, ValueError) as error:
        sizes = {
            name: np.shape(column) if getattr(column, "ndim", 1) != 1 else len(column)
            for name, column in columns.items()
            if hasattr(column, "__len__") and not isinstance(column, str)
        }
        raise InputError(
            f"The columns must be one-dimensional and of one length; their lengths are {sizes}."
        ) from error
    if not indexes:
        frame.index = pd.RangeIndex(len(frame))
    return frame


def _all_labels(indexes: list[pd.Index]) -> pd.Index:
    """The union of the row labels, in the order of the first Series.

    pandas would sort them, and the rows would then no longer match those of a plain array in the same dict.
    """
    if all(index.equals(indexes[0]) for index in indexes):
        return indexes[0]
    if not all(index.is_unique for index in indexes):
        raise InputError("The Series in data repeat some row labels, in different orders. Pass their .to_numpy().")
    return indexes[0].append(indexes[1:]).unique()


def snapshot(given: Any) -> Any:
    """A copy of an argument that holds arrays, which later edits to the caller's own do not reach."""
    if isinstance(given, Mapping):
        return {key: snapshot(value) for key, value in given.items()}
    if isinstance(given, list) and given and isinstance(given[0], list):
        return list(map(snapshot, given))
    if isinstance(given := for_pandas(given), pd.Series):
        return _copied(given)
    if isinstance(given, list | np.ndarray | pd.DataFrame | pd.api.extensions.ExtensionArray):
        return given.copy()
    if hasattr(given, "schema"):  # a table from Polars or Arrow
        return copy.deepcopy(given)
    return np.array(given) if hasattr(given, "__array__") or isinstance(given, array.array) else given


def for_pandas(column: Any) -> Any:
    """pandas would read a Polars or Arrow column through NumPy, and lose the order of its levels."""
    library = type(column).__module__.partition(".")[0]
    if library == "polars" and hasattr(column, "to_frame"):
        return _snapshot(column.to_frame("column"))._series("column").array
    return column.to_pandas().array if library == "pyarrow" and hasattr(column, "null_count") else column
