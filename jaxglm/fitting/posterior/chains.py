"""Chains of BlackJAX's No-U-Turn sampler on a marginal likelihood.

A single compiled block of transitions serves warm-up and sampling, whatever their lengths. Between blocks the host
adapts the metric, reports progress and notices an interrupt.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxglm.fitting.posterior.priors import Prior
from jaxglm.model.objectives import objective_of
from jaxglm.model.problem import Problem
from jaxglm.runtime.batches import stop_if_abandoned, take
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
    """As a function of w. Every search for the modes has the same start, so the value depends on w alone."""
    objective = objective_of(target.problem)

    def with_gradient(w: Array) -> tuple[Array, Array]:
        (x, log_prior), pull_back = jax.vjp(lambda w: target.prior(target.mode + target.spread @ w), w)
        warm = objective.cold(x, False)[0]
        if target.eta is not None and warm.system is None:
            warm = warm._replace(eta=target.eta, known=jnp.bool(True))
        at = objective.evaluate(x, False, warm)
        return log_prior - at.value, pull_back((-at.gradient, jnp.ones_like(log_prior)))[0]

    # The likelihood comes with its exact gradient, so nothing is differentiated through it.
    log_posterior = jax.custom_vjp(lambda w: with_gradient(w)[0])
    log_posterior.defvjp(with_gradient, lambda gradient, scale: (scale * gradient,))
    return log_posterior


@program
def _advance_all(target: Target, count: Array, adapt: Array, accept: Array, *chains: Any) -> Any:
    """A chain that runs alone is not vmapped, so that its loops and branches wait for no other."""
    one = partial(_advance, target, count, adapt, accept)
    return take(one(*take(chains, 0)), None) if len(chains[-1]) == 1 else jax.vmap(one)(*chains)


def _advance(
    target: Target, count: Array, adapt: Array, accept: Array, state: Any, tuning: Any, variances: Array, key: Array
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


def _restart(log_step_sizes: np.ndarray) -> tuple[np.ndarray, ...]:
    """The fields of BlackJAX's `DualAveragingAdaptationState` for each chain, as tuning begins at these step sizes."""
    ones = np.ones(len(log_step_sizes), int)
    return log_step_sizes, log_step_sizes, ones, 0.0 * ones, log_step_sizes + np.log(10)


def run_chains(
    target: Target,
    warmup: int,
    draws: int,
    accept: float,
    starts: list[tuple[tuple[np.ndarray, ...], int]],
    report: Callable[[int], Any] = lambda count: None,
) -> list[Chain]:
    """Run chains in step, each from its state and seed. A state is w with the log posterior and its gradient there.

    After each block, `report` is called with the number of transitions that were made.
    """
    state = tuple(map(np.stack, zip(*(first for first, _ in starts))))
    randoms = [np.random.default_rng(seed) for _, seed in starts]
    tuning, variances = _restart(np.full(len(starts), -1.0)), np.ones_like(state[0])

    def run(count: int, adapt: bool) -> Chain:
        nonlocal state, tuning
        blocks = []
        for size in np.diff([*range(0, count, BLOCK), count]):
            stop_if_abandoned()
            keys = np.stack([random.integers(2**32, size=2, dtype=np.uint32) for random in randoms])
            state, tuning, positions, divergent = _advance_all(
                target, size, adapt, accept, state, tuning, variances, keys
            )
            blocks.append((positions[:, :size], divergent[:, :size]))
            report(int(size) * len(starts))
        return Chain(*(np.concatenate(parts, axis=1) for parts in zip(*blocks)))

    settling, *windows, last = np.diff([0, *(int(share * warmup) for share in _WINDOW_ENDS), warmup])
    run(settling, True)
    for count in windows:
        # Shrunk towards the variance of 1 that the Hessian at the mode predicts.
        variances = (count * run(count, True).positions.var(1) + 10 * variances) / (count + 10)
        tuning = _restart(tuning[1])
    run(last, True)
    return list(map(Chain, *run(draws, False)))
