"""Unpenalised directions that two terms share, such as the straight line in x of `s(x) + te(x, z)` or `x + s(x)`.

The smooth with more variables gives the direction up, and a parametric term never does.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from jaxglm.design.formula import Formula
from jaxglm.design.matrix import Matrix, Part, runs
from jaxglm.design.smooths.columns import Learnt, Smooth
from jaxglm.design.syntax import Node
from jaxglm.errors import InputError

_NEGLIGIBLE = 1e-10  # a singular value, among columns whose largest entry is 1
_SHARED = 1e-6  # the sine of an angle


def without_overlaps(
    learnt: list[Learnt], values: Mapping[str, np.ndarray], formula: Formula, parts: Mapping[str, Part], n_rows: int
) -> tuple[Learnt, ...]:
    """The smooths, each without the unpenalised directions that the terms before it already span.

    Only terms that read a common column of the table are compared, so most formulas cost nothing.
    """
    nulls = {
        index: each._replace(basis=each.basis.null_part()).on(values)
        for index, each in enumerate(learnt)
        if each.basis is not None and each.basis.n_penalised < each.basis.width
    }
    reads = {index: _names(learnt[index].call.nodes) for index in nulls}
    terms = tuple(term for term in formula.terms if any(names >= set(term.columns) for names in reads.values()))
    parametric = {name for term in terms for name in term.columns}
    compared = [
        index
        for index, names in reads.items()
        if names & parametric or any(names & others for other, others in reads.items() if other != index)
    ]
    if not compared:
        return tuple(learnt)
    compared.sort(key=lambda index: len(learnt[index].call.nodes))
    matrix, smooths = Matrix(terms, formula.intercept, parts, n_rows), [nulls[index] for index in compared]
    ends = np.cumsum([matrix.n_columns, *(smooth.width for smooth in smooths)])
    first, *blocks = np.split(_coordinates(matrix, smooths), ends[:-1], axis=1)
    spanned, kept = _orthonormal(first)[0], list(learnt)
    for index, block in zip(compared, blocks):
        own, to_own = _orthonormal(block)
        for _ in range(2):  # The second round removes what rounding left.
            own = own - spanned @ (spanned.T @ own)
        directions, sines, axes = np.linalg.svd(own, full_matrices=False)
        spanned = np.hstack([spanned, directions[:, sines > _SHARED]])
        if (sines > _SHARED).sum() < block.shape[1] and (basis := learnt[index].basis) is not None:
            basis = basis.with_null_part(np.linalg.qr(to_own @ axes[sines > _SHARED].T).Q)
            if not basis.width:
                raise InputError(f"{learnt[index].label} adds nothing to the formula's other terms. Remove it.")
            kept[index] = learnt[index]._replace(basis=basis)
    return tuple(kept)


def _names(nodes: Iterable[Node]) -> set[str]:
    return {name for node in nodes for name in node.names}


def _coordinates(matrix: Matrix, smooths: list[Smooth]) -> np.ndarray:
    """A small matrix with the same cross-products as all of these columns side by side."""
    root: Any = np.zeros((0, matrix.n_columns + sum(smooth.width for smooth in smooths)))
    for span in runs(matrix.n_rows):
        columns = np.hstack([matrix.take(span).dense(), *(smooth.take(span).dense() for smooth in smooths)])
        root = np.linalg.qr(np.vstack([root, columns]), mode="r")
    return root


def _orthonormal(columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """An orthonormal basis of the columns' span, and the combinations of them that give it."""
    lengths = np.abs(columns).max(0)
    lengths[lengths == 0] = 1
    basis, singular, axes = np.linalg.svd(columns / lengths, full_matrices=False)
    real = singular > _NEGLIGIBLE
    return basis[:, real], axes[real].T / singular[real] / lengths[:, None]
