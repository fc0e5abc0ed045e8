"""The random part of a model: terms merged by grouping factor, and products with their design matrix Z."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import register_dataclass

from jaxglm.model.blocks import block_diagonal, contract, matmul, sum_by, take
from jaxglm.model.covariances import Covariance
from jaxglm.model.inverses import invert
from jaxglm.model.layout import Layout, plan
from jaxglm.runtime.control import namespace

MEAN_ONLY = (0,)


class FactorColumns(NamedTuple):
    """One grouping factor as the caller has it: row codes, and each term's (k, rows) columns and structure.

    `targets` has the position of the predictor that each effect moves. Empty means the first for all of them.
    """

    codes: np.ndarray
    n_groups: int
    terms: Sequence[tuple[np.ndarray, Covariance]]
    targets: tuple[int, ...] = ()


class TermPlace(NamedTuple):
    """One random term: its structure, and where it lies among the factors, its factor's effects, and theta."""

    structure: Covariance
    k: int
    factor: int
    effects: slice
    theta: slice


@register_dataclass
@dataclass(frozen=True)
class RandomFactor:
    """The effects of one factor. `z` is `scaling.T @ columns`, so effects in the caller's units are `scaling @ b`.

    `targets` has the position of the predictor that each effect moves.
    """

    codes: Any
    z: Any
    scaling: Any
    n_groups: int = field(metadata={"static": True})
    terms: tuple[tuple[Covariance, int], ...] = field(metadata={"static": True})
    targets: tuple[int, ...] = field(metadata={"static": True})

    @property
    def width(self) -> int:
        return sum(k for _, k in self.terms)


