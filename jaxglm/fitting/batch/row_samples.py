"""Resamples of a fit's rows, singly or in clusters."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from jaxglm.design.factor import cross
from jaxglm.errors import InputError
from jaxglm.fitting.batch.replicates import Replicate, on_rows
from jaxglm.fitting.batch.shapes import Changes
from jaxglm.fitting.correlation.term import as_labels
from jaxglm.fitting.setup import Setup
from jaxglm.model.layout import parents_of
from jaxglm.model.problem import Problem
from jaxglm.runtime.arguments import seed_words
from jaxglm.runtime.tiles import pad_rows, tiled


@dataclass(frozen=True, eq=False)
class RowSamples:
    """Draws clusters with replacement. In the case bootstrap each row is a cluster.

    Attributes:
        members: The rows, ordered by cluster.
        sizes: The number of rows in each cluster.
        inside: The codes of each grouping factor whose groups lie within clusters, under the factor's position. Each
            copy of such a group is a new group. The groups of correlated residuals count as one more factor.
        words: The seed.
    """

    members: np.ndarray
    sizes: np.ndarray
    inside: dict[int, np.ndarray]
    words: np.ndarray

    @staticmethod
    def of(setup: Setup, clusters: np.ndarray | None, seed: int) -> "RowSamples":
        if related := [group.name for group in setup.groups if group.is_related]:
            raise InputError(
                f"The effects of {related[0]} are correlated across its levels, so no rows or clusters are independent "
                "enough to resample. Use kind='parametric'."
            )
        trials = setup.observed.trials
        rows = np.arange(setup.design.n_rows) if trials is None else np.flatnonzero(trials > 0)
        series, term = _series_codes(setup), setup.specification.term
        if term and series is not None and (clusters is None or parents_of(series, clusters) is None):
            way = "kind='cluster' with its default cluster, or " if series.any() else ""
            raise InputError(
                f"The rows in a group of {term.label} are correlated, so they cannot be resampled apart. Use {way}"
                "kind='parametric'."
            )
        if clusters is None:
            return RowSamples(rows, np.ones(len(rows), int), {}, seed_words(seed))
        sizes = np.unique(clusters[rows], return_counts=True)[1]
        if len(sizes) < 2:
            raise InputError("There is only one cluster, so every resample would be the data.")
        inside = {
            j: g.factor.codes for j, g in enumerate(setup.groups) if parents_of(g.factor.codes, clusters) is not None
        }
        inside |= {} if series is None else {len(setup.groups): series}
        return RowSamples(rows[np.argsort(clusters[rows], kind="stable")], sizes, inside, seed_words(seed))

    def draw(self, index: int) -> tuple[np.ndarray, dict[int, np.ndarray]]:
        """One replicate's rows, and its codes for the factors `inside`."""
        chosen = np.random.default_rng([*self.words, index]).integers(len(self.sizes), size=len(self.sizes))
        if len(self.sizes) == len(self.members) and not self.inside:
            return self.members[chosen], {}
        sizes = self.sizes[chosen]
        copy = np.arange(len(chosen)).repeat(sizes)
        rows = self.members[np.arange(len(copy)) + (np.cumsum(self.sizes)[chosen] - np.cumsum(sizes))[copy]]
        keys = {j: copy * len(codes) + codes[rows] for j, codes in self.inside.items()}
        return rows, {j: np.unique(key, return_inverse=True)[1].astype(np.int32) for j, key in keys.items()}

    def replicate(self, setup: Setup, index: int) -> Replicate:
        """The same resample as a model of its own."""
        (rows, copied), term = self.draw(index), setup.specification.term
        names = [*(group.name for group in setup.groups), *map(as_labels, term.groups[-1:] if term else ())]
        return on_rows((setup.specification, setup.design), rows, {names[j]: codes for j, codes in copied.items()})

    def batches(self, problem: Problem, indices: np.ndarray) -> Iterator[tuple[np.ndarray, Changes]]:
        """Positions in `indices` with their changes to a tight problem, in batches of one shape."""
        if not self.inside:
            counts = [np.bincount(self.draw(index)[0], minlength=problem.n_rows) for index in indices]
            yield np.arange(len(indices)), {"counts": np.array(counts, float)}
            return
        n_rows, n_groups = tiled(_ample(self.sizes)), {}
        owner = np.arange(len(self.sizes)).repeat(self.sizes)
        for j, codes in self.inside.items():
            n_groups[j] = _ample(np.bincount(owner[np.unique(codes[self.members], return_index=True)[1]]))
        by_shape: dict[object, list[tuple[int, Changes]]] = {}
        for position, index in enumerate(indices):
            changes = _regrouped(problem, *self.draw(index), n_rows, n_groups)
            leaves, tree = jax.tree.flatten(changes)
            by_shape.setdefault((tree, *map(np.shape, leaves)), []).append((position, changes))
        for alike in by_shape.values():
            positions, changes_of = zip(*alike)
            yield np.array(positions), jax.tree.map(lambda *leaves: np.array(leaves), *changes_of)


