"""The smooths that a formula has learnt, which hold no rows, and their columns on the rows of a table."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from jaxglm.design.matrix import FactorPart, Part
from jaxglm.design.smooths.basis import Basis
from jaxglm.design.smooths.calls import SmoothCall
from jaxglm.design.smooths.functions import Points, take
from jaxglm.design.terms import Bar, Term


@dataclass(frozen=True, eq=False)
class Smooth:
    """One smooth's columns on some rows. `by` multiplies them, or, with a `level`, holds the codes of a factor."""

    label: str
    basis: Basis
    first: int
    variables: tuple[str, ...]
    points: Points
    by: np.ndarray | None = None
    level: int | None = None

    @property
    def width(self) -> int:
        return self.basis.width

    @property
    def columns(self) -> slice:
        """Where it stands in its matrix."""
        return slice(self.first, self.first + self.width)

    @property
    def penalties(self) -> np.ndarray:
        """The diagonal of each penalty, shaped (smoothing parameters, columns)."""
        return self.basis.penalties

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(f"{self.label}.{column + 1}" for column in range(self.width))

    def take(self, span: slice) -> Smooth:
        """A run of rows, with nothing copied."""
        return replace(self, points=take(self.points, span), by=None if self.by is None else self.by[span])

    def write(self, out: np.ndarray) -> None:
        """Fill `out[:width, :n_rows]`, and touch nothing else."""
        out = out[: self.width, : len(self.points[0])]
        if self.by is not None and self.level is not None:
            rows = np.flatnonzero(self.by == self.level)
            out[...] = 0
            out[:, rows] = self.basis.at(take(self.points, rows))
            return
        self.basis.write(self.points, out)
        if self.by is not None:
            out *= self.by

    def dense(self) -> np.ndarray:
        """All columns, shaped (rows, columns)."""
        out = np.empty((self.width, len(self.points[0])))
        self.write(out)
        return out.T

    def times(self, coef: np.ndarray) -> np.ndarray:
        """The columns times `coef`, which is (columns, m), without forming them."""
        return replace(self, basis=self.basis.mixed(coef)).dense()


class Learnt(NamedTuple):
    """One smooth, which for a `by` factor is one `level` of a call. An `re` smooth has no basis."""

    label: str
    call: SmoothCall
    basis: Basis | None
    level: int | None = None

    @property
    def bar(self) -> Bar:
        return self.call.as_bar(0 if self.basis is None else len(self.basis.penalties) - 1)

    def on(self, values: Mapping[str, np.ndarray], first: int = 0) -> Smooth:
        """Its columns at these values of the variables, by label."""
        assert self.basis is not None
        call = self.call
        points, by = [values[node.text] for node in call.variables], call.by and values[call.by.text]
        return Smooth(self.label, self.basis, first, tuple(node.text for node in call.nodes), points, by, self.level)


@dataclass(frozen=True, eq=False)
class Smooths:
    """The smooths of one formula, in its order."""

    learnt: tuple[Learnt, ...]

    @cached_property
    def terms(self) -> tuple[Term, ...]:
        """One for each variable that the columns read, apart from the random terms'."""
        return terms_of(each.call for each in self.learnt)

    @cached_property
    def bars(self) -> tuple[Bar, ...]:
        """The `re` and `fs` smooths, as random terms."""
        return tuple(each.bar for each in self.learnt if each.call.groups)

    def columns(self, parts: Mapping[str, Part], first: int) -> tuple[Smooth, ...]:
        """Those that are columns of the model matrix, from column `first` on."""
        values, placed = kept_values(self.terms, parts), []
        for each in self.learnt:
            if not each.call.groups:
                placed.append(each.on(values, first))
                first += placed[-1].width
        return tuple(placed)

    def bar_columns(self, bar: Bar, parts: Mapping[str, Part]) -> tuple[Smooth, ...]:
        """The columns of an `fs` term. Any other random term has none."""
        own = (each for each in self.learnt if each.basis is not None and each.call.node.text == bar.label)
        return tuple(each.on(kept_values(bar.terms, parts)) for each in own)


def terms_of(calls: Iterable[SmoothCall]) -> tuple[Term, ...]:
    return tuple(dict.fromkeys(Term.of([node]) for call in calls if not call.groups for node in call.nodes))


def kept_values(terms: Iterable[Term], parts: Mapping[str, Part]) -> dict[str, np.ndarray]:
    """The numbers or codes of these terms' variables on the kept rows."""
    values = {}
    for label in (label for term in terms for label in term.variables):
        if isinstance(part := parts[label], FactorPart):
            values[label] = part.codes
        else:
            values[label] = part.values if part.rows is None else part.values[part.rows]
    return values
