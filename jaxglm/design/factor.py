"""Categorical values as integer codes, with labels that are only spelt out when someone reads them."""

from __future__ import annotations

import datetime
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from jaxglm.design.syntax import number_text

_ZONED = re.compile(r":\d\d(\.\d+)?[-+]\d\d:\d\d$")
_FIRST_ROWS = 16_384


def label_of(value: Any) -> str:
    """The text by which a level is known: 1.0 and 1 are both "1", and midnight is its date."""
    if isinstance(value, str):
        return value
    if isinstance(value, float | np.floating):
        return number_text(value)  # type: ignore[arg-type]
    if isinstance(value, Decimal):
        return format(value.normalize(), "f")
    if isinstance(value, datetime.datetime):
        return value.isoformat(sep=" ").removesuffix(" 00:00:00")
    return str(value)


class Levels(Sequence[str]):
    """The labels of a factor, made on demand from an array of distinct values. Equal to the tuple of them."""

    def __init__(self, values: Any) -> None:
        # Text is read several times, so it is taken out of Arrow's storage once, here.
        is_text = isinstance(values, list | tuple) or values.dtype.type is str
        self.values = np.asarray(values, dtype=object) if is_text else values

    @cached_property
    def labels(self) -> tuple[str, ...]:
        # Widening a float32 would turn the label 0.1 into 0.10000000149.
        narrow = self.values.dtype == np.float32
        return tuple(map(label_of, np.asarray(self.values) if narrow else self.values.tolist()))

    @cached_property
    def _by_label(self) -> pd.Index:
        return pd.Index(self.labels, dtype=object)

    def take(self, positions: np.ndarray) -> Levels:
        return Levels(self.values.take(positions))

    def find(self, other: Levels) -> np.ndarray:
        """The position here of each of `other`'s labels, or -1."""
        if other is self:
            return np.arange(len(self))
        if self.values.dtype == other.values.dtype == np.int64 and type(self) is type(other) is Levels:
            return pd.Index(self.values).get_indexer(other.values)
        found = self._by_label.get_indexer(other._by_label)
        if getattr(other.values, "tz", None) is not None and (found < 0).any():  # the same instants in another zone
            zoned = [label if _ZONED.search(label) else None for label in self.labels]
            instants = pd.to_datetime(zoned, errors="coerce", utc=True, format="ISO8601")
            first = np.flatnonzero(instants.notna() & ~instants.duplicated())
            found = np.append(first, -1)[instants[first].get_indexer(pd.DatetimeIndex(other.values).tz_convert("UTC"))]
        return found

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, item: Any) -> Any:
        return self.labels[item]

    def __iter__(self) -> Iterator[str]:
        return iter(self.labels)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Levels | tuple | list) and self.labels == tuple(other)

    def __hash__(self) -> int:
        return hash(self.labels)

    def __repr__(self) -> str:
        return f"Levels({self.preview()})"

    def preview(self, limit: int = 8) -> str:
        """The first few labels, for a message."""
        shown = ", ".join(repr(label[:40]) for label in self.take(np.arange(min(limit, len(self)))))
        return shown + (f" and {len(self) - limit:,} more" if len(self) > limit else "")


class CrossedLevels(Levels):
    """The combinations of several factors that occur. `values[i, j]` is the level of part j in combination i."""

    def __init__(self, parts: tuple[Levels, ...], values: np.ndarray) -> None:
        self.parts, self.values = parts, values

    @cached_property
    def labels(self) -> tuple[str, ...]:
        pieces = (np.array(part.labels, dtype=object)[codes] for part, codes in zip(self.parts, self.values.T))
        return tuple(map(":".join, zip(*pieces)))

    @cached_property
    def _by_label(self) -> pd.Index:
        # "a:b" with "c" and "a" with "b:c" read alike. Such a label is ambiguous, so it matches neither.
        index = pd.Index(self.labels, dtype=object)
        return index.where(~index.duplicated(keep=False), pd.RangeIndex(len(index)))

    def take(self, positions: np.ndarray) -> Levels:
        return CrossedLevels(self.parts, self.values[positions])

    def find(self, other: Levels) -> np.ndarray:
        if not isinstance(other, CrossedLevels) or len(other.parts) != len(self.parts):
            return super().find(other)
        theirs = [mine.find(part)[codes] for mine, part, codes in zip(self.parts, other.parts, other.values.T)]
        pooled = cross([Factor(np.append(*codes), part) for part, *codes in zip(self.parts, self.values.T, theirs)])
        position = np.full(len(pooled.levels) + 1, -1)
        position[pooled.codes[: len(self)]] = np.arange(len(self))
        return position[pooled.codes[len(self) :]]


