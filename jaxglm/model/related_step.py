"""The last step of a chain, where the factor's levels are related.

The earlier factors nest in this one, so they leave its A block diagonal. Its S = K (x) Sigma is dense, and I + A S is
then formed entry by entry. Inverting that is the only cubic operation: the log-determinant's gradient, in A's blocks
and in S, is again entry by entry. K is never factorised, so it may be singular.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from jaxglm.model.blocks import matmul, sum_by
from jaxglm.model.covariances.relation import Kronecker
from jaxglm.model.inverses import invert, invert_positive, one_at_a_time
from jaxglm.model.layout import Level

_LARGE = 500  # from this many levels, the symmetric inverse saves more time than it takes to compile
_MILD = 1e6  # a bound on the condition number
_LEAST_SCALE = 1e-100  # stands in for 0, so that it can be divided out again


class RelatedStep(NamedTuple):
    """`own` holds A's blocks, and `inverse` is (I + A S)^-1 over all levels. `cells` couple them to the dense block."""

    own: Array
    inverse: Array
    cells: Any

    @staticmethod
    def of(own: Array, covariance: Kronecker, cells: Any) -> tuple["RelatedStep", Array]:
        """The step and its log-determinant."""
        size = own.shape[0] * own.shape[1]
        blocks = matmul(own, covariance.within)
        if own.shape[1] == 1:
            inverse, logdet = _invert_scaled(blocks[:, 0, 0], covariance.between)
        else:
            product = blocks[:, :, None] * covariance.between[:, None, :, None]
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


@jax.custom_jvp
def _invert_scaled(scales: Array, between: Array) -> tuple[Array, Array]:
    """The inverse and log-determinant of I + D K, for a diagonal D.

    If D is positive that is similar to I + D^1/2 K D^1/2, whose inverse takes half the operations but is less accurate.
    """

    def general(scales: Array, between: Array) -> tuple[Array, Array]:
        inverse, logdet = invert(jnp.eye(len(scales)) + scales[:, None] * between)
        return inverse.ravel(), logdet

    def symmetric(scales: Array, between: Array) -> tuple[Array, Array]:
        roots = jnp.sqrt(jnp.maximum(scales, _LEAST_SCALE))
        inverse, logdet = invert_positive(jnp.eye(len(roots)) + roots[:, None] * between * roots[None])
        return (roots[:, None] * inverse * (1 / roots)[None]).ravel(), logdet

    def either(pair: Any) -> tuple[Array, Array]:
        is_mild = (pair[0] >= 0).all() & (pair[0] @ jnp.diagonal(pair[1]) < _MILD)
        return lax.cond(is_mild, symmetric, general, *pair)

    # Both give a flat array, or XLA would transpose every use of it to LAPACK's order.
    flat, logdet = general(scales, between) if len(scales) < _LARGE else one_at_a_time(either)((scales, between))
    return flat.reshape(between.shape), logdet


@partial(_invert_scaled.defjvp, symbolic_zeros=True)
def _invert_scaled_rule(primals: tuple[Array, Array], tangents: tuple[Any, Any]) -> Any:
    # K is symmetric, so the transpose of d(D K) needs no transposing.
    (scales, between), (d_scales, d_between) = primals, tangents
    (inverse, logdet), terms = _invert_scaled(scales, between), []
    terms += [] if isinstance(d_scales, SymbolicZero) else [between * d_scales[None]]
    terms += [] if isinstance(d_between, SymbolicZero) else [d_between * scales[None]]
    transposed = sum(terms[1:], terms[0])
    d_inverse = -(inverse @ jnp.tensordot(transposed, inverse, (0, 0)))
    return (inverse, logdet), (d_inverse, (inverse * transposed).sum())


def couplings(level: Level, cells: Array, n_groups: int, n_columns: int) -> Array:
    """A level's coupling to the dense block, from cells shaped (cells, k) to (groups, k, columns)."""
    flat = sum_by(cells, level.cell_group * n_columns + level.cell_column, n_groups * n_columns)
    return flat.reshape(n_groups, n_columns, -1).mT
