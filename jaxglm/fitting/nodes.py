"""`nagq="auto"`: as many quadrature nodes as the data need.

At a maximum found with one rule, one Newton step under a finer rule shows how far the estimates are from that rule's.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from jaxglm.fitting.joint_mode import misplacement
from jaxglm.fitting.maximise import maximise
from jaxglm.fitting.setup import Setup
from jaxglm.model.problem import Problem
from jaxglm.model.quadrature import Rule, finest_factor
from jaxglm.runtime.programs import compiling_next
from jaxglm.solve.doubts import EXTREME_SD, Doubt
from jaxglm.solve.following import drift_program, finished, followed, gradient_at
from jaxglm.solve.host import is_well_conditioned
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
_JOINT_ENOUGH = 0.5  # for a border to stay at the joint mode, where mgcv and glmmTMB leave it
_SETTLED = 0.02  # for a finer fit, whose likelihood goes into tests
_MISLEADING = 0.4  # for a second factor, where one step shows only about a third of the whole error
_MISLEADING_ALONE = 1.0  # beside a border at the joint mode, where one step shows the whole

_UNEQUAL_ERRORS = 0.5  # in log-likelihood, between fits that are compared; it is 1 of AIC
_FEW_ROWS = 12  # for each effect; with more, a costly check has nothing to find
_ROUGH, _FINE = 1e-2, 1e-10  # Newton decrements: for a rule that may yet be left behind, and for the last


def expect_a_check(setup: Setup) -> None:
    """Have the check of Laplace's approximation compile beside the fit's own program."""
    if (ladder := _ladder(setup)) and not setup.problem.border:
        problem = setup.with_nodes(ladder[0]).problem
        effects = problem.random and problem.random.zeros(np)
        compiling_next(drift_program(problem), problem, np.zeros(len(problem.free)), effects)


def _ladder(setup: Setup) -> tuple[int, ...]:
    random = setup.problem.random
    if random is None or not setup.takes_nodes:
        return ()
    factor = finest_factor(random)
    width = random.factors[factor].width
    return _LADDERS.get(width, ()) if width <= 3 or _has_small_groups(setup, factor) else ()


def next_finer(setup: Setup) -> Setup | None:
    """The model under the rule by which the default would check this one's fit, if there is one."""
    ladder = _ladder(setup) if setup.specification.nagq == "auto" else ()
    finer = (setup.with_nodes(n_nodes) for n_nodes in ladder)
    return next((each for each in finer if each.problem.nagq > setup.problem.nagq), None)


def tolerated(problem: Problem) -> float:
    """How far a fit under this problem's rule may lie from that under the next."""
    return _CLOSE_ENOUGH if problem.nagq == 1 else _SETTLED


def refined(setup: Setup, laplace: Solution) -> tuple[Setup, Solution]:
    """Laplace's fit if it is close to the exact one, and otherwise the fit with the first rule that is."""
    solution, spent = laplace, laplace.evaluations
    for n_nodes in _ladder(setup) if np.isfinite(laplace.value) else ():
        finer, found = setup.with_nodes(n_nodes), None
        # Where Laplace's approximation has run away, its maximum is a worse start than none.
        sound = solution.converged and (solution is not laplace or _largest_sd(finer, laplace) < EXTREME_SD)
        if solution.converged and solution is laplace and setup.problem.border:
            if not _is_misplaced(setup, finer, laplace):
                break
        elif solution.converged:
            change = _change_of_gradient(setup.problem, finer.problem, solution)
            if _in_standard_errors(setup, solution, change) < tolerated(setup.problem):
                break
            if sound and _can_follow(setup):
                found = followed(finer.problem, solution, solution.gradient + change, _ROUGH)
        if found is None or not found.converged:
            found = maximise(finer.problem, solution.x if sound else None, setup.specification.max_iter, refining=sound)
        if found.converged:
            setup, solution, spent = finer, found, spent + found.evaluations
        elif (solution.converged or n_nodes > 10) and not _tries_every_rule(setup):
            break
    if solution.doubts is None:
        solution = _finished(setup, solution)
        spent += solution.evaluations
    return setup, solution._replace(evaluations=spent)


def _is_misplaced(setup: Setup, finer: Setup, joint: Solution) -> bool:
    """Whether the joint mode is too far from the maximum under `finer`, in the coefficients or in the variances."""
    assert finer.problem.rule is not None
    if misplacement(setup, joint) > _JOINT_ENOUGH:
        return True
    is_sparse = _has_small_groups(finer, finer.problem.rule.factor)
    return is_sparse and _in_standard_errors(finer, joint, _drift(finer.problem, joint)) > _JOINT_ENOUGH


def _change_of_gradient(problem: Problem, finer: Problem, solution: Solution) -> np.ndarray:
    """From one rule to a finer one, by whichever program is already compiled."""
    if solution.doubts is None:  # it was followed
        return gradient_at(finer, solution) - solution.gradient
    return _drift(finer, solution) - (0 if problem.rule is None else _drift(problem, solution))


