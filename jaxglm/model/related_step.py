"""The last step of a chain, where the factor's levels are related.

The earlier factors nest in this one, so they leave its A block diagonal. Its S = K (x) Sigma is dense, and I + A S is
then formed entry by entry. Inverting that is the only cubic operation: the log-determinant's gradient, in A's blocks
and in S, is again entry by entry. K is never factorised, so it may be singular.
"""

from collections.abc import Callable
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

        Where the residual variance is small, S magnifies the rounding errors in alpha. One refinement removes them.
        Derivatives are further solves, which is cheaper than going through the inverse's own.
        """

        def refined(times: Callable[[Array], Array], values: Array, axis: int) -> Array:
            def divided(values: Array) -> Array:
                flat = values.reshape(len(self.inverse), -1)
                return jnp.tensordot(self.inverse, flat, (axis, 0)).reshape(values.shape)

            first = divided(values)
            return first + divided(values - times(first))

        alpha = lax.custom_linear_solve(
            lambda a: a + matmul(self.own, covariance.times(a)), rhs, partial(refined, axis=1), partial(refined, axis=0)
        )
        return alpha, covariance.times(alpha)


def couplings(level: Level, cells: Array, n_groups: int, n_columns: int) -> Array:
    """A level's coupling to the dense block, from cells shaped (cells, k) to (groups, k, columns)."""
    flat = sum_by(cells, level.cell_group * n_columns + level.cell_column, n_groups * n_columns)
    return flat.reshape(n_groups, n_columns, -1).mT
