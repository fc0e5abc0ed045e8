"""The random terms of all of a model's formulas, of which several may share one covariance."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from jaxglm.design.factor import Factor
from jaxglm.design.formula import Formula
from jaxglm.design.matrix import JoinedMatrix, Matrix
from jaxglm.design.table import Table
from jaxglm.design.terms import Bar, Term
from jaxglm.errors import InputError

# The other structures give each column a place, such as a time, which the columns of a second formula do not have.
_JOINABLE = ("us", "diag")


class HasSmooths(Protocol):
    """A formula's smooths, as they are read or once they have been learnt."""

    @property
    def terms(self) -> tuple[Term, ...]: ...

    @property
    def bars(self) -> tuple[Bar, ...]: ...


@dataclass(frozen=True, eq=False)
class RandomTerm:
    """The columns of `matrix` vary by level of `factor`, with a covariance of the named `structure`.

    Attributes:
        targets: For each column, the submodel that its effect belongs to, or "" for the main formula.
        bars: The terms as written, of which there are several if they share a tag or are copies.
        coordinates: For a `matern` term, those of each row, shaped (rows, axes).
    """

    group: str
    factor: Factor
    matrix: Matrix
    structure: str
    label: str
    targets: tuple[str, ...]
    bars: tuple[Bar, ...]
    coordinates: np.ndarray | None = None

    @property
    def nu(self) -> float | None:
        """The smoothness of a `matern` term, and None for any other."""
        return self.bars[0].nu


def bars_of(formulas: Mapping[str, Formula], smooths: Mapping[str, HasSmooths] | None = None) -> tuple[Bar, ...]:
    """The random terms of these formulas, each with the key of its formula as its `target`.

    The smooths that are random terms (`bs = "re"` and `"fs"`) are known only once the table has been read.
    """
    return tuple(
        replace(bar, target=name) if name else bar
        for name, formula in formulas.items()
        for bar in (*formula.random, *(smooths[name].bars if smooths and name in smooths else ()))
    )


def group_names(bars: Iterable[Bar]) -> dict[Term, str]:
    """One name for each grouping factor; `a:b` and `b:a` go by whichever comes first."""
    names: dict[Term, str] = {}
    for bar in bars:
        names.setdefault(bar.grouping, bar.group)
    return names


def check_tags(bars: Sequence[Bar], table: Table) -> None:
    """Refuse `(1 | a | b)` where no other term has the tag `a` and it is a column of labels: `a/b` was surely meant."""
    uses = [(bar.tag, bar.grouping) for bar in bars]
    for bar in bars:
        if bar.tag is not None and bar.tag in table and uses.count((bar.tag, bar.grouping)) == 1:
            column = table.column(bar.tag)
            if bar.tag not in bar.grouping.columns and (isinstance(column, Factor) or not (column % 1 > 0).any()):
                raise InputError(
                    f"In {bar.label}, {bar.tag} is a tag, but no other term shares it. A random effect has one bar; "
                    "for nested groups write (1 | a/b)."
                )


def random_terms(
    bars: Sequence[Bar],
    matrix_of: Callable[[Bar], Matrix],
    groups: Mapping[str, Factor],
    places: Mapping[str, np.ndarray],
    first: str | None,
    copies: Collection[str],
) -> tuple[RandomTerm, ...]:
    """One term for each set of bars that share a covariance. `first` is the prefix of the main formula's effects."""
    names, terms = group_names(bars), []
    for own in _in_order_of_targets(_sharing(bars, copies), [bar.target for bar in bars]):
        matrices, group = [matrix_of(bar) for bar in own], names[own[0].grouping]
        prefixes = [bar.target or first for bar in own]
        matrix = matrices[0] if prefixes == [None] else JoinedMatrix(matrices, prefixes)
        label = " and ".join(dict.fromkeys(_label(bar, copies) for bar in own))
        if len({bar.structure for bar in own}) > 1:
            raise InputError(f"The terms {label} share a tag, so they must have the same covariance structure.")
        if len(own) > 1 and (repeated := [name for name, count in Counter(matrix.names).items() if count > 1]):
            raise InputError(f"The terms {label} both have the effect {repeated[0]}. Remove it from one.")
        targets = tuple(bar.target for bar, part in zip(own, matrices) for _ in range(part.n_columns))
        terms.append(RandomTerm(group, groups[group], matrix, own[0].structure, label, targets, own, places.get(group)))
    return tuple(terms)


def _label(bar: Bar, copies: Collection[str]) -> str:
    return f"{bar.label} in {bar.target}" if bar.target and bar.target not in copies else bar.label


def _sharing(bars: Iterable[Bar], copies: Collection[str]) -> list[tuple[Bar, ...]]:
    sets: defaultdict[Hashable, list[Bar]] = defaultdict(list)
    for bar in bars:
        if bar.tag is not None:
            sets["tag", bar.tag, bar.grouping].append(bar)
        else:
            is_copy = bar.target in copies and bar.structure in _JOINABLE
            sets[bar.key, "" if is_copy else bar.target].append(bar)
    return [tuple(own) for own in sets.values()]


def _in_order_of_targets(sets: list[tuple[Bar, ...]], targets: list[str]) -> list[tuple[Bar, ...]]:
    """Each factor's terms change places among themselves, so that the main formula's effects come first."""
    rank = {target: position for position, target in enumerate(dict.fromkeys(targets))}
    if len(rank) < 2:
        return sets
    by_factor: defaultdict[Term, list[tuple[Bar, ...]]] = defaultdict(list)
    for own in sorted(sets, key=lambda own: (rank[own[0].target], rank[own[-1].target])):
        by_factor[own[0].grouping].append(own)
    queues = {grouping: iter(terms) for grouping, terms in by_factor.items()}
    return [next(queues[own[0].grouping]) for own in sets]
