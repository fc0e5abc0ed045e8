"""One chain of BlackJAX's No-U-Turn sampler on a marginal likelihood.

A single compiled block of transitions serves warm-up and sampling, whatever their lengths. Between blocks the host
adapts the metric, reports progress and notices an interrupt.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxglm.fitting.posterior.priors import Prior
from jaxglm.model.objectives import objective_of
from jaxglm.model.problem import Problem
from jaxglm.runtime.batches import stop_if_abandoned
from jaxglm.runtime.programs import program

BLOCK = 25
_WINDOW_ENDS = (0.1, 0.35, 0.8)  # the metric is estimated between these shares of the warm-up


class Target(NamedTuple):
    """A posterior in whitened coordinates w, with u = `mode` + `spread` w.

    A GLMM's search for its conditional modes starts from `eta`, the predictor at those of `mode`.
    """

    problem: Problem
    prior: Prior
    mode: Any
    spread: Any
    eta: Any


class Chain(NamedTuple):
    """The draws of w after warm-up, and which of them ended in a divergence."""

    positions: np.ndarray
    divergent: np.ndarray


def _log_posterior(target: Target) -> Callable[[Array], Array]:
    objective = objective_of(target.problem)

    def with_gradient(x: Array) -> tuple[Array, Array]:
        warm = objective.cold(x, False)[0]
        if target.eta is not None and warm.system is None:
            warm = warm._replace(eta=target.eta, known=jnp.bool(True))
        at = objective.evaluate(x, False, warm)
        return at.value, at.gradient

    # The likelihood comes with its exact gradient, so nothing is differentiated through it.
    minus_loglik = jax.custom_vjp(lambda x: with_gradient(x)[0])
    minus_loglik.defvjp(with_gradient, lambda gradient, scale: (scale * gradient,))

    def log_posterior(w: Array) -> Array:
        x, log_prior = target.prior(target.mode + target.spread @ w)
        return log_prior - minus_loglik(x)

    return log_posterior


@program
def _advance(
    target: Target, state: Any, tuning: Any, variances: Array, key: Array, count: Array, adapt: Array, accept: Array
) -> Any:
    """Up to `BLOCK` transitions. `tuning` is the state of the step size's dual averaging."""
    import blackjax
    from blackjax.adaptation.step_size import DualAveragingAdaptationState, dual_averaging_adaptation

    kernel, log_posterior = blackjax.nuts.build_kernel(), _log_posterior(target)
    _, tune, _ = dual_averaging_adaptation(accept)

    def transition(index: Array, carry: Any) -> Any:
        state, tuning, positions, divergent = carry
        step_size = jnp.exp(jnp.where(adapt, tuning.log_step_size, tuning.log_step_size_avg))
        own_key = jax.random.fold_in(jax.random.wrap_key_data(key, impl="threefry2x32"), index)
        state, info = kernel(own_key, state, log_posterior, step_size, variances)
        tuning = jax.tree.map(lambda new, old: jnp.where(adapt, new, old), tune(tuning, info.acceptance_rate), tuning)
        return state, tuning, positions.at[index].set(state.position), divergent.at[index].set(info.is_divergent)

    first = (blackjax.mcmc.hmc.HMCState(*state), DualAveragingAdaptationState(*tuning))
    empty = (jnp.zeros((BLOCK, len(variances))), jnp.zeros(BLOCK, bool))
    state, tuning, positions, divergent = lax.fori_loop(0, count, transition, (*first, *empty))
    return tuple(state), tuple(tuning), positions, divergent


def _restart(log_step_size: float) -> tuple[np.ndarray, ...]:
    return tuple(np.asarray(v) for v in (log_step_size, log_step_size, 1, 0.0, log_step_size + np.log(10)))


def run_chain(
    target: Target,
    warmup: int,
    draws: int,
    accept: float,
    state: tuple[np.ndarray, ...],
    seed: int,
    report: Callable[[int], Any] = int,
) -> Chain:
    """From `state`, which is w with the log posterior and its gradient there. `report` hears of each block."""
    keys, tuning, variances = np.random.default_rng(seed), _restart(-1.0), np.ones(len(state[0]))

    def run(count: int, adapt: bool) -> Chain:
        nonlocal state, tuning
        blocks = [(np.zeros((0, len(variances))), np.zeros(0, bool))]
        for size in np.diff([*range(0, count, BLOCK), count]):
            stop_if_abandoned()
            key = keys.integers(2**32, size=2, dtype=np.uint32)
            state, tuning, positions, divergent = _advance(target, state, tuning, variances, key, size, adapt, accept)
            blocks.append((positions[:size], divergent[:size]))
            report(int(size))
        return Chain(*map(np.concatenate, zip(*blocks)))

    settling, *windows, last = np.diff([0, *(int(share * warmup) for share in _WINDOW_ENDS), warmup])
    run(settling, True)
    for count in windows:
        # Shrunk towards the variance of 1 that the Hessian at the mode predicts.
        variances = (count * run(count, True).positions.var(0) + 10 * variances) / (count + 10)
        tuning = _restart(float(tuning[1]))
    run(last, True)
    return run(draws, False)