@register_dataclass
@dataclass(frozen=True)
class RandomEffects:
    """All grouping factors. Values by group are lists, with one (groups, k, ...) array for each factor.

    Attributes:
        unit: The size of the standardised columns: the change in the predictor that an effect of 1 makes.
        unscalings: If set, theta describes effects in the caller's units, and these standardise each factor's L.
        targets: The predictors in which the likelihood is expanded, among them all that have effects. Unless that is
            the first alone, values by row are shaped (targets, rows), and row weights (targets, targets, rows).
    """

    factors: tuple[RandomFactor, ...]
    layout: Layout
    unit: Any = 1.0
    unscalings: Any = None
    targets: tuple[int, ...] = field(default=MEAN_ONLY, metadata={"static": True})

    @staticmethod
    def build(given: Sequence[FactorColumns], pad: Callable[[int], int] = int) -> "RandomEffects":
        """Standardise the columns and plan the elimination."""
        factors = []
        for codes, n_groups, terms, targets in given:
            width = sum(len(columns) for columns, _ in terms)
            targets = targets or MEAN_ONLY * width
            scaling, z, start = np.zeros((width, width)), np.empty((width, len(codes))), 0
            for columns, structure in terms:
                block = slice(start, start := start + len(columns))
                scaling[block, block] = _standardiser_by_target(structure, columns, targets[block])
                np.einsum("ij,ir->jr", scaling[block, block], columns, out=z[block])
            shapes = tuple((structure, len(columns)) for columns, structure in terms)
            factors.append(RandomFactor(np.asarray(codes, np.int32), z, scaling, pad(n_groups), shapes, targets))
        distinct = tuple(sorted({target for factor in factors for target in factor.targets}))
        return RandomEffects(tuple(factors), _plan(factors, pad), targets=distinct)

    def with_factors(self, factors: Sequence[RandomFactor], pad: Callable[[int], int] = int) -> "RandomEffects":
        """Other rows or groups for the same terms, with the elimination planned again."""
        return replace(self, factors=tuple(factors), layout=_plan(factors, pad))

    def without_spare_groups(self) -> "RandomEffects":
        return self.with_factors([replace(f, n_groups=int(f.codes.max()) + 1) for f in self.factors])

    def without_rows(self) -> "RandomEffects":
        """Enough for any function of theta alone, whose program then serves every table."""
        factors = tuple(replace(f, codes=None, z=None, n_groups=0) for f in self.factors)
        return replace(self, factors=factors, layout=None)  # type: ignore[arg-type]

    def in_units(self, units: Sequence[Any]) -> "RandomEffects":
        """With columns of the size of their predictor's unit in place of 1, where the structure allows."""
        factors = []
        for factor in self.factors:
            listed: list[Any] = []
            for structure, k in factor.terms:
                own = [units[target] for target in factor.targets[len(listed) : len(listed) + k]]
                listed += {"nothing": [1.0] * k, "common scale": own[:1] * k}.get(structure.invariant_to, own)
            sizes = (jnp if any(isinstance(size, Array) for size in listed) else np).array(listed, float)
            factors.append(replace(factor, z=factor.z * sizes[:, None], scaling=factor.scaling * sizes[None]))
        return replace(self, factors=tuple(factors), unit=units[0])

    def with_callers_theta(self) -> "RandomEffects":
        """The same model, for a theta that means the same whatever the rows."""
        return replace(self, unscalings=[invert(factor.scaling)[0] for factor in self.factors])

    def map_rows(self, change: Callable[[Any], Any]) -> "RandomEffects":
        """Apply `change` to every array whose last axis is the rows."""
        factors = tuple(replace(f, codes=change(f.codes), z=change(f.z)) for f in self.factors)
        layout = replace(self.layout, row_cells=jax.tree.map(change, self.layout.row_cells))
        return RandomEffects(factors, layout, targets=self.targets)

    @property
    def n_params(self) -> int:
        return sum(structure.size(k) for factor in self.factors for structure, k in factor.terms)

    @property
    def n_effects(self) -> int:
        return sum(f.n_groups * f.width for f in self.factors)

    @property
    def n_dense(self) -> int:
        """The order of the dense block."""
        return sum(self.factors[f].n_groups * self.factors[f].width for f in self.layout.dense)

    @property
    def work(self) -> int:
        """Roughly the numbers that one elimination touches."""
        indices = sum(a.size for level in self.layout.chain for a in jax.tree.leaves(level))
        return sum(f.n_groups * f.width**2 for f in self.factors) + self.n_dense**2 + indices

    def terms(self) -> Iterator[TermPlace]:
        end = 0
        for index, factor in enumerate(self.factors):
            last = 0
            for structure, k in factor.terms:
                yield TermPlace(
                    structure, k, index, slice(last, last := last + k), slice(end, end := end + structure.size(k))
                )

    def start(self) -> np.ndarray:
        return np.concatenate([term.structure.start(term.k) for term in self.terms()])

    def rival_starts(self) -> list[np.ndarray]:
        """Whole thetas from each term's list. A term whose list has run out takes its usual start."""
        terms = list(self.terms())
        return [
            np.concatenate([t.structure.start(t.k) if own is None else own for t, own in zip(terms, starts)])
            for starts in zip_longest(*(t.structure.rival_starts(t.k) for t in terms))
        ]

    def far_start(self, theta: Any) -> Any:
        xp, parts = namespace(theta), [(term, theta[..., term.theta]) for term in self.terms()]
        return xp.concatenate([xp.broadcast_to(t.structure.far_start(own, t.k), own.shape) for t, own in parts], -1)

    def roots(self, theta: Array) -> list[Array]:
        """Each factor's L, with L L' the covariance of its standardised effects."""
        blocks: list[list[Array]] = [[] for _ in self.factors]
        for term in self.terms():
            blocks[term.factor].append(term.structure.factor(theta[term.theta], term.k))
        roots = [block_diagonal(own) for own in blocks]
        return roots if self.unscalings is None else [undo @ root for undo, root in zip(self.unscalings, roots)]

    def callers_roots(self, theta: Array) -> list[Array]:
        """The same for the effects in the caller's units."""
        return [factor.scaling @ root for factor, root in zip(self.factors, self.roots(theta))]

    def theta_of(self, roots: Sequence[Array], near: Array) -> Array:
        """The theta with the covariances of these factors, each a term's L at `near` after a change of units."""
        return jnp.concatenate(
            [
                near[t.theta]
                if t.structure.invariant_to == "nothing"
                else t.structure.theta_of(roots[t.factor][t.effects, t.effects], near[t.theta])
                for t in self.terms()
            ]
        )

    def standardised_theta(self, callers_theta: Array) -> Array:
        return self.theta_of(self.with_callers_theta().roots(callers_theta), callers_theta)

    def covariances(self, theta: Array) -> list[Array]:
        return [contract(root[:, None], root[None], 2) for root in self.roots(theta)]

    def zeros(self) -> list[Array]:
        """Effects of 0."""
        return [jnp.zeros((f.n_groups, f.width)) for f in self.factors]

    def effects(self, covariances: Sequence[Array], alpha: Sequence[Array]) -> list[Array]:
        """b = S alpha."""
        return [matmul(a, s) for a, s in zip(alpha, covariances)]

    def covariance_gradient(self, by_group: Sequence[Array], left: Sequence[Array], right: Sequence[Array]) -> Any:
        """The gradient in `covariances` of tr(left' S right) plus a function whose gradient `by_group` is given.

        `left` and `right` are shaped (groups, k, m) in each factor.
        """
        return [(own + matmul(a, b.mT)).sum(0) for own, a, b in zip(by_group, left, right)]

    def places(self, *factors: RandomFactor) -> list[int]:
        """For each effect of these factors, the position of its predictor among `targets`."""
        return [self.targets.index(target) for factor in factors for target in factor.targets]

    def by_effect(self, factor: RandomFactor, values: Array) -> Array:
        """Of values by row, those of each effect's predictor. They broadcast against `factor.z`."""
        return values[None] if self.targets == MEAN_ONLY else jnp.stack([values[j] for j in self.places(factor)])

    def times(self, effects: Sequence[Array]) -> Array:
        """Z b, for b shaped (groups, k) in each factor."""
        if self.targets == MEAN_ONLY:
            parts = [contract(f.z.T, take(b, f.codes), 1) for f, b in zip(self.factors, effects)]
            return sum(parts[1:], parts[0])
        totals = [jnp.zeros(self.factors[0].z.shape[1])] * len(self.targets)
        for factor, b in zip(self.factors, effects):
            for place, column, by_row in zip(self.places(factor), factor.z, take(b, factor.codes).T):
                totals[place] += column * by_row
        return jnp.stack(totals)

    def times_on_host(self, effects: Sequence[np.ndarray], n_rows: int) -> np.ndarray:
        """`times` in NumPy, which compiles nothing, for the first `n_rows`."""
        totals = np.zeros((len(self.targets), n_rows))
        for factor, b in zip(self.factors, effects):
            for place, column, by_group in zip(self.places(factor), np.asarray(factor.z), b.T):
                totals[place] += column[:n_rows] * by_group[np.asarray(factor.codes)[:n_rows]]
        return totals[0] if self.targets == MEAN_ONLY else totals

    def totals(self, values: Array) -> list[Array]:
        """Z' v, for values by row."""
        return [sum_by((f.z * self.by_effect(f, values)).T, f.codes, f.n_groups) for f in self.factors]

    def draw(self, key: Array, theta: Array) -> list[Array]:
        """New standardised effects."""
        keys = [jax.random.fold_in(key, index) for index in range(len(self.factors))]
        normals = [jax.random.normal(k, (f.n_groups, f.width), jnp.float64) for k, f in zip(keys, self.factors)]
        return [u @ root.T for u, root in zip(normals, self.roots(theta))]


def _plan(factors: Sequence[RandomFactor], pad: Callable[[int], int]) -> Layout:
    return plan([np.asarray(f.codes) for f in factors], [f.n_groups for f in factors], [f.width for f in factors], pad)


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
