"""The hypotheses of types 1, 2 and 3 for the terms of a linear mixed model, as SAS and lmerTest define them.

Satterthwaite's denominator depends on the rows chosen for a hypothesis and not only on their span, so the rows are
theirs too.
"""

import numpy as np

from jaxglm.design import Matrix, Term
from jaxglm.design.contrasts import Coding
from jaxglm.design.matrix import FactorPart, NumericPart, Part
from jaxglm.fitting.columns import Columns
from jaxglm.inference.contrasts import aliases, independent_rows


def term_contrasts(matrix: Matrix, mean: Columns, type: int) -> list[np.ndarray]:
    """For each term, independent rows over all columns of the model matrix."""
    assign, positions = matrix.assign[mean.kept], range(1, len(matrix.terms) + 1)
    above = {
        own: [other for other in positions if _contains(matrix, matrix.terms[other - 1], matrix.terms[own - 1])]
        for own in positions
    }
    if type == 3 and len(matrix.terms) > 1 and any(matrix.is_factor.values()):
        return _type_3(matrix, mean, above)
    later = {own: list(positions[own:]) for own in positions} if type == 1 else above
    return [_adjusted(mean, assign == own, np.isin(assign, later[own])) for own in positions]


def _contains(matrix: Matrix, outer: Term, inner: Term) -> bool:
    """Only further factors make a container: `x:f` contains `x`, but not `f`."""
    return inner.key < outer.key and all(matrix.is_factor[label] for label in outer.key - inner.key)


def _adjusted(mean: Columns, own: np.ndarray, later: np.ndarray) -> np.ndarray:
    """The term's rows of Doolittle's factor of X'X, with the `later` columns after it and all others before."""
    order = np.argsort(own + 2 * later, kind="stable")
    root = np.linalg.qr(mean.root[:, order], mode="r")
    contrasts = np.zeros((own.sum(), len(mean.names)))
    contrasts[:, mean.kept[order]] = (root / np.diagonal(root)[:, None])[own[order]]
    return contrasts


def _type_3(matrix: Matrix, mean: Columns, above: dict[int, list[int]]) -> list[np.ndarray]:
    """Estimable functions of a term and its containers alone, orthogonal to those of the containers alone."""
    grid, n_points = _grid(matrix)
    own_coding, combinations = Matrix(matrix.terms, matrix.intercept, grid, n_points).dense(), aliases(mean)

    def functions(scheme: str) -> tuple[np.ndarray, np.ndarray]:
        """Our coefficients in terms of those under another coding, and the term of each of those."""
        parts = {
            label: part._replace(coding=Coding(part.coding.levels, scheme)) if isinstance(part, FactorPart) else part
            for label, part in grid.items()
        }
        other = Matrix(matrix.terms, matrix.intercept, parts, n_points)
        mapping = combinations @ np.linalg.lstsq(own_coding, other.dense(), rcond=None)[0]
        return mapping * (np.abs(mapping) > 1e-10), other.assign

    (full, full_assign), (treatment, treatment_assign) = functions("full"), functions("treatment")
    found = []
    for own, containers in above.items():
        rows = _annihilators(full[:, ~np.isin(full_assign, [own, *containers])])
        if containers:
            theirs = _annihilators(full[:, ~np.isin(full_assign, containers)])
            rows = _annihilators(rows @ full @ (theirs @ full).T) @ rows
        # The rows compare each level with the first, whatever the fit's own coding.
        leading = rows @ treatment[:, treatment_assign == own]
        leading *= np.abs(leading) > 1e-10
        contrasts = np.zeros((len(pivots := independent_rows(leading.T)), len(mean.names)))
        contrasts[:, mean.kept] = np.linalg.pinv(leading[:, pivots]) @ rows
        found.append(contrasts * (np.abs(contrasts) > 1e-10))
    return found


def _grid(matrix: Matrix) -> tuple[dict[str, Part], int]:
    """A few made-up rows on which columns are dependent only if they are on all data: every cell of every term."""
    parts = {label: matrix.variables[label] for label in matrix.is_factor}
    sizes = {k: len(p.coding.levels) if isinstance(p, FactorPart) else p.width + 1 for k, p in parts.items()}
    cells = [np.indices([sizes[k] for k in term.variables]).reshape(len(term.variables), -1) for term in matrix.terms]
    grid: dict[str, Part] = {}
    for label, part in parts.items():
        by_term = (dict(zip(term.variables, c)).get(label, 0 * c[0]) for term, c in zip(matrix.terms, cells))
        codes = np.concatenate(list(by_term))
        if isinstance(part, FactorPart):
            grid[label] = FactorPart(codes, part.coding)
        else:
            grid[label] = NumericPart(np.eye(sizes[label])[codes, 1:], None)
    return grid, sum(c.shape[1] for c in cells)


def _annihilators(matrix: np.ndarray) -> np.ndarray:
    """Orthonormal rows r with r @ matrix = 0."""
    axes, sizes, _ = np.linalg.svd(matrix)
    return axes[:, (sizes > 1e-9).sum() :].T
