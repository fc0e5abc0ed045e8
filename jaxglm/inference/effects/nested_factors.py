"""Fixed factors that are nested in others, and the combinations of their levels that marginal means may visit."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd

from jaxglm.design import Factor, Levels
from jaxglm.design.columns import Column
from jaxglm.design.terms import Term
from jaxglm.fitting import Record

WEIGHT = ""  # the name of a column of weights beside the variables, none of which can have this name
_FIRST_ROWS = 1000


@dataclass(frozen=True, eq=False)
class Nests:
    """The factors that are nested, each with the variables that it is nested in, which are called its *outer* ones.

    A factor is nested in another variable if each of its levels occurs with one value of that variable, or if the
    formula has it only in interactions with that variable, as `a / b` does.

    Attributes:
        outer: By nested factor. A factor comes after any that it is nested in.
        rows: The distinct combinations in the data, as the codes of factors and the values of numbers.
    """

    outer: dict[str, tuple[str, ...]] = field(default_factory=dict)
    rows: pd.DataFrame = field(default_factory=pd.DataFrame)

    @classmethod
    def of(cls, fit: Record, terms: Sequence[Term], shown: Collection[str]) -> Self:
        """The nests among these terms, for a table of means that has the variables `shown`."""
        reads = [set(term.columns) for term in terms]
        factors, numbers = _candidates(fit, reads)
        columns = factors | numbers
        outer: dict[str, set[str]] = {name: set() for name in columns}

        def nest(inner: str, other: str) -> None:
            if inner != other and inner not in outer[other]:
                for name in [inner, *(name for name in outer if inner in outer[name])]:
                    outer[name] |= {other, *outer[other]}

        # Of two factors that divide the rows alike, the later one counts as nested.
        for inner in reversed(factors):
            for other in columns:
                # A number is otherwise held at its mean, so it is an outer variable only where the two are aliased.
                can_nest = other in factors or ({inner} in reads and {other} in reads)
                if other != inner and can_nest and _determines(factors[inner], columns[other]):
                    nest(inner, other)
        for inner in factors:
            for other in set.intersection(*(read for read in reads if inner in read)).intersection(factors):
                if any(other in read and inner not in read for read in reads):
                    nest(inner, other)

        nested = sorted(filter(outer.get, factors), key=lambda name: len(outer[name]))
        ordered = {inner: tuple(name for name in columns if name in outer[inner]) for inner in nested}
        used = set(nested).union(*outer.values())
        found = cls(ordered, pd.DataFrame({name: columns[name] for name in columns if name in used}).drop_duplicates())
        # If every level occurs in every nest, as with `visit + visit:arm`, the levels are the same in all of them. So
        # a mean for each level, averaged over the nests, is as meaningful as in a crossed design.
        return replace(found, outer={n: o for n, o in ordered.items() if not (n in shown and found._is_crossed(n))})

    @property
    def variables(self) -> list[str]:
        return [name for name in self.rows if any(name in (inner, *own) for inner, own in self.outer.items())]

    @property
    def note(self) -> str:
        nests = (f"{inner} in {' x '.join(own)}" for inner, own in self.outer.items())
        return f"Nested factors: {', '.join(nests)}. Each nest has only the levels that occur in it."

    def with_outer(self, names: Sequence[str], elsewhere: Collection[str] = ()) -> list[str]:
        """The names, each followed by those of its outer variables that are neither among them nor `elsewhere`."""
        found = []
        for name in names:
            found += [name, *(n for n in reversed(self.outer.get(name, ())) if n not in (*names, *elsewhere))]
        return list(dict.fromkeys(found))

    def is_implied(self, name: str, shown: Collection[str]) -> bool:
        """Whether the value of an outer variable follows from that of a nested factor among those `shown`."""
        inners = (inner for inner in shown if name in self.outer.get(inner, ()))
        return any(_determines(self.rows[inner].to_numpy(), self.rows[name].to_numpy()) for inner in inners)

    def points(self, values: Mapping[str, Column], kept: Collection[str]) -> pd.DataFrame:
        """The combinations of the `variables` on a grid, as positions among its `values`, with a `WEIGHT` for each.

        The levels in a nest share its weight equally. There are no rows if the grid has no combination of the data.
        """
        keys = {name: own.codes if isinstance(own, Factor) else own for name, own in values.items()}
        rows = pd.DataFrame({name: pd.Index(keys[name]).get_indexer(self.rows[name]) for name in self.variables})
        points = pd.DataFrame({WEIGHT: [1.0]})

        def crossed(table: pd.DataFrame, name: str) -> pd.DataFrame:
            return table.merge(pd.DataFrame({name: np.arange(len(values[name]))}), how="cross")

        for inner, own in self.outer.items():
            outer = list(own)
            for name in outer:
                points = points if name in points else crossed(points, name)
            present = rows[[*outer, inner]].drop_duplicates()
            levels = present[present[inner] >= 0]
            if inner not in kept:
                # A nest with no rows gets every level. A mean over it is then not estimable, but a contrast may be.
                nests = points[outer].drop_duplicates()
                is_empty = ~pd.MultiIndex.from_frame(nests).isin(pd.MultiIndex.from_frame(present[outer]))
                levels = pd.concat([levels, crossed(nests[is_empty], inner)], ignore_index=True)
            before = [name for name in points if name != WEIGHT]
            points = points.merge(levels, on=outer)
            points[WEIGHT] /= points.groupby(before)[inner].transform("size")
        return points

    def _is_crossed(self, inner: str) -> bool:
        sizes = self.rows.groupby(list(self.outer[inner]))[inner].nunique()
        return bool((sizes == self.rows[inner].nunique()).all())


def _candidates(fit: Record, reads: list[set[str]]) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """In the rows that count, the codes of each factor that varies, and the values of each number that has two."""
    known = {name: own for name, own in fit.recipe.predictors(everything=True).items() if any(name in r for r in reads)}
    if len(known) < 2 or not any(known.values()):
        return {}, {}
    design, (_, _, trials, weights, *_) = fit.design, fit.observed
    counted: slice | np.ndarray = slice(None)
    if sizes := [part for part in (trials, weights) if part is not None]:
        counted = np.all([part > 0 for part in sizes], axis=0)
    factors: dict[str, np.ndarray] = {}
    numbers = {}
    for name, levels in known.items():
        if levels is not None:
            codes = design.kept(design.table.factor(name).recode(Levels(levels)).codes)[counted]
            factors |= {name: codes} if 0 <= codes.min() < codes.max() else {}
        elif {name} in reads:
            column = design.kept(np.asarray(design.table.column(name), float))[counted]
            if len(np.unique(column[:_FIRST_ROWS])) <= 2 and len(np.unique(column)) == 2:
                numbers[name] = column
    return factors, numbers


def _determines(codes: np.ndarray, other: np.ndarray) -> bool:
    """Whether each code occurs with one value of `other`. In most crossed designs the first rows settle it."""
    for rows in (slice(_FIRST_ROWS), slice(None)):
        last = np.zeros(codes[rows].max() + 1, other.dtype)
        last[codes[rows]] = other[rows]
        if (last[codes[rows]] != other[rows]).any():
            return False
    return True
