"""The variance components of a fit and its conditional modes."""

from functools import cached_property

import numpy as np
import pandas as pd

from jaxglm.fitting import uncertainty
from jaxglm.fitting.fixed_part import FixedPart
from jaxglm.fitting.maximise import SINGULAR_SD


class RandomPart(FixedPart):
    """The part of `Record` that holds the random effects."""

    @cached_property
    def effects_scale(self) -> float:
        """What theta is relative to."""
        return self.dispersion**0.5 if self.is_linear else 1.0

    @cached_property
    def varcorr(self) -> dict[str, pd.DataFrame]:
        """The covariance matrix of each grouping factor's effects.

        On the boundary it is exactly singular. An entry that the data do not determine is NaN.
        """
        found = {}
        for group in self.setup.groups:
            values = self.covariances[group.name].copy()
            values.flat[self.diagnostics.undetermined.get(group.name, [])] = np.nan
            found[group.name] = pd.DataFrame(values, group.columns, group.columns)
        return found

    @cached_property
    def covariances(self) -> dict[str, np.ndarray]:
        """`varcorr` with every entry finite, to compute with."""
        found = {}
        factors = self.setup.random.factors if self.setup.random else ()
        for group, factor, root in zip(self.setup.groups, factors, self.solution.by_products.get("roots", ())):
            if group.name in self.diagnostics.singular_groups:
                _, sizes, axes = np.linalg.svd(root)
                kept = axes[sizes >= SINGULAR_SD]
                root = root @ kept.T @ kept * (np.linalg.norm(root, axis=1, keepdims=True) >= SINGULAR_SD)
            root = self.effects_scale * factor.scaling @ root
            found[group.name] = root @ root.T
        return found

    @cached_property
    def modes(self) -> dict[str, np.ndarray]:
        """The conditional modes of each grouping factor in the caller's units, shaped (levels, k)."""
        factors = self.setup.random.factors if self.setup.random else ()
        return {
            group.name: b[: group.n_levels] @ factor.scaling.T * (np.diagonal(self.covariances[group.name]) > 0)
            for group, factor, b in zip(self.setup.groups, factors, self.solution.by_products.get("effects", ()))
        }

    @cached_property
    def row_weights(self) -> np.ndarray:
        """The W of Z'WZ on the padded rows, relative to `effects_scale`."""
        return uncertainty.row_weights(self.setup.problem, self.solution.x, self.solution.by_products["effects"])

    @cached_property
    def mode_sds(self) -> dict[str, np.ndarray]:
        """The conditional SDs that go with `modes`."""
        random = self.setup.problem.random
        if random is None:
            return {}
        blocks = uncertainty.effect_covariances(
            random, self.row_weights, self.setup.problem.split(self.solution.x).theta
        )
        sds = {}
        for group, factor, block in zip(self.setup.groups, random.factors, blocks):
            variances = np.einsum("ia,gab,ib->gi", factor.scaling, block[: group.n_levels], factor.scaling)
            sds[group.name] = (
                self.effects_scale * np.sqrt(variances.clip(0)) * (np.diagonal(self.covariances[group.name]) > 0)
            )
        return sds

    def _by_level(self, values: dict[str, np.ndarray]) -> dict[str, pd.DataFrame]:
        return {
            name: pd.DataFrame(
                table,
                pd.Index(self.recipe.groups[name].labels, object, name=name),
                self.varcorr[name].columns,
                copy=True,
            )
            for name, table in values.items()
        }

    def ranef(self) -> dict[str, pd.DataFrame]:
        """The conditional modes of the random effects: for each grouping factor, levels by terms."""
        return self._by_level(self.modes)

    def ranef_sd(self) -> dict[str, pd.DataFrame]:
        """The conditional SDs of the random effects, given the fixed effects."""
        return self._by_level(self.mode_sds)

    def group_coef(self) -> dict[str, pd.DataFrame]:
        """The coefficients of each level: fixed plus random."""
        tables = {}
        for name, effects in self.ranef().items():
            effects = effects.T.groupby(level=0, sort=False).sum().T if effects.columns.has_duplicates else effects
            columns = self.coef.index.union(effects.columns, sort=False)
            tables[name] = effects.reindex(columns=columns, fill_value=0.0) + self.coef.reindex(columns, fill_value=0.0)
        return tables
