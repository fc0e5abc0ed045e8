"""The one search policy: where else to start, and when, so as to end at the highest maximum.

The policy is a table of attempts. A single fit walks it on the host, `estimate` walks it in a compiled loop, and a
batch of refits takes its starts from it. A model's size plays no part.
"""

from collections.abc import Callable
from dataclasses import replace
from enum import IntEnum
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxglm.model.problem import Easing, Problem
from jaxglm.runtime.control import namespace, select
from jaxglm.solve.doubts import EXTREME_SD, Doubt
from jaxglm.solve.newton import Solution

_GAIN = 1e-7  # in log-likelihood, to count as another maximum
_BARRIERS = np.geomspace(0.1, 1e-9, 9).tolist()
_BLENDS = np.linspace(0.95, 0.05, 19).tolist()

Climb = Callable[[Problem, Any, Any, Any], Solution]
"""From a problem, a start, a budget of evaluations and the value to beat, to a local maximum."""


class Origin(IntEnum):
    """Where an attempt starts."""

    GIVEN = 0
    AUTOMATIC = 1
    BEST = 2
    PREVIOUS = 3


class Outcome(IntEnum):
    """What becomes of an attempt's end."""

    COMPETES = 0
    LEADS_ON = 1  # it solves an easier problem, only to give the next attempt its start
    SETTLES = 2  # it evaluates the real problem where the previous attempt ended, and competes


class Attempt(NamedTuple):
    """One more climb, made if its `doubt` has arisen.

    Attributes:
        theta: Replaces the start's, unless it is NaN. Under a doubt of `VARIANCE`, each structure chooses a far one,
            and under one of `SMOOTHNESS` the smooths start rough.
        shift: Is added to the start's shared extra parameters. NaN has them chosen afresh.
    """

    doubt: Any
    origin: Any
    theta: Any
    shift: Any
    outcome: Any = Outcome.COMPETES
    easing: Easing = Easing()

    def moved(self, problem: Problem, x: Any) -> Any:
        """The start at x, or at each row of x, with this attempt's changes."""
        xp, (coefs, shared, theta) = namespace(x), problem.split(x)
        if problem.random is not None:
            far = problem.random.far_start(theta)
            if problem.residuals is not None:
                far = xp.concatenate([far, problem.residuals.far_start(theta[..., problem.residual_part])], axis=-1)
            far = far if far.shape == theta.shape else xp.concatenate([far, theta[..., far.shape[-1] :]], axis=-1)
            theta = xp.where(self.doubt == Doubt.VARIANCE, far, theta)
        if problem.border and problem.border.n_params:
            first = problem.smoothing_part.start
            rough = xp.concatenate([theta[..., :first], problem.border.rough_start(theta[..., first:])], axis=-1)
            theta = xp.where(self.doubt == Doubt.SMOOTHNESS, rough, theta)
        shift, own = xp.broadcast_to(self.shift, shared.shape), xp.broadcast_to(self.theta, theta.shape)
        return xp.concatenate([*coefs, shared + shift, xp.where(xp.isnan(own), theta, own)], axis=-1)


