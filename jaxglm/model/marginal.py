"""A border's coefficients at the maximum of the penalised likelihood, and not at their joint mode with the effects.

The joint mode leaves out how the effects' determinant and the quadrature change with the coefficients. That slope adds
up over the levels, and with many small ones it biases the coefficients. Here the likelihood L is that of the same model
with no border, as `glmer` has it, and the criterion is

    max over b of (log L - b'Pb / 2), less half the border's log determinant.

That determinant is still taken at the joint mode. It is a term of order 1, and there it is surely positive. In the
notation of `border.py`, the maximum has b = S alpha and the residual r = d log L / db - D alpha = 0. The gradient of
the first part holds b fixed, and its Hessian allows for d alpha = (D + H S)^-1 dr, where H is L's information about b.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxglm.model.blocks import block_diagonal
from jaxglm.model.border import Eliminated
from jaxglm.model.density import Rows
from jaxglm.model.implicit import implicit_root
from jaxglm.model.laplace import Laplace
from jaxglm.model.latent import Latent, System
from jaxglm.model.modes import Warm
from jaxglm.model.objective import ByProducts, Evaluation
from jaxglm.model.problem import Problem
from jaxglm.runtime.control import select

_MAX_STEPS = 60
# These two keep the search from following a coefficient that separation sends to infinity.
_FAINT = 1e-3  # of one row's information, added to the joint density's
_LEAST_CURVATURE = 0.01  # relative to that, for a step to be learnt from


class _Determinant(Laplace):
    """Half the border's log determinant at the joint mode, as an objective."""

    joint = 0.0

    def logdet(self, system: System) -> Array:
        assert system.border is not None
        return system.border.logdet


class _Start(NamedTuple):
    """What one search for b leaves for the next.

    Attributes:
        modes: Of the effects given b.
        offset: The c for which b is the joint mode plus V c, where V is the border's covariance there.
        gain: Turns r into a step in c. It is the identity if the joint density has the likelihood's curvature.
    """

    modes: Warm
    offset: Array
    gain: Array


class _State(NamedTuple):
    best: _Start
    value: Array
    residual: Array
    step: Array
    length: Array
    tries: Array
    done: Array


