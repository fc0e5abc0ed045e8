"""`fit.sample_posterior()`: the posterior of a fit's parameters, with the random effects integrated out."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxglm.errors import ConvergenceWarning, InputError, check_level, warn
from jaxglm.fitting.maximise import evaluate
from jaxglm.fitting.parameters import natural_values, parameters
from jaxglm.fitting.record import Record
from jaxglm.inference.estimates import listed, with_aliased
from jaxglm.inference.intervals.trust_region import Local, Surface, descend, principal_axes
from jaxglm.model.problem import Problem
from jaxglm.model.tiles import pad_rows
from jaxglm.simulation.arguments import check_count, seed_words
from jaxglm.simulation.posterior.chains import Chain, Target, run_chain, without_padding
from jaxglm.simulation.posterior.posterior_draws import Posterior
from jaxglm.simulation.posterior.priors import Prior, expand, prior_of, start_near
from jaxglm.solve.batches import run_blocks
from jaxglm.solve.programs import program

_ACCEPTANCE_RATES = (0.9, 0.99)
_QUIET_SECONDS = 10


def sample_posterior(
    self: Record,
    draws: int = 1000,
    chains: int = 4,
    seed: int = 0,
    *,
    warmup: int = 500,
    target_accept: float | None = None,
    level: float = 0.95,
    progress: bool | None = None,
    executor: Any = None,
) -> Posterior:
    """Sample the posterior by NUTS, from the marginal (ML) likelihood and weak priors scaled to the data.

    Args:
        draws: Kept from each chain.
        chains: Independent chains, run side by side.
        seed: The same seed gives the same draws.
        warmup: Transitions that tune each chain and are not kept.
        target_accept: The acceptance rate to tune for. By default 0.9, and a run with divergences is repeated at 0.99.
        level: The mass of the table's HPD intervals.
        progress: Whether to show a bar. By default one appears if sampling takes long.
        executor: A Dask client or a `concurrent.futures` executor, to run a chain in each task.

    Returns:
        A result with `.table`, `.samples`, `.draws`, `.priors`, `.divergences` and `.plot()`.
    """
    check_level(level)
    draws, chains = check_count(draws, 10, "draws"), check_count(chains, 1, "chains")
    warmup = check_count(warmup, 50, "warmup")
    if target_accept is not None:
        check_level(target_accept, "target_accept")
    if self.family.quasi:
        raise InputError(
            f"The {self.family.name} family has no likelihood, so no posterior. Try nbinom2 or betabinomial."
        )
    named, randoms = parameters(self.setup), np.random.default_rng(seed_words(seed)).spawn(chains)
    if not named.names:
        raise InputError("This model has no parameter to sample.")

    problem = replace(self.setup.by_ml().problem, firth=False)
    prior, priors = prior_of(self)
    surface = _surface(problem, prior)
    mode, spread = _laplace_approximation(surface, start_near(self, prior))
    target = Target(*without_padding(problem, prior), mode.x, spread, _predictor(self, *mode.parts))
    starts = [(_scattered(surface, target, random), random.integers(2**63)) for random in randoms]
    for accept in _ACCEPTANCE_RATES if target_accept is None else (float(target_accept),):
        run = partial(run_chain, target, warmup, draws, accept)
        found = _run(run, starts, warmup + draws, progress, executor)
        if not any(chain.divergent.any() for chain in found):
            break

    u = mode.x + np.concatenate([chain.positions for chain in found]) @ spread.T
    names, positions = listed(self.setup)
    values = with_aliased(_natural(problem, prior, named.maps, u).T[named.positions], positions)
    signed = with_aliased(np.isin(named.kinds, ["coef", "submodel", "cor"]), positions) == 1
    divergent = np.array([chain.divergent for chain in found])
    result = Posterior(names, values.reshape(len(names), chains, draws), signed, divergent, priors, level)
    for doubt in result.doubts:
        warn(doubt, ConvergenceWarning)
    return result


def _surface(problem: Problem, prior: Prior) -> Surface:
    """Minus the log posterior of u, by the chain rule over the fit's own program."""

    def surface(u: np.ndarray) -> Local:
        x = expand(prior, u, np.zeros(len(problem.free)))[0]
        at = evaluate(problem, x)
        _, jacobian, value, gradient, hessian = expand(prior, u, at.gradient)
        hessian = hessian + jacobian.T @ at.curvature @ jacobian
        return Local(u, float(at.value + value), gradient, hessian, (x, at.by_products.get("effects")))

    return surface


def _laplace_approximation(surface: Surface, start: np.ndarray) -> tuple[Local, np.ndarray]:
    """The posterior's mode, and a root of the inverse Hessian. Any point near the mode would serve."""
    at = surface(start)
    if not at.finite:
        raise InputError("The likelihood is not finite near the fit's estimates, so there is nowhere to start a chain.")
    at = found.at if (found := descend(surface, at, np.ones(len(start)))) else at
    _, axes, curvatures = principal_axes(at.hessian, (np.abs(np.diagonal(at.hessian)) + 1e-300) ** -0.5)
    # The symmetric root keeps each axis close to one parameter, so that a skewed one can be rescaled alone.
    return at, axes / np.sqrt(curvatures) @ (axes / np.linalg.norm(axes, axis=1, keepdims=True)).T


def _predictor(fit: Record, x: np.ndarray, effects: Any) -> np.ndarray | None:
    glmm = fit.is_mixed and not fit.is_linear
    return pad_rows(fit.setup.predictors_at(x, effects)[0], fit.setup.problem.n_rows) if glmm else None


def _scattered(surface: Surface, target: Target, random: np.random.Generator) -> tuple[np.ndarray, ...]:
    """A chain's first state. Starts lie apart, so that R-hat can show chains that fail to meet."""
    w = random.uniform(-2, 2, len(target.mode))
    while not (at := surface(target.mode + target.spread @ w)).finite:
        w /= 4
    return w, np.asarray(-at.value), -at.gradient @ target.spread


def _run(run: Callable[..., Chain], starts: list[Any], length: int, progress: Any, executor: Any) -> list[Chain]:
    """Local chains report every few transitions; an executor's only when they finish."""
    from tqdm import tqdm

    hidden = executor is not None or (progress is not None and not progress)
    delay = 0 if progress else _QUIET_SECONDS
    with tqdm(total=len(starts) * length, unit="draw", disable=hidden, delay=delay, leave=bool(progress)) as bar:
        task = partial(_run_each, run if hidden else partial(run, report=bar.update), starts)
        blocks = run_blocks(task, len(starts), 1, executor, progress if hidden else False)
        return [chain for block in blocks for chain in block]


def _run_each(run: Callable[..., Chain], starts: list[Any], indices: np.ndarray) -> list[Chain]:
    return [run(*starts[index]) for index in indices]


@program
def _natural(problem: Problem, prior: Prior, maps: tuple[Any, ...], u: Array) -> Array:
    return jax.vmap(lambda u: natural_values(problem, maps, prior(u)[0]))(u)
