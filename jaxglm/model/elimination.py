"""Block elimination of I + A S, where A = Z'WZ and S is the covariance of all random effects.

Everything is a function of S, never of its inverse or its factor, so a singular S is an ordinary point. A solve
gives alpha = (I + A S)^-1 r together with the effects b = S alpha = (A + S^-1)^-1 r.

Take the factors in the order of `layout`. For one group of the first, write A11 for its own block of A, A12 for its
coupling to all later effects, and P = S1 (I + A11 S1)^-1 for its covariance given those. Eliminating it gives

    log det += log det(I + A11 S1),    A22 -= A12' P A12,    r2 -= A12' P r1,

which is a problem of the same form in the later effects. Once those are known,

    alpha1 = (I + A11 S1)^-1 (r1 - A12 b2),    b1 = P (r1 - A12 b2).

Groups of one factor share no row, so all of them are eliminated at once. Where the groups are related,
`related_step` takes the place of these small blocks.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxglm.model.blocks import add_at, block_diagonal, matmul, sum_by, take
from jaxglm.model.covariances.relation import Kronecker
from jaxglm.model.dense_block import covariance_times, invert_block, join_rows, split_rows, subtract_groups
from jaxglm.model.inverses import invert
from jaxglm.model.random_effects import RandomEffects
from jaxglm.model.random_factor import RandomFactor
from jaxglm.model.related_step import RelatedStep, couplings


class Products(NamedTuple):
    """A: the chain's effects by first-level group, their coupling to each cell, and half of the dense block."""

    chain: Array
    cells: Any
    dense: Any


class _Step(NamedTuple):
    inverse: Array  # (I + A S)^-1 in each group
    posterior: Array  # S (I + A S)^-1
    above: Array  # coupling to the later factors of the chain
    cells: Any

    def solve(self, covariance: Array, rhs: Array) -> tuple[Array, Array]:
        return matmul(self.inverse, rhs), matmul(self.posterior, rhs)


class Elimination(NamedTuple):
    logdet: Array
    steps: list[Any]
    dense_inverse: Any
    covariances: list[Any]


def _between(random: RandomEffects, weights: Array, left: list[RandomFactor], right: list[RandomFactor]) -> Array:
    """The rows' weights between the effects of two lists of factors. They broadcast to (left, right, rows)."""
    if weights.ndim == 1:
        return weights[None, None]
    return jnp.array([[weights[i, j] for j in random.places(*right)] for i in random.places(*left)])


def own_products(random: RandomEffects, factors: list[RandomFactor], weights: Array) -> Array:
    """Z'WZ among the effects of these factors, in each group of the first, which nests in the others."""
    z = jnp.concatenate([factor.z for factor in factors]).T
    weighted = z[:, :, None] * _between(random, weights, factors, factors).transpose(2, 0, 1)
    return sum_by(weighted * z[:, None, :], factors[0].codes, factors[0].n_groups)


def cross_products(random: RandomEffects, weights: Array) -> Products:
    """Z'WZ in the pieces that the elimination uses."""
    layout, chained = random.layout, [random.factors[level.factor] for level in random.layout.chain]
    chain = own_products(random, chained, weights)
    if not layout.dense:
        return Products(chain, None, None)
    size, level, others = random.n_dense, layout.chain[0], [random.factors[f] for f in layout.dense]
    z, rest = (jnp.concatenate([factor.z for factor in factors]) for factors in (chained, others))
    links = rest[:, :, None] * (z[None] * _between(random, weights, others, chained)).mT
    cells = sum_by(links.reshape(-1, len(z)), layout.row_cells.ravel(), len(level.cell_group))
    column = take(level.cell_column, layout.row_cells.ravel()).reshape(rest.shape)
    entries = (column[:, None] * size + column[None]).ravel()
    halves = rest[:, None] * _between(random, weights, others, others) / 2 * rest[None]
    return Products(chain, cells, sum_by(halves.ravel(), entries, size * size).reshape(size, size))


def by_group(random: RandomEffects, covariances: Sequence[Any]) -> list[Any]:
    """Each factor's covariance, once for every group. A related factor's stays a pair."""
    pairs = zip(random.factors, covariances)
    return [s if f.relation else jnp.broadcast_to(s, (f.n_groups, f.width, f.width)) for f, s in pairs]


def _completed(random: RandomEffects, covariances: Sequence[Any]) -> list[Any]:
    return [s.complete(f.relation) if f.relation else s for f, s in zip(random.factors, covariances)]


