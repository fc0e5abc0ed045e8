"""`relmat=`: a known covariance between levels, such as a pedigree's or a phylogeny's. It may be singular."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from jax import Array
from jax.tree_util import register_dataclass

from jaxglm.model.covariances.relation import Relation
from jaxglm.model.spectrum import resized


@register_dataclass
@dataclass(frozen=True)
class Known(Relation):
    """A spare level has a row and a column of 0."""

    values: Any
    ridge: Any = 0.0

    def matrix(self, theta: Array) -> Array:
        return self.values

    def resized(self, n_groups: int) -> Self:
        return replace(self, values=resized(self.values, n_groups))

    def without_levels(self) -> Self:
        return replace(self, values=np.zeros((0, 0)))

    @property
    def typical_variance(self) -> float:
        return float(np.diagonal(self.values).mean())
