"""A curvature for scoring that knows the links between levels and between factors.

With Q = (I + A S)^-1 A, the expected information about theta is tr(Q dS_i Q dS_j) / 2, which takes products of dense
matrices. The modes' alpha has the covariance Q, so that is the expectation of the *average information*

    (dS_i alpha)' Q (dS_j alpha) / 2,

which takes one solve (Gilmour, Thompson and Cullis, 1995).
"""

from typing import Any

import jax
import numpy as np
from jax import Array

from jaxglm.model import elimination
from jaxglm.model.blocks import weigh
from jaxglm.model.latent import absorbed
from jaxglm.model.random_effects import RandomEffects

_LEAST = 0.05  # about a relation's parameters, which have none at a variance of 0 and would take all of a step


def average_information(
    random: RandomEffects, theta: Array, system: Any, weights: Array, alpha: list[Array], d_covariances: list[Any]
) -> tuple[Array, Array]:
    """The information about theta; and, in a linear model, that between theta and log sigma.

    `system` is the factorisation for the row `weights`, and `d_covariances` is the objective's gradient in each
    factor's covariance. In a linear model `alpha` is relative to sigma.
    """

    def effects(theta: Array) -> list[Array]:
        return random.effects(random.covariances(theta), alpha)

    moves = jax.jacfwd(effects)(theta)
    pulls = jax.vmap(lambda b: random.totals(weigh(weights, random.times(b))), -1, -1)(moves)
    information = absorbed(moves, elimination.solve(random, system, pulls)[0]) / 2
    least = np.zeros(len(theta))
    least[np.concatenate(random.relation_positions)] = _LEAST
    information = elimination.with_bends(random, theta, (information + information.T) / 2, d_covariances)
    return information + np.diag(least), absorbed([a[..., None] for a in alpha], moves)[0]