def attempts(problem: Problem, has_start: bool) -> list[Attempt]:
    """The first climb, and then the others that this kind of model can need."""
    family, random = problem.family, problem.random
    usual = problem.theta_start()
    plain = Attempt(Doubt.ALWAYS, Origin.BEST, usual + np.nan, np.zeros(problem.n_shared))
    failed = plain._replace(doubt=Doubt.UNFINISHED, origin=Origin.AUTOMATIC)
    found = [plain._replace(origin=Origin.GIVEN), *[failed] * has_start]

    def path(doubt: Doubt, easings: list[Easing], last: Attempt) -> list[Attempt]:
        """From the automatic start through ever less eased problems, to the real one."""
        first, *others = (plain._replace(outcome=Outcome.LEADS_ON, easing=easing) for easing in easings)
        following = (row._replace(doubt=doubt, origin=Origin.PREVIOUS) for row in (*others, last))
        return [first._replace(doubt=doubt, origin=Origin.AUTOMATIC), *following]

    if family.link.has_pole:
        # A density can be finite beyond the pole, with maxima that mean nothing. A nearly constant response has none.
        found += path(Doubt.POLE, [Easing(blend=blend) for blend in _BLENDS], plain)
    if family.edges:
        # Newton's method cannot slide along an edge. A log barrier keeps it inside, and is lowered step by step.
        found += path(Doubt.UNFINISHED, [Easing(barrier=h) for h in _BARRIERS], plain._replace(outcome=Outcome.SETTLES))
    if family.may_have_outliers:
        # Outliers of high leverage can hold the fit at a maximum of their own. The central rows do not feel them.
        found += path(Doubt.ALWAYS, [Easing(trim=1.0)], plain._replace(shift=plain.shift + np.nan))
    shared = [j for j in range(len(family.extra_names)) if j not in problem.modelled]
    found += [plain._replace(shift=shift) for move in family.restarts if (shift := move[shared]).any()]
    for part, first in ((random, 0), (problem.residuals, problem.residual_part.start)):
        for rival in part.rival_starts() if part else ():
            found.append(plain._replace(theta=np.concatenate([usual[:first], rival, usual[first + len(rival) :]])))
    if random is not None:
        found.append(plain._replace(doubt=Doubt.VARIANCE))
    if problem.border and problem.border.n_params:
        found.append(plain._replace(doubt=Doubt.SMOOTHNESS))
    return found


class _State(NamedTuple):
    index: Any
    best: Solution
    previous: Solution
    doubts: Any
    evaluations: Any


def search(problem: Problem, start: Any, budget: Any, climb: Climb, table: list[Attempt]) -> Solution:
    """The best end of the attempts that are called for. NaN entries of `start` get automatic values.

    The parameters that are not `free` keep their start. A NumPy `start` means that `climb` runs on the host.
    """
    xp = namespace(start)

    def attempt(row: Attempt, state: _State) -> _State:
        best, previous = state.best, state.previous
        sound = (
            best.converged & (xp.abs(problem.split(best.x).theta[: problem.smoothing_part.start]) < EXTREME_SD).all()
        )
        origins = xp.stack([start, start + np.nan, xp.where(sound, best.x, np.nan), previous.x])
        x = xp.where(problem.free, row.moved(problem, origins[row.origin]), start)
        settles, leads_on = row.outcome == Outcome.SETTLES, row.outcome == Outcome.LEADS_ON
        rival = xp.where(leads_on | settles | ~best.converged, np.inf, best.value)
        end = climb(replace(problem, easing=row.easing), x, xp.where(settles, 0, budget), rival)
        at_edge = settles & previous.converged & ~end.converged & xp.isfinite(end.value)
        end = end._replace(at_edge=at_edge, converged=end.converged | at_edge)
        rescued = end.converged & ~best.converged & (end.value < best.value + 1e-4)
        wins = xp.logical_not(leads_on) & ((row.origin == Origin.GIVEN) | rescued | (end.value < best.value - _GAIN))
        best = select(wins, lambda: end, lambda: state.best)
        return _State(state.index + 1, best, end, state.doubts | best.doubts, state.evaluations + end.evaluations)

    if xp is np or len(table) == 1:
        first = climb(problem, start, budget, np.inf)
        state = _State(1, first, first, first.doubts, first.evaluations)
        for row in table[1:]:
            state = attempt(row, state) if state.doubts[row.doubt] else state
        return state.best._replace(evaluations=state.evaluations)

    # One loop holds every attempt, the first included, because each place that climbs would be compiled again.
    rows = jax.tree.map(lambda *column: jnp.asarray(np.array(column)), *table)

    def wanted(state: _State) -> Any:
        return state.doubts[rows.doubt] & (np.arange(len(table)) >= state.index)

    def advance(state: _State) -> _State:
        index = jnp.argmax(wanted(state))
        return attempt(jax.tree.map(lambda column: column[index], rows), state._replace(index=index))

    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(climb, problem, start, budget, np.inf))
    state = _State(jnp.zeros((), int), blank, blank, np.arange(len(Doubt)) == Doubt.ALWAYS, blank.evaluations)
    state = jax.lax.while_loop(lambda state: wanted(state).any(), advance, state)
    return state.best._replace(evaluations=state.evaluations)
