"""`pedigree`: the additive relationship matrix, from each animal's parents."""

from typing import Any

import numpy as np
import pandas as pd

from jaxglm.design import Factor, Levels, as_table
from jaxglm.errors import InputError, warn
from jaxglm.fitting.relmat import MAX_LISTED_LEVELS

_BATCH = 256  # animals at a time, which keeps the temporaries small
_UNKNOWN_MARKS = {"-1", "-9", "-99", "-999", ".", "*", "-", "?", "na", "n/a", "nan", "none", "null", "unk", "unknown"}


def pedigree(table: Any, id: str = "id", sire: str = "sire", dam: str = "dam") -> pd.DataFrame:
    """The additive relationship matrix A of a pedigree, with inbreeding, for `relmat=`.

    The rows may come in any order, and an animal may have several that agree. A missing parent is unknown. A parent
    without a row of its own is a founder.

    Args:
        table: A table with a row for each animal.
        id: The column of the animals' labels.
        sire: The column of their fathers' labels.
        dam: The column of their mothers' labels.

    Returns:
        A, labelled by animal in both directions. Its diagonal is 1 plus each animal's coefficient of inbreeding.
    """
    names = (id, sire, dam)
    if not all(isinstance(name, str) for name in names) or len(set(names)) < 3:
        raise InputError(f"id, sire and dam must name three different columns, not {names}.")
    source = as_table(table)
    columns = [source.factor(name).drop_unused() for name in names]
    if not source.n_rows or columns[0].codes.min() < 0:
        raise InputError(f"The pedigree needs an animal in every row of {id}. Drop the rows where it is missing.")
    animals = _animals(columns)
    if len(animals) > MAX_LISTED_LEVELS:
        raise InputError(
            f"The pedigree has {len(animals):,} animals; the limit is {MAX_LISTED_LEVELS:,}. Keep only the rows of "
            "the animals with records and of their ancestors, or leave out the oldest generations."
        )
    own, *recorded = (column.recode(animals).codes for column in columns)
    parents = np.full((2, len(animals)), -1)
    parents[:, own] = recorded
    if (differs := (parents[:, own] != recorded).any(0)).any():
        raise InputError(f"{animals[own[differs][0]]!r} has rows with different parents. Keep one row for each animal.")
    _check_founders(animals, own, parents)
    index = pd.Index(animals.values.tolist(), name=id)
    return pd.DataFrame(_relationships(parents, _generations(parents, animals)), index, index.rename(None), copy=False)


def _animals(columns: list[Factor]) -> Levels:
    """The parents without a row, and then the others in the table's order. Whole numbers stay numbers."""
    listed = columns[0].levels.take(pd.unique(columns[0].codes))
    founders = dict.fromkeys(
        parents[j] for parents in (c.levels for c in columns[1:]) for j in np.flatnonzero(listed.find(parents) < 0)
    )
    labels = [*founders, *listed]
    are_numbers = pd.api.types.is_numeric_dtype(listed.values.dtype)
    if are_numbers and all(label.isdecimal() and str(int(label)) == label for label in labels):
        return Levels(list(map(int, labels)))
    return Levels(labels)


def _check_founders(animals: Levels, own: np.ndarray, parents: np.ndarray) -> None:
    """Object to a parent without a row that is probably no founder, but a mark for an unknown one or a misspelling.

    Many programs write 0 for an unknown parent. Read as an animal, it would make all founders siblings.
    """
    listed, selfed = {_spelling(animals[j]): animals[j] for j in own}, set(parents[0, parents[0] == parents[1]])
    misspelt, advice = [], "If it means an unknown parent, replace it with None. If it is an animal, give it a row."
    for code in np.setdiff1d(np.arange(len(animals)), own):
        label = animals[code]
        is_mark = label.casefold() in _UNKNOWN_MARKS or not _spelling(label)  # empty, or zeros
        if is_mark and code in selfed:
            raise InputError(f"{label!r} is both parents of an animal, and has no row of its own. {advice}")
        if is_mark:
            warn(f"The parent {label!r} has no row of its own, so it counts as one founder. {advice}")
        elif _spelling(label) in listed:
            misspelt.append(label)
    if misspelt:
        warn(
            f"The parent {misspelt[0]!r} has no row of its own, so it counts as a founder, and not as the animal "
            f"{listed[_spelling(misspelt[0])]!r}. If they are one, spell the ids alike in all three columns; "
            "read_csv(dtype=str) keeps leading zeros. If they differ, give the parent a row."
        )


def _spelling(label: str) -> str:
    """Without what typing changes, or reading one column as numbers and another as text."""
    return label.casefold().removesuffix(".0").lstrip("0")


def _generations(parents: np.ndarray, animals: Levels) -> list[np.ndarray]:
    """Sets of animals, each of whose parents are all in earlier sets."""
    placed, generations = np.arange(len(animals) + 1) == len(animals), []  # the last stands for an unknown parent
    while len(waiting := np.flatnonzero(~placed)):
        generations.append(waiting[placed[parents[:, waiting]].all(0)])
        if not len(generations[-1]):
            # Each waiting animal has a waiting parent, so a long enough walk from child to parent ends in the loop.
            animal, parent = waiting[0], np.where(placed[parents[0]], parents[1], parents[0])
            for _ in waiting:
                animal = parent[animal]
            raise InputError(f"The pedigree has a loop: {animals[animal]!r} is its own ancestor. Correct its parents.")
        placed[generations[-1]] = True
    return generations


def _relationships(parents: np.ndarray, generations: list[np.ndarray]) -> np.ndarray:
    """The tabular method. For an animal i with parents s and d, and any j that is not its descendant,

    A[i, j] = (A[s, j] + A[d, j]) / 2,    A[i, i] = 1 + A[s, d] / 2.
    """
    matrix, shares = np.zeros((parents.shape[1],) * 2), (parents >= 0) / 2
    for generation in generations:
        for batch in np.split(generation, range(_BATCH, len(generation), _BATCH)):
            (sires, dams), (by_sire, by_dam) = parents[:, batch], shares[:, batch]
            rows = by_sire[:, None] * matrix[sires] + by_dam[:, None] * matrix[dams]
            rows[:, batch] = by_sire * rows[:, sires] + by_dam * rows[:, dams]
            rows[np.arange(len(batch)), batch] = 1 + 2 * by_sire * by_dam * matrix[sires, dams]
            matrix[batch], matrix[:, batch] = rows, rows.T
    return matrix