def eliminate(random: RandomEffects, products: Products, covariances: list[Any], probes: Any = None) -> Elimination:
    """Factorise, for covariances shaped (groups, k, k). `probes` of that shape are added to the diagonal of A."""
    (chain, cells, dense), layout = products, random.layout
    steps: list[Any] = []
    logdets, whole = [], _completed(random, covariances)
    for level, following in zip(layout.chain, [*layout.chain[1:], None]):
        covariance, k = whole[level.factor], random.factors[level.factor].width
        own = chain[:, :k, :k] + probes[level.factor] if probes else chain[:, :k, :k]
        if isinstance(covariance, Kronecker):
            related, logdet = RelatedStep.of(own, covariance, cells[..., None] if layout.dense else None)
            steps.append(related)
            logdets.append(logdet)
            if layout.dense:
                links = couplings(level, cells, len(own), len(dense))
                dense -= jnp.tensordot(links, related.solve(covariance, links)[1], [(0, 1), (0, 1)]) / 2
            break
        inverse, logdet = invert(jnp.eye(k)[None] + matmul(own, covariance))
        step = _Step(
            inverse, matmul(covariance, inverse), chain[:, :k, k:], cells[:, :k, None] if layout.dense else None
        )
        steps.append(step)
        logdets.append(logdet.sum())
        if layout.dense:
            dense = subtract_groups(dense, level, step.cells[..., 0], step.posterior)
        if following is not None:
            reduced = chain[:, k:, k:] - matmul(step.above.mT, matmul(step.posterior, step.above))
            chain = sum_by(reduced, level.parent, random.factors[following.factor].n_groups)
            if layout.dense:
                solved = matmul(take(step.posterior, level.cell_group), step.cells)
                reduced = cells[:, k:] - matmul(take(step.above, level.cell_group).mT, solved)[..., 0]
                cells = sum_by(reduced, level.cell_parent, len(following.cell_group))
    dense_inverse = None
    if layout.dense:
        if probes:
            blocks = [probes[f][:, :, None] * jnp.eye(len(probes[f]))[:, None, :, None] for f in layout.dense]
            dense += block_diagonal([b.reshape(b.shape[0] * b.shape[1], -1) for b in blocks]) / 2
        dense_inverse, logdet = invert_block(dense, [whole[f] for f in layout.dense])
        logdets.append(logdet)
    return Elimination(sum(logdets[1:], logdets[0]), steps, dense_inverse, covariances)


def factorise(random: RandomEffects, weights: Array, covariances: Sequence[Any]) -> Elimination:
    """Eliminate, from row weights and one covariance for each factor."""
    return eliminate(random, cross_products(random, weights), by_group(random, covariances))


def solve(random: RandomEffects, system: Elimination, rhs: Sequence[Array]) -> tuple[list[Array], list[Array]]:
    """alpha and b for right-hand sides shaped (groups, k) or (groups, k, m) in each factor."""
    if rhs[0].ndim == 2:
        return jax.tree.map(lambda a: a[..., 0], solve(random, system, [r[..., None] for r in rhs]))
    layout, rhs, whole = random.layout, list(rhs), _completed(random, system.covariances)
    # Forwards: r2 -= A12' P r1. `passed` holds what the earlier levels take from the later ones of the chain.
    dense = join_rows([rhs[f] for f in layout.dense]) if layout.dense else None
    passed: Any = None
    for index, (level, step) in enumerate(zip(layout.chain, system.steps)):
        k = random.factors[level.factor].width
        if index:
            rhs[level.factor] = rhs[level.factor] - passed[:, :k]
        given = rhs[level.factor]
        own = matmul(step.posterior, given) if isinstance(step, _Step) else step.solve(whole[level.factor], given)[1]
        if dense is not None:
            dense = add_at(dense, level.cell_column, -matmul(step.cells.mT, take(own, level.cell_group))[:, 0])
        if level.parent is not None:
            onward = matmul(step.above.mT, own)
            n_parents = random.factors[layout.chain[index + 1].factor].n_groups
            passed = sum_by(onward + passed[:, k:] if index else onward, level.parent, n_parents)

    # Backwards, from the dense block down the chain. `passed` now holds the effects b2 of the later levels.
    alpha: dict[int, Array] = {}
    effects: dict[int, Array] = {}
    if dense is not None:
        for f, part in zip(layout.dense, split_rows(system.dense_inverse @ dense, [rhs[f] for f in layout.dense])):
            alpha[f], effects[f] = part, covariance_times(whole[f], part)
        dense = join_rows([effects[f] for f in layout.dense])
    for level, step in zip(layout.chain[::-1], system.steps[::-1]):
        remainder, later = rhs[level.factor], []
        if level.parent is not None:
            later = [take(passed, level.parent)]
            remainder = remainder - matmul(step.above, later[0])
        if dense is not None:
            remainder = add_at(remainder, level.cell_group, -step.cells * take(dense, level.cell_column)[:, None])
        alpha[level.factor], effects[level.factor] = step.solve(whole[level.factor], remainder)
        passed = jnp.concatenate([effects[level.factor], *later], axis=1)
    return [alpha[f] for f in range(len(rhs))], [effects[f] for f in range(len(rhs))]


def covariance_information(
    random: RandomEffects, theta: Array, precisions: list[Array], d_covariances: list[Array]
) -> Array:
    """Fisher information for the random terms' part of theta, leaving out the terms that link different groups.

    `precisions` is the derivative of the log-determinant in each group's covariance, and `d_covariances` that of
    the whole objective in each factor's.
    """
    information = jnp.zeros((len(theta), len(theta)))
    for precision, change in zip(precisions, jax.jacfwd(random.covariances)(theta)):
        k = precision.shape[-1]
        flat = (precision + precision.mT).reshape(-1, k * k) / 2
        pairs = (flat.T @ flat).reshape(k, k, k, k).transpose(0, 3, 1, 2).reshape(k * k, k * k)
        information += change.reshape(k * k, -1).T @ pairs @ change.reshape(k * k, -1) / 2
    return with_bends(random, theta, information, d_covariances)


def with_bends(random: RandomEffects, theta: Array, information: Array, d_covariances: list[Any]) -> Array:
    """At a boundary the information vanishes, and the curvature comes from squaring the factor L."""
    within = [s.within if isinstance(s, Kronecker) else s for s in d_covariances]
    bend = sum(2 * (d * jnp.tensordot(s, d, 1)).sum((0, 1)) for s, d in zip(within, jax.jacfwd(random.roots)(theta)))
    return information + jnp.diag(jnp.maximum(bend - jnp.diagonal(information), 0))
