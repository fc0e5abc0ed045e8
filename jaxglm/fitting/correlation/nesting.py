"""Whether one model's residual covariance is a special case of another's. Both must be on the same rows."""

from dataclasses import replace

import numpy as np

from jaxglm.fitting.correlation.estimates import follows
from jaxglm.fitting.correlation.sd_ratios import row_sd_ratios
from jaxglm.fitting.correlation.visits import visits_of
from jaxglm.fitting.setup import Setup
from jaxglm.model.residuals import STRUCTURES, Positions
from jaxglm.model.residuals.distance import ByDistance

_US, _TOEP, _CS, _AR1, _AD, _EXP = (type(STRUCTURES[name]) for name in ("us", "toep", "cs", "ar1", "ad", "exp"))


def residuals_within(small: Setup, big: Setup) -> bool:
    """Whether both the correlations and the SDs of `small`, sigma's formula included, are among those of `big`."""
    return _correlations_within(small, big) and _sds_within(small, big)


def absorbs(small: Setup, big: Setup, codes: np.ndarray, z: np.ndarray) -> bool:
    """Whether `big`'s structure can stand in for a random term of `small`, with these codes and (k, rows) columns."""
    term = big.specification.term
    if term is None or small.problem.modelled or small.observed.weights is not None:
        return False
    positions = visits_of(big).positions
    if not _same_groups(codes[positions.rows], positions.groups):
        return False
    if type(term.structure) is _US and term.by_visit:
        return all(
            follows(column[positions.rows], positions.arms * len(positions.grid) + positions.visits) for column in z
        )
    own = small.specification.term
    return type(term.structure) in (_US, _TOEP, _CS) and np.ptp(z, axis=1).max() < 1e-9 and not (own and own.by_visit)


def _correlations_within(small: Setup, big: Setup) -> bool:
    if small.specification.term is None or big.specification.term is None:
        return small.specification.term is None
    own, theirs = (visits_of(setup).positions for setup in (small, big))
    inner = small.specification.term.structure
    outer = big.specification.term.structure
    order = np.argsort(own.rows)[theirs.rows]
    if not (_same_groups(own.groups[order], theirs.groups) and follows(own.arms[order], theirs.arms)):
        return False
    if type(inner) is _CS:
        return type(outer) in (_CS, _TOEP, _US)
    coordinates = own.coordinates[order]
    if type(outer) is _US:
        return all(follows(axis, theirs.visits) for axis in coordinates.T)
    if type(inner) is _US or (scale := _scale(coordinates, theirs)) is None:
        return False
    if type(outer) is _TOEP:
        return type(inner) is not _AD
    if type(outer) is _AD and type(inner) is _AR1:
        return True
    if isinstance(inner, ByDistance) and isinstance(outer, ByDistance):
        return replace(inner, nugget=inner.nugget or outer.nugget) == outer
    if isinstance(inner, ByDistance):
        return type(outer) in (_AR1, _AD) and type(inner) is _EXP and not inner.nugget
    return type(inner) is type(outer) and abs(scale - 1) < 1e-9


def _scale(coordinates: np.ndarray, other: Positions) -> float | None:
    """The factor by which distances within groups exceed those of `other`, or None if there is no such factor."""
    if coordinates.shape != other.coordinates.shape:
        return None
    own, theirs = (np.diff(each, axis=0)[~other.first[1:]] for each in (coordinates, other.coordinates))
    scale = np.linalg.norm(own) / np.linalg.norm(theirs)
    orders = (slice(None), slice(None, None, -1))
    return float(scale) if any(np.allclose(own[:, o], s * scale * theirs) for o in orders for s in (1, -1)) else None


def _sds_within(small: Setup, big: Setup) -> bool:
    """A random log SD of `small` must lie in the span of `big`'s cells and of its sigma's columns."""
    random, n_rows = np.random.default_rng(0), small.design.n_rows

    def by_cell(setup: Setup) -> np.ndarray:
        return np.log(row_sd_ratios(setup.problem, random.normal(size=len(setup.problem.free)), n_rows))

    def columns(setup: Setup) -> np.ndarray:
        matrix = setup.design.submodels.get("sigma")
        return np.ones((n_rows, 1)) if matrix is None else matrix.dense()

    own, cells = columns(small), by_cell(big)
    target = by_cell(small) + own @ (random.normal(size=own.shape[1]) / (np.abs(own).max(0) + 1e-300))
    span = np.column_stack([columns(big), cells[:, None] == np.unique(cells[cells != 0])])
    span = span / (np.abs(span).max(0) + 1e-300)
    return bool(np.abs(target - span @ np.linalg.lstsq(span, target)[0]).max() < 1e-6)


def _same_groups(codes: np.ndarray, others: np.ndarray) -> bool:
    return follows(codes, others) and follows(others, codes)
