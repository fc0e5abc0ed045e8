"""One grouping factor: its terms, their standardised columns, and any relation between its groups."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from jax import Array
from jax.tree_util import register_dataclass

from jaxglm.model.blocks import matmul
from jaxglm.model.covariances import Covariance
from jaxglm.model.covariances.relation import Relation

MEAN_ONLY = (0,)
_UNPADDED = 4096  # more related levels take longer to fit than to compile, and a padded copy of K is large


class FactorColumns(NamedTuple):
    """One grouping factor as the caller has it: row codes, and each term's (k, rows) columns and structure.

    `targets` has the position of the predictor that each effect moves. Empty means the first for all of them.
    """

    codes: np.ndarray
    n_groups: int
    terms: Sequence[tuple[np.ndarray, Covariance]]
    targets: tuple[int, ...] = ()
    relation: Relation | None = None


@register_dataclass
@dataclass(frozen=True)
class RandomFactor:
    """The effects of one factor. `z` is `scaling.T @ columns`, so effects in the caller's units are `scaling @ b`.

    `targets` has the position of the predictor that each effect moves. Without a `relation` the groups are independent.
    """

    codes: Any
    z: Any
    scaling: Any
    n_groups: int = field(metadata={"static": True})
    terms: tuple[tuple[Covariance, int], ...] = field(metadata={"static": True})
    targets: tuple[int, ...] = field(metadata={"static": True})
    relation: Relation | None = None

    @staticmethod
    def build(given: FactorColumns, pad: Callable[[int], int]) -> "RandomFactor":
        """With standardised columns, and the number of groups padded."""
        codes, n_groups, terms, targets, relation = given
        width = sum(len(columns) for columns, _ in terms)
        targets = targets or MEAN_ONLY * width
        scaling, z, start = np.zeros((width, width)), np.empty((width, len(codes))), 0
        for columns, structure in terms:
            block = slice(start, start := start + len(columns))
            scaling[block, block] = _standardiser_by_target(structure, columns, targets[block])
            if relation is not None and structure.invariant_to != "nothing":
                scaling[block, block] /= relation.typical_variance**0.5
            np.einsum("ij,ir->jr", scaling[block, block], columns, out=z[block])
        shapes = tuple((structure, len(columns)) for columns, structure in terms)
        size = n_groups if relation is not None and n_groups > _UNPADDED else pad(n_groups)
        if relation is not None:
            shapes = ((relation.extend(shapes[0][0]), shapes[0][1]), *shapes[1:])
            relation = relation.resized(size)
        codes = np.asarray(codes, np.int32)
        return RandomFactor(codes, z, scaling, size, shapes, targets, relation)

    @property
    def width(self) -> int:
        return sum(k for _, k in self.terms)

    def resized(self, n_groups: int) -> "RandomFactor":
        """With spare groups added or removed."""
        same = self.relation is None or n_groups == self.n_groups
        return replace(self, n_groups=n_groups, relation=self.relation if same else self.relation.resized(n_groups))  # type: ignore[union-attr]

    def times(self, covariance: Any, alpha: Array) -> Array:
        """S alpha, for alpha shaped (groups, k)."""
        if self.relation is None:
            return matmul(alpha, covariance)
        return covariance.complete(self.relation).times(alpha[..., None])[..., 0]


def _standardiser_by_target(structure: Covariance, columns: np.ndarray, targets: tuple[int, ...]) -> np.ndarray:
    """Columns of different predictors cannot be mixed, so each predictor's are standardised apart."""
    if len(set(targets)) == 1 or structure.invariant_to != "linear maps":
        return standardiser(structure, columns)
    scaling = np.zeros((len(columns),) * 2)
    for own in (np.equal(targets, target) for target in set(targets)):
        scaling[np.ix_(own, own)] = standardiser(structure, columns[own])
    return scaling


def standardiser(structure: Covariance, columns: np.ndarray) -> np.ndarray:
    """A (k, k) matrix W such that the rows of `W.T @ columns` are orthonormal, as far as the structure allows."""
    k, n_rows = columns.shape
    if structure.invariant_to == "nothing":
        return np.eye(k)
    # An indicator's size is 1, however rare its level.
    sizes = np.sqrt(np.einsum("ij,ij->i", columns, columns) / np.maximum((columns != 0).sum(1), 1))
    sizes[sizes == 0] = 1
    if structure.invariant_to == "common scale":
        return np.eye(k) / sizes.max()
    if structure.invariant_to == "scales" or k == 1:
        return np.diag(1 / sizes)
    gram = np.einsum("ir,jr->ij", columns, columns) / np.outer(sizes, sizes) / n_rows
    if np.linalg.eigvalsh(gram)[0] > 1e-9:
        return np.linalg.inv(np.linalg.cholesky(gram).T) / sizes[:, None]
    # Columns near dependence, such as 1 and a timestamp, need QR. The ridge keeps the factor square.
    root = np.linalg.qr(np.vstack([columns.T / sizes / np.sqrt(n_rows), 1e-14 * np.eye(k)]), mode="r")
    if np.abs(np.diag(root)).min() < 1e-12:
        return np.diag(1 / sizes)
    return np.linalg.inv(root * np.sign(np.diag(root))[:, None]) / sizes[:, None]
