"""Block elimination of I + A S, where A = Z'WZ and S is the covariance of all random effects.

Everything is a function of S, never of its inverse or its factor, so a singular S is an ordinary point. A solve
gives alpha = (I + A S)^-1 r together with the effects b = S alpha = (A + S^-1)^-1 r.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxglm.model.blocks import add_at, block_diagonal, invert, matmul, sum_by, take
from jaxglm.model.layout import Level
from jaxglm.model.random_effects import RandomEffects


class Products(NamedTuple):
    """A: the chain's effects by first-level group, their coupling to each cell, and the dense block."""

    chain: Array
    cells: Any
    dense: Any


class _Step(NamedTuple):
    inverse: Array  # (I + A S)^-1 in each group
    posterior: Array  # S (I + A S)^-1
    above: Array  # coupling to the later factors of the chain
    cells: Any


class Elimination(NamedTuple):
    logdet: Array
    steps: list[_Step]
    dense_inverse: Any
    covariances: list[Array]


def cross_products(random: RandomEffects, weights: Array) -> Products:
    """Z'WZ in the pieces that the elimination uses."""
    layout, first = random.layout, random.factors[random.layout.chain[0].factor]
    z = jnp.concatenate([random.factors[level.factor].z for level in layout.chain]).T
    weighted = z * weights[:, None]
    chain = sum_by(weighted[:, :, None] * z[:, None, :], first.codes, first.n_groups)
    if not layout.dense:
        return Products(chain, None, None)
    size, level = random.n_dense, layout.chain[0]
    rest = jnp.concatenate([random.factors[f].z for f in layout.dense])
    links = (rest[:, :, None] * weighted).reshape(-1, z.shape[1])
    cells = sum_by(links, layout.row_cells.ravel(), len(level.cell_group))
    column = take(level.cell_column, layout.row_cells.ravel()).reshape(rest.shape)
    entries = (column[:, None] * size + column).ravel()
    dense = sum_by(((rest * weights)[:, None] * rest).ravel(), entries, size * size)
    return Products(chain, cells, dense.reshape(size, size))


def by_group(random: RandomEffects, covariances: Sequence[Array]) -> list[Array]:
    """Each factor's covariance, once for every group."""
    return [jnp.broadcast_to(s, (f.n_groups, f.width, f.width)) for f, s in zip(random.factors, covariances)]


def eliminate(random: RandomEffects, products: Products, covariances: list[Array], probes: Any = None) -> Elimination:
    """Factorise, for covariances shaped (groups, k, k). `probes` of that shape are added to the diagonal of A."""
    (chain, cells, dense), layout = products, random.layout
    steps, logdets = [], []
    for level, following in zip(layout.chain, [*layout.chain[1:], None]):
        covariance, k = covariances[level.factor], random.factors[level.factor].width
        own = chain[:, :k, :k] + probes[level.factor] if probes else chain[:, :k, :k]
        inverse, logdet = invert(jnp.eye(k) + matmul(own, covariance))
        step = _Step(
            inverse, matmul(covariance, inverse), chain[:, :k, k:], cells[:, :k, None] if layout.dense else None
        )
        steps.append(step)
        logdets.append(logdet.sum())
        if layout.dense:
            solved = matmul(take(step.posterior, level.cell_group), step.cells)
            dense = dense - _within_groups(level, step.cells[..., 0], solved[..., 0], len(chain), len(dense))
        if following is not None:
            reduced = chain[:, k:, k:] - matmul(step.above.mT, matmul(step.posterior, step.above))
            chain = sum_by(reduced, level.parent, random.factors[following.factor].n_groups)
            if layout.dense:
                reduced = cells[:, k:] - matmul(take(step.above, level.cell_group).mT, solved)[..., 0]
                cells = sum_by(reduced, level.cell_parent, len(following.cell_group))
    dense_inverse = None
    if layout.dense:
        if probes:
            blocks = [probes[f][:, :, None] * jnp.eye(len(probes[f]))[:, None, :, None] for f in layout.dense]
            dense += block_diagonal([b.reshape(b.shape[0] * b.shape[1], -1) for b in blocks])
        # Row blocks of S A: the transpose of A S, formed without moving the large matrix.
        rows = [matmul(covariances[f].mT, part) for f, part in zip(layout.dense, _split_dense(random, dense))]
        inverse, logdet = invert(jnp.eye(len(dense)) + _join_dense(rows))
        dense_inverse = inverse.T
        logdets.append(logdet)
    return Elimination(sum(logdets[1:], logdets[0]), steps, dense_inverse, covariances)


