"""The terms whose type 3 hypothesis the data do not determine, as where a cell of an interaction is empty."""

import numpy as np

from jaxglm.design import Term
from jaxglm.fitting import independent_rows


def undetermined_terms(
    terms: tuple[Term, ...], columns: np.ndarray, assign: np.ndarray, averages_nested: bool = False
) -> list[int]:
    """The positions, counted from 1, of the terms that lose degrees of freedom to the interactions that contain them.

    What would be left to test compares some cells with some others, and is not the term's effect.

    Args:
        terms: Those of the model.
        columns: Any matrix whose columns depend on each other as those of the model matrix do.
        assign: The term of each column.
        averages_nested: Whether the test of `a` in `a/b` averages over the levels of `b` that each `a` has.
    """
    keys, found = {term.key for term in terms}, []

    def df(own: int, without: list[int]) -> int:
        order = np.append(np.flatnonzero(~np.isin(assign, [own, *without])), np.flatnonzero(assign == own))
        return int((assign[order[independent_rows(columns.T[order])]] == own).sum())

    for own, term in enumerate(terms, 1):
        above = {j: other.key - term.key for j, other in enumerate(terms, 1) if term.key < other.key}
        nested = [j for j, rest in above.items() if averages_nested and rest not in keys]
        if len(nested) < len(above) and df(own, nested) < df(own, list(above)):
            found.append(own)
    return found
