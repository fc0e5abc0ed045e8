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

from jaxglm.model.blocks import block_diagonal, contract, matmul, sum_by, take, times_transposed
from jaxglm.model.covariances import Covariance
from jaxglm.model.covariances.relation import Kronecker
from jaxglm.model.inverses import invert
from jaxglm.model.layout import Layout, plan
from jaxglm.model.random_factor import MEAN_ONLY, FactorColumns, RandomFactor
from jaxglm.model.spectrum import Spectrum
from jaxglm.runtime.control import namespace

_FEW_PLACES = 256  # with more related levels, a second maximum is rare and a second climb is costly


class TermPlace(NamedTuple):
    """One random term: its structure, and where it lies among the factors, its factor's effects, and theta."""

    structure: Covariance
    k: int
    factor: int
    effects: slice
    theta: slice


@register_dataclass
@dataclass(frozen=True)
class RandomEffects:
    """All grouping factors. Values by group are lists, with one (groups, k, ...) array for each factor.

    Attributes:
        unit: The size of the standardised columns: the change in the predictor that an effect of 1 makes.
        unscalings: If set, theta describes effects in the caller's units, and these standardise each factor's L.
        spectrum: Lets a linear model treat the chain's related factor as independent, for the rows' present weights.
        targets: The predictors in which the likelihood is expanded, among them all that have effects. Unless that is
            the first alone, values by row are shaped (targets, rows), and row weights (targets, targets, rows).
    """

    factors: tuple[RandomFactor, ...]
    layout: Layout
    unit: Any = 1.0
    unscalings: Any = None
    targets: tuple[int, ...] = field(default=MEAN_ONLY, metadata={"static": True})
    spectrum: Spectrum | None = None

    @staticmethod
    def build(given: Sequence[FactorColumns], pad: Callable[[int], int] = int) -> "RandomEffects":
        """Standardise the columns and plan the elimination."""
        factors = [RandomFactor.build(columns, pad) for columns in given]
        distinct = tuple(sorted({target for factor in factors for target in factor.targets}))
        return RandomEffects(tuple(factors), _plan(factors, pad), targets=distinct)

    def with_factors(
        self, factors: Sequence[RandomFactor], pad: Callable[[int], int] = int, first: int | None = None
    ) -> "RandomEffects":
        """Other rows or groups for the same terms, with the elimination planned again. `first` heads the chain."""
        return replace(self, factors=tuple(factors), layout=_plan(factors, pad, first), spectrum=None)

    def without_spare_groups(self) -> "RandomEffects":
        tight = self.with_factors([f.resized(int(f.codes.max()) + 1) for f in self.factors])
        n_groups = tight.factors[self.layout.chain[0].factor].n_groups
        return replace(tight, spectrum=self.spectrum and self.spectrum.resized(n_groups))

    def without_rows(self) -> "RandomEffects":
        """Enough for any function of theta alone, whose program then serves every table."""
        factors = tuple(
            replace(f, codes=None, z=None, n_groups=0, relation=f.relation and f.relation.without_levels())
            for f in self.factors
        )
        return replace(self, factors=factors, layout=None, spectrum=None)  # type: ignore[arg-type]

    def in_units_of(self, other: "RandomEffects") -> "RandomEffects":
        """The same terms as `other` on other rows and groups, with theta meaning what it does there."""
        factors = tuple(
            replace(
                own,
                z=np.linalg.solve(own.scaling, old.scaling).T @ np.asarray(own.z),
                scaling=old.scaling,
                relation=own.relation and old.relation and own.relation.at_origin(old.relation.origin),
            )
            for own, old in zip(self.factors, other.factors)
        )
        return replace(self, factors=factors, unit=other.unit, spectrum=None)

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
        return RandomEffects(factors, layout, targets=self.targets, spectrum=self.spectrum)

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
    def is_related(self) -> bool:
        """Whether any factor's groups are correlated with each other."""
        return any(factor.relation is not None for factor in self.factors)

    @property
    def order(self) -> int:
        """Of the largest dense matrix that an elimination inverts."""
        last = self.factors[self.layout.chain[-1].factor]
        return max(self.n_dense, 0 if last.relation is None else last.n_groups * last.width)

    @property
    def work(self) -> int:
        """Roughly the numbers that one elimination touches."""
        indices = sum(a.size for level in self.layout.chain for a in jax.tree.leaves(level))
        dense = self.order**2 if self.spectrum is None else self.n_dense * self.order
        return sum(f.n_groups * f.width**2 for f in self.factors) + dense + indices

    def terms(self) -> Iterator[TermPlace]:
        end = 0
        for index, factor in enumerate(self.factors):
            last = 0
            for structure, k in factor.terms:
                yield TermPlace(
                    structure, k, index, slice(last, last := last + k), slice(end, end := end + structure.size(k))
                )

    @property
    def relation_positions(self) -> list[np.ndarray]:
        """Where the parameters of each factor's relation lie in theta."""
        ends = [term.theta.stop for term in self.terms() if term.effects.start == 0]
        sizes = [len(f.relation.names) if f.relation else 0 for f in self.factors]
        return [np.arange(end - size, end) for end, size in zip(ends, sizes)]

    def start(self) -> np.ndarray:
        return np.concatenate([term.structure.start(term.k) for term in self.terms()])

    def rival_starts(self) -> list[np.ndarray]:
        """Whole thetas from each term's list. A term whose list has run out takes its usual start."""
        terms = list(self.terms())
        few = [f.relation is None or f.n_groups <= _FEW_PLACES for f in self.factors]
        return [
            np.concatenate([t.structure.start(t.k) if own is None else own for t, own in zip(terms, starts)])
            for starts in zip_longest(*(t.structure.rival_starts(t.k) if few[t.factor] else [] for t in terms))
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
        return self.theta_of(self.with_callers_theta().roots(callers_theta), self._with_origins(callers_theta, -1))

    def callers_theta(self, theta: Array) -> Array:
        """The reverse of `standardised_theta`."""
        return self.theta_of(self.callers_roots(theta), self._with_origins(theta, 1))

    def _with_origins(self, theta: Array, sign: int) -> Array:
        for factor, positions in zip(self.factors, self.relation_positions):
            if factor.relation and len(positions):
                theta = jnp.asarray(theta).at[positions].add(sign * factor.relation.origin)
        return theta

    def relation_thetas(self, theta: Any) -> list[Any]:
        """The standardised parameters of each factor's relation, or None where there are none."""
        theta = theta if self.unscalings is None else self._with_origins(theta, -1)
        return [theta[positions] if len(positions) else None for positions in self.relation_positions]

    def relation_values(self, theta: Any) -> list[Any]:
        """The same as they are reported, such as a range, in NumPy or JAX."""
        pairs = zip(self.factors, self.relation_thetas(theta))
        return [f.relation.natural(own) if f.relation and own is not None else None for f, own in pairs]

    def level_covariances(self, theta: Array) -> list[Array]:
        """Each factor's Sigma: the covariance of one group's standardised effects, up to a relation's K."""
        return [contract(root[:, None], root[None], 2) for root in self.roots(theta)]

    def covariances(self, theta: Array) -> list[Any]:
        """Each factor's part of S: its Sigma, or a `Kronecker` pair if it is related."""
        return [
            within if f.relation is None else Kronecker(None if own is None else f.relation.matrix(own), within)
            for f, own, within in zip(self.factors, self.relation_thetas(theta), self.level_covariances(theta))
        ]

    def zeros(self, xp: Any = jnp) -> list[Array]:
        """Effects of 0."""
        return [xp.zeros((f.n_groups, f.width)) for f in self.factors]

    def effects(self, covariances: Sequence[Any], alpha: Sequence[Array]) -> list[Array]:
        """b = S alpha."""
        return [factor.times(s, a) for factor, a, s in zip(self.factors, alpha, covariances)]

    def kriging_weights(self, theta: Array | None = None, alpha: Sequence[Array] | None = None) -> list[Any] | None:
        """For each related factor, the w with b = K w. They are 0 without arguments."""
        if not self.is_related:
            return None
        weights = self.zeros() if theta is None or alpha is None else map(matmul, alpha, self.level_covariances(theta))
        return [None if f.relation is None else w for f, w in zip(self.factors, weights)]

    def covariance_gradient(
        self, by_group: Sequence[Any], left: Sequence[Array], right: Sequence[Array], covariances: Sequence[Any]
    ) -> list[Any]:
        """The gradient in `covariances` of tr(left' S right) plus a function whose gradient `by_group` is given.

        `left` and `right` are shaped (groups, k, m) in each factor.
        """
        return [
            (own + times_transposed(a, b)).sum(0) if f.relation is None else s.gradient(f.relation, own, a, b)
            for f, s, own, a, b in zip(self.factors, covariances, by_group, left, right)
        ]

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
        return self.from_normals(theta, normals)

    def from_normals(self, theta: Array, normals: Sequence[Array]) -> list[Array]:
        """Standardised effects with the model's covariance, from independent standard normals of their shapes."""
        effects = [u @ root.T for u, root in zip(normals, self.roots(theta))]
        pairs = zip(self.factors, self.relation_thetas(theta), effects)
        return [b if f.relation is None else f.relation.root(own) @ b for f, own, b in pairs]


def _plan(factors: Sequence[RandomFactor], pad: Callable[[int], int], first: int | None = None) -> Layout:
    codes, related = [np.asarray(f.codes) for f in factors], [j for j, f in enumerate(factors) if f.relation]
    return plan(codes, [f.n_groups for f in factors], [f.width for f in factors], pad, related, first)
