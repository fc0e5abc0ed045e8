"""The order in which grouping factors are eliminated, and the index arrays for it, read from the codes in NumPy.

The factor with the most effects and the factors in which it nests form a *chain*, eliminated as batches of small
blocks. The effects of all other factors are the columns of one *dense block*. A *cell* is a pair of a chain group
and a dense column that some row links. A factor whose levels are related is eliminated all at once, so it ends a chain.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from jax.tree_util import register_dataclass

from jaxglm.errors import InputError

MAX_DENSE_BLOCK = 10_000
_MAX_COUPLING = 200_000_000
_SMALL_COUPLING = 20_000
_FLOPS_PER_PAIR = 250  # a matrix product does this many multiply-adds in the time of one indexed update


@register_dataclass
@dataclass(frozen=True)
class Level:
    """One factor of the chain. `pairs` lists the pairs of cells in a group, unless a dense product is cheaper."""

    parent: Any
    cell_group: Any
    cell_column: Any
    cell_parent: Any
    pairs: Any
    factor: int = field(metadata={"static": True})


@register_dataclass
@dataclass(frozen=True)
class Layout:
    """`row_cells[j]` holds the first level's cell of each row's j-th dense effect."""

    chain: tuple[Level, ...]
    row_cells: Any
    dense: tuple[int, ...] = field(metadata={"static": True})


def plan(
    codes: Sequence[np.ndarray],
    n_groups: Sequence[int],
    widths: Sequence[int],
    pad: Callable[[int], int],
    related: Collection[int] = (),
    first: int | None = None,
) -> Layout:
    """Lay out factors with these row codes, padded numbers of groups, and effects per group.

    `related` are the positions of the related factors, and `first` heads the chain in place of the largest.
    """
    sizes = [(int(own.max()) + 1) * width for own, width in zip(codes, widths)]

    def priority(f: int) -> float:
        """A factor that nests in a related one goes before it, however many effects that one has in a level."""
        outer = [r for r in related if f not in related and parents_of(codes[f], codes[r]) is not None]
        return max([sizes[f], *(sizes[r] + 0.5 for r in outer)])

    dense = sorted(range(len(codes)), key=lambda f: (f != first, -priority(f), -sizes[f]))
    chain, parents = [dense.pop(0)], []
    for factor in list(dense):
        if chain[-1] in related:
            break
        if (parent := parents_of(codes[chain[-1]], codes[factor], n_groups[chain[-1]])) is not None:
            chain.append(factor)
            parents.append(parent)
            dense.remove(factor)
    links: list[Any] = [*parents, None]
    if not dense:
        return Layout(tuple(Level(link, None, None, None, None, f) for f, link in zip(chain, links)), None, ())

    starts = np.cumsum([0, *(n_groups[f] * widths[f] for f in dense)])
    n_columns = int(starts[-1])
    if sum(sizes[f] for f in dense) > MAX_DENSE_BLOCK:
        raise _too_large(f"need a dense block of about {n_columns:,} effects; the limit is {MAX_DENSE_BLOCK:,}")
    columns = [start + codes[f] * widths[f] + j for f, start in zip(dense, starts) for j in range(widths[f])]
    keys = codes[chain[0]].astype(np.int64) * n_columns + np.stack(columns)
    cells, row_cells = _distinct(keys, n_groups[chain[0]] * n_columns)
    levels = []
    for factor, link in zip(chain, links):
        group, column = np.divmod(cells, n_columns)
        size = pad(len(cells) + 1)  # the spare cell stays zero, for padding pairs to point at
        cell_parent = None
        if link is not None:
            cells, above = _distinct(link[group].astype(np.int64) * n_columns + column, len(link) * n_columns)
            cell_parent = _extend(above, size, 0)
        pairs = None if factor in related else _pairs(group, column, n_groups[factor] * widths[factor], n_columns, pad)
        levels.append(Level(link, _extend(group, size, 0), _extend(column, size, 0), cell_parent, pairs, factor))
    return Layout(tuple(levels), row_cells, tuple(dense))


def parents_of(inner: np.ndarray, outer: np.ndarray, n_inner: int | None = None) -> np.ndarray | None:
    """The outer group of each inner one, from the rows' codes; None unless the inner factor nests in the outer."""
    parents = np.zeros(n_inner or int(inner.max()) + 1, np.int32)
    parents[inner] = outer
    return parents if np.array_equal(parents[inner], outer) else None


def _distinct(keys: np.ndarray, bound: int) -> tuple[np.ndarray, np.ndarray]:
    """The sorted distinct keys, and the position of each key among them."""
    if bound > 64 * keys.size:
        values, position = np.unique(keys, return_inverse=True)
        return values, position.reshape(keys.shape).astype(np.int32)
    seen = np.zeros(bound, bool)
    seen[keys] = True
    values = np.flatnonzero(seen)
    rank = np.empty(bound, np.int32)
    rank[values] = np.arange(len(values), dtype=np.int32)
    return values, rank[keys]


def _pairs(group: np.ndarray, column: np.ndarray, n_effects: int, n_columns: int, pad: Callable[[int], int]) -> Any:
    """For each pair i < j of cells in one group: i, j, and the entry of the dense block that it updates.

    Eliminating a group with conditional covariance P subtracts c_i' P c_j from the block's entry (column_i, column_j),
    where c is a cell's coupling. The cells are sorted by group, so cell i pairs with the `partners[i]` cells after it.
    The result is None where one dense product C'PC is quicker than that many scattered updates.
    """
    partners = np.cumsum(np.bincount(group))[group] - np.arange(1, len(group) + 1)
    n_pairs, n_entries = int(partners.sum()), n_effects * n_columns
    if min(n_pairs, n_entries) > _MAX_COUPLING:
        raise _too_large(f"are linked in {min(n_pairs, n_entries):,} places; the limit is {_MAX_COUPLING:,}")
    dense_is_quick = n_entries < _SMALL_COUPLING or n_entries * n_columns < _FLOPS_PER_PAIR * n_pairs
    if n_pairs > _MAX_COUPLING or (dense_is_quick and n_entries <= _MAX_COUPLING):
        return None
    # In the order of the block's rows, each row stays in the cache while its pairs arrive.
    cell = np.argsort(column.astype(np.uint16), kind="stable")
    size, partners = pad(n_pairs + 1), partners[cell]
    cell, partners = np.append(cell, len(group)).astype(np.int32), np.append(partners, size - n_pairs)
    column = _extend(column, len(group) + 1, 0)
    # Within the run of pairs that belongs to cell i, j counts up from i + 1.
    right = np.arange(1, size + 1, dtype=np.int32)
    right -= (np.cumsum(partners) - partners - cell).astype(np.int32).repeat(partners)
    right[n_pairs:] = len(group)
    target = (column[cell] * np.int32(n_columns)).repeat(partners)
    target += column.take(right)
    return cell.repeat(partners), right, target


def _extend(indices: np.ndarray, size: int, fill: int) -> np.ndarray:
    extended = np.empty(size, np.int32)
    extended[: len(indices)], extended[len(indices) :] = indices, fill
    return extended


def _too_large(cause: str) -> InputError:
    return InputError(
        f"The crossed grouping factors {cause}. Only the largest factor and those in which it nests are free of this "
        "limit: drop random slopes from the others, merge their rare levels, or leave one of them out."
    )
