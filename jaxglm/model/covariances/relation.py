"""`Relation`: what the engine asks of a covariance K between the levels of a factor.

Such a factor's effects have the covariance K (x) Sigma, where Sigma is that of one level's effects, as the terms'
structures give it. A relation is a pytree that holds its data, so that no program has K compiled in.
"""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxglm.model.blocks import matmul
from jaxglm.model.covariances.structure import Covariance
from jaxglm.model.inverses import cholesky

LEAST_RIDGE = 1e-10
"""Relative to the diagonal. It is enough for a singular K to have a Cholesky factor."""


class Kronecker(NamedTuple):
    """The covariance of a related factor's effects: K `between` the levels, and Sigma `within` one.

    `between` is None where K has no parameters, so that neither a copy of it nor a gradient in it is ever made.
    """

    between: Any
    within: Any

    @property
    def shape(self) -> tuple[int, ...]:
        """That of the covariances by group which the pair stands in for."""
        return len(self.between), *self.within.shape

    def complete(self, relation: "Relation") -> "Kronecker":
        """The pair with the relation's K filled in, where `between` was left out."""
        return Kronecker(relation.matrix(None), self.within) if self.between is None else self

    def times(self, values: Array) -> Array:
        """(K (x) Sigma) v, for v shaped (levels, k, columns)."""
        mixed = matmul(self.within, values)
        return (self.between @ mixed.reshape(len(values), -1)).reshape(values.shape)

    def gradient(self, relation: "Relation", others: "Kronecker", left: Array, right: Array) -> "Kronecker":
        """`others` plus the gradient of tr(left' (K (x) Sigma) right) in this pair."""
        found = jax.grad(lambda pair: (left * pair.complete(relation).times(right)).sum())(self)
        return jax.tree.map(jnp.add, others, found)


class Relation(ABC):
    """K is over the levels that have rows, and then over spare ones, which only pad it to a size that fits share."""

    names: ClassVar[tuple[str, ...]] = ()
    """The names of its parameters, which come last in the theta of the factor's first term."""

    @abstractmethod
    def matrix(self, theta: Any) -> Array:
        """K, from the relation's own parameters, or None if it has none."""

    @abstractmethod
    def resized(self, n_groups: int) -> Self:
        """With spare levels added or removed."""

    @abstractmethod
    def without_levels(self) -> Self:
        """The relation with no levels, which keeps only what is needed to interpret its parameters."""

    def root(self, theta: Any) -> Array:
        """A lower triangular L with L L' = K, but for the `ridge`."""
        matrix = self.matrix(theta)
        return cholesky(matrix + self.ridge * jnp.eye(len(matrix)))

    @property
    def ridge(self) -> Any:
        """With this added to its diagonal, K has a Cholesky factor."""
        return LEAST_RIDGE

    @property
    def typical_variance(self) -> float:
        """The size of K's diagonal."""
        return 1.0

    @property
    def origin(self) -> Any:
        """The parameters in the caller's units are the solver's plus this."""
        return np.zeros(len(self.names))

    def at_origin(self, origin: Any) -> Self:
        """The same relation with another `origin`."""
        return self

    def natural(self, theta: Array) -> Array:
        """The parameters as they are reported, from the solver's."""
        return theta

    def extend(self, structure: Covariance) -> Covariance:
        """The structure of the factor's first term, with the relation's parameters after its own."""
        return structure
