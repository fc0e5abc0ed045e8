"""`nagq="auto"`: as many quadrature nodes as the data need.

At a maximum found with one rule, one Newton step under a finer rule shows how far the estimates are from that rule's.
"""

from dataclasses import replace

import numpy as np

from jaxglm.fitting.maximise import evaluate, maximise
from jaxglm.fitting.setup import Setup
from jaxglm.model.quadrature import Rule, finest_factor
from jaxglm.solve.doubts import EXTREME_SD
from jaxglm.solve.newton import Solution

_LADDERS = {
    1: (5, 11, 25, 51, 100),
    2: (4, 7, 11, 17, 25, 35),
    3: (3, 5, 7, 11, 15),
    4: (3, 5, 7),
    5: (3, 5),
    6: (3, 4),
}
"""The rules to try, by the number of effects in a group."""

# These are distances from the exact maximum, in standard errors.
_CLOSE_ENOUGH = 0.2  # for Laplace's fit to stay; the promise is a quarter
_SETTLED = 0.02  # for a finer fit, whose likelihood goes into tests
_MISLEADING = 0.4  # for a second factor, where one step shows only about a third of the whole error

_FEW_ROWS = 12  # for each effect; with more, a costly check has nothing to find


def refined(setup: Setup, laplace: Solution) -> tuple[Setup, Solution]:
    """Laplace's fit if it is close to the exact one, and otherwise the fit with the first rule that is."""
    random = setup.problem.random
    assert random is not None
    factor = finest_factor(random)
    width, solution = random.factors[factor].width, laplace
    if setup.problem.border or not np.isfinite(laplace.value) or (width > 3 and not _has_small_groups(setup, factor)):
        return setup, laplace
    for n_nodes in _LADDERS.get(width, ()):
        finer = setup.with_nodes(n_nodes)
        if solution.converged and _distance(setup, solution, finer) < (
            _CLOSE_ENOUGH if solution is laplace else _SETTLED
        ):
            break
        # Where Laplace's approximation has run away, its maximum is a worse start than none.
        sound = solution.converged and (solution is not laplace or np.abs(solution.roots[factor]).max() < EXTREME_SD)
        found = maximise(finer.problem, solution.x if sound else None, setup.specification.max_iter, refining=sound)
        if not found.converged and (solution.converged or n_nodes > 10):
            break
        if found.converged:
            setup, solution = finer, found._replace(evaluations=solution.evaluations + found.evaluations)
    return setup, solution


def uncorrected_groups(setup: Setup, solution: Solution) -> tuple[str, ...]:
    """The other grouping factors, where Laplace's approximation stays, if its error there would mislead."""
    random, names = setup.problem.random, []
    assert random is not None
    for index, (group, factor) in enumerate(zip(setup.groups, random.factors)):
        corrected = index == finest_factor(random) and not setup.problem.border
        if not corrected and factor.width in _LADDERS and _has_small_groups(setup, index):
            rules = (Rule.of(n_nodes, index) for n_nodes in (1, _LADDERS[factor.width][0]))
            plain, finer = (evaluate(replace(setup.problem, rule=rule), solution.x, exact=False) for rule in rules)
            if _in_standard_errors(setup, solution, finer.gradient - plain.gradient) > _MISLEADING:
                names.append(group.name)
    return tuple(names)


def _has_small_groups(setup: Setup, index: int) -> bool:
    group = setup.groups[index]
    return setup.design.n_rows < _FEW_ROWS * group.n_levels * len(group.columns)


def _distance(setup: Setup, solution: Solution, finer: Setup) -> float:
    gradient = evaluate(finer.problem, solution.x, exact=False).gradient
    return _in_standard_errors(setup, solution, gradient)


def _in_standard_errors(setup: Setup, solution: Solution, gradient: np.ndarray) -> float:
    """The largest move of any parameter in a Newton step along this gradient."""
    moves = setup.in_callers_units(np.column_stack([solution.inverse @ gradient, solution.inverse]))
    variances = np.diagonal(setup.in_callers_units(moves[:, 1:].T))
    return float(np.abs(moves[variances > 0, 0] / np.sqrt(variances[variances > 0])).max())
