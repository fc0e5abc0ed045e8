"""The random effects given the data: their covariances, and what they add to the uncertainty of a row's predictor."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxglm.design.row_products import RowFunction, runs
from jaxglm.fitting.derived import effect_solves
from jaxglm.fitting.derived.effect_solves import Solved
from jaxglm.fitting.groups import Group
from jaxglm.fitting.kriging import Links
from jaxglm.fitting.setup import Setup
from jaxglm.model.layout import parents_of
from jaxglm.model.random_effects import RandomEffects
from jaxglm.model.random_factor import MEAN_ONLY
from jaxglm.runtime.programs import to_device
from jaxglm.runtime.tiles import bucket, pad_rows

_CHUNK_NUMBERS = 4_000_000


class FactorRows(NamedTuple):
    """How some rows depend on one grouping factor's effects.

    Attributes:
        codes: Each row's level as the solver numbers it, or -1 for a level that the fit had no rows of.
        z: The standardised (rows, k) columns. They are 0 for an unseen level that is related to no other.
        links: For a related factor, how the rows' levels are correlated with the fitted ones.
    """

    codes: np.ndarray
    z: np.ndarray
    links: Links | None = None

    @property
    def outside(self) -> np.ndarray:
        """Whether a row's effects are known only by kriging."""
        return (self.codes < 0) & self.z.any(1)


EffectRows = list[FactorRows]


