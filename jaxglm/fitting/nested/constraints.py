"""A smaller model as constraints on a bigger one's coefficients, and the score test of those constraints."""

from typing import Any

import numpy as np

from jaxglm.fitting.columns import Columns
from jaxglm.fitting.conventions import Maximum
from jaxglm.fitting.information import independent_rows, invert_information
from jaxglm.fitting.maximise import evaluate
from jaxglm.fitting.naming import MEAN
from jaxglm.fitting.nested.components import Component, columns_by_name
from jaxglm.fitting.nested.fewer_columns import overlap
from jaxglm.fitting.nested.nesting import offset_shift, random_combination
from jaxglm.fitting.record import Record


def constraints(small: Record, big: Record) -> tuple[np.ndarray, np.ndarray] | None:
    """C and c such that the smaller model is the bigger with C p = c, for its stacked parameters p.

    None if some predictor of the smaller is not within the bigger's.
    """
    own, theirs = (columns_by_name(fit.likelihood.setup) for fit in (small, big))
    n_rows = big.design.n_rows
    blocks = {name: _contrasts(own.get(name), columns, n_rows) for name, columns in theirs.items()}
    found = [Component((name,)).stacked(big, block) for name, block in blocks.items() if block is not None]
    if len(found) < len(blocks) or (shift := offset_shift(small, big, theirs[MEAN])) is None:
        return None
    width, values = max(block.shape[1] for block in found), found[0] @ np.nan_to_num(theirs[MEAN].coef(shift))
    contrasts = np.vstack([np.pad(block, [(0, 0), (0, width - block.shape[1])]) for block in found])
    return contrasts, np.pad(values, (0, len(contrasts) - len(values)))


def constraints_to(fit: Record, positions: np.ndarray, component: Component) -> np.ndarray:
    """C such that the model with only these columns is the fit's with C p = 0."""
    columns = component.span(fit)
    if len(columns.kept) == len(columns.names):
        estimated = component.columns(fit.likelihood.setup).kept
        return component.stacked(fit, np.eye(len(columns.names))[np.setdiff1d(estimated, positions)])
    contrasts = _contrasts(columns.select(positions), columns, fit.design.n_rows)
    assert contrasts is not None
    return component.stacked(fit, contrasts)


def lies_within(small: Record, big: Record, component: Component) -> bool:
    """Whether the smaller of two `Neighbours` lies within the bigger.

    With Firth's penalty they must also take their columns from one design, or else their penalties differ.
    """
    own, theirs = (columns_by_name(fit.likelihood.setup).get(component.names[0]) for fit in (small, big))
    if own is None or theirs is None or own.frame is theirs.frame:
        return True
    return not big.specification.firth and theirs.coordinates_of(random_combination(own, big.design.n_rows)) is not None


def _embedding(small: Columns | None, big: Columns, n_rows: int) -> np.ndarray | None:
    """The bigger model's part of x for each direction of the smaller's; None if one is beyond its reach.

    Without columns, the smaller model has one value of the parameter for all rows.
    """
    if small is None:
        constant = big.coordinates_of(np.ones(n_rows))
        return None if constant is None else constant[:, None]
    rank = len(small.kept)
    if small.frame is big.frame:
        mapping = overlap(big, small)[:, :rank]
        return mapping if abs((mapping**2).sum() - rank) < 1e-9 * (1 + rank) else None
    parts = [big.coordinates_of(small.times(unit, n_rows)) for unit in np.eye(rank, small.predictor.width)]
    return None if any(part is None for part in parts) else np.array(parts).reshape(rank, big.predictor.width).T


def _contrasts(small: Columns | None, big: Columns, n_rows: int) -> np.ndarray | None:
    """The contrasts of the bigger model's coefficients that the smaller one sets to 0."""
    if small is not None and small.frame is big.frame and np.isin(small.kept, big.kept).all():
        return np.eye(len(big.names))[np.setdiff1d(big.kept, small.kept)]
    if (mapping := _embedding(small, big, n_rows)) is None:
        return None
    rank, contrasts = len(big.kept), np.zeros((len(big.kept) - mapping.shape[1], len(big.names)))
    rows = np.linalg.svd(mapping[:rank])[0][:, mapping.shape[1] :].T @ big.root
    rows[np.abs(rows) < 1e-9 * np.linalg.norm(big.root, axis=0)] = 0
    # Each row is solved for one coefficient, so that dropping columns gives plain rows of the identity.
    pivots = independent_rows(rows.T)
    contrasts[:, big.kept] = np.linalg.solve(rows[:, pivots], rows)
    return contrasts


def score_statistic(small: Record, big: Record) -> float:
    """Rao's statistic at a dispersion of 1. The estimates of `big` are not used, only its model."""
    own, theirs, n_rows = small.likelihood.setup, big.likelihood.setup, big.design.n_rows
    coefs, shared, theta = own.problem.split(small.likelihood.solution.x)
    values = dict(zip([MEAN, *own.submodel_names, *own.shared_names], [*coefs, *shared[:, None]]))
    parts, columns = [], columns_by_name(own)
    for name, target in columns_by_name(theirs).items():
        if (mapping := _embedding(columns.get(name), target, n_rows)) is None:
            return np.nan
        parts.append(mapping @ values[name][: mapping.shape[1]])
    if (shift := offset_shift(small, big, theirs.columns[0])) is None:
        return np.nan
    extras = [values[name] * (not big.has_pearson_dispersion) for name in theirs.shared_names]
    x = np.concatenate([parts[0] + shift, *parts[1:], *extras, theta])
    at = evaluate(theirs.problem, x)
    return float(rao(big.likelihood, x, np.asarray(at.gradient), np.asarray(at.curvature)))


def rao(model: Maximum, x: np.ndarray, gradient: np.ndarray, information: np.ndarray) -> Any:
    """The score statistic from the derivatives at x, of one model or of a batch."""
    free, width, is_exact = model.problem.free, model.width, model.problem.is_exact
    if model.is_classical or (is_exact and not model.problem.modelled):
        # These models use the expected information, in which the mean is orthogonal to the other parameters.
        plain = is_exact or model.family.has_canonical_link
        information = information[..., :width, :width] if plain else model.expected_information(x)
        free = free[:width]
    elif is_exact:
        # The mean is orthogonal to sigma's coefficients too, but those may be the ones that are tested.
        of_mean = np.arange(len(free)) < width
        information = information * (of_mean == of_mean[:, None])
    gradient = gradient[..., : len(free)]
    return np.einsum("...i,...ij,...j->...", gradient, invert_information(information, free, width), gradient)
