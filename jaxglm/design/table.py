"""Named columns, which are converted when first used."""

from __future__ import annotations

import difflib
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from jaxglm.design.columns import Column, PandasColumn, holds_dates, to_column, to_factor
from jaxglm.design.factor import Factor, Levels
from jaxglm.design.labels import tidy, warn_of_doubtful_labels
from jaxglm.design.syntax import quote_name
from jaxglm.errors import InputError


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
    """Named columns of equal length, which later changes to the caller's table do not reach.

    Attributes:
        advice: Added to the message for a column that is not here.
        has_labels: Whether `index` came from the caller, so that a Series is aligned with it.
        old_rules: Whether it belongs to a fit from a file of format 1, which must keep its answers. Under those rules
            labels stay as they are spelt, text may be an ordinal response or the times of `ar1`, a time without rows
            does not count as a step, and all levels after the first of a binomial response are events.
        vetted: The columns whose labels have been checked, so that a refit does not repeat a warning about them.
        vetted_orders: Likewise, the columns that have had a warning about the order of their levels.
        zones: The time zone, or None, of each column of timestamps that has been read.
    """

    advice, has_labels, old_rules = "", False, False

    def __init__(self, names: tuple[str, ...], n_rows: int) -> None:
        self.names, self.n_rows = names, n_rows
        self._positions = {name: position for position, name in enumerate(names)}
        self._columns: dict[str, Column] = {}
        self._factors: dict[str, Factor] = {}
        self.vetted: set[str] = set()
        self.vetted_orders: set[str] = set()
        self.zones: dict[str, str | None] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._positions

    def __repr__(self) -> str:
        return f"Table({self.n_rows:,} rows, {len(self.names):,} columns)"

    @cached_property
    def index(self) -> pd.Index:
        """The row labels of a pandas table, and 0, 1, 2, ... for any other."""
        return pd.RangeIndex(self.n_rows)

    @property
    def rows_to_match(self) -> pd.Index | int:
        """What `match_rows` needs of a table."""
        return self.index if self.has_labels else self.n_rows

    def detach(self, names: Iterable[str]) -> None:  # noqa: B027
        """Copy these columns, and the others if that is cheap, out of any memory that the caller could write to."""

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

    def sorts_labels(self, name: str) -> bool:
        """Whether the column's labels have no order of their own, so that `factor` gives them the alphabet's."""
        return self.factor(name).kind == "text"

    def holds_dates(self, name: str) -> bool:
        """Whether `column` gives days since 1970."""
        return holds_dates(self._stored(self._checked(name)))

    def vet(self, name: str, rows: np.ndarray | None, *, is_term: bool) -> None:
        """Warn, once, if the column is text and its labels in these rows are doubtful."""
        if name not in self.vetted and not self.old_rules and (factor := self.factor(name)).kind == "text":
            warn_of_doubtful_labels(factor.take(rows).drop_unused().levels, name, is_term=is_term)
            self.vetted.add(name)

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
        if not self._is_unique(name):
            raise InputError(f"The table has {self.names.count(name)} columns named {name!r}; rename all but one.")
        return name

    def _is_unique(self, name: str) -> bool:
        return len(self._positions) == len(self.names) or self.names.count(name) == 1

    @abstractmethod
    def _series(self, name: str) -> pd.Series: ...

    def _stored(self, name: str) -> PandasColumn:
        """The column, to be read and not kept. A subclass may spare the cost of a Series."""
        return self._series(name)

    def _read_column(self, name: str) -> Column:
        column = to_column(stored := self._stored(name), name)
        if stored.dtype.kind == "M":
            zone = getattr(getattr(stored.dtype, "pyarrow_dtype", stored.dtype), "tz", None)
            self.zones[name] = zone and str(zone)
        return self._tidied(column) if isinstance(column, Factor) else column

    def _read_factor(self, name: str) -> Factor:
        return self._tidied(to_factor(self._stored(name), name))

    def _tidied(self, factor: Factor) -> Factor:
        return factor if self.old_rules else tidy(factor)


class _Rows(Table):
    """Some rows of another table, whose conversions it shares."""

    def __init__(self, parent: Table, rows: np.ndarray) -> None:
        super().__init__(parent.names, len(rows))
        self._parent, self._rows = parent, rows
        self.advice, self.has_labels, self.old_rules = parent.advice, parent.has_labels, parent.old_rules
        self.vetted, self.vetted_orders, self.zones = parent.vetted, parent.vetted_orders, parent.zones

    @cached_property
    def index(self) -> pd.Index:
        return self._parent.index[self._rows]

    def sorts_labels(self, name: str) -> bool:
        return self._parent.sorts_labels(name)

    def _series(self, name: str) -> pd.Series:
        return self._parent._series(name).iloc[self._rows]

    def _read_column(self, name: str) -> Column:
        return self._parent.column(name).take(self._rows)

    def _read_factor(self, name: str) -> Factor:
        return self._parent.factor(name).take(self._rows)
