"""The hypotheses of types 1, 2 and 3 for the terms of a linear mixed model, as SAS and lmerTest define them.

Satterthwaite's denominator depends on the rows chosen for a hypothesis and not only on their span, so this chooses the
same rows as they do. With a residual structure, type 1 is nlme's.
"""

import numpy as np

from jaxglm.design import Matrix
from jaxglm.design.contrasts import Coding
from jaxglm.design.matrix import FactorPart, NumericPart, Part
from jaxglm.fitting import Likelihood, Record, independent_rows


def term_contrasts(record: Record, type: int) -> list[np.ndarray]:
    """For each term, independent rows over all columns of the model matrix."""
    fit, matrix = record.likelihood, record.design.fixed
    assign, positions = matrix.assign[fit.estimated], range(1, len(matrix.terms) + 1)
    crossing = {label for label, is_factor in matrix.is_factor.items() if is_factor}
    if type == 2:  # lmerTest takes what R holds as a matrix for a factor here
        calls = (node for term in matrix.terms for node in term.nodes if node.kind == "call")
        crossing |= {node.text for node in calls if node.value in ("poly", "scale", "ns", "bs", "cbind")}
    # One term contains another only if all its further variables are factors: `x:f` contains `x`, but not `f`.
    above = {
        own: [j for j, other in zip(positions, matrix.terms) if term.key < other.key <= term.key | crossing]
        for own, term in zip(positions, matrix.terms)
    }
    if type == 1 or len(matrix.terms) < 2:
        # nlme's sequential tests allow for the covariance of the rows, where lmerTest's use the plain columns.
        as_nlme = record.has_residual_structure and len(matrix.terms) > 1 and not record.diagnostics.has_no_errors
        root = _information_root(fit) if as_nlme else fit.column_root
        return [_adjusted(fit, root, assign == own, assign > own) for own in positions]
    if type == 3 and crossing:
        return _type_3(matrix, fit, above)
    identity, root = np.eye(matrix.n_columns)[fit.estimated], fit.column_root
    return [
        _adjusted(fit, root, assign == own, np.isin(assign, containers)) if containers else identity[assign == own]
        for own, containers in above.items()
    ]


def _information_root(fit: Likelihood) -> np.ndarray:
    """R with R'R = X'V^-1 X, which is the inverse of the estimated coefficients' covariance."""
    return np.linalg.inv(np.linalg.qr(fit.cov_root[fit.estimated].T).R.T)


def _adjusted(fit: Likelihood, root: np.ndarray, own: np.ndarray, later: np.ndarray) -> np.ndarray:
    """The term's rows of Doolittle's factor of root'root, with the `later` columns after it and all others before."""
    order = np.argsort(own + 2 * later, kind="stable")
    triangle = np.linalg.qr(root[:, order], mode="r")
    contrasts = np.zeros((own.sum(), fit.design.fixed.n_columns))
    contrasts[:, fit.estimated[order]] = (triangle / np.diagonal(triangle)[:, None])[own[order]]
    return contrasts


def _type_3(matrix: Matrix, fit: Likelihood, above: dict[int, list[int]]) -> list[np.ndarray]:
    """A term's treatment contrasts, made orthogonal to its containers' in the model with a parameter for each cell."""
    (full, _), (treatment, treatment_assign) = (recoded(matrix, fit, scheme) for scheme in ("full", "treatment"))
    pivots = independent_rows(treatment.T)
    coefficients, assign, found = np.linalg.inv(treatment[:, pivots]), treatment_assign[pivots], []
    for own, containers in above.items():
        rows, theirs = coefficients[assign == own], coefficients[np.isin(assign, containers)]
        contrasts = np.zeros((len(rows), fit.design.fixed.n_columns))
        contrasts[:, fit.estimated] = rows - rows @ full @ np.linalg.pinv(theirs @ full) @ theirs
        found.append(contrasts)
    return found


def recoded(matrix: Matrix, fit: Likelihood, scheme: str) -> tuple[np.ndarray, np.ndarray]:
    """The estimated coefficients in terms of those under another coding, and the term of each of those."""
    grid, n_points = _grid(matrix)
    parts = {
        label: part._replace(coding=Coding(part.coding.levels, scheme)) if isinstance(part, FactorPart) else part
        for label, part in grid.items()
    }
    own, other = (Matrix(matrix.terms, matrix.intercept, variables, n_points) for variables in (grid, parts))
    mapping = fit.aliases() @ np.linalg.lstsq(own.dense(), other.dense(), rcond=None)[0]
    return mapping * (np.abs(mapping) > 1e-10), other.assign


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
