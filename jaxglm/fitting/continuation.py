"""Fits that a link's domain obstructs, reached through a path of easier responses on the same compiled program."""

from collections.abc import Callable, Iterable
from dataclasses import replace

import jax
import numpy as np

from jaxglm.model.problem import Problem
from jaxglm.solve.newton import Solution
from jaxglm.solve.stages import optimum


def retry(problem: Problem, found: Solution, start: np.ndarray | None, run: Callable[..., Solution]) -> Solution | None:
    """Another solution, if `found` stopped at an edge of the link's domain or went past its pole."""
    family, link = problem.family, problem.family.link
    if link.unitless and not (link.name == "log" and family.mean_is_probability):
        return None
    y, trials = jax.tree.map(np.asarray, problem.observations[:2])

    def follow(responses: Iterable[np.ndarray]) -> Solution | None:
        x = start
        for response in responses:
            end = optimum(replace(problem, observations=problem.observations._replace(y=response)), x, run=run)
            if not end.converged:
                return None
            x = end.x
        return end

    if link.name == "inverse" and _crosses_pole(problem, found.x):
        return follow(y.mean() + share * (y - y.mean()) for share in np.linspace(0.05, 1, 20))
    if found.converged or not (family.traits.constructor in ("binomial", "poisson", "nbinom2") or family.quasi):
        return None
    # Newton's method cannot slide along an edge. Moving the responses off it adds a log barrier, which then fades.
    inward = (1.0 if trials is None else trials) - 2 * y if family.mean_is_probability else 1.0
    if (inside := follow(y + shift * inward for shift in np.geomspace(0.1, 1e-9, 9))) is None:
        return None
    if (plain := optimum(problem, inside.x, run=run)).converged:
        return plain
    value = optimum(problem, inside.x, 0, run).value
    return inside._replace(value=value, by_products=inside.by_products | {"at_edge": np.True_})


def _crosses_pole(problem: Problem, x: np.ndarray) -> bool:
    eta = problem.predictors[0].times_on_host(problem.split(x).coefs[0]) + np.asarray(problem.offset)
    return bool(eta.min() < 0 < eta.max())