class Marginal:
    """The objective of a model with both a border and a quadrature rule."""

    def __init__(self, problem: Problem, rows: Rows) -> None:
        assert problem.border is not None
        self.problem, self.rows, self.border, self.latent = problem, rows, problem.border, Latent(problem)
        self.size = len(problem.free) - self.border.n_params
        self.likelihood = Laplace(replace(problem, border=None, free=problem.free[: self.size]), rows)
        self.determinant = _Determinant(replace(problem, rule=None), rows)

    def cold(self, x: Array, exact: bool) -> tuple[Any, ByProducts]:
        (joint, by_products), width = self.determinant.cold(x, exact), self.border.width
        start = _Start(self.likelihood.cold(x[: self.size], exact)[0], jnp.zeros(width), jnp.eye(width))
        return (joint, start), by_products

    def _variances(self, x: Array) -> Array:
        return self.border.variances(x[self.size :])

    def _placed(self, x: Array, alpha: Array) -> Array:
        """x with these coefficients in it."""
        return self.latent.origin(x).at[: len(alpha)].add(self._variances(x) * alpha)

    def _penalty(self, x: Array, alpha: Array) -> Array:
        """b'Pb / 2."""
        return self.latent.pulls([alpha])[0] @ (self._variances(x) * alpha) / 2

    def _prior(self, x: Array, alpha: Array) -> tuple[Any, Any, Any]:
        return self.latent.penalty(x, [self._variances(x) * alpha])

    def _residual(self, x: Array, alpha: Array, gradient: Array) -> Array:
        """r, from the gradient of minus log L."""
        residual, slope = -gradient[: len(alpha)] - self.latent.pulls([alpha])[0], self._prior(x, alpha)[1]
        return jnp.where(self.latent.estimated, residual if slope is None else residual - slope, 0)

    def _gradient(self, x: Array, alpha: Array, gradient: Array) -> Array:
        """Of b'Pb / 2 - log L at fixed b, where the first term changes as it would at fixed alpha, but for its sign."""
        return jnp.pad(gradient, (0, self.border.n_params)) - jax.grad(self._penalty)(x, alpha)

    def _eliminated(self, x: Array, alpha: Array, information: Array) -> Eliminated:
        bend = self._prior(x, alpha)[2]
        return self.border.eliminate(information, self._variances(x), self.latent.estimated, self.problem.reml, bend)

    def _search(self, x: Array, joint_mode: Array, information: Array, start: _Start) -> tuple[Array, _Start]:
        """alpha at the maximum by BFGS, or NaN if the search fails. `information` is the joint density's."""
        system = self._eliminated(x, joint_mode, information + _FAINT * self.border.unit * jnp.eye(len(information)))
        tolerance = 1e-11 * max(1, self.latent.size / 200)

        def advance(state: _State) -> _State:
            move = state.length * state.step
            alpha = joint_mode + system.inverse @ (offset := state.best.offset + move)
            at = self.likelihood.evaluate(self._placed(x, alpha)[: self.size], False, state.best.modes)
            value = at.value + self._penalty(x, alpha) + self._prior(x, alpha)[0]
            residual = self._residual(x, alpha, at.gradient)
            gain = _bfgs(state.best.gain, move, state.residual - residual, system.posterior)
            slope = residual @ system.posterior
            # A gain that was learnt under another covariance may lead the wrong way.
            gain = jnp.where(slope @ gain @ residual > 0, gain, jnp.eye(len(gain)))
            step = gain @ residual
            progress = jnp.ones(()), state.tries + 1, jnp.abs(slope @ step) < tolerance
            moved = _State(_Start(at.warm, offset, gain), value, residual, step, *progress)
            shortened = state._replace(length=state.length / 4, tries=state.tries + 1)
            accept = jnp.isfinite(value + slope @ step) & (value < state.value + 1e5 * tolerance)
            return select(accept, lambda: moved, lambda: shortened)

        def searching(state: _State) -> Array:
            return ~state.done & (state.tries < _MAX_STEPS) & (state.length > 1e-4)

        # The first step leads to the last search's offset, so that shortening it retreats to the joint mode.
        zeros, progress = jnp.zeros_like(start.offset), (jnp.ones(()), jnp.int32(0), jnp.bool(False))
        first = _State(start._replace(offset=zeros), jnp.full((), jnp.inf), zeros + jnp.nan, start.offset, *progress)
        end = lax.while_loop(searching, advance, first)
        return jnp.where(end.done, joint_mode + system.inverse @ (end.best.offset + end.step), jnp.nan), end.best

    def _differentiable(self, x: Array, joint_mode: Array, information: Array) -> tuple[Array, _Start]:
        """`_search` from a cold start, as a function of x and the problem."""

        def at(alpha: Array, inputs: tuple[Problem, Rows, Array], exact: bool) -> tuple[Marginal, Evaluation]:
            model = Marginal(*inputs[:2])
            return model, model.likelihood.evaluate(model._placed(inputs[2], alpha)[: self.size], exact)

        def residual(alpha: Array, inputs: tuple[Problem, Rows, Array]) -> Array:
            model, found = at(alpha, inputs, False)
            return model._residual(inputs[2], alpha, found.gradient)

        def cancel(alpha: Array, inputs: tuple[Problem, Rows, Array], change: Array) -> Array:
            model, found = at(alpha, inputs, True)
            return model._eliminated(inputs[2], alpha, found.curvature()[: len(alpha), : len(alpha)]).inverse @ change

        inputs = (self.problem, self.rows, x)
        problem, rows, x, joint_mode, information = lax.stop_gradient((*inputs, joint_mode, information))
        frozen = Marginal(problem, rows)
        alpha, end = frozen._search(x, joint_mode, information, frozen.cold(x, False)[0][1])
        return implicit_root(alpha, inputs, residual, cancel), end

    def evaluate(
        self, x: Array, exact: bool, warm: Any = None, profile: Any = False, wants_curvature: Any = True
    ) -> Evaluation:
        modes, width = self.determinant.modes(x, warm and warm[0]), self.border.width
        joint = self.determinant.evaluate_at(x, modes, exact)
        known = modes[-1], joint.by_products.precision
        alpha, end = self._differentiable(x, *known) if warm is None else self._search(x, *known, warm[1])
        placed = self._placed(x, alpha)
        at = self.likelihood.evaluate(placed[: self.size], exact, warm and end.modes)
        hessian = at.curvature() if exact else None
        system = self._eliminated(x, alpha, known[1] if hessian is None else hessian[:width, :width])

        def curvature() -> Array:
            if hessian is None:
                return block_diagonal([at.curvature(), self.border.curvature(x[self.size :], system, alpha)])

            def slopes(x: Array, alpha: Array) -> tuple[Array, Array]:
                gradient = at.gradient + hessian @ (self._placed(x, alpha) - placed)[: self.size]
                return self._gradient(x, alpha, gradient), self._residual(x, alpha, gradient)

            (direct, by_alpha), (disturbances, _) = jax.jacfwd(slopes, (0, 1))(x, alpha)
            return joint.curvature() + direct + by_alpha @ system.inverse @ disturbances

        value = joint.value + at.value + self._penalty(x, alpha)
        gradient = joint.gradient + self._gradient(x, alpha, at.gradient)
        by_products = at.by_products._replace(precision=system.information, covariance=system.posterior)
        return Evaluation(placed, value, gradient, curvature, (joint.warm, end._replace(modes=at.warm)), by_products)


def _bfgs(gain: Array, move: Array, fall: Array, metric: Array) -> Array:
    """The update in this inner product, unless the residual's `fall` over the `move` shows hardly any curvature."""
    agreement = fall @ metric @ move
    left, right = (jnp.eye(len(gain)) - jnp.outer(a, metric @ b) / agreement for a, b in ((move, fall), (fall, move)))
    is_curved = agreement > _LEAST_CURVATURE * (move @ metric @ move)
    return jnp.where(is_curved, left @ gain @ right + jnp.outer(move, metric @ move) / agreement, gain)
