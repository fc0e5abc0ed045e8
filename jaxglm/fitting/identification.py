"""Parameters and standard errors that the data do not determine, found as ridges of the likelihood."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxglm.fitting.columns import Columns
from jaxglm.fitting.maximise import evaluate
from jaxglm.fitting.setup import Setup
from jaxglm.model.problem import Problem
from jaxglm.solve.newton import Solution
from jaxglm.solve.stages import scaled_tolerance

_FLAT = 1e-4  # the standard error of a standardised parameter is then over 100 times its size
_NO_INFORMATION = 1e-3  # about a standardised coefficient, for which an ordinary row holds about 1
_SHORT, _LONG = 1e-3, 0.5  # steps along a ridge, relative to the parameters' size
_MOVED = 1 / 60  # the relative change of a variance, for each unit of such a step
_SWAMPING = 100.0  # a contrast has no standard error if a hundredth of it lies along an arbitrary direction
# The factors by which other parameters inflate a variance: in the worst one along a ridge, and in any on it.
_ENTANGLED, _INVOLVED = 1e6, 100.0


class _Probe(NamedTuple):
    """Two points on a ridge."""

    ahead: Solution
    behind: Solution
    distance: float


def _may_have_ridges(solution: Solution) -> bool:
    return bool(solution.converged and solution.inverse.diagonal().max() > 0.01 / _FLAT)


def _entangled(problem: Problem, solution: Solution) -> np.ndarray:
    """The positions in x of the parameters that others can stand in for, whatever their units."""
    inflations = problem.searched * np.abs(solution.inverse * solution.curvature).diagonal()
    return np.flatnonzero((inflations > _INVOLVED) & (inflations.max() > _ENTANGLED))


def _ridges(solution: Solution, moving: np.ndarray, is_relative: np.ndarray) -> np.ndarray:
    """The directions, one a row, in which these entries of x move at no cost. Some count relative to their size."""
    size = np.where(is_relative, np.maximum(np.abs(solution.x[moving]), 1), 1)
    values, vectors = np.linalg.eigh(solution.curvature[moving[:, None], moving] * size * size[:, None])
    ridges = np.zeros(((np.abs(values) < _FLAT).sum(), len(solution.x)))
    ridges[:, moving] = vectors.T[np.abs(values) < _FLAT] * size
    return ridges


def redundant_parameters(setup: Setup, solution: Solution) -> tuple[list[str], list[str]]:
    """The coefficients, and the shared extra parameters, that stand in for each other.

    Such are a probit's coefficients and its scale, or two parameters of a density that occur only as their product.
    """
    problem = setup.problem
    if problem.is_exact or not problem.family.extra_names or not _may_have_ridges(solution):
        return [], []
    moving, coefs, shared = _entangled(problem, solution), dict[str, float](), dict[str, None]()
    for ridge in _ridges(solution, moving, np.ones(len(moving), bool)):
        parts, own, _ = problem.split(ridge)
        for columns, part in zip(setup.columns, parts):
            coefs |= running(columns, part) if np.abs(part).max() > 1e-3 else {}
        shared |= {name: None for name, move in zip(setup.shared_names, own) if abs(move) > 1e-3}
    return [*coefs], [*shared]


def running(columns: Columns, step: np.ndarray) -> dict[str, float]:
    """The coefficients that a step of their predictor moves, each with the limit for which it is heading."""
    change = columns.to_coef @ step / np.linalg.norm(columns.to_coef, axis=1)
    moving = np.abs(change) > 1e-2 * np.abs(change).max()
    return {columns.names[j]: float(np.sign(c) * np.inf) for j, c in zip(columns.kept[moving], change[moving])}


def uninformed(setup: Setup, solution: Solution, predictor: int) -> dict[str, float]:
    """A predictor's coefficients about which the rows say nothing, each with the limit to which it went, or NaN."""
    problem, columns = setup.problem, setup.columns[predictor]
    own, least = problem.positions.coefs[predictor], scaled_tolerance(problem, _NO_INFORMATION)
    is_flat = np.asarray(problem.free)[own]
    if problem.border and predictor < problem.border.n_predictors:
        is_flat = is_flat & ~np.asarray(problem.border.penalised)[own]
        variances, axes = np.linalg.eigh(solution.by_products.covariance[np.ix_(own[is_flat], own[is_flat])])
        axes = axes[:, np.abs(variances) * least > 1]
    else:
        curvatures, axes = np.linalg.eigh(solution.curvature[np.ix_(own[is_flat], own[is_flat])])
        axes = axes[:, np.abs(curvatures) < least]
    if not (axes := np.eye(len(own))[:, is_flat] @ axes).size:
        return {}
    found = {name: np.nan for axis in axes.T for name in running(columns, axis)}
    found |= running(columns, axes @ (solution.x[own] @ axes))
    return {name: found[name] for name in columns.names if name in found}


