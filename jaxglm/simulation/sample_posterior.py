"""`fit.sample_posterior()`: the posterior of a fit's parameters, with the random effects integrated out."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxglm.errors import ConvergenceWarning, InputError, check_level, warn
from jaxglm.fitting import Record, posterior_values
from jaxglm.runtime.arguments import check_count
from jaxglm.runtime.devices import using
from jaxglm.simulation.posterior_draws import Posterior
from jaxglm.simulation.simulate import check_not_robust


def sample_posterior(
    self: Record,
    draws: int = 1000,
    chains: int = 4,
    seed: int = 0,
    *,
    log_prior: Callable[[dict[str, Any]], Any] | None = None,
    warmup: int = 500,
    target_accept: float | None = None,
    level: float = 0.95,
    progress: bool | None = None,
    executor: Any = None,
    device: Any = None,
) -> Posterior:
    """Sample the posterior by NUTS, from the marginal (ML) likelihood and weak priors scaled to the data.

    Args:
        draws: Kept from each chain.
        chains: Independent chains, run side by side.
        seed: The same seed gives the same draws.
        log_prior: Your own log density for some of the parameters, as a JAX function of a dict of them all. It takes
            the place of the weak priors of those that it reads. By default it is the fit's own, if it has one.
        warmup: Transitions that tune each chain and are not kept.
        target_accept: The acceptance rate to tune for. By default 0.9, and a run with divergences is repeated at 0.99.
        level: The mass of the table's HPD intervals.
        progress: Whether to show a bar. By default one appears if sampling takes long.
        executor: A Dask client or a `concurrent.futures` executor, to run a chain in each task.
        device: Where to run, such as "cpu", "gpu" or one of `jax.devices()`; by default, on a GPU if JAX has one.

    Returns:
        A result with `.table`, `.samples`, `.draws`, `.priors`, `.divergences` and `.plot()`.
    """
    check_level(level)
    check_not_robust(self, "sample_posterior", "Take intervals from fit.confint() or fit.bootstrap()")
    draws, chains = check_count(draws, 10, "draws"), check_count(chains, 1, "chains")
    warmup = check_count(warmup, 50, "warmup")
    if target_accept is not None:
        check_level(target_accept, "target_accept")
    if self.family.quasi:
        raise InputError(
            f"The {self.family.name} family has no likelihood, so no posterior. Try nbinom2 or betabinomial."
        )
    if self.is_additive:
        raise InputError(
            "sample_posterior does not take a gam, whose errors and bands are already those of a normal approximation "
            "to its posterior. Use fit.bootstrap(), or refit by jg.glmer with ns(x, df=) in place of each smooth."
        )
    with using(device, executor):
        rows, values, divergent, priors = posterior_values(
            self, draws, chains, seed, warmup, target_accept, progress, executor, log_prior
        )
    signed = np.array([row.kind not in ("sd", "extra") and row.bounds[0] < 0 and row.position >= 0 for row in rows])
    result = Posterior([row.name for row in rows], values, signed, divergent, priors, level)
    for doubt in result.doubts:
        warn(doubt, ConvergenceWarning)
    return result