def _series_codes(setup: Setup) -> np.ndarray | None:
    """Each row's group of correlated residuals, if the model has them."""
    if (term := setup.specification.term) is None:
        return None
    factors: list[Any] = [setup.design.variables[as_labels(node)] for node in term.groups]
    return cross(factors).drop_unused().codes if factors else np.zeros(setup.design.n_rows, int)


def _ample(sizes: np.ndarray) -> int:
    """A size that nearly every resample's total stays within, so that they share a program."""
    return int(sizes.sum() + 4 * sizes.std() * len(sizes) ** 0.5)


def _regrouped(
    problem: Problem, rows: np.ndarray, copied: dict[int, np.ndarray], n_rows: int, n_groups: dict[int, int]
) -> Changes:
    """The changes that put a problem on a resample's rows and groups, padded to the usual sizes where they fit."""
    assert problem.random is not None
    n_rows = n_rows if len(rows) <= n_rows else tiled(_power_of_two(len(rows)))
    padded, factors = pad_rows(rows, n_rows), []
    for j, factor in enumerate(problem.random.factors):
        codes, size = factor.codes[padded], factor.n_groups
        if j in copied:
            codes, needed = pad_rows(copied[j], n_rows), int(copied[j].max()) + 1
            size = n_groups[j] if needed <= n_groups[j] else _power_of_two(needed)
        factors.append(replace(factor, codes=codes, z=factor.z[:, padded], n_groups=size))
    observations = jax.tree.map(lambda values: values[..., padded], problem.observations)
    return {
        "observations": observations._replace(counts=observations.counts * (np.arange(n_rows) < len(rows))),
        "offset": problem.offset[padded],
        "predictors": tuple(
            replace(p, stored=jax.tree.map(lambda values: values[..., padded], p.stored)) for p in problem.predictors
        ),
        "random": problem.random.with_factors(factors, _power_of_two),
    }


def _power_of_two(size: int) -> int:
    return 1 << (size - 1).bit_length()


def cluster_codes(setup: Setup, cluster: str | None) -> np.ndarray:
    """Each row's cluster: a grouping factor or a column, and by default the factor in which all others nest."""
    factors = {group.name: group.factor.codes for group in setup.groups}
    if cluster is None:
        if (term := setup.specification.term) and (series := _series_codes(setup)) is not None:
            factors[":".join(node.text for node in term.groups) or term.label] = series
        for codes in factors.values():
            if all(parents_of(other, codes) is not None for other in factors.values()):
                return codes
        cause = f"The factors {', '.join(factors)} are crossed" if factors else "The model has no grouping factor"
        raise InputError(f"{cause}, so say what to resample, as in cluster={next(iter(factors), 'site')!r}.")
    if not isinstance(cluster, str):
        raise InputError(f"cluster must name a grouping factor or a column, not {cluster!r}.")
    codes = factors[cluster] if cluster in factors else setup.design.table.factor(cluster).take(setup.design.rows).codes
    if codes.min() < 0:
        raise InputError(f"The cluster column {cluster!r} has missing values in rows that the fit used.")
    return codes