class ConditionalModes:
    """The weighted least-squares problem whose solution is the modes, in the solver's units.

    `targets` are the positions of the predictors that the row `weights` are for.
    """

    def __init__(self, setup: Setup, theta: np.ndarray, weights: np.ndarray) -> None:
        assert setup.problem.random is not None and setup.random is not None
        self._setup, self.random, self.weights, self.theta = setup, setup.problem.random, weights, theta
        self.targets = self.random.targets
        self.fitted_rows = [FactorRows(factor.codes, factor.z.T) for factor in setup.random.factors]

    @cached_property
    def _solved(self) -> Solved:
        return effect_solves.solve_for_columns(self._setup.problem, self.weights, self.theta)

    @property
    def explained(self) -> np.ndarray:
        """What the random effects take from X'WX, for the columns of the `targets`."""
        return self._solved.explained

    def sds(self) -> dict[str, np.ndarray]:
        """The conditional SDs of each level's effects in the caller's units, given the fixed effects."""
        found, blocks = {}, self._blocks()
        for index, (group, factor) in enumerate(zip(self._setup.groups, self.random.factors)):
            fitted, scaling = group.fitted_levels, np.asarray(factor.scaling)
            variances = np.empty((group.n_levels, factor.width))
            variances[fitted] = np.einsum("ia,gab,ib->gi", scaling, blocks[index][: len(fitted)], scaling)
            if len(others := np.delete(np.arange(group.n_levels), fitted)):
                variances[others] = self._variances_without_rows(index, others)
            found[group.name] = np.sqrt(variances.clip(0))
        return found

    def _variances_without_rows(self, index: int, levels: np.ndarray) -> np.ndarray:
        """The variances for a relmat's levels that have no rows. Each effect counts as a row with only that effect."""
        scaling = np.asarray(self.random.factors[index].scaling)
        codes = levels.repeat(len(scaling))
        rows = [FactorRows(np.full(len(codes), -1), np.zeros((len(codes), f.width))) for f in self.random.factors]
        rows[index] = FactorRows(rows[index].codes, np.tile(scaling, (len(levels), 1)), self._links(index, codes, None))
        return self._by_solving(rows, np.arange(len(codes))).sum((0, 1)).reshape(len(levels), -1)

    def covariance_gradients(self) -> list[np.ndarray]:
        """The derivatives in theta of each factor's covariance in the caller's units, shaped (k, k, theta)."""
        return effect_solves.covariance_gradients(self.random.without_rows(), self.theta)

    def on_rows(self, groups: Sequence[Group]) -> EffectRows:
        """The rows of any design, from its grouping factors, in the form that `loadings` and `variances` take."""
        rows = []
        for index, (group, own, factor) in enumerate(zip(groups, self._setup.groups, self.random.factors)):
            codes, links = group.factor.codes, None
            if own.relmat is not None or group.coordinates is not None:
                links = self._links(index, codes, group.coordinates)
            known = (codes >= 0) | (group.coordinates is not None)
            rows.append(FactorRows(own.fitted_codes(codes), group.dense() @ factor.scaling * known[:, None], links))
        return rows

    def _links(self, index: int, codes: np.ndarray, coordinates: Any) -> Links:
        group = self._setup.groups[index]
        if group.relmat is not None:
            return Links.of_levels(group.relmat.values, codes, group.fitted_levels)
        return Links.of_places(coordinates, group.places, self.random.relation_values(self.theta)[index][0], group.nu)

    def loadings(self, fixed: RowFunction, roots: list[np.ndarray], rows: EffectRows, target: int) -> RowFunction:
        """How the predictor x'beta + z'b changes along the columns of a root of the covariance, as the modes b follow.

        `fixed` gives the same for x'beta alone, and `target` is the position of the predictor.
        `roots` has, for each predictor, the rows of the root that belong to its coefficients.
        """
        parts = []
        for j in self.targets:
            columns = self._setup.columns[j]
            part = columns.root @ roots[j][columns.kept]
            parts.append(np.pad(part, [(0, columns.predictor.width - len(part)), (0, 0)]))
        moves, kriging = jax.tree.map(lambda by_x: np.tensordot(by_x, np.vstack(parts), 1), self._solved[:2])

        def total(span: slice) -> np.ndarray:
            found = fixed(span)
            for index, (own, factor) in enumerate(zip(rows, self.random.factors)):
                by_row = moves[index].take(own.codes[span], axis=0)
                if own.links is not None and len(outside := np.flatnonzero(own.codes[span] < 0)):
                    weights = kriging[index][: len(self._setup.groups[index].fitted_levels)]
                    by_row[outside] = own.links.kriged(outside + (span.start or 0), weights)
                found -= np.einsum("ik,ikm->im", own.z[span] * np.equal(factor.targets, target), by_row)
            return found

        return total

    def variances(self, rows: EffectRows) -> np.ndarray:
        """The variance of each row's z'b given the data and the parameters.

        With effects in several predictors it is a covariance, shaped (targets, targets, rows).
        """
        n_rows = len(rows[0].codes)
        if len(rows) == 1 and not self.random.is_related:
            found = self._by_blocks(rows[0])
        else:
            # A solve for each row is quadratic in the levels, where factorising again for all rows is cubic.
            are_few = self.random.is_related and rows is not self.fitted_rows and n_rows <= self.random.order
            singly = np.logical_or.reduce([own.outside for own in rows]) | are_few
            found = np.empty((len(self.targets),) * 2 + (n_rows,)) if singly.all() else self._by_derivative(rows)
            if singly.any():
                found[..., singly] = self._by_solving(rows, np.flatnonzero(singly))
        return found[0, 0] if self.targets == MEAN_ONLY else found

    def _by_target(self, index: int, z: np.ndarray) -> np.ndarray:
        """A factor's columns once for each of the `targets`, with 0 for the other predictors' effects."""
        return z[None] * np.equal.outer(self.targets, self.random.factors[index].targets)[:, None]

    def _by_blocks(self, rows: FactorRows) -> np.ndarray:
        """With one factor of independent levels, each row needs only its own level's conditional covariance."""
        blocks = self._solved.system.steps[0].posterior
        found = np.empty((len(self.targets),) * 2 + (len(rows.codes),))
        for span in runs(len(rows.codes), blocks[0].size):
            z = self._by_target(0, rows.z[span])
            found[..., span] = np.einsum("sia,iab,tib->sti", z, blocks.take(rows.codes[span], axis=0), z)
        return found

    def _by_derivative(self, rows: EffectRows) -> np.ndarray:
        """The variances as derivatives of log det in the row weights. New rows are appended with a weight of 0."""
        random, weights, start, n_rows = self.random, self.weights, 0, len(rows[0].codes)
        if rows is not self.fitted_rows:
            start, factors = weights.shape[-1], []
            size, fitted = bucket(start + n_rows), [np.asarray(factor.codes) for factor in random.factors]
            for index, (factor, own) in enumerate(zip(random.factors, rows)):
                codes = np.append(fitted[index], _with_stand_ins(index, fitted, [other.codes for other in rows]))
                z = np.hstack([factor.z, own.z.T])
                factors.append(replace(factor, codes=pad_rows(codes, size), z=pad_rows(z, size)))
            random = random.with_factors(factors, bucket)
            weights = np.pad(weights, [(0, 0)] * (weights.ndim - 1) + [(0, size - start)])
        found = np.array(self._by_row(random, weights)[..., start : start + n_rows], ndmin=3)
        return (found + found.swapaxes(0, 1)) / 2

    def _by_solving(self, rows: EffectRows, chosen: np.ndarray) -> np.ndarray:
        """The prior variance less s'Q s, where s is the covariance with the fitted effects and Q = (I + A S)^-1 A."""
        random, system, count = self.random, to_device(self._solved.system), len(self.targets)
        length = int(np.clip(_CHUNK_NUMBERS // (count * (self.weights.shape[-1] + random.n_effects)), 1, 256))
        length = min(length, max(random.order, 8))
        sigmas, found = effect_solves.level_covariances(random.without_rows(), self.theta), []
        for part in np.split(chosen, range(length, len(chosen), length)):
            prior, sides = np.zeros((count, count, len(part))), []
            for index, (own, factor, sigma) in enumerate(zip(rows, random.factors, sigmas)):
                z, between = self._by_target(index, own.z[part]), np.zeros((factor.n_groups, length))
                if own.links is None:
                    between[own.codes[part], np.arange(len(part))], scales = 1, 1.0
                else:
                    related, scales = own.links.to_fitted(part), own.links.variances[part]
                    between[: related.shape[1], : len(part)] = related.T
                prior += scales * np.einsum("sia,ab,tib->sti", z, sigma, z)
                sides.append((between, np.pad(z @ sigma, [(0, 0), (0, length - len(part)), (0, 0)])))
            found.append(prior - self._explained_variances(system, sides)[..., : len(part)])
        return np.concatenate(found, axis=-1)

    # Only `_solved` and these methods use the row weights, so a model with correlated residuals overrides them.

    def _blocks(self) -> list[np.ndarray]:
        return effect_solves.effect_covariances(self.random, self.weights, self.theta)

    def _by_row(self, random: RandomEffects, weights: np.ndarray) -> np.ndarray:
        return effect_solves.row_variances(random, weights, self.theta)

    def _explained_variances(self, system: Any, sides: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
        return effect_solves.explained_variances(self.random, system, self.weights, sides)


def _with_stand_ins(index: int, fitted: list[np.ndarray], new: list[np.ndarray]) -> np.ndarray:
    """One factor's new codes, with a fitted level for each unseen one, chosen so that nested factors stay nested."""
    if (new[index] >= 0).all():
        return new[index]
    own, donors = fitted[index], np.zeros(len(new[index]), int)
    for other in sorted(range(len(fitted)), key=lambda f: fitted[f].max()):
        if parents_of(own, fitted[other]) is not None:
            a_row = np.zeros(fitted[other].max() + 1, int)
            a_row[fitted[other]] = np.arange(len(own))
            donors = np.where(new[other] >= 0, a_row[new[other]], donors)
    return np.where(new[index] >= 0, new[index], own[donors])
