"""From a fit to its posterior: the mode, a whitening around it, and chains started apart."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np
import pandas as pd
from jax import Array

from jaxglm.errors import InputError
from jaxglm.fitting.batch.shapes import footprint, tighten
from jaxglm.fitting.log_prior import LogPrior
from jaxglm.fitting.maximise import evaluate
from jaxglm.fitting.naming import Parameter, coefficient_maps, natural_values, parameters_of
from jaxglm.fitting.posterior.chains import Chain, Target, run_chains
from jaxglm.fitting.posterior.priors import Prior, expand, prior_of, start_near
from jaxglm.fitting.posterior.restated import making_way
from jaxglm.fitting.record import Record
from jaxglm.model.problem import Problem
from jaxglm.model.random_factor import MEAN_ONLY
from jaxglm.runtime.arguments import seed_words
from jaxglm.runtime.batches import chunk_size, run_blocks
from jaxglm.runtime.devices import on_cpu
from jaxglm.runtime.programs import program
from jaxglm.runtime.tiles import pad_rows
from jaxglm.runtime.trust_region import Local, Surface, curvature_axes, local_minimum

_ACCEPTANCE_RATES = (0.9, 0.99)
_QUIET_SECONDS = 10


def posterior_values(
    fit: Record,
    draws: int,
    chains: int,
    seed: int,
    warmup: int,
    target_accept: float | None,
    progress: Any,
    executor: Any,
    log_prior: Any = None,
) -> tuple[list[Parameter], np.ndarray, np.ndarray, pd.Series]:
    """The parameters; their values, shaped (parameter, chain, draw); which draws diverged; the priors in words."""
    setup = fit.likelihood.setup.by_ml()
    penalty = setup.problem.penalty if log_prior is None else LogPrior.of(log_prior, setup)
    setup = replace(setup, problem=replace(setup.problem, firth=False, penalty=penalty))
    rows, randoms = parameters_of(setup), np.random.default_rng(seed_words(seed)).spawn(chains)
    if not fit.n_params:
        raise InputError("This model has no parameter to sample.")
    prior, priors = prior_of(fit) if penalty is None else making_way(*prior_of(fit), setup)
    surface = _surface(setup.problem, prior)
    mode, spread = _laplace_approximation(surface, start_near(fit, prior))
    # Padding lets fits share a program, but here it would cost time at every step.
    tight, positions = tighten(setup)
    head = positions[positions < len(prior.placement)]
    narrow = replace(prior, placement=prior.placement[head], held=prior.held[head], residuals=tight.residuals)
    target = Target(tight, narrow, mode.x, spread, _predictor(fit, tight, *mode.parts))
    starts = [(_scattered(surface, target, random), random.integers(2**63)) for random in randoms]
    together = 1 if on_cpu() or executor is not None else chunk_size(footprint(tight))
    for accept in _ACCEPTANCE_RATES if target_accept is None else (float(target_accept),):
        run = partial(run_chains, target, warmup, draws, accept)
        found = _run(run, starts, together, warmup + draws, progress, executor)
        if not any(chain.divergent.any() for chain in found):
            break
    u = mode.x + np.concatenate([chain.positions for chain in found]) @ spread.T
    values = _natural(setup.problem, prior, coefficient_maps(setup), u).T[[row.position for row in rows]]
    return rows, values.reshape(len(rows), chains, draws), np.array([chain.divergent for chain in found]), priors


def _surface(problem: Problem, prior: Prior) -> Surface:
    """Minus the log posterior of u, by the chain rule over the fit's own program."""

    def surface(u: np.ndarray) -> Local:
        x = expand(prior, u, np.zeros(len(problem.free)))[0]
        at = evaluate(problem, x)
        _, jacobian, value, gradient, hessian = expand(prior, u, at.gradient)
        hessian = hessian + jacobian.T @ at.curvature @ jacobian
        return Local(u, float(at.value + value), gradient, hessian, (x, at.by_products.effects))

    return surface


def _laplace_approximation(surface: Surface, start: np.ndarray) -> tuple[Local, np.ndarray]:
    """The posterior's mode, and a root of the inverse Hessian. Any point near the mode would serve."""
    at = surface(start)
    if not at.finite:
        raise InputError("The posterior is not finite near the fit's estimates, so there is nowhere to start a chain.")
    at = found.at if (found := local_minimum(surface, at, np.ones(len(start)))) else at
    _, axes, curvatures = curvature_axes(at.hessian, (np.abs(np.diagonal(at.hessian)) + 1e-300) ** -0.5)
    # The symmetric root keeps each axis close to one parameter, so that a skewed one can be rescaled alone.
    return at, axes / np.sqrt(curvatures) @ (axes / np.linalg.norm(axes, axis=1, keepdims=True)).T


def _predictor(fit: Record, problem: Problem, x: np.ndarray, effects: Any) -> np.ndarray | None:
    """The predictors in which Laplace's approximation expands, if there is one."""
    if problem.random is None or problem.is_exact:
        return None
    eta, raw = fit.likelihood.predictors_at(x, effects)
    etas = np.array([eta, *(raw[j] for j in problem.modelled)])[list(problem.targets)]
    return pad_rows(etas[0] if problem.targets == MEAN_ONLY else etas, problem.n_rows)


def _scattered(surface: Surface, target: Target, random: np.random.Generator) -> tuple[np.ndarray, ...]:
    """A chain's first state. Starts lie apart, so that R-hat can show chains that fail to meet."""
    w = random.uniform(-2, 2, len(target.mode))
    while not (at := surface(target.mode + target.spread @ w)).finite:
        w /= 4
    return w, np.asarray(-at.value), -at.gradient @ target.spread


def _run(
    run: Callable[..., list[Chain]], starts: list[Any], together: int, length: int, progress: Any, executor: Any
) -> list[Chain]:
    """Local chains report every few transitions; an executor's only when they finish."""
    from tqdm import tqdm

    hidden = executor is not None or (progress is not None and not progress)
    delay = 0 if progress else _QUIET_SECONDS
    with tqdm(total=len(starts) * length, unit="draw", disable=hidden, delay=delay, leave=bool(progress)) as bar:
        task = partial(_run_each, run if hidden else partial(run, report=bar.update), starts, together)
        blocks = run_blocks(task, len(starts), together, executor, progress if hidden else False)
        return [chain for block in blocks for chain in block]


def _run_each(run: Callable[..., list[Chain]], starts: list[Any], together: int, indices: np.ndarray) -> list[Chain]:
    own = [starts[index] for index in indices]
    return [chain for first in range(0, len(own), together) for chain in run(own[first : first + together])]


@program
def _natural(problem: Problem, prior: Prior, maps: tuple[Any, ...], u: Array) -> Array:
    return jax.vmap(lambda u: natural_values(problem, maps, prior(u)[0]))(u)
