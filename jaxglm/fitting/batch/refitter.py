"""Refitting one model to a batch of replicates: a quick pass for all, then more care for those that need it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxglm.fitting.batch.shapes import Changes, changed, footprint, off_boundary, tighten, widen
from jaxglm.fitting.batch.starts import common_start, extra_entries, first_inverse
from jaxglm.fitting.batch.statuses import is_valid
from jaxglm.fitting.maximise import maximise
from jaxglm.fitting.setup import Setup
from jaxglm.model.objectives import objective_of
from jaxglm.model.problem import Problem
from jaxglm.runtime.batches import call_size, chunk_size, in_chunks, stop_if_abandoned, take, to_host, vectorise
from jaxglm.runtime.control import cond
from jaxglm.runtime.devices import on_cpu
from jaxglm.runtime.programs import COMPILER_OPTIONS, ONE_CORE, WIDE_VECTORS, compiling, program, to_device
from jaxglm.solve.doubts import EXTREME_SD, NEAR_BOUNDARY, Doubt, reviewed
from jaxglm.solve.newton import Method, Solution, minimise
from jaxglm.solve.search import Attempt, Origin, Outcome, attempts
from jaxglm.solve.stages import is_large
from jaxglm.solve.start import completed

FOR_LIKELIHOODS, FOR_ESTIMATES, _PROBE = 1e-8, 1e-11, 1e-3  # tolerances on the Newton decrement
_FOR_VALUES = 1e-6  # the same, where the value alone is wanted and the gain of the last step is added to it
_NEWTON_EVALUATIONS = 40
_DRIFT = 4.0  # an extra parameter this far from its start, on its link's scale, may be on a plateau
_VAGUE = 25.0  # a variance of a correlation's parameter, on its unbounded scale
_FLAT = 1e3  # a variance this large, in standardised units, belongs to an estimate on its way to infinity


def _refit(
    problem: Problem, budget: Any, tolerance: Any, batch: Any, *, method: Method, chunk: int, completes: bool
) -> Solution:
    """Climb from each replicate's start. `batch` holds the replicates and their positions, as `vectorise` takes them.

    With `completes` the starts may have NaN entries, for automatic values, which takes a larger program.
    """
    # Decided for each replicate, the choice would compute both branches, and the grid of starts is costly.
    has_gaps = completes and jnp.isnan(batch[0][1]).any()

    def one(replicate: tuple[Changes, Array, Array | None]) -> Solution:
        changes, start, inverse = replicate
        own = changed(problem, changes).eased()
        start, fallback = cond(has_gaps, lambda: completed(own, start), lambda: (start, start))
        end = minimise(objective_of(own), start, fallback, own.searched, method, budget, tolerance, inverse)
        end = reviewed(own, end)
        unused: dict[str, Any] = dict.fromkeys(("gradient", "step", "evaluations", "roots", "at_edge"))
        return end._replace(by_products=end.by_products._replace(effects=None, information=None), **unused)

    return vectorise(one, batch[0], batch[1], chunk)


# XLA's own options take longer to compile, which only the sums by group in a GLMM's inner loop repay.
_refit_quickly, _refit_optimised = (
    program(_refit, COMPILER_OPTIONS | ONE_CORE),
    program(_refit, WIDE_VECTORS | ONE_CORE),
)


@dataclass(frozen=True, eq=False)
class Refitter:
    """A model, ready for batches. It holds only NumPy arrays, so that it can go to another process.

    Attributes:
        parent: The problem as single fits have it, whose program is compiled already.
        problem: The same problem with less padding, from `tighten`. Every x in this class is this problem's.
        positions: Where the entries of that x lie in the parent's.
        start: Where replicates start: never on the boundary, which is a stationary point.
        inverse: The inverse Hessian that they start with.
        chunk: The replicates in one call.
    """

    parent: Problem
    problem: Problem
    positions: np.ndarray
    start: np.ndarray
    inverse: np.ndarray
    chunk: int

    @staticmethod
    def of(
        setup: Setup,
        x: np.ndarray,
        pilots: Callable[[], Sequence[Changes]] = lambda: [{}],
        width: int = 1,
        *,
        compile_now: bool = False,
    ) -> "Refitter":
        """For replicates whose estimates lie around the setup's `x`.

        `pilots` gives a few replicates, whose mean Hessian at x starts every search. `width` is as in `tighten`.
        With `compile_now`, the program that `fit` needs for new responses compiles while the pilots' own does.
        """
        parent, (problem, positions) = setup.problem, tighten(setup, width)
        size, chunk = len(positions), chunk_size(footprint(problem))
        refitter = Refitter(to_host(parent), problem, positions, np.zeros(size), np.zeros((size, size)), chunk)
        if compile_now and on_cpu():  # elsewhere the size of a call depends on the number of replicates
            refitter._start_compiling()
        x = np.where(parent.free, x, 0.0)
        if parent.held is not None:
            x[parent.positions.shared] += np.nan_to_num(parent.held)
        x, hessian = common_start([widen(parent, pilot) for pilot in pilots()], off_boundary(parent, x))
        inverse = first_inverse(problem, x[positions], hessian[np.ix_(positions, positions)])
        return replace(refitter, start=x[positions], inverse=inverse)

    def widened(self, x: np.ndarray) -> np.ndarray:
        """Each row of x as the parent's."""
        full = np.zeros((len(x), len(self.parent.free)))
        full[:, self.positions] = x
        return full

    def _program(self, method: Method) -> tuple[Callable[..., Solution], dict[str, Any]]:
        """The compiled `_refit`, and its static arguments."""
        refit = _refit_optimised if self.problem.random and not self.problem.is_linear else _refit_quickly
        return refit, {"method": method, "chunk": self.chunk, "completes": method == "newton" or self.has_rival_starts}

    def _start_compiling(self) -> None:
        (refit, static), size = self._program(self._method), call_size(self.chunk)
        one = {"y": self.problem.observations.y}, self.start, self.inverse
        replicates = jax.tree.map(lambda own: jax.ShapeDtypeStruct((size, *own.shape), np.float64), one)
        compiling(refit, self.problem, np.int32(0), 0.0, (replicates, np.arange(size)), **static)

    def _run(self, method: Method, budget: int, tolerance: float, *replicates: Any) -> Solution:
        refit, static = self._program(method)
        call = partial(refit, to_device(self.problem), np.int32(budget), tolerance, **static)
        positions = np.arange(len(jax.tree.leaves(replicates)[0]))
        return in_chunks(call, (replicates, positions), call_size(self.chunk))

    @property
    def _method(self) -> Method:
        """Where maxima lie close together, only the same steps from the same starts end where a single fit does."""
        random = self.problem.random
        return "newton" if random and random.rival_starts() and not is_large(self.parent) else "secant"

    @property
    def _budget(self) -> int:
        """The evaluations that are enough for about nine replicates in ten."""
        return max(8, 7 + len(self.problem.positions.theta))

    def fit(
        self,
        changes: Changes,
        tolerance: float,
        start: np.ndarray | None = None,
        inverse: np.ndarray | None = None,
        *,
        values_only: bool = False,
    ) -> Solution:
        """Maximise by BFGS, from the common start and inverse Hessian or from each replicate's own.

        With `values_only`, the search may stop a step before x is within the tolerance.
        """
        n = len(jax.tree.leaves(changes)[0])
        start = np.broadcast_to(self.start, (n, len(self.start))) if start is None else start
        common = np.broadcast_to(self.inverse, (n, *self.inverse.shape))
        # A linear model's steps cost too little to be worth saving, and a smooth's likelihood is too flat.
        is_hasty = values_only and not (self.problem.is_exact or self.problem.border)
        saved = 2 * is_hasty + (inverse is not None)  # the evaluations by which most replicates finish sooner
        state = changes, start, common if inverse is None else inverse
        found = self._descend(_FOR_VALUES if is_hasty else tolerance, *state, first_budget=self._budget - saved)
        if is_hasty:  # near a boundary or under separation, the decrement says little about what is left to gain
            rows = np.flatnonzero(found.converged & (found.doubts[:, Doubt.VARIANCE] | ~self.is_sound(found)))
            if len(rows):
                _update(found, rows, self._descend(tolerance, *take((changes, found.x, found.inverse), rows)))
        doubts, previous = found.doubts.copy(), found.x
        for attempt in self._other_attempts:
            if not len(rows := np.flatnonzero(doubts[:, attempt.doubt])):
                continue
            origins = {Origin.BEST: found.x, Origin.PREVIOUS: previous}
            start = origins.get(attempt.origin, found.x + np.nan)[rows]
            start = np.where(self.problem.free, attempt.moved(self.problem, start), found.x[rows])
            eased = replace(self, problem=replace(self.problem, easing=attempt.easing))
            other = eased._descend(_PROBE, take(changes, rows), start, common[: len(rows)])
            if attempt.outcome == Outcome.LEADS_ON:
                previous = other.x
            else:
                self._keep_better(tolerance, take(changes, rows), other, found, rows)
        if is_hasty:
            found.value[found.converged] -= found.decrement[found.converged] / 2
        # Whatever needs more than another start is left to a single fit.
        found.converged[found.doubts[:, Doubt.POLE]] = False
        if not self.problem.is_linear:
            # BFGS cannot tell a maximum from the plateau at an end of an extra parameter's range.
            found.converged[(np.abs(found.x - self.start)[:, extra_entries(self.problem)] >= _DRIFT).any(1)] = False
        return found

    @cached_property
    def _other_attempts(self) -> list[Attempt]:
        """The attempts of a single fit's search after its first, without those that only rescue a failed one.

        Where other starts are always tried, so is the automatic one from which a single fit begins.
        """
        short = (Doubt.ALWAYS, Doubt.VARIANCE, Doubt.SMOOTHNESS)
        table = [a for a in attempts(self.problem, has_start=False) if a.doubt in short]
        return table if any(attempt.doubt == Doubt.ALWAYS for attempt in table[1:]) else table[1:]

    @property
    def has_rival_starts(self) -> bool:
        """Whether the likelihood often has several maxima, so that every replicate is searched from several starts."""
        return any(attempt.origin == Origin.GIVEN for attempt in self._other_attempts)

    @property
    def is_searched(self) -> bool:
        """Whether steps by BFGS from the parent's estimates should come before any by Newton's method."""
        return bool(len(self.problem.positions.theta) or self.has_rival_starts or self.problem.family.traits.curve)

    def _keep_better(self, tolerance: float, changes: Changes, other: Solution, found: Solution, rows: Any) -> None:
        """`other` is a roughly converged attempt for these `rows` of `found`. Finish it, and keep what is better."""
        # Most probes are plainly on their way back to the same point.
        near = (other.least_sds < NEAR_BOUNDARY).any(1) | (np.abs(other.x - found.x[rows]).max(1) < NEAR_BOUNDARY)
        if len(apart := np.flatnonzero(~(near & (other.value > found.value[rows]) & found.converged[rows]))):
            rows, other = rows[apart], take(other, apart)
            other = self._descend(tolerance, take(changes, apart), other.x, other.inverse)
            better = (other.value < found.value[rows] - 1e-7) | ~found.converged[rows] & other.converged
            _update(found, rows[better], take(other, better))

    def _descend(
        self, tolerance: float, changes: Changes, start: np.ndarray, inverse: np.ndarray, first_budget: int = 0
    ) -> Solution:
        """Climb in rounds. A chunk waits for its slowest member, so each round stops early and leaves the rest."""
        method, budget = self._method, self._budget
        found = self._run(method, first_budget or budget, tolerance, changes, start, inverse)
        for factor in (1, 2, 6):
            if len(rows := np.flatnonzero(~found.converged & np.isfinite(found.value))):
                state = take((changes, found.x, found.inverse), rows)
                _update(found, rows, self._run(method, factor * budget, tolerance, *state))
        return found

    def fit_by_newton(self, changes: Changes, start: np.ndarray | None = None) -> Solution:
        """Maximise as a single fit does, from automatic start values unless given. This adds the exact `curvature`."""
        if self.problem.is_linear and not (len(self.problem.positions.theta) or self.problem.penalty):
            return self.fit(changes, FOR_ESTIMATES)  # least squares takes no step
        start = np.tile(np.where(self.problem.free, np.nan, 0.0), (len(changes["y"]), 1)) if start is None else start
        return self._run("newton", _NEWTON_EVALUATIONS, FOR_ESTIMATES, changes, start, None)

    def retry(self, changes: Changes, found: Solution, doubtful: np.ndarray) -> None:
        """Fit the `doubtful` replicates one at a time, with all the care of a single fit, and amend `found`."""
        for row in np.flatnonzero(doubtful & is_valid(changes["y"])):
            stop_if_abandoned()
            single = maximise(widen(self.parent, take(changes, row)), np.where(self.parent.free, np.nan, 0.0))
            if not found.converged[row] or single.value < found.value[row]:
                # Without random effects, only separation leaves a gain this small unfinished.
                done = single.converged or (self.parent.random is None and single.decrement < 1e-3)
                found.x[row], found.value[row], found.converged[row] = single.x[self.positions], single.value, done
                found.least_sds[row] = single.least_sds

    def is_sound(self, found: Solution) -> np.ndarray:
        """Which replicates converged to estimates that are plainly finite."""
        problem, theta = self.problem, self.problem.positions.theta
        variances, random = np.diagonal(found.inverse, axis1=1, axis2=2), problem.random
        # The likelihood is flat towards either end of a correlation's range, and a single fit reports that end.
        ranges = np.concatenate(
            [theta[part] for part in (problem.residual_part, *(random.relation_positions if random else ()))]
        )
        sound = found.converged & (variances[:, ranges] < _VAGUE).all(1)
        if problem.is_linear:
            return sound
        variances = variances[:, : len(self.start) - len(theta)]
        if problem.border:
            of_border = np.diagonal(found.by_products.covariance, axis1=1, axis2=2)
            variances = np.hstack([variances, of_border * ~problem.border.penalised])
        sds = found.x[:, theta[: problem.residual_part.start]]
        return sound & (variances < _FLAT).all(1) & (np.abs(sds) < EXTREME_SD).all(1)

    def has_full_rank(self, changes: Changes) -> np.ndarray:
        """Which replicates still determine every coefficient, although they lack some rows."""
        grams = in_chunks(partial(_grams, to_device(self.problem)), changes, self.chunk)
        full = np.ones(len(grams[0]), bool)
        needed = self.problem.free.copy()
        if self.problem.border:  # a penalty determines its own columns
            needed[: self.problem.border.width] &= ~self.problem.border.penalised
        for gram, free in zip(grams, self.problem.split(needed).coefs):
            values = np.linalg.eigvalsh(gram[:, free][:, :, free])
            full &= (values > 1e-10 * values[:, -1:]).all(1)
        return full

    def holding(self, positions: np.ndarray) -> "Refitter":
        """The model with these coefficients held at 0, for the same compiled program."""
        free, inverse = self.parent.free.copy(), self.inverse
        free[self.positions[positions]] = False
        parent, problem = replace(self.parent, free=free), replace(self.problem, free=free[self.positions])
        # The inverse of the Hessian's other rows and columns is a Schur complement of the whole inverse.
        held = inverse[positions]
        inverse = inverse - inverse[:, positions] @ np.linalg.pinv(held[:, positions]) @ held
        inverse *= problem.free & problem.free[:, None]
        start = np.where(problem.free == self.problem.free, self.start, 0.0)
        return replace(self, parent=parent, problem=problem, start=start, inverse=inverse)


@program
def _grams(problem: Problem, chunk: Changes) -> list[Array]:
    def one(changes: Changes) -> list[Array]:
        own = changed(problem, changes)
        return [predictor.gram(own.observations.counts) for predictor in own.predictors]

    return jax.vmap(one)(chunk)


def _update(found: Solution, rows: Any, new: Solution) -> None:
    """Overwrite these replicates of `found`."""
    for values, replacements in zip(jax.tree.leaves(found), jax.tree.leaves(new)):
        values[rows] = replacements