@dataclass(frozen=True, eq=False)
class Factor:
    """`codes` are int32 positions in `levels`, with -1 where the value is missing.

    `kind` is "text" for a column of strings, "logical" for booleans (levels False, True) and else "factor".
    """

    codes: np.ndarray
    levels: Levels
    ordered: bool = False
    kind: str = "factor"

    def __post_init__(self) -> None:
        object.__setattr__(self, "codes", np.asarray(self.codes, dtype=np.int32))
        if not isinstance(self.levels, Levels):
            object.__setattr__(self, "levels", Levels(tuple(self.levels)))

    def __len__(self) -> int:
        return len(self.codes)

    def take(self, rows: np.ndarray | None) -> Factor:
        return self if rows is None else Factor(self.codes[rows], self.levels, self.ordered, self.kind)

    def lookup(self, by_level: Any, missing: Any) -> np.ndarray:
        """Each row's entry of `by_level`, or `missing`."""
        return np.append(by_level, np.array(missing, dtype=np.asarray(by_level).dtype))[self.codes]

    def recode(self, levels: Levels) -> Factor:
        """The same values under other levels, matched by label; a value that is not among them becomes -1."""
        return replace(self, codes=self.lookup(levels.find(self.levels).astype(np.int32), -1), levels=levels)

    def extending(self, levels: Levels) -> Factor:
        """The same values under these levels, followed by any others that occur."""
        own = self.drop_unused()
        places = levels.find(own.levels)
        if len(new := np.flatnonzero(places < 0)):
            places[new], levels = len(levels) + np.arange(len(new)), Levels([*levels, *own.levels.take(new)])
        return replace(own, codes=own.lookup(places, -1), levels=levels)

    def drop_unused(self) -> Factor:
        seen = np.zeros(len(self.levels) + 1, dtype=bool)  # the last entry takes the missing values
        used = seen[:-1]
        for codes in (self.codes[:_FIRST_ROWS], self.codes[_FIRST_ROWS:]):  # a few levels mostly all occur early
            seen[codes] = True
            if used.all():
                return self
        codes = self.lookup(np.cumsum(used, dtype=np.int32) - 1, -1)
        return replace(self, codes=codes, levels=self.levels.take(np.flatnonzero(used)))

    def to_pandas(self) -> pd.Categorical:
        return pd.Categorical.from_codes(self.codes, list(self.levels), self.ordered)


LOGICAL_LEVELS = Levels(("False", "True"))


def logical(truth: np.ndarray, missing: np.ndarray | bool = False) -> Factor:
    """R's logical vector, which is a factor in a term and 0 or 1 in arithmetic."""
    return Factor(np.where(missing, np.int32(-1), truth), LOGICAL_LEVELS, kind="logical")


def factorize(values: Any, kind: str = "factor") -> Factor:
    """Hash the rows, and sort only the distinct values."""
    codes, distinct = pd.factorize(values)
    order = distinct.argsort()
    ranks = np.empty(len(order) + 1, dtype=np.int32)
    ranks[order], ranks[-1] = np.arange(len(order)), -1
    return Factor(ranks[codes], Levels(distinct).take(order), kind=kind)


def cross(factors: Sequence[Factor]) -> Factor:
    """The combinations that occur, the first factor varying slowest; missing where any factor is."""
    if len(factors) == 1:
        return factors[0]
    complete = np.minimum.reduce([factor.codes for factor in factors]) >= 0
    rows = slice(None) if complete.all() else complete
    combined = factors[0].codes[rows].astype(np.int64)
    combinations = np.arange(len(factors[0].levels))[:, None]
    for factor in factors[1:]:  # renumbering after each factor keeps the keys below rows x levels
        size = max(len(factor.levels), 1)
        combined, keys = pd.factorize(combined * size + factor.codes[rows], sort=True)
        combinations = np.column_stack([combinations[keys // size], keys % size])
    codes = np.full(len(complete), -1, dtype=np.int32)
    codes[rows] = combined
    return Factor(codes, CrossedLevels(tuple(factor.levels for factor in factors), combinations))
