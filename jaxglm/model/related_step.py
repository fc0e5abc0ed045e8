"""The last step of a chain, where the factor's levels are related.

The earlier factors nest in this one, so they leave its A block diagonal. Its S = K (x) Sigma is dense, and I + A S is
then formed entry by entry. Inverting that is the only cubic operation: the log-determinant's gradient, in A's blocks
and in S, is again entry by entry. K is never factorised, so it may be singular.
"""

from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxglm.model.blocks import matmul, sum_by
from jaxglm.model.covariances.relation import Kronecker
from jaxglm.model.inverses import invert
from jaxglm.model.layout import Level


class RelatedStep(NamedTuple):
    """`own` holds A's blocks, and `inverse` is (I + A S)^-1 over all levels. `cells` couple them to the dense block."""

    own: Array
    inverse: Array
    cells: Any

    @staticmethod
    def of(own: Array, covariance: Kronecker, cells: Any) -> tuple["RelatedStep", Array]:
        """The step and its log-determinant."""
        size = own.shape[0] * own.shape[1]
        product = matmul(own, covariance.within)[:, :, None] * covariance.between[:, None, :, None]
        inverse, logdet = invert(jnp.eye(size) + product.reshape(size, size))
        return RelatedStep(own, inverse, cells), logdet

    def solve(self, covariance: Kronecker, rhs: Array) -> tuple[Array, Array]:
        """alpha and b, for right-hand sides shaped (levels, k, columns).

        Where S is large it magnifies the rounding errors in alpha, and alpha + A b misses the right-hand side. One
        refinement of both mends that.
        """
        alpha = self._divided(covariance, rhs)
        effects = covariance.times(alpha)
        change = self._divided(covariance, rhs - alpha - matmul(self.own, effects))
        return alpha + change, effects + covariance.times(change)

    def _divided(self, covariance: Kronecker, rhs: Array) -> Array:
        """(I + A S)^-1 r. Its derivatives are further solves, which is cheaper than going through the inverse's."""

        def times_inverse(axis: int, _: Any, values: Array) -> Array:
            return jnp.tensordot(self.inverse, values.reshape(len(self.inverse), -1), (axis, 0)).reshape(values.shape)

        solves = partial(times_inverse, 1), partial(times_inverse, 0)
        return lax.custom_linear_solve(lambda alpha: alpha + matmul(self.own, covariance.times(alpha)), rhs, *solves)


def couplings(level: Level, cells: Array, n_groups: int, n_columns: int) -> Array:
    """A level's coupling to the dense block, from cells shaped (cells, k) to (groups, k, columns)."""
    flat = sum_by(cells, level.cell_group * n_columns + level.cell_column, n_groups * n_columns)
    return flat.reshape(n_groups, n_columns, -1).mT
