"""`gau`: the correlation exp(-(distance / range)^2)."""

from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array
from jax.tree_util import register_dataclass

from jaxglm.model.residuals.distance import ByDistance


@register_dataclass
@dataclass(frozen=True)
class Gaussian(ByDistance):
    def decay(self, distance: Array, **shapes: Array) -> Array:
        return jnp.exp(-(distance**2))