def factorise(random: RandomEffects, weights: Array, covariances: Sequence[Array]) -> Elimination:
    """Eliminate, from row weights and one covariance for each factor."""
    return eliminate(random, cross_products(random, weights), by_group(random, covariances))


def _within_groups(level: Level, left: Array, right: Array, n_groups: int, size: int) -> Array:
    """The symmetric (size, size) matrix that adds left[i] . right[j] for all cells i and j of one group."""
    if level.pairs is None:

        def spread(cells: Array) -> Array:
            placed = sum_by(cells, level.cell_column * n_groups + level.cell_group, size * n_groups)
            return placed.reshape(size, -1)

        return spread(left) @ spread(right).T
    i, j, target = level.pairs
    products = matmul(take(left, i)[:, None, :], take(right, j)[:, :, None])[:, 0, 0]
    upper = sum_by(products, target, size * size).reshape(size, size)
    return upper + upper.T * (1 - jnp.eye(size))


def _split_dense(random: RandomEffects, rows: Array) -> list[Array]:
    parts, start = [], 0
    for factor in (random.factors[f] for f in random.layout.dense):
        part = rows[start : (start := start + factor.n_groups * factor.width)]
        parts.append(part.reshape(factor.n_groups, factor.width, -1))
    return parts


def _join_dense(parts: list[Array]) -> Array:
    return jnp.concatenate([part.reshape(-1, part.shape[-1]) for part in parts])


def solve(random: RandomEffects, system: Elimination, rhs: Sequence[Array]) -> tuple[list[Array], list[Array]]:
    """alpha and b for right-hand sides shaped (groups, k) or (groups, k, m) in each factor."""
    if rhs[0].ndim == 2:
        return jax.tree.map(lambda a: a[..., 0], solve(random, system, [r[..., None] for r in rhs]))
    layout, rhs = random.layout, list(rhs)
    dense = _join_dense([rhs[f] for f in layout.dense]) if layout.dense else None
    passed: Any = None
    for index, (level, step) in enumerate(zip(layout.chain, system.steps)):
        k = step.inverse.shape[-1]
        if index:
            rhs[level.factor] = rhs[level.factor] - passed[:, :k]
        own = matmul(step.posterior, rhs[level.factor])
        if dense is not None:
            dense = add_at(dense, level.cell_column, -matmul(step.cells.mT, take(own, level.cell_group))[:, 0])
        if level.parent is not None:
            onward = matmul(step.above.mT, own)
            n_parents = random.factors[layout.chain[index + 1].factor].n_groups
            passed = sum_by(onward + passed[:, k:] if index else onward, level.parent, n_parents)

    alpha: dict[int, Array] = {}
    effects: dict[int, Array] = {}
    if dense is not None:
        for f, part in zip(layout.dense, _split_dense(random, system.dense_inverse @ dense)):
            alpha[f], effects[f] = part, matmul(system.covariances[f], part)
        dense = _join_dense([effects[f] for f in layout.dense])
    for level, step in zip(layout.chain[::-1], system.steps[::-1]):
        remainder, later = rhs[level.factor], []
        if level.parent is not None:
            later = [take(passed, level.parent)]
            remainder = remainder - matmul(step.above, later[0])
        if dense is not None:
            remainder = add_at(remainder, level.cell_group, -step.cells * take(dense, level.cell_column)[:, None])
        alpha[level.factor] = matmul(step.inverse, remainder)
        effects[level.factor] = matmul(step.posterior, remainder)
        passed = jnp.concatenate([effects[level.factor], *later], axis=1)
    return [alpha[f] for f in range(len(rhs))], [effects[f] for f in range(len(rhs))]


def covariance_information(random: RandomEffects, theta: Array, precisions: list[Array], slopes: list[Array]) -> Array:
    """Fisher information for theta, leaving out the terms that link different groups.

    `precisions` is the derivative of the log-determinant in each group's covariance, and `slopes` that of the
    whole objective in each factor's.
    """
    information = jnp.zeros((len(theta), len(theta)))
    for precision, change in zip(precisions, jax.jacfwd(random.covariances)(theta)):
        k = precision.shape[-1]
        flat = precision.reshape(-1, k * k)
        pairs = (flat.T @ flat).reshape(k, k, k, k).transpose(0, 3, 1, 2).reshape(k * k, k * k)
        information += change.reshape(k * k, -1).T @ pairs @ change.reshape(k * k, -1) / 2
    # At a boundary the information vanishes, and the curvature comes from squaring the factor.
    bend = sum(2 * (d * jnp.tensordot(s, d, 1)).sum((0, 1)) for s, d in zip(slopes, jax.jacfwd(random.roots)(theta)))
    return information + jnp.diag(jnp.maximum(bend - jnp.diagonal(information), 0))
