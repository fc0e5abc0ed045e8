"""Adaptive Gauss-Hermite quadrature for one grouping factor, as a correction to Laplace's approximation."""

from collections.abc import Callable
from itertools import product
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxglm.errors import InputError
from jaxglm.model.blocks import matmul, sum_by
from jaxglm.model.random_effects import RandomEffects

_MAX_EFFECTS = 3
_MAX_NODES = 100
_MAX_GRID = 10_000


def check_quadrature(random: RandomEffects | None, n_nodes: int) -> None:
    if not isinstance(n_nodes, int | np.integer) or not 1 <= n_nodes <= _MAX_NODES:
        raise InputError(f"nagq must be a whole number from 1 to {_MAX_NODES}, not {n_nodes!r}.")
    if n_nodes == 1 or random is None:
        return
    width = random.factors[0].width
    if len(random.factors) > 1 or width > _MAX_EFFECTS:
        found = f"{len(random.factors)} grouping factors" if len(random.factors) > 1 else f"{width} effects a group"
        raise InputError(
            f"nagq={n_nodes} needs one grouping factor with at most {_MAX_EFFECTS} effects, and the model has {found}. "
            "Use nagq=1, the Laplace approximation."
        )
    if n_nodes**width > _MAX_GRID:
        raise InputError(f"nagq={n_nodes} makes a grid of {n_nodes**width:,} nodes; the limit is {_MAX_GRID:,}.")


def _grid(n_nodes: int, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Nodes and log weights for the mean of a function of k standard normals."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(n_nodes)
    index = np.array(list(product(range(n_nodes), repeat=k)))
    return nodes[index], np.log(weights / weights.sum())[index].sum(1)


def _inverse_root(precision: Array) -> Array:
    """The upper triangular U with U'PU = I in each group, by Gram-Schmidt."""
    columns: list[Any] = []
    for j, unit in enumerate(np.eye(precision.shape[-1])):
        column = unit - sum(u * (u * precision[:, j]).sum(1, keepdims=True) for u in columns)
        columns.append(column * jax.lax.rsqrt((column * precision[:, j]).sum(1, keepdims=True)))
    return jnp.stack(columns, axis=2)


def correction(
    random: RandomEffects, root: Array, information: Array, remainder: Callable[[Array], Array], n_nodes: int
) -> Array:
    """The log of the integral over its Laplace approximation.

    `information` is Z'WZ by group. `remainder(change)` is what each row's log-density gains beyond its quadratic
    expansion when the predictor moves by `change` from the mode.
    """
    (factor,) = random.factors
    precision = jnp.eye(factor.width) + matmul(root.T, matmul(information, root))
    spread = matmul(root, _inverse_root(precision))

    @jax.checkpoint  # so that memory does not grow with rows times nodes
    def at_node(node: Array) -> Array:
        gains = remainder(random.times([matmul(spread, node[:, None])[..., 0]]))
        # A node outside the parameter space has no likelihood.
        return sum_by(jnp.where(jnp.isnan(gains), -jnp.inf, gains), factor.codes, factor.n_groups)

    nodes, log_weights = _grid(n_nodes, factor.width)
    return jax.nn.logsumexp(jax.lax.map(at_node, nodes) + log_weights[:, None], axis=0).sum()