def _tries_every_rule(setup: Setup) -> bool:
    """Whether a search that failed under one rule may well succeed under the next, at a small cost.

    Where the density is not log-concave, a group's mode can be flat. Every rule has a spike there, on which a search
    can be caught, and the spike narrows as the nodes increase.
    """
    random = setup.problem.random
    return bool(random and not setup.problem.family.log_concave and random.factors[finest_factor(random)].width == 1)


def _can_follow(setup: Setup) -> bool:
    return setup.specification.max_iter is None and not (setup.problem.penalty or setup.problem.border)


def _finished(setup: Setup, rough: Solution) -> Solution:
    """A maximum that was only followed, made exact. Where any doubt arises, the whole search takes over."""
    near = followed(setup.problem, rough, rough.gradient, _FINE)
    end = finished(setup.problem, near if near.converged else rough)
    if not end.converged or end.doubts[Doubt.VARIANCE] or not is_well_conditioned(end):
        end = maximise(setup.problem, rough.x, refining=True)
    return end._replace(evaluations=near.evaluations + end.evaluations)


def uncorrected_groups(setup: Setup, solution: Solution) -> tuple[str, ...]:
    """The other grouping factors, where Laplace's approximation stays, if its error there would mislead."""
    random, names = setup.problem.random, []
    assert random is not None
    is_joint = setup.problem.border is not None and not setup.problem.is_marginal
    limit = _MISLEADING_ALONE if is_joint else _MISLEADING
    for index, (group, factor) in enumerate(zip(setup.groups, random.factors)):
        corrected = index == finest_factor(random)
        if not (corrected or group.is_related) and factor.width in _LADDERS and _has_small_groups(setup, index):
            problem = replace(setup.problem, rule=Rule.of(_LADDERS[factor.width][0], index))
            if _in_standard_errors(setup, solution, _drift(problem, solution)) > limit:
                names.append(group.name)
    return tuple(names)


def for_comparing(maxima: Sequence[tuple[Setup, Solution]]) -> int:
    """The nodes that these mixed fits need for their likelihoods to be compared, or 1 if they have enough.

    A rule that is good enough for the estimates can still be wrong in the log-likelihood. That cancels between similar
    models, but not between two families, or beside a model without the effects, whose own error is 0.

    Nodes correct only one factor of each fit. If the errors of the others differ too, nodes would undo what does
    cancel, so the answer is then 1 as well.
    """
    mixed = [(setup, solution) for setup, solution in maxima if setup.groups and not setup.problem.is_exact]
    if any(setup.problem.border for setup, _ in mixed):  # additive models are compared at their estimated effects
        return 1
    if not all(setup.specification.nagq == "auto" and _ladder(setup) and end.converged for setup, end in mixed):
        return 1
    n_nodes = min((_ladder(setup)[1] for setup, _ in mixed), default=1)
    if len(maxima) < 2 or any(setup.problem.nagq >= n_nodes for setup, _ in mixed):
        return 1

    exact = [0.0] * (len(maxima) - len(mixed))
    errors = [_correction(own.with_nodes(n_nodes).problem, end) - _correction(own.problem, end) for own, end in mixed]
    if not np.ptp(errors + exact) > _UNEQUAL_ERRORS:
        return 1
    return n_nodes if np.ptp([_error_of_other_factors(*each) for each in mixed] + exact) <= _UNEQUAL_ERRORS else 1


def _correction(problem: Problem, solution: Solution) -> float:
    return 0.0 if problem.rule is None else float(_added(problem, solution)[0])


def _error_of_other_factors(setup: Setup, solution: Solution) -> float:
    """About how wrong the log-likelihood stays with any number of nodes, or NaN where no rule can show that."""
    random, error = setup.problem.random, 0.0
    assert random is not None
    for index, (group, factor) in enumerate(zip(setup.groups, random.factors)):
        if group.is_related or factor.width not in _LADDERS:
            return np.nan
        if index != finest_factor(random):
            error += _correction(replace(setup.problem, rule=Rule.of(_LADDERS[factor.width][0], index)), solution)
    return error


def _largest_sd(setup: Setup, solution: Solution) -> float:
    assert setup.problem.rule is not None
    return np.abs(solution.roots[setup.problem.rule.factor]).max()


def _has_small_groups(setup: Setup, index: int) -> bool:
    group = setup.groups[index]
    return setup.design.n_rows < _FEW_ROWS * group.n_levels * len(group.columns)


def _drift(problem: Problem, solution: Solution) -> np.ndarray:
    return _added(problem, solution)[1] * problem.searched


def _added(problem: Problem, solution: Solution) -> tuple[np.ndarray, np.ndarray]:
    """What the problem's rule adds to the value and to the gradient at this solution."""
    return drift_program(problem)(problem, solution.x, solution.by_products.effects)


def _in_standard_errors(setup: Setup, solution: Solution, gradient: np.ndarray) -> float:
    return float(largest_moves(setup.in_callers_units(np.eye(len(gradient))), solution.inverse, gradient))


def largest_moves(to_callers: np.ndarray, inverse: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    """The largest move of any parameter, in its standard errors, in a Newton step; for one fit or for a batch."""
    spread = to_callers @ inverse
    moves, variances = (spread * gradient[..., None, :]).sum(-1), (spread * to_callers).sum(-1)
    return (np.abs(moves) / np.sqrt(np.where(variances > 0, variances, np.inf))).max(-1)