def _probes(problem: Problem, solution: Solution) -> Iterator[_Probe]:
    """One for each direction in which the variance parameters move at no cost in likelihood."""
    x, (_, shared, theta) = solution.x, problem.positions
    if not _may_have_ridges(solution):
        return
    moving = theta[: problem.residual_part.start]
    if problem.residuals:
        moving = np.arange(problem.predictors[0].width, len(x))
    elif problem.is_linear:
        moving = np.append(shared, moving)
    elif np.isin(entangled := _entangled(problem, solution), moving).any():
        moving = np.union1d(moving, entangled)
    moving = moving[problem.free[moving]]
    for ridge in _ridges(solution, moving, np.isin(moving, theta)):
        step = ridge * np.copysign(1, ridge @ x)
        # At a variance of 0 a short step changes nothing. A long one stays on the ridge only if that is straight.
        far = evaluate(problem, x + _LONG * step)
        if abs(far.value - solution.value) < 1e-6:
            yield _Probe(far, evaluate(problem, x), _LONG)
        else:
            yield _Probe(evaluate(problem, x + _SHORT * step), evaluate(problem, x - _SHORT * step), 2 * _SHORT)


def undetermined_entries(setup: Setup, solution: Solution) -> tuple[dict[str, list[int]], bool]:
    """What can change at no cost in likelihood: flat positions in each factor's covariance matrix, and sigma."""
    problem, moves_sigma = setup.problem, False
    if problem.random is None:
        return {}, False
    found: dict[str, set[int]] = {}
    for ahead, behind, distance in _probes(problem, solution):
        # In a linear model, theta is relative to sigma.
        of_log_sigma = problem.split(ahead.x - behind.x).shared[0] if problem.is_linear else 0.0
        moves_sigma |= abs(of_log_sigma) > 0.03 * distance
        # A singular factor can also turn without changing its covariance; that ridge is harmless.
        for group, factor, high, low in zip(setup.groups, problem.random.factors, ahead.roots, behind.roots):
            high, low = np.exp(2 * of_log_sigma) * high @ high.T, low @ low.T
            change = np.abs(factor.scaling @ (high - low) @ factor.scaling.T)
            typical = np.linalg.norm(factor.scaling, axis=1) * np.sqrt(max(np.trace(high), 0.01))
            moved = np.flatnonzero(change > _MOVED * distance * np.outer(typical, typical))
            found.setdefault(group.name, set()).update(moved)
    by_group = {name: sorted(map(int, entries)) for name, entries in found.items() if entries}
    return by_group, bool(by_group and moves_sigma)


def arbitrary_directions(problem: Problem, solution: Solution, root: np.ndarray) -> np.ndarray | None:
    """The `deficit` of a linear model whose coefficients' covariance changes along a ridge, for the mean's part of x.

    That happens where fixed terms absorb a random one, as with one cage for each treatment. Comparisons between the
    cages then have no standard error. `root` is that of the covariance where the search stopped.
    """
    directions = [root[:, :0]]
    for ahead, behind, distance in _probes(problem, solution):
        changes, axes = np.linalg.eigh(root.T @ (ahead.by_products.precision - behind.by_products.precision) @ root)
        directions.append(root @ axes[:, np.abs(changes) > _MOVED * distance])
    return _SWAMPING * found if (found := np.hstack(directions)).size else None
