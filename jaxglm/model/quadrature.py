"""Adaptive Gauss-Hermite quadrature over one grouping factor, as a correction to Laplace's approximation.

Given the other factors' modes, Laplace's approximation takes a group's effects as b = mode + U zeta for standard
normal zeta. With delta = z'U zeta, a row's log-density exceeds its quadratic expansion by

    r = l(eta + delta) - l(eta) - s delta + W delta^2 / 2,

so the group's exact integral is Laplace's times E[exp(sum of r over its rows)]. The rule gives that expectation. All
but the first term of r add up to one quadratic in zeta for each group, so a node costs only the rows' densities.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.tree_util import register_dataclass

from jaxglm.model.blocks import contract, matmul, sum_by, take, weigh
from jaxglm.model.elimination import own_products
from jaxglm.model.random_effects import RandomEffects
from jaxglm.model.random_factor import RandomFactor

MAX_NODES = 100


@register_dataclass
@dataclass(frozen=True)
class Rule:
    """The nodes and log weights for one standard normal. Several effects take every combination of them.

    Attributes:
        count: How many nodes are in use. As data, it lets one program serve every rule; but reverse-mode
            derivatives need a loop of known length, and for those it is None and all nodes count.
        factor: The position of the grouping factor.
    """

    nodes: Any
    log_weights: Any
    count: Any
    factor: int = field(metadata={"static": True})

    @staticmethod
    @lru_cache(maxsize=256)
    def of(n_nodes: int, factor: int, padded: bool = True) -> "Rule":
        nodes, weights = np.polynomial.hermite_e.hermegauss(n_nodes)
        padding = (0, (MAX_NODES - n_nodes) * padded)
        count = np.int32(n_nodes) if padded else None
        return Rule(np.pad(nodes, padding), np.pad(np.log(weights / weights.sum()), padding), count, factor)

    @property
    def n_nodes(self) -> Any:
        return len(self.nodes) if self.count is None else self.count


def finest_factor(random: RandomEffects) -> int:
    """The factor with the fewest rows for each effect, where Laplace's approximation is worst."""
    return random.layout.chain[0].factor


def row_spreads(random: RandomEffects, factor: RandomFactor, root: Array, weights: Array) -> Array:
    """z'U for each row, where U U' = L (I + L'Z'WZ L)^-1 L' is the conditional covariance of its group's effects.

    The result has an entry of values by row for each column of U.
    """
    precision = jnp.eye(factor.width)[None] + matmul(root.T, matmul(own_products(random, [factor], weights), root))
    columns: list[Any] = []
    for j, unit in enumerate(np.eye(factor.width)):  # Gram-Schmidt, in the inner product of each group's precision
        column = unit[None] - sum(u * contract(u, precision[:, j], 1)[:, None] for u in columns)
        columns.append(column * lax.rsqrt((column * precision[:, j]).sum(1, keepdims=True)))
    alone = replace(random, factors=(factor,))
    return jnp.stack([alone.times([matmul(column, root.T)]) for column in columns])


class Quadratic(NamedTuple):
    """Each group's expansion of its rows' log-densities, which at zeta is value + slope'zeta - zeta'bend zeta / 2."""

    value: Array
    slope: Array
    bend: Array

    @staticmethod
    def of(factor: RandomFactor, spreads: Array, local: tuple[Array, Array, Array]) -> "Quadratic":
        """From the rows' log-densities, scores and weights."""
        values, scores, weights = local

        def total(left: Array, right: Array) -> Array:
            return left * right if left.ndim == 1 else contract(left, right, 0)

        slopes = [total(spread, scores) for spread in spreads]
        bends = [total(other, weigh(weights, spread)) for spread in spreads for other in spreads]
        sums = sum_by(jnp.stack([values, *slopes, *bends], axis=1), factor.codes, factor.n_groups)
        return Quadratic(sums[:, 0], sums[:, 1 : 1 + len(slopes)], sums[:, 1 + len(slopes) :])

    def at(self, zeta: Array) -> Array:
        bent = contract(self.bend, jnp.outer(zeta, zeta).reshape(1, -1), 1)
        return self.value + contract(self.slope, zeta[None], 1) - bent / 2


def correction(
    rule: Rule, factor: RandomFactor, densities: Callable[[Any, Array], Array], inputs: Any, quadratic: Quadratic
) -> tuple[Array, tuple[Any, Quadratic]]:
    """For each group, the log of the exact integral over Laplace's; and their sum's gradient in the last two arguments.

    `densities(inputs, zeta)` gives each row's l(eta + delta). Every array of `inputs` has the rows as its last axis, so
    a group's gradient can be summed over the nodes first and divided by its total mass afterwards.
    """
    n_nodes = rule.n_nodes

    def add_node(index: Array, sums: tuple[Any, Quadratic]) -> tuple[Any, Quadratic]:
        digits = jnp.stack([index // n_nodes**j % n_nodes for j in range(factor.width)])
        zeta = jnp.asarray(rule.nodes)[digits]
        values, to_inputs = jax.vjp(lambda inputs: densities(inputs, zeta), inputs)
        expanded, to_quadratic = jax.vjp(lambda quadratic: quadratic.at(zeta), quadratic)
        log_mass = sum_by(values, factor.codes, factor.n_groups) - expanded
        log_mass += jnp.asarray(rule.log_weights)[digits].sum()
        # A node outside the parameter space has no likelihood.
        mass = jnp.exp(jnp.where(log_mass > -600, log_mass, -jnp.inf))
        row_mass = take(mass, factor.codes)

        def add(total: Array, change: Array) -> Array:
            return total + jnp.where(jnp.broadcast_to(row_mass > 0, change.shape), change, 0)

        by_row = jax.tree.map(add, sums[0], to_inputs(row_mass)[0])
        return by_row, jax.tree.map(jnp.subtract, sums[1], to_quadratic(mass)[0])

    zeros = jax.tree.map(jnp.zeros_like, (inputs, quadratic))
    by_row, by_group = lax.fori_loop(0, n_nodes**factor.width, add_node, zeros)
    masses = -by_group.value
    share = take(1 / masses, factor.codes)
    by_row = jax.tree.map(lambda total: total * jnp.broadcast_to(share, total.shape), by_row)
    by_group = Quadratic(-jnp.ones_like(masses), by_group.slope / masses[:, None], by_group.bend / masses[:, None])
    return jnp.log(masses), (by_row, by_group)
